"""Frames that only the daemon can read. docs/sealed-frames.md gives the format byte for byte."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from vitalward.errors import InputError
from vitalward.security.counters import COUNTER_BYTES, MARK_BYTES, ReplayRecord
from vitalward.security.keys import KEY_ID_BYTES, DeviceKey, Grant
from vitalward.signals.wire import IN_TOPICS, MAX_PAYLOAD_BYTES, Refusal

VERSION = 1
ENCODINGS = {"json": 1, "msgpack": 2, "packed": 3}

_PREFIX_BYTES = 2 + KEY_ID_BYTES  # the version, the encoding and the key's id
_HEADER_BYTES = _PREFIX_BYTES + COUNTER_BYTES
_TAG_BYTES = 16
OVERHEAD_BYTES = _HEADER_BYTES + _TAG_BYTES

Cause = Literal[
    "malformed", "unknown_key", "revoked", "moved", "device", "forged", "reused", "unsealed"
]
EXPLANATIONS: dict[Cause, str] = {
    "malformed": "not a sealed frame of a known version, encoding and size",
    "unknown_key": "sealed under a key that this daemon does not hold: pair the device",
    "revoked": "sealed under a revoked key",
    "moved": "sealed under a key for another patient or signal",
    "device": "sent by another device than the one that holds its key",
    "forged": "altered on the way, or not made with the key that it names",
    "reused": "its counter was used before: an old frame replayed, or a faulty or copied sensor",
    "unsealed": "not sealed, although this signal has a key: pair its sender, or `key forget`",
}


class SealRefusal(Refusal):
    """The sender hears the same `reason` and `detail` always. `cause` is for the operator alone."""

    def __init__(self, cause: Cause) -> None:
        super().__init__("unauthorised", "the frame was not accepted: ask the operator why")
        self.cause = cause


def _routes(key_id: bytes, grant: Grant) -> Iterator[tuple[str, str, bytes]]:
    """Each plain topic that a key covers, with its sealed topic and its frames' prefix."""
    for signal in grant.signals:
        base = f"{IN_TOPICS}{grant.patient}/{signal}/"
        for encoding, number in ENCODINGS.items():
            yield base + encoding, base + "sealed", bytes([VERSION, number]) + key_id


class Sealer:
    """The sensor's end. It stores nothing: each Sealer counts on from a new random counter.

    Seal a frame once and send those same bytes until they are acknowledged. Do not share a Sealer
    across a fork.
    """

    def __init__(self, key: DeviceKey) -> None:
        self._cipher = AESGCM(key.frame_key)
        routes = _routes(key.id, key.grant)
        self._routes = {plain: (sealed, prefix) for plain, sealed, prefix in routes}
        self._counter = secrets.randbits(8 * COUNTER_BYTES - 1)  # a clear top bit: it cannot wrap

    def seal(self, topic: str, payload: bytes) -> tuple[str, bytes]:
        """The sealed topic and payload, from the plain ones that `wire.encode` gives."""
        if topic not in self._routes:
            raise InputError("the key is not for this patient and signal: pair the device for them")
        if len(payload) > (most := MAX_PAYLOAD_BYTES - OVERHEAD_BYTES):
            raise InputError(f"a payload to seal is over {most} bytes: send less at once")
        sealed_topic, prefix = self._routes[topic]
        nonce = self._counter.to_bytes(COUNTER_BYTES)
        self._counter += 1
        body = self._cipher.encrypt(nonce, payload, prefix + sealed_topic.encode())
        return sealed_topic, prefix + nonce + body


_Route = tuple[Callable[[bytes, bytes, bytes], bytes], bytes, str, str, ReplayRecord]


