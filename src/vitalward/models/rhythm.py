"""Which peaks are beats, and the rate, gap and quality that follow from them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.grid import GRID_STATE, resample
from vitalward.models.peaks import BLIND_TICK, PEAK, PEAKS_STATE, SHAPE, Filters, find_peaks
from vitalward.signals.batches import Segments
from vitalward.signals.state import StateTable
from vitalward.signals.times import SECOND


class Ticks(NamedTuple):
    """The state of the rhythm at each multiple of TICK_NS, sorted by slot, then time."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    rate_per_min: NDArray[np.float64]
    gap_s: NDArray[np.float64]
    quality: NDArray[np.float64]


class Beats(NamedTuple):
    """Beats or pulses, sorted by slot, then time. `known_ns` is when each was decided."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    known_ns: NDArray[np.int64]
    quality: NDArray[np.float64]
    amplitude: NDArray[np.float64]


class Rhythm(NamedTuple):
    ticks: Ticks
    beats: Beats


RECENT = 8
STATE = np.dtype(
    [
        ("count", "i8"),
        ("last_s", "f8"),
        ("skew_s", "f8"),
        ("pause_s", "f8"),
        ("heights", "f8", (RECENT,)),
        ("intervals_s", "f8", (RECENT,)),
        ("quality", "f8"),
        ("shape", "f4", (SHAPE,)),
    ]
)


@kernel
def _median(values: Any, count: int) -> float:
    for i in range(count):
        below = equal = 0
        for j in range(count):
            below += values[j] < values[i]
            equal += values[j] == values[i]
        if below <= count // 2 < below + equal:
            return float(values[i])
    return np.nan


@kernel
def _follow(rows: Any, events: Any, pulsatile: bool) -> Rhythm:
    n = len(events)
    i8, f8 = np.empty((5, n), np.int64), np.empty((5, n))
    t = b = 0
    for event in events:
        row = rows[event["slot"]]
        if event["kind"] == BLIND_TICK:
            i8[0, t], i8[1, t] = event["slot"], event["known_ns"]
            f8[0, t], f8[1, t], f8[2, t] = np.nan, np.nan, 0
            t += 1
            continue
        skew_s = event["time_ns"] / SECOND - event["clock_s"]
        if abs(skew_s - row["skew_s"]) > 2:
            row["last_s"], row["count"] = max(0, event["clock_s"]), 0
        row["skew_s"] = skew_s
        since_s = event["clock_s"] - row["last_s"]
        if event["kind"] == PEAK:
            level = _median(row["heights"], min(row["count"], RECENT)) if row["count"] else 0.0
            share = 0.6 if since_s < 0.4 else 0.4 if pulsatile else 0.25
            if event["height"] < share * level or (row["count"] and since_s < 0.22):
                continue
            if event["height"] < 3 * event["background"] and not row["count"]:
                continue
            like = 0.0
            for k in range(SHAPE):
                like += row["shape"][k] * event["shape"][k]
                row["shape"][k] = event["shape"][k]
            quality = max(0.0, like) ** 4
            if not pulsatile:
                quality = max(quality, min(1.0, event["height"] / event["background"] / 10))
            row["quality"] += (quality - row["quality"]) / 3
            row["heights"][row["count"] % RECENT] = event["height"]
            if row["count"]:
                row["intervals_s"][(row["count"] - 1) % 5] = since_s
            row["count"] += 1
            row["last_s"], row["pause_s"] = event["clock_s"], max(row["pause_s"], since_s)
            i8[2, b], i8[3, b], i8[4, b] = event["slot"], event["time_ns"], event["known_ns"]
            f8[3, b], f8[4, b] = quality, event["amplitude"]
            b += 1
        else:
            rate = np.nan
            if row["count"] > 2:
                interval_s = _median(row["intervals_s"], min(row["count"] - 1, 5))
                rate = 60 / max(interval_s, since_s / 2)
            i8[0, t], i8[1, t] = event["slot"], event["known_ns"]
            f8[0, t], f8[1, t] = rate, max(since_s, row["pause_s"])
            f8[2, t] = row["quality"] if event["height"] > 0 else 0
            row["pause_s"] = 0
            t += 1
    return Rhythm(
        Ticks(i8[0, :t], i8[1, :t], f8[0, :t], f8[1, :t], f8[2, :t]),
        Beats(i8[2, :b], i8[3, :b], i8[4, :b], f8[3, :b], f8[4, :b]),
    )


class Detector:
    """Follows one signal of many patients. It is `Stateful`."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        layout = np.dtype([("grid", GRID_STATE), ("peaks", PEAKS_STATE), ("rhythm", STATE)])
        self._state = StateTable(layout, version=1)

    def grow(self, slots: int) -> None:
        self._state.grow(slots)

    def save(self, slot: int) -> bytes:
        return self._state.save(slot)

    def load(self, slot: int, saved: bytes) -> bool:
        return self._state.load(slot, saved)

    def update(self, segments: Segments) -> Rhythm:
        """The ticks that these segments cover and the beats that they decide."""
        if len(segments.slots):
            self.grow(int(segments.slots[-1]) + 1)
        rows: Any = self._state.rows
        # With two rows or more a field's view is strided. One row would compile the kernels twice.
        if len(rows) < 2:
            self.grow(2)
            rows = self._state.rows
        cells = resample(rows["grid"], segments)
        events = find_peaks(rows["peaks"], segments, cells, self._filters)
        return _follow(rows["rhythm"], events, len(self._filters.smooth) == 0)
