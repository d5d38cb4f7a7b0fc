"""Backfill is judged as history: its stretch of the store goes through a second pipeline.

The run starts early enough to warm up and goes on until the late data can change nothing more.
Its episodes then correct the stored ones. If it reaches the present first, the live rules adopt
its state, so they continue as if the data had come in order.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace
from sqlalchemy import Connection

from vitalward.daemon.journal import Journal
from vitalward.models.verdicts import Verdict
from vitalward.monitors.alerts import Alert
from vitalward.monitors.rules import Rule
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings
from vitalward.pipeline.spans import Span, within
from vitalward.pipeline.vetting import SCORES
from vitalward.signals.frames import Frame
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, NEVER
from vitalward.store import alerts, backfill, samples, verdicts
from vitalward.store.alerts import StoredAlert
from vitalward.store.database import Database

# A patient's turn comes once their backfill pauses, and at intervals while it does not.
QUIET_S = 2.0
LONGEST_WAIT_S = 30.0


@dataclass(frozen=True)
class _Pace:
    """`memory_ns` is how long a sample affects the detectors and models, beside the rules' windows.

    A slice is judged without a pause, so it must be short even for a reading every second.
    A rule whose episode had already lasted `longest_episode_ns` is left as it is: it is in alarm.
    """

    memory_ns: int
    slice_ns: int
    longest_episode_ns: int


_WAVEFORMS = _Pace(5 * MINUTE, 5 * MINUTE, HOUR)
_READINGS = _Pace(DAY, 3 * HOUR, 14 * DAY)
# The glucose model looks this far back for a repeat, so a replay does not pass by coming late.
_RECALLED_NS, _RECALL_SLICE_NS = 28 * DAY, 2 * DAY


@dataclass
class Conclusion:
    """What a finished run must commit."""

    patient: str
    ranges: list[int]
    known: list[StoredAlert]
    found: list[Alert]
    spans: Mapping[str, list[Span]] = field(default_factory=dict)

    def write(self, connection: Connection, now_ns: int) -> list[StoredAlert]:
        for signal, spans in self.spans.items():
            verdicts.revise(connection, self.patient, signal, spans)
        backfill.done(connection, self.ranges)
        return alerts.reconcile(connection, self.known, self.found, now_ns)


class History:
    """Call `step` between batches, and commit a conclusion together with the next batch."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self._database, self._journal = database, journal
        self._pipeline: Pipeline | None = None
        self._run: _Run | None = None
        with database.read() as connection:
            self._turns = dict.fromkeys(
                filter(journal.share.owns, backfill.patients(connection)), (0.0, 0.0)
            )

    @property
    def waiting(self) -> int:
        """How many patients have backfill that is not judged yet."""
        return len(self._turns.keys() | ({self._run.patient} if self._run else set()))

    def note(self, patient: str, clock_s: float) -> None:
        """A patient has more backfill."""
        _, latest_s = self._turns.get(patient, (0.0, clock_s + LONGEST_WAIT_S))
        self._turns[patient] = min(clock_s + QUIET_S, latest_s), latest_s

    def is_due(self, clock_s: float) -> bool:
        return bool(self._run) or any(turn_s <= clock_s for turn_s, _ in self._turns.values())

    def step(self, clock_s: float, budget_s: float) -> Conclusion | None:
        """Work for about `budget_s`."""
        deadline_s = time.monotonic() + budget_s
        with self._database.read() as connection:
            if self._run and self._run.pipeline.policy is not self._journal.pipeline.policy:
                self._abandon(clock_s)
            self._run = self._run or self._start(connection, clock_s)
            while self._run and time.monotonic() < deadline_s:
                run = self._run
                try:
                    conclusion = run.advance(connection, clock_s)
                except Exception:
                    self._abandon(clock_s + LONGEST_WAIT_S)
                    raise
                if conclusion:
                    self._run = None
                    self._turns.setdefault(run.patient, (clock_s, clock_s))  # there may be more
                    return conclusion
        return None

    def _abandon(self, clock_s: float) -> None:
        if self._run:
            self._turns[self._run.patient] = clock_s, clock_s
        self._run = self._pipeline = None

    def _start(self, connection: Connection, clock_s: float) -> "_Run | None":
        policy = self._journal.pipeline.policy
        for patient in [p for p, (turn_s, _) in self._turns.items() if turn_s <= clock_s]:
            self._turns[patient] = (clock_s + LONGEST_WAIT_S,) * 2  # stands if the start fails
            run = None
            if ranges := backfill.waiting(connection, patient):
                if self._pipeline is None or self._pipeline.policy is not policy:
                    self._pipeline = Pipeline(policy, "history")
                run = _Run(connection, self._journal, self._pipeline, patient, ranges)
            del self._turns[patient]
            if run:
                return run
        return None


