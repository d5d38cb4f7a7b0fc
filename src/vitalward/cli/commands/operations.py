"""`vitalward backup`, `restore`, `move`, `erase`, `compact` and `warm-up`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.cli.acting import Note, operator
from vitalward.cli.options import DEFAULT_DATA_DIR, Config, DataDir
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.store.database import Database

app = typer.Typer()

_TO = typer.Option(
    metavar="URL",
    envvar="VITALWARD_TO",
    help="An empty database: postgresql://USER:PASSWORD@HOST:PORT/NAME.",
)
# A store this small is rewritten in a few seconds, for which a running daemon can wait.
_QUICK_BYTES = 128 * 2**20
_PATIENCE_S = 300


@contextmanager
def _explained(place: Path) -> Iterator[None]:
    from sqlalchemy.exc import DBAPIError

    from vitalward.store.database import cause

    try:
        yield
    except OSError as error:
        where = error.filename or place
        raise InputError(f"{where}: {error.strerror}; check it and its permissions") from None
    except DBAPIError as error:
        raise InputError(f"{place}: {cause(error)}; check the store and free space") from None


@app.command()
def backup(
    out: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.")],
    without_key: Annotated[
        bool, typer.Option("--without-key", help="Leave out the key file, to keep it apart.")
    ] = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Copy the store and its key file. The daemon may be running."""
    from vitalward.store.operations.backup import back_up

    with _explained(out):
        back_up(data_dir, out, with_key=not without_key)
    typer.echo(f"backed up to {out}. It holds patients' data, and is not encrypted.", err=True)


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="From `backup`.")],
    key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where the key file goes or is, as in the settings."),
    ] = None,
    replaced: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The old data directory, whose revocations are kept."),
    ] = None,
    to: Annotated[str | None, _TO] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Make a data directory from a backup. It never overwrites a store."""
    from vitalward.store.keys import DEFAULT_KEY_FILE
    from vitalward.store.operations import backup

    with _explained(data_dir):
        repeated = backup.restore(
            folder, data_dir, key_file, to, operator(), time.time_ns(), replaced
        )
    said = [f"restored to {data_dir}. Add or pair again the devices that came after the backup."]
    if repeated is None:
        said.append(
            "Every device, user and key revoked since the backup WORKS AGAIN, and erased patients "
            "are back. Before the daemon starts, repeat every revocation and erasure, or restore "
            "with --replaced."
        )
    else:
        said.append(f"Revoked again, as in {replaced}: {', '.join(repeated.revoked) or 'nothing'}.")
        if repeated.erased:
            names = " ".join(repeated.erased)
            said.append(f"Erased patients are back. Run: vitalward erase {names}")
    typer.echo("\n".join(said), err=True)
    if not (key_file or data_dir / DEFAULT_KEY_FILE).exists():
        typer.echo(f"It had no key file. If there is one, put it in {data_dir}.", err=True)


@app.command()
def move(to: Annotated[str, _TO], data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Move a stopped daemon's store from SQLite to PostgreSQL."""
    from vitalward.store.operations import copying

    with _explained(data_dir):
        count = copying.move(data_dir, to)
    typer.echo(
        f"moved {count:,} rows, and {data_dir} now leads to PostgreSQL. Once all is well delete "
        f"{data_dir / copying.MOVED_NAME}, which no erasure reaches.",
        err=True,
    )


@app.command()
def erase(
    patients: Annotated[list[str], typer.Argument(metavar="PATIENT...")],
    note: Note = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do it without asking.")] = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Remove all that is stored of patients, for good. The daemon may be running.

    Exits 1 if they are gone from the tables, but the files still need `compact`.
    """
    from vitalward.store.database import Database
    from vitalward.store.handling.actions import checked_note
    from vitalward.store.operations import copying, erasure, files

    with _explained(data_dir), Database(data_dir) as database:
        with database.read() as connection:
            erasure.check(connection, data_dir, patients, note := checked_note(note))
        if not yes:
            typer.confirm(f"Erase {', '.join(patients)} for good?", abort=True, err=True)
        _erase(database, data_dir, patients, note)
        if (moved := data_dir / copying.MOVED_NAME).exists():
            typer.echo(f"{moved} is from before the move, and is not erased: delete it.", err=True)
        if files.used_bytes(database) > _QUICK_BYTES and files.is_in_use(database, data_dir):
            typer.echo(
                "erased from the tables, but the store's files may hold fragments. Rewriting "
                "them would hold up the monitoring: stop the daemon and run `vitalward compact`.",
                err=True,
            )
            raise typer.Exit(1)
        files.compact(database, data_dir)
    typer.echo(
        "erased. That does not reach backups, or what was sent to other systems. New data would "
        "bring a patient back, so remove any login at a broker and any followed Nightscout site.",
        err=True,
    )


def _erase(database: "Database", data_dir: Path, patients: Sequence[str], note: str) -> None:
    from vitalward.store.operations import erasure, files

    for patient in patients:
        with database.write() as connection:
            erasure.shut_out(connection, patient, operator(), time.time_ns())
        has_more = True
        while has_more:
            began_s = time.monotonic()
            with database.write() as connection:
                has_more = erasure.delete_some(connection, patient)
            time.sleep(time.monotonic() - began_s)  # the daemon's turn
    with database.write() as connection:
        erasure.ask(connection, patients, operator(), note)
    # A daemon that starts from here on carries it out before it loads anyone.
    if not files.is_in_use(database, data_dir):
        with database.write() as connection:
            erasure.carry_out(connection, data_dir)
    else:
        typer.echo("waiting for the daemon to forget them", err=True)
    deadline_s = time.monotonic() + _PATIENCE_S + 2 * len(patients)
    while time.monotonic() < deadline_s:
        with database.read() as connection:
            if erasure.asked(connection).isdisjoint(patients):
                return
        time.sleep(0.1)
    raise InputError(
        "the daemon has not erased them yet, and will when it next starts: see its log, and run "
        "`vitalward compact` afterwards"
    )


@app.command()
def compact(data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Rewrite the store, to free space and remove every trace of what was deleted."""
    from vitalward.store.database import Database
    from vitalward.store.operations import files

    with _explained(data_dir), Database(data_dir) as database:
        if files.used_bytes(database) > _QUICK_BYTES and files.is_in_use(database, data_dir):
            raise InputError(f"{database}: is too large to rewrite under a daemon; stop that first")
        files.compact(database, data_dir)
        typer.echo(f"compacted to {files.used_bytes(database) / files.MB:.1f} MB", err=True)


@app.command("warm-up")
def warm_up(config: Config = None) -> None:
    """Compile the kernels now, so that no start waits for them. Run it after each install."""
    from vitalward.daemon.warming import warm_up_all
    from vitalward.settings import load_settings

    began_s = time.monotonic()
    warm_up_all(load_settings(config)[1])
    typer.echo(f"the kernels are ready, after {time.monotonic() - began_s:.0f} s", err=True)
