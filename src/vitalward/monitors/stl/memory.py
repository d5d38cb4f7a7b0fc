"""The records that the engine's kernels share, and the pointers through which they reach them.

Each stream owns a block from the C heap that grows and shrinks with its own windows, so a dense
stream costs no other stream memory. Kernels pass pointers, not arrays, because an array argument
costs more than judging a row. Rows are numbered from the start of a stream, and a column's address
is offset so that a row's number indexes it.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from vitalward.kernel import kernel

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
STREAM = _record("block room first rows last_ns held decided overflows")

PROGRAM = _record(
    "nodes constants signals values watchers "  # The table's address, and where each part ends.
    "root violation satisfaction "  # Nodes. The last two are watchers, or 0.
    "columns gaps "  # How many columns a block has. `gaps` is the one of stale signals, or 0.
    "headers header_bytes blank "  # `blank` is the header of a stream with no rows.
    "causes holds parameters "  # Where these parts of a header start, after its cursors.
    "streams latest "  # `latest` is the address of the newest time that each stream accepted.
    "max_rows unknown_outside explain delayed outputs "
    "times stride stale rows ending",  # During a step: the columns and rows of the stream.
    "root_sign",
)

NODE_BYTES = NODE.itemsize
VECTOR_BYTES = VECTOR.itemsize
STREAM_BYTES = STREAM.itemsize


def _cast(target: Any) -> Any:
    def typer(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(target))

        return target(types.int64), generate

    return intrinsic(typer)


ints = _cast(types.CPointer(types.int64))
floats = _cast(types.CPointer(types.float64))
vector_at = _cast(numba.from_dtype(VECTOR))
node_at = _cast(numba.from_dtype(NODE))
cursor_at = _cast(numba.from_dtype(CURSOR))
stream_at = _cast(numba.from_dtype(STREAM))
program_at = _cast(numba.from_dtype(PROGRAM))

realloc = types.ExternalFunction("realloc", types.int64(types.int64, types.int64))
free = types.ExternalFunction("free", types.void(types.int64))
memmove = types.ExternalFunction("memmove", types.int64(types.int64, types.int64, types.int64))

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


@kernel
def release(address: int, count: int, stride: int) -> None:
    """Free the memory that the first word of each of `count` records points to."""
    for index in range(count):
        owner = ints(address + index * stride)
        free(owner[0])
        owner[0] = 0
