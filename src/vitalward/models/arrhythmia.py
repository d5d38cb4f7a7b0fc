"""From an ECG and its beats to the signals on which ventricular and irregular rhythms are judged.

This stage keeps the last seconds of the ECG's slope. `complexes` looks at it at each beat, and
`runs` and `fibrillation` at each tick. docs/signals.md describes the method and its limits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.beats import FILTERS
from vitalward.models.complexes import COMPLEX_FIELDS, RING, SPAN, classify, irregularity_percent
from vitalward.models.fibrillation import FIBRILLATION_FIELDS, POLES, WINDOW_TICKS, fibrillation_s
from vitalward.models.grid import CELL_NS
from vitalward.models.peaks import DROPOUT_CELLS, TICK_CELLS
from vitalward.models.rhythm import Rhythm
from vitalward.models.runs import RUN_FIELDS, count_beat, ventricular_run
from vitalward.signals.cells import Cells
from vitalward.signals.state import StateTable

# The detector's filter against hum has four symmetric taps.
OUTER, INNER = (float(tap) for tap in FILTERS.low_pass[:2])
_LONG_AGO = -(2**60)
LAG = 3  # cells by which the slope trails the ECG
NEGLIGIBLE_MV = 1e-12  # on a flat line the filters would sink into slow, subnormal numbers

STATE = np.dtype(
    [("raw", "f8", (5,)), *RUN_FIELDS, *FIBRILLATION_FIELDS, *COMPLEX_FIELDS], align=True
)


class Findings(NamedTuple):
    """A value for each of a rhythm's ticks, which is NaN where it is unknown.

    `ventricular_run` counts ventricular beats in a row at a mean rate over 100 a minute.
    `irregularity_percent` is the mean change of the interval between usual beats.
    """

    ventricular_run: NDArray[np.float64]
    fibrillation_s: NDArray[np.float64]
    irregularity_percent: NDArray[np.float64]


@kernel
def _store(slopes: Any, cell: int, slope: float) -> None:
    place = cell & (RING - 1)
    slopes[np.uint64(place)] = slope
    if place < SPAN:
        slopes[np.uint64(place + RING)] = slope


@kernel
def _splice(row: Any, cell: int, value: float) -> None:
    """Go on after missing cells, with no step. More than a dropout keeps only the usual beat."""
    skipped = cell - row["cell"] - 1
    if not 0 <= skipped <= DROPOUT_CELLS:
        skipped = RING
        row["ticks"] = row["lasted_s"] = row["run"] = row["odd"] = 0
        row["held_until"] = _LONG_AGO
        row["beats"][0] = row["beats"][1] = row["usual_cell"] = cell - RING
    for missed in range(cell - skipped, cell):
        _store(row["slopes"], missed, 0.0)
    for k in range(len(row["raw"])):
        row["raw"][k] = value
    row["usuals"] = 0  # a beat may have been hidden


@kernel
def _filter(row: Any, values: Any, at: int, stop: int, cell: int) -> None:
    """Take in `values[at:stop]`, which begin at `cell`."""
    raw, sums, slopes = row["raw"], row["open_sums"], row["slopes"]
    while at < stop:
        if np.isnan(values[at]):
            at, cell = at + 1, cell + 1
            continue
        if cell != row["cell"] + 1:
            _splice(row, cell, values[at])
        x1, x2, x3, x4, x5 = raw[0], raw[1], raw[2], raw[3], raw[4]
        leaky, wave = row["filtered"][0], row["filtered"][1]
        cells, magnitude, power, slope_magnitude, slope_power = (
            sums[0], sums[1], sums[2], sums[3], sums[4]
        )  # fmt: skip
        while at < stop and not np.isnan(values[np.uint64(at)]):
            x0 = np.float64(values[np.uint64(at)])
            slope = (OUTER * (x0 - x2 + (x3 - x5)) + INNER * (x1 - x3 + (x2 - x4))) / 2
            x1, x2, x3, x4, x5 = x0, x1, x2, x3, x4
            _store(slopes, cell, slope)
            rise = slope - (1 - POLES[0]) * leaky
            change = rise - (1 - POLES[1]) * wave
            leaky, wave = POLES[0] * leaky + slope, POLES[1] * wave + rise
            cells += 1
            magnitude += abs(wave)
            power += wave * wave
            slope_magnitude += abs(change)
            slope_power += change * change
            at, cell = at + 1, cell + 1
        raw[0], raw[1], raw[2], raw[3], raw[4] = x1, x2, x3, x4, x5
        row["filtered"][0], row["filtered"][1], row["cell"] = leaky, wave, cell - 1
        sums[0], sums[1], sums[2] = cells, magnitude, power
        sums[3], sums[4] = slope_magnitude, slope_power


@kernel
def _follow(rows: Any, slots: Any, cells: Cells, rhythm: Rhythm) -> NDArray[np.float64]:
    found = np.empty((3, len(rhythm.ticks.slots)))
    recent = np.empty(RING, np.float32)
    beats, values = rhythm.beats, cells.values
    beat = tick = 0
    for i in range(len(slots)):
        row = rows[slots[i]]
        at, end, cell = cells.offsets[i], cells.offsets[i + 1], cells.firsts[i]
        while at < end:
            # Stop at each tick and where each beat became known, so that no cut can matter.
            last = min(cell + -cell % TICK_CELLS, cell + end - at - 1)
            if beat < len(beats.slots) and beats.slots[beat] == slots[i]:
                last = max(cell, min(last, beats.known_ns[beat] // CELL_NS))
            _filter(row, values, at, at + last + 1 - cell, cell)
            at, cell = at + last + 1 - cell, last + 1
            while (
                beat < len(beats.slots)
                and beats.slots[beat] == slots[i]
                and beats.known_ns[beat] <= last * CELL_NS
            ):
                middle = (beats.times_ns[beat] + CELL_NS // 2) // CELL_NS + LAG
                calm = row["ticks"] >= WINDOW_TICKS and not row["lasted_s"] and row["run"] < 3
                strangeness, widening = classify(row, middle, calm)
                count_beat(row, middle, strangeness, widening, beats.quality[beat])
                beat += 1
            if last % TICK_CELLS:
                continue
            found[0, tick] = found[1, tick] = found[2, tick] = np.nan
            if row["cell"] == last:
                found[0, tick] = ventricular_run(row)
                found[1, tick] = fibrillation_s(row, recent)
                found[2, tick] = irregularity_percent(row)
                if abs(row["filtered"][0]) + abs(row["filtered"][1]) < NEGLIGIBLE_MV:
                    row["filtered"][0] = row["filtered"][1] = 0
            tick += 1
    return found


class Arrhythmias:
    """Follows one ECG lead, in mV, of many patients, after its `BeatDetector`. It is `Stateful`."""

    def __init__(self) -> None:
        self._state = StateTable(STATE, version=1, cell=_LONG_AGO, searched=_LONG_AGO)
        self.grow, self.save, self.load = self._state.grow, self._state.save, self._state.load

    def update(self, slots: NDArray[np.int64], rhythm: Rhythm, cells: Cells) -> Findings:
        """The findings at a rhythm's ticks, from the slots and the `trace` of the same segments."""
        if len(slots):
            self.grow(int(slots[-1]) + 1)
        return Findings(*_follow(self._state.rows, slots, cells, rhythm))
