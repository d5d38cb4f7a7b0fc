"""A backup is a folder: one moment of the store as a SQLite file, the key file, and checksums."""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from sqlalchemy import Connection, delete, select, update

from vitalward.errors import InputError
from vitalward.security.key_file import write_whole
from vitalward.store import events, keys, schema
from vitalward.store.database import ADDRESS_FILE_NAME, FILE_NAME, Database, point
from vitalward.store.keys import DEFAULT_KEY_FILE
from vitalward.store.operations import files, revocations
from vitalward.store.operations.copying import copy
from vitalward.store.schema.access import key_files, sessions

# Not FILE_NAME, or a command given the backup as its data directory would write to it.
STORE = "store.sqlite3"
# As `sha256sum` writes and checks them. It is written last, so it also says that all is there.
SUMS = "SHA256SUMS"


def back_up(data_dir: Path, out: Path, *, with_key: bool) -> None:
    """Beside a running daemon, which it does not hold up."""
    if out.exists():
        raise InputError(f"{out}: exists already; name a new folder")
    with Database(data_dir) as database:
        with database.read() as connection:
            key = _read_key(connection, data_dir) if with_key else None
        out.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_shared, size = (
            out.parent.stat().st_dev == data_dir.stat().st_dev,
            files.used_bytes(database),
        )
        files.require_room(out.parent, size, beside_daemon=is_shared, then="backup")
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out.parent) as scratch:
            draft = Path(scratch, "backup")
            draft.mkdir(mode=0o700)
            _write_store(database, draft)
            if key:
                write_whole(draft / DEFAULT_KEY_FILE, key)
            sums = [f"{_checksum(file)}  {file.name}\n" for file in sorted(draft.iterdir())]
            write_whole(draft / SUMS, "".join(sums).encode())
            draft.rename(out)
    _sync(out.parent)


def _read_key(connection: Connection, data_dir: Path) -> bytes | None:
    """None if the daemon has never run."""
    if (row := connection.execute(select(key_files)).first()) is None:
        return None
    try:
        keys.open_key_file(connection, data_dir)
    except InputError as error:
        raise InputError(f"{error}. To back up the store alone, add --without-key") from None
    return Path(row.path or data_dir / DEFAULT_KEY_FILE).read_bytes()


def _write_store(database: Database, folder: Path) -> None:
    if database.server:
        with Database(folder, create=True) as target:
            copy(database, target)
        (folder / FILE_NAME).rename(folder / STORE)
    else:
        (folder / STORE).touch(mode=0o600)
        with files.outside_transactions(database) as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str((folder / STORE).resolve()),))
    _sync(folder / STORE)


def check(backup: Path) -> list[str]:
    """The names of a backup's files, each of which is as it was written."""
    try:
        listed = (backup / SUMS).read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{backup}: has no {SUMS}; give a folder from `vitalward backup`"
        ) from None
    sums = {name: digest for digest, name in re.findall(r"([0-9a-f]{64})\s+\*?(\S+)", listed)}
    names = [STORE, *[DEFAULT_KEY_FILE] * (backup / DEFAULT_KEY_FILE).exists()]
    for name in names:
        if sums.get(name) != _checksum(backup / name):
            raise InputError(f"{backup / name}: is damaged, going by {SUMS}; use another backup")
    return names


def restore(
    backup: Path,
    data_dir: Path,
    key_path: Path | None,
    url: str | None,
    who: str,
    now_ns: int,
    replaced: Path | None = None,
) -> revocations.Repeated | None:
    """Into a data directory that has no store. With `url`, the store goes to PostgreSQL.

    The key file is put at `key_path`, or else in the data directory. One that is there is kept.
    What has been revoked in the data directory `replaced` stays so.
    """
    has_key = DEFAULT_KEY_FILE in check(backup)
    if any(data_dir.glob(f"{FILE_NAME}*")) or (data_dir / ADDRESS_FILE_NAME).exists():
        raise InputError(f"{data_dir}: holds a store; move it aside, and name it with --replaced")
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    size = (backup / STORE).stat().st_size
    files.require_room(data_dir, size, beside_daemon=False, then="restore")
    with files.without_daemon(data_dir), tempfile.TemporaryDirectory(dir=data_dir) as scratch:
        draft = Path(scratch, FILE_NAME)
        draft.touch(mode=0o600)
        shutil.copyfile(backup / STORE, draft)
        with _opened(draft, backup) as database:
            with database.write() as connection:
                if not url and connection.scalar(select(schema.cluster.cluster.c.partitions)):
                    raise InputError(f"{backup}: is a cluster's; give its new database with --to")
                later = revocations.standing_in(replaced, connection) if replaced else None
                key = (backup / DEFAULT_KEY_FILE).read_bytes() if has_key else None
                _place_key(connection, key, data_dir, key_path)
                connection.execute(delete(sessions))  # some will have been logged out since
                events.note(connection, who, "store restored", "", now_ns)
                repeated = later and revocations.repeat(connection, later, who, now_ns)
            if url:
                with Database(data_dir, create=True, url=url) as target:
                    copy(database, target)
                point(data_dir, url)
                return repeated
        _sync(draft)
        draft.rename(data_dir / FILE_NAME)
    _sync(data_dir)
    return repeated


def _opened(draft: Path, backup: Path) -> Database:
    try:
        return Database(draft.parent)
    except InputError as error:
        raise InputError(str(error).replace(str(draft), str(backup / STORE))) from None


def _place_key(
    connection: Connection, key: bytes | None, data_dir: Path, path: Path | None
) -> None:
    if connection.execute(select(key_files)).first() is None:
        return
    connection.execute(update(key_files).values(path=path and str(path.resolve())))
    if key:
        write_whole(path or data_dir / DEFAULT_KEY_FILE, key, replace=False)
    elif not (path or (data_dir / DEFAULT_KEY_FILE).exists()):
        return  # it may be lost, and the patients' data must come back all the same
    keys.open_key_file(connection, data_dir)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
