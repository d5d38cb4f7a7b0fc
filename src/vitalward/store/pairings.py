"""Pairing windows. A command or the dashboard asks for one here, and the daemon runs it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    insert,
    select,
    update,
)

from vitalward.errors import InputError
from vitalward.security.by_secret import new_code
from vitalward.security.channel import BY_BODY, EXPLANATIONS, Method
from vitalward.security.key_file import KeyFile
from vitalward.security.keys import DeviceKey, Grant, heartbeat_signal, shows_heartbeat
from vitalward.signals.catalogue import DERIVED
from vitalward.signals.times import DAY, SECOND, format_time
from vitalward.store import events, keys, schema
from vitalward.store.handling.actions import DAEMON
from vitalward.store.schema.access import pairings

# Each attempt by the body is a guess, so a patient has only so many failures in a day.
MOST_FAILURES = 5
MOST_AT_ONCE = 32
MOST_SIGNALS = 64
# Longer than a window and the slowest attempt together.
LONGEST_S = 360

State = Literal["asked", "open", "begun", "paired", "failed"]

_CAUSES: dict[str, str] = {
    **{str(cause): words for cause, words in EXPLANATIONS.items()},
    "cancelled": "the window was closed by hand, or the device was revoked",
    "interrupted": "the daemon was not running, or stopped",
    "exposed": "the patient's heartbeat also arrives unsealed, so it is no secret: seal or stop "
    "that stream and wait 30 s, or pair with a secret",
    "no_model": "too little of the trusted ECG is stored to learn its beat",
    "unknown_signal": "the daemon does not know one of the signals: check their names",
    "error": "the daemon failed: its log says why",
}


class Window(NamedTuple):
    """`trusted` is the sealed signal to compare with. `code` is encrypted, and goes at the end."""

    id: int
    device: str
    patient: str
    signals: Sequence[str]
    method: Method
    trusted: str | None
    who: str
    state: State
    cause: str | None
    asked_ns: int
    begun_ns: int | None
    ended_ns: int | None
    code: bytes | None

    @property
    def grant(self) -> Grant:
        return Grant(self.device, self.patient, tuple(self.signals))

    @property
    def is_own(self) -> ColumnElement[bool]:
        """Finds this window again."""
        return pairings.c.id == self.id

    def unlock_code(self, key_file: KeyFile) -> str:
        return key_file.decrypt(self.code or b"", "pairing code", bytes(self.grant)).decode()

    def as_json(self) -> dict[str, Any]:
        shown = {
            name: getattr(self, name) for name in self._fields[: self._fields.index("asked_ns")]
        }
        return shown | {
            "explanation": self.cause and _CAUSES[self.cause],
            "asked": format_time(self.asked_ns),
            "ended": None if self.ended_ns is None else format_time(self.ended_ns),
        }


def find(
    connection: Connection, *conditions: ColumnElement[bool], most: int | None = None
) -> list[Window]:
    """Newest first."""
    query = select(pairings).where(*conditions).order_by(pairings.c.id.desc()).limit(most)
    return [Window(*row) for row in connection.execute(query)]


def unended(connection: Connection) -> list[Window]:
    return find(connection, pairings.c.ended_ns.is_(None))


def ask(
    connection: Connection,
    key_file: KeyFile,
    who: str,
    device: str,
    now_ns: int,
    *,
    signals: Sequence[str] = (),
    method: Method | None = None,
) -> tuple[Window, str | None]:
    """A new window, and for the method `secret` the code to show once.

    Without a `method`, it is `heartbeat` where that can work, and else `secret`. A `renewal` is for
    the signals of the device's key. A refusal's message starts with the field at fault.
    """
    own = schema.devices.c
    patient = connection.scalar(
        select(own.patient).where(own.username == device, own.revoked_ns.is_(None))
    )
    if patient is None:
        raise InputError(
            f"device: there is no device {device[:80]!r}, or it is revoked; "
            "`vitalward device list` names them"
        )
    if method not in (None, *get_args(Method)):
        raise InputError(f"method: use one of {', '.join(get_args(Method))}")
    signals = renewable(connection, device).signals if method == "renewal" else sorted(set(signals))
    if method != "renewal":
        _check_signals(signals)
    sealed = [
        signal
        for key in keys.live(connection, schema.access.keys.c.patient == patient)
        if key.device != device
        for signal in key.signals
    ]
    method = method or ("heartbeat" if _trusted("heartbeat", signals, sealed) else "secret")
    trusted = _trusted(method, signals, sealed) if method in BY_BODY else None
    if method in BY_BODY and trusted is None:
        raise InputError(
            f"method: {method} needs a heart signal that it can use from this device, and a sealed "
            "one from another of the patient's; pair with a secret"
        )
    _check_room(connection, patient, method, now_ns)
    code, grant = new_code() if method == "secret" else None, Grant(device, patient, tuple(signals))
    row = {"device": device, "signals": signals, "method": method, "trusted": trusted}
    events.note(connection, who, "pairing opened", patient, now_ns, **row)
    stored = {"patient": patient, "who": who, "state": "asked", "asked_ns": now_ns}
    locked = code and key_file.encrypt(code.encode(), "pairing code", bytes(grant))
    added = connection.execute(
        insert(pairings).returning(pairings), row | stored | {"code": locked}
    )
    return Window._make(added.one()), code


def renewable(connection: Connection, device: str) -> keys.StoredKey:
    """The key that the device holds. It may never have got a newer one that it has not used."""
    held = keys.live(connection, schema.access.keys.c.device == device)
    if not held:
        raise InputError("device: has no key to rotate; pair it with `vitalward device pair`")
    return max(held, key=lambda key: (key.used_ns is not None, key.added_ns))


def advance(connection: Connection, window: int, state: State, now_ns: int) -> None:
    begun_ns = now_ns if state == "begun" else None
    own = pairings.c.id == window, pairings.c.ended_ns.is_(None)
    connection.execute(update(pairings).where(*own).values(state=state, begun_ns=begun_ns))


def succeed(
    connection: Connection, key_file: KeyFile, window: Window, key: DeviceKey, now_ns: int
) -> bool:
    """Store the key, unless the window was closed meanwhile."""
    if not _end(connection, DAEMON, window, None, now_ns, key=key.id.hex()):
        return False
    keys.add(connection, key_file, key, window.method, now_ns)
    return True


def fail(connection: Connection, who: str, window: Window, cause: str, now_ns: int) -> bool:
    """False if it had already ended."""
    return _end(connection, who, window, cause, now_ns)


def cancel(connection: Connection, who: str, device: str, now_ns: int) -> None:
    """Close a device's window, if it has one."""
    for window in unended(connection):
        if window.device == device:
            fail(connection, who, window, "cancelled", now_ns)


