"""A continuous glucose monitor's errors and range."""

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.simulator.drift import Drift

Values = NDArray[np.float64]

LOWEST_MG_DL = 40
HIGHEST_MG_DL = 400

# The relative size of each error, by the minutes that it remembers: calibration, site and noise.
ERRORS = {720: 0.05, 30: 0.03, 5: 0.012}


class Cgm:
    """The factor by which a sensor misreads the glucose under the skin."""

    def __init__(self, random: np.random.Generator) -> None:
        self._drift = Drift(list(ERRORS), random)
        self._sizes = np.array(list(ERRORS.values()))

    def advance(self, minutes: int, *, steady: bool = False) -> Values:
        """The factor now and after each minute. A `steady` sensor keeps its present error."""
        errors = self._drift.advance(0 if steady else minutes)
        return np.asarray(np.exp(self._sizes @ errors) * np.ones(minutes + 1))


def as_reported(glucose_mg_dl: Values) -> Values:
    """Whole numbers, with "Low" and "High" beyond the sensor's range."""
    whole = np.rint(glucose_mg_dl)
    whole[whole < LOWEST_MG_DL] = BELOW_RANGE
    whole[whole > HIGHEST_MG_DL] = ABOVE_RANGE
    return whole
