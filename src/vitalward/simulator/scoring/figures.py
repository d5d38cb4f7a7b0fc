"""What is counted for each record and each attack, and the figures that the counts give."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from vitalward.models.verdicts import Verdict
from vitalward.signals.times import DAY, HOUR, SECOND, format_time


class Untouched(NamedTuple):
    """One record under one model. `worn_ns` and `episodes` count from the end of enrolment."""

    record: str
    model: str
    enrolled: bool
    episodes: int
    worn_ns: Counter[Verdict | None]


class Trial(NamedTuple):
    """One attack. It `changed` some samples, and `released` of them stayed consistent."""

    record: str
    person: str
    attack: str
    signal: str
    start_ns: int
    end_ns: int
    donor: str | None
    delay_ns: int | None
    changed: int
    released: int | None

    def as_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("record", "person", "attack", "signal")},
            "start": format_time(self.start_ns),
            "end": format_time(self.end_ns),
            "donor": self.donor,
            "delay_s": None if self.delay_ns is None else self.delay_ns / SECOND,
            "changed": self.changed,
            "released": self.released,
        }


@dataclass
class Scores:
    """`unmounted` counts, by attack, each reason for which it could not be tried."""

    untouched: list[Untouched] = field(default_factory=list)
    trials: dict[str, list[Trial]] = field(default_factory=lambda: defaultdict(list))
    unmounted: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def as_json(self) -> dict[str, Any]:
        """Shares run from 0 to 1. A figure with nothing to rest on is None."""
        models = dict.fromkeys(one.model for one in self.untouched)
        return {
            "untouched": {
                model: untouched_figures([one for one in self.untouched if one.model == model])
                for model in models
            },
            "attacks": {
                name: attack_figures(trials) | {"not_mounted": dict(self.unmounted[name])}
                for name, trials in self.trials.items()
            },
        }


def _share(part: float, total: float) -> float | None:
    return part / total if total else None


def untouched_figures(records: Sequence[Untouched]) -> dict[str, Any]:
    worn_ns = sum((one.worn_ns for one in records), Counter[Verdict | None]())
    episodes, judged = sum(one.episodes for one in records), any(worn_ns[v] for v in Verdict)
    return {
        "records": len(records),
        "enrolled": sum(one.enrolled for one in records),
        "hours": worn_ns[None] / HOUR,
        "false_episodes": episodes,
        "false_episodes_an_hour": _share(episodes * HOUR, worn_ns[None]),
        "false_episodes_a_week": _share(episodes * 7 * DAY, worn_ns[None]),
        **{verdict.value: _share(worn_ns[verdict], judged * worn_ns[None]) for verdict in Verdict},
    }


def attack_figures(trials: Sequence[Trial]) -> dict[str, Any]:
    def released(some: Sequence[Trial]) -> float | None:
        known = [(one.released, one.changed) for one in some if one.released is not None]
        return _share(sum(part for part, _ in known), sum(total for _, total in known))

    delays_s = [one.delay_ns / SECOND for one in trials if one.delay_ns is not None]
    return {
        "trials": len(trials),
        "within_30s": _share(sum(delay_s <= 30 for delay_s in delays_s), len(trials)),
        "within_60s": _share(sum(delay_s <= 60 for delay_s in delays_s), len(trials)),
        "detected": _share(len(delays_s), len(trials)),
        "median_delay_s": median(delays_s) if delays_s else None,
        "released_if_detected": released([one for one in trials if one.delay_ns is not None]),
        "released": released(trials),
    }
