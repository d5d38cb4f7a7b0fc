"""A device's key, and the derivations that every part of this package shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_BYTES = 32
KEY_ID_BYTES = 8


def fields(*parts: bytes | str) -> bytes:
    """Each part after its length, so that no two lists of parts give the same bytes."""
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return b"".join(len(part).to_bytes(4) + part for part in encoded)


def digest(*parts: bytes | str) -> bytes:
    return hashes.Hash.hash(hashes.SHA256(), fields(*parts))


def mac(key: bytes, *parts: bytes | str) -> bytes:
    keyed = hmac.HMAC(key, hashes.SHA256())
    keyed.update(fields(*parts))
    return keyed.finalize()


def derive(secret: bytes, *purpose: bytes | str) -> bytes:
    """A key for one purpose, which tells nothing of the secret or of any other purpose's key."""
    return HKDF(hashes.SHA256(), KEY_BYTES, None, fields(*purpose)).derive(secret)


def shows_heartbeat(signal: str) -> bool:
    return signal.partition("_")[0] == "ecg" or signal in ("ppg", "abp")


def heartbeat_signal(signals: Iterable[str]) -> str | None:
    """The one that a device pairs by: its first ECG lead, else its PPG, else its pressure."""
    return min(filter(shows_heartbeat, signals), key=lambda s: (s == "abp", s), default=None)


@dataclass(frozen=True)
class Grant:
    """What a key allows: one device to send these signals of one patient."""

    device: str
    patient: str
    signals: tuple[str, ...]

    def __bytes__(self) -> bytes:
        return fields(self.device, self.patient, *sorted(self.signals))


@dataclass(frozen=True)
class DeviceKey:
    """What a pairing leaves with both ends."""

    grant: Grant
    secret: bytes = field(repr=False)

    @property
    def id(self) -> bytes:
        """Names the key in each frame. It is public."""
        return derive(self.secret, "vitalward 1 key id", bytes(self.grant))[:KEY_ID_BYTES]

    @property
    def frame_key(self) -> bytes:
        return derive(self.secret, "vitalward 1 frame key", bytes(self.grant))

    @property
    def renewal_secret(self) -> bytes:
        return derive(self.secret, "vitalward 1 renewal", bytes(self.grant))
