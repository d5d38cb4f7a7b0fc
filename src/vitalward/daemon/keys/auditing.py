"""Extends the audit chain beside the monitoring, so that a batch only notes what it did."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.storage import Storage
from vitalward.security.audit import AuditChain
from vitalward.security.key_file import KeyFile
from vitalward.store import audit

EVERY_S = 1.0
# Leaves the writer to the batches between two parts of a backlog.
BACKLOG_PAUSE_S = 0.05


class Auditing:
    def __init__(self, storage: Storage, key_file: KeyFile) -> None:
        self._storage, self._chain = storage, AuditChain(key_file)

    async def run(self, until_leading: Callable[[], Awaitable[None]]) -> None:
        await until_leading()
        while True:
            await self.catch_up()
            await asyncio.sleep(EVERY_S)

    async def catch_up(self) -> None:
        with suppress(DBAPIError):  # the ward reports a failing store
            while await self._storage.read(audit.is_behind):
                await self._storage.write(lambda c: audit.extend(c, self._chain, time.time_ns()))
                await asyncio.sleep(BACKLOG_PAUSE_S)
