"""The samples that may leave, cut into parcels that each become one Observation.

Stamps jitter, so frames overlap and a time does not name a sample. A sample's *key* does: it is
its frame's stamp plus its index in that frame. A reading's key is its time.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection

from vitalward.models.verdicts import Verdict
from vitalward.signals.catalogue import MEASURED
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.overlaps import JITTER_NS, overlap_ns
from vitalward.signals.times import FOREVER, HOUR, MILLISECOND, MINUTE, SECOND
from vitalward.signals.wire import MAX_SAMPLES
from vitalward.store import dispatch, release, samples
from vitalward.store.dispatch import Search

# As text these fit in a FHIR string, which holds 1 MB.
MOST_SAMPLES = 30_000
# One step reads a slice of time, and takes no more than this from it.
_WAVEFORM_SLICE_NS, _READINGS_SLICE_NS = 5 * MINUTE, 3 * HOUR
_STEP_SAMPLES, _STEP_FRAMES, _STEP_READINGS = 100_000, 2_000, 100


class Label(msgspec.Struct, array_like=True):
    """Why a parcel may leave. `stop` is the key after its last sample's."""

    stop: int
    cut_ns: int
    verdict: Verdict
    reason: str
    checks: tuple[str, ...]
    override: release.Override | None


class Parcel(NamedTuple):
    """An unbroken run of a waveform, or one reading. `first` is its first sample's key."""

    frame: Frame
    first: int
    label: Label

    @property
    def name(self) -> dispatch.Name:
        return self.frame.patient, self.frame.signal, self.first

    @property
    def size(self) -> int:
        return len(self.frame.samples) if isinstance(self.frame, Waveform) else 1


def releasable(
    connection: Connection,
    patient: str,
    signal: str,
    bounds_ns: tuple[int, int],
    now_ns: int,
    tail: Sequence[Frame] = (),
) -> Iterator[Parcel]:
    """All that may leave in a range of time, whether or not it has. Memory holds one slice."""
    start_ns, end_ns = bounds_ns
    stored = samples.extents(connection, [patient]).get((patient, signal), (0, -FOREVER))
    # A late frame in the log is not marked as backfill yet, so a verdict around it would vouch.
    in_order, _ = samples.part_in_order(
        [frame for frame in tail if frame.signal == signal], stored[1]
    )
    from_ns = start_ns - samples.LONGEST_FRAME_NS
    while from_ns < end_ns and (step := _step(connection, patient, signal, from_ns, in_order)):
        bounds_ns = max(start_ns, step.start_ns), min(end_ns, step.end_ns)
        yield from step.cut(release.stretches(connection, patient, signal, *bounds_ns), (), now_ns)
        from_ns = step.next_ns(FOREVER)


def search(connection: Connection, where: Search, now_ns: int) -> tuple[list[Parcel], Search]:
    """The next parcels that may leave and are not in the ledger, and where to search after them.

    Only the sample tables are read. Data reaches them before it settles, or within a minute.
    """
    stream = where.patient, where.signal
    step = _step(connection, *stream, where.start_ns)
    if step is None:
        return [], where._replace(seen_ns=where.goal_ns)
    standing = release.stretches(connection, *stream, step.start_ns, step.end_ns)
    taken = dispatch.taken(connection, *stream, step.start_ns - _WAVEFORM_SLICE_NS, step.end_ns)
    if where.end_ns == FOREVER:
        start_ns, seen_ns = step.next_ns(where.goal_ns), step.end_ns
    else:
        start_ns = seen_ns = step.next_ns(FOREVER)
    moved = where._replace(start_ns=start_ns, seen_ns=min(where.goal_ns, seen_ns))
    return step.cut(standing, taken, now_ns), moved


def stage(connection: Connection, parcels: Iterable[Parcel]) -> None:
    labelled = ((one.name, one.label.stop, msgspec.to_builtins(one.label)) for one in parcels)
    dispatch.stage(connection, labelled)


def staged(connection: Connection, row: Any) -> Parcel:
    """The parcel of a row of `dispatch.unconfirmed`, as it was first cut."""
    label = msgspec.convert(row.label, Label)
    cursors_ns = {row.signal: row.first - MAX_SAMPLES}
    span_ns = label.stop - cursors_ns[row.signal]
    found = _Step(samples.next_slice(connection, row.patient, cursors_ns, span_ns))
    return Parcel(found.joined(found.at_key(row.first), found.at_key(label.stop)), row.first, label)


def _step(
    connection: Connection, patient: str, signal: str, from_ns: int, tail: Sequence[Frame] = ()
) -> "_Step | None":
    if signal in MEASURED:
        is_dense = MEASURED[signal].form == "waveform"
    else:
        is_dense = samples.is_waveform(connection, patient, signal, tail)
    span_ns = _WAVEFORM_SLICE_NS if is_dense else _READINGS_SLICE_NS
    frames = samples.next_slice(connection, patient, {signal: from_ns}, span_ns, tail)
    if not frames:
        return None
    if isinstance(frames[0], Readings):
        return _Step([frames[0].cut(0, _STEP_READINGS)])
    counts = np.cumsum([len(f.samples) for f in frames[:_STEP_FRAMES] if isinstance(f, Waveform)])
    return _Step(frames[: np.searchsorted(counts[:-1], _STEP_SAMPLES) + 1])


