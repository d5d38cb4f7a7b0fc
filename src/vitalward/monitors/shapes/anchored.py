"""A shape that is looked for around each beat, or in the mean of the prevailing kind of beat.

A patient has two kinds at a time, so that an ectopic beat does not blur the mean, and a lasting
change of shape starts a new one. The mean is searched only now and then, which makes it cheap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.shapes.fits import HEIGHT
from vitalward.monitors.shapes.search import Program, search
from vitalward.signals.batches import Segments, Series
from vitalward.signals.cells import Cells
from vitalward.signals.times import MILLISECOND, SECOND

LATEST_NS = 2 * SECOND  # from a beat until it is known, with room for SHIFT_NS
SHIFT_NS = 40 * MILLISECOND  # by which the detector may misplace a beat with several sharp turns
# Correlations of slope: between beats of one kind, and that which no shift could much improve.
ALIKE, ALIGNED = 0.85, 0.95
# A kind prevails with this many of the last eight beats, which is more than in a bigeminy.
PREVAILING = 5


class BeatTimes(NamedTuple):
    """By slot, then time. No sample after `known_ns` was needed to find a beat."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    known_ns: NDArray[np.int64]


class Window(NamedTuple):
    """`before` and `after` are in steps. `share` of a beat's height adds to `tolerance`."""

    before: int
    after: int
    average: int
    tolerance: float
    share: float


_KIND = [
    ("recent", "i8"),  # a bit for each of the last eight beats, set if it was of this kind
    ("votes", "i8"),  # how many are set
    ("blended", "i8"),
    ("due", "i8"),  # beats until the mean is searched again
    ("verdict", "f8"),
]
ANCHORED = np.dtype([("cell", "i8"), ("reported_ns", "i8"), ("kinds", _KIND, (2,))])


