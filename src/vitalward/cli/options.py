"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

DEFAULT_DATA_DIR = Path("vitalward-data")

DataDir = Annotated[
    Path,
    typer.Option(metavar="DIR", envvar="VITALWARD_DATA_DIR", help="The daemon's data directory."),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="The settings file.")]
Rules = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A rule file to add to the shipped rules. Repeatable."),
]
TableOrJson = Annotated[Literal["table", "json"], typer.Option("--format")]
