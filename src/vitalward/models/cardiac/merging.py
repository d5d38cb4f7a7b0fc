"""Puts the events of separate devices in step, waiting a bounded time for one that is behind."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitalward.kernel import kernel
from vitalward.models.cardiac.events import EVENT, SIGNALS
from vitalward.signals.times import FOREVER, NEVER, SECOND

WAIT_S = 5  # by the caller's clock, for a signal that is flowing but behind
_STOPPED_NS = 20 * SECOND  # a signal silent for this long is no longer waited for
_MOST_HELD_S = 60  # of data for each patient, however fast a backlog arrives

STATE = np.dtype([("heard_ns", "i8", (len(SIGNALS),)), ("second", "i8", (len(SIGNALS),))])
BLANK = {"heard_ns": NEVER, "second": NEVER}

_BYTES = np.dtype((np.void, EVENT.itemsize))  # numpy copies these far faster than records


def merge(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """The events in order of slot, second and channel, and otherwise as given."""
    raw = np.concatenate([part.view(_BYTES) for part in parts])
    events = raw.view(EVENT)
    # A second fits in 35 bits with its sign.
    keys = (events["slot"].astype(np.int64) << 38) + (events["second"] << 3) + events["channel"]
    merged: NDArray[np.void] = raw.take(keys.argsort(kind="stable")).view(EVENT)
    return merged


def span(events: NDArray[np.void], slot: int) -> slice:
    """Where a slot's are among merged events."""
    return slice(*np.searchsorted(events["slot"], np.array([slot, slot + 1], np.int32)))


def splice(events: NDArray[np.void], slot: int, own: NDArray[np.void]) -> NDArray[np.void]:
    """Merged events, with other merged ones in place of a slot's."""
    old, raw = span(events, slot), events.view(_BYTES)
    if old.start == old.stop and not len(own):
        return events
    return np.concatenate([raw[: old.start], own.view(_BYTES), raw[old.stop :]]).view(EVENT)


def split(
    rows: Any, events: NDArray[np.void], now_ns: int
) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Those of the merged events that can be judged now, and those that must wait."""
    ready = np.zeros(len(events), np.bool_)
    _mark_ready(rows, events, now_ns, ready)
    raw = events.view(_BYTES)
    return raw.compress(ready).view(EVENT), raw.compress(~ready).view(EVENT)


@kernel
def _mark_ready(rows: Any, events: Any, now_ns: int, ready: Any) -> None:
    first = 0
    while first < len(events):
        row, stop, overdue = rows[events[first]["slot"]], first, NEVER
        heard_ns, seconds = row["heard_ns"], row["second"]
        if heard_ns[0] == NEVER:  # any signal may be about to send its first frame
            for channel in range(len(heard_ns)):
                heard_ns[channel] = now_ns - _STOPPED_NS + WAIT_S * SECOND
        while stop < len(events) and events[stop]["slot"] == events[first]["slot"]:
            event = events[stop]
            if event["second"] > seconds[event["channel"]]:
                seconds[event["channel"]] = event["second"]
                heard_ns[event["channel"]] = event["heard_ns"]
            if event["heard_ns"] <= now_ns - WAIT_S * SECOND:
                overdue = event["second"]
            stop += 1
        complete = FOREVER
        for channel in range(len(heard_ns)):
            if heard_ns[channel] > now_ns - _STOPPED_NS:
                complete = min(complete, seconds[channel])
        horizon = max(complete, overdue, events[stop - 1]["second"] - _MOST_HELD_S)
        for e in range(first, stop):
            ready[e] = events[e]["second"] <= horizon
        first = stop
