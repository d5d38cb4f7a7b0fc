"""Rules as the monitors run them: checked, with parameters in the units of their signals."""

from collections.abc import Mapping
from dataclasses import dataclass

from vitalward.monitors.alerts import Kind, Priority


@dataclass(frozen=True)
class Rule:
    """`signals` are all that its formulas read, and `measured` the devices' signals behind them."""

    name: str
    kind: Kind
    priority: Priority
    signals: frozenset[str]
    measured: tuple[str, ...]
    lookback_ns: int
    lookahead_ns: int


@dataclass(frozen=True)
class RuleSet:
    rules: Mapping[str, Rule]

    @property
    def signals(self) -> frozenset[str]:
        """Every signal that some rule reads."""
        return frozenset().union(*(rule.signals for rule in self.rules.values()))

    def resolve_parameters(self, overrides: Mapping[str, str | float]) -> dict[str, float]:
        """A patient's overrides, such as `{"low": "4.0 mmol/L"}`, in the signals' own units."""
        raise NotImplementedError
