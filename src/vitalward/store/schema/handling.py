"""What people do about alarms and patients, and the notices that wait to reach them."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text

from vitalward.store.schema.columns import Json, key, metadata, required, serial

outbox = Table(
    "outbox",
    metadata,
    serial(),
    required("channel"),
    required("patient"),
    required("notice", Json),
    required("queued_ns", BigInteger),
    Index("outbox_by_channel", "channel", "id"),
    sqlite_autoincrement=True,
)


# A notice that is replaced gets a new id, so the delivery of the old one does not remove it.
pending = Table(
    "pending",
    metadata,
    serial(),
    required("channel"),
    required("alert"),
    required("urgency", Integer),
    required("failures", Integer),
    required("strikes", Integer),
    Column("failing_ns", BigInteger),
    required("tried_ns", BigInteger),
    required("due_ns", BigInteger),
    required("notice", Json),
    Index("pending_by_alert", "alert", "channel", unique=True),
    Index("pending_by_urgency", "channel", "urgency", "id"),
    Index("pending_by_failure", "channel", "failing_ns"),
    sqlite_autoincrement=True,
)

requests = Table(
    "erasures",
    metadata,
    key("patient"),
    required("who"),
    required("note"),
)

actions = Table(
    "actions",
    metadata,
    serial(),
    required("time_ns", BigInteger),
    required("who"),
    required("action"),
    required("patient"),
    required("details", Json),
    Index("actions_by_patient", "patient", "id"),
    sqlite_autoincrement=True,
)

# For each partition, the last action whose effect on the pipeline is in the checkpoints.
actions_followed = Table(
    "actions_followed", metadata, key("partition", Integer), required("action", BigInteger)
)

ward_terms = Table("terms", metadata, key("name"), required("terms", LargeBinary))

patient_care = Table(
    "care",
    metadata,
    key("patient"),
    required("state"),
    required("since_ns", BigInteger),
    Column("until_ns", BigInteger),
    required("who"),
    required("note"),
    required("limits", Json),
)

alert_marks = Table(
    "marks",
    metadata,
    key("id"),
    required("patient"),
    required("priority"),
    required("ended", Boolean),
    required("latched", Boolean),
    required("since_ns", BigInteger),
    required("calls", Integer),
    Column("snoozed_until_ns", BigInteger),
    Column("escalated_ns", BigInteger),
    Column("reminded_ns", BigInteger),
    Column("acknowledged_ns", BigInteger),
    Column("acknowledged_by", Text),
    required("note"),
    Index("marks_by_latch", "latched", "patient"),
)

rule_snoozes = Table(
    "snoozes",
    metadata,
    key("patient"),
    key("rule"),
    required("priority"),
    required("until_ns", BigInteger),
    required("who"),
    required("note"),
)
