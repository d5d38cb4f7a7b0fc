"""What a case is about: the model, rules, data, controller and record, each with its hash."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vitalward.assurance.case.record import Stored, read_record
from vitalward.assurance.data import people
from vitalward.assurance.data.datasheet import Datasheet, Intended, Profile, read_datasheet
from vitalward.assurance.loop import SHIPPED_FILE, Requirement, load_requirements, virtual_patient
from vitalward.assurance.verification.forecasters import load_subject
from vitalward.assurance.verification.subjects import Subject
from vitalward.errors import InputError
from vitalward.settings import Policy, Settings, load_settings
from vitalward.signals.times import HOUR
from vitalward.simulator import controllers
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import Person, encode_person, load_person

SIMULATED_DAYS = 30


class Options(msgspec.Struct, frozen=True):
    """As on the command line, with absolute paths. `patient` picks one from the record."""

    model: Path | None = None
    inputs: Path | None = None
    config: Path | None = None
    rules: list[Path] = []
    datasheet: Path | None = None
    data_dir: Path | None = None
    patient: str | None = None
    controller: str | None = None
    requirements: Path = SHIPPED_FILE
    persons: list[Path] = []
    population: int = 1
    budget: int = 300
    seconds: float = 10
    seed: int = 0


class Sources:
    """Each input is read when first asked for. `recorded` reads the user's files, if any."""

    def __init__(
        self, options: Options, recorded: Callable[[], list[people.History]] | None
    ) -> None:
        self.options, self._recorded = options, recorded
        self.is_simulated = not (recorded or options.data_dir)

    @property
    def is_personal(self) -> bool:
        """Whether the simulator has a model for each of the people."""
        return self.is_simulated or len(self.options.persons) >= len(self.people)

    @cached_property
    def subject(self) -> Subject:
        model = self.options.model or self.settings[0].forecast_model
        return load_subject(model, self.options.inputs)

    @cached_property
    def settings(self) -> tuple[Settings, Policy]:
        return load_settings(self.options.config, self.options.rules)

    @property
    def policy(self) -> Policy:
        """With the case's model, if the daemon can run it."""
        return replace(self.settings[1], forecast_model=self.subject.model)

    @cached_property
    def requirements(self) -> dict[str, Requirement]:
        return load_requirements(self.options.requirements)

    @cached_property
    def patients(self) -> dict[str, Person]:
        """The simulator's models."""
        options = self.options
        if options.persons:
            stems = [path.stem for path in options.persons]
            names = stems if len(set(stems)) == len(stems) else map(str, options.persons)
            return dict(zip(names, map(load_person, options.persons), strict=True))
        seeds = range(options.seed, options.seed + options.population)
        return {f"virtual-{seed}": virtual_patient(seed) for seed in seeds}

    @cached_property
    def record(self) -> list[Stored]:
        data_dir = self.options.data_dir
        return read_record(data_dir, self.options.patient) if data_dir else []

    @cached_property
    def people(self) -> list[people.History]:
        if self._recorded:
            return self._recorded()
        if self.record:
            return [stored.person for stored in self.record]
        numbered = enumerate(self.patients.items(), self.options.seed)
        return [people.lived(*named, (seed, 1), SIMULATED_DAYS) for seed, named in numbered]

    @cached_property
    def datasheet(self) -> Datasheet:
        if self.options.datasheet or not self.is_simulated:
            return read_datasheet(self.options.datasheet, [one.name for one in self.people])
        profiles = {
            person.name: Profile(
                diabetes="type 1",
                weight_kg=self.patients[person.name].physiology.weight_kg,
                exercise_hours=len(person[people.EXERCISE].values) * STEP_NS / HOUR,
                sick_days=0,
            )
            for person in self.people
        }
        return Datasheet(1, True, Intended(diabetes=["type 1"]), profiles)

    @property
    def title(self) -> str:
        count = len(self.people)
        return self.people[0].name if count == 1 else f"a population of {count:,}"

    def describe(self, name: str) -> tuple[str, str]:
        """An input's hash, and a few words on it."""
        return INPUTS[name](self)


def _rules(sources: Sources) -> tuple[str, str]:
    policy = sources.settings[1]
    decisive = (
        policy.rule_set,
        policy.parameters,
        policy.catalogue,
        policy.glucose_enrolment_ns,
    )
    return _hash(decisive), f"{len(policy.rule_set.rules)} rules"


def _data(sources: Sources) -> tuple[str, str]:
    kind = f"{SIMULATED_DAYS} simulated days" if sources.is_simulated else "recordings"
    return people.digest(sources.people), f"{kind} of {_names([p.name for p in sources.people])}"


def _controller(sources: Sources) -> tuple[str, str]:
    """Its own file is hashed, and not those that it imports."""
    name = sources.options.controller or "basal-bolus"
    source = controllers.__file__ if name == "basal-bolus" else name.rpartition(":")[0] or name
    try:
        if not source.endswith((".py", ".safetensors")):
            source = getattr(find_spec(source), "origin", None) or source
        content = Path(source).read_bytes()
    except (OSError, ImportError, ValueError):
        raise InputError(f"{name}: is not found; write file.py:name or module:name") from None
    return _hash([Path(name).name, content]), Path(name).name


def _record(sources: Sources) -> tuple[str, str]:
    stored = [(people.digest([one.person]), *one[1:]) for one in sources.record]
    return _hash(stored), _names([one.person.name for one in sources.record]) or "none was given"


INPUTS: Mapping[str, Callable[[Sources], tuple[str, str]]] = {
    "model": lambda s: (s.subject.digest, Path(s.subject.name).name),
    "rules": _rules,
    "data": _data,
    "datasheet": lambda s: (_hash(s.datasheet), f"{len(s.datasheet.people)} described"),
    "controller": _controller,
    "requirements": lambda s: (
        _hash(s.requirements),
        f"{len(s.requirements)} in {s.options.requirements.name}",
    ),
    "patients": lambda s: (
        _hash([encode_person(one, {}) for one in s.patients.values()]),
        _names(list(s.patients)),
    ),
    "record": _record,
    "software": lambda _: (_hash(version("vitalward")), f"vitalward {version('vitalward')}"),
}


def _names(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(_compared(value), order="sorted")).hexdigest()


def _compared(value: Any) -> Any:
    """What decides a value's equality, without what it has compiled or cached."""
    if is_dataclass(value):
        return {
            one.name: _compared(getattr(value, one.name)) for one in fields(value) if one.compare
        }
    if isinstance(value, Mapping):
        return {key: _compared(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_compared(own) for own in value]
    return value.item() if isinstance(value, np.generic) else value
