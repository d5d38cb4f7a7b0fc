"""Whether a patient's ECG, PPG and arterial pressure come from their own heart, now.

`events` measures each beat and `merging` puts the signals in step. The checks are `timing`
(with `parting`), `shape`, `repeats` and `liveliness`. `judge` runs them through `intake`, `blame`
weighs them, `findings` decides and `wording` makes the rulings. `enrolment` learns the wearer's
`template` and `profile`. `vetting` is the stage that holds it all.
"""

from vitalward.models.cardiac.vetting import CardiacVetting, Enrolment

__all__ = ["CardiacVetting", "Enrolment"]
