"""The argument in Goal Structuring Notation. The paper's goals keep their ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from vitalward.assurance.case.evidence import Dossier, Evidence, Status, weakest

# Each goal or strategy, with its parent. Leaves come from the evidence.
_CLAIMS = {
    "G0": ("", "The learning-enabled controller is safe and effective in treating {title}"),
    "S0-1": ("G0", "Argue by assumption and guarantee"),
    "G1-1": ("S0-1", "Given sound forecasts, the dosing is sufficiently safe and effective"),
    "G1-2": ("S0-1", "The glucose forecaster is sufficiently safe and effective"),
    "G2-3": ("G1-1", "A search finds no violation of a controller requirement"),
    "G2-4": ("G1-1", "The risk that remains is small, and is watched"),
    "S1-1": ("G1-2", "Argue over its development and its deployment"),
    "G2-1": ("S1-1", "The forecaster's development is sufficient"),
    "G2-2": ("S1-1", "The forecaster and the monitors are sound in deployment"),
    "S2-1": ("G2-1", "Argue over the ML requirements"),
    "G3-1": ("S2-1", "The model satisfies the ML requirements"),
    "S3-1": ("G3-1", "Argue over performance, robustness and data"),
    "G4-1": ("S3-1", "The performance requirements are satisfied"),
    "G4-2": ("S3-1", "The robustness requirements are satisfied"),
    "G4-3": ("S3-1", "The data is sufficient"),
    "G5-3": ("G4-1", "Forecasts move as glucose does"),
    "G5-4": ("G4-1", "Forecasts respond to a dose in time"),
    "S4-1": ("G4-3", "Argue over the data requirements"),
    "G5-2": ("S4-1", "The data satisfies the data requirements"),
}
# Contexts and assumptions, with the goal that each belongs to.
_CONTEXTS = {
    "C0-1": ("G0", "Controller: {controller}"),
    "C0-2": ("G0", "Rules of the daemon: {rules}"),
    "A0-1": ("G1-1", "Forecasts are sound, which G1-2 argues"),
    "C1-3": ("G2-3", "Requirements, as STL: {requirements}"),
    "A1-1": ("G2-3", "The simulator stands for the patient: {patients}"),
    "C1-1": ("G1-2", "Forecaster: {model}"),
    "C2-2": ("G2-2", "The daemon's record: {record}"),
    "C3-2": ("G3-1", "Data: {data}"),
    "A3-1": ("G3-1", "The model was not fitted on the last fifth of this data"),
    "C4-1": ("G4-3", "The data judged is that of C3-2, on which the model was tested"),
}


@dataclass(frozen=True)
class Node:
    """A goal, strategy, solution, context or assumption, by the start of its id."""

    id: str
    text: str
    status: Status | None = None
    children: tuple["Node", ...] = ()
    contexts: tuple["Node", ...] = ()
    evidence: Evidence | None = None

    @property
    def kind(self) -> str:
        return "Sn" if self.id.startswith("Sn") else self.id[0]

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in (*self.contexts, *self.children):
            yield from node.walk()


def argue(dossier: Dossier, goal: str = "G0") -> Node:
    words = dossier.about | {"title": dossier.title}
    leaves = [_leaf(one) for one in dossier.evidence if one.parent == goal]
    below = [argue(dossier, own) for own, (parent, _) in _CLAIMS.items() if parent == goal]
    children = tuple(sorted([*leaves, *below], key=lambda node: node.id * node.id[1].isdigit()))
    contexts = (Node(own, t.format_map(words)) for own, (of, t) in _CONTEXTS.items() if of == goal)
    status = weakest([child.status or "undeveloped" for child in children])
    return Node(goal, _CLAIMS[goal][1].format_map(words), status, children, tuple(contexts))


def _leaf(evidence: Evidence) -> Node:
    name, result = evidence.name, evidence.result
    name = name if name[0].isdigit() else f"-{name}"
    solution = Node(f"Sn{name}", result.summary, result.status)
    children = () if result.status == "undeveloped" else (solution,)
    return Node(f"G{name}", evidence.claim, result.status, children, evidence=evidence)


def gsn2x(root: Node) -> str:
    """Core GSN has no refuted goal, and a solution would read as support. So such a goal is left
    undeveloped, with the evidence against it as its context. `status` and `hashes` are layers."""
    elements: dict[str, dict[str, Any]] = {}

    def add(node: Node) -> None:
        element = elements[node.id] = dict[str, Any](text=node.text)
        children, contexts, evidence = node.children, node.contexts, node.evidence
        if evidence and node.status != "supported":
            why = f"{evidence.result.status.capitalize()}: {evidence.result.summary}"
            children, contexts = (), (Node(f"C-{node.id}", why),)
        if node.status and node.kind != "Sn":
            element |= {"status": node.status, "classes": [node.status]}
            element |= (
                {"supportedBy": [n.id for n in children]} if children else {"undeveloped": True}
            )
        if contexts:
            element["inContextOf"] = [context.id for context in contexts]
        if evidence:
            element["hashes"] = ", ".join(f"{name} {own}" for name, own in evidence.hashes.items())
        for other in (*contexts, *children):
            add(other)

    add(root)
    return yaml.safe_dump(elements, sort_keys=False, allow_unicode=True, width=100)
