"""Keeps a lossy ECG's alarms, by running the monitor's own detectors and rules in the encoder.

An episode that only just reaches a limit can be lost to an error that no measure of shape would
notice. So the encoder asks the monitor itself, and sends the samples where it has any doubt.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vitalward.compression.spans import Counts, Mask, Values, mask_of
from vitalward.models.arrhythmia import Arrhythmias
from vitalward.models.beats import BeatDetector
from vitalward.monitors.alerts import Alert
from vitalward.monitors.alignment import WAIT_NS
from vitalward.monitors.rule_files import load_rules
from vitalward.monitors.shapes import ShapeMatcher
from vitalward.monitors.sources import RHYTHM_SIGNALS
from vitalward.monitors.watch import Watch
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.state import Stateful
from vitalward.signals.times import SECOND

Times = NDArray[np.int64]

# Near an alarm: well inside the shipped limits, which leaves room for a patient's own.
_FAST_PER_MIN, _SLOW_PER_MIN = 120, 45
_SLOWISH_PER_MIN, _SLOW_BEAT_S = 55, 1.4  # together
_PAUSE_S, _RUN_BEATS = 2.0, 3
_GOOD_QUALITY = 0.8  # in noise, the least change decides what is a beat
# Wide beats are news unless there were some this long before, as in the rule QrsWidened.
_WIDE, _WIDE_BEFORE_S = "wide_qrs", (150, 90)
_WIDE_BEAT_S = -0.17, 0.21  # what that shape reads around a beat
_WIDE_REACHES_S = 15, 40, 120  # it judges a running mean of beats

# A finding follows the samples that decide it within this long, as a rule.
_CAUSE_S = 4
# How far before a changed alert the samples are restored: each is tried if the last did not do.
_REACHES_S = (_CAUSE_S, 12, 40, 120, 400, 3_600)
_MOST_ROUNDS = 40  # after which every sample is restored
# Two alerts are the same if raised this close together. A low one is judged over minutes.
_SAME_ALERT_S = {"high": 2, "medium": 2, "low": 60}
_SAME_RATE_SHARE, _SAME_GAP_S = 0.1, 0.5

_shipped_rules = cache(load_rules)


class _Findings(NamedTuple):
    """What the rules read at each tick, in the order of `RHYTHM_SIGNALS`, and at each beat."""

    times_ns: Times
    heart_rate: Values
    beat_gap: Values
    ecg_quality: Values
    ventricular_run: Values
    fibrillation: Values
    irregularity: Values
    wide: Series
    beats_ns: Times

    def near_alarm(self) -> Mask:
        rate, gap_s = self.heart_rate, self.beat_gap
        slow = (rate < _SLOW_PER_MIN) | ((rate < _SLOWISH_PER_MIN) & (gap_s > _SLOW_BEAT_S))
        ventricular = (self.ventricular_run >= _RUN_BEATS) | (self.fibrillation > 0)
        noisy = (self.ecg_quality < _GOOD_QUALITY) & ~np.isnan(rate)
        return np.asarray(slow | (rate > _FAST_PER_MIN) | (gap_s > _PAUSE_S) | ventricular | noisy)

    def understated_by(self, seen: "_Findings") -> Mask:
        """Where `seen` is so much calmer that a patient's own limit might lie between the two."""
        rate, run = self.heart_rate, self.ventricular_run
        return np.asarray(
            ((rate > _FAST_PER_MIN) & (seen.heart_rate < (1 - _SAME_RATE_SHARE) * rate))
            | ((rate < _SLOW_PER_MIN) & (seen.heart_rate > (1 + _SAME_RATE_SHARE) * rate))
            | (np.maximum(seen.beat_gap, _PAUSE_S) < self.beat_gap - _SAME_GAP_S)
            | ((run >= _RUN_BEATS) & (seen.ventricular_run < run))
            | (seen.fibrillation < self.fibrillation)
        )


