"""Runs and traces an ONNX graph. Each affine operator is traced through ONNX's own reference."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vitalward.assurance.verification.network import Floats, Traced, Tracer, affine
from vitalward.errors import InputError

try:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx.reference import ReferenceEvaluator
except ImportError:
    raise InputError("an ONNX file needs onnx: pip install 'vitalward[assurance]'") from None

_MOST_BYTES = 256 * 2**20
_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE

# Affine in all their operands together; in any one of the first two; and in the first alone.
_JOINTLY = {"Add", "Sub", "Sum", "Mean", "Concat"}
_EITHER = {"Mul", "MatMul", "Gemm"}
_FIRST = {
    *("Div", "Neg", "Conv", "AveragePool", "GlobalAveragePool", "BatchNormalization", "CumSum"),
    *("ReduceSum", "ReduceMean", "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"),
    *("Transpose", "Slice", "Gather", "Split", "Expand", "Tile", "Dropout"),
}
_BENT = {"Relu", "LeakyRelu", "Abs", "Clip", "Max", "Min"}


class OnnxGraph:
    """A graph with one float input, for one history, and one output."""

    def __init__(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: is over {_MOST_BYTES // 2**20} MB; use a smaller network")
        try:
            model = onnx.load(path, format="protobuf")
            onnx.checker.check_model(model)
            weights = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; name an ONNX file") from None
        except (
            DecodeError,
            ValueError,
            TypeError,
            KeyError,
            onnx.checker.ValidationError,
        ) as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"{path}: is not valid ONNX ({cause}); export it again") from None
        self._model, self.content = model, model.SerializeToString()
        self._weights = weights
        fed = [one for one in model.graph.input if one.name not in weights]
        if len(fed) != 1 or len(model.graph.output) != 1:
            raise InputError(
                f"{path}: has {len(fed)} inputs and {len(model.graph.output)} outputs; export it "
                "with the whole history as one tensor and the forecasts as another"
            )
        self._name, kind = fed[0].name, fed[0].type.tensor_type
        if kind.elem_type not in _FLOATS:
            raise InputError(f"{path}: its input is not float32 or float64; export it as one")
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self._shape = [dimension.dim_value or 1 for dimension in kind.shape.dim]
        self.inputs = math.prod(self._shape)
        self._evaluator: ReferenceEvaluator | None = None

    def run(self, inputs: Floats) -> Floats:
        """The graph as it stands, in its own precision."""
        self._evaluator = self._evaluator or ReferenceEvaluator(self._model)
        feed = {self._name: inputs.reshape(self._shape).astype(self._dtype)}
        outputs: Any = self._evaluator.run(None, feed)
        return np.asarray(outputs[0], np.float64)

    def trace(self, tracer: Tracer, inputs: Traced) -> Traced:
        graph = self._model.graph
        known: dict[str, Any] = {"": None, self._name: affine(np.reshape, inputs, self._shape)}
        known |= {name: _widened(array) for name, array in self._weights.items()}
        for node in graph.node:
            try:
                results = self._apply(tracer, node, [known[name] for name in node.input])
            except InputError:
                raise
            except (ValueError, TypeError, IndexError, RuntimeError, NotImplementedError) as error:
                cause = str(error).partition("\n")[0][:200]
                raise InputError(f"{_named(node)} fails ({cause}); export it again") from None
            known |= zip(node.output, results, strict=False)
        if not isinstance(output := known[graph.output[0].name], Traced):
            raise InputError("its output does not depend on its input; export it again")
        return output

    def _apply(self, tracer: Tracer, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        traced = [i for i, one in enumerate(operands) if isinstance(one, Traced)]
        said = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        if kind in _BENT and traced and (kind in ("Max", "Min") or traced == [0]):
            return [_bend(tracer, kind, operands, said)]
        if kind == "Cast" and said["to"] in _FLOATS and traced:
            return operands
        is_training = said.get("training_mode") or (kind == "Dropout" and any(operands[2:]))
        is_affine = (
            kind in _JOINTLY
            or (kind in _EITHER and not {0, 1}.issubset(traced))
            or (kind in _FIRST and traced == [0] and not is_training)
        )
        # A subgraph can read values that are not its operands, and a random node has no one value.
        is_fixed = not traced and not ("Random" in kind or "." in kind or kind in ("If", "Loop"))
        if not (is_affine or is_fixed or kind == "Shape"):
            use = " of two values that depend on the input" * (kind in {*_EITHER, "Div", "Clip"})
            raise InputError(
                f"{_named(node)}{use} is not supported; only affine layers and "
                f"{', '.join(sorted(_BENT))} can be verified"
            )
        opsets = {one.domain: one.version for one in self._model.opset_import}
        evaluator = ReferenceEvaluator(node, opsets=opsets)

        def evaluate(*plain: Any) -> Any:
            return evaluator.run(None, dict(zip(node.input, plain, strict=True)))

        if is_fixed or kind == "Shape":
            plain = (one.constant if isinstance(one, Traced) else one for one in operands)
            return list(map(_widened, evaluate(*plain)))
        return [
            affine(lambda *plain, index=index: evaluate(*plain)[index], *operands)
            for index in range(len(node.output))
        ]


def _bend(tracer: Tracer, kind: str, operands: list[Any], said: dict[str, Any]) -> Traced:
    """Written so that a monotone operator is a chain of monotone steps, which bounds can follow."""
    tensor, *others = sorted(operands, key=lambda one: not isinstance(one, Traced))
    if kind in ("Max", "Min"):
        for other in others:
            tensor = (tracer.maximum if kind == "Max" else tracer.minimum)(tensor, other)
    elif kind == "Clip":
        least, most = [*others, None, None][:2] if others else (said.get("min"), said.get("max"))
        if least is not None and least > -1e30:
            tensor = tracer.maximum(tensor, least)
        if most is not None and most < 1e30:
            tensor = tracer.minimum(tensor, most)
    else:
        leak = {"Relu": 0, "Abs": -1}.get(kind, said.get("alpha", 0.01))
        tensor = affine(lambda z, on: leak * z + (1 - leak) * on, tensor, tracer.relu(tensor))
    assert isinstance(tensor, Traced)
    return tensor


def _named(node: onnx.NodeProto) -> str:
    return f"the layer {(node.name or node.output[0])[:80]!r} ({node.op_type[:40]})"


def _widened(array: Any) -> Any:
    array = np.asarray(array)
    return array.astype(np.float64) if array.dtype.kind == "f" else array
