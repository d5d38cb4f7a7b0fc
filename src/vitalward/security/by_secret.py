"""Pairing by a secret that both ends already hold: a provisioned one, or the last key."""

import base64
import io
import re
import secrets
from typing import TYPE_CHECKING

from vitalward.errors import InputError
from vitalward.security.channel import Channel, Failure, Kind, Proof
from vitalward.security.keys import DeviceKey
from vitalward.signals.times import SECOND

if TYPE_CHECKING:
    import segno

# An impostor gets one proof to try guesses against, so the secret must be beyond any search.
_CODE_BYTES = 20
_SCHEME = "VITALWARD:1:"
_LOOKALIKES = str.maketrans("018", "OIB")


def new_code() -> str:
    """A secret to show once. It has only the characters of a QR code's compact mode."""
    letters = base64.b32encode(secrets.token_bytes(_CODE_BYTES)).decode()
    return _SCHEME + "-".join(re.findall("....", letters))


def _qr(code: str) -> "segno.QRCode":
    import segno

    return segno.make_qr(code, error="m")


def qr_svg(code: str) -> str:
    """An element for a page."""
    return _qr(code).svg_inline(scale=6, light="white")


def qr_text(code: str) -> str:
    """Block characters for a terminal with a dark background."""
    text = io.StringIO()
    _qr(code).terminal(text, compact=True)
    return text.getvalue()


class _Shared(Proof):
    patience_ns = 30 * SECOND

    def __init__(self, secret: bytes) -> None:
        self._secret, self._has_sent = secret, False

    def advance(self, channel: Channel, now_ns: int) -> None:
        if channel.role == "sensor" and not self._has_sent:
            self._has_sent = True
            channel.send(Kind.PROOF, channel.prove(self._secret))

    def receive(self, channel: Channel, kind: int, body: bytes, now_ns: int) -> None:
        if kind != Kind.PROOF:
            raise Failure("protocol")
        if not channel.is_proof(body, self._secret):
            raise Failure("wrong_secret")
        if channel.role == "daemon":
            channel.send(Kind.PROOF, channel.prove(self._secret))
        self.is_proved = True


class BySecret(_Shared):
    """`code` is from `new_code`, as scanned or as typed."""

    method = "secret"

    def __init__(self, code: str) -> None:
        letters = re.sub(r"[\s\-–]", "", code).upper().removeprefix(_SCHEME).translate(_LOOKALIKES)
        if not re.fullmatch("[A-Z2-7]{32}", letters):
            raise InputError("a pairing code has 32 letters and digits: scan or type it again")
        super().__init__(base64.b32decode(letters))


class ByRenewal(_Shared):
    """Rotates a key. Someone who copied the old one and only listens does not learn the new."""

    method = "renewal"

    def __init__(self, key: DeviceKey) -> None:
        super().__init__(key.renewal_secret)
