"""Lowers a formula to the table of nodes that the engine runs, and lays out a stream's memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vitalward.monitors.stl import operators as ops
from vitalward.monitors.stl.engine import STEP_ROWS
from vitalward.monitors.stl.formula import OPERATORS, Formula
from vitalward.monitors.stl.memory import CURSOR, NODE, PROGRAM, STREAM, VECTOR, WORD
from vitalward.monitors.stl.reports import SECTIONS
from vitalward.signals.times import FOREVER, NEVER

# A row this share of a window after its start stands for the start: 18 s in 15 minutes, which is
# above a sensor's jitter and far below its period.
EDGE_SLACK = 0.02

_ARITHMETIC = {"+": ops.ADD, "-": ops.SUBTRACT, "*": ops.MULTIPLY, "/": ops.DIVIDE}
_ARITHMETIC |= {"pow": ops.POW, "abs": ops.ABS, "sqrt": ops.SQRT, "exp": ops.EXP}


@dataclass(eq=False)
class _Node:
    op: int
    a: "Term | None" = None
    b: "Term | None" = None
    low: int = 0
    high: int = 0
    value: float = 0.0
    name: str = ""
    held: bool = True
    subject: "_Node | None" = None
    operands: list["_Node"] = field(init=False)

    def __post_init__(self) -> None:
        self.operands = [term.node for term in (self.a, self.b) if term]
        ahead = self.op >= ops.SHIFT and self.high > 0
        self.delayed: bool = ahead or any(node.delayed for node in self.operands)
        self.names: set[str] = {self.name}.union(*(node.names for node in self.operands))
        shifted_number = self.op == ops.SHIFT and self.operands[0].numeric
        self.numeric: bool = self.op < ops.GREATER or shifted_number


class Term(NamedTuple):
    """A node's value, or with a sign of −1 its negation."""

    node: _Node
    sign: int = 1

    def __neg__(self) -> "Term":
        return Term(self.node, -self.sign)


