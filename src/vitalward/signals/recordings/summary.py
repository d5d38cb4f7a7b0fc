"""The counts, times and ranges of a recording's signals, in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Frame
from vitalward.signals.recordings.recording import Recording
from vitalward.signals.times import FOREVER, NEVER, format_time


@dataclass
class _Tally:
    numbers: int = 0
    low: int = 0
    high: int = 0
    missing: int = 0
    total: float = 0.0
    least: float = np.inf
    most: float = -np.inf
    first_ns: int = FOREVER
    last_ns: int = NEVER

    def add(self, frame: Frame) -> None:
        values = frame.values
        first, last = 0, len(values) - 1
        if not (finite := np.isfinite(values)).all():
            present = np.flatnonzero(~np.isnan(values))
            self.missing += len(values) - len(present)
            self.low += int((values == BELOW_RANGE).sum())
            self.high += int((values == ABOVE_RANGE).sum())
            if not len(present):
                return
            first, last, values = int(present[0]), int(present[-1]), values[finite]
        self.first_ns = min(self.first_ns, frame.cut(first, first + 1).start_ns)
        self.last_ns = max(self.last_ns, frame.cut(last, last + 1).start_ns)
        self.numbers += len(values)
        self.total += float(values.sum())
        self.least = float(values.min(initial=self.least))
        self.most = float(values.max(initial=self.most))

    def figures(self) -> dict[str, Any]:
        count = self.numbers + self.low + self.high
        return {
            "count": count,
            "first": format_time(self.first_ns) if count else None,
            "last": format_time(self.last_ns) if count else None,
            "min": self.least if self.numbers else None,
            "max": self.most if self.numbers else None,
            "mean": self.total / self.numbers if self.numbers else None,
            "low": self.low,
            "high": self.high,
            "missing": self.missing,
        }


def summarise(recording: Recording) -> dict[str, Any]:
    """What `inspect` prints. "Low" and "High" count, and are left out of min, max and mean."""
    tallies = {name: _Tally() for name in recording.signals}
    for frames in recording.frames():
        for frame in frames:
            tallies[frame.signal].add(frame)
    return {
        "patient": recording.patient,
        "format": ", ".join(recording.formats),
        "signals": {
            name: tallies[name].figures() | info._asdict()
            for name, info in recording.signals.items()
        },
        "notes": recording.notes,
    }
