"""The nonlinear plant under a neural controller of Yaghoubi and Fainekos, as a `search.System`.

    x1' = −0.5 x1 − 2 exp(−0.5 t) sin(3 t) + sin(x2)         x(0) = (−0.2, 5)
    x2' = −x2 + x1² cos(x2 + u) + network(x1, x2)            u from −0.1 to 0.1, at 12 points

Their slides give no weights, horizon or ε. Ours are a seeded network of 10 tanh units, 12 s and
0.1 s. `calibrated` sets the network's output bias by a rule that involves no optimiser.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from vitalward.assurance.falsification.costate import sweep, transitions
from vitalward.assurance.loop.requirements import robustness
from vitalward.monitors.stl import parse

FORMULA = parse(
    "always((x1 < 0 and eventually[0,0.1](x1 > 0)) -> eventually[0,7](always(x1 < 0.1)))"
)
POINTS, STEPS, STEP_S, MOST_U = 12, 240, 0.05, 0.1
TIMES_NS = np.arange(STEPS + 1) * round(STEP_S * 1e9)
_NUDGE = 1e-7


class Run(NamedTuple):
    times_ns: np.ndarray
    signals: dict


@numba.njit(cache=True)
def _slopes(t, x1, x2, u, weights, bias):
    for by_x1, by_x2, offset, out in weights:
        bias += out * math.tanh(by_x1 * x1 + by_x2 * x2 + offset)
    push = 2 * math.exp(-0.5 * t) * math.sin(3 * t)
    return -0.5 * x1 - push + math.sin(x2), -x2 + x1**2 * math.cos(x2 + u) + bias


@numba.njit(cache=True)
def _simulate(inputs, weights, bias, x):
    x[0, 0], x[1, 0] = -0.2, 5.0
    for k, u in enumerate(inputs):
        x[0, k + 1], x[1, k + 1] = x[0, k], x[1, k]
        a = b = 0.0
        for weight, reach in ((1.0, 0.0), (2.0, 0.5), (2.0, 0.5), (1.0, 1.0)):
            h = reach * STEP_S
            a, b = _slopes(k * STEP_S + h, x[0, k] + h * a, x[1, k] + h * b, u, weights, bias)
            x[0, k + 1] += STEP_S * weight * a / 6
            x[1, k + 1] += STEP_S * weight * b / 6


@numba.njit(cache=True)
def _linearise(middles, weights, bias, jacobians):
    for k, v in enumerate(middles):
        a, b = _slopes((k + 0.5) * STEP_S, v[0], v[1], v[2], weights, bias)
        for j in range(3):
            v[j] += _NUDGE
            c, d = _slopes((k + 0.5) * STEP_S, v[0], v[1], v[2], weights, bias)
            v[j] -= _NUDGE
            jacobians[k, 0, j], jacobians[k, 1, j] = (c - a) / _NUDGE, (d - b) / _NUDGE


class Example:
    size = POINTS

    def __init__(self, seed):
        self.weights = np.random.default_rng(seed).standard_normal((10, 4)) * [1, 1, 1, 0.1]
        self.bias = 0.0

    def _inputs(self, point):
        return np.repeat(MOST_U * (2 * np.asarray(point) - 1), STEPS // POINTS)

    def run(self, point):
        x = np.empty((2, STEPS + 1))
        _simulate(self._inputs(point), self.weights, self.bias, x)
        return Run(TIMES_NS, {"x1": x[0], "x2": x[1]})

    def gradient(self, point, run, slopes):
        """Linearising evaluates the equations as often as a simulation, and the sweep is one."""
        x = np.column_stack([run.signals["x1"], run.signals["x2"]])
        middles = np.column_stack([(x[1:] + x[:-1]) / 2, self._inputs(point)])
        jacobians, direct = np.empty((STEPS, 2, 3)), np.zeros((STEPS + 1, 3))
        _linearise(middles, self.weights, self.bias, jacobians)
        direct[:, 0] = slopes["x1"]
        by_step = sweep(transitions(jacobians, STEP_S)[:, :2], direct)[:-1, 2]
        return 2 * MOST_U * by_step.reshape(POINTS, -1).sum(axis=1), 2


def calibrated(seed, samples):
    """With the bias at which, of so many random inputs, the worst just fails to violate."""
    example = Example(seed)
    points = np.random.default_rng((seed, 1)).random((samples, POINTS))

    level = -_slopes(0.0, 0.0, 0.0, 0.0, example.weights, 0.0)[1]  # makes the origin an equilibrium

    def margins(points):
        return np.array([robustness(FORMULA, example.run(point)) for point in points])

    def bisect(points):
        safe, unsafe = level - 1, level + 0.3
        for _ in range(40):
            example.bias = (safe + unsafe) / 2
            holds = margins(points).min() > 0
            safe, unsafe = (example.bias, unsafe) if holds else (safe, example.bias)
        example.bias = safe

    bisect(points[:1])
    bisect(points[np.argsort(margins(points))[:10]])
    assert 0 < margins(points).min() < 1e-6
    return example
