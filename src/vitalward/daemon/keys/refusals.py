"""Alerts for frames that a key refuses. Each stream has at most one episode of each kind."""

from collections.abc import Iterable

from vitalward.monitors.alerts import Alert, signal_alert
from vitalward.security.sealing import EXPLANATIONS, Cause
from vitalward.signals.times import MINUTE, SECOND

# Longer than two readings of a CGM, so that a sender who keeps on has one alert.
QUIET_NS = 15 * MINUTE

_UNSEALED, _REFUSED = "UnsealedFrames", "SealedFramesRefused"


class Refusals:
    def __init__(self, active: Iterable[Alert], now_ns: int) -> None:
        self._open: dict[tuple[str, str, str], tuple[Alert, int]] = {}
        self.reread(active, now_ns)
        self._raised: list[Alert] = []
        self._look_ns = 0

    def reread(self, active: Iterable[Alert], now_ns: int) -> None:
        """Go on from the stored alerts."""
        own = {
            (a.patient, a.signals[0], a.rule): a for a in active if a.rule in (_UNSEALED, _REFUSED)
        }
        self._open = {key: self._open.get(key, (alert, now_ns)) for key, alert in own.items()}

    def note(self, patient: str, signal: str, cause: Cause, now_ns: int) -> None:
        rule = _UNSEALED if cause == "unsealed" else _REFUSED
        if known := self._open.get((patient, signal, rule)):
            alert = known[0]
        else:
            alert = signal_alert(
                patient,
                signal,
                rule,
                kind="integrity",
                onset_ns=now_ns,
                raised_ns=now_ns,
                summary=f"Some {signal} data is refused and not monitored: {EXPLANATIONS[cause]}",
                evidence={"cause": cause},
            )
            self._raised.append(alert)
        self._open[patient, signal, rule] = alert, now_ns

    def take(self, now_ns: int) -> list[Alert]:
        """The alerts that began or ended since the last call."""
        changes, self._raised = self._raised, []
        if self._open and abs(now_ns - self._look_ns) >= SECOND:
            self._look_ns = now_ns
            quiet = [key for key, (_, at_ns) in self._open.items() if now_ns - at_ns >= QUIET_NS]
            changes += [self._open.pop(key)[0].resolved_at(now_ns) for key in quiet]
        return changes

    def forget(self, ended: Iterable[Alert]) -> None:
        """These were ended by hand, so the next refusal is news."""
        for alert in ended:
            if alert.signals:
                self._open.pop((alert.patient, alert.signals[0], alert.rule), None)
