"""The part of Nightscout's query language that apps use: `count` and `find[FIELD][$OPERATOR]`."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from vitalward.daemon.nightscout.documents import object_id
from vitalward.errors import InputError
from vitalward.signals.catalogue import GLUCOSE_ABOVE_RANGE_MG_DL, GLUCOSE_BELOW_RANGE_MG_DL
from vitalward.signals.frames import Frame
from vitalward.signals.recordings.events import number
from vitalward.signals.recordings.nightscout import item_time_ns
from vitalward.signals.times import DAY, FOREVER, MILLISECOND, NEVER, format_time
from vitalward.store import nightscout, samples
from vitalward.store.nightscout import Document

ENTRY_SIGNALS = {"sgv": "glucose", "mbg": "glucose_reference"}

# Like Nightscout, a query that names no time covers four days.
_DEFAULT_NS = 4 * DAY
_LONGEST_NS = 31 * DAY
_MOST_FOUND = 10_000
_TIME_FIELDS = "date", "dateString", "sysTime", "created_at", "timestamp"
_FIND = re.compile(r"find\[(\w+)\](?:\[\$(eq|ne|gt|gte|lt|lte|exists)\])?")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}


class Query:
    """A condition that is not understood is refused, since ignoring it would find too much."""

    def __init__(self, pairs: Iterable[tuple[str, str]], count: int | None, now_ns: int) -> None:
        self.count = count or _MOST_FOUND
        self.start_ns, self.end_ns = NEVER, FOREVER
        self._conditions: list[tuple[str, str, str]] = []
        for key, text in pairs:
            if key == "count":
                if not re.fullmatch(r"[0-9]{1,9}", text):
                    raise InputError("count is not a whole number")
                self.count = min(int(text), _MOST_FOUND)
            elif key.startswith("find"):
                if not (match := _FIND.fullmatch(key)):
                    raise InputError("find takes only $eq, $ne, $gt, $gte, $lt, $lte and $exists")
                self._add(match[1], match[2] or "eq", text)
        newest_ns = min(self.end_ns, now_ns)
        reach_ns = _DEFAULT_NS if self.start_ns == NEVER else _LONGEST_NS
        self.start_ns = max(self.start_ns, newest_ns - reach_ns)

    def _add(self, field: str, how: str, text: str) -> None:
        if field not in _TIME_FIELDS or how in ("ne", "exists"):
            self._conditions.append((field, how, text))
            return
        # A + that the app did not escape arrives as a space.
        time_ns = 0 if text == "0" else item_time_ns({"date": re.sub(r"(T.*) ", r"\1+", text)})
        if time_ns is None:
            raise InputError(f"find[{field}] is not a time in ISO 8601 or epoch milliseconds")
        if how in ("gt", "gte", "eq"):
            self.start_ns = max(self.start_ns, time_ns + MILLISECOND * (how == "gt"))
        if how in ("lt", "lte", "eq"):
            self.end_ns = min(self.end_ns, time_ns + MILLISECOND * (how != "lt") - 1)

    def select(self, documents: Iterable[Document]) -> list[Document]:
        found: list[Document] = []
        for document in documents:
            if len(found) == self.count:
                break
            if all(_holds(document.get(field), *rest) for field, *rest in self._conditions):
                found.append(document)
        return found


def _holds(value: object, how: str, text: str) -> bool:
    if how == "exists":
        return (value is not None) == (text != "false")
    wanted = text if isinstance(value, str) else number(text)
    if value is None or wanted is None:
        return how == "ne"
    return _COMPARISONS[how](value, wanted)


def entries(
    connection: Connection, patient: str, kinds: Iterable[str], query: Query, tail: Sequence[Frame]
) -> list[Document]:
    """The patient's readings as entries, newest first, however they came in."""
    rows = []
    for kind in kinds:
        span_ns = query.start_ns, query.end_ns + 1
        for frame in samples.read(connection, patient, ENTRY_SIGNALS[kind], *span_ns, tail):
            known = ~np.isnan(frame.values)
            values = np.nan_to_num(
                frame.values[known],
                neginf=GLUCOSE_BELOW_RANGE_MG_DL,
                posinf=GLUCOSE_ABOVE_RANGE_MG_DL,
            )
            pairs = zip(frame.times_ns[known].tolist(), values.tolist(), strict=True)
            rows += [(time_ns, kind, round(value)) for time_ns, value in pairs]
    return query.select(
        {"_id": object_id([kind, time_ns]), "type": kind, kind: value}
        | {"date": time_ns // MILLISECOND, "dateString": format_time(time_ns)}
        for time_ns, kind, value in sorted(rows, reverse=True)
    )


def treatments(connection: Connection, patient: str, query: Query) -> list[Document]:
    found = nightscout.between(connection, patient, query.start_ns, query.end_ns, _MOST_FOUND)
    return query.select(treatment.document | {"_id": treatment.id} for treatment in found)
