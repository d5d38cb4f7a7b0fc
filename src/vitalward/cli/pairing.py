"""Opening a pairing window from a command, and following it to its end."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vitalward.cli.acting import acting, operator
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.security.channel import Method
    from vitalward.store.pairings import Window

_DAEMON_PATIENCE_S = 20


def pair(
    data_dir: Path, device: str, method: "Method | None", signals: Sequence[str], output: str
) -> None:
    """As JSON, one line says that the window is open, and a second how it ended."""
    from vitalward.store import keys, pairings
    from vitalward.store.database import Database

    with acting(data_dir) as connection:
        asking = keys.open_key_file(connection, data_dir), operator(), device, time.time_ns()
        window, code = pairings.ask(connection, *asking, signals=signals, method=method)
    began_s = time.monotonic()
    try:
        with Database(data_dir) as database:
            while window.ended_ns is None:
                time.sleep(0.1)
                with database.read() as connection:
                    before, [window] = window, pairings.find(connection, window.is_own)
                if before.state == "asked" != window.state:
                    _show_open(window, code, output)
                if before.state != "begun" == window.state and window.trusted:
                    typer.echo("The sensor has answered. The patient should keep still.", err=True)
                patience_s = _DAEMON_PATIENCE_S if window.state == "asked" else pairings.LONGEST_S
                if time.monotonic() - began_s > patience_s:
                    raise InputError(f"{data_dir}: no daemon is running on it; start one first")
    finally:
        if window.ended_ns is None:
            with acting(data_dir) as connection:
                pairings.fail(connection, operator(), window, "cancelled", time.time_ns())
    _show_end(window, output)


def _show_open(window: "Window", code: str | None, output: str) -> None:
    from vitalward.security.by_secret import qr_text

    if output == "json":
        typer.echo(json.dumps(window.as_json() | {"code": code}))
    elif code:
        typer.echo(f"{qr_text(code)}\n{code}")
    what = "give the sensor this code" if code else "waiting for the sensor"
    typer.echo(f"Open for 2 minutes to pair by {window.method}: {what}.", err=True)


def _show_end(window: "Window", output: str) -> None:
    shown = window.as_json()
    if output == "json":
        typer.echo(json.dumps(shown))
    elif window.cause:
        typer.echo(f"not paired ({window.cause}): {shown['explanation']}")
    else:
        typer.echo(f"paired {window.device}: {', '.join(window.signals)} must now come sealed")
    if window.cause:
        if window.trusted:
            typer.echo("Try again, or fall back on a code with --method secret.", err=True)
        raise typer.Exit(1)
