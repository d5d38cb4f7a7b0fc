"""Alerts about the daemon itself."""

from collections.abc import Iterable

from msgspec.structs import replace

from vitalward.monitors.alerts import Alert, Priority, alert_id

# No patient's id can start with an underscore.
SYSTEM = "_system"

PRIORITIES: dict[str, Priority] = {
    "MonitoringStopped": "high",
    "MonitoringImpaired": "high",
    "BrokerUnreachable": "high",
    "DeliveryFailing": "high",
    "DiskLow": "medium",
    "ForecastModelRefused": "medium",
}
# DiskLow is raised with this many reserves left.
DISK_WARNING = 4
_MB = 2**20


class Conditions:
    """Each condition is one episode, from when it is first set until it is cleared.

    In a cluster they are one `worker`'s, and name it.
    """

    def __init__(self, active: Iterable[Alert], worker: str | None = None) -> None:
        self._worker = worker
        self.open: dict[str, Alert] = {
            a.rule: a for a in active if a.patient == SYSTEM and a.evidence.get("worker") == worker
        }

    def set(self, rule: str, summary: str | None, now_ns: int) -> list[Alert]:
        """Set a condition, or with None clear it. Returns the alert if that changes it."""
        if (summary is None) == (rule not in self.open):
            return []
        if summary is None:
            ended = self.open.pop(rule)
            return [replace(ended, resolved_ns=max(now_ns, ended.raised_ns))]
        return [self._raise(rule, summary, now_ns)]

    def _raise(self, rule: str, summary: str, now_ns: int, **evidence: object) -> Alert:
        if self._worker:
            summary, evidence["worker"] = f"{summary} (worker {self._worker})", self._worker
        alert = system_alert(rule, PRIORITIES[rule], summary, now_ns)
        self.open[rule] = replace(alert, evidence=evidence)
        return self.open[rule]

    def of_disk(self, free_bytes: float, reserve_mb: int) -> dict[str, str | None]:
        """What to set. Each limit is a tenth higher on the way back, so that neither flaps."""
        low, spent = (
            free_bytes < reserves * reserve_mb * _MB * (1.1 if rule in self.open else 1)
            for rule, reserves in (("DiskLow", DISK_WARNING), ("MonitoringStopped", 1))
        )
        left = f"{free_bytes // _MB} MB of disk is left"
        warning = f"{left}, and monitoring stops at {reserve_mb} MB: free some space"
        return {
            "DiskLow": warning if low else None,
            "MonitoringStopped": f"Monitoring stopped: only {left}" if spent else None,
        }

    def set_failing(self, channels: list[str], now_ns: int) -> list[Alert]:
        """A further channel that fails starts a new episode, since it must be heard of too."""
        rule, changes = "DeliveryFailing", []
        if not channels:
            return self.set(rule, None, now_ns)
        if rule in self.open:
            if set(channels) <= set(self.open[rule].evidence["channels"]):
                return []
            changes = self.set(rule, None, now_ns)
        summary = f"Notifications are not getting through: {', '.join(channels)}"
        return [*changes, self._raise(rule, summary, now_ns, channels=channels)]


def system_alert(rule: str, priority: Priority, summary: str, now_ns: int) -> Alert:
    return Alert(
        id=alert_id(SYSTEM, rule, now_ns),
        patient=SYSTEM,
        rule=rule,
        kind="technical",
        priority=priority,
        signals=(),
        onset_ns=now_ns,
        raised_ns=now_ns,
        resolved_ns=None,
        summary=summary,
        evidence={},
    )
