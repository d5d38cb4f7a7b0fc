"""The audit chain, and the events that wait to join it."""

from sqlalchemy import BigInteger, Column, LargeBinary, Table

from vitalward.store.schema.columns import Json, key, metadata, required, serial

# `action` is the id of the action that an entry is for. It only says where to go on.
entries = Table(
    "audit",
    metadata,
    key("number", BigInteger),
    *(required(name, LargeBinary) for name in ("digest", "link", "tag")),
    Column("salt", LargeBinary),
    Column("content", LargeBinary),
    Column("action", BigInteger, index=True),
)

checkpoints = Table("audit_checkpoints", metadata, serial(), required("checkpoint", LargeBinary))

events = Table(
    "audit_waiting",
    metadata,
    serial(),
    required("time_ns", BigInteger),
    required("who"),
    required("what"),
    required("patient"),
    required("details", Json),
)

noted_rules = Table("audit_rules", metadata, key("name"), required("digest"))
