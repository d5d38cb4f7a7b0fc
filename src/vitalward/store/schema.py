"""The tables that the batch loop writes. Other modules here add theirs to `metadata`.

Every time is in nanoseconds since 1970 UTC.
"""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    event,
)

# Covers the tables and every encoding inside them. A change needs a new number and a migration.
FORMAT_VERSION = 1

metadata = MetaData()


class Json(TypeDecorator[Any]):
    """JSON as text. PostgreSQL's own type would refuse NaN, and with it the batch."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: object) -> str:
        return json.dumps(value)

    def process_result_value(self, value: str | None, dialect: object) -> Any:
        return None if value is None else json.loads(value)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


store_format = Table("store_format", metadata, _key("version", Integer))

# One row for each batch and partition, in order of arrival.
log = Table(
    "log",
    metadata,
    _key("partition", Integer),
    _key("position", BigInteger),
    _required("received_ns", BigInteger),
    _required("frames", LargeBinary),
)

# The log up to `position` is in the sample tables, and `state` is the pipeline's at that point.
checkpoints = Table(
    "checkpoints",
    metadata,
    _key("patient"),
    _required("position", BigInteger),
    _required("state", LargeBinary),
)

profiles = Table(
    "profiles", metadata, _key("patient"), _key("model"), _required("profile", LargeBinary)
)

streams = Table(
    "streams",
    metadata,
    _key("patient"),
    _key("signal"),
    _required("start_ns", BigInteger),
    _required("end_ns", BigInteger),
    sqlite_with_rowid=False,
)

# A run of waveform frames, as they were sent. `low` and `high` draw an overview without them.
blocks = Table(
    "blocks",
    metadata,
    _serial(),
    _required("patient"),
    _required("signal"),
    _required("start_ns", BigInteger),
    _required("end_ns", BigInteger),
    Column("low", Double),
    Column("high", Double),
    _required("frames", LargeBinary),
    Index("blocks_by_time", "patient", "signal", "start_ns"),
)


@event.listens_for(log, "after_create")
@event.listens_for(blocks, "after_create")
def _leave_uncompressed(table: Table, connection: Connection, **_: object) -> None:
    """PostgreSQL would spend CPU on frames that are short-lived or compressed already."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"ALTER TABLE {table.name} ALTER frames SET STORAGE EXTERNAL")


readings = Table(
    "readings",
    metadata,
    _key("patient"),
    _key("signal"),
    _key("time_ns", BigInteger),
    Column("value", Double),
    sqlite_with_rowid=False,
)

# Frames that are kept but are not part of the record. `why` is an `aside.Why`.
aside = Table(
    "aside",
    metadata,
    _key("digest", LargeBinary),
    _required("why"),
    _required("patient"),
    _required("signal"),
    _required("end_ns", BigInteger),
    _required("frames", LargeBinary),
    Index("aside_by_time", "why", "end_ns"),
    Index("aside_by_signal", "patient", "signal", "why"),
)

# Stored time that the live pipeline did not see, and that has yet to be judged as history.
backfill = Table(
    "backfill",
    metadata,
    _serial(),
    _required("patient"),
    _required("signal"),
    _required("start_ns", BigInteger),
    _required("end_ns", BigInteger),
    Index("backfill_by_patient", "patient"),
    sqlite_autoincrement=True,
)

# A verdict holds until the signal's next.
verdicts = Table(
    "verdicts",
    metadata,
    _key("patient"),
    _key("signal"),
    _key("start_ns", BigInteger),
    _required("verdict"),
    _required("reason"),
    _required("checks", Json),
    _required("evidence", Json),
)

# `episode` is the id that the pipeline now has for the alert. It differs from `id` once backfill
# has moved the onset; `id` stays, because people and receivers already know the alert by it.
alerts = Table(
    "alerts",
    metadata,
    _key("id"),
    _required("episode"),
    _required("patient"),
    _required("rule"),
    _required("kind"),
    _required("priority"),
    _required("signals", Json),
    _required("onset_ns", BigInteger),
    _required("raised_ns", BigInteger),
    Column("resolved_ns", BigInteger),
    _required("summary"),
    _required("evidence", Json),
    _required("recorded_ns", BigInteger),
    _required("history", Boolean),
    _required("withdrawn", Boolean),
    Index("alerts_by_patient", "patient", "resolved_ns"),
    Index("alerts_by_resolution", "resolved_ns"),
    Index("alerts_by_time", "raised_ns"),
)

outbox = Table(
    "outbox",
    metadata,
    _serial(),
    _required("channel"),
    _required("patient"),
    _required("notice", Json),
    _required("queued_ns", BigInteger),
    Index("outbox_by_channel", "channel", "id"),
    sqlite_autoincrement=True,
)

devices = Table(
    "devices",
    metadata,
    _key("username"),
    _required("patient"),
    _required("label"),
    _required("secret_hash", LargeBinary),
    _required("added_ns", BigInteger),
    Column("revoked_ns", BigInteger),
    Index("devices_by_revocation", "revoked_ns"),
)

users = Table(
    "users",
    metadata,
    _key("name"),
    _required("role"),
    Column("secret_hash", LargeBinary, nullable=False, unique=True),
    _required("added_ns", BigInteger),
    Column("revoked_ns", BigInteger),
)
