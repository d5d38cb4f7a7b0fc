"""Which partition a patient is in. Outside a cluster there is one."""

from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Connection, select

from vitalward.store.schema.cluster import cluster

_FNV_OFFSET, _FNV_PRIME = 0x811C9DC5, 0x01000193


@lru_cache(1 << 17)
def partition_of(patient: str, partitions: int) -> int:
    """As NATS's `partition()`: 32-bit FNV-1a of the subject's token, in which a dot is `//`.

    What is about the daemon itself is in partition 0.
    """
    if patient.startswith("_"):
        return 0
    hashed = _FNV_OFFSET
    for byte in patient.replace(".", "//").encode(errors="replace"):
        hashed = (hashed ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return hashed % partitions


def count(connection: Connection) -> int:
    return connection.scalar(select(cluster.c.partitions)) or 1


@dataclass
class Share:
    """The partitions that a process monitors, of `count`. By default it is the whole ward."""

    count: int = 1
    partitions: frozenset[int] = frozenset({0})

    def owns(self, patient: str) -> bool:
        return (partition_of(patient, self.count) if self.count > 1 else 0) in self.partitions

    @property
    def leads(self) -> bool:
        """Whoever has partition 0 also does the jobs that are done once for the ward."""
        return 0 in self.partitions
