"""Every table of the store, a module a subject. Every time is in nanoseconds since 1970 UTC."""

from vitalward.store.schema import access, audit, cluster, handling, nightscout, packets, release
from vitalward.store.schema.access import devices, users
from vitalward.store.schema.columns import metadata
from vitalward.store.schema.handling import outbox
from vitalward.store.schema.monitoring import (
    alerts,
    aside,
    backfill,
    blocks,
    checkpoints,
    log,
    profiles,
    readings,
    store_format,
    streams,
    verdicts,
)

__all__ = [
    "FORMAT_VERSION",
    "access",
    "alerts",
    "aside",
    "audit",
    "backfill",
    "blocks",
    "checkpoints",
    "cluster",
    "devices",
    "handling",
    "log",
    "metadata",
    "nightscout",
    "outbox",
    "packets",
    "profiles",
    "readings",
    "release",
    "store_format",
    "streams",
    "users",
    "verdicts",
]

# Covers the tables and every encoding inside them. A change needs a new number and a migration.
FORMAT_VERSION = 1
