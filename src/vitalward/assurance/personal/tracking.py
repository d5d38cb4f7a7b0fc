"""An extended Kalman filter on the simulator's equations, which predicts each next reading.

Meals are miscounted, sensitivity wanders and sensors drift. A plain simulation would put all that
down to the body, and under a controller that reacts to it the fit would be biased. The errors of
a filter that allows for them are independent of the doses so far, so a fit to those is not.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vitalward.assurance.personal.diary import Diary, Values
from vitalward.kernel import kernel
from vitalward.simulator.cgm import ERRORS
from vitalward.simulator.diabetes import SENSITIVITY_MEMORY_MIN, STEP_MIN
from vitalward.simulator.metabolism import (
    GP,
    GS,
    GT,
    I1,
    ID,
    MEAL,
    PLATE,
    Q1,
    Q2,
    QGUT,
    Metabolism,
    Physiology,
    Triple,
    X,
    pass_minute,
    take_in,
)
from vitalward.simulator.person import Modes

# After the body's state come the logarithm of the sensitivity's wander, a flow of glucose that
# nothing explains, and the sensor's two slow errors. Each fades with its memory.
_WANDER, _FLOW, _CALIBRATION, _SITE = range(MEAL + 1, MEAL + 5)
_SLOW_MIN, _FAST_MIN, _WHITE_MIN = ERRORS
_KEPT = np.exp(-STEP_MIN / np.array([SENSITIVITY_MEMORY_MIN, 30, _SLOW_MIN, _FAST_MIN]))
# Doses are taken as logged, so the insulin in the depots and the blood is certain.
_UNCERTAIN = np.array(
    [Q1, Q2, QGUT, GP, GT, GS, X, I1, ID, PLATE, MEAL, *range(_WANDER, _SITE + 1)]
)
_SIZE = len(_UNCERTAIN)
_BODY = _SIZE - len(_KEPT)
_AT_GS, _AT_PLATE = (_UNCERTAIN.tolist().index(state) for state in (GS, PLATE))
_MINING_ERROR = 0.5
_LEAST_MG_DL = 10.0
_FURTHEST_SIGMAS = 6.0

_STEP = np.dtype(
    [(name, "f8") for name in "seen basal bolus carbs doubt sensitivity effort".split()]  # noqa: SIM905
)


class Noise(NamedTuple):
    """Standard deviations, as shares: of the sensitivity, of the blood's glucose that flows
    unexplained each minute, of a reading (three errors, from slow to white), and of a meal."""

    wander: float = 0.25
    flow: float = 0.002
    calibration: float = ERRORS[_SLOW_MIN]
    site: float = ERRORS[_FAST_MIN]
    white: float = ERRORS[_WHITE_MIN]
    counting: float = 0.3


class Body(NamedTuple):
    physiology: Physiology
    modes: Modes
    noise: Noise


class Track(NamedTuple):
    """The logarithm of each reading as predicted, its error in standard deviations (0 without a
    reading), that standard deviation, and the filter's gains."""

    predicted: Values
    errors: Values
    spreads: Values
    gains: Values

    @property
    def log_likelihoods(self) -> Values:
        """With the tails of Student's t, of 4 degrees of freedom."""
        return np.asarray(-2.5 * np.log1p(self.errors**2 / 3) - np.log(self.spreads))

    def wandering(self, factor: float) -> "Track":
        """With gains that put `factor` times as much of each error down to insulin's action."""
        factors = np.where(np.isin(_UNCERTAIN, (X, I1, ID, _WANDER)), factor, 1)
        return self._replace(gains=self.gains * factors)

    @property
    def weights(self) -> Values:
        """How much each error counts in least squares, under those tails."""
        return 5 / (3 + self.errors**2)


def track(body: Body, diary: Diary, like: Track | None = None, factors: Any = 1.0) -> Track:
    """Follow a diary. With the gains of a track that is `like` it, this takes a tenth of the time.

    `factors` multiplies the sensitivity of each step.
    """
    count = len(diary.times_ns)
    steps = np.empty(count, _STEP)
    steps["seen"], steps["effort"] = np.log(diary.glucose_mg_dl), diary.exercising
    steps["basal"], steps["bolus"] = diary.basal_u_per_h, diary.bolus_u
    steps["carbs"] = diary.carbs_g + diary.unlogged_g
    steps["doubt"] = body.noise.counting * diary.carbs_g + _MINING_ERROR * diary.unlogged_g
    steps["sensitivity"] = factors * body.modes.sensitivity(diary.times_ns, diary.since_exercise_ns)
    start = Metabolism(body.physiology)
    state = np.concatenate([start.state, np.zeros(len(_KEPT))])
    sizes = np.array(body.noise)
    spreads, gains = like[2:] if like else (np.ones(count), np.zeros((count, _SIZE)))
    predicted = np.empty(count)
    _follow(state, body.physiology, start.steady, steps, sizes, not like, predicted, spreads, gains)
    return Track(predicted, np.nan_to_num((steps["seen"] - predicted) / spreads), spreads, gains)


