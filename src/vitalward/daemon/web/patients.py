"""Patients: how they are now, what clinicians change for them, and their quarantined data."""

import time
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Raw

from vitalward.daemon.web.calls import (
    DAEMON,
    LOGIN,
    STARTING,
    Input,
    Json,
    Refused,
    acting,
    answer,
    blaming,
    body,
    patient_of,
    query,
    time_in,
    time_out,
    ward_of,
)
from vitalward.daemon.web.charts import LONGEST_NS, TURNS, time_range
from vitalward.daemon.web.stream import STREAM
from vitalward.errors import InputError
from vitalward.monitors.alerts import Priority
from vitalward.pipeline.pipeline import Pipeline
from vitalward.signals.times import format_time, parse_duration
from vitalward.store import release, samples
from vitalward.store.handling.care import Care

routes = web.RouteTableDef()

_PATIENT = "/api/patients/{patient}"
_UNHANDLED: dict[str, object] = {"alerts": [], "care": Care("").as_json(), "snoozes": []}


class Page(Input):
    search: str = ""
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class _Note(Input):
    note: str = ""


class _Pause(_Note):
    until: str | None = None


class _Snooze(_Note, kw_only=True):
    rule: str
    duration: str
    priority: Priority | None = None


class _Limits(Input):
    limits: dict[str, str | float | None]


class _Reenrolment(Input):
    model: Literal["heart", "glucose", "both"] = "both"


class _Quarantine(Input):
    signal: str | None = None
    start: str | None = None
    end: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 100


class _Release(Input):
    signal: str
    start: str
    end: str
    why: Annotated[str, Meta(pattern=r"\S", max_length=release.LONGEST_WHY)]
    manipulated: bool = False


def _rows(request: web.Request, patients: list[str]) -> list[Json]:
    stream, slots = request.app[STREAM], ward_of(request).pipeline.slots
    if stream.board is None:
        raise Refused(503, STARTING)
    rows = stream.board.patients(time.time_ns(), [slots[patient] for patient in patients])
    for field, blank in _UNHANDLED.items():
        known: dict[str, Raw] = stream.handled[field]
        for row in rows:
            row[field] = known.get(row["patient"], blank)
    return rows


def _enrolment(pipeline: Pipeline, patient: str) -> Json:
    slot, heard = pipeline.slots[patient], pipeline.newest_ns(patient)
    found: Json = {}
    for model in pipeline.vetters.used_by(heard):
        own = pipeline.vetters.models[model].enrolment(slot)
        found |= own if isinstance(own, dict) else {model: own}
    return {signal: own._asdict() for signal, own in found.items()}


@routes.get("/api/patients")
async def every(request: web.Request) -> web.Response:
    await request.app[STREAM].settle()
    return answer({"patients": _rows(request, sorted(ward_of(request).pipeline.patients))})


@routes.get(_PATIENT)
async def one(request: web.Request) -> web.Response:
    daemon, ward, patient = request.app[DAEMON], ward_of(request), patient_of(request)
    await request.app[STREAM].settle()
    tail = ward.journal.tail(patient)
    stored = await daemon.storage.read(lambda c: samples.extents(c, [patient]))
    extents_ns = {signal: extent for (_, signal), extent in stored.items()}
    for frame in tail:
        start_ns, end_ns = extents_ns.get(frame.signal, (frame.start_ns, frame.end_ns))
        extents_ns[frame.signal] = min(start_ns, frame.start_ns), max(end_ns, frame.end_ns)
    catalogue = ward.pipeline.policy.catalogue
    signals = {
        name: {"form": catalogue[name].form, "first": format_time(first), "last": format_time(last)}
        for name, (first, last) in sorted(extents_ns.items())
        if name in catalogue
    }
    more = {"limits": daemon.handling.limits(patient), "signals": signals}
    enrolment = _enrolment(ward.pipeline, patient)
    return answer(_rows(request, [patient])[0] | more | {"enrolment": enrolment})


