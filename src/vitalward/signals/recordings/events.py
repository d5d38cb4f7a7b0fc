"""Readings and doses gathered one at a time from JSON objects."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import pairwise

import numpy as np

from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.readings import YEARS, Samples, checked
from vitalward.signals.times import DAY, MILLISECOND, MINUTE, to_ns
from vitalward.signals.units import MG_DL_PER_MMOL_L

Item = Mapping[str, object]


def number(value: object) -> float | None:
    """A JSON number, or one that an uploader wrote as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return result if math.isfinite(result := float(value)) else None
    except (ValueError, OverflowError):
        return None


class Events:
    def __init__(self, notes: Notes, zone: tzinfo = UTC) -> None:
        self.notes = notes
        self._zone = zone
        self._found: dict[str, list[tuple[int, float]]] = {}
        self._basal_ends_ns: dict[int, int] = {}

    def time_ns(self, item: Item, *keys: str) -> int | None:
        """The first readable time under `keys`, in ISO 8601 or epoch milliseconds."""
        for key in keys:
            value = item.get(key)
            # Smaller numbers are before 1973 in milliseconds, so they must be seconds.
            count = number(value) or 0
            if 1e8 < count < 4e9 or 1e11 < count < 4e12:
                return round(count * (1 if count > 1e11 else 1_000)) * MILLISECOND
            if isinstance(value, str):
                with suppress(ValueError):
                    if (moment := datetime.fromisoformat(value)).year in YEARS:
                        return to_ns(moment.replace(tzinfo=moment.tzinfo or self._zone))
        return None

    def add(self, signal: str, time_ns: int, value: float | None) -> bool:
        """Add a value, unless there is none or it is a dose of nothing. Says whether it did."""
        if value is None or (value == 0 and BUILT_IN[signal].form == "event"):
            return False
        self._found.setdefault(signal, []).append((time_ns, value))
        return True

    def add_glucose(self, signal: str, time_ns: int, value: float | None, unit: object) -> bool:
        """Add glucose in a stated unit. Without one it is not guessed."""
        size = {"mg": 1, "mm": MG_DL_PER_MMOL_L}.get(str(unit)[:2].lower())
        if value is None or size is None:
            return False
        return self.add(signal, time_ns, float(np.rint(value * size)))

    def add_basal(self, time_ns: int, rate: float | None, duration_ns: float) -> bool:
        """Add a rate that runs for a time. One that runs for none ends the rate before it."""
        if rate is None and duration_ns:
            return False
        self._basal_ends_ns[time_ns] = time_ns + round(min(max(duration_ns, 0), DAY))
        return self.add("basal", time_ns, math.nan if rate is None else rate)

    def samples(self) -> dict[str, Samples]:
        # When a rate runs out before the next begins, the pump's rate is unknown until then.
        starts_ns = sorted(self._basal_ends_ns)
        for start_ns, next_ns in pairwise(starts_ns):
            if start_ns < (end_ns := self._basal_ends_ns[start_ns]) < next_ns - MINUTE:
                self.add("basal", end_ns, math.nan)
        samples = {}
        for name, pairs in self._found.items():
            signal = BUILT_IN[name]
            times_ns, values = map(np.array, zip(*pairs, strict=True))
            values = checked(name, signal, values, signal.unit, self.notes)
            kept = ~np.isnan(values) | (name == "basal")
            if kept.any():
                samples[name] = Samples(times_ns[kept], values[kept])
        return samples
