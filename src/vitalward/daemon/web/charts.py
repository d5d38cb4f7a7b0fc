"""A patient's signals and verdicts over a range of time, at a bounded cost, and their forecast."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from aiohttp import web
from msgspec import Meta
from sqlalchemy import Connection, func, select

from vitalward.daemon.web.calls import (
    DAEMON,
    Input,
    Json,
    Refused,
    answer,
    patient_of,
    query,
    time_in,
    time_out,
    ward_of,
)
from vitalward.models.verdicts import Verdict
from vitalward.reports.traces import Envelope, piece, trace
from vitalward.signals.catalogue import Signal
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.overlaps import clip
from vitalward.signals.times import DAY, FOREVER, HOUR, MINUTE, NEVER, format_time
from vitalward.store import reconstructed, samples
from vitalward.store.schema import readings, verdicts

routes = web.RouteTableDef()

LONGEST_NS = 92 * DAY
# A waveform is read sample by sample up to the first, and from its blocks' ranges up to the second.
DECODED_NS, OUTLINED_NS = HOUR + MINUTE, 3 * DAY
# With more than this many to a point, samples and readings are given as an envelope.
SAMPLES_PER_POINT, READINGS_PER_POINT = 16, 5
MOST_SPANS = 1_000
MOST_WAITING = 64
# Decoding is done a slice at a time, which bounds its memory at any rate.
_SLICE_NS = 5 * MINUTE


class Turns:
    """Heavy queries take turns, so that they never hold all the store's readers, or the core."""

    def __init__(self) -> None:
        self._lock, self._waiting = asyncio.Lock(), 0

    async def __aenter__(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise Refused(429, "too many charts are being read; try again in a moment")
        self._waiting += 1
        try:
            await self._lock.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *exception: object) -> None:
        self._lock.release()


TURNS = web.AppKey("turns", Turns)


def time_range(start: str | None, end: str | None, usual_ns: int) -> tuple[int, int]:
    end_ns = time_in("end", end, time.time_ns())
    start_ns = time_in("start", start, end_ns - usual_ns)
    if not 0 < end_ns - start_ns <= LONGEST_NS:
        raise Refused(400, f"it must be before end, by at most {LONGEST_NS // DAY} days", "start")
    return start_ns, end_ns


class _Range(Input):
    start: str | None = None
    end: str | None = None
    points: Annotated[int, Meta(ge=10, le=4_000)] = 1_000


@routes.get("/api/patients/{patient}/signals/{signal}")
async def signal_over(request: web.Request) -> web.Response:
    ward, patient, name = ward_of(request), patient_of(request), request.match_info["signal"]
    if (signal := ward.pipeline.policy.catalogue.get(name)) is None:
        raise Refused(404, f"there is no signal {name[:40]!r}", "signal")
    asked = query(request, _Range)
    start_ns, end_ns = time_range(asked.start, asked.end, HOUR)
    async with request.app[TURNS]:
        stream = _Stream(patient, name, start_ns, end_ns, ward.journal.tail(patient))
        return await request.app[DAEMON].storage.read(
            lambda connection: answer(stream.read(connection, signal, asked.points))
        )


@routes.get("/api/patients/{patient}/forecast")
async def forecast(request: web.Request) -> web.Response:
    pipeline, patient = ward_of(request).pipeline, patient_of(request)
    return answer(pipeline.forecasting.newest(pipeline.slots[patient], time.time_ns()))


