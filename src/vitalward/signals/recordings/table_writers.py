"""Writing frames as tables that `read_recording` reads back with no options."""

import math
from collections.abc import Iterable
from typing import TextIO

import numpy as np

from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Frame, Waveform
from vitalward.signals.recordings.runs import Times, Values, in_pieces
from vitalward.signals.times import MILLISECOND, SECOND

_GLUCOSE_COLUMNS = {
    "glucose": "glucose_mg_dl",
    "bolus": "bolus_u",
    "carbs": "carbs_g",
    "basal": "basal_u_per_h",
}
_OPTIONAL_COLUMNS = {"long_acting": "long_acting_u", "glucose_reference": "glucose_reference_mg_dl"}
_WORDS = {BELOW_RANGE: "Low", ABOVE_RANGE: "High"}


def write_csv(
    frames: Iterable[Frame],
    file: TextIO,
    catalogue: Catalogue = BUILT_IN,
    *,
    with_codec: bool = False,
) -> None:
    """Write one signal's frames, in time order, as `time,value,signal,unit,rate_hz`.

    A missing value is empty, and so is the rate of readings.
    `with_codec` adds `reconstructed`: the lossy codec, or nothing where the samples are exact.
    """
    file.write(f"time,value,signal,unit,rate_hz{',reconstructed' * with_codec}\n")
    for frame in in_pieces(frames):
        is_waveform = isinstance(frame, Waveform)
        rate = repr(float(frame.rate_hz)) if isinstance(frame, Waveform) else ""
        tail = f"{csv_cell(frame.signal)},{csv_cell(catalogue[frame.signal].unit)},{rate}"
        if with_codec:
            tail += f",{frame.codec if isinstance(frame, Waveform) else ''}"
        times = _times(frame.times_ns, 1_000 if is_waveform else SECOND)
        rows = zip(times, value_texts(frame.values), strict=True)
        file.write("".join([f"{time},{value},{tail}\n" for time, value in rows]))


def write_glucose_table(frames: Iterable[Frame], file: TextIO) -> None:
    """Write glucose, insulin and carbs as the plain glucose table. Other signals are left out."""
    headers = _GLUCOSE_COLUMNS | _OPTIONAL_COLUMNS
    columns: dict[str, dict[int, str]] = {name: {} for name in _GLUCOSE_COLUMNS}
    for frame in frames:
        if frame.signal in headers:
            cells = zip(frame.times_ns.tolist(), value_texts(frame.values), strict=True)
            columns.setdefault(frame.signal, {}).update(cells)
    times_ns = sorted(set().union(*columns.values()))
    file.write(",".join(["time", *(headers[name] for name in columns)]) + "\n")
    for time_ns, time in zip(times_ns, _times(np.array(times_ns, np.int64), SECOND), strict=True):
        file.write(",".join([time, *(cells.get(time_ns, "") for cells in columns.values())]) + "\n")


def value_texts(values: Values) -> list[str]:
    distinct, places = np.unique(values, return_inverse=True)
    texts = ["" if math.isnan(x) else _WORDS.get(x) or f"{x:.15g}" for x in distinct.tolist()]
    return [texts[place] for place in places.tolist()]


def _times(times_ns: Times, coarsest_ns: int) -> list[str]:
    """ISO 8601 in UTC: in whole seconds or milliseconds where that is exact, else microseconds."""
    exact = (ns for ns in (SECOND, MILLISECOND) if ns <= coarsest_ns and not (times_ns % ns).any())
    unit = {SECOND: "s", MILLISECOND: "ms", 0: "us"}[next(exact, 0)]
    moments = (times_ns + 500).view("M8[ns]").astype(f"M8[{unit}]")
    texts: list[str] = np.datetime_as_string(moments, timezone="UTC").tolist()
    return texts


def csv_cell(text: str) -> str:
    """A cell that a spreadsheet shows and does not run."""
    text = f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
    return '"' + text.replace('"', '""') + '"' if set(text) & set('",\r\n') else text
