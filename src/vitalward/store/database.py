"""Opening the database, and its transactions."""

import pkgutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Table, create_engine, event, inspect, select
from sqlalchemy.dialects.sqlite import Insert, insert
from sqlalchemy.exc import DatabaseError

from vitalward.errors import InputError
from vitalward.store import schema

FILE_NAME = "vitalward.sqlite3"

_PRAGMAS = (
    "page_size = 16384",  # most rows are blobs of tens of kilobytes
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit survives a power cut, so an acknowledgement does too
    "wal_autocheckpoint = 500",  # 8 MB: short enough not to hold up an alert
    "journal_size_limit = 33554432",
    "secure_delete = FAST",
)


class Database:
    """The store in a data directory. Only with `create` is a missing one made."""

    def __init__(self, data_dir: Path, *, create: bool = False) -> None:
        path = data_dir / FILE_NAME
        try:
            if not path.exists():
                if not create:
                    raise InputError(f"{data_dir}: holds no store; name the daemon's --data-dir")
                data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600)
            self._engine = create_engine(
                URL.create("sqlite", database=str(path)),
                connect_args={"timeout": 10, "isolation_level": None},
                max_overflow=-1,  # a slow reader must never make the writer wait for a connection
                hide_parameters=True,  # errors are logged, and parameters name patients
            )
            event.listen(self._engine, "connect", _configure)
            version = self._version()
        except (OSError, DatabaseError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.orig
            raise InputError(f"{path}: {cause}; check --data-dir and its permissions") from None
        if version != schema.FORMAT_VERSION:
            self.close()
            raise InputError(
                f"{path}: has format {version}, and this release reads format "
                f"{schema.FORMAT_VERSION}; upgrade vitalward"
            )

    def _version(self) -> int:
        with self.read() as connection:
            if inspect(connection).has_table(schema.store_format.name):
                version: int = connection.execute(select(schema.store_format)).scalar_one()
                return version
        with self.write() as connection:
            for module in pkgutil.iter_modules([str(Path(__file__).parent)], "vitalward.store."):
                import_module(module.name)
            schema.metadata.create_all(connection)
            upsert(connection, schema.store_format, [{"version": schema.FORMAT_VERSION}])
        return schema.FORMAT_VERSION

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view, which never blocks the writer."""
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All or nothing, and on disk when the block ends."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def append(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(_append(table), rows)


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add whole rows, replacing any with the same key."""
    if rows:
        connection.execute(_upsert(table), rows)


@cache
def _append(table: Table) -> Insert:
    return insert(table)


@cache
def _upsert(table: Table) -> Insert:
    statement = insert(table)
    return statement.on_conflict_do_update(list(table.primary_key), set_=dict(statement.excluded))