class _Step:
    """Consecutive frames of one signal, with their samples numbered through.

    A reading counts as a frame of one sample that lasts a nanosecond.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._waves = [frame for frame in frames if isinstance(frame, Waveform)]
        self._readings = frames[0]
        if self._waves:
            self._starts_ns = np.array([wave.start_ns for wave in self._waves])
            self._counts = np.array([len(wave.samples) for wave in self._waves])
            self._steps_ns = SECOND / np.array([wave.rate_hz for wave in self._waves])
        else:
            self._starts_ns = self._readings.times_ns
            self._counts = np.ones(len(self._starts_ns), np.int64)
            self._steps_ns = np.ones(len(self._starts_ns))
        self._ends_ns = self._starts_ns + np.rint(self._counts * self._steps_ns).astype(np.int64)
        self._offsets = np.concatenate(([0], np.cumsum(self._counts)))
        self.start_ns, self.end_ns = int(self._starts_ns[0]), int(self._ends_ns.max())

    def next_ns(self, final_ns: int) -> int:
        """Where to read on, so as to see again each frame that ends after `final_ns`."""
        unfinished = self._starts_ns[self._ends_ns > final_ns]
        return int(unfinished[0] if len(unfinished) else self._starts_ns[-1] + 1)

    def at_key(self, key: int) -> int:
        """The number of the first sample from a key on."""
        k = max(int(self._starts_ns.searchsorted(key, "right")) - 1, 0)
        return int(self._offsets[k] + min(max(key - self._starts_ns[k], 0), self._counts[k]))

    def _at_time(self, time_ns: int) -> int:
        k = max(int(self._starts_ns.searchsorted(time_ns, "right")) - 1, 0)
        # A sample's time is rounded to a nanosecond.
        index = np.ceil((time_ns - self._starts_ns[k] - 0.5) / self._steps_ns[k])
        return int(self._offsets[k] + min(max(index, 0), self._counts[k]))

    def _place(self, number: int) -> tuple[int, int]:
        """A sample's frame, and its index there."""
        k = int(self._offsets.searchsorted(number, "right")) - 1
        return k, number - int(self._offsets[k])

    def _key(self, number: int) -> int:
        k, index = self._place(number)
        return int(self._starts_ns[k]) + index

    def cut(
        self, standing: Sequence[release.Stretch], taken: Iterable[tuple[int, int]], now_ns: int
    ) -> list[Parcel]:
        owners = np.full(self._offsets[-1], -1, np.int32)
        for owner, stretch in enumerate(standing):
            if stretch.may_leave:
                owners[self._at_time(stretch.start_ns) : self._at_time(stretch.end_ns)] = owner
        for first, stop in taken:
            if stop > self.start_ns:
                owners[self.at_key(first) : self.at_key(stop)] = -1
        changes = np.flatnonzero(owners[1:] != owners[:-1]) + 1
        edges = sorted({0, len(owners), *changes.tolist(), *self._breaks()})
        parcels = []
        for begin, end in pairwise(edges):
            for first in range(begin, end, MOST_SAMPLES) if owners[begin] >= 0 else ():
                stop, own = min(first + MOST_SAMPLES, end), standing[owners[begin]]
                why = own.verdict, own.reason, own.checks, own.override
                label = Label(self._key(stop - 1) + 1, now_ns, *why)
                parcels.append(Parcel(self.joined(first, stop), self._key(first), label))
        return parcels

    def _breaks(self) -> list[int]:
        """The samples that do not follow the one before, which leaves room for backfill."""
        follows = np.zeros(len(self._counts) - 1, bool)
        if self._waves and len(follows):
            holes_ns = self._starts_ns[1:] - self._ends_ns[:-1]
            is_exact = np.abs(holes_ns) <= MILLISECOND
            jitter_ns = overlap_ns(self._ends_ns - self._starts_ns)[:-1]
            follows = is_exact if is_exact.mean() >= 0.5 else holes_ns <= jitter_ns
            follows &= self._steps_ns[1:] == self._steps_ns[:-1]
        breaks: list[int] = self._offsets[1:-1][~follows].tolist()
        return breaks

    def joined(self, first: int, stop: int) -> Frame:
        """One frame, at the stated rate unless the stamps differ by more than jitter explains."""
        if not self._waves:
            return self._readings.cut(first, stop)
        (k, index), (last, last_index) = self._place(first), self._place(stop - 1)
        waves, head = self._waves[k : last + 1], self._waves[k].cut(index, index + 1)
        same_gain = all(wave.gain == head.gain for wave in waves)
        values: Any = np.concatenate([wave.samples if same_gain else wave.values for wave in waves])
        head.samples, head.gain = values[index:][: stop - first], head.gain if same_gain else 0.0
        end_ns = waves[-1].cut(last_index, last_index + 1).end_ns
        if abs(end_ns - head.end_ns) > JITTER_NS:
            head.rate_hz = (stop - first) * SECOND / (end_ns - head.start_ns)
        return head
