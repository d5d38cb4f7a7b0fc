"""A stored patient, read back like a recording."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.overlaps import clip, slack_ns
from vitalward.signals.times import DAY, FOREVER, MINUTE, NEVER
from vitalward.store import log, reconstructed, samples

_WAVEFORM_SLICE_NS = 10 * MINUTE
_READINGS_SLICE_NS = 30 * DAY


class Record:
    """All that was acknowledged for a patient, whether or not the daemon is running.

    `tail` is the patient's frames that are only in the log. Without it the log is searched.
    """

    def __init__(
        self, connection: Connection, patient: str, tail: Sequence[Frame] | None = None
    ) -> None:
        self.patient = patient
        self._connection = connection
        self._tail = log.tail(connection, patient) if tail is None else tail
        self.extents_ns = {
            signal: extent for (_, signal), extent in samples.extents(connection, [patient]).items()
        }
        for frame in self._tail:
            start_ns, end_ns = self.extents_ns.get(frame.signal, (FOREVER, NEVER))
            extent = min(start_ns, frame.start_ns), max(end_ns, frame.end_ns)
            self.extents_ns[frame.signal] = extent
        if not self.extents_ns:
            raise InputError(f"no data is stored for {patient[:80]!r}: check the patient's id")

    def reconstructed(
        self, signal: str, start_ns: int = NEVER, end_ns: int = FOREVER
    ) -> list[reconstructed.Stretch]:
        stream = self.patient, signal
        return reconstructed.stretches(self._connection, *stream, start_ns, end_ns, self._tail)

    def frames(
        self,
        signals: Sequence[str],
        start_ns: int = NEVER,
        end_ns: int = FOREVER,
        *,
        stated_rates: bool = False,
    ) -> Iterator[list[Frame]]:
        """Each next slice of time, with waveforms on the steady clock by which they were judged.

        That clock follows a device's true rate. With `stated_rates`, for formats that hold one
        rate a signal, frames are laid end to end until they are further off than jitter explains.
        """
        if missing := [signal for signal in signals if signal not in self.extents_ns]:
            raise InputError(
                f"{self.patient} has no {missing[0][:40]}: use {', '.join(sorted(self.extents_ns))}"
            )
        # The frame that holds the first sample starts before it.
        cursors_ns = dict.fromkeys(signals, start_ns - samples.LONGEST_FRAME_NS)
        clocks: dict[str, Joiner] = {}
        ends_ns: dict[str, int] = {}
        dense = (
            samples.is_waveform(self._connection, self.patient, s, self._tail) for s in signals
        )
        slice_ns = _WAVEFORM_SLICE_NS if any(dense) else _READINGS_SLICE_NS
        while frames := samples.next_slice(
            self._connection, self.patient, cursors_ns, slice_ns, self._tail
        ):
            if frames[0].start_ns >= end_ns:
                return
            steady: list[Frame] = [frame for frame in frames if not isinstance(frame, Waveform)]
            for signal in signals:
                own = [f for f in frames if isinstance(f, Waveform) and f.signal == signal]
                if stated_rates:
                    steady += _end_to_end(own, ends_ns)
                elif own:
                    clock = clocks.setdefault(signal, Joiner())
                    clock.grow(1)
                    steady += clock.steady(own)
            if wanted := clip(steady, start_ns, end_ns):
                yield wanted


def _end_to_end(frames: Sequence[Waveform], ends_ns: dict[str, int]) -> Iterator[Waveform]:
    for frame in frames:
        end_ns = ends_ns.get(frame.signal, NEVER)
        if frame.start_ns - end_ns <= slack_ns(frame.end_ns - frame.start_ns):
            frame = replace(frame, start_ns=end_ns)
        ends_ns[frame.signal] = frame.end_ns
        yield frame
