"""`vitalward assure train`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.cli.options import TableOrJson
from vitalward.cli.reading import Reading, files_optional, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.signals.recordings import Recording

app = typer.Typer()

SIMULATED_PEOPLE, SIMULATED_DAYS = 10, 10


@app.command()
@files_optional
@reads_recordings
def train(
    reading: Reading,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Where to write the weights.")
    ] = Path("forecaster.safetensors"),
    plain: Annotated[
        bool, typer.Option("--plain", help="Train the published 36-8-8-6 network instead.")
    ] = False,
    steps: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="Batches to train on.  [default: 3000; plain 10000]"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    output: TableOrJson = "table",
) -> None:
    """Train a glucose forecaster on recordings or, with none, on noise-free simulated people.

    The last fifth of each recording is kept back, and the error on it is printed in mg/dL.
    """
    from vitalward.assurance.training import forecaster
    from vitalward.assurance.training import plain as published
    from vitalward.assurance.training.examples import Person, person_of
    from vitalward.assurance.training.trial import held_back_errors, split

    if out.resolve() in {file.resolve() for file in reading.files or ()}:
        raise InputError(f"--out {out} would overwrite a recording: name another file")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out {out}: name a file in a folder that exists")
    people: list[tuple[str, Person]] = []

    def add(recording: "Recording") -> None:
        people.append((recording.patient, person_of(recording)))

    if reading.files:
        reading.each(add)
    else:
        from vitalward.assurance.training.simulated import noise_free

        typer.echo(f"simulating {SIMULATED_PEOPLE} people for {SIMULATED_DAYS} days", err=True)
        people += [(f"sim-{k}", noise_free(k, SIMULATED_DAYS)) for k in range(SIMULATED_PEOPLE)]
    starts = [split(person)[0] for _, person in people]
    model = (
        published.train_plain(starts, steps=steps or published.STEPS, seed=seed)
        if plain
        else forecaster.train(starts, steps=steps or forecaster.STEPS, seed=seed)
    )
    model.save(out)
    typer.echo(f"wrote {out}", err=True)
    rows = [{"person": name, **held_back_errors(model, person)} for name, person in people]
    if output == "json":
        typer.echo(json.dumps({"model": str(out), "held_back": rows}))
    else:
        print_table(rows, empty="")
