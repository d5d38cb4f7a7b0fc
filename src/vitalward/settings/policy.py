"""All that decides a verdict or an alert, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from vitalward.errors import InputError
from vitalward.models.forecast import ForecastModel, load_model
from vitalward.monitors.rules import RuleSet
from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.times import DAY, SECOND

HEART_ENROLMENT_NS = 120 * SECOND
GLUCOSE_ENROLMENT_NS = 14 * DAY
SHORTEST_ENROLMENT_NS = 30 * SECOND


@dataclass(frozen=True)
class Policy:
    """`parameters` holds, by patient, the rule parameters that differ for that patient.

    `forecast_model` is None for the shipped one, and `forecast_error` why another was refused.
    """

    rule_set: RuleSet
    catalogue: Catalogue = field(default_factory=lambda: BUILT_IN)
    parameters: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    heart_enrolment_ns: int = HEART_ENROLMENT_NS
    glucose_enrolment_ns: int = GLUCOSE_ENROLMENT_NS
    forecast_model: ForecastModel | None = None
    forecast_error: str = ""

    @property
    def forecast_refusal(self) -> str:
        """What to tell the operator, if anything."""
        which = (
            "forecast model that was running" if self.forecast_model else "shipped forecast model"
        )
        return self.forecast_error and f"{self.forecast_error}. The {which} is used in its place"

    def following(self, earlier: "Policy") -> "Policy":
        """On a reload a bad file leaves the running model, and so all that it has learned."""
        return replace(self, forecast_model=earlier.forecast_model) if self.forecast_error else self

    def forecasting_with(self, path: Path | None) -> "Policy":
        """A bad file must not stop the monitoring, so it is noted and the shipped model is used."""
        try:
            model = load_model(path) if path else None
            return replace(self, forecast_model=model, forecast_error="")
        except InputError as error:
            return replace(self, forecast_model=None, forecast_error=str(error))

    def enrolling_for(self, duration_ns: int) -> "Policy":
        """A day or more is the glucose model's enrolment, and less is the heart's."""
        if duration_ns < SHORTEST_ENROLMENT_NS:
            raise InputError("enrolment needs 30s or more: give a longer time")
        if duration_ns >= DAY:
            return replace(self, glucose_enrolment_ns=duration_ns)
        return replace(self, heart_enrolment_ns=duration_ns)
