"""A table of periods, such as hazards or exercise: a row each, with its `start` and its `end`."""

from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.recordings.clock import Clock
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.table import DELIMITERS, Table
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
    import pandas as pd

    table.text.check_size()
    for header in (header for delimiter in DELIMITERS for header in table.top(delimiter)):
        if set(_COLUMNS) <= set(cells := [cell.casefold() for cell in header.cells]):
            break
    else:
        raise InputError("it has no columns named start and end: write them above the periods")
    places = [cells.index(name) for name in _COLUMNS]
    rows = next(table.rows(header, places, None, untimed=False)).dropna(how="all")
    if rows.empty:
        raise InputError("it lists no period: add a row like 2027-01-02T10:00Z,2027-01-02T11:00Z")
    # As one column, so that the order of day and month is settled once.
    column = pd.concat([rows[place] for place in places]).sort_index(kind="stable").str.strip()
    clock = Clock("", False, options, table.notes)
    stamps = clock.read(column)
    if (unread := stamps.times_ns == NEVER).any():
        line = column.index[unread][0]
        raise InputError(f"line {line}: give a start and an end, such as 2027-01-02T10:00Z")
    periods = clock.to_utc(stamps, np.zeros(len(column)), "bolus").reshape(-1, 2)
    if (backwards := periods[:, 1] < periods[:, 0]).any():
        raise InputError(f"line {rows.index[backwards][0]}: it ends before it starts")
    return sorted({(start_ns, end_ns) for start_ns, end_ns in periods.tolist()})
