"""Where a daemon or broker listens, and how to log in: mqtt[s]://USER:PASSWORD@HOST:PORT."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from vitalward.errors import InputError

PASSWORD_VARIABLE = "VITALWARD_MQTT_PASSWORD"

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    """Its text, from `str` or `repr`, never holds the credentials.

    A sensor keeps its key in `key_file`. With `pair`, a method or a code, it first gets a new one.
    """

    host: str
    port: int
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, repr=False)
    key_file: Path | None = None
    pair: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def parse_url(url: str, ca_file: Path | None = None) -> Address:
    """With mqtts, the server's certificate is checked against `ca_file`, else the system's.

    A sensor's URL may end in `?key=FILE` or `?key=FILE&pair=METHOD_OR_CODE`. A user with no
    password takes it from the environment, which others cannot read in the list of processes.
    """
    # The URL is never quoted: in a malformed one there is no telling which part is the password.
    malformed = InputError(
        "the MQTT address must look like mqtt://USER:PASSWORD@HOST:PORT, or mqtts:// for TLS; "
        "in a password, write / as %2F, ? as %3F and # as %23"
    )
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise malformed from None
    options = dict(parse_qsl(parts.query.replace("+", "%2B")))
    is_query_known = set(options) in ({"key"}, {"key", "pair"}) and parts.username is not None
    if set(options) == {"pair"}:
        raise InputError("pairing needs a file to keep the key in: add &key=FILE to the address")
    if "pair=" in options.get("key", ""):  # errors name the key file, and would show the code
        raise InputError("the address must end in ?key=FILE&pair=CODE, with & between the two")
    rest = parts.path.strip("/") or (parts.query and not is_query_known) or parts.fragment
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or port == 0 or rest:
        raise malformed
    if ca_file and parts.scheme == "mqtt":
        raise InputError("a CA file is for TLS: start the address with mqtts://")
    try:
        tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "mqtts" else None
    except OSError as error:
        raise InputError(f"{ca_file}: not a readable PEM certificate ({error.strerror})") from None
    password = parts.password and unquote(parts.password)
    if parts.username and password is None:
        password = os.environ.get(PASSWORD_VARIABLE, "").strip() or None
    return Address(
        parts.hostname,
        port or _DEFAULT_PORTS[parts.scheme],
        parts.username and unquote(parts.username),
        password,
        tls,
        # Path.expanduser raises for an unknown user.
        Path(os.path.expanduser(options["key"])) if options else None,  # noqa: PTH111
        options.get("pair"),
    )
