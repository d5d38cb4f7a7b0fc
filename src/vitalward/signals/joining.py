"""Frames in order of arrival become batches in order of time, on a steady clock.

Each slot's signal only moves forward. Whatever lies behind its newest sample is left out and
reported as late.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.signals.batches import Segments, Series
from vitalward.signals.frames import MISSING_SAMPLE, Readings, Waveform
from vitalward.signals.overlaps import RATE_ERROR, overlap_ns, slack_ns
from vitalward.signals.state import StateTable
from vitalward.signals.times import MILLISECOND, NEVER, SECOND

# The sample clock is a line fitted to this much of the stamps' past. It averages 100 ms of jitter
# down to under 20 ms, which is what comparing beat times across devices needs.
CLOCK_MEMORY_NS = 120 * SECOND
# The fit starts as if it had seen this many exact stamps, so that early jitter is not read as rate.
CLOCK_PRIOR_FRAMES = 4
MAX_SLEW = 0.02

_CLOCK = np.dtype(
    [
        ("end_ns", "i8"),  # where the newest frame ends, by its stamp
        ("next_ns", "i8"),  # where it ends on the steady clock
        ("rate_hz", "f8"),
        ("lead_ns", "f8"),  # how far the fitted line is ahead of the steady clock
        ("skew", "f8"),  # the fitted error of the stated rate
        ("frames", "f8"),
    ]
)


class Spans(NamedTuple):
    """The time that each frame or reading of a batch covers, by the device's own stamps."""

    slots: NDArray[np.int64]
    starts_ns: NDArray[np.int64]
    ends_ns: NDArray[np.int64]


class Joiner(StateTable):
    """One signal's order and clock. With `exact`, as in a file, no hole is taken for jitter."""

    def __init__(self, *, exact: bool = False) -> None:
        super().__init__(_CLOCK, 1, end_ns=NEVER, next_ns=NEVER)
        self._exact = exact

    def join_readings(
        self, slots: NDArray[np.int64], frames: Sequence[Readings]
    ) -> tuple[Series, NDArray[np.int64]]:
        """The new readings, and the slot of each late one."""
        slots = np.repeat(slots, [len(frame.times_ns) for frame in frames])
        times_ns = np.concatenate([frame.times_ns for frame in frames])
        values = np.concatenate([frame.values for frame in frames])
        order = np.lexsort((times_ns, slots))
        new = _advance(self.rows, slots[order], times_ns[order])
        kept = order[new]
        return Series(slots[kept], times_ns[kept], values[kept]), slots[order[~new]]

    def join_waveforms(
        self, slots: NDArray[np.int64], frames: Sequence[Waveform]
    ) -> tuple[Segments, Spans, NDArray[np.int64]]:
        """The new samples, the time that every frame covers, and the slot of each late one."""
        stamps_ns = np.array([frame.start_ns for frame in frames], np.int64)
        rates_hz = np.array([frame.rate_hz for frame in frames], np.float64)
        counts = np.array([len(frame.samples) for frame in frames], np.int64)
        gains = np.array([frame.gain for frame in frames], np.float64)
        raw = np.concatenate([frame.samples for frame in frames], dtype=np.float32)
        order = np.lexsort((stamps_ns, slots))
        sources = (np.cumsum(counts) - counts)[order]
        slots, stamps_ns, rates_hz = slots[order], stamps_ns[order], rates_hz[order]
        counts, gains = counts[order], gains[order]

        steps_ns = SECOND / rates_hz
        durations_ns = counts * steps_ns
        ends_ns = stamps_ns + np.rint(durations_ns).astype(np.int64)
        slack = steps_ns / 2 if self._exact else slack_ns(durations_ns)
        overlap = steps_ns / 2 if self._exact else overlap_ns(durations_ns)
        starts_ns, skips, joined = _join(
            self.rows, slots, stamps_ns, steps_ns, rates_hz, counts, slack, overlap
        )

        new = skips < counts
        offsets = np.concatenate(([0], np.cumsum((counts - skips)[new])))
        samples = _gather(raw, (sources + skips)[new], gains[new], offsets)
        segments = Segments(
            slots[new], starts_ns[new], steps_ns[new], rates_hz[new], joined[new], offsets, samples
        )
        return segments, Spans(slots, stamps_ns, ends_ns), slots[skips > 0]

    def steady(self, frames: Sequence[Waveform]) -> list[Waveform]:
        """Slot 0's next frames, whole, timed by the steady clock instead of by their stamps."""
        stamps_ns = np.array([frame.start_ns for frame in frames], np.int64)
        rates_hz = np.array([frame.rate_hz for frame in frames], np.float64)
        counts = np.array([len(frame.samples) for frame in frames], np.int64)
        steps_ns = SECOND / rates_hz
        slack, never = slack_ns(counts * steps_ns), np.full(len(frames), np.inf)
        slots = np.zeros(len(frames), np.int64)
        starts_ns, _, _ = _join(
            self.rows, slots, stamps_ns, steps_ns, rates_hz, counts, slack, never
        )
        rates_hz = np.where(steps_ns == SECOND / rates_hz, rates_hz, SECOND / steps_ns)
        return [
            replace(frame, start_ns=start_ns, rate_hz=rate_hz)
            for frame, start_ns, rate_hz in zip(
                frames, starts_ns.tolist(), rates_hz.tolist(), strict=True
            )
        ]


