"""What a pump has delivered, against what this patient usually needs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.glucose.doses import DIARY, insulin_on_board, note, precedes, samples_of
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.state import StateTable
from vitalward.signals.times import DAY, HOUR, NEVER

SIGNALS = ("net_iob", "net_iob_rate", "insulin_delivery")
_READ = ("glucose", "iob", "basal", "carbs")

_MEMORY_H = 7 * 24.0
_LEARNING_H = _MEMORY_H * (1 - math.exp(-24 / _MEMORY_H))  # a day, as the fading sums count it
_BASAL_HOLD_NS = DAY
# No pump runs this fast. Some exports write 1.063 U/h as 1063.
_MOST_BASAL_U_PER_H = 100.0
# The mean time for which a unit is on board, under the curve of `insulin_on_board`.
_ON_BOARD_H = 2.02
# Until meals say otherwise, a day's insulin covers 500 g. This weighs as 10 g on board for an hour.
_DAILY_G, _DAILY_G_WEIGHT = 500.0, 100.0
_TREND_H = 0.25
_BOLUS_COUNTS_H = 1.0

_ROW = np.dtype(
    [
        ("rates_ns", "i8", 2),  # the newest basal rate, and the one before it
        ("rates", "f8", 2),
        ("meals", DIARY),
        ("read_ns", "i8"),  # the last reading, and what was on board then
        ("bolus_u", "f8"),
        ("carbs_g", "f8"),
        ("depots_u", "f8", 2),  # basal insulin beyond the usual, in two stages of absorption
        ("recent_u", "f8"),  # boluses beyond what meals called for, fading
        ("smooth_u", "f8"),  # the net insulin on board, a little while ago
        ("hours", "f8"),  # integrals over time, fading: of 1, basal, bolus_u, and so on
        ("basal_sum", "f8"),
        ("bolus_sum", "f8"),
        ("bolus_carbs_sum", "f8"),
        ("carbs_carbs_sum", "f8"),
    ]
)


class InsulinBalance(StateTable):
    """Derives SIGNALS at each glucose reading of a patient who has a basal rate.

    `net_iob` is the insulin on board beyond the usual basal rate and the usual cover for the
    meals logged, in percent of the usual daily dose. `net_iob_rate` is its change an hour.
    `insulin_delivery` is the basal rate and the last hour's boluses beyond meals, in percent of the
    usual basal rate. What is usual is learned, and there are no samples for the first day.
    """

    def __init__(self) -> None:
        never: Any = NEVER
        super().__init__(_ROW, version=1, rates_ns=never, rates=math.nan, read_ns=never)

    def update(self, series: Mapping[str, Series]) -> dict[str, Series]:
        """`series` holds the batch's readings, and the `iob` that was derived from them."""
        glucose, iob, basal, carbs = (samples_of(series, name) for name in _READ)
        derived = np.empty((len(SIGNALS), len(glucose.slots)))
        pumped = np.zeros(len(glucose.slots), bool)
        if not _follow(self.rows, glucose, iob, basal, carbs, derived, pumped):
            return {}
        slots, times_ns = glucose.slots[pumped], glucose.times_ns[pumped]
        return {name: Series(slots, times_ns, derived[k, pumped]) for k, name in enumerate(SIGNALS)}


