"""A daemon's hold on a PostgreSQL store: one connection, with all its locks and all its writes.

Once that connection has ended, nothing in memory can be trusted, and the daemon starts over.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.storage import Storage
from vitalward.errors import InputError
from vitalward.store import locks

RENEW_EVERY_S = 0.5
# The name of a daemon that is not a worker.
ALONE = "alone"


class Lease:
    """Entering takes a name that no other daemon has. `when_lost` are called once it is gone."""

    def __init__(self, storage: Storage, name: str, lease_s: float) -> None:
        self.when_lost: list[Callable[[], None]] = []
        self._storage, self._name, self._lease_s = storage, name, lease_s

    async def __aenter__(self) -> Self:
        storage = self._storage
        storage.database.pin()
        # A predecessor whose machine has died keeps the name until it has been silent for a lease.
        deadline_s = time.monotonic() + self._lease_s + 2 * RENEW_EVERY_S
        while not await storage.write(partial(locks.take_name, name=self._name), in_turn=False):
            is_late = time.monotonic() > deadline_s
            if not await storage.read(partial(locks.evict, lease_s=self._lease_s)) and is_late:
                raise InputError(f"{storage.database}: {self._rival()}")
            await asyncio.sleep(RENEW_EVERY_S)
        self._task = asyncio.create_task(self._keep(), name="the lease")
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._task.cancel()

    def _rival(self) -> str:
        if self._name == ALONE:
            return "another daemon is using it; stop that one, or make both workers of a cluster"
        return f"another worker is at {self._name}; give each its own `cluster.advertise`"

    async def renew(self) -> bool:
        """Whether the locks were still held after this was called."""
        try:
            await self._storage.write(locks.show_life, in_turn=False)
        except DBAPIError:
            return False
        return True

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew it from a thread, around work that is known to hold the loop for long."""
        done = threading.Event()

        def keep() -> None:
            with suppress(DBAPIError):
                while not done.wait(RENEW_EVERY_S):
                    with self._storage.database.write(in_turn=False) as connection:
                        locks.show_life(connection)

        threading.Thread(target=keep, name="lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    async def _keep(self) -> None:
        """It runs on the event loop, so a daemon whose loop is stuck loses its locks."""
        while await self.renew():  # noqa: ASYNC110
            await asyncio.sleep(RENEW_EVERY_S)
        for call in self.when_lost:
            call()
        await self._storage.cut_off()
