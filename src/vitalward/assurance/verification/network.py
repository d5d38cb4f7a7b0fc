"""A network as affine maps and ReLUs, in any graph without loops, and a way to trace one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError

Floats = NDArray[np.float64]

# The weights are one dense square matrix, of 128 MB at this size.
MOST_VALUES = 4_000


@dataclass(frozen=True)
class Layer:
    """An affine map of a network's values so far: its inputs, then each earlier ReLU."""

    weights: Floats
    bias: Floats

    @property
    def span(self) -> slice:
        """Where a hidden layer's own ReLUs are among the values."""
        count, first = self.weights.shape
        return slice(first, first + count)

    def __call__(self, values: Floats) -> Floats:
        return values[..., : self.weights.shape[1]] @ self.weights.T + self.bias


@dataclass(frozen=True)
class Network:
    inputs: int
    hidden: tuple[Layer, ...]
    output: Layer

    @property
    def size(self) -> int:
        return int(self.output.weights.shape[1])

    def values(self, inputs: Floats) -> Floats:
        values = np.empty((*inputs.shape[:-1], self.size))
        values[..., : self.inputs] = inputs
        for layer in self.hidden:
            values[..., layer.span] = np.maximum(layer(values), 0)
        return values

    def __call__(self, inputs: Floats) -> Floats:
        return self.output(self.values(inputs))

    def gradient(self, values: Floats, rows: Floats) -> Floats:
        """The slope in the inputs of each row's weighted sum of its own point's values."""
        rows = rows.copy()
        for layer in reversed(self.hidden):
            passed = rows[:, layer.span] * (values[:, layer.span] > 0)
            rows[:, : layer.span.start] += passed @ layer.weights
        return rows[:, : self.inputs]


@dataclass(frozen=True)
class Traced:
    """A tensor that is affine in a network's values: `constant + Σ slopes[i] · value[i]`."""

    constant: Floats
    slopes: dict[int, Floats]


class Tracer:
    """Builds a Network by following a computation, from `inputs` to `finish`."""

    def __init__(self, inputs: int) -> None:
        self._inputs, self._size = inputs, 0
        self._hidden: list[Layer] = []
        self.inputs = self._fresh((inputs,))

    def relu(self, tensor: Traced) -> Traced:
        layer = self._layer(tensor)
        fresh = self._fresh(tensor.constant.shape)
        self._hidden.append(layer)
        return fresh

    def maximum(self, one: Traced, other: Traced | Floats | float) -> Traced:
        return affine(np.add, self.relu(affine(np.subtract, one, other)), other)

    def minimum(self, one: Traced, other: Traced | Floats | float) -> Traced:
        return affine(np.subtract, other, self.relu(affine(np.subtract, other, one)))

    def finish(self, output: Traced) -> Network:
        return Network(self._inputs, tuple(self._hidden), self._layer(output))

    def _fresh(self, shape: tuple[int, ...]) -> Traced:
        count, first = int(np.prod(shape)), self._size
        self._size += count
        if self._size > MOST_VALUES:
            raise InputError(f"has over {MOST_VALUES:,} inputs and ReLUs; verify a smaller network")
        units: Iterator[Floats] = iter(np.eye(count).reshape(count, *shape))
        return Traced(np.zeros(shape), dict(enumerate(units, first)))

    def _layer(self, tensor: Traced) -> Layer:
        weights = np.zeros((tensor.constant.size, self._size))
        for index, slope in tensor.slopes.items():
            weights[:, index] = slope.ravel()
        if not (np.isfinite(weights).all() and np.isfinite(tensor.constant).all()):
            raise InputError("has a weight that is NaN or infinite; train or export it again")
        return Layer(weights, tensor.constant.ravel())


def affine(function: Callable[..., Any], *operands: Any) -> Traced:
    """Apply a function that is affine in its traced operands, taken together.

    Such a function is known from its values at zero and along each slope, so any code will do.
    """

    def at(part: Callable[[Traced], Floats]) -> Floats:
        plain = (part(one) if isinstance(one, Traced) else one for one in operands)
        return np.asarray(function(*plain), np.float64)

    def along(index: int) -> Floats:
        return at(lambda one: one.slopes.get(index, np.zeros_like(one.constant))) - origin

    origin = at(lambda one: np.zeros_like(one.constant))
    indices = sorted({i for one in operands if isinstance(one, Traced) for i in one.slopes})
    slopes = {index: slope for index in indices if (slope := along(index)).any()}
    return Traced(at(lambda one: one.constant), slopes)
