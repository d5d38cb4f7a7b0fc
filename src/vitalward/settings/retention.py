"""The `retention` part of the settings. docs/operations.md describes it."""

from msgspec import Struct

from vitalward.errors import InputError
from vitalward.signals.times import DAY, parse_duration

# Late data is judged with what came before it, and the glucose model looks back 28 days.
_LEAST_DAYS = {"waveforms": 1, "readings": 30}


class Retention(Struct):
    """How long samples are kept. None is for ever."""

    waveforms: str | None = None
    readings: str | None = None

    def __post_init__(self) -> None:
        for kind, kept_ns in self.kept_ns.items():
            if kept_ns < _LEAST_DAYS[kind] * DAY:
                raise InputError(f"{kind} are kept for {_LEAST_DAYS[kind]}d or more; write that")

    @property
    def kept_ns(self) -> dict[str, int]:
        given = {kind: getattr(self, kind) for kind in _LEAST_DAYS}
        return {kind: parse_duration(text) for kind, text in given.items() if text is not None}
