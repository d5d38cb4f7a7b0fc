"""A table's rows, from text or a workbook with any delimiter and title rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.text import Text

DELIMITERS = ("\t", ";", ",", "|", " ")

_LONGEST_LINE = 1_000_000
_UNCLOSED = "a quoted cell never ends: close it, or export again"

# A column: numbers with NaN for an empty cell, or else objects, which are text.
Cells = NDArray[Any]


class Rows(NamedTuple):
    """`columns` are by their place. The place after the header's last holds what overflows it."""

    lines: NDArray[np.int64]
    columns: dict[int, Cells]


class Header(NamedTuple):
    """`line` counts the lines above the first row of data. `cells` are empty without a header."""

    delimiter: str
    line: int
    cells: list[str]


class Table:
    def __init__(self, text: Text, notes: Notes) -> None:
        self.notes = notes
        self.text = text
        self.path = text.path
        self.lines = text.lines

    def top(self, delimiter: str) -> list[Header]:
        """Each of the first lines as if it were the header."""
        rows = (
            next(csv.reader([line.rstrip()], delimiter=delimiter, skipinitialspace=True), [])
            if delimiter != "\t"
            else next(csv.reader([line], delimiter=delimiter), [])
            for line in self.lines
        )
        return [Header(delimiter, i + 1, [c.strip() for c in row]) for i, row in enumerate(rows)]

    def whole(self, header: Header, places: Iterable[int]) -> Rows:
        """Two or more columns as text. This reads a year in the time pandas takes to import."""
        self.text.check_size()
        with self._body(header) as body:
            lines = f"{body.read()}\n".split("\n")[1:]
        places, padding = list(places), [""] * (len(header.cells) + 1)
        pick, last = itemgetter(*places), padding
        try:
            rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
            picked = (pick((last := row) + padding) for row in rows)
            cells = np.fromiter(chain.from_iterable(picked), object).reshape(-1, len(places))
        except csv.Error:
            raise InputError(_UNCLOSED) from None
        # An open quote swallows every line after it, and so the empty one that was added.
        if last:
            raise InputError(_UNCLOSED)
        columns = dict(zip(places, cells.T, strict=True))
        return Rows(header.line + 1 + np.arange(len(cells)), columns)

    def chunks(
        self, header: Header, places: Iterable[int], size: int, *, untimed: bool
    ) -> Iterator[Rows]:
        """The columns at `places` of a waveform, whose numbers pandas parses many times as fast.

        Where rows are `untimed`, each is a sample, so blank lines are left out.
        """
        import pandas as pd

        comma = header.delimiter != "," and re.search(r"\d,\d", "".join(self.lines[header.line :]))
        try:
            with (
                self._body(header) as body,
                pd.read_csv(
                    body,
                    sep=header.delimiter,
                    usecols=sorted(set(places)),
                    index_col=False,
                    decimal="," if comma else ".",
                    skipinitialspace=True,
                    skip_blank_lines=untimed,
                    low_memory=False,
                    chunksize=size,
                ) as chunks,
            ):
                for chunk in chunks:
                    columns = {
                        int(place): np.asarray(chunk[place])
                        if chunk[place].dtype.kind in "fiu"
                        else chunk[place].astype("string").to_numpy(object, na_value="")
                        for place in chunk.columns
                    }
                    yield Rows(chunk.index.to_numpy() + header.line + 1, columns)
        except pd.errors.ParserError:
            raise InputError(_UNCLOSED) from None

    @contextmanager
    def _body(self, header: Header) -> Iterator["_Body"]:
        with self.text.open() as text:
            for _ in islice(text, header.line):
                pass
            yield _Body(text, header, self.notes)


class _Body(io.TextIOBase):
    """A table's rows under a header of numbers, which fixes the width however ragged they are."""

    def __init__(self, text: TextIO, header: Header, notes: Notes) -> None:
        self._text, self._delimiter, self._notes = text, header.delimiter, notes
        self._header = header.delimiter.join(map(str, range(len(header.cells) + 1))) + "\n"

    def read(self, size: int | None = -1, /) -> str:
        header, self._header = self._header, ""
        lines = self._text.read(size or -1) + self._text.readline(_LONGEST_LINE)
        if lines and not lines.endswith("\n"):
            above, _, last = lines.rpartition("\n")
            if len(last) >= _LONGEST_LINE:
                raise InputError("a line is over a million characters long: save it as a table")
            width = above.rpartition("\n")[2].count(self._delimiter)
            if last.count('"') % 2 or (last.strip() and last.count(self._delimiter) < width):
                # What is left of "153" may be "15".
                self._notes.say("the last line is cut short: its last cell is skipped")
                cut = last.rindex('"') if last.count('"') % 2 else last.rfind(self._delimiter) + 1
                lines = f"{above}\n{last[:cut]}"
        return header + lines
