"""From readings and doses at any times to the network's inputs at each reading."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.forecast.layout import (
    DOSE_STEPS,
    HABIT_LATER,
    HABIT_LEVEL,
    HABIT_SOON,
    INPUTS,
    LAGS_MIN,
    LAST_INTERVAL,
    RECENT_LEVEL,
    ROUGH_NOW,
    ROUGH_TODAY,
    STEP_NS,
    USUAL_INTERVAL,
    WINDOW,
    Reason,
)
from vitalward.models.forecast.network import (
    HIGHEST_MG_DL,
    LEVEL_MG_DL,
    LOWEST_MG_DL,
    USUAL_MG_DL,
    Floats,
    encode,
)
from vitalward.models.glucose.doses import DIARY, DIARY_ENTRIES, note, precedes, samples_of
from vitalward.models.glucose.trends import LEAST_MEASURED_MG_DL
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_ABOVE_RANGE_MG_DL, GLUCOSE_HOLD_NS
from vitalward.signals.times import DAY, MINUTE, SECOND

# Fifteen minutes, less room for a sensor's timing to wander.
LEAST_HISTORY_NS = 14 * MINUTE
# Readings this far apart are kept, so that a one-minute sensor fills three hours.
KEPT_SPACING_NS = 100 * SECOND
KEPT = 96
# After a longer interval the last lags lie on one line, so roughness is taken over 15-minute steps.
SLOW_MIN = 7.5
# Beyond this, a faster sensor changes nothing that the network could have learned.
FASTEST_MIN = 3.0
# A sensor's noise is a difference of its readings in which the body's own changes all but vanish:
# the third at five minutes, and the sixth at fifteen. A line drawn between readings has no noise.
FAST_NOISE_LAGS_MIN, SLOW_NOISE_LAGS_MIN = 5 * np.arange(4), 15 * np.arange(7)

# How long each running mean remembers, in minutes.
NOW_MIN, TODAY_MIN, LEVEL_MIN, USUAL_MIN = 40.0, 360.0, 600.0, 7 * 1440.0
# A long mean starts at the population's value, which counts for this many minutes.
PRIOR_MIN = 240.0
# The daily habit has a bin for each half hour. It starts as three flat days and remembers thirty.
HABIT_BINS = 48
HABIT_PRIOR_DAYS, HABIT_DAYS = 3.0, 30.0

# What a patient's days have shown: all that outlasts a gap.
MINUTES, LEVEL = range(2)
HABITS = np.dtype(
    [
        ("usual", "f4", 2),
        ("days", "f4", HABIT_BINS),
        ("rates", "f4", HABIT_BINS),
        ("levels", "f4", HABIT_BINS),
    ]
)
HISTORY = np.dtype(
    [
        ("count", "i8"),
        ("began_ns", "i8"),
        ("had_gap", "i8"),
        ("last_ns", "i8"),
        ("times_ns", "i8", KEPT),
        ("values", "f4", KEPT),
        ("last", "f4"),
        ("interval_min", "f4"),
        ("rough_now", "f4"),
        ("rough_today", "f4"),
        ("recent_level", "f4"),
        ("habits", HABITS),
        ("boluses", DIARY),
        ("meals", DIARY),
    ]
)


class Described(NamedTuple):
    """A row for each reading. `values` are within the sensor's range, or NaN if missing."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    values: Floats
    reasons: NDArray[np.int8]
    noise: Floats
    inputs: Floats


def blank_history() -> NDArray[np.void]:
    history = np.zeros(1, HISTORY)
    history["interval_min"], history["rough_now"], history["rough_today"] = 5, 3, 3
    history["habits"]["usual"] = 0, USUAL_MG_DL
    return history


def describe(rows: NDArray[np.void], series: Mapping[str, Series]) -> Described:
    """Take a batch into each row's `history`. Inputs are zero where there is no forecast."""
    glucose, bolus, carbs = (samples_of(series, name) for name in ("glucose", "bolus", "carbs"))
    count = len(glucose.slots)
    out = Described(
        glucose.slots,
        glucose.times_ns,
        np.empty(count, np.float32),
        np.empty(count, np.int8),
        np.zeros(count, np.float32),
        np.zeros((count, INPUTS), np.float32),
    )
    _describe(rows, glucose, bolus, carbs, np.zeros(1, WINDOW), out)
    return out


@kernel
def _describe(
    rows: Any, glucose: Series, bolus: Series, carbs: Series, windows: Any, out: Described
) -> None:
    b = c = 0
    for i in range(len(glucose.slots) + 1):
        while precedes(bolus, b, glucose, i):
            note(rows[bolus.slots[b]].history.boluses, bolus.times_ns[b], bolus.values[b])
            b += 1
        while precedes(carbs, c, glucose, i):
            note(rows[carbs.slots[c]].history.meals, carbs.times_ns[c], carbs.values[c])
            c += 1
        if i == len(glucose.slots):
            break
        row, time_ns, value = rows[glucose.slots[i]].history, glucose.times_ns[i], glucose.values[i]
        if math.isnan(value):
            out.values[i], out.reasons[i] = value, Reason.MISSING.value
            continue
        out.noise[i] = _take(row, time_ns, value, windows[0])
        out.values[i] = row.last
        if not LEAST_MEASURED_MG_DL <= value <= HIGHEST_MG_DL:
            out.reasons[i] = Reason.BEYOND_RANGE.value
        elif time_ns - row.began_ns < LEAST_HISTORY_NS:
            out.reasons[i] = Reason.AFTER_GAP.value if row.had_gap else Reason.SHORT_HISTORY.value
        else:
            out.reasons[i] = Reason.NONE.value
            _gather(row.boluses, time_ns, windows[0].bolus)
            _gather(row.meals, time_ns, windows[0].carbs)
            encode(windows[0], out.inputs[i])


