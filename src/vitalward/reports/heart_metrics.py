"""Heart rate, its variability, pauses and signal quality, summed as an ECG streams past."""

import heapq
from typing import Any

import numpy as np

from vitalward.models.rhythm import Beats, Rhythm, Ticks
from vitalward.reports.glucose_metrics import rounded
from vitalward.signals.catalogue import TICK_NS
from vitalward.signals.times import MILLISECOND, NEVER, SECOND, format_time

USABLE_QUALITY = 0.5
PAUSE_S = 2.0
_PAUSES_LISTED = 10
_TREND_POINTS, _SHORTEST_TREND_STEP_NS = 360, 5 * SECOND

# Beats are not classified. An interval is taken as normal if it is plausible and within 20% of
# the intervals on both sides, which leaves out those around an ectopic, missed or false beat.
_SHORTEST_MS, _LONGEST_MS, _MOST_CHANGE = 300, 2_000, 0.2
_LEAST_NORMAL_SHARE, _LEAST_NORMAL = 0.5, 10


class HeartMetrics:
    """Call `feed` with each slice of one lead's rhythm, in order. Its memory is of a fixed size."""

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self._start_ns, self._end_ns = start_ns, end_ns
        steps = -((start_ns - end_ns) // (_TREND_POINTS * _SHORTEST_TREND_STEP_NS))
        self._step_ns = max(steps, 1) * _SHORTEST_TREND_STEP_NS
        self._recorded, self._usable, self._rated, self._sums = np.zeros((4, _TREND_POINTS))
        self._lowest, self._highest = np.full((2, _TREND_POINTS), np.nan)
        self._beats = self._pauses = 0
        self._longest: list[tuple[float, int]] = []  # the duration and start of each
        self._pause: tuple[float, int] | None = None
        # The last beats, whose intervals still lack a neighbour.
        self._times_ns, self._clear = np.full(4, NEVER), np.zeros(4, bool)
        self._normal, self._changes = np.zeros(3), np.zeros(3)

    def feed(self, rhythm: Rhythm) -> None:
        ticks, beats = rhythm.ticks, rhythm.beats
        ticks = Ticks._make(column[self._within(ticks)] for column in ticks)
        self._add_rates(ticks)
        self._add_pauses(ticks)
        self._add_intervals(Beats._make(column[self._within(beats)] for column in beats))

    def _within(self, own: Ticks | Beats) -> slice:
        return slice(*np.searchsorted(own.times_ns, (self._start_ns, self._end_ns + 1)))

    def _add_rates(self, ticks: Ticks) -> None:
        places = ((ticks.times_ns - self._start_ns) // self._step_ns).clip(0, _TREND_POINTS - 1)
        usable = ticks.quality >= USABLE_QUALITY
        rated = usable & np.isfinite(ticks.rate_per_min)
        rates = ticks.rate_per_min[rated]
        self._recorded += np.bincount(places, ~np.isnan(ticks.gap_s), _TREND_POINTS)
        self._usable += np.bincount(places, usable, _TREND_POINTS)
        self._rated += np.bincount(places, rated, _TREND_POINTS)
        self._sums += np.bincount(places[rated], rates, _TREND_POINTS)
        np.fmin.at(self._lowest, places[rated], rates)
        np.fmax.at(self._highest, places[rated], rates)

    def _add_pauses(self, ticks: Ticks) -> None:
        """Quality is not consulted: a stopped heart draws the same flat line as a loose lead."""
        paused = ticks.gap_s >= PAUSE_S
        if len(paused) and not paused[0]:
            self._end_pause()
        edges = np.flatnonzero(np.diff(paused, prepend=False, append=False)).reshape(-1, 2)
        for first, stop in edges.tolist():
            began_ns = int(ticks.times_ns[first]) - round(ticks.gap_s[first] * SECOND)
            duration_s, began_ns = self._pause or (0.0, began_ns)
            self._pause = max(duration_s, float(ticks.gap_s[first:stop].max())), began_ns
            if stop < len(paused):
                self._end_pause()

    def _end_pause(self) -> None:
        if self._pause:
            self._pauses += 1
            self._longest = heapq.nlargest(_PAUSES_LISTED, [*self._longest, self._pause])
            self._pause = None

    def _add_intervals(self, beats: Beats) -> None:
        self._beats += len(beats.times_ns)
        times_ns = np.append(self._times_ns, beats.times_ns)
        clear = np.append(self._clear, beats.quality >= USABLE_QUALITY)
        self._times_ns, self._clear = times_ns[-4:], clear[-4:]
        ms = np.diff(times_ns) / MILLISECOND
        plausible = clear[:-1] & clear[1:] & (ms >= _SHORTEST_MS) & (ms <= _LONGEST_MS)
        steady = np.abs(np.diff(ms)) <= _MOST_CHANGE * ms[:-1]
        # The first of these was counted with the slice before.
        normal, ms = plausible[1:-1] & steady[:-1] & steady[1:], ms[1:-1]
        new, changes = ms[1:][normal[1:]], np.diff(ms)[normal[:-1] & normal[1:]]
        self._normal += len(new), new.sum(), (new**2).sum()
        self._changes += len(changes), (changes**2).sum(), (np.abs(changes) > 50).sum()

    def finish(self) -> dict[str, Any]:
        self._end_pause()
        count, total, squares = self._normal
        pairs, change_squares, over_50 = self._changes
        is_enough = (
            min(count, pairs) >= _LEAST_NORMAL and count >= _LEAST_NORMAL_SHARE * self._beats
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            means, usable = self._sums / self._rated, 100 * self._usable / self._recorded
            variability = {
                "sdnn_ms": np.sqrt(max(squares - total**2 / count, 0) / (count - 1)),
                "rmssd_ms": np.sqrt(change_squares / pairs),
                "pnn50_percent": 100 * over_50 / pairs,
            }
            figures = {
                "recorded_seconds": self._recorded.sum() * TICK_NS / SECOND,
                "usable_percent": 100 * self._usable.sum() / self._recorded.sum(),
                "mean_rate": self._sums.sum() / self._rated.sum(),
                "min_rate": np.fmin.reduce(self._lowest),
                "max_rate": np.fmax.reduce(self._highest),
                "normal_intervals_percent": 100 * count / self._beats,
                **{name: value if is_enough else np.nan for name, value in variability.items()},
            }
        return {
            "beats": self._beats,
            **{name: rounded(value) for name, value in figures.items()},
            "pauses": self._pauses,
            "longest_pauses": [
                {"start": format_time(time_ns), "seconds": round(duration_s, 2)}
                for duration_s, time_ns in self._longest
            ],
            "trend_step_seconds": self._step_ns // SECOND,
            "trend": [
                {
                    "time": format_time(self._start_ns + i * self._step_ns),
                    "mean_rate": rounded(means[i]),
                    "min_rate": rounded(self._lowest[i]),
                    "max_rate": rounded(self._highest[i]),
                    "usable_percent": rounded(usable[i]),
                }
                for i in np.flatnonzero(self._recorded).tolist()
            ],
        }
