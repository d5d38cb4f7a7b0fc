"""Signs that the data is unlike the training data, each a running mean with a trained limit."""

import math
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.models.forecast.history import SLOW_MIN, USUAL_MIN
from vitalward.models.forecast.layout import BENDS, SIGNS_OF_SHIFT
from vitalward.models.forecast.network import BEND_MG_DL, Floats

# The Gaussian process's variance; the sensor's noise over its usual; and how many sigmas the
# glucose has been below its forecast. Each remembers this many minutes.
UNFAMILIAR, NOISY, FALLING = range(SIGNS_OF_SHIFT)
UNFAMILIAR_MIN, NOISY_MIN, FALLING_MIN = 360.0, 480.0, 45.0
# The horizon at which a fall is judged, 45 minutes, and the most that one error counts.
FALLING_STEP = 8
MOST_SIGMAS = 6.0
# An untrusted forecast is trusted again below this share of every limit.
TRUSTED_AGAIN = 0.85

SHIFT = np.dtype(
    [
        ("untrusted", "i8"),
        *((name, "f8") for name in ("variance", "fall", "noise", "usual_noise", "noise_minutes")),
    ]
)


@kernel
def note_fall(own: Any, sigmas: float, minutes: float) -> None:
    own.fall += (min(max(sigmas, -MOST_SIGMAS), MOST_SIGMAS) - own.fall) * minutes / FALLING_MIN


@kernel
def novelty(own: Any, limits: Floats, inputs: Floats, variance: float, minutes: float) -> float:
    """Take in a reading, and give the largest sign as a share of its limit."""
    own.variance += (variance - own.variance) * minutes / UNFAMILIAR_MIN
    noise = own.usual_noise
    if minutes < SLOW_MIN:
        # The third difference of the readings, in which the body's own changes all but vanish.
        noise = math.log(1 + BEND_MG_DL * abs(inputs[BENDS] - inputs[BENDS + 1]))
        own.noise_minutes = min(own.noise_minutes + minutes, USUAL_MIN)
        own.usual_noise += (noise - own.usual_noise) * minutes / own.noise_minutes
    own.noise += (noise - own.noise) * minutes / max(min(own.noise_minutes, NOISY_MIN), minutes)
    largest: float = max(
        own.variance / limits[UNFAMILIAR],
        (own.noise - own.usual_noise) / limits[NOISY],
        own.fall / limits[FALLING],
    )
    own.untrusted = largest > (TRUSTED_AGAIN if own.untrusted else 1.0)
    return largest
