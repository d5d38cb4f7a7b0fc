"""Writing frames as EDF+, in bounded memory.

edfio writes only a whole, unbroken recording from memory, so the records are laid out here.
Waveforms are channels, in which -32768 marks a missing sample. Readings and doses keep their own
times, as annotations. A file with a long gap is EDF+D.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.frames import MISSING_SAMPLE, Frame, Waveform
from vitalward.signals.recordings.runs import BLOCK_SAMPLES, Run, Spool, in_pieces
from vitalward.signals.recordings.scales import find_scale
from vitalward.signals.recordings.table_writers import value_texts
from vitalward.signals.times import DAY, MINUTE, SECOND

ANNOTATIONS = "EDF Annotations"

# The equipment code of our exports, with the version of their conventions. In them, readings are
# annotations such as "glucose 112 mg/dL" and times are UTC.
EQUIPMENT = "vitalward-1"

_STEPS = 65_534

# Many programs cannot open EDF+D, so a gap up to this long is filled with missing samples.
_FILLED_GAP_NS = MINUTE

# Fewer than these keep a record within the 61,440 bytes that the standard recommends.
_ANNOTATIONS_A_RECORD = 1_000
_TIMEKEEPING_BYTES = 26
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


@dataclass
class _Channel:
    name: str
    unit: str
    rate_hz: float
    spool: Spool = field(default_factory=Spool)
    starts: list[tuple[int, int]] = field(default_factory=list)  # of each run: time, and place

    def add(self, frame: Waveform) -> None:
        if frame.rate_hz != self.rate_hz:
            raise InputError(f"{self.name} changes its rate, which EDF cannot hold: export CSV")
        if not self.starts or abs(self._samples_late(frame.start_ns)) >= 0.5:
            self.starts.append((frame.start_ns, self.spool.count))
        self.spool.append(frame.values)

    def _samples_late(self, time_ns: int) -> float:
        start_ns, first = self.starts[-1]
        return (time_ns - start_ns) * self.rate_hz / SECOND - (self.spool.count - first)

    def runs(self) -> Iterator[Run]:
        for (start_ns, first), (_, stop) in pairwise([*self.starts, (0, self.spool.count)]):
            yield Run(start_ns, self.rate_hz, stop - first, self.spool.read, first)

    def scale(self) -> tuple[str, str, int]:
        """The least and most value as the header spells them, and the steps between them."""
        levels, few = self.spool.levels(_STEPS + 1)
        least, most = levels[[0, -1]].tolist() if len(levels) else (0.0, 0.0)
        if float(_number(least)) == float(_number(most)):
            return _number(least), _number(least + max(abs(least), 1)), _STEPS
        scale = find_scale(levels) if few else None
        steps = round((most - least) * scale.per_unit) if scale else _STEPS
        return _number(least), _number(most), min(max(steps, 1), _STEPS)


def write_edf(frames: Iterable[Frame], file: BinaryIO, catalogue: Catalogue = BUILT_IN) -> None:
    """Write frames of any signals, each in time order. The file does not name the patient.

    Samples from a converter of up to 16 bits keep their levels; others are rounded to 16 bits.
    """
    by_name: dict[str, _Channel] = {}
    readings: list[tuple[int, str]] = []
    for frame in in_pieces(frames):
        name, unit = frame.signal, catalogue[frame.signal].unit
        if isinstance(frame, Waveform):
            if name not in by_name:
                by_name[name] = _Channel(name, unit, frame.rate_hz)
            by_name[name].add(frame)
        else:
            texts = (f"{name} {text or 'nan'} {unit}".strip() for text in value_texts(frame.values))
            readings += zip(frame.times_ns.tolist(), texts, strict=True)
    channels = list(by_name.values())
    if not channels and not readings:
        raise InputError("there are no samples to write")
    rates = [Fraction(channel.rate_hz).limit_denominator(1_000) for channel in channels]
    record_s = math.lcm(*(rate.denominator for rate in rates)) if channels else 0
    sizes = [int(rate * record_s) for rate in rates]
    if sum(sizes) > 8 * BLOCK_SAMPLES or 0 in sizes:
        raise InputError("these rates do not fit in one EDF file: export one signal, or CSV")
    stretches = _stretches(channels, sizes, record_s * SECOND) or [
        _Stretch(min(readings)[0], -(-len(readings) // _ANNOTATIONS_A_RECORD), [])
    ]
    origin_ns = stretches[0].start_ns // SECOND * SECOND
    notes = [f"{_onset(ns - origin_ns)}\x14{text}\x14\0".encode() for ns, text in sorted(readings)]
    records = sum(stretch.records for stretch in stretches)
    share = -(-len(notes) // records)
    note_words = (_TIMEKEEPING_BYTES + share * max(map(len, notes), default=0) + 1) // 2
    scales = [channel.scale() for channel in channels]
    rows = [
        (channel.name, "", channel.unit, least, most, -32767, steps - 32767, "", size, "")
        for channel, (least, most, steps), size in zip(channels, scales, sizes, strict=True)
    ]
    rows.append((ANNOTATIONS, "", "", "-1", "1", -32768, 32767, "", note_words, ""))
    file.write(_header(origin_ns, len(stretches) > 1, records, record_s, rows))

    block, written = max(BLOCK_SAMPLES // (sum(sizes) + note_words), 1), 0
    for stretch in stretches:
        for first in range(0, stretch.records, block):
            count = min(block, stretch.records - first)
            parts = [
                _digital(placed, first * size, count * size, scale).reshape(count, size)
                for placed, size, scale in zip(stretch.placed, sizes, scales, strict=True)
            ]
            text = b""
            for record in range(first, first + count):
                onset = _onset(stretch.start_ns - origin_ns + record * record_s * SECOND)
                own = b"".join(notes[written * share : (written + 1) * share])
                text += (f"{onset}\x14\x14\0".encode() + own).ljust(2 * note_words, b"\0")
                written += 1
            file.write(np.hstack([*parts, np.frombuffer(text, "<i2").reshape(count, -1)]).tobytes())


@dataclass
class _Stretch:
    """Records without a break. `placed` has each channel's runs, with the index of each."""

    start_ns: int
    records: int
    placed: list[list[tuple[int, Run]]]


