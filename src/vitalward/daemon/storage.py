"""The database as the event loop uses it, and the disk under it."""

import asyncio
import fcntl
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.errors import InputError
from vitalward.store.database import Database

Result = TypeVar("Result")

# A batch takes the turn late, and so can deadlock with a writer that had it from the start.
_DEADLOCK = "40P01"


class Storage:
    """Owns a data directory. Writes queue for one thread, so a commit never stalls the sockets."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.database = Database(data_dir, create=True)
        self._lock = (data_dir / "daemon.lock").open("w")
        self._writer = ThreadPoolExecutor(1, "write")
        self._readers = ThreadPoolExecutor(4, "read")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(
                f"{data_dir}: another daemon is using it; stop that one, or give another --data-dir"
            ) from None

    async def write(
        self, change: Callable[[Connection], Result], *, in_turn: bool = True
    ) -> Result:
        """See `Database.write` for `in_turn`."""

        def transact() -> Result:
            while True:
                try:
                    with self.database.write(in_turn=in_turn) as connection:
                        return change(connection)
                except DBAPIError as error:
                    if getattr(error.orig, "sqlstate", None) != _DEADLOCK:
                        raise

        return await asyncio.get_running_loop().run_in_executor(self._writer, transact)

    async def read_if_ours(self, query: Callable[[Connection], Result]) -> Result:
        """For what is then sent out. It fails, as a write does, once our locks are lost."""
        return await (
            self.write(query, in_turn=False) if self.database.server else self.read(query)
        )

    async def cut_off(self) -> None:
        """Give up our locks, and with them every later write."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self.database.cut_off)

    async def is_fenced(self) -> bool:
        """Whether our locks are lost although PostgreSQL answers."""
        server = self.database.server
        return bool(server and self.database.is_cut_off and await asyncio.to_thread(server.is_up))

    async def read(self, query: Callable[[Connection], Result]) -> Result:
        def look() -> Result:
            with self.database.read() as connection:
                return query(connection)

        return await asyncio.get_running_loop().run_in_executor(self._readers, look)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.data_dir).free

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown(cancel_futures=True)
        self.database.close()
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
