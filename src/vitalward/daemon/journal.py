"""The live pipeline, and the writes that let a restart pick up exactly where it was."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from vitalward.compression.warming import warm_up_decoders
from vitalward.models.verdicts import Verdict
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.pipeline import Outcome, Pipeline
from vitalward.pipeline.spans import Span, span_of
from vitalward.settings import Policy
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import DERIVED
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.overlaps import runs
from vitalward.signals.times import FOREVER, NEVER, SECOND
from vitalward.store import alerts, aside, backfill, blocks, log, samples, verdicts
from vitalward.store.alerts import StoredAlert
from vitalward.store.database import Database
from vitalward.store.partitions import Share

# Each patient is checkpointed this often, at a moment of their own so that the work is even. It
# bounds both the frames held in memory and the log that a restart reads.
CHECKPOINT_EVERY_S = 60.0
# Profiles change slowly and repeat what is in the state, so most checkpoints leave them out.
PROFILES_EVERY_S = 3_600.0
# A checkpoint is sooner after a late frame, which is judged only from the store, and after this
# many samples.
CHECKPOINT_AFTER_LATE_S = 1.0
CHECKPOINT_AFTER_SAMPLES = 50_000
# A frame costs about as much memory and time as this many samples.
_FRAME_COST = 100
# How much a batch moves out of the log besides twice what it adds, counted likewise.
_SPARE_COST = 100_000
# How much of the log a restart judges at once, which bounds its working memory.
_JOINED_COST = 500_000

# These derived signals are stored too, for charts of hours and days: at multiples of these times.
TRENDS = {"heart_rate": 10 * SECOND, "pulse_rate": 10 * SECOND, "iob": 1}


@dataclass(slots=True)
class _Tail:
    """A patient's frames that are only in the log, the first of them at `position`."""

    position: int
    due_s: float
    frames: list[Frame] = field(default_factory=list)
    cost: int = 0


@dataclass
class Writes:
    """What one batch must commit. Writing it changes nothing else, so it can be tried again."""

    now_ns: int
    entry: log.Entry | None = None
    alerts: list[Alert] = field(default_factory=list)
    spans: list[tuple[str, str, Span]] = field(default_factory=list)
    ranges: list[backfill.Range] = field(default_factory=list)
    checkpoints: list[log.Checkpoint] = field(default_factory=list)
    moved: list[Frame] = field(default_factory=list)
    keep_log_from: int = 0
    share: Share = field(default_factory=Share)

    def __bool__(self) -> bool:
        return bool(self.entry or self.alerts or self.spans or self.ranges or self.checkpoints)


@dataclass
class Written:
    news: list[StoredAlert]
    backfilled: set[str]
    conflicts: int


