"""Tables for the terminal."""

from collections.abc import Mapping, Sequence

import typer


def print_table(rows: Sequence[Mapping[str, object]], *, empty: str) -> None:
    """Plain aligned columns that are never cut or wrapped, so that they can be searched."""
    if not rows:
        typer.echo(empty)
        return
    lines = [[name.upper() for name in rows[0]], *(list(map(_cell, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    typer.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: object) -> str:
    """Control characters in a user's text must not reach the terminal."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
