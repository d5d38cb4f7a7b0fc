"""One record on the bench: what a detector makes of it, untouched and attacked."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.models.verdicts import Verdict
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings
from vitalward.pipeline.spans import Span, within
from vitalward.settings import Policy
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.times import FOREVER, HOUR, NEVER, SECOND
from vitalward.simulator.scoring.records import Frames, between

# It is given each signal's frame and the time at which enrolment ends, and gives its alerts' times.
Detector = Callable[[Frames, int], Iterable[int]]

# Alerts this close together, as on several signals, are one episode.
ONE_EPISODE_NS = 30 * SECOND


class Judgement(NamedTuple):
    """When `integrity` alerts were raised, and from when to when the ECG had a `technical` one.

    A researcher's detector gives no verdicts, so its `spans` are None.
    """

    integrity_ns: Sequence[int]
    technical_ns: Sequence[tuple[int, int]]
    spans: Mapping[str, Sequence[Span]] | None

    def episodes(self, after_ns: int = NEVER, until_ns: int = FOREVER) -> int:
        raised_ns = sorted(t for t in self.integrity_ns if after_ns < t <= until_ns)
        return int((np.diff(raised_ns) > ONE_EPISODE_NS).sum()) + bool(raised_ns)

    def delay_ns(self, start_ns: int, end_ns: int, *, technical: bool = False) -> int | None:
        """To the first alert raised in a range of time. The end of an attack is easy to notice.

        A technical alert also counts if a poor lead had already raised it, and it stays.
        """
        raised_ns = self.integrity_ns
        if technical:
            raised_ns = [
                max(t, start_ns) for t, to in self.technical_ns if t >= start_ns or to >= end_ns
            ]
        return min((t - start_ns for t in raised_ns if start_ns <= t < end_ns), default=None)

    def has(self, verdict: Verdict, signal: str, times_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
        spans = (self.spans or {}).get(signal, ())
        starts_ns = np.array([span.start_ns for span in spans], np.int64)
        found = np.array([False, *(span.verdict is verdict for span in spans)])
        return found[starts_ns.searchsorted(times_ns, "right")]

    def worn_ns(self, frame: Frame, after_ns: int) -> Counter[Verdict | None]:
        """How long a signal had each verdict, and under None how long it was worn."""
        totals_ns: Counter[Verdict | None] = Counter()
        if isinstance(frame, Waveform):
            totals_ns[None] = max(frame.end_ns - after_ns, 0)
            for span in within((self.spans or {}).get(frame.signal, ()), after_ns, frame.end_ns):
                totals_ns[span.verdict] += span.end_ns - span.start_ns
            return totals_ns
        times_ns = frame.times_ns
        held_ns = np.diff(times_ns, prepend=times_ns[0]).clip(max=GLUCOSE_HOLD_NS)
        held_ns[times_ns <= after_ns] = 0
        totals_ns[None] = int(held_ns.sum())
        for verdict in Verdict:
            totals_ns[verdict] = int(held_ns[self.has(verdict, frame.signal, times_ns)].sum())
        return totals_ns


def changed_ns(genuine: Frame, forged: Frame) -> NDArray[np.int64]:
    """The times of the samples that an attack changed."""
    before, after = genuine.values, forged.values
    return forged.times_ns.compress((before != after) & ~(np.isnan(before) & np.isnan(after)))


class PipelineBench:
    """The daemon's pipeline. Attacks in order of their starts share the work before each."""

    def __init__(self, policy: Policy, frames: Frames) -> None:
        self._frames = frames
        self._patient = next(iter(frames.values())).patient
        # Rules are most of the cost of a short run, and no other rule's alerts are counted.
        rules = {
            name: rule
            for name, rule in policy.rule_set.rules.items()
            if rule.kind == "integrity" or (rule.kind == "technical" and "ecg" in rule.measured)
            if not frames.keys().isdisjoint(rule.measured)
        }
        rule_set = replace(policy.rule_set, rules=rules)
        self._pipeline = Pipeline(replace(policy, rule_set=rule_set), "recording")
        self._saved: bytes | None = None
        self._before, self._saved_ns = Findings(), NEVER

    def untouched(self) -> Judgement:
        self._pipeline.load(self._patient, None, {})
        return self._conclude(Findings(), self._frames)

    def attacked(self, forged: Frames, start_ns: int, end_ns: int, until_ns: int) -> Judgement:
        """`forged` differs from the record only from `start_ns` on. Judging stops at `until_ns`."""
        if start_ns < self._saved_ns:
            self._saved, self._before, self._saved_ns = None, Findings(), NEVER
        self._pipeline.load(self._patient, self._saved, {})
        if start_ns > self._saved_ns:
            self._feed(self._before, between(self._frames, self._saved_ns, start_ns))
            self._saved, self._saved_ns = self._pipeline.save(self._patient), start_ns
        findings = Findings({k: a for k, a in self._before.episodes.items() if not a.resolved_ns})
        findings.spans.update((name, own[:]) for name, own in self._before.spans.items())
        return self._conclude(findings, between({**self._frames, **forged}, start_ns, until_ns))

    def _feed(self, findings: Findings, frames: Frames) -> int:
        """Returns the time of the last sample. Waveforms go in slices, to bound the memory."""
        start_ns = min((frame.start_ns for frame in frames.values()), default=0)
        end_ns = max((frame.end_ns for frame in frames.values()), default=0)
        is_sparse = all(isinstance(frame, Readings) for frame in frames.values())
        step_ns, now_ns = FOREVER // 2 if is_sparse else HOUR, self._saved_ns
        for from_ns in range(start_ns, end_ns, step_ns):
            if part := list(between(frames, from_ns, from_ns + step_ns).values()):
                now_ns = max(frame.end_ns for frame in part) - is_sparse
                findings.add(self._pipeline.update(part, now_ns))
        return now_ns

    def _conclude(self, findings: Findings, frames: Frames) -> Judgement:
        findings.add(self._pipeline.finish(self._feed(findings, frames)))
        if failed := self._pipeline.take_failures():
            raise RuntimeError(f"{failed[0]} failed, so there is nothing to score")
        alerts = findings.episodes.values()
        technical = (a for a in alerts if a.kind == "technical" and "ecg" in a.signals)
        return Judgement(
            [alert.raised_ns for alert in alerts if alert.kind == "integrity"],
            [(alert.raised_ns, alert.resolved_ns or FOREVER) for alert in technical],
            findings.spans,
        )


class DetectorBench:
    """A researcher's detector. It never sees past the end of an attack, nor the shared arrays."""

    def __init__(self, detector: Detector, frames: Frames, enrolled_ns: int) -> None:
        self._detector, self._frames, self._enrolled_ns = detector, frames, enrolled_ns

    def untouched(self) -> Judgement:
        return self.attacked({}, NEVER, FOREVER, FOREVER)

    def attacked(self, forged: Frames, start_ns: int, end_ns: int, until_ns: int) -> Judgement:
        frames = deepcopy(between({**self._frames, **forged}, end_ns=end_ns))
        raised_ns = [int(time_ns) for time_ns in self._detector(frames, self._enrolled_ns)]
        return Judgement(raised_ns, [(time_ns, time_ns) for time_ns in raised_ns], None)
