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
    "DeliveryFailing": "high",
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
        self.open[rule] = system_alert(rule, _PRIORITIES[rule], summary, now_ns)
        return [self.open[rule]]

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
        alert = system_alert(rule, _PRIORITIES[rule], summary, now_ns)
        self.open[rule] = replace(alert, evidence={"channels": channels})
        return [*changes, self.open[rule]]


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
