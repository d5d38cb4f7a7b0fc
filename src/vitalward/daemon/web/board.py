"""Every patient's latest values and verdicts, in arrays that a batch updates all at once."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Table, select

from vitalward.daemon.web.calls import Json
from vitalward.models.verdicts import Verdict
from vitalward.monitors.sources import source_of
from vitalward.pipeline.pipeline import Outcome, Pipeline
from vitalward.pipeline.vetting import VETTED
from vitalward.reports.traces import reading
from vitalward.signals.batches import Series
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.times import FOREVER, NEVER, format_time
from vitalward.store.schema import readings, streams, verdicts
from vitalward.store.verdicts import spans

# Each value that a tile shows, with its decimals.
VITALS = {"glucose": 0, "glucose_rate": 1, "heart_rate": 0, "pulse_rate": 0, "spo2": 0}
VITALS |= {"iob": 1, "glucose_forecast": 0, "forecast_untrusted": 0}
# These change with every beat. Once a second is enough, and is easier to read.
RESTLESS = "heart_rate", "pulse_rate"

_VETTED = [signal for signals in VETTED.values() for signal in signals]
_VERDICTS = [None, *Verdict]
_ROW = np.dtype(
    [
        ("values", "f8", len(VITALS)),
        ("times_ns", "i8", len(VITALS)),
        ("verdicts", "i1", len(_VETTED)),  # indices of _VERDICTS
    ]
)
_BLANK = np.array((np.nan, NEVER, 0), _ROW)

Stored = tuple[Sequence[Any], Mapping[tuple[str, str], str]]


def read_stored(connection: Connection, tails: Iterable[Frame]) -> Stored:
    """The last reading of each vital, and the last verdict on each signal: one look-up each."""

    def newest(table: Table, time: str, names: Iterable[str], value: str) -> Sequence[Any]:
        own = select(table).filter_by(patient=streams.c.patient, signal=streams.c.signal)
        own = own.where(table.c[value].is_not(None)).order_by(table.c[time].desc()).limit(1)
        last = (own.with_only_columns(table.c[name]).scalar_subquery() for name in (time, value))
        query = select(streams.c.patient, streams.c.signal, *last)
        rows = connection.execute(query.where(streams.c.signal.in_(list(names))))
        return [row for row in rows if row[-1] is not None]

    rulings = {(p, s): last for p, s, _, last in newest(verdicts, "start_ns", _VETTED, "verdict")}
    # A signal that began within the last minute is only in the log.
    for stream in {(f.patient, f.signal) for f in tails if f.signal in _VETTED} - rulings.keys():
        for span in spans(connection, *stream, FOREVER - 1):
            rulings[stream] = span.verdict
    return newest(readings, "time_ns", VITALS, "value"), rulings


class Board:
    """`changes` gives what differs from what it last gave, and `told` all that it has given."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._rows: NDArray[np.void] = np.empty(0, _ROW)
        self._told: dict[str, NDArray[Any]] = {}

    def _grown(self) -> NDArray[np.void]:
        if more := len(self._pipeline.patients) - len(self._rows):
            self._rows = np.append(self._rows, np.repeat(_BLANK, more))
        return self._rows

    def hear(self, outcome: Outcome) -> None:
        rows = self._grown()
        for column, name in enumerate(VITALS):
            if name in outcome.series:
                self._take(column, name, outcome.series[name])
        for ruling in outcome.rulings:
            column = _VETTED.index(ruling.signal)
            rows["verdicts"][ruling.slot, column] = _VERDICTS.index(ruling.verdict)

    def _take(self, column: int, name: str, series: Series) -> None:
        slots, times_ns, values = series
        newer = times_ns > self._rows["times_ns"][slots, column]
        if source_of(name) == name:  # an unknown rate replaces the last, a missing reading does not
            newer &= ~np.isnan(values)
        kept = np.flatnonzero(newer)
        last = kept[np.diff(slots[kept], append=-1) != 0]
        self._rows["values"][slots[last], column] = values[last].round(VITALS[name])
        self._rows["times_ns"][slots[last], column] = times_ns[last]

    def restore(self, stored: Stored, tails: Iterable[Frame]) -> None:
        """Fill in what was known before a restart. What has been heard since stands."""
        rows, slots = self._grown(), self._pipeline.slots
        values, rulings = stored
        logged = [
            (frame.patient, frame.signal, frame.times_ns[last], frame.values[last])
            for frame in tails
            if isinstance(frame, Readings) and frame.signal in VITALS
            for last in np.flatnonzero(~np.isnan(frame.values))[-1:]
        ]
        columns = {name: column for column, name in enumerate(VITALS)}
        for patient, name, time_ns, value in [*values, *logged]:
            at = slots.get(patient), columns[name]
            if at[0] is not None and time_ns > rows["times_ns"][at]:
                rows["values"][at], rows["times_ns"][at] = np.round(value, VITALS[name]), time_ns
        for (patient, signal), verdict in rulings.items():
            if patient in slots and not rows["verdicts"][slots[patient], _VETTED.index(signal)]:
                rows["verdicts"][slots[patient], _VETTED.index(signal)] = _VERDICTS.index(verdict)

    def _columns(self, now_ns: int) -> dict[str, NDArray[Any]]:
        rows, catalogue = self._grown(), self._pipeline.policy.catalogue
        holds_ns = np.array([catalogue[source_of(name)].hold_ns for name in VITALS])
        # 0 for never heard, 1 for fresh and 2 for stale.
        ages = (rows["times_ns"] != NEVER) * (1 + (rows["times_ns"] < now_ns - holds_ns))
        return {
            **{name: rows["values"][:, i].copy() for i, name in enumerate(VITALS)},
            "glucose_time": rows["times_ns"][:, 0].copy(),
            "freshness": ages @ 3 ** np.arange(len(VITALS)),
            "trust": rows["verdicts"] @ len(_VERDICTS) ** np.arange(len(_VETTED)),
        }

    def changes(self, now_ns: int, skipping: Collection[str] = ()) -> dict[str, Json]:
        """By field, then by patient. A new patient has every field that is not skipped."""
        found = {}
        for name, new in self._columns(now_ns).items():
            if name not in skipping:
                old, self._told[name] = self._told.get(name, new[:0]), new
                differs, both = np.ones(len(new), bool), new[: len(old)]
                differs[: len(old)] = (both != old) & ((both == both) | (old == old))
                if len(slots := np.flatnonzero(differs)):
                    found[name] = self._by_patient(name, new[slots], slots.tolist())
        return found

    def told(self) -> dict[str, Json]:
        return {name: self._by_patient(name, c, range(len(c))) for name, c in self._told.items()}

    def patients(self, now_ns: int, slots: list[int]) -> list[Json]:
        columns = {
            name: _json(name, column[slots]) for name, column in self._columns(now_ns).items()
        }
        columns = {"patient": [self._pipeline.patients[slot] for slot in slots]} | columns
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _by_patient(self, name: str, column: NDArray[Any], slots: Iterable[int]) -> Json:
        patients = map(self._pipeline.patients.__getitem__, slots)
        return dict(zip(patients, _json(name, column), strict=True))


def _json(name: str, column: NDArray[Any]) -> list[Any]:
    """A column has few distinct values, so each is put in words once."""
    distinct, indices = np.unique(column, return_inverse=True)
    worded = list(map(_WORDING.get(name, _number), distinct.tolist()))
    return list(map(worded.__getitem__, indices.tolist()))


def _number(value: float) -> float | str | None:
    return int(value) if value.is_integer() else reading(value)


def _digits(code: int, names: Iterable[str], words: Sequence[str | None]) -> Json:
    digits = ((name, code // len(words) ** i % len(words)) for i, name in enumerate(names))
    return {name: words[digit] for name, digit in digits if digit}


_WORDING: Mapping[str, Callable[[Any], Any]] = {
    "glucose_time": lambda time_ns: None if time_ns == NEVER else format_time(time_ns),
    "freshness": lambda code: _digits(code, VITALS, (None, "fresh", "stale")),
    "trust": lambda code: _digits(code, _VETTED, _VERDICTS),
}
