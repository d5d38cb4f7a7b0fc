"""A user's ONNX forecaster, with the file that says what its inputs and outputs mean."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from vitalward.assurance.verification.network import MOST_VALUES, Floats, Tracer, affine
from vitalward.assurance.verification.onnx_graphs import OnnxGraph
from vitalward.assurance.verification.subjects import NATURAL_RANGES, Input, Meaning, Subject
from vitalward.errors import InputError
from vitalward.monitors.yaml_files import YamlFile

_Finite = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
_Minutes = Annotated[int, msgspec.Meta(ge=1, le=1_440)]


class _Signal(msgspec.Struct):
    """The network sees `(value - offset) / scale`."""

    signal: Meaning
    steps: Annotated[int, msgspec.Meta(ge=1, le=MOST_VALUES)]
    offset: _Finite = 0.0
    scale: _Positive = 1.0
    range: list[_Finite] | None = None


class _Output(msgspec.Struct):
    """A forecast is `output · scale + offset`, plus the last reading if it is a `change`."""

    minutes: list[_Minutes]
    offset: _Finite = 0.0
    scale: _Positive = 1.0
    change: bool = False


class _Description(msgspec.Struct):
    version: Literal[1]
    inputs: list[_Signal]
    output: _Output
    step_minutes: _Minutes = 5
    order: Literal["oldest_first", "newest_first"] = "oldest_first"
    interleaved: bool = False


def onnx_subject(path: Path, description_path: Path) -> Subject:
    said, graph = _read_description(description_path), OnnxGraph(path)
    places = [(signal, step) for signal in said.inputs for step in range(signal.steps)]
    if said.interleaved:
        places.sort(key=lambda place: place[1])
    if len(places) != graph.inputs:
        raise InputError(
            f"{description_path}: describes {len(places)} inputs and {path} takes {graph.inputs}; "
            "list every signal with its steps"
        )
    inputs = tuple(_input(said, signal, step) for signal, step in places)
    offsets, scales = np.array([(signal.offset, signal.scale) for signal, _ in places]).T
    last = [(one.meaning, one.age_min) for one in inputs].index(("glucose", 0))

    def scaled(raw: Floats) -> Floats:
        return np.asarray((raw - offsets) / scales)

    def in_mg_dl(outputs: Floats, raw: Floats) -> Floats:
        forecast = outputs.ravel() * said.output.scale + said.output.offset
        return np.asarray(forecast + said.output.change * raw[last])

    def run(points: Floats) -> Floats:
        return np.array([in_mg_dl(graph.run(scaled(raw)), raw) for raw in points])

    try:
        tracer = Tracer(len(inputs))
        outputs = graph.trace(tracer, affine(scaled, tracer.inputs))
        network = tracer.finish(affine(in_mg_dl, outputs, tracer.inputs))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if (count := len(network.output.bias)) != len(said.output.minutes):
        raise InputError(
            f"{description_path}: lists {len(said.output.minutes)} output minutes and {path} "
            f"gives {count} values; list how far ahead each one is"
        )
    digest = hashlib.sha256(graph.content + msgspec.json.encode(said)).hexdigest()
    horizons_min = tuple(said.output.minutes)
    return Subject(str(path), digest, network, run, inputs, horizons_min)


def _input(said: _Description, signal: _Signal, step: int) -> Input:
    age = step if said.order == "newest_first" else signal.steps - 1 - step
    lower, upper = signal.range or NATURAL_RANGES[signal.signal]
    return Input(signal.signal, age * said.step_minutes, lower, upper)


def _read_description(path: Path) -> _Description:
    file = YamlFile(path, _Description)
    file.check()
    said = file.value
    if [signal.signal for signal in said.inputs].count("glucose") != 1:
        file.error(("inputs",), "inputs must have glucose once; list it with all its steps")
    for index, signal in enumerate(said.inputs):
        ends = signal.range if signal.range is not None else NATURAL_RANGES.get(signal.signal, ())
        if len(ends) != 2 or ends[0] > ends[1]:
            message = f"{signal.signal} needs a range; write `range: [least, most]`"
            file.error(("inputs", index, "range"), message)
        elif signal.signal == "glucose" and ends[1] < NATURAL_RANGES["glucose"][0]:
            message = "no sensor reads that low; give the range in mg/dL, before any scaling"
            file.error(("inputs", index, "range"), message)
    if said.interleaved and len({signal.steps for signal in said.inputs}) > 1:
        file.error(("interleaved",), "interleaved signals must have equal steps; make them so")
    if min(np.diff([0, *said.output.minutes]), default=0) <= 0:
        file.error(("output", "minutes"), "minutes must rise; write them like [5, 10, 15]")
    file.check()
    return said
