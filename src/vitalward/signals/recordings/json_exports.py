"""JSON exports: a list of objects, one object a line, or an object that wraps such lists."""

import json
import re
from collections.abc import Iterator

from vitalward.errors import InputError
from vitalward.signals.recordings.events import Events, Item
from vitalward.signals.recordings.nightscout import add_nightscout
from vitalward.signals.recordings.options import ReadOptions
from vitalward.signals.recordings.recording import Contents
from vitalward.signals.recordings.text import Text
from vitalward.signals.recordings.tidepool import add_tidepool

_VISIBLE = re.compile(r"\S")
_WRAPPERS = ("result", "entries", "treatments", "data")


def is_json(text: Text) -> bool:
    return bool(re.match(r'\s*(\[\s*([]{]|$)|\{\s*(["}]|$))', "".join(text.lines)))


def read_json(text: Text, options: ReadOptions) -> Contents:
    text.check_size()
    with text.open() as file:
        items = list(_items(file.read()))
    contents = Contents("JSON")
    events = Events(contents.notes, options.zone)
    if any({"sgv", "mbg", "eventType", "created_at"} & item.keys() for item in items):
        contents.format = "Nightscout"
        add_nightscout(items, events)
    elif any({"type", "time"} <= item.keys() for item in items):
        contents.format = "Tidepool"
        add_tidepool(items, events)
    elif items:
        raise InputError("it is JSON, but not Nightscout's or Tidepool's: save it as a table")
    contents.readings = events.samples()
    return contents


def _items(document: str) -> Iterator[Item]:
    decoder, end = json.JSONDecoder(), 0
    while start := _VISIBLE.search(document, end):
        try:
            value, end = decoder.raw_decode(document, start.start())
        except json.JSONDecodeError as error:
            raise InputError(
                f"line {error.lineno}: the JSON is damaged or cut short: export it again"
            ) from None
        except (RecursionError, ValueError):
            raise InputError("the JSON is nested too deeply, or has too long a number") from None
        if isinstance(value, dict):
            lists = [value[key] for key in _WRAPPERS if isinstance(value.get(key), list)]
            value = [item for items in lists for item in items] if lists else [value]
        if isinstance(value, list):
            yield from (item for item in value if isinstance(item, dict))
