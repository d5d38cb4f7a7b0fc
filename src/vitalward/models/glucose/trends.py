"""How fast glucose is moving, and how much insulin is still to act."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.glucose.doses import DIARY, insulin_on_board, note, precedes, samples_of
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    GLUCOSE_HOLD_NS,
)
from vitalward.signals.state import StateTable
from vitalward.signals.times import MINUTE, SECOND

# Fifteen minutes, and room for a sensor's timing to wander.
WINDOW_NS = 16 * MINUTE
# Over less than two five-minute steps, a slope is mostly noise.
LEAST_SPAN_NS = 9 * MINUTE
# A reading this soon after another takes its place, so a burst neither fills nor sways the window.
BURST_NS = 45 * SECOND
POINTS = 24
# No sensor measures below this. Some write a token such as 0.1 mmol/L for "Low".
LEAST_MEASURED_MG_DL = 20.0

_ROW = np.dtype(
    [
        ("count", "i8"),
        ("burst_ns", "i8"),
        ("times_ns", "i8", POINTS),
        ("values", "f8", POINTS),
        ("beyond_range", "i8"),
        ("boluses", DIARY),
    ]
)


class GlucoseTrends(StateTable):
    """Derives `glucose_rate` and `iob` at each glucose reading.

    `glucose_rate` is the least-squares slope of the last 15 minutes. It is NaN until the readings
    since a gap span 9 minutes, and from the second "Low" or "High" in a row.

    `iob` counts the boluses before the reading, so it is the same whether a bolus at the reading's
    own time arrives with it or later. It has no samples until the patient's first bolus.
    """

    def __init__(self) -> None:
        super().__init__(_ROW, version=1)

    def update(self, series: Mapping[str, Series]) -> dict[str, Series]:
        glucose = samples_of(series, "glucose")
        rates, iob = np.empty((2, len(glucose.slots)))
        _follow(self.rows, glucose, samples_of(series, "bolus"), rates, iob)
        known = ~np.isnan(iob)
        derived = {
            "glucose_rate": Series(glucose.slots, glucose.times_ns, rates),
            "iob": Series(glucose.slots[known], glucose.times_ns[known], iob[known]),
        }
        return {name: samples for name, samples in derived.items() if len(samples.slots)}


@kernel
def _follow(
    rows: Any, glucose: Series, bolus: Series, rates: NDArray[np.float64], iob: NDArray[np.float64]
) -> None:
    j = 0
    for i in range(len(glucose.slots) + 1):
        while precedes(bolus, j, glucose, i):
            note(rows[bolus.slots[j]].boluses, bolus.times_ns[j], bolus.values[j])
            j += 1
        if i < len(glucose.slots):
            row = rows[glucose.slots[i]]
            rates[i] = _rate(row, glucose.times_ns[i], glucose.values[i])
            iob[i] = insulin_on_board(row.boluses, glucose.times_ns[i])


@kernel
def _rate(row: Any, time_ns: int, value: float) -> float:
    if math.isnan(value):
        return math.nan
    newest = (row.count - 1) % POINTS
    if row.count and time_ns - row.times_ns[newest] > GLUCOSE_HOLD_NS:
        row.count = 0
    # Beyond the range, take the nearest value that the reading could have: the slope is a bound.
    previous = row.values[newest] if row.count else GLUCOSE_BELOW_RANGE_MG_DL
    row.beyond_range += 1
    if value < LEAST_MEASURED_MG_DL:
        value = min(GLUCOSE_BELOW_RANGE_MG_DL, previous)
    elif value == math.inf:
        value = max(GLUCOSE_ABOVE_RANGE_MG_DL, previous)
    else:
        row.beyond_range = 0
    if row.count == 0 or time_ns - row.burst_ns >= BURST_NS:
        row.burst_ns = time_ns
        row.count += 1
    row.times_ns[(row.count - 1) % POINTS] = time_ns
    row.values[(row.count - 1) % POINTS] = value

    span_ns = 0
    n = sx = sy = sxx = sxy = 0.0
    for k in range(row.count - 1, max(row.count - POINTS, 0) - 1, -1):
        age_ns = time_ns - row.times_ns[k % POINTS]
        if age_ns > WINDOW_NS and span_ns >= LEAST_SPAN_NS:
            break
        span_ns = age_ns
        x, y = -age_ns / MINUTE, row.values[k % POINTS] - value
        n, sx, sy, sxx, sxy = n + 1, sx + x, sy + y, sxx + x * x, sxy + x * y
    if span_ns < LEAST_SPAN_NS or row.beyond_range > 1:
        return math.nan
    return (n * sxy - sx * sy) / (n * sxx - sx * sx)
