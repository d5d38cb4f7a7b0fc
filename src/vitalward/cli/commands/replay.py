"""`vitalward replay`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli.options import Config, Rules
from vitalward.cli.progress import with_progress
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.pipeline.replay import Replay
    from vitalward.settings import Policy
    from vitalward.signals.recordings import Recording

app = typer.Typer()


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
    output: Annotated[Literal["table", "jsonl"], typer.Option("--format")] = "table",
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

    from vitalward.pipeline.replay import Replay
    from vitalward.reports.replay_page import ReplayPage

    if html and html.resolve() in {file.resolve() for file in reading.files}:
        raise InputError(f"--html {html} would overwrite a recording: name another file")
    page = html and ReplayPage(html, policy, 1 if reading.patient else len(reading.files))

    def judge(recording: "Recording") -> None:
        patient, span_ns = recording.patient, (recording.start_ns, recording.end_ns)
        run = Replay(policy, patient)
        for frames in with_progress(recording.frames(), patient, *span_ns):
            outcome = run.feed(frames)
            if page:
                page.note(recording, outcome)
        run.finish()
        for part in run.take_failures():
            typer.echo(f"{patient}: {part} failed, so some of its alerts may be missing", err=True)
        if page:
            page.add(recording, run)
        if output == "jsonl":
            for line in [*(alert.as_json() for alert in run.findings.alerts), run.summary()]:
                typer.echo(json.dumps(line))
        else:
            _print(run, policy)

    try:
        reading.each(judge, policy.catalogue)
    finally:
        if page:
            page.write()
    if policy.forecast_refusal:
        raise InputError(policy.forecast_refusal)


def _print(run: "Replay", policy: "Policy") -> None:
    from vitalward.reports.replay_page import why_no_alerts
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
    print_table(rows, empty=why_no_alerts(run, policy))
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
    span_ns = recording.start_ns, recording.end_ns

    async def publish() -> Sensor:
        async with Sensor(address) as sensor:
            typer.echo(f"playing {format_duration(span_ns[1] - span_ns[0])} to {address}", err=True)
            slices = with_progress(recording.frames(SECOND), recording.patient, *span_ns)
            await play(sensor, slices)
        return sensor

    sensor = asyncio.run(publish())
    if sensor.last_refusal:
        raise InputError(f"{sensor.refused} messages were refused: {sensor.last_refusal.detail}")
