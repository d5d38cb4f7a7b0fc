"""What a compromised sensor might send, forged alike into real and simulated recordings.

    forged = forge("ecg-replay", {"ecg": ecg}, start_ns=ecg.start_ns + 150 * SECOND, seed=1)

`ATTACKS` is the table of kinds. `cardiac` and `glucose` hold the forgers themselves.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.errors import InputError
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.times import HOUR, MINUTE
from vitalward.simulator.attacks import cardiac, glucose


@dataclass(frozen=True)
class AttackKind:
    """`forger` takes a `cardiac.Scene` or a `glucose.Scene` and returns the attacked span's values.

    `also_reads` names the victim's other signals that it needs.
    """

    signal: str
    forger: Callable[[Any], NDArray[np.float64]]
    needs_donor: bool = False
    also_reads: tuple[str, ...] = ()

    @property
    def usual_duration_ns(self) -> int:
        return 3 * HOUR if self.signal == "glucose" else MINUTE


ATTACKS: Mapping[str, AttackKind] = {
    "ecg-other": AttackKind("ecg", cardiac.other, needs_donor=True),
    "ecg-other-matched": AttackKind("ecg", cardiac.other_matched, needs_donor=True),
    "ecg-replay": AttackKind("ecg", cardiac.replay),
    "ecg-warped": AttackKind("ecg", cardiac.warped),
    "ecg-average": AttackKind("ecg", cardiac.average),
    "ecg-from-pulse": AttackKind("ecg", cardiac.from_pulse, also_reads=("ppg",)),
    "ecg-from-pulse-noisy": AttackKind("ecg", cardiac.from_pulse_noisy, also_reads=("ppg",)),
    "ecg-flat": AttackKind("ecg", cardiac.flat),
    "ecg-drowned": AttackKind("ecg", cardiac.drowned),
    "ppg-other": AttackKind("ppg", cardiac.other_scaled, needs_donor=True),
    "glucose-up-80": AttackKind("glucose", partial(glucose.step, size_mg_dl=80)),
    "glucose-down-80": AttackKind("glucose", partial(glucose.step, size_mg_dl=-80)),
    "glucose-up-40": AttackKind("glucose", partial(glucose.step, size_mg_dl=40)),
    "glucose-down-40": AttackKind("glucose", partial(glucose.step, size_mg_dl=-40)),
    "glucose-scaled": AttackKind("glucose", glucose.scaled),
    "glucose-frozen": AttackKind("glucose", glucose.frozen),
    "glucose-replay": AttackKind("glucose", glucose.replay),
    "glucose-replay-noisy": AttackKind("glucose", glucose.replay_noisy),
    "glucose-ramp-up": AttackKind("glucose", partial(glucose.ramp, size_mg_dl=80)),
    "glucose-ramp-down": AttackKind("glucose", partial(glucose.ramp, size_mg_dl=-80)),
    "glucose-other": AttackKind("glucose", glucose.other, needs_donor=True),
    "glucose-hide-low": AttackKind("glucose", glucose.hide_low),
}


def attack_kind(name: str) -> AttackKind:
    if name not in ATTACKS:
        raise InputError(f"there is no attack {name[:40]!r}: use one of {', '.join(ATTACKS)}")
    return ATTACKS[name]


def forge(
    kind: str | AttackKind,
    victim: Mapping[str, Frame],
    *,
    start_ns: int,
    duration_ns: int | None = None,
    donor: Mapping[str, Frame] | None = None,
    seed: int = 0,
) -> Frame:
    """The victim's whole attacked signal, forged from `start_ns` for `duration_ns`.

    `victim` and `donor` hold one frame for each signal, by name. Samples outside the span are
    untouched, and the span is cut where the signal ends. Raises InputError when the attack cannot
    be mounted, as when the victim has no beats to learn from.

    The start of an attack is joined as well as its kind allows. Its end is not disguised, so only
    an alert raised before the end shows that the forgery itself was noticed.
    """
    attack = attack_kind(kind) if isinstance(kind, str) else kind
    for name in (attack.signal, *attack.also_reads):
        if name not in victim:
            raise InputError(f"this attack needs the victim's {name}: choose another attack")
    given = (donor or {}).get(attack.signal)
    if attack.needs_donor and given is None:
        raise InputError(f"this attack needs another person's {attack.signal}: give a donor")
    target, ppg = victim[attack.signal], victim.get("ppg")
    end_ns = start_ns + (attack.usual_duration_ns if duration_ns is None else duration_ns)
    first, stop = map(int, np.searchsorted(target.times_ns, [start_ns, end_ns]))
    if not 0 < first < stop:
        raise InputError(
            f"the attack must start after the first sample of {attack.signal} and cover a sample"
        )
    random = np.random.default_rng(seed)
    if isinstance(target, Readings):
        assert not isinstance(given, Waveform)
        readings = glucose.Scene(target, first, stop, given, random)
        return readings.splice(attack.forger(readings))
    assert not isinstance(given, Readings) and not isinstance(ppg, Readings)
    scene = cardiac.Scene(target, first, stop, given, ppg, random)
    return scene.splice(attack.forger(scene))
