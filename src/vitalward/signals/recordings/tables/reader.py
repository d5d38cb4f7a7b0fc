"""Reading a table: its plan's columns read into readings and runs."""

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.recordings.channels import add_channels
from vitalward.signals.recordings.labels import named_by_user
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import ReadOptions, check_rate
from vitalward.signals.recordings.readings import Samples, check_glucose_unit, checked, joined
from vitalward.signals.recordings.recording import Contents
from vitalward.signals.recordings.runs import Values
from vitalward.signals.recordings.tables.cells import (
    Mask,
    beyond_range,
    commonest,
    matching,
    numbers,
)
from vitalward.signals.recordings.tables.clock import Clock, Stamps
from vitalward.signals.recordings.tables.plans import Plan, Source, plan_for
from vitalward.signals.recordings.tables.sampling import Sampler
from vitalward.signals.recordings.tables.table import Rows, Table
from vitalward.signals.recordings.text import Text
from vitalward.signals.times import DAY, NEVER, SECOND
from vitalward.signals.units import convert

CHUNK_ROWS = 2**16

# Slower than any waveform that the product reads: the times must be in another unit.
_LEAST_ECG_RATE_HZ = 20


def read_table(text: Text, options: ReadOptions) -> Contents:
    table = Table(text, Notes())
    return _Reader(table, plan_for(table, options), options).read()


