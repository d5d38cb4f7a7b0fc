"""A Markov chain of what a person does in each half-hour: meals, boluses and exercise."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from vitalward.signals.times import DAY, HOUR, MINUTE

# A `meal` comes with its bolus, and a `bolus` is one that the person gives without eating.
State = Literal["idle", "meal", "unbolused-meal", "bolus", "exercise"]
STATES: tuple[State, ...] = get_args(State)
IDLE, MEAL, UNBOLUSED_MEAL, BOLUS, EXERCISE = range(len(STATES))
SLOT_NS = 30 * MINUTE

_Chance = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(gt=0, le=500)]
_Spread = Annotated[float, Meta(ge=0, le=2)]


class Favour(Struct, frozen=True, forbid_unknown_fields=True):
    """An expert's rule: in a search for corner cases, `then` follows `after` at least so often."""

    after: State
    then: State
    chance: Annotated[float, Meta(gt=0, lt=1)] = 0.25


# Exercise on a fresh bolus, and boluses stacked on each other.
EXPERT_RULES = (
    Favour("meal", "exercise"),
    Favour("bolus", "exercise"),
    Favour("meal", "bolus"),
    Favour("bolus", "bolus"),
)


class Activity(NamedTuple):
    """A half-hour that is not idle. `amount` is a meal's grams or a bolus's units, else 0."""

    time_ns: int
    state: State
    amount: float


class Course(NamedTuple):
    """`log_likelihood` is that of the sequence of states under the person's own chain.

    `weight` is its likelihood over the chance that it had of being drawn: 1 unless rules favoured
    some sequences. The mean of weight × outcome estimates the outcome's mean for the person.
    """

    activities: list[Activity]
    log_likelihood: float
    weight: float


class Usage(Struct, frozen=True, forbid_unknown_fields=True):
    """`transitions[hour][a][b]` is the chance of state b after a, in that hour of the day (UTC).

    Amounts are log-normal, with these medians (a meal's by the hour) and spreads.
    """

    transitions: list[list[list[_Chance]]]
    meal_g: Annotated[list[_Amount], Meta(min_length=24, max_length=24)]
    meal_spread: _Spread
    bolus_u: _Amount
    bolus_spread: _Spread
    rules: tuple[Favour, ...] = EXPERT_RULES

    def __post_init__(self) -> None:
        rows = [row for hour in self.transitions for row in hour]
        sizes = {
            len(self.transitions) * len(STATES) / 24,
            *map(len, self.transitions),
            *map(len, rows),
        }
        if sizes != {len(STATES)} or any(abs(sum(row) - 1) > 1e-3 for row in rows):
            raise ValueError("transitions must be 24 tables of 5 rows of 5 chances that sum to 1")

    def chances(self, rules: Sequence[Favour] = ()) -> NDArray[np.float64]:
        """The transitions, with each rule that is rarer than its `chance` lifted to it in turn."""
        chances = np.array(self.transitions)
        chances /= chances.sum(axis=2, keepdims=True)
        for rule in rules:
            rows, then = chances[:, STATES.index(rule.after)], STATES.index(rule.then)
            rare = rows[:, then] < rule.chance
            rows[rare] *= (1 - rule.chance) / (1 - rows[rare, then, None])
            rows[rare, then] = rule.chance
        return chances

    def draw(
        self,
        random: np.random.Generator,
        start_ns: int,
        duration_ns: int,
        *,
        favour_rare: bool = False,
    ) -> Course:
        """What the person does from `start_ns`, after an idle half-hour."""
        own, drawn = self.chances(), self.chances(self.rules if favour_rare else ())
        edges = drawn.cumsum(axis=2)[..., :-1]
        activities, log_own, log_drawn, state = [], 0.0, 0.0, IDLE
        for time_ns in range(start_ns, start_ns + duration_ns, SLOT_NS):
            hour, before = time_ns % DAY // HOUR, state
            state = int(edges[hour, before].searchsorted(random.random(), side="right"))
            chance = own[hour, before, state]
            log_own += math.log(chance) if chance else -math.inf
            log_drawn += math.log(drawn[hour, before, state])
            amount = 0.0
            if state in (MEAL, UNBOLUSED_MEAL):
                amount = self.meal_g[hour] * _lognormal(random, self.meal_spread)
            elif state == BOLUS:
                amount = self.bolus_u * _lognormal(random, self.bolus_spread)
            if state != IDLE:
                activities.append(Activity(time_ns, STATES[state], amount))
        return Course(activities, log_own, math.exp(log_own - log_drawn))


def _lognormal(random: np.random.Generator, spread: float) -> float:
    """Cut at two standard deviations, so that nobody eats a kilogram."""
    return math.exp(spread * min(max(random.standard_normal(), -2), 2))


@cache
def usual_usage() -> Usage:
    """About three meals and a snack a day, and exercise on a third of days. The choice is ours."""
    meal, meal_g = np.full(24, 0.002), np.full(24, 20.0)
    meal[6:23] = 0.03
    meal[[7, 12, 19]], meal_g[[7, 12, 19]] = 0.6, (50, 70, 75)
    first = np.zeros((24, len(STATES)))
    first[:, MEAL], first[:, UNBOLUSED_MEAL] = 0.92 * meal, 0.08 * meal
    first[:, BOLUS], first[:, EXERCISE] = 0.001, 0.0005
    first[7:23, BOLUS], first[9:19, EXERCISE] = 0.01, 0.018
    chances = np.repeat(first[:, None], len(STATES), axis=1)
    chances[:, MEAL : UNBOLUSED_MEAL + 1, MEAL : UNBOLUSED_MEAL + 1] *= 0.05
    chances[:, EXERCISE] *= 0.5
    chances[:, EXERCISE, EXERCISE] = 0.4
    chances[..., IDLE] = 1 - chances.sum(axis=2)
    return Usage(chances.tolist(), meal_g.tolist(), 0.3, 1.5, 0.5)
