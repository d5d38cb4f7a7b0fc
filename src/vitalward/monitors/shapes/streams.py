"""A shape that may end anywhere in a signal. A patient's state is only the last points."""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.monitors.shapes.search import Program, search
from vitalward.signals.batches import Series
from vitalward.signals.cells import LARGEST_SAMPLE, Cells
from vitalward.signals.times import NEVER

LAST_READING = np.dtype([("time_ns", "i8"), ("value", "f8")])
# `verdict` is that of the points since the last report.
STREAM = np.dtype([("cell", "i8"), ("verdict", "f8")])


@kernel
def interpolate(rows: Any, series: Series, step_ns: int, hold_ns: int) -> Cells:
    """For each reading, the points on the line to it from the last, unless a gap parts them."""
    count = len(series.slots)
    firsts, offsets = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    earlier_ns, earlier = np.empty(count, np.int64), np.empty(count)
    for i in range(count):
        row, time_ns, value = rows[series.slots[i]], series.times_ns[i], series.values[i]
        joined = row.time_ns != NEVER and 0 < time_ns - row.time_ns <= hold_ns
        earlier_ns[i], earlier[i] = row.time_ns if joined else time_ns - 1, row.value
        firsts[i] = earlier_ns[i] // step_ns + 1
        offsets[i + 1] = offsets[i] + time_ns // step_ns + 1 - firsts[i]
        row.time_ns, row.value = time_ns, value if abs(value) < LARGEST_SAMPLE else np.nan
    values = np.empty(offsets[count], np.float32)
    for i in range(count):
        time_ns, value = series.times_ns[i], series.values[i]
        value = value if abs(value) < LARGEST_SAMPLE else np.nan
        for k in range(offsets[i + 1] - offsets[i]):
            share = (time_ns - (firsts[i] + k) * step_ns) / (time_ns - earlier_ns[i])
            values[offsets[i] + k] = value + share * (earlier[i] - value) if share else value
    return Cells(firsts, offsets, values)


@kernel
def judge_points(state: Any, slots: Any, cells: Cells, program: Program, tolerance: float) -> Any:
    """For each point, 1 if a match ends there. If none does, NaN if a missing one may hide it.

    Then the points with those kept before them, and where each entry of `cells` begins in these.
    """
    (rows, stored, kept), longest, runs = state, program.longest, 0
    begins_run = np.ones(len(slots) + 1, np.bool_)
    for i in range(len(slots)):
        if i and slots[i] == slots[i - 1]:
            count = cells.offsets[i] - cells.offsets[i - 1]
            begins_run[i] = cells.firsts[i] != cells.firsts[i - 1] + count
        runs += begins_run[i]
    verdicts, places = np.empty(len(cells.values)), np.empty(len(slots), np.int64)
    trace = np.empty(runs * kept + len(cells.values), np.float32)
    ends = np.empty(longest + len(cells.values), np.bool_)
    runs = opener = 0
    for i in range(len(slots)):
        if begins_run[i]:
            runs, opener = runs + 1, i
        places[i] = runs * kept + cells.offsets[i]
        row, first = rows[slots[i]], cells.offsets[opener]
        count, skipped = cells.offsets[i + 1] - first, cells.firsts[opener] - row.cell - 1
        if not (begins_run[i + 1] and count):
            continue
        points = trace[places[opener] - kept : places[opener] + count]
        for k in range(kept):
            points[k] = stored[slots[i], k + skipped] if 0 <= skipped < kept - k else np.nan
        for k in range(count):
            points[kept + k] = cells.values[first + k]
        for k in range(kept):
            stored[slots[i], k] = points[count + k]
        row.cell, points, known = cells.firsts[opener] + count - 1, points[kept - longest :], 0
        search(program, points, np.int64(0), tolerance, ends)
        for k in range(longest + count):
            known = 0 if np.isnan(points[k]) else known + 1
            if k >= longest:
                verdicts[first + k - longest] = 1 if ends[k] else 0 if known > longest else np.nan
    return verdicts, trace, places


@kernel
def report(
    rows: Any, slots: Any, cells: Cells, verdicts: Any, times_ns: Any, step_ns: int, period: int
) -> Series:
    """The strongest verdict so far, at each `period`th point or, if that is 0, at `times_ns`."""
    room = len(slots) + (len(verdicts) // period if period else 0)
    found = Series(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
    done = 0
    for i in range(len(slots)):
        row = rows[slots[i]]
        for k in range(cells.offsets[i], cells.offsets[i + 1]):
            if row.verdict != 1 and verdicts[k] != 0:
                row.verdict = verdicts[k]
            cell = cells.firsts[i] + k - cells.offsets[i]
            if cell % period == 0 if period else k == cells.offsets[i + 1] - 1:
                found.slots[done], found.values[done], row.verdict = slots[i], row.verdict, 0
                found.times_ns[done] = cell * step_ns if period else times_ns[i]
                done += 1
    return Series(found.slots[:done], found.times_ns[:done], found.values[:done])
