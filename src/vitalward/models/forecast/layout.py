"""What the networks read, their sizes, and the signs that make them monotone.

Every input and unit has a direction: +1 if it can only rise with more carbs or less insulin, −1 if
it can only fall, and 0 if it depends on neither. A weight may have only the sign that keeps this.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.times import MINUTE

STEP_NS = 5 * MINUTE
STEPS = 12
HORIZONS_NS = STEP_NS * np.arange(1, STEPS + 1)
# The index of 30 minutes, the horizon whose error the assurance measure is about.
ASSURED = 5


class Reason(IntEnum):
    """Why there is no forecast. STALE is for callers that have a clock."""

    NONE = 0
    SHORT_HISTORY = 1
    AFTER_GAP = 2
    MISSING = 3
    BEYOND_RANGE = 4
    STALE = 5


REASONS = {
    Reason.NONE: "",
    Reason.SHORT_HISTORY: "there are under 15 minutes of readings",
    Reason.AFTER_GAP: "there are under 15 minutes of readings since a gap",
    Reason.MISSING: "the reading is missing",
    Reason.BEYOND_RANGE: "the reading is beyond the sensor's range",
    Reason.STALE: "the last reading is over 20 minutes old",
}

# The raw window: glucose at these ages, doses in five-minute steps of age, and the context.
LAGS_MIN = np.array([0, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180])
LAGS = len(LAGS_MIN)
DOSE_STEPS = 48
# The context, each of order 1, comes from the glucose readings alone.
LAST_INTERVAL, USUAL_INTERVAL, ROUGH_NOW, ROUGH_TODAY = range(4)
RECENT_LEVEL, HABIT_SOON, HABIT_LATER, HABIT_LEVEL = range(4, 8)
CONTEXT = 8
WINDOW = np.dtype(
    [
        ("glucose", "f4", LAGS),
        ("bolus", "f4", DOSE_STEPS),
        ("carbs", "f4", DOSE_STEPS),
        ("context", "f4", CONTEXT),
    ]
)

# The inputs, by the index at which each group starts.
BENDS = 0
CONTEXT_AT = BENDS + 2
LEVEL = CONTEXT_AT + CONTEXT
CHANGES = LEVEL + 1
BELOW_PEAK = CHANGES + LAGS - 1
ABOVE_TROUGH = BELOW_PEAK + 1
DOSE_INPUTS = 6
INSULIN = ABOVE_TROUGH + 1
CARBS = INSULIN + DOSE_INPUTS
INPUTS = CARBS + DOSE_INPUTS

# The last layer reads these features: the inputs from DIRECT on, the second hidden layer, a
# constant, and four waves of the time of day times each of 1, the level, the rate and the rise.
FIRST_UNITS = 48
SECOND_UNITS = 14
DIRECT = CONTEXT_AT + RECENT_LEVEL
HIDDEN = INPUTS - DIRECT
CONSTANT = HIDDEN + SECOND_UNITS
DAILY = CONSTANT + 1
FEATURES = DAILY + 16
# No weight of the last layer, shipped or personal, is larger than this, in mg/dL a step.
MOST_WEIGHT = 50.0

INPUT_DIRECTIONS = np.repeat([0, -1, 1], [INSULIN, DOSE_INPUTS, DOSE_INPUTS])
FIRST_DIRECTIONS = np.resize([0, 1, -1], FIRST_UNITS)
SECOND_DIRECTIONS = np.resize([0, 1, -1], SECOND_UNITS)
FEATURE_DIRECTIONS = np.concatenate(
    [INPUT_DIRECTIONS[DIRECT:], SECOND_DIRECTIONS, np.zeros(FEATURES - CONSTANT, np.int64)]
)

# The Gaussian process: its inputs and inducing points, and the number of signs of a data shift.
SITUATION = 8
INDUCING = 32
SIGNS_OF_SHIFT = 4

_TRUNK = [
    ("first", "f4", (INPUTS, FIRST_UNITS)),
    ("first_bias", "f4", FIRST_UNITS),
    ("second", "f4", (FIRST_UNITS, SECOND_UNITS)),
    ("second_bias", "f4", SECOND_UNITS),
]
# A weight matrix has a row for each source.
MODEL = np.dtype(
    [
        ("forecast", [*_TRUNK, ("last", "f4", (FEATURES, STEPS))]),
        ("low", [*_TRUNK, ("last", "f4", (FEATURES, 1))]),
        (
            "error",
            [
                ("lengths", "f4", SITUATION),
                ("points", "f4", (SITUATION, INDUCING)),
                ("whitening", "f4", (INDUCING, INDUCING)),
                ("mean", "f4", INDUCING),
                ("scales", "f4", (3, STEPS)),
                ("shift_limits", "f4", SIGNS_OF_SHIFT),
            ],
        ),
    ]
)

Bounds = tuple[NDArray[np.float32], NDArray[np.float32]]


def weight_bounds(network: str) -> dict[str, Bounds]:
    """The least and greatest value of each weight of the "forecast" or the "low" network.

    The low network's output falls where glucose would rise. It has no path from carbs, nor from
    the patient's usual level: someone who is seldom low must be warned as early as anyone.
    """
    outputs = np.ones(STEPS, np.int64) if network == "forecast" else -np.ones(1, np.int64)
    bounds = {
        "first": _bounds(INPUT_DIRECTIONS, FIRST_DIRECTIONS),
        "second": _bounds(FIRST_DIRECTIONS, SECOND_DIRECTIONS),
        "last": _bounds(FEATURE_DIRECTIONS, outputs),
    }
    if network == "low":
        unread = np.r_[CONTEXT_AT + RECENT_LEVEL, CONTEXT_AT + HABIT_LEVEL, CARBS:INPUTS]
        for side in (0, 1):
            bounds["first"][side][unread] = bounds["last"][side][unread - DIRECT] = 0
    return bounds


def _bounds(sources: NDArray[np.int64], targets: NDArray[np.int64]) -> Bounds:
    free, sign = (sources == 0)[:, None], np.outer(sources, targets)
    most = np.float32(MOST_WEIGHT)
    return -most * (free | (sign < 0)), most * (free | (sign > 0))
