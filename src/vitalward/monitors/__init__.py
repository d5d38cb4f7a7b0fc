"""Temporal logic, rule files and the life cycle of an alert."""
