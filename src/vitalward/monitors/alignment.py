"""Rows for a formula over several signals: the union of their sample times, each signal held.

Signals of one source arrive together, so their rows are ready at once. Between sources, a row waits
until every flowing source has reached its time, but no longer than WAIT_NS.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.sources import source_of
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.state import StateTable
from vitalward.signals.times import FOREVER, NEVER, SECOND

# Two devices' one-second frames of the same moment arrive up to a frame and some jitter apart.
WAIT_NS = 2 * SECOND
# A patient's samples that may wait for one formula: 16 s of a 1,000 Hz waveform, in 640 kB.
MAX_WAITING = 16_384

_SAMPLE = np.dtype(
    [("slot", "i8"), ("time_ns", "i8"), ("due_ns", "i8"), ("signal", "i8"), ("value", "f8")]
)
_SIGNAL = np.dtype([("source", "i8"), ("hold_ns", "i8"), ("event", "?")], align=True)
_HELD = np.dtype(
    [
        ("time_ns", "i8"),  # of the signal's latest sample that no longer waits
        ("value", "f8"),
        ("reached_ns", "i8"),  # in the first signal of a source: the time of its newest sample,
        ("heard_ns", "i8"),  # and when that arrived
        ("judged_ns", "i8"),  # in the first signal of all: the time of the last row
    ]
)
_NOTHING = Series(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Rows(NamedTuple):
    """Sorted by slot, then time. `values[k]` is the `k`th signal, NaN where it is stale."""

    slots: NDArray[np.int64]
    times_ns: NDArray[np.int64]
    values: NDArray[np.float64]


class Aligner:
    """It is `Stateful`. `late` holds, by slot, the span of the samples that missed their rows."""

    def __init__(self, signals: Sequence[str], catalogue: Catalogue) -> None:
        self.signals = signals
        self.late: dict[int, tuple[int, int]] = {}
        sources = [source_of(name) for name in signals]
        self._signals = np.zeros(len(signals), _SIGNAL)
        self._signals["source"] = [sources.index(source) for source in sources]
        self._signals["hold_ns"] = [catalogue[name].hold_ns for name in signals]
        self._signals["event"] = [catalogue[name].form == "event" for name in signals]
        self._is_plain = len(signals) == 1 and not self._signals["event"][0]
        blank: Any = (NEVER, np.nan, NEVER, NEVER, NEVER)
        self._table = StateTable(np.dtype([("held", _HELD, (len(signals),))]), 1, held=blank)
        self._held = self._table.rows["held"]
        self._waiting = np.empty(0, _SAMPLE)

    def grow(self, slots: int) -> None:
        self._table.grow(slots)
        self._held = self._table.rows["held"]

    def save(self, slot: int) -> bytes:
        """Nothing for a lone signal, whose samples are its rows."""
        if self._is_plain:
            return b""
        if not len(self._waiting):
            return self._table.save(slot)
        first, stop = np.searchsorted(self._waiting["slot"], (slot, slot + 1))
        return self._table.save(slot) + self._waiting[first:stop].tobytes()

    def load(self, slot: int, saved: bytes) -> bool:
        if self._is_plain:
            return True
        size = len(self._table.save(slot))
        fits = self._table.load(slot, b"" if len(saved[size:]) % _SAMPLE.itemsize else saved[:size])
        waiting = saved[size:] if fits else b""
        if waiting or len(self._waiting):
            mine = np.frombuffer(waiting, _SAMPLE).copy()
            mine["slot"] = slot
            first, stop = np.searchsorted(self._waiting["slot"], (slot, slot + 1))
            if len(mine) or first < stop:
                self._waiting = np.concatenate([self._waiting[:first], mine, self._waiting[stop:]])
        self.late.pop(slot, None)
        return fits

    def update(self, series: Mapping[str, Series], now_ns: int) -> Rows | None:
        """The rows that are ready, if any. At a `now_ns` of FOREVER nothing waits."""
        parts = [series.get(name, _NOTHING) for name in self.signals]
        bounds = [0]
        for part in parts:
            bounds.append(bounds[-1] + len(part.slots))
        if not bounds[-1] and not len(self._waiting):
            return None
        if self._is_plain:
            return Rows(parts[0].slots, parts[0].times_ns, parts[0].values[None])
        arrived = map(np.concatenate, zip(*parts, strict=True))
        slots, times_ns, values, self._waiting, late = _align(
            self._held, self._signals, self._waiting, np.array(bounds), now_ns, *arrived
        )
        for slot, from_ns, to_ns in late:
            known = self.late.get(slot, (from_ns, to_ns))
            self.late[slot] = min(from_ns, known[0]), max(to_ns, known[1])
        return Rows(slots, times_ns, values) if len(slots) else None


@kernel
def _align(
    table: Any,
    signals: Any,
    waiting: Any,
    bounds: Any,
    now_ns: int,
    slots: Any,
    times_ns: Any,
    values: Any,
) -> Any:
    """Signal `k`'s new samples are those from `bounds[k]` up to `bounds[k + 1]`."""
    count = len(signals)
    queue = np.empty(len(waiting) + len(slots), waiting.dtype)
    heads = np.empty(count, np.int64)
    rows_each = 1
    for k in range(count):
        heads[k] = bounds[k]
        rows_each = max(rows_each, 1 + signals[k].event)
    row_slots = np.empty(len(queue) * rows_each, np.int64)
    row_times_ns = np.empty(len(row_slots), np.int64)
    row_values = np.empty((count, len(row_slots)))
    late = []
    rows = kept = w = 0
    while True:
        slot = waiting[w].slot if w < len(waiting) else FOREVER
        for k in range(count):
            if heads[k] < bounds[k + 1]:
                slot = min(slot, slots[heads[k]])
        if slot == FOREVER:
            break
        held = table[slot]

        # Merge the slot's waiting and new samples, by time, into queue[kept:end].
        end, overdue_ns = kept, NEVER
        while True:
            time_ns = (
                waiting[w].time_ns if w < len(waiting) and waiting[w].slot == slot else FOREVER
            )
            first = -1
            for k in range(count):
                i = heads[k]
                if i < bounds[k + 1] and slots[i] == slot and times_ns[i] < time_ns:
                    first, time_ns = k, times_ns[i]
            if time_ns == FOREVER:
                break
            if first < 0:
                queue[end] = waiting[w]
                w += 1
            else:
                sample, source = queue[end], held[signals[first].source]
                sample.slot, sample.time_ns, sample.signal = slot, time_ns, first
                sample.value = values[heads[first]]
                # A fast clock must not carry the rows past the other sources' present.
                sample.due_ns = max(now_ns, time_ns) + WAIT_NS
                source.reached_ns, source.heard_ns = max(source.reached_ns, time_ns), now_ns
                heads[first] += 1
            if queue[end].due_ns <= now_ns or now_ns == FOREVER:
                overdue_ns = time_ns
            end += 1

        judged_ns, ready_ns = held[0].judged_ns, FOREVER
        for k in range(count):
            source, hold_ns = held[signals[k].source], signals[k].hold_ns
            recent = source.heard_ns + max(hold_ns, WAIT_NS) >= now_ns
            if signals[k].event or recent or source.reached_ns + hold_ns >= judged_ns:
                ready_ns = min(ready_ns, source.reached_ns)
        if end - kept > MAX_WAITING:
            overdue_ns = max(overdue_ns, queue[end - MAX_WAITING - 1].time_ns)
        ready_ns = max(ready_ns, overdue_ns, judged_ns)

        i, late_ns = kept, NEVER
        while i < end and queue[i].time_ns <= ready_ns:
            time_ns, latest = queue[i].time_ns, held[queue[i].signal]
            latest.time_ns, latest.value = time_ns, queue[i].value
            i += 1
            if time_ns <= judged_ns:  # It has missed its row, but it still stands in later ones.
                late_ns = time_ns
            elif i == end or queue[i].time_ns > time_ns:
                # A row is in force until the next, so the 0 after an event has a row of its own.
                ends_event = False
                for k in range(count):
                    ends_event |= signals[k].event and held[k].time_ns == time_ns
                for row_ns in range(time_ns, time_ns + 1 + ends_event):
                    for k in range(count):
                        absent = 0.0 if signals[k].event else np.nan
                        stale = row_ns - held[k].time_ns > signals[k].hold_ns
                        row_values[k, rows] = absent if stale else held[k].value
                    row_slots[rows], row_times_ns[rows], judged_ns = slot, row_ns, row_ns
                    rows += 1
        held[0].judged_ns = judged_ns
        if late_ns != NEVER:
            late.append((slot, queue[kept].time_ns, late_ns))
        for j in range(i, end):
            queue[kept] = queue[j]
            kept += 1
    return row_slots[:rows], row_times_ns[:rows], row_values[:, :rows], queue[:kept].copy(), late
