"""Tidepool's device data."""

from collections.abc import Iterable

from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE
from vitalward.signals.recordings.events import Events, Item, number
from vitalward.signals.times import MILLISECOND

_GLUCOSE_SIGNALS = {"cbg": "glucose", "smbg": "glucose_reference"}
_OUT_OF_RANGE = {"low": BELOW_RANGE, "high": ABOVE_RANGE}


def add_tidepool(items: Iterable[Item], events: Events) -> None:
    for item in items:
        if (time_ns := events.time_ns(item, "time")) is None:
            events.notes.count("items skipped because the time cannot be read", 1)
        elif _add(item, time_ns, events):
            continue
        elif (kind := str(item.get("type"))) in _GLUCOSE_SIGNALS:
            events.notes.count(f"{_GLUCOSE_SIGNALS[kind]} items skipped for want of a value", 1)
        else:
            events.notes.count("items skipped because they hold no reading or dose", 1)


def _at(item: object, *keys: str) -> object:
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def _add(item: Item, time_ns: int, events: Events) -> bool:
    match item.get("type"):
        case "cbg" | "smbg" as kind:
            signal, marks = _GLUCOSE_SIGNALS[kind], item.get("annotations")
            for mark in marks if isinstance(marks, list) else ():
                if _at(mark, "code") == "bg/out-of-range":
                    return events.add(signal, time_ns, _OUT_OF_RANGE.get(str(_at(mark, "value"))))
            return events.add_glucose(signal, time_ns, number(item.get("value")), item.get("units"))
        case "bolus":
            now, extended = (number(item.get(key)) or 0 for key in ("normal", "extended"))
            events.notes.count("extended boluses counted whole at their start", extended > 0)
            return events.add("bolus", time_ns, now + extended)
        case "insulin":
            slow = _at(item, "formulation", "simple", "actingType") in ("long", "intermediate")
            dose = number(_at(item, "dose", "total"))
            return events.add("long_acting" if slow else "bolus", time_ns, dose)
        case "basal":
            rate = 0 if item.get("deliveryType") == "suspend" else number(item.get("rate"))
            duration_ms = number(item.get("duration")) or 0
            return events.add_basal(time_ns, rate, duration_ms * MILLISECOND)
        case "wizard" if item.get("carbUnits") != "exchanges":
            return events.add("carbs", time_ns, number(item.get("carbInput")))
        case "food":
            grams = number(_at(item, "nutrition", "carbohydrate", "net"))
            return events.add("carbs", time_ns, grams)
    return False
