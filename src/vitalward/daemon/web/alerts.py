"""Alerts: listing, explaining and acknowledging them, and the record of who acted."""

from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta
from sqlalchemy import ColumnElement, Connection

from vitalward.daemon.web.calls import (
    DAEMON,
    Input,
    Json,
    Refused,
    acting,
    answer,
    body,
    query,
    time_in,
)
from vitalward.daemon.web.charts import TURNS
from vitalward.monitors.alerts import Kind, Priority
from vitalward.reports.explanation import explain
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store import alerts, schema
from vitalward.store.handling import actions, cases

routes = web.RouteTableDef()

_Limit = Annotated[int, Meta(ge=1, le=1_000)]


class _Search(Input):
    patient: str | None = None
    rule: str | None = None
    kind: Kind | None = None
    priority: Priority | None = None
    state: Literal["active", "resolved"] | None = None
    start: str | None = None
    end: str | None = None
    before: str | None = None
    limit: _Limit = 100


class _Acknowledgement(Input):
    note: str = ""
    priority: Priority | None = None


class _Actions(Input):
    patient: str | None = None
    before: Annotated[int, Meta(ge=0, le=FOREVER)] | None = None
    limit: _Limit = 100


def _named(connection: Connection, alert_id: str, field: str) -> cases.Case:
    if found := cases.named(connection, [alert_id] if alert_id.isalnum() else []):
        return found[0]
    raise Refused(404, f"there is no alert {alert_id[:80]!r}", field)


def _json(connection: Connection, case: cases.Case) -> Json:
    return case._replace(alert=alerts.annotated(connection, case.alert)).as_json()


@routes.get("/api/alerts")
async def search(request: web.Request) -> web.Response:
    asked, column = query(request, _Search), schema.alerts.c
    start_ns, end_ns = time_in("start", asked.start, NEVER), time_in("end", asked.end, FOREVER)
    conditions: list[ColumnElement[bool]] = [
        column[name] == value
        for name in ("patient", "rule", "kind", "priority")
        if (value := getattr(asked, name)) is not None
    ]
    if asked.start or asked.end:
        conditions.append(column.raised_ns.between(start_ns, end_ns))
    if asked.state:
        is_active = column.resolved_ns.is_(None)
        conditions.append(is_active if asked.state == "active" else ~is_active)

    def read(connection: Connection) -> web.Response:
        if asked.before:
            last = _named(connection, asked.before, "before").alert
            conditions.append(column.raised_ns <= last.raised_ns)
            conditions.append((column.raised_ns < last.raised_ns) | (column.id > last.id))
        found = alerts.find(connection, *conditions, most=asked.limit + 1)
        page = [_json(connection, case) for case in cases.of(connection, found[: asked.limit])]
        return answer({"alerts": page, "next": page[-1]["id"] if found[asked.limit :] else None})

    async with request.app[TURNS]:
        return await request.app[DAEMON].storage.read(read)


@routes.get("/api/alerts/{alert}")
async def one(request: web.Request) -> web.Response:
    alert = await request.app[DAEMON].storage.read(
        lambda c: _json(c, _named(c, request.match_info["alert"], "alert"))
    )
    return answer(alert | {"explanation": explain(alert["evidence"])})


@routes.post("/api/alerts/{alert}/acknowledge")
async def acknowledge(request: web.Request) -> web.Response:
    asked = await body(request, _Acknowledgement)
    with acting(request) as (handling, who):
        alert_id = request.match_info["alert"]
        case = await handling.acknowledge(who, alert_id, asked.note, seen=asked.priority)
    return answer(case.as_json())


@routes.get("/api/actions")
async def record(request: web.Request) -> web.Response:
    asked = query(request, _Actions)
    found = await request.app[DAEMON].storage.read(
        lambda c: actions.latest(c, asked.patient, asked.limit + 1, asked.before)
    )
    page = [action.as_json() for action in found[: asked.limit]]
    return answer({"actions": page, "next": page[-1]["id"] if found[asked.limit :] else None})
