"""The database as the event loop uses it, and the disk under it."""

import asyncio
import fcntl
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection

from vitalward.errors import InputError
from vitalward.store.database import Database

Result = TypeVar("Result")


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

    async def write(self, change: Callable[[Connection], Result]) -> Result:
        def transact() -> Result:
            with self.database.write() as connection:
                return change(connection)

        return await asyncio.get_running_loop().run_in_executor(self._writer, transact)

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
