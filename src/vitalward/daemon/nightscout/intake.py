"""Entries and treatments on their way into the ward, from an upload or a poll.

Every method returns once the change is committed, and raises one of UNAVAILABLE if it is not.
Calling it again with the same documents is always safe. What is for a signal with a key is dropped,
and `MustBeSealed` is raised once the rest is committed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.future import TOLERANCE_NS
from vitalward.daemon.nightscout.site import SiteError
from vitalward.daemon.ward import Ward
from vitalward.errors import InputError
from vitalward.security.sealing import SealRefusal
from vitalward.signals.frames import Frame
from vitalward.signals.recordings.nightscout import nightscout_readings
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.wire import Refusal
from vitalward.store import nightscout
from vitalward.store.nightscout import AT_ONCE, Document, Treatment

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

UNAVAILABLE = ConnectionError, TimeoutError, Refusal, DBAPIError

# A backlog enters in pieces, so that other patients' alerts get their turn.
_READINGS_AT_ONCE = 1_000
# Apps give up after a minute, and should hear why first.
_COMMIT_PATIENCE_S = 30.0
_DUE_EVERY_S = 5.0


class MustBeSealed(SiteError, InputError):
    """No retry will help: an uploader hears it as its own fault, and a follower as its site's."""

    def __init__(self, signals: Collection[str]) -> None:
        super().__init__(
            "sealed",
            f"{', '.join(sorted(signals))} has a key, so it is taken only sealed: send it from the "
            "paired device, or have the operator run `vitalward key forget`",
        )


async def _submit(ward: Ward, frames: Sequence[Frame]) -> set[str]:
    """Returns the signals that a key refused, which must not hold up the others."""
    try:
        await asyncio.wait_for(ward.submit(frames), _COMMIT_PATIENCE_S)
    except SealRefusal:
        keyed = {f.signal for f in frames if ward.keyring.opener.is_keyed(f.patient, f.signal)}
        rest = [frame for frame in frames if frame.signal not in keyed]
        return keyed | await _submit(ward, rest) if rest else keyed
    return set()


class Intake:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.skipped = daemon.metrics.counter(
            "nightscout_skipped", "Entries and treatments that were not used.", "reason"
        )
        self._amended = daemon.metrics.counter(
            "nightscout_doses_amended", "Doses changed or deleted after they were recorded."
        )

    @property
    def ward(self) -> Ward:
        """The ward, while it takes uploads. A broker that is away does not stop these."""
        ward = self._daemon.ward
        if ward is None or (ward.problem and self._daemon.transport.connected):
            raise ConnectionError(self._daemon.problem)
        return ward

    async def add_entries(self, patient: str, entries: Sequence[Document]) -> None:
        ward, notes, keyed = self.ward, Notes(), set[str]()
        for frame in await asyncio.to_thread(nightscout_readings, entries, patient, notes):
            for first in range(0, len(frame.values), _READINGS_AT_ONCE):
                piece = frame.cut(first, first + _READINGS_AT_ONCE)
                keyed |= await _submit(ward, [piece])
        for note, count in notes.counts.items():
            if "skipped" in note or "impossible" in note:
                self.skipped.labels(note).inc(count)
        if keyed:
            raise MustBeSealed(keyed)

    async def change_treatments(
        self, patient: str, given: Sequence[Treatment] = (), deleted: Sequence[str] = ()
    ) -> int:
        """Add, edit and delete treatments. Returns how many were there to delete."""
        ward, write, count, keyed = self.ward, self._daemon.storage.write, 0, set[str]()
        async with self._locks[patient]:
            for first in range(0, len(deleted), AT_ONCE):
                ids = deleted[first : first + AT_ONCE]
                count += await write(partial(nightscout.delete, patient=patient, ids=ids))
            for first in range(0, len(given), AT_ONCE):
                some = given[first : first + AT_ONCE]
                await write(partial(nightscout.put, patient=patient, given=some))
            settle = partial(
                nightscout.settle,
                patient=patient,
                until_ns=time.time_ns() + TOLERANCE_NS,
                is_keyed=partial(ward.keyring.opener.is_keyed, patient),
            )
            while due := await write(partial(settle, tail=ward.journal.tail(patient))):
                if due.amended:
                    self._amended.inc(due.amended)
                    ward.history.note(patient, time.monotonic())
                if due.frames:
                    keyed |= await _submit(ward, due.frames)
                await write(partial(nightscout.settled, patient=patient, ids=due.ids))
        if keyed:
            raise MustBeSealed(keyed)
        return count

    async def run(self) -> None:
        """Record a meal that was entered ahead when its time comes, and what a crash cut short."""
        while True:
            await asyncio.sleep(_DUE_EVERY_S)
            waiting: Sequence[str] = ()
            with suppress(DBAPIError):
                query = partial(nightscout.patients_waiting, until_ns=time.time_ns())
                waiting = await self._daemon.storage.read(query)
            for patient in filter(self._daemon.share.owns, waiting):
                with suppress(MustBeSealed, *UNAVAILABLE):
                    await self.change_treatments(patient)
