"""`vitalward audit`."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from vitalward.cli.acting import acting
from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

app = typer.Typer(name="audit", help="The tamper-evident record.", no_args_is_help=True)

KeyFilePath = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The key file.  [default: where the daemon last had it]"),
]

_LONGEST_DETAILS = 200
_MOST_CHECKPOINT_BYTES = 4_096


@app.command()
def verify(
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An exported checkpoint, to catch a cut. Repeatable."),
    ] = None,
    key_file: KeyFilePath = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Check the chain, and the alerts and actions against it. Exits 1 at the first fault."""
    from vitalward.security.audit import AuditChain, read_checkpoint
    from vitalward.store import audit, keys
    from vitalward.store.database import Database

    exported = [read_checkpoint(_read(path), str(path)) for path in checkpoint or ()]
    with Database(data_dir) as database, database.read() as connection:
        chain = AuditChain(keys.open_key_file(connection, data_dir, key_file))
        found, waiting = audit.verify(connection, chain, exported)
    if output == "json":
        fault = found.fault and found.fault._asdict()
        typer.echo(json.dumps(found._asdict() | {"waiting": waiting, "fault": fault}))
    elif found.fault:
        typer.echo(f"FAILED: {found.fault.summary}")
    else:
        typer.echo(f"intact: {found.entries} entries, signed up to entry {found.signed}")
        if waiting:
            typer.echo(f"{waiting} more wait for the daemon or `audit checkpoint`, unprotected")
        if not exported:
            typer.echo("A cut tail shows only against an exported --checkpoint.", err=True)
    if found.fault:
        raise typer.Exit(1)


@app.command("checkpoint")
def export_checkpoint(key_file: KeyFilePath = None, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Bring the chain up to date and print a signed checkpoint. Keep it on another machine."""
    from vitalward.security.audit import AuditChain
    from vitalward.store import audit, keys

    while True:
        with acting(data_dir) as connection:
            chain = AuditChain(keys.open_key_file(connection, data_dir, key_file))
            if not audit.extend(connection, chain, time.time_ns()):
                point = audit.checkpoint(connection, chain, time.time_ns())
                break
    typer.echo(point.export(), nl=False)


@app.command("list")
def list_entries(
    most: Annotated[int, typer.Option(metavar="N", min=1, max=10**9)] = 200,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: TableOrJson = "table",
) -> None:
    """Show the entries, newest first."""
    from vitalward.signals.times import format_time
    from vitalward.store import audit
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        shown = [
            {"entry": number, "time": format_time(content["time_ns"])}
            | {name: content[name] for name in ("who", "what", "patient", "details")}
            for number, content in audit.latest(connection, most)
        ]
    if output == "json":
        typer.echo(json.dumps({"entries": shown}))
    else:
        rows = [one | {"details": _brief(one["details"])} for one in shown]
        print_table(rows, empty="The chain is empty.")


def _brief(details: Any) -> str:
    """A whole alert or set of rules would not fit a row. JSON has them."""
    if "summary" in details:
        details = {name: details[name] for name in ("id", "rule", "priority", "summary")}
    text = json.dumps(details, ensure_ascii=False)
    return text if len(text) <= _LONGEST_DETAILS else f"{text[:_LONGEST_DETAILS]}…"


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_CHECKPOINT_BYTES)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a file from `audit checkpoint`") from None
