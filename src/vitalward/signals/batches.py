"""Batches: one signal's new samples for many patients at once, in the arrays that kernels read.

A patient is known to a stage only by a slot, a small integer. A batch is sorted by slot, then by
time, and for each slot it continues strictly after the batch before.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Series(NamedTuple):
    """Timed values. NaN is unknown."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    values: NDArray[np.float64]


class Segments(NamedTuple):
    """Runs of evenly spaced samples.

    Segment `i` is `samples[offsets[i]:offsets[i + 1]]`, never empty, with NaN for a missing
    sample. Its `k`th sample is at `starts_ns[i] + round(k * steps_ns[i])`. `rates_hz` is the rate
    that the device states; the step may differ from it by up to 2%, as it follows the device's
    timestamps. `joined` is false at a slot's first segment, after a gap and on a change of rate.
    """

    slots: NDArray[np.int64]
    starts_ns: NDArray[np.int64]
    steps_ns: NDArray[np.float64]
    rates_hz: NDArray[np.float64]
    joined: NDArray[np.bool_]
    offsets: NDArray[np.int64]
    samples: NDArray[np.float32]
