"""The product's own forecaster as a subject of proof, and the choice of a subject by its file.

Its last layer also reads products of the time of day and glucose, which no ReLU network computes.
They depend on no dose, so their sum is an input of its own to each step, free within its bounds.
That covers every time of day at once. At midnight they are piecewise linear, and exact.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vitalward.assurance.training import plain
from vitalward.assurance.verification.network import Floats, Network, Traced, Tracer, affine
from vitalward.assurance.verification.subjects import NATURAL_RANGES, Input, Meaning, Subject
from vitalward.errors import InputError
from vitalward.models.forecast import HORIZONS_NS, ForecastModel, load_model
from vitalward.models.forecast import layout as at
from vitalward.models.forecast import network as forward
from vitalward.signals.times import MINUTE

# Each is of order 1. Even a daily habit that spanned the whole range of glucose would be 28.
_CONTEXT = -30.0, 30.0
_DOSE_AGES_MIN = range(0, 5 * at.DOSE_STEPS, 5)
_WINDOW = (
    *(
        Input("glucose", int(age), forward.LOWEST_MG_DL, forward.HIGHEST_MG_DL)
        for age in at.LAGS_MIN
    ),
    *(Input("insulin", age, *NATURAL_RANGES["insulin"]) for age in _DOSE_AGES_MIN),
    *(Input("carbs", age, *NATURAL_RANGES["carbs"]) for age in _DOSE_AGES_MIN),
    *(Input("context", 0, *_CONTEXT) for _ in range(at.CONTEXT)),
)
_WAVE = 0.6
_WAVES_AT_MIDNIGHT = 0, 1, 0, 1
_RATE, _RISE = (-2.0, 2.0), (0.0, 4.0)


def load_subject(path: Path | None, description: Path | None) -> Subject:
    if description:
        if not path:
            raise InputError("--inputs describes an ONNX model: name that file too")
        from vitalward.assurance.verification.onnx_files import onnx_subject

        return onnx_subject(path, description)
    if path and path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path}: ONNX does not say what its inputs mean; give --inputs FILE with lines like\n"
            "  version: 1\n  inputs:\n    - {signal: glucose, steps: 12, scale: 400}\n"
            "    - {signal: insulin, steps: 12}\n    - {signal: carbs, steps: 12}\n"
            "  output: {minutes: [5, 10, 15, 20, 25, 30], scale: 400}"
        )
    if path:
        with suppress(InputError):  # then `load_model` says what is wrong with it
            return plain_subject(plain.load_plain(path), str(path))
    return own_subject(load_model(path), str(path or "the shipped forecaster"))


def plain_subject(model: plain.PlainNetwork, name: str) -> Subject:
    meanings: tuple[Meaning, ...] = "glucose", "insulin", "carbs"
    ages_min = range(5 * plain.PAST - 5, -1, -5)
    inputs = tuple(Input(one, age, *NATURAL_RANGES[one]) for one in meanings for age in ages_min)
    tracer = Tracer(len(inputs))
    values = tracer.inputs
    for depth, (weights, bias) in enumerate(model.layers):
        entering = tracer.relu(values) if depth else values
        values = affine(np.add, affine(np.matmul, entering, weights), bias)
    content = b"".join(part.tobytes() for layer in model.layers for part in layer)
    return Subject(
        name,
        hashlib.sha256(content).hexdigest(),
        tracer.finish(values),
        lambda points: model.predict(points.astype(np.float32)).astype(np.float64),
        inputs,
        tuple(range(5, 5 * plain.AHEAD + 1, 5)),
        trained_ns=model.about.get("spans_ns", ()),
    )


def own_subject(model: ForecastModel, name: str, personal: Any = None) -> Subject:
    """`personal` is a patient's last layer, in place of the model's."""
    weights = model.weights[0]["forecast"]
    last = np.array(weights["last"] if personal is None else personal, np.float64)
    digest = hashlib.sha256(model.weights.tobytes() + last.tobytes()).hexdigest()
    horizons_min = tuple((HORIZONS_NS // MINUTE).tolist())

    def at_midnight(points: Floats, last: Floats = last) -> Floats:
        windows = np.ascontiguousarray(points, np.float32).view(at.WINDOW)[:, 0]
        return model.predict(windows, last.astype(np.float32)).astype(np.float64)

    def at_any_time(points: Floats) -> Floats:
        layers = np.tile(last, (len(points), 1, 1))
        layers[:, at.DAILY :] = 0
        layers[:, at.CONSTANT] += points[:, len(_WINDOW) :]
        windows = points[:, None, : len(_WINDOW)]
        return np.vstack([at_midnight(*pair) for pair in zip(windows, layers, strict=True)])

    exact = Subject(name, digest, _trace(weights, last, 0), at_midnight, _WINDOW, horizons_min)
    level = (forward.HIGHEST_MG_DL - forward.USUAL_MG_DL) / forward.LEVEL_MG_DL
    reach = _WAVE * np.tile([1, level, _RATE[1], _RISE[1]], 4) @ np.abs(last[at.DAILY :])
    inputs = (*_WINDOW, *(Input("other", 0, -most, most) for most in reach))
    network, trained_ns = _trace(weights, last, len(reach)), model.about.get("spans_ns", ())
    return Subject(
        name, digest, network, at_any_time, inputs, horizons_min, exact, model, trained_ns
    )


def _trace(weights: Any, last: Floats, free: int) -> Network:
    """As `network.encode` and `network.forecast`, which every Subject is checked against."""
    tracer = Tracer(len(_WINDOW) + free)

    def clip(tensor: Traced, least: Any, most: Any) -> Traced:
        return tracer.minimum(tracer.maximum(tensor, least), most)

    def layer(name: str, before: Traced) -> Traced:
        matrix, bias = weights[name], weights[f"{name}_bias"]
        return tracer.relu(affine(lambda values: values @ matrix + bias, before))

    window, either_way = tracer.inputs, np.array([1.0, -1.0])
    lags = [affine(lambda raw, k=k: raw[k] * either_way, window) for k in range(at.LAGS)]
    extremes = lags[0]
    for lag in lags[1:]:
        extremes = tracer.maximum(lag, extremes)
    # The lesser of two rising lines, as a sum of rising terms, so that bounds keep its sign.
    small, large, sizes = forward.SMALL_DOSE_SLOPE, forward.LARGE_DOSE_SLOPE, affine(_doses, window)
    extra = tracer.minimum(affine(np.multiply, small - large, sizes), forward.LARGE_DOSE_BASE)
    doses = affine(lambda size, more: large * size + more, sizes, extra)
    doses = tracer.minimum(doses, forward.MOST_DOSE_INPUT)
    inputs = affine(_inputs, window, extremes, doses)
    hidden = layer("second", layer("first", inputs))
    if free:
        daily = affine(lambda raw: raw[len(_WINDOW) :], window)
    else:
        moves = affine(lambda one: [one[at.CHANGES :][:2].mean(), one[at.CHANGES]], inputs)
        moves = clip(moves, *np.transpose([_RATE, _RISE]))
        factors = affine(lambda one, two: [1, one[at.LEVEL], *two], inputs, moves)
        daily = affine(lambda f: _WAVE * np.kron(_WAVES_AT_MIDNIGHT, f) @ last[at.DAILY :], factors)
    features = affine(lambda one, two: np.hstack([one[at.DIRECT :], two, 1]), inputs, hidden)
    steps = affine(lambda one, two: one @ last[: at.DAILY] + two, features, daily)
    steps = clip(steps, -forward.MOST_STEP_MG_DL, forward.MOST_STEP_MG_DL)
    path = affine(lambda raw, own: raw[0] + own.cumsum(), window, steps)
    return tracer.finish(clip(path, forward.LOWEST_MG_DL, forward.HIGHEST_MG_DL))


def _doses(raw: Floats) -> Floats:
    by_age = raw[at.LAGS :][: 2 * at.DOSE_STEPS].reshape(2, -1)
    return np.ravel(by_age @ forward.DOSE_SHARES / [[forward.BOLUS_U], [forward.MEAL_G]])


def _inputs(raw: Floats, extremes: Floats, doses: Floats) -> Floats:
    glucose, inputs = raw[: at.LAGS], np.zeros(at.INPUTS)
    inputs[at.BENDS : at.CONTEXT_AT] = np.diff(glucose[:4], 2) / forward.BEND_MG_DL
    inputs[at.CONTEXT_AT : at.LEVEL] = raw[len(_WINDOW) - at.CONTEXT : len(_WINDOW)]
    inputs[at.LEVEL] = (glucose[0] - forward.USUAL_MG_DL) / forward.LEVEL_MG_DL
    inputs[at.CHANGES : at.BELOW_PEAK] = -np.diff(glucose) / forward.CHANGE_MG_DL
    inputs[at.BELOW_PEAK] = (extremes[0] - glucose[0]) / forward.LEVEL_MG_DL
    inputs[at.ABOVE_TROUGH] = (glucose[0] + extremes[1]) / forward.LEVEL_MG_DL
    inputs[at.INSULIN :] = doses
    return inputs
