"""Nightscout's entries and treatments, from a file, an upload or a poll."""

import re
from collections.abc import Iterable

import msgspec

from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Readings
from vitalward.signals.recordings.events import Events, Item, number
from vitalward.signals.recordings.notes import Notes
from vitalward.signals.recordings.readings import GLUCOSE_CODE_MG_DL, in_order
from vitalward.signals.times import MINUTE

# The long and intermediate insulins among xDrip+'s profiles.
_SLOW_INSULIN = re.compile(r"(?i)insulatard|toujeo|levemir|lantus|basaglar|tresiba")


class _Injection(msgspec.Struct):
    insulin: str
    units: float


def nightscout_readings(
    items: Iterable[object], patient: str, notes: Notes | None = None
) -> list[Readings]:
    """One frame a signal from parsed entries and treatments, in any mix and order.

    It never raises for an item: what it skips is counted in `notes`.
    """
    events = Events(notes or Notes())
    add_nightscout(items, events)
    return [
        Readings(patient, name, *in_order(name, BUILT_IN[name], samples, events.notes))
        for name, samples in events.samples().items()
    ]


def item_time_ns(item: Item) -> int | None:
    return Events(Notes()).time_ns(item, *time_keys(item))


def add_nightscout(items: Iterable[object], events: Events) -> None:
    for item in items:
        if not isinstance(item, dict):
            events.notes.count("items skipped because they are not objects", 1)
        elif (time_ns := events.time_ns(item, *time_keys(item))) is None:
            events.notes.count("items skipped because the time cannot be read", 1)
        elif item.get("isValid") is False:
            events.notes.count("deleted items skipped", 1)
        elif (sgv := number(item.get("sgv"))) is not None and sgv <= GLUCOSE_CODE_MG_DL:
            events.notes.count("sensor error codes skipped", 1)
        elif not _add(item, time_ns, events):
            events.notes.count("items skipped because they hold no reading or dose", 1)


def time_keys(item: Item) -> tuple[str, ...]:
    """Where an item's time may be, best first."""
    entry, treatment = ("date", "dateString", "sysTime"), ("created_at", "timestamp", "mills")
    return (*entry, *treatment) if "sgv" in item or "mbg" in item else (*treatment, *entry)


def _insulin_u(item: Item) -> tuple[float, float]:
    """The rapid and the slow part of `insulin`, which apps use for both and for priming a pump."""
    total_u = number(item.get("insulin")) or 0
    if item.get("type") == "PRIMING":  # AndroidAPS
        return 0, 0
    if item.get("isBasalInsulin") is True:  # AndroidAPS and Juggluco
        return 0, total_u
    if not isinstance(text := item.get("insulinInjections"), str):  # xDrip+
        return total_u, 0
    try:
        parts = msgspec.json.decode(text, type=list[_Injection])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return total_u, 0
    slow_u = sum(part.units for part in parts if _SLOW_INSULIN.search(part.insulin))
    slow_u = max(min(slow_u, total_u), 0)
    return round(total_u - slow_u, 3) if slow_u else total_u, slow_u


def _add(item: Item, time_ns: int, events: Events) -> bool:
    # Uploaders put insulin and carbs under many event types, so the type is not consulted.
    rapid_u, slow_u = _insulin_u(item)
    added = [
        events.add("glucose", time_ns, number(item.get("sgv"))),
        events.add("glucose_reference", time_ns, number(item.get("mbg"))),
        events.add("bolus", time_ns, rapid_u),
        events.add("long_acting", time_ns, slow_u),
        events.add("carbs", time_ns, number(item.get("carbs"))),
    ]
    if item.get("glucoseType") in ("Finger", "Meter"):
        value, unit = number(item.get("glucose")), item.get("units")
        added.append(events.add_glucose("glucose_reference", time_ns, value, unit))
    if item.get("eventType") == "Temp Basal":
        rate = number(item.get("rate" if item.get("absolute") is None else "absolute"))
        duration_ns = (number(item.get("duration")) or 0) * MINUTE
        # A duration of 0 cancels the temporary rate, whatever rate it gives.
        added.append(events.add_basal(time_ns, rate if duration_ns else None, duration_ns))
    return any(added)
