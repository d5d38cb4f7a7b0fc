"""Parameters of rules: amounts with units, converted against the signals they are compared with."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from vitalward.errors import InputError
from vitalward.monitors.stl import Formula
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.units import convert, unit_size

_AMOUNT = re.compile(r"([-+]?(?:\d{1,18}\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([^\d\s.,].{0,30})?")
# Glucose is written in two units that are 18 times apart, so its unit is never guessed.
_AMBIGUOUS_UNITS = ("mg/dL", "mg/dL/min")
# A limit on glucose outside these is one in the other unit, and would silence its alert or stick.
_LEAST_GLUCOSE_MG_DL, _MOST_GLUCOSE_MMOL_L = 20, 35


@dataclass(frozen=True)
class Parameter:
    """`value` is in `unit`. `limits_glucose` is whether glucose itself is compared with it."""

    value: float
    unit: str
    limits_glucose: bool = False

    def convert(self, text: str | float) -> float:
        """An amount for this parameter, such as `4.0 mmol/L`, in its unit."""
        number, unit = parse_amount(text)
        if not unit and self.unit in _AMBIGUOUS_UNITS:
            other = self.unit.replace("mg/dL", "mmol/L")
            raise InputError(f"{number:g} has no unit; add {self.unit} or {other}")
        if unit and not self.unit:
            raise InputError(f"this is a plain number; remove {unit!r}")
        value = float(convert(number, unit or self.unit, self.unit))
        too_high = value != number and number > _MOST_GLUCOSE_MMOL_L
        if self.limits_glucose and (too_high or 0 < value < _LEAST_GLUCOSE_MG_DL):
            raise InputError(f"no glucose sensor reads {number:g} {unit}; check the unit")
        return value


class Use(NamedTuple):
    """A parameter in one comparison, with the units of the signals there."""

    rule: str
    units: dict[str, str]
    is_factor: bool
    limits_glucose: bool


def parse_amount(text: str | float) -> tuple[float, str]:
    if not (amount := _AMOUNT.fullmatch(str(text).strip())):
        raise InputError(f"{str(text)[:40]!r} is not an amount; write one like 3.9 mmol/L or 0.5")
    return float(amount[1]), amount[2] or ""


def find_uses(rule: str, formula: Formula, catalogue: Catalogue) -> Iterator[tuple[str, Use]]:
    for comparison in formula.walk():
        if comparison.group == "COMPARE":
            beside = [name for name in comparison.names if name in catalogue]
            signals = beside or [name for name in formula.names if name in catalogue]
            units = {name: catalogue[name].unit for name in signals}
            direct = "glucose" in {side.name for side in comparison.operands}
            for name, is_factor in _names(comparison, is_factor=False):
                if name not in catalogue:
                    yield name, Use(rule, units, is_factor, direct and comparison.size == 3)


def _names(formula: Formula, is_factor: bool) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is in a product or a power, where its unit is its own affair."""
    if formula.op == "name":
        yield formula.name, is_factor
    is_factor |= formula.op in ("pow", "exp", "sqrt")
    is_factor |= formula.group == "TIMES" and all(side.names for side in formula.operands)
    for operand in formula.operands:
        yield from _names(operand, is_factor)


def settle(text: str, uses: list[Use]) -> Parameter:
    """The parameter that an amount makes, given all its uses."""
    written = parse_amount(text)[1]
    units = {unit: use.rule for use in uses if (unit := _unit_in(use, written)) is not None}
    if len(units) > 1:
        places = " and ".join(f"{unit or 'no unit'} in {rule}" for unit, rule in units.items())
        raise InputError(f"it is compared with {places}; use two parameters")
    blank = Parameter(0, next(iter(units), written), any(use.limits_glucose for use in uses))
    return Parameter(blank.convert(text), blank.unit, blank.limits_glucose)


def _unit_in(use: Use, written: str) -> str | None:
    """The unit that an amount must have in one use, or None if any will do."""
    if not written:
        return None if use.is_factor else next(iter(use.units.values()), None)
    if written in use.units.values():
        return written
    for unit in filter(None, use.units.values()):
        with suppress(InputError):
            unit_size(written, unit)
            return unit
    if use.is_factor or not use.units:
        return None
    signal, unit = next(iter(use.units.items()))
    raise InputError(
        f"{use.rule} compares it with {signal}, which {written} does not measure; "
        f"write it {f'in {unit}' if unit else 'without a unit'}, or give yours another name"
    )
