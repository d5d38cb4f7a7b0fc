"""What the solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.verification.network import Floats, Layer, Network

# A proof shows that no claim is exceeded by more than this, in mg/dL. A counterexample exceeds one
# by over half of it. The overlap leaves room for the rounding of a float32 network.
TOLERANCE = 0.01

Run = Callable[[Floats], Floats]
Verdict = Literal["proved", "counterexample", "unknown"]


@dataclass(frozen=True)
class Region:
    """A box of inputs, in which neighbours in `chain` differ by at most their `steps`.

    The inputs of the chain all have the same range.
    """

    lower: Floats
    upper: Floats
    chain: NDArray[np.int64]
    steps: Floats

    def nearest(self, points: Floats) -> Floats:
        """Each point, moved inside if it is not."""
        points = np.clip(points, self.lower, self.upper)
        for earlier, later, step in zip(self.chain, self.chain[1:], self.steps, strict=False):
            before = points[..., earlier]
            points[..., later] = np.minimum(
                np.maximum(points[..., later], before - step), before + step
            )
        return points


@dataclass(frozen=True)
class Query:
    """Claims that `rows @ [inputs, outputs] <= limits` everywhere in a region.

    With a `change`, which is the least and most that is added to each input, it is a claim about
    two points of the region: `rows @ (second - first) <= limits`. The chain does not change.
    """

    region: Region
    rows: Floats
    limits: Floats
    change: tuple[Floats, Floats] | None = None

    def on_values(self, network: Network) -> Layer:
        """The excess of each claim, as a map of the network's values or of their changes."""
        on_inputs, on_outputs = np.split(self.rows, [network.inputs], axis=1)
        weights = on_outputs @ network.output.weights
        weights[:, : network.inputs] += on_inputs
        bias = 0 if self.change else on_outputs @ network.output.bias
        return Layer(weights, bias - self.limits)

    def nearest(self, points: Floats) -> Floats:
        """Cases, of shape (…, one or two points, inputs), moved to where the claims apply."""
        first = self.region.nearest(points[..., 0, :])
        if not self.change:
            return first[..., None, :]
        least, most = self.change
        first = np.clip(first, self.region.lower - most, self.region.upper - least)
        second = np.clip(points[..., 1, :], first + least, first + most)
        return np.stack([first, np.clip(second, self.region.lower, self.region.upper)], axis=-2)

    def excess(self, run: Run, cases: Floats) -> Floats:
        """How far each case is beyond each claim."""
        outputs = run(cases.reshape(-1, cases.shape[-1])).reshape(*cases.shape[:-1], -1)
        seen = np.concatenate([cases, outputs], axis=-1)
        compared = seen[..., 1, :] - seen[..., 0, :] if self.change else seen[..., 0, :]
        return compared @ self.rows.T - self.limits


@dataclass(frozen=True)
class Answer:
    """`how` says what settled it, or why nothing did.

    A counterexample has its one or two `points`, and its `excess` on the real network.
    """

    verdict: Verdict
    how: str
    points: Floats | None = None
    excess: float = 0.0
