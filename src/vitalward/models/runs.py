"""Runs of ventricular beats.

The beat detector looks for sharp turns, so it passes over the bluntest ventricular beats and is
slow to accept the rest. Whenever a usual beat is overdue, the steepest waves are therefore taken
from the waveform itself, and each strange one is traced back through the copies before it.

That misses a run whose shape changes from beat to beat, or one beat of which passes for the usual
one under an artefact. So the detector's own beats are counted too, if too clear to be noise.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.complexes import (
    BEFORE,
    FAST,
    KNOWN,
    RACING,
    RING,
    SAME,
    SPAN,
    WIDE,
    WIDE_RATIO,
    compare,
    is_displaced,
    match,
    measure,
    start_of,
)

# Times are in cells.
OVERDUE = 85  # a clear beat is decided sooner than this
REACH = 12  # a wave is taken at its steepest point within this
SHIFT = 7  # how far that may be from the middle of a complex
SHORTEST, LONGEST = 20, 85  # one interval of a run, whose mean must be FAST
T_WAVE, T_SHARE = 35, 0.5  # a wave so soon after another, and so much less steep, is its T wave
HELD = 125  # a run is over when it has had no beat for so long
TRACED = 8  # beats

SMALLEST = 0.25  # of the usual beat's size: a limit in mV would lose a faint lead's true runs
# The share of a trace's travel from one beat to the next that may be in one direction. A drifting
# baseline has the same slope everywhere, and so looks like a copy of itself at any interval.
ONE_WAY = 0.95
VENTRICULAR, FUSED = 1.0, 0.5  # the strangeness of a run's last beat, and of those before it
# Between neighbours in a run, whose shape drifts: the least correlation, how much of it a nearer
# one may lack beside a further one, and the greatest ratio of sizes.
KINDRED, NEARER, SIZE_STEP = 0.6, 0.25, 2.5
COHERENT = 0.85  # their mean correlation, which noise seldom reaches

CLEAR = 0.85  # the mean quality of detected beats that need not be alike
SHOWN = 50  # a run that is found late is still held for this long

RUN_FIELDS = [
    *((name, "i8") for name in ("searched", "run", "run_cell", "held_until")),
    ("odd", "i8"),  # detected beats in a row that are unlike the usual one and no narrower
    ("odd_cells", "i8", (TRACED,)),  # by that count, modulo TRACED
    ("odd_qualities", "f4", (TRACED,)),
    ("odd_wide", "i1", (TRACED,)),  # whether it is plainly ventricular
]


@kernel
def _previous(row: Any, cell: int) -> tuple[float, int]:
    """The nearest good copy of a complex since the last usual beat, and its correlation."""
    slopes, first = row["slopes"], start_of(cell)
    low = max(cell - LONGEST, row["usual_cell"] + SHORTEST, row["cell"] - RING + SPAN)
    like, earlier = match(slopes, low, cell - SHORTEST, slopes, first)
    enough = max(KINDRED, like - NEARER)
    while True:
        near_like, near = match(slopes, earlier + SHORTEST, cell - SHORTEST, slopes, first)
        if near_like < enough:
            return like, earlier
        like, earlier = near_like, near


@kernel
def _comes_back(slopes: Any, earlier: int, cell: int) -> bool:
    net = travel = 0.0
    for between in range(earlier, cell):
        slope = slopes[between & (RING - 1)]
        net, travel = net + slope, travel + abs(slope)
    return abs(net) < ONE_WAY * travel


@kernel
def _trace_back(row: Any, last: int, strange: bool) -> tuple[int, float]:
    """The beats of the fast run that ends here, and their mean interval.

    Beats that are not `strange`, as when no usual beat is known, must be wide, alike and racing.
    """
    slopes, cell = row["slopes"], last
    count, interval, likes = 1, np.inf, 0.0
    for steps in range(1, TRACED):
        like, earlier = _previous(row, cell)
        size, width = measure(slopes, start_of(earlier))
        step = size / measure(slopes, start_of(cell))[0]
        if like < KINDRED or not 1 / SIZE_STEP < step < SIZE_STEP:
            break
        if not _comes_back(slopes, earlier, cell):
            break
        if strange and compare(row, earlier, np.int64(SHIFT))[0] < FUSED:
            break
        if not strange and (width < WIDE or like < SAME):
            break
        cell, likes = earlier, likes + like
        if last - cell <= steps * (FAST if strange else RACING) and likes >= steps * COHERENT:
            count, interval = steps + 1, (last - cell) / steps
    return count, interval


@kernel
def _extend(row: Any, cell: int, count: int, interval: float) -> None:
    """Take in a run that ends at a cell."""
    if count >= TRACED - 2 and row["run"]:
        # Two waves of one beat may both be taken, so a long run is counted by its period.
        beats = int((cell - row["run_cell"]) / interval + 0.25)
        if beats <= 0 and count <= row["run"]:
            return
        count = max(count, row["run"] + beats)
    if count >= row["run"]:
        row["run"], row["run_cell"] = count, cell
        row["held_until"] = max(row["held_until"], cell + HELD, row["cell"] + SHOWN)


@kernel
def count_beat(row: Any, cell: int, strangeness: float, widening: float, quality: float) -> None:
    """Take in a detected beat, which may end a run of clear ones or extend it."""
    if not (strangeness > FUSED and widening > 1):
        row["odd"] = 0
        return
    place, is_wide = row["odd"] % TRACED, strangeness > VENTRICULAR and widening > WIDE_RATIO
    row["odd_cells"][place], row["odd_qualities"][place] = cell, quality
    row["odd_wide"][place] = is_wide
    row["odd"] += 1
    count, interval, wide, qualities = 0, np.inf, np.int64(is_wide), quality
    for steps in range(1, min(row["odd"], TRACED)):
        earlier = (place - steps) % TRACED
        wide, qualities = wide + row["odd_wide"][earlier], qualities + row["odd_qualities"][earlier]
        span = cell - row["odd_cells"][earlier]
        if span <= steps * FAST and wide >= 2 and qualities >= (steps + 1) * CLEAR:
            count, interval = steps + 1, span / steps
    if count:
        _extend(row, cell, count, interval)


@kernel
def _consider(row: Any, cell: int) -> None:
    """Take in a steep wave, which may end a run, extend one or be a usual beat."""
    size, width = measure(row["slopes"], start_of(cell))
    strange, widening = False, np.inf
    if row["votes"] >= KNOWN:
        if size < SMALLEST * measure(row["usual"], np.int64(0))[0]:
            return
        strangeness, like, widening, _ = compare(row, cell, np.int64(SHIFT))
        strange = strangeness > VENTRICULAR
        if strangeness < FUSED and like > SAME and width < WIDE:
            row["usual_cell"] = cell
    if not strange and width < WIDE:
        return
    count, interval = _trace_back(row, cell, strange)
    if count > 1 and not (strange and is_displaced(row, interval, widening)):
        _extend(row, cell, count, interval)


@kernel
def _is_steepest(slopes: Any, cell: int) -> bool:
    steepness = abs(slopes[cell & (RING - 1)])
    for away in range(1, T_WAVE + 1):
        before, after = abs(slopes[(cell - away) & (RING - 1)]), slopes[(cell + away) & (RING - 1)]
        if away <= REACH and (before >= steepness or abs(after) > steepness):
            return False
        if T_SHARE * before > steepness:
            return False
    return True


@kernel
def ventricular_run(row: Any) -> int:
    """The beats in the run that is under way or has just ended."""
    now, slopes = row["cell"], row["slopes"]
    if now > row["held_until"]:
        row["run"] = 0
    if now - row["usual_cell"] > min(row["usual_interval"], 100) + OVERDUE:
        first = max(row["searched"], row["usual_cell"] + SHORTEST, now - RING // 2)
        row["searched"] = now - (SPAN - BEFORE) - SHIFT
        for cell in range(first, row["searched"]):
            if _is_steepest(slopes, cell):
                _consider(row, cell)
    return int(row["run"])
