"""The packets of MQTT 3.1.1 that a server reads and writes. No sockets here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

# A packet's first byte. Only PUBLISH has flags that vary.
CONNECT = 0x10
CONNACK = 0x20
PUBLISH = 0x30
PUBACK = 0x40
PUBREC = 0x50
PUBREL = 0x62
PUBCOMP = 0x70
SUBSCRIBE = 0x82
SUBACK = 0x90
UNSUBSCRIBE = 0xA2
UNSUBACK = 0xB0
PINGREQ = 0xC0
PINGRESP = 0xD0
DISCONNECT = 0xE0

SUBSCRIPTION_FAILED = 0x80
RECEIPT_HEADS = {1: bytes((PUBACK, 2)), 2: bytes((PUBREC, 2))}


class Answer(IntEnum):
    """The return codes of CONNACK."""

    ACCEPTED = 0
    BAD_VERSION = 1
    BAD_CLIENT_ID = 2
    UNAVAILABLE = 3
    BAD_CREDENTIALS = 4
    BAD_VERSION_IN_MQTT_5 = 0x84


class ProtocolError(Exception):
    """The peer does not speak MQTT 3.1.1. Send `reply`, if any, and close the connection."""

    def __init__(self, problem: str, reply: bytes = b"") -> None:
        super().__init__(problem)
        self.reply = reply


class Splitter:
    """Cuts a stream into packets, holding at most `limit` bytes of an unfinished one.

    A PUBLISH over the limit comes out without its payload, which is skipped, so that it can be
    acknowledged and refused: closing the connection would only make its sender send it again.
    """

    __slots__ = ("_held", "_needed", "_skip", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held = bytearray()
        self._needed = 0
        self._skip = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes, bool]]:
        """Each packet completed by `data`: its first byte, its body and whether that is whole."""
        if self._skip:
            data, self._skip = data[self._skip :], max(0, self._skip - len(data))
        elif self._held:
            self._held += data
            if len(self._held) < self._needed:
                return
            data, self._held = bytes(self._held), bytearray()
        start, size = 0, len(data)
        while start < size:
            body, length = _remaining_length(data, start + 1)
            stop = body + length
            if length > self.limit:
                if data[start] & 0xF0 != PUBLISH:
                    raise ProtocolError("the packet is too long")
                stop = body + 2
                if stop <= size:
                    stop += int.from_bytes(data[body:stop]) + 2  # the topic and the packet id
                if stop - body > self.limit:
                    raise ProtocolError("the topic is too long")
            if stop > size:
                self._held, self._needed = bytearray(data[start:]), stop - start
                return
            yield data[start], data[body:stop], stop == body + length
            start = body + length
        self._skip += start - size


def _remaining_length(data: bytes, position: int) -> tuple[int, int]:
    """Where the body starts, and its length. If that is not known yet, it starts past the data."""
    length = 0
    for shift in (0, 7, 14, 21):
        if position == len(data):
            return position + 1, 0
        byte = data[position]
        position += 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return position, length
    raise ProtocolError("the packet's length has more than four bytes")


class _Fields:
    """Reads a body from left to right."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._position = 0

    @property
    def more(self) -> bool:
        return self._position < len(self._body)

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > len(self._body):
            raise ProtocolError("the packet ends early")
        return self._body[start : self._position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def binary(self) -> bytes:
        return self.take(self.number(2))

    def text(self) -> str:
        return _text(self.binary())


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ProtocolError("a string is not UTF-8") from None


@dataclass(frozen=True)
class Connect:
    client_id: str
    keeps_session: bool
    keep_alive_s: int
    will: tuple[str, bytes] | None
    username: str
    password: str = field(repr=False)


def read_connect(body: bytes) -> Connect:
    fields = _Fields(body)
    name, level = fields.binary(), fields.number(1)
    if (name, level) != (b"MQTT", 4):
        answer = Answer.BAD_VERSION_IN_MQTT_5 if level == 5 else Answer.BAD_VERSION
        raise ProtocolError("only MQTT 3.1.1 is spoken here", connack(answer))
    flags, keep_alive_s, client_id = fields.number(1), fields.number(2), fields.text()
    will = (fields.text(), fields.binary()) if flags & 0x04 else None
    username = fields.text() if flags & 0x80 else ""
    password = fields.binary().decode(errors="replace") if flags & 0x40 else ""
    if flags & 0x01 or fields.more:
        raise ProtocolError("CONNECT has a reserved flag or trailing bytes")
    keeps_session = not flags & 0x02
    if keeps_session and not client_id:
        raise ProtocolError("a kept session needs a client id", connack(Answer.BAD_CLIENT_ID))
    return Connect(client_id, keeps_session, keep_alive_s, will, username, password)


def read_publish(first: int, body: bytes) -> tuple[str, bytes, bytes]:
    """The topic, the payload, and the packet that acknowledges it (empty at QoS 0)."""
    qos = first >> 1 & 3
    topic_stop = 2 + int.from_bytes(body[:2])
    start = topic_stop + 2 if qos else topic_stop
    if qos == 3 or start > len(body):
        raise ProtocolError("PUBLISH has QoS 3 or ends early")
    receipt = RECEIPT_HEADS[qos] + body[topic_stop:start] if qos else b""
    return _text(body[2:topic_stop]), body[start:], receipt


def read_filters(first: int, body: bytes) -> tuple[bytes, list[tuple[str, int]]]:
    """The packet id of a SUBSCRIBE or UNSUBSCRIBE, and each topic filter with the QoS it asks."""
    fields = _Fields(body)
    packet_id, filters = fields.take(2), []
    while fields.more:
        filters.append((fields.text(), fields.number(1) if first == SUBSCRIBE else 0))
    if not filters or any(qos > 2 for _, qos in filters):
        raise ProtocolError("a subscription has no topic filter or a bad QoS")
    return packet_id, filters


def packet(first: int, body: bytes = b"") -> bytes:
    head, length = bytearray((first,)), len(body)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + body


def connack(answer: Answer) -> bytes:
    no_properties = b"\0" if answer is Answer.BAD_VERSION_IN_MQTT_5 else b""
    return packet(CONNACK, bytes((0, answer)) + no_properties)


def publish(topic: str, payload: bytes, packet_id: int = 0) -> bytes:
    """A PUBLISH: at QoS 1 if it has a packet id, else at QoS 0."""
    name = topic.encode()
    head = len(name).to_bytes(2) + name
    if packet_id:
        return packet(PUBLISH | 0x02, head + packet_id.to_bytes(2) + payload)
    return packet(PUBLISH, head + payload)
