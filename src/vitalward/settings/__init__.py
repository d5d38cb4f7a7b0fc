"""The operator's settings and each patient's."""
