"""Alerts that no sample can raise: a signal that has stopped, and one that is always old."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.monitors.alerts import Alert, signal_alert
from vitalward.signals.joining import Spans
from vitalward.signals.state import StateTable
from vitalward.signals.times import MINUTE, NEVER, SECOND, format_duration

# A device that has sent nothing for this long is not in the middle of a backlog.
BACKLOG_PAUSE_NS = 10 * SECOND
# Data is old past the longer of this and the signal's hold. It is always old once it has been so
# for this long without catching up.
OLD_NS = MINUTE

_STALE, _BEHIND = 0, 1
_WATCH = np.dtype(
    [
        ("newest_ns", "i8"),  # the end of the newest data; NEVER until the signal is first heard
        ("heard_ns", "i8"),  # when it arrived
        ("old_since_ns", "i8"),  # since when all that arrived was old, and no less so than:
        ("lag_ns", "i8"),
        ("onsets_ns", "i8", 2),  # of the open episodes, or NEVER
        ("raised_ns", "i8", 2),
    ]
)

Event = tuple[int, int, int, int, int]  # slot, _STALE or _BEHIND, onset, raised, resolved or NEVER


class Watchdog(StateTable):
    """Watches one signal. In a recording (`live` false) data arrives at its own time.

    `quiet_ns` has, by slot, the time before which silence is expected and raises nothing.
    """

    def __init__(self, signal: str, hold_ns: int, *, live: bool) -> None:
        super().__init__(_WATCH, 1, newest_ns=NEVER, old_since_ns=NEVER, onsets_ns=NEVER)
        self._signal, self._hold_ns, self._live = signal, hold_ns, live

    def hear(
        self, spans: Spans, now_ns: int, patients: Sequence[str], quiet_ns: NDArray[np.int64]
    ) -> list[Alert]:
        events = _hear(self.rows, quiet_ns, *spans, now_ns, self._hold_ns, self._live)
        return [self._alert(patients, *event) for event in events]

    def tick(
        self, now_ns: int, awake_ns: int, patients: Sequence[str], quiet_ns: NDArray[np.int64]
    ) -> list[Alert]:
        """`awake_ns` is since when devices have been able to reach us."""
        events = _tick(self.rows, quiet_ns, now_ns, awake_ns, self._hold_ns, self._live)
        return [self._alert(patients, *event) for event in events]

    def end(self, slot: int, now_ns: int, patients: Sequence[str], *, clock: bool) -> list[Alert]:
        """End a slot's SignalStale, and with `clock` its ClockBehind too."""
        row, alerts = self.rows[slot], []
        for which in (_STALE, _BEHIND) if clock else (_STALE,):
            onset_ns, raised_ns = int(row["onsets_ns"][which]), int(row["raised_ns"][which])
            if onset_ns != NEVER:
                row["onsets_ns"][which] = NEVER
                ended_ns = max(now_ns, raised_ns)
                alerts.append(self._alert(patients, slot, which, onset_ns, raised_ns, ended_ns))
        if clock:
            row["old_since_ns"] = NEVER
        return alerts

    def forget_if_silent(self, slot: int, now_ns: int) -> None:
        """Do not miss a signal that has already stopped, until it is heard again."""
        row = self.rows[slot]
        if now_ns - row["heard_ns"] > self._hold_ns and row["onsets_ns"][_STALE] == NEVER:
            row["newest_ns"] = NEVER

    def _alert(
        self, patients: Sequence[str], slot: int, which: int, onset: int, raised: int, resolved: int
    ) -> Alert:
        if which == _STALE:
            rule, limit_ns = "SignalStale", self._hold_ns
            summary = f"No new {self._signal} for over {format_duration(limit_ns)}"
        else:
            rule, limit_ns = "ClockBehind", max(self._hold_ns, OLD_NS)
            summary = (
                f"The newest {self._signal} is always over {format_duration(limit_ns)} old: "
                "check the device's clock and connection"
            )
        alert = signal_alert(
            patients[slot],
            self._signal,
            rule,
            onset_ns=onset,
            raised_ns=raised,
            summary=summary,
            evidence={"limit_s": limit_ns / SECOND},
        )
        return alert if resolved == NEVER else replace(alert, resolved_ns=resolved)


