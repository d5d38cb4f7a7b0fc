"""Rulings become spans of time with one verdict each, and spans annotate alerts."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from vitalward.models.verdicts import Ruling, Verdict
from vitalward.monitors.alerts import Alert
from vitalward.signals.times import FOREVER, format_time


class Span(NamedTuple):
    """The newest span of a signal ends at FOREVER. A span says nothing of a gap inside it."""

    start_ns: int
    end_ns: int
    verdict: Verdict
    reason: str
    checks: tuple[str, ...] = ()
    evidence: Mapping[str, Any] = {}

    def as_json(self) -> dict[str, Any]:
        return {
            "start": format_time(self.start_ns),
            "end": None if self.end_ns == FOREVER else format_time(self.end_ns),
            "verdict": self.verdict,
            "reason": self.reason,
            "checks": list(self.checks),
            "evidence": self.evidence,
        }


def span_of(ruling: Ruling) -> Span:
    return Span(
        int(ruling.since_ns), FOREVER, ruling.verdict, ruling.reason, ruling.checks, ruling.evidence
    )


def overrule(spans: list[Span], ruling: Ruling) -> None:
    """Apply the next ruling to its signal's spans."""
    while spans and spans[-1].start_ns >= ruling.since_ns:
        spans.pop()
    if spans:
        spans[-1] = spans[-1]._replace(end_ns=int(ruling.since_ns))
    spans.append(span_of(ruling))


def within(spans: Iterable[Span], start_ns: int, end_ns: int) -> list[Span]:
    """The spans, cut to a range of time."""
    return [
        span._replace(start_ns=max(span.start_ns, start_ns), end_ns=min(span.end_ns, end_ns))
        for span in spans
        if max(span.start_ns, start_ns) < min(span.end_ns, end_ns)
    ]


def annotate(alert: Alert, spans: Mapping[str, Sequence[Span]]) -> Alert:
    """Add to an alert's evidence the verdict on each of its signals when it was raised.

    That is all a verdict does to an alert that it did not raise.
    """
    vetting = {}
    for signal in alert.signals:
        own = spans.get(signal, ())
        begun = bisect_right(own, alert.raised_ns, key=attrgetter("start_ns"))
        if begun and alert.raised_ns < own[begun - 1].end_ns:
            vetting[signal] = own[begun - 1].as_json()
    if not vetting:
        return alert
    return msgspec.structs.replace(alert, evidence={**alert.evidence, "vetting": vetting})
