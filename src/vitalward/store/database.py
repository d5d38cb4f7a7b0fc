"""Opening the database, SQLite or PostgreSQL, and its transactions.

Writers take turns, so a transaction may read and then write, and ids rise in the order of commits.
SQLite has only one writer. On PostgreSQL the turn is an advisory lock.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import URL, Connection, Engine, Insert, Table, create_engine, event, inspect, select
from sqlalchemy.exc import DBAPIError, OperationalError

from vitalward.errors import InputError
from vitalward.settings.secrets import read_secret
from vitalward.store import schema

if TYPE_CHECKING:
    from vitalward.store.postgres import Server

FILE_NAME = "vitalward.sqlite3"
# A data directory whose store is in PostgreSQL holds its address in this file.
ADDRESS_FILE_NAME = "database.url"

_PRAGMAS = (
    "page_size = 16384",  # most rows are blobs of tens of kilobytes
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit survives a power cut, so an acknowledgement does too
    "wal_autocheckpoint = 500",  # 8 MB: short enough not to hold up an alert
    "journal_size_limit = 33554432",
    "secure_delete = FAST",
)
# The first half of our advisory locks' keys starts here. It spells "vw".
LOCKS = 0x7677_0000


class Away(InputError):
    """PostgreSQL does not answer, which waiting may mend."""


class Database:
    """The store of a data directory, or the one at `url`. Only with `create` is a new one made.

    `server` is None for SQLite. As text, it says where the store is, without any password.
    """

    def __init__(self, data_dir: Path, *, create: bool = False, url: str | None = None) -> None:
        self._path = data_dir / FILE_NAME
        self._pinned: Connection | None = None
        self._pin_in_use = threading.Lock()
        self.server: Server | None = None
        try:
            if url := url or address_in(data_dir):
                self.server = server_at(url)
            self._engine = self.server.engine() if self.server else self._sqlite(create)
        except OSError as error:
            raise InputError(
                f"{self}: {error.strerror}; check --data-dir and its permissions"
            ) from None
        try:
            self._check_version(create or not self.server)
        except InputError:
            self.close()
            raise

    def __str__(self) -> str:
        return str(self.server or self._path)

    def _sqlite(self, create: bool) -> Engine:
        path = self._path
        if not path.exists():
            if not create:
                raise InputError(f"{path.parent}: holds no store; name the daemon's --data-dir")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 10, "isolation_level": None},
            max_overflow=-1,  # a slow reader must never make the writer wait for a connection
            hide_parameters=True,  # errors are logged, and parameters name patients
        )
        event.listen(engine, "connect", _configure)
        return engine

    def _check_version(self, create: bool) -> None:
        was_up = not self.server or self.server.is_up()
        try:
            version = self._version(create)
        except DBAPIError as error:
            if self.server and not (was_up and self.server.is_up()):
                raise Away(f"{self}: does not answer; start it, or check its address") from None
            mend = "its address and login" if self.server else "--data-dir and its permissions"
            raise InputError(f"{self}: {cause(error)}; check {mend}") from None
        if version != schema.FORMAT_VERSION:
            raise InputError(
                f"{self}: has format {version}, and this release reads format "
                f"{schema.FORMAT_VERSION}; upgrade vitalward"
            )

    def _version(self, create: bool) -> int:
        with self.read() as connection:
            if inspect(connection).has_table(schema.store_format.name):
                version: int = connection.execute(select(schema.store_format)).scalar_one()
                return version
        if not create:
            raise InputError(f"{self}: holds no store; `vitalward run` makes it")
        with self.write() as connection:
            schema.metadata.create_all(connection)
            upsert(connection, schema.store_format, [{"version": schema.FORMAT_VERSION}])
        return schema.FORMAT_VERSION

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view, which never blocks the writer."""
        with self._engine.connect() as connection:
            if self.server:
                connection.execution_options(isolation_level="REPEATABLE READ")
            else:
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self, *, in_turn: bool = True) -> Iterator[Connection]:
        """All or nothing, and on disk when the block ends.

        Not `in_turn`, it runs beside other writers, and must `take_turn` before it touches rows
        that they may.
        """
        with self._writer() as connection, connection.begin():
            if not self.server:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif in_turn:
                take_turn(connection)
            yield connection

    def pin(self) -> None:
        """Make every write from now on through one connection, which is never replaced.

        PostgreSQL's locks last as long as the connection that took them. So a process that has
        lost its locks cannot write, whatever it believes: that is the whole of the fencing.
        """
        self._pinned = self._engine.connect()

    @property
    def is_cut_off(self) -> bool:
        """Whether the pinned connection is known to have ended."""
        return self._pinned is not None and self._pinned.invalidated

    def cut_off(self) -> None:
        """End the pinned connection, and with it the locks."""
        with self._pin_in_use:
            if self._pinned is not None:
                self._pinned.invalidate()

    @contextmanager
    def _writer(self) -> Iterator[Connection]:
        if self._pinned is None:
            with self._engine.connect() as connection:
                yield connection
            return
        with self._pin_in_use:
            if self.is_cut_off:
                raise OperationalError(None, None, ConnectionError("the database is away"))
            yield self._pinned

    def close(self) -> None:
        self.cut_off()
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def server_at(url: str) -> "Server":
    from vitalward.store.postgres import Server  # psycopg is optional, and slow to import

    return Server(url)


def address_in(data_dir: Path) -> str | None:
    """The address of a data directory's PostgreSQL store, if it has one."""
    path = data_dir / ADDRESS_FILE_NAME
    return read_secret(path, str(path)) if path.exists() else None


def point(data_dir: Path, url: str, *, moved: bool = False) -> None:
    """Make a PostgreSQL store the data directory's. Unless it was `moved`, none may be there."""
    server_at(url)
    try:
        if (old := address_in(data_dir)) == url.strip():
            return
        if not (moved or old) and (data_dir / FILE_NAME).exists():
            raise InputError(
                f"{data_dir}: holds a SQLite store, which `database` would hide: move it to "
                "PostgreSQL with `vitalward move`, or give another --data-dir"
            )
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = data_dir / f"{ADDRESS_FILE_NAME}.new"
        draft.touch(mode=0o600)
        with draft.open("w") as stream:
            stream.write(f"{url.strip()}\n")
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(data_dir / ADDRESS_FILE_NAME)
    except OSError as error:
        raise InputError(f"{data_dir}: {error.strerror}; check its permissions") from None


def cause(error: DBAPIError) -> str:
    """Without PostgreSQL's further lines, which can quote a row."""
    return str(error.orig).partition("\n")[0]


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def take_turn(connection: Connection) -> None:
    """Wait until no other writer has the turn, and keep it until this transaction ends."""
    if connection.dialect.name == "postgresql":
        transaction = connection.get_transaction()
        if connection.info.get("has_turn") is not transaction:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({LOCKS}, 0)")
            connection.info["has_turn"] = transaction


def append(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(_append(table), rows)


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add whole rows, replacing any with the same key."""
    if rows:
        connection.execute(_upsert(table, connection.dialect.name), rows)


@cache
def _append(table: Table) -> Insert:
    return table.insert().inline()


@cache
def _upsert(table: Table, dialect: str) -> Any:
    statement = import_module(f"sqlalchemy.dialects.{dialect}").insert(table).inline()
    return statement.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=dict(statement.excluded)
    )
