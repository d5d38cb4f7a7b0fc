"""Devices and users, and their secrets.

A secret is 192 random bits and is shown once. Nobody can guess one from its hash, so a fast hash
is enough, and a flood of failed logins costs little.
"""

import hashlib
import hmac
import re
import secrets
from typing import Literal, NamedTuple, get_args

from sqlalchemy import (
    Connection,
    Table,
    bindparam,
    select,
    union_all,
    update,
)

from vitalward.errors import InputError
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.store import events, pairings, schema
from vitalward.store.database import append, upsert
from vitalward.store.handling.actions import DAEMON
from vitalward.store.schema.access import uploader_secrets

Role = Literal["viewer", "clinician", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)


_USER_NAME = re.compile(r"\w[\w.@ -]{0,63}")
_DEVICE = select(schema.devices).where(schema.devices.c.username == bindparam("username"))
_UPLOADER = select(schema.devices).where(
    uploader_secrets.c.secret_hash == bindparam("secret_hash"),
    uploader_secrets.c.username == schema.devices.c.username,
)
_USER = select(schema.users).where(schema.users.c.secret_hash == bindparam("secret_hash"))


class Device(NamedTuple):
    username: str
    patient: str
    label: str
    added_ns: int
    revoked_ns: int | None = None


class User(NamedTuple):
    name: str
    role: Role
    added_ns: int
    revoked_ns: int | None = None


def new_secret() -> str:
    return secrets.token_hex(24)


def hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def api_secret_header(secret: str) -> str:
    """A secret as Nightscout's API carries it."""
    return hashlib.sha1(secret.encode()).hexdigest()


def add_device(
    connection: Connection, patient: str, label: str, now_ns: int, *, by: str = DAEMON
) -> tuple[Device, str]:
    """A new device and its password. Its username does not name the patient."""
    if not PATIENT_ID.fullmatch(patient):
        raise InputError(
            f"{patient[:80]!r} is not a patient id: use up to 64 letters, digits, dots, dashes "
            "and underscores, starting with a letter or digit"
        )
    device, password = Device(f"dev-{secrets.token_hex(6)}", patient, label, now_ns), new_secret()
    append(connection, schema.devices, [device._asdict() | {"secret_hash": hash_secret(password)}])
    header_hash = hash_secret(api_secret_header(password))
    append(
        connection, uploader_secrets, [{"secret_hash": header_hash, "username": device.username}]
    )
    events.note(connection, by, "device added", patient, now_ns, device=device.username)
    return device, password


def add_user(
    connection: Connection, name: str, role: Role, now_ns: int, *, by: str = DAEMON
) -> tuple[User, str]:
    """A new user and their token. A revoked user's name can be given a new one."""
    if not _USER_NAME.fullmatch(name):
        raise InputError(f"{name[:80]!r} is not a user name: use up to 64 letters, digits and .@-_")
    if any(user.name == name and user.revoked_ns is None for user in users(connection)):
        raise InputError(f"user {name} exists: choose another name, or `user revoke` it first")
    user, token = User(name, role, now_ns), new_secret()
    upsert(connection, schema.users, [user._asdict() | {"secret_hash": hash_secret(token)}])
    events.note(connection, by, "user added", "", now_ns, name=name, role=role)
    return user, token


def device_with(connection: Connection, username: str, password: str) -> Device | None:
    row = connection.execute(_DEVICE, {"username": username}).first()
    if row and hmac.compare_digest(row.secret_hash, hash_secret(password)) and not row.revoked_ns:
        return Device(row.username, row.patient, row.label, row.added_ns)
    return None


def uploader_with(connection: Connection, header: str) -> Device | None:
    """The device whose password has this `api_secret_header`, in either letter case."""
    row = connection.execute(_UPLOADER, {"secret_hash": hash_secret(header.lower())}).first()
    if row and not row.revoked_ns:
        return Device(row.username, row.patient, row.label, row.added_ns)
    return None


def user_with(connection: Connection, token: str) -> User | None:
    row = connection.execute(_USER, {"secret_hash": hash_secret(token)}).first()
    return User(row.name, row.role, row.added_ns) if row and not row.revoked_ns else None


def devices(connection: Connection, *, revoked: bool = False) -> list[Device]:
    """Every device, or only the revoked."""
    table = schema.devices
    query = select(*table.c[Device._fields]).order_by(table.c.patient, table.c.added_ns)
    if revoked:
        query = query.where(table.c.revoked_ns > 0)
    return [Device(*row) for row in connection.execute(query)]


def users(connection: Connection) -> list[User]:
    query = select(*schema.users.c[User._fields]).order_by(schema.users.c.name)
    return [User(*row) for row in connection.execute(query)]


def live_hashes(connection: Connection) -> set[bytes]:
    """The hash of every password and token that logs in."""
    live = schema.devices.c.revoked_ns.is_(None)
    own = uploader_secrets.c.username == schema.devices.c.username
    query = union_all(
        select(schema.devices.c.secret_hash).where(live),
        select(uploader_secrets.c.secret_hash).where(own, live),
        select(schema.users.c.secret_hash).where(schema.users.c.revoked_ns.is_(None)),
    )
    return set(connection.scalars(query))


def revoke_device(connection: Connection, username: str, now_ns: int, *, by: str = DAEMON) -> None:
    """Its keys go with it."""
    _revoke(connection, schema.devices, "device", username, now_ns)
    patient = connection.execute(_DEVICE, {"username": username}).one().patient
    events.note(connection, by, "device revoked", patient, now_ns, device=username)
    pairings.shut_out(connection, by, username, now_ns)


def revoke_user(connection: Connection, name: str, now_ns: int, *, by: str = DAEMON) -> None:
    _revoke(connection, schema.users, "user", name, now_ns)
    events.note(connection, by, "user revoked", "", now_ns, name=name)


def _revoke(connection: Connection, table: Table, what: str, name: str, now_ns: int) -> None:
    named = table.primary_key.columns[0] == name
    if not connection.execute(update(table).where(named).values(revoked_ns=now_ns)).rowcount:
        raise InputError(f"there is no {what} {name[:80]!r}: `vitalward {what} list` names them")
