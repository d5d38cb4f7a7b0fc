from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


def routes(daemon: "Daemon") -> list[web.RouteDef]:
    return []
