"""Axes and text in SVG. Colours come from the classes that a page's styles define."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

WIDTH = 720


@dataclass(frozen=True)
class Axes:
    """A box on the page, and the ranges of data that fill it."""

    left: float
    top: float
    width: float
    height: float
    x_range: tuple[float, float]
    y_range: tuple[float, float]

    def x(self, value: ArrayLike) -> Any:
        return np.interp(np.asarray(value, float), self.x_range, (0, self.width)) + self.left

    def y(self, value: ArrayLike) -> Any:
        return np.interp(np.asarray(value, float), self.y_range, (self.height, 0)) + self.top

    def points(self, xs: ArrayLike, ys: ArrayLike) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(self.x(xs), self.y(ys), strict=True))

    def line(self, style: str, xs: ArrayLike, ys: ArrayLike) -> str:
        # The first point comes twice, so that a lone reading draws a dot.
        points = self.points(xs, ys)
        return f'<polyline class="{style}" points="{points.partition(" ")[0]} {points}"/>'

    def band(self, style: str, xs: Any, lows: Any, highs: Any) -> str:
        points = f"{self.points(xs, highs)} {self.points(xs[::-1], lows[::-1])}"
        return f'<polygon class="{style}" points="{points}"/>'

    def level(self, style: str, value: float) -> str:
        return self.line(style, self.x_range, (value, value))

    def stripe(self, style: str, low: float, high: float) -> str:
        return self.band(style, self.x_range, (low, low), (high, high))

    def x_tick(self, value: float, label: str) -> str:
        grid = self.line("grid", (value, value), self.y_range)
        return grid + text("middle", self.x(value), self.top + self.height + 14, label)

    def y_label(self, value: float, label: str, style: str = "") -> str:
        return text(f"end {style}", self.left - 6, self.y(value) + 3.5, label)


def text(style: str, x: float, y: float, words: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(words)}</text>'


def svg(height: float, label: str, parts: Iterable[str], width: float = WIDTH) -> str:
    box = f'viewBox="0 0 {width} {height}"'
    return f'<svg {box} role="img" aria-label="{escape(label)}">{"".join(parts)}</svg>'
