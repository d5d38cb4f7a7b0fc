"""`vitalward inspect`: what a recording holds."""

import json
from typing import Any

import typer

from vitalward.cli.options import TableOrJson
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table

app = typer.Typer()

_SHOWN = ("unit", "rate_hz", "count", "first", "last", "min", "max", "mean", "label")


@app.command()
@reads_recordings
def inspect(reading: Reading, output: TableOrJson = "table") -> None:
    """Show the signals in recordings, with their counts, times and ranges."""
    from vitalward.signals.recordings.summary import summarise

    if output == "json":
        reading.each(lambda recording: typer.echo(json.dumps(summarise(recording))))
    else:
        reading.each(lambda recording: _print(summarise(recording)))


def _print(summary: dict[str, Any]) -> None:
    typer.echo(f"{summary['patient']} ({summary['format']})")
    signals = summary["signals"].items()
    rows = [{"signal": name} | {key: _cell(own[key]) for key in _SHOWN} for name, own in signals]
    print_table(rows, empty="")
    for name, own in signals:
        if own["low"] or own["high"]:
            typer.echo(f"{name} counts {own['low']:,} Low and {own['high']:,} High")


def _cell(value: str | float | None) -> str | None:
    if isinstance(value, str) or value is None:
        return value or None
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
