"""Recordings as attacks need them, with one frame for each signal, and whose they are."""

import csv
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.catalogue import MEASURED
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.recordings import Recording
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.table_writers import write_glucose_table
from vitalward.signals.recordings.text import Text
from vitalward.signals.times import FOREVER, NEVER, SECOND

Frames = Mapping[str, Frame]

# A day at 250 Hz fits, in 200 MB.
MOST_SAMPLES = 25_000_000
_LONGEST_MAP_BYTES = 8 * 2**20


def whole(recording: Recording, signals: Collection[str], longest_ns: int = FOREVER) -> Frames:
    """Those of the signals that a recording has. A waveform's gaps become missing samples."""
    frames: dict[str, Frame] = {}
    parts: dict[str, list[Waveform]] = {}
    for name, info in recording.signals.items():
        if name in signals and info.rate_hz and MEASURED[name].form == "waveform":
            parts[name] = []
        elif name in signals:
            frames[name] = Readings(recording.patient, name, *recording.samples(name))
    for frame in (frame for some in (recording.frames() if parts else ()) for frame in some):
        if isinstance(frame, Waveform) and (own := parts.get(frame.signal)) is not None:
            if frame.start_ns - recording.start_ns >= longest_ns:
                break
            own.append(frame)
            if _index(own[0], frame.end_ns) > MOST_SAMPLES or frame.rate_hz != own[0].rate_hz:
                raise InputError(
                    f"{recording.patient}: {frame.signal} changes its rate or spans over "
                    f"{MOST_SAMPLES:,} samples: split the recording"
                )
    for name, own in parts.items():
        if own:
            values = np.full(_index(own[0], own[-1].start_ns) + len(own[-1].samples), np.nan)
            for part in own:
                values[_index(own[0], part.start_ns) :][: len(part.samples)] = part.values
            frames[name] = Waveform(
                recording.patient, name, own[0].start_ns, own[0].rate_hz, values
            )
    return frames


def _index(frame: Waveform, time_ns: int) -> int:
    return round((time_ns - frame.start_ns) * frame.rate_hz / SECOND)


def between(frames: Frames, start_ns: int = NEVER, end_ns: int = FOREVER) -> Frames:
    """Each signal's samples in a range of time, if it has any."""
    parts = {}
    for name, frame in frames.items():
        if isinstance(frame, Readings):
            first, stop = frame.times_ns.searchsorted((start_ns, end_ns)).tolist()
        else:
            offsets_ns = np.array([start_ns, end_ns]) - frame.start_ns - 0.5
            indices = np.ceil(offsets_ns * frame.rate_hz / SECOND).clip(0, len(frame.samples))
            first, stop = map(int, indices)
        if first < stop:
            parts[name] = frame.cut(first, stop)
    return parts


def read_people(path: Path) -> dict[str, str]:
    """The person of each record, from a table with the columns `record` and `person`."""
    try:
        if path.stat().st_size > _LONGEST_MAP_BYTES:
            raise InputError("it is over 8 MB: list only the records that are scored")
        text = Text(path)
        with text.open() as lines:
            delimiter = max(",;\t", key="".join(text.lines).count)
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            numbered = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}: give --people a readable file") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    people: dict[str, str] = {}
    columns: list[int] = []
    for line, cells in numbered:
        if {"record", "person"} <= set(names := [cell.casefold() for cell in cells]):
            columns = [names.index("record"), names.index("person")]
        elif columns and any(cells):
            record, person = (cells[i] if i < len(cells) else "" for i in columns)
            if people.setdefault(record, person) != person and record:
                raise InputError(f"{path}:{line}: {record[:80]} has two people: keep one")
    if not columns:
        raise InputError(f"{path}:1: no line names the columns: start with `record,person`")
    return {record: person for record, person in people.items() if record and person}


class Folder:
    """Where attacked records go, each with a line in `labels.jsonl`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise InputError(f"{path}: is not empty: name a new folder")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}: name a new folder") from None

    def add(self, stem: str, frames: Frames, label: Mapping[str, Any]) -> None:
        is_table = all(isinstance(frame, Readings) for frame in frames.values())
        path = (
            self._path / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', stem)}.{'csv' if is_table else 'edf'}"
        )
        try:
            if is_table:
                with path.open("x", encoding="utf-8", newline="") as table:
                    write_glucose_table(frames.values(), table)
            else:
                with path.open("xb") as file:
                    write_edf(frames.values(), file)
            with (self._path / "labels.jsonl").open("a") as labels:
                print(json.dumps({"file": path.name, **label}), file=labels)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
