"""/api/v1/: enough of Nightscout's API for its uploaders. A device reaches only its own patient."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from vitalward.daemon.nightscout import documents, finding
from vitalward.daemon.nightscout.intake import UNAVAILABLE, Intake
from vitalward.errors import InputError
from vitalward.signals.recordings.nightscout import item_time_ns
from vitalward.signals.times import MILLISECOND, format_time
from vitalward.signals.wire import Reason
from vitalward.store import accounts
from vitalward.store.nightscout import Document

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

# An app sends a refused upload again and again, so these leave room for a month's backlog.
MOST_DOCUMENTS = 10_000
_MOST_REQUESTS_A_DEVICE = 16
_BODY_PATIENCE_S = 60.0
# The release of Nightscout whose API description this follows. Apps read it from `status`.
_API_VERSION = "14.2.3"
_UNREADABLE_TIME = "items skipped because the time cannot be read"

Action = Callable[[web.Request, str], Awaitable[object]]


class _Refused(Exception):
    def __init__(self, status: int, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


def routes(daemon: "Daemon") -> list[web.RouteDef]:
    api = _Api(daemon)
    table: list[tuple[str, str, Action]] = [
        ("GET", "status", api.status),
        ("GET", "experiments/test", api.status),
        ("POST", "entries", api.add_entries),
        ("GET", "entries", api.find_entries),
        ("GET", "entries/{kind:sgv|mbg|current}", api.find_entries),
        ("POST", "treatments", api.add_treatments),
        ("PUT", "treatments", api.add_treatments),
        ("GET", "treatments", api.find_treatments),
        ("DELETE", "treatments", api.delete_treatments),
        ("DELETE", r"treatments/{id:[\w-]+}", api.delete_treatments),
        ("POST", "devicestatus", api.discard),
        ("GET", "devicestatus", api.find_nothing),
        ("POST", "profile", api.discard),
        ("PUT", "profile", api.discard),
        ("GET", "profile", api.find_nothing),
    ]
    return [
        *(
            web.route(method, f"/api/v1/{path}{ending}", api.handler(action))
            for method, path, action in table
            for ending in ("", "/", ".json")
        ),
        web.route("*", "/api/v1/{rest:.*}", api.handler(api.refuse)),
    ]


class _Api:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._busy: Counter[str] = Counter()

    @property
    def _intake(self) -> Intake:
        return self._daemon.nightscout.intake

    def handler(self, action: Action) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                return _answer(200, await self._as_device(request, action))
            except UNAVAILABLE:
                status, message = 503, self._daemon.problem or "this cannot be stored now"
            except _Refused as refusal:
                self._daemon.metrics.refused.labels(refusal.reason).inc()
                status, message = refusal.status, str(refusal)
            except InputError as error:
                status, message = 400, str(error)
            return _answer(status, {"status": status, "message": message})

        return handle

    async def _as_device(self, request: web.Request, action: Action) -> object:
        # One row by its key. On the loop, it cannot queue behind a slow query.
        with self._daemon.storage.database.read() as connection:
            device = accounts.uploader_with(connection, request.headers.get("api-secret", ""))
        if device is None:
            raise _Refused(401, "login", "send the SHA-1 of a device's password as api-secret")
        if self._busy[device.username] >= _MOST_REQUESTS_A_DEVICE:
            raise _Refused(429, "capacity", "this device has too many requests open")
        self._intake.ward.devices_heard_ns[device.username] = time.time_ns()
        self._busy[device.username] += 1
        try:
            return await action(request, device.patient)
        finally:
            self._busy[device.username] -= 1

    async def status(self, request: web.Request, patient: str) -> object:
        now_ns = time.time_ns()
        return {
            "status": "ok",
            "name": "vitalward",
            "version": _API_VERSION,
            "serverTime": format_time(now_ns),
            "serverTimeEpoch": now_ns // MILLISECOND,
            "apiEnabled": True,
            "careportalEnabled": True,
            "settings": {"units": "mg/dl"},
        }

    async def add_entries(self, request: web.Request, patient: str) -> object:
        entries = await _read(request)
        if entries and all(item_time_ns(entry) is None for entry in entries):
            raise _Refused(400, "time", "give each entry a date in epoch milliseconds")
        await self._intake.add_entries(patient, entries)
        return await asyncio.to_thread(_with_ids, entries)

    async def add_treatments(self, request: web.Request, patient: str) -> object:
        given, now_ns = await _read(request), time.time_ns()
        read = await asyncio.to_thread(lambda: [documents.treatment(d, now_ns) for d in given])
        usable = [treatment for treatment in read if treatment]
        if given and not usable:
            raise _Refused(400, "time", "give each treatment a created_at in ISO 8601")
        await self._intake.change_treatments(patient, usable)
        self._intake.skipped.labels(_UNREADABLE_TIME).inc(len(given) - len(usable))
        echo = [d | {"_id": t.id} if t else d for d, t in zip(given, read, strict=True)]
        return echo[0] if request.method == "PUT" and len(echo) == 1 else echo

    async def find_entries(self, request: web.Request, patient: str) -> object:
        kind = request.match_info.get("kind")
        query = _query(request, 1 if kind == "current" else 10)
        kinds = [kind.replace("current", "sgv")] if kind else finding.ENTRY_SIGNALS
        tail = self._intake.ward.journal.tail(patient)
        return await self._daemon.storage.read(
            lambda connection: finding.entries(connection, patient, kinds, query, tail)
        )

    async def find_treatments(
        self, request: web.Request, patient: str, count: int | None = 100
    ) -> list[Document]:
        query = partial(finding.treatments, patient=patient, query=_query(request, count))
        return await self._daemon.storage.read(query)

    async def delete_treatments(self, request: web.Request, patient: str) -> object:
        if name := request.match_info.get("id"):
            ids = [documents.object_id(name)]
        elif any(key.startswith("find") for key in request.query):
            ids = [found["_id"] for found in await self.find_treatments(request, patient, None)]
        else:
            raise InputError("name the treatments to delete, by id or with find")
        return {"ok": 1, "n": await self._intake.change_treatments(patient, deleted=ids)}

    async def discard(self, request: web.Request, patient: str) -> object:
        """Apps stall until these are accepted, but nothing here reads them."""
        return await asyncio.to_thread(_with_ids, await _read(request))

    async def find_nothing(self, request: web.Request, patient: str) -> object:
        return []

    async def refuse(self, request: web.Request, patient: str) -> object:
        raise _Refused(404, "topic", "this part of Nightscout's API is not offered")


async def _read(request: web.Request) -> list[Document]:
    """aiohttp undoes gzip as it reads, so the limit is on what the body expands to."""
    try:
        async with asyncio.timeout(_BODY_PATIENCE_S):
            body = await request.clone(client_max_size=documents.MOST_BYTES).read()
        found = documents.decode(body)
    except web.HTTPRequestEntityTooLarge:
        raise _Refused(413, "oversized", "send under 4 MB at a time") from None
    except (web.RequestPayloadError, TimeoutError):
        raise _Refused(400, "malformed", "the body is cut short or badly compressed") from None
    except ValueError as error:
        raise _Refused(400, "malformed", str(error)) from None
    if len(found) > MOST_DOCUMENTS:
        raise _Refused(413, "oversized", f"send up to {MOST_DOCUMENTS:,} items at a time")
    return found


def _query(request: web.Request, count: int | None) -> finding.Query:
    return finding.Query(request.query.items(), count, time.time_ns())


def _with_ids(given: list[Document]) -> list[Document]:
    """Loop takes an upload as failed unless it gets back as many objects as it sent."""
    return [one | {"_id": documents.identify(one, item_time_ns(one))} for one in given]


def _answer(status: int, content: object) -> web.Response:
    # xDrip+ compresses its uploads once it sees Accept-Encoding in an answer.
    return web.Response(
        status=status,
        body=msgspec.json.encode(content),
        content_type="application/json",
        headers={"Accept-Encoding": "gzip"},
    )
