"""What a translated export's words mean, judged from its rows, since no list has every language."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.recordings.runs import Values
from vitalward.signals.recordings.table import distinct

# A sensor leaves its range at about 40 and 400 mg/dL, from a reading that is already near there.
_BESIDE_LOW_MG_DL, _BESIDE_HIGH_MG_DL = 80, 300


def commonest(column: "pd.Series[str]", rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which rows have the cell that most of `rows` have."""
    if not rows.any():
        return rows
    codes, _ = distinct(column)
    kinds, counts = np.unique(codes[rows], return_counts=True)
    same: NDArray[np.bool_] = codes == kinds[counts.argmax()]
    return same


def beyond_range(column: "pd.Series[str]", mg_dl: Values, unread: NDArray[np.bool_]) -> Values:
    """Low or High for each `unread` word that stands beside low or high readings, else NaN."""
    codes, cells = distinct(column)
    rows = np.flatnonzero(unread | ~np.isnan(mg_dl))
    padded = np.r_[np.nan, mg_dl[rows], np.nan]
    found = np.full(len(column), np.nan)
    for code in np.unique(codes[unread]).tolist():
        if not cells[code].replace(" ", "").isalpha():
            continue
        places = np.flatnonzero(codes[rows] == code)
        beside = np.r_[padded[places], padded[places + 2]]
        if len(beside := beside[np.isfinite(beside)]):
            if (median := np.median(beside)) <= _BESIDE_LOW_MG_DL:
                found[rows[places]] = BELOW_RANGE
            elif median >= _BESIDE_HIGH_MG_DL:
                found[rows[places]] = ABOVE_RANGE
    return found
