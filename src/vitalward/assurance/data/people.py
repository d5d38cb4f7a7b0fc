"""One person's glucose, insulin and carbs, whether recorded, stored or simulated."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.recordings import Recording
from vitalward.signals.recordings.readings import Samples, joined

SIGNALS = "glucose", "glucose_reference", "bolus", "long_acting", "basal", "carbs"

_NOTHING = Samples(np.empty(0, np.int64), np.empty(0, np.float64))


@dataclass(frozen=True)
class Person:
    name: str
    signals: Mapping[str, Samples]

    def __getitem__(self, signal: str) -> Samples:
        return self.signals.get(signal, _NOTHING)

    def frames(self) -> list[Frame]:
        return [Readings(self.name, signal, *own) for signal, own in self.signals.items()]


def read_people(each: Callable[[Callable[[Recording], object]], None]) -> list[Person]:
    """`each` calls a function on every recording."""
    people: dict[str, Person] = {}

    def add(recording: Recording) -> None:
        if "glucose" not in recording.signals or np.isnan(recording.samples("glucose")[1]).all():
            raise InputError(f"{recording.patient} has no glucose: name a recording of a CGM")
        if (name := recording.patient) in people:
            raise InputError(f"two files are named {name}: rename one, or join them with --patient")
        held = (signal for signal in SIGNALS if signal in recording.signals)
        people[name] = Person(name, {signal: recording.samples(signal) for signal in held})

    each(add)
    return list(people.values())


def from_frames(name: str, frames: Iterable[Frame]) -> Person:
    parts = defaultdict(list)
    for frame in frames:
        parts[frame.signal].append(Samples(frame.times_ns, frame.values))
    return Person(name, {signal: joined(own) for signal, own in parts.items()})


def digest(people: Sequence[Person]) -> str:
    """The SHA-256 of the samples, so that only a change to what was read is a change."""
    total = hashlib.sha256()
    for person in sorted(people, key=lambda person: person.name):
        for signal, (times_ns, values) in sorted(person.signals.items()):
            total.update(f"{person.name}\n{signal}\n{len(values)}\n".encode())
            total.update(times_ns.astype("<i8").tobytes() + values.astype("<f8").tobytes())
    return total.hexdigest()
