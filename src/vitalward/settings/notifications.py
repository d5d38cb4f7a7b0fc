"""The `notifications` part of the settings. docs/alarms.md describes every key."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from vitalward.errors import InputError
from vitalward.monitors.alerts import Kind, Priority
from vitalward.settings.alarms import parse_interval
from vitalward.settings.secrets import one_line, read_secret
from vitalward.signals.times import HOUR, MINUTE, SECOND

Service = Literal["webhook", "alertmanager", "apprise"]

_SERVICES: tuple[Service, ...] = ("webhook", "alertmanager", "apprise")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")
_TAKEN = ("mqtt", "heartbeat", "fhir")


class Secret(Struct):
    """Where a secret is kept. It is read when the daemon starts, and by nothing else."""

    file: Path | None = None
    env: str | None = None

    def __post_init__(self) -> None:
        if (self.file is None) == (self.env is None):
            raise InputError("a secret is in one place; write {file: PATH} or {env: NAME}")


def reveal(secret: str | Secret) -> str:
    if isinstance(secret, str):
        return one_line(secret, "the value")
    if secret.file is None:
        return read_secret(secret.env or "", f"the variable {secret.env}")
    return read_secret(secret.file, str(secret.file))


class Receiver(Struct, kw_only=True):
    """`unencrypted` states that plain text may leave this machine for it."""

    token: str | Secret | None = None
    ca_file: Path | None = None
    unencrypted: bool = False
    timeout: str = "10s"

    @property
    def timeout_s(self) -> float:
        return parse_interval("timeout", self.timeout, MINUTE) / SECOND


class Channel(Receiver, kw_only=True):
    webhook: str | Secret | None = None
    alertmanager: str | Secret | None = None
    apprise: str | Secret | None = None
    min_priority: Priority = "low"
    patients: list[str] | None = None
    kinds: list[Kind] | None = None
    escalated_only: bool = False
    resend_every: str = "1min"
    # Longer than Alertmanager's default group_interval, which an alert must outlast to be sent on.
    linger: str = "6min"

    def __post_init__(self) -> None:
        if sum(getattr(self, service) is not None for service in _SERVICES) != 1:
            raise InputError("a channel has one address; give webhook, alertmanager or apprise")
        if self.patients == [] or self.kinds == []:
            raise InputError("an empty list would route nothing; fill it in, or remove it for all")
        if self.apprise and (self.token or self.ca_file):
            raise InputError("apprise takes everything from its URL; remove token and ca_file")
        _ = self.timeout_s, self.resend_every_ns, self.linger_ns

    @property
    def service(self) -> Service:
        return next(service for service in _SERVICES if getattr(self, service) is not None)

    @property
    def resend_every_ns(self) -> int:
        return parse_interval("resend_every", self.resend_every, HOUR)

    @property
    def linger_ns(self) -> int:
        return parse_interval("linger", self.linger, HOUR)

    def covers(self, patient: str, kind: Kind) -> bool:
        is_theirs = any(fnmatchcase(patient, pattern) for pattern in self.patients or ("*",))
        return is_theirs and (self.kinds is None or kind in self.kinds)


class Heartbeat(Receiver, kw_only=True):
    url: str | Secret
    every: str = "1min"

    def __post_init__(self) -> None:
        _ = self.timeout_s, self.every_s

    @property
    def every_s(self) -> float:
        return parse_interval("every", self.every, HOUR) / SECOND


class Notifications(Struct):
    channels: dict[str, Channel] = {}
    heartbeat: Heartbeat | None = None
    failing_after: str = "1min"

    def __post_init__(self) -> None:
        for name in self.channels:
            if not _NAME.fullmatch(name) or name in _TAKEN:
                raise InputError(
                    f"{name[:40]!r} cannot name a channel; use up to 32 letters, digits, - and _, "
                    f"and not {', '.join(_TAKEN)}"
                )
        _ = self.failing_after_ns

    @property
    def failing_after_ns(self) -> int:
        return parse_interval("failing_after", self.failing_after, HOUR)
