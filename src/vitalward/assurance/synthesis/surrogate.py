"""A differentiable stand-in for the simulator, learned from its runs.

Fixed filters summarise the past of insulin, carbs and exercise, and a network turns those and the
patient's physiology into glucose. It never sees its own output, so errors do not build up.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vitalward.assurance.loop import Trace, days
from vitalward.assurance.loop.closed import named_signals
from vitalward.assurance.loop.plant import BASAL, BOLUS
from vitalward.assurance.synthesis.cohorts import Cohort
from vitalward.assurance.synthesis.policy import UNIT_MG_DL, Policy, cascade
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.diabetes import STEP_MIN
from vitalward.simulator.metabolism import GP, GS, Physiology

_DEPOTS_MIN, _ACTION_MIN = [55.0, 55.0], [25.0, 50.0, 90.0, 150.0]
_STAGES_MIN = [15.0, 25.0, 45.0, 80.0, 140.0, 200.0]
_DEPOTS, _INSULIN = len(_DEPOTS_MIN), len(_DEPOTS_MIN + _ACTION_MIN)
_FEATURES = _INSULIN + 3 * len(_STAGES_MIN) + len(Physiology._fields)
_WIDTH, _BATCH = 64, 512
_TYPICAL_MG_DL, _LEAST_MG_DL = 130.0, 20.0


def _tensor(values: object) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)


class _Insulin:
    """Insulin beyond the scheduled rate: in two depots, then acting, as sensitivity scales it."""

    def __init__(self, cohort: Cohort) -> None:
        therapy, day = _tensor(cohort.therapy), _tensor(cohort.days)
        self._scheduled, self._per_u = therapy[:, 0:1], therapy[:, 2:3] / UNIT_MG_DL
        self._extra_u = day[:, :, days.EXTRA_BOLUS, None].unbind(1)
        self._gains = (day[:, :, days.SENSITIVITY, None] - 1).unbind(1)
        self._steady = self._scheduled * self._per_u * STEP_MIN / 60
        self._cascade = _tensor(cascade(_DEPOTS_MIN + _ACTION_MIN))
        self._into = torch.eye(_INSULIN)[[0, _DEPOTS]]
        self.amounts = torch.zeros(len(day), _INSULIN)

    def give(self, step: int, basal: Tensor, bolus_u: Tensor) -> None:
        given = (bolus_u + self._extra_u[step] + basal * (STEP_MIN / 60)) * self._per_u
        absorbed = self.amounts[:, _DEPOTS - 1 : _DEPOTS] * self._cascade[_DEPOTS - 1, _DEPOTS]
        inflows = torch.cat(
            [given - self._steady, self._gains[step] * (self._steady + absorbed)], 1
        )
        self.amounts = torch.addmm(inflows @ self._into, self.amounts, self._cascade)


def _circumstances(cohort: Cohort) -> Tensor:
    """(run, step, feature): all that does not depend on the controller."""
    day, therapy = cohort.days, cohort.therapy
    bodies = np.array([patient.physiology for patient in cohort.patients])
    meals = day[:, :, days.CARBS] * (therapy[:, 2:3] / therapy[:, 1:2] / UNIT_MG_DL)
    inflows = np.stack([meals, day[:, :, days.EFFORT] / 6], axis=2)
    amounts = np.zeros((*day.shape[:2], 3, len(_STAGES_MIN)))
    fasting = np.array([patient.physiology.fasting_mg_dl for patient in cohort.patients])
    amounts[:, 0, 2, 0] = 2 * (day[:, 0, days.START] - fasting) / UNIT_MG_DL
    leak = cascade(_STAGES_MIN)
    for step in range(1, day.shape[1]):
        amounts[:, step] = amounts[:, step - 1] @ leak
        amounts[:, step, :2, 0] += inflows[:, step - 1]
    build = _tensor(2 * np.log(bodies / Physiology()))[:, None].expand(-1, day.shape[1], -1)
    return torch.cat([_tensor(amounts).flatten(2), build], 2)


class Surrogate:
    """Predicts glucose in plasma and under the skin."""

    def __init__(self, seed: int) -> None:
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._first = nn.Linear(_FEATURES, _WIDTH)
            self._rest = nn.Sequential(
                nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, 2)
            )
        self._network = nn.Sequential(self._first, self._rest).requires_grad_(False)
        self._random = torch.Generator().manual_seed(seed)

    def _examples(self, cohort: Cohort, traces: Sequence[Trace]) -> tuple[Tensor, Tensor]:
        logs, insulin, amounts = _tensor([trace.log for trace in traces]), _Insulin(cohort), []
        for step, row in enumerate(logs.unbind(1)):
            amounts.append(insulin.amounts)
            insulin.give(step, row[:, BASAL, None], row[:, BOLUS, None])
        features = torch.cat([torch.stack(amounts, 1), _circumstances(cohort)], 2)
        truth = _tensor([t.states[:, [GP, GS]] / t.patient.physiology.vg for t in traces])
        return features.flatten(0, 1), truth.flatten(0, 1)

    def fit(self, cohort: Cohort, traces: Sequence[Trace], updates: int) -> None:
        features, truth = self._examples(cohort, traces)
        targets = torch.log(truth.clip(_LEAST_MG_DL) / _TYPICAL_MG_DL)
        optimiser = torch.optim.Adam(self._network.requires_grad_().parameters(), fused=True)
        for update in range(updates):
            optimiser.param_groups[0]["lr"] = 1e-2 * (1 - update / updates)
            rows = torch.randint(len(features), (_BATCH,), generator=self._random)
            loss = nn.functional.smooth_l1_loss(
                self._network(features[rows]), targets[rows], beta=0.1
            )
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
        self._network.requires_grad_(False)

    def error_mg_dl(self, cohort: Cohort, traces: Sequence[Trace]) -> float:
        """The RMSE of plasma glucose over whole days."""
        features, truth = self._examples(cohort, traces)
        errors = _TYPICAL_MG_DL * self._network(features).exp() - truth
        return float(errors[:, 0].square().mean().sqrt())

    def run(self, weights: Tensor, cohort: Cohort) -> dict[str, Tensor]:
        """The signals of the closed loop, with gradients in the policy's weights."""
        day, therapy = _tensor(cohort.days), _tensor(cohort.therapy)
        policy, insulin, memory = Policy(torch, weights, therapy), _Insulin(cohort), None
        by_insulin, by_rest = self._first.weight.T.split([_INSULIN, _FEATURES - _INSULIN])  # type: ignore[no-untyped-call]
        known = (_circumstances(cohort) @ by_rest + self._first.bias).unbind(1)
        gains, offsets, announced = (
            day[:, :, column, None].unbind(1) for column in (days.GAIN, days.OFFSET, days.ANNOUNCED)
        )
        rows = []
        for step in range(day.shape[1]):
            hidden = torch.addmm(known[step], insulin.amounts, by_insulin)
            plasma, skin = (_TYPICAL_MG_DL * self._rest(hidden).exp()).split(1, 1)
            reading = (skin * gains[step] + offsets[step]).clip(LOWEST_MG_DL - 1, HIGHEST_MG_DL + 1)
            basal, bolus_u, memory = policy.step(memory, reading, announced[step])
            insulin.give(step, basal, bolus_u)
            rows.append(torch.cat([plasma, reading, basal, bolus_u], 1))
        run = torch.stack(rows, 1)
        glucose, acted = run[..., 0], torch.ones_like(run[..., :1])
        log = torch.cat([day, run[..., 1:], acted], 2)
        return named_signals(log, glucose, therapy[:, :1].expand_as(glucose))
