"""One patient's report for a period, from a recording. `stored_report` gives it from the store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from typing import Any

import numpy as np

from vitalward.errors import InputError
from vitalward.models.rhythm import Rhythm
from vitalward.models.verdicts import Verdict
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.replay import replay
from vitalward.pipeline.spans import Span
from vitalward.pipeline.vetting import VETTED
from vitalward.reports.glucose_metrics import Trace, glucose_metrics, glucose_trace, rounded
from vitalward.reports.heart_metrics import HeartMetrics
from vitalward.settings import Policy
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.overlaps import JITTER_NS, clip
from vitalward.signals.times import FOREVER, NEVER, SECOND, format_time

FORMAT_VERSION = 1
REPORTED = tuple(signal for signals in VETTED.values() for signal in signals)


@dataclass(frozen=True)
class Scope:
    """The period that is asked for, and the zone and glucose unit to show it in."""

    start_ns: int = NEVER
    end_ns: int = FOREVER
    zone: tzinfo = UTC
    unit: str = "mg/dL"


@dataclass(frozen=True)
class Report:
    """`glucose`, `ecg` and `vetting` hold only JSON values. docs/reports.md names their keys."""

    patient: str
    start_ns: int
    end_ns: int
    zone: tzinfo
    trace: Trace | None
    glucose: dict[str, Any]
    ecg: dict[str, Any]
    vetting: dict[str, dict[str, Any]]
    alerts: Sequence[Alert]
    failures: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "patient": self.patient,
            "start": format_time(self.start_ns),
            "end": format_time(self.end_ns),
            "timezone": str(self.zone),
            **self.glucose,
            **({"ecg": self.ecg} if self.ecg else {}),
            "vetting": self.vetting,
            "alerts": [alert.as_json() for alert in self.alerts],
            **({"failures": self.failures} if self.failures else {}),
        }


class Tally:
    """Call `feed` with each slice of a patient's data, which lies in `extent_ns`, then `finish`."""

    def __init__(self, patient: str, extent_ns: tuple[int, int], scope: Scope) -> None:
        self._patient, self._scope = patient, scope
        self._extent_ns = max(extent_ns[0], scope.start_ns), min(extent_ns[1], scope.end_ns)
        self._glucose: list[Readings] = []
        self._heart: HeartMetrics | None = None
        self._stretches_ns: dict[str, list[list[int]]] = defaultdict(list)
        self._is_empty = True

    def feed(self, frames: Sequence[Frame], rhythm: Rhythm | None = None) -> None:
        """`rhythm` is what the beat detector made of the slice's `ecg`."""
        for frame in clip(frames, self._scope.start_ns, self._scope.end_ns):
            self._is_empty = False
            if isinstance(frame, Readings):
                if frame.signal == "glucose":
                    self._glucose.append(frame)
            elif frame.signal in REPORTED:
                self._cover(frame)
        if rhythm and "ecg" in self._stretches_ns:
            self._heart = self._heart or HeartMetrics(*self._extent_ns)
            self._heart.feed(rhythm)

    def _cover(self, frame: Waveform) -> None:
        stretches = self._stretches_ns[frame.signal]
        if stretches and frame.start_ns <= stretches[-1][1] + JITTER_NS:
            stretches[-1][1] = max(stretches[-1][1], frame.end_ns)
        else:
            stretches.append([frame.start_ns, frame.end_ns])

    def finish(self, alerts: Iterable[Alert], spans: Mapping[str, Sequence[Span]]) -> Report:
        scope = self._scope
        if self._is_empty:
            raise InputError(f"{self._patient} has no data in that period: widen --start or --end")
        # Time that was asked for and has no data is part of the period, and lowers wear time.
        start_ns = self._extent_ns[0] if scope.start_ns == NEVER else scope.start_ns
        end_ns = self._extent_ns[1] - 1 if scope.end_ns == FOREVER else scope.end_ns
        vetting = {
            signal: _vetting(_waveform_ns(stretches, spans.get(signal, ())), spans.get(signal, ()))
            for signal, stretches in self._stretches_ns.items()
        }
        trace, glucose = None, {}
        if self._glucose:
            times_ns = np.concatenate([frame.times_ns for frame in self._glucose])
            values = np.concatenate([frame.values for frame in self._glucose])
            trace = glucose_trace(times_ns, values, scope.zone)
        if trace:
            is_asked = (scope.start_ns, scope.end_ns) != (NEVER, FOREVER)
            glucose = glucose_metrics(trace, (end_ns - start_ns) * is_asked, scope.unit)
            own = spans.get("glucose", ())
            before = np.searchsorted(trace.times_ns, _edges_ns(own))
            vetting["glucose"] = _vetting(np.append(0, trace.covers_ns.cumsum())[before], own)
        during = [
            alert
            for alert in sorted(alerts, key=lambda alert: alert.raised_ns)
            if alert.raised_ns < scope.end_ns
            and (alert.resolved_ns is None or alert.resolved_ns >= scope.start_ns)
        ]
        ecg = self._heart.finish() if self._heart else {}
        period = start_ns, end_ns, scope.zone
        return Report(self._patient, *period, trace, glucose, ecg, vetting, during)


def _edges_ns(spans: Sequence[Span]) -> list[int]:
    return [*(span.start_ns for span in spans), FOREVER]


def _waveform_ns(stretches_ns: list[list[int]], spans: Sequence[Span]) -> Any:
    """How much of a waveform lies before each of the edges of some spans."""
    starts_ns, ends_ns = np.array(stretches_ns).T
    totals_ns = np.append(0, (ends_ns - starts_ns).cumsum())
    edges_ns = np.array(_edges_ns(spans)).clip(starts_ns[0], ends_ns[-1])
    last = np.searchsorted(starts_ns, edges_ns, "right") - 1
    return totals_ns[last] + np.minimum(edges_ns, ends_ns[last]) - starts_ns[last]


def _vetting(before_ns: Any, spans: Sequence[Span]) -> dict[str, Any]:
    """Shares of the time that has data. A verdict says nothing of a gap inside its span."""
    totals_ns = dict.fromkeys(Verdict, 0)
    totals_ns[Verdict.ENROLLING if spans else Verdict.CANNOT_JUDGE] = int(before_ns[0])
    for span, duration_ns in zip(spans, np.diff(before_ns).tolist(), strict=True):
        totals_ns[span.verdict] += duration_ns
    whole_ns = int(before_ns[-1])
    judged_ns = totals_ns[Verdict.CONSISTENT] + totals_ns[Verdict.MANIPULATED]
    return {
        "seconds": rounded(whole_ns / SECOND),
        "vetted_percent": rounded(100 * judged_ns / whole_ns),
        **{f"{name}_percent": rounded(100 * own / whole_ns) for name, own in totals_ns.items()},
    }


def recording_report(
    policy: Policy,
    patient: str,
    slices: Iterable[Sequence[Frame]],
    extent_ns: tuple[int, int],
    scope: Scope,
) -> Report:
    """All of the recording is judged, so that what precedes the period enrols the models."""
    tally = Tally(patient, extent_ns, scope)
    run = replay(
        policy, patient, slices, lambda frames, made: tally.feed(frames, made.rhythms.get("ecg"))
    )
    return replace(tally.finish(run.findings.alerts, run.findings.spans), failures=run.cautions())
