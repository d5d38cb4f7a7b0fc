"""Devices' keys, encrypted under the key file, and where that file is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    delete,
    func,
    select,
    update,
)

from vitalward.errors import InputError
from vitalward.security.key_file import KeyFile
from vitalward.security.keys import DeviceKey, Grant
from vitalward.signals.times import MINUTE, format_time
from vitalward.store import events
from vitalward.store.database import append, upsert
from vitalward.store.handling.actions import DAEMON
from vitalward.store.schema.access import key_files, keys, replay_records

DEFAULT_KEY_FILE = "vitalward.key"
# A key outlasts the first use of its successor by this long, for frames that are sent again.
OVERLAP_NS = MINUTE

# A revoked key keeps its signals closed to unsealed frames. A retired one has no effect.
State = Literal["live", "revoked", "retired"]


class StoredKey(NamedTuple):
    """Only a live key has its `secret`, which is encrypted."""

    id: bytes
    device: str
    patient: str
    signals: Sequence[str]
    method: str
    state: State
    added_ns: int
    used_ns: int | None
    secret: bytes | None
    revision: int

    @property
    def grant(self) -> Grant:
        return Grant(self.device, self.patient, tuple(self.signals))

    def unlock(self, key_file: KeyFile) -> DeviceKey:
        owner = "device key", self.id, bytes(self.grant)
        return DeviceKey(self.grant, key_file.decrypt(self.secret or b"", *owner))

    def as_json(self) -> dict[str, Any]:
        return {
            "key": self.id.hex(),
            "device": self.device,
            "patient": self.patient,
            "signals": list(self.signals),
            "method": self.method,
            "state": self.state,
            "added": format_time(self.added_ns),
            "first_used": None if self.used_ns is None else format_time(self.used_ns),
        }


def adopt_key_file(connection: Connection, data_dir: Path, path: Path | None) -> KeyFile:
    """For the daemon: make the key file if the store has none, and note where it is."""
    is_first = connection.execute(select(key_files)).first() is None
    key_file = KeyFile.open(path or data_dir / DEFAULT_KEY_FILE, create=is_first)
    fingerprint = key_file.derive("fingerprint")
    if not is_first and connection.scalar(select(key_files.c.fingerprint)) != fingerprint:
        raise InputError(
            f"{path or data_dir / DEFAULT_KEY_FILE}: is not this store's key file: "
            "check `key_file` in the settings, or restore it from a backup"
        )
    upsert(
        connection, key_files, [{"fingerprint": fingerprint, "path": path and str(path.resolve())}]
    )
    return key_file


def open_key_file(connection: Connection, data_dir: Path, path: Path | None = None) -> KeyFile:
    """For a command: the file that the daemon last used, or its copy at `path`."""
    row = connection.execute(select(key_files)).first()
    if row is None and path is None and not (data_dir / DEFAULT_KEY_FILE).exists():
        raise InputError(f"{data_dir}: has no key file yet: `vitalward run` makes it")
    path = path or (Path(row.path) if row and row.path else data_dir / DEFAULT_KEY_FILE)
    key_file = KeyFile.open(path)
    if row and row.fingerprint != key_file.derive("fingerprint"):
        raise InputError(f"{path}: is not this store's key file: restore it from a backup")
    return key_file


def abandon_key_file(connection: Connection, who: str, now_ns: int) -> None:
    """Revoke all that a lost key file protected. The daemon's next start adopts another."""
    revoke(connection, who, now_ns)
    connection.execute(delete(key_files))
    events.note(connection, who, "key file abandoned", "", now_ns)


def find(connection: Connection, *conditions: ColumnElement[bool]) -> list[StoredKey]:
    """Oldest first."""
    query = select(keys).where(*conditions).order_by(keys.c.added_ns)
    return [StoredKey(*row) for row in connection.execute(query)]


def live(connection: Connection, *conditions: ColumnElement[bool]) -> list[StoredKey]:
    return find(connection, keys.c.state == "live", *conditions)


def changed(connection: Connection, revision: int) -> list[tuple[StoredKey, bytes]]:
    """The keys whose state is newer than a revision, each with its replay record."""
    joined = keys.outerjoin(replay_records, keys.c.id == replay_records.c.id)
    query = (
        select(keys, replay_records.c.record).select_from(joined).where(keys.c.revision > revision)
    )
    rows = connection.execute(query.order_by(keys.c.revision))
    return [(StoredKey(*row[:-1]), row.record or b"") for row in rows]


def add(
    connection: Connection, key_file: KeyFile, key: DeviceKey, method: str, now_ns: int
) -> None:
    grant = key.grant
    secret = key_file.encrypt(key.secret, "device key", key.id, bytes(grant))
    named = key.id, grant.device, grant.patient, sorted(grant.signals)
    row = StoredKey(*named, method, "live", now_ns, None, secret, _next_revision(connection))
    append(connection, keys, [row._asdict()])


def save_records(connection: Connection, records: dict[bytes, bytes], now_ns: int) -> None:
    """Of keys that have been used. Call it with or after the frames that they count."""
    if records:
        upsert(connection, replay_records, [{"id": id_, "record": r} for id_, r in records.items()])
        first_use = keys.c.id.in_(list(records)), keys.c.used_ns.is_(None)
        connection.execute(update(keys).where(*first_use).values(used_ns=now_ns))


def revoke(connection: Connection, who: str, now_ns: int, *conditions: ColumnElement[bool]) -> int:
    """Returns how many live keys met the conditions."""
    return _become(connection, who, "revoked", live(connection, *conditions), now_ns)


def retire(connection: Connection, who: str, now_ns: int, *conditions: ColumnElement[bool]) -> int:
    found = find(connection, keys.c.state != "retired", *conditions)
    return _become(connection, who, "retired", found, now_ns)


def replaced(connection: Connection, now_ns: int) -> list[bytes]:
    """The keys whose device has been using a newer one that covers all their signals."""
    new = keys.alias("new")
    query = select(keys.c.id, keys.c.signals, new.c.signals).where(
        new.c.device == keys.c.device,
        new.c.added_ns > keys.c.added_ns,
        new.c.used_ns < now_ns - OVERLAP_NS,
        new.c.state == "live",
        keys.c.state != "retired",
    )
    return [id_ for id_, own, newer in connection.execute(query) if set(own) <= set(newer)]


def _become(
    connection: Connection, who: str, state: State, found: Sequence[StoredKey], now_ns: int
) -> int:
    revision = _next_revision(connection)
    for key in found:
        values = {"state": state, "secret": None, "revision": revision}
        connection.execute(update(keys).where(keys.c.id == key.id).values(values))
        connection.execute(delete(replay_records).where(replay_records.c.id == key.id))
        details = {"key": key.id.hex(), "device": key.device}
        events.note(connection, who, f"key {state}", key.patient, now_ns, **details)
    return len(found)


def retire_replaced(connection: Connection, now_ns: int) -> None:
    retire(connection, DAEMON, now_ns, keys.c.id.in_(replaced(connection, now_ns)))


def _next_revision(connection: Connection) -> int:
    return (connection.scalar(select(func.max(keys.c.revision))) or 0) + 1
