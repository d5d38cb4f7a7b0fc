"""From messages to frames: open what is sealed, unpack what is packed, and refuse the rest."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Message, Transport
from vitalward.daemon.unpacking import Unpacker
from vitalward.pipeline.pipeline import Pipeline
from vitalward.signals import wire
from vitalward.signals.frames import Frame

log = logging.getLogger(__name__)


class Intake:
    """`admit(patient)` makes room for a new patient, or raises Refusal."""

    def __init__(
        self,
        pipeline: Pipeline,
        transport: Transport,
        unpacker: Unpacker,
        metrics: Metrics,
        admit: Callable[[str], None],
    ) -> None:
        self.heard_ns: dict[str | None, int] = {}
        self._pipeline, self._transport, self._unpacker = pipeline, transport, unpacker
        self._metrics, self._admit = metrics, admit
        self._faults: set[type[Exception]] = set()

    def decode(self, messages: Sequence[Message], now_ns: int) -> list[Frame]:
        """Never raises: whatever one message holds, the others are still monitored."""
        frames: list[Frame] = []
        known, catalogue = self._pipeline.slots, self._pipeline.policy.catalogue
        for message in messages:
            self.heard_ns[message.device] = now_ns
            try:
                topic, payload = message.topic, message.payload
                if topic.endswith("/packed"):
                    frames += self._unpack(topic, payload, message.device)
                    continue
                frame = wire.decode(topic, payload, catalogue)
                if frame.patient not in known:
                    self._admit(frame.patient)
                frames.append(frame)
            except wire.Refusal as refusal:
                self._refuse(message, refusal)
            except Exception as error:
                self._survive(message, error)
        return frames

    def _unpack(self, topic: str, packet: bytes, device: str | None) -> list[Frame]:
        patient, signal, _ = wire.parse_topic(topic)
        if len(packet) > wire.MAX_PAYLOAD_BYTES:
            raise wire.oversized()
        reply = partial(self._transport.tell, patient, device)
        frames = self._unpacker.unpack(patient, signal, device, packet, reply)
        if frames and patient not in self._pipeline.slots:
            self._admit(patient)
        return frames

    def _refuse(self, message: Message, refusal: wire.Refusal) -> None:
        self._metrics.refused.labels(refusal.reason).inc()
        self._transport.refuse(message, refusal)

    def _survive(self, message: Message, error: Exception) -> None:
        """Each kind of fault is logged once, since a sender can repeat it at will."""
        if type(error) not in self._faults:
            self._faults.add(type(error))
            log.error("decoding a message failed, so it is refused", exc_info=error)
        self._metrics.failures.labels("decoding").inc()
        self._refuse(message, wire.Refusal("malformed", "the daemon could not decode this message"))
