"""What has gone to the health record, and what has yet to."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from vitalward.store.schema.columns import Json, metadata

# Every verdict of the model before `settled_ns` is committed and, but for backfill, final.
settled = Table(
    "settled",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("settled_ns", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Time in which to look for samples to send, in the frames that start from `start_ns` on. Each
# vetted signal has one range that ends at FOREVER, and has been searched up to `seen_ns`.
unsent = Table(
    "unsent",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("patient", "signal")),
    *(Column(name, BigInteger, nullable=False) for name in ("start_ns", "end_ns", "seen_ns")),
    Index("unsent_by_signal", "patient", "signal"),
    sqlite_autoincrement=True,
)

# Each Observation ever cut, by the keys of its samples (see `parcels`). No sample is cut twice.
ledger = Table(
    "ledger",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("patient", "signal")),
    Column("first", BigInteger, primary_key=True, autoincrement=False),
    Column("stop", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Those that the server has not confirmed. They are written before they are sent, so that a retry
# sends the same samples under the same id. Once refused, one has a `retry_ns` and goes alone.
unconfirmed = Table(
    "unconfirmed",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("patient", "signal")),
    Column("first", BigInteger, primary_key=True, autoincrement=False),
    Column("label", Json, nullable=False),
    Column("refusal", Text),
    Column("retry_ns", BigInteger, nullable=False),
)

# `verdict` is the one that the operator saw.
releases = Table(
    "releases",
    metadata,
    *(Column(name, Text, nullable=False) for name in ("patient", "signal", "verdict", "by", "why")),
    *(Column(name, BigInteger, nullable=False) for name in ("start_ns", "end_ns", "at_ns")),
    Index("releases_by_signal", "patient", "signal", "end_ns"),
)
