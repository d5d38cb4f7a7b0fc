"""The one table reader: text or a workbook, with any delimiter, title rows and number spelling."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.runs import Values
from vitalward.signals.recordings.text import Text

DELIMITERS = ("\t", ";", ",", "|", " ")

_LONGEST_LINE = 1_000_000

_LOW = re.compile(
    r"low?|<.*\d|niedrig|bas(se|so)?|(nivel )?bajo|baixo|laag|l[åa][gv]t?|matala|niski"
)
_HIGH = re.compile(
    r"hi(gh)?|>.*\d|hoch|[ée]lev[ée]e?|haute?|(nivel )?alto|hoog|h[öø][gjy]t?|korkea|wysoki"
)
_BLANK = ("", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_UNGROUPED = re.compile(r"[+-]?(\d{3}|[\d,]*\.\d+)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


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

    def rows(
        self, header: Header, places: Iterable[int], chunk_rows: int | None, *, untimed: bool
    ) -> Iterator[pd.DataFrame]:
        """The columns at `places`, indexed by line number: in chunks, or else whole and as text.

        The place after the header's last holds what overflows it. Where rows are `untimed`, each
        is a sample, so blank lines are left out.
        """
        delimiter = header.delimiter
        comma = delimiter != "," and re.search(r"\d,\d", "".join(self.lines[header.line :]))
        with self.text.open() as text:
            for _ in islice(text, header.line):
                pass
            try:
                with pd.read_csv(
                    _Body(text, header, self.notes),
                    sep=delimiter,
                    usecols=sorted(set(places)),
                    index_col=False,
                    dtype=None if chunk_rows else object,
                    decimal="," if comma else ".",
                    skipinitialspace=True,
                    skip_blank_lines=untimed,
                    low_memory=False,
                    iterator=True,
                    chunksize=chunk_rows,
                ) as chunks:
                    for chunk in chunks:
                        chunk.index += header.line + 1
                        yield chunk.rename(columns=int)
            except pd.errors.ParserError:
                raise InputError("a quoted cell never ends: close it, or export again") from None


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


def distinct(column: "pd.Series[str]") -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's place in a list of the distinct ones, which ends in "" for the empty cells."""
    codes, cells = pd.factorize(column)
    return codes, [*(str(cell).strip().casefold() for cell in cells.tolist()), ""]


def numbers(column: "pd.Series[str]", inside: str = "") -> tuple[Values, NDArray[np.bool_]]:
    """A column's values, with NaN for no number, and which cells hold something else.

    `inside` is a pattern whose group is the number. Cells without it count as empty.
    """
    if column.dtype.kind in "fiu":
        values = column.to_numpy(np.float64, copy=True)
        unreadable = np.isinf(values)
        values[unreadable] = np.nan
        return values, unreadable
    codes, cells = distinct(column)
    if inside:
        cells = [match[1] if (match := re.search(inside, cell)) else "" for cell in cells]
    with_comma = [cell for cell in cells if "," in cell]
    # 1,234 is over a thousand only beside numbers with a decimal point, or in the hundreds.
    grouped = all(map(_THOUSANDS.fullmatch, with_comma)) and any(map(_UNGROUPED.fullmatch, cells))
    values = np.array([_number(cell.replace(",", "" if grouped else ".")) for cell in cells])
    unreadable = np.isnan(values) & np.array([cell not in _BLANK for cell in cells])
    return values[codes], unreadable[codes]


def _number(cell: str) -> float:
    if _NUMBER.fullmatch(cell := cell.replace("−", "-")):
        return float(cell)
    return BELOW_RANGE if _LOW.fullmatch(cell) else ABOVE_RANGE if _HIGH.fullmatch(cell) else np.nan
