"""The patient's own last layer: ridge regression towards the shipped one, within its bounds.

Each finished forecast adds to the normal equations, and a few coordinates are then solved again.
So the work is spread evenly over time, and no weight is ever outside the bounds on which the
network's monotonicity rests.
"""

from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.forecast.layout import FEATURES, STEPS, weight_bounds
from vitalward.models.forecast.network import Floats

LEAST_WEIGHTS, MOST_WEIGHTS = weight_bounds("forecast")["last"]
# The shipped weights count as much as this many five-minute examples of a feature of size 1.
PRIOR_EXAMPLES = 60.0
# Examples fade over 60 days, by a step at every 288th.
FADE_EVERY = 288
FADE = 1 - 1 / 60
SOLVED_AN_EXAMPLE = 2

# `products` is the lower triangle of Σ z·zᵀ, row by row, and `targets` is Σ z·yᵀ.
PERSONAL = np.dtype(
    [
        ("examples", "i8"),
        ("products", "f4", FEATURES * (FEATURES + 1) // 2),
        ("targets", "f4", (FEATURES, STEPS)),
        ("weights", "f4", (FEATURES, STEPS)),
    ]
)


@kernel(fastmath={"contract"})
def learn(own: Any, shipped: Floats, features: Floats, steps: Floats, weight: float) -> None:
    """Take in the steps that glucose took after some features. `steps` is then overwritten."""
    for k in range(FEATURES):
        source, row = np.float32(weight * features[k]), np.uint64(k * (k + 1) // 2)
        for j in range(np.uint64(k + 1)):
            own.products[row + j] += source * features[j]
        for j in range(STEPS):
            own.targets[k, j] += source * steps[j]
    own.examples += 1
    if own.examples % FADE_EVERY == 0:
        for k in range(len(own.products)):
            own.products[k] *= FADE
        for k in range(FEATURES):
            for j in range(STEPS):
                own.targets[k, j] *= FADE
    for turn in range(SOLVED_AN_EXAMPLE):
        _solve(own, shipped, (own.examples * SOLVED_AN_EXAMPLE + turn) % FEATURES, steps)


@kernel(fastmath={"contract"})
def _solve(own: Any, shipped: Floats, k: int, slopes: Floats) -> None:
    """Set one feature's weights to the best within bounds, given all the others."""
    for j in range(STEPS):
        slopes[j] = own.targets[k, j] + PRIOR_EXAMPLES * (shipped[k, j] - own.weights[k, j])
    for other in range(FEATURES):
        row, column = max(k, other), min(k, other)
        product = own.products[row * (row + 1) // 2 + column]
        for j in range(STEPS):
            slopes[j] -= product * own.weights[other, j]
    curvature = own.products[k * (k + 1) // 2 + k] + PRIOR_EXAMPLES
    for j in range(STEPS):
        best = own.weights[k, j] + slopes[j] / curvature
        own.weights[k, j] = min(max(best, LEAST_WEIGHTS[k, j]), MOST_WEIGHTS[k, j])
