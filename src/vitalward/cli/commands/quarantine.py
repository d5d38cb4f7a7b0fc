"""`vitalward quarantine`. The daemon may be running."""

import getpass
import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.store.release import Stretch

app = typer.Typer(
    name="quarantine", help="Data kept back from the health record.", no_args_is_help=True
)


@app.command("list")
def list_quarantine(
    patient: Annotated[str | None, typer.Argument(help="[default: everyone]")] = None,
    signal: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeatable.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="In ISO 8601.")] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="In ISO 8601.")] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """List what vetting keeps back and why, newest first, with who released any of it."""
    from vitalward.signals.times import FOREVER, NEVER, parse_time
    from vitalward.store import release
    from vitalward.store.database import Database

    bounds_ns = parse_time(start) if start else NEVER, parse_time(end) if end else FOREVER
    with Database(data_dir) as database, database.read() as connection:
        everyone = release.patients(connection)
        if patient is not None and patient not in everyone:
            raise InputError(f"no data is stored for {patient[:80]!r}: check the patient's id")
        wanted = time.time_ns(), signal or (), *bounds_ns
        patients = [patient] if patient else everyone
        held = [one for own in patients for one in release.quarantined(connection, own, *wanted)]
    _show(held, output)


@app.command("release")
def release_quarantine(
    patient: str,
    signal: Annotated[str, typer.Option(metavar="NAME")],
    start: Annotated[str, typer.Option(metavar="TIME", help="In ISO 8601.")],
    end: Annotated[str, typer.Option(metavar="TIME", help="In ISO 8601.")],
    why: Annotated[str, typer.Option(metavar="TEXT", help="It goes into the health record.")],
    manipulated: Annotated[
        bool, typer.Option("--manipulated", help="Release even what was found to be manipulated.")
    ] = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Release what is quarantined in a range of time, in your name. It cannot be undone."""
    from vitalward.signals.times import parse_time
    from vitalward.store import release
    from vitalward.store.database import Database

    asked = patient, signal, parse_time(start), parse_time(end)
    override = release.Override(f"{getpass.getuser()} (command line)", time.time_ns(), why)
    with Database(data_dir) as database, database.write() as connection:
        released = release.release(connection, *asked, override, manipulated=manipulated)
    _show(released, output)


def _show(held: "Sequence[Stretch]", output: str) -> None:
    spans = [one.as_json() for one in held]
    if output == "json":
        typer.echo(json.dumps({"spans": spans}))
        return
    for span in spans:
        del span["checks"]
        span["released"] = span["released"] and "{at} by {by}: {why}".format(**span["released"])
    print_table(spans, empty="Nothing is quarantined.")
