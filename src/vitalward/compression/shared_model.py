"""The beat model as both ends hold it: rounded, coded as a packet, and named by its checksum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vitalward.compression import packets
from vitalward.compression.entropy import (
    ONE,
    Coder,
    code_count,
    code_number,
    finish,
    reader,
    writer,
)
from vitalward.compression.packets import Kind, corrupt
from vitalward.compression.spans import Values
from vitalward.compression.wavelets import Contexts, depth, inverse, transform
from vitalward.models.beat_model import (
    BEFORE_S,
    MAX_COMPONENTS,
    MAX_RATE_HZ,
    MAX_TEMPLATES,
    MIN_RATE_HZ,
    BeatModel,
    Form,
    beat_samples,
)

Derived = TypeVar("Derived")

SPECTRUM_BINS = 257
FRACTION = 16  # steps and spreads are whole numbers of 1/FRACTION counts

# A shape serves n beats, so it is rounded √n times finer than they are, times this.
_SHAPE_STEP = 1.3
_LARGEST_FIELD = 1 << 28


@dataclass(frozen=True, eq=False)
class SharedModel:
    """`id` is the version that packets name, and `packet` is all that is needed to rebuild this.

    `spreads` are whole numbers, by form and component, because they drive the entropy coder.
    `spectrum` is the power of what the beats leave, if the model was learned for `cs`.
    """

    id: int
    packet: bytes
    gain: float
    beats: BeatModel
    spreads: NDArray[np.int64]
    spectrum: Values | None


def per_model(derive: Callable[[SharedModel], Derived]) -> Callable[[SharedModel], Derived]:
    """Keep a result for as long as its model. Patients take turns, so a fixed size would miss."""
    kept: WeakKeyDictionary[SharedModel, Derived] = WeakKeyDictionary()

    @wraps(derive)
    def recall(model: SharedModel) -> Derived:
        if model not in kept:
            kept[model] = derive(model)
        return kept[model]

    return recall


def share(model: BeatModel, gain: float, step: float, spectrum: Values | None) -> SharedModel:
    """Round a model, in counts, as finely as suits beats that are rounded to `step`."""
    shapes = sum(1 + len(form.spreads) for form in model.forms)
    coder = writer(shapes * (beat_samples(model.rate_hz) + 4) + SPECTRUM_BINS)
    _code_model(coder, model, step)
    _code_spectrum(coder, spectrum)
    content = packets.real(model.rate_hz) + packets.real(gain) + finish(coder)
    return read_model(packets.seal(Kind.SHARED_MODEL, content))


def is_model(packet: bytes) -> bool:
    """Whether a packet claims to be a model, for `read_model`, and not samples, for `decode`."""
    return packet[:1] == bytes([packets.VERSION << 4 | Kind.SHARED_MODEL])


def read_model(packet: bytes) -> SharedModel:
    """The model in a packet. Raises PacketRefusal and nothing else."""
    kind, fields = packets.unseal(packet)
    if kind != Kind.SHARED_MODEL:
        raise corrupt("it is not a model")
    rate_hz, gain = fields.real(), fields.real()
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise corrupt("its rate is out of range")
    coder = reader(fields.rest())
    model = _code_model(coder, BeatModel(rate_hz, (), 0), 0.0)
    spreads = np.zeros((len(model.forms), MAX_COMPONENTS), np.int64)
    for row, form in zip(spreads, model.forms, strict=True):
        row[: len(form.spreads)] = form.spreads * FRACTION
    spectrum = _code_spectrum(coder, None)
    return SharedModel(packets.checksum(packet), packet, gain, model, spreads, spectrum)


def code_bounded(coder: Coder, number: float, least: int, most: int = _LARGEST_FIELD) -> int:
    """A whole number within limits. A writer rounds it into them, and a reader refuses it."""
    coded = least + code_count(coder, min(max(round(number), least), most) - least)
    if coded > most:
        raise corrupt("a number is out of range")
    return coded


def _code_model(coder: Coder, model: BeatModel, step: float) -> BeatModel:
    length, levels = beat_samples(model.rate_hz), depth(model.rate_hz) - 2
    centre = np.array([int(model.rate_hz) * round(10 * BEFORE_S) // 10])
    contexts = Contexts(levels)
    step = code_bounded(coder, step * FRACTION, 1) / FRACTION
    interval = code_bounded(coder, model.interval, 1, 10 * length)
    blank = Form(np.zeros(length), np.zeros((MAX_COMPONENTS, length)), np.zeros(MAX_COMPONENTS), 0)

    def code_shape(shape: Values, use: float) -> Values:
        fineness = use / (_SHAPE_STEP * step)
        whole = contexts.code(coder, transform(shape, levels) * fineness, centre)
        return inverse(whole / fineness, levels)

    forms = []
    for number in range(code_bounded(coder, len(model.forms), 1, MAX_TEMPLATES)):
        form = model.forms[number] if model.forms else blank
        beats = code_bounded(coder, form.beats, 1, 1 << 16)
        count = code_bounded(coder, len(form.spreads), 0, MAX_COMPONENTS)
        template = code_shape(form.template, beats**0.5)
        spreads, components = np.empty(count), np.empty((count, length))
        for k in range(count):
            spreads[k] = code_bounded(coder, form.spreads[k] * FRACTION, 1) / FRACTION
            shape = code_shape(form.components[k], spreads[k] * beats**0.5)
            # Rounding leaves the components askew, and weights are found by projection.
            shape -= components[:k].T @ (components[:k] @ shape)
            components[k] = shape / max(float(np.linalg.norm(shape)), 1e-3)
        forms.append(Form(template, components, spreads, beats))
    return BeatModel(model.rate_hz, tuple(forms), interval)


def _code_spectrum(coder: Coder, spectrum: Values | None) -> Values | None:
    """Powers as whole octaves, each near the one before."""
    if not code_count(coder, int(spectrum is not None)):
        return None
    powers = np.ones(SPECTRUM_BINS) if spectrum is None else spectrum
    octaves = [0]
    for wanted in np.rint(np.log2(powers + 1e-3)).astype(int).tolist():
        octave = code_number(coder, wanted, octaves[-1] * ONE, ONE // 3)
        octaves.append(min(max(octave, -10), 48))
    return np.exp2(np.array(octaves[1:], np.float64))
