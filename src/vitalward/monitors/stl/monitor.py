"""The online monitor."""

import copy
import weakref
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vitalward.errors import InputError
from vitalward.monitors.stl import blocks, engine, packing
from vitalward.monitors.stl.formula import Formula
from vitalward.monitors.stl.memory import NODE, STREAM, VECTOR, WORD, Floats, Ints, release
from vitalward.monitors.stl.operators import CONSTANT
from vitalward.monitors.stl.program import Program
from vitalward.monitors.stl.results import Layout, Result
from vitalward.monitors.stl.syntax import MAX_WINDOW_NS, parse
from vitalward.signals.times import FOREVER, NEVER

STATE_VERSION = 2
MAX_SIGNALS = 60  # Each has a bit of a word.
MAX_STREAMS = 1_000_000
MAX_BYTES = 256 * 2**20
_MIN_ROWS = 16
_INT, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_Array, _contiguous = np.ndarray, np.ascontiguousarray  # `update` counts its nanoseconds.
_NO_INTS = np.zeros(0, np.int64)
_ABSENT = np.int64(engine.ABSENT).view(np.float64)
_ROOM, _ROWS, _LAST, _OVERFLOWS = (
    STREAM.names.index(name)  # type: ignore[union-attr]
    for name in ("room", "rows", "last_ns", "overflows")
)


