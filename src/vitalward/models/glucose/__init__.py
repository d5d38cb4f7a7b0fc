"""Glucose and insulin: trends for the rules, and the personal model that vets a sensor's data."""

from vitalward.models.glucose.trends import GlucoseTrends

__all__ = ["GlucoseTrends"]
