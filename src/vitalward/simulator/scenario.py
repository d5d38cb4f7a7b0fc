"""A scenario as a user types it: what every patient of a run wears, and what happens to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from vitalward.errors import InputError
from vitalward.signals.times import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    format_duration,
    format_time,
    parse_duration,
    to_ns,
)
from vitalward.simulator import heart
from vitalward.simulator.patient import USUAL_SIGNALS, VirtualPatient
from vitalward.simulator.person import Person
from vitalward.simulator.script import PUMP_FAULTS, Attack, Event, parse_timing

# Fixed, so that the same command always writes the same bytes.
RECORDING_START_NS = to_ns(datetime(2025, 1, 1, 8, tzinfo=UTC))

_USUAL_RECORDING_NS = 10 * MINUTE
_AFTER_THE_SCRIPT_NS = 2 * MINUTE
_HIDDEN_LOW_AFTER_NS = 2 * HOUR
_BEFORE_A_PUMP_FAULT_NS = 3 * DAY  # in which a monitor learns the usual doses

# A week of waveforms is about 500 MB. A million readings are held in memory as text.
_LONGEST_WAVEFORM_NS = 7 * DAY
_LONGEST_NS = 2 * 365 * DAY
_MOST_READINGS = 1_000_000


@dataclass(frozen=True)
class Scenario:
    """`duration_ns` is None when the user did not say."""

    script: tuple[Event, ...]
    attack: Attack | None
    signals: tuple[str, ...]
    glucose_interval_ns: int
    history_ns: int
    duration_ns: int | None
    person: Person | None = None

    @classmethod
    def parse(
        cls,
        *,
        events: Iterable[str],
        attack: str | None,
        signals: str | None,
        glucose_interval: str,
        history: str | None,
        duration: str | None,
        person: Person | None = None,
    ) -> Self:
        script = [Event(*parse_timing(text)) for text in events]
        forgery = Attack(*parse_timing(attack)) if attack is not None else None
        # A glucose attack needs a past to learn from, and hiding a low needs a low.
        usual_history_ns = DAY if forgery and forgery.signal == "glucose" else 0
        if any(event.kind in PUMP_FAULTS for event in script):
            usual_history_ns = _BEFORE_A_PUMP_FAULT_NS
        if forgery and forgery.kind == "glucose-hide-low" and all(e.kind != "low" for e in script):
            lasts_ns = forgery.end_ns - forgery.at_ns
            script.append(Event("low", forgery.at_ns + min(_HIDDEN_LOW_AFTER_NS, lasts_ns // 2)))
        worn = USUAL_SIGNALS if signals is None else signals.lower().replace(",", " ").split()
        scenario = cls(
            tuple(script),
            forgery,
            tuple(worn),
            parse_duration(glucose_interval),
            usual_history_ns if history is None else parse_duration(history),
            None if duration is None else parse_duration(duration),
            person,
        )
        scenario._check()
        return scenario

    @property
    def _plans(self) -> list[Event | Attack]:
        return [*self.script, *([self.attack] if self.attack else [])]

    def _check(self) -> None:
        if not self.signals:
            raise InputError("--signals is empty: name at least one, such as ecg")
        if self.duration_ns is not None:
            if self.duration_ns < SECOND or self.duration_ns % SECOND:
                raise InputError("--duration must be a whole number of seconds, at least 1s")
            if late := [plan for plan in self._plans if plan.at_ns >= self.duration_ns]:
                raise InputError(
                    f"{late[0].kind} starts at {format_duration(late[0].at_ns)}, after the end: "
                    f"give a longer --duration, or an earlier start such as {late[0].kind}@30s"
                )
        self._check_size(self.history_ns)

    def _check_size(self, glucose_ns: int) -> None:
        if glucose_ns > min(_LONGEST_NS, _MOST_READINGS * max(self.glucose_interval_ns, SECOND)):
            raise InputError(
                "that is over two years or a million glucose readings: "
                "shorten --duration or --history, or lengthen --glucose-interval"
            )

    def recording_ns(self) -> int:
        """How long a recording is: as asked, or long enough to hold the script."""
        ends_ns = (plan.end_ns + _AFTER_THE_SCRIPT_NS for plan in self._plans)
        length_ns = self.duration_ns or max([_USUAL_RECORDING_NS, *ends_ns]) // SECOND * SECOND
        if length_ns > _LONGEST_WAVEFORM_NS and set(self.signals) & set(heart.RATES_HZ):
            raise InputError(
                "waveforms are written for up to 7d: shorten --duration, "
                "or give --signals glucose,bolus,basal,carbs"
            )
        self._check_size(self.history_ns + length_ns)
        return length_ns

    def patient(self, name: str, seed: int, start_ns: int) -> VirtualPatient:
        return VirtualPatient(
            name,
            seed,
            start_ns,
            self.script,
            self.attack,
            signals=self.signals,
            glucose_interval_ns=self.glucose_interval_ns,
            history_ns=self.history_ns,
            person=self.person,
        )

    def truth(self, start_ns: int, end_ns: int) -> dict[str, Any]:
        """What was scripted and what was attacked, and when, for JSON."""

        def span(plan: Event | Attack) -> dict[str, str]:
            start, end = start_ns + plan.at_ns, min(start_ns + plan.end_ns, end_ns)
            return {"kind": plan.kind, "start": format_time(start), "end": format_time(end)}

        return {
            "version": 1,
            "start": format_time(start_ns),
            "end": format_time(end_ns),
            "events": [span(event) for event in self.script],
            "attack": self.attack and span(self.attack) | {"signal": self.attack.signal},
        }
