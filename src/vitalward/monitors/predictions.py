"""A rule with `ahead` over every patient: its alert follows the bound on its future robustness."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vitalward.monitors.alignment import Aligner, Rows
from vitalward.monitors.episodes import Episodes, Surroundings, finite
from vitalward.monitors.foresight import FORESEEN, Bounds, Foresight
from vitalward.monitors.rules import Rule
from vitalward.monitors.stl import Decisions, Formula, parse
from vitalward.signals.batches import Series
from vitalward.signals.times import SECOND

# No formula can name this, so it stands beside a rule's own signals without a clash.
_BOUND = "glucose bound"
_HOLDS = Formula(">=", (Formula("name", name=_BOUND), Formula("number")))
# A forecast wavers from one reading to the next, and each waver must not be an alert.
_STEADY = replace(parse("historically[0,15min] x"), operands=(_HOLDS,))


class Predictions(Episodes):
    def __init__(self, rule: Rule, around: Surroundings) -> None:
        clear = Formula("and", (_STEADY, rule.clear)) if rule.clear else _STEADY
        on_bound = replace(rule, require=_HOLDS, clear=clear, signals=rule.signals | {_BOUND})
        super().__init__(on_bound, around, **{_BOUND: around.catalogue["glucose"]})
        self.rule = rule
        self._names = sorted({*rule.required, *FORESEEN})
        self._readings = Aligner(self._names, around.catalogue)
        holds_ns = {name: self._signal_hold_ns(name) for name in rule.required}
        self._foresight = Foresight(
            rule.require, rule.parameters, holds_ns, rule.ahead_ns, rule.confidence
        )
        self._parts[f"readings {self._names}"] = self._readings
        self._parts[f"{rule.confidence} in {rule.ahead_ns} of {rule.require}"] = self._foresight
        self._batch: tuple[Rows, Bounds] | None = None

    def _set_parameters(self, slot: int) -> None:
        super()._set_parameters(slot)
        self._foresight.set_parameters(slot, self._parameters(slot))

    def update(self, series: Mapping[str, Series], now_ns: int) -> None:
        if "glucose" in series and (rows := self._readings.update(series, now_ns)):
            bounds = self._foresight.update(rows, self._names, self._around.outlook)
            self._batch = rows, bounds
            series = {**series, _BOUND: Series(rows.slots, rows.times_ns, bounds.bound)}
        super().update(series, now_ns)

    def _findings(
        self, slot: int, decided: Decisions, index: int
    ) -> tuple[dict[str, float], dict[str, Any]]:
        assert self._batch is not None
        rule, (rows, bounds) = self.rule, self._batch
        row = ((rows.slots == slot) & (rows.times_ns <= decided.times[index])).nonzero()[0][-1]
        return dict(zip(self._names, rows.values[:, row].tolist(), strict=True)), {
            "parts": [],
            "prediction": {
                "ahead_s": rule.ahead_ns // SECOND,
                "confidence": rule.confidence,
                "robustness": finite(round(float(bounds.robustness[row]), 3)),
                "bound": finite(round(float(bounds.bound[row]), 3)),
            },
        }
