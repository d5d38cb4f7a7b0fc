"""Readings that say nothing new: one value again and again, or an earlier stretch played back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.glucose.memory import (
    FROZEN,
    HISTORY_POINTS,
    MILESTONE_POINTS,
    RECENT_POINTS,
    REPEATED,
    STEP_NS,
    find,
    point,
    stands,
)
from vitalward.signals.times import FOREVER, MINUTE

FROZEN_NS = 74 * MINUTE
FROZEN_POINTS = 7
# Sensors end their range at 40 to 52 and at 396 to 501 mg/dL, and stay there in a real low or high.
PINNED_LOW_MG_DL = 53.0
PINNED_HIGH_MG_DL = 396.0

SEARCH_EVERY_NS = 14 * MINUTE
SEARCH_SPAN_NS = 90 * MINUTE
LEAST_POINTS = 9
MOST_POINTS = 48
FAST_READINGS = 2
FORGOTTEN_POINTS = 2 * MILESTONE_POINTS
# In whole mg/dL, the history's own rounding would hide a repeat of smooth, fractional readings.
UNITS_A_MG_DL = 2
# What rounding alone leaves between two stretches, in (mg/dL)².
ROUNDING_VARIANCE = 0.1
# A quiet start adds little to the ratio, so a repeat is dated this many points before its best fit.
MARGIN_POINTS = 3
# A repeat stands this long after it was last seen, since a gap or a new lag hides it for a while.
REPEAT_HOLD_NS = 60 * MINUTE


@kernel
def check_frozen(row: Any) -> None:
    newest = point(row, 0)
    pinned = not PINNED_LOW_MG_DL < newest.value < PINNED_HIGH_MG_DL
    if pinned or newest.value != point(row, 1).value:
        # A fast sensor's readings may have stopped moving before this point.
        row.still_since_ns = max(row.now_ns - STEP_NS, point(row, 1).time_ns) + 1
        row.still_ns, row.still_points = 0, 1
        if stands(row, FROZEN):
            row.until_ns[FROZEN] = row.now_ns
        return
    row.still_ns += round(newest.steps * STEP_NS)
    row.still_points += 1
    if row.still_ns >= FROZEN_NS and row.still_points >= FROZEN_POINTS:
        find(row, FROZEN, row.still_since_ns, FOREVER)


@kernel
def check_repeat(row: Any, distances: NDArray[np.int16]) -> None:
    """Add the newest point to the history, and search that every quarter of an hour."""
    # A replay of a fast sensor need not fall on the same points, so its readings are averaged.
    fast = row.between_count >= FAST_READINGS and point(row, 0).steps > 0
    mean = (row.between_sum + point(row, 0).value) / (row.between_count + 1)
    _store(row, round(UNITS_A_MG_DL * (mean if fast else point(row, 0).value)))
    row.between_sum = row.between_count = 0
    if row.now_ns - row.searched_ns < SEARCH_EVERY_NS:
        return
    row.searched_ns = row.now_ns
    limit = row.model.repeat_limit
    evidence, length = _evidence(row, row.lag, fast)
    # To go on is cheaper to prove than to begin, since the lag is known.
    goes_on = stands(row, REPEATED) and evidence >= limit / 3
    lag = _nearest_lag(row, distances)
    fresh_evidence, fresh_length = _evidence(row, lag, fast)
    if fresh_evidence > max(evidence, limit if stands(row, REPEATED) else 0.0):
        row.lag, evidence, length = lag, fresh_evidence, fresh_length
    point(row, 0).repeat_evidence = evidence
    row.repeat_score = evidence / limit
    if goes_on or evidence >= limit:
        since_ns = point(row, min(length + MARGIN_POINTS, row.count - 1)).time_ns
        find(row, REPEATED, since_ns, row.now_ns + REPEAT_HOLD_NS)


@kernel
def _store(row: Any, value: int) -> None:
    if row.stored == HISTORY_POINTS:
        row.stored -= FORGOTTEN_POINTS
        for k in range(row.stored):
            row.changes[k] = row.changes[k + FORGOTTEN_POINTS]
        for k in range(row.stored // MILESTONE_POINTS):
            row.milestones_ns[k] = row.milestones_ns[k + FORGOTTEN_POINTS // MILESTONE_POINTS]
    if row.stored % MILESTONE_POINTS == 0:
        row.milestones_ns[row.stored // MILESTONE_POINTS] = row.now_ns
    row.changes[row.stored] = min(max(value - row.stored_value, -127), 127)
    row.stored_value = value
    row.stored += 1


@kernel
def _nearest_lag(row: Any, distances: NDArray[np.int16]) -> int:
    """The lag at which the history's changes differ least from the latest ones, or 0."""
    width = LEAST_POINTS
    while row.now_ns - point(row, width).time_ns < SEARCH_SPAN_NS and width < RECENT_POINTS // 2:
        width += 1
    latest = row.stored - width
    starts = latest - LEAST_POINTS
    if starts <= 0:
        return 0
    # Sixteen bits throughout and indices that cannot be negative, or these loops lose their SIMD.
    for start in range(starts):
        distances[start] = 0
    for k in range(width):
        change, earlier = np.int16(row.changes[latest + k]), row.changes[k:]
        for start in range(starts):
            distances[start] += abs(np.int16(earlier[start] - change))
    least = distances[0]
    for start in range(starts):
        least = min(least, distances[start])
    start = starts - 1
    while distances[start] != least:
        start -= 1
    return int(latest - start)


