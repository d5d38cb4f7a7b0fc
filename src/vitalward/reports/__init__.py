"""Reports, FHIR bundles and self-contained HTML pages, with what those share with the dashboard.

`report` sums a patient's `glucose_metrics` and `heart_metrics`, and `report_page` prints them.
`shared/` holds the scripts and styles that both use. `traces` and `explanation` put samples and
alerts in the form that those scripts draw, and `page` packs scripts, styles and data in one file.
"""
