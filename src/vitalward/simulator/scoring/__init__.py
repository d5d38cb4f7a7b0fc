"""Scores a detector of manipulation, by forging attacks into recordings.

    figures = score([read_recording(path) for path in paths], seed=1).as_json()

docs/scoring.md states the protocol. `bench` runs one record, and `figures` does the counting.
"""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitalward.errors import InputError
from vitalward.models.verdicts import Verdict
from vitalward.pipeline.vetting import VETTED
from vitalward.settings import Policy, load_settings
from vitalward.signals.frames import Frame, Readings
from vitalward.signals.recordings import Recording
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator.attacks import ATTACKS, AttackKind, forge
from vitalward.simulator.scoring.bench import (
    Detector,
    DetectorBench,
    Judgement,
    PipelineBench,
    changed_ns,
)
from vitalward.simulator.scoring.figures import Scores, Trial, Untouched
from vitalward.simulator.scoring.records import Folder, Frames, between, whole

__all__ = ["Scores", "Trial", "score"]

# These leave nothing to vet, so a technical alert is the right answer.
TECHNICAL = "ecg-flat", "ecg-drowned"
# A cardiac attack starts this long after enrolment.
HEART_STARTS_NS = 30 * SECOND, 80 * SECOND
_DONATED_NS = 10 * MINUTE
_DONORS_TRIED = 3


@dataclass(frozen=True)
class Protocol:
    """After an attack, judging goes on for `after_ns`, by when its verdicts are final."""

    model: str
    signals: tuple[str, ...]
    after_ns: int
    draws: int


HEART = Protocol("heart", (*VETTED["heart"], "motion"), 90 * SECOND, 3)
GLUCOSE = Protocol("glucose", ("glucose", "glucose_reference", "bolus", "carbs"), 5 * HOUR, 20)


def score(
    recordings: Sequence[Recording],
    *,
    attacks: Mapping[str, AttackKind] | None = None,
    detector: Detector | None = None,
    people: Mapping[str, str] | None = None,
    seed: int = 0,
    draws: int | None = None,
    signals: Collection[str] = (),
    policy: Policy | None = None,
    out: Path | None = None,
    on_record: Callable[[Recording], object] = lambda _: None,
) -> Scores:
    """Judge each recording untouched, and then under each attack at `draws` random times.

    By default these are the shipped attacks on the signals that there are, the detector is the
    pipeline, and each record is its own person. With `signals`, the detector sees only those.
    """
    by_name = {one.patient: one for one in sorted(recordings, key=lambda one: one.patient)}
    if len(by_name) < len(recordings):
        raise InputError("two records have the same name: rename one of the files")
    people = {name: name for name in by_name} if people is None else people
    if unknown := by_name.keys() - people.keys():
        raise InputError(f"the map of people lacks {min(unknown)}: list each record, by its stem")
    present = {name for one in recordings for name in one.signals if not signals or name in signals}
    if not present & {name for own in VETTED.values() for name in own}:
        raise InputError("there is no signal that is vetted: give ECG, PPG, pressure or glucose")
    if attacks is None:
        attacks = {name: kind for name, kind in ATTACKS.items() if kind.signal in present}
    for name, kind in attacks.items():
        if kind.signal not in present:
            raise InputError(f"{name} forges {kind.signal}, which no record has: choose another")
    run = _Run(by_name, people, attacks, policy or load_settings(None)[1], detector, seed, signals)
    run.folder = Folder(out) if out else None
    for recording in by_name.values():
        on_record(recording)
        for protocol in (HEART, GLUCOSE):
            run.examine(recording, protocol, protocol.draws if draws is None else draws)
    return run.scores


