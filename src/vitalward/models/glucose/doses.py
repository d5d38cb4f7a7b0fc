"""A patient's recent doses or meals, kept with their times so that they may arrive out of step."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.signals.batches import Series
from vitalward.signals.times import MINUTE

_NO_SAMPLES = Series(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float64))

# The exponential insulin model of Loop and OpenAPS, with their figures for rapid-acting insulin.
ACTION_MIN = 360.0
PEAK_MIN = 75.0
_TAU = PEAK_MIN * (1 - PEAK_MIN / ACTION_MIN) / (1 - 2 * PEAK_MIN / ACTION_MIN)
_A = 2 * _TAU / ACTION_MIN
_S = 1 / (1 - _A + (1 + _A) * math.exp(-ACTION_MIN / _TAU))

# A closed loop gives at most one bolus every five minutes: 72 in the time that insulin acts.
DIARY_ENTRIES = 96
_MOST_AMOUNT = 1e6  # so that sums stay finite in float32
DIARY = np.dtype(
    [("count", "i8"), ("times_ns", "i8", DIARY_ENTRIES), ("amounts", "f4", DIARY_ENTRIES)]
)


def samples_of(series: Mapping[str, Series], name: str) -> Series:
    """A signal's samples, if any, laid out so that they never make a kernel compile again."""
    given = series.get(name, _NO_SAMPLES)
    return Series(*(a if a.flags.carray else a.copy() for a in given))  # type: ignore[arg-type]


@kernel
def note(diary: Any, time_ns: int, amount: float) -> None:
    """Add an entry. In a full diary, an oldest entry that still acts joins the next oldest."""
    if not 0 < amount < math.inf:
        return
    at = diary.count % DIARY_ENTRIES
    if diary.count >= DIARY_ENTRIES and time_ns - diary.times_ns[at] < ACTION_MIN * MINUTE:
        diary.amounts[(at + 1) % DIARY_ENTRIES] += diary.amounts[at]
    diary.times_ns[at] = time_ns
    diary.amounts[at] = min(amount, _MOST_AMOUNT)
    diary.count += 1


@kernel
def precedes(doses: Series, j: int, readings: Series, i: int) -> bool:
    """Whether dose `j` exists and comes before reading `i`, which may be one past the last."""
    if j == len(doses.slots):
        return False
    if i == len(readings.slots):
        return True
    if doses.slots[j] != readings.slots[i]:
        return bool(doses.slots[j] < readings.slots[i])
    return bool(doses.times_ns[j] < readings.times_ns[i])


@kernel
def insulin_on_board(boluses: Any, time_ns: int) -> float:
    """Units still to act from the boluses before a time. NaN if there has never been one."""
    units = math.nan
    for k in range(boluses.count - 1, max(boluses.count - DIARY_ENTRIES, 0) - 1, -1):
        t = (time_ns - boluses.times_ns[k % DIARY_ENTRIES]) / MINUTE
        if t <= 0:
            continue
        if math.isnan(units):
            units = 0.0
        if t >= ACTION_MIN:
            break
        shape = (t * t / (_TAU * ACTION_MIN * (1 - _A)) - t / _TAU - 1) * math.exp(-t / _TAU) + 1
        units += boluses.amounts[k % DIARY_ENTRIES] * (1 - _S * (1 - _A) * shape)
    return units


@kernel
def carbs_absorbing(meals: Any, time_ns: int) -> float:
    """Grams eaten, each weighed by a triangle that peaks at half an hour and ends at two hours."""
    grams = 0.0
    for k in range(meals.count - 1, max(meals.count - DIARY_ENTRIES, 0) - 1, -1):
        t = (time_ns - meals.times_ns[k % DIARY_ENTRIES]) / MINUTE
        if t >= 120:
            break
        grams += meals.amounts[k % DIARY_ENTRIES] * max(min(t / 30, (120 - t) / 90), 0.0)
    return grams
