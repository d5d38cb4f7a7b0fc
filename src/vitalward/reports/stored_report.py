"""A stored patient's report, with the alerts and verdicts that the daemon gave at the time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np
from sqlalchemy import Connection

from vitalward.models.beats import BeatDetector
from vitalward.models.rhythm import Rhythm
from vitalward.reports.report import REPORTED, Report, Scope, Tally
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.joining import Joiner
from vitalward.store import alerts, verdicts
from vitalward.store.record import Record


def stored_report(
    connection: Connection, patient: str, scope: Scope, tail: Sequence[Frame] | None = None
) -> Report:
    """`tail` is as for `Record`. Raises InputError if the patient has no data in the period.

    It finds the beats of an ECG again, so the daemon must call it off the event loop.
    """
    record = Record(connection, patient, tail)
    starts_ns, ends_ns = zip(*record.extents_ns.values(), strict=True)
    tally = Tally(patient, (min(starts_ns), max(ends_ns)), scope)
    spans = {}
    for signal in REPORTED:
        if signal in record.extents_ns:
            spans[signal] = verdicts.spans(
                connection, patient, signal, scope.start_ns, scope.end_ns
            )
            for frames, rhythm in with_rhythm(
                record.frames([signal], scope.start_ns, scope.end_ns)
            ):
                tally.feed(frames, rhythm)
    found = alerts.since(connection, [patient], scope.start_ns)
    return tally.finish([alert for alert in found if not alert.withdrawn], spans)


def with_rhythm(
    slices: Iterable[Sequence[Frame]],
) -> Iterator[tuple[Sequence[Frame], Rhythm | None]]:
    """Each slice with the beats of its `ecg`, which the store does not keep."""
    joiner, detector = Joiner(exact=True), BeatDetector()
    joiner.grow(1)
    detector.grow(1)
    for frames in slices:
        if ecg := [cast(Waveform, frame) for frame in frames if frame.signal == "ecg"]:
            segments, _, _ = joiner.join_waveforms(np.zeros(len(ecg), np.int64), ecg)
            yield frames, detector.update(segments) if len(segments.slots) else None
        else:
            yield frames, None
