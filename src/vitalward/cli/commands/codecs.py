"""`vitalward codec`. Changes apply to a running daemon within a second."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.acting import acting, operator
from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.cli.tables import print_table

app = typer.Typer(name="codec", help="Which devices may send lossy packets.", no_args_is_help=True)

Device = Annotated[str, typer.Argument(help="Its username, from `vitalward device list`.")]


@app.command()
def allow(
    device: Device,
    codecs: Annotated[list[str], typer.Argument(help="wavelet, model, gemrem, cs or gencs.")],
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Let a device use these lossy codecs, and no others but wavelet, which they all start with.

    Its signal is then vetted only by its timing against another sensor.
    """
    _set(device, codecs, data_dir)
    typer.echo(f"{device} may use {', '.join(codecs)}", err=True)


@app.command()
def deny(device: Device, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Refuse a device's lossy packets again, which is the default."""
    _set(device, [], data_dir)
    typer.echo(f"{device} may send only exact samples", err=True)


@app.command("list")
def list_allowed(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """List the devices that may use a lossy codec."""
    from vitalward.store import accounts, codecs
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        allowed = {grant.device: grant.codecs for grant in codecs.granted(connection)}
        rows = [
            {"device": device.username, "patient": device.patient, "codecs": own}
            for device in accounts.devices(connection)
            if (own := allowed.get(device.username)) and not device.revoked_ns
        ]
    if output == "json":
        typer.echo(json.dumps({"devices": rows}))
    else:
        shown = [row | {"codecs": ", ".join(row["codecs"])} for row in rows]
        print_table(shown, empty="no device may use a lossy codec")


def _set(device: str, chosen: list[str], data_dir: Path) -> None:
    from vitalward.store import codecs

    with acting(data_dir) as connection:
        codecs.allow(connection, device, chosen, operator(), time.time_ns())
