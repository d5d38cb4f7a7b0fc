"""A rule with `ahead` over every patient: its alert follows the bound on its future robustness.

With `foresee`, the alert follows `require` as any other does, and the bound is only its evidence.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vitalward.monitors.alignment import Aligner, Rows
from vitalward.monitors.episodes import Episodes, Surroundings, finite
from vitalward.monitors.foresight import FORESEEN, Bounds, Foresight
from vitalward.monitors.rules import Rule
from vitalward.monitors.stl import Decisions, Formula
from vitalward.signals.batches import Series
from vitalward.signals.times import MINUTE, SECOND

# No formula can name this, so it stands beside a rule's own signals without a clash.
_BOUND = "glucose bound"
_HOLDS = Formula(">=", (Formula("name", name=_BOUND), Formula("number")))
# A forecast wavers from one reading to the next, and each waver must not be an alert.
_STEADY = Formula("historically", (_HOLDS,), window_ns=(0, 15 * MINUTE))


def _on_bound(rule: Rule) -> Rule:
    clear = Formula("and", (_STEADY, rule.clear)) if rule.clear else _STEADY
    return replace(rule, require=_HOLDS, clear=clear, signals=rule.signals | {_BOUND})


class Predictions(Episodes):
    def __init__(self, rule: Rule, around: Surroundings) -> None:
        assert rule.foreseen
        judged = _on_bound(rule) if rule.ahead_ns else rule
        super().__init__(judged, around, **{_BOUND: around.catalogue["glucose"]})
        self.rule = rule
        signals = rule.signals.intersection(rule.foreseen.names)
        self._names = sorted({*signals, *FORESEEN})
        self._readings = Aligner(self._names, around.catalogue)
        holds_ns = {name: self._signal_hold_ns(name) for name in sorted(signals)}
        self._foresight = Foresight(
            rule.foreseen, rule.parameters, holds_ns, rule.horizon_ns, rule.confidence
        )
        self._parts[f"readings {self._names}"] = self._readings
        self._parts[f"{rule.confidence} in {rule.horizon_ns} of {rule.foreseen}"] = self._foresight
        self._batch: tuple[Rows, Bounds] | None = None

    def _set_parameters(self, slot: int) -> None:
        super()._set_parameters(slot)
        self._foresight.set_parameters(slot, self._parameters(slot))

    def update(self, series: Mapping[str, Series], now_ns: int) -> None:
        self._batch = None
        try:
            if "glucose" in series and (rows := self._readings.update(series, now_ns)):
                bounds = self._foresight.update(rows, self._names, self._around.outlook)
                self._batch = rows, bounds
                series = {**series, _BOUND: Series(rows.slots, rows.times_ns, bounds.bound)}
        finally:  # An alert that does not follow the bound is not lost with it.
            super().update(series, now_ns)

    def _findings(
        self, slot: int, decided: Decisions, index: int
    ) -> tuple[dict[str, float], dict[str, Any]]:
        rule = self.rule
        values, found = super()._findings(slot, decided, index)
        if self._batch is None:
            return values, found
        rows, bounds = self._batch
        own = np.flatnonzero((rows.slots == slot) & (rows.times_ns <= decided.known[index]))
        if not len(own):  # Only a rule test can give derived signals apart from their readings.
            return values, found
        row = own[-1]
        if rule.ahead_ns:
            values = dict(zip(self._names, rows.values[:, row].tolist(), strict=True))
            found = {"parts": []}
        return values, found | {
            "prediction": {
                "formula": str(rule.foreseen),
                "ahead_s": rule.horizon_ns // SECOND,
                "confidence": rule.confidence,
                "robustness": finite(round(float(bounds.robustness[row]), 3)),
                "bound": finite(round(float(bounds.bound[row]), 3)),
            },
        }
