"""A table of periods, such as hazards or exercise: a row each, with its `start` and its `end`."""

from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.tables.clock import Clock
from vitalward.signals.recordings.tables.table import DELIMITERS, Table
from vitalward.signals.recordings.text import Text
from vitalward.signals.times import NEVER

_COLUMNS = ("start", "end")


def read_periods(path: Path, options: ReadOptions) -> list[tuple[int, int]]:
    """Each (start_ns, end_ns) once, in order. Times are read as those of a recording are."""
    try:
        return _read(Table(Text(path), Notes()), options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _read(table: Table, options: ReadOptions) -> list[tuple[int, int]]:
    for header in (header for delimiter in DELIMITERS for header in table.top(delimiter)):
        if set(_COLUMNS) <= set(cells := [cell.casefold() for cell in header.cells]):
            break
    else:
        raise InputError("it has no columns named start and end: write them above the periods")
    places = [cells.index(name) for name in _COLUMNS]
    lines, columns = table.whole(header, places)
    pairs = np.column_stack([columns[place] for place in places])
    filled = (pairs != "").any(axis=1)
    if not filled.any():
        raise InputError("it lists no period: add a row like 2027-01-02T10:00Z,2027-01-02T11:00Z")
    # As one column, so that the order of day and month is settled once.
    column, lines = pairs[filled].ravel(), lines[filled]
    clock = Clock("", False, options, table.notes)
    stamps = clock.read(column, lines.repeat(2))
    if (unread := stamps.times_ns == NEVER).any():
        line = lines.repeat(2)[unread][0]
        raise InputError(f"line {line}: give a start and an end, such as 2027-01-02T10:00Z")
    periods = clock.to_utc(stamps, np.zeros(len(column)), "bolus").reshape(-1, 2)
    if (backwards := periods[:, 1] < periods[:, 0]).any():
        raise InputError(f"line {lines[backwards][0]}: it ends before it starts")
    return sorted({(start_ns, end_ns) for start_ns, end_ns in periods.tolist()})
