"""`vitalward assure case`."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.cli import loop_options as shared
from vitalward.cli.commands.assure.data import Datasheet
from vitalward.cli.commands.assure.verify import Inputs, TimeLimit
from vitalward.cli.options import Config, Rules, TableOrJson
from vitalward.cli.reading import Reading, files_optional, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.assurance.case.evidence import Dossier
    from vitalward.assurance.case.sources import Sources

app = typer.Typer()

_note = partial(typer.echo, err=True)


@app.command()
@files_optional
@reads_recordings
def case(
    reading: Reading,
    context: typer.Context,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For case.html, case.yaml and evidence.json.")
    ],
    check: Annotated[
        bool,
        typer.Option("--check", help="Mark what is stale in the case at --out; exit 1 if any is."),
    ] = False,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A forecaster: ours, or ONNX.")
    ] = None,
    inputs: Inputs = None,
    datasheet: Datasheet = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A daemon's record, for the deployment.")
    ] = None,
    config: Config = None,
    rules: Rules = None,
    controller: shared.Controller = "basal-bolus",
    requirements: shared.RequirementFile = None,
    person: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A patient's model, from `assure fit`. Repeatable."),
    ] = None,
    population: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000, help="Virtual patients, without --person.")
    ] = 1,
    budget: Annotated[
        int, typer.Option(metavar="N", min=1, help="Simulations for each requirement and patient.")
    ] = 300,
    time_limit: TimeLimit = "15s",
    seed: shared.Seed = 1,
    output: TableOrJson = "table",
) -> None:
    """Build the safety case from evidence, on recordings, a daemon's record or a simulation."""
    import msgspec

    from vitalward.assurance.case.evidence import FILE_NAME, read_dossier
    from vitalward.assurance.case.making import check_case, make_case
    from vitalward.signals.times import SECOND, parse_duration

    if check:
        if given := _inputs_given(context):
            raise InputError(
                f"--check reads the inputs that the case names, so {given[0]} would go unchecked: "
                "drop it, or make the case again with it"
            )
        dossier = read_dossier(out)
        try:
            sources = _sources(dossier.options)
        except (msgspec.ValidationError, KeyError) as error:
            raise InputError(f"{out / FILE_NAME}: {error}; make the case again") from None
        _print(current := check_case(sources, dossier, out, _note), output)
        stale = sum(one.stale for one in current.evidence)
        _note(f"{stale} leaves are stale: make the case again" if stale else "nothing is stale")
        raise typer.Exit(1 if stale else 0)
    if reading.patient and not (reading.files or data_dir):
        raise InputError("--patient names one in files or in --data-dir; for a virtual one, --seed")
    source, colon, name = controller.rpartition(":") if ":" in controller else (controller, "", "")
    if source.endswith((".py", ".safetensors")):
        controller = f"{Path(source).absolute()}{colon}{name}"
    chosen = {
        "model": model,
        "inputs": inputs,
        "datasheet": datasheet,
        "data_dir": data_dir,
        "config": config,
        "rules": rules,
        "controller": controller,
        "persons": person,
        "requirements": requirements,
        "patient": reading.patient,
        "population": population,
        "budget": budget,
        "seconds": parse_duration(time_limit) / SECOND,
        "seed": seed,
    }
    options = msgspec.to_builtins(
        {
            "case": {name: value for name, value in chosen.items() if value is not None},
            "reading": replace(reading, files=reading.files or []),
        },
        enc_hook=lambda path: str(path.absolute()),
    )
    with redirect_stdout(sys.stderr):  # a controller may print
        dossier, is_interrupted = make_case(_sources(options), options, out, _note)
    _print(dossier, output)
    _note(f"wrote {out / 'case.html'} and {out / 'case.yaml'}")
    raise typer.Exit(shared.INTERRUPTED if is_interrupted else 0)


def _inputs_given(context: typer.Context) -> list[str]:
    return [
        option.opts[0]
        for option in context.command.params
        if option.name not in ("out", "check", "output")
        and (source := context.get_parameter_source(option.name or ""))
        and source.name == "COMMANDLINE"
    ]


def _sources(options: dict[str, Any]) -> "Sources":
    import msgspec

    from vitalward.assurance.case.sources import Options, Sources
    from vitalward.assurance.data.people import History, read_people

    convert = partial(msgspec.convert, dec_hook=lambda kind, text: kind(text))
    reading = convert(options["reading"], Reading)

    def recorded() -> list[History]:
        try:
            return read_people(reading.each)
        except typer.Exit:
            raise InputError("a recording cannot be read; mend it, or leave it out") from None

    return Sources(convert(options["case"], Options), recorded if reading.files else None)


def _print(dossier: "Dossier", output: str) -> None:
    import json

    from vitalward.assurance.case.argument import argue

    root = argue(dossier)
    leaves = [(node.id, node.evidence) for node in root.walk() if node.evidence]
    rows = [
        {"goal": goal, "status": one.result.status, "evidence": one.result.summary}
        | ({"claim": one.claim, "stale": one.stale} if output == "json" else {})
        for goal, one in leaves
    ]
    if output == "json":
        typer.echo(json.dumps({"status": root.status, "sha256": dossier.hashes, "leaves": rows}))
    else:
        print_table([*rows, {"goal": root.id, "status": root.status, "evidence": ""}], empty="")
