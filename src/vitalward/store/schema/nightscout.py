"""Nightscout's treatments, and how far each source has been read."""

from sqlalchemy import BigInteger, Boolean, Double, Index, Table

from vitalward.store.schema.columns import Json, key, metadata, required

# A treatment is `waiting` until the record has heard of its last change. Once it has been
# `counted`, the record may hold it at `time_ns`.
treatments = Table(
    "nightscout_treatments",
    metadata,
    key("patient"),
    key("id"),
    required("time_ns", BigInteger),
    required("document", Json),
    required("deleted", Boolean),
    required("waiting", Boolean),
    required("counted", Boolean),
    Index("nightscout_treatments_by_time", "patient", "time_ns"),
    Index("nightscout_treatments_waiting", "waiting", "patient", "time_ns"),
)

doses = Table(
    "nightscout_doses",
    metadata,
    key("patient"),
    key("time_ns", BigInteger),
    key("signal"),
    required("amount", Double),
    sqlite_with_rowid=False,
)

cursors = Table(
    "nightscout_cursors",
    metadata,
    key("patient"),
    key("source"),
    required("time_ns", BigInteger),
)
