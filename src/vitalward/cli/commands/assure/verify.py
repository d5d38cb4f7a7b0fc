"""`vitalward assure verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vitalward.cli.loop_options import Seed, named_ranges
from vitalward.cli.options import TableOrJson
from vitalward.errors import InputError, suggest

app = typer.Typer()

Inputs = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What an ONNX model's inputs and outputs mean."),
]
TimeLimit = Annotated[str, typer.Option(metavar="DURATION", help="For each property.")]


@app.command()
def verify(
    model: Annotated[
        Path | None,
        typer.Argument(help="Weights from `assure train`, or ONNX. [default: the shipped model]"),
    ] = None,
    inputs: Inputs = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--property",
            metavar="NAME",
            help="A property, or `all`. Repeatable. [default: rate, insulin and meal]",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="SIGNAL=LEAST:MOST", help="Replace a natural range."),
    ] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option("--limit", metavar="NAME=MG_DL", help="Replace a property's limit."),
    ] = None,
    time_limit: TimeLimit = "60s",
    seed: Seed = 0,
    output: TableOrJson = "table",
) -> None:
    """Prove or refute physiological properties of a forecaster. Exits with 1 unless proved."""
    import json

    from vitalward.assurance.verification.forecasters import load_subject
    from vitalward.assurance.verification.properties import ESSENTIAL, PROPERTIES, Check
    from vitalward.assurance.verification.queries import TOLERANCE, Answer
    from vitalward.assurance.verification.subjects import NATURAL_RANGES
    from vitalward.signals.times import SECOND, parse_duration

    named = [*(names or ESSENTIAL)]
    for name in named:
        if name not in (known := [*PROPERTIES, "all"]):
            raise InputError(f"--property {name[:40]}: is not a property; {suggest(name, known)}")
    spans = _settings("--range", ranges, [*NATURAL_RANGES, "exercise"], "glucose=70:180")
    if "glucose" in spans and spans["glucose"][1] < NATURAL_RANGES["glucose"][0]:
        raise InputError("--range glucose: no sensor reads that low; give mg/dL, not mmol/L")
    amounts = _settings("--limit", limits, [*PROPERTIES], "rate=30")
    check = Check(
        load_subject(model, inputs),
        spans,
        {name: limit for name, (limit, _) in amounts.items()},
        parse_duration(time_limit) / SECOND,
        seed,
    )
    wanted = [*PROPERTIES] if "all" in named else [*dict.fromkeys(named)]
    findings = {name: check.finding(name, Answer("unknown", "interrupted")) for name in wanted}
    try:
        for number, name in enumerate(wanted, 1):
            typer.echo(f"verifying {name} ({number} of {len(wanted)})", err=True)
            findings[name] = check(name)
    except KeyboardInterrupt:
        typer.echo("interrupted: what was left is unknown", err=True)
    is_proved = all(
        one["verdict"] == "proved" or (one["verdict"] == "inapplicable" and name not in named)
        for name, one in findings.items()
    )
    about = {"model": check.subject.name, "sha256": check.subject.digest, "proved": is_proved}
    if output == "json":
        results = {"tolerance_mg_dl": TOLERANCE, "properties": [*findings.values()]}
        typer.echo(json.dumps(about | results))
    else:
        typer.echo(f"{about['model']} (SHA-256 {check.subject.digest[:12]})")
        for finding in findings.values():
            _print(finding)
    raise typer.Exit(0 if is_proved else 1)


def _settings(
    option: str, texts: list[str] | None, known: list[str], example: str
) -> dict[str, tuple[float, float]]:

    settings = named_ranges(option, texts, example)
    for name in settings:
        if name not in known:
            raise InputError(f"{option} {name[:40]}: unknown name; {suggest(name, known)}")
    return settings


def _print(finding: dict[str, Any]) -> None:
    typer.echo("{property:14} {verdict:15} {claim} ({how})".format_map(finding))
    if finding["verdict"] == "proved":
        typer.echo(f"{'':31}for {finding['scope']}")
    shown: dict[str, list[float]] = {}
    for label, case in zip(("with", "and then"), finding.get("counterexample", ()), strict=False):
        typer.echo(f"  {label}, oldest first:")
        for name, values in (case["history"] | {"forecast": case["forecast"]}).items():
            if shown.get(name) != values:
                typer.echo(f"    {name:9}{' '.join(f'{value:.5g}' for value in values)}")
            shown[name] = values
    if shown:
        typer.echo(f"  it is exceeded by {finding['excess_mg_dl']:g} mg/dL on the real network")
