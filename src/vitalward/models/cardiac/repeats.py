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
_BLOCKS = 7
_GROUPS = np.array([0, 2, 4, 8, 11, 14, 18, 21, POINTS])  # points averaged into one feature
_FEATURES = len(_GROUPS) - 1
_FINE = 0.01  # prints are linear up to this share of a beat's size, and logarithmic beyond
_NEAREST_BEATS = 3  # a loop this short is for the liveliness check

# A run gains for each beat that is nearer than this share of the rivals' distance.
_NEARER = 0.8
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
def search(rows: Any, events: Any) -> None:
    """Set each beat's `repeat`, which is 1 or more for a replay, and remember the beat."""
    mark = np.empty(_FEATURES)
    distance = np.empty(MEMORY_BEATS, np.int16)
    gained = np.empty(MEMORY_BEATS + 1, np.int16)
    for event in events:
        if event["kind"] != BEAT or not event["height"] > 0:
            continue
        row = rows[event["slot"]]
        prints, runs = row["prints"], row["runs"]
        _take_print(row, event["wave"], mark)
        held, at = min(row["count"], MEMORY_BEATS), row["count"] % MEMORY_BEATS
        for j in range(MEMORY_BEATS):
            distance[j] = _FEATURES // 2  # rounding alone parts two prints by this much
        for f in range(_FEATURES):
            value = np.int16(mark[f])
            for j in range(MEMORY_BEATS):
                distance[j] += abs(np.int16(prints[f, j] - value))

        best = 0
        width = held // _BLOCKS
        if width >= 4:
            # The rivals are the nearest beat in each block of the memory.
            total = nearest = 0
            for block in range(_BLOCKS):
                least = np.int16(32767)
                for value in distance[block * width : (block + 1) * width]:
                    least = min(least, value)
                total, nearest = total + least, min(nearest, least) if block else least
            scale = np.float32(_UNIT * (_BLOCKS - 1) / (_NEARER * (total - nearest)))
            gained[0] = runs[MEMORY_BEATS - 1]
            for j in range(MEMORY_BEATS):
                gained[j + 1] = runs[j]
            for j in range(MEMORY_BEATS):
                gain = max(np.float32(-_UNIT), np.float32(_UNIT) - scale * np.float32(distance[j]))
                runs[j] = min(
                    np.int32(_CAP), max(np.int32(0), np.int32(gained[j] + np.int32(gain)))
                )
            for back in range(_NEAREST_BEATS + 1):
                runs[(at - back) % MEMORY_BEATS] = 0
            for j in range(MEMORY_BEATS):
                best = max(best, runs[j])
        event["repeat"] = best / _PROOF
        # A replay is not remembered: it would become its own rival and push its source out.
        if best < _PROOF:
            for f in range(_FEATURES):
                prints[f, at] = mark[f]
            row["count"] += 1
