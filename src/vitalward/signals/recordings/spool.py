"""Samples kept in a temporary file, so that a long table costs no more memory than a short one."""

import tempfile
import weakref

import numpy as np

from vitalward.signals.recordings.runs import Values

# Short recordings stay in memory, so that hundreds of them hold no file descriptors.
_IN_MEMORY_BYTES = 2**20


class Spool:
    """The file has no name and is its owner's alone. It goes when the spool does."""

    def __init__(self) -> None:
        self.count = 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, values: Values) -> None:
        self._file.seek(8 * self.count)
        self._file.write(values.tobytes())
        self.count += len(values)

    def read(self, first: int, stop: int) -> Values:
        values = np.empty(stop - first)
        self._file.seek(8 * first)
        self._file.readinto(values.data)
        return values

    def read_reversed(self, first: int, stop: int) -> Values:
        return self.read(self.count - stop, self.count - first)[::-1].copy()
