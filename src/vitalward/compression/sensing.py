"""Compressive sensing at the sensor: sums of a block's samples with Bernoulli signs."""

from functools import lru_cache
from typing import Any

import numpy as np

from vitalward.compression.entropy import ONE, Coder, code_number, coding_kernel
from vitalward.compression.shared_model import code_bounded
from vitalward.compression.spans import Values


@lru_cache(maxsize=16)
def signs(rows: int, block: int) -> Values:
    """The sensing matrix. Its first row is all ones, and each other is half +1 and half −1.

    So only the first measurement carries the block's level. The shuffle is Fisher and Yates's,
    driven by the generator x ← 48271 x mod (2³¹ − 1), which any firmware can repeat.
    """
    matrix, state = [[1] * block], 1
    for _ in range(rows - 1):
        row = [1, -1] * (block // 2) + [1] * (block % 2)
        for last in range(block - 1, 0, -1):
            state = state * 48_271 % (2**31 - 1)
            other = state % (last + 1)
            row[last], row[other] = row[other], row[last]
        matrix.append(row)
    return np.array(matrix, np.float64)


def in_blocks(values: Values, block: int) -> Values:
    """A row for each block. The last value fills out the last one."""
    return np.pad(values, (0, -len(values) % block), "edge").reshape(-1, block)


def code_measurements(coder: Coder, measurements: Values, step: float) -> tuple[Values, int]:
    """A row of measurements for each block, rounded to a whole step, and that step."""
    step = code_bounded(coder, step, 1)
    whole = np.rint(measurements / step).astype(np.int64)
    _code_blocks(coder, whole)
    return whole.astype(np.float64) * step, step


@coding_kernel
def _code_blocks(coder: Coder, whole: Any) -> None:
    """Each block sends its mean size, as a quiet one may follow one with a beat."""
    level: Any = np.int64(0)
    size = level
    drift = 64 * ONE
    for block in whole:
        block[0] = np.int32(code_number(coder, block[0], level * ONE, drift))
        drift += (abs(block[0] - level) * ONE + ONE - drift) >> 3
        level, total = block[0], 0
        for k in range(1, len(block)):
            total += abs(block[k])
        size = code_number(coder, total // len(block), size * ONE, (size + 4) * ONE // 3)
        size = min(max(size, 0), 1 << 28)
        for k in range(1, len(block)):
            block[k] = np.int32(code_number(coder, block[k], 0, (2 * size + 1) * ONE * 3 // 8))
