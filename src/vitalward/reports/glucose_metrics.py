"""The consensus metrics of continuous glucose monitoring. docs/reports.md defines each one."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    GLUCOSE_HOLD_NS,
)
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.signals.units import unit_size

Times = NDArray[np.int64]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

VERY_LOW_MG_DL, LOW_MG_DL, TIGHT_MG_DL, HIGH_MG_DL, VERY_HIGH_MG_DL = 54, 70, 140, 180, 250
PERCENTILES = 5, 25, 50, 75, 95

# The consensus asks for 14 days, with readings for 70% of them.
_ENOUGH_NS, _ENOUGH_WEAR_PERCENT = 14 * DAY, 70
_EVENT_NS, _EXTENDED_NS = 15 * MINUTE, 120 * MINUTE
# Three readings make 15 minutes even when their stamps are a few seconds early.
_SLACK_NS = 30 * SECOND
_EVENT_BREAK_NS = 45 * MINUTE
# A sensor's interval is found again over this many readings, since people change sensors.
_INTERVAL_READINGS = 48
_PROFILE_STEP_NS, _PROFILE_REACH_NS, _PROFILE_LEAST = 15 * MINUTE, 30 * MINUTE, 5


class Trace(NamedTuple):
    """Readings in mg/dL. "Low" and "High" are not `measured`, and stand just beyond the range.

    `local_ns` is the local clock's time as if it were UTC. A reading stands for `covers_ns`.
    """

    times_ns: Times
    local_ns: Times
    covers_ns: Times
    mg_dl: Values
    measured: Mask


def glucose_trace(times_ns: Times, values: Values, zone: tzinfo) -> Trace | None:
    known = ~np.isnan(values)
    if not known.any():
        return None
    times_ns, values = times_ns[known], values[known]
    limits = np.where(values < 0, GLUCOSE_BELOW_RANGE_MG_DL, GLUCOSE_ABOVE_RANGE_MG_DL)
    measured = np.isfinite(values)
    mg_dl = np.where(measured, values, limits)
    return Trace(times_ns, _local_ns(times_ns, zone), _covers_ns(times_ns), mg_dl, measured)


def _local_ns(times_ns: Times, zone: tzinfo) -> Times:
    # Clocks change on a half hour of UTC.
    halves, which = np.unique(times_ns // (HOUR // 2), return_inverse=True)
    offsets = (datetime.fromtimestamp(half * 1_800, zone).utcoffset() for half in halves.tolist())
    offsets_s = np.array([(offset or timedelta()).total_seconds() for offset in offsets], np.int64)
    return times_ns + offsets_s[which] * SECOND


def _covers_ns(times_ns: Times) -> Times:
    """Until the next reading, or for the sensor's interval where one is missing."""
    gaps_ns = np.diff(times_ns)
    if not len(gaps_ns):
        return np.array([5 * MINUTE])
    blocks = np.pad(gaps_ns, (0, -len(gaps_ns) % _INTERVAL_READINGS), "symmetric")
    # Above the median, because some exports give each reading twice, seconds apart.
    usual_ns = np.sort(blocks.reshape(-1, _INTERVAL_READINGS))[:, _INTERVAL_READINGS * 2 // 3]
    usual_ns = np.minimum(usual_ns, GLUCOSE_HOLD_NS).repeat(_INTERVAL_READINGS)[: len(gaps_ns)]
    return np.append(np.where(gaps_ns < 1.5 * usual_ns, gaps_ns, usual_ns), usual_ns[-1])


def glucose_metrics(trace: Trace, span_ns: int, unit: str) -> dict[str, Any]:
    """`span_ns` is the period that was asked for, or 0 for that of the readings themselves."""
    size, mg_dl, numbers = unit_size(unit, "mg/dL"), trace.mg_dl, trace.mg_dl[trace.measured]
    worn_ns = int(trace.covers_ns.sum())
    span_ns = span_ns or int(trace.times_ns[-1] + trace.covers_ns[-1] - trace.times_ns[0])
    wear_percent = min(100 * worn_ns / span_ns, 100.0)
    mean = numbers.mean() if len(numbers) else np.nan
    deviation = numbers.std(ddof=1) if len(numbers) > 1 else np.nan
    ranges = _ranges(mg_dl)
    # Kovatchev's symmetric scale, which is 0 at 112.5 mg/dL.
    scale = 1.509 * (np.log(np.maximum(mg_dl, 1)) ** 1.084 - 5.381)
    # The weights of the Glycemia Risk Index (Klonoff et al.).
    weights = {"very_low": 3.0, "low": 2.4, "high": 0.8, "very_high": 1.6}
    figures = {
        "days": span_ns / DAY,
        "wear_percent": wear_percent,
        "mean": mean / size,
        "sd": deviation / size,
        "cv_percent": 100 * deviation / mean,
        "gmi_percent": 3.31 + 0.02392 * mean,
        **{f"{name}_percent": share for name, share in ranges.items()},
        "lbgi": 10 * np.mean(np.minimum(scale, 0) ** 2),
        "hbgi": 10 * np.mean(np.maximum(scale, 0) ** 2),
        "gri": min(sum(weight * ranges[name] for name, weight in weights.items()), 100),
    }
    cautions = []
    if worn_ns < _ENOUGH_NS * _ENOUGH_WEAR_PERCENT / 100 or wear_percent < _ENOUGH_WEAR_PERCENT:
        cautions.append(
            f"There are {worn_ns / DAY:.1f} days of readings, {wear_percent:.0f}% of the period. "
            "These figures need 70% of at least 14 days to be representative."
        )
    if beyond := len(mg_dl) - len(numbers):
        cautions.append(
            f'Readings of "Low" or "High" ({beyond:,}) count in the ranges but not in the mean, CV '
            f"or GMI. At the sensor's limits they make the mean {mg_dl.mean() / size:.1f} {unit}."
        )
    return {
        "unit": unit,
        "readings": len(mg_dl),
        "readings_beyond_range": beyond,
        **{name: rounded(value) for name, value in figures.items()},
        "cautions": cautions,
        "events": _events(trace),
        "profile": _profile(trace, size),
        "daily": _daily(trace, size),
    }


def rounded(value: float) -> float | None:
    """For JSON, in which an unknown figure is null."""
    return round(float(value), 3) if np.isfinite(value) else None


def _ranges(mg_dl: Values) -> dict[str, float]:
    masks = {
        "very_low": mg_dl < VERY_LOW_MG_DL,
        "low": (mg_dl >= VERY_LOW_MG_DL) & (mg_dl < LOW_MG_DL),
        "in_range": (mg_dl >= LOW_MG_DL) & (mg_dl <= HIGH_MG_DL),
        "in_tight_range": (mg_dl >= LOW_MG_DL) & (mg_dl <= TIGHT_MG_DL),
        "high": (mg_dl > HIGH_MG_DL) & (mg_dl <= VERY_HIGH_MG_DL),
        "very_high": mg_dl > VERY_HIGH_MG_DL,
    }
    return {name: 100 * np.count_nonzero(mask) / len(mg_dl) for name, mask in masks.items()}


def _events(trace: Trace) -> dict[str, dict[str, Any]]:
    mg_dl = trace.mg_dl
    low, very_low = mg_dl < LOW_MG_DL, mg_dl < VERY_LOW_MG_DL
    high, very_high = mg_dl > HIGH_MG_DL, mg_dl > VERY_HIGH_MG_DL
    kinds = {
        "low": (low, low, _EVENT_NS - _SLACK_NS),
        "very_low": (very_low, very_low, _EVENT_NS - _SLACK_NS),
        "extended_low": (low, low, _EXTENDED_NS + _SLACK_NS),
        "high": (high, high, _EVENT_NS - _SLACK_NS),
        "very_high": (very_high, very_high, _EVENT_NS - _SLACK_NS),
        "extended_high": (very_high, high, _EXTENDED_NS - _SLACK_NS),
    }
    worn_ns = np.append(0, trace.covers_ns.cumsum())
    breaks = np.flatnonzero(np.diff(trace.times_ns) > _EVENT_BREAK_NS) + 1
    breaks = np.append(breaks, len(mg_dl))
    events = {}
    for name, (begins, lasts, least_ns) in kinds.items():
        starts = _run_starts(begins, breaks, worn_ns, least_ns)
        ends = np.union1d(_run_starts(~lasts, breaks, worn_ns, _EVENT_NS - _SLACK_NS), breaks)
        # Starts that share an end are one event.
        stops, first = np.unique(ends[np.searchsorted(ends, starts, "right")], return_index=True)
        minutes = (worn_ns[stops] - worn_ns[starts[first]]) / MINUTE
        events[name] = {
            "count": len(stops),
            "per_week": rounded(len(stops) * 7 * DAY / int(worn_ns[-1])),
            "mean_minutes": rounded(minutes.mean()) if len(stops) else None,
            "longest_minutes": rounded(minutes.max()) if len(stops) else None,
        }
    return events


def _run_starts(mask: Mask, breaks: NDArray[np.intp], worn_ns: Times, least_ns: int) -> Times:
    """Where each unbroken run of `mask` begins, of those that last at least so long."""
    edges = np.union1d(np.flatnonzero(np.diff(mask, prepend=~mask[0])), breaks)
    starts: Times = edges[:-1][mask[edges[:-1]] & (np.diff(worn_ns[edges]) >= least_ns)]
    return starts


def _profile(trace: Trace, size: float) -> list[dict[str, Any]]:
    """Percentiles of the readings around each time of day, with midnight joined."""
    order = np.argsort(trace.local_ns % DAY)
    clock_ns = np.concatenate([trace.local_ns[order] % DAY + shift for shift in (-DAY, 0, DAY)])
    values = np.tile(trace.mg_dl[order], 3)
    points = []
    for at_ns in range(0, DAY, _PROFILE_STEP_NS):
        first, stop = np.searchsorted(clock_ns, at_ns + np.array([-1, 1]) * _PROFILE_REACH_NS)
        if stop - first >= _PROFILE_LEAST:
            levels = np.percentile(values[first:stop], PERCENTILES) / size
            named = {f"p{p}": rounded(level) for p, level in zip(PERCENTILES, levels, strict=True)}
            points.append({"minute": at_ns // MINUTE, **named})
    return points


def _daily(trace: Trace, size: float) -> list[dict[str, Any]]:
    days, which = np.unique(trace.local_ns // DAY, return_inverse=True)
    mg_dl, counts = trace.mg_dl, np.bincount(which)
    with np.errstate(invalid="ignore"):
        means = np.bincount(which, mg_dl * trace.measured) / np.bincount(which, trace.measured)
    inside = np.bincount(which, (mg_dl >= LOW_MG_DL) & (mg_dl <= HIGH_MG_DL))
    return [
        {
            "date": date_of(day).isoformat(),
            "readings": int(count),
            "mean": rounded(mean / size),
            "in_range_percent": rounded(100 * own / count),
        }
        for day, count, mean, own in zip(days.tolist(), counts, means, inside, strict=True)
    ]


def date_of(day: int) -> date:
    return datetime.fromtimestamp(day * 86_400, UTC).date()
