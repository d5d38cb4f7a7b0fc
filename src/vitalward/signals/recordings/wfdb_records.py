"""WFDB records, single or multi-segment, decoded by the wfdb library a block at a time."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import wfdb

from vitalward.errors import InputError
from vitalward.signals.recordings.channels import add_channels, note_unused, start_time_ns
from vitalward.signals.recordings.labels import Label, channel_label, choose
from vitalward.signals.recordings.names import in_any_case
from vitalward.signals.recordings.options import ReadOptions, check_rate
from vitalward.signals.recordings.recording import Contents
from vitalward.signals.recordings.runs import BLOCK_SAMPLES, Run, Values, from_blocks
from vitalward.signals.units import unit_size

# A first frame, the frame after the last, and the size of the unit there in the signal's unit.
_Span = tuple[int, int, float]

# WFDB's conventional names for a channel that has none.
_UNNAMED = re.compile(r"|(record .* )?(sig|signal|col|ch|channel) ?\d+\b.*")


@contextmanager
def _refusing(cause: str) -> Iterator[None]:
    """The library and its FLAC decoder raise errors of many types for a damaged file."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{Path(str(error.filename)).name}: {error.strerror}") from None
    except Exception:
        raise InputError(f"{cause}: copy the record again") from None


def read_wfdb(path: Path, options: ReadOptions) -> Contents:
    contents = Contents("WFDB")
    with _refusing("it is not a valid WFDB header"):
        path = _as_the_library_spells(path)
        header = wfdb.read_header(path)
        frames = header.n_frames or _expanded(path, [0], 0, None).n_frames
        signals, spans = _layout(path, header, frames)
    labels = [channel_label(signal.name or "", signal.units or "mV") for signal in signals]
    chosen = choose(labels, options) or _unnamed_leads(labels, contents)
    note_unused(labels, chosen, contents.notes)
    places = sorted({place for places in chosen.values() for place in places})
    per_frame = [signal.samples_per_frame or 1 for signal in signals]
    block_frames = max(BLOCK_SAMPLES // sum(per_frame), 1)

    def decode(block: int) -> Sequence[Values]:
        first = block * block_frames
        with _refusing(f"the samples of {path.name} are cut short or damaged"):
            return list(_expanded(path, places, first, min(first + block_frames, frames)).values)

    decode((frames - 1) // block_frames)  # A file cut short is refused now, not halfway through.
    start = datetime.combine(header.base_date or date(1970, 1, 1), header.base_time or time())
    clock = options if header.base_date else ReadOptions()
    start_ns = start_time_ns(start, clock, contents.notes)
    runs = {}
    for channel, place in enumerate(places):
        size = per_frame[place]
        read = from_blocks(decode, channel, size * block_frames)
        whole = Run(start_ns, check_rate(float(header.fs * size)), frames * size, read)
        runs[place] = [
            _scaled(whole, factor).cut(first * size, stop * size)
            for first, stop, factor in spans[place]
        ]
    add_channels(contents, labels, chosen, runs, options)
    return contents


def parts_of(header: Path) -> set[Path]:
    """The files of a record's samples and segments, or none if its header cannot be read."""
    with suppress(Exception):
        names = _part_names(_as_the_library_spells(header))
        return {in_any_case(header.with_name(name)) for name in names} - {header}
    return set()


def _part_names(path: Path) -> set[str]:
    header = wfdb.read_header(path)
    if isinstance(header, wfdb.SingleSegmentHeader):
        return {signal.file_name for signal in header.signals}
    return {f"{part.name}.hea" for part in header.segments}


def _as_the_library_spells(path: Path) -> Path:
    """The library opens only `.hea` and the names as a header has them, so capitals get links."""
    if path.suffix == ".hea":
        return path
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    names = [f"{path.stem}.hea"]
    for name in names:
        if (real := in_any_case(path.with_name(name))).exists():
            (folder / name).symlink_to(real.resolve())
            if name.endswith(".hea"):
                names += sorted(_part_names(folder / name).difference(names))
    return folder / names[0]


def _scaled(run: Run, factor: float) -> Run:
    return run if factor == 1 else replace(run, source=lambda a, b: run.read(a, b) * factor)


def _expanded(path: Path, places: list[int], first: int, stop: int | None) -> Any:
    """Each channel at its own rate. The library's other layout averages them to the slowest."""
    return wfdb.read_record(
        path, layout="expanded", channels=places, start=first, stop=stop
    ).signals


def _layout(path: Path, header: Any, frames: int) -> tuple[Any, list[list[_Span]]]:
    """The record's signals, and for each the spans of frames in which it was recorded.

    The library joins segments each in its own unit, whatever the layout's header says. So a signal
    takes the unit of its first samples, and the rest are scaled to that.
    """
    if isinstance(header, wfdb.SingleSegmentHeader):
        return header.signals, [[(0, frames, 1)] for _ in header.signals]
    segments = [(part.n_frames, _signals_of(path, part.name)) for part in header.segments]
    signals = list(next(signals for _, signals in segments if signals))
    spans: list[list[_Span]] = [[] for _ in signals]
    first = 0
    for count, present in segments:
        units = {signal.name: signal.units for signal in present if count}
        for place, own in enumerate(spans):
            if (name := signals[place].name) not in units:
                continue
            factor = 1.0
            if header.layout == "variable":
                if not own:
                    signals[place] = replace(signals[place], units=units[name])
                with suppress(InputError):  # only voltages come in several sizes
                    factor = unit_size(units[name], "mV") / unit_size(signals[place].units, "mV")
            is_joined = own and own[-1][1:] == (first, factor)
            own.append((own.pop()[0] if is_joined else first, first + count, factor))
        first += count
    return signals, spans


def _signals_of(path: Path, segment: str) -> Any:
    return () if segment == "~" else wfdb.read_header(path.with_name(f"{segment}.hea")).signals


def _unnamed_leads(labels: Sequence[Label], contents: Contents) -> dict[str, list[int]]:
    if labels and labels[0].unit == "mV" and _UNNAMED.fullmatch(labels[0].name):
        contents.notes.say("the first channel has no name and is in mV: read as ecg")
        return {"ecg": [0]}
    return {}
