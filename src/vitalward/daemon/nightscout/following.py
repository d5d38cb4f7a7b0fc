"""Following Nightscout sites. Each collection has its own loop, so none can hold up glucose."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import aiohttp
import msgspec
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.nightscout import documents
from vitalward.daemon.nightscout.intake import UNAVAILABLE, Intake
from vitalward.daemon.nightscout.site import Collection, Site, SiteError
from vitalward.errors import InputError
from vitalward.settings.nightscout import LONGEST_LOOK_BACK_NS, NightscoutSite
from vitalward.signals.recordings.nightscout import item_time_ns
from vitalward.signals.times import DAY, FOREVER, HOUR, SECOND, format_time, parse_duration
from vitalward.store import nightscout
from vitalward.store.nightscout import Document

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

log = logging.getLogger(__name__)

# Each poll reads this far behind the one before. Every so many, a sweep reads all of look_back.
_RECENT_NS = 3 * HOUR
_SWEEP_EVERY = 20
_WINDOW_NS = 7 * DAY
# Far enough to notice a wrong time zone, and not so far as the junk dated years ahead.
_AHEAD_NS = DAY
# A site that has come back may hold a low, so the wait between tries stays short.
_LONGEST_BACK_OFF_S = 120.0
_CHECK_EVERY_S = 10.0


class Followers:
    def __init__(self, daemon: "Daemon") -> None:
        self.daemon, self.intake = daemon, Intake(daemon)
        labels = "site", "collection"
        self.up = daemon.metrics.gauge("nightscout_up", "1 if the last poll worked.", *labels)
        self.failures = daemon.metrics.counter(
            "nightscout_failures", "Polls that failed.", *labels, "reason"
        )
        self._followers = []
        for number, settings in enumerate(daemon.settings.nightscout, 1):
            try:
                site = Site(settings)
            except InputError as error:
                raise InputError(f"nightscout site {number} in the settings: {error}") from None
            for collection in get_args(Collection):
                self._followers.append(_Follower(self, number, settings, site, collection))

    def status(self) -> list[dict[str, Any]]:
        """Each collection of each site as JSON. It holds no address and no secret."""
        return [follower.status() for follower in self._followers if follower.is_ours]

    def forget(self, patient: str) -> None:
        """Stop following an erased patient's sites, which would bring them back."""
        for follower in [one for one in self._followers if one.patient == patient]:
            self._followers.remove(follower)
            follower.stop()

    async def run(self) -> None:
        # With no limit on connections, a site that hangs cannot use up those of the others.
        connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=cookies) as session:
            for follower in self._followers:
                self.daemon.spawn(follower.run(session), f"following {follower.name}")
            await self.intake.run()


