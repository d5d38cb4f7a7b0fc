"""The shapes that rules read, matched against each batch."""

from collections.abc import Collection, Mapping
from typing import Any

from vitalward.monitors.shapes import Shape, ShapeMatcher
from vitalward.monitors.sources import measured_behind
from vitalward.pipeline.failures import Failures
from vitalward.pipeline.lanes import Batch
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import Catalogue

_PREFIX = "the shape "


class Shaping:
    """`stages` has each shape's matcher, under the name by which a checkpoint knows it."""

    def __init__(self, failures: Failures) -> None:
        self.stages: dict[str, ShapeMatcher] = {}
        self._failures = failures

    def follow(self, shapes: Mapping[str, Shape]) -> None:
        """A shape that has not changed keeps its state."""
        old, self.stages = self.stages, {}
        for name, shape in shapes.items():
            kept = old.get(key := _PREFIX + name)
            self.stages[key] = kept if kept and kept.shape == shape else ShapeMatcher(shape)

    def update(self, batch: Batch, series: Mapping[str, Series]) -> dict[str, Series]:
        found = {}
        for key, matcher in self.stages.items():
            shape, signal = matcher.shape, matcher.shape.signal
            if samples := batch.waveforms.get(signal) or series.get(signal):
                with self._failures.surviving(key):
                    beats = batch.rhythms[signal].beats if shape.at_beats else None
                    found[key.removeprefix(_PREFIX)] = matcher.update(samples, beats)
        return {name: own for name, own in found.items() if len(own.slots)}

    def describe(self, name: str, slot: int, time_ns: int) -> dict[str, Any] | None:
        """The match that a shape stood for at a time in this batch."""
        with self._failures.surviving(_PREFIX + name):
            matcher = self.stages[_PREFIX + name]
            if match := matcher.explain(slot, time_ns):
                return {"signal": matcher.shape.signal, "unit": matcher.shape.source.unit, **match}
        return None

    def used_by(self, signals: Collection[str], catalogue: Catalogue) -> list[str]:
        """The stages that have something to remember of a patient with these signals."""
        return [
            key
            for key, own in self.stages.items()
            if any(s in signals for s in measured_behind([own.shape.signal], catalogue))
        ]