def shut_out(connection: Connection, who: str, device: str, now_ns: int) -> int:
    """Revoke a device's keys and close its window. Returns how many keys there were."""
    cancel(connection, who, device, now_ns)
    return keys.revoke(connection, who, now_ns, schema.access.keys.c.device == device)


def _end(
    connection: Connection, who: str, window: Window, cause: str | None, now_ns: int, **more: str
) -> bool:
    state = "failed" if cause else "paired"
    change = update(pairings).where(window.is_own, pairings.c.ended_ns.is_(None))
    values = {"state": state, "cause": cause, "ended_ns": now_ns, "code": None}
    if not connection.execute(change.values(values)).rowcount:
        return False
    details = {"device": window.device, "method": window.method, "cause": cause, **more}
    what = "pairing failed" if cause else "paired"
    events.note(connection, who, what, window.patient, now_ns, **details)
    return True


def _check_signals(signals: Sequence[str]) -> None:
    from vitalward.settings.files import SIGNAL_NAME  # with the rules, which load slowly

    if not 0 < len(signals) <= MOST_SIGNALS:
        raise InputError("signals: name all that the device sends, such as ecg,ppg")
    for name in signals:
        if name in DERIVED or not SIGNAL_NAME.fullmatch(name):
            raise InputError(f"signals: {name[:40]!r} is not one that a device can send")


def _trusted(method: Method, new: Sequence[str], sealed: Sequence[str]) -> str | None:
    """The best sealed signal to compare with the first of the new ones that shows a heartbeat."""
    heard = heartbeat_signal(new)
    usable = [signal for signal in sealed if heard and shows_heartbeat(signal)]
    if heard and method != "heartbeat":
        kind = heard.partition("_")[0]
        is_fit = kind == "ecg" or (kind, method) == ("ppg", "pska")
        usable = [signal for signal in usable if is_fit and signal.partition("_")[0] == kind]
        return heard if heard in usable else heartbeat_signal(usable)
    return heartbeat_signal(usable)


def _check_room(connection: Connection, patient: str, method: Method, now_ns: int) -> None:
    running = []
    for window in unended(connection):
        if now_ns - window.asked_ns > LONGEST_S * SECOND:
            fail(connection, DAEMON, window, "interrupted", now_ns)
        else:
            running.append(window)
    if any(window.patient == patient for window in running):
        raise InputError("device: another pairing of this patient is under way; wait for its end")
    if len(running) >= MOST_AT_ONCE:
        raise InputError(f"device: {MOST_AT_ONCE} pairings are under way; wait for one to end")
    own = pairings.c
    lately = own.patient == patient, own.method.in_(BY_BODY), own.begun_ns > now_ns - DAY
    failures = find(connection, *lately, own.state == "failed")
    if method in BY_BODY and len(failures) >= MOST_FAILURES:
        raise InputError(
            f"method: {MOST_FAILURES} attempts on this patient's body have failed in a day, which "
            "is the limit; pair with a secret"
        )
