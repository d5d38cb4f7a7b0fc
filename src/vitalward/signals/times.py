"""Times and durations. Inside the product both are int64 nanoseconds; times count from 1970 UTC."""

import re
from datetime import UTC, datetime, timedelta

from vitalward.errors import InputError

MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Before and after every real time, with room left to add or subtract a window without overflow.
NEVER = -(2**62)
FOREVER = 2**62

DURATION_UNITS = {
    "ns": 1,
    "us": 1_000,
    "ms": MILLISECOND,
    "s": SECOND,
    "min": MINUTE,
    "h": HOUR,
    "d": DAY,
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(text: str) -> int:
    """Nanoseconds in a duration such as `120s`, `15 min` or `14d`. A bare number is in seconds."""
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", text)
    if not match or (match[2] or "s") not in DURATION_UNITS:
        raise InputError(f"{text!r} is not a duration: write one like 120s, 15min, 6h or 14d")
    duration_ns = round(float(match[1]) * DURATION_UNITS[match[2] or "s"])
    if duration_ns > 36_500 * DAY:
        raise InputError(f"{text!r} is over 100 years: write a shorter duration")
    return duration_ns


def format_duration(duration_ns: int) -> str:
    """A duration for people to read, such as `4.2 s` or `15 min`."""
    for unit, least in (("d", 2 * DAY), ("h", 2 * HOUR), ("min", 2 * MINUTE)):
        if duration_ns >= least:
            return f"{round(duration_ns / DURATION_UNITS[unit], 1):g} {unit}"
    return f"{round(duration_ns / SECOND, 1):g} s"


def to_ns(moment: datetime) -> int:
    """The time of a datetime that has a time zone."""
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1_000


def parse_time(text: str) -> int:
    """The time in ISO 8601 text, which is in UTC unless it has an offset."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a time: write one like 2027-01-02T10:00Z") from None
    return min(max(to_ns(moment.replace(tzinfo=moment.tzinfo or UTC)), NEVER), FOREVER)


def format_time(time_ns: int) -> str:
    """ISO 8601 in UTC. It is rounded up to the millisecond, so that it is never too early."""
    milliseconds = -(-int(time_ns) // MILLISECOND)
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    precision = "milliseconds" if milliseconds % 1_000 else "seconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
