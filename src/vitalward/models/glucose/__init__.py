"""Glucose and insulin: trends for the rules, and the personal model that vets a sensor's data."""

from vitalward.models.glucose.trends import GlucoseTrends
from vitalward.models.glucose.vetting import Enrolment, GlucoseVetting

__all__ = ["Enrolment", "GlucoseTrends", "GlucoseVetting"]
