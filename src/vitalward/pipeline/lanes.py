"""One signal's way into the pipeline: order, staleness, and what is derived from it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from vitalward.models.arrhythmia import Arrhythmias
from vitalward.models.beats import BeatDetector
from vitalward.models.pulses import PulseDetector
from vitalward.models.rhythm import Rhythm
from vitalward.monitors.alerts import Alert
from vitalward.monitors.sources import RHYTHM_SIGNALS
from vitalward.pipeline.watchdog import Watchdog
from vitalward.signals.batches import Segments, Series
from vitalward.signals.catalogue import Signal
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.joining import Joiner, Spans
from vitalward.signals.state import Stateful
from vitalward.signals.times import NEVER

# live: from devices, as time passes. recording: from a file, whose own times are the clock.
# history: devices' frames again, from the store, when their staleness is already on record.
Source = Literal["live", "recording", "history"]

_DETECTORS = {
    "ecg": BeatDetector,
    "ecg_2": BeatDetector,
    "ppg": PulseDetector,
    "abp": PulseDetector,
}


@dataclass
class Batch:
    """What the lanes make of one batch of frames. `late` is the slots that had a late sample.

    `redrawn` says which segments of a waveform were reconstructed, if any were.
    """

    readings: dict[str, Series] = field(default_factory=dict)
    waveforms: dict[str, Segments] = field(default_factory=dict)
    redrawn: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    rhythms: dict[str, Rhythm] = field(default_factory=dict)
    derived: dict[str, Series] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    late: set[int] = field(default_factory=set)


class Lane:
    def __init__(self, name: str, signal: Signal, source: Source) -> None:
        self._name = name
        self._is_waveform = signal.form == "waveform"
        self._joiner = Joiner(exact=source == "recording")
        self._detector = _DETECTORS[name]() if name in _DETECTORS else None
        self._arrhythmias = Arrhythmias() if name in ("ecg", "ecg_2") else None
        self.watchdog = None
        if signal.watched and source != "history":
            self.watchdog = Watchdog(name, signal.hold_ns, live=source == "live")
        parts = {
            "order": self._joiner,
            "beats": self._detector,
            "arrhythmias": self._arrhythmias,
            "watchdog": self.watchdog,
        }
        self.stages: dict[str, Stateful] = {
            f"{name}.{part}": stage for part, stage in parts.items() if stage is not None
        }

    def newest_ns(self, slot: int) -> int | None:
        """Where a slot's samples end, if it has had any."""
        end_ns = int(self._joiner.rows["end_ns"][slot])
        return None if end_ns == NEVER else end_ns

    def take(
        self,
        slots: NDArray[np.int64],
        frames: Sequence[Frame],
        now_ns: int,
        patients: Sequence[str],
        quiet_ns: NDArray[np.int64],
        into: Batch,
    ) -> None:
        if self._is_waveform:
            waves = cast(list[Waveform], frames)
            segments, spans, late = self._joiner.join_waveforms(slots, waves)
            if lossy := {(slots[i], f.start_ns) for i, f in enumerate(waves) if f.codec}:
                stamped = zip(spans.slots.tolist(), spans.starts_ns.tolist(), strict=True)
                redrawn = np.array([one in lossy for one in stamped], bool)
                into.redrawn[self._name] = _by_segment(redrawn, spans.slots, segments.slots, late)
            if len(segments.slots):
                self._derive(segments, into)
        else:
            series, late = self._joiner.join_readings(slots, cast(list[Readings], frames))
            if len(series.slots):
                into.readings[self._name] = series
            # A device that sends only missing values is as silent as one that sends nothing.
            real = ~np.isnan(series.values)
            spans = Spans(series.slots[real], series.times_ns[real], series.times_ns[real])
        into.late.update(late.tolist())
        if self.watchdog is not None:
            into.alerts += self.watchdog.hear(spans, now_ns, patients, quiet_ns)

    def _derive(self, segments: Segments, into: Batch) -> None:
        into.waveforms[self._name] = segments
        if self._detector is not None:
            rhythm, cells = self._detector.trace(segments)
            into.rhythms[self._name] = rhythm
            slots, times_ns, *values = rhythm.ticks
            if self._arrhythmias is not None:
                values += self._arrhythmias.update(segments.slots, rhythm, cells)
            if len(slots):
                for name, own in zip(RHYTHM_SIGNALS.get(self._name, ()), values, strict=False):
                    into.derived[name] = Series(slots, times_ns, own)


def _by_segment(
    flags: NDArray[np.bool_],
    frame_slots: NDArray[np.int64],
    segment_slots: NDArray[np.int64],
    late: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Frames' flags for segments. A late frame may have none, so in its slot any flag marks all."""
    found = np.isin(segment_slots, frame_slots[flags])
    found[~np.isin(segment_slots, late)] = flags[~np.isin(frame_slots, late)]
    return found


def sample_by_sample(segments: Segments) -> Series:
    """A waveform as the rules read it."""
    counts = np.diff(segments.offsets)
    index = np.arange(len(segments.samples)) - np.repeat(segments.offsets[:-1], counts)
    offsets_ns = np.rint(index * np.repeat(segments.steps_ns, counts)).astype(np.int64)
    times_ns = np.repeat(segments.starts_ns, counts) + offsets_ns
    return Series(np.repeat(segments.slots, counts), times_ns, segments.samples.astype(np.float64))
