"""One shape, followed in many patients."""

import zlib
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from vitalward.monitors.shapes.anchored import ANCHORED, BeatTimes, Window, judge_beats, points_kept
from vitalward.monitors.shapes.entries import Shape
from vitalward.monitors.shapes.streams import (
    LAST_READING,
    STREAM,
    interpolate,
    judge_points,
    report,
)
from vitalward.signals.batches import Segments, Series
from vitalward.signals.catalogue import TICK_NS
from vitalward.signals.cells import GRID_STATE, resample
from vitalward.signals.state import StateTable
from vitalward.signals.times import NEVER, SECOND, format_time

_VERSION = 1


class Beats(Protocol):
    """A detector's beats, as in `BeatTimes`."""

    @property
    def slots(self) -> NDArray[np.int64]: ...
    @property
    def times_ns(self) -> NDArray[np.int64]: ...
    @property
    def known_ns(self) -> NDArray[np.int64]: ...


class ShapeMatcher:
    """It is `Stateful`, and its results do not depend on how the input is cut into batches.

    For a shape at beats, `beats_ns` is the time of the beat behind each value of the last batch.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape, self._program = shape, shape.automaton.program()
        tolerances = (0.0, shape.tolerance) if shape.is_relative else (shape.tolerance, 0.0)
        self._window = Window(shape.before, shape.after, shape.average, *tolerances)
        is_waveform = shape.source.form == "waveform"
        self._period = max(TICK_NS // shape.step_ns, 1) if is_waveform else 0
        own, self._kept = STREAM, shape.automaton.longest + self._period
        if shape.at_beats:
            own, self._kept = ANCHORED, points_kept(self._window, shape.step_ns)
        grid = GRID_STATE if is_waveform else LAST_READING
        points = "points", "f4", (self._kept + self._kept % 2,)  # so that the rest is aligned
        layout = np.dtype([points, ("grid", grid), ("own", own)])
        blank: Any = np.zeros((), layout)
        blank["own"]["cell"] = NEVER
        if shape.at_beats:
            blank["own"]["reported_ns"] = NEVER
        if not is_waveform:
            blank["grid"]["time_ns"] = NEVER
        version = zlib.crc32(msgspec.json.encode(shape.entry), _VERSION)
        self._state = StateTable(layout, version, grid=blank["grid"], own=blank["own"])
        # A view of one row counts as contiguous, which would compile each kernel a second time.
        self._state.grow(2)
        self.grow, self.save, self.load = self._state.grow, self._state.save, self._state.load
        self.beats_ns: NDArray[np.int64] = np.empty(0, np.int64)
        self._found: Series = Series(self.beats_ns, self.beats_ns, np.empty(0))

    def update(self, samples: Segments | Series, beats: Beats | None = None) -> Series:
        """1 where the shape is found, 0 where it is not, and NaN where samples are missing.

        A shape `at_beats` needs the beats that the same segments decided.
        """
        if len(samples.slots):
            self.grow(int(samples.slots[-1]) + 1)
        shape, slots, program = self.shape, samples.slots, self._program
        rows: Any = self._state.rows
        # The points are read as the start of a row of floats. As a field, their count would be part
        # of each kernel's type, and a reload with a new shape would stop to compile.
        state = rows["own"], rows.view(np.float32).reshape(len(rows), -1), self._kept
        if isinstance(samples, Series):
            cells = interpolate(rows["grid"], samples, shape.step_ns, shape.source.hold_ns)
            times_ns = samples.times_ns
        else:
            cells, times_ns = resample(rows["grid"], samples, shape.step_ns), samples.starts_ns
        if shape.at_beats:
            assert beats is not None and isinstance(samples, Segments)
            timed = BeatTimes(beats.slots, beats.times_ns, beats.known_ns)
            self._found, self.beats_ns, self._matched = judge_beats(
                state, samples, cells, timed, program, self._window
            )
        else:
            verdicts, *traced = judge_points(state, slots, cells, program, shape.tolerance)
            self._traced: Any = slots, cells, *traced
            self._found = report(
                rows["own"], slots, cells, verdicts, times_ns, shape.step_ns, self._period
            )
        return self._found

    def explain(self, slot: int, time_ns: int) -> dict[str, Any] | None:
        """The points in which a match was found, if the last batch reported one at this time."""
        found, step_ns = self._found, self.shape.step_ns
        is_it = (found.slots == slot) & (found.times_ns == time_ns) & (found.values == 1)
        if not is_it.any():
            return None
        if self.shape.at_beats:
            points = self._matched[is_it][0]
            start_ns = self.beats_ns[is_it][0] - self.shape.before * step_ns
        else:
            slots, cells, trace, places = self._traced
            counts, into = np.diff(cells.offsets), time_ns // step_ns - cells.firsts
            entry = np.argmax((slots == slot) & (into >= 0) & (into < counts))
            stop = places[entry] + into[entry] + 1
            points = trace[stop - self._program.longest - (self._period or counts[entry]) : stop]
            start_ns = (time_ns // step_ns + 1 - len(points)) * step_ns
        observed = [None if np.isnan(point) else float(f"{point:.5g}") for point in points]
        return {"start": format_time(start_ns), "step_s": step_ns / SECOND, "observed": observed}
