"""One ECG as the monitor sees it, for an encoder that must know what a receiver would find."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vitalward.compression.spans import Mask, Values
from vitalward.monitors.alerts import Alert
from vitalward.monitors.alignment import WAIT_NS
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.watch import Watch
from vitalward.pipeline.failures import Failures
from vitalward.pipeline.lanes import Batch, Lane
from vitalward.pipeline.shaping import Shaping
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Waveform
from vitalward.signals.state import Stateful
from vitalward.signals.times import NEVER

Times = NDArray[np.int64]

# Near an alarm: well inside the shipped limits, which leaves room for a patient's own.
_FAST_PER_MIN, _SLOW_PER_MIN, _PAUSE_S, _RUN_BEATS = 120, 45, 2.0, 3
_SLOWISH = 1.25  # the rule Bradycardia counts one slow beat at a rate under this times its limit
_GOOD_QUALITY = 0.8  # in noise, the least change decides what is a beat
# Two findings are the same if within this share of each other, and this many ticks.
_SAME_SHARE, _SAME_TICKS = 0.01, 4

WIDE = "wide_qrs"

shipped_rules = cache(load_rules)


class Findings(NamedTuple):
    """What the monitor made of a frame, by tick and then by beat.

    `urgency` has a column for each kind of alarm. It is over 1 near that alarm, and rises with the
    laxest limit that would be broken. `paired` is where two ventricular beats came in a row.
    """

    times_ns: Times
    urgency: Values
    noisy: Mask
    paired: Mask
    wide: Series
    beats_ns: Times

    @classmethod
    def of(cls, series: dict[str, Series], beats_ns: Times) -> "Findings":
        nothing = Series(beats_ns[:0], beats_ns[:0], np.empty(0))
        names = "heart_rate", "beat_gap", "ventricular_run", "fibrillation", "ecg_quality"
        rate, gap_s, run, fibrillating_s, quality = (series.get(n, nothing).values for n in names)
        slow_beat = np.minimum(_SLOWISH * _SLOW_PER_MIN / rate, _SLOW_PER_MIN / 60 * gap_s)
        urgency = [
            rate / _FAST_PER_MIN,
            np.maximum(_SLOW_PER_MIN / rate, slow_beat),
            gap_s / _PAUSE_S,
            run / (_RUN_BEATS - 0.5),
            1 + fibrillating_s,
        ]
        return cls(
            series.get("heart_rate", nothing).times_ns,
            np.nan_to_num(np.column_stack(urgency)),
            (quality < _GOOD_QUALITY) & ~np.isnan(rate),
            run >= 2,
            series.get(WIDE, nothing),
            beats_ns,
        )

    @property
    def near_ns(self) -> Times:
        return np.asarray(self.times_ns[(self.urgency > 1).any(axis=1) | self.noisy])

    @property
    def wide_ns(self) -> Times:
        return np.asarray(self.wide.times_ns[self.wide.values == 1])

    def exceeds(self, other: "Findings") -> Mask:
        """Where someone's own limit could lie between these findings and the other's."""
        padded = np.pad(other.urgency, ((_SAME_TICKS, _SAME_TICKS + 1), (0, 0)))
        most = sliding_window_view(padded, 2 * _SAME_TICKS + 1, axis=0).max(axis=2)[:-1]
        return np.asarray((self.urgency > np.maximum((1 + _SAME_SHARE) * most, 1)).any(axis=1))


class Follower:
    """One ECG through the pipeline's lane and the shipped shapes. It can take a frame back."""

    def __init__(self, *later: Stateful) -> None:
        self._lane, self._shaping = Lane("ecg", BUILT_IN["ecg"], "recording"), Shaping(Failures())
        self._shaping.follow(shipped_rules().shapes)
        self._stages = [*self._lane.stages.values(), *self._shaping.stages.values(), *later]
        for stage in self._stages:
            stage.grow(1)
        self._marked: list[tuple[Stateful, bytes]] = []

    def mark(self) -> None:
        self._marked = [(stage, stage.save(0)) for stage in self._stages]

    def follow(self, frame: Waveform) -> tuple[dict[str, Series], Findings]:
        """The signals that rules read, if this frame is what follows the mark or else the last."""
        for stage, saved in self._marked:
            stage.load(0, saved)
        out = Batch()
        self._lane.take(np.array([0]), [frame], frame.end_ns, [""], np.array([NEVER]), out)
        series = out.derived | self._shaping.update(out, {})
        beats_ns = out.rhythms["ecg"].beats.times_ns if out.rhythms else np.empty(0, np.int64)
        return series, Findings.of(series, beats_ns)


class Judge(Follower):
    """The same, and then the shipped rules."""

    def __init__(self) -> None:
        self._watch = Watch(shipped_rules(), BUILT_IN)
        self._watch.assign(0, "", {})
        super().__init__(self._watch)

    def judge(self, frame: Waveform) -> tuple[Findings, list[Alert]]:
        """The findings and the new alerts."""
        series, found = self.follow(frame)
        known = {alert.id for alert in self._watch.open_alerts(0)}
        alerts = self._watch.update(series, frame.end_ns)
        alerts += self._watch.update({}, frame.end_ns + WAIT_NS)  # for signals that never come
        return found, [a for a in alerts if a.kind == "physiological" and a.id not in known]
