"""What has gone to the health record, and what has yet to."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from vitalward.store.schema.columns import Json, key, metadata, required, serial

# Every verdict of the model before `settled_ns` is committed and, but for backfill, final.
settled = Table(
    "settled",
    metadata,
    key("patient"),
    key("model"),
    required("settled_ns", BigInteger),
    sqlite_with_rowid=False,
)

# Time in which to look for samples to send, in the frames that start from `start_ns` on. Each
# vetted signal has one range that ends at FOREVER, and has been searched up to `seen_ns`.
unsent = Table(
    "unsent",
    metadata,
    serial(),
    *(required(name) for name in ("patient", "signal")),
    *(required(name, BigInteger) for name in ("start_ns", "end_ns", "seen_ns")),
    Index("unsent_by_signal", "patient", "signal"),
    sqlite_autoincrement=True,
)

# Each Observation ever cut, by the keys of its samples (see `parcels`). No sample is cut twice.
ledger = Table(
    "ledger",
    metadata,
    *(key(name) for name in ("patient", "signal")),
    key("first", BigInteger),
    required("stop", BigInteger),
    sqlite_with_rowid=False,
)

# Those that the server has not confirmed. They are written before they are sent, so that a retry
# sends the same samples under the same id. Once refused, one has a `retry_ns` and goes alone.
unconfirmed = Table(
    "unconfirmed",
    metadata,
    *(key(name) for name in ("patient", "signal")),
    key("first", BigInteger),
    required("label", Json),
    Column("refusal", Text),
    required("retry_ns", BigInteger),
)

# `verdict` is the one that the operator saw.
releases = Table(
    "releases",
    metadata,
    *(required(name) for name in ("patient", "signal", "verdict", "by", "why")),
    *(required(name, BigInteger) for name in ("start_ns", "end_ns", "at_ns")),
    Index("releases_by_signal", "patient", "signal", "end_ns"),
)
