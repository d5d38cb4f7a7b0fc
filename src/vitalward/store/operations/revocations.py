"""What was taken away after a backup, and so must not come back with it."""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select, union
from sqlalchemy.exc import DBAPIError

from vitalward.errors import InputError
from vitalward.store import accounts, keys, schema
from vitalward.store.database import Database, cause
from vitalward.store.schema.audit import entries

_WITHOUT = "name the store that was backed up, or restore without --replaced"


class Standing(NamedTuple):
    """A store's logins, by their hashes, its live keys and its patients."""

    hashes: set[bytes]
    key_ids: set[bytes]
    patients: set[str]

    @classmethod
    def read(cls, connection: Connection) -> "Standing":
        named = union(select(schema.devices.c.patient), select(schema.streams.c.patient))
        key_ids = {key.id for key in keys.live(connection)}
        return cls(accounts.live_hashes(connection), key_ids, set(connection.scalars(named)))


def standing_in(replaced: Path, backup: Connection) -> Standing:
    """What it lacks counts as revoked or erased, so it must continue the backup's audit chain."""
    head = backup.execute(select(entries).order_by(entries.c.number.desc()).limit(1)).first()
    try:
        with Database(replaced) as database, database.read() as connection:
            links = select(entries.c.link)
            if head and connection.scalar(links.filter_by(number=head.number)) != head.link:
                raise InputError(
                    f"{replaced}: is another store, or older than the backup; {_WITHOUT}"
                )
            return Standing.read(connection)
    except DBAPIError as error:
        raise InputError(f"{replaced}: {cause(error)}; {_WITHOUT}") from None


class Repeated(NamedTuple):
    """`revoked` names each device, user and key. The `erased` are only named."""

    revoked: list[str]
    erased: list[str]


def repeat(connection: Connection, later: Standing, who: str, now_ns: int) -> Repeated:
    """Revoke whatever works in this store and no longer did in a `later` one."""
    revoked = []
    for key in keys.live(connection):
        if key.id not in later.key_ids:
            keys.revoke(connection, who, now_ns, schema.access.keys.c.id == key.id)
            revoked.append(f"key {key.id.hex()}")
    for what, table, revoke in (
        ("device", schema.devices, accounts.revoke_device),
        ("user", schema.users, accounts.revoke_user),
    ):
        [name] = table.primary_key
        live = select(name, table.c.secret_hash).filter_by(revoked_ns=None).order_by(name)
        for row in connection.execute(live).all():
            if row.secret_hash not in later.hashes:
                revoke(connection, row[0], now_ns, by=who)
                revoked.append(f"{what} {row[0]}")
    return Repeated(revoked, sorted(Standing.read(connection).patients - later.patients))
