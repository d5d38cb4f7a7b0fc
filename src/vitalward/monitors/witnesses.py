"""A second signal's word, which keeps an alert at medium priority for as long as it holds.

An alert never waits for its witness. So that the order in which two devices' frames arrive does not
decide the priority, the witness is heard from LAG_NS before the raise, and then LAG_NS behind the
rule's own signal. Only a failure up to the moment of the raise counts as soon as it is known.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.alignment import WAIT_NS, Rows
from vitalward.signals.state import StateTable
from vitalward.signals.times import FOREVER, NEVER, SECOND

LAG_NS = WAIT_NS
# A signal has stopped once nothing has arrived for this much longer than its hold.
SILENCE_NS = 8 * SECOND
# Runs remembered, for a witness that is ahead. Before the oldest of them, it is unknown.
RUNS = 16

_ROW = np.dtype(
    [
        ("since_ns", "i8"),  # the start of the run in which the condition now holds, or FOREVER
        ("stale_ns", "i8"),  # when the last row stops standing for the signal
        ("heard_ns", "i8"),  # when that row arrived
        ("raised_ns", "i8"),  # of the last episode
        ("lapse_ns", "i8"),  # the end of the run that it relies on, or FOREVER
        ("ended", "i8"),
        ("runs_ns", "i8", (RUNS, 2)),  # the last that ended: from, and up to
    ]
)
_NO_RUNS: NDArray[np.int64] = np.empty((0, 3), np.int64)  # slot, from, up to


class Witness(StateTable):
    """The runs of time in which one condition was known to hold."""

    def __init__(self, hold_ns: int) -> None:
        super().__init__(_ROW, 1, since_ns=FOREVER, stale_ns=NEVER, heard_ns=NEVER, lapse_ns=NEVER)
        self._hold_ns = hold_ns
        # One batch may span hours, so the runs that it pushes out are kept until the next.
        self._pushed_out = _NO_RUNS

    def hear(self, rows: Rows, verdicts: NDArray[np.int64], now_ns: int) -> None:
        slots, times_ns, _ = rows
        self._pushed_out = _hear(self.rows, slots, times_ns, verdicts, self._hold_ns, now_ns)

    def forget_batch(self) -> None:
        self._pushed_out = _NO_RUNS

    def finish(self) -> None:
        """A recording's samples arrive at their own times, however they were cut into batches."""
        self.rows["heard_ns"] = np.minimum(self.rows["heard_ns"], self.rows["stale_ns"])

    def call(self, slot: int, raised_ns: int) -> None:
        """Rely on the witness for an episode."""
        row, from_ns = self.rows[slot], raised_ns - LAG_NS
        older = self._pushed_out[self._pushed_out[:, 0] == slot, 1:]
        runs_ns = np.vstack([older, row["runs_ns"], [row["since_ns"], FOREVER]])
        around = (runs_ns[:, 0] <= from_ns) & (from_ns < runs_ns[:, 1])
        row["raised_ns"], row["lapse_ns"] = raised_ns, runs_ns[around, 1].max(initial=NEVER)

    def holds(self, slots: Any, reached_ns: Any, stopped: Any, now_ns: int) -> NDArray[np.bool_]:
        """For episodes whose own signal has come to `reached_ns`, and may have `stopped` there."""
        rows = self.rows
        lapse_ns = rows["lapse_ns"][slots]
        unbroken = lapse_ns == FOREVER
        silent = now_ns - rows["heard_ns"][slots] > self._hold_ns + SILENCE_NS
        fresh = (rows["stale_ns"][slots] > reached_ns - LAG_NS) & ~(stopped & silent)
        not_yet = (lapse_ns > np.maximum(rows["raised_ns"][slots], reached_ns - LAG_NS)) & ~stopped
        holds: NDArray[np.bool_] = np.where(unbroken, fresh, not_yet)
        return holds


@kernel
def _hear(
    table: Any, slots: Any, times_ns: Any, verdicts: Any, hold_ns: int, now_ns: int
) -> NDArray[np.int64]:
    pushed_out = np.empty((len(slots), 3), np.int64)
    count = 0
    for i in range(len(slots)):
        row, time_ns = table[slots[i]], times_ns[i]
        if row.since_ns != FOREVER and (verdicts[i] != 1 or time_ns >= row.stale_ns):
            run_ns = row.runs_ns[row.ended % RUNS]
            pushed_out[count, 0] = slots[i]
            pushed_out[count, 1], pushed_out[count, 2] = run_ns[0], run_ns[1]
            count += 1
            run_ns[0], run_ns[1] = row.since_ns, min(time_ns, row.stale_ns)
            if row.lapse_ns == FOREVER:
                row.lapse_ns = run_ns[1]
            row.since_ns = FOREVER
            row.ended += 1
        if verdicts[i] == 1:
            row.since_ns = min(row.since_ns, time_ns)
        row.stale_ns, row.heard_ns = time_ns + hold_ns + 1, now_ns
    return pushed_out[:count]
