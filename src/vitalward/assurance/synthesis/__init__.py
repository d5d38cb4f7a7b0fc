"""A neural insulin controller, trained to maximise STL robustness. For simulation only.

`policy` is the controller, and needs no torch. `training` improves it by gradients of `smooth`
robustness through a learned `surrogate`, by random search on the simulator itself, and on
counterexamples. `cohorts` holds the patients that it is trained and judged on.
"""
