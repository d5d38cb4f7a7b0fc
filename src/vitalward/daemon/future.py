"""Frames dated in the future. They wait in the store, so they hold nothing up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace
from sqlalchemy import Connection

from vitalward.monitors.alerts import Alert, signal_alert
from vitalward.signals.catalogue import GLUCOSE_HOLD_NS
from vitalward.signals.frames import Frame
from vitalward.signals.times import SECOND, format_duration
from vitalward.store import aside
from vitalward.store.database import Database

TOLERANCE_NS = 60 * SECOND

_RULE = "ClockAhead"
_RELEASE_AT_ONCE = 1_000
_LOOK_EVERY_S = 0.25


@dataclass
class Sorted:
    """One batch: `present` is to be judged, and the rest is to be written with it."""

    present: list[Frame] = field(default_factory=list)
    released: list[Frame] = field(default_factory=list)
    future: list[Frame] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    jumped_ns: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return bool(self.released or self.future or self.alerts or self.jumped_ns)

    def write(self, connection: Connection) -> None:
        if self.released:
            aside.remove(connection, self.released)
        aside.keep(connection, "future", self.future)
        for alert in self.alerts:
            if alert.resolved_ns is not None:
                until_ns = alert.resolved_ns + TOLERANCE_NS
                aside.give_up(connection, alert.patient, alert.signals[0], until_ns)
        if self.jumped_ns:
            aside.revive(connection, *self.jumped_ns)


class Future:
    """A frame is judged when its time comes, because the wrong clock may be ours.

    Once its device sends a current frame, the device's clock was the wrong one. Its frames that
    are still in the future are then only kept, or they would later mix with the true ones.
    """

    def __init__(
        self, database: Database, active: Iterable[Alert], owns: Callable[[str], bool] = bool
    ) -> None:
        self._database, self._owns = database, owns
        self._ahead: dict[tuple[str, str], Alert] = {
            (a.patient, a.signals[0]): a for a in active if a.rule == _RULE
        }
        self._looked: tuple[int, float] | None = None
        self._more_are_due = False

    def sort(self, frames: list[Frame], now_ns: int, clock_s: float) -> Sorted:
        batch, limit_ns, ahead = Sorted(), now_ns + TOLERANCE_NS, self._ahead
        for frame in frames:
            end_ns = frame.end_ns
            (batch.future if end_ns > limit_ns else batch.present).append(frame)
            if end_ns <= limit_ns and not ahead:
                continue
            stream = frame.patient, frame.signal
            if end_ns > limit_ns and stream not in ahead:
                ahead[stream] = _alert(frame, now_ns)
                batch.alerts.append(ahead[stream])
            elif stream in ahead and now_ns - GLUCOSE_HOLD_NS < end_ns <= limit_ns:
                batch.alerts.append(replace(ahead.pop(stream), resolved_ns=now_ns))

        then_ns, then_s = self._looked or (now_ns, clock_s - _LOOK_EVERY_S)
        if self._more_are_due or clock_s - then_s >= _LOOK_EVERY_S:
            self._looked = now_ns, clock_s
            if now_ns - then_ns - (clock_s - then_s) * SECOND > 5 * SECOND:
                batch.jumped_ns = then_ns + TOLERANCE_NS, limit_ns
            with self._database.read() as connection:
                due = aside.due(connection, limit_ns, _RELEASE_AT_ONCE)
            batch.released = [frame for frame in due if self._owns(frame.patient)]
            self._more_are_due = len(batch.released) == _RELEASE_AT_ONCE
            batch.present += batch.released
        return batch


def _alert(frame: Frame, now_ns: int) -> Alert:
    lead_ns = frame.end_ns - now_ns
    return signal_alert(
        frame.patient,
        frame.signal,
        _RULE,
        onset_ns=now_ns,
        raised_ns=now_ns,
        summary=(
            f"The {frame.signal} data is dated {format_duration(lead_ns)} in the future and is not "
            "monitored until then: check the device's clock and this machine's"
        ),
        evidence={"lead_s": round(lead_ns / SECOND, 3), "limit_s": TOLERANCE_NS / SECOND},
    )
