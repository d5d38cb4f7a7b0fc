"""A Nightscout site to follow. docs/nightscout.md describes every key."""

import ipaddress
import os
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from vitalward.errors import InputError
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.signals.times import DAY, HOUR, MILLISECOND, MINUTE, parse_duration

LONGEST_LOOK_BACK_NS = 90 * DAY


class NightscoutSite(Struct):
    """No message quotes `url`: it names a person, and may have a secret pasted into it."""

    url: str
    patient: str
    token_file: Path | None = None
    token_env: str | None = None
    secret_file: Path | None = None
    secret_env: str | None = None
    ca_file: Path | None = None
    every: str = "30s"
    look_back: str = "2d"

    def __post_init__(self) -> None:
        _check_url(self.url)
        if not PATIENT_ID.fullmatch(self.patient):
            raise InputError("patient is not a patient id; use letters, digits and . - _")
        sources = self.token_file, self.token_env, self.secret_file, self.secret_env
        if sum(source is not None for source in sources) > 1:
            raise InputError("keep only one of token_file, token_env, secret_file and secret_env")
        if not 100 * MILLISECOND <= parse_duration(self.every) <= 5 * MINUTE:
            raise InputError("every is out of range; write from 100ms to 5min")
        if not HOUR <= parse_duration(self.look_back) <= LONGEST_LOOK_BACK_NS:
            raise InputError("look_back is out of range; write from 1h to 90d")

    @property
    def api_url(self) -> str:
        return self.url.rstrip("/").removesuffix("/api/v1") + "/api/v1"

    def token(self) -> str | None:
        return _credential("token", self.token_file, self.token_env)

    def secret(self) -> str | None:
        return _credential("secret", self.secret_file, self.secret_env)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("url is not a web address; write one like https://example.org")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("url holds more than the address; put a token in token_file or token_env")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InputError("url would carry a patient's data unencrypted; use https://")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _credential(kind: str, file: Path | None, variable: str | None) -> str | None:
    if file is None and variable is None:
        return None
    try:
        text = file.read_text("utf-8-sig") if file else os.environ.get(variable or "", "")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise InputError(f"{kind}_file cannot be read ({cause}); name a readable file") from None
    if not text.strip():
        raise InputError(f"{kind}_{'file' if file else 'env'} holds nothing; put the {kind} there")
    return text.strip()