@kernel
def _advance(
    rows: NDArray[np.void], slots: NDArray[np.int64], times_ns: NDArray[np.int64]
) -> NDArray[np.bool_]:
    new = np.empty(len(slots), np.bool_)
    for i in range(len(slots)):
        row = rows[slots[i]]
        new[i] = times_ns[i] >= row["end_ns"]
        if new[i]:
            row["end_ns"] = times_ns[i] + 1
    return new


@kernel
def _join(
    rows: NDArray[np.void],
    slots: NDArray[np.int64],
    stamps_ns: NDArray[np.int64],
    steps_ns: NDArray[np.float64],
    rates_hz: NDArray[np.float64],
    counts: NDArray[np.int64],
    slack: NDArray[np.float64],
    overlap: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Each frame's start, how many of its samples are late, and whether it follows the last.

    Steps and rates are updated to those of the steady clock.
    """
    starts_ns = np.empty(len(slots), np.int64)
    skips = np.empty(len(slots), np.int64)
    joined = np.empty(len(slots), np.bool_)
    for i in range(len(slots)):
        row = rows[slots[i]]
        stamp, step = stamps_ns[i], steps_ns[i]
        end = stamp + round(counts[i] * step)
        skips[i] = 0
        if row["end_ns"] - stamp > overlap[i]:
            skips[i] = round((row["end_ns"] - stamp) / step)
            if end - row["end_ns"] <= overlap[i] or skips[i] >= counts[i]:
                skips[i] = counts[i]
                continue
            stamp += round(skips[i] * step)
        count = counts[i] - skips[i]

        error = stamp - row["next_ns"]
        joined[i] = (
            abs(rates_hz[i] - row["rate_hz"]) <= RATE_ERROR * rates_hz[i]
            and stamp - row["end_ns"] <= slack[i]
            and error <= 2 * slack[i]  # a clock that is ahead cannot jump back: it must slew
        )
        if joined[i]:
            rates_hz[i] = row["rate_hz"]
            step = SECOND / row["rate_hz"]
            row["frames"] = min(row["frames"] + 1, max(CLOCK_MEMORY_NS / (count * step), 3.0))
        else:
            row["rate_hz"], row["frames"] = rates_hz[i], CLOCK_PRIOR_FRAMES
            row["lead_ns"], row["skew"] = 0.0, 0.0

        if not joined[i]:
            starts_ns[i] = max(stamp, row["next_ns"])
        elif row["skew"] == 0 and abs(error) <= min(MILLISECOND, step / 2):
            starts_ns[i] = stamp  # exact but for rounding: keep the device's own times
        else:
            starts_ns[i] = row["next_ns"]
            step *= 1 + _slew(row, error, count * step)
        steps_ns[i] = step
        row["next_ns"] = starts_ns[i] + round(count * step)
        row["end_ns"] = end
    return starts_ns, skips, joined


@kernel
def _slew(row: np.void, error_ns: int, duration_ns: float) -> float:
    """The share by which to stretch a frame, so that the clock meets the line fitted to the stamps.

    The fit is an alpha-beta filter with the gains of a growing least-squares line.
    """
    n = row["frames"]
    residual = error_ns - row["lead_ns"]
    skew = row["skew"] + 6 / (n * (n + 1)) * residual / duration_ns
    row["skew"] = min(max(skew, -RATE_ERROR), RATE_ERROR)
    lead = row["lead_ns"] + 2 * (2 * n - 1) / (n * (n + 1)) * residual + row["skew"] * duration_ns
    stretch: float = min(max(lead / duration_ns, -MAX_SLEW), MAX_SLEW)
    row["lead_ns"] = lead - stretch * duration_ns
    return stretch


@kernel
def _gather(
    raw: NDArray[np.float32],
    sources: NDArray[np.int64],
    gains: NDArray[np.float64],
    offsets: NDArray[np.int64],
) -> NDArray[np.float32]:
    samples = np.empty(offsets[-1], np.float32)
    for i in range(len(sources)):
        into, source = samples[offsets[i] : offsets[i + 1]], raw[sources[i] :]
        scale = gains[i] if gains[i] else 1.0
        missing = MISSING_SAMPLE if gains[i] else np.nan
        for k in range(len(into)):
            into[k] = np.nan if source[k] == missing else source[k] * scale
    return samples
