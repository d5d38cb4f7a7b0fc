"""The daemon's HTTP side: health, the JSON API, its live stream, and the dashboard that uses them.

`guard` decides who may ask what. `board` and `stream` follow the ward, `static/` is the page, and
each other module is one part of the API.
"""

from typing import TYPE_CHECKING

from aiohttp import web

from vitalward.daemon.nightscout import uploads
from vitalward.daemon.web import (
    access,
    alerts,
    charts,
    pages,
    patients,
    reports,
    status,
    stream,
    system,
)
from vitalward.daemon.web.calls import DAEMON
from vitalward.daemon.web.guard import add_headers, guard

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


def application(daemon: "Daemon") -> web.Application:
    app = web.Application(middlewares=[guard])
    app[DAEMON], app[charts.TURNS], app[reports.TURNS] = daemon, charts.Turns(), charts.Turns()
    app[stream.STREAM] = live = stream.Stream(daemon)
    app.cleanup_ctx.append(live.running)
    app.on_shutdown.append(live.close)
    app.on_response_prepare.append(add_headers)
    app.add_routes([*status.routes(daemon), *uploads.routes(daemon), *pages.routes()])
    for part in (access, alerts, charts, patients, reports, stream, system):
        app.add_routes(part.routes)
    return app
