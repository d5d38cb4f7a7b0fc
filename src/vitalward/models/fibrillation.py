"""Ventricular flutter and fibrillation: a fast wave that never rests.

Beats leave the trace near its baseline for most of the time, and fibrillation does not. The measure
is `fullness`, the squared mean magnitude over the mean square: 0.81 for a sine, 0.64 for Gaussian
noise and about 0.3 for a normal ECG. It needs no beats and nothing learned about the patient.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.complexes import RING
from vitalward.models.grid import CELL_S
from vitalward.models.peaks import TICK_CELLS

WINDOW_TICKS = 12
TICK_S = TICK_CELLS * CELL_S
# The wave is the ECG through two high-pass poles, at 2 Hz and 1.2 Hz.
POLES = (0.88, 0.93)
SLOWEST_HZ, FASTEST_HZ = 2.5, 8.5
# The root mean square of a swing of about 0.1 mV. Anything finer is left to the gap between beats.
SMALLEST_MV = 0.025
# Of the wave and its slope on average, and of the slope alone. Once begun, it may be SLACK less.
FULL, SLOPE_FULL, SLACK = 0.57, 0.5, 0.04
# In cells. A wave that repeats at under 190 a minute, and no sooner, is a rhythm of beats.
QUICKEST, FLUTTER, SLOWEST = 12, 32, 120
COMPARED = 200
ORGANISED, ORGANISED_MARGIN = 0.5, 0.2
MARCHING = 200  # cells for which two usual beats in a row show that the wave is an artefact

CELLS, MAGNITUDE, POWER, SLOPE_MAGNITUDE, SLOPE_POWER = range(5)
FIBRILLATION_FIELDS = [
    ("ticks", "i8"),  # since the signal began or restarted
    ("lasted_s", "f8"),
    ("filtered", "f8", (2,)),  # after each pole
    ("open_sums", "f8", (5,)),  # since the last tick
    ("sums", "f4", (5, WINDOW_TICKS)),
]


@kernel(fastmath=True)
def _is_organised(row: Any, recent: Any) -> bool:
    slopes = row["slopes"]
    for k in range(COMPARED + SLOWEST):
        recent[k] = slopes[(row["cell"] - k) & (RING - 1)]
    quick = slow = energy = other = 0.0
    for k in range(COMPARED):
        energy += recent[k] ** 2
        other += recent[k + QUICKEST] ** 2
    for lag in range(QUICKEST, SLOWEST):
        product = np.float32(0)
        for k in range(COMPARED):
            product += recent[k] * recent[np.uint64(k + lag)]
        like = product / np.sqrt(max(energy * other, 1e-30))
        other += recent[lag + COMPARED] ** 2 - recent[lag] ** 2
        if lag < FLUTTER:
            quick = max(quick, like)
        else:
            slow = max(slow, like)
    return slow > max(ORGANISED, quick + ORGANISED_MARGIN)


@kernel
def _mean(sums: Any, which: np.int64) -> float:
    total = cells = 0.0
    for k in range(WINDOW_TICKS):
        total += sums[which, k]
        cells += sums[CELLS, k]
    return total / cells


@kernel
def fibrillation_s(row: Any, recent: Any) -> float:
    """Close a tick, and say how long fibrillation has lasted. `recent` is room for RING cells."""
    sums = row["sums"]
    for which in range(len(sums)):
        sums[which, row["ticks"] % WINDOW_TICKS] = row["open_sums"][which]
        row["open_sums"][which] = 0
    row["ticks"] += 1
    if row["ticks"] < WINDOW_TICKS:
        return np.nan
    power, slope_power = _mean(sums, np.int64(POWER)), _mean(sums, np.int64(SLOPE_POWER))
    fullness = _mean(sums, np.int64(MAGNITUDE)) ** 2 / power
    slope_fullness = _mean(sums, np.int64(SLOPE_MAGNITUDE)) ** 2 / slope_power
    slack = SLACK if row["lasted_s"] else 0.0
    fibrillating = (
        power > SMALLEST_MV**2
        and slope_fullness + slack > SLOPE_FULL
        and (fullness + slope_fullness) / 2 + slack > FULL
        and SLOWEST_HZ < np.sqrt(slope_power / power) / (2 * np.pi * CELL_S) < FASTEST_HZ
        and not (row["marching"] > 1 and row["cell"] - row["usual_cell"] < MARCHING)
        and not _is_organised(row, recent)
    )
    row["lasted_s"] = max(row["lasted_s"] + TICK_S, WINDOW_TICKS * TICK_S) if fibrillating else 0.0
    return float(row["lasted_s"])
