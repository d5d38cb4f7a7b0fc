"""Whether a patient's ECG, PPG and arterial pressure come from their own heart, now.

`events` measures each beat and `merging` puts the signals in step. The checks are `timing`,
`shape`, `repeats` and `liveliness`. `judge` weighs them once a second, `wording` turns its findings
into rulings, and `vetting` is the stage that runs it all. `template` and `profile` are what is
learned about the wearer.
"""

from vitalward.models.cardiac.vetting import CardiacVetting, Enrolment

__all__ = ["CardiacVetting", "Enrolment"]
