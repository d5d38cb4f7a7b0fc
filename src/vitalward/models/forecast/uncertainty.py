"""The forecast's error: its expected size, and intervals that adapt to each patient.

A sparse Gaussian process gives the logarithm of the error's size in the present situation. Each
patient then has three factors on that size for each horizon: to the interval's lower edge, to its
upper edge, and to one sigma. They follow adaptive conformal inference: a miss widens a factor and
a hit narrows it, in the proportion that balances at the wanted rate of misses.
"""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.forecast.layout import (
    BELOW_PEAK,
    CARBS,
    CHANGES,
    CONTEXT_AT,
    HABIT_SOON,
    INDUCING,
    INSULIN,
    LAST_INTERVAL,
    LEVEL,
    ROUGH_NOW,
    SITUATION,
    STEPS,
)
from vitalward.models.forecast.network import Floats

BELOW, ABOVE, SIGMA = range(3)
# Each edge of a 90% interval is missed this often, and a normal error's one and two sigma so.
EDGE_MISSES = 0.05
SIGMA_MISSES = 0.3173 + 0.0455
PACE = 0.02
# A stuck sensor is never missed. The factors stay within this ratio of the shipped ones.
MOST_RATIO = 8.0

# The prior deviation of the logarithm of the error's size.
PRIOR_DEVIATION = 0.5
# The limit on the error: 20% of the forecast, or 20 mg/dL below 100, as for a sensor's accuracy.
LIMIT_SHARE = 0.2
LEAST_LIMIT_MG_DL = 20.0

CALIBRATION = np.dtype([("scales", "f4", (3, STEPS))])
PROCESS = np.dtype(
    [("situation", "f4", SITUATION), ("kernel", "f4", INDUCING), ("whitened", "f4", INDUCING)]
)


@kernel
def situate(inputs: Floats, situation: Floats) -> None:
    """The few inputs on which the size of the error depends."""
    situation[0] = inputs[LEVEL]
    situation[1] = (inputs[CHANGES] + inputs[CHANGES + 1]) / 2
    situation[2] = inputs[CONTEXT_AT + ROUGH_NOW]
    situation[3] = inputs[CONTEXT_AT + LAST_INTERVAL]
    situation[4] = inputs[CONTEXT_AT + HABIT_SOON]
    situation[5] = inputs[BELOW_PEAK]
    situation[6] = math.sqrt(inputs[CARBS] + inputs[CARBS + 1] + inputs[CARBS + 2])
    situation[7] = math.sqrt(inputs[INSULIN] + inputs[INSULIN + 1] + inputs[INSULIN + 2])


@kernel(fastmath={"contract"})
def expect_error(process: Any, inputs: Floats, out: Any) -> tuple[float, float]:
    """The error's expected size, and the share of the prior's variance that the data left.

    The kernel is rational quadratic, 1 / (1 + r²/4)². `whitening` is such that the variance
    explained is the squared length of its product with the kernel.
    """
    situate(inputs, out.situation)
    for j in range(INDUCING):
        out.kernel[j] = out.whitened[j] = 0
    for k in range(SITUATION):
        place = out.situation[k] / process.lengths[k]
        for j in range(INDUCING):
            out.kernel[j] += (place - process.points[k, j]) ** 2
    mean, variance = 0.0, 1.0
    for k in range(INDUCING):
        near = np.float32(1 / (1 + out.kernel[k] / 4) ** 2)
        mean += near * process.mean[k]
        for j in range(INDUCING):
            out.whitened[j] += near * process.whitening[k, j]
    for j in range(INDUCING):
        variance -= out.whitened[j] ** 2
    variance = max(variance, 0.0)
    return math.exp(min(max(mean + PRIOR_DEVIATION**2 * variance / 2, -4.0), 4.0)), variance


@kernel
def assurance_percent(predicted: float, sigma: float) -> float:
    """The chance that a normal error is within its limit."""
    return 100 * math.erf(max(LIMIT_SHARE * predicted, LEAST_LIMIT_MG_DL) / (sigma * math.sqrt(2)))


@kernel
def calibrate(own: Any, process: Any, made: Any, step: int, actual: float, weight: float) -> None:
    """Move a horizon's factors, given what a forecast was and what came."""
    sigmas = abs(actual - made.predicted[step]) / (made.size * own.scales[SIGMA, step])
    excess = (
        (actual < made.lower[step]) - EDGE_MISSES,
        (actual > made.upper[step]) - EDGE_MISSES,
        ((sigmas > 1) + (sigmas > 2) - SIGMA_MISSES) / 4,
    )
    for k in range(3):
        # exp(x), to second order.
        x, shipped = weight * PACE * excess[k], process.scales[k, step]
        scale = own.scales[k, step] * (1 + x + x * x / 2)
        own.scales[k, step] = min(max(scale, shipped / MOST_RATIO), shipped * MOST_RATIO)
