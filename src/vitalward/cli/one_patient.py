"""For commands that learn about one patient: all the files as one recording, and its periods."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vitalward.cli.reading import Reading
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.signals.catalogue import Catalogue
    from vitalward.signals.recordings import Recording


def joined(reading: Reading, catalogue: "Catalogue | None" = None) -> "Recording":
    """A bad file ends the command, since what is learned from the rest would mislead."""
    recordings: list[Recording] = []
    named = replace(reading, patient=reading.patient or reading.files[0].stem)
    named.each(recordings.append, catalogue)
    return recordings[0]


def periods_in(path: Path, reading: Reading, recording: "Recording") -> list[tuple[int, int]]:
    """The periods of a table that overlap the recording."""
    from vitalward.signals.recordings import ReadOptions
    from vitalward.signals.recordings.tables.periods import read_periods
    from vitalward.signals.times import format_time

    listed = read_periods(path, ReadOptions(timezone=reading.timezone, day_first=reading.day_first))
    start_ns, end_ns = recording.start_ns, recording.end_ns
    within = [period for period in listed if period[0] < end_ns and period[1] >= start_ns]
    if not within:
        span = f"{format_time(start_ns)} to {format_time(end_ns)}"
        raise InputError(f"{path}: no period is within the recordings, {span}: check the dates")
    if outside := len(listed) - len(within):
        typer.echo(f"note: {path}: periods outside the recordings, left out: {outside}", err=True)
    return within