@kernel
def _take(row: Any, time_ns: int, value: float, window: Any) -> float:
    """Remember a reading, fill in the window's glucose and context, and give the noise."""
    if value == math.inf:
        value = max(GLUCOSE_ABOVE_RANGE_MG_DL, row.last)
    value = min(max(value, LOWEST_MG_DL), HIGHEST_MG_DL)
    minutes = (time_ns - row.last_ns) / MINUTE
    lags_min = SLOW_NOISE_LAGS_MIN if minutes > SLOW_MIN else FAST_NOISE_LAGS_MIN
    _look_back(row, time_ns, value, lags_min, window)
    for left in range(len(lags_min) - 1, 0, -1):
        for k in range(left):
            window.glucose[k] -= window.glucose[k + 1]
    noise: float = abs(window.glucose[0])
    _look_back(row, time_ns, value, LAGS_MIN, window)
    if row.count == 0 or time_ns - row.last_ns > GLUCOSE_HOLD_NS:
        row.began_ns, row.had_gap = time_ns, row.count > 0
        if row.count == 0:
            row.recent_level = value
    else:
        bend = abs(window.glucose[0] - 2 * window.glucose[1] + window.glucose[2])
        if minutes > SLOW_MIN:
            bend = abs(window.glucose[0] - 2 * window.glucose[3] + window.glucose[5]) / 3
        row.interval_min += (minutes - row.interval_min) / 5
        row.rough_now += (bend - row.rough_now) * minutes / NOW_MIN
        row.rough_today += (bend - row.rough_today) * minutes / TODAY_MIN
        row.recent_level += (value - row.recent_level) * minutes / LEVEL_MIN
        _follow_habits(row.habits, time_ns, minutes, value, value - window.glucose[1])
        _set_context(row, time_ns, minutes, window)
    if row.count == 0 or time_ns - row.times_ns[(row.count - 1) % KEPT] >= KEPT_SPACING_NS:
        row.times_ns[row.count % KEPT], row.values[row.count % KEPT] = time_ns, value
        row.count += 1
    row.last_ns, row.last = time_ns, value
    return noise


@kernel
def _look_back(row: Any, time_ns: int, value: float, lags_min: Any, window: Any) -> None:
    """Glucose at each lag, on straight lines between past readings, and level before the first."""
    later_ns, later, k = time_ns, value, row.count - 1
    for lag in range(len(lags_min)):
        wanted_ns, oldest = time_ns - lags_min[lag] * MINUTE, max(row.count - KEPT, 0)
        while k >= oldest and row.times_ns[k % KEPT] >= wanted_ns:
            later_ns, later = row.times_ns[k % KEPT], row.values[k % KEPT]
            k -= 1
        window.glucose[lag] = later
        if k >= oldest:
            share = (later_ns - wanted_ns) / (later_ns - row.times_ns[k % KEPT])
            window.glucose[lag] += share * (row.values[k % KEPT] - later)


@kernel
def _gather(diary: Any, time_ns: int, by_age: Floats) -> None:
    for age in range(DOSE_STEPS):
        by_age[age] = 0
    for k in range(diary.count - 1, max(diary.count - DIARY_ENTRIES, 0) - 1, -1):
        age_ns = time_ns - diary.times_ns[k % DIARY_ENTRIES]
        age = (age_ns + STEP_NS // 2) // STEP_NS
        if age >= DOSE_STEPS:
            break
        if age_ns > 0:
            by_age[age] += diary.amounts[k % DIARY_ENTRIES]


@kernel
def _bins(time_ns: int) -> tuple[int, int, float]:
    """The habit's bins on either side of a time, and the later one's share."""
    place = (time_ns % DAY) * HABIT_BINS / DAY
    return int(place) % HABIT_BINS, (int(place) + 1) % HABIT_BINS, place - int(place)


@kernel
def _follow_habits(habits: Any, time_ns: int, minutes: float, value: float, rate: float) -> None:
    habits.usual[MINUTES] = min(habits.usual[MINUTES] + minutes, USUAL_MIN)
    pace = minutes / (habits.usual[MINUTES] + PRIOR_MIN)
    habits.usual[LEVEL] += (value - habits.usual[LEVEL]) * pace
    before, after, share = _bins(time_ns)
    for at, part in ((before, 1 - share), (after, share)):
        days = part * minutes * HABIT_BINS / 1440
        habits.days[at] = min(habits.days[at] + days, HABIT_DAYS)
        pace = days / (habits.days[at] + HABIT_PRIOR_DAYS)
        habits.rates[at] += (rate - habits.rates[at]) * pace
        habits.levels[at] += (value - habits.usual[LEVEL] - habits.levels[at]) * pace


@kernel
def _set_context(row: Any, time_ns: int, minutes: float, window: Any) -> None:
    context, habits = window.context, row.habits
    context[LAST_INTERVAL] = minutes / 5 - 1
    context[USUAL_INTERVAL] = max(row.interval_min, FASTEST_MIN) / 5 - 1
    context[ROUGH_NOW] = math.log(row.rough_now + 1) - 1.5
    context[ROUGH_TODAY] = math.log(row.rough_today + 1) - 1.5
    context[RECENT_LEVEL] = (row.recent_level - USUAL_MG_DL) / LEVEL_MG_DL
    for k, ahead_ns in ((HABIT_SOON, 20 * MINUTE), (HABIT_LATER, 50 * MINUTE)):
        before, after, share = _bins(time_ns + ahead_ns)
        context[k] = (1 - share) * habits.rates[before] + share * habits.rates[after]
    level = (1 - share) * habits.levels[before] + share * habits.levels[after]
    context[HABIT_LEVEL] = level / 20