class _Lowering:
    """Builds each distinct node once, after its operands."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self.nodes: dict[object, _Node] = {}
        self.terms: dict[Formula, Term] = {}
        self._watchers: dict[Term, _Node | None] = {}
        self._parameters = parameters

    def add(self, op: int, a: Term | None = None, b: Term | None = None, **fields: object) -> Term:
        key = (op, a, b, *fields.items())
        if key not in self.nodes:
            self.nodes[key] = _Node(op, a, b or a, **fields)  # type: ignore[arg-type]
        return Term(self.nodes[key])

    def either(self, a: Term, b: Term) -> Term:
        return self.add(ops.OR, a, b)

    def both(self, a: Term, b: Term) -> Term:
        return -self.either(-a, -b)

    def every(self, a: Term, low: int, high: int, held: bool = True) -> Term:
        return -self.add(ops.SOME, -a, low=low, high=high, held=held)

    def shift(self, a: Term, rows: int, beyond: float) -> Term:
        return self.add(ops.SHIFT, a, low=rows, high=rows, value=beyond)

    def lower(self, formula: Formula) -> Term:
        if formula not in self.terms:
            self.terms[formula] = self._lower(formula)
        return self.terms[formula]

    def _lower(self, formula: Formula) -> Term:
        op = formula.op
        if op == "number":
            return self.add(ops.CONSTANT, value=formula.value)
        if op == "name":
            kind = ops.PARAMETER if formula.name in self._parameters else ops.SIGNAL
            return self.add(kind, name=formula.name)
        a, b = self.lower(formula.operands[0]), self.lower(formula.operands[-1])
        looks = OPERATORS[op].looks
        near, far = formula.window_ns or (0, FOREVER)
        low, high = (near, far) if looks > 0 else (-far, -near)
        match op:
            case "<" | ">=" | ">" | "<=":
                strict = self.add(ops.GREATER, *((a, b) if op in (">", "<=") else (b, a)))
                return -strict if "=" in op else strict
            case "!=" | "==":
                return Term(self.add(ops.DIFFERENT, a, b).node, 1 if op == "!=" else -1)
            case "not":
                return -a
            case "and":
                return self.both(a, b)
            case "or" | "->":
                return self.either(a if op == "or" else -a, b)
            case "iff" | "xor":
                same = self.both(self.either(-a, b), self.either(a, -b))
                return same if op == "iff" else -same
            case "prev" | "next" | "s_prev" | "s_next":
                return self.shift(a, looks, -math.inf if op.startswith("s_") else math.inf)
            case "rise" | "fall":
                now = a if op == "rise" else -a
                return self.both(now, self.shift(-now, -1, math.inf))
            case "always" | "historically":
                return self.every(a, low, high)
            case "eventually" | "once":
                return -self.every(-a, low, high)
            case "since" | "until" | "unless":
                span = self.add(ops.UNTIL if looks > 0 else ops.SINCE, a, b, low=low, high=high)
                if near:  # `a` must also hold on the way to the window.
                    way = sorted((0, looks * (near - 1)))
                    span = self.both(span, self.every(a, way[0], way[1], held=False))
                return self.either(self.every(a, 0, far), span) if op == "unless" else span
        return self.add(_ARITHMETIC[op], a, b)

    def watch(self, term: Term) -> _Node | None:
        """The watcher of `term` being true, or None if that is never sure before it is final."""
        if term not in self._watchers:
            self._watchers[term] = self._watch(*term)
        return self._watchers[term]

    def _watch(self, node: _Node, sign: int) -> _Node | None:
        if not (node.a and node.b and node.delayed) or node.op < ops.OR or node.numeric:
            return None
        if node.op == ops.SINCE or node.low == -FOREVER:
            return None
        sides = [Term(side.node, side.sign * sign) for side in (node.a, node.b)]
        watchers = [self.watch(side) for side in sides]
        # A verdict that needs all its operands' rows waits for them, unless a window has none.
        needs_all = node.op == ops.SHIFT or (sign < 0 and node.op != ops.UNTIL)
        may_be_empty = node.op == ops.SOME and node.a.node.delayed and node.low * node.high > 0
        if needs_all and not any(watchers) and not may_be_empty:
            return None
        marks = [Term(w) if w else side for w, side in zip(watchers, sides, strict=True)]
        op = ops.SWEEP
        if node.op == ops.OR:
            op = ops.EITHER if sign > 0 else ops.BOTH
            marks = [
                mark if mark.node.subject else self.add(ops.FINAL, subject=mark[0], value=mark[1])
                for mark in marks
            ]
        return self.add(op, *marks, subject=node, value=sign).node


class Program:
    """The arrays that the engine reads. They hold each other's addresses, so they never move."""

    def __init__(
        self,
        formula: Formula,
        parameters: Mapping[str, float],
        hold_ns: Mapping[str, int] | None,
        unknown_outside: bool,
        explain: bool,
    ) -> None:
        lowering = _Lowering(parameters)
        root = lowering.lower(formula)
        violation = lowering.watch(-root)
        satisfaction = lowering.watch(root) if explain else None
        nodes = list(lowering.nodes.values())

        # A row is kept if a later step may read it.
        kept = {node for node in nodes if node.op > ops.FINAL or (explain and root.node.delayed)}
        for node in nodes:
            if _has_cursor(node) and not node.subject:
                kept.update(node.operands)
        for node in kept:
            if node.op == ops.CONSTANT:
                node.op = ops.PARAMETER  # One with no field, which fills its column with `value`.
        nodes.sort(key=lambda node: min(node.op, ops.PARAMETER) + (node.op >= ops.FINAL))

        self.table = np.zeros(len(nodes), NODE)
        self.outputs = np.zeros(SECTIONS, VECTOR)
        self.record = np.zeros(1, PROGRAM)
        self.signals = tuple(node.name for node in nodes if node.op == ops.SIGNAL)
        self.parts = {part: (nodes.index(n), sign) for part, (n, sign) in lowering.terms.items()}
        constants = [node.value for node in nodes if node.op == ops.CONSTANT]
        self.constants = np.repeat(np.array(constants, np.float64), STEP_ROWS)
        address = {node: self.table[i:].ctypes.data for i, node in enumerate(nodes)}

        header = [np.zeros(1, STREAM).view(np.int64)]
        header[0].view(STREAM)[["last_ns", "held"]] = NEVER, hold_ns is not None

        def place(*words: float) -> int:
            offset = WORD * sum(map(len, header))
            header.append(np.array([_bits(word) for word in words], np.int64))
            return offset

        columns = 1 + (hold_ns is not None)
        for index, (node, row) in enumerate(zip(nodes, self.table, strict=True)):
            for name in ("op", "low", "high", "value", "held"):
                row[name] = getattr(node, name)
            if node.a and node.b:
                row["a"], row["a_sign"] = address[node.a.node], node.a.sign
                row["b"], row["b_sign"] = address[node.b.node], node.b.sign
            row["subject"] = address[node.subject] if node.subject else 0
            row["unknown"] = math.nan if node.numeric else 0
            row["signals"] = sum(1 << i for i, s in enumerate(self.signals) if s in node.names)
            if node.high - node.low < FOREVER:
                row["slack"] = (node.high - node.low) * EDGE_SLACK
            if node.op == ops.CONSTANT:
                row["address"] = self.constants[index * STEP_ROWS :].ctypes.data
            if node in kept:
                row["column"], columns = columns, columns + 1
            if ops.SOME <= node.op <= ops.UNTIL and node.low != -FOREVER:
                row["front"], columns = columns, columns + 1 + (node.op == ops.UNTIL)
            if _has_cursor(node):
                row["cursor"] = place(*np.array((0, 0, 0, 0, math.inf, -math.inf), CURSOR).item())

        program = self.record[0]
        program["causes"] = place(*[0] * (2 * len(nodes) if explain else 0))
        program["holds"] = place()
        for node, row in zip(nodes, self.table, strict=True):
            if node.op == ops.SIGNAL and hold_ns is not None:
                row["high"], row["field"] = hold_ns[node.name], place(math.nan, FOREVER)
        program["parameters"] = place()
        self.parameters = {name: place(float(parameters[name])) for name in sorted(parameters)}
        for node, row in zip(nodes, self.table, strict=True):
            if node.name in parameters:
                row["field"] = self.parameters[node.name]
        self.blank = np.concatenate(header)

        program["nodes"] = self.table.ctypes.data
        ends = {"constants": ops.SIGNAL, "signals": ops.PARAMETER, "values": ops.FINAL}
        for name, op in (ends | {"watchers": ops.SWEEP + 1}).items():
            program[name] = program["nodes"] + NODE.itemsize * sum(node.op < op for node in nodes)
        program["root"], program["root_sign"] = address[root.node], root.sign
        program["violation"] = address[violation] if violation else 0
        program["satisfaction"] = address[satisfaction] if satisfaction else 0
        program["columns"], program["gaps"] = columns, hold_ns is not None
        program["header_bytes"], program["blank"] = self.blank.nbytes, self.blank.ctypes.data
        program["unknown_outside"], program["explain"] = unknown_outside, explain
        program["delayed"], program["outputs"] = root.node.delayed, self.outputs.ctypes.data
        self.early = violation is not None
        program["step"] = self.table["step"] = 1
        self.columns, self.values = columns, sum(node.op < ops.FINAL for node in nodes)

    def lay_out_by_row(self) -> None:
        self.record["step"] = self.table["step"][self.table["column"] > 0] = self.columns


def _has_cursor(node: _Node) -> bool:
    return node.op == ops.SWEEP if node.subject else node.delayed or node.op >= ops.SHIFT


def _bits(word: float) -> int:
    return word if isinstance(word, int) else int(np.float64(word).view(np.int64))
