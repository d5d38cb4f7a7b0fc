"""A patient's readings, doses, meals and exercise, in steps of five minutes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.catalogue import MEASURED
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.diabetes import STEP_NS

Values = NDArray[np.float64]

SIGNALS = ("glucose", "bolus", "carbs", "basal", "long_acting")
STEPS_A_DAY = DAY // STEP_NS
LEAST_DAYS, MOST_DAYS = 3, 120
_LEAST_ENTRIES = 5
_MOST_BOLUS_U, _MOST_CARBS_G = 100, 500
_LONGEST_GAP_NS = HOUR


@dataclass(frozen=True)
class Diary:
    """`glucose_mg_dl` is at the start of each step, and NaN if there is no reading to use.

    Steps are `covered` while the sensor is worn and doses are being logged. `unlogged_g` holds the
    meals that were mined, and `exercising` is given or mined.
    """

    times_ns: NDArray[np.int64]
    glucose_mg_dl: Values
    basal_u_per_h: Values
    bolus_u: Values
    carbs_g: Values
    unlogged_g: Values
    exercising: NDArray[np.bool_]
    covered: NDArray[np.bool_]

    @property
    def days(self) -> float:
        return float(self.covered.sum() / STEPS_A_DAY)

    @property
    def since_exercise_ns(self) -> NDArray[np.int64]:
        last_ns = np.where(self.exercising, self.times_ns, self.times_ns[0] - DAY)
        return self.times_ns - np.maximum.accumulate(last_ns)

    def cut(self, steps: slice) -> "Diary":
        return replace(self, **{name: column[steps] for name, column in vars(self).items()})


def make_diary(
    signals: Mapping[str, Samples], exercise_ns: Sequence[tuple[int, int]] = ()
) -> Diary:
    """The last MOST_DAYS in which there are readings and doses."""
    lacking = [name for name in SIGNALS[:3] if name not in signals]
    lacking += ["basal"] * signals.keys().isdisjoint(SIGNALS[3:])
    if lacking:
        raise InputError(
            f"there is no {' or '.join(lacking)}: a fit needs glucose, bolus, carbs, and basal or "
            f"long_acting. Add the file that has it, or give --column {lacking[0]}=LABEL"
        )
    read_ns, glucose = signals["glucose"]
    last = np.searchsorted(read_ns, signals["bolus"].times_ns[-1] + DAY) - 1
    end_ns = int(read_ns[max(last, 0)])
    count = min((end_ns - int(read_ns[0])) // STEP_NS, MOST_DAYS * STEPS_A_DAY) + 1
    times_ns = end_ns - np.arange(count)[::-1] * STEP_NS

    bolus_u = _totals(signals["bolus"], times_ns, _MOST_BOLUS_U)
    carbs_g = _totals(signals["carbs"], times_ns, _MOST_CARBS_G)
    basal_u_per_h = _basal(signals, times_ns)
    readings = _held(Samples(read_ns, glucose), times_ns + STEP_NS // 2, STEP_NS)
    # A day without a bolus is a day on which nothing was logged.
    covered = np.isfinite(basal_u_per_h + _held(signals["bolus"], times_ns, DAY))
    covered &= ~np.isnan(_held(signals["glucose"], times_ns, _LONGEST_GAP_NS))
    if (days := covered.sum() / STEPS_A_DAY) < LEAST_DAYS:
        raise InputError(
            f"glucose and insulin overlap for only {days:.1f} days: give {LEAST_DAYS} or more"
        )
    if min(np.count_nonzero(own[covered]) for own in (bolus_u, carbs_g)) < _LEAST_ENTRIES:
        raise InputError(f"a fit needs {_LEAST_ENTRIES} meals and boluses: give a longer recording")
    if not (usual_u_per_h := basal_u_per_h[covered].mean()):
        raise InputError("the basal rate is 0 throughout: give the insulin that was delivered")
    exercising = np.zeros(count, bool)
    for span_ns in exercise_ns:
        exercising[slice(*np.searchsorted(times_ns + STEP_NS // 2, span_ns))] = True
    measured = covered & (readings >= LOWEST_MG_DL) & (readings < HIGHEST_MG_DL)
    diary = Diary(
        times_ns,
        np.where(measured, readings, np.nan),
        np.where(np.isnan(basal_u_per_h), usual_u_per_h, basal_u_per_h),
        bolus_u,
        carbs_g,
        np.zeros(count),
        exercising,
        covered,
    )
    if measured.sum() < LEAST_DAYS * DAY // _LONGEST_GAP_NS:
        raise InputError("too few readings are within the sensor's range: check their unit")
    first, last = np.flatnonzero(measured)[[0, -1]]
    return diary.cut(slice(first, last + 1))


def _held(samples: Samples, times_ns: NDArray[np.int64], hold_ns: int) -> Values:
    latest = np.searchsorted(samples.times_ns, times_ns, side="right") - 1
    in_force = (latest >= 0) & (times_ns - samples.times_ns[latest] < hold_ns)
    return np.where(in_force, samples.values[latest], np.nan)


def _totals(events: Samples, times_ns: NDArray[np.int64], most: float) -> Values:
    steps = (events.times_ns - times_ns[0] + STEP_NS // 2) // STEP_NS
    kept = (steps >= 0) & (steps < len(times_ns)) & (events.values > 0) & (events.values <= most)
    return np.bincount(steps[kept], events.values[kept], len(times_ns)).astype(np.float64)


def _basal(signals: Mapping[str, Samples], times_ns: NDArray[np.int64]) -> Values:
    if "basal" in signals:
        return _held(signals["basal"], times_ns + STEP_NS // 2, MEASURED["basal"].hold_ns)
    # Long-acting insulin is taken as a steady rate, at the dose of a usual day.
    doses_u = _totals(signals["long_acting"], times_ns, np.inf)
    daily_u = np.bincount(np.arange(len(doses_u)) // STEPS_A_DAY, doses_u)
    return np.full(len(times_ns), np.median(daily_u[daily_u > 0]) / 24 if daily_u.any() else np.nan)
