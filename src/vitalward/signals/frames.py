"""Frames: one patient's samples of one signal, as a device sends them or a file holds them."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from vitalward.signals.times import SECOND

MISSING_SAMPLE = -32768

# A reading beyond the sensor's range, which devices and exports write as "Low" or "High".
BELOW_RANGE = -np.inf
ABOVE_RANGE = np.inf


class Waveform(msgspec.Struct, gc=False):
    """Evenly spaced samples, at least one, in the signal's own unit.

    With a `gain`, `samples` is int16, a value is sample × gain and MISSING_SAMPLE marks a missing
    one. With a gain of 0, `samples` holds the float64 values and NaN marks a missing one.

    `codec` names the lossy codec that they were reconstructed from. It is empty if they are exact.
    """

    patient: str
    signal: str
    start_ns: int
    rate_hz: float
    samples: NDArray[np.int16] | NDArray[np.float64]
    gain: float = 0.0
    codec: str = ""

    @property
    def end_ns(self) -> int:
        """The time of the sample after the last."""
        return self.start_ns + round(len(self.samples) * SECOND / self.rate_hz)

    @property
    def times_ns(self) -> NDArray[np.int64]:
        offsets = np.rint(np.arange(len(self.samples)) * (SECOND / self.rate_hz))
        return np.asarray(offsets, np.int64) + self.start_ns

    @property
    def values(self) -> NDArray[np.float64]:
        if not self.gain:
            return np.asarray(self.samples, np.float64)
        return np.where(self.samples == MISSING_SAMPLE, np.nan, self.samples * self.gain)

    def cut(self, first: int, stop: int) -> "Waveform":
        """The frame of the samples from index `first` up to `stop`."""
        start_ns = self.start_ns + round(first * SECOND / self.rate_hz)
        rest = self.rate_hz, self.samples[first:stop], self.gain, self.codec
        return Waveform(self.patient, self.signal, start_ns, *rest)


class Readings(msgspec.Struct, gc=False):
    """Values with their own times: at least one, strictly increasing, in the signal's own unit.

    A value may be NaN (missing), BELOW_RANGE or ABOVE_RANGE.
    """

    patient: str
    signal: str
    times_ns: NDArray[np.int64]
    values: NDArray[np.float64]

    @property
    def start_ns(self) -> int:
        return int(self.times_ns[0])

    @property
    def end_ns(self) -> int:
        """Just after the last reading."""
        return int(self.times_ns[-1]) + 1

    def cut(self, first: int, stop: int) -> "Readings":
        """The frame of the readings from index `first` up to `stop`."""
        times_ns, values = self.times_ns[first:stop], self.values[first:stop]
        return Readings(self.patient, self.signal, times_ns, values)


Frame = Waveform | Readings
