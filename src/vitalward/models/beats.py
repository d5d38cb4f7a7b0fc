"""Heartbeats in an ECG."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitalward.errors import InputError
from vitalward.models.peaks import Filters
from vitalward.models.rhythm import Detector
from vitalward.signals.batches import Segments
from vitalward.signals.times import SECOND

_BAND = np.convolve([1, 0, -1], np.convolve([1, 2, 1], [1, 1, 1])) / 12
_SMOOTH = np.hanning(15)[1:-1] / 7
ECG = Filters(_BAND.astype(np.float32), _SMOOTH.astype(np.float32), reach=14, stride=2)


class BeatDetector(Detector):
    """Finds the beats in one ECG lead of many patients."""

    def __init__(self) -> None:
        super().__init__(ECG)


def detect_beats(samples_mv: ArrayLike, rate_hz: float) -> NDArray[np.int64]:
    """The indices of the beats in one ECG lead, by the daemon's own causal detector."""
    if not 50 <= rate_hz <= 20_000:
        raise InputError(f"rate_hz is {rate_hz}: beats can be found from 50 to 20,000 Hz")
    samples = np.asarray(samples_mv, np.float32)
    if not len(samples):
        return np.empty(0, np.int64)
    samples = np.concatenate([samples, np.full(int(rate_hz), samples[-1])])
    zero, step_ns = np.zeros(1, np.int64), SECOND / rate_hz
    segments = Segments(
        zero,
        zero,
        np.array([step_ns]),
        np.array([float(rate_hz)]),
        np.zeros(1, bool),
        np.array([0, len(samples)]),
        samples,
    )
    times_ns = BeatDetector().update(segments).beats.times_ns
    return np.rint(times_ns / step_ns).astype(np.int64).clip(0, len(samples) - int(rate_hz) - 1)
