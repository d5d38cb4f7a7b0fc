"""`vitalward replay`."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli.options import Config, Rules
from vitalward.cli.progress import slices_of
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.pipeline.replay import Replay
    from vitalward.signals.recordings import Recording

app = typer.Typer()

_CSV = ("patient", "rule", "kind", "priority", "onset", "raised", "resolved", "summary")


@app.command()
@reads_recordings
def replay(
    reading: Reading,
    rules: Rules = None,
    config: Config = None,
    enroll: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How much of the start teaches the personal models.  "
            "[default: 120s for the heart, 14d for glucose]",
        ),
    ] = None,
    forecast_model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A forecaster from `assure train`, for the shipped one."),
    ] = None,
    output: Annotated[Literal["table", "jsonl", "csv"], typer.Option("--format")] = "table",
    html: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="Also write the traces, alerts and verdicts as one page."),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Play into a daemon at mqtt[s]://USER@HOST:PORT, in real time from now, "
            "with the password in VITALWARD_MQTT_PASSWORD.",
        ),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate that --to must have.")
    ] = None,
) -> None:
    """Run recordings through the daemon's pipeline and print their alerts."""
    from vitalward.settings import load_settings
    from vitalward.signals.times import parse_duration

    _, policy = load_settings(config, rules or ())
    if to:
        if html:
            raise InputError("--to judges nothing here, so there is no page to write: drop --html")
        if not reading.patient:
            raise InputError("--to needs --patient: name the patient that the device was added for")
        reading.each(lambda recording: _play(recording, to, ca_file), policy.catalogue)
        return
    if enroll:
        policy = policy.enrolling_for(parse_duration(enroll))
    if forecast_model:
        policy = policy.forecasting_with(forecast_model)

    from vitalward.pipeline import replay as replaying

    page = None
    if html:
        from vitalward.reports.replay_page import ReplayPage

        reading.protect_from("--html", html)
        page = ReplayPage(html, policy, reading.patients, reading.timezone or "UTC")
    if output == "csv":
        typer.echo(",".join(_CSV))

    def judge(recording: "Recording") -> None:
        patient, slices = recording.patient, slices_of(recording)
        run = page.add(recording, slices) if page else replaying.replay(policy, patient, slices)
        for caution in run.cautions():
            typer.echo(f"{run.patient}: {caution}", err=True)
        {"table": _print_table, "jsonl": _print_jsonl, "csv": _print_csv}[output](run)

    try:
        reading.each(judge, policy.catalogue)
    finally:
        if page:
            page.write()
    if policy.forecast_refusal:
        raise InputError(policy.forecast_refusal)


def _print_jsonl(run: "Replay") -> None:
    lines = [*(alert.as_json() for alert in run.findings.alerts), run.summary()]
    typer.echo("\n".join(map(json.dumps, lines)))


def _print_csv(run: "Replay") -> None:
    from vitalward.signals.recordings.table_writers import csv_cell

    rows = [alert.as_json() for alert in run.findings.alerts]
    for row in rows:
        typer.echo(",".join(csv_cell(row[name] or "") for name in _CSV))
    if not rows:
        typer.echo(f"{run.patient}: {run.why_no_alerts()}", err=True)


def _print_table(run: "Replay") -> None:
    from vitalward.signals.times import SECOND, format_duration, format_time

    summary = run.summary()
    typer.echo(f"{run.patient}: {summary['start']} to {summary['end']}")
    rows = [
        {
            "raised": format_time(alert.raised_ns),
            "lasted": "to the end"
            if alert.resolved_ns is None
            else format_duration(alert.resolved_ns - alert.onset_ns),
            "priority": alert.priority,
            "rule": alert.rule,
            "summary": alert.summary,
        }
        for alert in run.findings.alerts
    ]
    print_table(rows, empty=run.why_no_alerts())
    if counts := Counter(row["rule"] for row in rows):
        typer.echo(f"In all: {', '.join(f'{n} {rule}' for rule, n in sorted(counts.items()))}")
    for signal, seconds in summary["vetting_seconds"].items():
        shares = (
            f"{verdict.replace('_', ' ')} {format_duration(round(total * SECOND))}"
            for verdict, total in seconds.items()
            if total
        )
        typer.echo(f"Vetting of {signal}: {', '.join(shares) or 'too short'}")
    typer.echo()


def _play(recording: "Recording", url: str, ca_file: Path | None) -> None:
    import asyncio

    from vitalward.sensor import Sensor, parse_url, play
    from vitalward.signals.times import SECOND, format_duration

    address = parse_url(url, ca_file)
    length = format_duration(recording.end_ns - recording.start_ns)

    async def publish() -> Sensor:
        async with Sensor(address) as sensor:
            typer.echo(f"playing {length} to {address}", err=True)
            await play(sensor, slices_of(recording, SECOND))
        return sensor

    sensor = asyncio.run(publish())
    if sensor.last_refusal:
        raise InputError(f"{sensor.refused} messages were refused: {sensor.last_refusal.detail}")
