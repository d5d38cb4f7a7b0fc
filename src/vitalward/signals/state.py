"""Per-patient state: rows of a record array that kernels update and checkpoints save."""

import zlib
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Stateful(Protocol):
    """A stage that remembers something for each slot."""

    def grow(self, slots: int) -> None:
        """Make room for slots 0 to `slots` − 1. New ones start blank."""

    def save(self, slot: int) -> bytes:
        """All that the stage remembers of a slot. Any instance can load it into any slot."""

    def load(self, slot: int, saved: bytes) -> bool:
        """Restore a slot. If `saved` is empty, corrupt or of another layout, blank it: False."""


class StateTable:
    """A row for each slot. Raise `version` when a field changes its meaning but not its type."""

    def __init__(self, dtype: np.dtype[np.void], version: int, **initial: float) -> None:
        self._blank = np.zeros(1, dtype)
        for field, value in initial.items():
            self._blank[field] = value
        self._layout = zlib.crc32(f"{version} {dtype.descr}".encode())
        self._room = self._blank[:0]
        self.rows: NDArray[np.void] = self._room
        # numpy copies records field by field, which is far slower than as bytes.
        self._blank_bytes = self._blank.view(np.uint8)
        self._bytes = np.zeros((0, dtype.itemsize), np.uint8)

    def grow(self, slots: int) -> None:
        used = len(self.rows)
        if slots <= used:
            return
        if slots > len(self._room):
            self._room, old = np.zeros(2 * slots, self._blank.dtype), self._bytes[:used]
            self._bytes = self._room.view(np.uint8).reshape(2 * slots, -1)
            self._bytes[:used] = old
        self.rows = self._room[:slots]
        self._bytes[used:slots] = self._blank_bytes

    def save(self, slot: int) -> bytes:
        row: bytes = self._bytes[slot].tobytes()
        return self._check(row) + row

    def load(self, slot: int, saved: bytes) -> bool:
        check, row = saved[:4], saved[4:]
        fits = len(row) == self._blank.itemsize and check == self._check(row)
        self._bytes[slot] = np.frombuffer(row, np.uint8) if fits else self._blank_bytes
        return fits

    def _check(self, row: bytes) -> bytes:
        return zlib.crc32(row, self._layout).to_bytes(4, "little")
