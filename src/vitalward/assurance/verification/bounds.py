"""Bounds on a network's values, and on how they change between two inputs.

Each ReLU lies between two lines. A bound follows those lines back to the inputs (as in CROWN), and
is then cut to the plain interval bound, which is the better one where signs are constrained.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vitalward.assurance.verification.network import Floats, Layer, Network


class Bounds(NamedTuple):
    """By value: an input's range, or the range of what enters a ReLU."""

    lower: Floats
    upper: Floats


class Envelope:
    """By value: its range, and the lines of what enters it that it lies between."""

    def __init__(self, network: Network, lower: Floats, upper: Floats) -> None:
        self._network = network
        (
            self.least,
            self.most,
            self.floor_slope,
            self.floor_offset,
            self.roof_slope,
            self.roof_offset,
        ) = np.zeros((6, network.size))
        self.least[: network.inputs], self.most[: network.inputs] = lower, upper
        self.entering = Bounds(self.least.copy(), self.most.copy())

    def highest(self, layer: Layer) -> Floats:
        """An upper bound on each row of a map of the values that have lines so far."""
        rows, total = layer.weights.copy(), layer.bias.copy()
        plain = total + self._at_ends(rows)
        for earlier in reversed(self._network.hidden):
            if (span := earlier.span).stop > rows.shape[1]:
                continue
            up, down = np.maximum(rows[:, span], 0), np.minimum(rows[:, span], 0)
            passed = up * self.roof_slope[span] + down * self.floor_slope[span]
            total += up @ self.roof_offset[span] + down @ self.floor_offset[span]
            total += passed @ earlier.bias
            rows = rows[:, : span.start] + passed @ earlier.weights
            plain = np.minimum(plain, total + self._at_ends(rows))
        return plain

    def enter(self, layer: Layer) -> Bounds:
        """Bound what enters the next layer's ReLUs."""
        both = Layer(np.vstack([-layer.weights, layer.weights]), np.append(-layer.bias, layer.bias))
        highest, count = self.highest(both), len(layer.bias)
        self.entering.lower[layer.span] = -highest[:count]
        self.entering.upper[layer.span] = highest[count:]
        return Bounds(self.entering.lower[layer.span], self.entering.upper[layer.span])

    def _at_ends(self, rows: Floats) -> Floats:
        count = rows.shape[1]
        return np.maximum(rows, 0) @ self.most[:count] + np.minimum(rows, 0) @ self.least[:count]


def value_envelope(
    network: Network,
    lower: Floats,
    upper: Floats,
    tighten: Callable[[Layer, Bounds], None] | None = None,
) -> Envelope:
    """`tighten` may narrow, in place, the bounds on what enters a layer."""
    envelope = Envelope(network, lower, upper)
    for layer in network.hidden:
        low, high = envelope.enter(layer)
        if tighten:
            tighten(layer, Bounds(low, high))
        span, chord = layer.span, _chord_slope(low, high)
        envelope.least[span], envelope.most[span] = np.maximum(low, 0), np.maximum(high, 0)
        envelope.floor_slope[span] = high > -low
        envelope.roof_slope[span] = chord
        envelope.roof_offset[span] = -chord * np.minimum(low, 0)
    return envelope


def change_envelope(network: Network, values: Bounds, least: Floats, most: Floats) -> Envelope:
    """For the change between two inputs that both keep within `values`.

    A ReLU passes on a share, from none to all, of the change that enters it. So a change of known
    sign keeps its sign, which proves a network that is monotone by construction, at any size.
    """
    unbiased = [Layer(layer.weights, np.zeros_like(layer.bias)) for layer in network.hidden]
    envelope = Envelope(Network(network.inputs, tuple(unbiased), network.output), least, most)
    for layer in unbiased:
        span = layer.span
        low, high = envelope.enter(layer)
        reach = np.maximum(values.upper[span], 0)
        is_on, is_off = values.lower[span] >= 0, values.upper[span] <= 0
        chord, bends = _chord_slope(low, high), ~is_on & ~is_off
        envelope.least[span] = np.where(is_on, low, np.clip(low, -reach, 0))
        envelope.most[span] = np.where(is_on, high, np.clip(high, 0, reach))
        envelope.roof_slope[span] = np.where(bends, chord, is_on)
        envelope.roof_offset[span] = bends * -chord * np.minimum(low, 0)
        envelope.floor_slope[span] = np.where(bends, 1 - chord, is_on)
        envelope.floor_offset[span] = bends * (chord - 1) * np.maximum(high, 0)
    return envelope


def rounding(network: Network, claims: Layer, lower: Floats, upper: Floats) -> float:
    """More than float64 can lose in bounding a claim, from the sum of its terms' sizes."""
    sizes = np.zeros(network.size)
    sizes[: network.inputs] = np.maximum(np.abs(lower), np.abs(upper))
    for layer in network.hidden:
        sizes[layer.span] = Layer(np.abs(layer.weights), np.abs(layer.bias))(sizes)
    largest = Layer(np.abs(claims.weights), np.abs(claims.bias))(sizes).max()
    return float(8 * network.size * np.finfo(float).eps * largest)


def _chord_slope(low: Floats, high: Floats) -> Floats:
    """Of the line through a ReLU at both ends of a range."""
    above, below = np.maximum(high, 0), np.maximum(-low, 0)
    return above / np.where(above > 0, above + below, 1)
