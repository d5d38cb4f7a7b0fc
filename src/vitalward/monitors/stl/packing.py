"""A stream's header and rows as bytes. Every patient has dozens, saved each minute.

Each word is XORed with the one before it. A tag under 128 stands for that many zeros and one more.
Any other is followed by the bytes of one word, and says how many it has and how many zero bytes lie
below them. Times are saved as steps, which repeat.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.stl.blocks import export
from vitalward.monitors.stl.memory import WORD, Ints, ints, program_at, stream_at

_LITERAL = 128


@kernel
def pack(address: int, header: int, skipped: int) -> NDArray[np.uint8]:
    """The header but for its first `skipped` words, and then each column of the rows in use."""
    program, rows = program_at(address), stream_at(header).rows - stream_at(header).oldest
    own = program.header_bytes // WORD - skipped
    words = np.zeros(own + program.columns * rows, np.int64)
    for i in range(own):
        words[i] = ints(header)[skipped + i]
    export(address, header, words[own:].reshape(program.columns, rows))
    for i in range(own + rows - 1, own, -1):
        words[i] -= words[i - 1]

    packed, size, before, run = np.empty((WORD + 1) * len(words), np.uint8), 0, 0, -1
    for word in words:
        change, before = word ^ before, word
        if change == 0 and run >= 0 and packed[run] < _LITERAL - 1:
            packed[run] += 1
            continue
        tag, below = size, 0
        size += 1
        run, packed[tag] = tag if change == 0 else -1, 0
        while change != 0 and change & 0xFF == 0:
            change, below = _shifted(change), below + 1
        while change != 0:
            packed[size], change = change & 0xFF, _shifted(change)
            packed[tag] = _LITERAL + WORD * below + size - tag - 1
            size += 1
    return packed[:size]


@kernel
def _shifted(word: int) -> int:
    return (word >> 8) & 0x00FF_FFFF_FFFF_FFFF


@kernel
def unpack(packed: NDArray[np.uint8]) -> Ints:
    """The words of `pack`, with the times still as steps."""
    count: Any = 0
    at: Any = 0
    word: Any = 0
    while at < len(packed):
        tag = np.int64(packed[at])
        count += 1 if tag >= _LITERAL else tag + 1
        at += 2 + tag % WORD if tag >= _LITERAL else 1
    words, at, count = np.empty(count, np.int64), 0, 0
    while at < len(packed):
        tag = np.int64(packed[at])
        at += 1
        for k in range(1 + tag % WORD if tag >= _LITERAL else 0):
            word ^= np.int64(packed[at]) << 8 * ((tag - _LITERAL) // WORD + k)
            at += 1
        for _ in range(1 if tag >= _LITERAL else tag + 1):
            words[count] = word
            count += 1
    return words
