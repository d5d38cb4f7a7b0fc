"""Topics and payloads as devices send them. docs/wire-format.md describes them byte for byte."""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from vitalward.errors import InputError
from vitalward.signals.catalogue import BUILT_IN, PATIENT_ID, Catalogue
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Frame, Readings, Waveform
from vitalward.signals.times import DAY, MILLISECOND, SECOND, to_ns
from vitalward.signals.units import convert, unit_size

IN_TOPICS = "vitalward/in/"
OUT_TOPICS = "vitalward/out/"
ALERT_TOPICS = "vitalward/alerts/"
# A sensor pairs on IN_TOPICS + PATIENT/DEVICE/ and this.
PAIRING = "pairing"

MAX_TOPIC_LENGTH = 256
MAX_PAYLOAD_BYTES = 256 * 1024
MAX_SAMPLES = 65_536
MAX_FRAME_S = 3_600
MIN_RATE_HZ = 1.0
MAX_RATE_HZ = 10_000.0

Encoding = Literal["json", "msgpack"]
Reason = Literal[
    "login",
    "unauthorised",
    "oversized",
    "malformed",
    "topic",
    "signal",
    "encoding",
    "time",
    "unit",
    "value",
    "capacity",
]

# A clock that was never set counts from 1970 and is merely wrong. But a count that would fall in
# 2001-2286 as seconds is taken for that mistake.
_SECONDS_FROM, _SECONDS_UNTIL = 10**9, 10**10
_LATEST_NS = 140 * 365 * DAY  # late in 2109, which leaves years before times.FOREVER

# Only the impossible is refused, because refusing an extreme reading would hide an alarm.
_LARGEST = 1e12
_POSSIBLE = {
    "glucose": (0.0, 5_000.0),
    "glucose_reference": (0.0, 5_000.0),
    "spo2": (0.0, 100.0),
    **dict.fromkeys(("bolus", "long_acting", "basal", "carbs"), (0.0, 10_000.0)),
}
_GLUCOSE_UNIT = "mg/dL"
_OUT_OF_RANGE = {"low": BELOW_RANGE, "high": ABOVE_RANGE}
_INT16 = np.dtype("<i2")

# JSON takes up to 25 bytes a sample, so this many always fit in a payload.
_SAMPLES_THAT_FIT = 10_000


class Refusal(InputError):
    """Why a message is not taken. `reason` labels a metric; `detail` is for the device alone."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class _Payload(msgspec.Struct, gc=False, omit_defaults=True):
    time: int | float | str
    value: float | str | UnsetType | None = UNSET
    rate_hz: float | None = None
    unit: str | None = None
    gain: float | None = None
    samples: bytes | list[float | None] | None = None


class _JsonPayload(_Payload, gc=False):
    """JSON has no bytes: msgspec would read a string as base64."""

    samples: list[float | None] | None = None


_DECODERS = {
    "json": msgspec.json.Decoder(_JsonPayload).decode,
    "msgpack": msgspec.msgpack.Decoder(_Payload).decode,
}
_ENCODERS = {"json": msgspec.json.encode, "msgpack": msgspec.msgpack.encode}


@lru_cache(maxsize=32_768)
def parse_topic(topic: str) -> tuple[str, str, str]:
    """The patient, signal and encoding that a topic names."""
    levels = topic.split("/")
    if len(topic) > MAX_TOPIC_LENGTH or len(levels) != 5 or not topic.startswith(IN_TOPICS):
        raise Refusal("topic", f"publish to {IN_TOPICS}PATIENT/SIGNAL/ENCODING")
    if not PATIENT_ID.fullmatch(levels[2]):
        raise Refusal(
            "topic", "a patient's id is a letter or digit, then up to 63 of those or of . _ -"
        )
    return levels[2], levels[3], levels[4]


def oversized() -> Refusal:
    return Refusal("oversized", f"the payload is over {MAX_PAYLOAD_BYTES} bytes: send less at once")


def decode(topic: str, payload: bytes, catalogue: Catalogue = BUILT_IN) -> Frame:
    """The frame in a message, in its signal's own unit. Raises Refusal and nothing else."""
    patient, name, encoding = parse_topic(topic)
    signal = catalogue.get(name)
    if signal is None:
        mend = (
            f"write {name.lower()}" if name.lower() in catalogue else "declare it in the settings"
        )
        raise Refusal("signal", f"{name!r} is not a known signal: {mend}")
    if signal.form == "derived":
        raise Refusal("signal", f"{name} is derived by the daemon: send the signal it comes from")
    fields = _parse(payload, encoding)
    time_ns = _time_ns(fields.time)
    if signal.form == "waveform":
        return _waveform(patient, name, time_ns, fields, signal.unit)
    value = _reading(name, fields, signal.unit)
    return Readings(patient, name, np.array([time_ns], np.int64), np.array([value]))