class Journal:
    """`step`, `write` and `forget_moved` are one batch. No other may come between them."""

    def __init__(self, policy: Policy, share: Share | None = None) -> None:
        self.pipeline = Pipeline(policy, "live")
        self.share = share or Share()
        self._position = 0
        self._tails: dict[str, _Tail] = {}  # oldest first
        # By patient: until when the stored profiles will do, and the models that they are of.
        self._profiled: dict[str, tuple[float, set[str]]] = {}

    def tail(self, patient: str) -> list[Frame]:
        """A patient's newest frames. Take them before reading the store, so that none is missed."""
        return list(self._tails[patient].frames) if patient in self._tails else []

    @property
    def unsaved(self) -> int:
        """How many patients have something that is only in the log."""
        return len(self._tails)

    def restore(self, database: Database, now_ns: int) -> list[str]:
        """Load the checkpoints and judge the log after them. Returns whose state was unfit."""
        blocks.warm_up()
        warm_up_decoders()
        pipeline, unfit, positions = self.pipeline, [], defaultdict(int)
        pipeline.awake_ns = FOREVER
        writes = Writes(now_ns)
        with database.read() as connection:
            pipeline.make_slots(log.checkpointed(connection, self.share.owns))
            for saved in log.checkpoints(connection, self.share.owns):
                positions[saved.patient] = saved.position
                if not pipeline.load(saved.patient, saved.state, saved.profiles):
                    unfit.append(saved.patient)
            self._judge_again(log.entries(connection, 0, self.share.partitions), positions, writes)
            self._position = log.last_position(connection)
            for patient in unfit:
                self.save_soon(patient)
                for (_, signal), (_, end_ns) in samples.extents(connection, [patient]).items():
                    if signal not in DERIVED:
                        writes.ranges.append(backfill.Range(patient, signal, end_ns, end_ns))
        with database.write(in_turn=False) as connection:
            write(connection, writes)
        return unfit

    def _judge_again(
        self, entries: Iterable[log.Entry], positions: Mapping[str, int], writes: Writes
    ) -> None:
        """A batch has a fixed cost, so a second's are joined, unless that reorders a signal."""
        joined: list[Frame] = []
        starts_ns: dict[tuple[str, str], int] = {}
        cost = first_ns = last_ns = 0

        def judge() -> None:
            joined.sort(key=attrgetter("start_ns"))
            self._take(self.pipeline.update(joined, last_ns), 0.0, writes)
            joined.clear()
            starts_ns.clear()

        for position, received_ns, logged in entries:
            if not (frames := [frame for frame in logged if positions[frame.patient] < position]):
                continue
            if joined and (
                abs(received_ns - first_ns) >= SECOND
                or cost > _JOINED_COST
                or any(f.start_ns <= starts_ns.get((f.patient, f.signal), NEVER) for f in frames)
            ):
                judge()
            if not joined:
                cost, first_ns = 0, received_ns
            self._position, last_ns = position, received_ns
            cost += self._keep(frames, 0.0)
            joined += frames
            starts_ns.update({(frame.patient, frame.signal): frame.start_ns for frame in frames})
        if joined:
            judge()

    def adopt(self, other: "Journal") -> None:
        """Between batches, take over the partitions that another has just restored."""
        theirs = other.pipeline
        self.pipeline.make_slots(theirs.patients)
        for patient in theirs.patients:
            self.pipeline.load(patient, theirs.save(patient), theirs.profiles(patient))
        self._position = max(self._position, other._position)
        tails = (self._tails | other._tails).items()
        self._tails = dict(sorted(tails, key=lambda item: item[1].position))
        self.share.partitions |= other.share.partitions

    def drop(self, share: Share) -> None:
        """Between batches, leave some partitions as a crash would."""
        self.share.partitions -= share.partitions
        for patient in list(filter(share.owns, reversed(self.pipeline.patients))):
            self.pipeline.forget(patient)
            self._tails.pop(patient, None)
            self._profiled.pop(patient, None)

    def step(self, frames: list[Frame], now_ns: int, clock_s: float) -> tuple[Outcome, Writes]:
        """Judge a batch. `clock_s` is a steady clock, which only schedules checkpoints."""
        writes = Writes(now_ns, share=self.share)
        if frames:
            frames.sort(key=attrgetter("start_ns"))
            self._position += 1
            writes.entry = log.Entry(self._position, now_ns, frames)
        outcome = self.pipeline.update(frames, now_ns)
        cost = self._keep(frames, clock_s)
        self._take(outcome, clock_s, writes)
        self._checkpoint(clock_s, 2 * cost + _SPARE_COST, writes)
        return outcome, writes

    def forget_moved(self, writes: Writes) -> None:
        for checkpoint in writes.checkpoints:
            # One that was changed by hand during the commit needs another checkpoint.
            if self._tails.pop(checkpoint.patient).due_s != FOREVER:
                self.save_soon(checkpoint.patient)

    def save_soon(self, patient: str) -> None:
        """Put a patient first in line for a checkpoint, after changing their state by hand."""
        self._tail(patient, 0.0).due_s = -np.inf

    def save_all_soon(self) -> None:
        self._profiled.clear()
        for tail in self._tails.values():
            tail.due_s = min(tail.due_s, 0.0)

    def keep_trends(
        self, patients: Sequence[str], series: Mapping[str, Series], clock_s: float
    ) -> None:
        for name in series.keys() & TRENDS.keys():
            slots, times_ns, values = series[name]
            kept = np.flatnonzero((times_ns % TRENDS[name] == 0) & ~np.isnan(values))
            rows = slots[kept].tolist(), times_ns[kept, None], np.round(values[kept, None], 1)
            for slot, time_ns, value in zip(*rows, strict=True):
                trend = Readings(patients[slot], name, time_ns, value)
                self._tail(trend.patient, clock_s).frames.append(trend)

    def _tail(self, patient: str, clock_s: float) -> _Tail:
        if patient not in self._tails:
            wait_s = (zlib.crc32(patient.encode()) / 1_000 - clock_s) % CHECKPOINT_EVERY_S
            self._tails[patient] = _Tail(self._position, clock_s + wait_s)
        return self._tails[patient]

    def _keep(self, frames: Iterable[Frame], clock_s: float) -> int:
        """Add them to their patients' tails. Returns their cost."""
        tails, total = self._tails, 0
        for frame in frames:
            tail = tails.get(frame.patient) or self._tail(frame.patient, clock_s)
            tail.frames.append(frame)
            cost = _FRAME_COST + len(frame.samples if isinstance(frame, Waveform) else frame.values)
            tail.cost += cost
            total += cost
        return total

    def _take(self, outcome: Outcome, clock_s: float, writes: Writes) -> None:
        tails, patients = self._tails, self.pipeline.patients
        self.keep_trends(patients, outcome.series, clock_s)
        for slot in outcome.late:
            tail = tails[patients[slot]]
            tail.due_s = min(tail.due_s, clock_s + CHECKPOINT_AFTER_LATE_S)
        for alert in outcome.alerts:
            if alert.rule == "SignalStale":  # raised by the clock, which the log does not hold
                tail = self._tail(alert.patient, clock_s)
                tail.due_s = min(tail.due_s, clock_s)
        writes.alerts += outcome.alerts
        writes.spans += [(patients[r.slot], r.signal, span_of(r)) for r in outcome.rulings]
        for slot, start_ns, end_ns in outcome.missed:
            writes.ranges.append(backfill.Range(patients[slot], "", start_ns, end_ns))

    def _checkpoint(self, clock_s: float, budget: int, writes: Writes) -> None:
        due = sorted(
            (tail.due_s, patient)
            for patient, tail in self._tails.items()
            if tail.due_s <= clock_s or tail.cost > CHECKPOINT_AFTER_SAMPLES
        )
        pipeline = self.pipeline
        for due_s, patient in due:
            if budget < 0 and due_s != -np.inf:
                break
            tail, profiles = self._tails[patient], pipeline.profiles(patient)
            until_s, models = self._profiled.get(patient, (-np.inf, set()))
            if renews := clock_s > until_s or models != profiles.keys() or due_s == -np.inf:
                self._profiled[patient] = clock_s + PROFILES_EVERY_S, set(profiles)
            state, kept = pipeline.save(patient), profiles if renews else {}
            writes.checkpoints.append(log.Checkpoint(patient, self._position, state, kept, renews))
            writes.moved += tail.frames
            budget -= tail.cost + len(state) // 2
            tail.due_s = FOREVER
        if writes.checkpoints:
            staying = (tail.position for tail in self._tails.values() if tail.due_s != FOREVER)
            writes.keep_log_from = next(staying, self._position + 1)


