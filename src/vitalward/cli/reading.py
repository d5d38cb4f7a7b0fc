"""The FILE... argument and the reading options, shared by every command that opens recordings.

@app.command()
@reads_recordings
def report(reading: Reading, format: Format = Format.json) -> None:
    reading.each(lambda recording: ...)
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vitalward.errors import InputError

if TYPE_CHECKING:
    from vitalward.signals.catalogue import Catalogue
    from vitalward.signals.recordings import ReadOptions, Recording


@dataclass(frozen=True)
class Reading:
    """The files that the user named, and how to read them."""

    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="WFDB, EDF, tables, vendors' exports, or folders of them."
        ),
    ]
    patient: Annotated[
        str | None, typer.Option(metavar="NAME", help="Join the files as this one patient.")
    ] = None
    channel: Annotated[
        list[str] | None,
        typer.Option(
            "--channel",
            "--column",
            metavar="SIGNAL=LABEL",
            help="Read a signal from this channel or column, by label or number. Repeatable.",
        ),
    ] = None
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="SIGNAL=UNIT", help="The unit a signal is really in. Repeatable."),
    ] = None
    time_column: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="A table's time column. Repeatable.")
    ] = None
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The rate of a waveform table without times.")
    ] = None
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="Zone of local times, like Europe/London. [default: UTC]"
        ),
    ] = None
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read a date like 01/02/2024."),
    ] = None

    def each(
        self, use: "Callable[[Recording], object]", catalogue: "Catalogue | None" = None
    ) -> None:
        """Call `use` on each patient's recording: one a file, unless --patient joins them.

        Notes and errors go to standard error. A bad file does not stop the rest: once they are
        done, the command exits with status 2. So put what must follow in a `finally`.
        """
        from vitalward.signals.recordings import join_files, read_file

        options = self._options(catalogue)
        errors = []

        def report(error: InputError) -> None:
            errors.append(error)
            typer.echo(f"error: {error}", err=True)

        for paths in [self.files] if self.patient else [[path] for path in self.files]:
            files = {}
            for path in paths:
                try:
                    files[str(path)] = read_file(path, options)
                except InputError as error:
                    report(error)
            if not files:
                continue
            try:
                recording = join_files(files, self.patient, options)
                prefix = f"{next(iter(files))}: " if len(files) == 1 else ""
                for note in (early := recording.notes):
                    typer.echo(f"note: {prefix}{note}", err=True)
                use(recording)
                for note in recording.notes:
                    if note not in early:
                        typer.echo(f"note: {prefix}{note}", err=True)
            except InputError as error:
                report(error)
        if errors:
            raise typer.Exit(2)

    @property
    def patients(self) -> int:
        return 1 if self.patient else len(self.files)

    def protect_from(self, option: str, out: Path | None) -> None:
        """Refuse to write over one of the files."""
        if out and out.resolve() in {file.resolve() for file in self.files or ()}:
            raise InputError(f"{option} {out} would overwrite a recording: name another file")

    def _options(self, catalogue: "Catalogue | None") -> "ReadOptions":
        from vitalward.signals.catalogue import BUILT_IN
        from vitalward.signals.recordings import ReadOptions

        return ReadOptions(
            channels=_pairs("--channel", self.channel, "ecg=V5"),
            units={k: v[-1] for k, v in _pairs("--unit", self.unit, "glucose=mmol/L").items()},
            time_column=self.time_column or (),
            rate_hz=self.rate,
            timezone=self.timezone,
            day_first=self.day_first,
            catalogue=catalogue or BUILT_IN,
        )


def _pairs(option: str, texts: list[str] | None, example: str) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for text in texts or ():
        signal, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise InputError(f"{option} {text}: name the signal too, as in {option} {example}")
        pairs.setdefault(signal.lower(), []).append(value)
    return pairs


def reads_recordings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command FILE... and the reading options, in place of its parameter `reading`."""
    shared = inspect.signature(Reading).parameters
    own = [p for name, p in inspect.signature(command).parameters.items() if name != "reading"]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        if arguments["files"]:
            from vitalward.signals.recordings import find_recordings

            arguments["files"] = find_recordings(*arguments["files"])
        reading = Reading(**{name: arguments.pop(name) for name in shared})
        command(reading=reading, **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def files_optional(command: Callable[..., None]) -> Callable[..., None]:
    """Put it above `reads_recordings`, and `reading.files` may be None."""
    signature = inspect.signature(command)
    parameters = signature.parameters.values()
    optional = [p.replace(default=None) if p.name == "files" else p for p in parameters]
    command.__signature__ = signature.replace(parameters=optional)  # type: ignore[attr-defined]
    return command
