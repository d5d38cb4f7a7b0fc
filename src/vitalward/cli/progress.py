"""A progress bar on standard error, shown only on a terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.signals.frames import Frame
    from vitalward.signals.recordings import Recording


def slices_of(recording: "Recording", span_ns: int | None = None) -> "Iterator[Sequence[Frame]]":
    slices = recording.frames(span_ns)
    return with_progress(slices, recording.patient, recording.start_ns, recording.end_ns)


def with_progress(
    slices: "Iterable[Sequence[Frame]]", label: str, start_ns: int, end_ns: int
) -> "Iterator[Sequence[Frame]]":
    if not sys.stderr.isatty():
        yield from slices
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(label), total=end_ns - start_ns)
        for frames in slices:
            yield frames
            progress.update(task, completed=max(frame.end_ns for frame in frames) - start_ns)
