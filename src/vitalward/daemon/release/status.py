"""How delivery to the health record stands."""

from dataclasses import dataclass, field
from typing import Any

from vitalward.signals.times import format_time


@dataclass
class Status:
    """`server` is None when none is set. `error` is why it cannot be reached, while it cannot.

    `delivered` counts Observations since the daemon started. `behind_s` is how long the patient
    who has waited longest has had something to send. `refused` lists, for each patient whose
    Observations the server refuses, the `patient`, how many `observations` and the `reason`.
    """

    server: str | None = None
    error: str | None = None
    delivered: int = 0
    delivered_ns: int | None = None
    waiting_patients: int = 0
    behind_s: float = 0.0
    refused: list[dict[str, Any]] = field(default_factory=list)

    @property
    def state(self) -> str:
        """One of `off`, `unreachable`, `refusing` and `delivering`."""
        if self.server is None:
            return "off"
        return "unreachable" if self.error else "refusing" if self.refused else "delivering"

    def as_json(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "server": self.server,
            "error": self.error,
            "delivered": self.delivered,
            "last_delivery": self.delivered_ns and format_time(self.delivered_ns),
            "waiting_patients": self.waiting_patients,
            "behind_s": round(self.behind_s),
            "refused": self.refused,
        }
