"""The records that the engine's kernels share, and the pointers through which they reach them.

Each stream owns a block from the C heap that grows and shrinks with its own windows, so a dense
stream costs no other stream memory. Kernels pass pointers, not arrays, because an array argument
costs more than judging a row. Rows are numbered from the start of a stream, and a column's address
is offset so that a row's number indexes it.

A lone stream gets long runs of rows, so its block is laid out by column, for vector instructions. A
fleet gets a row or two for each stream and outgrows the cache, so its blocks are laid out by row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

WORD = 8  # Bytes in every field and every cell.


def _record(whole: str, real: str = "") -> np.dtype[np.void]:
    fields = [(name, "<i8") for name in whole.split()] + [(name, "<f8") for name in real.split()]
    return np.dtype(fields, align=True)


# A growable array of words.
VECTOR = _record("address size room")

NODE = _record(
    "address size room "  # A vector: the node's column if it is not kept, or a watcher's news.
    "op a b "  # Operands, as addresses of nodes.
    "subject "  # The node whose verdict a watcher anticipates.
    "low high slack held "  # The window is [t + low, t + high]; see `operators.before`.
    "column "  # Its place in the stream's block, or 0 if no row is needed after the step.
    "step "  # Words from one row of its column to the next.
    "front "  # The first column of a window's front stack.
    "cursor "  # The offset of its CURSOR in the stream's header, or 0.
    "field "  # The offset in the header of a parameter, or of a signal's value and expiry.
    "signals "  # A bit for each signal below it.
    "values start done",  # During a step: the column, and the rows [start, done) just made final.
    "a_sign b_sign "
    "value "  # A constant, a shift's value past the trace's end, or the sign a watcher wants.
    "unknown",
)

# A node's progress through one stream. Rows from `left` on are still needed.
CURSOR = _record("done left middle right", "back_a back_b")

# The start of a stream's header. Its block has `room` rows of each column, from row `first`.
STREAM = _record("block room first rows oldest last_ns held decided overflows")

PROGRAM = _record(
    "nodes constants signals values watchers "  # The table's address, and where each part ends.
    "root violation satisfaction "  # Nodes. The last two are watchers, or 0.
    "columns step "  # How many columns a block has, and the words from one row to the next.
    "gaps "  # 1 if the second column says which signals are stale in a row that opens a gap.
    "headers header_bytes blank "  # `blank` is the header of a stream with no rows.
    "causes holds parameters "  # Where these parts of a header start, after its cursors.
    "streams latest "  # `latest` is the address of the newest time that each stream accepted.
    "fault "  # The row that was refused.
    "max_rows unknown_outside explain delayed outputs "
    "times stride rows ending",  # During a step: the columns and rows of the stream.
    "root_sign",
)

CUT, UNKNOWN_BEYOND = 1, 2  # The ways of `ending`.

NODE_BYTES = NODE.itemsize
VECTOR_BYTES = VECTOR.itemsize
STREAM_BYTES = STREAM.itemsize


@dataclass(frozen=True)
class _Primitive:
    """Stands for a function of `primitives`, until a kernel that calls it is compiled."""

    name: str

    @property
    def _numba_type_(self) -> Any:
        from vitalward.monitors.stl.primitives import numba_type

        return numba_type(self.name)


def _primitives(names: str) -> list[Any]:
    return [_Primitive(name) for name in names.split()]


ints, floats, int_column, float_column = _primitives("ints floats int_column float_column")
vector_at, node_at, cursor_at = _primitives("vector_at node_at cursor_at")
stream_at, program_at = _primitives("stream_at program_at")
prefetch, realloc, free, memmove = _primitives("prefetch realloc free memmove")

# For kernels that only other kernels call: without wrappers they compile in half the time.
inner = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


@inlined
def allocate(address: int, words: int) -> int:
    moved: int = realloc(address, WORD * words)
    if moved == 0:
        raise MemoryError
    return moved


@inlined
def reserve(address: int, more: int) -> int:
    """Make room for `more` words in the vector at `address`, and say where they go."""
    vector = vector_at(address)
    if vector.size + more > vector.room:
        vector.address = allocate(vector.address, 2 * (vector.size + more))
        vector.room = 2 * (vector.size + more)
    end: int = vector.address + WORD * vector.size
    return end


@inlined
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@inlined
def values_of(node: Any) -> Any:
    return float_column(node.values, node.step)


@inlined
def times_of(program: Any) -> Any:
    return int_column(program.times, program.step)


@inlined
def stale_of(program: Any) -> Any:
    return int_column(program.times + program.stride, program.step)


@kernel
def release(address: int, count: int, stride: int) -> None:
    """Free the memory that the first word of each of `count` records points to."""
    for index in range(count):
        owner = ints(address + index * stride)
        free(owner[0])
        owner[0] = 0
