"""A patient's Markov chain of meals, boluses and exercise, and their therapy, from their diary."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.personal.diary import Diary, Values
from vitalward.errors import InputError
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.controllers import Therapy, prescribe
from vitalward.simulator.metabolism import Physiology
from vitalward.simulator.usage import (
    BOLUS,
    EXERCISE,
    IDLE,
    MEAL,
    SLOT_NS,
    STATES,
    UNBOLUSED_MEAL,
    Favour,
    Usage,
    usual_usage,
)

# The simulated person treats lows, and a closed loop gives small boluses, without being told.
_TREATING_BELOW_MG_DL = 80
_LEAST_BOLUS_U = 0.5
# A prior weighs as this many half-hours, or meals.
_PRIOR_WEIGHT = 2.0
_DAILY_CORRECTION_MG_DL = 1_800  # the rule of 1800


class Slots:
    """A diary in half-hours. A bolus in the half-hour before or after a meal's is that meal's."""

    def __init__(self, diary: Diary) -> None:
        first = diary.times_ns[0] // SLOT_NS
        places = diary.times_ns // SLOT_NS - first

        def totals(column: NDArray[np.generic]) -> Values:
            return np.bincount(places, column.astype(np.float64)).astype(np.float64)

        treating = (diary.glucose_mg_dl < _TREATING_BELOW_MG_DL) & (diary.bolus_u == 0)
        self.logged_g, self.bolus_u = totals(diary.carbs_g * ~treating), totals(diary.bolus_u)
        self.carbs_g = self.logged_g + totals(diary.unlogged_g)
        self.hours = (first + np.arange(len(self.carbs_g))) * SLOT_NS % DAY // HOUR
        self.covered = totals(~diary.covered) == 0
        bolused = np.convolve(self.bolus_u, np.ones(3), "same") > 0
        meal = (self.logged_g > 0) & bolused
        borrowed = np.convolve(meal & (self.bolus_u == 0), np.ones(3), "same") > 0
        own_bolus = (self.bolus_u >= _LEAST_BOLUS_U) & ~borrowed
        exercising = totals(diary.exercising) * 2 >= totals(diary.covered).clip(min=1)
        self.states = np.select(
            [meal, self.carbs_g > 0, exercising, own_bolus],
            [MEAL, UNBOLUSED_MEAL, EXERCISE, BOLUS],
            IDLE,
        )

    def counts(self) -> Values:
        """How often each state followed each, by the hour of the later one."""
        counts, seen = (
            np.zeros((24, len(STATES), len(STATES))),
            self.covered[1:] & self.covered[:-1],
        )
        np.add.at(counts, (self.hours[1:], self.states[:-1], self.states[1:]), seen)
        return counts

    def followed(self, rule: Favour) -> tuple[int, int]:
        """How often a rule's sequence happened, and how often it could have."""
        after = self.counts()[:, STATES.index(rule.after)].sum(axis=0)
        return int(after[STATES.index(rule.then)]), int(after.sum())


def learn_usage(slots: Slots, rules: Sequence[Favour]) -> Usage:
    """Most of the 120 rows have few counts. Each leans on what its hour and its state say apart,
    and those on the usual chain, so nothing that was not seen becomes impossible."""
    counts, usual = slots.counts(), usual_usage()
    by_hour = _leaning(counts.sum(axis=1), usual.chances()[:, IDLE])
    expected = counts.sum(axis=2).T @ by_hour
    by_state = (counts.sum(axis=0) + 0.5) / (expected + 0.5)
    chances = _leaning(counts, by_hour[:, None] * by_state)

    eating = np.isin(slots.states, (MEAL, UNBOLUSED_MEAL)) & slots.covered
    if not eating.any():
        raise InputError("the only carbs logged are treatments of lows: a fit needs meals")
    logs, hours = np.log(slots.carbs_g[eating].clip(1, 400)), slots.hours[eating]
    medians = (np.bincount(hours, logs, 24) + _PRIOR_WEIGHT * logs.mean()) / (
        np.bincount(hours, minlength=24) + _PRIOR_WEIGHT
    )
    boluses = np.log([usual.bolus_u, *slots.bolus_u[slots.states == BOLUS].clip(max=100)])
    return Usage(
        transitions=chances.round(7).clip(min=1e-7).tolist(),
        meal_g=np.exp(medians).round(1).tolist(),
        meal_spread=min(float(np.std(logs - medians[hours])), 2),
        bolus_u=float(np.exp(boluses.mean())),
        bolus_spread=min(float(boluses.std()), 2),
        rules=tuple(rules),
    )


def _leaning(counts: Values, prior: Values) -> Values:
    weighed = counts + _PRIOR_WEIGHT * prior / prior.sum(axis=-1, keepdims=True)
    return np.asarray(weighed / weighed.sum(axis=-1, keepdims=True))


def learn_therapy(slots: Slots, physiology: Physiology) -> Therapy:
    """The mean basal rate, the median cover of meals, and the correction factor that a clinic would
    set for the daily dose. That doses as the patient does, and not as would suit the model."""
    therapy = prescribe(physiology)
    daily_u = 24 * therapy.basal_u_per_h + DAY / SLOT_NS * slots.bolus_u[slots.covered].mean()
    therapy = therapy._replace(correction_mg_dl_per_u=_DAILY_CORRECTION_MG_DL / float(daily_u))
    covered = (slots.states == MEAL) & (slots.bolus_u > 0)
    if not covered.any():
        return therapy
    grams_per_u = np.median(slots.logged_g[covered] / slots.bolus_u[covered])
    return therapy._replace(carbs_g_per_u=float(grams_per_u))
