"""`vitalward assure`: each module here adds its commands through its own `app`."""

import typer

from vitalward.cli.gathering import gather

app = typer.Typer(
    name="assure",
    help="Train, verify and falsify, and build the safety case from the evidence.",
    no_args_is_help=True,
)
gather(app, __name__)
