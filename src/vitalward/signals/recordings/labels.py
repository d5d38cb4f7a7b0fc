"""Which signal a channel or column holds, judged by its label."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from vitalward.signals.catalogue import MAX_ECG_LEADS
from vitalward.signals.recordings.options import ReadOptions, listed

_LEAD = r"(ml|d)?(i|ii|iii)|av[rlf]|v\d?r?|v[xyz]|mcl\d?|mv\d|cm\d|cc\d|cs\d|ml\d"
_LEAD_II = re.compile(r"((ecg|ekg) ?)?(lead )?(ml|d)?ii")
_NOT_ECG = r"(?!.*\b(hr|rate|rr|quality|resp|peaks?|time|timestamp)\b)"
_PATTERNS = {
    "ecg": rf"{_NOT_ECG}(.* )?(ecg|ekg)(\d*|{_LEAD})( .*)?|(lead )?({_LEAD})",
    "ppg": rf"{_NOT_ECG}(.* )?(ppg|pleth|plethysmogram|bvp)\d*( .*)?",
    "abp": r"abp|art|art1|arterial( blood)? pressure",
    "spo2": r"s[pa]o2|osat|oxygen saturation",
    "motion": r"(.* )?(acc|accel|acceleration|accelerometer) ?[xyz]",
    "glucose": r"(sensor )?glucose( value| level)?|cgm|sgv",
    "carbs": r"carbs|carbohydrates",
}
_ACCELERATION_UNITS = ("ms^-2", "m/s^2", "m/s2")

# Units as headers spell them, after `plain` and without spaces.
_UNITS = {
    "mgdl": "mg/dL",
    "mmoll": "mmol/L",
    "mmol": "mmol/L",
    "uperh": "U/h",
    "uh": "U/h",
    "uhr": "U/h",
    "u": "U",
    "units": "U",
    "grams": "g",
    "g": "g",
    "mg": "mg",
    "ms2": "m/s2",
    "mv": "mV",
    "uv": "uV",
    "μv": "uV",
    "v": "V",
    "mmhg": "mmHg",
    "kpa": "kPa",
    "percent": "%",
    **{unit: unit for unit in ("ns", "us", "ms", "s", "min", "h")},
    "sec": "s",
    "seconds": "s",
    "minutes": "min",
}
_ENDS_IN_UNIT = re.compile(rf"(.+?) ({'|'.join(' ?'.join(unit) for unit in _UNITS)})")


class Label(NamedTuple):
    """`text` is as the file writes it, and `name` is its plain words without the unit."""

    text: str
    name: str
    unit: str


def plain(text: str) -> str:
    """Lower-case words with single spaces between them."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def shown(text: str) -> str:
    """A label that is safe to print."""
    return "".join(c if c.isprintable() else " " for c in text.strip()[:60])


def channel_label(text: str, unit: str) -> Label:
    return Label(shown(text), plain(text), shown(unit))


def column_label(header: str) -> Label:
    """A header such as `ECG (uV)` or `glucose_mg_dl`, split into its name and its unit."""
    name = plain(header[:200])
    match = _ENDS_IN_UNIT.fullmatch(name)
    # A bare V after a word is the chest lead. Volts are written in brackets.
    if match and (match[2] != "v" or header.rstrip().endswith((")", "]"))):
        return Label(shown(header), match[1], _UNITS[match[2].replace(" ", "")])
    return Label(shown(header), name, "")


def find(wanted: str, labels: Sequence[Label]) -> list[int]:
    """The places of the labels that the user means, by text or else by number."""
    key = plain(wanted)
    places = [i for i, label in enumerate(labels) if key and key in (plain(label.text), label.name)]
    if not places and wanted.isdecimal() and 0 < int(wanted[:9]) <= len(labels):
        return [int(wanted) - 1]
    return places


def named_by_user(labels: Sequence[Label], options: ReadOptions) -> dict[str, list[int]]:
    chosen = {}
    for signal, wanted in options.channels.items():
        if places := [place for text in listed(wanted) for place in find(text, labels)]:
            chosen[signal] = places[: 3 if signal == "motion" else 1]
    return chosen


def choose(labels: Sequence[Label], options: ReadOptions) -> dict[str, list[int]]:
    """The place of each signal among the labels. Only `motion` may have several: its axes."""
    chosen = named_by_user(labels, options)
    taken = {place for places in chosen.values() for place in places}
    names = {plain(name): name for name in options.measured}
    candidates: dict[str, list[int]] = {}
    for place, label in enumerate(labels):
        if place not in taken and (signal := names.get(label.name) or _recognised(label)):
            candidates.setdefault(signal, []).append(place)
    leads = sorted(candidates.pop("ecg", []), key=lambda i: not _LEAD_II.fullmatch(labels[i].name))
    for signal, places in candidates.items():
        chosen.setdefault(signal, places[: 3 if signal == "motion" else 1])
    lead_names = ["ecg", *(f"ecg_{lead}" for lead in range(2, MAX_ECG_LEADS + 1))]
    free = [name for name in lead_names if name not in chosen]
    chosen |= {name: [place] for name, place in zip(free, leads, strict=False)}
    if "ecg" not in chosen and "ecg" not in options.channels:
        for name in [name for name in lead_names if name in chosen.keys() - options.channels][:1]:
            chosen["ecg"] = chosen.pop(name)
    return chosen


def _recognised(label: Label) -> str | None:
    if label.unit in _ACCELERATION_UNITS:
        return "motion"
    return next((s for s, pattern in _PATTERNS.items() if re.fullmatch(pattern, label.name)), None)