class _Reader:
    def __init__(self, table: Table, plan: Plan, options: ReadOptions) -> None:
        self.table, self.plan, self.options = table, plan, options
        self.notes = table.notes
        self.contents = Contents(plan.format, self.notes)
        self.contents.named.update(named_by_user(plan.labels, options))
        self.sampled = [s for s in plan.sources if options.catalogue[s.signal].form == "waveform"]
        self.parts: dict[Source, list[Samples]] = {
            source: [] for source in plan.sources if source not in self.sampled
        }
        unit = plan.labels[plan.time[0]].unit if plan.time else ""
        self.clock = Clock(unit, bool(self.sampled), options, self.notes)
        self.sampler = Sampler(self.notes)
        self.shift_ns: int | None = None
        self.rows = 0

    def read(self) -> Contents:
        plan = self.plan
        places = [*plan.time, *(source.place for source in plan.sources)]
        places += [source.when[0] for source in plan.sources if source.when]
        places += [] if plan.rate_place is None else [plan.rate_place]
        places += [] if plan.overflow is None else [plan.overflow]
        if self.sampled:
            for chunk in self.table.chunks(
                plan.header, places, CHUNK_ROWS, untimed=bool(plan.rate_hz)
            ):
                if len(chunk.lines):
                    self._add(chunk)
        else:
            self._add(self.table.whole(plan.header, places))
        if plan.unused:
            unused = ", ".join(map(repr, plan.unused[:30]))
            self.notes.say(f"columns not read (--column SIGNAL=LABEL reads one): {unused}")
        self._finish_readings()
        self._finish_waveforms()
        return self.contents

    def _add(self, chunk: Rows) -> None:
        if self.plan.overflow is not None:
            self._check_width(chunk, self.plan.overflow)
        stamps = self._stamps(chunk)
        timed = stamps.times_ns != NEVER
        columns = {source: self._values(chunk, source, timed) for source in self.plan.sources}
        valued = np.any([~np.isnan(values) for values in columns.values()], axis=0)
        if (untimed := valued & ~timed).sum() > max((valued & timed).sum(), self.rows):
            raise InputError(
                f"line {chunk.lines[untimed][0]}: the time cannot be read: write times like "
                "2024-01-31 23:59:00, or name their column with --time-column"
            )
        self.rows += int(timed.sum())
        self._count("rows skipped because the time cannot be read", untimed, chunk)
        if self.plan.verbatim and (when := self.plan.sources[0].when):
            others = timed & ~matching(chunk.columns[when[0]], when[1])
            self._count("rows skipped because they are another signal's", others, chunk)
            timed &= ~others
        elif not self.sampled:
            idle = np.any([cells != "" for cells in chunk.columns.values()], axis=0) & ~valued
            self._count("rows skipped because they hold no reading or dose", idle, chunk)
        for source, parts in self.parts.items():
            kept = timed if self.plan.verbatim else timed & ~np.isnan(columns[source])
            values = columns[source][kept]
            own = Stamps(stamps.times_ns[kept], stamps.local[kept])
            parts.append(Samples(self.clock.to_utc(own, values, source.signal), values))
        if self.sampled:
            own = Stamps(stamps.times_ns[timed], stamps.local[timed])
            samples = {source.place: columns[source][timed] for source in self.sampled}
            times_ns = self.clock.to_utc(own, np.zeros(timed.sum()), "")
            self.sampler.add(times_ns, samples, self._rates_hz(chunk, timed))

    def _check_width(self, chunk: Rows, overflow: int) -> None:
        if len(lines := chunk.lines[np.isfinite(numbers(chunk.columns[overflow])[0])]):
            raise InputError(
                f"line {lines[0]}: it has more numbers than the header has columns: "
                "write decimals with a point, or separate the columns with semicolons"
            )

    def _count(self, what: str, rows: Mask, chunk: Rows) -> None:
        if rows.any():
            self.notes.count(what, rows.sum(), chunk.lines[int(rows.argmax())])

    def _values(self, chunk: Rows, source: Source, timed: Mask) -> Values:
        values, unreadable = numbers(chunk.columns[source.place], source.inside)
        if self.options.catalogue[source.signal].unit != "mg/dL":
            unreadable |= np.isinf(values)
            values[unreadable] = np.nan
        is_foreign = self.plan.translated and source.signal == "glucose"
        if source.when:
            wanted = matching(chunk.columns[source.when[0]], source.when[1])
            filled = timed & (unreadable | ~np.isnan(values))
            if is_foreign and not (wanted & filled).any():
                wanted = commonest(
                    chunk.columns[source.when[0]], filled & ~self._taken(chunk, source)
                )
            values[~wanted] = np.nan
            unreadable &= wanted
        if is_foreign and unreadable.any():
            mg_dl = convert(values, self.options.units.get("glucose") or source.unit, "mg/dL")
            limits = beyond_range(chunk.columns[source.place], mg_dl, unreadable)
            placed = ~np.isnan(limits)
            values[placed], unreadable[placed] = limits[placed], False
            what = 'unknown words read as "Low" or "High", from the readings beside them'
            self._count(what, placed & timed, chunk)
        lost = unreadable & timed
        if source.signal == "glucose" and lost.sum() > (timed & ~np.isnan(values)).sum():
            raise InputError(
                f"line {chunk.lines[lost][0]}: most glucose cells are not numbers: write each as a "
                "bare number or, if a spreadsheet made dates of them, use the original export"
            )
        what = f"{source.signal} cells skipped because they are not numbers"
        self._count(what, lost, chunk)
        return values

    def _taken(self, chunk: Rows, source: Source) -> Mask:
        """The rows in which the source's column holds another signal, such as a calibration."""
        taken = np.zeros(len(chunk.lines), bool)
        for other in self.plan.sources:
            if other.when and other.place == source.place and other != source:
                taken |= matching(chunk.columns[other.when[0]], other.when[1])
        return taken

    def _stamps(self, chunk: Rows) -> Stamps:
        if rate_hz := self.plan.rate_hz:
            offsets_ns = (self.rows + np.arange(len(chunk.lines))) * (SECOND / check_rate(rate_hz))
            stamps = Stamps(np.rint(offsets_ns).astype(np.int64), np.zeros(len(chunk.lines), bool))
        else:
            stamps = self._written(chunk)
        known = stamps.times_ns != NEVER
        if self.shift_ns is None and known.any():
            self.shift_ns = self._shift_ns(chunk, int(stamps.times_ns[known.argmax()]))
        stamps.times_ns[known] += self.shift_ns or 0
        return stamps

    def _written(self, chunk: Rows) -> Stamps:
        first, *second = (chunk.columns[place] for place in self.plan.time)
        if second:
            # A date from a workbook comes with a midnight of its own.
            days = [str(day).removesuffix(" 00:00:00") for day in first]
            both = zip(days, second[0], strict=True)
            first = np.array([f"{day} {at}" if day and at else "" for day, at in both], object)
        return self.clock.read(first, chunk.lines)

    def _shift_ns(self, chunk: Rows, first_ns: int) -> int:
        """What moves the rows' own times to the start that the file states."""
        if self.plan.start:
            stamps = self.clock.read(np.array([self.plan.start], object), chunk.lines[:1])
        elif self.plan.rate_hz and self.plan.time:
            stamps = self._written(chunk)
        else:
            return 0
        known = np.flatnonzero(stamps.times_ns != NEVER)[:1]
        if not len(known):
            raise InputError("its start time cannot be read: write it like 2024-01-31 23:59:00")
        start = Stamps(stamps.times_ns[known], stamps.local[known])
        return int(self.clock.to_utc(start, np.zeros(1), "start")[0]) - first_ns

    def _rates_hz(self, chunk: Rows, rows: Mask) -> Values | None:
        if self.plan.rate_hz:
            return np.full(rows.sum(), self.plan.rate_hz)
        if self.plan.rate_place is None:
            return None
        rates_hz = numbers(chunk.columns[self.plan.rate_place])[0]
        if (wrong := rows & ~(rates_hz > 0)).any():
            raise InputError(
                f"line {chunk.lines[wrong][0]}: the rate is missing: it may be cut short"
            )
        return rates_hz[rows]

    def _finish_readings(self) -> None:
        found: dict[str, list[Samples]] = {}
        for source, parts in self.parts.items():
            name, signal = source.signal, self.options.catalogue[source.signal]
            if not sum(len(part.values) for part in parts):
                continue
            times_ns, values = joined(parts)
            if name == "glucose" and not (times_ns % DAY).any() and not np.diff(times_ns).all():
                raise InputError("its times are dates alone: give --time-column for the hours too")
            unit = self.options.units.get(name) or source.unit
            if not unit and signal.unit == "mg/dL":
                raise InputError(f"{name} has no unit: add --unit {name}=mg/dL or {name}=mmol/L")
            if self.plan.verbatim:
                values = convert(values, unit or signal.unit, signal.unit)
            else:
                if signal.unit == "mg/dL":
                    check_glucose_unit(name, values, unit)
                values = checked(name, signal, values, unit or signal.unit, self.notes)
            kept = (
                abs(values) > 0
                if signal.form == "event" and not self.plan.verbatim
                else slice(None)
            )
            if len(values[kept]):
                found.setdefault(name, []).append(Samples(times_ns[kept], values[kept]))
                self.contents.labels.setdefault(name, self.plan.labels[source.place].text)
        self.contents.readings = {name: joined(parts) for name, parts in found.items()}

    def _finish_waveforms(self) -> None:
        if not (runs := self.sampler.runs()):
            return
        chosen: dict[str, list[int]] = {}
        labels = list(self.plan.labels)
        for source in self.sampled:
            chosen.setdefault(source.signal, []).append(source.place)
            labels[source.place] = labels[source.place]._replace(unit=source.unit)
            rate_hz = runs[source.place][0].rate_hz
            if source.signal in ("ecg", "ppg") and rate_hz < _LEAST_ECG_RATE_HZ:
                raise InputError(
                    f"its times give {rate_hz:.3g} Hz, which is too slow for {source.signal}: "
                    "add their unit, as in --unit time=ms, or --rate HZ"
                )
        add_channels(self.contents, labels, chosen, runs, self.options, verbatim=self.plan.verbatim)
