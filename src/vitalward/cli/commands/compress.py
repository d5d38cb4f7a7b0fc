"""`vitalward compress`, `decompress` and `battery`."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vitalward.cli.options import TableOrJson
from vitalward.cli.progress import with_progress
from vitalward.cli.reading import Reading, reads_recordings
from vitalward.cli.tables import print_table
from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.compression.energy import EnergyModel
    from vitalward.compression.files import Summary
    from vitalward.signals.frames import Waveform
    from vitalward.signals.recordings import Recording

app = typer.Typer()

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]
SignalName = Annotated[str, typer.Option("--signal", metavar="NAME", help="The waveform to use.")]
Prdn = Annotated[
    float | None,
    typer.Option(metavar="PERCENT", help="The most error for wavelet and model. [default: 9]"),
]

_BATTERY_TRIAL_S = 1_800


@app.command()
@reads_recordings
def compress(
    reading: Reading,
    output: Output,
    signal: SignalName = "ecg",
    codec: Annotated[
        Literal["lossless", "wavelet", "model", "gemrem", "cs", "gencs"],
        typer.Option(help="model is the recommended lossy codec for an ECG."),
    ] = "lossless",
    prdn: Prdn = None,
    format: TableOrJson = "table",
) -> None:
    """Compress one waveform of a recording, and print the size and the error."""
    from vitalward.compression.codecs import DEFAULT_PRDN, check_settings
    from vitalward.compression.files import compress_file

    if len(reading.files) > 1 and not reading.patient:
        raise InputError("one file is compressed at a time: name one, or join them with --patient")
    if prdn is not None and codec not in ("wavelet", "model"):
        typer.echo(f"note: {codec} is not held to --prdn: only wavelet and model are", err=True)
    if codec in ("cs", "gencs"):
        typer.echo(f"note: {codec} can lose or add alerts: keep the original", err=True)
    limit = DEFAULT_PRDN if prdn is None else prdn
    check_settings(codec, limit)
    sources = [*reading.files, *(path.with_suffix(".dat") for path in reading.files if path.name)]
    _refuse_to_overwrite(output, sources)

    def write(recording: "Recording") -> None:
        with _replacing(output) as draft, draft.open("wb") as file:
            summary = compress_file(_waveforms(recording, signal), file, codec, limit)
        _print_summary(summary, format)

    reading.each(write)


@app.command()
def decompress(
    file: Annotated[Path, typer.Argument(help="A file written by compress.")],
    output: Output,
    recovery: Annotated[
        Literal["personal", "classic"],
        typer.Option(help="For cs: with the personal model, or by wavelet sparsity alone."),
    ] = "personal",
    format: TableOrJson = "table",
) -> None:
    """Write a compressed waveform as FILE.hea, FILE.edf or FILE.csv."""
    from vitalward.compression.files import Summary, decompress_file
    from vitalward.signals.catalogue import MEASURED
    from vitalward.signals.recordings.edf_writer import write_edf
    from vitalward.signals.recordings.table_writers import write_csv
    from vitalward.signals.recordings.wfdb_writer import write_wfdb

    suffix, summary = output.suffix.lower(), Summary()
    if suffix not in (".hea", ".edf", ".csv"):
        raise InputError(f"{output}: end the name with .hea, .edf or .csv, to choose its format")
    _refuse_to_overwrite(output.with_suffix(".dat") if suffix == ".hea" else output, [file])

    def frames() -> "Iterator[Waveform]":
        try:
            with file.open("rb") as source:
                for frame in decompress_file(source, summary, classic=recovery == "classic"):
                    if frame.signal not in MEASURED:
                        raise InputError(f"it holds {frame.signal}, which is not a known signal")
                    yield frame
        except InputError as error:
            raise InputError(f"{file}: {error}; check the name, or copy the file again") from None
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from None

    if suffix == ".hea":
        with _naming(output):
            write_wfdb(frames(), output)
    elif suffix == ".edf":
        with _replacing(output) as draft, draft.open("wb") as binary:
            write_edf(frames(), binary)
    else:
        with _replacing(output) as draft, draft.open("w", encoding="utf-8", newline="") as text:
            write_csv(frames(), text)
    if recovery == "classic" and summary.codec == "cs":
        summary.prdn_percent = None  # It was measured with the other recovery.
    _print_summary(summary, format)


@app.command()
@reads_recordings
def battery(
    reading: Reading,
    signal: SignalName = "ecg",
    prdn: Prdn = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Change a figure of the energy model. Repeatable."),
    ] = None,
    format: TableOrJson = "table",
) -> None:
    """Estimate a sensor's battery life with each codec, from a recording's first half hour."""
    from vitalward.compression import CODECS, Encoder
    from vitalward.compression.codecs import DEFAULT_PRDN, NEED_A_MODEL, SENSING, has_beats
    from vitalward.compression.energy import raw_usage, usage_of
    from vitalward.compression.files import SECTION_SAMPLES, digitise

    model, limit = _energy_model(assume or []), DEFAULT_PRDN if prdn is None else prdn

    def estimate(recording: "Recording") -> None:
        frames, room = [], SECTION_SAMPLES
        for frame in _waveforms(recording, signal):
            room = min(room, math.ceil(_BATTERY_TRIAL_S * frame.rate_hz))
            frames.append(frame.cut(0, room))
            if (room := room - len(frame.samples)) <= 0:
                break
        _, frames = digitise(frames)
        usages = {"raw": raw_usage(frames)}
        for codec in CODECS:
            if codec not in NEED_A_MODEL or has_beats(signal, frames[0].rate_hz):
                for analogue in (False, True) if codec in SENSING else (False,):
                    encoder = Encoder(codec, limit, analogue=analogue)
                    usages[codec + " analogue" * analogue] = usage_of(encoder, frames)
        rows = [
            {"codec": codec, "bytes_per_s": round(usage.payload_bytes / usage.seconds, 1)}
            | {f"{part}_uw": round(uw, 1) for part, uw in model.powers_uw(usage).items()}
            | {"days": round(model.days(usage), 1)}
            for codec, usage in usages.items()
        ]
        assumed = dataclasses.asdict(model)
        if format == "json":
            typer.echo(
                json.dumps({"patient": recording.patient, "assumed": assumed, "codecs": rows})
            )
        else:
            print_table(rows, empty="")
            typer.echo("assumed: " + " ".join(f"{name}={x:g}" for name, x in assumed.items()))

    reading.each(estimate)


def _energy_model(assumptions: list[str]) -> "EnergyModel":
    from vitalward.compression.energy import EnergyModel

    figures = dataclasses.asdict(EnergyModel())
    for text in assumptions:
        name, _, value = (part.strip() for part in text.partition("="))
        if name not in figures:
            raise InputError(f"--assume {text}: name one of {', '.join(figures)}")
        try:
            figures[name] = float(value)
        except ValueError:
            figures[name] = math.nan
        if not 0 < figures[name] < math.inf:
            raise InputError(f"--assume {text}: give a number above 0, as in {name}=1.5")
    return EnergyModel(**figures)


def _waveforms(recording: "Recording", signal: str) -> "Iterator[Waveform]":
    from vitalward.signals.catalogue import BUILT_IN
    from vitalward.signals.frames import Waveform

    held = [name for name, info in recording.signals.items() if info.rate_hz]
    held = [name for name in held if BUILT_IN[name].form == "waveform"]
    if signal not in held:
        mend = f"give --signal {' or '.join(held)}" if held else "it has only readings"
        raise InputError(f"{recording.patient} has no waveform {signal[:40]!r}: {mend}")
    slices = with_progress(recording.frames(), signal, recording.start_ns, recording.end_ns)
    return (
        f for frames in slices for f in frames if f.signal == signal and isinstance(f, Waveform)
    )


def _refuse_to_overwrite(output: Path, sources: list[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in sources):
        raise InputError(f"{output} is being read: write to another name")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file: name a file to write")


@contextmanager
def _naming(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{output}: cannot write it: {error.strerror}") from None


@contextmanager
def _replacing(output: Path) -> Iterator[Path]:
    """A draft that takes the output's name only when it is whole."""
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    with _naming(output):
        try:
            yield draft
            draft.replace(output)
        finally:
            draft.unlink(missing_ok=True)


def _print_summary(summary: "Summary", format: str) -> None:
    row = dataclasses.asdict(summary)
    row["bits_per_sample"] = round(8 * summary.bytes / max(summary.samples, 1), 4)
    row["ratio_to_16_bits"] = round(2 * summary.samples / summary.bytes, 2)
    if format == "json":
        typer.echo(json.dumps(row))
    else:
        print_table([row], empty="")
