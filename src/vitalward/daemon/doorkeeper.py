"""Whom the embedded endpoint lets in, by the accounts in the store, and whom it puts out."""

import asyncio
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.mqtt.endpoint import Endpoint, Identity
from vitalward.store import accounts
from vitalward.store.database import Database
from vitalward.store.schema.access import sessions

REVOCATIONS_EVERY_S = 1.0


def live_hashes(database: Database) -> set[bytes]:
    """Of every secret that is good for a login."""
    with suppress(DBAPIError), database.read() as connection:
        open_sessions = connection.scalars(select(sessions.c.secret_hash))
        return {*open_sessions, *accounts.live_hashes(connection)}
    return set()


def authenticate(database: Database, username: str, password: str) -> Identity | None:
    if "\0" in username:  # which PostgreSQL would not even look up
        return None
    with suppress(DBAPIError), database.read() as connection:
        if device := accounts.device_with(connection, username, password):
            return Identity(device.username, device.patient)
        user = accounts.user_with(connection, password)
        return _identity(user) if user else None
    raise ConnectionError("the store is failing")


async def drop_revoked(database: Database, endpoint: Endpoint) -> None:
    while True:
        await asyncio.sleep(REVOCATIONS_EVERY_S)
        with suppress(DBAPIError), database.read() as connection:
            revoked = {device.username for device in accounts.devices(connection, revoked=True)}
            users = {_identity(u) for u in accounts.users(connection) if not u.revoked_ns}
            endpoint.drop(lambda who: who.name in revoked if who.patient else who not in users)  # noqa: B023


def _identity(user: accounts.User) -> Identity:
    """A name that was revoked and given out again is another identity."""
    return Identity(f"{user.name}/{user.added_ns}")
