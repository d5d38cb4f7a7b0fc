"""The torch fits. One thread and a seed make them repeatable, and signs hold after every step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vitalward.assurance.training.examples import Examples
from vitalward.errors import InputError
from vitalward.models.forecast.layout import (
    CONSTANT,
    DAILY,
    DIRECT,
    FEATURES,
    FIRST_UNITS,
    HIDDEN,
    INPUTS,
    LEVEL,
    SECOND_UNITS,
    STEPS,
    weight_bounds,
)
from vitalward.models.forecast.network import Floats

try:
    import torch
    from torch import Tensor
    from torch.nn import functional
except ImportError:
    raise InputError("training needs torch: pip install 'vitalward[assurance]'") from None

LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
# A batch holds this many people, each with as many examples, however long their recording is.
GROUP = 16
EXAMPLES_EACH = 24
# The usual change of glucose by each horizon. Errors count in these units.
USUAL_CHANGE_MG_DL = 6 * np.arange(1, STEPS + 1, dtype=np.float32) ** 0.75
# Each person also has a last layer of their own while training, held in by this penalty. The
# hidden units then learn what a personal last layer can use.
PERSONAL_PENALTY = 0.007

# The low network learns to tell the readings at which a warning is due, this many minutes before a
# low, from those with none in the next hour. There are few lows, so its weights are held in hard.
DUE_MIN = (9.5, 20.5)
CLEAR_MIN = 60.0
DUE_A_BATCH, CLEAR_A_BATCH = 64, 448
LOW_WEIGHT_DECAY = 2.0
# Its output is then scaled to be the chance of a low within this time.
RISK_MIN = 30.5
# About 100 lows, counting each of a person's variations.
LEAST_DUE = 600


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _random(sources: int, targets: int) -> Tensor:
    return (2 * torch.rand(sources, targets) - 1).div(sources**0.5).requires_grad_()


def _descend(
    tensors: Sequence[Tensor],
    loss: Callable[[], Tensor],
    steps: int,
    decay: float = WEIGHT_DECAY,
    project: Callable[[], None] = lambda: None,
) -> None:
    optimiser = torch.optim.AdamW(tensors, weight_decay=decay, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 50, 1 - step / steps)
        optimiser.zero_grad()
        loss().backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        with torch.no_grad():
            project()


class _Monotone:
    """The "forecast" or the "low" network, without its features of the time of day."""

    def __init__(self, name: str, outputs: int) -> None:
        self.tensors = {
            "first": _random(INPUTS, FIRST_UNITS),
            "first_bias": torch.zeros(FIRST_UNITS, requires_grad=True),
            "second": _random(FIRST_UNITS, SECOND_UNITS),
            "second_bias": torch.full((SECOND_UNITS,), 0.2, requires_grad=True),
            "last": torch.zeros(DAILY, outputs, requires_grad=True),
        }
        self._bounds = {
            layer: [torch.from_numpy(side[: len(self.tensors[layer])]) for side in sides]
            for layer, sides in weight_bounds(name).items()
        }

    def features(self, inputs: Tensor) -> Tensor:
        first = torch.relu(inputs @ self.tensors["first"] + self.tensors["first_bias"])
        second = torch.relu(first @ self.tensors["second"] + self.tensors["second_bias"])
        return torch.cat([inputs[..., DIRECT:], second, torch.ones_like(second[..., :1])], -1)

    def project(self) -> None:
        for layer, (least, most) in self._bounds.items():
            self.tensors[layer].clamp_(least, most)

    def arrays(self) -> dict[str, Floats]:
        arrays = {name: tensor.detach().numpy() for name, tensor in self.tensors.items()}
        return arrays | {"last": np.pad(arrays["last"], ((0, FEATURES - DAILY), (0, 0)))}


def fit_forecast(
    people: Sequence[Examples], shares: Floats, steps: int, seed: int
) -> dict[str, Floats]:
    """`shares` is how often each person is drawn."""
    inputs = torch.from_numpy(np.concatenate([person.inputs for person in people]))
    changes = np.concatenate([person.changes for person in people]) / USUAL_CHANGE_MG_DL
    wanted = torch.from_numpy(changes)
    counts = torch.tensor([len(person.inputs) for person in people])
    starts = counts.cumsum(0) - counts
    # The last layer is trained in units of each step's usual size, and gives steps, not changes.
    sizes = np.diff(USUAL_CHANGE_MG_DL, prepend=np.float32(0))
    to_changes = torch.from_numpy(np.triu(sizes[:, None] / USUAL_CHANGE_MG_DL))
    with _repeatable(seed):
        network = _Monotone("forecast", STEPS)
        personal = torch.zeros(len(people), DAILY, STEPS, requires_grad=True)

        def loss() -> Tensor:
            who = torch.multinomial(torch.from_numpy(shares), GROUP, replacement=True)
            draws = torch.randint(2**40, (GROUP, EXAMPLES_EACH))
            rows, own = starts[who, None] + draws % counts[who, None], personal[who]
            made = network.features(inputs[rows]) @ (network.tensors["last"] @ to_changes + own)
            penalty = PERSONAL_PENALTY * own.square().sum(1).mean()
            return functional.huber_loss(made, wanted[rows], delta=2.0) + penalty

        _descend([*network.tensors.values(), personal], loss, steps, project=network.project)
    arrays = network.arrays()
    return arrays | {"last": arrays["last"] * sizes}


def fit_low(people: Sequence[Examples], shares: Floats, steps: int, seed: int) -> dict[str, Floats]:
    """The weights, or none if there are too few lows to learn from."""
    inputs = np.concatenate([person.inputs for person in people])
    minutes = np.concatenate([person.low_in_min for person in people])
    chances = np.repeat(shares.astype(float), [len(person.inputs) for person in people])
    due, clear = (DUE_MIN[0] <= minutes) & (minutes <= DUE_MIN[1]), minutes > CLEAR_MIN
    if min(due.sum(), clear.sum()) < LEAST_DUE:
        return {}
    random = np.random.default_rng(seed)

    def draw(weights: NDArray[np.float64], *shape: int) -> NDArray[np.int64]:
        return random.choice(len(weights), shape, p=weights / weights.sum())

    # Readings far above a low teach little, so they are drawn less.
    near = np.where(inputs[:, LEVEL] < 0, 1, 0.2)
    draws = [
        draw(chances * due, steps, DUE_A_BATCH),
        draw(chances * clear * near, steps, CLEAR_A_BATCH),
    ]
    batches = iter(torch.from_numpy(np.hstack(draws)))
    wanted = (torch.arange(DUE_A_BATCH + CLEAR_A_BATCH) < DUE_A_BATCH).float()
    # Inputs are standardised as they are before a low. The sizes are positive, so signs hold.
    centre, size = inputs[due].mean(0), inputs[due].std(0) + 0.1
    given = torch.from_numpy((inputs - centre) / size)
    with _repeatable(seed):
        network = _Monotone("low", 1)

        def log_odds(rows: Tensor) -> Tensor:
            return (network.features(given[rows]) @ network.tensors["last"])[:, 0]

        def loss() -> Tensor:
            return functional.binary_cross_entropy_with_logits(log_odds(next(batches)), wanted)

        _descend([*network.tensors.values()], loss, steps, LOW_WEIGHT_DECAY, network.project)
    rows = draw(chances * (minutes > 0), 100_000)
    scores = log_odds(torch.from_numpy(rows)).detach().numpy()
    slope, intercept = _logistic(scores, minutes[rows] <= RISK_MIN)

    arrays = network.arrays()
    arrays["first"] /= size[:, None]
    arrays["first_bias"] -= centre @ arrays["first"]
    last = arrays["last"][:, 0]
    last[:HIDDEN] /= size[DIRECT:]
    last[CONSTANT] -= centre[DIRECT:] @ last[:HIDDEN]
    last *= slope
    last[CONSTANT] += intercept
    return arrays


def _logistic(scores: Floats, happened: NDArray[np.bool_]) -> tuple[float, float]:
    """The slope and intercept that turn scores into log odds: Platt's scaling."""
    from scipy.optimize import minimize

    signs = np.where(happened, -1.0, 1.0)
    best = minimize(
        lambda line: np.logaddexp(0, signs * (line[0] * scores + line[1])).mean(),
        [1.0, 0.0],
        bounds=[(0.1, 10), (-20, 20)],
    )
    return float(best.x[0]), float(best.x[1])


def fit_dense(
    inputs: Floats, targets: Floats, widths: Sequence[int], steps: int, seed: int
) -> list[tuple[Floats, Floats]]:
    """The weights and biases of an unconstrained ReLU network, by least squares."""
    given, wanted = torch.from_numpy(inputs), torch.from_numpy(targets)
    sizes = [inputs.shape[1], *widths, targets.shape[1]]
    with _repeatable(seed):
        weights = [_random(*pair) for pair in pairwise(sizes)]
        biases = [torch.full((size,), 0.5, requires_grad=True) for size in sizes[1:]]

        def loss() -> Tensor:
            rows = torch.randint(len(given), (256,))
            units = given[rows] @ weights[0] + biases[0]
            for weight, bias in zip(weights[1:], biases[1:], strict=True):
                units = torch.relu(units) @ weight + bias
            return functional.mse_loss(units, wanted[rows])

        _descend([*weights, *biases], loss, steps, decay=0)
    return [(w.detach().numpy(), b.detach().numpy()) for w, b in zip(weights, biases, strict=True)]
