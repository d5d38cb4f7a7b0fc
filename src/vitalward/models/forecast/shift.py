"""Signs that the data is unlike the training data, each a running mean with a trained limit."""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.forecast.history import SLOW_MIN, USUAL_MIN
from vitalward.models.forecast.layout import SIGNS_OF_SHIFT
from vitalward.models.forecast.network import Floats

# The Gaussian process's variance; the sensor's noise over its usual, in readings that follow a
# short interval and in those that follow a long one; and how many sigmas the glucose has been below
# its forecast. Each remembers this many minutes.
UNFAMILIAR, NOISY_FAST, NOISY_SLOW, FALLING = range(SIGNS_OF_SHIFT)
UNFAMILIAR_MIN, NOISY_MIN, FALLING_MIN = 360.0, 480.0, 45.0
# The horizon at which a fall is judged, 45 minutes, and the most that one error counts.
FALLING_STEP = 8
MOST_SIGMAS = 6.0
# An untrusted forecast is trusted again below this share of every limit.
TRUSTED_AGAIN = 0.85

_NOISE = np.dtype([("recent", "f8"), ("usual", "f8"), ("minutes", "f8")])
SHIFT = np.dtype([("untrusted", "i8"), ("variance", "f8"), ("fall", "f8"), ("noise", _NOISE, 2)])


@kernel
def note_fall(own: Any, sigmas: float, minutes: float) -> None:
    own.fall += (min(max(sigmas, -MOST_SIGMAS), MOST_SIGMAS) - own.fall) * minutes / FALLING_MIN


@kernel
def novelty(own: Any, limits: Floats, noise: float, variance: float, minutes: float) -> float:
    """Take in a reading, and give the largest sign as a share of its limit."""
    own.variance += (variance - own.variance) * minutes / UNFAMILIAR_MIN
    largest: float = max(own.variance / limits[UNFAMILIAR], own.fall / limits[FALLING])
    for sign in (NOISY_FAST, NOISY_SLOW):
        means = own.noise[sign - NOISY_FAST]
        level = means.usual
        if sign == (NOISY_SLOW if minutes > SLOW_MIN else NOISY_FAST):
            level = math.log1p(noise)
            means.minutes = min(means.minutes + minutes, USUAL_MIN)
            means.usual += (level - means.usual) * minutes / means.minutes
        pace = minutes / max(min(means.minutes, NOISY_MIN), minutes)
        means.recent += (level - means.recent) * pace
        largest = max(largest, (means.recent - means.usual) / limits[sign])
    own.untrusted = largest > (TRUSTED_AGAIN if own.untrusted else 1.0)
    return largest