def points_kept(window: Window, step_ns: int) -> int:
    """A patient's points are the mean of each kind, then a ring of the latest cells."""
    ring = 1 << (LATEST_NS // step_ns + window.before + 2).bit_length()
    return 2 * (window.before + window.after + 1) + ring


@kernel(fastmath=True, _nrt=False)
def _likeness(mean: Any, wave: Any, first: int) -> float:
    product = own = other = np.float32(0)
    for k in range(len(mean) - 1):
        slope = mean[np.uint64(k + 1)] - mean[np.uint64(k)]
        wave_slope = wave[np.uint64(first + k + 1)] - wave[np.uint64(first + k)]
        product, own, other = product + slope * wave_slope, own + slope**2, other + wave_slope**2
    return float(product / np.sqrt(float(own) * other + 1e-60))


@kernel(_nrt=False)
def _sort(kinds: Any, means: Any, wave: Any, margin: int, average: int) -> int:
    """Blend a beat into its kind, or let it replace the rarer kind. Which it is now of."""
    commoner, width = int(kinds[1].votes > kinds[0].votes), len(means) // 2
    best, own, first = ALIKE, -1, margin
    for which in (commoner, 1 - commoner):
        for turn in range(2 * margin + 1 if kinds[which].blended else 0):
            if best > ALIGNED:
                break
            at = margin + (turn + 1) // 2 * (1 if turn % 2 else -1)
            likeness = _likeness(means[which * width : (which + 1) * width], wave, at)
            if likeness > best:
                best, own, first = likeness, which, at
    if own < 0:
        own = 1 - commoner
        kinds[own].recent = kinds[own].votes = kinds[own].blended = kinds[own].due = 0
    for which in range(2):
        kind = kinds[which]
        kind.votes += (which == own) - (kind.recent >> 7)
        kind.recent = (kind.recent << 1 | (which == own)) & 0xFF
    kind = kinds[own]
    kind.blended = min(kind.blended + 1, average)
    mean, share = means[own * width : (own + 1) * width], np.float32(1 / kind.blended)
    for k in range(len(mean)):
        mean[k] = (1 - share) * mean[k] + share * wave[np.uint64(first + k)]
    return own


@kernel
def _judge(program: Program, window: Window, points: Any, ends: Any) -> float:
    low = high = points[0]
    for point in points:
        low, high = min(low, point), max(high, point)
    program.memory[HEIGHT] = height = high - low
    search(program, points, window.before, window.tolerance + window.share * height, ends)
    for end in ends:
        if end:
            return 1.0
    return 0.0


@kernel(_nrt=False)
def _cut(ring: Any, first: float, oldest: int, newest: int, wave: Any) -> bool:
    """Fill `wave` from a fractional cell on, if all is known and lies from `oldest` to `newest`."""
    cell = int(np.floor(first))
    part, total = np.float32(first - cell), np.float32(0)
    for k in range(len(wave)):
        here = ring[np.uint64((oldest + cell + k) & (len(ring) - 1))]
        there = ring[np.uint64((oldest + cell + k + 1) & (len(ring) - 1))]
        wave[k] = here + part * (there - here)
        total += wave[k]
    return bool(cell >= 0 and oldest + cell + len(wave) <= newest and not np.isnan(total))


@kernel(_nrt=False)
def _keep(row: Any, ring: Any, values: Any, at: int, stop: int, cell: int) -> None:
    """Put `values[at:stop]`, which begin at `cell`, in the ring."""
    mask = len(ring) - 1
    for missed in range(max(row.cell + 1, cell - len(ring)), cell):
        ring[np.uint64(missed & mask)] = np.nan
    for k in range(stop - at):
        ring[np.uint64((cell + k) & mask)] = values[np.uint64(at + k)]
    row.cell = cell + stop - at - 1


@kernel
def judge_beats(
    state: Any, segments: Segments, cells: Cells, beats: BeatTimes, program: Program, window: Window
) -> Any:
    """A verdict for each beat that is judged, at the time it was known.

    Then each of these beats' own time and, if it matched, its points.
    """
    rows, stored, kept = state
    step_ns, room, slots = program.step_ns, len(beats.slots), segments.slots
    found = Series(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
    beats_ns = np.empty(room, np.int64)
    margin = SHIFT_NS // step_ns if window.average > 1 else 0
    width = window.before + window.after + 1
    matched = np.empty((room, width), np.float32)
    wave, ends = np.empty(width + 2 * margin, np.float32), np.empty(width, np.bool_)
    points, b, done = wave[:width], 0, 0
    for i in range(len(slots)):
        row, at, end = rows[slots[i]], cells.offsets[i], cells.offsets[i + 1]
        means, ring = stored[slots[i], : 2 * width], stored[slots[i], 2 * width : kept]
        cell, count = cells.firsts[i] - at, segments.offsets[i + 1] - segments.offsets[i]
        end_ns = segments.starts_ns[i] + int(count * segments.steps_ns[i])
        is_last = i + 1 == len(slots) or slots[i + 1] != slots[i]
        while b < room and beats.slots[b] == slots[i] and (is_last or beats.known_ns[b] < end_ns):
            time_ns, known_ns, b = beats.times_ns[b], beats.known_ns[b], b + 1
            stop = min(end, known_ns // step_ns + 1 - cell)
            if at < stop:
                _keep(row, ring, cells.values, at, stop, cell + at)
                at = stop
            # A cell's mean lags its time by half a cell, and holding a sample by half a step.
            oldest = known_ns // step_ns - len(ring) + 1
            middle = (time_ns - oldest * step_ns + segments.steps_ns[i] / 2) / step_ns + 0.5
            newest = min(row.cell, known_ns // step_ns)
            verdict = np.nan
            if _cut(ring, middle - window.before - margin, oldest, newest, wave):
                if window.average == 1:
                    verdict = _judge(program, window, points, ends)
                else:
                    own = _sort(row.kinds, means, wave, margin, window.average)
                    kind = row.kinds[own]
                    if kind.votes < PREVAILING:
                        continue
                    for k in range(width):
                        points[k] = means[own * width + k]
                    if kind.due == 0:
                        kind.verdict, kind.due = _judge(program, window, points, ends), kind.blended
                    verdict, kind.due = kind.verdict, kind.due - 1
            elif window.average > 1:
                continue
            # Several beats may become known at once.
            row.reported_ns = max(known_ns, row.reported_ns + 1)
            found.slots[done], found.times_ns[done] = slots[i], row.reported_ns
            found.values[done], beats_ns[done] = verdict, time_ns
            for k in range(width if verdict == 1 else 0):
                matched[done, k] = points[k]
            done += 1
        if at < end:
            _keep(row, ring, cells.values, at, end, cell + at)
    found = Series(found.slots[:done], found.times_ns[:done], found.values[:done])
    return found, beats_ns[:done], matched[:done]
