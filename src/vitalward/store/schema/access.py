"""Who may publish or sign in, and with which keys."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, Text

from vitalward.store.schema.columns import Json, key, metadata, required, serial

devices = Table(
    "devices",
    metadata,
    key("username"),
    required("patient"),
    required("label"),
    required("secret_hash", LargeBinary),
    required("added_ns", BigInteger),
    Column("revoked_ns", BigInteger),
    Index("devices_by_revocation", "revoked_ns"),
)

users = Table(
    "users",
    metadata,
    key("name"),
    required("role"),
    Column("secret_hash", LargeBinary, nullable=False, unique=True),
    required("added_ns", BigInteger),
    Column("revoked_ns", BigInteger),
)

# A Nightscout uploader sends only the SHA-1 of its password. Whoever has that can log in, so it
# is hashed again like any other secret.
uploader_secrets = Table(
    "uploader_secrets",
    metadata,
    key("secret_hash", LargeBinary),
    required("username"),
)

sessions = Table(
    "sessions",
    metadata,
    key("secret_hash", LargeBinary),
    Column("token_hash", LargeBinary, nullable=False, index=True),
    required("renewed_ns", BigInteger),
)

# `revision` rises with each change of state, so that the daemon can follow the commands.
keys = Table(
    "device_keys",
    metadata,
    key("id", LargeBinary),
    Column("device", Text, nullable=False, index=True),
    Column("patient", Text, nullable=False, index=True),
    required("signals", Json),
    required("method"),
    required("state"),
    required("added_ns", BigInteger),
    Column("used_ns", BigInteger, index=True),
    Column("secret", LargeBinary),
    Column("revision", BigInteger, nullable=False, index=True),
)

replay_records = Table(
    "replay_records", metadata, key("id", LargeBinary), required("record", LargeBinary)
)

# `path` is null for the default, so that a data directory can be moved.
key_files = Table("key_file", metadata, key("fingerprint", LargeBinary), Column("path", Text))

pairings = Table(
    "pairings",
    metadata,
    serial(),
    required("device"),
    Column("patient", Text, nullable=False, index=True),
    required("signals", Json),
    required("method"),
    Column("trusted", Text),
    required("who"),
    required("state"),
    Column("cause", Text),
    required("asked_ns", BigInteger),
    Column("begun_ns", BigInteger),
    Column("ended_ns", BigInteger, index=True),
    Column("code", LargeBinary),
    sqlite_autoincrement=True,
)
