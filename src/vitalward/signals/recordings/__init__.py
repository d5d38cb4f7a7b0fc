"""Recording files: WFDB, EDF, tables and vendors' exports, read into frames and written from them.

Each format's library is imported only when a file needs it. A reader gives the `Contents` of a
file: `readings` in memory, and `runs` of samples that stay on disk. A `Recording` merges them.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vitalward.errors import InputError
from vitalward.signals.recordings.names import SUFFIXES, FileName, find_recordings, main_file
from vitalward.signals.recordings.options import ReadOptions, listed
from vitalward.signals.recordings.recording import Contents, Recording, SignalInfo

__all__ = ["ReadOptions", "Recording", "SignalInfo", "find_recordings", "read_recording"]


def read_recording(
    paths: FileName | Iterable[FileName], *, patient: str | None = None, **options: Any
) -> Recording:
    """Open one patient's file, or several merged by time. `options` are those of `ReadOptions`.

    `patient` is the first file's stem by default. A bad file raises `InputError`.
    """
    settings = ReadOptions(**options)
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
    if not files:
        raise InputError("no file to read: name at least one")
    contents = {str(path): read_file(path, settings) for path in files}
    return join_files(contents, patient, settings)


def read_file(path: Path, options: ReadOptions) -> Contents:
    """What one file holds. Errors start with the file's name."""
    try:
        contents = _read_by_format(main_file(path), options)
        if not contents.runs and not contents.readings:
            raise InputError(
                "; ".join([f"it holds no readings ({contents.format})", *contents.notes])
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    return contents


def join_files(files: dict[str, Contents], patient: str | None, options: ReadOptions) -> Recording:
    """One patient's recording, from what `read_file` found in each named file."""
    for name, labels in options.channels.items():
        if not any(name in file.named for file in files.values()):
            wanted = " or ".join(map(repr, listed(labels)))
            raise InputError(
                f"{', '.join(files)}: no channel or column is {wanted}: "
                f"give --channel {name}= a label or a number from the file"
            )
    return Recording(patient or Path(next(iter(files))).stem, files, options.catalogue)


def _read_by_format(path: Path, options: ReadOptions) -> Contents:
    suffix = path.suffix.lower()
    if path.is_dir():
        raise InputError(
            "it is a folder: read each of the files that find_recordings lists"
            if find_recordings(path) != [path]
            else f"it holds no recording ({', '.join(SUFFIXES)}): name a folder inside, or a file"
        )
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file: name the files themselves")
    with path.open("rb") as file:
        head = file.read(8)
    if not head:
        raise InputError("it is empty: copy or export it again")
    if suffix == ".hea":
        from vitalward.signals.recordings.wfdb_records import read_wfdb

        return read_wfdb(path, options)
    if suffix == ".edf" or head == b"0       ":
        from vitalward.signals.recordings.edf import read_edf

        return read_edf(path, options)
    from vitalward.signals.recordings.json_exports import is_json, read_json
    from vitalward.signals.recordings.text import Text

    if is_json(text := Text(path)):
        return read_json(text, options)
    from vitalward.signals.recordings.tables.reader import read_table

    return read_table(text, options)
