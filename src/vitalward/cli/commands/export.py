"""`vitalward export`."""

import csv
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from time import time_ns
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal

import typer

from vitalward.cli.options import DEFAULT_DATA_DIR, Config, DataDir
from vitalward.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection


app = typer.Typer()


@app.command()
def export(
    patient: str,
    signal: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="CSV holds one signal. The others hold all by default."),
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    output: Annotated[
        Literal["csv", "edf", "fhir"] | None,
        typer.Option("--format", help="[default: edf for -o FILE.edf, else csv]"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="[default: standard output]"),
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="In ISO 8601.")] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="In ISO 8601.")] = None,
    set_aside: Annotated[
        bool,
        typer.Option("--set-aside", help="Instead, list conflicting and misdated samples as CSV."),
    ] = False,
    config: Config = None,
) -> None:
    """Write what is stored of a patient, or as FHIR what is vetted. The daemon may be running."""
    import numpy as np

    from vitalward.settings.files import load_catalogue
    from vitalward.signals.catalogue import DERIVED, Signal
    from vitalward.signals.frames import Readings
    from vitalward.signals.recordings.edf_writer import write_edf
    from vitalward.signals.recordings.table_writers import write_csv
    from vitalward.signals.times import FOREVER, NEVER, parse_time
    from vitalward.store.database import Database
    from vitalward.store.record import Record

    if Path(patient).is_file() and not data_dir.is_dir():
        raise InputError(f"{patient} is a file: name a stored patient, or use `vitalward inspect`")
    output = output or ("edf" if out and out.suffix.lower() == ".edf" else "csv")
    bounds_ns = parse_time(start) if start else NEVER, parse_time(end) if end else FOREVER
    if bounds_ns[0] >= bounds_ns[1]:
        raise InputError("--start is not before --end, so nothing is between them: swap the two")
    with Database(data_dir) as database, database.read() as connection:
        if set_aside:
            with _opened(out, "w") as file:
                _write_aside(connection, patient, signal, bounds_ns, file)
            return
        if output == "fhir":
            _write_fhir(connection, patient, signal, bounds_ns, out, config)
            return
        record = Record(connection, patient)
        signals = signal or sorted(record.extents_ns.keys() - DERIVED.keys())
        if output == "csv" and len(signals) != 1:
            raise InputError(f"CSV holds one signal: give --signal, one of {', '.join(signals)}")
        # Only the settings know the unit of a signal that they declare.
        catalogue = {name: Signal("", "reading", 0) for name in signals} | dict(
            load_catalogue(config)
        )
        slices = record.frames(signals, *bounds_ns, stated_rates=output == "edf")
        frames = chain(next(slices, []), chain.from_iterable(slices))
        lossy = {name: record.reconstructed(name, *bounds_ns) for name in signals}
        with _opened(out, "w" if output == "csv" else "wb") as file:
            if output == "csv":
                write_csv(frames, file, catalogue, with_codec=any(lossy.values()))
                return
            # EDF+ holds readings as annotations: 1 where a reconstruction starts, 0 where it ends.
            marks = []
            for name, stretches in lossy.items():
                for first_ns, last_ns, codec in stretches:
                    label = f"reconstructed:{name}:{codec}"
                    times_ns = np.clip([first_ns, last_ns], *bounds_ns)
                    marks.append(Readings(patient, label, times_ns, np.array([1.0, 0.0])))
                    catalogue[label] = Signal("", "reading", 0)
            write_edf(chain(frames, marks), file, catalogue)


@contextmanager
def _opened(path: Path | None, mode: str, *, is_text: bool = False) -> Iterator[Any]:
    """A new file is for its owner alone, like the store."""
    if path is None:
        if mode == "wb" and not is_text and sys.stdout.isatty():
            raise InputError("this format is not text: give --out FILE, or redirect the output")
        yield sys.stdout if mode == "w" else sys.stdout.buffer
        return
    try:
        with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give --out a file that can be written"
        ) from None


def _write_fhir(
    connection: "Connection",
    patient: str,
    signals: list[str] | None,
    bounds_ns: tuple[int, int],
    out: Path | None,
    config: Path | None,
) -> None:
    from vitalward.reports.fhir import bundle
    from vitalward.settings.fhir import Fhir
    from vitalward.settings.files import load_settings
    from vitalward.signals.catalogue import BUILT_IN, DERIVED
    from vitalward.store import log, parcels
    from vitalward.store.record import Record

    settings, catalogue = Fhir(), BUILT_IN
    if config:
        whole, policy = load_settings(config)
        settings, catalogue = whole.fhir or settings, policy.catalogue
    tail = log.tail(connection, patient)
    measured = sorted(Record(connection, patient, tail).extents_ns.keys() - DERIVED.keys())
    counts = dict.fromkeys(signals or measured, 0)
    if unknown := [name for name in counts if name not in measured]:
        raise InputError(f"{patient} has no measured {unknown[0][:40]}: use {', '.join(measured)}")

    def counted() -> Iterator[parcels.Parcel]:
        for name in counts:
            for one in parcels.releasable(connection, patient, name, bounds_ns, time_ns(), tail):
                counts[name] += one.size
                yield one

    with _opened(out, "wb", is_text=True) as file:
        file.writelines(bundle(patient, counted(), settings, catalogue))
    written = ", ".join(f"{count:,} of {name}" for name, count in counts.items())
    rest = "Any others have yet to settle, or are in `vitalward quarantine list`."
    typer.echo(f"Samples written: {written}. {rest}", err=True)


def _write_aside(
    connection: "Connection",
    patient: str,
    signals: list[str] | None,
    bounds_ns: tuple[int, int],
    file: IO[str],
) -> None:
    from vitalward.signals.recordings.table_writers import value_texts
    from vitalward.signals.times import format_time
    from vitalward.store import aside

    rows = csv.writer(file, lineterminator="\n")
    rows.writerow(("time", "why", "value", "signal"))
    for why, frame in aside.kept(connection, patient):
        if not signals or frame.signal in signals:
            for at_ns, value in zip(frame.times_ns, value_texts(frame.values), strict=True):
                if bounds_ns[0] <= at_ns < bounds_ns[1]:
                    rows.writerow((format_time(at_ns), why, value, frame.signal))
