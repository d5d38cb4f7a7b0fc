"""EDF and EDF+ files. edfio reads the header; the data records are read a block at a time."""

import re
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from pathlib import Path

import edfio
import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.frames import MISSING_SAMPLE
from vitalward.signals.recordings.channels import add_channels, note_unused, start_time_ns
from vitalward.signals.recordings.edf_writer import ANNOTATIONS, EQUIPMENT
from vitalward.signals.recordings.labels import channel_label, choose
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions, check_rate
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.recordings.recording import Contents
from vitalward.signals.recordings.runs import BLOCK_SAMPLES, Run, Values, from_blocks
from vitalward.signals.times import SECOND

_ONSET = rb"([+-]\d{1,10}(?:\.\d+)?)"
_READING = re.compile(_ONSET + rb"\x14(\w+) (Low|High|nan|-?\d+(?:\.\d+)?(?:e[+-]\d+)?)[ \x14]")


class _File:
    def __init__(self, path: Path, notes: Notes) -> None:
        self.path = path
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = file.read(256)
            header += file.read(256 * max(int(header[252:256]), 0))
            self.header = edfio.read_edf(header, header_encoding="latin-1")
        # edfio's public list leaves out the annotation channels, which take room in each record.
        self.signals = list(self.header._signals)
        self.edges = np.cumsum([0, *(s.samples_per_data_record for s in self.signals)]).tolist()
        if (np.diff(self.edges) <= 0).any():
            raise ValueError("a channel has no samples")
        self.data_offset = len(header)
        self.records = (path.stat().st_size - len(header)) // (2 * self.edges[-1])
        self.block_records = max(BLOCK_SAMPLES // self.edges[-1], 1)
        self.record_ns = round(self.header.data_record_duration * SECOND)
        stated = int(header[236:244])
        if self.records <= 0:
            raise InputError("it is cut short before its first data record: copy it again")
        if stated > self.records:
            notes.say(f"cut short: it holds {self.records:,} of its {stated:,} data records")
        elif stated > 0:
            self.records = stated
        self.start = self._start(header, notes)

    def _start(self, header: bytes, notes: Notes) -> datetime:
        """As in edfio, EDF+'s date comes first. Its own `startdate` needs the data records."""
        hour, minute, second = map(int, re.findall(rb"\d+", header[176:184]))
        first_day = date(1970, 1, 1)
        try:
            first_day = self.header.recording.startdate
        except edfio.AnonymizedDateError:
            pass
        except ValueError:
            try:
                day, month, year = map(int, re.findall(rb"\d+", header[168:176]))
                first_day = date(year + (1900 if year >= 85 else 2000), month, day)
            except ValueError:
                notes.say("its date cannot be read: it starts on 1970-01-01")
        return datetime.combine(first_day, time(hour, minute, second))

    def block(self, block: int) -> NDArray[np.int16]:
        first, width = block * self.block_records, self.edges[-1]
        count = min(self.block_records, self.records - first)
        offset = self.data_offset + 2 * first * width
        return np.fromfile(self.path, "<i2", count * width, offset=offset).reshape(count, width)

    def physical(self, records: NDArray[np.int16], place: int) -> Values:
        signal = self.signals[place]
        digital = records[:, self.edges[place] : self.edges[place + 1]].ravel()
        gain = (signal.physical_max - signal.physical_min) / (
            signal.digital_max - signal.digital_min
        )
        values: Values = np.subtract(digital, signal.digital_min, dtype=np.float64)
        values *= gain
        values += signal.physical_min
        if signal.digital_min > MISSING_SAMPLE:
            values[digital == MISSING_SAMPLE] = np.nan
        return values

    def annotations(self, records: int) -> Iterator[NDArray[np.int16]]:
        """Blocks of the first annotation channel. A record's row starts with its onset."""
        places = [i for i, signal in enumerate(self.signals) if signal.label == ANNOTATIONS]
        for block in range(-(-records // self.block_records) if places else 0):
            yield self.block(block)[:records, self.edges[places[0]] : self.edges[places[0] + 1]]

    def stretches(self) -> list[tuple[int, int, int]]:
        """The onset, first record and record count of each stretch without a break."""
        starts: list[tuple[int, int]] = []
        interrupted = self.header.reserved.startswith("EDF+D")
        rows = chain.from_iterable(self.annotations(self.records if interrupted else 1))
        for record, row in enumerate(rows):
            if not (match := re.match(_ONSET, row.tobytes())):
                raise ValueError(f"data record {record + 1} has no time")
            onset_ns = _onset_ns(match[1])
            late_ns = (
                onset_ns - starts[-1][0] - (record - starts[-1][1]) * self.record_ns
                if starts
                else 0
            )
            if late_ns < -_ONSET_ROUNDING_NS:
                raise ValueError(f"data record {record + 1} starts before the last one ends")
            if not starts or late_ns > _ONSET_ROUNDING_NS:
                starts.append((onset_ns, record))
        starts = starts or [(0, 0)]
        stops = [*(first for _, first in starts[1:]), self.records]
        return [(ns, first, stop - first) for (ns, first), stop in zip(starts, stops, strict=True)]


_ONSET_ROUNDING_NS = 100_000


def _onset_ns(text: bytes) -> int:
    return round(Decimal(text.decode()) * SECOND)


def read_edf(path: Path, options: ReadOptions) -> Contents:
    try:
        return _read(path, options)
    except InputError:
        raise
    # edfio raises the last for a signal in records that have no duration.
    except (ValueError, ArithmeticError, IndexError, UnboundLocalError):
        raise InputError("it is not a whole, valid EDF file: copy or export it again") from None


def _read(path: Path, options: ReadOptions) -> Contents:
    contents = Contents("EDF")
    file = _File(path, contents.notes)
    ours = EQUIPMENT in file.header.local_recording_identification.split()
    start_ns = start_time_ns(file.start, ReadOptions() if ours else options, contents.notes)
    if ours:
        _add_readings(contents, file, start_ns, options)
    sampled = [i for i, signal in enumerate(file.signals) if signal.label != ANNOTATIONS]
    if not sampled:
        if contents.readings:
            return contents
        raise InputError("it holds annotations and no signals: give the file with the signals")
    signals = [file.signals[i] for i in sampled]
    labels = [channel_label(signal.label, signal.physical_dimension) for signal in signals]
    chosen = choose(labels, options)
    if ours and not options.channels:
        chosen = {
            label.text: [i] for i, label in enumerate(labels) if label.text in options.measured
        }
    note_unused(labels, chosen, contents.notes)
    for name, own in list(chosen.items()):
        # Scaled by nothing, a heartbeat would read as asystole.
        if any(signals[i].physical_min == signals[i].physical_max for i in own):
            cause = "its header gives it the same minimum and maximum"
            if name == "ecg" or name in options.channels:
                raise InputError(f"{name}: {cause}: export it again, or name another channel")
            contents.notes.say(f"{name} left out: {cause}")
            del chosen[name]
    places = [place for places in chosen.values() for place in places]

    def decode(block: int) -> list[Values]:
        records = file.block(block)
        return [file.physical(records, sampled[place]) for place in places]

    stretches = file.stretches()
    runs = {}
    for channel, place in enumerate(places):
        size = signals[place].samples_per_data_record
        rate_hz = check_rate(size * SECOND / file.record_ns)
        read = from_blocks(decode, channel, size * file.block_records)
        read(0, 1)  # A bad calibration is refused now, not halfway through.
        runs[place] = [
            Run(start_ns + onset_ns, rate_hz, count * size, read, first * size)
            for onset_ns, first, count in stretches
        ]
        if ours:
            runs[place] = [run for padded in runs[place] if (run := _unpadded(padded, size)).count]
    add_channels(contents, labels, chosen, runs, options, verbatim=ours)
    return contents


def _unpadded(run: Run, record_samples: int) -> Run:
    """The run without the missing samples that fill out its first and last records."""
    first = int(np.argmax(np.r_[~np.isnan(run.read(0, record_samples)), True]))
    last = run.read(run.count - record_samples, run.count)
    stop = run.count - int(np.argmax(np.r_[~np.isnan(last[::-1]), True]))
    return run.cut(first, max(first, stop))


def _add_readings(contents: Contents, file: _File, start_ns: int, options: ReadOptions) -> None:
    found: dict[str, list[tuple[int, float]]] = {}
    for rows in file.annotations(file.records):
        # A reading has a space, and a record's own onset has none.
        spaced = rows[(rows.view(np.uint8) == ord(" ")).any(axis=1)]
        for onset, name, word in _READING.findall(spaced.tobytes()):
            value = float({b"Low": b"-inf", b"High": b"inf"}.get(word, word))
            found.setdefault(name.decode(), []).append((start_ns + _onset_ns(onset), value))
    for name, pairs in found.items():
        if name in options.measured:
            times_ns, values = zip(*pairs, strict=True)
            contents.readings[name] = Samples(np.array(times_ns, np.int64), np.array(values))
        else:
            contents.notes.count(f"readings of {name}, which is not declared, skipped", len(pairs))
