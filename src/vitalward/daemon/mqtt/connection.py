"""One client of the embedded endpoint: its login, what it may publish and what it may hear."""

import asyncio
import ssl
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, cast

from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.packets import Answer, ProtocolError
from vitalward.daemon.mqtt.tls import TlsLayer
from vitalward.daemon.mqtt.transport import Message, notice
from vitalward.signals import wire
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.wire import Refusal

if TYPE_CHECKING:
    from vitalward.daemon.mqtt.endpoint import Endpoint

LOGIN_WITHIN_S = 10
LOGIN_BYTES = 8 * 1024
PACKET_BYTES = wire.MAX_PAYLOAD_BYTES + wire.MAX_TOPIC_LENGTH + 4

# Each packet counts once, and so does each 4 KiB. A second's worth may come at once.
PACKETS_A_SECOND = 5_000
BYTES_A_PACKET = 4 * 1024
BURST_S = 1.0

# A client that leaves this much unread is dropped. A user is sent every active alert at once.
UNREAD_BYTES_OF_DEVICE = 256 * 1024
UNREAD_BYTES_OF_USER = 8 * 1024 * 1024
MAX_FILTERS = 4_096

# MQTT lets a client with a kept session count on its old subscriptions, and we keep none. Rather
# than miss every alarm, such a user who has not subscribed by now hears them all until it does.
PRESUME_AFTER_S = 3

_READ_BUFFER = memoryview(bytearray(64 * 1024))  # shared: it is copied before anything else reads


@dataclass(frozen=True)
class Identity:
    """A device, which publishes for its `patient`, or a user, who has none and hears alerts.

    A device's name is the last level of its out topic.
    """

    name: str
    patient: str | None = None


