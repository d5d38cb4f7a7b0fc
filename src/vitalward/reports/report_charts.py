"""The report's charts, as SVG. Colours come from classes in report.css."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from vitalward.reports.drawing import WIDTH, Axes, svg, text
from vitalward.reports.glucose_metrics import (
    HIGH_MG_DL,
    LOW_MG_DL,
    PERCENTILES,
    VERY_HIGH_MG_DL,
    VERY_LOW_MG_DL,
    Trace,
    date_of,
)
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.times import DAY, MINUTE, SECOND, parse_time
from vitalward.signals.units import unit_size

DAYS_SHOWN = 14
_DAY_MINUTES = DAY // MINUTE
_TOP_MG_DL = 400
_TICK_STEPS_S = 5, 15, 30, 60, 300, 900, 1_800, 3_600, 10_800, 21_600, 43_200


def glucose_text(mg_dl: float, unit: str) -> str:
    return f"{mg_dl / unit_size(unit, 'mg/dL'):.{0 if unit == 'mg/dL' else 1}f}"


def _unbroken(xs: Any, longest_step: float) -> list[Any]:
    """The indices of each stretch with no gap, which a line must not bridge."""
    pieces = np.split(np.arange(len(xs)), np.flatnonzero(np.diff(xs) > longest_step) + 1)
    return [piece for piece in pieces if len(piece)]


def range_bar(shares: Sequence[tuple[str, float]]) -> str:
    """One column, from the top down. A share too small to see still gets a sliver."""
    heights = np.array([max(share, 1.0) if share else 0 for _, share in shares])
    edges = np.append(0, heights.cumsum()) * 150 / heights.sum()
    parts = (
        f'<rect class="{name}" x="0" y="{top:.1f}" width="44" height="{height:.1f}"/>'
        for (name, _), top, height in zip(shares, edges, np.diff(edges), strict=False)
    )
    return svg(150, "Time in each range", parts, 44)


def profile_chart(profile: Sequence[dict[str, Any]], unit: str) -> str:
    axes = Axes(36, 18, WIDTH - 76, 196, (0, _DAY_MINUTES), (0, _TOP_MG_DL))
    parts = [axes.stripe("target", LOW_MG_DL, HIGH_MG_DL), text("", 0, 9, unit)]
    parts += [axes.x_tick(60 * hour, f"{hour:02}:00") for hour in range(0, 25, 3)]
    midnight = [point | {"minute": _DAY_MINUTES} for point in profile[:1] if not point["minute"]]
    points = [*profile, *midnight]
    minutes = np.array([point["minute"] for point in points])
    size = unit_size(unit, "mg/dL")
    levels = {p: np.array([point[f"p{p}"] for point in points]) * size for p in PERCENTILES}
    for own in _unbroken(minutes, 15):
        parts.append(axes.band("outer", minutes[own], levels[5][own], levels[95][own]))
        parts.append(axes.band("inner", minutes[own], levels[25][own], levels[75][own]))
        parts.append(axes.line("median", minutes[own], levels[50][own]))
    for limit in (0, VERY_LOW_MG_DL, LOW_MG_DL, HIGH_MG_DL, VERY_HIGH_MG_DL, _TOP_MG_DL):
        is_target = limit in (LOW_MG_DL, HIGH_MG_DL)
        parts.append(axes.level("limit" if is_target else "grid", limit))
        clear_of_low = limit - 4 * (limit == VERY_LOW_MG_DL)
        parts.append(axes.y_label(clear_of_low, glucose_text(limit, unit), "strong" * is_target))
    lowest_y = np.inf
    for percentile in PERCENTILES if midnight else ():
        lowest_y = min(axes.y(levels[percentile][-1]) + 3.5, lowest_y - 10)
        parts.append(text("", axes.left + axes.width + 5, lowest_y, f"{percentile}%"))
    return svg(232, "Percentiles of glucose by time of day", parts)


def daily_chart(trace: Trace, unit: str) -> str:
    """The last days, a week to a row."""
    days = trace.local_ns // DAY
    shown = range(max(days.min(), days.max() - DAYS_SHOWN + 1), days.max() + 1)
    parts, width = [], (WIDTH - 36) / 7
    for i, day in enumerate(shown):
        box = 36 + i % 7 * width, 14 + i // 7 * 84, width - 3, 66
        axes = Axes(*box, (0, _DAY_MINUTES), (0, _TOP_MG_DL))
        parts += [axes.stripe("frame", 0, _TOP_MG_DL), axes.stripe("target", LOW_MG_DL, HIGH_MG_DL)]
        parts.append(text("", axes.left, axes.top - 3, f"{date_of(day):%a %d %b}"))
        if i % 7 == 0:
            parts += [axes.y_label(v, glucose_text(v, unit)) for v in (LOW_MG_DL, HIGH_MG_DL)]
        minutes, mg_dl = trace.local_ns[days == day] % DAY / MINUTE, trace.mg_dl[days == day]
        for own in _unbroken(minutes, GLUCOSE_HOLD_NS / MINUTE):
            xs, ys = minutes[own], mg_dl[own]
            high, low = np.full(len(own), HIGH_MG_DL), np.full(len(own), LOW_MG_DL)
            parts.append(axes.band("high fill", xs, high, np.maximum(ys, high)))
            parts.append(axes.band("low fill", xs, np.minimum(ys, low), low))
            parts.append(axes.line("trace", xs, ys))
    return svg(-(-len(shown) // 7) * 84, "Glucose on each of the last days", parts)


def rate_chart(ecg: dict[str, Any], zone: tzinfo) -> str:
    """Mean, lowest and highest heart rate, over a strip that marks unusable signal."""
    trend, step_s = ecg["trend"], ecg["trend_step_seconds"]
    starts_s = np.array([parse_time(point["time"]) / SECOND for point in trend])
    mean, low, high, usable = (
        np.array([point[key] for point in trend], float)
        for key in ("mean_rate", "min_rate", "max_rate", "usable_percent")
    )
    top = max(20 * int((ecg["max_rate"] or 0) // 20 + 1), 120)
    span_s = starts_s[0], starts_s[-1] + step_s
    axes = Axes(36, 18, WIDTH - 60, 190, span_s, (0, top))
    parts = [text("", 0, 9, "/min")]
    for rate in range(0, top + 1, 20 if top <= 200 else 40):
        parts += [axes.level("grid", rate), axes.y_label(rate, str(rate))]
    parts += [axes.x_tick(*tick) for tick in _time_ticks(*span_s, zone)]
    rated = np.flatnonzero(~np.isnan(mean))
    for piece in _unbroken(starts_s[rated], 1.5 * step_s):
        own = rated[piece]
        parts.append(axes.band("outer", starts_s[own] + step_s / 2, low[own], high[own]))
        parts.append(axes.line("median", starts_s[own] + step_s / 2, mean[own]))
    strip = Axes(36, 232, axes.width, 16, span_s, (0, 100))
    parts += [strip.stripe("frame", 0, 100), strip.y_label(50, "noise")]
    for start_s, share in zip(starts_s[usable < 100], 100 - usable[usable < 100], strict=True):
        parts.append(strip.band("very_high", (start_s, start_s + step_s), (0, 0), (share, share)))
    return svg(252, "Heart rate over time", parts)


def _time_ticks(start_s: float, end_s: float, zone: tzinfo) -> list[tuple[int, str]]:
    least_s = (end_s - start_s) / 9
    whole_days_s = 86_400 * int(least_s // 86_400 + 1)
    step_s = next((step for step in _TICK_STEPS_S if step >= least_s), whole_days_s)
    spelling = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < 21_600 else "%d %b %H:%M"
    offset = datetime.fromtimestamp(start_s, zone).utcoffset()
    shift_s = int(offset.total_seconds()) if offset else 0
    first_s = -(-(int(start_s) + shift_s) // step_s) * step_s - shift_s
    ticks_s = range(first_s, int(end_s) + 1, step_s)
    return [(tick, datetime.fromtimestamp(tick, zone).strftime(spelling)) for tick in ticks_s]
