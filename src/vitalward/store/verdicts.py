"""The verdict on every span of every vetted signal."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, func, select

from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span, within
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store.database import append
from vitalward.store.schema import verdicts

# Built once: an outage makes every patient's alerts ask at the same moment.
_time = verdicts.c.start_ns
_start, _end = bindparam("start", type_=_time.type), bindparam("end", type_=_time.type)
_STREAM = verdicts.c.patient == bindparam("patient"), verdicts.c.signal == bindparam("signal")
_first = select(func.max(_time)).where(*_STREAM, _time <= _start).scalar_subquery()
_last = select(func.min(_time)).where(*_STREAM, _time >= _end).scalar_subquery()
_reaching = _time.between(func.coalesce(_first, NEVER), func.coalesce(_last, FOREVER))
_SPANS = select(verdicts).where(*_STREAM, _reaching).order_by(_time)
_DELETE = delete(verdicts).where(*_STREAM, _time.between(_start, _end))


def spans(
    connection: Connection, patient: str, signal: str, start_ns: int = NEVER, end_ns: int = FOREVER
) -> list[Span]:
    """The whole of each span that reaches into a range of time."""
    bounds = {"patient": patient, "signal": signal, "start": start_ns, "end": end_ns}
    rows = connection.execute(_SPANS, bounds).all()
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
    names = {"patient": patient, "signal": signal}
    connection.execute(_DELETE, names | {"start": span.start_ns, "end": span.end_ns})
    append(connection, verdicts, [names | one._asdict() for one in written])


def revise(connection: Connection, patient: str, signal: str, revised: Iterable[Span]) -> None:
    """Overwrite spans, except where manipulation was found: later data cannot clear it."""
    for span in revised:
        found = spans(connection, patient, signal, span.start_ns, span.end_ns)
        overwrite(connection, patient, signal, span)
        for old in within(found, span.start_ns, span.end_ns):
            if old.verdict is Verdict.MANIPULATED:
                overwrite(connection, patient, signal, old)
