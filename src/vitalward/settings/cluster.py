"""The settings that make a daemon one of a cluster's workers. docs/cluster.md describes them."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from vitalward.errors import InputError
from vitalward.signals.times import SECOND, parse_duration

LEASE_S = 5.0


class Cluster(Struct):
    partitions: Annotated[int, Meta(ge=2, le=256)] = 16
    other_nodes: list[str] = []
    advertise: str | None = None
    ca_file: Path | None = None
    lease: str = f"{LEASE_S:.0f}s"
    ack_wait: str = "3s"

    def seconds(self, key: str) -> float:
        """Of `lease` or `ack_wait`."""
        least_s = 2 if key == "lease" else 1
        if not least_s <= (span_s := parse_duration(getattr(self, key)) / SECOND) <= 600:
            raise InputError(f"{key} is from {least_s}s to 10min; give a time in that range")
        return span_s