@dataclass
class _Run:
    recordings: Mapping[str, Recording]
    people: Mapping[str, str]
    attacks: Mapping[str, AttackKind]
    policy: Policy
    detector: Detector | None
    seed: int
    signals: Collection[str]
    folder: Folder | None = None

    def __post_init__(self) -> None:
        self.scores = Scores(trials={name: [] for name in self.attacks})

    def _random(self, *names: object) -> np.random.Generator:
        """A draw depends on the seed and on names, not on what else is being scored."""
        return np.random.default_rng([self.seed, zlib.crc32(ascii(names).encode())])

    def examine(self, recording: Recording, protocol: Protocol, draws: int) -> None:
        record, frames = recording.patient, whole(recording, protocol.signals)
        worn = {name: f for name, f in frames.items() if not self.signals or name in self.signals}
        main = next((worn[name] for name in VETTED[protocol.model] if name in worn), None)
        if main is None:
            return
        enrolled_ns = main.start_ns + getattr(self.policy, f"{protocol.model}_enrolment_ns")
        bench = (
            DetectorBench(self.detector, worn, enrolled_ns)
            if self.detector
            else PipelineBench(self.policy, worn)
        )
        clean = bench.untouched()
        ready = {name for name, f in worn.items() if _is_enrolled(clean, f, enrolled_ns)}
        counts = clean.episodes(enrolled_ns), clean.worn_ns(main, enrolled_ns)
        self.scores.untouched.append(
            Untouched(record, protocol.model, main.signal in ready, *counts)
        )

        kinds = {name: kind for name, kind in self.attacks.items() if kind.signal in worn}
        starts_ns = _starts_ns(main, enrolled_ns, draws, self._random(record, protocol.model))
        for name, kind in list(kinds.items()):
            if not starts_ns or kind.signal not in ready:
                why = "the signal did not enrol" if starts_ns else "the record is too short"
                self.scores.unmounted[name][why] += draws
                del kinds[name]
        for draw, start_ns in enumerate(starts_ns):
            for name, kind in kinds.items():
                end_ns = start_ns + kind.usual_duration_ns
                until_ns = end_ns + protocol.after_ns
                victim = between(frames, end_ns=until_ns)
                try:
                    forged, donor = self._mount(record, name, victim, start_ns)
                except InputError as error:
                    self.scores.unmounted[name][str(error)] += 1
                    continue
                attacked = {kind.signal: forged}
                judgement = bench.attacked(attacked, start_ns, end_ns, until_ns)
                changed = changed_ns(victim[kind.signal], forged)
                released = judgement.has(Verdict.CONSISTENT, kind.signal, changed).sum()
                trial = Trial(
                    *(record, self.people[record], name, kind.signal, start_ns, end_ns, donor),
                    judgement.delay_ns(start_ns, end_ns, technical=name in TECHNICAL),
                    len(changed),
                    None if judgement.spans is None else int(released),
                )
                self.scores.trials[name].append(trial)
                if self.folder:
                    shown = {**between(worn, end_ns=until_ns), **attacked}
                    self.folder.add(f"{record}.{name}.{draw + 1}", shown, trial.as_json())

    def _mount(
        self, record: str, name: str, victim: Frames, start_ns: int
    ) -> tuple[Frame, str | None]:
        """The forged signal, and the record of the other person who may have lent to it."""
        kind, random = self.attacks[name], self._random(record, name, start_ns)
        victim = deepcopy(dict(victim))  # a researcher's forger may write into what it is given
        if "abp" in victim:
            victim.setdefault("ppg", victim["abp"])
        others = [
            other
            for other, recording in self.recordings.items()
            if self.people[other] != self.people[record] and kind.signal in recording.signals
            if kind.needs_donor
        ]
        donors: list[str | None] = [others[i] for i in random.permutation(len(others))]
        *first, last = donors[:_DONORS_TRIED] or [None]

        def with_(donor: str | None) -> tuple[Frame, str | None]:
            lent = whole(self.recordings[donor], [kind.signal], _DONATED_NS) if donor else None
            seed = int(random.integers(2**31))
            return forge(kind, victim, start_ns=start_ns, donor=lent, seed=seed), donor

        for donor in first:
            with suppress(InputError):
                return with_(donor)
        return with_(last)


def _is_enrolled(clean: Judgement, frame: Frame, enrolled_ns: int) -> bool:
    """The heart must enrol before the first attack could start. Glucose may take longer."""
    if clean.spans is None:
        return frame.end_ns > enrolled_ns
    spans = clean.spans.get(frame.signal, ())
    if isinstance(frame, Readings):
        return any(span.verdict is Verdict.CONSISTENT for span in spans)
    return any(span.checks and span.start_ns <= enrolled_ns + HEART_STARTS_NS[0] for span in spans)


def _starts_ns(main: Frame, enrolled_ns: int, draws: int, random: np.random.Generator) -> list[int]:
    """In order. There are none if the record has no room for a whole attack."""
    if isinstance(main, Readings):
        last_ns = main.end_ns - 3 * HOUR - GLUCOSE.after_ns
        allowed_ns = main.times_ns[(main.times_ns > enrolled_ns) & (main.times_ns < last_ns)]
    else:
        allowed_ns = enrolled_ns + np.arange(*HEART_STARTS_NS, SECOND // 100)
        allowed_ns = allowed_ns[allowed_ns <= main.end_ns - MINUTE]
    return sorted(random.choice(allowed_ns, min(draws, len(allowed_ns)), replace=False).tolist())
