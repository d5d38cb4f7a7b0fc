"""The `vitalward` command."""

import gc
import sys

import typer

from vitalward.cli.gathering import gather
from vitalward.errors import InputError

# More than the imports of any command make.
_OBJECTS_AT_START = 500_000

app = typer.Typer(
    help="Watch wearable medical streams: is the patient safe, and is the data genuine?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
gather(app, "vitalward.cli.commands")


def _put_off_collecting() -> None:
    """Imports make many objects that all live on, so searching them for garbage is wasted.

    The first collection restores the usual thresholds, which keep a daemon's pauses short.
    """
    usual = gc.get_threshold()

    def restore(phase: str, details: object) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(restore)

    gc.set_threshold(_OBJECTS_AT_START)
    gc.callbacks.append(restore)


def main() -> None:
    _put_off_collecting()
    try:
        app(prog_name="vitalward")
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python searches everything once more as it exits
