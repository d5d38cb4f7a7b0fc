"""A recording: one patient's signals from one or more files, handed out a slice of time at once."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.readings import Samples, in_order, joined
from vitalward.signals.recordings.runs import BLOCK_SAMPLES, Mended, Run, without_overlaps
from vitalward.signals.times import DAY, FOREVER, NEVER, SECOND

# The rules' working memory grows with a slice, so years of readings must not be one.
_LONGEST_SPAN_NS = 30 * DAY


class SignalInfo(NamedTuple):
    """`rate_hz` is None for readings at their own times. `label` is the file's name for it."""

    unit: str
    rate_hz: float | None
    label: str


@dataclass
class Contents:
    """What a reader found in one file, by signal, in each signal's own unit.

    `readings` are in any order. `named` holds the signals that were found where the user said.
    """

    format: str
    notes: Notes = field(default_factory=Notes)
    labels: dict[str, str] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    runs: dict[str, list[Run]] = field(default_factory=dict)
    readings: dict[str, Samples] = field(default_factory=dict)
    mended: list[Mended] = field(default_factory=list)


class Recording:
    """One patient's signals. Waveforms stay on disk until `frames` or `samples` asks for them.

    `start_ns` is the time of the first sample and `end_ns` is just after the last.
    """

    def __init__(self, patient: str, files: Mapping[str, Contents], catalogue: Catalogue) -> None:
        self.patient = patient
        self.formats = list(dict.fromkeys(file.format for file in files.values()))
        self.signals: dict[str, SignalInfo] = {}
        self._files = files
        self._catalogue = catalogue
        self._merge_notes = Notes()
        self._runs: dict[str, list[Run]] = {}
        self._readings: dict[str, Samples] = {}
        for name in catalogue:
            if holders := [f for f in files.values() if name in f.runs or name in f.readings]:
                self._merge(name, holders)
        self._ends_ns = {name: [run.end_ns for run in runs] for name, runs in self._runs.items()}
        self.start_ns = self._next_sample_ns(-FOREVER)
        self.end_ns = max(
            [ends_ns[-1] for ends_ns in self._ends_ns.values()]
            + [int(times_ns[-1]) + 1 for times_ns, _ in self._readings.values()]
        )

    @property
    def notes(self) -> list[str]:
        """What was skipped, converted or flagged. Mended samples count as they are read."""
        notes = []
        for path, file in self._files.items():
            late = Notes()
            for mended in file.mended:
                late.count(mended.what, mended.count)
            prefix = f"{path}: " if len(self._files) > 1 else ""
            notes += [prefix + note for note in (*file.notes, *late)]
        return [*notes, *self._merge_notes]

    def frames(self, span_ns: int | None = None) -> Iterator[list[Frame]]:
        """Every signal's frames for each next `span_ns` of time, leaving out spans with none.

        The default span holds about half a million samples, and is at most 30 days.
        """
        if span_ns is None:
            rate_hz = sum(runs[0].rate_hz for runs in self._runs.values())
            span_ns = max(int(BLOCK_SAMPLES / rate_hz), 1) * SECOND if rate_hz else FOREVER
            span_ns = min(span_ns, _LONGEST_SPAN_NS)
        if span_ns <= 0:
            raise ValueError(f"span_ns must be positive, not {span_ns}")
        to_ns = self.start_ns
        while (next_ns := self._next_sample_ns(to_ns)) < FOREVER:
            from_ns = next_ns - (next_ns - self.start_ns) % span_ns
            to_ns = min(from_ns + span_ns, FOREVER)
            yield [frame for name in self.signals for frame in self._cut(name, from_ns, to_ns)]

    def stretches(
        self, signal: str, start_ns: int = NEVER, end_ns: int = FOREVER
    ) -> Iterator[Frame]:
        """One signal, as a frame for each stretch that has no break in its times."""
        self._require(signal)
        return self._cut(signal, max(start_ns, self.start_ns), min(end_ns, self.end_ns))

    def runs(self, signal: str) -> Sequence[Run]:
        """The same stretches of a waveform, still on disk."""
        self._require(signal)
        return self._runs.get(signal, ())

    def samples(self, signal: str) -> Samples:
        """One whole signal in memory, as `times_ns` and `values`. NaN is a missing sample."""
        if signal not in self._runs:
            return joined([Samples(f.times_ns, f.values) for f in self.stretches(signal)])
        count, at = sum(run.count for run in self._runs[signal]), 0
        times_ns, values = np.empty(count, np.int64), np.empty(count)
        for run in self._runs[signal]:
            for first in range(0, run.count, BLOCK_SAMPLES):
                stop = min(first + BLOCK_SAMPLES, run.count)
                own = slice(at + first, at + stop)
                offsets_ns = np.arange(first, stop, dtype=np.float64)
                offsets_ns *= SECOND / run.rate_hz
                np.rint(offsets_ns, out=times_ns[own], casting="unsafe")
                times_ns[own] += run.start_ns
                values[own] = run.read(first, stop)
            at += run.count
        return Samples(times_ns, values)

    def _require(self, signal: str) -> None:
        if signal not in self.signals:
            raise InputError(f"{self.patient} has no {signal}: it has {', '.join(self.signals)}")

    def _merge(self, name: str, files: Sequence[Contents]) -> None:
        signal = self._catalogue[name]
        runs = [run for file in files for run in file.runs.get(name, ())]
        parts = [file.readings[name] for file in files if name in file.readings]
        if parts:
            for run in runs:
                frame = Waveform("", name, run.start_ns, run.rate_hz, run.read(0, run.count))
                parts.append(Samples(frame.times_ns, frame.values))
            self._readings[name] = in_order(name, signal, joined(parts), self._merge_notes)
        else:
            if len(files) > 1:
                runs, repeats = without_overlaps(runs)
                self._merge_notes.count(f"{name} samples left out where files overlap", repeats)
            self._runs[name] = runs
        rate_hz = None if parts else runs[0].rate_hz
        self.signals[name] = SignalInfo(signal.unit, rate_hz, files[0].labels.get(name, name))

    def _runs_from(self, name: str, time_ns: int) -> Iterator[Run]:
        runs = self._runs[name]
        return (runs[i] for i in range(bisect_right(self._ends_ns[name], time_ns), len(runs)))

    def _next_sample_ns(self, time_ns: int) -> int:
        """The time of the first sample at or after a time, or FOREVER."""
        found = [FOREVER]
        for times_ns, _ in self._readings.values():
            found += times_ns[np.searchsorted(times_ns, time_ns) :][:1].tolist()
        for name in self._runs:
            for run in self._runs_from(name, time_ns):
                if (index := run.index(time_ns)) < run.count:
                    found.append(run.time_ns(index))
                    break
        return min(found)

    def _cut(self, name: str, from_ns: int, to_ns: int) -> Iterator[Frame]:
        if name in self._readings:
            times_ns, values = self._readings[name]
            first, stop = np.searchsorted(times_ns, [from_ns, to_ns]).tolist()
            if first < stop:
                yield Readings(self.patient, name, times_ns[first:stop], values[first:stop])
            return
        for run in self._runs_from(name, from_ns):
            if run.start_ns >= to_ns:
                break
            first, stop = run.index(from_ns), run.index(to_ns)
            if first < stop:
                values = run.read(first, stop)
                frame = Waveform(self.patient, name, run.time_ns(first), run.rate_hz, values)
                is_waveform = self._catalogue[name].form == "waveform"
                yield frame if is_waveform else Readings(self.patient, name, frame.times_ns, values)