def write(connection: Connection, writes: Writes) -> Written:
    if writes.entry:
        log.add(connection, writes.entry, writes.share.count)
    for patient, signal, span in writes.spans:
        verdicts.overwrite(connection, patient, signal, span)
    ranges, conflicts = list(writes.ranges), []
    if writes.checkpoints:
        added = samples.add(connection, writes.moved)
        conflicts = [frame for frame in added.conflicts if frame.signal not in DERIVED]
        aside.keep(connection, "conflict", conflicts)
        ranges += _unjudged(connection, added.late)
        log.save_checkpoints(connection, writes.checkpoints)
        log.trim(connection, writes.keep_log_from, writes.share.partitions)
    backfill.add(connection, ranges)
    news = alerts.record(connection, writes.alerts, writes.now_ns)
    return Written(news, {one.patient for one in ranges}, len(conflicts))


def _unjudged(connection: Connection, late: Iterable[Frame]) -> list[backfill.Range]:
    """The ranges that late frames cover, marked so that no verdict around them vouches for them."""
    by_stream: dict[tuple[str, str], list[Frame]] = defaultdict(list)
    for frame in late:
        if frame.signal not in DERIVED:
            by_stream[frame.patient, frame.signal].append(frame)
    ranges = [
        backfill.Range(*stream, *samples.extent(run))
        for stream, frames in by_stream.items()
        for run in runs(frames, SECOND)
    ]
    for patient, signal, start_ns, end_ns in ranges:
        if verdicts.spans(connection, patient, signal, start_ns, end_ns):
            waiting = Span(start_ns, end_ns, Verdict.CANNOT_JUDGE, "arrived late, not vetted yet")
            verdicts.revise(connection, patient, signal, [waiting])
    return ranges
