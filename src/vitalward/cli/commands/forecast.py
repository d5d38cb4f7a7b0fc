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
_CSV_ROW = ",".join(f"{{{name}}}" for name in _CSV)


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
        if output == "jsonl":
            lines = (json.dumps({"patient": recording.patient} | row) for row in _rows(made, step))
            typer.echo("\n".join(lines))
            return
        rows = (row for row in _rows(made, step) if not row.pop("reason"))
        if output == "csv":
            typer.echo("\n".join([",".join(_CSV), *map(_CSV_ROW.format_map, rows)]))
        else:
            print_table([{"patient": recording.patient} | row for row in rows], empty="")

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


def _rows(made: "Forecasts", step: int) -> Iterator[dict[str, Any]]:
    from vitalward.models.forecast import REASONS
    from vitalward.signals.times import format_time

    figures = {name: getattr(made, name)[:, step] for name in _CSV[1:]}
    figures |= {"low_risk_percent": made.low_risk, "assurance_percent": made.assurance}
    columns = [column.astype(float).round(1).tolist() for column in figures.values()]
    names, unknown = ("time", *figures, "trusted", "reason"), [None] * (len(columns) + 1)
    for time_ns, reason, *own in zip(
        made.times_ns.tolist(),
        made.reason.tolist(),
        *columns,
        (~made.untrusted).tolist(),
        strict=True,
    ):
        cells = format_time(time_ns), *(unknown if reason else own), REASONS[reason] or None
        yield dict(zip(names, cells, strict=True))
