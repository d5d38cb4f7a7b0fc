"""A stored patient's report, with the alerts and verdicts that the daemon gave at the time."""

from collections.abc import Sequence

from sqlalchemy import Connection

from vitalward.reports.report import REPORTED, Report, Scope, Tally
from vitalward.signals.frames import Frame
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
            for frames in record.frames([signal], scope.start_ns, scope.end_ns):
                tally.feed(frames)
    found = alerts.since(connection, [patient], scope.start_ns)
    return tally.finish([alert for alert in found if not alert.withdrawn], spans)
