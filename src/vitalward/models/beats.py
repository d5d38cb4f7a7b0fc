"""Heartbeats in an ECG. docs/signals.md describes the method and its limits."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitalward.errors import InputError
from vitalward.models.choice import Weights
from vitalward.models.grid import CELL_S
from vitalward.models.peaks import Filters, hann
from vitalward.models.rhythm import MAX_DELAY_NS, Detector
from vitalward.signals.batches import Segments
from vitalward.signals.times import SECOND

MIN_RATE_HZ, MAX_RATE_HZ = 64, 20_000
_PIECE = 2**17  # samples at a time, so that memory does not grow with the recording

# Zeros at 50 Hz and at 40 Hz, where the grid folds 60 Hz, remove the hum of either mains. The
# curvature of what is left is strongest near 21 Hz, and the window is as long as a QRS complex.
_NO_HUM = np.convolve([1, 1], [1, -2 * np.cos(2 * np.pi * 40 * CELL_S), 1])
FILTERS = Filters((_NO_HUM / _NO_HUM.sum()).astype(np.float32), hann(9), reach=11, stride=2)

# Fitted on the tuning records that docs/signals.md lists, and on harder versions of them.
WEIGHTS = Weights(
    bias=3.16,
    height=1.62,
    amplitude=1.14,
    floor=-3.0,
    contrast=1.76,
    contrast_cap=2.72,
    contrast_after=1.54,
    contrast_first=1.55,
    clear_from=1.4,
    like=1.42,
    foe=1.75,
    excuse=0.94,
    run=6.32,
    blunt=0.98,
    blunt_from=-2.3,
    spike=9.0,
    spike_from=0.85,
    spike_sharpness=-1.27,
    overdue=1.82,
    close=8.0,
    close_from=0.3,
    echo=1.45,
    echo_from=0.3,
    echo_blunt=3.97,
    echo_s=0.41,
    herald=2.63,
    early=9.28,
    early_from=1.09,
    early_excuse=0.92,
    late=15.63,
    late_from=1.05,
    late_cap=4.75,
    irregular=40.7,
    learn_from=1.75,
    relearn=0.0,  # the clear, repeated wave in a long pause may be a P wave
)


class BeatDetector(Detector):
    """Finds the beats in one ECG lead of many patients. A beat's time is the middle of its QRS."""

    def __init__(self) -> None:
        super().__init__(FILTERS, WEIGHTS)


def detect_beats(samples_mv: ArrayLike, rate_hz: float) -> NDArray[np.int64]:
    """The indices of the beats in one ECG lead, found by the daemon's own causal detector.

    The lead may have either polarity and any scale, with NaN for a missing sample.
    """
    samples = np.asarray(samples_mv)
    if samples.ndim != 1 or samples.dtype.kind not in "fiu":
        raise InputError(
            f"samples_mv has shape {samples.shape} and type {samples.dtype}: "
            "give one lead as a one-dimensional array of numbers"
        )
    return read_beats(lambda first, stop: samples[first:stop], len(samples), rate_hz)


def read_beats(
    read: Callable[[int, int], ArrayLike], count: int, rate_hz: float
) -> NDArray[np.int64]:
    """The same, in `count` samples that `read(first, stop)` gives a piece at a time."""
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"rate_hz is {rate_hz}: beats can be found from {MIN_RATE_HZ} to {MAX_RATE_HZ:,} Hz"
        )
    detector, step_ns, slots = BeatDetector(), SECOND / rate_hz, np.zeros(1, np.int64)

    def feed(first: int, piece: NDArray[np.float32]) -> NDArray[np.int64]:
        segments = Segments(
            slots,
            np.array([round(first * step_ns)]),
            np.array([step_ns]),
            np.array([rate_hz], np.float64),
            np.array([first > 0]),
            np.array([0, len(piece)]),
            piece,
        )
        return detector.update(segments).beats.times_ns

    found, last = [], np.float32(0)
    for first in range(0, count, _PIECE):
        piece = np.array(read(first, min(first + _PIECE, count)), np.float32)
        found.append(feed(first, piece))
        seen = piece[-1:] if np.isfinite(piece[-1]) else piece[np.isfinite(piece)]
        last = seen[-1] if len(seen) else last
    # A flat line after the end lets the last beats be decided.
    found.append(feed(count, np.full(round(MAX_DELAY_NS / step_ns), last)))
    indices = np.rint(np.concatenate(found) / step_ns).astype(np.int64)
    # The corner into that line is no beat.
    return indices[indices < count - 2 * CELL_S * rate_hz].clip(0)
