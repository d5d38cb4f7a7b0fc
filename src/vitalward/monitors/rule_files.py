"""Rule files: the shipped ones, and users' files on top of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from vitalward.errors import InputError
from vitalward.monitors.alerts import BUILT_IN_ALERTS, Kind, Priority
from vitalward.monitors.parameters import Parameter, Use, find_uses, settle
from vitalward.monitors.rules import FIELD, Rule, RuleSet
from vitalward.monitors.sources import measured_behind, source_of
from vitalward.monitors.stl import Formula, FormulaError, Monitor, parse
from vitalward.monitors.stl.formula import OPERATORS
from vitalward.monitors.witnesses import LAG_NS
from vitalward.monitors.yaml_files import YamlFile, suggest
from vitalward.signals.catalogue import BUILT_IN, Catalogue
from vitalward.signals.times import DAY, FOREVER, MINUTE, format_duration

SHIPPED = Path(__file__).with_name("shipped")

MAX_RULES = 500
MAX_SUMMARY = 500
# Every patient keeps each row of a window. By source, these come to under 400,000 rows.
_LONGEST_WINDOW_NS = {"waveform": 5 * MINUTE, "derived from a waveform": DAY}

_RULE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


class _Entry(msgspec.Struct):
    alert: str
    require: str
    clear: str | None = None
    lasted: str | None = None
    kind: Kind = "physiological"
    priority: Priority = "medium"
    medium_if: str | list[str] = []
    summary: str = ""


class _RuleFile(msgspec.Struct):
    version: Literal[1] = 1
    parameters: dict[str, str] = {}
    rules: list[_Entry] = []
    disable: list[str] = []


def load_rules(
    paths: Iterable[Path] = (), catalogue: Catalogue = BUILT_IN, shipped: bool = True
) -> RuleSet:
    """The shipped rules, then each file in turn. One InputError lists every error in them all.

    A file adds its rules, replaces those of the same name, drops those that it lists under
    `disable`, and sets its parameters for every rule.
    """
    files, errors = [], []
    for path in [*(sorted(SHIPPED.glob("*.yaml")) if shipped else ()), *map(Path, paths)]:
        try:
            files.append(YamlFile(path, _RuleFile))
        except InputError as error:
            errors.append(str(error))
    declared = {name: file for file in files for name in file.value.parameters}
    drafts: list[_Draft] = []
    active: dict[str, _Draft] = {}
    for file in files:
        if not (file.value.rules or file.value.parameters or file.value.disable or file.is_faulty):
            file.error((), "there is nothing here; add `rules:`, `parameters:` or `disable:`")
        for index, name in enumerate(file.value.disable):
            if name not in (known := [draft.entry.alert for draft in drafts]):
                file.error(
                    ("disable", index), f"no rule {name!r} to disable; {suggest(name, known)}"
                )
            active.pop(name, None)
        for index, entry in enumerate(file.value.rules):
            if len(drafts) == MAX_RULES:
                file.error(("rules", index), f"there are over {MAX_RULES} rules; remove some")
                break
            draft = _Draft(file, index, entry, catalogue, [*catalogue, *declared])
            draft.read(active.get(entry.alert))
            drafts.append(draft)
            active[entry.alert] = draft
    parameters = _parameters(declared, drafts, list(active.values()), catalogue)
    for file in files:
        try:
            file.check()
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return RuleSet({name: draft.rule(parameters) for name, draft in active.items()}, parameters)


def _parameters(
    declared: dict[str, YamlFile[_RuleFile]],
    drafts: list["_Draft"],
    active: list["_Draft"],
    catalogue: Catalogue,
) -> dict[str, Parameter]:
    """A parameter of a dropped rule stays known, so that patients' settings stay valid."""

    def uses_in(some: list[_Draft]) -> dict[str, list[Use]]:
        uses = defaultdict(list)
        for draft in some:
            for formula in draft.formulas:
                for name, use in find_uses(draft.entry.alert, formula, catalogue):
                    uses[name].append(use)
        return uses

    uses = uses_in(drafts) | uses_in(active)
    used = {*uses, *(name for draft in drafts for name in FIELD.findall(draft.entry.summary))}
    # A rule that could not be read may be the one that uses a parameter.
    sure = not any(draft.file.is_faulty for draft in drafts)
    sure &= not any(file.is_faulty for file in declared.values())
    parameters = {}
    for name, file in declared.items():
        with file.at("parameters", name):
            if name in catalogue:
                raise InputError(f"{name} is a signal; give the parameter another name")
            if sure and name not in used:
                mend = suggest(name, sorted(used & declared.keys()))
                raise InputError(f"no rule uses the parameter {name!r}; {mend}")
            try:
                parameters[name] = settle(file.value.parameters[name], uses.get(name, []))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return parameters