def _parse(payload: bytes, encoding: str) -> _Payload:
    decoder = _DECODERS.get(encoding)
    if decoder is None:
        raise Refusal("encoding", f"{encoding!r} is not json, msgpack, packed or sealed")
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise oversized()
    try:
        return decoder(payload.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal("malformed", f"not a frame in {encoding}: {str(error)[:200]}") from None


def _time_ns(time: int | float | str) -> int:
    if isinstance(time, str):
        try:
            moment = datetime.fromisoformat(time)
        except ValueError:
            raise Refusal(
                "time", f"{time[:40]!r} is not a time: write one like 2027-01-02T10:00:00Z"
            ) from None
        if moment.tzinfo is None:
            raise Refusal("time", f"{time[:40]!r} has no offset: end it with Z, or like +01:00")
        time_ns = to_ns(moment)
    elif _SECONDS_FROM <= time < _SECONDS_UNTIL:
        raise Refusal("time", f"{time} looks like seconds: send milliseconds since 1970")
    elif isinstance(time, int):
        time_ns = time * MILLISECOND
    else:
        time_ns = round(time * 1_000) * 1_000 if 0 <= time < _LATEST_NS else -1
    if not 0 <= time_ns < _LATEST_NS:
        raise Refusal(
            "time", f"{time!s:.40} is outside 1970-2109: send ISO 8601 or milliseconds since 1970"
        )
    return time_ns


def _unit_size(fields: _Payload, unit: str) -> float:
    if not fields.unit:
        if unit == _GLUCOSE_UNIT:
            raise Refusal("unit", 'a unit is needed: add "unit", as "mg/dL" or "mmol/L"')
        return 1.0
    try:
        return unit_size(fields.unit, unit)
    except InputError as error:
        raise Refusal("unit", str(error)) from None


def _reading(name: str, fields: _Payload, unit: str) -> float:
    value = fields.value
    if value is UNSET or fields.samples is not None or fields.gain is not None:
        raise Refusal("malformed", f'{name} is a reading: send "value", and no samples or gain')
    if value is None:
        return math.nan
    if isinstance(value, str):
        if unit == _GLUCOSE_UNIT and value.lower() in _OUT_OF_RANGE:
            return _OUT_OF_RANGE[value.lower()]
        raise Refusal(
            "value", f'{value[:40]!r} is text: send a number, null, or for glucose "Low" or "High"'
        )
    if _unit_size(fields, unit) != 1:
        value = float(convert(value, fields.unit or unit, unit))
    least, most = _POSSIBLE.get(name, (-_LARGEST, _LARGEST))
    if not least <= value <= most:
        raise Refusal(
            "value", f"{name} of {value:g} is outside {least:g} to {most:g} {unit}".rstrip()
        )
    return value


def check_waveform(start_ns: int, rate_hz: float, count: int, gain: float) -> None:
    """Raises Refusal past the limits of a frame, in whichever encoding it came."""
    if not 0 <= start_ns < _LATEST_NS:
        raise Refusal("time", "the first sample's time is outside 1970-2109")
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise Refusal("value", f"rate_hz {rate_hz:g} is outside {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g}")
    if count > MAX_SAMPLES or count > MAX_FRAME_S * rate_hz:
        raise Refusal("oversized", f"a frame holds up to {MAX_SAMPLES} samples and {MAX_FRAME_S} s")
    if not 1 / _LARGEST <= abs(gain) <= _LARGEST:
        raise Refusal("value", f"gain {gain:g} cannot be right: a value is sample × gain")


def _waveform(patient: str, name: str, start_ns: int, fields: _Payload, unit: str) -> Waveform:
    samples, rate_hz, gain = fields.samples, fields.rate_hz, fields.gain
    if not samples or rate_hz is None or fields.value is not UNSET:
        raise Refusal(
            "malformed", f'{name} is a waveform: send "rate_hz" and some "samples", and no value'
        )
    count = len(samples) // 2 if isinstance(samples, bytes) else len(samples)
    scale = _unit_size(fields, unit) * (1.0 if gain is None else gain)
    check_waveform(start_ns, rate_hz, count, scale)
    if isinstance(samples, bytes):
        if len(samples) % 2:
            raise Refusal("malformed", "samples has an odd number of bytes: send int16 values")
        if gain is None and unit:
            raise Refusal("malformed", 'int16 samples need a "gain": a value is sample × gain')
        return Waveform(patient, name, start_ns, rate_hz, np.frombuffer(samples, _INT16), scale)
    values = np.array(samples, np.float64)
    if (np.abs(values) > _LARGEST / abs(scale)).any():
        raise Refusal("value", f"a sample is beyond ±{_LARGEST:g}: send null for a missing one")
    values *= scale
    return Waveform(patient, name, start_ns, rate_hz, values)


def split(frame: Frame) -> Iterator[Frame]:
    """The frame in pieces that each fit one message."""
    if isinstance(frame, Readings):
        count, step = len(frame.values), 1
    else:
        count, step = len(frame.samples), min(_SAMPLES_THAT_FIT, int(MAX_FRAME_S * frame.rate_hz))
    return (frame.cut(first, first + step) for first in range(0, count, step))


def encode(frame: Frame, encoding: Encoding = "msgpack") -> tuple[str, bytes]:
    """The topic and payload of a frame that fits one message (see `split`).

    Values are kept exactly, and times to the microsecond.
    """
    signal = BUILT_IN.get(frame.signal)
    fields = _Payload(_wire_time(frame.start_ns), unit=(signal and signal.unit) or None)
    if isinstance(frame, Readings):
        (value,) = map(float, frame.values)
        words = {BELOW_RANGE: "Low", ABOVE_RANGE: "High"}
        fields.value = None if math.isnan(value) else words.get(value, value)
    else:
        fields.rate_hz = float(frame.rate_hz)
        if frame.gain and encoding == "msgpack":
            fields.gain, fields.samples = float(frame.gain), frame.samples.astype(_INT16).tobytes()
        else:
            fields.samples = [x if math.isfinite(x) else None for x in frame.values.tolist()]
    return f"{IN_TOPICS}{frame.patient}/{frame.signal}/{encoding}", _ENCODERS[encoding](fields)


def _wire_time(time_ns: int) -> int | float | str:
    milliseconds, rest_ns = divmod(int(time_ns), MILLISECOND)
    if _SECONDS_FROM <= milliseconds < _SECONDS_UNTIL:
        return datetime.fromtimestamp(time_ns / SECOND, UTC).isoformat()
    return milliseconds + rest_ns / MILLISECOND if rest_ns else milliseconds
