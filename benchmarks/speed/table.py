"""What a row measures, and how it is printed."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.traffic import peak_mb

SCALES = 0.1, 1, 10
HEAD = (
    "| Feature | Usual size | 0.1× | 1× | 10× | Growth | Peak MB, 1× → 10× "
    "| Ours ÷ peer, 1× → 10× |\n|---|---|--:|--:|--:|--:|--:|---|"
)
# Caches and noise alone take a linear cost a little past ten times.
MOST_GROWTH = 13
# The same for the cost above that of the small size, where that is large enough to be measured.
MOST_NET_GROWTH, LEAST_NET_SHARE = 20, 0.25
# So much may come from memory that the allocator already holds.
LEAST_MB = 16
REPEATS, ENOUGH_S = 5, 0.3


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    compiled: bool = False


class Row(NamedTuple):
    """`size` is the usual one, in words. A row without it has one size, and runs once."""

    name: str
    size: str
    measure: Callable[[], Cost]
    peer: str = ""
    measure_peer: Callable[[], Cost] | None = None


def least(measure):
    """The cheapest of a few runs. A slow one is repeated less."""
    costs = [measure()]
    while len(costs) < REPEATS and sum(cost.seconds for cost in costs) < ENOUGH_S:
        costs.append(measure())
    return min(costs)


def in_process(pid, work):
    """The CPU time that a process of ours takes during `work`, and its peak memory meanwhile."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from the present
    began_s = time.clock_gettime(clock.value)
    work()
    return Cost(time.clock_gettime(clock.value) - began_s, peak_mb(pid))


def outgrows_input(small, usual, large):
    net_s, large_net_s = usual.seconds - small.seconds, large.seconds - small.seconds
    return (
        large.seconds > MOST_GROWTH * usual.seconds
        or (net_s > LEAST_NET_SHARE * usual.seconds and large_net_s > MOST_NET_GROWTH * net_s)
        or large.megabytes > MOST_GROWTH * max(usual.megabytes, LEAST_MB)
    )


class Line:
    """A row at every scale."""

    def __init__(self):
        self.costs, self._ratios = {}, {}

    def measure(self, row, scale):
        self._row, self.costs[scale] = row, row.measure()
        if self._is_marked():  # one slow run on a shared machine is not a finding
            self.costs[scale] = min(self.costs[scale], row.measure())
        if row.peer and scale >= 1:
            self._ratios[scale] = self.costs[scale].seconds / row.measure_peer().seconds

    def _is_marked(self):
        return len(self.costs) == len(SCALES) and outgrows_input(*self.costs.values())

    def __str__(self):
        row, costs = self._row, self.costs
        growth = f"{costs[10].seconds / costs[1].seconds:.1f}×" if row.size else ""
        if self._is_marked():
            growth = f"**{growth}, faster than its input**"
        ratios = " → ".join(f"{ratio:.2g}" for ratio in self._ratios.values())
        cells = (
            row.name + " **(compiles)**" * any(cost.compiled for cost in costs.values()),
            row.size,
            *(_duration(costs[scale].seconds) if scale in costs else "" for scale in SCALES),
            growth,
            " → ".join(f"{costs[scale].megabytes:.0f}" for scale in costs if scale >= 1),
            ratios and f"{ratios} ({row.peer})",
        )
        return f"| {' | '.join(cells)} |"


def _duration(seconds):
    if seconds >= 0.1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 1 if seconds >= 0.001 else 2}f} ms"
