"""`vitalward assure data`."""

from pathlib import Path
from typing import Annotated

import typer

from vitalward.cli.options import TableOrJson
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table

app = typer.Typer()

Datasheet = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Who the model is meant for, and who each person is."),
]


@app.command()
@reads_recordings
def data(reading: Reading, datasheet: Datasheet = None, output: TableOrJson = "table") -> None:
    """Check a training set for relevance, completeness, accuracy and balance.

    Exits with 1 if any requirement is violated or unknown.
    """
    import json

    from vitalward.assurance.data.datasheet import read_datasheet
    from vitalward.assurance.data.people import digest, read_people
    from vitalward.assurance.data.requirements import DataSet

    people = read_people(reading.each)
    data_set = DataSet(people, read_datasheet(datasheet, [person.name for person in people]))
    findings = data_set.findings()
    is_sufficient = all(one.status in ("met", "inapplicable") for one in findings)
    if output == "json":
        result = {"sha256": digest(people), "sufficient": is_sufficient}
        lists = {"requirements": [one._asdict() for one in findings], "people": data_set.figures()}
        typer.echo(json.dumps(result | lists))
    else:
        print_table(data_set.figures(), empty="")
        for one in findings:
            typer.echo(f"\n{one.id}  {one.status.upper()}  {one.desideratum}: {one.requirement}")
            typer.echo(f"       {one.figures}")
    raise typer.Exit(0 if is_sufficient else 1)
