"""A table's times: their many spellings, the order of day and month, and the clock changes."""

import re
import warnings
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.readings import YEARS
from vitalward.signals.recordings.runs import Times, Values
from vitalward.signals.recordings.tables.cells import distinct, numbers
from vitalward.signals.recordings.tables.table import Cells
from vitalward.signals.recordings.text import TOP_LINES
from vitalward.signals.times import DAY, DURATION_UNITS, FOREVER, HOUR, MINUTE, NEVER, SECOND

_ISO = re.compile(
    r"(?:19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d:?\d\d)?", re.ASCII
)
_OFFSET = re.compile(r":\d\d[.\d]*[Z+-]")
_TIME_OF_DAY = re.compile(
    r"(?<!\d)\d\d?:\d|(?<= )\d\d?\.\d\d(?=(\.\d\d)?$)"
    r"|(?<=^\d{8}[t ])\d\d|(?<=^\d{4}-\d\d-\d\d[t ])\d\d"
)
_SIXTIETHS = r"([0-5]\d|(?<=:)\d(?!\d))"
_CLOCK = re.compile(
    rf"(\d\d?)(?:$|[:.]?{_SIXTIETHS})(?:[:.]?{_SIXTIETHS}(?:[.,:](\d+))?)?\s*"
    r"(?:([ap])\.? ?m\.?)?\s*(z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH_DAYS = 25_569
# Clocks change on a quarter of an hour.
_QUARTER_NS = 15 * MINUTE


class Stamps(NamedTuple):
    """Times as written, NEVER where unreadable. `local` ones have no offset from UTC."""

    times_ns: Times
    local: NDArray[np.bool_]


class Clock:
    """Reads one table's time column, a chunk at a time."""

    def __init__(self, unit: str, is_waveform: bool, options: ReadOptions, notes: Notes) -> None:
        self._unit = options.units.get("time") or (unit if unit in DURATION_UNITS else "")
        self._is_waveform = is_waveform
        self._day_first = options.day_first
        self._zone = options.zone if options.timezone else None
        self._doses = {name for name, own in options.catalogue.items() if own.form == "event"}
        self._notes = notes
        self._latest_ns: dict[str, int] = {}
        self._undated_ns = 0

    def read(self, column: Cells, lines: NDArray[np.int64]) -> Stamps:
        if column.dtype != object:
            return self._from_numbers(column)
        filled = column != ""
        counts, others = numbers(column[filled][:TOP_LINES])
        if np.isfinite(counts).sum() > others.sum():
            return self._from_numbers(numbers(column)[0])
        times_ns, local = np.full(len(column), NEVER), np.ones(len(column), bool)
        iso = np.fromiter(map(_ISO.fullmatch, column), bool, len(column))
        texts = [text.removesuffix("Z") for text in column[iso]]  # Z triples numpy's time
        try:
            with warnings.catch_warnings(action="ignore"):  # that an offset is applied, not kept
                times_ns[iso] = np.array(texts, "M8[ns]").view(np.int64)
        except ValueError:  # a date that does not exist
            iso[:] = False
        if self._zone:
            local[iso] = ~np.fromiter(map(_OFFSET.search, column[iso]), bool)
        if (others := filled & ~iso).any():
            times_ns[others], local[others] = self._spelled(column[others], lines[others])
        return Stamps(times_ns, local)

    def to_utc(self, stamps: Stamps, values: Values, signal: str) -> Times:
        """One signal's times, given in the file's order, with the local ones moved to UTC."""
        order = slice(None, None, -1 if np.sign(np.diff(stamps.times_ns)).sum() < 0 else 1)
        written_ns, local, values = stamps.times_ns[order], stamps.local[order], values[order]
        if not self._zone and signal == "glucose":
            back = (np.diff(written_ns) > -HOUR) & (np.diff(written_ns) < -HOUR // 2)
            self._notes.count("times that the clock goes back (--timezone mends it)", back.sum())
        if not self._zone or not len(values):
            return stamps.times_ns
        quarters, which = np.unique(written_ns // _QUARTER_NS, return_inverse=True)
        moments = (quarters * _QUARTER_NS).view("M8[ns]").astype("M8[s]").tolist()
        both = [[self._zone.utcoffset(m.replace(fold=fold)) for m in moments] for fold in (0, 1)]
        before_ns, after_ns = np.array(both, "m8[ns]").view(np.int64)[:, which] * local
        # A time in the hour that spring leaves out comes from a clock that has not changed yet.
        early_ns: Times = written_ns - before_ns
        late_ns = written_ns - np.minimum(before_ns, after_ns)
        edges = np.flatnonzero(np.diff(early_ns != late_ns, prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2).tolist():
            second = np.r_[False, np.cumsum(np.diff(written_ns[first:stop]) < 0) > 0]
            # Doses keep no rhythm to tell the passes by, and a repeat must not become a second one.
            if not second.any() and signal not in self._doses:
                second = _interleaved(written_ns, values, first, stop)
            if first == 0 and self._latest_ns.get(signal, NEVER) > early_ns[0]:
                second[:] = True
            early_ns[first:stop][second] = late_ns[first:stop][second]
        self._latest_ns[signal] = int(early_ns[-1])
        return early_ns[order]

    def _from_numbers(self, counts: Values) -> Stamps:
        known = np.isfinite(counts)
        if not self._unit and known.any():
            self._unit = self._numeric_unit(counts[known])
        is_date = self._unit == "spreadsheet"
        size_ns = DURATION_UNITS.get(self._unit, DAY)
        counts = counts - _SPREADSHEET_EPOCH_DAYS * is_date
        known &= abs(counts) < FOREVER / size_ns
        counts = np.where(known, counts, 0)
        whole = counts.astype(np.int64)
        # Days in a spreadsheet are good to a second, and seconds since 1970 to a microsecond.
        grain_ns = SECOND if is_date else 1_000 if whole.max(initial=0) > 1e8 else 1
        parts_ns = np.rint((counts - whole) * (size_ns / grain_ns)).astype(np.int64) * grain_ns
        times_ns = np.where(known, whole * size_ns + parts_ns, NEVER)
        return Stamps(times_ns, np.full(len(counts), is_date))

    def _numeric_unit(self, counts: Values) -> str:
        """The unit that puts the numbers after 1973, or else that of the time elapsed."""
        middle = np.median(counts)
        for unit in ("ns", "us", "ms", "s"):
            if middle * DURATION_UNITS[unit] >= 1e8 * SECOND:
                return unit
        if self._is_waveform:
            return "s"
        if 30_000 < counts.min() <= counts.max() < 70_000 and (counts % 1).any():
            return "spreadsheet"
        raise InputError("its times are bare numbers: add their unit, as in --unit time=min")

    def _spelled(self, column: Cells, lines: NDArray[np.int64]) -> Stamps:
        texts = [text.strip(" \t\xa0'[]").casefold() for text in column]
        cuts = [m.start() if (m := _TIME_OF_DAY.search(text)) else len(text) for text in texts]
        day_codes, days = distinct([text[:i] for text, i in zip(texts, cuts, strict=True)])
        clock_codes, clocks = distinct([text[i:] for text, i in zip(texts, cuts, strict=True)])
        clock_ns, local = np.array([_time_of_day(clock) for clock in clocks]).T[:, clock_codes]
        if not any(days):
            # Without dates, a step back of over half a day is midnight.
            known_ns = clock_ns[clock_ns != NEVER]
            steps_ns = np.diff(known_ns, prepend=self._undated_ns % DAY)
            known_ns += (self._undated_ns // DAY + np.cumsum(steps_ns < -DAY // 2)) * DAY
            clock_ns[clock_ns != NEVER] = known_ns
            self._undated_ns = int(known_ns.max(initial=self._undated_ns))
            return Stamps(clock_ns, np.zeros(len(texts), bool))
        choices = {}
        for day_first in (True, False):
            day_ns = np.array([_midnight_ns(day, day_first) for day in days])[day_codes]
            known = (day_ns != NEVER) & (clock_ns != NEVER)
            choices[day_first] = np.where(known, day_ns + clock_ns, NEVER)
        if (choices[True] == choices[False]).all():
            return Stamps(choices[True], local.astype(bool))
        if self._day_first is None:
            self._day_first = self._settle(choices, days, lines)
        lost = (choices[self._day_first] == NEVER) & (choices[not self._day_first] != NEVER)
        if lost.any():
            other = "--month-first" if self._day_first else "--day-first"
            raise InputError(f"line {lines[lost][0]}: the date needs {other}")
        return Stamps(choices[self._day_first], local.astype(bool))

    def _settle(
        self, choices: dict[bool, Times], days: Sequence[str], lines: NDArray[np.int64]
    ) -> bool:
        """Whether the day comes first, where the two orders give different times."""
        needs = {
            order: lines[(choices[order] != NEVER) & (choices[not order] == NEVER)]
            for order in choices
        }
        if len(needs[True]) and len(needs[False]):
            raise InputError(
                f"line {needs[True][0]} has the day first and line {needs[False][0]} the month: "
                "export it again, without saving it from a spreadsheet"
            )
        if len(needs[True]) or len(needs[False]):
            return len(needs[True]) > 0
        # No country puts the month first between dots.
        if any(re.match(r"\d+\. ?\d+\.", day) for day in days):
            return True
        # In the wrong order, every midnight is a silence of a month.
        silences = {
            order: (np.diff(np.sort(times_ns[times_ns != NEVER])) > HOUR * 12).sum()
            for order, times_ns in choices.items()
        }
        if silences[True] != silences[False] and not min(silences.values()):
            day_first = not silences[True]
            self._notes.say(
                f"dates read with the {'day' if day_first else 'month'} first, the only order in "
                "which the days follow each other (--day-first or --month-first says which)"
            )
            return day_first
        line = lines[choices[True] != choices[False]][0]
        raise InputError(
            f"line {line}: the day and month are ambiguous in every date: "
            "add --day-first or --month-first"
        )


def _time_of_day(text: str) -> tuple[int, bool]:
    """Nanoseconds since midnight, less any offset from UTC, and whether the time is local."""
    if not text:
        return 0, True
    if match := re.fullmatch(r"(\d\d?):(\d\d\.\d+)", text):
        return int(match[1]) * MINUTE + round(float(match[2]) * SECOND), True
    if not (match := _CLOCK.fullmatch(text)):
        return NEVER, True
    hour, minute, second, fraction, half, zone, sign, zone_hours, zone_minutes = match.groups("")
    if int(hour) > (12 if half else 24):
        return NEVER, True
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    offset_ns = int(f"{sign}1") * (int(zone_hours or 0) * HOUR + int(zone_minutes or 0) * MINUTE)
    seconds_ns = int(second or 0) * SECOND + int(fraction[:9].ljust(9, "0"))
    return hours * HOUR + int(minute or 0) * MINUTE + seconds_ns - offset_ns, not (zone or sign)


def _midnight_ns(text: str, day_first: bool) -> int:
    fields = re.findall(r"\d+", text[:60])
    named = [_MONTHS.index(w[:3]) + 1 for w in re.findall(r"[a-z]{3,}", text) if w[:3] in _MONTHS]
    if len(fields) == 1 and len(fields[0]) == 8:
        fields = [fields[0][:4], fields[0][4:6], fields[0][6:]]
    if len(fields) + len(named) != 3 or len(named) > 1:
        return NEVER
    if len(fields[0]) == 4:
        year, month, day = (int(fields[0]), *named, *map(int, fields[1:]))
    else:
        month, day, year = (*named, *map(int, fields))
        if day_first and not named:
            month, day = day, month
        if year < 100:
            year += 1900 if year >= 69 else 2000
    try:
        return (date(year, month, day).toordinal() - _EPOCH_DAY) * DAY if year in YEARS else NEVER
    except (ValueError, OverflowError):
        return NEVER


def _interleaved(times_ns: Times, values: Values, first: int, stop: int) -> NDArray[np.bool_]:
    """Which sorted rows from `first` to `stop`, in the repeated hour, are its second pass."""
    second = np.zeros(stop - first, bool)
    steps_ns = np.diff(times_ns)
    outside_ns = np.r_[steps_ns[: max(first - 1, 0)], steps_ns[stop:]]
    if not (outside_ns > 0).any():
        return second
    is_new = np.r_[True, (steps_ns != 0) | (values[1:] != values[:-1])]
    if (outside_ns == 0).mean() > 0.25 and not is_new.all():
        # The file repeats its rows as a habit, so a repeat is no sign of a second pass.
        places = (np.cumsum(is_new) - 1)[first:stop]
        once = _interleaved(times_ns[is_new], values[is_new], places[0], places[-1] + 1)
        second[:] = once[places - places[0]]
        return second
    usual_ns = np.median(outside_ns[outside_ns > 0])
    expected = (times_ns[stop - 1] - times_ns[first]) / usual_ns + 1
    if usual_ns > HOUR / 2 or stop - first < 1.4 * expected:
        return second
    # Twice the usual number of rows: the file is sorted by local time, and the passes interleave.
    # Of two rows close together, the first pass has the one that follows on best from its last.
    values = np.nan_to_num(values, posinf=1e9, neginf=0)
    last, row = max(first - 1, 0), first
    while row < stop:
        pair = [row]
        if row + 1 < stop and steps_ns[row] < 0.75 * usual_ns:
            pair.append(row + 1)
        off_minutes = np.rint(abs(times_ns[pair] - times_ns[last] - usual_ns) / MINUTE)
        last = pair[np.lexsort((abs(values[pair] - values[last]), off_minutes))[0]]
        second[[other - first for other in pair if other != last]] = True
        row += len(pair)
    return second
