"""The patient's usual beat, how far another is from it, and how evenly the usual ones come.

Beats are compared by the ECG's slope, which a wandering baseline hardly changes. Times are numbers
of cells, and a row's `slopes` holds the last RING of them.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel

RING = 512  # a power of two that holds the delay of a beat and the run before it
SPAN, BEFORE = 24, 10  # the cells of a complex, and those of them before its middle
SHIFT = 4  # the middle of a wide complex is uncertain by this much

FAST = 60  # the interval at 100 a minute
PAUSE = 240
SAME = 0.85  # the correlation of a wave with itself in noise

# Each of these alone gives a strangeness of 1: a correlation of 0.7 with the usual beat, or a third
# more width. Size only adds to them, because posture changes it too.
UNLIKE, WIDER, RESIZED, RESIZED_CAP = 3.3, 3.3, 0.8, 0.7
USUAL = 0.9  # on that scale
BROAD = 1.7  # the width of a bundle-branch block
# A new shape that is neither this much wider nor this much earlier is a moved electrode.
WIDE_RATIO, EARLY_RATIO = 1.15, 0.9
WIDE, RACING = 2.2, 42  # twice a normal width, and 140 a minute: together they are never usual

# A beat this near its usual time is the usual one if that explains enough of its curvature.
PUNCTUAL, BURIED = 0.15, 0.6
MOST_MARCHING = 4

KNOWN, BLENDED = 4, 32  # beats that establish the usual one, and that it is the mean of
# A wider shape must outlast MOST_VOTES beats to become usual, and any other counts for more.
MOST_VOTES, DISSENT = 300, 10
STEPS = 64  # changes of interval that are averaged
LARGEST_STEP = 0.15  # so that a few early or missed beats count for little
STALE = 3_000

COMPLEX_FIELDS = [
    ("cell", "i8"),  # the last that was seen
    ("beats", "i8", (2,)),  # the latest first
    ("votes", "i8"),
    ("doubted", "i8"),  # whether the last beat was unlike the usual one
    ("usual_cell", "i8"),  # of the last usual beat
    ("usuals", "i8"),  # usual beats in a row
    ("marching", "i8"),  # up by one for a usual beat, even under an artefact, and else down by two
    ("steps", "i8"),
    ("step_cell", "i8"),
    ("usual_interval", "f8"),
    ("unevenness", "f8"),
    ("intervals", "f8", (2,)),  # between usual beats, the latest first
    ("usual", "f4", (SPAN,)),
    ("changes", "u1", (2, STEPS)),  # from the last interval and the one before, in thousandths
    ("slopes", "f4", (RING + SPAN,)),  # the start is repeated at the end, so no complex wraps
]

_at = np.uint64
_TINY = 1e-20

# A constant is passed as np.int64, or numba would compile the callee again for each value.
Index = Any


@kernel
def start_of(cell: int) -> int:
    """Where in the ring the complex around a cell begins."""
    return (cell - BEFORE) & (RING - 1)


@kernel(fastmath=True)
def _dot(one: Any, first: Index, other: Any, second: Index) -> float:
    total = np.float32(0)
    for k in range(SPAN):
        total += one[_at(first + k)] * other[_at(second + k)]
    return float(total + _TINY)


@kernel(fastmath=True)
def measure(slopes: Any, first: Index) -> tuple[float, float]:
    """A complex's size, and its width: the cells for which its slope lasts, about 1.2 if normal."""
    bend = np.float32(0)
    for k in range(1, SPAN):
        bend += (slopes[_at(first + k)] - slopes[_at(first + k - 1)]) ** 2
    energy = _dot(slopes, first, slopes, first)
    return np.sqrt(energy), np.sqrt(energy / (bend + _TINY))


@kernel
def match(slopes: Any, low: Index, high: Index, model: Any, first: Index) -> tuple[float, int]:
    """The best correlation of a model with a complex from cell `low` to `high`, and its cell."""
    best, best_cell = 0.0, low
    for cell in range(low, high + 1):
        product = _dot(slopes, start_of(cell), model, first)
        if product > 0:
            share = product * product / _dot(slopes, start_of(cell), slopes, start_of(cell))
            if share > best:
                best, best_cell = share, cell
    return np.sqrt(best / _dot(model, first, model, first)), best_cell


@kernel
def compare(row: Any, cell: int, shift: Index) -> tuple[float, float, float, int]:
    """A complex's strangeness, likeness and width beside the usual one, and where they align."""
    like, aligned = match(row["slopes"], cell - shift, cell + shift, row["usual"], np.int64(0))
    size, width = measure(row["slopes"], start_of(cell))
    usual_size, usual_width = measure(row["usual"], np.int64(0))
    # Beside a paced or blocked beat, one that is narrower but still broad is no less suspect.
    widening = max(width / usual_width, min(1.0, width / BROAD))
    strangeness = UNLIKE * (1 - like) + WIDER * np.log(widening)
    strangeness += RESIZED * min(abs(np.log(size / usual_size)), RESIZED_CAP)
    return strangeness, like, width / usual_width, aligned


