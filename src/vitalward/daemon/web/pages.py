"""The dashboard's files. They hold no patient data: the page gets all of that from the API."""

from pathlib import Path

from aiohttp import web

from vitalward.daemon.web.guard import login_of
from vitalward.reports.page import SHARED

_STATIC = Path(__file__).parent / "static"


def routes() -> list[web.AbstractRouteDef]:
    shell = (_STATIC / "index.html").read_text("utf-8")

    async def index(request: web.Request) -> web.Response:
        """Without a login it is the same page, which then asks for a token."""
        status = 200 if login_of(request) else 401
        return web.Response(text=shell, content_type="text/html", status=status)

    return [web.get("/", index), web.static("/static", _STATIC), web.static("/shared", SHARED)]