class Follower:
    """One ECG through the monitor's detectors and shipped shapes, as in the pipeline."""

    def __init__(self) -> None:
        shapes = _shipped_rules().shapes.items()
        self._matchers = {name: ShapeMatcher(one) for name, one in shapes if one.signal == "ecg"}
        self._detectors = Joiner(exact=True), BeatDetector(), Arrhythmias()
        self.stages: list[Stateful] = [*self._detectors, *self._matchers.values()]
        for stage in self.stages:
            stage.grow(1)

    def follow(self, frame: Waveform) -> tuple[dict[str, Series], _Findings]:
        """The signals that rules read of it, by name and as findings."""
        joiner, detector, arrhythmias = self._detectors
        segments, _, _ = joiner.join_waveforms(np.zeros(1, np.int64), [frame])
        rhythm, cells = detector.trace(segments)
        slots, times_ns, *values = rhythm.ticks
        values += arrhythmias.update(segments.slots, rhythm, cells)
        named = zip(RHYTHM_SIGNALS["ecg"], values, strict=True)
        series = {name: Series(slots, times_ns, own) for name, own in named} | {
            name: matcher.update(segments, rhythm.beats) for name, matcher in self._matchers.items()
        }
        found = _Findings._make([times_ns, *values, series[_WIDE], rhythm.beats.times_ns])
        return {name: own for name, own in series.items() if len(own.slots)}, found


class _Monitor:
    """One ECG through the detectors and the shipped rules. It can take a frame back."""

    def __init__(self) -> None:
        self._follower, self._watch = Follower(), Watch(_shipped_rules(), BUILT_IN)
        self._watch.assign(0, "", {})
        self.mark()

    def mark(self) -> None:
        self._marked = [(stage, stage.save(0)) for stage in (*self._follower.stages, self._watch)]

    def judge(self, frame: Waveform) -> tuple[_Findings, list[Alert]]:
        """The findings and new alerts, if this frame is what follows the mark."""
        for stage, saved in self._marked:
            stage.load(0, saved)
        known = {alert.id for alert in self._watch.open_alerts(0)}
        series, found = self._follower.follow(frame)
        alerts = self._watch.update(series, frame.end_ns)
        alerts += self._watch.update({}, frame.end_ns + WAIT_NS)  # for signals that never come
        return found, [a for a in alerts if a.kind == "physiological" and a.id not in known]


def _unmatched(alerts: list[Alert], others: list[Alert]) -> list[Alert]:
    def same(a: Alert, b: Alert) -> bool:
        apart_ns = abs(a.raised_ns - b.raised_ns)
        return a.rule == b.rule and apart_ns <= _SAME_ALERT_S[a.priority] * SECOND

    return [a for a in alerts if not any(same(a, b) for b in others)]


