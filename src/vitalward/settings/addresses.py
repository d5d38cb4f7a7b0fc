"""Which hosts are this machine, and which web addresses may carry patients' data."""

import ipaddress
from urllib.parse import urlsplit

from vitalward.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def check_base_url(url: str, example: str) -> None:
    """No error quotes `url`, which may name a person or have a secret pasted into it."""
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable() or " " in url:
        raise InputError(f"url is not a server's base; write one like {example}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("url takes no login or query; put a token in token_file")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InputError("url would carry patients' data over a network unencrypted; use https://")