class _Stream:
    def __init__(
        self, patient: str, name: str, start_ns: int, end_ns: int, tail: Sequence[Frame]
    ) -> None:
        self._key, self._range = (patient, name), (start_ns, end_ns)
        self._tail = [frame for frame in tail if frame.signal == name]

    def read(self, connection: Connection, signal: Signal, points: int) -> Json:
        pieces = self._waveform if signal.form == "waveform" else self._readings
        labels = {"verdicts": self._verdicts(connection), "reconstructed": self._lossy(connection)}
        return trace(signal, pieces(connection, points)) | labels

    def _lossy(self, connection: Connection) -> list[Json]:
        """Past MOST_SPANS, one stretch covers them all, so that none passes for exact."""
        start_ns, end_ns = self._range
        if end_ns - start_ns > OUTLINED_NS:
            return []
        found = reconstructed.stretches(connection, *self._key, start_ns, end_ns, self._tail)
        if len(found) > MOST_SPANS:
            codecs = ", ".join(sorted({one.codec for one in found}))
            found = [found[0]._replace(end_ns=found[-1].end_ns, codec=codecs)]
        return [
            {"start": format_time(one.start_ns), "end": format_time(one.end_ns), "codec": one.codec}
            for one in found
        ]

    def _waveform(self, connection: Connection, points: int) -> list[Json] | None:
        start_ns, end_ns = self._range
        if end_ns - start_ns > OUTLINED_NS:
            return None
        envelope = Envelope(start_ns, end_ns, points)
        if end_ns - start_ns > DECODED_NS:
            if blocks := samples.overview(connection, *self._key, *self._range):
                starts_ns, ends_ns, *ranges = zip(*blocks, strict=True)
                envelope.add_spans(np.array(starts_ns), np.array(ends_ns), *np.array(ranges, float))
            envelope.add_frames(clip(self._tail, *self._range))
            return [envelope.piece()]
        few: list[Waveform] = []
        count = 0
        for from_ns in range(start_ns, end_ns, _SLICE_NS):
            to_ns = min(from_ns + _SLICE_NS, end_ns)
            frames = samples.read(connection, *self._key, from_ns, to_ns, self._tail)
            own = [frame for frame in frames if isinstance(frame, Waveform)]
            envelope.add_frames(own)
            count += sum(len(frame.samples) for frame in own)
            few = few + own if count <= SAMPLES_PER_POINT * points else []
        if not few:
            return [envelope.piece()] if count else []
        clock = Joiner()
        clock.grow(1)
        return list(map(piece, clock.steady(few)))

    def _readings(self, connection: Connection, points: int) -> list[Json]:
        (patient, name), (start_ns, end_ns) = self._key, self._range
        own = (readings.c.patient == patient) & (readings.c.signal == name)
        inside = own & readings.c.time_ns.between(start_ns, end_ns - 1)
        surplus = select(readings.c.time_ns).where(inside).offset(READINGS_PER_POINT * points)
        if connection.scalar(surplus.limit(1)) is None:
            frames = samples.read(connection, patient, name, start_ns, end_ns, self._tail)
            return list(map(piece, frames))
        envelope = Envelope(start_ns, end_ns, points)
        step = (readings.c.time_ns - start_ns) // envelope.step_ns
        ranges = select(step, func.min(readings.c.value), func.max(readings.c.value))
        rows = connection.execute(ranges.where(inside).group_by(step))
        steps, lows, highs = zip(*rows, strict=True)
        envelope.add(np.array(steps), np.array(lows, float), np.array(highs, float))
        envelope.add_frames(clip(self._tail, *self._range))
        return [envelope.piece()]

    def _verdicts(self, connection: Connection) -> list[Json]:
        """Past MOST_SPANS, the manipulated are kept first and then the longest."""
        (patient, name), (start_ns, end_ns) = self._key, self._range
        own = (verdicts.c.patient == patient) & (verdicts.c.signal == name)
        start = verdicts.c.start_ns
        first = select(func.max(start)).where(own, start <= start_ns).scalar_subquery()
        last = select(func.min(start)).where(own, start >= end_ns).scalar_subquery()
        until = func.lead(start).over(order_by=start).label("end_ns")
        near = start.between(func.coalesce(first, NEVER), func.coalesce(last, FOREVER))
        spans = (
            select(start, until, verdicts.c.verdict, verdicts.c.reason).where(own, near).subquery()
        )
        shortness = spans.c.start_ns - func.coalesce(spans.c.end_ns, end_ns)
        wanted = select(spans).where(spans.c.start_ns < end_ns).limit(MOST_SPANS)
        rows = connection.execute(
            wanted.order_by(spans.c.verdict != Verdict.MANIPULATED, shortness)
        )
        return [
            {
                "start": format_time(since_ns),
                "end": time_out(until_ns),
                "verdict": verdict,
                "reason": reason,
            }
            for since_ns, until_ns, verdict, reason in sorted(rows)
        ]