class Connection(asyncio.BufferedProtocol):
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._transport: asyncio.Transport
        self._tls: TlsLayer | None = None
        self._splitter = packets.Splitter(LOGIN_BYTES)
        self.identity: Identity | None = None
        self.client_id = ""
        self.closed = False
        self.silent_s = 0
        self._patience_s: float = LOGIN_WITHIN_S
        self._in_topics = ""
        self._will: tuple[str, bytes] | None = None
        self._filters: dict[str, int] = {}
        self._newly_heard: set[str] = set()  # the patient level of each filter in this read
        self._presumes_in_s: int | None = None  # until the first SUBSCRIBE of a user's kept session
        self._packet_id = 0
        self._newest: Message | None = None  # the last message whose receipt is still owed
        self._busy_until = 0.0
        self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._endpoint.arrive(self)

    @property
    def address(self) -> str:
        return str((self._transport.get_extra_info("peername") or ("",))[0])

    def connection_lost(self, error: Exception | None) -> None:
        self.close()

    def close(self, *, keep_will: bool = True) -> None:
        """Messages already received stay in the inbox."""
        if self.closed:
            return
        self.closed = True
        self._transport.abort()
        self._newest = None
        if keep_will and self._will and self.identity:
            self._endpoint.deliver(Message(*self._will, self.identity.name, self))
        self._endpoint.leave(self)

    def tick(self) -> None:
        """A second has passed. Counting these, a stalled daemon does not blame its clients."""
        if not self._paused:
            self.silent_s += 1
            if 0 < self._patience_s < self.silent_s - 1:
                self.close()
        if self._presumes_in_s:
            self._presumes_in_s -= 1
            if not self._presumes_in_s:
                self._filters[f"{wire.ALERT_TOPICS}#"] = 1
                self._newly_heard.add("#")
                self._tell_active_alerts()

    def get_buffer(self, size_hint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, size: int) -> None:
        data = bytes(_READ_BUFFER[:size])
        work = size / BYTES_A_PACKET
        try:
            if context := self._endpoint.tls:
                self._tls = self._tls or TlsLayer(context)
                data = self._tls.decrypt(data)
                self.send(b"")
            for first, body, whole in self._splitter.feed(data):
                work += 1
                if self.identity is None:
                    self._log_in(first, body)
                elif first & 0xF0 == packets.PUBLISH:
                    self._receive(self.identity, first, body, whole)
                else:
                    self._answer(first, body)
                if self.closed:
                    return
        except (ProtocolError, ssl.SSLError) as error:
            self._endpoint.count("malformed")
            self.send(error.reply if isinstance(error, ProtocolError) else b"")
            self.close()
            return
        if self._newly_heard:
            work += self._tell_active_alerts()
        if self.identity:
            self.silent_s = 0
            self._busy_until = max(self._busy_until, monotonic()) + work / PACKETS_A_SECOND
            self.regulate()

    def regulate(self) -> None:
        """Stop reading while the client is too fast or too far ahead, so that TCP holds it back."""
        if self.closed or self.identity is None:
            return
        early_s = self._busy_until - BURST_S - monotonic()
        pause = True
        if early_s > 0:
            asyncio.get_running_loop().call_later(early_s, self.regulate)
        elif self._in_topics and self._endpoint.inbox.is_full(self.identity.name):
            self._endpoint.held.add(self)
        else:
            pause = False
        if pause != self._paused:
            self._paused = pause
            (self._transport.pause_reading if pause else self._transport.resume_reading)()

    def send(self, data: bytes) -> None:
        if self.closed:
            return
        self._transport.write(self._tls.encrypt(data) if self._tls else data)
        limit = UNREAD_BYTES_OF_DEVICE if self._in_topics else UNREAD_BYTES_OF_USER
        if self._transport.get_write_buffer_size() > limit:
            self.close()

    def acknowledge(self, messages: list[Message]) -> None:
        if messages[-1] is self._newest:
            self._newest = None
        self.send(b"".join([message.receipt for message in messages]))

    def tell_device(self, payload: bytes) -> None:
        if self._filters and self.identity and self.identity.patient:
            topic = f"{wire.OUT_TOPICS}{self.identity.patient}/{self.identity.name}"
            self.send(packets.publish(topic, payload))

    def tell_user(self, patient: str, payload: bytes) -> None:
        wanted = (f"{wire.ALERT_TOPICS}{level}" for level in ("#", "+", patient, f"{patient}/#"))
        qos = max(self._filters.get(topic_filter, -1) for topic_filter in wanted)
        if qos >= 0:
            self._packet_id = self._packet_id % 0xFFFF + 1
            self.send(
                packets.publish(wire.ALERT_TOPICS + patient, payload, qos and self._packet_id)
            )

    def _log_in(self, first: int, body: bytes) -> None:
        if first != packets.CONNECT:
            raise ProtocolError("the first packet is not CONNECT")
        connect = packets.read_connect(body)
        answer = self._endpoint.admit(self, connect)
        self.send(packets.connack(answer))
        if answer is not Answer.ACCEPTED or self.identity is None:
            self.close()
            return
        self._patience_s = 1.5 * connect.keep_alive_s
        self._splitter.limit = PACKET_BYTES
        if self.identity.patient:
            self._in_topics = f"{wire.IN_TOPICS}{self.identity.patient}/"
        elif connect.keeps_session:
            self._presumes_in_s = PRESUME_AFTER_S
        if connect.will and self._may_publish(connect.will[0]):
            self._will = connect.will
        elif connect.will:  # many clients set a will by default, which must not lock them out
            self._endpoint.count("unauthorised")

    def _may_publish(self, topic: str) -> bool:
        own = self._in_topics
        return bool(own) and topic.startswith(own) and len(topic) <= wire.MAX_TOPIC_LENGTH

    def _receive(self, identity: Identity, first: int, body: bytes, whole: bool) -> None:
        topic, payload, receipt = packets.read_publish(first, body)
        if not self._may_publish(topic):
            if not self._in_topics:  # a user, who has no topic on which to hear why
                self._endpoint.count("unauthorised")
                self.close()
                return
            mend = f"this device may publish only to {self._in_topics}SIGNAL/ENCODING"
            self._refuse(identity, topic, receipt, Refusal("unauthorised", mend))
        elif not whole or len(payload) > wire.MAX_PAYLOAD_BYTES:
            self._refuse(identity, topic, receipt, wire.oversized())
        else:
            message = Message(topic, payload, identity.name, self, receipt)
            if receipt:
                self._newest = message
            self._endpoint.deliver(message)

    def _refuse(self, identity: Identity, topic: str, receipt: bytes, refusal: Refusal) -> None:
        self._endpoint.count(refusal.reason)
        self._endpoint.tell_refusal(identity, topic, refusal)
        if self._newest is None:
            self.send(receipt)
        elif len(self._newest.receipt) < UNREAD_BYTES_OF_DEVICE:
            self._newest.receipt += receipt  # MQTT wants receipts in the order of their messages
        else:
            self.close()

    def _answer(self, first: int, body: bytes) -> None:
        if first == packets.PINGREQ and not body:
            self.send(packets.packet(packets.PINGRESP))
        elif first == packets.PUBREL and len(body) == 2:
            self.send(packets.packet(packets.PUBCOMP, body))
        elif first == packets.SUBSCRIBE:
            self._subscribe(*packets.read_filters(first, body))
        elif first == packets.UNSUBSCRIBE:
            packet_id, filters = packets.read_filters(first, body)
            for topic_filter, _ in filters:
                self._filters.pop(topic_filter, None)
            self.send(packets.packet(packets.UNSUBACK, packet_id))
        elif first == packets.DISCONNECT and not body:
            self.close(keep_will=False)
        elif first != packets.PUBACK or len(body) != 2:
            raise ProtocolError("a client may not send this packet now")

    def _subscribe(self, packet_id: bytes, filters: list[tuple[str, int]]) -> None:
        if self._presumes_in_s is not None:
            self._presumes_in_s, self._filters = None, {}
        codes = bytearray()
        for topic_filter, qos in filters:
            if self._may_hear(topic_filter) and len(self._filters) < MAX_FILTERS:
                self._filters[topic_filter] = 0 if self._in_topics else min(qos, 1)
                codes.append(self._filters[topic_filter])
                self._newly_heard.add(topic_filter.split("/")[2])
            else:
                codes.append(packets.SUBSCRIPTION_FAILED)
                self._endpoint.count("unauthorised")
        self.send(packets.packet(packets.SUBACK, packet_id + codes))
        if self._newly_heard and self._in_topics:
            self._newly_heard.clear()
            self.tell_device(notice("time"))

    def _tell_active_alerts(self) -> int:
        """Once a read, however many subscriptions it held. Returns how many were looked at."""
        patients, self._newly_heard = self._newly_heard, set()
        alerts = list(self._endpoint.active_alerts())
        for patient, payload in alerts:
            if not patients.isdisjoint(("#", "+", patient)):
                self.tell_user(patient, payload)
        return len(alerts)

    def _may_hear(self, topic_filter: str) -> bool:
        if self.identity and self.identity.patient:
            own = f"{wire.OUT_TOPICS}{self.identity.patient}/"
            return topic_filter in (f"{own}#", f"{own}+", f"{own}{self.identity.name}")
        root, level = topic_filter[: len(wire.ALERT_TOPICS)], topic_filter[len(wire.ALERT_TOPICS) :]
        return root == wire.ALERT_TOPICS and (
            level in ("#", "+") or PATIENT_ID.fullmatch(level.removesuffix("/#")) is not None
        )
