"""The store as it lies on disk: who has it open, how large it is, and rewriting it."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from vitalward.errors import InputError
from vitalward.store import locks, schema
from vitalward.store.database import Database

MB = 2**20
# Twice the default reserve, at which a daemon stops monitoring.
_SPARE_BYTES = 512 * MB
_PATIENCE_S = 60


class InUse(InputError):
    pass


@contextmanager
def without_daemon(data_dir: Path) -> Iterator[None]:
    """Hold the lock that a daemon takes on its data directory."""
    with (data_dir / "daemon.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"{data_dir}: a daemon is using it; stop that first") from None
        yield


def is_in_use(database: Database, data_dir: Path) -> bool:
    """Whether a daemon runs on the store, here or on another machine."""
    with database.read() as connection:
        if database.server and locks.roll(connection).running:
            return True
    try:
        with without_daemon(data_dir):
            return False
    except InUse:
        return True


def used_bytes(database: Database) -> int:
    """About what a copy takes."""
    query = (
        "SELECT pg_database_size(current_database())"
        if database.server
        else "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    with database.read() as connection:
        return int(connection.exec_driver_sql(query).scalar_one())


def require_room(folder: Path, size_bytes: int, *, beside_daemon: bool, then: str) -> None:
    """Filling a daemon's own disk would stop the monitoring."""
    free_bytes, needed = shutil.disk_usage(folder).free, size_bytes + beside_daemon * _SPARE_BYTES
    if free_bytes < needed:
        raise InputError(
            f"{folder}: has {free_bytes // MB} MB free, and this needs {needed // MB + 1} MB; "
            f"free some space, and run `vitalward {then}`"
        )


@contextmanager
def outside_transactions(database: Database) -> Iterator[Connection]:
    """For VACUUM."""
    with database.read() as connection:
        engine = connection.engine
    with engine.connect() as connection:
        if database.server:
            connection.execution_options(isolation_level="AUTOCOMMIT")
        yield connection


def compact(database: Database, data_dir: Path) -> None:
    """Write the store anew, so that no page holds what was deleted. Writers wait meanwhile."""
    if database.server:
        with outside_transactions(database) as connection:
            names = ", ".join(f'"{table.name}"' for table in schema.metadata.sorted_tables)
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {names}")
            connection.exec_driver_sql("VACUUM FULL pg_statistic")  # which holds ids too
        return
    is_shared = is_in_use(database, data_dir)
    require_room(data_dir, 2 * used_bytes(database), beside_daemon=is_shared, then="compact")
    with outside_transactions(database) as connection:
        # The copy holds patients' data, and /tmp may be small.
        folder = str(data_dir.resolve()).replace("'", "''")
        connection.exec_driver_sql(f"PRAGMA temp_store_directory = '{folder}'")
        try:
            connection.exec_driver_sql("VACUUM")
        finally:
            connection.exec_driver_sql("PRAGMA temp_store_directory = ''")
        _empty_journal(connection, database)


def _empty_journal(connection: Connection, database: Database) -> None:
    """Briefly each time, since a daemon cannot write while this waits for a reader."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 200")
    deadline_s = time.monotonic() + _PATIENCE_S
    while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
        if time.monotonic() > deadline_s:
            raise InputError(
                f"{database}: a long read, such as a backup or an export, keeps old pages in its "
                "journal; run `vitalward compact` once that has ended"
            )
        time.sleep(1)
