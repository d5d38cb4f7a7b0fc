"""`vitalward forecast`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.models.forecast import Forecasts
    from vitalward.signals.recordings import Recording

app = typer.Typer()

_CSV = ("time", "predicted", "lower", "upper")
_CSV_ROW = ",".join("{}" for _ in _CSV)
_NAMES = (*_CSV, "low_risk_percent", "assurance_percent", "trusted", "reason")


@app.command()
@reads_recordings
def forecast(
    reading: Reading,
    enroll: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How much of the start only teaches. Learning goes on after it.",
        ),
    ] = "0d",
    horizon: Annotated[
        str, typer.Option(metavar="DURATION", help="How far ahead: 5min, 10min, ... 60min.")
    ] = "30min",
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Weights from `assure train`.  [default: the shipped]"),
    ] = None,
    output: Annotated[Literal["table", "csv", "jsonl"], typer.Option("--format")] = "table",
) -> None:
    """Forecast glucose at each reading, in mg/dL, with a 90% interval.

    `time` is when the forecast was made. It uses nothing that came later.
    """
    from vitalward.models.forecast import HORIZONS_NS, load_model
    from vitalward.signals.times import parse_duration

    enrolment_ns, horizon_ns = parse_duration(enroll), parse_duration(horizon)
    if horizon_ns not in HORIZONS_NS:
        raise InputError(f"--horizon {horizon}: write a multiple of 5min, from 5min to 60min")
    if output == "csv" and reading.patients > 1:
        raise InputError("csv holds one patient: join the files with --patient, or use jsonl")
    weights, step = load_model(model), HORIZONS_NS.tolist().index(horizon_ns)

    def show(recording: "Recording") -> None:
        from vitalward.assurance.training.examples import forecasts_of, person_of

        made = forecasts_of(weights, person_of(recording))
        made = _after(made, enrolment_ns, recording.patient)
        rows, names = _rows(made, step), ("patient", *_NAMES)
        if output == "csv":
            lines = (_CSV_ROW.format(*row) for row in rows if not row[-1])
            typer.echo("\n".join([",".join(_CSV), *lines]))
        elif output == "jsonl":
            named = (dict(zip(names, (recording.patient, *row), strict=True)) for row in rows)
            typer.echo("\n".join(map(json.dumps, named)))
        else:
            known = ((recording.patient, *row) for row in rows if not row[-1])
            print_table([dict(zip(names[:-1], row, strict=False)) for row in known], empty="")

    reading.each(show)


def _after(made: "Forecasts", enrolment_ns: int, patient: str) -> "Forecasts":
    """The readings after enrolment. Why some have no forecast is a note; if all, an error."""
    from vitalward.models.forecast import REASONS, Forecasts
    from vitalward.signals.times import format_duration

    since_ns = made.times_ns - made.times_ns[0]
    if since_ns[-1] < enrolment_ns:
        raise InputError(
            f"{patient}: no forecast, since the glucose readings span only "
            f"{format_duration(int(since_ns[-1]))}: give a shorter --enroll"
        )
    made = Forecasts._make(column[since_ns >= enrolment_ns] for column in made)
    counts = {why: (made.reason == reason).sum() for reason, why in REASONS.items() if reason}
    notes = [f"no forecast at {n} of the readings: {why}" for why, n in counts.items() if n]
    if made.reason.all():
        raise InputError(f"{patient}: {'; '.join(notes)}: give a longer stretch of readings")
    for note in notes:
        typer.echo(f"note: {patient}: {note}", err=True)
    return made


def _rows(made: "Forecasts", step: int) -> Iterator[tuple[Any, ...]]:
    """The values of _NAMES at each reading. With a reason, only its time is known."""
    from vitalward.models.forecast import REASONS
    from vitalward.signals.times import format_time

    paths = made.predicted, made.lower, made.upper
    figures = *(path[:, step] for path in paths), made.low_risk, made.assurance
    columns = [*(column.astype(float).round(1) for column in figures), ~made.untrusted]
    columns = [column.astype(object) for column in columns]
    for column in columns:
        column[made.reason != 0] = None
    reasons = (REASONS[reason] or None for reason in made.reason.tolist())
    return zip(map(format_time, made.times_ns.tolist()), *columns, reasons, strict=True)