@kernel
def _follow(
    x: Values,
    p: Physiology,
    steady: Triple,
    steps: Any,
    sizes: Values,
    find_gains: bool,
    predicted: Values,
    spreads: Values,
    gains: Values,
) -> None:
    scratch, before = np.empty((4, len(x))), np.empty(len(x))
    covariance, jacobian = np.zeros((_SIZE, _SIZE)), np.zeros((_SIZE, _SIZE))
    for i in range(_SIZE):
        size = 0.3 * x[_UNCERTAIN[i]] if i < _BODY else sizes[i - _BODY]
        covariance[i, i] = size * size
    for t in range(len(steps)):
        step, sensed = steps[t], max(x[GS], _LEAST_MG_DL * p.vg)
        predicted[t] = math.log(sensed / p.vg) + x[_CALIBRATION] + x[_SITE]
        if not math.isnan(step.seen):
            if find_gains:
                spreads[t] = _weigh(covariance, sensed, sizes[len(_KEPT)], gains[t])
            furthest = _FURTHEST_SIGMAS * spreads[t]
            error = min(max(step.seen - predicted[t], -furthest), furthest)
            for i in range(_SIZE):
                k = _UNCERTAIN[i]
                x[k] += gains[t, i] * error
                x[k] = x[k] if k == X or i >= _BODY else max(x[k], 0.0)
        for k in range(len(x)):
            before[k] = x[k]
        _advance(x, p, steady, step, scratch)
        if find_gains:
            covariance[_AT_PLATE, _AT_PLATE] += (1_000 * step.doubt) ** 2
            moved = scratch[3]
            for j in range(_SIZE):
                if covariance[j, j] == 0:
                    continue
                for k in range(len(x)):
                    moved[k] = before[k]
                nudge = 1e-3 * math.sqrt(abs(covariance[j, j])) + 1e-9
                moved[_UNCERTAIN[j]] += nudge
                _advance(moved, p, steady, step, scratch)
                for i in range(_SIZE):
                    jacobian[i, j] = (moved[_UNCERTAIN[i]] - x[_UNCERTAIN[i]]) / nudge
            _carry(covariance, jacobian)
            for i in range(len(_KEPT)):
                covariance[_BODY + i, _BODY + i] += sizes[i] ** 2 * (1 - _KEPT[i] ** 2)


@kernel
def _advance(x: Values, p: Physiology, steady: Triple, step: Any, scratch: Values) -> None:
    take_in(x, p, step.carbs, step.bolus)
    inputs = (step.basal, step.sensitivity * math.exp(x[_WANDER]), step.effort)
    for _ in range(STEP_MIN):
        x[GP] *= 1 + x[_FLOW]
        pass_minute(x, p, steady, inputs, scratch)
    for i in range(len(_KEPT)):
        x[_WANDER + i] *= _KEPT[i]


@kernel
def _weigh(covariance: Values, sensed: float, white: float, gain: Values) -> float:
    """Kalman's gain for a reading, and the covariance after it. Returns the error's spread."""
    for i in range(_SIZE):
        gain[i] = covariance[i, _AT_GS] / sensed + covariance[i, -2] + covariance[i, -1]
    variance = max(gain[_AT_GS] / sensed + gain[-2] + gain[-1], 0.0) + white**2
    for i in range(_SIZE):
        for j in range(_SIZE):
            covariance[i, j] -= gain[i] * gain[j] / variance
    for i in range(_SIZE):
        gain[i] /= variance
    return math.sqrt(variance)


@kernel
def _carry(covariance: Values, jacobian: Values) -> None:
    """covariance = jacobian × covariance × jacobianᵀ."""
    half = np.zeros((_SIZE, _SIZE))
    for i in range(_SIZE):
        for k in range(_SIZE):
            for j in range(_SIZE):
                half[i, j] += jacobian[i, k] * covariance[k, j]
    for i in range(_SIZE):
        for j in range(i + 1):
            total = 0.0
            for k in range(_SIZE):
                total += half[i, k] * jacobian[j, k]
            covariance[i, j] = covariance[j, i] = total