@kernel
def _follow(
    rows: Any,
    glucose: Series,
    iob: Series,
    basal: Series,
    carbs: Series,
    derived: NDArray[np.float64],
    pumped: NDArray[np.bool_],
) -> int:
    """The number of readings that are `pumped`. `iob` is at some of the readings' times."""
    b = c = k = count = 0
    for i in range(len(glucose.slots) + 1):
        while precedes(basal, b, glucose, i):
            row, rate = rows[basal.slots[b]], basal.values[b]
            row.rates_ns[1], row.rates[1] = row.rates_ns[0], row.rates[0]
            row.rates_ns[0] = basal.times_ns[b]
            row.rates[0] = rate if 0 <= rate <= _MOST_BASAL_U_PER_H else math.nan
            b += 1
        while precedes(carbs, c, glucose, i):
            note(rows[carbs.slots[c]].meals, carbs.times_ns[c], carbs.values[c])
            c += 1
        if i == len(glucose.slots):
            break
        slot, time_ns, bolus_u = glucose.slots[i], glucose.times_ns[i], 0.0
        if k < len(iob.slots) and iob.slots[k] == slot and iob.times_ns[k] == time_ns:
            bolus_u = iob.values[k]
            k += 1
        row = rows[slot]
        if row.rates_ns[0] != NEVER and time_ns <= row.rates_ns[0] + _BASAL_HOLD_NS:
            derived[0, i], derived[1, i], derived[2, i] = _read(row, time_ns, bolus_u)
            pumped[i] = row.hours >= _LEARNING_H
            count += pumped[i]
    return count


@kernel
def _read(row: Any, time_ns: int, bolus_u: float) -> tuple[float, float, float]:
    # The pump may be ahead of the sensor. If it is ahead by two rates, this moment's is unknown.
    newest = 0 if row.rates_ns[0] < time_ns else 1
    rate = row.rates[newest] if row.rates_ns[newest] < time_ns else math.nan
    carbs_g = insulin_on_board(row.meals, time_ns)
    carbs_g = 0.0 if math.isnan(carbs_g) else carbs_g
    gap_h = (time_ns - max(row.read_ns, time_ns - DAY)) / HOUR
    seen_h = 0.0 if math.isnan(rate) else min(gap_h, GLUCOSE_HOLD_NS / HOUR)

    if seen_h:
        kept = 1 - seen_h / _MEMORY_H
        row.hours = kept * row.hours + seen_h
        row.basal_sum = kept * row.basal_sum + seen_h * rate
        row.bolus_sum = kept * row.bolus_sum + seen_h * bolus_u
        row.bolus_carbs_sum = kept * row.bolus_carbs_sum + seen_h * bolus_u * carbs_g
        row.carbs_carbs_sum = kept * row.carbs_carbs_sum + seen_h * carbs_g * carbs_g
    if not row.basal_sum:
        return math.nan, math.nan, math.nan
    usual_u_per_h = row.basal_sum / row.hours
    daily_u = 24 * (usual_u_per_h + row.bolus_sum / row.hours / _ON_BOARD_H)
    u_per_g = (row.bolus_carbs_sum + _DAILY_G_WEIGHT * daily_u / _DAILY_G) / (
        row.carbs_carbs_sum + _DAILY_G_WEIGHT
    )

    stages = gap_h / (_ON_BOARD_H / 2)
    row.depots_u[1] = (row.depots_u[1] + stages * row.depots_u[0]) * math.exp(-stages)
    row.depots_u[0] *= math.exp(-stages)
    if seen_h:
        row.depots_u[0] += seen_h * (rate - usual_u_per_h)
    net_u = bolus_u - u_per_g * carbs_g + row.depots_u[0] + row.depots_u[1]
    before_u = row.smooth_u
    row.smooth_u += (net_u - before_u) * (1 - math.exp(-gap_h / _TREND_H))

    # A pump that has suspended is no longer answerable for earlier boluses.
    row.recent_u *= math.exp(-gap_h / _BOLUS_COUNTS_H) if rate else 0.0
    row.recent_u += max(bolus_u - row.bolus_u, 0) - u_per_g * max(carbs_g - row.carbs_g, 0)
    row.read_ns, row.bolus_u, row.carbs_g = time_ns, bolus_u, carbs_g
    if not seen_h:
        return math.nan, math.nan, math.nan
    return (
        100 * net_u / daily_u,
        100 * (row.smooth_u - before_u) / gap_h / daily_u,
        100 * (rate + max(row.recent_u, 0) / _BOLUS_COUNTS_H) / usual_u_per_h,
    )
