"""Nightscout's JSON documents: what identifies one, and what is kept of it."""

import hashlib
import re

import msgspec

from vitalward.signals.recordings.nightscout import item_time_ns, time_keys
from vitalward.signals.times import format_time
from vitalward.store.nightscout import Document, Treatment

# A page of 1,000 entries is about 0.4 MB. Decoding this much holds up alerts for about 30 ms.
MOST_BYTES = 4 * 2**20

# What doses are read from, and what apps find their own treatments by. Notes are not kept.
_KEPT = (
    *("eventType", "insulin", "carbs", "glucose", "glucoseType", "units", "absolute", "rate"),
    *("duration", "isValid", "enteredBy", "identifier", "syncIdentifier", "uuid", "id"),
    *("type", "isBasalInsulin", "insulinInjections"),
)
_LONGEST_TEXT = 200
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")


def decode(body: bytes) -> list[Document]:
    """The documents in a list, or one alone. Anything else raises ValueError."""
    try:
        found = msgspec.json.decode(body, type=list[Document] | Document)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise ValueError("the body is not a JSON object or a list of objects") from None
    documents: list[Document] = found if isinstance(found, list) else [found]
    return documents


def object_id(name: object) -> str:
    """24 hexadecimal digits, as apps expect of an `_id`. The same name gives the same id."""
    if isinstance(name, str) and _OBJECT_ID.fullmatch(name):
        return name.lower()
    return hashlib.sha256(msgspec.json.encode(name)).hexdigest()[:24]


def identify(document: Document, time_ns: int | None) -> str:
    """The id under which a later upload repeats or edits this one."""
    for key in ("_id", "identifier", "uuid"):
        if document.get(key):
            return object_id(document[key])
    kind = document.get("eventType", document.get("type"))
    if name := document.get("syncIdentifier"):
        return object_id([kind, name])
    # An `id` may name a whole meal that is entered in parts.
    return object_id([kind, time_ns, document.get("id") or [*map(document.get, _KEPT)]])


def treatment(document: Document, now_ns: int, source: str | None = None) -> Treatment | None:
    """None if its time cannot be read. One with no time at all happens now, as in Nightscout.

    `source` marks it as a followed site's.
    """
    is_timed = any(document.get(key) is not None for key in time_keys(document))
    time_ns = item_time_ns(document) if is_timed else now_ns
    if time_ns is None:
        return None
    kept = {
        key: value[:_LONGEST_TEXT] if isinstance(value, str) else value
        for key in _KEPT
        if isinstance(value := document.get(key), str | int | float)
    }
    kept["created_at"] = format_time(time_ns)
    if source:
        kept["source"] = source
    return Treatment(identify(document, time_ns), time_ns, kept)
