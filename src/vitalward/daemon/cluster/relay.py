"""One viewer's live stream of the whole ward, joined from the stream of every worker."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from msgspec import Raw

from vitalward.daemon.cluster.worker import Worker
from vitalward.daemon.web.calls import DAEMON
from vitalward.daemon.web.stream import LOGIN_ENDED, accept
from vitalward.signals.times import format_time

# Marks a request that is for this worker's own part. It opens nothing that the login does not.
FORWARDED = "Vitalward-Forwarded"
# A worker speaks every second.
SILENCE_S = 3.0
GATHER_S = 2.0
_TICK_S, _RETRY_S = 0.1, 1.0
_PASSED_ON = (
    *(hdrs.HOST, hdrs.AUTHORIZATION, hdrs.COOKIE, hdrs.ORIGIN, hdrs.CONTENT_TYPE),
    *("Sec-Fetch-Site", "api-secret"),
)


def forwarded_headers(request: web.Request) -> dict[str, str]:
    own = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
    return own | {FORWARDED: "1"}


class _Message(msgspec.Struct):
    type: str
    problem: str | None = None
    full: bool = False
    changes: Raw = Raw(b"{}")


_decode = msgspec.json.Decoder(_Message).decode
_decode_changes = msgspec.json.Decoder(dict[str, dict[str, Raw]]).decode


@dataclass
class _Source:
    socket: aiohttp.ClientWebSocketResponse | None = None
    heard_s: float = 0.0
    is_whole: bool = False
    problem: str | None = None


class Relay:
    """The first message joins every worker's full one. After that, changes pass straight through.

    While a worker is missing its patients stay on the page, under a problem that says so. Once
    all are back, the viewer gets the whole ward anew.
    """

    def __init__(
        self, worker: Worker, session: aiohttp.ClientSession, request: web.Request
    ) -> None:
        self._worker, self._session, self._request = worker, session, request
        self._sources: dict[str, _Source] = {}
        self._gathered: dict[str, dict[str, Raw]] | None = None
        self._watch: str | None = None
        self._has_ward = self._is_patched = False

    async def serve(self) -> web.WebSocketResponse:
        self._socket = await accept(self._request)
        task = asyncio.create_task(self._run(), name="a relay")
        try:
            async for message in self._socket:
                if message.type is not WSMsgType.TEXT:
                    break
                self._watch = message.data
                for source in list(self._sources.values()):
                    with suppress(ConnectionError, TimeoutError):
                        if source.socket:
                            await asyncio.wait_for(source.socket.send_str(message.data), _RETRY_S)
        finally:
            task.cancel()
        return self._socket

    async def _run(self) -> None:
        with suppress(ConnectionError):
            while True:
                tasks: dict[str, asyncio.Task[None]] = {}
                try:
                    await self._round(tasks)
                finally:
                    for task in tasks.values():
                        task.cancel()

    async def _round(self, tasks: dict[str, asyncio.Task[None]]) -> None:
        """Until the page has been patched together, and could be given whole again."""
        self._sources, self._gathered, self._is_patched = {}, defaultdict(dict), False
        due_s = time.monotonic() + GATHER_S
        while not (self._is_patched and self._is_whole()):
            names = {self._worker.name, *self._worker.owners.values()}
            for name in names - tasks.keys():
                self._sources[name] = source = _Source()
                tasks[name] = asyncio.create_task(self._follow(name, source), name="a source")
            for name in tasks.keys() - names:
                tasks.pop(name).cancel()
                del self._sources[name]
            await asyncio.sleep(_TICK_S)
            is_gathered = self._gathered is not None and self._is_whole()
            if is_gathered or time.monotonic() >= due_s:
                changes, self._gathered = self._gathered, None
                is_full = is_gathered or not self._has_ward
                due_s, self._has_ward = time.monotonic() + 1, True
                await self._send(changes or {}, is_full=is_full)

    def _missing(self) -> int:
        """How many partitions the viewer is not hearing of."""
        since_s, sources = time.monotonic() - SILENCE_S, self._sources
        heard = {name for name, one in sources.items() if one.is_whole and one.heard_s > since_s}
        owners = self._worker.owners.values()
        return self._worker.share.count - sum(name in heard for name in owners)

    def _is_whole(self) -> bool:
        return not self._missing()

    async def _send(self, changes: object, *, is_full: bool = False) -> None:
        problems = [self._request.app[DAEMON].problem, *(s.problem for s in self._sources.values())]
        if missing := self._missing():
            problems.append(
                f"No worker answers for {missing} of {self._worker.share.count} partitions"
            )
        state = {"time": format_time(time.time_ns()), "problem": next(filter(None, problems), None)}
        message = {"type": "ward", **state, "full": is_full, "changes": changes}
        await self._socket.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)

    async def _follow(self, name: str, source: _Source) -> None:
        headers = forwarded_headers(self._request)
        while True:
            with suppress(aiohttp.ClientError, ConnectionError, TimeoutError):
                connecting = self._session.ws_connect(
                    f"{name}/api/stream", headers=headers, max_msg_size=0
                )
                async with connecting as socket:
                    source.socket = socket
                    if self._watch:
                        await socket.send_str(self._watch)
                    async for message in socket:
                        if message.type is WSMsgType.TEXT:
                            await self._hear(name, source, message.data)
                    if socket.close_code == LOGIN_ENDED or name == self._worker.name:
                        is_out = socket.close_code == LOGIN_ENDED
                        await self._socket.close(
                            code=LOGIN_ENDED if is_out else WSCloseCode.GOING_AWAY
                        )
            source.socket, source.is_whole, source.problem = None, False, None
            await asyncio.sleep(_RETRY_S)

    async def _hear(self, name: str, source: _Source, text: str) -> None:
        message = _decode(text)
        if message.type != "ward":
            # Every worker would refuse the same bad request.
            if message.type != "error" or name == self._worker.name:
                await self._socket.send_str(text)
            return
        source.heard_s, source.problem = time.monotonic(), message.problem
        source.is_whole |= message.full
        if self._gathered is not None:
            for field, values in _decode_changes(message.changes).items():
                self._gathered[field] |= values
        else:
            self._is_patched |= message.full and name in self._worker.owners.values()
            if len(message.changes) > len("{}"):
                await self._send(message.changes)