class _Run:
    """One patient's oldest backfill. Waveforms and readings go apart unless a rule reads both."""

    def __init__(
        self,
        connection: Connection,
        journal: Journal,
        pipeline: Pipeline,
        patient: str,
        ranges: Mapping[int, backfill.Range],
    ) -> None:
        self.patient, self.pipeline, self._journal = patient, pipeline, journal
        live, policy = journal.pipeline, pipeline.policy
        # The forecaster gets no profile, since it would learn twice from the days it recalls.
        pipeline.reuse_for(patient, live.vetters.profiles(live.slot(patient)))

        def pace(signal: str) -> _Pace:
            waveform = signal in policy.catalogue and policy.catalogue[signal].form == "waveform"
            return _WAVEFORMS if waveform else _READINGS

        oldest = min(ranges.values(), key=lambda one: one.start_ns)
        paces = {pace(oldest.signal)} if oldest.signal else {_WAVEFORMS, _READINGS}
        every_rule = policy.rule_set.rules.values()
        if any(len(set(map(pace, rule.measured))) > 1 for rule in every_rule):
            paces = {_WAVEFORMS, _READINGS}
        self._paces = paces
        self._rules = [rule for rule in every_rule if set(map(pace, rule.measured)) <= paces]
        self._ranges = {
            key: one for key, one in ranges.items() if not one.signal or pace(one.signal) in paces
        }
        self._from_ns = oldest.start_ns

        # The live models remember more than a run does, so their rules are never corrected.
        exact = {rule.name: rule for rule in self._rules if not rule.signals & SCORES}
        begin_ns = self._from_ns
        for alert in alerts.since(connection, [patient], self._from_ns):
            if alert.rule in exact and alert.onset_ns < self._from_ns:
                longest_ns = min(pace(s).longest_episode_ns for s in exact[alert.rule].measured)
                if self._from_ns - alert.onset_ns > longest_ns:
                    del exact[alert.rule]
                else:
                    begin_ns = min(begin_ns, alert.onset_ns)
        self._exact = exact.keys()

        def memory_ns(own: _Pace) -> int:
            rules = (rule for rule in self._rules if own in map(pace, rule.measured))
            return own.memory_ns + max(map(_reach_ns, rules), default=0)

        stored = {signal for _, signal in samples.extents(connection, [patient])}
        self._cursors_ns = {
            signal: begin_ns - memory_ns(pace(signal))
            for signal in stored | live.newest_ns(patient).keys()
            if signal in policy.catalogue
            and policy.catalogue[signal].form != "derived"
            and pace(signal) in paces
        }
        self._until_ns = self._from_ns
        for one in sorted(self._ranges.values(), key=lambda one: one.start_ns):
            if one.start_ns <= self._until_ns:
                self._until_ns = max(self._until_ns, one.end_ns + memory_ns(pace(one.signal)))
        self._slice_ns = min((pace(s).slice_ns for s in self._cursors_ns), default=DAY)
        self._findings = Findings()
        self._now_ns = NEVER
        self._recall_ns: list[int] = []  # the ends of the stretches to recall, the oldest last
        if (warm_ns := self._cursors_ns.get("glucose")) is not None:
            self._recall_ns += range(warm_ns, warm_ns - _RECALLED_NS, -_RECALL_SLICE_NS)

    def _recall(self, connection: Connection, tail: list[Frame]) -> None:
        end_ns = self._recall_ns.pop()
        bounds_ns = end_ns - _RECALL_SLICE_NS, end_ns
        frames = [
            frame
            for signal in ("glucose", "bolus", "carbs", "basal")
            for frame in samples.read(connection, self.patient, signal, *bounds_ns, tail)
        ]
        if frames:
            self._findings.add(self.pipeline.update(frames, end_ns))

    def advance(self, connection: Connection, clock_s: float) -> Conclusion | None:
        tail = self._journal.tail(self.patient)
        if self._recall_ns:
            self._recall(connection, tail)
            return None
        cursors_ns = self._cursors_ns
        frames = samples.next_slice(connection, self.patient, cursors_ns, self._slice_ns, tail)
        self._now_ns = max([self._now_ns, *(frame.end_ns for frame in frames)])
        outcome = self.pipeline.update(frames, self._now_ns)
        self._findings.add(outcome)
        self._journal.keep_trends([self.patient], outcome.series, clock_s)

        newest_ns = self._journal.pipeline.newest_ns(self.patient)
        ends_ns = self.pipeline.newest_ns(self.patient)
        if not frames or all(ends_ns.get(s) == newest_ns.get(s) for s in cursors_ns):
            return self._conclude(connection, FOREVER)
        reached_ns = frames[-1].start_ns
        if reached_ns >= self._until_ns and not self._in_episode(connection, reached_ns):
            return self._conclude(connection, reached_ns)
        return None

    def _in_episode(self, connection: Connection, time_ns: int) -> bool:
        both = [
            *self._findings.episodes.values(),
            *alerts.since(connection, [self.patient], time_ns),
        ]
        return any(
            alert.rule in self._exact
            and alert.onset_ns <= time_ns
            and (alert.resolved_ns is None or alert.resolved_ns >= time_ns)
            for alert in both
        )

    def _conclude(self, connection: Connection, reached_ns: int) -> Conclusion:
        if reached_ns == FOREVER:
            self._journal.pipeline.adopt(
                self.patient, self.pipeline, self._exact, readings=_READINGS in self._paces
            )
        # A restart must not judge the log from before this again, over these verdicts.
        self._journal.save_soon(self.patient)
        episodes = list(self._findings.episodes.values())
        self._findings.add(self.pipeline.finish(self._now_ns))
        stored = alerts.since(connection, [self.patient], self._from_ns)

        def is_corrected(alert: Alert) -> bool:
            """The last slice runs on past `reached_ns`, and may stop within an episode."""
            in_run = alert.raised_ns <= reached_ns and _ends_ns(alert) >= self._from_ns
            return in_run and alert.rule in self._exact

        # What ended under other limits or another formula was right then, and stands.
        standing = [a for a in stored if a.resolved_ns is not None and self._is_outdated(a)]
        known = [a for a in stored if is_corrected(a) and a not in standing]
        found = [
            a
            for a in filter(is_corrected, episodes)
            if a.resolved_ns is None or not any(alerts.overlap(a, old) for old in standing)
        ]

        judged = {key: one for key, one in self._ranges.items() if one.end_ns <= reached_ns}
        vetting_rules = {rule.name for rule in self._rules if rule.signals & SCORES}
        for alert in self._findings.episodes.values():
            if alert.rule in vetting_rules:
                ended = replace(alert, resolved_ns=min(_ends_ns(alert), self._now_ns))
                is_late = any(
                    one.start_ns <= _ends_ns(ended) and alert.onset_ns < one.end_ns
                    for one in judged.values()
                )
                if is_late and not any(
                    a.id == alert.id or alerts.overlap(a, ended) for a in stored
                ):
                    found.append(ended)
        spans = {
            signal: [
                span
                for one in judged.values()
                for span in within(own, one.start_ns, one.end_ns)
                if one.signal == signal or span.verdict is Verdict.MANIPULATED
            ]
            for signal, own in self._findings.spans.items()
        }
        return Conclusion(self.patient, list(judged), known, found, spans)

    def _is_outdated(self, alert: Alert) -> bool:
        policy = self.pipeline.policy
        if (rule := policy.rule_set.rules.get(alert.rule)) is None:
            return False
        own = policy.parameters.get(self.patient, {})
        values = {name: own.get(name, value) for name, value in rule.parameters.items()}
        then = alert.evidence.get("formula"), alert.evidence.get("parameters")
        return then != (str(rule.require), values)


def _reach_ns(rule: Rule) -> int:
    """An unbounded past operator is given a month."""
    return min(rule.lookback_ns + rule.lookahead_ns, 30 * DAY)


def _ends_ns(alert: Alert) -> int:
    return FOREVER if alert.resolved_ns is None else alert.resolved_ns
