"""A virtual patient's frames in slices of time, and as recordings."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.recordings.edf_writer import write_edf
from vitalward.signals.recordings.table_writers import write_glucose_table
from vitalward.simulator import diabetes, heart
from vitalward.simulator.patient import VirtualPatient


def slices(
    patient: VirtualPatient, start_ns: int, end_ns: int, span_ns: int
) -> Iterator[list[Frame]]:
    """The frames of each next `span_ns` that has any. Those before `start_ns` are in the first."""
    for from_ns in range(start_ns, end_ns, span_ns):
        if frames := patient.frames(min(from_ns + span_ns, end_ns)):
            yield frames


def file_names(patient: str, signals: Iterable[str]) -> list[str]:
    """EDF+ for the waveforms, and the plain glucose table for the rest."""
    holds = {".edf": set(heart.RATES_HZ), ".csv": set(diabetes.SIGNALS)}
    return [patient + suffix for suffix, held in holds.items() if held.intersection(signals)]


def write_recordings(paths: Sequence[Path], chunks: Iterable[Sequence[Frame]]) -> None:
    """Write one patient's `file_names`. Only readings are held in memory."""
    readings: list[Frame] = []

    def waveforms() -> Iterator[Frame]:
        for frames in chunks:
            readings.extend(frame for frame in frames if not isinstance(frame, Waveform))
            yield from (frame for frame in frames if isinstance(frame, Waveform))

    stream = waveforms()
    for path in paths:
        if path.suffix == ".edf":
            with path.open("wb") as file:
                write_edf(stream, file)
        else:
            list(stream)  # runs the patient, if there was no EDF file to do so
            with path.open("w", encoding="utf-8", newline="") as table:
                write_glucose_table(readings, table)
