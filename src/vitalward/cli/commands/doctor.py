"""`vitalward doctor`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.options import Config, TableOrJson
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

app = typer.Typer()


@app.command()
def doctor(
    config: Config = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar="VITALWARD_DATA_DIR", help="As for `run`.")
    ] = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="As for `run`.")] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", envvar="VITALWARD_BROKER", help="As for `run`.")
    ] = None,
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="As for `run`.")] = None,
    output: TableOrJson = "table",
) -> None:
    """Check the settings, certificates, disk, store, clock and broker. Exits 1 if one fails."""
    from vitalward.daemon.doctor import Finding, examine
    from vitalward.settings import load_settings

    try:
        settings, policy = load_settings(config)
    except InputError as error:
        findings = [Finding("settings", "failed", line) for line in str(error).splitlines()]
    else:
        settings.data_dir = data_dir or settings.data_dir
        settings.listen, settings.http = listen or settings.listen, http or settings.http
        settings.broker = None if listen else broker or settings.broker
        settings.database = os.environ.get("VITALWARD_DATABASE") or settings.database
        findings = list(examine(settings, policy))
    rows = [finding._asdict() for finding in findings]
    if output == "json":
        typer.echo(json.dumps({"checks": rows}))
    else:
        print_table(rows, empty="")
    if any(finding.result == "failed" for finding in findings):
        raise typer.Exit(1)
