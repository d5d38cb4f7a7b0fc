"""From messages to frames: open what is sealed, unpack what is packed, and refuse the rest."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.keys.pairing import Pairings
from vitalward.daemon.keys.refusals import Refusals
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Message, Transport
from vitalward.daemon.unpacking import Unpacker
from vitalward.pipeline.pipeline import Pipeline
from vitalward.security.sealing import Cause, Opener, SealRefusal
from vitalward.signals import wire
from vitalward.signals.frames import Frame

log = logging.getLogger(__name__)

_NOT_FRAMES = "/packed", f"/{wire.PAIRING}"


class Intake:
    """`admit(patient)` makes room for a new patient, or raises Refusal."""

    def __init__(
        self,
        pipeline: Pipeline,
        transport: Transport,
        metrics: Metrics,
        admit: Callable[[str], None],
        opener: Opener,
        unpacker: Unpacker,
        pairings: Pairings,
        refusals: Refusals,
    ) -> None:
        self.heard_ns: dict[str | None, int] = {}
        self._pipeline, self._transport, self._metrics = pipeline, transport, metrics
        self._admit, self._opener, self._unpacker = admit, opener, unpacker
        self._pairings, self._refusals = pairings, refusals
        self._faults: set[type[Exception]] = set()

    def decode(self, messages: Sequence[Message], now_ns: int) -> list[Frame]:
        """Whatever one message holds, the others are still monitored. Only the store can fail."""
        frames: list[Frame] = []
        known, catalogue = self._pipeline.slots, self._pipeline.policy.catalogue
        open_, pairing = self._opener.open, self._pairings.open
        for message in messages:
            self.heard_ns[message.device] = now_ns
            try:
                if (plain := open_(message.topic, message.payload, message.device)) is None:
                    self._metrics.duplicates.inc()
                    continue
                topic, payload = plain
                if topic.endswith(_NOT_FRAMES):
                    frames += self._decode_other(message, topic, payload, now_ns)
                    continue
                frame = wire.decode(topic, payload, catalogue)
                if frame.patient not in known:
                    self._admit(frame.patient)
                frames.append(frame)
                if pairing and frame.patient in pairing:
                    self._pairings.hear(frame, self._holder(message), now_ns)
            except wire.Refusal as refusal:
                self._refuse(message, refusal, now_ns)
            except DBAPIError:
                raise  # the message may be good, and must not be acknowledged
            except Exception as error:
                self._survive(message, error, now_ns)
        return frames

    def check_unsealed(self, frames: Sequence[Frame], now_ns: int) -> None:
        """For frames that did not come by MQTT. Raises Refusal if any signal has a key."""
        streams = {(frame.patient, frame.signal) for frame in frames}
        keyed = sorted(stream for stream in streams if self._opener.is_keyed(*stream))
        for patient, signal in keyed:
            self._metrics.seals_refused.labels("unsealed").inc()
            self._alert(patient, signal, "unsealed", now_ns)
        if keyed:
            self._metrics.refused.labels("unauthorised").inc()
            raise SealRefusal("unsealed")

    def _holder(self, message: Message) -> str | None:
        """The device whose key sealed a message that has been opened."""
        return self._opener.holder(message.payload) if message.topic.endswith("/sealed") else None

    def _decode_other(
        self, message: Message, topic: str, payload: bytes, now_ns: int
    ) -> list[Frame]:
        patient, name, encoding = wire.parse_topic(topic)
        if len(payload) > wire.MAX_PAYLOAD_BYTES:
            raise wire.oversized()
        if encoding == wire.PAIRING:
            self._pairings.receive(patient, name, message.device, payload)
            return []
        holder = self._holder(message)
        if holder is None:
            self._pairings.expose(patient, name)
        device = holder or message.device
        reply = partial(self._transport.tell, patient, device)
        frames = self._unpacker.unpack(
            (patient, name), device, payload, reply, is_sealed=holder is not None
        )
        if frames and patient not in self._pipeline.slots:
            self._admit(patient)
        for frame in frames:
            self._pairings.hear(frame, holder, now_ns)
        return frames

    def _refuse(self, message: Message, refusal: wire.Refusal, now_ns: int) -> None:
        self._metrics.refused.labels(refusal.reason).inc()
        self._transport.refuse(message, refusal)
        if isinstance(refusal, SealRefusal):
            self._metrics.seals_refused.labels(refusal.cause).inc()
            with suppress(wire.Refusal):
                patient, signal, _ = wire.parse_topic(message.topic)
                if refusal.cause == "unsealed":
                    self._pairings.expose(patient, signal)
                # Through a broker anyone may name any patient, which must not make alerts.
                is_own = message.device and signal in self._pipeline.policy.catalogue
                if is_own or self._opener.is_keyed(patient, signal):
                    self._alert(patient, signal, refusal.cause, now_ns)

    def _alert(self, patient: str, signal: str, cause: Cause, now_ns: int) -> None:
        self._refusals.note(patient, signal, cause, now_ns)
        if patient not in self._pipeline.slots:
            with suppress(wire.Refusal):
                self._admit(patient)  # so that the ward shows whose alert it is

    def _survive(self, message: Message, error: Exception, now_ns: int) -> None:
        """Each kind of fault is logged once, since a sender can repeat it at will."""
        if type(error) not in self._faults:
            self._faults.add(type(error))
            log.error("decoding a message failed, so it is refused", exc_info=error)
        self._metrics.failures.labels("decoding").inc()
        refusal = wire.Refusal("malformed", "the daemon could not decode this message")
        self._refuse(message, refusal, now_ns)
