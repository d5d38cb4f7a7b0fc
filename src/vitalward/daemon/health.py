"""Looks at the daemon's own parts before each batch, and sets their conditions."""

import math
import time
from collections.abc import Callable, Sequence

from vitalward.daemon.conditions import Conditions
from vitalward.daemon.delivery import Delivery
from vitalward.daemon.journal import Journal
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.storage import Storage
from vitalward.monitors.alerts import Alert
from vitalward.settings import Settings

BROKER_AWAY = "Monitoring stopped: the broker is away"
BROKER_PATIENCE_S = 10.0
IMPAIRED_FOR_S = 60.0


class Health:
    """`report` is given each alert that opens or ends, to have it committed."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        storage: Storage,
        transport: Transport,
        delivery: Delivery,
        metrics: Metrics,
        conditions: Conditions,
        report: Callable[[Sequence[Alert]], None],
    ) -> None:
        self._settings, self._pipeline, self._share = settings, journal.pipeline, journal.share
        self._storage, self._transport, self._delivery = storage, transport, delivery
        self._metrics, self._conditions, self._report = metrics, conditions, report
        was_away = "BrokerUnreachable" in conditions.open
        self._connected_s = -math.inf if was_away else time.monotonic()
        self._failed: tuple[str, float] | None = None

    @property
    def stopped(self) -> Alert | None:
        return self._conditions.open.get("MonitoringStopped")

    def check(self) -> bool:
        """Whether there is room to go on."""
        clock_s, free = time.monotonic(), self._storage.free_bytes()
        self._metrics.disk_free.set(free)
        # PostgreSQL's disk cannot be seen from here. When it is full, a write fails.
        room = math.inf if self._storage.database.server else free
        disk = self._conditions.of_disk(room, self._settings.disk_reserve_mb)
        for rule, summary in disk.items():
            self.set(rule, summary)
        if self._transport.connected:
            self._connected_s = clock_s
        if self._failed and clock_s > self._failed[1]:
            self._failed = None
        away = clock_s - self._connected_s > BROKER_PATIENCE_S
        self.set("BrokerUnreachable", BROKER_AWAY if away else None)
        self.set("MonitoringImpaired", self._failed and f"{self._failed[0]} fails: see the log")
        self.set("ForecastModelRefused", self._pipeline.policy.forecast_refusal or None)
        failing = self._delivery.failing() if self._share.leads else []
        self._report(self._conditions.set_failing(failing, time.time_ns()))
        return not disk["MonitoringStopped"]

    def set(self, rule: str, summary: str | None) -> list[Alert]:
        """Returns what it has reported."""
        changes = self._conditions.set(rule, summary, time.time_ns())
        self._report(changes)
        if changes and rule == "MonitoringStopped":
            self._transport.announce(summary.lower() if summary else "monitoring resumed")
        if changes and not summary and rule in ("MonitoringStopped", "BrokerUnreachable"):
            self._pipeline.awake_ns = time.time_ns()
        return changes

    def impair(self, part: str, *, lasting: bool = False) -> None:
        """Raise MonitoringImpaired for a failure that the rest of the monitoring survives."""
        self._metrics.failures.labels(part).inc()
        until_s = math.inf if lasting else time.monotonic() + IMPAIRED_FOR_S
        if not self._failed or until_s > self._failed[1]:
            self._failed = part, until_s
