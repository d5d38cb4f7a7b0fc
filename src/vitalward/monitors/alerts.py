"""Alerts: one episode of one rule for one patient."""

import hashlib
from typing import Any, Literal

import msgspec

from vitalward.signals.times import format_time

Kind = Literal["physiological", "predictive", "technical", "integrity"]
Priority = Literal["high", "medium", "low"]

# Raised on a clock rather than by a formula, so no rule file may take these names.
BUILT_IN_ALERTS = (
    *("SignalStale", "ClockAhead", "ClockBehind"),
    *("BeatsUnexplained", "SealedFramesRefused", "UnsealedFrames"),
    *("MonitoringStopped", "MonitoringImpaired", "BrokerUnreachable", "DiskLow"),
    *("DeliveryFailing", "TestNotification", "RecordUnreachable", "RecordRefused", "RecordBehind"),
    "ForecastModelRefused",
)


def alert_id(patient: str, rule: str, onset_ns: int, signal: str = "") -> str:
    """The same episode always has the same id, so redelivery and restart add no second alert."""
    identity = msgspec.json.encode([patient, rule, int(onset_ns), signal])
    return hashlib.sha256(identity).hexdigest()[:24]


class Alert(msgspec.Struct, frozen=True):
    """`signals` are the measured signals behind it, and `evidence` holds only JSON values.

    `onset_ns` is when the condition began and `raised_ns` the time of the last sample needed to
    know it. `resolved_ns` is None while the episode lasts.
    """

    id: str
    patient: str
    rule: str
    kind: Kind
    priority: Priority
    signals: tuple[str, ...]
    onset_ns: int
    raised_ns: int
    resolved_ns: int | None
    summary: str
    evidence: dict[str, Any]

    def resolved_at(self, time_ns: int) -> "Alert":
        return msgspec.structs.replace(self, resolved_ns=max(time_ns, self.raised_ns))

    def as_json(self) -> dict[str, Any]:
        """The form that `replay`, MQTT and the HTTP API give."""
        return {
            "type": "alert",
            "id": self.id,
            "patient": self.patient,
            "rule": self.rule,
            "kind": self.kind,
            "priority": self.priority,
            "signals": list(self.signals),
            "onset": format_time(self.onset_ns),
            "raised": format_time(self.raised_ns),
            "resolved": None if self.resolved_ns is None else format_time(self.resolved_ns),
            "summary": self.summary,
            "evidence": self.evidence,
        }


def signal_alert(
    patient: str,
    signal: str,
    rule: str,
    *,
    onset_ns: int,
    raised_ns: int,
    summary: str,
    evidence: dict[str, Any],
    kind: Kind = "technical",
) -> Alert:
    """A built-in alert about one signal, which may have an episode of its own for each."""
    return Alert(
        id=alert_id(patient, rule, onset_ns, signal),
        patient=patient,
        rule=rule,
        kind=kind,
        priority="medium",
        signals=(signal,),
        onset_ns=onset_ns,
        raised_ns=raised_ns,
        resolved_ns=None,
        summary=summary,
        evidence=evidence,
    )
