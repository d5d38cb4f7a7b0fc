"""What a reader skipped, converted or flagged. Notes never quote a cell, which may hold a name."""

from collections.abc import Iterator


class Notes:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self._places: dict[str, str] = {}

    def say(self, text: str) -> None:
        self.counts.setdefault(text, 0)

    def count(self, what: str, count: int, first_line: int | None = None) -> None:
        """Add to the note `what: count`, which exists only once there is something to count."""
        if count:
            self.counts[what] = self.counts.get(what, 0) + int(count)
            if first_line is not None:
                self._places.setdefault(what, f" (first on line {first_line})")

    def __iter__(self) -> Iterator[str]:
        for text, count in self.counts.items():
            yield f"{text}: {count:,}{self._places.get(text, '')}" if count else text
