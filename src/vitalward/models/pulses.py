"""Pulses in a photoplethysmogram or an arterial pressure. See docs/signals.md."""

import numpy as np

from vitalward.models.choice import Weights
from vitalward.models.peaks import Filters, hann
from vitalward.models.rhythm import Detector

# The slope is taken over about 100 ms, which is the length of an upstroke.
FILTERS = Filters(hann(9), np.empty(0, np.float32), reach=15, stride=3)

# Fitted against the ECG's beats in the tuning records that docs/signals.md lists. A pulse has no
# sharpness to go by, and its size wanders far more than a QRS complex's.
WEIGHTS = Weights(
    bias=1.07,
    height=0.34,
    amplitude=0.78,
    floor=-4.0,
    contrast=0.45,
    contrast_cap=3.01,
    contrast_after=0.8,
    contrast_first=0.86,
    like=0.56,
    twin=0.64,
    foe=0.47,
    excuse=0.8,
    run=0.0,
    blunt=0.0,
    blunt_from=-2.0,
    spike=4.77,
    spike_from=0.71,
    spike_sharpness=-2.89,
    overdue=0.41,
    close=25.62,
    close_from=0.33,
    echo=1.57,
    echo_from=-0.85,
    echo_blunt=0.63,
    echo_s=0.5,
    herald=1.7,
    early=3.04,
    early_from=1.07,
    early_excuse=0.3,
    late=5.0,
    late_from=1.0,
    late_cap=3.0,
    irregular=1.94,
    learn_from=0.34,
    relearn=0.8,
    relearn_s=3.0,
    relearn_sharpness=-9.0,
)


class PulseDetector(Detector):
    """Finds the pulses in one signal of many patients. A pulse's time is its steepest rise."""

    def __init__(self) -> None:
        super().__init__(FILTERS, WEIGHTS)
