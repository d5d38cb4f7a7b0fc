"""`vitalward demo`."""

import socket
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from vitalward.store.alerts import StoredAlert
    from vitalward.store.pairings import Window

app = typer.Typer()

_COLOURS = {"high": "red", "medium": "yellow", "low": "cyan"}


@app.command()
def demo(
    duration: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Stop after this long.  [default: Ctrl-C]"),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="[default: 127.0.0.1:8080, or else a free port]"),
    ] = None,
) -> None:
    """Watch a simulated ward that publishes over real MQTT. Nothing is kept afterwards."""
    import asyncio
    import logging

    from vitalward.daemon.demo import BEDS, login_link, run_ward
    from vitalward.daemon.logs import log_to_stderr
    from vitalward.daemon.service import Daemon
    from vitalward.settings import load_settings
    from vitalward.signals.times import SECOND, parse_duration

    duration_ns = parse_duration(duration) if duration else None
    settings, policy = load_settings(None)
    settings.listen, settings.http = "127.0.0.1:0", http or _free_address(8080)
    log_to_stderr(logging.ERROR)

    async def serve() -> None:
        async with Daemon(settings, policy, lambda: policy) as daemon:
            assert daemon.ward
            daemon.ward.listeners.append(lambda _frames, _outcome, news: _print(news))
            typer.echo(f"\n{len(BEDS)} simulated patients publish to {daemon.mqtt_url}:")
            for name, bed in BEDS.items():
                typer.echo(f"  {name}  {bed.story or 'nothing scripted'}")
            link = await login_link(daemon)
            typer.echo(f"\nOpen the dashboard, logged in:\n  {link}")
            typer.echo(f"\nMetrics: {daemon.url}/metrics\nCtrl-C stops.\n")
            daemon.spawn(run_ward(daemon, _print_pairing), "the simulated ward")
            if duration_ns is not None:
                asyncio.get_running_loop().call_later(duration_ns / SECOND, daemon.ward.stop)
            await daemon.serve()

    typer.echo("Starting. The first run compiles the monitors, which can take a minute.")
    with tempfile.TemporaryDirectory(prefix="vitalward-demo-") as folder:
        settings.data_dir = Path(folder)
        asyncio.run(serve())


def _free_address(port: int) -> str:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        port = 0
    return f"127.0.0.1:{port}"


def _print_pairing(window: "Window") -> None:
    word = "refused" if window.cause else "paired"
    why = window.as_json()["explanation"] or "it feels the same heartbeat as the sealed ECG"
    typer.echo(f"{time.strftime('%H:%M:%S')}  {word:<8}  {window.patient}  new PPG sensor: {why}")


def _print(news: "Sequence[StoredAlert]") -> None:
    """Leave out the episodes in the hours of glucose that each patient begins with."""
    from vitalward.signals.times import MINUTE

    for alert in news:
        clock = time.strftime("%H:%M:%S")
        # A warning of a low stands for as long as it looks ahead.
        recent_ns = (30 if alert.kind == "predictive" else 3) * MINUTE
        if alert.resolved_ns is None and time.time_ns() - alert.raised_ns < recent_ns:
            priority = typer.style(f"{alert.priority.upper():<8}", _COLOURS[alert.priority])
            typer.echo(f"{clock}  {priority}  {alert.patient}  {alert.rule}: {alert.summary}")
        elif alert.resolved_ns and time.time_ns() - alert.resolved_ns < MINUTE:
            typer.echo(f"{clock}  resolved  {alert.patient}  {alert.rule}")
