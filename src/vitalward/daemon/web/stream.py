"""The live stream. Each update is built and encoded once, however many are watching."""

import asyncio
import itertools
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web
from msgspec import Meta, Raw
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.web.board import RESTLESS, Board, read_stored
from vitalward.daemon.web.calls import LOGIN, Input, Json, Refused, blaming
from vitalward.pipeline.pipeline import Outcome
from vitalward.reports.traces import piece
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.overlaps import clip
from vitalward.signals.times import FOREVER, SECOND, format_time
from vitalward.store import sessions
from vitalward.store.accounts import hash_secret

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon
    from vitalward.daemon.ward import Ward

log = logging.getLogger(__name__)
routes = web.RouteTableDef()

TICKS_PER_S = 10
MOST_VIEWERS = 200
MOST_WATCHED = 48
# A viewer who is this far behind is dropped. They get the whole ward anew when they return.
MOST_BEHIND_S = 5.0
# A sweep is sent only samples this new, so a backlog costs it nothing.
LIVE_NS = 15 * SECOND
LOGIN_ENDED = 4401
_PATIENTS_AT_ONCE = 20

Key = tuple[str, str]


class _Watch(Input):
    watch: Annotated[frozenset[Key], Meta(max_length=MOST_WATCHED)]


class _Viewer:
    def __init__(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        self.login_hash = hash_secret(request[LOGIN].secret)
        self.watched: frozenset[Key] = frozenset()
        self.has_ward = False
        self._request, self._socket = request, socket
        self._waiting: deque[tuple[float, bytes]] = deque()
        self._woken = asyncio.Event()
        self._close_code: int | None = None

    def send(self, message: bytes) -> None:
        """It never waits."""
        clock_s = time.monotonic()
        if self._waiting and clock_s - self._waiting[0][0] > MOST_BEHIND_S:
            if transport := self._request.transport:
                transport.abort()
        else:
            self._waiting.append((clock_s, message))
            self._woken.set()

    def close(self, code: int) -> None:
        self._close_code = code
        self._woken.set()

    async def write(self) -> None:
        with suppress(ConnectionError):
            while self._close_code is None:
                if self._waiting:
                    await self._socket.send_frame(self._waiting[0][1], WSMsgType.TEXT)
                    self._waiting.popleft()
                else:
                    self._woken.clear()
                    await self._woken.wait()
            await self._socket.close(code=self._close_code)


class Stream:
    """`board` is None until the daemon is ready. `handled` has each patient's alerts and care."""

    def __init__(self, daemon: "Daemon") -> None:
        self.board: Board | None = None
        self.handled: dict[str, dict[str, Raw]] = {"alerts": {}, "care": {}, "snoozes": {}}
        self.viewers: set[_Viewer] = set()
        self._daemon = daemon
        self._hearing: Board | None = None  # from before it is whole
        self._ticked = asyncio.Event()
        self._rehandled: set[str] = set()
        self._watched: frozenset[Key] = frozenset()
        self._frames: dict[Key, list[Frame]] = defaultdict(list)

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run(), name="the live stream")
        yield
        task.cancel()

    async def settle(self) -> None:
        """Wait until `board` and `handled` have all that was committed, which is at most a tick."""
        if self._daemon.ward and (self._rehandled or self.board is None):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ticked.wait(), MOST_BEHIND_S)

    def rewatch(self) -> None:
        self._watched = frozenset().union(*(viewer.watched for viewer in self.viewers))

    async def close(self, _: web.Application) -> None:
        for viewer in self.viewers:
            viewer.close(WSCloseCode.GOING_AWAY)

    async def _run(self) -> None:
        """If this fails the stream falls silent, which every page reports as a lost daemon."""
        try:
            for tick in itertools.count():
                if self.board is None and self._daemon.ward:
                    with suppress(DBAPIError):  # the ward reports a failing store
                        await self._attach(self._daemon.ward)
                if self.viewers:
                    self._tick(is_second=tick % TICKS_PER_S == 0)
                else:
                    self._frames.clear()
                    self._refresh_handled()
                self._ticked.set()
                self._ticked.clear()
                await asyncio.sleep(1 / TICKS_PER_S)
        except Exception:
            log.exception("the live stream failed")
            self.board = None
            if ward := self._daemon.ward:
                ward.impair("the dashboard", lasting=True)

    async def _attach(self, ward: "Ward") -> None:
        if self._hear not in ward.listeners:
            ward.listeners.append(self._hear)
            ward.when_reshuffled.append(self._detach)
            self._daemon.handling.listeners.append(lambda names, _: self._rehandled.update(names))
        board = self._hearing = Board(ward.pipeline)
        tails = [ward.journal.tail(patient) for patient in ward.pipeline.patients]
        stored = await self._daemon.storage.read(lambda c: read_stored(c, itertools.chain(*tails)))
        board.restore(stored, itertools.chain(*tails))
        screen = ward.screen
        self._rehandled.update(screen.by_patient, screen.cares, screen.snoozes)
        while len(self._rehandled) > _PATIENTS_AT_ONCE:
            self._encode_handled([self._rehandled.pop() for _ in range(_PATIENTS_AT_ONCE)])
            await asyncio.sleep(0)
        self.board = board if board is self._hearing else None

    def _detach(self) -> None:
        """The ward has other patients now, and in other slots."""
        self.board = self._hearing = None
        self.handled = {field: {} for field in self.handled}
        self._rehandled.clear()
        for viewer in self.viewers:
            viewer.has_ward = False

    def _hear(self, frames: Sequence[Frame], outcome: Outcome, _: object) -> None:
        try:
            if self._hearing:
                self._hearing.hear(outcome)
            for frame in frames if self._watched else ():
                if (key := (frame.patient, frame.signal)) in self._watched:
                    self._frames[key].append(frame)
        except Exception:
            log.exception("the dashboard failed")
            if ward := self._daemon.ward:
                ward.impair("the dashboard")

    def _refresh_handled(self) -> dict[str, Json]:
        """Bring `handled` up to date, and give what changed."""
        patients, self._rehandled = self._rehandled, set()
        return self._encode_handled(patients) if patients else {}

    def _encode_handled(self, patients: Collection[str]) -> dict[str, Json]:
        handling = self._daemon.handling
        changes: dict[str, Json] = defaultdict(dict)
        for patient in patients:
            alerts = [case.as_json() for case in handling.cases(patient)]
            for alert in alerts:
                del alert["evidence"]
            snoozes = [snooze.as_json() for snooze in handling.snoozes(patient)]
            own = {"alerts": alerts, "care": handling.care(patient).as_json(), "snoozes": snoozes}
            for field, value in own.items():
                if (encoded := Raw(msgspec.json.encode(value))) != self.handled[field].get(patient):
                    self.handled[field][patient] = changes[field][patient] = encoded
        return changes

    def _tick(self, *, is_second: bool) -> None:
        now_ns, board = time.time_ns(), self.board
        if is_second:
            with suppress(DBAPIError):  # One failed read must not end every stream for good.
                self._drop_logged_out()
        newcomers = {viewer for viewer in self.viewers if board and not viewer.has_ward}
        changes = {}
        if board:
            skipping = () if is_second or newcomers else RESTLESS
            changes = board.changes(now_ns, skipping) | self._refresh_handled()
        if changes or is_second:
            message = self._ward_message(now_ns, changes, is_full=False)
            for viewer in self.viewers - newcomers:
                viewer.send(message)
        if board and newcomers:
            message = self._ward_message(now_ns, board.told() | self.handled, is_full=True)
            for viewer in newcomers:
                viewer.send(message)
                viewer.has_ward = True
        self._send_frames(now_ns)

    def _ward_message(self, now_ns: int, changes: dict[str, Json], *, is_full: bool) -> bytes:
        worker = self._daemon.worker
        problem = self._daemon.problem or (worker and worker.delay)
        state = {"time": format_time(now_ns), "problem": problem, "full": is_full}
        return msgspec.json.encode({"type": "ward", **state, "changes": changes})

    def _send_frames(self, now_ns: int) -> None:
        encoded = {
            key: [
                Raw(msgspec.json.encode(_swept(frame)))
                for frame in clip(frames, now_ns - LIVE_NS, FOREVER)
                if isinstance(frame, Waveform)
            ]
            for key, frames in self._frames.items()
        }
        self._frames.clear()
        for viewer in self.viewers if encoded else ():
            if own := [raw for key in viewer.watched.intersection(encoded) for raw in encoded[key]]:
                viewer.send(msgspec.json.encode({"type": "frames", "frames": own}))

    def _drop_logged_out(self) -> None:
        with self._daemon.storage.database.read() as connection:
            standing = sessions.standing(connection, {v.login_hash for v in self.viewers})
        for viewer in self.viewers:
            if viewer.login_hash not in standing:
                viewer.close(LOGIN_ENDED)


