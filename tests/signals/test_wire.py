import json
import math
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vitalward.signals import wire
from vitalward.signals.catalogue import BUILT_IN, Signal
from vitalward.signals.frames import ABOVE_RANGE, BELOW_RANGE, Readings, Waveform
from vitalward.signals.times import MILLISECOND, MINUTE
from vitalward.signals.wire import Refusal, decode, encode, split

TIME_MS = 1_798_884_000_000  # 2027-01-02T10:00:00Z
PAGE = (Path(__file__).parents[2] / "docs/wire-format.md").read_text()
GLUCOSE = {"value": 112, "unit": "mg/dL"}
ECG = {"rate_hz": 250, "samples": [0.5]}
encodings = st.sampled_from(["json", "msgpack"])


def receive(signal, fields, encoding="msgpack", catalogue=BUILT_IN):
    payload = getattr(msgspec, encoding).encode({"time": TIME_MS, **fields})
    return decode(f"vitalward/in/ada/{signal}/{encoding}", payload, catalogue)


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
@pytest.mark.parametrize(
    ("signal", "fields", "values"),
    [
        ("glucose", GLUCOSE | {"battery": [3.7]}, [112]),
        ("glucose", {"value": 10.0, "unit": "mmol/l"}, [180]),
        ("glucose", {"value": "Low"}, [BELOW_RANGE]),
        ("glucose", {"value": "HIGH", "unit": "mmol/L"}, [ABOVE_RANGE]),
        ("glucose", {"value": None}, [math.nan]),
        ("glucose", {"value": 7, "unit": "mg/dL"}, [7]),
        ("glucose_reference", {"value": 2_656, "unit": "mg/dL"}, [2_656]),
        ("spo2", {"value": 0}, [0]),
        ("bolus", {"value": 900}, [900]),
        ("ecg", {"rate_hz": 250, "unit": "uV", "samples": [10, None]}, [0.01, math.nan]),
        ("ecg", {"rate_hz": 250, "gain": 0.5, "samples": [3, -700]}, [1.5, -350]),
        ("ppg", {"rate_hz": 25.6, "unit": "counts", "samples": [2**24]}, [2**24]),
    ],
)
def test_values_arrive_in_the_signals_unit_however_extreme(signal, fields, values, encoding):
    frame = receive(signal, fields, encoding)
    assert (frame.patient, frame.signal, frame.start_ns) == ("ada", signal, TIME_MS * MILLISECOND)
    np.testing.assert_array_equal(frame.values, values)


def test_int16_samples_take_their_gain_and_unit():
    fields = {"rate_hz": 250, "unit": "uV", "gain": -5, "samples": b"\x02\x01\x00\x80"}
    np.testing.assert_allclose(receive("ecg", fields).values, [-1.29, math.nan])


@pytest.mark.parametrize(
    "time",
    ["2027-01-02T10:00:00.250Z", "2027-01-02 11:00:00.25+01:00", TIME_MS + 250, TIME_MS + 250.0],
)
def test_every_way_to_write_a_time_agrees(time):
    assert receive("glucose", GLUCOSE | {"time": time}).start_ns == (TIME_MS + 250) * MILLISECOND


def test_declared_signal_is_taken():
    catalogue = {**BUILT_IN, "skin": Signal("degC", "reading", MINUTE)}
    assert receive("skin", {"value": -3, "unit": "degC"}, catalogue=catalogue).values == [-3]


def test_json_saved_by_a_windows_editor_is_taken():
    payload = '{"time": 5,\r\n "value": 97}\r\n'.encode("utf-8-sig")
    assert decode("vitalward/in/ada/spo2/json", payload).values == [97]


