"""Keeps a daemon running on PostgreSQL: waits while it is away, and starts over when it is back."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from aiohttp import web
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.conditions import Conditions
from vitalward.daemon.delivery import attempt, unstored
from vitalward.daemon.listening import listen_http
from vitalward.daemon.notifiers import make_notifiers
from vitalward.daemon.service import Daemon
from vitalward.monitors.alerts import Alert
from vitalward.settings import Policy, Settings
from vitalward.store.database import Away, address_in, cause, server_at

log = logging.getLogger(__name__)

RETRY_S = 0.5


async def keep_running(
    settings: Settings,
    policy: Policy,
    reread: Callable[[], Policy],
    started: Callable[[Daemon], None],
) -> None:
    """Until it is told to stop."""
    stopped: Sequence[Alert] = ()
    failures = 0
    while True:
        daemon = Daemon(settings, policy, reread, stopped)
        try:
            async with daemon:
                failures = 0
                started(daemon)
                await daemon.serve()
        except (Away, DBAPIError) as error:
            if (url := address_in(settings.data_dir)) is None:
                raise
            if daemon.ward and not daemon.ward.is_fenced:  # it was stopping, and the log has it all
                return
            why = str(error) if isinstance(error, Away) else cause(error)
            log.warning("waiting for the database: %s", why)
            # One failure of a server that is up may only be our own slow start.
            if (failures := failures + 1) > 1 or isinstance(error, Away):
                stopped = await _wait(daemon, url, stopped)
            continue
        assert daemon.ward
        if not daemon.ward.is_fenced:
            return
        log.warning("starting over, since its locks in the database are gone")
        policy, stopped = daemon.policy, daemon.ward.stopped


async def _wait(daemon: Daemon, url: str, told: Sequence[Alert]) -> Sequence[Alert]:
    """With no store there is no login and no dashboard, so every page says only this."""
    problem = "Monitoring stopped: the database is away"

    async def answer(request: web.Request) -> web.Response:
        if request.path == "/-/healthy":
            return web.Response(text="healthy\n")
        return web.Response(text=f"{problem}\n", status=503, headers={"Refresh": "5"})

    app, now_ns = web.Application(), time.time_ns()
    app.router.add_route("*", "/{path:.*}", answer)
    news = (
        [] if told else Conditions((), daemon.worker_name).set("MonitoringStopped", problem, now_ns)
    )
    notifiers, _ = make_notifiers(daemon.settings.notifications)
    async with listen_http(app, daemon.settings):
        await asyncio.gather(*(attempt(one, unstored(news, now_ns)) for one in notifiers))
        await asyncio.gather(*(one.close() for one in notifiers))
        await asyncio.sleep(RETRY_S)
        while not await asyncio.to_thread(server_at(url).is_up):  # noqa: ASYNC110
            await asyncio.sleep(RETRY_S)
    return told or news
