"""What the engine needs and numba lacks: casts to pointers, strided columns and the C heap.

Kernels reach these through `memory`, so that only the compiler imports this.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model

from vitalward.monitors.stl.memory import CURSOR, NODE, PROGRAM, STREAM, VECTOR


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


class _Column(types.CPointer):  # type: ignore[misc]
    """A pointer and a step: `column[row]` is `pointer[row * step]`."""


@register_model(_Column)
class _ColumnModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, column: Any) -> None:
        members = [("cells", types.CPointer(column.dtype)), ("step", types.int64)]
        super().__init__(manager, column, members)


def _cell(builder: Any, column: Any, row: Any) -> Any:
    offset = builder.mul(row, builder.extract_value(column, 1), flags=["nsw"])
    return builder.gep(builder.extract_value(column, 0), [offset], inbounds=True)


@lower_builtin(operator.getitem, _Column, types.Integer)  # type: ignore[untyped-decorator]
def _read(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    return builder.load(_cell(builder, *arguments))


@lower_builtin(operator.setitem, _Column, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _write(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
    builder.store(arguments[2], _cell(builder, *arguments[:2]))


def _column_of(dtype: Any) -> Any:
    column = _Column(dtype)
    column.name = f"column({dtype})"

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        made = context.make_helper(builder, column)
        made.cells, made.step = builder.inttoptr(arguments[0], made.cells.type), arguments[1]
        return made._getvalue()

    return intrinsic(lambda _context, address, step: (column(types.int64, types.int64), generate))


int_column, float_column = _column_of(types.int64), _column_of(types.float64)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_context: Any, address: Any) -> Any:
    """Start to fetch `address` into the cache, for writing. Any address is allowed."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(whole, (1, 3, 1))])

    return types.void(types.int64), generate


realloc = types.ExternalFunction("realloc", types.int64(types.int64, types.int64))
free = types.ExternalFunction("free", types.void(types.int64))
memmove = types.ExternalFunction("memmove", types.int64(types.int64, types.int64, types.int64))


def numba_type(name: str) -> Any:
    """The compiler asks in the middle of its work, and has not seen what this file registers."""
    cpu_target.target_context.refresh()
    return cpu_target.typing_context.resolve_value_type(globals()[name])
