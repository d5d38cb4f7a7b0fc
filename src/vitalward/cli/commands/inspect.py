"""`vitalward inspect`: what a recording holds."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from vitalward.cli.reading import Reading, reads_recordings

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    json = "json"


@app.command()
@reads_recordings
def inspect(
    reading: Reading,
    format: Annotated[Format, typer.Option(help="json is one line a patient.")] = Format.table,
) -> None:
    """Show the signals in recordings, with their counts, times and ranges."""
    from vitalward.signals.recordings.summary import summarise

    show = _table if format is Format.table else json.dumps
    reading.each(lambda recording: typer.echo(show(summarise(recording))))


def _table(summary: dict[str, Any]) -> str:
    keys = ("unit", "rate_hz", "count", "first", "last", "min", "max", "mean", "label")
    rows: list[tuple[str, ...]] = [("signal", *keys)]
    rows += [(name, *(_cell(s[key]) for key in keys)) for name, s in summary["signals"].items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    for name, signal in summary["signals"].items():
        if signal["low"] or signal["high"]:
            lines.append(f"{name} counts {signal['low']:,} Low and {signal['high']:,} High")
    return "\n".join([f"{summary['patient']} ({summary['format']})", *lines])


def _cell(value: str | float | None) -> str:
    if isinstance(value, str) or value is None:
        return value or "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
