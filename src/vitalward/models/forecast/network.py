"""The forward pass: affine maps, ReLUs, maxima and minima from a raw window to a forecast."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.forecast.layout import (
    ABOVE_TROUGH,
    BELOW_PEAK,
    BENDS,
    CARBS,
    CHANGES,
    CONSTANT,
    CONTEXT,
    CONTEXT_AT,
    DAILY,
    DIRECT,
    DOSE_INPUTS,
    DOSE_STEPS,
    FEATURES,
    FIRST_UNITS,
    HIDDEN,
    INPUTS,
    INSULIN,
    LAGS,
    LAGS_MIN,
    LEVEL,
    SECOND_UNITS,
    STEPS,
)
from vitalward.signals.catalogue import GLUCOSE_BELOW_RANGE_MG_DL
from vitalward.signals.times import DAY

Floats = NDArray[np.float32]

MOST_STEP_MG_DL = 30.0
LOWEST_MG_DL = GLUCOSE_BELOW_RANGE_MG_DL
HIGHEST_MG_DL = 600.0

# The sizes that bring each input to about 1.
USUAL_MG_DL = 150.0
LEVEL_MG_DL = 50.0
BEND_MG_DL = 4.0
CHANGE_MG_DL = 6 * (np.diff(LAGS_MIN) / 5) ** 0.85
BOLUS_U = 3.0
MEAL_G = 30.0
# That there was a dose says more than its size, so a dose input is concave: the lesser of two
# lines. It saturates, so a mistyped dose cannot run away with the forecast.
SMALL_DOSE_SLOPE, LARGE_DOSE_SLOPE, LARGE_DOSE_BASE = 4.0, 0.4, 0.7
MOST_DOSE_INPUT = 5.0
# A dose's share in each input by its age: triangles that peak at these minutes.
_PEAKS_MIN = [0, 15, 35, 60, 100, 160, 5 * DOSE_STEPS]
DOSE_SHARES = np.column_stack(
    [np.interp(5 * np.arange(DOSE_STEPS), _PEAKS_MIN, peak) for peak in np.eye(7)[:DOSE_INPUTS]]
)

# What one pass through a network writes.
ACTIVATIONS = np.dtype(
    [
        ("first", "f4", FIRST_UNITS),
        ("second", "f4", SECOND_UNITS),
        ("features", "f4", FEATURES),
        ("steps", "f4", STEPS),
    ]
)


@kernel
def encode(window: Any, inputs: Floats) -> None:
    glucose = window.glucose
    peak = trough = now = glucose[0]
    for k in range(LAGS - 1):
        inputs[CHANGES + k] = (glucose[k] - glucose[k + 1]) / CHANGE_MG_DL[k]
        peak, trough = max(peak, glucose[k + 1]), min(trough, glucose[k + 1])
    for k in range(2):
        inputs[BENDS + k] = (glucose[k] - 2 * glucose[k + 1] + glucose[k + 2]) / BEND_MG_DL
    inputs[LEVEL] = (now - USUAL_MG_DL) / LEVEL_MG_DL
    inputs[BELOW_PEAK] = (peak - now) / LEVEL_MG_DL
    inputs[ABOVE_TROUGH] = (now - trough) / LEVEL_MG_DL
    for k in range(CONTEXT):
        inputs[CONTEXT_AT + k] = window.context[k]
    for k in range(INSULIN, INPUTS):
        inputs[k] = 0
    for age in range(DOSE_STEPS):
        if window.bolus[age] or window.carbs[age]:
            for k in range(DOSE_INPUTS):
                inputs[INSULIN + k] += DOSE_SHARES[age, k] * window.bolus[age] / BOLUS_U
                inputs[CARBS + k] += DOSE_SHARES[age, k] * window.carbs[age] / MEAL_G
    for k in range(INSULIN, INPUTS):
        large = LARGE_DOSE_BASE + LARGE_DOSE_SLOPE * inputs[k]
        inputs[k] = min(SMALL_DOSE_SLOPE * inputs[k], large, MOST_DOSE_INPUT)


@kernel(fastmath={"contract"})
def _activate(network: Any, inputs: Floats, out: Any) -> None:
    """Fill in the features, apart from those of the time of day."""
    for j in range(FIRST_UNITS):
        out.first[j] = network.first_bias[j]
    for k in range(INPUTS):
        source = inputs[k]
        for j in range(FIRST_UNITS):
            out.first[j] += source * network.first[k, j]
    for j in range(SECOND_UNITS):
        out.second[j] = network.second_bias[j]
    for k in range(FIRST_UNITS):
        source = max(out.first[k], np.float32(0))
        for j in range(SECOND_UNITS):
            out.second[j] += source * network.second[k, j]
    for k in range(HIDDEN):
        out.features[k] = inputs[DIRECT + k]
    for k in range(SECOND_UNITS):
        out.features[HIDDEN + k] = max(out.second[k], np.float32(0))
    out.features[CONSTANT] = 1


@kernel
def low_risk_percent(network: Any, inputs: Floats, out: Any) -> float:
    _activate(network, inputs, out)
    log_odds = 0.0
    for k in range(DAILY):
        log_odds += out.features[k] * network.last[k, 0]
    return 100 / (1 + math.exp(-log_odds))


@kernel(fastmath={"contract"})
def forecast(
    network: Any, last: Floats, inputs: Floats, now: float, time_ns: int, out: Any, path: Floats
) -> None:
    """Write to `path` the glucose that follows `now`, with `last` as the last layer's weights."""
    _activate(network, inputs, out)
    angle = 2 * math.pi * (time_ns % DAY) / DAY
    sin, cos = math.sin(angle), math.cos(angle)
    rate = min(max((inputs[CHANGES] + inputs[CHANGES + 1]) / 2, -2.0), 2.0)
    rise = min(max(inputs[CHANGES], 0.0), 4.0)
    for k, wave in enumerate((sin, cos, 2 * sin * cos, cos * cos - sin * sin)):
        for j, factor in enumerate((1.0, np.float64(inputs[LEVEL]), rate, rise)):
            out.features[DAILY + 4 * k + j] = 0.6 * wave * factor
    for j in range(STEPS):
        out.steps[j] = 0
    for k in range(FEATURES):
        source = out.features[k]
        for j in range(STEPS):
            out.steps[j] += source * last[k, j]
    for j in range(STEPS):
        now += min(max(out.steps[j], -MOST_STEP_MG_DL), MOST_STEP_MG_DL)
        path[j] = min(max(now, LOWEST_MG_DL), HIGHEST_MG_DL)
