"""The consistency models, which rule on whether each signal is genuine."""

from collections.abc import Callable, Collection

from vitalward.models.cardiac import CardiacVetting
from vitalward.models.glucose import GlucoseVetting
from vitalward.models.verdicts import Ruling, Vetting
from vitalward.monitors.sources import source_of
from vitalward.pipeline.failures import Failures
from vitalward.pipeline.lanes import Batch
from vitalward.settings import Policy
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import DERIVED
from vitalward.signals.times import NEVER

# The signals that each model rules on.
VETTED = {"heart": ("ecg", "ecg_2", "ppg", "abp"), "glucose": ("glucose",)}
# The derived signals that the models give.
SCORES = frozenset(name for name in DERIVED if source_of(name) == name)

_READ_BY_HEART = (*VETTED["heart"], "motion")


class Vetters:
    def __init__(self, policy: Policy, failures: Failures) -> None:
        self._heart = CardiacVetting(policy.heart_enrolment_ns)
        self._glucose = GlucoseVetting(policy.glucose_enrolment_ns)
        self.models: dict[str, CardiacVetting | GlucoseVetting] = {
            "heart": self._heart,
            "glucose": self._glucose,
        }
        self._failures = failures

    def update(self, batch: Batch, now_ns: int) -> Vetting:
        waveforms = {s: batch.waveforms[s] for s in _READ_BY_HEART if s in batch.waveforms}
        work = {
            "heart": lambda: self._heart.update(waveforms, batch.rhythms, now_ns, batch.redrawn)
        }
        if batch.readings:
            work["glucose"] = lambda: self._glucose.update(batch.readings)
        return self._run(work)

    def finish(self) -> Vetting:
        return self._run({"heart": self._heart.finish})

    def _run(self, work: dict[str, Callable[[], Vetting]]) -> Vetting:
        scores: dict[str, Series] = {}
        rulings: list[Ruling] = []
        for model, vet in work.items():
            with self._failures.surviving(f"the {model} model"):
                vetting = vet()
                scores |= vetting.scores
                rulings += vetting.rulings
        return Vetting(scores, rulings)

    def used_by(self, signals: Collection[str]) -> list[str]:
        """The models that have something to remember of a patient with these signals."""
        return [model for model, own in VETTED.items() if any(s in signals for s in own)]

    def profiles(self, slot: int) -> dict[str, bytes]:
        learned = {name: model.export_profile(slot) for name, model in self.models.items()}
        return {name: profile for name, profile in learned.items() if profile is not None}

    def settled_ns(self, slot: int, signal: str) -> int:
        """The time before which no verdict on a signal will change, but for backfill."""
        if signal in VETTED["heart"]:
            return self._heart.settled_ns(slot, signal)
        if signal == "glucose":
            return self._glucose.settled_ns(slot)
        return NEVER
