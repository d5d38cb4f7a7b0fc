"""Browsers' logins. Each hangs on the token that opened it, so revoking the user ends it."""

from collections.abc import Collection

from sqlalchemy import (
    Connection,
    LargeBinary,
    bindparam,
    delete,
    select,
    update,
)

from vitalward.signals.times import DAY
from vitalward.store.accounts import User, hash_secret, new_secret
from vitalward.store.database import append
from vitalward.store.schema import users
from vitalward.store.schema.access import sessions

# A page renews its session while it is open, so a central station is never logged out at night.
IDLE_NS = 14 * DAY
MOST_PER_USER = 200


_LIVE = sessions.join(
    users, (users.c.secret_hash == sessions.c.token_hash) & users.c.revoked_ns.is_(None)
)
_USER = (
    select(users.c.name, users.c.role, users.c.added_ns)
    .select_from(_LIVE)
    .where(sessions.c.secret_hash == bindparam("hash"), sessions.c.renewed_ns > bindparam("since"))
)
_HASHES = bindparam("hashes", type_=LargeBinary, expanding=True)
_STANDING = (
    select(sessions.c.secret_hash)
    .select_from(_LIVE)
    .where(sessions.c.secret_hash.in_(_HASHES))
    .union(
        select(users.c.secret_hash).where(
            users.c.secret_hash.in_(_HASHES), users.c.revoked_ns.is_(None)
        )
    )
)


def begin(connection: Connection, token: str, now_ns: int) -> str:
    """The secret of a new session. Past MOST_PER_USER, the user's idlest one ends."""
    secret, token_hash = new_secret(), hash_secret(token)
    surplus = select(sessions.c.secret_hash).where(sessions.c.token_hash == token_hash)
    surplus = surplus.order_by(sessions.c.renewed_ns.desc()).offset(MOST_PER_USER - 1)
    expired = sessions.c.renewed_ns <= now_ns - IDLE_NS
    connection.execute(delete(sessions).where(expired | sessions.c.secret_hash.in_(surplus)))
    row = {"secret_hash": hash_secret(secret), "token_hash": token_hash, "renewed_ns": now_ns}
    append(connection, sessions, [row])
    return secret


def user_of(connection: Connection, secret: str, now_ns: int) -> User | None:
    row = connection.execute(
        _USER, {"hash": hash_secret(secret), "since": now_ns - IDLE_NS}
    ).first()
    return User(*row) if row else None


def renew(connection: Connection, secret: str, now_ns: int) -> None:
    own = sessions.c.secret_hash == hash_secret(secret)
    connection.execute(update(sessions).where(own).values(renewed_ns=now_ns))


def end(connection: Connection, secret: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.secret_hash == hash_secret(secret)))


def standing(connection: Connection, hashes: Collection[bytes]) -> set[bytes]:
    """Which of these hashes, of sessions or of tokens, have been neither ended nor revoked."""
    return set(connection.scalars(_STANDING, {"hashes": list(hashes)}))