@dataclass
class _Draft:
    """A rule while it is checked. Its errors go to its file."""

    file: YamlFile[_RuleFile]
    index: int
    entry: _Entry
    catalogue: Catalogue
    known_names: list[str]
    require: Formula | None = None
    clear: Formula | None = None
    medium_if: list[Formula] = field(default_factory=list)

    @property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.require, self.clear, *self.medium_if) if formula]

    def read(self, namesake: "_Draft | None") -> None:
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

    def rule(self, parameters: dict[str, Parameter]) -> Rule:
        assert self.require is not None
        entry, catalogue = self.entry, self.catalogue
        values = ", ".join(f"{name} {{{name}}}" for name in self.require.names)
        summary = " ".join(entry.summary.split()) or f"{entry.alert}: {values}"
        names = {*FIELD.findall(summary), *(name for f in self.formulas for name in f.names)}
        signals = frozenset(names & catalogue.keys())
        own = {name: parameters[name] for name in sorted(names - signals)}
        lookback_ns = max(f.past_ns + LAG_NS * (f in self.medium_if) for f in self.formulas)
        return Rule(
            name=entry.alert,
            require=self.require,
            clear=self.clear,
            medium_if=tuple(self.medium_if),
            lasted=entry.lasted,
            kind=entry.kind,
            priority=entry.priority,
            summary=summary,
            parameters={name: parameter.value for name, parameter in own.items()},
            units={name: (own.get(name) or catalogue[name]).unit for name in sorted(names)},
            signals=signals,
            measured=measured_behind(signals, catalogue),
            lookback_ns=min(lookback_ns, FOREVER),
            lookahead_ns=self.require.future_ns,
        )

    @contextmanager
    def _at(self, key: str, *below: int) -> Iterator[None]:
        where = f"{self.entry.alert[:64]}: {key}"
        with self.file.at("rules", self.index, key, *below):
            try:
                yield
            except FormulaError as error:
                line = f" line {error.line}," if error.line > 1 else ""
                raise InputError(f"{where},{line} column {error.column}: {error.problem}") from None
            except InputError as error:
                raise InputError(f"{where}: {error}") from None

    def _signals(self, formula: Formula) -> list[str]:
        return [name for name in formula.names if name in self.catalogue]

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
            if self.catalogue[source_of(name)].form == "waveform":
                form = "waveform" if source_of(name) == name else "derived from a waveform"
                if window_ns > _LONGEST_WINDOW_NS[form]:
                    longest = format_duration(_LONGEST_WINDOW_NS[form])
                    raise InputError(f"a window over {name} is at most {longest}; shorten it")
        # The engine has limits of its own, which must be met now and not in the daemon.
        Monitor(formula, parameters={name: 0 for name in formula.names if name not in signals})
        return formula

    def _witness(self, text: str) -> Formula:
        if self.entry.priority != "high":
            raise InputError(
                "only a high priority can be lowered; remove it, or raise the priority"
            )
        formula = self._formula(text)
        sources = set(map(source_of, self._signals(formula)))
        if len(sources) > 1:
            raise InputError("it reads several sources; write a list, with a condition for each")
        if self.require and sources <= set(map(source_of, self._signals(self.require))):
            raise InputError(f"`require` reads {min(sources)} too; name a second signal")
        return formula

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
