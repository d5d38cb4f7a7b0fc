"""The sensor's side: frames in, short packets out, and the exchange of the personal model."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from vitalward.compression import cs, gencs
from vitalward.compression.codecs import (
    DEFAULT_PRDN,
    LAYERED,
    SENSING,
    Codec,
    check_settings,
    encode,
    find_beats,
    has_beats,
    learn_model,
)
from vitalward.compression.shared_model import SharedModel
from vitalward.compression.spans import Counts
from vitalward.errors import InputError
from vitalward.models.beat_model import boundary
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

if TYPE_CHECKING:
    from vitalward.compression.alarms import LiveGuard

# Asystole is 4 s without a beat and must alarm within 10 s. A sample waits for at most this long
# and one frame, which with frames of 1 s leaves 1 s for the network.
PACKET_S = 4

# A model is first learned from this much signal, then from four times more, up to the most.
FIRST_LESSON_S, LONGEST_LESSON_S = 60, 960
FULL_RATE_S = 20
OFFER_EVERY_S = 20

_CONTEXT_S = 6  # before a packet, for the beat detector to settle
_UNDECIDED_S = 0.3  # at the end of what has arrived, where a beat may be half seen
_JITTER_NS = 1_000_000


class Encoder:
    """Packs one waveform of one sensor. It reads no clock: time is counted in samples.

    Publish all that `feed` and `flush` return, in order. Model offers are among the packets, and
    repeat until `acknowledge` is called. Until then the packets are `wavelet`. While an ECG's
    rhythm is near an alarm, or the receiver would find other beats in them, they are `lossless`. An
    `analogue` sensor takes the measurements of `cs` or `gencs` without ever having the samples, so
    it cannot tell when that is.
    """

    def __init__(self, codec: Codec, prdn: float = DEFAULT_PRDN, *, analogue: bool = False) -> None:
        check_settings(codec, prdn)
        self.codec, self.prdn, self.analogue = codec, prdn, analogue and codec in SENSING
        self.model: SharedModel | None = None
        self.offered: SharedModel | None = None
        self._pending: Waveform | None = None
        self._before: Counts = np.empty(0, np.int16)
        self._format = (0.0, 0.0)
        self._alarms: LiveGuard | None = None
        self._history: deque[Counts] = deque()
        self._lesson_s = self._until_lesson_s = float(FIRST_LESSON_S)
        self._until_offer_s = self._full_rate_s = self._step = 0.0

    def guards(self, signal: str, rate_hz: float) -> bool:
        """Whether it runs the monitor's detectors on such a signal."""
        return self.codec != "lossless" and not self.analogue and has_beats(signal, rate_hz)

    def feed(self, frame: Waveform) -> list[bytes]:
        """The packets that this frame completes. A gap, or a new rate or gain, ends a packet."""
        if not frame.gain:
            raise InputError("a codec takes a converter's counts: give int16 samples and a gain")
        # The guard rereads all that waits for each packet, so a long frame goes in by parts.
        full = max(int(PACKET_S * frame.rate_hz), 1)
        parts = (frame.cut(first, first + full) for first in range(0, len(frame.samples), full))
        return [packet for part in parts for packet in self._take(part, full)]

    def flush(self) -> list[bytes]:
        """Pack what is waiting. Call it when frames stop coming, and before closing."""
        waiting = self._pending
        return self._pack(waiting, len(waiting.samples), last=True) if waiting else []

    def acknowledge(self, model_id: int) -> None:
        """The receiver has stored this model for good. Only now may packets name it."""
        if self.offered and self.offered.id == model_id:
            self.model, self.offered = self.offered, None

    def resend_model(self) -> None:
        """The receiver refused a packet. Offer the model again, and do without it until then."""
        self.model, self.offered, self._until_offer_s = None, self.offered or self.model, 0.0

    def send_full_rate(self) -> None:
        """The receiver could not explain some beats. Send `wavelet` for a while, and learn them."""
        if self.codec in SENSING and self._full_rate_s <= 0:
            self._full_rate_s = self._until_lesson_s = FULL_RATE_S

    def _take(self, frame: Waveform, full: int) -> list[bytes]:
        out, fresh = [], frame
        if waiting := self._pending:
            jitter_ns = max(_JITTER_NS, SECOND / frame.rate_hz / 2)
            joins = abs(frame.start_ns - waiting.end_ns) < jitter_ns
            if joins and (frame.rate_hz, frame.gain) == self._format:
                start_ns = waiting.start_ns + frame.start_ns - waiting.end_ns
                frame = replace(
                    frame, start_ns=start_ns, samples=np.r_[waiting.samples, frame.samples]
                )
            else:
                out = self.flush()
                self._before = self._before[:0]
        if (frame.rate_hz, frame.gain) != self._format:
            self._format, self.model, self.offered = (frame.rate_hz, frame.gain), None, None
            self._history.clear()
            self._lesson_s = self._until_lesson_s = float(FIRST_LESSON_S)
            self._alarms = None
            if self.guards(frame.signal, frame.rate_hz):
                from vitalward.compression.alarms import LiveGuard  # the rules load slowly

                self._alarms = LiveGuard(frame.rate_hz)
        if self._alarms:
            self._alarms.hear(fresh)
        self._pending = frame = replace(frame, samples=np.array(frame.samples, np.int16))
        while self._pending and len(self._pending.samples) >= full:
            out += self._pack(self._pending, full, last=False)
        return out

    def _pack(self, waiting: Waveform, count: int, *, last: bool) -> list[bytes]:
        rate_hz, samples = waiting.rate_hz, np.asarray(waiting.samples, np.int16)
        learns = self.codec not in ("lossless", "wavelet") and has_beats(waiting.signal, rate_hz)
        codec, near = self.codec, None
        if self._full_rate_s > 0 or (not self.model and (learns or codec != "cs")):
            codec = "lossless" if codec == "lossless" else "wavelet"
        if codec == "gencs" and not last:
            count -= gencs.block_samples(rate_hz)
        elif codec == "cs" and not last:
            count = count // cs.BLOCK * cs.BLOCK or count
        elif codec in LAYERED:
            near = find_beats(replace(waiting, samples=np.r_[self._before, samples[:count]]))
        if near is not None:
            near = near - len(self._before)
            if not last:
                # Ending between two beats spares coding one of them twice.
                count -= round(_UNDECIDED_S * rate_hz)
                if len(near) > 1 and near[-1] > count - 2 * _UNDECIDED_S * rate_hz:
                    count = min(count, int(boundary(near[-2], near[-1], rate_hz)))
            near = near[(near >= 0) & (near < count)]
        if self._alarms and self._alarms.is_near_alarm(count):
            codec = "lossless"

        start_ns = (waiting.start_ns + 500) // 1_000 * 1_000  # a shorter header
        frame = replace(waiting, start_ns=start_ns, samples=samples[:count])
        beside = self._before, samples[count:]
        packed = encode(
            frame, codec, self.prdn, self.model, near=near, step=self._step, beside=beside
        )
        self._step = packed.step or self._step
        if self._alarms:
            received = packed.received(self.model)
            trial = replace(frame, samples=np.r_[received, samples[count:]])
            if codec != "lossless" and self._alarms.misleads(trial):
                codec, packed, received = "lossless", encode(frame, "lossless"), samples[:count]
            self._alarms.sent(replace(frame, samples=received))
        self._before = np.r_[self._before, samples[:count]][-int(_CONTEXT_S * rate_hz + 1) :]
        self._pending = waiting.cut(count, len(samples)) if count < len(samples) else None
        self._full_rate_s -= count / rate_hz
        self._until_offer_s -= count / rate_hz
        # `gencs` learns even while it senses, if it has the samples: the receiver takes its usual
        # beat from the template, and a stale one can hide ventricular beats that are barely wider.
        if learns and (codec not in SENSING or (codec == "gencs" and not self.analogue)):
            self._study(frame)
        if self.offered and self._until_offer_s <= 0:
            self._until_offer_s = OFFER_EVERY_S
            return [packed.packet, self.offered.packet]
        return [packed.packet]

    def _study(self, frame: Waveform) -> None:
        self._history.append(np.array(frame.samples, np.int16))
        while sum(map(len, self._history)) > LONGEST_LESSON_S * frame.rate_hz:
            self._history.popleft()
        self._until_lesson_s -= len(frame.samples) / frame.rate_hz
        if self._until_lesson_s > 0:
            return
        lesson = replace(frame, samples=np.concatenate(self._history))
        near = find_beats(lesson)
        step = self._step if self.codec == "model" and self.model else 0.0
        if near is not None and (model := learn_model(lesson, near, self.codec, self.prdn, step)):
            self.offered, self._until_offer_s = model, 0.0
            self._lesson_s = min(4 * self._lesson_s, LONGEST_LESSON_S)
        self._until_lesson_s = self._lesson_s
