"""Runs: stretches of evenly spaced samples that stay on disk until they are asked for."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.times import SECOND

Values = NDArray[np.float64]
Times = NDArray[np.int64]
Read = Callable[[int, int], Values]
Decode = Callable[[int], Sequence[Values]]
AnyFrame = TypeVar("AnyFrame", bound=Frame)

# Files are decoded in blocks of about this many samples, over all their channels.
BLOCK_SAMPLES = 2**19
_PIECE_SAMPLES = 2**16

# At 250 Hz this is 20 ms, a fifth of a QRS complex: a bridge cannot hide a beat or invent one.
MAX_BRIDGED_SAMPLES = 5

# Short recordings stay in memory, so that hundreds of them hold no file descriptors.
_IN_MEMORY_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Run:
    """`count` samples from `start_ns`: those that `source(first, stop)` gives from `offset` on."""

    start_ns: int
    rate_hz: float
    count: int
    source: Read
    offset: int = 0

    def read(self, first: int, stop: int) -> Values:
        return self.source(self.offset + first, self.offset + stop)

    def time_ns(self, index: int) -> int:
        return self.start_ns + round(index * SECOND / Fraction(self.rate_hz))

    def index(self, time_ns: int) -> int:
        """How many samples come before a time."""
        elapsed_ns = time_ns - self.start_ns - Fraction(1, 2)
        return min(max(math.ceil(elapsed_ns * Fraction(self.rate_hz) / SECOND), 0), self.count)

    def cut(self, first: int, stop: int) -> "Run":
        start_ns = self.time_ns(first)
        return replace(self, start_ns=start_ns, count=stop - first, offset=self.offset + first)

    @property
    def end_ns(self) -> int:
        """The time of the sample after the last."""
        return self.time_ns(self.count)


# One cache for all files, so that memory does not grow with their number. It holds a default span
# and the blocks on either side, so each block is decoded once for all its channels.
@lru_cache(maxsize=4)
def _decoded(decode: Decode, block: int) -> Sequence[Values]:
    return decode(block)


def from_blocks(decode: Decode, channel: int, size: int) -> Read:
    """Read one channel of a file whose `decode(block)` gives `size` samples of it at a time."""

    def read(first: int, stop: int) -> Values:
        blocks = range(first // size, (stop - 1) // size + 1)
        return np.concatenate(
            [
                _decoded(decode, b)[channel][max(first - b * size, 0) : stop - b * size]
                for b in blocks
            ]
        )

    return read


def in_pieces(frames: Iterable[AnyFrame]) -> Iterator[AnyFrame]:
    """Long frames cut up, so that a writer's working copies stay small."""
    for frame in frames:
        count = len(frame.samples if isinstance(frame, Waveform) else frame.values)
        for first in range(0, count, _PIECE_SAMPLES):
            yield cast(AnyFrame, frame.cut(first, first + _PIECE_SAMPLES))


class Spool:
    """Samples in a temporary file, so that a long table costs no more memory than a short one.

    The file has no name and is its owner's alone. It goes when the spool does.
    """

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, values: Values) -> None:
        self._file.write(values.tobytes())
        self.count += len(values)

    def read(self, first: int, stop: int) -> Values:
        values = np.empty(stop - first)
        self._file.seek(8 * first)
        self._file.readinto(values.data)
        self._file.seek(8 * self.count)  # here, as a seek in `append` would write out the buffer
        return values

    def read_reversed(self, first: int, stop: int) -> Values:
        return self.read(self.count - stop, self.count - first)[::-1].copy()

    def blocks(self) -> Iterator[Values]:
        for first in range(0, self.count, BLOCK_SAMPLES):
            yield self.read(first, min(first + BLOCK_SAMPLES, self.count))

    def levels(self, most: int) -> tuple[Values, bool]:
        """The distinct values in order, and True; or, of over `most`, a few with the extremes."""
        levels, is_all = np.empty(0), True
        for values in self.blocks():
            levels = np.union1d(levels, values[np.isfinite(values)])
            if len(levels) > most:
                levels, is_all = levels[[0, -1]], False
        return levels, is_all


def without_overlaps(runs: Iterable[Run]) -> tuple[list[Run], int]:
    """The runs in time order, each moment once, and how many samples that left out."""
    kept: list[Run] = []
    repeats = 0
    for run in sorted(runs, key=lambda run: run.start_ns):
        first = run.index(kept[-1].end_ns - round(SECOND / run.rate_hz / 2)) if kept else 0
        repeats += first
        if first < run.count:
            kept.append(run.cut(first, run.count))
    return kept, repeats


class Mended:
    """Reads a run through `mend`, which repairs values in place and says where. It counts once."""

    def __init__(self, run: Run, mend: Callable[[Values], NDArray[np.intp]], what: str) -> None:
        self.what = what
        self.count = 0
        self._run = run
        self._mend = mend
        self._counted_to = 0

    def __call__(self, first: int, stop: int) -> Values:
        # The margin makes the result the same wherever the run is cut.
        margin = MAX_BRIDGED_SAMPLES + 1
        start = max(first - margin, 0)
        values = self._run.read(start, min(stop + margin, self._run.count))
        places = self._mend(values) + start
        self.count += int(((places >= max(first, self._counted_to)) & (places < stop)).sum())
        self._counted_to = max(self._counted_to, stop)
        return values[first - start : stop - start]


def bridge(values: Values) -> NDArray[np.intp]:
    """Fill the gaps of a few samples with straight lines, and give the start of each."""
    missing = np.isnan(values)
    if not missing.any():
        return np.empty(0, np.intp)
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    short = (stops - starts <= MAX_BRIDGED_SAMPLES) & (starts > 0) & (stops < len(values))
    if short.any():
        holes, known = np.flatnonzero(missing)[np.repeat(short, stops - starts)], ~missing
        values[holes] = np.interp(holes, np.flatnonzero(known), values[known])
    return starts[short]
