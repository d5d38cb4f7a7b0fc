"""A file of text, in whatever encoding it was saved. A workbook is the text of its first sheet."""

import csv
import io
import warnings
from pathlib import Path
from typing import TextIO

import charset_normalizer

from vitalward.errors import InputError

# A table's header is among these lines. Vendors put at most 15 above it.
TOP_LINES = 100
_HEAD_BYTES = 2**16

# Tables are mostly digits, too little prose to tell code pages apart by. So few are offered, and
# UTF-8 is preferred wherever it fits.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251"]

# Of what is read whole: readings, JSON and workbooks. Ten years of glucose take 120 MB.
MAX_WHOLE_BYTES = 2**29


class Text:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            # Up to the end of a line, which in UTF-16 has a zero byte, so no character is cut.
            head = file.read(_HEAD_BYTES) + file.readline(16 * _HEAD_BYTES)
            head += b"\0" * (file.read(1) == b"\0")
        self._sheet = _sheet_text(path) if head.startswith(b"PK\3\4") else None
        sample = head if self._sheet is None else b""
        matches = charset_normalizer.from_bytes(sample, threshold=1.0, cp_isolation=_ENCODINGS)
        match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
        if match is None:
            raise InputError("it is not text, a workbook, EDF or a WFDB header: save it as CSV")
        self._encoding = match.encoding
        with self.open() as text:
            self.lines = [line for _ in range(TOP_LINES) if (line := text.readline(_HEAD_BYTES))]
        if not any(line.strip() for line in self.lines):
            raise InputError("it is empty: copy or export it again")

    def open(self) -> TextIO:
        if self._sheet is not None:
            return io.StringIO(self._sheet)
        text = self.path.open(encoding=self._encoding, errors="replace")
        if text.read(1) != "\ufeff":
            text.seek(0)
        return text

    def check_size(self) -> None:
        if self.path.stat().st_size > MAX_WHOLE_BYTES:
            raise InputError(f"it is over {MAX_WHOLE_BYTES >> 20} MB: export shorter periods")


def _sheet_text(path: Path) -> str:
    """The first sheet of a workbook, as tab-separated text."""
    import zipfile

    import openpyxl

    text = io.StringIO()
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WHOLE_BYTES:
                raise InputError(f"it unpacks to over {MAX_WHOLE_BYTES >> 20} MB: save it as CSV")
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheet.values)
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError("it is an archive or a damaged workbook: unpack it, or save CSV") from None
    return text.getvalue()
