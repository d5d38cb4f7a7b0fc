"""Health, readiness and metrics. They need no login, and hold no patient data."""

import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client.exposition import choose_encoder
from sqlalchemy.exc import DBAPIError

from vitalward.store import outbox

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


def routes(daemon: "Daemon") -> list[web.RouteDef]:
    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="healthy\n")

    async def ready(_: web.Request) -> web.Response:
        problem = daemon.problem
        return web.Response(text=f"{problem or 'ready'}\n", status=503 if problem else 200)

    async def metrics(request: web.Request) -> web.Response:
        await _measure(daemon)
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(
            body=encode(daemon.metrics.registry), headers={"Content-Type": content_type}
        )

    return [
        web.get("/-/healthy", healthy),
        web.get("/-/ready", ready),
        web.get("/metrics", metrics),
    ]


async def _measure(daemon: "Daemon") -> None:
    metrics, ward = daemon.metrics, daemon.ward
    metrics.ready.set(daemon.problem is None)
    if ward is None:
        return
    with suppress(DBAPIError):  # `ready` must still be served
        waiting = await daemon.storage.read(outbox.waiting) if ward.share.leads else {}
        for name in waiting.keys() | {channel.name for channel in daemon.delivery.channels}:
            metrics.outbox.labels(name).set(waiting.get(name, 0))
    metrics.patients.set(len(ward.pipeline.patients))
    metrics.model_refused.set(bool(ward.pipeline.policy.forecast_refusal))
    for kind, count in ward.pipeline.forecasting.census(time.time_ns()).items():
        metrics.forecasts.labels(kind).set(count)
    metrics.pending.set(daemon.transport.pending)
    metrics.backfill.set(ward.history.waiting)
    metrics.active.clear()
    for labels, count in Counter(
        (a.rule, a.kind, a.priority) for a in ward.active.values()
    ).items():
        metrics.active.labels(*labels).set(count)
