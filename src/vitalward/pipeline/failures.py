"""Models run so that a failure in one never costs a physiological alarm."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class Failures:
    """`failed` names each part that has raised an exception, until the caller clears it."""

    def __init__(self) -> None:
        self.failed: set[str] = set()
        self._logged: set[str] = set()

    @contextmanager
    def surviving(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            if part not in self._logged:
                log.exception("%s failed", part)
            self.failed.add(part)
            self._logged.add(part)
