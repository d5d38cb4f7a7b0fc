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
    bias=1.68,
    height=0.8,
    amplitude=0.88,
    floor=-4.0,
    contrast=0.57,
    contrast_cap=2.6,
    contrast_after=0.66,
    contrast_first=1.04,
    clear_from=0.55,
    like=0.51,
    foe=0.51,
    excuse=0.44,
    run=0.0,
    blunt=0.0,
    blunt_from=-2.0,
    spike=1.5,
    spike_from=0.76,
    spike_sharpness=-2.88,
    overdue=0.12,
    close=42.15,
    close_from=0.27,
    echo=0.71,
    echo_from=0.36,
    echo_blunt=0.64,
    echo_s=0.46,
    herald=1.72,
    early=5.28,
    early_from=0.99,
    early_excuse=0.21,
    late=6.22,
    late_from=1.05,
    late_cap=3.0,
    irregular=1.7,
    learn_from=0.01,
    relearn=1.5,
)


class PulseDetector(Detector):
    """Finds the pulses in one signal of many patients. A pulse's time is its steepest rise."""

    def __init__(self) -> None:
        super().__init__(FILTERS, WEIGHTS)
