"""A day: all that happens to a patient, apart from the controller's doses.

A day is an array with a row for each five-minute step and the columns below.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vitalward.signals.times import FOREVER, MINUTE, parse_time
from vitalward.simulator.cgm import Cgm
from vitalward.simulator.diabetes import SENSITIVITY_MEMORY_MIN, STEP_MIN, STEP_NS
from vitalward.simulator.drift import Drift
from vitalward.simulator.person import AFTER_EXERCISE_NS, Person, draw_person
from vitalward.simulator.usage import SLOT_NS

Values = NDArray[np.float64]

START_NS = parse_time("2027-01-01T06:00:00Z")
START_MG_DL = (90.0, 180.0)
_COUNTING_ERROR = 0.2  # the spread of the logarithm of announced over eaten grams

# Grams eaten and grams told to the controller; units taken behind its back; effort from 0 to 1;
# a factor on the insulin that acts; the sensor's factor, and an attacker's offset in mg/dL; and,
# in the first row only, the glucose at the start.
CARBS, ANNOUNCED, EXTRA_BOLUS, EFFORT, SENSITIVITY, GAIN, OFFSET, START = range(8)
DAY_COLUMNS = START + 1


def times_ns(steps: int) -> NDArray[np.int64]:
    return START_NS + STEP_NS * np.arange(steps, dtype=np.int64)


def clock(step: float) -> str:
    """The time of day of a step."""
    minutes = round(START_NS // MINUTE + step * STEP_MIN)
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}"


def virtual_patient(seed: int) -> Person:
    """The person that `vitalward simulate --seed` makes."""
    return draw_person(np.random.default_rng((seed, 1)).spawn(1)[0])


def sensitivity(patient: Person, effort: Values) -> Values:
    """That of the patient's modes, for rows of effort. Less than full effort gives a share of the
    exercise mode, so that a day is continuous in its effort."""
    after = AFTER_EXERCISE_NS // STEP_NS
    recent = sliding_window_view(np.pad(effort, ((0, 0), (after, 0))), after + 1, 1).max(axis=2)
    rested = patient.modes.sensitivity(times_ns(effort.shape[1]), FOREVER)
    return np.asarray(rested + recent * (patient.modes.exercise - rested))


def plain_day(steps: int, start_mg_dl: float = 120.0) -> Values:
    """Nothing eaten, no exercise, and a perfect sensor."""
    day = np.zeros((steps, DAY_COLUMNS))
    day[:, [SENSITIVITY, GAIN]] = 1
    day[0, START] = start_mg_dl
    return day


def drawn_day(
    patient: Person, steps: int, random: np.random.Generator, *, favour_rare: bool = False
) -> tuple[Values, float]:
    """A day from the patient's Markov chain, and the log-likelihood of its activities.

    The start, the counting of carbs, and the drift of sensitivity and of the sensor are drawn too.
    """
    day = plain_day(steps, random.uniform(*START_MG_DL))
    course = patient.usage.draw(random, START_NS, steps * STEP_NS, favour_rare=favour_rare)
    for time_ns, state, amount in course.activities:
        step = (time_ns - START_NS) // STEP_NS
        if state == "exercise":
            day[step : step + SLOT_NS // STEP_NS, EFFORT] = 1
        else:
            day[step, EXTRA_BOLUS if state == "bolus" else CARBS] = amount
        if state == "meal":
            day[step, ANNOUNCED] = round(amount * random.lognormal(0, _COUNTING_ERROR))
    wander = patient.modes.wander * Drift([SENSITIVITY_MEMORY_MIN / STEP_MIN], random).advance(
        steps - 1
    )
    day[:, SENSITIVITY] = sensitivity(patient, day[None, :, EFFORT]) * np.exp(wander)
    day[:, GAIN] = Cgm(random).advance((steps - 1) * STEP_MIN)[::STEP_MIN]
    return day, course.log_likelihood


class Happening(NamedTuple):
    """The cells of a day that one meal, dose, bout of exercise or attack fills."""

    steps: slice
    columns: list[int]
    text: str

    def __str__(self) -> str:
        return f"{clock(self.steps.start)} {self.text}"

    def removed_from(self, day: Values, patient: Person) -> Values:
        rest = day.copy()
        rest[self.steps, self.columns] = 0
        before, after = sensitivity(patient, np.array([day[:, EFFORT], rest[:, EFFORT]]))
        rest[:, SENSITIVITY] *= after / before
        return rest


def happenings(day: Values) -> list[Happening]:
    """All that are large enough to tell of, in order of time."""
    found = [
        Happening(
            slice(step, step + 1), [CARBS, ANNOUNCED], f"{g:.0f} g eaten, {told:.0f} g announced"
        )
        for step, (g, told) in enumerate(day[:, [CARBS, ANNOUNCED]].tolist())
        if max(g, told) >= 0.5
    ]
    for column, least in ((EXTRA_BOLUS, 0.05), (EFFORT, 0.05), (OFFSET, 0.5)):
        edges = np.flatnonzero(np.diff(day[:, column] != 0, prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2).tolist():
            span = day[first:stop, column]
            peak = max(span, key=abs)
            minutes = span.sum() / peak * STEP_MIN
            text = {
                EXTRA_BOLUS: f"{span.sum():.1f} U extra",
                EFFORT: f"{minutes:.0f} min of exercise at {peak:.0%} effort",
                OFFSET: f"sensor off by {peak:+.0f} mg/dL for {minutes:.0f} min",
            }
            if abs(peak) >= least:
                found.append(Happening(slice(first, stop), [column], text[column]))
    return sorted(found, key=lambda happening: happening.steps.start)
