"""What a user can say about a file that the file does not say itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from vitalward.errors import InputError
from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.times import DURATION_UNITS
from vitalward.signals.units import unit_size

MAX_RATE_HZ = 100_000


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a recording. The defaults read every known format.

    channels: for a signal, the label of its channel or column, its number counted from 1, or a
        list of them of which the first that a file has is used (for `motion`, all: the axes).
    units: for a signal, the unit that its values are really in. `time` gives that of a time column.
    time_column: the header of a table's time column, or a list to try.
    rate_hz: the sampling rate of a waveform table without times.
    timezone: where the clock was, for times written without an offset. The default is UTC.
    day_first: whether 01/02/2024 is in February. The default settles it from the whole file.
    catalogue: the signals that exist.
    """

    channels: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    time_column: str | Sequence[str] = ()
    rate_hz: float | None = None
    timezone: str | None = None
    day_first: bool | None = None
    catalogue: Catalogue = field(default_factory=lambda: BUILT_IN)

    def __post_init__(self) -> None:
        for name in (*self.channels, *(self.units.keys() - {"time"})):
            if name not in self.measured:
                known = ", ".join(name for name in self.measured if not name.startswith("ecg_"))
                raise InputError(f"{name!r} is not a signal: use one of {known}")
        for name, unit in self.units.items():
            if name != "time":
                unit_size(unit, self.catalogue[name].unit)
            elif unit not in DURATION_UNITS:
                raise InputError(f"{unit!r} is not a unit of time: use {', '.join(DURATION_UNITS)}")
        if self.rate_hz is not None:
            check_rate(self.rate_hz)
        try:
            _ = self.zone
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(
                f"{self.timezone!r} is not a time zone: use a name like Europe/London"
            ) from None

    @property
    def measured(self) -> list[str]:
        return [name for name, signal in self.catalogue.items() if signal.form != "derived"]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or "UTC")


def listed(labels: str | Sequence[str]) -> Sequence[str]:
    return [labels] if isinstance(labels, str) else labels


def check_rate(rate_hz: float) -> float:
    if not (math.isfinite(rate_hz) and 1e-5 <= rate_hz <= MAX_RATE_HZ):
        raise InputError(f"{rate_hz:g} Hz is not a sampling rate: the most is {MAX_RATE_HZ:,} Hz")
    return rate_hz
