"""Searches of the unit cube for a run that violates a formula."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from vitalward.assurance.falsification.critical import critical
from vitalward.assurance.loop.days import Values
from vitalward.assurance.loop.requirements import Run, robustness
from vitalward.monitors.stl import Formula

Method = Literal["costate", "annealing", "random"]
R = TypeVar("R", bound=Run)

_FIRST_SAMPLES = 4
_FIRST_REACH, _LEAST_REACH = 0.5, 0.03
_BLIND_MOVES = 10
_ANNEALING_SAMPLES, _COOLING = 10, 0.97


class System(Protocol[R]):
    """A closed loop whose scenarios are the points of a unit cube."""

    @property
    def size(self) -> int: ...

    def run(self, point: Values) -> R: ...

    def gradient(self, point: Values, run: R, slopes: dict[str, Values]) -> tuple[Values, int]:
        """From a cost's slopes in the signals: its gradient, and the simulations that is worth."""


# How near a run is to a counterexample, nearest first.
VIOLATES, EXCUSED, SATISFIES, REFUSED = range(4)


class Cost(NamedTuple):
    """`value` is the robustness; the excuse of an EXCUSED run; or by how much it is REFUSED."""

    rank: int
    value: float


class Trial(NamedTuple, Generic[R]):
    cost: Cost
    point: Values
    run: R


class _Over(Exception):
    """The budget is spent, or a counterexample is found."""


@dataclass
class Search(Generic[R]):
    """A run counts only if it satisfies `assumption`, and a violation only if its `excuse` is 0.

    `best` is the run of least robustness among those that count. `simulations` includes the price
    of gradients, and never exceeds `budget`.
    """

    system: System[R]
    formula: Formula
    budget: int
    random: np.random.Generator
    assumption: Formula | None = None
    excuse: Callable[[R], float] = lambda _: 0
    progress: Callable[[int], None] = lambda _: None
    simulations: int = 0
    excused: int = 0
    interrupted: bool = False
    best: Trial[R] | None = None

    def go(self, method: Method) -> None:
        """Search until it is over. Ctrl-C ends it too, and leaves `best` as it stands."""
        attempt = {"costate": self._descend, "annealing": self._anneal}.get(method, self._sample)
        try:
            with suppress(_Over):
                while True:
                    attempt()
        except KeyboardInterrupt:
            self.interrupted = True

    def _try(self, point: Values) -> Trial[R]:
        if self.simulations >= self.budget:
            raise _Over
        point = np.clip(point, 0, 1)
        run = self.system.run(point)
        self.simulations += 1
        trial = Trial(self._cost(run), point, run)
        self.excused += trial.cost.rank == EXCUSED
        if trial.cost.rank in (VIOLATES, SATISFIES) and not (
            self.best and self.best.cost <= trial.cost
        ):
            self.best = trial
        self.progress(self.simulations)
        if trial.cost.rank == VIOLATES:
            raise _Over
        return trial

    def _cost(self, run: R) -> Cost:
        if self.assumption and (margin := robustness(self.assumption, run)) < 0:
            return Cost(REFUSED, -margin)
        if (margin := robustness(self.formula, run)) > 0:
            return Cost(SATISFIES, margin)
        return Cost(EXCUSED, excuse) if (excuse := self.excuse(run)) else Cost(VIOLATES, margin)

    def _sample(self, count: int = 1) -> Trial[R]:
        trials = [self._try(self.random.random(self.system.size)) for _ in range(count)]
        return min(trials, key=lambda trial: trial.cost)

    def _move(self, here: Trial[R]) -> Trial[R]:
        """Try a neighbour that differs in a few coordinates, often by reaching a limit."""
        size = self.system.size
        moved = self.random.random(size) < self.random.uniform(0, 0.4)
        moved[self.random.integers(size)] = True
        return self._try(here.point + moved * self.random.normal(0, 0.4, size))

    def _anneal(self) -> None:
        """One cooling. Its temperature is a share of the present cost, so units do not matter."""
        here = self._sample(_ANNEALING_SAMPLES)
        warmth = 0.1
        while warmth > 1e-4:
            there = self._move(here)
            slack = warmth * self.random.exponential()
            if there.cost <= (here.cost.rank, here.cost.value * (1 + slack)):
                here = there
            warmth *= _COOLING

    def _gradient(self, here: Trial[R]) -> Values:
        """Zero where there is none, and in the coordinates that it pushes out of the cube."""
        formula = {REFUSED: self.assumption, SATISFIES: self.formula}.get(here.cost.rank)
        cause = critical(formula, here.run) if formula else None
        if not cause:
            return np.zeros(self.system.size)
        gradient, price = self.system.gradient(here.point, here.run, cause.slopes(here.run))
        self.simulations = min(self.simulations + price, self.budget)
        gradient = np.nan_to_num(
            -gradient if here.cost.rank == REFUSED else gradient, posinf=0, neginf=0
        )
        return np.where(np.where(gradient > 0, here.point > 0, here.point < 1), gradient, 0)

    def _descend(self) -> None:
        """From the best of a few samples, follow the gradient until that and blind moves fail."""
        here, reach = self._sample(_FIRST_SAMPLES), _FIRST_REACH
        while True:
            before, gradient = here, self._gradient(here)
            if gradient.any():
                # Coordinates that matter move by the whole reach, since limits are where to look.
                downhill = -np.clip(gradient / np.median(abs(gradient[gradient != 0])), -1, 1)
                while reach >= _LEAST_REACH and here is before:
                    there = self._try(here.point + reach * downhill)
                    here, reach = (
                        (there, min(2 * reach, 1)) if there.cost < here.cost else (here, reach / 3)
                    )
            # A descent that gains little has met a corner or a plateau.
            if _gains(before, here):
                continue
            for _ in range(_BLIND_MOVES):
                here = min(here, self._move(here), key=lambda trial: trial.cost)
            if not _gains(before, here):
                return
            reach = _FIRST_REACH / 2


def _gains(before: Trial[R], after: Trial[R]) -> bool:
    return after.cost < (before.cost.rank, 0.95 * before.cost.value)