def _swept(frame: Waveform) -> Json:
    label = {"codec": frame.codec} if frame.codec else {}
    return {"patient": frame.patient, "signal": frame.signal, **label, **piece(frame)}


STREAM = web.AppKey("stream", Stream)


async def accept(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(compress=False, heartbeat=60, max_msg_size=16_384, timeout=1)
    if not socket.can_prepare(request):
        raise Refused(426, "the stream is a WebSocket; connect to it as one", "Upgrade")
    if len(request.app[STREAM].viewers) >= MOST_VIEWERS:
        raise Refused(503, f"{MOST_VIEWERS} streams are open; close one")
    await socket.prepare(request)
    return socket


@routes.get("/api/stream")
async def watch(request: web.Request) -> web.WebSocketResponse:
    stream, socket = request.app[STREAM], await accept(request)
    viewer = _Viewer(request, socket)
    stream.viewers.add(viewer)
    writer = asyncio.create_task(viewer.write(), name="a viewer")
    try:
        async for message in socket:
            if message.type is WSMsgType.ERROR:
                break
            try:
                with blaming():
                    viewer.watched = msgspec.json.decode(message.data, type=_Watch).watch
                stream.rewatch()
            except Refused as refusal:
                error = {"type": "error", "error": str(refusal), "field": refusal.field}
                viewer.send(msgspec.json.encode(error))
    finally:
        stream.viewers.remove(viewer)
        stream.rewatch()
        writer.cancel()
    return socket
