"""The verdict on every span of every vetted signal."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, func, select

from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span, within
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store.database import append
from vitalward.store.schema import verdicts


def spans(
    connection: Connection, patient: str, signal: str, start_ns: int = NEVER, end_ns: int = FOREVER
) -> list[Span]:
    """The whole of each span that reaches into a range of time."""
    stream = (verdicts.c.patient == patient) & (verdicts.c.signal == signal)
    start = verdicts.c.start_ns
    first = select(func.max(start)).where(stream, start <= start_ns).scalar_subquery()
    last = select(func.min(start)).where(stream, start >= end_ns).scalar_subquery()
    bounded = start.between(func.coalesce(first, NEVER), func.coalesce(last, FOREVER))
    rows = connection.execute(select(verdicts).where(stream, bounded).order_by(start)).all()
    ends_ns = [*(row.start_ns for row in rows[1:]), FOREVER]
    return [
        Span(row.start_ns, until, Verdict(row.verdict), row.reason, tuple(row.checks), row.evidence)
        for row, until in zip(rows, ends_ns, strict=False)
        if row.start_ns < end_ns
    ]


def overwrite(connection: Connection, patient: str, signal: str, span: Span) -> None:
    """Give a span its verdict, and leave the time around it as it was."""
    written = [span]
    if span.end_ns != FOREVER:
        after = spans(connection, patient, signal, span.end_ns, span.end_ns + 1)
        unvetted = Span(span.end_ns, FOREVER, Verdict.CANNOT_JUDGE, "not vetted")
        written += within(after, span.end_ns, FOREVER) or [unvetted]
    stream = (verdicts.c.patient == patient) & (verdicts.c.signal == signal)
    replaced = verdicts.c.start_ns.between(span.start_ns, span.end_ns)
    connection.execute(delete(verdicts).where(stream, replaced))
    names = {"patient": patient, "signal": signal}
    append(connection, verdicts, [names | one._asdict() for one in written])


def revise(connection: Connection, patient: str, signal: str, revised: Iterable[Span]) -> None:
    """Overwrite spans, except where manipulation was found: later data cannot clear it."""
    for span in revised:
        found = spans(connection, patient, signal, span.start_ns, span.end_ns)
        overwrite(connection, patient, signal, span)
        for old in within(found, span.start_ns, span.end_ns):
            if old.verdict is Verdict.MANIPULATED:
                overwrite(connection, patient, signal, old)
