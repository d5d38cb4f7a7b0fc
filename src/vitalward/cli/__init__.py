"""The `vitalward` command."""

import pkgutil
import sys
from importlib import import_module

import typer

from vitalward.cli import commands
from vitalward.errors import InputError

app = typer.Typer(
    help="Watch wearable medical streams: is the patient safe, and is the data genuine?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    app.add_typer(import_module(module.name).app)


def main() -> None:
    try:
        app(prog_name="vitalward")
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
