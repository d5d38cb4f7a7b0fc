"""`vitalward report`."""

import sys
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli.options import DEFAULT_DATA_DIR, Config, DataDir, Rules
from vitalward.cli.progress import slices_of
from vitalward.cli.reading import Reading, files_optional, reads_recordings
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.reports.report import Report
    from vitalward.signals.recordings import Recording

app = typer.Typer()


@app.command()
@files_optional
@reads_recordings
def report(
    reading: Reading,
    output: Annotated[
        Literal["json", "html"] | None,
        typer.Option("--format", help="[default: html for -o FILE.html, else json]"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="[default: standard output]"),
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="A date or time, in --timezone.")
    ] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, not including.")] = None,
    glucose_unit: Annotated[
        Literal["mg/dL", "mmol/L"], typer.Option(case_sensitive=False, help="The unit to show.")
    ] = "mg/dL",
    data_dir: DataDir = DEFAULT_DATA_DIR,
    rules: Rules = None,
    config: Config = None,
) -> None:
    """Report on recordings or, with --patient and no file, on a stored patient."""
    if not reading.files and not reading.patient:
        raise InputError("name a file, or a stored patient with --patient and --data-dir")
    if not reading.files and (rules or config):
        raise InputError("a stored patient's alerts are those on record: drop --rules and --config")
    reading.protect_from("--out", out)
    is_page = output == "html" if output else bool(out and out.suffix.lower() in (".html", ".htm"))
    from vitalward.reports.report import Scope, recording_report
    from vitalward.settings import load_settings
    from vitalward.signals.recordings import ReadOptions
    from vitalward.signals.times import FOREVER, NEVER

    policy = load_settings(config, rules or ())[1] if reading.files else None
    zone = ReadOptions(timezone=reading.timezone).zone
    start_ns = _time_ns("--start", start, zone) if start else NEVER
    end_ns = _time_ns("--end", end, zone) if end else FOREVER
    if start_ns >= end_ns:
        raise InputError("--end is not after --start: swap them, or give a later --end")
    scope, reports = Scope(start_ns, end_ns, zone, glucose_unit), []

    def add(recording: "Recording") -> None:
        assert policy
        patient, extent_ns = recording.patient, (recording.start_ns, recording.end_ns)
        reports.append(recording_report(policy, patient, slices_of(recording), extent_ns, scope))
        for caution in reports[-1].failures:
            typer.echo(f"{patient}: {caution}", err=True)

    try:
        if policy:
            reading.each(add, policy.catalogue)
        else:
            from vitalward.reports.stored_report import stored_report
            from vitalward.store.database import Database

            with Database(data_dir) as database, database.read() as connection:
                reports.append(stored_report(connection, reading.patient or "", scope))
    finally:
        if reports:
            _write(reports, is_page, out)
    if policy and policy.forecast_refusal:
        raise InputError(policy.forecast_refusal)


def _time_ns(option: str, text: str, zone: tzinfo) -> int:
    from vitalward.signals.recordings.readings import YEARS
    from vitalward.signals.times import to_ns

    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.year not in YEARS:
        raise InputError(f"{option} {text[:40]}: write a time like 2027-01-02 or 2027-01-02T10:00")
    return to_ns(moment.replace(tzinfo=moment.tzinfo or zone))


def _write(reports: "list[Report]", is_page: bool, out: Path | None) -> None:
    if is_page:
        from vitalward.reports.report_page import report_page

        content = report_page(reports).encode(errors="replace")
    else:
        import json

        content = "".join(f"{json.dumps(one.as_json())}\n" for one in reports).encode()
    if out is None:
        sys.stdout.buffer.write(content)
        return
    try:
        out.write_bytes(content)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}; name a file that can be written") from None
