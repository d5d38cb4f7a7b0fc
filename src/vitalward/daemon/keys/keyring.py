"""The keys that frames are opened with, kept in step with the store."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.storage import Storage
from vitalward.errors import InputError
from vitalward.security.key_file import KeyFile
from vitalward.security.sealing import Opener
from vitalward.store import keys
from vitalward.store.keys import StoredKey

log = logging.getLogger(__name__)

FOLLOW_EVERY_S = 0.5
RETIRE_EVERY_S = 10.0
# Each second a few keys take their turn to have their replay records saved, all within a minute.
SAVE_ALL_WITHIN_S = 60
LEAST_SAVED_A_SECOND = 16


class Keyring:
    """`key_file` is None if it is lost. The devices whose keys need it are then `locked`.

    Sensors keep what is not acknowledged, but would lose what was refused. So the monitoring goes
    on only if the transport `can_turn_away` those devices, which an external broker cannot.
    """

    def __init__(self, storage: Storage, path: Path | None, *, can_turn_away: bool = False) -> None:
        self.locked: set[str] = set()
        self.opener = Opener()
        self.key_file: KeyFile | None = None
        self._storage = storage
        self._revision, self._save_s = 0, 0.0
        self._saved: dict[bytes, int] = {}  # the hash of each live key's stored record
        self._turns: deque[bytes] = deque()
        with storage.database.write() as connection:
            try:
                self.key_file = keys.adopt_key_file(connection, storage.data_dir, path)
            except InputError as error:
                problem = f"{error}. If it is lost for good, run `vitalward key reset`"
                if keys.live(connection) and not can_turn_away:
                    raise InputError(problem) from None
                log.error("nothing can be unsealed, paired or audited: %s", problem)
            changes = keys.changed(connection, 0)
        self._apply(changes)

    async def run(self) -> None:
        retire_s = 0.0
        while True:
            await asyncio.sleep(FOLLOW_EVERY_S)
            with suppress(DBAPIError):  # the ward reports a failing store
                if self._saved and time.monotonic() > retire_s:
                    retire_s, now_ns = time.monotonic() + RETIRE_EVERY_S, time.time_ns()
                    if await self._storage.read(partial(keys.replaced, now_ns=now_ns)):
                        await self._storage.write(partial(keys.retire_replaced, now_ns=now_ns))
                await self.follow()

    async def follow(self) -> None:
        """Apply every change that is committed now."""
        self._apply(await self._storage.read(partial(keys.changed, revision=self._revision)))

    def reread_records(self, has_moved: Callable[[str], bool]) -> None:
        """Of the patients whom a worker has just taken over or given up."""
        with self._storage.database.read() as connection:
            changes = keys.changed(connection, 0)
        self._apply(changes)
        for stored, record in changes:
            if stored.id in self._saved and has_moved(stored.patient) and self.key_file:
                self.opener.remove(stored.id)
                self.opener.add(stored.unlock(self.key_file), record)
                self._saved[stored.id] = hash(record)

    def records_due(self, clock_s: float, *, everything: bool = False) -> dict[bytes, bytes]:
        """Replay records to commit with or after every frame opened so far."""
        if clock_s < self._save_s and not everything:
            return {}
        self._save_s, waiting = clock_s + 1, len(self._turns)
        share = max(waiting // SAVE_ALL_WITHIN_S + 1, LEAST_SAVED_A_SECOND)
        records = {}
        for _ in range(waiting if everything else min(share, waiting)):
            if (key_id := self._turns.popleft()) in self._saved:
                self._turns.append(key_id)
                record = self.opener.save(key_id)
                if self.opener.is_used(key_id) and hash(record) != self._saved[key_id]:
                    records[key_id], self._saved[key_id] = record, hash(record)
        return records

    def _apply(self, changes: Sequence[tuple[StoredKey, bytes]]) -> None:
        """Two reads can overlap, so a change that is older than the last is passed over."""
        applied = self._revision
        for stored, record in changes:
            if stored.revision <= applied:
                continue
            self._revision = stored.revision
            self._saved.pop(stored.id, None)
            if stored.state == "retired":
                self.opener.remove(stored.id)
            elif stored.state == "revoked":
                self.opener.revoke(stored.id, stored.grant)
            elif self.key_file:
                self.opener.add(stored.unlock(self.key_file), record)
                self._saved[stored.id] = hash(record)
                self._turns.append(stored.id)
            else:
                self.locked.add(stored.device)
                self.opener.revoke(stored.id, stored.grant)  # its signals stay closed