def _disputed_ns(one: Series, other: Series) -> Times:
    """The verdicts that differ from the other's on the same beat, or on its last before that."""
    held = np.append(np.nan, other.values)[other.times_ns.searchsorted(one.times_ns + SECOND // 4)]
    return np.asarray(one.times_ns[held != one.values])


class FileGuard:
    """Compares a file's alerts with the original's. `begin` each of its frames in turn."""

    def __init__(self) -> None:
        self._original, self._decoded = _Monitor(), _Monitor()

    def begin(self, frame: Waveform) -> None:
        """The last samples given to `faults` are taken to be those that were written."""
        self._original.mark()
        self._decoded.mark()
        self._frame, (self._findings, self._alerts) = frame, self._original.judge(frame)

    def faults(self, decoded: Counts) -> Mask:
        """The samples to restore so that the monitor says what it says of the original."""
        original = self._frame.samples
        restored = np.zeros(len(decoded), np.bool_)
        for _ in range(_MOST_ROUNDS):
            trial = np.where(restored, original, decoded)
            found, alerts = self._decoded.judge(replace(self._frame, samples=trial))
            wrong = np.asarray(trial != original)
            differing = _unmatched(self._alerts, alerts) + _unmatched(alerts, self._alerts)
            if (beats := self._misjudged_beats(differing, found.wide, wrong)) is not None:
                restored |= beats
                continue
            causes = [self._cause(alert.raised_ns, wrong, _REACHES_S) for alert in differing]
            calmer_ns = found.times_ns[self._findings.understated_by(found)].tolist()
            causes += [self._cause(time_ns, wrong, _REACHES_S[:1]) for time_ns in calmer_ns]
            if not any(causes):
                return restored
            for cause in filter(None, causes):
                restored[cause] = True
        self._decoded.judge(self._frame)
        return np.ones_like(restored)

    def _misjudged_beats(self, differing: list[Alert], seen: Series, wrong: Mask) -> Mask | None:
        """The complexes behind an alert on their width, which cost far less than its minutes."""
        frame, wide, beats_ns = self._frame, self._findings.wide, self._findings.beats_ns
        raised_ns = [
            a.raised_ns for a in differing if _WIDE in _shipped_rules().rules[a.rule].shapes
        ]
        if not raised_ns:
            return None
        disputed_ns = np.r_[_disputed_ns(wide, seen), _disputed_ns(seen, wide)]
        ages_s = np.subtract.outer(raised_ns, disputed_ns) / SECOND
        disputed_ns = disputed_ns[((ages_s >= 0) & (ages_s <= _WIDE_BEFORE_S[0])).any(axis=0)]
        edges_s = np.add.outer(_WIDE_BEAT_S, (beats_ns - frame.start_ns) / SECOND)
        edges = np.rint(edges_s * frame.rate_hz).astype(np.int64)
        for reach_s in _WIDE_REACHES_S:
            since, until = (beats_ns.searchsorted(disputed_ns - s * SECOND) for s in (reach_s, 0))
            firsts, stops = edges[:, mask_of(since, until, len(beats_ns))]
            if (cause := wrong & mask_of(firsts, stops, len(wrong))).any():
                return cause
        return None

    def _cause(self, time_ns: int, wrong: Mask, reaches_s: tuple[int, ...]) -> slice | None:
        """The shortest stretch before a time that is not yet exact."""
        rate_hz = self._frame.rate_hz
        stop_s = (time_ns - self._frame.start_ns) // SECOND + 1
        for reach_s in reaches_s:
            first, stop = (max(round(s * rate_hz), 0) for s in (stop_s - reach_s, stop_s))
            if wrong[first:stop].any():
                return slice(first, stop)
        return None


class LiveGuard:
    """Says which of a stream's packets must be exact: all those near an alarm.

    A packet that has left cannot be mended, so it waits for no disagreement. It counts time in
    samples, so that a device's unsteady clock cannot blind it.
    """

    def __init__(self, rate_hz: float) -> None:
        self._follower, self._step_ns = Follower(), SECOND / rate_hz
        self._heard = self._packed = 0
        self._near_ns: Times = np.empty(0, np.int64)
        self._wide_ns: Times = np.empty(0, np.int64)

    def hear(self, frame: Waveform) -> None:
        """Take in samples as they come, which is a little ahead of the packets."""
        start_ns = round(self._heard * self._step_ns)
        _, found = self._follower.follow(replace(frame, start_ns=start_ns))
        self._heard += len(frame.samples)
        widening_ns = self._widening_ns(found.wide.times_ns[found.wide.values == 1])
        self._near_ns = np.r_[self._near_ns, found.times_ns[found.near_alarm()], widening_ns]

    def _widening_ns(self, wide_ns: Times) -> Times:
        """Those of these wide beats that are news, so that a lasting block costs no battery."""
        if not len(wide_ns):
            return wide_ns
        known_ns = np.r_[self._wide_ns, wide_ns]
        firsts, stops = (known_ns.searchsorted(wide_ns - s * SECOND) for s in _WIDE_BEFORE_S)
        self._wide_ns = known_ns[firsts[-1] :]
        return np.asarray(wide_ns[firsts == stops])

    def needs_exact(self, count: int) -> bool:
        """For the next packet, which has this many samples."""
        start_ns, end_ns = self._packed * self._step_ns, (self._packed + count) * self._step_ns
        self._packed += count
        self._near_ns = self._near_ns[self._near_ns > start_ns - _CAUSE_S * SECOND]
        return bool((self._near_ns < end_ns + _CAUSE_S * SECOND).any())
