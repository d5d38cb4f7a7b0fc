"""When two frames cover the same time, and what a repeated or late frame adds to those known."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.times import FOREVER, MILLISECOND, MINUTE, NEVER

# Bluetooth gateways stamp a frame on receipt, a few connection intervals early or late.
JITTER_NS = 250 * MILLISECOND
# Twice the error that a device's stated rate may have.
RATE_ERROR = 0.01

_STAMP_NS = 1_000  # stamps are kept to the microsecond

_start = attrgetter("start_ns")


def slack_ns(duration_ns: Any) -> Any:
    """How far a frame's stamp may be from where the one before ended, and still follow it.

    Only a minute of a frame counts, or a long one would swallow a real hole or repeat.
    """
    return JITTER_NS + RATE_ERROR * np.minimum(duration_ns, MINUTE)


def overlap_ns(duration_ns: Any) -> Any:
    """How much of a frame may lie over the one before it and still be new.

    Jitter can be longer than a short frame, which then needs only a later stamp.
    """
    return np.minimum(slack_ns(duration_ns), duration_ns - _STAMP_NS / 2)


def runs(frames: Iterable[Frame], hole_ns: int, longest_ns: int = FOREVER) -> list[list[Frame]]:
    """Frames in order of time, parted at each hole over `hole_ns` and after `longest_ns`."""
    found: list[list[Frame]] = []
    first_ns = end_ns = NEVER
    for frame in sorted(frames, key=_start):
        if frame.start_ns - end_ns > hole_ns or frame.start_ns - first_ns > longest_ns:
            found.append([])
            first_ns = frame.start_ns
        found[-1].append(frame)
        end_ns = max(end_ns, frame.end_ns)
    return found


def clip(frames: Iterable[Frame], start_ns: int, end_ns: int) -> list[Frame]:
    """The samples from `start_ns` up to `end_ns`, in order of time."""
    parts: list[Frame] = []
    for frame in frames:
        if start_ns <= frame.start_ns and frame.end_ns <= end_ns:
            parts.append(frame)
        elif frame.start_ns < end_ns and start_ns < frame.end_ns:
            first, stop = np.searchsorted(frame.times_ns, (start_ns, end_ns)).tolist()
            if first < stop:
                parts.append(frame.cut(first, stop))
    return sorted(parts, key=_start)


def unseen(known: Iterable[Frame], frames: Iterable[Frame]) -> tuple[list[Frame], list[Frame]]:
    """The parts of `frames` that are new, and the frames that disagree with what came first.

    All are of one patient and signal. A frame that repeats known samples is in neither list.
    """
    known, frames = list(known), list(frames)
    new_readings, wrong_readings = _unseen_readings(
        [frame for frame in known if isinstance(frame, Readings)],
        [frame for frame in frames if isinstance(frame, Readings)],
    )
    new_waveforms, wrong_waveforms = _unseen_waveforms(
        sorted((frame for frame in known if isinstance(frame, Waveform)), key=_start),
        [frame for frame in frames if isinstance(frame, Waveform)],
    )
    return new_readings + new_waveforms, wrong_readings + wrong_waveforms


def _unseen_readings(
    known: list[Readings], frames: list[Readings]
) -> tuple[list[Frame], list[Frame]]:
    if not frames:
        return [], []
    times_ns = np.concatenate([frame.times_ns for frame in known + frames])
    values = np.concatenate([frame.values for frame in known + frames])
    _, firsts, group = np.unique(times_ns, return_index=True, return_inverse=True)
    old = sum(len(frame.times_ns) for frame in known)
    agrees = np.isclose(values, values[firsts[group]], rtol=0, atol=0, equal_nan=True)

    def pick(indices: Any) -> Frame:
        return Readings(frames[0].patient, frames[0].signal, times_ns[indices], values[indices])

    new = firsts[firsts >= old]
    return [pick(new)] if len(new) else [], [pick([i]) for i in np.flatnonzero(~agrees)]


def _unseen_waveforms(
    known: list[Waveform], frames: list[Waveform]
) -> tuple[list[Frame], list[Frame]]:
    new: list[Frame] = []
    wrong: list[Frame] = []
    for frame in frames:
        first = max(bisect_right(known, frame.start_ns, key=_start) - 1, 0)
        near = known[first : bisect_left(known, frame.end_ns, key=_start)]
        neighbours = [other for other in near if other.end_ns > frame.start_ns]
        parts, agrees = _compare(neighbours, frame) if neighbours else ([frame], True)
        for part in parts:
            insort(known, part, key=_start)
        new += parts
        if not agrees:
            wrong.append(frame)
    return new, wrong


def _compare(neighbours: list[Waveform], frame: Waveform) -> tuple[list[Waveform], bool]:
    """The new parts of a frame, and whether every other sample of it is already known."""
    count = len(frame.samples)
    duration_ns = frame.end_ns - frame.start_ns
    if max(other.end_ns for other in neighbours) - frame.start_ns <= overlap_ns(duration_ns):
        return [frame], True
    spare = min(slack_ns(duration_ns) / duration_ns, 0.75) * count
    covered, same = np.zeros(count, bool), np.zeros(count, bool)
    repeats = False
    for other in neighbours:
        offset = round((other.start_ns - frame.start_ns) * count / duration_ns)
        end = round((other.end_ns - frame.start_ns) * count / duration_ns)
        first, stop = max(offset, 0), min(end, count)
        if first >= stop:
            continue
        covered[first:stop] = True
        repeats |= stop - first > spare or (offset >= 0 and end <= count)
        theirs = other.values[first - offset : stop - offset]
        if other.rate_hz == frame.rate_hz and len(theirs) == stop - first:
            same[first:stop] |= np.isclose(frame.values[first:stop], theirs, equal_nan=True)
    if not repeats and not covered.all():
        return [frame], True
    edges = np.flatnonzero(np.diff(covered, prepend=True, append=True)).reshape(-1, 2)
    # Beside samples that disagree, a short hole is only the jitter of the frames around it.
    exact = bool(same[covered].all())
    holes = [(first, stop) for first, stop in edges.tolist() if exact or stop - first > spare]
    return [frame.cut(first, stop) for first, stop in holes], exact
