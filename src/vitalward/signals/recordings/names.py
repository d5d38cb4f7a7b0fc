"""Which files a user means by a folder, a pattern or the name of a WFDB record."""

import glob
import os
import re
from pathlib import Path

FileName = str | os.PathLike[str]

SUFFIXES = (".hea", ".edf", ".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl")
_NO_RECORDING = re.compile(r"(?i)\.|~\$|(readme|licen[cs]e|sha256sums)\b")


def find_recordings(*names: FileName) -> list[Path]:
    """The file to read for each recording that files, folders and glob patterns name.

    A WFDB record is listed once, by its header, however many of its files and segments are named.
    A name that leads to nothing stays in the list, so that reading it says what is wrong.
    """
    named = [path for name in names for path in _matches(Path(name))]
    files = list(dict.fromkeys(main_file(file) for path in named for file in _inside(path)))
    if len(files) > 1 and (headers := [file for file in files if file.suffix.lower() == ".hea"]):
        from vitalward.signals.recordings.wfdb_records import parts_of

        parts = {part for header in headers for part in parts_of(header)}
        files = [file for file in files if file not in parts]
    return files


def main_file(path: Path) -> Path:
    """The header, for a record's bare name or its file of samples or annotations."""
    if path.suffix.lower() not in SUFFIXES and path.name not in ("", ".."):
        for stem in (path.name, path.stem):
            if _exists(header := in_any_case(path.parent / f"{stem}.hea")):
                return header
    return in_any_case(path)


def in_any_case(path: Path) -> Path:
    """Older databases, and copies from some memory cards, have their names in capitals."""
    names = path.name, path.stem + path.suffix.upper(), path.name.lower(), path.name.upper()
    return next((own for name in names if _exists(own := path.parent / name)), path)


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it leaves a forbidden or overlong name for the reader to report."""
    return os.access(path, os.F_OK)


def _matches(path: Path) -> list[Path]:
    found = [] if _exists(path) else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [*map(Path, found)] or [path]


def _inside(path: Path) -> list[Path]:
    files = sorted(path.glob("*")) if _exists(path) else []
    known = [f for f in files if f.suffix.lower() in SUFFIXES and not _NO_RECORDING.match(f.name)]
    return known or [path]
