"""What may go to the health record, what is quarantined, and what operators have released.

`stretches` is the one place that decides.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.spans import Span
from vitalward.pipeline.vetting import VETTED
from vitalward.signals.catalogue import DERIVED
from vitalward.signals.times import DAY, FOREVER, HOUR, MILLISECOND, NEVER, format_time
from vitalward.store import backfill, dispatch, samples, schema, verdicts
from vitalward.store.database import append
from vitalward.store.handling import actions
from vitalward.store.schema.release import releases

MODEL_OF = {signal: model for model, signals in VETTED.items() for signal in signals}
LONGEST_WHY = 500
# A signal that stops may never settle, so after this long its end is offered to the operator.
ABANDONED_NS = HOUR


_RELEASES = select(releases).where(
    releases.c.patient == bindparam("patient"),
    releases.c.signal == bindparam("signal"),
    releases.c.start_ns < bindparam("end"),
    releases.c.end_ns > bindparam("start"),
)


class Override(NamedTuple):
    """An operator's release: who, when and why."""

    by: str
    at_ns: int
    why: str


class Stretch(NamedTuple):
    """Time over which one signal has one standing. It says nothing of gaps inside it.

    It is `settled` once the detector can no longer object, and `late` while it is backfill that
    has yet to be vetted.
    """

    patient: str
    signal: str
    start_ns: int
    end_ns: int
    verdict: Verdict
    reason: str
    checks: tuple[str, ...]
    settled: bool
    late: bool
    override: Override | None

    @property
    def may_leave(self) -> bool:
        vetted = self.settled and self.verdict is Verdict.CONSISTENT
        return not self.late and (vetted or self.override is not None)

    def as_json(self) -> dict[str, Any]:
        unsettled = "" if self.settled else ", but the signal stopped before that was final"
        own = self.override
        return {
            "patient": self.patient,
            "signal": self.signal,
            "start": format_time(self.start_ns),
            "end": format_time(self.end_ns),
            "verdict": self.verdict,
            "reason": self.reason + unsettled,
            "checks": list(self.checks),
            "released": own and {"by": own.by, "at": format_time(own.at_ns), "why": own.why},
        }


