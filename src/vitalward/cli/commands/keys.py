"""`vitalward key`. Changes apply to a running daemon within a second."""

import json
import time
from typing import Annotated

import typer

from vitalward.cli.acting import acting, operator
from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.pairing import pair
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

app = typer.Typer(name="key", help="The keys that seal devices' frames.", no_args_is_help=True)

Device = Annotated[str, typer.Argument(help="The device's username.")]


@app.command("list")
def list_keys(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """List the keys that are live, or revoked and so keep their signals closed."""
    from vitalward.store import keys, schema
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        shown = [
            key.as_json() for key in keys.find(connection, schema.access.keys.c.state != "retired")
        ]
    if output == "json":
        typer.echo(json.dumps({"keys": shown}))
    else:
        rows = [key | {"signals": ",".join(key["signals"])} for key in shown]
        print_table(rows, empty="There are no keys yet: `vitalward device pair` makes one.")


@app.command()
def rotate(
    device: Device, data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table"
) -> None:
    """Have a connected device agree on a new key. No frame is lost. Exits 1 if it does not."""
    pair(data_dir, device, "renewal", (), output)


@app.command()
def revoke(device: Device, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Refuse a device's sealed frames. Its signals stay closed to unsealed ones."""
    from vitalward.store import pairings

    with acting(data_dir) as connection:
        if not pairings.shut_out(connection, operator(), device, time.time_ns()):
            raise InputError(f"{device[:80]!r} has no live key: `vitalward key list` shows who has")
    typer.echo(f"revoked the keys of {device}; pair it again to give it another", err=True)


@app.command()
def forget(device: Device, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Remove a device's keys, so that signals with no other key take unsealed frames again."""
    from vitalward.store import keys, schema

    with acting(data_dir) as connection:
        if not keys.retire(
            connection, operator(), time.time_ns(), schema.access.keys.c.device == device
        ):
            raise InputError(f"{device[:80]!r} has no key: `vitalward key list` shows who has")
    typer.echo(f"forgot the keys of {device}", err=True)


@app.command()
def reset(
    yes: Annotated[bool, typer.Option("--yes", help="Do it without asking.")] = False,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """After losing the key file: revoke every key, and begin a new audit chain."""
    from vitalward.daemon.storage import Storage
    from vitalward.store import audit, keys
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        try:
            keys.open_key_file(connection, data_dir)
        except InputError as error:
            typer.echo(str(error), err=True)
        else:
            raise InputError("the key file is sound, so there is nothing to reset")
    if not yes:
        typer.confirm("Revoke every key and discard the audit chain?", abort=True, err=True)
    with Storage(data_dir) as storage, storage.database.write() as connection:
        audit.start_again(connection)
        keys.abandon_key_file(connection, operator(), time.time_ns())
    typer.echo("done: start the daemon, and pair each device again", err=True)
