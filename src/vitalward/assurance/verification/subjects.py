"""A forecaster under verification: its network, and what its inputs and outputs mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.verification.guesses import draw
from vitalward.assurance.verification.network import Network
from vitalward.assurance.verification.queries import TOLERANCE, Region, Run
from vitalward.errors import InputError
from vitalward.models.forecast import ForecastModel

Meaning = Literal["glucose", "insulin", "basal", "carbs", "exercise", "context", "other"]
Ranges = Mapping[str, tuple[float, float]]

# A sensor's whole range in mg/dL, and in every step a pump's largest bolus in U, its highest basal
# rate in U/h, and a very large meal in g.
NATURAL_RANGES: Ranges = {
    "glucose": (39.0, 401.0),
    "insulin": (0.0, 25.0),
    "basal": (0.0, 15.0),
    "carbs": (0.0, 200.0),
}
FASTEST_MG_DL_PER_5_MIN = 40.0  # Bagheri et al., arXiv 2211.15413


@dataclass(frozen=True)
class Input:
    """The newest step of a signal has an age of 0."""

    meaning: Meaning
    age_min: int
    lower: float
    upper: float


@dataclass(frozen=True)
class Subject:
    """`network` and `run` both take inputs in their own units, and give mg/dL at `horizons_min`.

    `run` is the model as it is really computed. `digest` is the SHA-256 of its weights.
    `model` is set if the daemon can run it. `trained_ns` has the first and last time of each
    recording that it is known to have been fitted on.

    One with an `exact` case stands for a whole family of networks, and for more besides. Its proofs
    hold for them all, but only a counterexample on the exact case is real.
    """

    name: str
    digest: str
    network: Network
    run: Run = field(repr=False)
    inputs: tuple[Input, ...]
    horizons_min: tuple[int, ...]
    exact: "Subject | None" = None
    model: ForecastModel | None = field(default=None, repr=False)
    trained_ns: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        """A proof about a wrong description would be worth nothing."""
        random, region = np.random.default_rng(0), self.region({}, FASTEST_MG_DL_PER_5_MIN)
        points = np.vstack([draw(region, random, 8, busyness) for busyness in (0.05, 0.3, 1)])
        gap = np.abs(self.network(points) - self.run(points)).max()
        if not gap <= TOLERANCE:
            raise InputError(
                f"{self.name}: rounding moves its forecasts by {gap:.2g} mg/dL from its exact "
                f"weights, over the {TOLERANCE} that a proof allows; export it in float64"
            )

    def columns(self, *meanings: str) -> NDArray[np.int64]:
        """The inputs with these meanings, oldest first."""
        own = [i for i, one in enumerate(self.inputs) if one.meaning in meanings]
        return np.array(sorted(own, key=lambda i: -self.inputs[i].age_min), np.int64)

    def region(self, ranges: Ranges, mg_dl_per_5_min: float) -> Region:
        """Every history within `ranges`, or the inputs' own, that moves no faster than this."""
        ends = [ranges.get(one.meaning, (one.lower, one.upper)) for one in self.inputs]
        lower, upper = np.array(ends, np.float64).T
        chain = self.columns("glucose")
        between_min = -np.diff([self.inputs[i].age_min for i in chain])
        return Region(lower, upper, chain, mg_dl_per_5_min * between_min / 5)
