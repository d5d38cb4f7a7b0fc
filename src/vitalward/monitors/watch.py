"""Every rule over every patient: series in, alerts out. No I/O and no clock."""

from collections import Counter
from collections.abc import Mapping

from vitalward.monitors.alerts import Alert
from vitalward.monitors.rules import RuleSet
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue


class Watch:
    """`failures` counts, by rule, the batches in which a rule raised an exception."""

    def __init__(self, rule_set: RuleSet, catalogue: Catalogue) -> None:
        self.rule_set = rule_set
        self.failures: Counter[str] = Counter()

    def grow(self, slots: int) -> None:
        raise NotImplementedError

    def save(self, slot: int) -> bytes:
        raise NotImplementedError

    def load(self, slot: int, saved: bytes) -> bool:
        raise NotImplementedError

    def assign(self, slot: int, patient: str, parameters: Mapping[str, float]) -> None:
        """Name a slot and give its overrides, before or after `load`. Its state is kept."""
        raise NotImplementedError

    def update(self, series: Mapping[str, Series], now_ns: int) -> list[Alert]:
        raise NotImplementedError

    def finish(self) -> list[Alert]:
        raise NotImplementedError

    def reload(self, rule_set: RuleSet, now_ns: int) -> list[Alert]:
        raise NotImplementedError

    def open_alerts(self, slot: int) -> list[Alert]:
        raise NotImplementedError

    def take_late(self) -> list[tuple[int, int, int]]:
        """(slot, from_ns, to_ns) of samples that came behind a multi-source rule. Call each batch."""
        raise NotImplementedError