@pytest.mark.parametrize(
    ("signal", "fields", "reason", "hint"),
    [
        ("glucose", {"value": 5.5}, "unit", "mmol/L"),
        ("glucose", {"value": 5.5, "unit": ""}, "unit", "mmol/L"),
        ("glucose", {"value": 5.5, "unit": "mV"}, "unit", "mg/dL or mmol/L"),
        ("glucose", GLUCOSE | {"time": "2027-01-02T10:00:00"}, "time", "no offset"),
        ("glucose", GLUCOSE | {"time": "yesterday"}, "time", "not a time"),
        ("glucose", GLUCOSE | {"time": TIME_MS // 1_000}, "time", "seconds"),
        ("glucose", GLUCOSE | {"time": TIME_MS / 1_000}, "time", "seconds"),
        *[
            ("glucose", GLUCOSE | {"time": time}, "time", "outside")
            for time in (TIME_MS * 1_000, -1, math.nan, math.inf, "0001-01-01T00:00:00+01:00")
        ],
        *[
            ("glucose", GLUCOSE | {"value": value}, "value", "outside")
            for value in (-1, 65_535, math.nan, math.inf)
        ],
        ("glucose", {"value": 1e308, "unit": "mmol/L"}, "value", "outside"),
        ("glucose", GLUCOSE | {"value": "112"}, "value", "text"),
        ("glucose", GLUCOSE | {"value": True}, "malformed", "$.value"),
        ("glucose", ECG, "malformed", "reading"),
        ("spo2", {"value": "Low"}, "value", "text"),
        ("spo2", {"value": 127}, "value", "0 to 100"),
        ("ecg", {"value": 1}, "malformed", "waveform"),
        ("ecg", ECG | {"samples": []}, "malformed", "samples"),
        ("ecg", ECG | {"samples": [math.inf]}, "value", "null"),
        ("ecg", ECG | {"samples": b"123", "gain": 1}, "malformed", "odd"),
        ("ecg", ECG | {"samples": b"12"}, "malformed", "gain"),
        *[("ecg", ECG | {"gain": gain}, "value", "gain") for gain in (0, math.nan, 1e300)],
        *[("ecg", ECG | {"rate_hz": rate}, "value", "rate_hz") for rate in (0, math.nan, 1e6)],
        ("ppg", ECG | {"samples": bytes(2 * 65_537)}, "oversized", "65536"),
        ("ppg", {"rate_hz": 1, "samples": bytes(2 * 3_601)}, "oversized", "3600"),
        ("ppg", ECG | {"note": "x" * wire.MAX_PAYLOAD_BYTES}, "oversized", "262144"),
        ("heart_rate", {"value": 60}, "signal", "derived"),
        ("sugar", GLUCOSE, "signal", "settings"),
    ],
)
def test_refusal_has_a_reason_and_a_hint(signal, fields, reason, hint):
    with pytest.raises(Refusal, match=re.escape(hint)) as caught:
        receive(signal, fields)
    assert caught.value.reason == reason


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        ("vitalward/in/ada/ecg", b"", "topic"),
        ("vitalward/out/ada/ecg/json", b"", "topic"),
        *[
            (f"vitalward/in/{id}/ecg/json", b"", "topic")
            for id in ("", "..", "=1", "a\n", "a" * 65)
        ],
        *[(f"vitalward/in/ada/ecg/{name}", b"", "encoding") for name in ("packed", "sealed")],
        ("vitalward/in/ada/ecg/json", b"", "malformed"),
        ("vitalward/in/ada/ecg/json", b'{"time":"\xff"}', "malformed"),
        ("vitalward/in/ada/ecg/json", b'{"time":1,"rate_hz":1,"samples":"AAAA"}', "malformed"),
        pytest.param(
            "vitalward/in/ada/ecg/json", b'{"x":' + b"[" * 200_000, "malformed", id="deep"
        ),
        pytest.param(
            "vitalward/in/ada/ecg/msgpack", b"\x81\xa1x" + b"\x91" * 200_000, "malformed", id="nest"
        ),
        ("vitalward/in/ada/ecg/msgpack", b"\x81\xa7samples\xdd\xff\xff\xff\xff", "malformed"),
    ],
)
def test_bad_topics_and_bytes_are_refused(topic, payload, reason):
    with pytest.raises(Refusal) as caught:
        decode(topic, payload)
    assert caught.value.reason == reason


