"""Copying a whole store into another, from and to SQLite or PostgreSQL."""

from pathlib import Path

from sqlalchemy import Connection, LargeBinary, Table, select, text

from vitalward.errors import InputError
from vitalward.store import schema
from vitalward.store.database import FILE_NAME, Database, address_in, append, point
from vitalward.store.operations.files import without_daemon

MOVED_NAME = f"moved-{FILE_NAME}"

_BLOBS_AT_ONCE, _ROWS_AT_ONCE = 100, 5_000
_SEQUENCE = "pg_get_serial_sequence(:table, :column)"


def copy(source: Database, target: Database) -> int:
    """One moment of `source` into an empty store, all or nothing. Returns how many rows."""
    copied, count = (
        [table for table in schema.metadata.sorted_tables if table is not schema.store_format],
        0,
    )
    with source.read() as old, target.write() as new:
        if any(new.execute(select(table).limit(1)).first() for table in copied):
            raise InputError(f"{target}: holds a store already; give an empty database")
        for table in copied:
            has_blobs = any(isinstance(column.type, LargeBinary) for column in table.c)
            query = select(table).execution_options(
                yield_per=_BLOBS_AT_ONCE if has_blobs else _ROWS_AT_ONCE
            )
            for rows in old.execute(query).partitions():
                append(new, table, [row._asdict() for row in rows])
                count += len(rows)
            _carry_serial(old, new, table)
    return count


def _carry_serial(old: Connection, new: Connection, table: Table) -> None:
    """Ids go on from where they were. Whoever follows them would miss one that came again."""
    if (column := table.autoincrement_column) is None:
        return
    names = {"table": table.name, "column": column.name}
    counter = (
        "SELECT seq FROM sqlite_sequence WHERE name = :table"
        if old.dialect.name == "sqlite"
        else f"SELECT pg_sequence_last_value({_SEQUENCE}::regclass)"
    )
    highest = select(column).order_by(column.desc()).limit(1)
    if not (last := max(old.scalar(text(counter), names) or 0, old.scalar(highest) or 0)):
        return
    names |= {"last": last}  # type: ignore[dict-item]
    if new.dialect.name != "sqlite":
        new.execute(text(f"SELECT setval({_SEQUENCE}, :last)"), names)
    elif table.dialect_options["sqlite"]["autoincrement"]:
        new.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), names)
        new.execute(text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), names)


def move(data_dir: Path, url: str) -> int:
    """Put a data directory's SQLite store in PostgreSQL. The old file stays, as MOVED_NAME."""
    if address_in(data_dir):
        raise InputError(f"{data_dir}: its store is in PostgreSQL already")
    with Database(data_dir) as source, without_daemon(data_dir):
        with Database(data_dir, create=True, url=url) as target:
            count = copy(source, target)
        point(data_dir, url, moved=True)
    for file in data_dir.glob(f"{FILE_NAME}*"):  # with its journal, if a reader has that open
        file.rename(data_dir / file.name.replace(FILE_NAME, MOVED_NAME))
    return count
