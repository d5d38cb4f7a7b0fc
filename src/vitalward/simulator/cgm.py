"""A continuous glucose monitor's errors and range."""

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.simulator.drift import Drift

Values = NDArray[np.float64]

LOWEST_MG_DL = 40
HIGHEST_MG_DL = 400

# The relative size of each error, by the minutes that it remembers: calibration, site and noise.
ERRORS = {720: 0.05, 30: 0.03, 5: 0.012}
_DRAWN_AT_ONCE_MIN = 360


class Cgm:
    """The factor by which a sensor misreads the glucose under the skin."""

    def __init__(self, random: np.random.Generator) -> None:
        self._drift = Drift(list(ERRORS), random)
        self._sizes = np.array(list(ERRORS.values()))
        self._ahead: Values = np.exp(self._sizes @ self._drift.advance(0))

    def advance(self, minutes: int, *, steady: bool = False) -> Values:
        """The factor now and after each minute. A `steady` sensor keeps its present error."""
        if steady:
            return np.full(minutes + 1, self._ahead[0])
        if len(self._ahead) <= minutes:
            errors = self._drift.advance(minutes, max(_DRAWN_AT_ONCE_MIN // minutes, 1))
            self._ahead = np.append(self._ahead[:-1], np.exp(self._sizes @ errors))
        factors, self._ahead = self._ahead[: minutes + 1].copy(), self._ahead[minutes:]
        return factors


@kernel
def reported(glucose_mg_dl: float) -> float:
    """A whole number, or "Low" or "High" beyond the sensor's range."""
    whole = np.rint(glucose_mg_dl)
    return BELOW_RANGE if whole < LOWEST_MG_DL else ABOVE_RANGE if whole > HIGHEST_MG_DL else whole


@kernel
def as_reported(glucose_mg_dl: Values) -> Values:
    readings = np.empty(len(glucose_mg_dl))
    for i in range(len(readings)):
        readings[i] = reported(glucose_mg_dl[i])
    return readings
