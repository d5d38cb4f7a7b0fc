"""One rule over every patient: rows are judged, and a run of violations becomes one alert."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from msgspec.structs import replace

from vitalward.kernel import kernel
from vitalward.monitors.alerts import Alert, alert_id
from vitalward.monitors.alignment import Aligner, Rows
from vitalward.monitors.foresight import Outlook
from vitalward.monitors.rules import Rule
from vitalward.monitors.sources import FORECAST_SIGNALS
from vitalward.monitors.stl import Decisions, Formula, Monitor
from vitalward.monitors.stl.syntax import MAX_WINDOW_NS
from vitalward.monitors.witnesses import SILENCE_NS, Witness
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue, Signal
from vitalward.signals.state import Stateful, StateTable
from vitalward.signals.times import FOREVER, NEVER, SECOND, format_time

_EPISODE = np.dtype(
    [
        ("is_open", "i8"),
        ("verdict", "i8"),  # the last that was decided
        ("onset_ns", "i8"),  # of the last episode
        ("reached_ns", "i8"),  # the time of the last row,
        ("heard_ns", "i8"),  # and when it arrived
    ]
)
_RESOLVED = -1
_NONE = np.empty(0, np.int64)

# From a shape's name, a slot and a time in the batch, to the evidence on the match.
Describe = Callable[[str, int, int], dict[str, Any] | None]


@dataclass
class Surroundings:
    """What a watch shares with its rules, which write to `changed` (alerts by id) and `failures`.

    `outlook` is the batch's forecasts.
    """

    catalogue: Catalogue
    describe: Describe | None
    patients: list[str] = field(default_factory=list)
    changed: dict[str, Alert] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    outlook: Outlook | None = None


class Episodes:
    """`open` holds each slot's open alert. `more_signals` are read beside the catalogue's."""

    def __init__(self, rule: Rule, around: Surroundings, **more_signals: Signal) -> None:
        self.rule, self._around = rule, around
        self.open: dict[int, Alert] = {}
        self._failures, self._changed = around.failures, around.changed
        self._patients = around.patients
        shapes = {name: shape.output for name, shape in rule.shapes.items()}
        self._catalogue = catalogue = {**around.catalogue, **shapes, **more_signals}
        self._overrides: dict[int, dict[str, float]] = {}
        self._lowered: set[int] = set()
        self._table = StateTable(_EPISODE, 1, onset_ns=NEVER, reached_ns=NEVER, heard_ns=NEVER)
        self._require = self._monitor(rule.require, explain=True)
        self._clear = self._monitor(rule.clear) if rule.clear else None
        self._judges = [monitor for monitor in (self._require, self._clear) if monitor]
        self._monitors = list(self._judges)
        self._hold_ns = min(map(self._signal_hold_ns, self._require.signals))
        signals = sorted({name for monitor in self._judges for name in monitor.signals})
        self.aligner = Aligner(signals, catalogue)
        # A part's name says what its state depends on, so that another rule's is never loaded.
        self._parts: dict[str, Stateful] = {"episode": self._table, f"rows {signals}": self.aligner}
        for key, monitor in zip(("require", "clear"), self._judges, strict=False):
            self._parts[f"{key} {signals}"] = monitor
        self._witnesses: list[tuple[Aligner, Monitor, Witness]] = []
        for formula in dict.fromkeys(rule.medium_if):
            monitor = self._monitor(formula)
            witness = Witness(min(map(self._signal_hold_ns, monitor.signals)))
            aligner = Aligner(monitor.signals, catalogue)
            self._witnesses.append((aligner, monitor, witness))
            self._monitors.append(monitor)
            self._parts[f"rows of {formula}"] = aligner
            self._parts[f"medium if {formula}"] = monitor
            self._parts[f"runs of {formula}"] = witness

    def _signal_hold_ns(self, name: str) -> int:
        signal = self._catalogue[name]
        return MAX_WINDOW_NS if signal.form == "event" else min(signal.hold_ns, MAX_WINDOW_NS)

    def _monitor(self, formula: Formula, explain: bool = False) -> Monitor:
        return Monitor(
            formula,
            streams=0,
            parameters=self.rule.parameters,
            hold_ns={name: self._signal_hold_ns(name) for name in self.rule.signals},
            unknown_outside=True,
            explain=explain,
        )

    def grow(self, slots: int) -> None:
        for part in self._parts.values():
            part.grow(slots)

    def save(self, slot: int) -> dict[str, bytes]:
        """A rule or a monitor of a signal that the patient lacks has nothing to save."""
        if not self.rule.applies_to(self._patients[slot]):
            return {}
        return {
            name: saved
            for name, part in self._parts.items()
            if not (isinstance(part, Monitor) and part.is_blank(slot))
            if (saved := part.save(slot))
        }

    def load(self, slot: int, parts: Mapping[str, bytes], alert: Alert | None) -> None:
        """Restore the parts that this rule shares with the one saved, and the open alert."""
        for name, part in self._parts.items():
            part.load(slot, parts.get(name, b""))
        self.open.pop(slot, None)
        self._lowered.discard(slot)
        self._table.rows["is_open"][slot] = alert is not None
        if alert:
            self.open[slot] = alert
            if alert.evidence.get("lowered"):
                self._lowered.add(slot)
        if parts or slot in self._overrides:
            self._set_parameters(slot)

    def override(self, slot: int, parameters: Mapping[str, float]) -> None:
        own = {name: value for name, value in parameters.items() if name in self.rule.parameters}
        if own != self._overrides.get(slot, {}):
            self._overrides[slot] = own
            self._set_parameters(slot)

    def _parameters(self, slot: int) -> dict[str, float]:
        return {**self.rule.parameters, **self._overrides.get(slot, {})}

    def _set_parameters(self, slot: int) -> None:
        values = self._parameters(slot)
        for monitor in self._monitors:
            if monitor.parameters:
                monitor.set_parameters(slot, **{name: values[name] for name in monitor.parameters})

    def update(self, series: Mapping[str, Series], now_ns: int) -> None:
        for aligner, monitor, witness in self._witnesses:
            witness.forget_batch()
            if rows := aligner.update(series, now_ns):
                try:
                    witness.hear(rows, _judge(monitor, aligner, rows).verdict, now_ns)
                except Exception:  # A witness that fails is unknown, and lowers nothing.
                    self._failures[self.rule.name] += 1
        if rows := self.aligner.update(series, now_ns):
            self._take(rows, now_ns)
        if self._lowered:
            self._review_lowered(now_ns, self._hold_ns + SILENCE_NS)

    def finish(self, now_ns: int) -> None:
        if rows := self.aligner.update({}, FOREVER):
            self._take(rows, now_ns)
        if self.rule.lookahead_ns:
            self._follow(self._require.finish().decided, _NONE, _NONE, _NONE, now_ns)
        for _, _, witness in self._witnesses:
            witness.finish()
        self._review_lowered(now_ns, silence_ns=-1)

    def _take(self, rows: Rows, now_ns: int) -> None:
        """If a batch fails, judge each patient alone, so that one cannot cost the rest theirs."""
        if (chosen := self.rule.patients) is not None:
            kept = [i for i, s in enumerate(rows.slots.tolist()) if self._patients[s] in chosen]
            if not kept:
                return
            rows = Rows(rows.slots[kept], rows.times_ns[kept], rows.values[:, kept])
        try:
            self._judge(rows, now_ns)
        except Exception:
            self._failures[self.rule.name] += 1
            starts = np.flatnonzero(np.diff(rows.slots, prepend=-1, append=-1))
            for span in starmap(slice, pairwise(starts)):
                own = Rows(rows.slots[span], rows.times_ns[span], rows.values[:, span])
                if not self._judged_alone(own, now_ns):
                    for monitor in self._judges:
                        monitor.finish(own.slots[0])
                    self._judged_alone(own, now_ns)

    def _judged_alone(self, rows: Rows, now_ns: int) -> bool:
        try:
            self._judge(rows, now_ns)
        except Exception:
            return False
        return True

    def _judge(self, rows: Rows, now_ns: int) -> None:
        decided = _judge(self._require, self.aligner, rows).decided
        clears = _judge(self._clear, self.aligner, rows).verdict if self._clear else _NONE
        self._follow(decided, rows.slots, rows.times_ns, clears, now_ns)

    def _follow(
        self, decided: Decisions, slots: Any, times_ns: Any, clears: Any, now_ns: int
    ) -> None:
        decisions = decided.stream, decided.known, decided.verdict
        has_clear = self._clear is not None
        for slot, time_ns, index in _transitions(
            self._table.rows, *decisions, slots, times_ns, clears, has_clear, now_ns
        ):
            try:
                if index == _RESOLVED:
                    self._resolve(slot, time_ns, now_ns)
                else:
                    self._raise(slot, decided, index, now_ns)
            except Exception:  # The patient's next violation tries again.
                self._failures[self.rule.name] += 1
                self._table.rows["is_open"][slot] = slot in self.open

    def _resolve(self, slot: int, time_ns: int, now_ns: int) -> None:
        if slot in self._lowered and not self._vouched(slot, time_ns, False, now_ns):
            self._escalate(slot)
        self._lowered.discard(slot)
        alert = self.open.pop(slot)
        self._changed[alert.id] = alert.resolved_at(time_ns)

    def _raise(self, slot: int, decided: Decisions, index: int, now_ns: int) -> None:
        rule, parameters = self.rule, self._parameters(slot)
        values, found = self._findings(slot, decided, index)
        time_ns, raised_ns = int(decided.times[index]), int(decided.known[index])
        onset_ns = int(decided.onset[index])
        if rule.lasted and 0 <= values[rule.lasted] * SECOND <= MAX_WINDOW_NS:
            # To 10 ms, so that the last bits of a filter's state do not change the alert's id.
            onset_ns = min(onset_ns, time_ns - round(values[rule.lasted] * 100) * (SECOND // 100))
        # The onset names the episode, so no two may share one.
        row = self._table.rows[slot]
        row["onset_ns"] = onset_ns = max(onset_ns, int(row["onset_ns"]) + 1)
        evidence: dict[str, Any] = {
            "formula": str(rule.require),
            "time": format_time(time_ns),
            "parameters": parameters,
            "values": {name: finite(values[name]) for name in rule.required},
            "units": dict(rule.units),
            **found,
            **self._background(slot, raised_ns),
        }
        if self._witnesses:
            evidence |= {"medium_if": list(map(str, rule.medium_if)), "lowered": True}
        known = [name for name in rule.required if not math.isnan(values[name])] or rule.required
        self.open[slot] = alert = Alert(
            id=alert_id(self._patients[slot], rule.name, onset_ns),
            patient=self._patients[slot],
            rule=rule.name,
            kind=rule.kind,
            priority="medium" if self._witnesses else rule.priority,
            signals=tuple(sorted({one for name in known for one in rule.required[name]})),
            onset_ns=onset_ns,
            raised_ns=raised_ns,
            resolved_ns=None,
            summary=rule.summarise(parameters | values),
            evidence=evidence,
        )
        self._changed[alert.id] = alert
        if self._witnesses:
            self._lowered.add(slot)
            for _, _, witness in self._witnesses:
                witness.call(slot, raised_ns)
            if not self._vouched(slot, raised_ns, False, now_ns):
                self._escalate(slot)

    def _findings(
        self, slot: int, decided: Decisions, index: int
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """The values that a decision was made on, and what the evidence says of it."""
        parts = decided.explain(index)
        conditions = [
            {"formula": str(formula), "robustness": finite(robustness), "verdict": verdict}
            for formula, robustness, verdict in parts
            if not formula.numeric
        ]
        values = {part.formula.name: part.robustness for part in parts if part.formula.name}
        return values, {"parts": conditions}

    def _background(self, slot: int, raised_ns: int) -> dict[str, Any]:
        """The forecast and the shapes' matches that an alert rests on."""
        rule, outlook, found = self.rule, self._around.outlook, dict[str, Any]()
        if outlook and (rule.foreseen or not FORECAST_SIGNALS.isdisjoint(rule.required)):
            row = outlook.row_at(slot, raised_ns)
            found["forecast"] = None if row is None else outlook.as_json(row)
        if describe := self._around.describe:
            matches = ((s, describe(s, slot, raised_ns)) for s in rule.required if s in rule.shapes)
            found["shapes"] = {name: match for name, match in matches if match}
        return {name: value for name, value in found.items() if value}

    def _vouched(self, slots: Any, reached_ns: Any, stopped: Any, now_ns: int) -> Any:
        vouched = np.zeros(np.shape(slots), bool)
        for _, _, witness in self._witnesses:
            vouched |= witness.holds(slots, reached_ns, np.bool_(stopped), now_ns)
        return vouched

    def _review_lowered(self, now_ns: int, silence_ns: int) -> None:
        slots = np.fromiter(self._lowered, np.int64)
        rows = self._table.rows[slots]
        stopped = now_ns - rows["heard_ns"] > silence_ns
        for slot in slots[~self._vouched(slots, rows["reached_ns"], stopped, now_ns)].tolist():
            self._escalate(slot)

    def _escalate(self, slot: int) -> None:
        self._lowered.remove(slot)
        alert = self.open[slot]
        alert = replace(alert, priority="high", evidence=alert.evidence | {"lowered": False})
        self.open[slot] = self._changed[alert.id] = alert


