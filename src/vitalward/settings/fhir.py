"""The health record's settings. docs/health-record.md describes every key."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from vitalward.errors import InputError


class Fhir(Struct):
    """Without a `url` nothing is delivered, and the rest only shapes `export`."""

    url: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    patient_system: str = "urn:vitalward:patient"
    ecg_is_lead_ii: bool = True
    cpu_percent: Annotated[float, Meta(ge=1, le=100)] = 15

    def __post_init__(self) -> None:
        # A search gives these characters a meaning of their own.
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*:[^\s|,$\\]+", self.patient_system):
            raise InputError("patient_system is not a URI; write one like https://example.org/mrn")
        if self.url is not None:
            _check_url(self.url)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable() or " " in url:
        raise InputError("url is not a server's base; write one like https://example.org/fhir")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("url is shown to operators, so it takes no login or query; use token_file")
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise InputError("url would carry patients' data over a network unencrypted; use https://")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
