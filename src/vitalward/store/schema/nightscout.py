"""Nightscout's treatments, and how far each source has been read."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Table, Text

from vitalward.store.schema.columns import Json, metadata

# A treatment is `waiting` until the record has heard of its last change. Once it has been
# `counted`, the record may hold it at `time_ns`.
treatments = Table(
    "nightscout_treatments",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("time_ns", BigInteger, nullable=False),
    Column("document", Json, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("waiting", Boolean, nullable=False),
    Column("counted", Boolean, nullable=False),
    Index("nightscout_treatments_by_time", "patient", "time_ns"),
    Index("nightscout_treatments_waiting", "waiting", "patient", "time_ns"),
)

doses = Table(
    "nightscout_doses",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("time_ns", BigInteger, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("amount", Double, nullable=False),
    sqlite_with_rowid=False,
)

cursors = Table(
    "nightscout_cursors",
    metadata,
    Column("patient", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("time_ns", BigInteger, nullable=False),
)
