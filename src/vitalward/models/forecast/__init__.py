"""Glucose forecasts, with their intervals, the risk of a low, and how far to trust them.

`history` turns readings and doses into inputs, `network` maps those to a forecast, `personal` fits
its last layer to the patient, `uncertainty` models its error and `shift` says when not to trust
it. docs/forecasts.md has the method.
"""

from vitalward.models.forecast.layout import HORIZONS_NS, REASONS, Reason
from vitalward.models.forecast.stage import Forecasts, GlucoseForecasts
from vitalward.models.forecast.weights import SHIPPED, ForecastModel, load_model

__all__ = [
    "HORIZONS_NS",
    "REASONS",
    "SHIPPED",
    "ForecastModel",
    "Forecasts",
    "GlucoseForecasts",
    "Reason",
    "load_model",
]
