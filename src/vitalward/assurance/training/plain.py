"""The 36-8-8-6 network of Bagheri et al. (arXiv 2211.15413), which has no built-in guarantee.

It reads an hour each of glucose, insulin and carbs in five-minute steps, oldest first, and gives
the next half hour of glucose.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitalward.assurance.training.examples import Person, about, outcomes
from vitalward.errors import InputError
from vitalward.models.forecast.layout import STEP_NS
from vitalward.models.forecast.network import Floats
from vitalward.models.forecast.weights import read_tensors, write_tensors

FORMAT = "plain glucose network 1"
PAST, AHEAD = 12, 6
SIZES = (3 * PAST, 8, 8, AHEAD)
STEPS = 10_000


class PlainNetwork(NamedTuple):
    """Each layer is (weights, bias), with a row for each source. ReLUs lie between the layers.

    Inputs are in mg/dL, U and g, and outputs in mg/dL: the scaling is part of the weights.
    """

    layers: Sequence[tuple[Floats, Floats]]
    about: Mapping[str, Any]

    def predict(self, inputs: Floats) -> Floats:
        for k, (weights, bias) in enumerate(self.layers):
            inputs = (inputs.clip(0) if k else inputs) @ weights + bias
        return inputs

    def save(self, path: Path) -> None:
        tensors = {f"weights{k}": weights for k, (weights, _) in enumerate(self.layers)}
        tensors |= {f"bias{k}": bias for k, (_, bias) in enumerate(self.layers)}
        write_tensors(path, FORMAT, tensors, self.about)


def load_plain(path: Path) -> PlainNetwork:
    tensors, origin = read_tensors(path, FORMAT)
    shapes = {f"weights{k}": SIZES[k : k + 2] for k in range(3)}
    shapes |= {f"bias{k}": (SIZES[k + 1],) for k in range(3)}
    if {name: tensor.shape for name, tensor in tensors.items()} != shapes:
        raise InputError(f"{path}: it is not 36-8-8-6: make one with `assure train --plain`")
    return PlainNetwork([(tensors[f"weights{k}"], tensors[f"bias{k}"]) for k in range(3)], origin)


def plain_examples(person: Person) -> tuple[Floats, Floats]:
    """Inputs and targets at each reading that has readings at all 18 steps. Insulin has basal."""
    readings, times_ns = person["glucose"], person["glucose"].times_ns
    # A step at a time: with all at once, the temporaries are many times the size of the result.
    glucose = np.empty((PAST + AHEAD, len(times_ns)), np.float32)
    for k in range(PAST + AHEAD):
        glucose[k] = outcomes(readings, STEP_NS * np.array([k + 1 - PAST]))[:, 0]
    whole = ~np.isnan(glucose).any(0)
    inputs = np.empty((3 * PAST, whole.sum()), np.float32)
    for k in range(PAST):
        edges_ns = (times_ns[whole] + STEP_NS * (k - PAST + np.arange(2)[:, None])).T
        insulin, carbs = (amounts_between(person, s, edges_ns)[:, 0] for s in ("bolus", "carbs"))
        if basal := person.get("basal"):
            begun = np.searchsorted(basal.times_ns, edges_ns[:, 0], "right")
            insulin += np.append(0, basal.values)[begun] / 12
        inputs[k::PAST] = glucose[k, whole], insulin, carbs
    return inputs.T.copy(), glucose[PAST:, whole].T.copy()


def amounts_between(person: Person, name: str, edges_ns: Any) -> Any:
    """The sum of a person's boluses or carbs from each edge until just before the next."""
    if name not in person:
        return np.zeros_like(edges_ns[:, 1:], float)
    totals = np.append(0, person[name].values.cumsum())
    return np.diff(totals[np.searchsorted(person[name].times_ns, edges_ns)])


def train_plain(people: Sequence[Person], *, steps: int = STEPS, seed: int = 0) -> PlainNetwork:
    """Inputs are whitened for the fit, which suits glucose readings that are nearly alike."""
    from vitalward.assurance.training.networks import fit_dense

    inputs, targets = map(np.concatenate, zip(*map(plain_examples, people), strict=True))
    if len(inputs) < 500:
        raise InputError("the plain network needs two days of readings at most 5 minutes apart")
    centre, middle, size = inputs.mean(0), targets.mean(), targets.std() + 1
    variances, axes = np.linalg.eigh(np.cov(inputs.T))
    whitening = (axes / np.sqrt(variances + 0.1) / 4).astype(np.float32)
    given, wanted = (inputs - centre) @ whitening, (targets - middle) / size
    (first, first_bias), second, (last, bias) = fit_dense(given, wanted, SIZES[1:3], steps, seed)
    first = whitening @ first
    layers = [(first, first_bias - centre @ first), second, (last * size, bias * size + middle)]
    return PlainNetwork(layers, about(people, steps, seed))