class _Follower:
    """The log and the metrics know a site by its place in the settings."""

    def __init__(
        self,
        parent: Followers,
        number: int,
        settings: NightscoutSite,
        site: Site,
        collection: Collection,
    ) -> None:
        self.name = f"the {collection} of Nightscout site {number}"
        self._parent, self._storage, self._site = parent, parent.daemon.storage, site
        self._collection: Collection = collection
        self._labels = str(number), collection
        self.patient, self._url = settings.patient, f"{settings.api_url}/{collection}"
        # Enough to tell one patient's sites apart, and too little to confirm a guess at one.
        self._source = nightscout.source(self._url)[:4]
        self._every_s = parse_duration(settings.every) / SECOND
        self._look_back_ns = parse_duration(settings.look_back)
        self._seen: dict[str, tuple[int, int]] = {}  # by id, the time and a hash of the content
        self._failures, self._complaint = 0, ""
        self._read_ns: int | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def is_ours(self) -> bool:
        """In a cluster, a site is followed by the worker that has its patient."""
        return self._parent.daemon.share.owns(self.patient)

    def status(self) -> dict[str, Any]:
        return {
            "patient": self.patient,
            "collection": self._collection,
            "last_read": self._read_ns and format_time(self._read_ns),
            "error": self._complaint or None,
        }

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def run(self, session: aiohttp.ClientSession) -> None:
        self._task = asyncio.current_task()
        while True:
            if self.is_ours:
                self._parent.up.labels(*self._labels).set(0)
                try:
                    with suppress(DBAPIError):
                        await self._follow(session)
                finally:
                    self._parent.up.remove(*self._labels)
            await asyncio.sleep(1)

    async def _follow(self, session: aiohttp.ClientSession) -> None:
        patient, url = self.patient, self._url
        saved_ns = await self._storage.read(lambda c: nightscout.cursor(c, patient, url))
        # The cursor is the newest document at the last sweep. So the next sweep covers all of a
        # gap that an uploader has filled since, however long.
        polled_ns = cursor_ns = saved_ns or time.time_ns()
        if self._collection == "treatments":
            await self._recall(cursor_ns - self._look_back_ns)
        polls = itertools.count()
        while self.is_ours:
            try:
                # What is recent goes first. The rest then enters as backfill, and notifies less.
                recent_ns, now_ns = polled_ns - min(_RECENT_NS, self._look_back_ns), time.time_ns()
                await self._poll(session, recent_ns)
                polled_ns = now_ns
                if next(polls) % _SWEEP_EVERY == 0:
                    start_ns = cursor_ns - self._look_back_ns
                    await self._poll(session, start_ns)
                    self._seen = {k: v for k, v in self._seen.items() if v[0] >= start_ns}
                    times_ns = (time_ns for time_ns, _ in self._seen.values() if time_ns <= now_ns)
                    cursor_ns = max([cursor_ns, *times_ns])
                    save = partial(
                        nightscout.save_cursor, patient=patient, url=url, time_ns=cursor_ns
                    )
                    await self._storage.write(save)
            except SiteError as error:
                self._note(error)
            except UNAVAILABLE:
                self._note(SiteError("store", "what it gives cannot be stored now"))
            else:
                self._read_ns = time.time_ns()
                self._note(None)
            await self._wait()

    async def _recall(self, start_ns: int) -> None:
        """A site has no list of deletions, so what it gave before shows those made meanwhile."""
        stored = await self._storage.read(
            partial(nightscout.between, patient=self.patient, start_ns=start_ns, end_ns=FOREVER)
        )
        self._seen = {
            id_: (item_time_ns(document) or time_ns, 0)
            for id_, time_ns, document in stored
            if document.get("source") == self._source
        }

    async def _poll(self, session: aiohttp.ClientSession, start_ns: int) -> None:
        """Commit what has changed since a time, oldest first."""
        now_ns = time.time_ns()
        start_ns = max(min(start_ns, now_ns - HOUR), now_ns - LONGEST_LOOK_BACK_NS)
        for from_ns in range(start_ns, now_ns + _AHEAD_NS, _WINDOW_NS):
            span_ns = from_ns, min(from_ns + _WINDOW_NS, now_ns + _AHEAD_NS)
            await self._take(session, *span_ns)

    async def _take(self, session: aiohttp.ClientSession, start_ns: int, end_ns: int) -> None:
        read = partial(self._site.read, session, self._collection)
        found = await read(start_ns, end_ns)
        gone = self._missing(found, start_ns, end_ns)
        if gone and self._collection == "treatments":
            # One answer must not take insulin out of the record. A dose may also have been moved,
            # or have an offset in its time, which the site compares as text.
            around_ns = start_ns - DAY, end_ns + DAY
            again = await read(*around_ns)
            found |= again
            # A site that has lost its data, or a wrong one, answers with nothing at all.
            is_wiped = not again and len(self._missing(again, *around_ns)) > 1
            gone = [] if is_wiped else self._missing(found, start_ns, end_ns)

        def mark() -> dict[str, tuple[int, int]]:
            return {
                id_: (item_time_ns(document) or start_ns, hash(msgspec.json.encode(document)))
                for id_, document in found.items()
            }

        marks, intake = await asyncio.to_thread(mark), self._parent.intake
        changed = [found[id_] for id_, own in marks.items() if self._seen.get(id_) != own]
        if self._collection == "entries":
            if changed:
                await intake.add_entries(self.patient, changed)
        elif changed or gone:
            kept = map(partial(documents.treatment, now_ns=start_ns, source=self._source), changed)
            given = await asyncio.to_thread(lambda: [one for one in kept if one])
            await intake.change_treatments(self.patient, given, gone)
        self._seen |= marks
        for id_ in gone:
            del self._seen[id_]

    def _missing(self, found: dict[str, Document], start_ns: int, end_ns: int) -> list[str]:
        # The bounds of a query are rounded to the second.
        return [
            id_
            for id_, (time_ns, _) in self._seen.items()
            if start_ns < time_ns < end_ns - SECOND and id_ not in found
        ]

    def _note(self, error: SiteError | None) -> None:
        self._parent.up.labels(*self._labels).set(error is None)
        self._failures = self._failures + 1 if error else 0
        if error:
            self._parent.failures.labels(*self._labels, error.reason).inc()
            if str(error) != self._complaint:
                log.warning("cannot follow %s: %s", self.name, error)
        elif self._complaint:
            log.info("following %s again", self.name)
        self._complaint = str(error or "")

    async def _wait(self) -> None:
        backed_off_s = min(self._every_s * 2 ** min(self._failures, 12), _LONGEST_BACK_OFF_S)
        left_s = max(self._every_s, backed_off_s)
        while left_s > 0 and self.is_ours:
            if self._collection == "entries":
                self._check_heard()
            await asyncio.sleep(min(left_s, _CHECK_EVERY_S))
            left_s -= _CHECK_EVERY_S

    def _check_heard(self) -> None:
        """SignalStale watches only a patient who has been heard, so it would miss this one."""
        ward = self._parent.daemon.ward
        assert ward
        pipeline = ward.pipeline
        if self.patient not in pipeline.slots or "glucose" not in pipeline.newest_ns(self.patient):
            ward.impair(f"getting any glucose from Nightscout site {self._labels[0]}")
