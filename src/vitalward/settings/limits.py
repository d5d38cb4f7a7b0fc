"""A patient's own values for the rules' parameters, and the values that make no sense."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

from msgspec import Struct

from vitalward.errors import InputError, suggest
from vitalward.monitors.parameters import Parameter
from vitalward.monitors.rules import Rule, RuleSet

_RATE, _GAP = (20.0, 250.0), (2.0, 30.0)
# Outside these, a limit on the signal is broken by every reading or by none.
_REACH: dict[str, tuple[float, float]] = {
    "glucose": (40, 400),
    "glucose_rate": (-10, 10),
    "glucose_low_risk": (1, 90),
    "spo2": (50, 100),
    **dict.fromkeys(("heart_rate", "pulse_rate", "abp_rate"), _RATE),
    **dict.fromkeys(("ecg_quality", "ppg_quality", "abp_quality"), (0.05, 1)),
}
# The shipped parameters that have a narrower meaning than their signal gives them.
_SENSIBLE: dict[str, tuple[float, float]] = {
    "asystole": _GAP,
    "ventricular_beats": (3, 16),
    "longest_fibrillation": _GAP,
    "calm_pulse": (40, 140),
    "irregular_heart": (3, 40),
    "fast_fall": (0.5, 10),
    "fast_rise": (0.5, 10),
    "longest_unjudged": (10, 86_400),
    "glucose_longest_unjudged": (600, 86_400),
}
# Each is (lower limits, upper limits), in rising order. Only within a side may two be equal.
_LADDERS = (
    (("urgent_low", "low"), ("high", "very_high")),
    (("slow_heart",), ("fast_heart",)),
    (("usable_quality", "good_quality"), ()),
)


class Limit(Struct, frozen=True):
    """A parameter, the `rules` that name it, and the values it may take if that is known."""

    parameter: Parameter
    rules: tuple[str, ...]
    reach: tuple[float, float] | None


def limits_of(rule_set: RuleSet) -> dict[str, Limit]:
    limits = {}
    for name, parameter in rule_set.parameters.items():
        rules = [rule for rule in rule_set.rules.values() if name in rule.parameters]
        reaches = [_REACH[s] for rule in rules for s in _compared(rule, name) if s in _REACH]
        reach = _SENSIBLE.get(name, reaches[0] if reaches else None)
        # A rule file that puts its own default out of reach means something else by the name.
        if reach and not reach[0] <= parameter.value <= reach[1]:
            reach = None
        limits[name] = Limit(parameter, tuple(rule.name for rule in rules), reach)
    return limits


def _compared(rule: Rule, parameter: str) -> Iterator[str]:
    for formula in rule.require.walk():
        if formula.group == "COMPARE" and parameter in (
            sides := [o.name for o in formula.operands]
        ):
            yield from sides


def check_name(limits: Mapping[str, Limit], name: str) -> None:
    if name not in limits:
        raise InputError(f"limits: there is no parameter {name[:40]!r}; {suggest(name, limits)}")


def resolve(limits: Mapping[str, Limit], amounts: Mapping[str, str]) -> dict[str, float]:
    """Amounts such as `{"low": "4.4 mmol/L"}` in the signals' units. An error names its limit."""
    values = {}
    for name, amount in amounts.items():
        check_name(limits, name)
        try:
            value = values[name] = limits[name].parameter.convert(amount)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        least, most = limits[name].reach or (-math.inf, math.inf)
        if not least <= value <= most:
            raise InputError(
                f"{name}: at {amount} it would always alarm or never; "
                f"give {least:g} to {most:g} {limits[name].parameter.unit}".strip()
            )
    return values


def check_order(limits: Mapping[str, Limit], own: Mapping[str, float]) -> None:
    """Refuse a patient's values if, among the defaults, they put a low above a high."""
    values = {name: limit.parameter.value for name, limit in limits.items()} | dict(own)
    for lows, highs in _LADDERS:
        for lower, upper in combinations([n for n in (*lows, *highs) if n in values], 2):
            unit = limits[lower].parameter.unit
            if unit != limits[upper].parameter.unit or not own.keys() & {lower, upper}:
                continue
            across = lower in lows and upper in highs
            if values[lower] > values[upper] or (across and values[lower] == values[upper]):
                below, above = (
                    f"{n} ({values[n]:g} {unit})".replace(" )", ")") for n in (lower, upper)
                )
                raise InputError(
                    f"{lower if lower in own else upper}: {below} must be below {above}; "
                    "change one or both"
                )
