"""The rows of a waveform table as runs: their true rate, and where their times break."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vitalward.errors import InputError
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.options import check_rate
from vitalward.signals.recordings.runs import (
    MAX_BRIDGED_SAMPLES,
    Run,
    Spool,
    Times,
    Values,
    without_overlaps,
)
from vitalward.signals.times import SECOND

# One a second for ten days. More means that the times are not a waveform's.
MAX_STRETCHES = 1_000_000


@dataclass(slots=True)
class _Stretch:
    first: int
    first_ns: int
    rate_hz: float
    count: int = 0
    last_ns: int = 0


class Sampler:
    """Takes a table's rows a chunk at a time, and gives the runs of each column."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._spools: dict[int, Spool] = {}
        self._stretches: list[_Stretch] = []
        self._rows = 0
        self._direction = 1
        self._step_ns = 0.0
        self._longest_ns = 0.0
        self._jitter_ns = 0
        self._stated = False

    def add(self, times_ns: Times, columns: Mapping[int, Values], rates_hz: Values | None) -> None:
        """Add rows. With `rates_hz`, each row's own rate, no missing row is put in."""
        if not len(times_ns):
            return
        self._stated = rates_hz is not None
        if not self._stretches:
            self._measure(np.diff(times_ns))
        times_ns = times_ns * self._direction
        last = self._stretches[-1] if self._stretches else None
        steps_ns = np.diff(times_ns, prepend=last.last_ns if last else times_ns[0] - 1)
        if (self._stated or self._longest_ns < 4 * self._step_ns) and not steps_ns.all():
            # The times are fine enough to tell samples apart, so these rows are repeats.
            new = steps_ns != 0
            self._notes.count("repeated rows counted once", (~new).sum())
            if new.any():
                columns = {place: values[new] for place, values in columns.items()}
                rates_hz = None if rates_hz is None else rates_hz[new]
                self.add(times_ns[new] * self._direction, columns, rates_hz)
            return
        absent = np.zeros(len(times_ns), np.int64)
        if rates_hz is None:
            breaks = abs(steps_ns) > self._longest_ns
            short = (
                breaks & (steps_ns > 0) & (steps_ns < (MAX_BRIDGED_SAMPLES + 1.5) * self._step_ns)
            )
            absent[short] = np.rint(steps_ns[short] / self._step_ns) - 1
            breaks &= ~short
        else:
            breaks = abs(steps_ns * rates_hz / SECOND - 1) > 0.5
            breaks |= np.diff(rates_hz, prepend=last.rate_hz if last else 0) != 0
        breaks[0] |= last is None
        rows = np.cumsum(absent + 1) - 1
        for place, values in columns.items():
            spread = np.full(rows[-1] + 1, np.nan)
            spread[rows] = values
            self._spools.setdefault(place, Spool()).append(spread)
        self._extend(times_ns, self._rows + rows, breaks, rates_hz)

    def runs(self) -> dict[int, list[Run]]:
        spans = self._spans()
        runs = {}
        for place, spool in self._spools.items():
            read = spool.read if self._direction > 0 else spool.read_reversed
            own = [Run(ns, rate_hz, count, read, first) for ns, rate_hz, count, first in spans]
            if self._stated:
                runs[place] = sorted(own, key=lambda run: run.start_ns)
            else:
                runs[place], repeats = without_overlaps(own)
                self._notes.count("samples left out where the times go back", repeats)
        self._notes.count("breaks in the times", len(spans) - 1 if spans else 0)
        return runs

    def _measure(self, steps_ns: Times) -> None:
        self._direction = -1 if np.sign(steps_ns).sum() < 0 else 1
        if self._stated:
            return
        steps_ns = steps_ns * self._direction
        if not (steps_ns > 0).any():
            raise InputError("its times do not advance: add --rate HZ")
        # Rounded and packet-by-packet times jitter. A gap is a step well past the usual long one.
        self._longest_ns = 1.5 * float(np.percentile(steps_ns[steps_ns > 0], 95, method="lower"))
        if len(back_ns := -steps_ns[steps_ns < 0]) > 3:
            # Packets stamped on arrival are early as often, and by as much, as they are late.
            self._longest_ns = max(self._longest_ns, 3 * float(np.percentile(back_ns, 90)))
        steady_ns = steps_ns[abs(steps_ns) <= self._longest_ns]
        self._step_ns, self._jitter_ns = float(steady_ns.mean()), int(np.ptp(steady_ns))
        if self._step_ns <= 0:
            raise InputError("its rows are not in time order: sort them by time")

    def _extend(
        self,
        times_ns: Times,
        rows: Times,
        breaks: np.typing.NDArray[np.bool_],
        rates_hz: Values | None,
    ) -> None:
        firsts = np.flatnonzero(np.r_[True, breaks[1:]]).tolist()
        if len(self._stretches) + len(firsts) > MAX_STRETCHES:
            raise InputError("its times are not evenly spaced: sort the rows, or add --rate HZ")
        for first, stop in zip(firsts, [*firsts[1:], len(rows)], strict=True):
            if breaks[first]:
                rate_hz = 0.0 if rates_hz is None else float(rates_hz[first])
                self._stretches.append(_Stretch(int(rows[first]), int(times_ns[first]), rate_hz))
            stretch = self._stretches[-1]
            stretch.count = int(rows[stop - 1]) + 1 - stretch.first
            stretch.last_ns = int(times_ns[stop - 1])
        self._rows = int(rows[-1]) + 1

    def _spans(self) -> list[tuple[int, float, int, int]]:
        """The start, rate, count and first row of each stretch."""
        if not self._stretches:
            return []
        longest = max(self._stretches, key=lambda stretch: stretch.count)
        usual_hz = longest.rate_hz or self._rate_hz(longest)
        spans = []
        for stretch in self._stretches:
            rate_hz = stretch.rate_hz or usual_hz
            if not self._fits(stretch, rate_hz, 2):
                rate_hz = self._rate_hz(stretch)
            start_ns, first = stretch.first_ns, stretch.first
            if self._direction < 0:
                start_ns, first = -stretch.last_ns, self._rows - first - stretch.count
            spans.append((start_ns, check_rate(rate_hz), stretch.count, first))
        return spans

    def _fits(self, stretch: _Stretch, rate_hz: float, steps: float) -> bool:
        """Whether a rate puts the last sample within `steps` of its time, or within the jitter."""
        error_ns = (stretch.count - 1) * SECOND / rate_hz - (stretch.last_ns - stretch.first_ns)
        return abs(error_ns) <= max(steps * SECOND / rate_hz, self._jitter_ns, 1_000)

    def _rate_hz(self, stretch: _Stretch) -> float:
        """The roundest rate that fits the stretch's first and last times."""
        if stretch.last_ns <= stretch.first_ns:
            raise InputError("its times do not advance: add --rate HZ")
        exact_hz = (stretch.count - 1) * SECOND / (stretch.last_ns - stretch.first_ns)
        rounded = (round(exact_hz, digits) for digits in range(5))
        return next((hz for hz in rounded if hz and self._fits(stretch, hz, 0)), exact_hz)
