"""A shape as a rule file writes it, and as it is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from vitalward.errors import InputError, suggest
from vitalward.monitors.parameters import parse_amount
from vitalward.monitors.shapes.automaton import Automaton
from vitalward.monitors.shapes.syntax import MatchError, parse
from vitalward.signals.catalogue import Catalogue, Signal
from vitalward.signals.times import DAY, MILLISECOND, SECOND, parse_duration
from vitalward.signals.units import unit_size

# For one patient's beat, reading or second of waveform, at the worst: about 30 ms.
MAX_WORK = 10_000_000
MAX_POINTS = 4_096  # in a match, which is what each patient's checkpoint keeps
MAX_AVERAGE = 64
# A beat is known about half a second after it at the soonest, so no match waits for samples.
MAX_BEFORE_NS, MAX_AFTER_NS = SECOND, 400 * MILLISECOND
MAX_BEAT_STEP_NS = 20 * MILLISECOND
WITH_BEATS = ("ecg", "ecg_2", "ppg", "abp")
_WAVEFORM_HOLD_NS, _BEAT_HOLD_NS = 2 * SECOND, 10 * SECOND


class ShapeError(InputError):
    """A fault in a shape. `key` leads from its entry to the value at fault."""

    def __init__(self, key: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.key = key


class BeatsEntry(msgspec.Struct, frozen=True):
    before: str
    after: str
    average: str = "1"


class ShapeEntry(msgspec.Struct, frozen=True):
    """docs/shapes.md describes the fields."""

    signal: str
    every: str
    tolerance: str
    match: str
    longest: str | None = None
    beats: BeatsEntry | None = None


@dataclass(frozen=True)
class Shape:
    """`tolerance` is in the signal's unit or, if `is_relative`, a share of a beat's height.

    `before` and `after` are steps around a beat. `work` is what MAX_WORK limits.
    """

    entry: ShapeEntry
    source: Signal
    step_ns: int
    tolerance: float
    is_relative: bool
    before: int
    after: int
    average: int
    work: int
    automaton: Automaton = field(compare=False)

    @property
    def signal(self) -> str:
        return self.entry.signal

    @property
    def at_beats(self) -> bool:
        return self.entry.beats is not None

    @property
    def output(self) -> Signal:
        """The signal that the shape's name stands for."""
        if self.at_beats:
            return Signal("", "derived", _BEAT_HOLD_NS)
        hold_ns = _WAVEFORM_HOLD_NS if self.source.form == "waveform" else self.source.hold_ns
        return Signal("", "derived", hold_ns + self.step_ns)

    @property
    def lookback_ns(self) -> int:
        if self.at_beats:
            return _BEAT_HOLD_NS + 2 * self.average * SECOND
        return self.automaton.longest * self.step_ns + self.output.hold_ns


@contextmanager
def _at(*key: str) -> Iterator[None]:
    try:
        yield
    except MatchError as error:
        raise ShapeError(key, str(error)) from None
    except InputError as error:
        raise ShapeError(key, f"{key[-1]}: {error}") from None


def read_shape(entry: ShapeEntry, catalogue: Catalogue) -> Shape:
    """Raises ShapeError for the first fault, such as work that is unbounded or past MAX_WORK."""
    with _at("signal"):
        source = _source(entry, catalogue)
    with _at("every"):
        step_ns = parse_duration(entry.every)
        if not MILLISECOND <= step_ns <= DAY:
            raise InputError("write a time between 1ms and 1d")
        if entry.beats and step_ns > MAX_BEAT_STEP_NS:
            raise InputError(f"around beats it is at most {MAX_BEAT_STEP_NS // MILLISECOND}ms")
    with _at("tolerance"):
        tolerance, unit = parse_amount(entry.tolerance)
        is_relative = unit == "%" and entry.beats is not None
        if not unit and source.unit.startswith("mg/dL"):
            raise InputError(f"{tolerance:g} has no unit; add {source.unit}")
        if unit == "%" and not is_relative and source.unit != "%":
            raise InputError("a percentage is of a beat's height; add `beats`, or write an amount")
        tolerance *= 0.01 if is_relative else unit_size(unit or source.unit, source.unit)
        if tolerance <= 0:
            raise InputError("no real signal fits so exactly; write an amount above 0")
    with _at("longest"):
        limit = None if entry.longest is None else parse_duration(entry.longest) // step_ns
    before, after, average = 0, 0, 1
    if entry.beats:
        before = _reach("before", entry.beats.before, MAX_BEFORE_NS) // step_ns
        after = _reach("after", entry.beats.after, MAX_AFTER_NS) // step_ns
        limit = before + after if limit is None else min(limit, before + after)
        with _at("beats", "average"):
            if entry.beats.average not in map(str, range(1, MAX_AVERAGE + 1)):
                raise InputError(f"write a count from 1 to {MAX_AVERAGE}")
        average = int(entry.beats.average)

    with _at("match"):
        automaton = Automaton(parse(entry.match), step_ns, limit, at_beats=entry.beats is not None)
        if automaton.longest >= MAX_POINTS:
            raise InputError(
                f"a match may have {automaton.longest + 1:,} points, and {MAX_POINTS:,} is the "
                "most; lengthen `every`, or shorten the shape"
            )
        # A search begins with the points that were kept, because no partial match is.
        fresh_ns = SECOND if source.form == "waveform" else source.hold_ns
        points = before + after if entry.beats else automaton.longest + fresh_ns // step_ns
        if (work := automaton.work * (points + 1)) > MAX_WORK:
            raise InputError(
                f"its work could be {min(work, 10**99) / MAX_WORK:.3g} times the limit; lengthen "
                "`every`, narrow the durations, rates and frequencies, or share fewer names"
            )
    return Shape(
        entry, source, step_ns, tolerance, is_relative, before, after, average, work, automaton
    )


def _source(entry: ShapeEntry, catalogue: Catalogue) -> Signal:
    if entry.signal not in catalogue:
        raise InputError(f"{entry.signal[:64]!r} is no signal; {suggest(entry.signal, catalogue)}")
    if catalogue[entry.signal].form == "event":
        raise InputError(f"{entry.signal} is a series of events and has no shape; name another")
    if entry.beats and entry.signal not in WITH_BEATS:
        raise InputError(
            f"{entry.signal} has no beats; remove `beats`, or use {', '.join(WITH_BEATS)}"
        )
    return catalogue[entry.signal]


def _reach(key: str, text: str, most_ns: int) -> int:
    with _at("beats", key):
        if (reach_ns := parse_duration(text)) > most_ns:
            raise InputError(f"it is at most {most_ns // MILLISECOND}ms; shorten it")
    return reach_ns
