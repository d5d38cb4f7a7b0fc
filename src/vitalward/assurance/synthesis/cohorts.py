"""Virtual patients with a day each, and a policy run on all of them at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitalward.assurance.loop import Loop, Requirement, Trace, virtual_patient
from vitalward.assurance.loop.closed import simulate
from vitalward.assurance.loop.days import ANNOUNCED, Values, drawn_day
from vitalward.assurance.loop.plant import ACTED, BASAL, BOLUS, READING, bodies_of
from vitalward.assurance.synthesis.policy import Policy
from vitalward.signals.times import DAY
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import Person, draw_person

STEPS = DAY // STEP_NS
_JITTER_STEPS = 12


class Cohort(NamedTuple):
    patients: list[Person]
    days: Values

    @classmethod
    def of(cls, patients: list[Person], random: np.random.Generator) -> "Cohort":
        return cls(patients, np.array([drawn_day(p, STEPS, random)[0] for p in patients]))

    @classmethod
    def drawn(cls, size: int, random: np.random.Generator) -> "Cohort":
        return cls.of([draw_person(random) for _ in range(size)], random)

    @classmethod
    def unseen(cls, seeds: range) -> "Cohort":
        """The patients of `vitalward simulate`, whom training never draws."""
        return cls.of([*map(virtual_patient, seeds)], np.random.default_rng((seeds.start, 0, 1)))

    def pick(self, places: Sequence[int]) -> "Cohort":
        return Cohort([self.patients[place] for place in places], self.days[list(places)])

    def plus(self, other: "Cohort") -> "Cohort":
        return Cohort(self.patients + other.patients, np.concatenate([self.days, other.days]))

    @property
    def therapy(self) -> Values:
        return np.array([patient.therapy for patient in self.patients])

    def run_basal_bolus(self) -> list[Trace]:
        return [Loop(patient).run(day) for patient, day in zip(*self, strict=True)]

    def run(self, weights: Values, jitter: np.random.Generator | None = None) -> list[Trace]:
        """Every patient under each row of `weights` in turn.

        `jitter` scales the doses at random, an hour at a time, so that data shows their effect.
        """
        weights = np.atleast_2d(weights)
        shape = len(weights), len(self.patients), 1
        policy = Policy(np, weights, np.broadcast_to(self.therapy, (*shape[:2], 3)))
        memory, factor = None, np.ones(shape)

        def pump(logs: Values, step: int) -> None:
            nonlocal memory, factor
            rows = logs[:, step]
            seen = (rows[:, column].reshape(shape) for column in (READING, ANNOUNCED))
            basal, bolus_u, memory = policy.step(memory, *seen)
            if jitter and step % _JITTER_STEPS == 0:
                factor = jitter.lognormal(0, 0.3, shape)
            rows[:, BASAL], rows[:, BOLUS] = (basal * factor).ravel(), (bolus_u * factor).ravel()
            rows[:, ACTED] = 1

        patients, days = self.patients * len(weights), np.tile(self.days, (len(weights), 1, 1))
        return simulate(patients, bodies_of(patients), days, pump)


def judge(traces: Sequence[Trace], requirements: Sequence[Requirement]) -> Values:
    """Robustness by (run, requirement)."""
    return np.array([[each.robustness(trace) for each in requirements] for trace in traces])


def violation_rates(
    traces: Sequence[Trace], requirements: Sequence[Requirement]
) -> dict[str, float]:
    """The share of runs that violate each requirement, and "any" of them."""
    violated = judge(traces, requirements) < 0
    rates = {each.name: float(violated[:, i].mean()) for i, each in enumerate(requirements)}
    return rates | {"any": float(violated.any(axis=1).mean())}
