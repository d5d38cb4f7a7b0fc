"""Carries what may leave to the FHIR server. Patients take turns, within a share of the CPU."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import aiohttp
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.metrics import Metrics
from vitalward.daemon.release.server import Refused, Server, Unreachable
from vitalward.daemon.release.status import Status
from vitalward.daemon.storage import Storage
from vitalward.daemon.ward import Ward
from vitalward.reports import fhir
from vitalward.settings.fhir import Fhir
from vitalward.signals.times import MINUTE, NEVER
from vitalward.store import dispatch, parcels
from vitalward.store.parcels import Parcel

log = logging.getLogger(__name__)

Result = TypeVar("Result")

ROUND_S = 10.0
AT_ONCE = 4
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 30.0
RETRY_REFUSED_NS = MINUTE
# With this many refused, a patient's further data waits uncut in the store.
MOST_REFUSED = 100

_BUNDLE_PARCELS, _BUNDLE_SAMPLES = 100, 100_000
_SEARCHES_A_TURN, _RETRIES_A_TURN = 16, 5
# What the event loop spends on a request or on a hand-over to a thread, which is not timed.
_REQUEST_S, _HAND_OVER_S = 0.0006, 0.0002


@dataclass
class _Turn:
    """`fresh` parcels and `moved` searches are committed before any of `bundles` is sent."""

    fresh: list[Parcel] = field(default_factory=list)
    moved: list[dispatch.Search] = field(default_factory=list)
    bundles: list[tuple[list[dispatch.Name], bytes]] = field(default_factory=list)
    has_more: bool = False

    def commit(self, connection: Connection) -> bool:
        """False if the patient has been erased since the searches were read."""
        if is_known := dispatch.is_followed(connection, self.moved[0].patient):
            parcels.stage(connection, self.fresh)
            dispatch.advance(connection, self.moved)
        return is_known


class Courier:
    """Memory holds `AT_ONCE` turns. All else that waits is only a place in the store."""

    def __init__(
        self,
        settings: Fhir,
        server: Server,
        ward: Ward,
        storage: Storage,
        metrics: Metrics,
        status: Status,
    ) -> None:
        self._settings, self._server, self._ward = settings, server, ward
        self._storage, self._status = storage, status
        self._line: asyncio.Queue[str] = asyncio.Queue()  # a patient is in it at most once
        self._in_line: set[str] = set()
        self._waiting_since_s: dict[str, float] = {}
        self._resume_s, self._retry_s = 0.0, FIRST_RETRY_S
        self._delivered = metrics.counter("record_observations", "Observations delivered.")
        self._failures = metrics.counter("record_failures", "Bundles not stored.", "reason")
        self._cpu = metrics.counter("record_cpu_seconds", "CPU time charged to delivery.")
        for reason in ("unreachable", "refused"):
            self._failures.labels(reason)

    async def run(self) -> None:
        async with (
            aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
            asyncio.TaskGroup() as tasks,
        ):
            for _ in range(AT_ONCE):
                tasks.create_task(self._carry(session))
            while True:
                try:
                    await self._call_patients()
                except DBAPIError:
                    log.warning("delivery to the health record waits for the store")
                await asyncio.sleep(ROUND_S)

    async def _call_patients(self) -> None:
        if await self._read(dispatch.has_new_signals):
            await self._write(dispatch.follow_new_signals)
        due = await self._read(partial(dispatch.patients_due, now_ns=time.time_ns()))
        clock_s, since_s = time.monotonic(), self._waiting_since_s
        for patient in set(due) - self._in_line:
            since_s.setdefault(patient, clock_s)
            self._in_line.add(patient)
            self._line.put_nowait(patient)
        self._status.waiting_patients = len(since_s)
        self._status.behind_s = clock_s - min(since_s.values(), default=clock_s)
        await self._count_refusals()

    async def _count_refusals(self) -> None:
        self._status.refused = [
            {"patient": patient, "observations": count, "reason": reason}
            for patient, count, reason in await self._read(dispatch.refusals)
        ]

    async def _carry(self, session: aiohttp.ClientSession) -> None:
        while True:
            patient = await self._line.get()
            while (pause_s := self._resume_s - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(pause_s)
            try:
                if await self._take_turn(session, patient):
                    self._line.put_nowait(patient)
                    continue
                del self._waiting_since_s[patient]
            except Unreachable as error:
                self._failures.labels("unreachable").inc()
                if self._status.error != str(error):
                    log.warning("cannot deliver to the health record, and will retry: %s", error)
                self._status.error = str(error)
                self._back_off()
            except DBAPIError:  # the ward reports a failing store
                self._back_off()
            except Exception:
                log.exception("delivery to the health record failed; it will be tried again")
                self._ward.impair("the release to the health record")
                self._back_off()
            # The next round calls the patient again, behind the others.
            self._in_line.remove(patient)

    def _back_off(self) -> None:
        self._resume_s = max(self._resume_s, time.monotonic() + self._retry_s)
        self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)

    async def _take_turn(self, session: aiohttp.ClientSession, patient: str) -> bool:
        """Whether the patient has more."""
        turn = await self._read(partial(self._prepare, patient=patient))
        if self._storage.database.is_cut_off:  # another worker delivers now
            return False
        if turn.moved and not await self._write(turn.commit):
            return False
        for names, bundle in turn.bundles:
            self._charge(_REQUEST_S)
            try:
                await self._server.transact(session, bundle, 1 + 2 * len(names))
            except Refused as error:
                self._failures.labels("refused").inc()
                # Any one of several may be at fault, so each is tried alone first.
                retry = (None, 0) if names[1:] else (str(error), time.time_ns() + RETRY_REFUSED_NS)
                await self._write(lambda c: dispatch.refuse(c, names, *retry))  # noqa: B023
                turn.has_more |= len(names) > 1
            else:
                await self._write(partial(dispatch.confirm, names=names))
                self._delivered.inc(len(names))
                self._status.delivered += len(names)
                self._status.delivered_ns = time.time_ns()
            self._status.error, self._retry_s = None, FIRST_RETRY_S
        return turn.has_more

    def _prepare(self, connection: Connection, patient: str) -> _Turn:
        turn, now_ns = _Turn(), time.time_ns()
        rows = dispatch.awaiting(connection, patient)
        together = [parcels.staged(connection, row) for row in rows if row.retry_ns == NEVER]
        alone = [row for row in rows if NEVER < row.retry_ns <= now_ns]
        turn.has_more = bool(together or alone[_RETRIES_A_TURN:])
        if not together and len(rows) < MOST_REFUSED:
            searches = dispatch.searches(connection, patient, _SEARCHES_A_TURN)
            # Two searches of a signal could find the same samples before the ledger has them.
            for search in {search.signal: search for search in reversed(searches)}.values():
                found, moved = parcels.search(connection, search, now_ns)
                turn.fresh += found
                turn.moved.append(moved)
                turn.has_more |= moved.seen_ns < moved.goal_ns
            turn.has_more |= len(searches) > len(turn.moved)
        singles = ([parcels.staged(connection, row)] for row in alone[:_RETRIES_A_TURN])
        catalogue = self._ward.pipeline.policy.catalogue
        for group in (*_grouped(together + turn.fresh), *singles):
            bundle = b"".join(fhir.bundle(patient, group, self._settings, catalogue))
            turn.bundles.append(([parcel.name for parcel in group], bundle))
        return turn

    async def _read(self, query: Callable[[Connection], Result]) -> Result:
        return self._charged(*await self._storage.read(partial(_timed, query)))

    async def _write(self, change: Callable[[Connection], Result]) -> Result:
        return self._charged(*await self._storage.write(partial(_timed, change)))

    def _charged(self, result: Result, cpu_s: float) -> Result:
        self._charge(cpu_s + _HAND_OVER_S)
        return result

    def _charge(self, cpu_s: float) -> None:
        """No turn starts until the work so far is within the share."""
        self._cpu.inc(cpu_s)
        earned_s = cpu_s * 100 / self._settings.cpu_percent
        self._resume_s = max(self._resume_s, time.monotonic() - cpu_s) + earned_s


def _timed(work: Callable[[Connection], Result], connection: Connection) -> tuple[Result, float]:
    began_s = time.thread_time()
    return work(connection), time.thread_time() - began_s


def _grouped(found: Sequence[Parcel]) -> Iterator[list[Parcel]]:
    group: list[Parcel] = []
    size = 0
    for parcel in found:
        if group and (len(group) == _BUNDLE_PARCELS or size + parcel.size > _BUNDLE_SAMPLES):
            yield group
            group, size = [], 0
        group.append(parcel)
        size += parcel.size
    if group:
        yield group
