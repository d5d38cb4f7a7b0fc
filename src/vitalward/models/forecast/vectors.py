"""The one vector instruction that the forecaster needs. Only the compiler imports this.

numba turns a loop over a dozen numbers into as many scalar instructions, and nearly all of a
forecast is such loops.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _add_scaled(_context: Any, out: Any, scale: Any, row: Any, count: Any) -> Any:
    """`out[:count] += scale * row[:count]`, for contiguous float32 and a constant `count`."""
    are_plain = all(own.dtype == types.float32 and own.layout == "C" for own in (out, row))
    if not (are_plain and isinstance(count, types.IntegerLiteral)):
        return None
    vector = ir.VectorType(ir.FloatType(), count.literal_value)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        target, source = (
            builder.bitcast(context.make_array(own)(context, builder, at).data, vector.as_pointer())
            for own, at in ((out, arguments[0]), (row, arguments[2]))
        )
        scales = vector(None)
        for lane in range(vector.count):
            scales = builder.insert_element(scales, arguments[1], ir.IntType(32)(lane))
        scaled = builder.fmul(scales, builder.load(source, align=1), flags=["contract"])
        total = builder.fadd(builder.load(target, align=1), scaled, flags=["contract"])
        builder.store(total, target, align=1)

    return types.void(out, types.float32, row, count), generate


cpu_target.target_context.refresh()  # The compiler is at work already, and has not seen the above.
ADD_SCALED = cpu_target.typing_context.resolve_value_type(_add_scaled)
