"""Alerts about the daemon itself."""

from collections.abc import Iterable

from msgspec.structs import replace

from vitalward.monitors.alerts import Alert, Priority, alert_id

# No patient's id can start with an underscore.
SYSTEM = "_system"

_PRIORITIES: dict[str, Priority] = {
    "MonitoringStopped": "high",
    "MonitoringImpaired": "high",
    "BrokerUnreachable": "high",
    "DiskLow": "medium",
}


class Conditions:
    """Each condition is one episode, from when it is first set until it is cleared."""

    def __init__(self, active: Iterable[Alert]) -> None:
        self.open: dict[str, Alert] = {a.rule: a for a in active if a.patient == SYSTEM}

    def set(self, rule: str, summary: str | None, now_ns: int) -> list[Alert]:
        """Set a condition, or with None clear it. Returns the alert if that changes it."""
        if (summary is None) == (rule not in self.open):
            return []
        if summary is None:
            ended = self.open.pop(rule)
            return [replace(ended, resolved_ns=max(now_ns, ended.raised_ns))]
        self.open[rule] = Alert(
            id=alert_id(SYSTEM, rule, now_ns),
            patient=SYSTEM,
            rule=rule,
            kind="technical",
            priority=_PRIORITIES[rule],
            signals=(),
            onset_ns=now_ns,
            raised_ns=now_ns,
            resolved_ns=None,
            summary=summary,
            evidence={},
        )
        return [self.open[rule]]
