"""Rounds of training, each on the counterexamples of those before it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch

from vitalward.assurance.falsification import falsify
from vitalward.assurance.loop import Loop, Requirement
from vitalward.assurance.loop.days import Values
from vitalward.assurance.synthesis.cohorts import Cohort, judge
from vitalward.assurance.synthesis.policy import LAST_LAYER, WEIGHTS, Neural, first_weights
from vitalward.assurance.synthesis.smooth import smooth_robustness
from vitalward.assurance.synthesis.surrogate import Surrogate
from vitalward.signals.times import DAY
from vitalward.simulator.diabetes import STEP_NS

Method = Literal["both", "surrogate", "model-free"]

_SOFTNESS_MG_DL = 1.0
_MARGIN_MG_DL, _SCALE_MG_DL = 3.0, 5.0
_LEARNING_RATE = 0.03
_NOISE, _STRIDE = 0.1, 0.03
_COUNTEREXAMPLE_SHARE = 0.25
_SEARCH_BUDGET = 12
_BATCH, _PAIRS = 192, 8
# What a round does at an effort of 1.
_PATIENTS, _SURROGATE_UPDATES, _GRADIENT_STEPS, _GENERATIONS, _SEARCHES = 1_500, 2_000, 30, 8, 6
_TRAINING = 7  # ends training's seed, so that it draws no patient of `virtual_patient`


def shortfall(robustness: torch.Tensor) -> torch.Tensor:
    """The loss of (…, run, requirement). It fades beyond a margin, and grows only slowly in a deep
    violation, so that days which no controller could save do not decide the weights."""
    lack = torch.nn.functional.softplus((_MARGIN_MG_DL - robustness) / _SCALE_MG_DL)
    return lack.log1p().sum(-1).mean(-1)


class Stage(NamedTuple):
    """After one method in one round. Figures are on patients kept aside from training."""

    round: int
    method: str
    violation_rate: float
    counterexamples: int
    surrogate_rmse_mg_dl: float | None


@dataclass
class Training:
    """`weights` are at all times the best so far, on the patients kept aside."""

    requirements: Sequence[Requirement]
    seed: int = 0
    effort: float = 1.0
    report: Callable[[Stage], None] = lambda _: None

    def __post_init__(self) -> None:
        self._random = np.random.default_rng((self.seed, 0, _TRAINING))
        self.weights = first_weights(self._random)
        self._surrogate = Surrogate(self.seed)
        self._aside = Cohort.drawn(self._scaled(_PATIENTS // 2), self._random)
        self._counterexamples = self._aside.pick([])
        self._least_loss = math.inf

    def go(self, rounds: int, method: Method = "both") -> None:
        torch.set_num_threads(1)  # the tensors are small, and a seed then gives one result
        for number in range(1, rounds + 1):
            cohort = Cohort.drawn(self._scaled(_PATIENTS), self._random)
            pace = 1 - (number - 1) / rounds
            if number > 1:
                self._hunt(self.weights, cohort)
            if method != "model-free":
                traces = cohort.run(self.weights, jitter=self._random)
                self._surrogate.fit(cohort, traces, self._scaled(_SURROGATE_UPDATES))
                self._review(self._descend(self.weights, cohort, pace), number, "surrogate")
            if method != "surrogate":
                self._review(self._evolve(self.weights, cohort, pace), number, "model-free")

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.effort)

    def _review(self, weights: Values, number: int, method: str) -> None:
        traces = self._aside.run(weights)
        robustness = judge(traces, self.requirements)
        if (loss := float(shortfall(torch.from_numpy(robustness)))) < self._least_loss:
            self._least_loss, self.weights = loss, weights
        error = self._surrogate.error_mg_dl(self._aside, traces) if method == "surrogate" else None
        rate = float((robustness < 0).any(axis=1).mean())
        self.report(Stage(number, method, rate, len(self._counterexamples.patients), error))

    def _hunt(self, weights: Values, cohort: Cohort) -> None:
        """Keep the drawn days that violate, and those that the falsifier makes up."""
        violating = (judge(cohort.run(weights), self.requirements) < 0).any(axis=1)
        found = cohort.pick(np.flatnonzero(violating).tolist())
        for place, patient in enumerate(cohort.patients[: self._scaled(_SEARCHES)]):
            result = falsify(
                Loop(patient, partial(Neural, weights)),
                self.requirements[place % len(self.requirements)],
                budget=_SEARCH_BUDGET,
                seed=int(self._random.integers(2**32)),
                method="annealing",
                duration_ns=DAY,
            )
            if result.outcome == "interrupted":
                raise KeyboardInterrupt
            if result.falsified and result.trace:
                found = found.plus(Cohort([patient], result.trace.day[None]))
        self._counterexamples = self._counterexamples.plus(found)

    def _batch(self, cohort: Cohort, size: int) -> Cohort:
        known = len(self._counterexamples.patients)
        hard = min(round(size * _COUNTEREXAMPLE_SHARE), known)
        usual = cohort.pick(self._random.integers(len(cohort.patients), size=size - hard).tolist())
        return usual.plus(self._counterexamples.pick(self._random.choice(known, hard).tolist()))

    def _descend(self, start: Values, cohort: Cohort, pace: float) -> Values:
        """Gradient steps on smooth robustness, through the surrogate."""
        weights = torch.tensor(start, dtype=torch.float32, requires_grad=True)
        optimiser = torch.optim.Adam([weights], _LEARNING_RATE * pace, betas=(0.8, 0.99))
        for _ in range(self._scaled(_GRADIENT_STEPS)):
            signals = self._surrogate.run(weights, self._batch(cohort, _BATCH))
            robustness = [
                smooth_robustness(requirement.formula, signals, STEP_NS, _SOFTNESS_MG_DL)
                for requirement in self.requirements
            ]
            optimiser.zero_grad()
            shortfall(torch.stack(robustness, 1)).backward()  # type: ignore[no-untyped-call]
            if torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                optimiser.step()
        return weights.detach().double().numpy()

    def _evolve(self, weights: Values, cohort: Cohort, pace: float) -> Values:
        """Random search of the last layer on the simulator itself, with exact robustness.

        Opposite changes are compared on the same days, so that the days' luck cancels.
        """
        for _ in range(self._scaled(_GENERATIONS)):
            batch, changes = self._batch(cohort, _BATCH // 3), np.zeros((_PAIRS, WEIGHTS))
            changes[:, LAST_LAYER:] = self._random.standard_normal(changes[:, LAST_LAYER:].shape)
            tried = weights + _NOISE * np.vstack([changes, -changes])
            robustness = judge(batch.run(tried), self.requirements)
            losses = shortfall(torch.from_numpy(np.array(np.split(robustness, len(tried))))).numpy()
            worse = np.subtract(*np.split(losses, 2))
            if worse.any():
                weights = weights - _STRIDE * pace * worse @ changes / np.linalg.norm(worse)
        return weights
