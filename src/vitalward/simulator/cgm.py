"""A continuous glucose monitor's range."""

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE

LOWEST_MG_DL = 40
HIGHEST_MG_DL = 400


def as_reported(glucose_mg_dl: NDArray[np.float64]) -> NDArray[np.float64]:
    """Whole numbers, with "Low" and "High" beyond the sensor's range."""
    whole = np.rint(glucose_mg_dl)
    return np.select(
        [whole < LOWEST_MG_DL, whole > HIGHEST_MG_DL], [BELOW_RANGE, ABOVE_RANGE], whole
    )