def _stretches(
    channels: Sequence[_Channel], sizes: Sequence[int], record_ns: int
) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    runs = [(place, run) for place, channel in enumerate(channels) for run in channel.runs()]
    for place, run in sorted(runs, key=lambda pair: pair[1].start_ns):
        last = stretches[-1] if stretches else None
        if not last or run.start_ns > last.start_ns + last.records * record_ns + _FILLED_GAP_NS:
            stretches.append(last := _Stretch(run.start_ns, 0, [[] for _ in channels]))
        # A run goes to the nearest sample, and never over the one before it.
        index = round(Fraction((run.start_ns - last.start_ns) * sizes[place], record_ns))
        index = max([index, *(at + before.count for at, before in last.placed[place][-1:])])
        last.placed[place].append((index, run))
        last.records = max(last.records, -(-(index + run.count) // sizes[place]))
    return stretches


def _digital(
    placed: list[tuple[int, Run]], first: int, count: int, scale: tuple[str, str, int]
) -> NDArray[np.int16]:
    """The next `count` samples. Runs that are used up are taken off `placed`."""
    values = np.full(count, np.nan)
    used = 0
    for index, run in placed:
        if index >= first + count:
            break
        start, stop = max(index, first), min(index + run.count, first + count)
        values[start - first : stop - first] = run.read(start - index, stop - index)
        used += stop == index + run.count
    del placed[:used]
    least, most, steps = float(scale[0]), float(scale[1]), scale[2]
    levels = np.rint((values - least) / (most - least) * steps).clip(0, steps) - 32767
    return np.where(np.isnan(levels), MISSING_SAMPLE, levels).astype("<i2")


def _header(
    origin_ns: int, broken: bool, records: int, record_s: int, rows: Sequence[Sequence[object]]
) -> bytes:
    start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=origin_ns // SECOND)
    undated = 0 <= origin_ns < DAY
    day = "X" if undated else f"{start.day:02}-{_MONTHS[start.month - 1]}-{start.year}"
    fields: list[tuple[object, int]] = [
        (0, 8),
        ("X X X X", 80),
        (f"Startdate {day} X X {EQUIPMENT}", 80),
        ("01.01.85" if undated else f"{start:%d.%m.%y}", 8),
        (f"{start:%H.%M.%S}", 8),
        (256 * (len(rows) + 1), 8),
        ("EDF+D" if broken else "EDF+C", 44),
        (records, 8),
        (record_s, 8),
        (len(rows), 4),
    ]
    for column, width in enumerate((16, 80, 8, 8, 8, 8, 8, 80, 8, 32)):
        fields += [(row[column], width) for row in rows]
    for value, width in fields:
        if len(str(value)) > width:
            raise InputError(f"{value!r} is over EDF's {width} characters: export CSV")
    return "".join(str(value).ljust(width) for value, width in fields).encode("latin-1", "replace")


def _number(value: float) -> str:
    """The nearest number in the header's 8 characters."""
    texts = (f"{value:.{digits}g}" for digits in range(8, 0, -1))
    return next(text for text in texts if len(text) <= 8)


def _onset(offset_ns: int) -> str:
    seconds, part_ns = divmod(abs(offset_ns), SECOND)
    return f"{'-' if offset_ns < 0 else '+'}{seconds}.{part_ns:09}".rstrip("0").rstrip(".")