def stretches(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> list[Stretch]:
    """The standing of every moment in a range of time, in order."""
    unvetted = "not vetted" if signal in MODEL_OF else "no model vets this signal"
    spans, settled_ns = [Span(2 * NEVER, FOREVER, Verdict.CANNOT_JUDGE, unvetted)], FOREVER
    if signal in MODEL_OF:
        spans += verdicts.spans(connection, patient, signal, start_ns, end_ns)
        settled_ns = dispatch.settled_ns(connection, patient, MODEL_OF[signal])
    waiting = backfill.waiting(connection, patient).values()
    late = [one for one in waiting if one.signal in (signal, "")]
    bounds = {"patient": patient, "signal": signal, "start": start_ns, "end": end_ns}
    released = sorted(connection.execute(_RELEASES, bounds), key=lambda row: row.at_ns)

    starts_ns = [span.start_ns for span in spans]
    edges_ns = {start_ns, end_ns, settled_ns, *starts_ns}
    ranges: list[Any] = [*late, *released]
    edges_ns.update(edge for one in ranges for edge in (one.start_ns, one.end_ns))
    found = []
    for from_ns, to_ns in pairwise(sorted(t for t in edges_ns if start_ns <= t <= end_ns)):
        span = spans[bisect_right(starts_ns, from_ns) - 1]
        # A release does not cover a manipulation that was found after it.
        overrides = (
            Override(row.by, row.at_ns, row.why)
            for row in released
            if row.start_ns <= from_ns < row.end_ns
            and (span.verdict is not Verdict.MANIPULATED or row.verdict == span.verdict)
        )
        is_late = any(one.start_ns <= from_ns < one.end_ns for one in late)
        standing = span.verdict, span.reason, span.checks, from_ns < settled_ns, is_late
        found.append(Stretch(patient, signal, from_ns, to_ns, *standing, next(overrides, None)))
    alike = (list(run) for _, run in groupby(found, key=lambda stretch: stretch[4:]))
    return [run[0]._replace(end_ns=run[-1].end_ns) for run in alike]


def quarantined(
    connection: Connection,
    patient: str,
    now_ns: int,
    signals: Sequence[str] = (),
    start_ns: int = NEVER,
    end_ns: int = FOREVER,
    limit: int | None = None,
) -> list[Stretch]:
    """The stretches with samples that vetting keeps back, newest first, released ones included."""
    extents = _extents(connection, patient, signals)
    each = (
        _newest_first(connection, patient, signal, max(first_ns, start_ns), min(last_ns, end_ns))
        for signal, (first_ns, last_ns) in extents.items()
    )
    held = (
        one
        for one in heapq.merge(*each, key=lambda one: (-one.start_ns, one.signal))
        if not one.late and not (one.settled and one.verdict is Verdict.CONSISTENT)
        if one.settled or extents[one.signal][1] < now_ns - ABANDONED_NS
    )
    return list(islice(_with_samples(connection, held), limit))


def _newest_first(
    connection: Connection, patient: str, signal: str, start_ns: int, end_ns: int
) -> Iterator[Stretch]:
    """The stretches, read in ever longer ranges, so that a page does not cost the whole history."""
    length_ns = DAY
    while start_ns < end_ns:
        from_ns = max(start_ns, end_ns - length_ns)
        found = stretches(connection, patient, signal, from_ns, end_ns)
        if from_ns > start_ns:
            del found[0]  # it may have begun earlier
        yield from reversed(found)
        end_ns, length_ns = found[0].start_ns if found else end_ns, 2 * length_ns


def release(
    connection: Connection,
    patient: str,
    signal: str,
    start_ns: int,
    end_ns: int,
    override: Override,
    *,
    manipulated: bool = False,
) -> list[Stretch]:
    """Release what is quarantined in a range of time, and return it.

    A range that holds a manipulation is refused unless `manipulated` says that it is meant.
    """
    why = override.why.strip()
    if not why or len(why) > LONGEST_WHY or not why.isprintable():
        raise InputError(f"say why it is released, in one line of up to {LONGEST_WHY} characters")
    override = override._replace(why=why)
    bounds_ns = (_edge_ns(connection, patient, signal, edge) for edge in (start_ns, end_ns))
    found = quarantined(connection, patient, override.at_ns, [signal], *bounds_ns)
    held = [one for one in found if one.override is None]
    if not held:
        raise InputError(f"no {signal[:40]} of {patient[:80]} is quarantined then: list it again")
    if not manipulated and any(one.verdict is Verdict.MANIPULATED for one in held):
        raise InputError(
            f"some of that {signal} was found to be manipulated: choose a range without it, or "
            "confirm that manipulated data is to be released (--manipulated)"
        )
    names = "patient", "signal", "verdict", "start_ns", "end_ns"
    rows = [{name: getattr(one, name) for name in names} | override._asdict() for one in held]
    append(connection, releases, rows)
    dispatch.look_again(connection, patient, signal, held[-1].start_ns, held[0].end_ns)
    times = {"start": format_time(held[-1].start_ns), "end": format_time(held[0].end_ns)}
    details = {"signal": signal, **times, "verdicts": sorted({one.verdict for one in held})}
    actions.record(connection, override.by, "release", patient, override.at_ns, **details, why=why)
    return [one._replace(override=override) for one in held]


def patients(connection: Connection) -> Sequence[str]:
    patient = schema.streams.c.patient
    return connection.scalars(select(patient).distinct().order_by(patient)).all()


def _edge_ns(connection: Connection, patient: str, signal: str, time_ns: int) -> int:
    """Times are shown rounded up to the millisecond, so one just after an edge means that edge."""
    near = stretches(connection, patient, signal, time_ns - MILLISECOND, time_ns + 1)
    first_ns, _ = _extents(connection, patient, [signal]).get(signal, (NEVER, NEVER))
    edges_ns = [one.start_ns for one in near[1:]] + [first_ns, time_ns]
    return min(edge_ns for edge_ns in edges_ns if edge_ns > time_ns - MILLISECOND)


def _extents(
    connection: Connection, patient: str, signals: Sequence[str]
) -> Mapping[str, tuple[int, int]]:
    return {
        signal: extent
        for (_, signal), extent in samples.extents(connection, [patient]).items()
        if signal not in DERIVED and (not signals or signal in signals)
    }


def _with_samples(connection: Connection, held: Iterable[Stretch]) -> Iterator[Stretch]:
    time_ns = schema.readings.c.time_ns
    for one in held:
        reading = select(time_ns).filter_by(patient=one.patient, signal=one.signal).limit(1)
        reading = reading.where(time_ns >= one.start_ns, time_ns < one.end_ns)
        if connection.execute(reading).first() or samples.overview(connection, *one[:4]):
            yield one
