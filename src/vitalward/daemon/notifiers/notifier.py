"""What every kind of receiver has in common: routing, failure and status."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vitalward.daemon.conditions import SYSTEM
from vitalward.settings.notifications import Channel
from vitalward.signals.times import FOREVER, format_time
from vitalward.store.alerts import URGENCY
from vitalward.store.handling.cases import LOUD, Case, Change

# A case's JSON, and its `events` since the channel's last notice of it.
Notice = Mapping[str, Any]


class Undelivered(Exception):
    """Its text holds no secret and names no patient. A receiver `rejects` a notice's content."""

    def __init__(self, reason: str, *, rejected: bool = False) -> None:
        super().__init__(reason)
        self.rejected = rejected


def reason(error: Exception) -> str:
    """Any other error's text may hold an address with a secret in it, or a patient's id."""
    return str(error) if isinstance(error, Undelivered) else type(error).__name__


@dataclass
class Status:
    """`error` is why the last failure failed, and stays once `failing_ns` has cleared."""

    name: str
    service: str
    waiting: int = 0
    failing_ns: int | None = None
    error: str | None = None
    delivered_ns: int | None = None
    dropped: int = 0
    dropped_ns: int | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "service": self.service,
            "waiting": self.waiting,
            "failing_since": self.failing_ns and format_time(self.failing_ns),
            "last_error": self.error,
            "last_delivery": self.delivered_ns and format_time(self.delivered_ns),
            "dropped": self.dropped,
        }


class Notifier(ABC):
    """`refresh` is called every `refresh_every_ns`. It and `send` raise `Undelivered`."""

    refresh_every_ns = FOREVER

    def __init__(self, name: str, channel: Channel) -> None:
        self.name, self.channel = name, channel

    def routes(self, case: Case) -> bool:
        """An alert about the daemon concerns every patient. One raised in a snooze waits it out."""
        (alert, marks), channel = case, self.channel
        return (
            marks.calls > 0
            and URGENCY[alert.priority] >= URGENCY[channel.min_priority]
            and (marks.escalated_ns is not None or not channel.escalated_only)
            and (alert.patient == SYSTEM or channel.covers(alert.patient, alert.kind))
        )

    def wants(self, change: Change) -> bool:
        return self.routes(change.case) and not (change.event in LOUD and change.case.snoozed)

    @abstractmethod
    async def send(self, notice: Notice) -> None: ...

    async def refresh(self, on_screen: Mapping[str, Case]) -> None:  # noqa: B027
        """Remind a receiver that forgets."""

    @abstractmethod
    async def close(self) -> None: ...
