"""The tables that the batch loop writes: samples, checkpoints, verdicts and alerts."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    event,
)

from vitalward.store.schema.columns import Json, key, metadata, required, serial

store_format = Table("store_format", metadata, key("version", Integer))

# One row for each batch and partition, in order of arrival.
log = Table(
    "log",
    metadata,
    key("partition", Integer),
    key("position", BigInteger),
    required("received_ns", BigInteger),
    required("frames", LargeBinary),
)

# The log up to `position` is in the sample tables, and `state` is the pipeline's at that point.
checkpoints = Table(
    "checkpoints",
    metadata,
    key("patient"),
    required("position", BigInteger),
    required("state", LargeBinary),
)

profiles = Table(
    "profiles", metadata, key("patient"), key("model"), required("profile", LargeBinary)
)

streams = Table(
    "streams",
    metadata,
    key("patient"),
    key("signal"),
    required("start_ns", BigInteger),
    required("end_ns", BigInteger),
    sqlite_with_rowid=False,
)

# A run of waveform frames, as they were sent. `low` and `high` draw an overview without them.
blocks = Table(
    "blocks",
    metadata,
    serial(),
    required("patient"),
    required("signal"),
    required("start_ns", BigInteger),
    required("end_ns", BigInteger),
    Column("low", Double),
    Column("high", Double),
    required("frames", LargeBinary),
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
    key("patient"),
    key("signal"),
    key("time_ns", BigInteger),
    Column("value", Double),
    sqlite_with_rowid=False,
)

# Frames that are kept but are not part of the record. `why` is an `aside.Why`.
aside = Table(
    "aside",
    metadata,
    key("digest", LargeBinary),
    required("why"),
    required("patient"),
    required("signal"),
    required("end_ns", BigInteger),
    required("frames", LargeBinary),
    Index("aside_by_time", "why", "end_ns"),
    Index("aside_by_signal", "patient", "signal", "why"),
)

# Stored time that the live pipeline did not see, and that has yet to be judged as history.
backfill = Table(
    "backfill",
    metadata,
    serial(),
    required("patient"),
    required("signal"),
    required("start_ns", BigInteger),
    required("end_ns", BigInteger),
    Index("backfill_by_patient", "patient"),
    sqlite_autoincrement=True,
)

# A verdict holds until the signal's next.
verdicts = Table(
    "verdicts",
    metadata,
    key("patient"),
    key("signal"),
    key("start_ns", BigInteger),
    required("verdict"),
    required("reason"),
    required("checks", Json),
    required("evidence", Json),
)

# `episode` is the id that the pipeline now has for the alert. It differs from `id` once backfill
# has moved the onset; `id` stays, because people and receivers already know the alert by it.
alerts = Table(
    "alerts",
    metadata,
    key("id"),
    required("episode"),
    required("patient"),
    required("rule"),
    required("kind"),
    required("priority"),
    required("signals", Json),
    required("onset_ns", BigInteger),
    required("raised_ns", BigInteger),
    Column("resolved_ns", BigInteger),
    required("summary"),
    required("evidence", Json),
    required("recorded_ns", BigInteger),
    required("history", Boolean),
    required("withdrawn", Boolean),
    Index("alerts_by_patient", "patient", "resolved_ns"),
    Index("alerts_by_patient_and_time", "patient", "raised_ns"),
    Index("alerts_by_resolution", "resolved_ns"),
    Index("alerts_by_time", "raised_ns"),
)
