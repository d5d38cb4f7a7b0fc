"""A part of the argument as an SVG tree, in the shapes of Goal Structuring Notation."""

import textwrap
from collections.abc import Collection
from html import escape

from vitalward.assurance.case.argument import Node
from vitalward.reports.drawing import text

MARKS = {"supported": "✓", "refuted": "✗", "undeveloped": "◇"}

_COLUMN, _BOX, _LINE, _GAP = 148, 134, 13, 36
_CHARACTERS, _MOST_LINES = 22, 8
_RADIUS = 58


class _Drawing:
    """Goals in `away` are drawn without their support, as links to their own diagrams."""

    def __init__(self, root: Node, away: Collection[str]) -> None:
        self._root, self._away = root, away
        self.parts: list[str] = []
        self.bottom = 0.0

    def width(self, node: Node) -> float:
        beside = 3 * _COLUMN + 24 if self._contexts(node) else _COLUMN
        return max(beside, sum(map(self.width, self._children(node))))

    def tree(self, node: Node, left: float, top: float) -> None:
        middle, height = left + self.width(node) / 2, _height(node)
        tallest = height
        for side, context in zip((1, -1), self._contexts(node), strict=False):
            beside = middle + side * (_COLUMN + 14)
            self._shape(context, beside, top)
            ends = middle + side * _BOX / 2, beside - side * _BOX / 2
            self.parts.append(f'<path class="beside" d="M{ends[0]} {top + 20}H{ends[1]}"/>')
            tallest = max(tallest, _height(context))
        self._shape(node, middle, top)
        below = top + tallest + _GAP
        self.bottom = max(self.bottom, below - 10)
        at = middle - sum(map(self.width, self._children(node))) / 2
        for child in self._children(node):
            path = (
                f"M{middle} {top + height}V{below - _GAP / 2}H{at + self.width(child) / 2}V{below}"
            )
            self.parts.append(f'<path class="support" d="{path}"/>')
            self.tree(child, at, below)
            at += self.width(child)

    def _is_away(self, node: Node) -> bool:
        return node is not self._root and node.id in self._away

    def _children(self, node: Node) -> tuple[Node, ...]:
        return () if self._is_away(node) else node.children

    def _contexts(self, node: Node) -> tuple[Node, ...]:
        return () if self._is_away(node) else node.contexts

    def _shape(self, node: Node, x: float, y: float) -> None:
        height, left, lines = _height(node), x - _BOX / 2, _lines(node)
        box = f'<rect x="{left}" y="{y}" width="{_BOX}" height="{height}"'
        shape = {
            "G": f"{box}/>",
            "C": f'{box} rx="18"/>',
            "A": f'<ellipse cx="{x}" cy="{y + height / 2}" rx="{_BOX / 2}" ry="{height / 2}"/>',
            "S": f'<path d="M{left + 4} {y}h{_BOX + 4}l-12 {height}h-{_BOX + 4}z"/>',
            "Sn": f'<circle cx="{x}" cy="{y + _RADIUS}" r="{_RADIUS}"/>',
        }[node.kind]
        if node.kind == "G" and not node.children:
            shape += f'<path d="M{x} {y + height}l9 9l-9 9l-9 -9z"/>'
        if self._is_away(node):
            shape += f'<path d="M{x - 12} {y + height}h24v12h-24z"/>'
        first = y + (height - _LINE * (len(lines) + 1)) / 2 + 10
        label = "Sn" if node.kind == "Sn" else node.id.removeprefix("G-").removeprefix("RQ-")
        label = textwrap.shorten(f"{MARKS.get(node.status or '', '')} {label}", 40)
        words = [text("name" if len(label) < 20 else "name long", x, first, label)]
        words += [text("", x, first + _LINE * row, line) for row, line in enumerate(lines, 1)]
        title = escape(f"{node.id}{f' ({node.status})' * bool(node.status)}: {node.text}")
        drawn = (
            f'<g class="node {node.status or ""}"><title>{title}</title>{shape}{"".join(words)}</g>'
        )
        is_link = node.evidence or self._is_away(node)
        self.parts.append(f'<a href="#{escape(node.id)}">{drawn}</a>' if is_link else drawn)


def diagram(root: Node, away: Collection[str]) -> str:
    drawing = _Drawing(root, away)
    drawing.tree(root, 0, 4)
    width, height = drawing.width(root), drawing.bottom
    size = f'viewBox="0 0 {width} {height}" width="{width}"'
    label = escape(f"The argument for {root.id}")
    return (
        f'<svg class="gsn" {size} role="group" aria-label="{label}">{"".join(drawing.parts)}</svg>'
    )


def _lines(node: Node) -> list[str]:
    characters, most = {"Sn": (16, 5), "A": (18, 6)}.get(node.kind, (_CHARACTERS, _MOST_LINES))
    return textwrap.wrap(node.text, characters, max_lines=most, placeholder="…")


def _height(node: Node) -> float:
    if node.kind == "Sn":
        return 2 * _RADIUS
    return _LINE * (len(_lines(node)) + 1) + (40 if node.kind == "A" else 14)
