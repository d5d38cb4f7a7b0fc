"""The `alarms` part of the settings: when alerts escalate, and how long a snooze may last."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from vitalward.errors import InputError
from vitalward.monitors.alerts import Priority
from vitalward.signals.times import DAY, FOREVER, SECOND, parse_duration

_LONGEST_SNOOZE_NS = DAY


class Timing(NamedTuple):
    """FOREVER stands for never."""

    escalate_after_ns: dict[Priority, int]
    remind_every_ns: int
    longest_snooze_ns: dict[Priority, int]


def parse_interval(key: str, text: str, most_ns: int = FOREVER) -> int:
    """A duration of a second or more. Where there is no most, it may be `never`."""
    interval_ns = FOREVER if text == "never" else parse_duration(text)
    if not SECOND <= interval_ns <= most_ns:
        mend = "1s or more, or never" if most_ns == FOREVER else f"1s to {most_ns // SECOND}s"
        raise InputError(f"{key} cannot be {text}; write {mend}")
    return interval_ns


class EscalateAfter(Struct):
    high: str = "2min"
    medium: str = "15min"
    low: str = "2h"


class LongestSnooze(Struct):
    high: str = "1h"
    medium: str = "8h"
    low: str = "12h"


class Alarms(Struct):
    escalate_after: EscalateAfter = msgspec.field(default_factory=EscalateAfter)
    remind_every: str = "15min"
    longest_snooze: LongestSnooze = msgspec.field(default_factory=LongestSnooze)

    def __post_init__(self) -> None:
        self.timing()

    def timing(self) -> Timing:
        def by_priority(key: str, most_ns: int) -> dict[Priority, int]:
            given = getattr(self, key)
            return {
                p: parse_interval(key, getattr(given, p), most_ns) for p in given.__struct_fields__
            }

        return Timing(
            by_priority("escalate_after", FOREVER),
            parse_interval("remind_every", self.remind_every),
            by_priority("longest_snooze", _LONGEST_SNOOZE_NS),
        )
