"""The pipeline: order, derive, vet, monitor. One batch covers every patient."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from vitalward.models.glucose import GlucoseTrends
from vitalward.models.insulin import InsulinBalance
from vitalward.models.rhythm import Rhythm
from vitalward.models.verdicts import Ruling
from vitalward.monitors.alerts import Alert
from vitalward.monitors.foresight import Outlook
from vitalward.monitors.watch import Watch
from vitalward.pipeline import forecasting
from vitalward.pipeline.failures import Failures
from vitalward.pipeline.lanes import Batch, Lane, Source, sample_by_sample
from vitalward.pipeline.shaping import Shaping
from vitalward.pipeline.vetting import Vetters
from vitalward.pipeline.watchdog import Watchdog
from vitalward.settings import Policy
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import GLUCOSE_ABOVE_RANGE_MG_DL, GLUCOSE_BELOW_RANGE_MG_DL
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.state import Stateful, StateTable
from vitalward.signals.times import NEVER

log = logging.getLogger(__name__)

_decode_state = msgspec.msgpack.Decoder(dict[str, bytes]).decode

# The measured signals that each of these stages reads.
_DERIVED_FROM = {"glucose_trends": {"glucose", "bolus"}, "insulin": {"basal", "carbs"}}


class Outcome(NamedTuple):
    """`alerts` are those that opened, changed or resolved, and `series` is what the rules saw.

    `late` is the slots with samples behind their signal's newest, which were not judged.
    `missed` is the (slot, start, end) of samples that came too late for a rule on several signals.
    `outlook` is the forecast made at each glucose reading, and `rhythms` has the beats by signal.
    """

    alerts: list[Alert]
    rulings: list[Ruling]
    series: Mapping[str, Series]
    late: set[int]
    missed: list[tuple[int, int, int]]
    outlook: Outlook | None = None
    rhythms: Mapping[str, Rhythm] = {}


class Learner(Protocol):
    def export_profile(self, slot: int) -> bytes | None: ...
    def import_profile(self, slot: int, profile: bytes) -> bool: ...
    def reenrol(self, slot: int) -> None: ...


class Pipeline:
    """The same frames give the same outcome, however they are cut into batches.

    `awake_ns` is since when devices have been able to reach the caller. They get a moment from
    then to be heard before they are called stale.
    """

    def __init__(self, policy: Policy, source: Source) -> None:
        self.policy = policy
        self.patients: list[str] = []
        self.slots: dict[str, int] = {}
        self.awake_ns = NEVER
        self._failures, self._refused = Failures(), ""
        self._shaping = Shaping(self._failures)
        self.forecasting = forecasting.Forecasting(self._failures)
        self.watch = Watch(policy.rule_set, policy.catalogue, self._shaping.describe)
        self.trends, self._insulin = GlucoseTrends(), InsulinBalance()
        self.vetters = Vetters(policy, self._failures)
        self._source: Source = source
        self._lanes: dict[str, Lane] = {}
        self._quiet = StateTable(np.dtype([("until_ns", "i8")]), 1, until_ns=NEVER)
        self._stages: dict[str, Stateful] = {
            "quiet": self._quiet,
            "rules": self.watch,
            "glucose_trends": self.trends,
            "insulin": self._insulin,
            **self.vetters.models,
        }
        self._follow(policy)

    def _follow(self, policy: Policy) -> None:
        """Set up the stages that depend on a policy. Unchanged ones keep their state."""
        self.policy, self._read_by_rules = policy, policy.rule_set.signals
        for name in self._shaping.stages:
            del self._stages[name]
        self._shaping.follow(policy.rule_set.shapes)
        self.forecasting.follow(policy.forecast_model)
        self._stages |= self._shaping.stages | self.forecasting.stages
        if policy.forecast_refusal not in ("", self._refused) and self._source == "live":
            log.error("%s", policy.forecast_refusal)
        self._refused = policy.forecast_refusal
        for stage in self._stages.values():
            stage.grow(len(self.patients))

    def slot(self, patient: str) -> int:
        """A patient's slot, which is made on first use."""
        if patient not in self.slots:
            self.make_slots([patient])
        return self.slots[patient]

    def make_slots(self, patients: Iterable[str]) -> None:
        """For those who have none. Many cost little more than one."""
        new = [patient for patient in dict.fromkeys(patients) if patient not in self.slots]
        for stage in self._stages.values():
            stage.grow(len(self.patients) + len(new))
        for slot, patient in enumerate(new, len(self.patients)):
            self.slots[patient] = slot
            self.patients.append(patient)
            self.watch.assign(slot, patient, self.policy.parameters.get(patient, {}))

    def forget(self, patient: str) -> None:
        """Drop all that is known of a patient. The one in the last slot moves into theirs."""
        slot, last = self.slots[patient], self.patients[-1]
        saved, profiles = self.save(last), self.profiles(last)
        self.load(last, None, {})
        self.patients[slot], self.slots[last] = last, slot
        del self.patients[-1], self.slots[patient]
        if last != patient:
            self.watch.assign(slot, last, self.policy.parameters.get(last, {}))
            self.load(last, saved, profiles)

    def _lane(self, signal: str) -> Lane:
        if signal not in self._lanes:
            lane = self._lanes[signal] = Lane(signal, self.policy.catalogue[signal], self._source)
            self._stages |= lane.stages
            for stage in lane.stages.values():
                stage.grow(len(self.patients))
        return self._lanes[signal]

    def _watchdogs(self) -> list[Watchdog]:
        return [lane.watchdog for lane in self._lanes.values() if lane.watchdog is not None]

    def update(self, frames: Iterable[Frame], now_ns: int) -> Outcome:
        """Judge what has arrived by `now_ns`. Call it without frames too, as time passes."""
        by_signal: dict[str, list[Frame]] = defaultdict(list)
        for frame in frames:
            by_signal[frame.signal].append(frame)
        batch = Batch()
        known = self.slots
        for signal, sent in by_signal.items():
            # Stored frames may be from when the settings declared a signal otherwise.
            declared = self.policy.catalogue.get(signal)
            form = Waveform if declared and declared.form == "waveform" else Readings
            if not declared or not (own := [frame for frame in sent if isinstance(frame, form)]):
                continue
            slots = [known[f.patient] if f.patient in known else self.slot(f.patient) for f in own]
            quiet_ns = self._quiet.rows["until_ns"]
            self._lane(signal).take(np.array(slots), own, now_ns, self.patients, quiet_ns, batch)
        quiet_ns = self._quiet.rows["until_ns"]
        for watchdog in self._watchdogs():
            batch.alerts += watchdog.tick(now_ns, self.awake_ns, self.patients, quiet_ns)

        series = batch.readings | batch.derived
        outlook = None
        if batch.readings:
            outlook, foreseen = self.forecasting.update(batch.readings)
            series |= foreseen
            with self._failures.surviving("the glucose trend"):
                series |= self.trends.update(batch.readings)
            with self._failures.surviving("the insulin model"):
                series |= self._insulin.update(series)
        vetting = self.vetters.update(batch, now_ns)
        series |= vetting.scores
        for signal in batch.waveforms.keys() & self._read_by_rules:
            series[signal] = sample_by_sample(batch.waveforms[signal])
        seen = as_rules_see(series)
        series |= (matches := self._shaping.update(batch, seen))
        alerts = batch.alerts + self.watch.update(seen | matches, now_ns, outlook)
        missed = self.watch.take_late()
        return Outcome(alerts, vetting.rulings, series, batch.late, missed, outlook, batch.rhythms)

    def finish(self, now_ns: int) -> Outcome:
        """Stop waiting for anything, because no more will come."""
        vetting = self.vetters.finish()
        alerts = self.watch.update(vetting.scores, now_ns) + self.watch.finish()
        return Outcome(alerts, vetting.rulings, vetting.scores, set(), [])

    def apply(self, policy: Policy, now_ns: int) -> list[Alert]:
        """Change the rules and patients' parameters. The alerts of removed rules end."""
        self._follow(policy.following(self.policy))
        alerts = self.watch.reload(policy.rule_set, now_ns)
        for patient, slot in self.slots.items():
            self.watch.assign(slot, patient, policy.parameters.get(patient, {}))
        return alerts

    def expect_silence(self, patient: str, until_ns: int) -> None:
        """Raise no SignalStale before a time. Whatever arrives is judged as ever."""
        slot = self.slot(patient)
        self._quiet.rows["until_ns"][slot] = until_ns

    def forget_silent(self, patient: str, now_ns: int) -> None:
        """Stop expecting the signals that a patient had, and has no longer."""
        for watchdog in self._watchdogs():
            watchdog.forget_if_silent(self.slot(patient), now_ns)

    def end_alerts(self, patient: str, now_ns: int, *, only_stale: bool) -> list[Alert]:
        """End a patient's open alerts by hand."""
        slot, alerts = self.slot(patient), []
        for watchdog in self._watchdogs():
            alerts += watchdog.end(slot, now_ns, self.patients, clock=not only_stale)
        return alerts if only_stale else alerts + self.watch.end_alerts(slot, now_ns)

    def take_failures(self) -> list[str]:
        """The rules and models that have raised an exception since this was last called."""
        failed = [f"rule {name}" for name in self.watch.failures]
        failed += sorted(self._failures.failed)
        self.watch.failures.clear()
        self._failures.failed.clear()
        return failed

    def reuse_for(self, patient: str, profiles: Mapping[str, bytes]) -> None:
        """Start afresh with another patient, in a pipeline that judges one at a time."""
        if self.patients:
            self.patients, self.slots = [patient], {patient: 0}
            self.watch.assign(0, patient, self.policy.parameters.get(patient, {}))
        self.load(patient, None, profiles)

    def adopt(
        self, patient: str, other: "Pipeline", rules: Collection[str], *, readings: bool
    ) -> None:
        """Take over some rules' state from a pipeline that has seen more of the patient's past."""
        slot, theirs = self.slot(patient), other.slots[patient]
        self.watch.adopt(slot, other.watch, theirs, rules)
        if readings:
            catalogue = self.policy.catalogue
            slow = [name for name, signal in catalogue.items() if signal.form != "waveform"]
            # The other has read the last weeks, and this forecaster may have learned for longer.
            knows_more = self.forecasting.examples(slot) > other.forecasting.examples(theirs)
            kept = self.profiles(patient)[forecasting.MODEL] if knows_more else None
            for name in self._derived_from(slow):
                self._stages[name].load(slot, other._stages[name].save(theirs))
            if kept:
                self._learners[forecasting.MODEL].import_profile(slot, kept)

    def _derived_from(self, signals: Collection[str]) -> list[str]:
        """The stages that derive signals, and have something to remember of these."""
        names = [name for name, own in _DERIVED_FROM.items() if not own.isdisjoint(signals)]
        if not forecasting.READ.isdisjoint(signals):
            names += self.forecasting.stages
        return names + self._shaping.used_by(signals, self.policy.catalogue)

    def newest_ns(self, patient: str) -> dict[str, int]:
        """Where each of a patient's signals ends."""
        ends = {name: lane.newest_ns(self.slots[patient]) for name, lane in self._lanes.items()}
        return {name: end_ns for name, end_ns in ends.items() if end_ns is not None}

    @property
    def _learners(self) -> dict[str, Learner]:
        forecaster = self.forecasting.forecaster
        return {**self.vetters.models, **({forecasting.MODEL: forecaster} if forecaster else {})}

    def profiles(self, patient: str) -> dict[str, bytes]:
        """What each model has learned of a patient, in a form that later releases can read."""
        slot = self.slot(patient)
        learned = {name: model.export_profile(slot) for name, model in self._learners.items()}
        return {name: profile for name, profile in learned.items() if profile is not None}

    def reenrol(self, patient: str, model: str) -> None:
        """Forget what the "heart" model, or both the models of "glucose", have learned."""
        self._learners[model].reenrol(self.slot(patient))
        if model == "glucose" and self.forecasting.forecaster:
            self.forecasting.forecaster.reenrol(self.slot(patient))

    def save(self, patient: str) -> bytes:
        """All that is remembered of a patient, apart from stages that never saw their data."""
        slot, signals = self.slots[patient], self.newest_ns(patient)
        names = ["quiet", "rules", *self._derived_from(signals), *self.vetters.used_by(signals)]
        names += [name for signal in signals for name in self._lanes[signal].stages]
        return msgspec.msgpack.encode({name: self._stages[name].save(slot) for name in names})

    def load(self, patient: str, saved: bytes | None, profiles: Mapping[str, bytes]) -> bool:
        """Restore a patient, or with None start afresh. False if some state did not fit.

        `profiles` are used for the models whose state is absent or does not fit.
        """
        slot = self.slot(patient)
        try:
            parts, whole = _decode_state(saved) if saved else {}, True
        except msgspec.DecodeError:
            parts, whole = {}, False
        for signal in {name.partition(".")[0] for name in parts} & self.policy.catalogue.keys():
            self._lane(signal)
        for name, stage in self._stages.items():
            if not stage.load(slot, parts.get(name, b"")):
                whole &= name not in parts
                if name in profiles and name in self._learners:
                    self._learners[name].import_profile(slot, profiles[name])
        return whole


_MAY_BE_OUT_OF_RANGE = {"glucose", "glucose_reference"}


def as_rules_see(series: Mapping[str, Series]) -> dict[str, Series]:
    """An outcome's series, with "Low" and "High" as numbers."""
    return {**series, **{s: _in_range(series[s]) for s in series.keys() & _MAY_BE_OUT_OF_RANGE}}


def _in_range(glucose: Series) -> Series:
    limits = {"neginf": GLUCOSE_BELOW_RANGE_MG_DL, "posinf": GLUCOSE_ABOVE_RANGE_MG_DL}
    values = np.nan_to_num(glucose.values, copy=True, nan=np.nan, **limits)
    return glucose._replace(values=values)
