"""What one person's recording holds, counted."""

from typing import NamedTuple

import numpy as np

from vitalward.assurance.data.people import History
from vitalward.assurance.verification.subjects import FASTEST_MG_DL_PER_5_MIN
from vitalward.reports.glucose_metrics import HIGH_MG_DL, LOW_MG_DL
from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    GLUCOSE_HOLD_NS,
    MEASURED,
)
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR, MINUTE

EVENT_NS = 15 * MINUTE  # the consensus length of a low or a high
_STICK_NS = 5 * MINUTE


class Measures(NamedTuple):
    """`hours` is the time that readings stand for, and `by_hour` splits it by the hour of UTC.

    `jumps` are changes that no body makes. `unusable` are samples that are missing or impossible.
    """

    readings: int
    interval_min: float
    span_hours: float
    hours: float
    by_hour: list[float]
    low_hours: float
    high_hours: float
    lows: int
    highs: int
    meals_g: list[float]
    doses: int
    most_daily_u: float
    jumps: int
    unusable: int
    stick_errors_percent: list[float]


def measure(person: History) -> Measures:
    times_ns, mg_dl = sensed(person)
    steps_ns = np.diff(times_ns)
    usual_ns = np.median(steps_ns) if len(steps_ns) else 0
    stands = np.append(np.where(steps_ns <= GLUCOSE_HOLD_NS, steps_ns, 0), 0) / HOUR
    allowed = FASTEST_MG_DL_PER_5_MIN * np.maximum(steps_ns / (5 * MINUTE), 1)
    sticks_ns, sticks = person["glucose_reference"]
    before = np.searchsorted(times_ns, sticks_ns, "right") - 1
    paired = (before >= 0) & np.isfinite(sticks)
    paired[paired] = sticks_ns[paired] - times_ns[before[paired]] <= _STICK_NS
    return Measures(
        readings=len(mg_dl),
        interval_min=float(usual_ns / MINUTE),
        span_hours=float(steps_ns.sum() / HOUR),
        hours=float(stands.sum()),
        by_hour=np.bincount(times_ns % DAY // HOUR, stands, 24).tolist(),
        low_hours=float(stands[mg_dl < LOW_MG_DL].sum()),
        high_hours=float(stands[mg_dl > HIGH_MG_DL].sum()),
        lows=_events(stands, mg_dl < LOW_MG_DL),
        highs=_events(stands, mg_dl > HIGH_MG_DL),
        meals_g=[grams for grams in person["carbs"].values.tolist() if grams > 0],
        doses=sum(
            int((person[name].values > 0).sum()) for name in ("bolus", "long_acting", "basal")
        ),
        most_daily_u=_most_daily_u(person),
        jumps=int((np.abs(np.diff(mg_dl)) > allowed).sum()),
        unusable=sum(int(np.isnan(own.values).sum()) for own in person.signals.values()),
        stick_errors_percent=(100 * np.abs(mg_dl[before[paired]] / sticks[paired] - 1)).tolist(),
    )


def sensed(person: History) -> Samples:
    """The glucose readings that have a value, with "Low" and "High" as rules see them."""
    times_ns, values = person["glucose"]
    known = ~np.isnan(values)
    ends = {"neginf": GLUCOSE_BELOW_RANGE_MG_DL, "posinf": GLUCOSE_ABOVE_RANGE_MG_DL}
    return Samples(times_ns[known], np.nan_to_num(values[known], copy=True, **ends))


def _events(stands_hours: np.ndarray, is_beyond: np.ndarray) -> int:
    is_beyond = is_beyond & (stands_hours > 0)
    lengths_hours = np.bincount(np.cumsum(~is_beyond), stands_hours * is_beyond)
    return int((lengths_hours * HOUR >= 0.98 * EVENT_NS).sum())


def _most_daily_u(person: History) -> float:
    times_ns, rates = person["basal"]
    held_ns = np.minimum(np.diff(times_ns), MEASURED["basal"].hold_ns)
    given = [person["bolus"], person["long_acting"], (times_ns[:-1], rates[:-1] * held_ns / HOUR)]
    times_ns, units = (np.concatenate(column) for column in zip(*given, strict=True))
    days = np.unique(times_ns // DAY, return_inverse=True)[1]
    return float(np.bincount(days, np.nan_to_num(units)).max(initial=0))
