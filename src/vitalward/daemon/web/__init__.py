"""The daemon's HTTP side."""

from typing import TYPE_CHECKING

from aiohttp import web

from vitalward.daemon.nightscout import uploads
from vitalward.daemon.web import status

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


def application(daemon: "Daemon") -> web.Application:
    app = web.Application()
    app.add_routes([*status.routes(daemon), *uploads.routes(daemon)])
    return app