class Opener:
    """The daemon's end, for all keys. Input that is not authentic leaves nothing behind."""

    def __init__(self) -> None:
        self._keys: dict[bytes, tuple[Grant, ReplayRecord]] = {}
        self._revoked: set[bytes] = set()
        self._routes: dict[tuple[str, bytes], _Route] = {}
        self._keyed_topics: Counter[str] = Counter()

    def add(self, key: DeviceKey, saved: bytes = b"") -> None:
        """Open this key's frames, and refuse unsealed ones for its signals. See `save`.

        A device may have several keys, as during a rotation. Adding a key again changes nothing.
        """
        if (key_id := key.id) in self._keys:
            return
        record, decrypt = ReplayRecord(saved), AESGCM(key.frame_key).decrypt
        self._close(key_id, key.grant, record)
        for plain, sealed, prefix in _routes(key_id, key.grant):
            bound = prefix + sealed.encode()
            self._routes[sealed, prefix] = decrypt, bound, plain, key.grant.device, record

    def revoke(self, key_id: bytes, grant: Grant | None = None) -> None:
        """Refuse this key's frames. Its signals stay closed to unsealed ones.

        A key that was never added needs its `grant`, and no secret.
        """
        if grant and key_id not in self._keys:
            self._close(key_id, grant, ReplayRecord())
        self._revoked.add(key_id)
        for _, sealed, prefix in _routes(key_id, self._keys[key_id][0]):
            self._routes.pop((sealed, prefix), None)

    def remove(self, key_id: bytes) -> None:
        """Forget a key, if it is held. A signal with no key left takes unsealed frames again."""
        if key_id not in self._keys:
            return
        self.revoke(key_id)
        self._revoked.remove(key_id)
        for plain, _, _ in _routes(key_id, self._keys.pop(key_id)[0]):
            self._keyed_topics[plain] -= 1
            if not self._keyed_topics[plain]:
                del self._keyed_topics[plain]

    def holder(self, payload: bytes) -> str:
        """The device whose key sealed a payload that has just been opened."""
        return self._keys[payload[2:_PREFIX_BYTES]][0].device

    def is_keyed(self, patient: str, signal: str) -> bool:
        """Whether only sealed frames may be taken for this signal, by whatever way they come."""
        return f"{IN_TOPICS}{patient}/{signal}/json" in self._keyed_topics

    def is_used(self, key_id: bytes) -> bool:
        """Whether a frame has come under this key, which shows that the sensor has stored it."""
        return bool(self._keys[key_id][1])

    def save(self, key_id: bytes) -> bytes:
        """The key's replay record. Store it with or after the frames opened so far, never before.

        An older record, or none, is safe: some frames are then opened a second time.
        """
        return self._keys[key_id][1].save()

    def open(self, topic: str, payload: bytes, device: str | None) -> tuple[str, bytes] | None:
        """The plain topic and payload of any message, or None for a frame that came just before.

        A message that is neither sealed nor for a keyed signal passes unchanged. `device` is the
        sender's login, if the transport knows it. Raises SealRefusal and nothing else.
        """
        route = self._routes.get((topic, payload[:_PREFIX_BYTES]))
        if route is None or not OVERHEAD_BYTES <= len(payload) <= MAX_PAYLOAD_BYTES:
            if topic in self._keyed_topics:
                raise SealRefusal("unsealed")
            if topic.endswith("/sealed"):
                raise SealRefusal(self._diagnose(payload))
            return topic, payload
        decrypt, bound, plain_topic, holder, record = route
        if device != holder and device is not None:
            raise SealRefusal("device")
        nonce = payload[_PREFIX_BYTES:_HEADER_BYTES]
        try:
            plain = decrypt(nonce, payload[_HEADER_BYTES:], bound)
        except InvalidTag:
            raise SealRefusal("forged") from None
        mark = payload[-MARK_BYTES:]
        if record.add(int.from_bytes(nonce), mark):
            return plain_topic, plain
        if record.is_recent(mark):
            return None
        raise SealRefusal("reused")

    def _close(self, key_id: bytes, grant: Grant, record: ReplayRecord) -> None:
        self._keys[key_id] = grant, record
        self._keyed_topics.update(plain for plain, _, _ in _routes(key_id, grant))

    def _diagnose(self, payload: bytes) -> Cause:
        if (
            not OVERHEAD_BYTES <= len(payload) <= MAX_PAYLOAD_BYTES
            or payload[0] != VERSION
            or payload[1] not in ENCODINGS.values()
        ):
            return "malformed"
        key_id = payload[2:_PREFIX_BYTES]
        if key_id in self._revoked:
            return "revoked"
        return "moved" if key_id in self._keys else "unknown_key"
