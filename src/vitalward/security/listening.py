"""Beat times from one stream's frames, for either end of a pairing."""

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.models.beats import BeatDetector
from vitalward.models.pulses import PulseDetector
from vitalward.models.rhythm import MAX_DELAY_NS
from vitalward.security.keys import shows_heartbeat
from vitalward.signals.frames import Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.times import NEVER

_MAX_BEATS = 2_048  # over eight minutes at 240 a minute


class BeatListener:
    """`times_ns` holds the latest beats of `signal`, and is complete up to `until_ns`."""

    def __init__(self, signal: str) -> None:
        is_ecg = signal.partition("_")[0] == "ecg"
        if not shows_heartbeat(signal):
            raise InputError(f"{signal!r} shows no heartbeat: use an ECG lead, ppg or abp")
        self.times_ns: NDArray[np.int64] = np.empty(0, np.int64)
        self.until_ns = NEVER
        self._signal = signal
        self._detector = BeatDetector() if is_ecg else PulseDetector()
        self._joiner = Joiner()
        self._joiner.grow(2)

    def hear(self, frame: Waveform) -> None:
        if frame.signal != self._signal:
            return
        segments, _, _ = self._joiner.join_waveforms(np.zeros(1, np.int64), [frame])
        if len(segments.slots):
            found = self._detector.update(segments).beats.times_ns
            self.times_ns = np.concatenate((self.times_ns, found))[-_MAX_BEATS:]
            self.until_ns = frame.end_ns - MAX_DELAY_NS

    def between(self, start_ns: int, stop_ns: int) -> NDArray[np.int64]:
        """The beats of a span, timed from its start."""
        return self.times_ns[(self.times_ns >= start_ns) & (self.times_ns < stop_ns)] - start_ns