@kernel
def _evidence(row: Any, lag: int, fast: bool) -> tuple[float, int]:
    """The best ratio at a lag. For a fast sensor, also at each quarter of a point around it."""
    best, best_length = 0.0, 0
    for quarters in range(-2 * fast, 2 * fast + 1):
        ratio, length = _likelihood_ratio(row, lag + quarters / 4)
        if lag and ratio > best:
            best, best_length = ratio, length
    return best, best_length


@kernel
def _likelihood_ratio(row: Any, lag: float) -> tuple[float, int]:
    """The log-likelihood ratio for a repeat at a lag, and the number of points that give it.

    As a repeat, the readings are the earlier ones plus a straight line plus noise. As genuine,
    they are the model's forecast plus its errors. Over n points the ratio is n·ln(error / noise).
    """
    best, best_length = 0.0, 0
    apart = errors = bends = sy = sxy = syy = 0.0
    whole = max(int(lag), 0)
    for age in range(min(MOST_POINTS, row.stored - whole - 1)):
        sy, sxy, syy = sy + apart, sxy + age * apart, syy + apart * apart
        n = age + 1
        if n >= LEAST_POINTS:
            slope_part = (sxy - sy * age / 2) ** 2 / (n * (n * n - 1) / 12)
            noise = math.sqrt((syy - sy * sy / n - slope_part) / (n - 2) + ROUNDING_VARIANCE)
            # Straight lines, as where an export fills a gap, are no surprise either.
            error = math.sqrt(math.pi / 2) * min(errors, bends) / age
            if error > noise and age * math.log(error / noise) > best:
                best, best_length = age * math.log(error / noise), n
        at, newest = point(row, age), row.stored - 1 - age
        near, far = row.changes[newest - whole], row.changes[newest - whole - 1]
        apart += (row.changes[newest] - near - (lag - whole) * (far - near)) / UNITS_A_MG_DL
        pace = at.steps / point(row, age + 1).steps if point(row, age + 1).steps > 0 else 0.0
        errors += abs(at.error) * at.steps
        bends += abs(row.changes[newest] - row.changes[newest - 1] * pace) / UNITS_A_MG_DL
    return best, best_length


@kernel
def repeated_time_ns(row: Any) -> int:
    """About when the point was that the newest repeats. A gap near it puts this out."""
    index = row.stored - 1 - row.lag
    milestone, past = index // MILESTONE_POINTS, index % MILESTONE_POINTS
    left = row.stored - 1 - milestone * MILESTONE_POINTS
    next_ns = row.milestones_ns[milestone + 1] if left >= MILESTONE_POINTS else row.now_ns
    pace_ns = (next_ns - row.milestones_ns[milestone]) // min(left, MILESTONE_POINTS)
    return int(row.milestones_ns[milestone] + past * pace_ns)
