"""From a waveform to its beats, and to the rate, gap and quality that rules read.

The stages are `grid` (one rate), `peaks` (what may be a beat) and `choice` (what is one). Each
runs once over the segments of all patients. ECG and pulse waves differ only in their constants.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.choice import (
    CHOICE_FIELDS,
    CONFIRMED,
    KEPT,
    QUEUE,
    WAVE,
    Weights,
    consider,
    decide,
    is_due,
    quantile,
    ramp,
)
from vitalward.models.grid import CELL_NS
from vitalward.models.peaks import BLIND_TICK, PEAK, PEAKS_STATE, Filters, find_peaks
from vitalward.signals.batches import Segments
from vitalward.signals.cells import GRID_STATE, Cells, resample
from vitalward.signals.state import StateTable
from vitalward.signals.times import MILLISECOND, SECOND

# No beat is decided later than this after it happened, unless samples are missing meanwhile.
MAX_DELAY_NS = 1_750 * MILLISECOND

# The median of six intervals ignores one missed or one false beat and averages a bigeminy.
RATE_INTERVALS = 6
# Under 50 a minute that would be slow to show, so a longer mean over five beats replaces it.
SLOW_S, SLOW_INTERVALS = 1.2, 4
QUALITY_BEATS = 4
FLAT_S = 1.5  # a clean, coarsely rounded signal can be flat for a while between slow beats
PAUSE_S = 2.5  # after this, the last beats no longer tell the signal's quality
FORGET_NS = 60 * SECOND  # after so long with no signal, the sensor may well have been moved

RHYTHM_STATE = np.dtype(
    [
        *CHOICE_FIELDS,
        ("restart_s", "f8"),
        ("ended_s", "f8"),  # the longest pause that ended since the last tick
        ("alive_s", "f8"),  # the last tick at which the signal was not flat, on the clock
        ("alive_ns", "i8"),
        ("recent_s", "f8"),  # the median of the last RATE_INTERVALS
        ("qualities", "f8", (QUALITY_BEATS,)),
    ]
)
STATE = np.dtype(
    [
        ("grid", GRID_STATE),
        ("peaks", PEAKS_STATE),
        ("rhythm", RHYTHM_STATE),
        ("waves", WAVE, (QUEUE + 1,)),
    ]
)


class Ticks(NamedTuple):
    """The rhythm at each multiple of TICK_NS, sorted by slot, then time.

    `gap_s` is the longest time with no beat that is certain, counting a pause that ended since
    the last tick. It is NaN only where samples are missing. A `quality` under 0.5 is unusable.
    """

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    rate_per_min: NDArray[np.float64]
    gap_s: NDArray[np.float64]
    quality: NDArray[np.float64]


class Beats(NamedTuple):
    """Beats or pulses, sorted by slot, then time.

    `known_ns` is when each was decided: it needs no later sample. `amplitude` is from the lowest
    point of the smoothed wave to its highest, in the signal's unit.
    """

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    known_ns: NDArray[np.int64]
    quality: NDArray[np.float64]
    amplitude: NDArray[np.float64]


class Rhythm(NamedTuple):
    ticks: Ticks
    beats: Beats


@kernel
def _clarity(contrast: float) -> float:
    """Peaks of noise stand up to about 4 times above their background, clean beats 10 or more."""
    return ramp(contrast, 1.0, 2.3)


@kernel
def _beat_quality(wave: Any, pulsatile: bool) -> float:
    # Smooth noise often looks like one earlier beat, but seldom like most of them.
    if pulsatile:
        return ramp(wave["typical"], 0.62, 0.92)
    # An ectopic beat is clear but unlike the others. In a fast, wide rhythm it is the reverse.
    clarity = _clarity(wave["height"] - max(wave["background"], wave["background_after"]))
    return max(clarity, ramp(wave["typical"], 0.75, 0.98))


@kernel
def _quality(row: Any, event: Any, pause_s: float, pulsatile: bool) -> float:
    if event["clock_s"] - row["alive_s"] > FLAT_S or not row["learned"]:
        return 0.0
    if pause_s > PAUSE_S or not row["beats"]:
        # A quiet ECG with no beats is a good record of a stopped heart.
        if pulsatile or row["confirmed"] < CONFIRMED:
            return 0.0
        return _clarity(row["height"] - np.log(event["background"]))
    total = 0.0
    for k in range(QUALITY_BEATS):
        total += row["qualities"][k]
    return total / (QUALITY_BEATS if pulsatile else min(row["beats"], QUALITY_BEATS))


@kernel
def _rate_per_min(row: Any, pause_s: float) -> float:
    total_s = longest_s = second_s = 0.0
    for k in range(SLOW_INTERVALS):
        interval_s = row["intervals_s"][k]
        if k == SLOW_INTERVALS - 1:
            interval_s = max(interval_s, pause_s)  # the open interval, once it outlasts the oldest
        total_s += interval_s
        longest_s, second_s = max(longest_s, interval_s), max(second_s, min(longest_s, interval_s))
    # One missed beat doubles an interval, so the longest counts for little more than the next,
    # and only a pause of over two intervals lowers the rate by itself.
    slow_s = (total_s - max(0.0, longest_s - 1.25 * second_s)) / SLOW_INTERVALS
    return float(60 / max(row["recent_s"], slow_s if slow_s > SLOW_S else 0.0, pause_s / 2))


@kernel
def _restart(row: Any, last: Any, clock_s: float) -> None:
    row["restart_s"] = row["alive_s"] = last["clock_s"] = clock_s
    row["beats"] = row["timed"] = 0
    row["interval_s"], row["order"] = 1.0, 0.0
    for k in range(QUALITY_BEATS):
        row["qualities"][k] = 0


@kernel
def _follow(rows: Any, queues: Any, events: Any, weights: Weights, pulsatile: bool) -> Any:
    """The whole and the real columns of the ticks, then those of the beats."""
    peaks = 0
    for event in events:
        peaks += event["kind"] == PEAK
    room = len(events) - peaks, peaks + min(len(rows), len(events)) * QUEUE
    tick_wholes, tick_reals = np.empty((2, room[0]), np.int64), np.empty((3, room[0]))
    beat_wholes, beat_reals = np.empty((3, room[1]), np.int64), np.empty((2, room[1]))
    dots, best = np.empty((2, 3 * KEPT), np.float32), np.empty(QUEUE + 1)
    ticks = beats = 0
    for event in events:
        slot, known_ns = event["slot"], event["known_ns"]
        row, waves = rows[slot], queues[slot]
        last = waves[0]
        rate, gap_s, quality = np.nan, np.nan, 0.0
        if event["kind"] != BLIND_TICK:
            # The clock trails the samples, so it reaches a restart a little after they do.
            restarts = row["restart_s"] < event["restart_s"] <= event["clock_s"]
            restarts |= row["interval_s"] == 0  # a blank row
            now_ns = event["time_ns"]
            while row["queued"] and (restarts or is_due(row, waves, now_ns, weights)):
                previous_s = last["clock_s"]
                if decide(row, waves, now_ns, weights, best):
                    row["ended_s"] = max(row["ended_s"], last["clock_s"] - previous_s)
                    count = min(row["timed"], RATE_INTERVALS)
                    row["recent_s"] = quantile(row["intervals_s"], count, 0.5)
                    beat_quality = _beat_quality(last, pulsatile)
                    row["qualities"][row["beats"] % QUALITY_BEATS] = beat_quality
                    beat_wholes[0, beats], beat_wholes[1, beats] = slot, last["time_ns"]
                    beat_wholes[2, beats] = known_ns
                    beat_reals[0, beats] = beat_quality
                    beat_reals[1, beats] = np.exp(last["amplitude"])
                    beats += 1
            if restarts:
                _restart(row, last, event["restart_s"])
            if known_ns - row["alive_ns"] > FORGET_NS:
                row["learned"] = row["confirmed"] = 0
            if event["height"] > 0:
                row["alive_s"], row["alive_ns"] = event["clock_s"], known_ns
            consider(row, waves, event, event["kind"] == PEAK, weights, dots)
            if event["kind"] == PEAK:
                continue

            # The pause is certain up to the first peak that may yet be a beat.
            certain_s = waves[1]["clock_s"] if row["queued"] else event["clock_s"]
            pause_s = max(0.0, certain_s - last["clock_s"])
            gap_s, row["ended_s"] = max(pause_s, row["ended_s"]), 0.0
            if event["clock_s"] < event["restart_s"]:
                gap_s = 0.0
            else:
                quality = _quality(row, event, pause_s, pulsatile)
                if row["timed"] >= SLOW_INTERVALS:
                    rate = _rate_per_min(row, pause_s)
        tick_wholes[0, ticks], tick_wholes[1, ticks] = slot, known_ns
        tick_reals[0, ticks], tick_reals[1, ticks], tick_reals[2, ticks] = rate, gap_s, quality
        ticks += 1
    return ticks, tick_wholes, tick_reals, beats, beat_wholes, beat_reals


class Detector:
    """Follows one signal of many patients. It is `Stateful`."""

    def __init__(self, filters: Filters, weights: Weights) -> None:
        self._filters, self._weights = filters, weights
        self._state = StateTable(STATE, version=3)
        # A view of one row counts as contiguous, which would compile each kernel a second time.
        self._state.grow(2)

    def grow(self, slots: int) -> None:
        self._state.grow(slots)

    def save(self, slot: int) -> bytes:
        return self._state.save(slot)

    def load(self, slot: int, saved: bytes) -> bool:
        return self._state.load(slot, saved)

    def update(self, segments: Segments) -> Rhythm:
        """The ticks that these segments cover and the beats that they decide."""
        return self.trace(segments)[0]

    def trace(self, segments: Segments) -> tuple[Rhythm, Cells]:
        """As `update`, with the waveform on the grid for a later stage."""
        if len(segments.slots):
            self.grow(int(segments.slots[-1]) + 1)
        rows: Any = self._state.rows
        cells = resample(rows["grid"], segments, CELL_NS)
        events = find_peaks(rows["peaks"], segments, cells, self._filters)
        pulsatile = len(self._filters.window) == 0
        ticks, tick_wholes, tick_reals, beats, beat_wholes, beat_reals = _follow(
            rows["rhythm"], rows["waves"], events, self._weights, pulsatile
        )
        rhythm = Rhythm(
            Ticks(*tick_wholes[:, :ticks], *tick_reals[:, :ticks]),
            Beats(*beat_wholes[:, :beats], *beat_reals[:, :beats]),
        )
        return rhythm, cells
