"""Fitting the sparse Gaussian process over the logarithm of the forecaster's error."""

import numpy as np
from numpy.typing import NDArray

from vitalward.models.forecast.layout import INDUCING, SITUATION
from vitalward.models.forecast.network import Floats
from vitalward.models.forecast.uncertainty import PRIOR_DEVIATION, situate

MOST_EXAMPLES = 30_000
# The kernel's length in each input, in that input's standard deviations, and at least.
LENGTH = 3.0
LEAST_LENGTH = 0.5
# Six forecasts in a row share most of their error, so they count as one.
OVERLAP = 6


def fit_process(inputs: Floats, errors: NDArray[np.float64], seed: int) -> dict[str, Floats]:
    """Laplace's approximation to the posterior of f, where |error| is exponential with mean e^f."""
    random = np.random.default_rng(seed)
    rows = random.permutation(len(inputs))[:MOST_EXAMPLES]
    situations = np.empty((len(rows), SITUATION), np.float32)
    for row, situation in zip(inputs[rows], situations, strict=True):
        situate(row, situation)
    lengths = np.maximum(LENGTH * situations.std(0), LEAST_LENGTH)
    places = (situations / lengths).astype(np.float64)
    points = _centres(places)
    sizes = abs(errors[rows]) / max(abs(errors[rows]).mean(), 1e-9)

    # In these coordinates the prior on the weights is a standard normal.
    unmix = np.linalg.inv(np.linalg.cholesky(_kernel(points, points) + 1e-4 * np.eye(INDUCING))).T
    basis = PRIOR_DEVIATION * _kernel(places, points) @ unmix
    precision = np.eye(INDUCING) + basis.T @ basis / OVERLAP
    weights = np.zeros(INDUCING)
    for _ in range(20):
        slope = basis.T @ (sizes * np.exp(-basis @ weights) - 1) / OVERLAP - weights
        weights += np.linalg.solve(precision, slope) / 2
    explained, axes = np.linalg.eigh(np.eye(INDUCING) - np.linalg.inv(precision))
    return {
        "lengths": lengths,
        "points": points.T.astype(np.float32),
        "mean": (PRIOR_DEVIATION * unmix @ weights).astype(np.float32),
        "whitening": (unmix @ axes * np.sqrt(explained.clip(0))).astype(np.float32),
    }


def _squared_distances(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T)


def _kernel(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + _squared_distances(a, b) / 4) ** 2


def _centres(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """k-means, from the first places, which are in random order."""
    centres = places[:INDUCING]
    for _ in range(10):
        members = np.eye(INDUCING)[_squared_distances(places, centres).argmin(1)]
        centres = (members.T @ places + centres) / (members.sum(0)[:, None] + 1)
    return centres
