"""The neural controller, written once for numpy and torch and for any batch of runs.

Its memory is a bank of fixed filters, its network has one hidden layer, and a shield keeps its
doses within the shipped requirements whatever the weights.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vitalward.assurance.loop.closed import TRENDS_AHEAD
from vitalward.assurance.loop.days import Values
from vitalward.errors import InputError
from vitalward.simulator.cgm import HIGHEST_MG_DL, LOWEST_MG_DL
from vitalward.simulator.controllers import Dose, Observation
from vitalward.simulator.diabetes import STEP_MIN

_FORMAT = {"format": "vitalward-controller", "version": "1"}

_SUSPEND_BELOW_MG_DL, _NO_EXTRA_BELOW_MG_DL = 70, 110
_MOST_BOLUS_U, _MOST_BASAL_FACTOR = 25, 4
# The network sees glucose, insulin and carbs in one unit: this much glucose, or what moves it so.
UNIT_MG_DL, _CENTRE_MG_DL = 100, 120

# Memory: the last three readings and two means of them; insulin beyond the scheduled rate, in
# three stages; and announced carbs, in two.
_READINGS, MEMORY = 5, 10
_FEATURES, _HIDDEN, _OUTPUTS = MEMORY + 3, 16, 3
# Weights are one vector: each layer's matrix, with its biases as a last row.
LAST_LAYER = (_FEATURES + 1) * _HIDDEN
WEIGHTS = LAST_LAYER + (_HIDDEN + 1) * _OUTPUTS


def cascade(stages_min: list[float]) -> Values:
    """`amounts @ cascade` is one step later, when each stage leaks into the next."""
    leaks = 1 - np.exp(-STEP_MIN / np.array(stages_min))
    return np.asarray(np.diag(1 - leaks) + np.diag(leaks[:-1], 1))


def _filters() -> Values:
    """The next memory, from the memory and then the reading, insulin and carbs of this step."""
    filters = np.zeros((MEMORY + 3, MEMORY))
    reading, insulin, carbs = range(MEMORY, MEMORY + 3)
    filters[[reading, 0, 1, insulin, carbs], [0, 1, 2, 5, 8]] = 1
    for mean, minutes in ((3, 40), (4, 180)):
        filters[[reading, mean], mean] = STEP_MIN / minutes, 1 - STEP_MIN / minutes
    filters[5:8, 5:8], filters[8:10, 8:10] = cascade([50, 70, 150]), cascade([40, 100])
    return filters


_FILTERS = _filters()
# Earlier readings enter as how far glucose has moved since, scaled to about 1.
_IS_READING = (np.arange(MEMORY) < _READINGS).astype(float)
_SCALES = np.array([10, 8, 6, 4, 2, 0.7, 0.7, 0.7, 0.7, 0.7])


def first_weights(random: np.random.Generator) -> Values:
    """With a last layer of zeros, it gives the scheduled rate and the counted bolus."""
    weights = np.zeros(WEIGHTS)
    weights[:LAST_LAYER] = random.normal(0, _FEATURES**-0.5, LAST_LAYER)
    return weights


class Policy:
    """`xp` is numpy or torch. Given weights of (set, weight), runs are laid out as (set, run)."""

    def __init__(self, xp: Any, weights: Any, therapy: Any) -> None:
        """The last axis of `therapy` is a Therapy."""
        self._xp, sets = xp, weights.shape[:-1]
        first = weights[..., :LAST_LAYER].reshape(*sets, -1, _HIDDEN)
        last = weights[..., LAST_LAYER:].reshape(*sets, -1, _OUTPUTS)
        self._layers = [(layer[..., :-1, :], layer[..., -1:, :]) for layer in (first, last)]
        self._scheduled, self._g_per_u = therapy[..., 0:1], therapy[..., 1:2]
        self._unit_u = UNIT_MG_DL / therapy[..., 2:3]
        self._hourly_basal = self._scheduled / self._unit_u
        self._filters, self._is_reading, self._scales = (
            xp.asarray(array, dtype=weights.dtype) for array in (_FILTERS, _IS_READING, _SCALES)
        )

    def step(self, memory: Any, reading: Any, carbs_g: Any) -> tuple[Any, Any, Any]:
        """The basal rate, the bolus and the next memory. All have a last axis, of 1 for a number.

        `memory` is None at first.
        """
        xp, level = self._xp, (reading - _CENTRE_MG_DL) / UNIT_MG_DL
        now, meal_u = level * self._is_reading, carbs_g / self._g_per_u
        memory = now if memory is None else memory
        meal = meal_u / self._unit_u
        features = [(memory - now) * self._scales, 2 * level, meal, self._hourly_basal]
        (w1, b1), (w2, b2) = self._layers
        out = xp.tanh(xp.concatenate(features, axis=-1) @ w1 + b1) @ w2 + b2

        rate = _MOST_BASAL_FACTOR / (1 + (_MOST_BASAL_FACTOR - 1) * xp.exp(-3 * out[..., 0:1]))
        correction_u = xp.clip(out[..., 2:3] + level - 1, 0, None) * self._unit_u / 10
        bolus_u = meal_u * (1 + xp.tanh(out[..., 1:2] / 2)) + correction_u

        # The margin keeps rounding from deciding a prediction of exactly the limit.
        predicted = reading + TRENDS_AHEAD * UNIT_MG_DL * (level - memory[..., 2:3]) - 1e-3
        not_low = reading >= _SUSPEND_BELOW_MG_DL
        may_add = (reading >= _NO_EXTRA_BELOW_MG_DL) | (carbs_g > 0)
        rate = xp.where(may_add, rate, xp.clip(rate, None, 1))
        basal = self._scheduled * rate * (not_low & (predicted >= _SUSPEND_BELOW_MG_DL))
        bolus_u = xp.clip(bolus_u, None, _MOST_BOLUS_U) * (not_low & may_add)

        insulin = (bolus_u + (basal - self._scheduled) * (STEP_MIN / 60)) / self._unit_u
        memory = xp.concatenate([memory, level, insulin, meal], axis=-1) @ self._filters
        return basal, bolus_u, memory


class Neural:
    """The policy as a controller of one patient."""

    def __init__(self, weights: Values) -> None:
        self._weights, self._memory = weights, np.zeros((1, MEMORY))
        self._policy: Policy | None = None

    def __call__(self, seen: Observation) -> Dose:
        memory = self._memory if self._policy else None
        self._policy = self._policy or Policy(np, self._weights, np.array([seen.therapy]))
        reading = min(max(seen.glucose_mg_dl, LOWEST_MG_DL - 1), HIGHEST_MG_DL + 1)
        given = np.array([[reading]]), np.array([[seen.carbs_g]])
        basal, bolus_u, self._memory = self._policy.step(memory, *given)
        return Dose(basal.item(), bolus_u.item())


def write_weights(weights: Values, path: Path) -> None:
    try:
        path.write_bytes(save({"weights": weights}, metadata=_FORMAT))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}: choose another file") from None


def read_weights(path: Path) -> Values:
    mend = "make one with `vitalward assure synthesize`"
    try:
        with safe_open(path, "numpy") as file:
            weights = file.get_tensor("weights") if file.metadata() == _FORMAT else np.zeros(0)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be read ({error}): {mend}") from None
    if weights.shape != (WEIGHTS,) or not math.isfinite(weights.sum()):
        raise InputError(f"{path}: not a controller of version {_FORMAT['version']}: {mend}")
    return np.asarray(weights, np.float64)
