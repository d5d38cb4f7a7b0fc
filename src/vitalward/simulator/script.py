"""What is to happen to a virtual patient, and when. Times count from the patient's start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vitalward.errors import InputError
from vitalward.signals.times import HOUR, MINUTE, SECOND, parse_duration
from vitalward.simulator.attacks import attack_kind

PUMP_FAULTS = tuple(
    f"pump-{fault}"
    for fault in "stop half stuck reads-low blocked double flood bolus reads-high".split()  # noqa: SIM905
)

# Each kind of event, with how long it lasts unless the script says.
EVENTS: Mapping[str, int] = {
    "asystole": 10 * SECOND,
    "bradycardia": MINUTE,
    "tachycardia": MINUTE,
    "ventricular-tachycardia": 20 * SECOND,
    "ventricular-fibrillation": 20 * SECOND,
    "ectopy": MINUTE,
    "lead-off": MINUTE,
    "exercise": 45 * MINUTE,
    "low": 30 * MINUTE,
    "finger-stick": SECOND,
    **dict.fromkeys(PUMP_FAULTS, 4 * HOUR),
}

USUAL_START_NS = 3 * MINUTE  # after the heart's enrolment


@dataclass(frozen=True)
class Event:
    """One of EVENTS. A `low` crosses 54 mg/dL at `at_ns`, and goes untreated while it lasts."""

    kind: str
    at_ns: int
    duration_ns: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in EVENTS:
            raise InputError(
                f"there is no event {self.kind[:40]!r}: use one of {', '.join(EVENTS)}"
            )
        if self.end_ns <= self.at_ns:
            raise InputError(f"the {self.kind} lasts no time: give it a longer duration")

    @property
    def end_ns(self) -> int:
        return self.at_ns + (EVENTS[self.kind] if self.duration_ns is None else self.duration_ns)


@dataclass(frozen=True)
class Attack:
    """One of `attacks.ATTACKS`. It lasts as long as is usual for its kind unless this says."""

    kind: str
    at_ns: int
    duration_ns: int | None = None

    @property
    def signal(self) -> str:
        return attack_kind(self.kind).signal

    @property
    def end_ns(self) -> int:
        usual_ns = attack_kind(self.kind).usual_duration_ns
        return self.at_ns + (usual_ns if self.duration_ns is None else self.duration_ns)


def parse_timing(text: str) -> tuple[str, int, int | None]:
    """The kind, start and duration in `KIND[@START][+DURATION]`, such as `asystole@3min+8s`."""
    rest, lasts, duration = text.partition("+")
    kind, starts, start = rest.partition("@")
    return (
        kind.strip().lower().replace("_", "-"),
        parse_duration(start) if starts else USUAL_START_NS,
        parse_duration(duration) if lasts else None,
    )


def under_way(script: Sequence[Event], time_ns: float) -> dict[str, Event]:
    """The events that have begun and not ended, by kind."""
    return {event.kind: event for event in script if event.at_ns <= time_ns < event.end_ns}
