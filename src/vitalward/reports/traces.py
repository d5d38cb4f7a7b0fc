"""Samples as the charts draw them. docs/api.md describes a trace and its three kinds of piece."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.catalogue import (
    GLUCOSE_ABOVE_RANGE_MG_DL,
    GLUCOSE_BELOW_RANGE_MG_DL,
    Signal,
)
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Frame, Waveform
from vitalward.signals.times import SECOND, format_time

Json = dict[str, Any]
Floats = NDArray[np.float64]

_BEYOND_RANGE = {BELOW_RANGE: "Low", ABOVE_RANGE: "High"}
# A waveform keeps this many digits of its own swing, which is finer than any screen.
_DIGITS = 4


def trace(signal: Signal, pieces: Sequence[Json] | None) -> Json:
    hold_s = signal.hold_ns / SECOND
    return {"unit": signal.unit, "form": signal.form, "hold_s": hold_s, "pieces": pieces}


def reading(value: float) -> float | str | None:
    return _BEYOND_RANGE.get(value, value if value == value else None)


def piece(frame: Frame) -> Json:
    """Every sample of a frame."""
    start = {"start": format_time(frame.start_ns)}
    if isinstance(frame, Waveform):
        return start | {"step_s": 1 / frame.rate_hz, "values": _rounded(frame.values)}
    offsets_s = ((frame.times_ns - frame.start_ns) / SECOND).round(3).tolist()
    return start | {"offsets_s": offsets_s, "values": list(map(reading, frame.values.tolist()))}


def _rounded(values: Floats) -> Any:
    swing = float(np.fmax.reduce(values) - np.fmin.reduce(values))
    if 0 < swing < math.inf:
        values = values.round(_DIGITS - 1 - math.floor(math.log10(swing)))
    return values.tolist()


class Envelope:
    """The lowest and highest value in each of `count` equal steps of a range of time."""

    def __init__(self, start_ns: int, end_ns: int, count: int) -> None:
        self.start_ns, self.step_ns = start_ns, (end_ns - start_ns) // count + 1
        self._low, self._high = np.full((2, count), np.nan)

    def add_frames(self, frames: Iterable[Frame]) -> None:
        parts = [(frame.times_ns, frame.values) for frame in frames]
        if parts:
            times_ns, values = map(np.concatenate, zip(*parts, strict=True))
            steps = (times_ns - self.start_ns) // self.step_ns
            firsts = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
            lows, highs = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
            self.add(steps[firsts], lows, highs)

    def add_spans(self, starts_ns: Any, ends_ns: Any, lows: Floats, highs: Floats) -> None:
        """Ranges of values that each hold for every step that they touch."""
        edges_ns = np.array([starts_ns, ends_ns - 1], np.int64) - self.start_ns
        firsts, lasts = (edges_ns // self.step_ns).clip(0, len(self._low) - 1)
        counts = lasts - firsts + 1
        steps = np.arange(counts.sum()) + np.repeat(firsts - counts.cumsum() + counts, counts)
        self.add(steps, np.repeat(lows, counts), np.repeat(highs, counts))

    def add(self, steps: NDArray[np.int64], lows: Floats, highs: Floats) -> None:
        inside = (steps >= 0) & (steps < len(self._low))
        np.fmin.at(self._low, steps[inside], lows[inside])
        np.fmax.at(self._high, steps[inside], highs[inside])

    def piece(self) -> Json:
        limits = {"neginf": GLUCOSE_BELOW_RANGE_MG_DL, "posinf": GLUCOSE_ABOVE_RANGE_MG_DL}
        both = np.nan_to_num(np.append(self._low, self._high), copy=True, nan=np.nan, **limits)
        values, count = _rounded(both), len(self._low)
        step = {"start": format_time(self.start_ns), "step_s": self.step_ns / SECOND}
        return step | {"low": values[:count], "high": values[count:]}