anything = st.one_of(
    st.none(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.sampled_from(["mmol/L", "V", "Low", "2027-01-02T10:00:00Z"]),
    st.text(max_size=4),
    st.binary(max_size=4),
    st.lists(st.floats() | st.none(), max_size=3),
)
names = st.sampled_from(["time", "value", "unit", "gain", "rate_hz", "samples"])


@pytest.mark.filterwarnings("error")
@settings(max_examples=400)
@given(st.booleans(), st.dictionaries(names, anything, max_size=2), encodings)
def test_any_fields_give_a_usable_frame_or_a_refusal(is_waveform, changes, encoding):
    signal, fields = ("ecg", ECG) if is_waveform else ("glucose", GLUCOSE)
    try:
        frame = receive(signal, fields | changes, encoding)
    except Refusal as refusal:
        assert len(refusal.detail) < 300
    else:
        assert 0 <= frame.start_ns < frame.end_ns < 2**62
        assert not np.isinf(frame.values).any() or changes.get("value") == "Low"


@given(
    st.integers(0, 4 * 10**15),
    st.lists(st.integers(-32_768, 32_767), min_size=1, max_size=9),
    st.sampled_from([0, 0.005]),
    encodings,
)
def test_waveform_survives_a_round_trip(time_us, samples, gain, encoding):
    frame = Waveform("ada", "ecg", time_us * 1_000, 360.0, np.array(samples, np.int16), 0.005)
    if not gain:
        frame = Waveform("ada", "ecg", frame.start_ns, 360.0, frame.values)
    back = decode(*encode(frame, encoding))
    assert (back.start_ns, back.rate_hz) == (frame.start_ns, 360)
    np.testing.assert_array_equal(back.values, frame.values)


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_long_frames_are_split_into_messages_that_are_taken(encoding):
    times_ns = np.array([0, 2 * 10**15 + 1_000, 3 * 10**15, 4 * 10**15])
    readings = Readings("ada", "glucose", times_ns, np.array([-np.inf, 70.5, np.nan, np.inf]))
    waveform = Waveform("ada", "ppg", 0, 125.0, np.random.default_rng(0).normal(0, 1e-5, 70_000))
    for frame in (readings, waveform):
        back = [decode(*encode(piece, encoding)) for piece in split(frame)]
        np.testing.assert_array_equal(np.concatenate([p.values for p in back]), frame.values)
        np.testing.assert_array_equal(np.concatenate([p.times_ns for p in back]), frame.times_ns)


def test_a_signal_in_capitals_is_refused_with_its_spelling():
    with pytest.raises(wire.Refusal, match="write ecg"):
        decode("vitalward/in/ada/ECG/json", b"{}")


def test_json_examples_on_the_page_are_taken():
    examples = re.findall(r"^\| `(\w+)` \| `(\{.*\})` \|", PAGE, re.M)
    assert len(examples) >= 5
    for signal, payload in examples:
        assert (
            decode(f"vitalward/in/ada/{signal}/json", payload.encode()).start_ns == TIME_MS * 10**6
        )


def test_hex_dump_on_the_page_is_the_frame_it_describes():
    dump = re.search(r"```hex\n(.*?)```", PAGE, re.S)[1]
    payload = bytes.fromhex("".join(line.partition("#")[0] for line in dump.splitlines()))
    frame = decode("vitalward/in/ada/ecg/msgpack", payload)
    assert (frame.start_ns, frame.rate_hz) == (TIME_MS * MILLISECOND, 250)
    np.testing.assert_allclose(frame.values, [0.01, -0.02, math.nan, 1.0])


def test_page_lists_every_reason_and_its_notices_are_json():
    for reason in wire.Reason.__args__:
        assert f"\n| `{reason}` | " in PAGE
    notices = re.findall(r'^\{"type".*', PAGE, re.M)
    assert [json.loads(line)["type"] for line in notices] == ["time", "refusal", "status"]
