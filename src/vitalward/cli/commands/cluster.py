"""`vitalward cluster`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.options import DEFAULT_DATA_DIR, DataDir, TableOrJson
from vitalward.errors import InputError

app = typer.Typer(name="cluster", help="Workers on NATS and PostgreSQL.", no_args_is_help=True)


@app.command()
def init(
    config: Annotated[Path, typer.Option(metavar="FILE", help="A worker's settings file.")],
) -> None:
    """Prepare the store and the partitions' sessions. Run it before any device connects."""
    import asyncio

    from vitalward.daemon.cluster.founding import found
    from vitalward.daemon.logs import log_to_stderr
    from vitalward.settings import load_settings

    settings, _ = load_settings(config)
    settings.data_dir = Path(os.environ.get("VITALWARD_DATA_DIR") or settings.data_dir)
    settings.broker = os.environ.get("VITALWARD_BROKER") or settings.broker
    settings.database = os.environ.get("VITALWARD_DATABASE") or settings.database
    log_to_stderr()
    count = asyncio.run(found(settings))
    key_file = settings.key_file or settings.data_dir / "vitalward.key"
    typer.echo(f"{count} partitions are ready. Give every worker a copy of {key_file}.", err=True)


@app.command()
def status(data_dir: DataDir = DEFAULT_DATA_DIR, output: TableOrJson = "table") -> None:
    """Show which worker owns which partitions. Exits 1 if any has no owner."""
    from vitalward.store import locks, partitions
    from vitalward.store.database import Database

    with Database(data_dir) as database, database.read() as connection:
        if (count := partitions.count(connection)) == 1:
            raise InputError(f"{database}: is not a cluster's; `vitalward cluster init` makes one")
        running, _, owners, _ = locks.roll(connection)
    shares = {name: sorted(p for p in owners if owners[p] == name) for name in sorted(running)}
    unowned = [partition for partition in range(count) if partition not in owners]
    if output == "json":
        typer.echo(json.dumps({"workers": shares, "unowned": unowned}))
    else:
        for name, own in (shares | {"unowned": unowned} if unowned else shares).items():
            typer.echo(f"{name}  {' '.join(map(str, own))}")
    raise typer.Exit(bool(unowned))
