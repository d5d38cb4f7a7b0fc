"""What the commands that act on alerts and patients share."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

Note = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]


def operator() -> str:
    """The operating system's user. No dashboard user's name has a colon."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user often has no name
        name = str(os.getuid())
    # The environment is only a claim, so it goes beside the account and not in its place.
    through = os.environ.get("SUDO_USER", "")
    return f"os:{name}" + f" (sudo by {through[:64]})" * through.isprintable() * bool(through)


def stated_duration(text: str) -> int:
    """A bare 30 is as likely meant in minutes as in seconds."""
    from vitalward.signals.times import parse_duration

    if text.strip()[-1:].isdigit():
        raise InputError(f"--for {text} has no unit; write one like 30min or 2h")
    return parse_duration(text)


@contextmanager
def acting(data_dir: Path, patient: str | None = None) -> Iterator["Connection"]:
    """A write transaction, once the patient is known to exist."""
    from sqlalchemy.exc import OperationalError

    from vitalward.store.database import Database, cause
    from vitalward.store.handling import care

    with Database(data_dir) as database:
        if patient is not None:
            with database.read() as connection:
                care.require_patient(connection, patient)
        try:
            with database.write() as connection:
                yield connection
        except OperationalError as error:
            problem = f"{database}: {cause(error)}; check its permissions and space"
            raise InputError(problem) from None
