"""One attempt at pairing, from either end. docs/pairing.md describes the protocol."""

from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from vitalward.security.channel import Cause, Channel, Failure, Kind, Proof, Role
from vitalward.security.keys import DeviceKey, Grant, derive, digest
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

WINDOW_NS = 120 * SECOND  # how long either end waits for the other to begin

_HELLO, _WELCOME = b"\x01\x01", b"\x01\x02"
_HELLO_EVERY_NS = 2 * SECOND
_PUBLIC_BYTES = 32


class Pairing:
    """Give it every message, the frames of its stream and a `tick` at least twice a second.

    Send what `receive` and `tick` return, in order. It ends with a `key` or a `failure`; the other
    end is never told which failure. Nothing here raises for anything that a message holds. A
    message that is not the next from the peer is counted in `ignored`, at the cost of at most one
    decryption, and changes nothing.

    `now_ns` and the frames' times are on one clock, which must not be reset during the attempt.
    """

    def __init__(self, role: Role, grant: Grant, proof: Proof, now_ns: int) -> None:
        self.key: DeviceKey | None = None
        self.failure: Cause | None = None
        self.ignored = 0
        self._role, self._grant, self._proof = role, grant, proof
        self._private: X25519PrivateKey | None = X25519PrivateKey.generate()
        self._public = self._private.public_key().public_bytes_raw()
        # Each end is told its method and neither can be talked into another.
        self._terms = digest("vitalward 1 terms", proof.method, bytes(grant))
        self._channel: Channel | None = None
        self._unconfirmed = DeviceKey(grant, b"")
        self._has_confirmed = False
        self._hello_ns, self._deadline_ns = now_ns, now_ns + WINDOW_NS
        self._on_deadline: Cause = "no_answer"

    @property
    def has_begun(self) -> bool:
        """Whether the other end has answered, which uses up the attempt."""
        return self._channel is not None

    @property
    def is_over(self) -> bool:
        return self.key is not None or self.failure is not None

    def hear(self, frame: Waveform) -> None:
        """Frames of other patients and signals are passed over."""
        if not self.is_over and frame.patient == self._grant.patient:
            self._proof.hear(frame)

    def tick(self, now_ns: int) -> list[bytes]:
        return self._step(None, now_ns)

    def receive(self, message: bytes, now_ns: int) -> list[bytes]:
        return self._step(message, now_ns)

    def _step(self, message: bytes | None, now_ns: int) -> list[bytes]:
        if self.is_over:
            return []
        try:
            if now_ns > self._deadline_ns:
                raise Failure(self._on_deadline)
            if self._channel is None:
                if message is None:
                    return self._call(now_ns)
                self._greet(message, now_ns)
            elif message is not None:
                if (content := self._channel.open(message)) is None:
                    self.ignored += 1
                    return []
                self._handle(self._channel, content, now_ns)
            if self._channel:
                self._advance(self._channel, now_ns)
        except Failure as failure:
            self.failure = failure.cause
            if self._channel and failure.cause != "refused":
                self._channel.send(Kind.ABORT)
        if self._channel is None:
            return []
        outgoing, self._channel.outgoing = self._channel.outgoing, []
        return outgoing

    def _call(self, now_ns: int) -> list[bytes]:
        if self._role == "daemon" or now_ns < self._hello_ns:
            return []
        self._hello_ns = now_ns + _HELLO_EVERY_NS
        return [_HELLO + self._terms + self._public]

    def _greet(self, message: bytes, now_ns: int) -> None:
        is_sensor = self._role == "sensor"
        expected = _WELCOME + self._public if is_sensor else _HELLO + self._terms
        theirs, shared = message[len(expected) :], b""
        if len(theirs) == _PUBLIC_BYTES:
            if message.startswith(expected) and self._private:
                with suppress(ValueError):  # a point of low order, which would fix the secret
                    shared = self._private.exchange(X25519PublicKey.from_public_bytes(theirs))
            elif not is_sensor and message.startswith(_HELLO):
                self._on_deadline = "mismatch"
        if not shared:
            self.ignored += 1
            return
        publics = (self._public, theirs) if is_sensor else (theirs, self._public)
        transcript = digest("vitalward 1 transcript", self._terms, *publics)
        self._private = None
        self._channel = Channel(self._role, shared, transcript, now_ns)
        secret = derive(shared, "vitalward 1 device key", transcript)
        self._unconfirmed = DeviceKey(self._grant, secret)
        self._deadline_ns, self._on_deadline = now_ns + self._proof.patience_ns, "timeout"
        if not is_sensor:
            self._channel.outgoing.append(_WELCOME + theirs + self._public)

    def _handle(self, channel: Channel, content: bytes, now_ns: int) -> None:
        kind, body = int.from_bytes(content[:1]), content[1:]
        if kind == Kind.ABORT:
            raise Failure("refused")
        if not self._proof.is_proved:
            self._proof.receive(channel, kind, body, now_ns)
        elif kind != Kind.COMMIT:  # one may have been on its way when the match was found
            expected = Kind.DONE if self._role == "sensor" else Kind.CONFIRM
            if kind != expected or not channel.is_proof(body, self._unconfirmed.secret):
                raise Failure("protocol")
            self.key = self._unconfirmed
            if self._role == "daemon":
                channel.send(Kind.DONE, channel.prove(self.key.secret))

    def _advance(self, channel: Channel, now_ns: int) -> None:
        if not self._proof.is_proved:
            self._proof.advance(channel, now_ns)
        if self._proof.is_proved and self._role == "sensor" and not self._has_confirmed:
            self._has_confirmed = True
            channel.send(Kind.CONFIRM, channel.prove(self._unconfirmed.secret))