@kernel(inline="always")
def _open(row: np.void, slot: int, which: int, onset_ns: int, raised_ns: int) -> Event:
    row["onsets_ns"][which], row["raised_ns"][which] = onset_ns, raised_ns
    return slot, which, onset_ns, raised_ns, NEVER


@kernel(inline="always")
def _close(row: np.void, slot: int, which: int, resolved_ns: int) -> Event:
    onset_ns, raised_ns = row["onsets_ns"][which], row["raised_ns"][which]
    row["onsets_ns"][which] = NEVER
    return slot, which, onset_ns, raised_ns, max(resolved_ns, raised_ns)


@kernel(inline="always")
def _last_ns(row: np.void, live: bool) -> int:
    """When the signal was last known. A device's fast clock must not put that off."""
    last_ns: int = min(row["newest_ns"], row["heard_ns"]) if live else row["newest_ns"]
    return last_ns


@kernel
def _hear(
    rows: NDArray[np.void],
    quiet_ns: NDArray[np.int64],
    slots: NDArray[np.int64],
    starts_ns: NDArray[np.int64],
    ends_ns: NDArray[np.int64],
    now_ns: int,
    hold_ns: int,
    live: bool,
) -> list[Event]:
    events = []
    for i in range(len(slots)):
        slot = slots[i]
        row = rows[slot]
        lag_ns = now_ns - ends_ns[i] if live else 0
        # Late data is backfill, unless nothing else comes: then the clock may have stepped back.
        is_late = ends_ns[i] <= row["newest_ns"]
        if is_late and (row["onsets_ns"][_STALE] == NEVER or lag_ns <= max(hold_ns, OLD_NS)):
            continue
        gain_ns = abs(row["lag_ns"] - lag_ns) if is_late else row["lag_ns"] - lag_ns
        if lag_ns <= max(hold_ns, OLD_NS):
            row["old_since_ns"] = NEVER
            if row["onsets_ns"][_BEHIND] != NEVER:
                events.append(_close(row, slot, _BEHIND, now_ns))
        elif row["old_since_ns"] == NEVER or gain_ns > OLD_NS:
            row["old_since_ns"], row["lag_ns"] = now_ns, lag_ns
        elif now_ns - row["old_since_ns"] >= OLD_NS and row["onsets_ns"][_BEHIND] == NEVER:
            events.append(_open(row, slot, _BEHIND, row["old_since_ns"], now_ns))
        if is_late:
            continue

        newest_ns = row["newest_ns"]
        if row["onsets_ns"][_STALE] != NEVER:
            # While a backlog drains there is still nothing new. A clock that is always behind has
            # its own alert, and must not keep this one from being raised again.
            if lag_ns <= max(hold_ns, OLD_NS) or row["onsets_ns"][_BEHIND] != NEVER:
                events.append(_close(row, slot, _STALE, starts_ns[i]))
        elif newest_ns != NEVER and starts_ns[i] - max(newest_ns, quiet_ns[slot]) > hold_ns:
            missed_ns = max(_last_ns(row, live), quiet_ns[slot])
            events.append((slot, _STALE, missed_ns, missed_ns + hold_ns, starts_ns[i]))
        row["newest_ns"], row["heard_ns"] = ends_ns[i], now_ns
    return events


@kernel
def _tick(
    rows: NDArray[np.void],
    quiet_ns: NDArray[np.int64],
    now_ns: int,
    awake_ns: int,
    hold_ns: int,
    live: bool,
) -> list[Event]:
    events = []
    for slot in range(len(rows)):
        row = rows[slot]
        if row["newest_ns"] == NEVER or row["onsets_ns"][_STALE] != NEVER:
            continue
        pause_ns = hold_ns if row["onsets_ns"][_BEHIND] != NEVER else BACKLOG_PAUSE_NS
        silent = not live or now_ns - max(row["heard_ns"], awake_ns) > pause_ns
        last_ns = _last_ns(row, live)
        raised_ns = max(last_ns + hold_ns, quiet_ns[slot])
        if silent and now_ns > raised_ns:
            events.append(_open(row, slot, _STALE, max(last_ns, quiet_ns[slot]), raised_ns))
    return events