@kernel
def is_displaced(row: Any, interval: float, widening: float) -> bool:
    """Whether a new shape is only the usual rhythm, seen from another place."""
    return bool(widening < WIDE_RATIO and interval > EARLY_RATIO * row["usual_interval"] > 0)


@kernel
def _shows_through(row: Any, cell: int) -> bool:
    """Whether the usual beat's sharp turns are there, under a slower wave such as of walking."""
    slopes, usual = row["slopes"], row["usual"]
    for shift in range(-SHIFT, SHIFT + 1):
        first = start_of(cell + shift)
        error = energy = 0.0
        for k in range(1, SPAN):
            bend = usual[k] - usual[k - 1]
            error += (slopes[first + k] - slopes[first + k - 1] - bend) ** 2
            energy += bend * bend
        if error < BURIED * energy:
            return True
    return False


@kernel
def _repeats(row: Any, cell: int, earlier: int) -> float:
    """The correlation of a complex with an earlier one, or 0 if that has left the ring."""
    if earlier - SHIFT - BEFORE <= row["cell"] - RING:
        return 0.0
    return match(row["slopes"], earlier - SHIFT, earlier + SHIFT, row["slopes"], start_of(cell))[0]


@kernel
def _time_usual(row: Any, cell: int, interval: int) -> None:
    """Take in an interval between two usual beats."""
    intervals, changes = row["intervals"], row["changes"]
    row["usual_interval"] += (interval - row["usual_interval"]) / (8 if intervals[0] else 1)
    if intervals[1]:
        # Atrial bigeminy differs from the last interval, but not from the one before.
        least = np.inf
        for back in range(2):
            change = 2 * abs(interval - intervals[back]) / (interval + intervals[back])
            changes[back, row["steps"] % STEPS] = int(1000 * min(change, LARGEST_STEP))
            total = 0
            for k in range(STEPS):
                total += changes[back, k]
            least = min(least, total / STEPS / 1000)
        row["unevenness"], row["step_cell"] = least, cell
        row["steps"] += 1
    intervals[1], intervals[0] = intervals[0], interval


@kernel
def _vote(row: Any, cell: int, votes: Index) -> None:
    """Blend a beat into the usual one, or count against that, and replace it once outvoted."""
    known = row["votes"] >= KNOWN
    row["votes"] = min(row["votes"] + votes, MOST_VOTES)
    if votes > 0:
        share = 1 / min(row["votes"], BLENDED)
    elif row["votes"] < (KNOWN if known else 1):
        row["votes"], share = KNOWN if known else 1, 1.0
    else:
        return
    usual, slopes, first = row["usual"], row["slopes"], start_of(cell)
    for k in range(SPAN):
        usual[k] += np.float32(share) * (slopes[_at(first + k)] - usual[k])


@kernel
def classify(row: Any, cell: int, may_learn: bool) -> tuple[float, float]:
    """Take in the beat at a cell. Its strangeness and widening, or zeros if none is usual yet."""
    beats = row["beats"]
    if cell - SHIFT - BEFORE <= row["cell"] - RING:
        return 0.0, 0.0
    interval, known = cell - beats[0], row["votes"] >= KNOWN
    strangeness, like, widening, aligned = compare(row, cell, np.int64(SHIFT))
    punctual = abs(interval - row["usual_interval"]) < PUNCTUAL * row["usual_interval"]
    is_usual = like > SAME and strangeness < USUAL
    marches = known and (is_usual or (punctual and _shows_through(row, cell)))
    if measure(row["slopes"], start_of(cell))[1] > WIDE:
        # Waves so blunt are much alike, and may be those of flutter.
        marches &= interval > RACING and (punctual or like > (2 + SAME) / 3)
    row["marching"] = min(row["marching"] + 1, MOST_MARCHING) if marches else row["marching"] - 2
    row["marching"] = max(row["marching"], 0)
    row["usuals"] = row["usuals"] + 1 if is_usual and known else 0
    if marches:
        row["usual_cell"] = max(row["usual_cell"], cell)
    if row["usuals"] > 1 and interval < PAUSE:
        _time_usual(row, cell, interval)

    # Fast, wide beats never become usual, however long they last. Nor does noise: it never repeats.
    if may_learn:
        if is_usual:
            _vote(row, aligned, np.int64(1))
        elif not known or (
            (interval > FAST or widening < 1 or is_displaced(row, float(interval), widening))
            and max(_repeats(row, cell, beats[0]), _repeats(row, cell, beats[1])) > SAME
        ):
            # Of two shapes that take turns, the narrower wins.
            wider = widening > WIDE_RATIO
            if known or widening * WIDE_RATIO < 1 or row["doubted"] or not row["votes"]:
                _vote(row, cell, -1 if wider or not known else -DISSENT)
    row["doubted"] = not is_usual
    beats[1], beats[0] = beats[0], cell
    return (strangeness, widening) if known else (0.0, 0.0)


@kernel
def irregularity_percent(row: Any) -> float:
    fresh = row["steps"] >= STEPS and row["cell"] - row["step_cell"] < STALE
    return float(100 * row["unevenness"]) if fresh else np.nan
