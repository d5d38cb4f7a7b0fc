"""The glucose forecaster in the pipeline: its signals for rules, and each patient's newest word."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vitalward.models.forecast import (
    REASONS,
    ForecastModel,
    Forecasts,
    GlucoseForecasts,
    Reason,
    load_model,
)
from vitalward.models.forecast.layout import ASSURED, STEPS
from vitalward.monitors.episodes import finite
from vitalward.monitors.foresight import Outlook
from vitalward.pipeline.failures import Failures
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.state import Stateful, StateTable
from vitalward.signals.times import NEVER, format_time

MODEL = "forecast"
READ = frozenset(("glucose", "bolus", "carbs"))

_PART = "the forecast model"
_FAILED = -1
_REASONS = {int(why): text for why, text in REASONS.items()} | {_FAILED: "the forecaster failed"}
_NEWEST = np.dtype(
    [
        ("times_ns", "i8"),
        *((name, "f4", STEPS) for name in ("predicted", "lower", "upper")),
        *((name, "f4") for name in ("low_risk", "assurance")),
        ("untrusted", "?"),
        ("reason", "i1"),
    ]
)


class Forecasting:
    """`forecaster` is None if not even the shipped model can be read."""

    def __init__(self, failures: Failures) -> None:
        self.forecaster: GlucoseForecasts | None = None
        self._failures = failures
        self._newest = StateTable(_NEWEST, 1, times_ns=NEVER, reason=Reason.SHORT_HISTORY)

    @property
    def stages(self) -> dict[str, Stateful]:
        return {"newest forecast": self._newest} | (
            {MODEL: self.forecaster} if self.forecaster else {}
        )

    def follow(self, model: ForecastModel | None) -> None:
        """None is the shipped model. Under other weights, every patient starts afresh."""
        with self._failures.surviving(_PART):
            model = model or load_model()
            if not self.forecaster or self.forecaster.model.checksum != model.checksum:
                self.forecaster = GlucoseForecasts(model)

    def update(self, readings: Mapping[str, Series]) -> tuple[Outlook | None, dict[str, Series]]:
        made = None
        if self.forecaster and not READ.isdisjoint(readings):
            with self._failures.surviving(_PART):
                made = self.forecaster.update(readings)
        if "glucose" not in readings:
            return None, {}
        slots, times_ns, _ = readings["glucose"]
        rows = self._newest.rows
        if made is None:
            rows["reason"][slots], rows["times_ns"][slots] = _FAILED, times_ns
            return None, {}
        # Where a slot is assigned several times, its last reading stands.
        for name in _NEWEST.names or ():
            rows[name][slots] = getattr(made, name)
        outlook = Outlook(slots, times_ns, made.predicted, made.lower, made.upper, made.untrusted)
        return outlook, {name: Series(slots, times_ns, own) for name, own in _signals(made).items()}

    def examples(self, slot: int) -> int:
        """How many outcomes of its forecasts a patient's forecaster has learned from."""
        return int(self.forecaster.rows["personal"]["examples"][slot]) if self.forecaster else 0

    def newest(self, slot: int, now_ns: int) -> dict[str, Any]:
        """A patient's forecast as the API gives it, or the reason why there is none."""
        rows = self._newest.rows[slot : slot + 1]
        time_ns, reason = int(rows["times_ns"][0]), int(rows["reason"][0])
        if NEVER < time_ns < now_ns - GLUCOSE_HOLD_NS:
            reason = Reason.STALE
        if reason:
            made = None if time_ns == NEVER else format_time(time_ns)
            return {"time": made, "predicted": None, "reason": _REASONS[reason]}
        outlook = Outlook(np.array([slot]), *(rows[name] for name in Outlook._fields[1:]))
        chances = {
            f"{name}_percent": finite(round(float(rows[name][0]), 1))
            for name in ("low_risk", "assurance")
        }
        return {**(outlook.as_json(0) or {}), **chances, "reason": None}

    def census(self, now_ns: int) -> dict[str, int]:
        """How many of the patients with a fresh glucose reading have each kind of forecast."""
        rows = self._newest.rows[self._newest.rows["times_ns"] >= now_ns - GLUCOSE_HOLD_NS]
        absent = rows["reason"] != Reason.NONE
        kinds = {"trusted": ~absent & ~rows["untrusted"], "untrusted": ~absent & rows["untrusted"]}
        return {name: int(own.sum()) for name, own in (kinds | {"absent": absent}).items()}


def _signals(made: Forecasts) -> dict[str, Any]:
    return {
        "glucose_forecast": made.predicted[:, ASSURED].astype(float),
        "glucose_low_risk": made.low_risk.astype(float),
        "forecast_assurance": made.assurance.astype(float),
        "forecast_untrusted": np.where(made.reason == Reason.NONE, made.untrusted, np.nan),
    }
