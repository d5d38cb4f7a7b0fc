"""Every rule over every patient: series in, alerts out. No I/O and no clock."""

import zlib
from collections.abc import Iterable, Mapping

import msgspec

from vitalward.monitors.alerts import Alert
from vitalward.monitors.episodes import Describe, Episodes, Surroundings
from vitalward.monitors.foresight import Outlook
from vitalward.monitors.predictions import Predictions
from vitalward.monitors.rules import Rule, RuleSet
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue
from vitalward.signals.times import NEVER

STATE_VERSION = 1


class _Saved(msgspec.Struct, array_like=True):
    parts: dict[str, dict[str, bytes]]
    open: list[Alert]


_decode = msgspec.msgpack.Decoder(_Saved).decode


class Watch:
    """It is `Stateful`. The same series give the same alerts however they are cut into calls.

    `update`, `finish` and `reload` return each alert that opened, changed priority or resolved, in
    its latest state. `failures` counts, by rule, the batches in which a rule raised an exception.
    """

    def __init__(
        self, rule_set: RuleSet, catalogue: Catalogue, describe: Describe | None = None
    ) -> None:
        self.rule_set = rule_set
        self._around = around = Surroundings(catalogue, describe)
        self.failures, self._changed = around.failures, around.changed
        self._patients = around.patients
        self._overrides: dict[int, Mapping[str, float]] = {}
        # Open alerts that were loaded for rules that are gone. The next update ends them.
        self._orphans: dict[int, list[Alert]] = {}
        self._now_ns = NEVER
        self._rules = {name: self._start(rule) for name, rule in rule_set.rules.items()}

    def _start(self, rule: Rule) -> Episodes:
        around = self._around
        episodes = Predictions(rule, around) if rule.foreseen else Episodes(rule, around)
        episodes.grow(len(self._patients))
        for slot, parameters in self._overrides.items():
            episodes.override(slot, parameters)
        return episodes

    def grow(self, slots: int) -> None:
        self._patients += [""] * (slots - len(self._patients))
        for episodes in self._rules.values():
            episodes.grow(slots)

    def assign(self, slot: int, patient: str, parameters: Mapping[str, float]) -> None:
        """Name a slot and give its overrides, before or after `load`. Its state is kept."""
        if slot >= len(self._patients):
            self.grow(slot + 1)
        self._patients[slot] = patient
        if parameters != self._overrides.get(slot, {}):
            self._overrides[slot] = dict(parameters)
            for episodes in self._rules.values():
                episodes.override(slot, parameters)

    def open_alerts(self, slot: int) -> list[Alert]:
        alerts = [episodes.open[slot] for episodes in self._rules.values() if slot in episodes.open]
        return alerts + self._orphans.get(slot, [])

    def save(self, slot: int) -> bytes:
        parts = {name: own for name, one in self._rules.items() if (own := one.save(slot))}
        body = msgspec.msgpack.encode(_Saved(parts, self.open_alerts(slot)))
        return _seal(body) + body

    def load(self, slot: int, saved: bytes) -> bool:
        """Restore a slot. State saved under other rules is treated as `reload` would treat it."""
        fits = saved[:4] == _seal(saved[4:])
        state = _decode(saved[4:]) if fits else _Saved({}, [])
        alerts = {alert.rule: alert for alert in state.open}
        for name, episodes in self._rules.items():
            stands = name in alerts and episodes.rule.applies_to(alerts[name].patient)
            episodes.load(slot, state.parts.get(name, {}), alerts.pop(name) if stands else None)
        self._orphans[slot] = list(alerts.values())
        return fits

    def adopt(self, slot: int, other: "Watch", theirs: int, rules: Iterable[str]) -> None:
        """Take over some rules' windows and open alerts from a watch with the same rules."""
        for name in rules:
            source = other._rules[name]
            self._rules[name].load(slot, source.save(theirs), source.open.get(theirs))

    def end_alerts(self, slot: int, now_ns: int) -> list[Alert]:
        """The rules keep their windows, so a condition that lasts alarms at its next sample."""
        ended = []
        for episodes in self._rules.values():
            if alert := episodes.open.get(slot):
                ended.append(alert.resolved_at(now_ns))
                episodes.load(slot, episodes.save(slot), None)
        return ended

    def update(
        self, series: Mapping[str, Series], now_ns: int, outlook: Outlook | None = None
    ) -> list[Alert]:
        """Judge new samples. Call it without any too, as time passes: rows may be waiting.

        `outlook` has a row for each sample of `glucose`.
        """
        self._now_ns, self._around.outlook = now_ns, outlook
        for name, episodes in self._rules.items():
            try:
                episodes.update(series, now_ns)
            except Exception:
                self.failures[name] += 1
        return self._report(now_ns)

    def finish(self) -> list[Alert]:
        """Stop waiting, because no more samples will come. Open alerts stay open."""
        for name, episodes in self._rules.items():
            try:
                episodes.finish(self._now_ns)
            except Exception:
                self.failures[name] += 1
        return self._report(self._now_ns)

    def reload(self, rule_set: RuleSet, now_ns: int) -> list[Alert]:
        """A changed rule keeps its open alerts, and the windows of its unchanged formulas."""
        rules = {}
        for name, rule in rule_set.rules.items():
            old = self._rules.get(name)
            rules[name] = new = old if old and old.rule == rule else self._start(rule)
            if old and new is not old:
                for slot, patient in enumerate(self._patients):
                    alert = old.open.get(slot) if rule.applies_to(patient) else None
                    new.load(slot, old.save(slot), alert)
        for name, old in self._rules.items():
            for slot, alert in old.open.items():
                if name not in rules or slot not in rules[name].open:
                    self._orphans.setdefault(slot, []).append(alert)
        self.rule_set, self._rules = rule_set, rules
        return self._report(now_ns)

    def take_late(self) -> list[tuple[int, int, int]]:
        """Since the last call: each (slot, from_ns, to_ns) of samples that missed their rows.

        They came behind what a rule over several sources had judged. `to_ns` is just after the
        last of them. Judging that span again from the store gives what the rule would have found.
        """
        spans: list[tuple[int, int, int]] = []
        for episodes in self._rules.values():
            if late := episodes.aligner.late:
                spans += [(slot, first, last + 1) for slot, (first, last) in late.items()]
                late.clear()
        return sorted(set(spans))

    def _report(self, now_ns: int) -> list[Alert]:
        alerts = list(self._changed.values())
        for orphans in self._orphans.values():
            alerts += [alert.resolved_at(now_ns) for alert in orphans]
        self._changed.clear()
        self._orphans.clear()
        return sorted(alerts, key=lambda alert: (alert.raised_ns, alert.id))


def _seal(body: bytes) -> bytes:
    return zlib.crc32(body, STATE_VERSION).to_bytes(4, "little")
