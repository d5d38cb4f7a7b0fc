"""A whole recording through the pipeline."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vitalward.models.verdicts import Verdict
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.pipeline import Outcome, Pipeline
from vitalward.pipeline.spans import Span, annotate, overrule, within
from vitalward.settings import Policy, load_settings
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.times import FOREVER, NEVER, SECOND, format_time

if TYPE_CHECKING:
    from vitalward.signals.recordings import Recording


@dataclass
class Findings:
    """What one patient's outcomes add up to: each episode in its last state, and the verdicts."""

    episodes: dict[str, Alert] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))

    def add(self, outcome: Outcome) -> None:
        self.episodes |= {alert.id: alert for alert in outcome.alerts}
        for ruling in outcome.rulings:
            overrule(self.spans[ruling.signal], ruling)

    @property
    def alerts(self) -> list[Alert]:
        """In the order raised, with the verdicts on their signals."""
        ordered = sorted(self.episodes.values(), key=lambda a: (a.raised_ns, a.rule, a.signals))
        return [annotate(alert, self.spans) for alert in ordered]


class Replay:
    """Call `feed` with each slice of one patient's recording, in order, and then `finish`."""

    def __init__(self, policy: Policy, patient: str) -> None:
        self.patient = patient
        self.findings = Findings()
        self.extents_ns: dict[str, tuple[int, int]] = {}
        self._pipeline = Pipeline(policy, "recording")
        self._now_ns = NEVER

    def feed(self, frames: Sequence[Frame]) -> Outcome:
        for frame in frames:
            end_ns = int(frame.times_ns[-1]) if isinstance(frame, Readings) else frame.end_ns
            start_ns, _ = self.extents_ns.get(frame.signal, (frame.start_ns, NEVER))
            self.extents_ns[frame.signal] = start_ns, end_ns
            self._now_ns = max(self._now_ns, end_ns)
        outcome = self._pipeline.update(frames, self._now_ns)
        self.findings.add(outcome)
        return outcome

    def finish(self) -> Findings:
        self.findings.add(self._pipeline.finish(self._now_ns))
        for signal, spans in self.findings.spans.items():
            spans[:] = _closed(spans, *self.extents_ns[signal])
        return self.findings

    def take_failures(self) -> list[str]:
        return self._pipeline.take_failures()

    def cautions(self) -> list[str]:
        """What must be said with the alerts, since it may have left some out. Ask once."""
        failed = "{} failed, so some of its alerts may be missing"
        return [failed.format(part) for part in self.take_failures()]

    def why_no_alerts(self) -> str:
        """What to say in place of an empty list, which is good news only if a rule was judged."""
        heard, rules = self.extents_ns.keys(), self._pipeline.policy.rule_set.rules
        if any(heard >= set(rule.measured) for rule in rules.values()):
            return "No alerts."
        return (
            f"Nothing was monitored: no rule can be judged from {', '.join(sorted(heard))} alone."
        )

    def summary(self) -> dict[str, Any]:
        start_ns = min((start for start, _ in self.extents_ns.values()), default=FOREVER)
        return {
            "type": "summary",
            "patient": self.patient,
            "start": format_time(start_ns),
            "end": format_time(self._now_ns),
            "vetting_seconds": {
                signal: vetting_seconds(within(spans, *self.extents_ns[signal]))
                for signal, spans in self.findings.spans.items()
            },
        }


def _closed(spans: list[Span], start_ns: int, end_ns: int) -> list[Span]:
    """Spans over exactly the samples, the last one included."""
    first_ns = min(spans[0].start_ns, end_ns + 1)
    return within([Span(start_ns, first_ns, Verdict.ENROLLING, ""), *spans], start_ns, end_ns + 1)


def vetting_seconds(spans: Iterable[Span]) -> dict[str, float]:
    totals_ns = dict.fromkeys(Verdict, 0)
    for span in spans:
        totals_ns[span.verdict] += span.end_ns - span.start_ns
    return {verdict.value: round(total / SECOND, 3) for verdict, total in totals_ns.items()}


def replay(
    policy: Policy,
    patient: str,
    slices: Iterable[Sequence[Frame]],
    hear: Callable[[Sequence[Frame], Outcome], object] | None = None,
) -> Replay:
    """`hear` is given each slice with its outcome, so that nothing need read the slices again."""
    run = Replay(policy, patient)
    for frames in slices:
        outcome = run.feed(frames)
        if hear:
            hear(frames, outcome)
    run.finish()
    return run


def find_alerts(
    recording: "Recording", *, rules: Iterable[str | Path] = (), config: str | Path | None = None
) -> list[dict[str, Any]]:
    """A recording's alerts in the order raised, as `vitalward replay --format jsonl` gives them.

    `rules` are files to add to the shipped rules, and `config` is a settings file.
    """
    _, policy = load_settings(Path(config) if config else None, [*map(Path, rules)])
    run = replay(policy, recording.patient, recording.frames())
    for caution in filter(None, [*run.cautions(), policy.forecast_refusal]):
        warnings.warn(f"{recording.patient}: {caution}", stacklevel=2)
    return [alert.as_json() for alert in run.findings.alerts]
