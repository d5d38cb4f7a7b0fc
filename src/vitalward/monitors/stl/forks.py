"""What a formula would say if a stream went on in a given way, without disturbing the stream."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vitalward.kernel import kernel
from vitalward.monitors.stl.engine import advance
from vitalward.monitors.stl.formula import Formula
from vitalward.monitors.stl.memory import (
    WORD,
    Floats,
    Ints,
    allocate,
    floats,
    inlined,
    ints,
    memmove,
    program_at,
    stream_at,
)
from vitalward.monitors.stl.monitor import Monitor
from vitalward.monitors.stl.reports import VALUES

# The stream that every continuation runs in. A caller's streams are numbered from 1.
FORK = 0


class ForkingMonitor(Monitor):
    """A monitor with a rule's options, whose streams can be continued on trial."""

    def __init__(
        self, formula: Formula, parameters: Mapping[str, float], hold_ns: Mapping[str, int]
    ) -> None:
        super().__init__(formula, 2, parameters=parameters, hold_ns=hold_ns, unknown_outside=True)

    def foresee(
        self,
        streams: Ints,
        times_ns: Ints,
        signals: Mapping[str, Floats],
        steps_ns: Ints,
        paths: Mapping[str, Floats],
    ) -> tuple[Floats, Floats]:
        """Judge real rows, and after each, every one of its continuations.

        `paths[name][row, path, k]` is a signal's value `steps_ns[k]` after a row. The results are
        the least robustness that each row made final, and the least that each path would. That is
        +∞ if there is none, and NaN if an unknown one could be a violation.
        """
        names = self._program.signals
        real = np.stack([signals[name] for name in names], axis=1, dtype=np.float64)
        ahead = np.stack([paths[name] for name in names], axis=2, dtype=np.float64)
        rows, count = ahead.shape[:2]
        actual, foreseen = np.empty(rows), np.empty((rows, count))
        given = np.array(streams), np.array(times_ns), np.ascontiguousarray(real), steps_ns
        ahead = np.ascontiguousarray(ahead).reshape(rows, count, -1)
        _foresee(self._address, *given, ahead, actual, foreseen)
        return actual, foreseen


@inlined
def _fork(program: Any, stream: int) -> None:
    source = program.headers + stream * program.header_bytes
    target = program.headers + FORK * program.header_bytes
    words = stream_at(source).room * program.columns
    block = allocate(stream_at(target).block, words)
    memmove(block, stream_at(source).block, WORD * words)
    memmove(target, source, program.header_bytes)
    stream_at(target).block = block
    ints(program.latest)[FORK] = ints(program.latest)[stream]


@inlined
def _least(report: Ints) -> float:
    values, least, unknown = floats(np.int64(report.ctypes.data)), math.inf, False
    for i in range(report[VALUES], report[VALUES + 1]):
        unknown |= math.isnan(values[i])
        if values[i] < least:
            least = values[i]
    return math.nan if unknown and least >= 0 else least


@kernel
def _foresee(
    address: int,
    streams: Ints,
    times_ns: Ints,
    real: Floats,
    steps_ns: Ints,
    paths: Floats,
    actual: Floats,
    foreseen: Floats,
) -> None:
    ahead_ns, forks = np.empty(len(steps_ns), np.int64), np.empty(len(steps_ns), np.int64)
    for i in range(len(streams)):
        actual[i] = _least(advance(address, times_ns[i : i + 1], real[i], streams[i : i + 1]))
        for k in range(len(steps_ns)):
            ahead_ns[k], forks[k] = times_ns[i] + steps_ns[k], FORK
        for path in range(paths.shape[1]):
            _fork(program_at(address), streams[i])
            foreseen[i, path] = _least(advance(address, ahead_ns, paths[i, path], forks))
