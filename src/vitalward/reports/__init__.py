"""Self-contained HTML pages, and what they share with the dashboard.

`shared/` holds the scripts and styles that both use. `traces` and `explanation` put samples and
alerts in the form that those scripts draw, and `page` packs scripts, styles and data in one file.
"""
