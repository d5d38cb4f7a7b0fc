"""One rule of a rule file, from its entry through every check to a `Rule`."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from vitalward.errors import InputError, suggest
from vitalward.monitors.alerts import BUILT_IN_ALERTS, Kind, Priority
from vitalward.monitors.foresight import FORESEEN, STEP_NS, STEPS
from vitalward.monitors.parameters import Parameter, parse_amount
from vitalward.monitors.rules import FIELD, Rule
from vitalward.monitors.shapes import Shape, ShapeEntry
from vitalward.monitors.sources import measured_behind, source_of
from vitalward.monitors.stl import Formula, FormulaError, parse
from vitalward.monitors.stl.formula import OPERATORS
from vitalward.monitors.stl.monitor import check_signals
from vitalward.monitors.witnesses import LAG_NS
from vitalward.monitors.yaml_files import Place, YamlFile
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.times import DAY, FOREVER, MINUTE, format_duration, parse_duration

MAX_SUMMARY = 500
# Every patient keeps each row of a window. By source, these come to under 400,000 rows.
_LONGEST_WINDOW_NS = {"waveform": 5 * MINUTE, "derived from a waveform": DAY}

USUAL_CONFIDENCE = 0.9

_RULE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


class Entry(msgspec.Struct):
    alert: str
    require: str
    clear: str | None = None
    lasted: str | None = None
    ahead: str | None = None
    foresee: str | None = None
    confidence: str | None = None
    kind: Kind | None = None
    priority: Priority = "medium"
    medium_if: str | list[str] = []
    summary: str = ""


class RuleFile(msgspec.Struct):
    version: Literal[1] = 1
    parameters: dict[str, str] = {}
    shapes: dict[str, ShapeEntry] = {}
    rules: list[Entry] = []
    disable: list[str] = []
    packs: list[str] = []


@dataclass
class Draft:
    """A rule while it is checked. Its errors go to its file."""

    file: YamlFile[RuleFile]
    index: int
    entry: Entry
    catalogue: Catalogue
    shapes: Mapping[str, Shape]
    known_names: list[str]
    require: Formula | None = None
    clear: Formula | None = None
    medium_if: list[Formula] = field(default_factory=list)
    foreseen: Formula | None = None
    horizon_ns: int = 0
    confidence: float = USUAL_CONFIDENCE
    patients: Collection[str] | None = None

    @property
    def formulas(self) -> list[Formula]:
        return list(filter(None, (self.require, self.clear, self.foreseen, *self.medium_if)))

    def read(self, namesake: "Draft | None") -> None:
        entry = self.entry
        with self._at("alert"):
            if not _RULE_NAME.fullmatch(entry.alert):
                raise InputError("not a rule's name; write up to 64 letters and digits: GlucoseLow")
            if entry.alert in BUILT_IN_ALERTS:
                raise InputError("this alert is built in; give the rule another name")
            if namesake and namesake.file is self.file:
                line = self.file.line("rules", namesake.index)
                raise InputError(f"this rule is already on line {line}; rename or remove one")
        with self._at("require"):
            self.require = self._formula(entry.require, may_look_ahead=True)
        with self._at("clear"):
            self.clear = None if entry.clear is None else self._formula(entry.clear)
        conditions = [entry.medium_if] if isinstance(entry.medium_if, str) else entry.medium_if
        for index, text in enumerate(conditions):
            with self._at("medium_if", index):
                self.medium_if.append(self._witness(text))
        if self.require:
            signals = self._signals(self.require)
            with self._at("lasted"):
                timers = [name for name in signals if self.catalogue[name].unit == "s"]
                if entry.lasted not in (None, *timers):
                    mend = suggest(entry.lasted or "", timers)
                    raise InputError(f"it must be a signal in seconds that `require` reads; {mend}")
            with self._at("summary"):
                self._check_summary(signals)
            if entry.ahead is not None:
                with self._at("ahead"):
                    self.horizon_ns = self._horizon_ns(entry.ahead)
                    self._check_glucose_only("require", self.require)
                    if self.clear:  # Rows that waited for another source would miss their bound.
                        self._check_glucose_only("clear", self.clear)
            if entry.ahead is not None or entry.foresee is not None:
                with self._at("ahead" if entry.foresee is None else "foresee"):
                    self.foreseen = self._foreseen(self.require)
        if entry.confidence is not None:
            with self._at("confidence"):
                self.confidence = self._confidence(entry.confidence)

    def rule(self, parameters: dict[str, Parameter]) -> Rule:
        assert self.require is not None
        entry, catalogue = self.entry, self.catalogue
        values = ", ".join(f"{name} {{{name}}}" for name in self.require.names)
        is_ahead = self.foreseen == self.require
        when = f" within {format_duration(self.horizon_ns)}" if is_ahead else ""
        summary = " ".join(entry.summary.split()) or f"{entry.alert}{when}: {values}"
        names = {*FIELD.findall(summary), *(name for f in self.formulas for name in f.names)}
        signals = frozenset(names & catalogue.keys())
        own = {name: parameters[name] for name in sorted(names - signals)}
        lookback_ns = max(f.past_ns + LAG_NS * (f in self.medium_if) for f in self.formulas)
        required = self._signals(self.require)
        shapes = {name: self.shapes[name] for name in sorted(signals & self.shapes.keys())}
        lookback_ns += max((shape.lookback_ns for shape in shapes.values()), default=0)
        return Rule(
            name=entry.alert,
            require=self.require,
            clear=self.clear,
            medium_if=tuple(self.medium_if),
            lasted=entry.lasted,
            kind=entry.kind or ("predictive" if self.foreseen else "physiological"),
            priority=entry.priority,
            summary=summary,
            parameters={name: parameter.value for name, parameter in own.items()},
            units={name: (own.get(name) or catalogue[name]).unit for name in sorted(names)},
            signals=signals,
            measured=measured_behind(map(self._unshaped, signals), catalogue),
            lookback_ns=min(lookback_ns, FOREVER),
            lookahead_ns=self.require.future_ns,
            required={s: measured_behind([self._unshaped(s)], catalogue) for s in required},
            shapes=shapes,
            foreseen=self.foreseen,
            horizon_ns=self.horizon_ns,
            confidence=self.confidence,
            patients=None if self.patients is None else frozenset(self.patients),
        )

    @contextmanager
    def _at(self, key: str, *below: int) -> Iterator[None]:
        place: Place = ("rules", self.index, key, *below)
        where = f"{self.entry.alert[:64]}: {key}"
        with self.file.at(*place, about=where):
            try:
                yield
            except FormulaError as error:
                line = f" line {error.line}," if error.line > 1 else ""
                self.file.error(place, f"{where},{line} column {error.column}: {error.problem}")

    def _signals(self, formula: Formula) -> list[str]:
        return [name for name in formula.names if name in self.catalogue]

    def _unshaped(self, signal: str) -> str:
        return self.shapes[signal].signal if signal in self.shapes else signal

    def _source(self, signal: str) -> str:
        return source_of(self._unshaped(signal))

    def _formula(self, text: str, may_look_ahead: bool = False) -> Formula:
        formula = parse(text)
        if unknown := [name for name in formula.names if name not in self.known_names][:5]:
            raise InputError(
                " And ".join(
                    f"{name!r} is no signal or parameter; {suggest(name, self.known_names)}"
                    for name in unknown
                )
            )
        if not (signals := self._signals(formula)):
            raise InputError("it reads no signal, so it would never be judged; name one")
        ahead = [node.op for node in formula.walk() if node.operands and _looks_ahead(node)]
        if ahead and not may_look_ahead:
            raise InputError(f"only `require` may look ahead; write {ahead[0]} as a past operator")
        if formula.future_ns == FOREVER:
            raise InputError("it looks ahead without end; give a window, as in eventually[0,1h]")
        window_ns = max((node.window_ns or (0, 0))[1] for node in formula.walk())
        for name in signals:
            if self.catalogue[self._source(name)].form == "waveform":
                form = "waveform" if self._source(name) == name else "derived from a waveform"
                if window_ns > _LONGEST_WINDOW_NS[form]:
                    longest = format_duration(_LONGEST_WINDOW_NS[form])
                    raise InputError(f"a window over {name} is at most {longest}; shorten it")
        check_signals(signals)
        return formula

    def _witness(self, text: str) -> Formula:
        if self.entry.priority != "high":
            raise InputError(
                "only a high priority can be lowered; remove it, or raise the priority"
            )
        formula = self._formula(text)
        sources = set(map(self._source, self._signals(formula)))
        if len(sources) > 1:
            raise InputError("it reads several sources; write a list, with a condition for each")
        if self.require and sources <= set(map(self._source, self._signals(self.require))):
            raise InputError(f"`require` reads {min(sources)} too; name a second signal")
        return formula

    def _horizon_ns(self, text: str) -> int:
        horizon_ns = parse_duration(text)
        if horizon_ns % STEP_NS or not 0 < horizon_ns <= STEPS * STEP_NS:
            raise InputError("the forecast has steps of 5min up to 60min; write one, such as 30min")
        if self.entry.lasted or self.entry.medium_if:
            raise InputError("`lasted` and `medium_if` are for what has happened; remove them")
        return horizon_ns

    def _check_glucose_only(self, key: str, formula: Formula) -> None:
        if others := [name for name in self._signals(formula) if source_of(name) != "glucose"]:
            raise InputError(f"only glucose is forecast, and `{key}` reads {others[0]}; drop it")

    def _foreseen(self, require: Formula) -> Formula:
        key, formula = "require", require
        if self.entry.foresee is not None:
            if self.entry.ahead is None:
                raise InputError("it does not say how far; add `ahead: 30min` or the like")
            key, formula = "foresee", self._formula(self.entry.foresee, may_look_ahead=True)
            self._check_glucose_only(key, formula)
            if formula == require:
                raise InputError("it repeats `require`; remove it to alert on the bound itself")
        if set(FORESEEN).isdisjoint(formula.names):
            raise InputError(f"`{key}` reads nothing that is forecast; name glucose or its rate")
        return formula

    def _confidence(self, text: str) -> float:
        if self.entry.ahead is None:
            raise InputError("only a rule on the forecast has one; add `ahead`, or remove it")
        number, unit = parse_amount(text)
        confidence = number / 100 if unit == "%" else number
        if unit not in ("", "%") or not 0.5 <= confidence <= 0.99:
            raise InputError(f"it cannot be {text[:40]}; write 50 % to 99 %")
        return confidence

    def _check_summary(self, signals: list[str]) -> None:
        if len(self.entry.summary) > MAX_SUMMARY:
            raise InputError(f"it is over {MAX_SUMMARY} characters; shorten it")
        known = [*signals, *(name for name in self.known_names if name not in self.catalogue)]
        for name in FIELD.findall(self.entry.summary):
            if name not in known:
                raise InputError(
                    f"{{{name}}} is no parameter, nor a signal that `require` reads; "
                    + suggest(name, known)
                )


def _looks_ahead(node: Formula) -> bool:
    return OPERATORS[node.op].looks > 0
