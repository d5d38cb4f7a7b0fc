"""A virtual patient as a stream of frames."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import replace

from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Waveform
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND, format_duration
from vitalward.simulator import diabetes, heart
from vitalward.simulator.attacks import attack_kind, cardiac, forge, glucose
from vitalward.simulator.controllers import Controller
from vitalward.simulator.diabetes import Diabetes
from vitalward.simulator.heart import Heart
from vitalward.simulator.person import Person
from vitalward.simulator.script import PUMP_FAULTS, Attack, Event

SIGNALS = (*heart.RATES_HZ, *diabetes.SIGNALS)
USUAL_SIGNALS = tuple(name for name in SIGNALS if name != "abp")

# The parts of a seed that follow the patient's own.
_HEART, _DIABETES, _DONOR = range(3)

# An attack is forged whole, so its length is bounded. It also needs something to learn from.
_LONGEST_ATTACK_NS = {"ecg": HOUR, "ppg": HOUR, "glucose": 7 * DAY}
_EARLIEST_CARDIAC_ATTACK_NS = 30 * SECOND
_AFTER_ATTACK_NS = 5 * SECOND
# An hour more for glucose, because its history counts from the last reading before the attack.
_RECORDED_NS = {_HEART: cardiac.HISTORY_S * SECOND, _DIABETES: glucose.HISTORY_NS + HOUR}


class VirtualPatient:
    """One person with type 1 diabetes, wearing `signals` from `start_ns`.

    The same arguments give the same samples however `frames` is called. The times of `script`
    and `attack` count from `start_ns`. Glucose, insulin and carbs begin `history_ns` earlier, which
    costs far less than starting the heart then too. An attack changes only what is sent: the
    person and their controller go on seeing the truth. `person` is a personal model, which
    takes the place of the seed's metabolism, therapy and habits.
    """

    def __init__(
        self,
        patient: str,
        seed: int,
        start_ns: int,
        script: Sequence[Event] = (),
        attack: Attack | None = None,
        *,
        signals: Collection[str] = USUAL_SIGNALS,
        glucose_interval_ns: int = MINUTE,
        history_ns: int = 0,
        controller: Controller | None = None,
        person: Person | None = None,
    ) -> None:
        if unknown := [name for name in signals if name not in SIGNALS]:
            raise InputError(f"{unknown[0][:40]!r} is not simulated: use {', '.join(SIGNALS)}")
        if not SECOND <= glucose_interval_ns <= HOUR:
            raise InputError("the interval between glucose readings must be from 1s to 1h")
        for event in script:
            _check_event(event, signals, history_ns)
        if attack:
            _check_attack(attack, signals)
        self.patient, self.seed, self.signals = patient, seed, frozenset(signals)
        self._start_ns, self._attack = start_ns, attack
        made = self.signals.union(attack_kind(attack.kind).also_reads if attack else ())
        self._queues: dict[int, _Queue] = {}
        if made.intersection(heart.RATES_HZ):
            self._queues[_HEART] = _Queue(Heart(patient, (seed, _HEART), start_ns, made, script))
        if made.intersection(diabetes.SIGNALS):
            body = Diabetes(
                patient,
                (seed, _DIABETES),
                start_ns,
                script=script,
                history_ns=history_ns,
                interval_ns=glucose_interval_ns,
                controller=controller,
                person=person,
            )
            self._queues[_DIABETES] = _Queue(body)
        self._attack_if_due(start_ns)

    def frames(self, until_ns: int) -> list[Frame]:
        """Every sample before `until_ns` that has not been returned yet, in a frame a signal."""
        self._attack_if_due(until_ns)
        frames = (frame for queue in self._queues.values() for frame in queue.take(until_ns))
        return [frame for frame in frames if frame.signal in self.signals]

    def _attack_if_due(self, until_ns: int) -> None:
        """Before the past that the attacker records is handed out, run ahead and forge."""
        if not (attack := self._attack):
            return
        start_ns, duration_ns = self._start_ns + attack.at_ns, attack.end_ns - attack.at_ns
        part = _DIABETES if attack.signal == "glucose" else _HEART
        if until_ns < start_ns - _RECORDED_NS[part]:
            return
        queue, needs_donor = self._queues[part], attack_kind(attack.kind).needs_donor
        queue.fill(start_ns + duration_ns + _AFTER_ATTACK_NS)
        queue.waiting[attack.signal] = forge(
            attack.kind,
            queue.waiting,
            start_ns=start_ns,
            duration_ns=duration_ns,
            donor=self._donor(attack.signal, duration_ns) if needs_donor else None,
            seed=self.seed,
        )
        self._attack = None

    def _donor(self, signal: str, duration_ns: int) -> dict[str, Frame]:
        seed, start_ns = (self.seed, _DONOR), self._start_ns
        if signal == "glucose":
            queue, spare_ns = _Queue(Diabetes("donor", seed, start_ns)), 3 * DAY
        else:
            queue, spare_ns = _Queue(Heart("donor", seed, start_ns, [signal])), MINUTE
        queue.fill(start_ns + 2 * duration_ns + spare_ns)
        return queue.waiting


def _check_event(event: Event, signals: Collection[str], history_ns: int) -> None:
    """Refuse an event that nobody would see."""
    shown_by = {
        "low": ("glucose",),
        "finger-stick": ("glucose_reference",),
        "exercise": ("glucose", *heart.RATES_HZ),
        "lead-off": ("ecg",),
        **dict.fromkeys(PUMP_FAULTS, ("glucose", "basal", "bolus")),
    }.get(event.kind, tuple(heart.RATES_HZ))
    if not any(name in signals for name in shown_by):
        raise InputError(f"the {event.kind} would not show: add {shown_by[0]} to the signals")
    if event.at_ns < (-history_ns if shown_by[0] in diabetes.SIGNALS else 0):
        raise InputError(f"the {event.kind} is before the patient's start: script it later")


def _check_attack(attack: Attack, signals: Collection[str]) -> None:
    if attack.signal not in signals:
        raise InputError(f"{attack.kind} forges {attack.signal}: add it to the signals")
    if not 0 < attack.end_ns - attack.at_ns <= (longest_ns := _LONGEST_ATTACK_NS[attack.signal]):
        longest = format_duration(longest_ns)
        raise InputError(f"{attack.kind} must last over 0 s and at most {longest}")
    if attack.signal != "glucose" and attack.at_ns < _EARLIEST_CARDIAC_ATTACK_NS:
        raise InputError(f"{attack.kind} needs beats to learn from: start it after 30s or more")


class _Queue:
    """What a source has made and nobody has taken yet, as one frame a signal."""

    def __init__(self, source: Heart | Diabetes) -> None:
        self._source = source
        self.waiting: dict[str, Frame] = {}

    def fill(self, until_ns: int) -> None:
        pieces: dict[str, list[Frame]] = defaultdict(list)
        while self._source.time_ns < until_ns:
            for frame in self._source.step():
                pieces[frame.signal].append(frame)
        for signal, frames in pieces.items():
            earlier = [self.waiting[signal]] if signal in self.waiting else []
            self.waiting[signal] = _join(earlier + frames)

    def take(self, until_ns: int) -> list[Frame]:
        self.fill(until_ns)
        taken = []
        for signal, frame in list(self.waiting.items()):
            if frame.start_ns >= until_ns:
                continue
            if isinstance(frame, Waveform):
                count = len(frame.samples)
                due = -((frame.start_ns - until_ns) // round(SECOND / frame.rate_hz))
            else:
                count, due = len(frame.values), int(frame.times_ns.searchsorted(until_ns))
            taken.append(frame.cut(0, due))
            if due < count:
                self.waiting[signal] = frame.cut(due, count)
            else:
                del self.waiting[signal]
        return taken


def _join(frames: Sequence[Frame]) -> Frame:
    """Consecutive frames of one simulated signal as one."""
    columns = ("samples",) if isinstance(frames[0], Waveform) else ("times_ns", "values")
    joined = {name: np.concatenate([getattr(frame, name) for frame in frames]) for name in columns}
    return replace(frames[0], **joined)
