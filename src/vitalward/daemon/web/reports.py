"""A patient's printable report, and their glucose as a spreadsheet."""

import io
from itertools import chain
from typing import Literal

from aiohttp import hdrs, web
from sqlalchemy import Connection

from vitalward.daemon.web.calls import DAEMON, Input, Refused, blaming, patient_of, query, ward_of
from vitalward.daemon.web.charts import OUTLINED_NS, Turns, time_range
from vitalward.reports.report import REPORTED, Scope
from vitalward.reports.report_page import CONTENT_SECURITY_POLICY, report_page
from vitalward.reports.stored_report import stored_report
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.table_writers import write_glucose_table
from vitalward.signals.times import DAY
from vitalward.store.record import Record

routes = web.RouteTableDef()

# A report can take seconds, so reports queue apart from the charts and alerts.
TURNS = web.AppKey("reports' turns", Turns)

_USUAL_NS = 14 * DAY
_TABLED = "glucose", "glucose_reference", "bolus", "basal", "long_acting", "carbs"


class _Period(Input):
    start: str | None = None
    end: str | None = None


class _Report(_Period):
    timezone: str = "UTC"
    unit: Literal["mg/dL", "mmol/L"] = "mg/dL"


@routes.get("/api/patients/{patient}/report")
async def report(request: web.Request) -> web.Response:
    asked, patient = query(request, _Report), patient_of(request)
    start_ns, end_ns = time_range(asked.start, asked.end, _USUAL_NS)
    with blaming("timezone"):
        scope = Scope(start_ns, end_ns, ReadOptions(timezone=asked.timezone).zone, asked.unit)

    def read(connection: Connection) -> str:
        for name, (first_ns, last_ns) in Record(connection, patient, tail).extents_ns.items():
            is_waveform = name in REPORTED and name != "glucose"
            if is_waveform and min(last_ns, end_ns) - max(first_ns, start_ns) > OUTLINED_NS:
                raise Refused(
                    400,
                    f"over {OUTLINED_NS // DAY} days of {name} would slow the monitoring; ask for "
                    "less, or use `vitalward report`",
                    "start",
                )
        return report_page([stored_report(connection, patient, scope, tail)])

    async with request.app[TURNS]:
        tail = ward_of(request).journal.tail(patient)
        with blaming("start"):
            page = await request.app[DAEMON].storage.read(read)
    policy = {"Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'"}
    return web.Response(text=page, content_type="text/html", headers=policy)


@routes.get("/api/patients/{patient}/glucose.csv")
async def glucose_table(request: web.Request) -> web.Response:
    asked, patient = query(request, _Period), patient_of(request)
    range_ns = time_range(asked.start, asked.end, _USUAL_NS)

    def read(connection: Connection) -> str:
        record, table = Record(connection, patient, tail), io.StringIO()
        signals = [name for name in _TABLED if name in record.extents_ns]
        write_glucose_table(chain.from_iterable(record.frames(signals, *range_ns)), table)
        return table.getvalue()

    async with request.app[TURNS]:
        tail = ward_of(request).journal.tail(patient)
        with blaming("patient"):
            text = await request.app[DAEMON].storage.read(read)
    # A patient's id holds nothing that needs quoting.
    saved = {hdrs.CONTENT_DISPOSITION: f'attachment; filename="{patient}-glucose.csv"'}
    return web.Response(text=text, content_type="text/csv", headers=saved)
