"""`vitalward run`."""

import os
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.options import Config, Rules
from vitalward.errors import InputError

app = typer.Typer()


@app.command()
def run(
    config: Config = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="VITALWARD_DATA_DIR",
            help="Where the store is kept.  [default: vitalward-data]",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The MQTT endpoint.  [default: 127.0.0.1:1883]"),
    ] = None,
    broker: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="VITALWARD_BROKER",
            help="Subscribe to mqtt[s]://USER:PASSWORD@HOST:PORT instead of listening.",
        ),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The HTTP server.  [default: 127.0.0.1:8080]"),
    ] = None,
    rules: Rules = None,
) -> None:
    """Run the daemon. SIGHUP reloads the rules."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon listens for it
    import asyncio

    from vitalward.daemon.logs import log_to_stderr
    from vitalward.daemon.outages import keep_running
    from vitalward.daemon.service import Daemon
    from vitalward.settings import Policy, load_settings

    if listen and broker:
        raise InputError("--listen and --broker are alternatives: give one")
    settings, policy = load_settings(config, rules or ())
    settings.data_dir = data_dir or settings.data_dir
    settings.listen, settings.http = listen or settings.listen, http or settings.http
    settings.broker = None if listen else broker or settings.broker
    settings.database = os.environ.get("VITALWARD_DATABASE") or settings.database
    log_to_stderr()

    def started(daemon: Daemon) -> None:
        where = f"--data-dir {shlex.quote(str(settings.data_dir))}"
        add_device = f"vitalward device add PATIENT {where}"
        channels = ", ".join(settings.notifications.channels) or "MQTT subscribers only"
        typer.echo(
            f"vitalward is monitoring, with {len(daemon.policy.rule_set.rules)} rules.\n"
            f"  Devices publish to  {daemon.mqtt_url}\n"
            f"  HTTP is at          {daemon.url}\n"
            f"  Notifications go to {channels}\n"
            f"  Add a device:       {'in the broker' if settings.broker else add_device}\n"
            f"  Add a user:         vitalward user add NAME --role admin {where}",
            err=True,
        )

    def reread() -> Policy:
        return load_settings(config, rules or ())[1]

    asyncio.run(keep_running(settings, policy, reread, started))
