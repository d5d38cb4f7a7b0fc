"""A person's days: meals, how well they are counted, finger sticks and exercise."""

from typing import NamedTuple

import numpy as np

from vitalward.signals.times import DAY, HOUR, MINUTE
from vitalward.simulator.usage import SLOT_NS, Usage

# The usual hour (UTC), grams of carbohydrate, and the chance of each meal and snack.
_MEALS = ((7.5, 50, 0.95), (12.5, 70, 1.0), (16.0, 20, 0.5), (19.0, 75, 1.0), (21.5, 18, 0.3))
_MEAL_SCATTER_H = 0.6
_FORGOTTEN = 0.08
_FINGER_STICK = 0.5


class Meal(NamedTuple):
    """`announced_g` is the person's own count, and 0 when they forget to bolus.

    `bolus_u` is a bolus of their own, which they give with nothing eaten.
    """

    time_ns: int
    eaten_g: float
    announced_g: float
    finger_stick: bool
    bolus_u: float = 0.0


class Routine:
    """Asked about times that never go back, it plans each day as that day comes.

    The days are drawn from `usage` if it is given.
    """

    def __init__(self, random: np.random.Generator, usage: Usage | None = None) -> None:
        self._random, self._usage = random, usage
        self._appetite = random.uniform(0.75, 1.25)
        self._counting_error = random.uniform(0.15, 0.3)
        self._exercise_chance = random.uniform(0.1, 0.5)
        self._day: int | None = None
        self._meals: list[Meal] = []
        self._exercise_ns: list[tuple[int, int]] = []

    def during(self, begin_ns: int, end_ns: int) -> tuple[list[Meal], bool]:
        """The meals that start in a short span, and whether the person is exercising."""
        if begin_ns // DAY != self._day:
            self._day = begin_ns // DAY
            self._meals, self._exercise_ns = [], []
            if self._usage:
                self._draw(self._usage, self._day * DAY)
            else:
                self._plan(self._day * DAY)
        meals = [meal for meal in self._meals if begin_ns <= meal.time_ns < end_ns]
        return meals, any(first <= begin_ns < stop for first, stop in self._exercise_ns)

    def _count(self, eaten_g: float) -> int:
        return round(eaten_g * self._random.lognormal(-0.05, self._counting_error))

    def _draw(self, usage: Usage, midnight_ns: int) -> None:
        for time_ns, state, amount in usage.draw(self._random, midnight_ns, DAY).activities:
            if state == "exercise":
                self._exercise_ns.append((time_ns, time_ns + SLOT_NS))
            elif state == "bolus":
                self._meals.append(Meal(time_ns, 0, 0, False, amount))
            else:
                announced_g = self._count(amount) if state == "meal" else 0
                tested = self._random.random() < _FINGER_STICK
                self._meals.append(Meal(time_ns, amount, announced_g, tested))

    def _plan(self, midnight_ns: int) -> None:
        random = self._random
        for hour, grams, chance in _MEALS:
            if random.random() < chance:
                time_ns = midnight_ns + round(random.normal(hour, _MEAL_SCATTER_H) * HOUR)
                eaten_g = grams * self._appetite * random.lognormal(0, 0.25)
                counted_g = self._count(eaten_g)
                announced_g = counted_g if random.random() > _FORGOTTEN else 0
                self._meals.append(
                    Meal(time_ns, eaten_g, announced_g, random.random() < _FINGER_STICK)
                )
        if random.random() < self._exercise_chance:
            begin_ns = midnight_ns + round(random.uniform(9, 18) * HOUR)
            self._exercise_ns = [(begin_ns, begin_ns + round(random.uniform(30, 60) * MINUTE))]
