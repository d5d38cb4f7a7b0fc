"""Keeps a lossy ECG's alarms, by running the monitor's own detectors and rules in the encoder.

An episode that only just reaches a limit can be lost to an error that no measure of shape would
notice. So the encoder asks the monitor itself, and sends the samples where it has any doubt.
"""

import numpy as np
from msgspec.structs import replace

from vitalward.compression.following import WIDE, Findings, Follower, Judge, Times, shipped_rules
from vitalward.compression.spans import Counts, Mask, mask_of
from vitalward.monitors.alerts import Alert
from vitalward.signals.batches import Series
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

# Wide beats are news unless there were some this long before, as in the rule QrsWidened.
_WIDE_BEFORE_S = 150, 90
_STILL_WIDE_S = 30
_WIDE_BEAT_S = -0.17, 0.21  # what that shape reads around a beat
_WIDE_REACHES_S = 15, 40, 120  # it judges a running mean of beats

# A finding follows the samples that decide it within this long, as a rule.
_CAUSE_S = 4
# How far before a changed alert the samples are restored: each is tried if the last did not do.
_REACHES_S = (_CAUSE_S, 12, 40, 120, 400, 3_600)
_MOST_ROUNDS = 40  # after which every sample is restored
# Two alerts are the same if raised this close together. A low one is judged over minutes.
_SAME_ALERT_S = {"high": 2, "medium": 2, "low": 60}
_FINDING_REACHES_S = 1, 2, *_REACHES_S[:3]  # the detector's thresholds remember no longer
_SAME_BEAT_NS = 150_000_000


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
        self._original, self._decoded = Judge(), Judge()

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
            calmer_ns = found.times_ns[self._findings.exceeds(found)].tolist()
            causes += [self._cause(time_ns, wrong, _FINDING_REACHES_S) for time_ns in calmer_ns]
            if not any(causes):
                return restored
            for cause in filter(None, causes):
                restored[cause] = True
        self._decoded.judge(self._frame)
        return np.ones_like(restored)

    def _misjudged_beats(self, differing: list[Alert], seen: Series, wrong: Mask) -> Mask | None:
        """The complexes behind an alert on their width, which cost far less than its minutes."""
        frame, wide, beats_ns = self._frame, self._findings.wide, self._findings.beats_ns
        raised_ns = [a.raised_ns for a in differing if WIDE in shipped_rules().rules[a.rule].shapes]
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
    """Says which of a stream's packets must be exact: all those near an alarm, and those in which
    the receiver would find other beats. It counts time in samples, so that a device's unsteady
    clock cannot blind it.
    """

    def __init__(self, rate_hz: float) -> None:
        self._original, self._received, self._step_ns = Follower(), Follower(), SECOND / rate_hz
        self._received.mark()
        self._heard = self._packed = 0
        self._near_ns: Times = np.empty(0, np.int64)
        self._wide_ns = self._beats_ns = self._paired_ns = self._near_ns

    def _follow(self, monitor: Follower, frame: Waveform, first: int) -> Findings:
        return monitor.follow(replace(frame, start_ns=round(first * self._step_ns)))[1]

    def hear(self, frame: Waveform) -> None:
        """Take in samples as they come, which is a little ahead of the packets."""
        found = self._follow(self._original, frame, self._heard)
        self._heard += len(frame.samples)
        widening_ns = self._widening_ns(found.wide_ns)
        self._near_ns = np.r_[self._near_ns, found.near_ns, widening_ns]
        self._beats_ns = np.r_[self._beats_ns, found.beats_ns]
        self._paired_ns = np.r_[self._paired_ns, found.times_ns[found.paired]][-1:]

    def _widening_ns(self, wide_ns: Times) -> Times:
        """Those of these wide beats that are news, so that a lasting block costs no battery."""
        if not len(wide_ns):
            return wide_ns
        known_ns = np.r_[self._wide_ns, wide_ns]
        firsts, stops = (known_ns.searchsorted(wide_ns - s * SECOND) for s in _WIDE_BEFORE_S)
        self._wide_ns = known_ns[firsts[-1] :]
        return np.asarray(wide_ns[firsts == stops])

    def is_near_alarm(self, count: int) -> bool:
        """Of the next packet, which has this many samples."""
        start_ns, end_ns = self._packed * self._step_ns, (self._packed + count) * self._step_ns
        self._near_ns = self._near_ns[self._near_ns > start_ns - _CAUSE_S * SECOND]
        return bool((self._near_ns < end_ns + _CAUSE_S * SECOND).any())

    def misleads(self, trial: Waveform) -> bool:
        """Given the next packet as it would be received, and all that was heard after it."""
        seen = self._follow(self._received, trial, self._packed)
        start_ns = self._packed * self._step_ns
        same = np.abs(self._beats_ns[:, None] - seen.beats_ns) <= _SAME_BEAT_NS
        disputed_ns = np.r_[self._beats_ns[~same.any(axis=1)], seen.beats_ns[~same.any(axis=0)]]
        was_wide = (self._wide_ns > start_ns - _STILL_WIDE_S * SECOND).any()
        return bool(
            (disputed_ns > start_ns).any()
            or len(seen.near_ns)
            or (len(seen.wide_ns) and not was_wide)
            or seen.paired.any() != (self._paired_ns > start_ns).any()
        )

    def sent(self, received: Waveform) -> None:
        """Given each packet, as it will be received."""
        self._follow(self._received, received, self._packed)
        self._received.mark()
        self._packed += len(received.samples)
        since_ns = self._packed * self._step_ns - _CAUSE_S * SECOND
        self._beats_ns = self._beats_ns[self._beats_ns > since_ns]
