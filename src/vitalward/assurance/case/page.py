"""The case as one page that prints, has no script and loads nothing. All text is escaped."""

from collections import Counter
from collections.abc import Iterator
from html import escape
from pathlib import Path

from vitalward.assurance.case.argument import Node
from vitalward.assurance.case.diagram import MARKS, diagram
from vitalward.assurance.case.evidence import Dossier
from vitalward.assurance.case.plots import draw
from vitalward.reports.page import static_page

# The goals that have a diagram of their own.
_PARTS = {
    "G0": "The argument",
    "G2-3": "The controller's requirements",
    "G2-4": "Risk",
    "G2-1": "The forecaster's development",
    "G4-1": "Performance",
    "G5-4": "Timing",
    "G4-3": "Data",
    "G2-2": "Deployment",
}
_VERDICTS = {
    "supported": "Every claim has evidence for it.",
    "refuted": "Safety is not shown: there is evidence against at least one claim.",
    "undeveloped": "Safety is not shown: at least one claim lacks evidence.",
}
_ARROWS = (
    '<svg class="arrows" aria-hidden="true"><defs>'
    + "".join(
        f'<marker id="{name}" viewBox="-1 -1 12 10" refX="10" refY="4" markerWidth="10" '
        'markerHeight="10" orient="auto"><path d="M0 0L10 4L0 8z"/></marker>'
        for name in ("solid", "hollow")
    )
    + "</defs></svg>"
)


def case_page(dossier: Dossier, root: Node) -> str:
    nodes = {node.id: node for node in root.walk()}
    counts = Counter[str](one.result.status for one in dossier.evidence)
    stale = sum(one.stale for one in dossier.evidence)
    tally = " ".join(_badge(status, f"{counts[status]} {status}") for status in MARKS)
    warning = f'<p class="problem">Inputs have changed, so {stale} of the leaves are stale.</p>'
    inputs = "".join(
        f"<tr><td>{escape(name)}</td><td>{escape(dossier.about.get(name, ''))}</td>"
        f'<td><code title="{escape(own)}">{escape(own[:16])}</code></td></tr>'
        for name, own in dossier.hashes.items()
    )
    title = f"Safety case for {dossier.title}"
    body = (
        f'{_ARROWS}<main><div class="heading"><h1>{escape(title)}</h1>'
        f'<span class="quiet">made {escape(dossier.made)} by vitalward</span></div>'
        f'<section class="card"><p class="lead">{_badge(root.status or "", root.status or "")} '
        f"{_VERDICTS[root.status or 'undeveloped']}</p><p>Leaves: {tally}</p>"
        f"{warning * bool(stale)}<table><thead><tr><th>Input</th><th></th>"
        f"<th>SHA-256 when the case was made</th></tr></thead>{inputs}</table></section>"
        + "".join(_part(nodes[goal], heading) for goal, heading in _PARTS.items())
        + "</main>"
    )
    return static_page(title, body, Path(__file__).with_name("case.css").read_text("utf-8"))


def _part(goal: Node, heading: str) -> str:
    return (
        f'<section class="card" id="{goal.id}"><h2>{goal.id} · {escape(heading)} '
        f"{_badge(goal.status or '', goal.status or '')}</h2>"
        f'<div class="scroll">{diagram(goal, _PARTS)}</div>{"".join(_leaves(goal))}</section>'
    )


def _leaves(goal: Node) -> Iterator[str]:
    for node in goal.children:
        if evidence := node.evidence:
            result = evidence.result
            hashes = ", ".join(f"{name} {own[:8]}" for name, own in evidence.hashes.items())
            figure = f"<figure>{draw(result.plot)}</figure>" if result.plot else ""
            yield (
                f'<article id="{escape(node.id)}"><div><h3>{_badge(result.status, result.status)} '
                f"{escape(node.id)} · {escape(node.text)}</h3>"
                f"<p><b>{escape(result.summary)}</b></p>"
                f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in result.details)}</ul>"
                f"<small>Rests on {escape(hashes)}</small></div>"
                f"{figure}</article>"
            )
        elif node.id not in _PARTS:
            yield from _leaves(node)


def _badge(status: str, words: str) -> str:
    return f'<span class="status {status}">{MARKS[status]} {words}</span>'