@routes.get("/api/enrolment")
async def enrolment(request: web.Request) -> web.Response:
    asked, pipeline = query(request, Page), ward_of(request).pipeline
    wanted = asked.search.strip().casefold()
    found = sorted(patient for patient in pipeline.patients if wanted in patient.casefold())
    rows = [
        {
            "patient": patient,
            "last_data": time_out(max(pipeline.newest_ns(patient).values(), default=None)),
            "enrolment": _enrolment(pipeline, patient),
        }
        for patient in found[: asked.limit]
    ]
    return answer({"patients": rows, "total": len(found)})


@routes.post(_PATIENT + "/snoozes")
async def snooze(request: web.Request) -> web.Response:
    asked = await body(request, _Snooze)
    with blaming("duration"):
        given = request.match_info["patient"], asked.rule, parse_duration(asked.duration)
    with acting(request) as (handling, who):
        made = await handling.snooze(who, *given, asked.note, seen=asked.priority)
    return answer(made.as_json())


@routes.delete(_PATIENT + "/snoozes/{rule}")
async def unsnooze(request: web.Request) -> web.Response:
    patient, rule = request.match_info["patient"], request.match_info["rule"]
    with acting(request) as (handling, who):
        if not await handling.unsnooze(who, patient, rule):
            raise Refused(404, "it is not snoozed for this patient", "rule")
    return answer({})


@routes.patch(_PATIENT + "/limits")
async def set_limits(request: web.Request) -> web.Response:
    asked = await body(request, _Limits)
    with acting(request) as (handling, who):
        limits = await handling.set_limits(who, request.match_info["patient"], asked.limits)
    return answer({"limits": limits})


@routes.post(_PATIENT + "/pause")
async def pause(request: web.Request) -> web.Response:
    asked = await body(request, _Pause)
    until_ns = None if asked.until is None else time_in("until", asked.until, 0)
    with acting(request) as (handling, who):
        care = await handling.pause(who, request.match_info["patient"], until_ns, asked.note)
    return answer(care.as_json())


@routes.post(_PATIENT + "/{change:resume|discharge}")
async def resume_or_discharge(request: web.Request) -> web.Response:
    asked = await body(request, _Note)
    with acting(request) as (handling, who):
        change = handling.resume if request.match_info["change"] == "resume" else handling.discharge
        care = await change(who, request.match_info["patient"], asked.note)
    return answer(care.as_json())


@routes.post(_PATIENT + "/reenrol")
async def reenrol(request: web.Request) -> web.Response:
    asked = await body(request, _Reenrolment)
    with acting(request) as (handling, who):
        await handling.reenrol(who, request.match_info["patient"], asked.model)
    return answer({})


@routes.get(_PATIENT + "/quarantine")
async def quarantine(request: web.Request) -> web.Response:
    asked, patient = query(request, _Quarantine), patient_of(request)
    wanted = [asked.signal] if asked.signal else []
    range_ns = time_range(asked.start, asked.end, LONGEST_NS)
    async with request.app[TURNS]:
        held = await request.app[DAEMON].release.quarantine(patient, wanted, *range_ns, asked.limit)
    return answer({"spans": [stretch.as_json() for stretch in held]})


@routes.post(_PATIENT + "/release")
async def release_span(request: web.Request) -> web.Response:
    asked, patient = await body(request, _Release), patient_of(request)
    range_ns = time_range(asked.start, asked.end, LONGEST_NS)
    if not asked.why.strip().isprintable():
        raise Refused(400, "give it as one line of text", "why")
    who = request[LOGIN].user.name
    try:
        released = await request.app[DAEMON].release.release(
            patient, asked.signal, *range_ns, by=who, why=asked.why, manipulated=asked.manipulated
        )
    except InputError as error:
        field = "manipulated" if "manipulated data" in str(error) else "start"
        raise Refused(400, str(error), field) from None
    return answer({"spans": [stretch.as_json() for stretch in released]})
