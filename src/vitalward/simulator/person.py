"""A personal model: one person's body, therapy, modes of insulin sensitivity and habits."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.controllers import Therapy, prescribe
from vitalward.simulator.metabolism import GLUCOSE_STATES, Metabolism, Physiology, draw_physiology
from vitalward.simulator.usage import Usage, usual_usage

MODES = ("rest", "exercise", "night")
REST, EXERCISE, NIGHT = range(len(MODES))
AFTER_EXERCISE_NS = 2 * HOUR

_TRIAL_U = 0.1  # small enough for its effect to be in proportion
_LARGEST_FILE = 1_000_000
# Further than this from the published average, a parameter is a mistake.
_FURTHEST_FACTOR = 100
_FASTEST_PER_MIN = 2.5  # Runge–Kutta is stable up to 2.78
_Factor = Annotated[float, Meta(ge=0.05, le=20)]
_Hour = Annotated[int, Meta(ge=0, le=23)]


class Modes(Struct, frozen=True, forbid_unknown_fields=True):
    """Insulin's effect in each mode, as a factor of that at rest, which the physiology holds.

    The exercise mode lasts until two hours after exercise, and night is between two hours (UTC).
    `wander` is the standard deviation of the factor's logarithm within a mode.
    """

    exercise: _Factor = 1.6
    night: _Factor = 0.9
    night_hours: tuple[_Hour, _Hour] = (23, 6)
    wander: Annotated[float, Meta(ge=0, le=1)] = 0.3

    def at(self, times_ns: Any, since_exercise_ns: Any) -> NDArray[np.int64]:
        """The index in MODES at each time, given how long ago exercise was last under way."""
        first, stop = self.night_hours
        is_night = (times_ns - first * HOUR) % DAY < (stop - first) % 24 * HOUR
        return np.where(since_exercise_ns <= AFTER_EXERCISE_NS, EXERCISE, is_night * NIGHT)

    def sensitivity(self, times_ns: Any, since_exercise_ns: Any) -> NDArray[np.float64]:
        """The input of that name to the equations."""
        return np.array([1, self.exercise, self.night])[self.at(times_ns, since_exercise_ns)]


class Person(NamedTuple):
    physiology: Physiology
    therapy: Therapy
    modes: Modes
    usage: Usage


def sensitivities(physiology: Physiology, modes: Modes) -> dict[str, float]:
    """In each mode, the mg/dL by which a unit lowers glucose in three hours, from 150 mg/dL."""
    ends_mg_dl = []
    for bolus_u in (0, _TRIAL_U):
        body = Metabolism(physiology)
        body.state[GLUCOSE_STATES] *= 150 / physiology.fasting_mg_dl
        body.inject(bolus_u)
        ends_mg_dl.append(float(body.advance(180, physiology.basal_u_per_h)[-1]))
    at_rest = (ends_mg_dl[0] - ends_mg_dl[1]) / _TRIAL_U
    return dict(zip(MODES, (at_rest, at_rest * modes.exercise, at_rest * modes.night), strict=True))


def draw_person(random: np.random.Generator) -> Person:
    """An adult with the usual habits, and modes of their own."""
    physiology = draw_physiology(random)
    night_hours = int(random.integers(22, 26)) % 24, int(random.integers(5, 8))
    modes = Modes(random.uniform(1.3, 2.0), random.uniform(0.7, 1.2), night_hours)
    return Person(physiology, prescribe(physiology), modes, usual_usage())


class _Version(Struct):
    version: Literal[1]


class _File(_Version, forbid_unknown_fields=True):
    physiology: dict[str, float]
    therapy: dict[str, Annotated[float, Meta(gt=0, le=1_000)]]
    modes: Modes
    usage: Usage
    fit: dict[str, Any] = {}


def encode_person(person: Person, fit: dict[str, Any]) -> bytes:
    """The file that `load_person` reads. `fit` says how well it fitted, and is not read back."""
    physiology, therapy = (
        {name: float(value) for name, value in part._asdict().items()}
        for part in (person.physiology, person.therapy)
    )
    file = _File(1, physiology, therapy, person.modes, person.usage, fit)
    return msgspec.json.format(msgspec.json.encode(file), indent=1) + b"\n"


def load_person(path: Path) -> Person:
    try:
        with path.open("rb") as stream:
            text = stream.read(_LARGEST_FILE).decode("utf-8-sig")
        msgspec.json.decode(text, type=_Version)
        file = msgspec.json.decode(text, type=_File)
        physiology, therapy = Physiology(**file.physiology), Therapy(**file.therapy)
        _check(physiology)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path}: not a personal model of version 1 ({error}): "
            "make one with `vitalward assure fit`"
        ) from None
    return Person(physiology, therapy, file.modes, file.usage)


def _check(p: Physiology) -> None:
    for name, value, usual in zip(Physiology._fields, p, Physiology(), strict=True):
        if not usual / _FURTHEST_FACTOR <= value <= usual * _FURTHEST_FACTOR:
            raise ValueError(f"{name} is {value:g}, where {usual:g} is usual")
    if max(p.m1 + p.m2 + p.m3 + p.m4, p.k1 + p.k2, p.ksc) > _FASTEST_PER_MIN:
        raise ValueError("its rates are too fast for steps of a minute")
    if p.fasting_tissue_mg_kg <= 0 or p.egp_b <= p.fcns:
        raise ValueError("its physiology has no fasting state")
