"""Makes any worker's API the whole ward's, by asking the workers that hold the patients.

A request is passed on with its caller's own login, so the workers need no trust in each other.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from yarl import URL

from vitalward.daemon.cluster.relay import FORWARDED, Relay, forwarded_headers
from vitalward.daemon.cluster.worker import Worker
from vitalward.daemon.nightscout.documents import MOST_BYTES
from vitalward.daemon.web.calls import DAEMON, Json, Refused, answer, query
from vitalward.daemon.web.patients import Page
from vitalward.errors import InputError
from vitalward.settings.cluster import Cluster
from vitalward.store import accounts
from vitalward.store.partitions import partition_of

# A report can take a while. The lists come from memory.
_PATIENCE = aiohttp.ClientTimeout(total=120, sock_connect=3)
_LIST_PATIENCE_S = 10.0
_NOT_PASSED_BACK = hdrs.CONTENT_LENGTH, hdrs.TRANSFER_ENCODING, hdrs.CONNECTION
# How many partitions a part of a list covers.
_COVERS = "Vitalward-Partitions"
_TAKEOVER = "a worker is not answering, or its patients are changing hands; try again in a moment"


class Forwarding:
    def __init__(self, worker: Worker, settings: Cluster) -> None:
        self._worker = worker
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise InputError(f"{settings.ca_file}: {error.strerror}; give a PEM file") from None

    def install(self, app: web.Application) -> None:
        """Inside the guard, which has checked the login by then."""
        app.middlewares.append(self._route)
        app.cleanup_ctx.append(self._connections)

    async def _connections(self, _: web.Application) -> AsyncIterator[None]:
        connector, cookies = aiohttp.TCPConnector(limit=0, ssl=self._tls), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(
            connector=connector, cookie_jar=cookies, timeout=_PATIENCE
        ) as self._session:
            yield

    @web.middleware
    async def _route(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource, worker = request.match_info.route.resource, self._worker
        path = resource.canonical if resource else ""
        patient = request.match_info.get("patient")
        if path.startswith("/api/v1/"):
            with request.app[DAEMON].storage.database.read() as connection:
                device = accounts.uploader_with(connection, request.headers.get("api-secret", ""))
            patient = device.patient if device else None
        if patient is not None and not worker.share.owns(patient):
            owner = worker.owners.get(partition_of(patient, worker.share.count), worker.name)
            if owner == worker.name or FORWARDED in request.headers:
                raise Refused(503, _TAKEOVER)
            return await self._ask(owner, request)
        if FORWARDED not in request.headers and request.method == hdrs.METH_GET:
            if path == "/api/stream":
                return await Relay(worker, self._session, request).serve()
            if path in _MERGES:
                return await self._gather(request, path)
        response = await handler(request)
        if path in _MERGES:
            response.headers[_COVERS] = str(len(worker.share.partitions))
        return response

    async def _ask(self, worker: str, request: web.Request) -> web.Response:
        url = URL(worker + request.rel_url.raw_path_qs, encoded=True)
        try:
            most = MOST_BYTES if request.path.startswith("/api/v1/") else request.client_max_size
            body = await request.clone(client_max_size=most).read()
        except web.RequestPayloadError:
            raise Refused(400, "it is cut short or badly compressed", "body") from None
        try:
            async with self._session.request(
                request.method,
                url,
                headers=forwarded_headers(request),
                data=body or None,
                allow_redirects=False,
            ) as reply:
                headers = reply.headers.copy()
                for name in _NOT_PASSED_BACK:
                    headers.popall(name, None)
                return web.Response(body=await reply.read(), status=reply.status, headers=headers)
        except (aiohttp.ClientError, TimeoutError):
            raise Refused(503, _TAKEOVER) from None

    async def _gather(self, request: web.Request, path: str) -> web.Response:
        """Part of the ward must never pass for all of it. The leader's answer comes first."""
        owners = self._worker.owners
        if self._worker.unowned:
            raise Refused(503, _TAKEOVER)
        names = dict.fromkeys(owners[partition] for partition in sorted(owners))
        try:
            async with asyncio.timeout(_LIST_PATIENCE_S):
                replies = await asyncio.gather(*(self._ask(name, request) for name in names))
        except TimeoutError:
            raise Refused(503, _TAKEOVER) from None
        if refused := [reply for reply in replies if reply.status != 200]:
            return refused[0]
        if sum(int(reply.headers[_COVERS]) for reply in replies) != self._worker.share.count:
            raise Refused(503, _TAKEOVER)
        parts = [msgspec.json.decode(reply.text or "") for reply in replies]
        return answer(_MERGES[path](parts, request))


def _all(parts: list[Json], field: str) -> list[Any]:
    return sorted((row for part in parts for row in part[field]), key=lambda row: row["patient"])


def _enrolment(parts: list[Json], request: web.Request) -> Json:
    rows = _all(parts, "patients")[: query(request, Page).limit]
    return {"patients": rows, "total": sum(part["total"] for part in parts)}


def _system(parts: list[Json], _: web.Request) -> Json:
    return parts[0] | {
        "problem": next((part["problem"] for part in parts if part["problem"]), None),
        "patients": sum(part["patients"] for part in parts),
        "nightscout": _all(parts, "nightscout"),
    }


_MERGES: dict[str, Callable[[list[Json], web.Request], Json]] = {
    "/api/patients": lambda parts, _: {"patients": _all(parts, "patients")},
    "/api/enrolment": _enrolment,
    "/api/system": _system,
}