def _judge(monitor: Monitor, aligner: Aligner, rows: Rows) -> Any:
    columns = {name: rows.values[aligner.signals.index(name)] for name in monitor.signals}
    return monitor.update(rows.times_ns, rows.slots, None, **columns)


def finite(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None


@kernel
def _transitions(
    table: Any,
    decided_slots: Any,
    known_ns: Any,
    verdicts: Any,
    slots: Any,
    times_ns: Any,
    clears: Any,
    has_clear: bool,
    now_ns: int,
) -> list[tuple[int, int, int]]:
    """Each (slot, time, index of the decision that opened an episode, or _RESOLVED), in order.

    A decision is taken at the row that made it known, before `clear` is read at that row.
    """
    transitions = []
    d = 0
    for i in range(len(slots) + 1):
        while d < len(verdicts) and (
            i == len(slots) or (decided_slots[d] == slots[i] and known_ns[d] <= times_ns[i])
        ):
            episode = table[decided_slots[d]]
            episode.verdict = verdicts[d]
            if verdicts[d] < 0 and not episode.is_open:
                episode.is_open = 1
                transitions.append((decided_slots[d], known_ns[d], d))
            elif verdicts[d] > 0 and episode.is_open and not has_clear:
                episode.is_open = 0
                transitions.append((decided_slots[d], known_ns[d], _RESOLVED))
            d += 1
        if i < len(slots):
            episode = table[slots[i]]
            episode.reached_ns, episode.heard_ns = times_ns[i], now_ns
            if has_clear and episode.is_open and clears[i] > 0 and episode.verdict >= 0:
                episode.is_open = 0
                transitions.append((slots[i], times_ns[i], _RESOLVED))
    return transitions
