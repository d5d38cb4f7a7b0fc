"""The encrypted channel of one pairing, and what a method of proof sees of it."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.constant_time import bytes_eq

from vitalward.security.keys import derive, mac
from vitalward.signals.frames import Waveform

Role = Literal["sensor", "daemon"]
Method = Literal["heartbeat", "pska", "pska-model", "secret", "renewal"]
BY_BODY: tuple[Method, ...] = "heartbeat", "pska", "pska-model"
Cause = Literal[
    "no_answer",
    "mismatch",
    "timeout",
    "late",
    "protocol",
    "refused",
    "no_signal",
    "no_match",
    "too_regular",
    "wrong_secret",
]
EXPLANATIONS: dict[Cause, str] = {
    "no_answer": "the other end did not answer while the window was open",
    "mismatch": "the sensor asked for another method, device, patient or signals",
    "timeout": "the other end stopped answering",
    "late": "the sensor's beats came too late to trust: a slow network, or a relay",
    "protocol": "the other end broke the protocol",
    "refused": "the other end gave up: its own log says why",
    "no_signal": "one end had too little signal: check the contact, the stream and its clock",
    "no_match": "the two signals do not match: another body, movement, or a clock that is off",
    "too_regular": "the rhythm varies too little to prove anything: pair with a secret",
    "wrong_secret": "the two ends hold different secrets, or something stands between them",
}

ENCRYPTED = b"\x01\x03"
MAX_MESSAGE_BYTES = 8_192


class Kind(IntEnum):
    """The first byte of a message inside the channel."""

    COMMIT = 1
    REVEAL = 2
    MORE = 3
    VAULT = 4
    PROOF = 5
    CONFIRM = 6
    DONE = 7
    ABORT = 8


class Failure(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class Channel:
    """Each direction has its own key and counter, so nothing can be reflected or repeated."""

    def __init__(self, role: Role, shared: bytes, transcript: bytes, opened_ns: int) -> None:
        self.role = role
        self.peer: Role = "daemon" if role == "sensor" else "sensor"
        self.transcript = transcript
        self.opened_ns = opened_ns
        self.outgoing: list[bytes] = []
        self._sending, self._receiving = (
            AESGCM(derive(shared, "vitalward 1 channel", transcript, sender))
            for sender in (role, self.peer)
        )
        self._sent = self._received = 0

    def send(self, kind: Kind, body: bytes = b"") -> None:
        header = ENCRYPTED + self._sent.to_bytes(2)
        sealed = self._sending.encrypt(self._sent.to_bytes(12), bytes([kind]) + body, header)
        self.outgoing.append(header + sealed)
        self._sent += 1

    def open(self, message: bytes) -> bytes | None:
        """The content of the peer's next message, or None for anything else."""
        header = ENCRYPTED + self._received.to_bytes(2)
        if not message.startswith(header) or len(message) > MAX_MESSAGE_BYTES:
            return None
        try:
            content = self._receiving.decrypt(self._received.to_bytes(12), message[4:], header)
        except InvalidTag:
            return None
        self._received += 1
        return content

    def prove(self, key: bytes, *parts: bytes) -> bytes:
        """Shows that this end of this channel knows `key`, and is of no use in any other."""
        return self._proof(key, self.role, *parts)

    def is_proof(self, proof: bytes, key: bytes, *parts: bytes) -> bool:
        return bytes_eq(proof, self._proof(key, self.peer, *parts))

    def _proof(self, key: bytes, role: Role, *parts: bytes) -> bytes:
        return mac(key, "vitalward 1 proof", self.transcript, role, *parts)


class Proof(ABC):
    """How the two ends of a channel learn who is at the other. One object serves one attempt.

    `receive` and `advance` raise Failure, and are not called again once `is_proved`.
    """

    method: Method
    patience_ns: int  # from the channel's opening to the end of the pairing
    is_proved = False

    def hear(self, frame: Waveform) -> None:  # noqa: B027
        """A method that listens to the body overrides this."""

    @abstractmethod
    def receive(self, channel: Channel, kind: int, body: bytes, now_ns: int) -> None: ...

    @abstractmethod
    def advance(self, channel: Channel, now_ns: int) -> None:
        """Send whatever has become due."""
