"""The repeat check: a recording played again brings its noise with it.

A beat's print is how it differs from the beat before, which is mostly breathing, muscle and
electrode noise. It survives a change of gain, offset or speed, and a little added noise. A replay
is a run of beats whose prints match a run in the memory better than anything else there does.
Bigeminy and ventilators repeat too, but match many runs equally well, so none stands out.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.cardiac.events import BEAT, POINTS

MEMORY_BEATS = 448
_LANES = 32
_GROUPS = np.array([0, 2, 4, 8, 11, 14, 18, 21, POINTS])  # points averaged into one feature
_FEATURES = len(_GROUPS) - 1
_FINE = 0.01  # prints are linear up to this share of a beat's size, and logarithmic beyond
_NEAREST_BEATS = 1  # a loop this short is for the liveliness check
_EXACT = 10  # a beat this near needs no rival, so that a short loop cannot hide among its copies

# A run gains for each beat that is nearer than this share of the rival's distance.
_NEARER = 0.85
_UNIT = 40  # of a run, for a perfect match
_PROOF = 150
_CAP = 250

STATE = np.dtype(
    [
        ("count", "i8"),
        ("before", "f4", (_FEATURES,)),
        ("prints", "i1", (_FEATURES, MEMORY_BEATS)),
        ("runs", "u1", (MEMORY_BEATS,)),  # the evidence that each beat has just been replayed
    ]
)


@kernel
def _take_print(row: Any, wave: Any, mark: Any) -> None:
    low = high = wave[0]
    for value in wave:
        low, high = min(low, value), max(high, value)
    level = previous = 0.0
    for f in range(_FEATURES):
        mean = 0.0
        for k in range(_GROUPS[f], _GROUPS[f + 1]):
            mean += wave[k] / (_GROUPS[f + 1] - _GROUPS[f])
        change = (mean - row["before"][f]) / (_FINE * (high - low) + 1e-30)
        row["before"][f] = mean
        mark[f], previous, level = change - previous, change, level + change / _FEATURES
    mark[0] = level
    for f in range(_FEATURES):
        size = min(127.0, 24 * math.log(abs(mark[f]) + math.sqrt(1 + mark[f] ** 2)))
        mark[f] = round(math.copysign(size, mark[f]))


@kernel
def _compare(row: Any, mark: Any, distance: Any, lanes: Any) -> int:
    """Fill in the distance to each remembered beat. Returns the rival's: the second smallest."""
    for j in range(MEMORY_BEATS):
        distance[j] = _FEATURES // 2  # rounding alone parts two prints by this much
    for f in range(_FEATURES):
        value, prints = np.int16(mark[f]), row["prints"][f]
        for j in range(MEMORY_BEATS):
            distance[j] += abs(np.int16(prints[j] - value))
    # Minima are taken lane by lane, which vectorises. The two smallest seldom share a lane.
    for lane in range(_LANES):
        least = distance[lane]
        for j in range(_LANES, MEMORY_BEATS, _LANES):
            least = min(least, distance[j + lane])
        lanes[lane] = least
    nearest = rival = np.int16(32767)
    for least in lanes:
        nearest, rival = min(nearest, least), min(rival, max(nearest, least))
    return max(int(rival), _EXACT)


@kernel
def _extend(runs: Any, distance: Any, rival: int, at: int, earlier: Any) -> int:
    """Move every run on by a beat, and return the strongest."""
    earlier[0] = runs[MEMORY_BEATS - 1]
    for j in range(MEMORY_BEATS):
        earlier[j + 1] = runs[j]
    for back in range(_NEAREST_BEATS + 1):
        distance[(at - back) % MEMORY_BEATS] = 2 * rival
    unit, scale = np.float32(_UNIT), np.float32(_UNIT / (_NEARER * rival))
    best = np.int32(0)
    for j in range(MEMORY_BEATS):
        gain = max(np.int32(-_UNIT), np.int32(unit - scale * np.float32(distance[j])))
        run = min(np.int32(_CAP), max(np.int32(0), np.int32(earlier[j] + gain)))
        runs[j], best = run, max(best, run)
    return int(best)


@kernel
def search(rows: Any, events: Any) -> None:
    """Set each beat's `repeat`, which is 1 or more for a replay, and remember the beat."""
    mark = np.empty(_FEATURES)
    distance, earlier = np.empty(MEMORY_BEATS, np.int16), np.empty(MEMORY_BEATS + 1, np.int16)
    lanes = np.empty(_LANES, np.int16)
    for event in events:
        if event["kind"] != BEAT or not event["height"] > 0 or event["redrawn"]:
            continue
        row = rows[event["slot"]]
        at = row["count"] % MEMORY_BEATS
        _take_print(row, event["wave"], mark)
        rival = _compare(row, mark, distance, lanes)
        best = _extend(row["runs"], distance, rival, at, earlier)
        event["repeat"] = best / _PROOF
        # A replay is not remembered: it would become its own rival and push its source out.
        if best < _PROOF:
            for f in range(_FEATURES):
                row["prints"][f, at] = mark[f]
            row["count"] += 1