class Monitor:
    """Judges a formula over one stream or many, as their samples arrive.

    With no options it equals rtamt's discrete offline evaluator. It is `Stateful`, with a stream
    for a slot, and `copy.deepcopy` clones it.

    - `parameters`: the names that are not signals, each with the value that a stream starts with.
    - `hold_ns`: how long a sample stays in force, for all signals or by name. A longer silence is
      a gap, and a window includes the sample in force at its start. Without it there are no gaps,
      and a signal is unknown in a row that lacks it.
    - `unknown_outside`: the time before the first sample, and after `finish`, is unknown.
    - `explain`: results also have `decided`, at the cost of judging a row at a time.
    - `max_bytes`: the memory for one stream's windows. A stream that needs more forgets its past,
      which becomes unknown; see `overflows`.
    """

    def __init__(
        self,
        formula: str | Formula,
        streams: int = 1,
        *,
        parameters: Mapping[str, float] | None = None,
        hold_ns: int | Mapping[str, int] | None = None,
        unknown_outside: bool = False,
        explain: bool = False,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self.formula = parse(formula) if isinstance(formula, str) else formula
        names = self.formula.names
        parameters = {name: value for name, value in (parameters or {}).items() if name in names}
        self.parameters = tuple(parameters)
        self.signals = tuple(name for name in names if name not in parameters)
        check_signals(self.signals)
        holds = None if hold_ns is None else _holds(hold_ns, self.signals)
        self._options: dict[str, Any] = {
            "parameters": parameters,
            "hold_ns": holds,
            "unknown_outside": unknown_outside,
            "explain": explain,
            "max_bytes": max_bytes,
        }
        program = self._program = Program(self.formula, parameters, holds, unknown_outside, explain)
        row_bytes = 2 * WORD * program.columns  # A block is up to twice the rows in use.
        self._max_rows = max_bytes // row_bytes
        if self._max_rows < _MIN_ROWS:
            least = _MIN_ROWS * row_bytes
            raise InputError(f"max_bytes is too small for this formula: give at least {least}")
        if streams != 1 or explain:
            program.lay_out_by_row()
        program.record["max_rows"] = self._max_rows
        self._address = program.record.ctypes.data
        self._layout = Layout(self.formula, program.parts, program.values, program.early, explain)
        self._only = self.signals[0] if len(self.signals) == 1 else ""
        meaning = STATE_VERSION, str(self.formula), sorted(parameters), holds, unknown_outside
        self._seal = zlib.crc32(repr((meaning, explain, program.columns)).encode())
        self.streams = 0
        self._headers = np.zeros((0, len(program.blank)), np.int64)
        self._latest_ns = np.zeros(0, np.int64)
        self._owned = [self._headers]
        weakref.finalize(self, _release, program, self._owned).atexit = False
        self.grow(streams)

    @cached_property
    def _advance(self) -> Callable[[int, Ints, Floats, Ints], Ints]:
        """Loaded on first use, so that making a monitor never waits for the compiler."""
        return _entry_point()

    def update(
        self,
        times_ns: ArrayLike,
        /,
        stream: ArrayLike | None = None,
        present: Mapping[str, ArrayLike] | None = None,
        **signals: ArrayLike,
    ) -> Result:
        """Judge new rows. Each stream's times must rise; streams may be mixed in any order.

        A signal is missing from every row if it is left out, and from the rows where its mask in
        `present` is false. NaN is a sample whose value is unknown. A refused call changes nothing.
        """
        times = _contiguous(times_ns)
        if times.dtype is not _INT or times.ndim != 1:
            times = _whole(times, "times_ns")
        try:
            given = signals[self._only]
            values = _contiguous(given, _FLOAT)
            plain = type(given) is _Array and values.ndim == 1 and len(values) == len(times)
        except (KeyError, TypeError, ValueError):
            plain = False
        if not plain or present or len(signals) > 1:
            values = self._gather(times, signals, present or {})
        lone = stream is None and self.streams == 1
        slots = _NO_INTS if lone else self._slots(stream, len(times))
        try:
            return Result(self._advance(self._address, times, values, slots), self._layout)
        except IndexError:
            row = self._program.record["fault"].item()
            slot = 0 if lone else slots[row]
            raise self._refusal(row, int(times[row]), int(slot)) from None

    def finish(self, stream: ArrayLike | None = None) -> Result:
        """End some streams, or all: every open row becomes final, and the streams start afresh."""
        slots = self._existing(stream)
        report = self._advance(self._address, _NO_INTS, np.zeros(0), slots)
        self._headers[slots, _LAST] = self._latest_ns[slots] = NEVER
        return Result(report, self._layout)

    def set_parameters(self, stream: ArrayLike | None = None, /, **values: ArrayLike) -> None:
        """Change parameters of some streams, or all, for the rows that arrive from now on."""
        if isinstance(stream, int) and 0 <= stream < self.streams:  # as after each `load`
            slots: Ints | slice = slice(stream, stream + 1)
        else:
            slots = self._existing(stream)
        if unknown := values.keys() - self.parameters:
            known = ", ".join(self.parameters) or "none"
            raise InputError(f"{min(unknown)} is not a parameter: the formula has {known}")
        for name, value in values.items():
            self._headers.view(np.float64)[slots, self._program.parameters[name] // WORD] = value

    @property
    def overflows(self) -> Ints:
        """For each stream, how often its windows have outgrown `max_bytes`."""
        return self._headers[: self.streams, _OVERFLOWS].copy()

    @property
    def nbytes(self) -> int:
        """The memory that the streams hold."""
        cells = int(self._headers[:, _ROOM].sum()) * self._program.columns
        return WORD * cells + self._headers.nbytes

    def grow(self, slots: int) -> None:
        """Make room for streams 0 to `slots` − 1. New ones start blank."""
        if not 0 <= slots <= MAX_STREAMS:
            raise InputError(f"a monitor has 0 to {MAX_STREAMS:,} streams, not {slots:,}")
        if slots > len(self._headers):
            more = max(slots, 2 * len(self._headers)) - len(self._headers)
            self._headers = np.vstack([self._headers, np.tile(self._program.blank, (more, 1))])
            self._latest_ns = np.concatenate([self._latest_ns, np.full(more, NEVER)])
            self._owned[0] = self._headers
            self._program.record["headers"] = self._headers_at = self._headers.ctypes.data
            self._program.record["latest"] = self._latest_ns.ctypes.data
        self._program.record["streams"] = self.streams = max(slots, self.streams)

    def is_blank(self, slot: int) -> bool:
        return self._latest_ns.item(slot) == NEVER

    def save(self, slot: int) -> bytes:
        """A stream's windows and parameters, for a monitor of the same formula and options."""
        body = packing.pack(self._address, self._header_at(slot), _ROWS).tobytes()
        return self._check(body) + body

    def load(self, slot: int, saved: bytes) -> bool:
        """Restore a stream. If `saved` is empty, corrupt or of another layout, blank it: False."""
        address, header, body = self._header_at(slot), self._headers[slot], saved[4:]
        release(address, 1, 0)
        header[:], self._latest_ns[slot] = self._program.blank, NEVER
        if saved[:4] != self._check(body):
            return False
        words = packing.unpack(np.frombuffer(body, np.uint8))
        cells = words[len(header) - _ROWS :].reshape(self._program.columns, -1).copy()
        if cells.shape[1] > self._max_rows:
            return False
        np.add.accumulate(times := cells[0], out=times)
        header[_ROWS:] = words[: len(header) - _ROWS]
        self._latest_ns[slot] = header[_LAST]
        blocks.adopt(self._address, address, cells)
        return True

    def _header_at(self, slot: int) -> int:
        if not 0 <= slot < self.streams:
            raise IndexError(slot)
        address: int = self._headers_at + int(slot) * self._program.blank.nbytes
        return address

    def __deepcopy__(self, _memo: object = None) -> "Monitor":
        clone = Monitor(self.formula, self.streams, **copy.deepcopy(self._options))
        for slot in range(self.streams):
            clone.load(slot, self.save(slot))
        return clone

    __copy__ = __deepcopy__

    def __reduce__(self) -> str:
        raise TypeError("a Monitor cannot be pickled: use save and load")

    def _check(self, body: bytes) -> bytes:
        return zlib.crc32(body, self._seal).to_bytes(4, "little")

    def _gather(
        self, times: Ints, signals: Mapping[str, ArrayLike], present: Mapping[str, ArrayLike]
    ) -> Floats:
        if unknown := (signals.keys() | present.keys()) - set(self.signals):
            known = ", ".join(self.signals) or "none"
            raise InputError(f"{min(unknown)} is not a signal of the formula: it has {known}")
        values = np.full((len(self.signals), len(times)), _ABSENT)
        for row, name in zip(values, self._program.signals, strict=True):
            if name in signals:
                mask = (
                    _column(present[name], f"{name}'s mask", times) != 0
                    if name in present
                    else True
                )
                np.copyto(row, _column(signals[name], name, times), where=mask)
        return values.ravel()

    def _slots(self, stream: ArrayLike | None, rows: int) -> Ints:
        if stream is None:
            raise InputError(
                f"there are {self.streams} streams: say whose rows these are in stream="
            )
        slots = _whole(stream, "stream")
        if np.ndim(stream) == 0:
            return np.repeat(slots, rows)
        if len(slots) != rows:
            raise InputError(f"stream has {len(slots)} entries for {rows} times: give one for each")
        return slots

    def _existing(self, stream: ArrayLike | None) -> Ints:
        slots = np.arange(self.streams) if stream is None else _whole(stream, "stream")
        if len(slots) and not 0 <= slots.min() <= slots.max() < self.streams:
            raise InputError(f"streams are numbered from 0 to {self.streams - 1}: grow the monitor")
        return slots

    def _refusal(self, row: int, time_ns: int, slot: int) -> InputError:
        self._existing(slot)
        if not NEVER < time_ns < FOREVER:
            return InputError(f"row {row}: {time_ns} is not a time: give nanoseconds since 1970")
        return InputError(
            f"row {row}: time {time_ns} is not after the one before it in stream {slot}: "
            "sort the rows, and put samples of the same time in one row"
        )


def check_signals(signals: Collection[str]) -> None:
    """What a monitor asks of a formula, beyond what `parse` does."""
    if len(signals) > MAX_SIGNALS:
        raise InputError(f"the formula has over {MAX_SIGNALS} signals: split it into several")
    if taken := {"stream", "present"}.intersection(signals):
        raise InputError(f"a signal cannot be called {min(taken)}: rename it")


@cache
def _entry_point() -> Callable[[int, Ints, Floats, Ints], Ints]:
    """`advance` without numba's dispatch on types, which takes as long as judging 50 rows."""
    signature = "(int64, int64[::1], float64[::1], int64[::1])"
    return engine.advance.compile(signature)  # type: ignore[attr-defined,no-any-return]


def _holds(hold_ns: int | Mapping[str, int], signals: tuple[str, ...]) -> dict[str, int]:
    holds = hold_ns if isinstance(hold_ns, Mapping) else dict.fromkeys(signals, hold_ns)
    for name in signals:
        if not 0 <= holds.get(name, -1) <= MAX_WINDOW_NS:
            raise InputError(f"hold_ns needs a duration for {name}, from 0 to a year")
    return {name: int(holds[name]) for name in signals}


def _whole(given: ArrayLike, name: str) -> Ints:
    array = np.ascontiguousarray(given)
    if array.dtype.kind == "M":
        array = array.astype("datetime64[ns]").view(np.int64)
    if array.ndim != 1 or (array.dtype.kind not in "iu" and len(array)):
        raise InputError(f"{name} must be a flat array of integers, not {array.dtype}{array.shape}")
    return array.astype(np.int64, copy=False)


def _column(given: ArrayLike, name: str, times: Ints) -> Floats:
    try:
        if type(given) is not _Array and isinstance(given, _Array):
            given = np.ma.filled(given.astype(_FLOAT), np.nan)
        values = _contiguous(given, _FLOAT)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, with NaN for a missing one") from None
    if values.ndim != 1 or len(values) != len(times):
        raise InputError(f"{name} has shape {values.shape}: give one value for each of the times")
    return values


def _release(program: Program, owned: list[Ints]) -> None:
    headers, vectors = owned[0], program.table[program.table["op"] != CONSTANT]
    release(headers.ctypes.data, len(headers), program.blank.nbytes)
    release(vectors.ctypes.data, len(vectors), NODE.itemsize)
    release(program.outputs.ctypes.data, len(program.outputs), VECTOR.itemsize)
