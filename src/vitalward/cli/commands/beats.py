"""`vitalward beats`."""

from typing import TYPE_CHECKING, Annotated

import typer

from vitalward.cli.reading import Reading, reads_recordings
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.signals.recordings import Recording

app = typer.Typer()


@app.command()
@reads_recordings
def beats(
    reading: Reading,
    signal: Annotated[str, typer.Option(metavar="NAME", help="The ECG lead.")] = "ecg",
) -> None:
    """List the heartbeats in ECG recordings, as CSV.

    `sample` counts from the lead's first, and `interval_ms` is since the beat before.
    """
    if signal.partition("_")[0] != "ecg":
        raise InputError(f"--signal {signal}: name an ECG lead, such as ecg or ecg_2")
    typer.echo("patient,time,sample,interval_ms")
    reading.each(lambda recording: _print(recording, signal))


def _print(recording: "Recording", signal: str) -> None:
    from vitalward.models.beats import read_beats
    from vitalward.signals.recordings.table_writers import csv_cell
    from vitalward.signals.times import SECOND, format_time

    patient, start_ns, lines = csv_cell(recording.patient), None, []
    for stretch in recording.runs(signal):
        start_ns = stretch.start_ns if start_ns is None else start_ns
        step_ns, before = SECOND / stretch.rate_hz, None
        first = round((stretch.start_ns - start_ns) / step_ns)
        for index in read_beats(stretch.read, stretch.count, stretch.rate_hz).tolist():
            time = format_time(stretch.start_ns + round(index * step_ns))
            interval_ms = "" if before is None else round((index - before) * step_ns / 1e6, 1)
            lines.append(f"{patient},{time},{first + index},{interval_ms}\n")
            before = index
    typer.echo("".join(lines) or f"{recording.patient}: no beats found\n", nl=False, err=not lines)
