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
from vitalward.signals.times import DAY
from vitalward.simulator.diabetes import Diabetes
from vitalward.simulator.person import Person

SIGNALS = "glucose", "glucose_reference", "bolus", "long_acting", "basal", "carbs"
EXERCISE = "exercise"  # a signal of simulated people, with a sample in each step of exercise

_NOTHING = Samples(np.empty(0, np.int64), np.empty(0, np.float64))


@dataclass(frozen=True)
class History:
    name: str
    signals: Mapping[str, Samples]

    def __getitem__(self, signal: str) -> Samples:
        return self.signals.get(signal, _NOTHING)


def read_people(each: Callable[[Callable[[Recording], object]], None]) -> list[History]:
    """`each` calls a function on every recording."""
    people: dict[str, History] = {}

    def add(recording: Recording) -> None:
        if "glucose" not in recording.signals or np.isnan(recording.samples("glucose")[1]).all():
            raise InputError(f"{recording.patient} has no glucose: name a recording of a CGM")
        if (name := recording.patient) in people:
            raise InputError(f"two files are named {name}: rename one, or join them with --patient")
        held = (signal for signal in SIGNALS if signal in recording.signals)
        people[name] = History(name, {signal: recording.samples(signal) for signal in held})

    each(add)
    return list(people.values())


def from_frames(name: str, frames: Iterable[Frame]) -> History:
    parts = defaultdict(list)
    for frame in frames:
        parts[frame.signal].append(Samples(frame.times_ns, frame.values))
    return History(name, {signal: joined(own) for signal, own in parts.items()})


def lived(name: str, person: Person, seed: Sequence[int], days: int, start_ns: int = 0) -> History:
    """What a simulated person's devices record, and their EXERCISE."""
    body, frames = Diabetes(name, seed, start_ns, person=person), list[Frame]()
    while (now_ns := body.time_ns) < start_ns + days * DAY:
        frames += body.step()
        if body.exercising and now_ns >= start_ns:
            frames.append(Readings(name, EXERCISE, np.array([now_ns]), np.ones(1)))
    return from_frames(name, frames)


def digest(people: Sequence[History]) -> str:
    """The SHA-256 of the samples, so that only a change to what was read is a change."""
    total = hashlib.sha256()
    for person in sorted(people, key=lambda person: person.name):
        for signal, (times_ns, values) in sorted(person.signals.items()):
            total.update(f"{person.name}\n{signal}\n{len(values)}\n".encode())
            total.update(times_ns.astype("<i8").tobytes() + values.astype("<f8").tobytes())
    return total.hexdigest()
