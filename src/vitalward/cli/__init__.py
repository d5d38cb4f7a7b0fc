"""The `vitalward` command."""

import gc
import sys
from typing import TYPE_CHECKING

from vitalward.errors import InputError

if TYPE_CHECKING:
    import typer

    app: typer.Typer

# More than the imports of any command make.
_OBJECTS_AT_START = 500_000


def _application(*words: str) -> "typer.Typer":
    """The commands that a command line may need: with no words, all."""
    import typer

    from vitalward.cli.gathering import gather

    made = typer.Typer(
        help="Watch wearable medical streams: is the patient safe, and is the data genuine?",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    gather(made, "vitalward.cli.commands", *words[:1])
    return made


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _application()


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
        _application(*sys.argv[1:])(prog_name="vitalward")
    except InputError as error:
        from typer import echo

        echo(f"error: {error}", err=True)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python searches everything once more as it exits
