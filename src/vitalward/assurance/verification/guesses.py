"""A quick hunt for a counterexample: quiet days first, then anywhere, then uphill from the best."""

from collections.abc import Iterator

import numpy as np

from vitalward.assurance.verification.network import Floats, Network
from vitalward.assurance.verification.queries import Query, Region

_DRAWN = 128
_CLIMBERS = 24
_STRIDES = 0.5, 0.3, 0.2, 0.1, 0.05, 0.02  # as shares of each input's range


def draw(region: Region, random: np.random.Generator, count: int, busyness: float) -> Floats:
    """Points of a region. With a `busyness` near 0 the chain moves slowly and doses are rare."""
    shape = count, len(region.lower)
    shares = np.where(random.random(shape) < busyness, busyness**0.5, 0)
    rest = np.clip(0, region.lower, region.upper)
    points = rest + shares * (random.uniform(region.lower, region.upper, shape) - rest)
    if len(chain := region.chain):
        moves = random.uniform(-1, 1, (count, len(chain))) * np.append(0, region.steps) * busyness
        start = random.uniform(region.lower[chain[0]], region.upper[chain[0]], (count, 1))
        points[:, chain] = start + moves.cumsum(axis=1)
    return region.nearest(points)


def guesses(network: Network, query: Query, seed: int) -> Iterator[Floats]:
    """The worst case of each round, so that the plainest counterexample is met first."""
    random, region = np.random.default_rng(seed), query.region
    for busyness in (0.05, 1.0):
        cases = draw(region, random, _DRAWN, busyness)[:, None]
        if query.change:
            least, most = query.change
            chosen = np.argmax(random.random((_DRAWN, len(most))) * (most > least), axis=1)
            shares = np.eye(len(most))[chosen] * random.random((_DRAWN, 1)) * busyness**0.5
            cases = np.hstack([cases, cases + (least + shares * (most - least))[:, None]])
        cases = query.nearest(cases)
        excess = query.excess(network, cases)
        yield cases[excess.max(axis=1).argmax()]

    best = np.argsort(-excess.max(axis=1), kind="stable")[:_CLIMBERS]
    cases, rows = cases[best], query.on_values(network).weights[excess[best].argmax(axis=1)]
    for stride in _STRIDES:
        slopes = [network.gradient(network.values(one), rows) for one in cases.swapaxes(0, 1)]
        move = stride * (region.upper - region.lower)
        if query.change:
            together = np.sign(slopes[1] - slopes[0]) * move
            apart = np.sign(slopes[1]) * stride * (query.change[1] - query.change[0])
            cases = query.nearest(cases + np.stack([together, together + apart], axis=1))
        else:
            cases = query.nearest(cases + (np.sign(slopes[0]) * move)[:, None])
        yield cases[query.excess(network, cases).max(axis=1).argmax()]
