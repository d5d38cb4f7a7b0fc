"""Rules as the monitors run them: checked, with parameters in the units of their signals."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from vitalward.errors import InputError, suggest
from vitalward.monitors.alerts import Kind, Priority
from vitalward.monitors.parameters import Parameter
from vitalward.monitors.shapes import Shape
from vitalward.monitors.stl import Formula
from vitalward.signals.catalogue import GLUCOSE_ABOVE_RANGE_MG_DL, GLUCOSE_BELOW_RANGE_MG_DL
from vitalward.signals.times import SECOND, format_duration

# A summary's only markup. Nothing inside the braces is evaluated.
FIELD = re.compile(r"\{([^{}]*)\}")
# "Low" and "High" reach a rule as numbers that nothing measured.
_BEYOND_RANGE = {
    (signal, value): words
    for signal in ("glucose", "glucose_reference")
    for value, words in (
        (GLUCOSE_BELOW_RANGE_MG_DL, "under 40 mg/dL"),
        (GLUCOSE_ABOVE_RANGE_MG_DL, "over 400 mg/dL"),
    )
}


@dataclass(frozen=True)
class Rule:
    """docs/rules.md describes the fields that a rule file sets.

    `signals` are all that its formulas read, and `measured` the devices' signals behind them.
    `required` has the signals of `require`, each with those behind it. `foreseen` is what is judged
    on the next `horizon_ns` of the forecast: `require` itself, a formula for the evidence, or None.
    `patients` is None unless its pack is switched on for only some.
    `parameters` has the default of each that it names, and `units` the unit of every name.
    `lookback_ns` is FOREVER if a past operator has no window.
    """

    name: str
    require: Formula
    clear: Formula | None
    medium_if: tuple[Formula, ...]
    lasted: str | None
    kind: Kind
    priority: Priority
    summary: str
    parameters: Mapping[str, float]
    units: Mapping[str, str]
    signals: frozenset[str]
    measured: tuple[str, ...]
    lookback_ns: int
    lookahead_ns: int
    required: Mapping[str, tuple[str, ...]]
    shapes: Mapping[str, Shape]
    foreseen: Formula | None
    horizon_ns: int
    confidence: float
    patients: frozenset[str] | None

    @property
    def ahead_ns(self) -> int:
        """How far ahead `require` is judged: 0 if on what has happened."""
        return self.horizon_ns if self.foreseen == self.require else 0

    def applies_to(self, patient: str) -> bool:
        return self.patients is None or patient in self.patients

    def summarise(self, values: Mapping[str, float]) -> str:
        """The summary, with each `{name}` replaced by its value and unit."""

        def amount(field: re.Match[str]) -> str:
            value = values[field[1]]
            if not math.isfinite(value):
                return "unknown"
            if words := _BEYOND_RANGE.get((field[1], value)):
                return words
            if self.units[field[1]] == "s" and value >= 120:
                return format_duration(round(value * SECOND))
            # Enough digits that a value just past its limit does not read as the limit.
            limits = [values[name] for name in self.parameters if values[name] != value]
            digits = 0 if abs(value) >= 20 else 1 if abs(value) >= 1 else 2
            while digits < 6 and value and round(value, digits) in (0, *limits):
                digits += 1
            shown = value if field[1] in self.parameters else round(value, digits)
            return f"{shown:.10g} {self.units[field[1]]}".replace(" /", "/").strip()

        return FIELD.sub(amount, self.summary)


@dataclass(frozen=True)
class RuleSet:
    rules: Mapping[str, Rule]
    parameters: Mapping[str, Parameter]

    @property
    def signals(self) -> frozenset[str]:
        """Every signal that some rule reads."""
        return frozenset().union(*(rule.signals for rule in self.rules.values()))

    @property
    def shapes(self) -> dict[str, Shape]:
        """Every shape that some rule reads."""
        return {name: shape for rule in self.rules.values() for name, shape in rule.shapes.items()}

    def resolve_parameters(self, overrides: Mapping[str, str | float]) -> dict[str, float]:
        """A patient's overrides, such as `{"low": "4.0 mmol/L"}`, in the signals' own units."""
        values = {}
        for name, amount in overrides.items():
            if name not in self.parameters:
                raise InputError(f"unknown parameter {name!r}; {suggest(name, self.parameters)}")
            try:
                values[name] = self.parameters[name].convert(amount)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return values
