"""The evidence's plots, as SVG."""

import math

import numpy as np

from vitalward.assurance.case.evidence import Plot
from vitalward.reports.drawing import Axes, svg, text

_WIDTH, _HEIGHT = 460, 200


def draw(plot: Plot) -> str:
    xs, is_bars = np.array(plot.xs), plot.kind == "bars"
    half = 0.5 * (np.diff(xs).min() if len(xs) > 1 else 1) * (is_bars or len(xs) == 1)
    levels = np.concatenate([*plot.series.values(), plot.limits, [0] * is_bars])
    y_ticks = _ticks(levels.min(), levels.max())
    x_range = xs[0] - half, xs[-1] + half
    axes = Axes(42, 22, _WIDTH - 54, _HEIGHT - 56, x_range, (y_ticks[0], y_ticks[-1]))
    parts = [
        text("", 0, 11, plot.y_label),
        text("middle", axes.x(np.mean(x_range)), 196, plot.x_label),
    ]
    for level in y_ticks:
        parts += [axes.level("grid", level), axes.y_label(level, f"{level:g}")]
    for x in _ticks(*x_range):
        if x_range[0] <= x <= x_range[1] and (x.is_integer() or (xs % 1).any()):
            parts.append(axes.x_tick(x, f"{x:g}"))
    for number, (name, ys) in enumerate(plot.series.items()):
        style = f"series{number}"
        if is_bars:
            ends = [
                ((x - 0.85 * half, x + 0.85 * half), (y, y)) for x, y in zip(xs, ys, strict=True)
            ]
            parts += [axes.band(style, sides, (0, 0), tops) for sides, tops in ends]
        else:
            parts.append(axes.line(style, xs, ys))
        if len(plot.series) > 1:
            right = _WIDTH - 12 - 110 * (len(plot.series) - 1 - number)
            parts.append(text(f"end {style}", right, 11, f"— {name}"))
    parts += [axes.level("limit", limit) for limit in plot.limits]
    return svg(_HEIGHT, f"{plot.y_label} by {plot.x_label}", parts, _WIDTH)


def _ticks(least: float, most: float) -> list[float]:
    """Round values that reach to both ends or beyond."""
    most = max(most, least + 1)
    decade = 10.0 ** math.floor(math.log10((most - least) / 5))
    step = next(decade * k for k in (1, 2, 5, 10) if decade * k >= (most - least) / 6)
    return [k * step for k in range(math.floor(least / step), math.ceil(most / step) + 1)]
