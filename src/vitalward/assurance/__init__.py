"""Evidence that the product is safe for a patient: training, proofs, searches and the safety case.

This is the `assurance` extra. It drives the same monitors, simulator and pipeline as the daemon,
which never imports it.
"""
