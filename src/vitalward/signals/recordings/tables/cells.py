"""What a column's cells mean: numbers in any spelling, and the words for "Low" and "High"."""

import re

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.recordings.runs import Values
from vitalward.signals.recordings.tables.table import Cells

Mask = NDArray[np.bool_]

_LOW = re.compile(
    r"low?|<.*\d|niedrig|bas(se|so)?|(nivel )?bajo|baixo|laag|l[åa][gv]t?|matala|niski"
)
_HIGH = re.compile(
    r"hi(gh)?|>.*\d|hoch|[ée]lev[ée]e?|haute?|(nivel )?alto|hoog|h[öø][gjy]t?|korkea|wysoki"
)
_BLANK = ("", "-", "--", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_UNGROUPED = re.compile(r"[+-]?(\d{3}|[\d,]*\.\d+)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")

# A sensor leaves its range at about 40 and 400 mg/dL, from a reading that is already near there.
_BESIDE_LOW_MG_DL, _BESIDE_HIGH_MG_DL = 80, 300


def distinct(column: Cells | list[str]) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's place in a list of the distinct ones, which are trimmed and in lower case."""
    cells = column if isinstance(column, list) else column.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return codes, [str(cell).strip().casefold() for cell in places]


def matching(column: Cells, pattern: str) -> Mask:
    codes, cells = distinct(column)
    return np.array([bool(re.fullmatch(pattern, cell)) for cell in cells])[codes]


def numbers(column: Cells, inside: str = "") -> tuple[Values, Mask]:
    """A column's values, with NaN for no number, and which cells hold something else.

    `inside` is a pattern whose group is the number. Cells without it count as empty.
    """
    if column.dtype != object:
        values = column.astype(np.float64)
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
    unreadable = np.isnan(values) & np.array([cell not in _BLANK for cell in cells], bool)
    return values[codes], unreadable[codes]


def _number(cell: str) -> float:
    if _NUMBER.fullmatch(cell := cell.replace("−", "-")):
        return float(cell)
    return BELOW_RANGE if _LOW.fullmatch(cell) else ABOVE_RANGE if _HIGH.fullmatch(cell) else np.nan


def commonest(column: Cells, rows: Mask) -> Mask:
    """Which rows have the cell that most of `rows` have."""
    if not rows.any():
        return rows
    codes, _ = distinct(column)
    same: Mask = codes == np.bincount(codes[rows]).argmax()
    return same


def beyond_range(column: Cells, mg_dl: Values, unread: Mask) -> Values:
    """Low or High for each `unread` word that stands beside low or high readings, else NaN.

    No list of words has every language that an export is translated into.
    """
    codes, cells = distinct(column)
    rows = np.flatnonzero(unread | ~np.isnan(mg_dl))
    padded = np.r_[np.nan, mg_dl[rows], np.nan]
    found = np.full(len(column), np.nan)
    order = np.argsort(codes[rows], kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(codes[rows][order])) + 1):
        row = rows[places[0]]
        if not unread[row] or not cells[codes[row]].replace(" ", "").isalpha():
            continue
        beside = np.r_[padded[places], padded[places + 2]]
        if len(beside := beside[np.isfinite(beside)]):
            if (median := np.median(beside)) <= _BESIDE_LOW_MG_DL:
                found[rows[places]] = BELOW_RANGE
            elif median >= _BESIDE_HIGH_MG_DL:
                found[rows[places]] = ABOVE_RANGE
    return found
