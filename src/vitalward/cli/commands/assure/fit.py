"""`vitalward assure fit`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.cli.one_patient import joined, periods_in
from vitalward.cli.options import TableOrJson
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.simulator.usage import Favour

app = typer.Typer()


@app.command()
@reads_recordings
def fit(
    reading: Reading,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="The file to write.")],
    exercise: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A table of `start,end`.  [default: mine it from glucose]"
        ),
    ] = None,
    favour: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AFTER:THEN[=CHANCE]",
            help="A sequence for searches to favour, such as meal:exercise=0.25. Repeatable.  "
            "[default: exercise or a bolus, after a meal or a bolus]",
        ),
    ] = None,
    form: TableOrJson = "table",
) -> None:
    """Fit the simulator to one patient: their body, modes of insulin sensitivity and habits."""
    from vitalward.assurance.personal import fitting
    from vitalward.assurance.personal.diary import SIGNALS, make_diary
    from vitalward.assurance.personal.learning import person_of, report_on
    from vitalward.simulator.person import encode_person
    from vitalward.simulator.usage import EXPERT_RULES

    rules = [_rule(text) for text in favour or ()] or EXPERT_RULES
    if out.resolve() in {file.resolve() for file in (*reading.files, exercise) if file}:
        raise InputError(f"--out {out} would overwrite a recording: name another file")
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out {out}: name a file in a folder that exists")
    recording = joined(reading)
    signals = {name: recording.samples(name) for name in SIGNALS if name in recording.signals}
    diary = make_diary(signals, periods_in(exercise, reading, recording) if exercise else ())
    found = fitting.fit(diary, mine_exercise=not exercise, say=partial(typer.echo, err=True))
    person = person_of(found, rules)
    report = report_on(found, diary, rules, mine_exercise=not exercise)
    try:
        out.touch(0o600)
        out.write_bytes(encode_person(person, report))
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}") from None
    for warning in report["warnings"]:
        typer.echo(f"warning: {warning}", err=True)
    if form == "json":
        typer.echo(json.dumps(report))
    else:
        _print(report)


def _rule(text: str) -> "Favour":
    import msgspec

    from vitalward.simulator.usage import STATES, Favour

    sequence, given, chance = text.partition("=")
    after, _, then = (part.strip() for part in sequence.partition(":"))
    fields = {"after": after, "then": then} | ({"chance": chance.strip()} if given else {})
    try:
        return msgspec.convert(fields, Favour, strict=False)
    except msgspec.ValidationError:
        raise InputError(
            f"--favour {text[:60]}: write two of {', '.join(STATES)}, and a chance between 0 and "
            "1, as in meal:exercise=0.25"
        ) from None


def _print(report: dict[str, Any]) -> None:
    errors = report["error_in_an_hour_mg_dl"]
    typer.echo(
        f"Fitted to {report['days']} days. An hour ahead the model is off by {errors['fitted']} "
        f"mg/dL, the average adult by {errors['average_adult']}, and the last reading by "
        f"{errors['last_reading']}.\n"
    )
    print_table([{"mode": name, **mode} for name, mode in report["modes"].items()], empty="")
    typer.echo("\nNight is from {:02}:00 to {:02}:00 UTC.".format(*report["night_hours"]))
    daily = ", ".join(f"{count} {name}" for name, count in report["half_hours_a_day"].items())
    typer.echo(f"Half-hours a day: {daily}.\n")
    print_table(report["rules"], empty="")
