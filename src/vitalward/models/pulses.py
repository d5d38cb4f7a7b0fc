"""Pulses in a photoplethysmogram or an arterial pressure."""

import numpy as np

from vitalward.models.peaks import Filters
from vitalward.models.rhythm import Detector

# The slope over about 100 ms, which is the length of an upstroke.
_BAND = np.hanning(19)[1:-1]
PULSE = Filters(_BAND.astype(np.float32), np.empty(0, np.float32), reach=18, stride=3)


class PulseDetector(Detector):
    """Finds the pulses in one PPG or pressure signal of many patients."""

    def __init__(self) -> None:
        super().__init__(PULSE)
