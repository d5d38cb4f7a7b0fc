"""Nightscout's and Tidepool's JSON."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.signals.recordings.samples import NIGHTSCOUT, read, times, values
from vitalward.daemon.nightscout.documents import treatment
from vitalward.errors import InputError
from vitalward.signals.frames import BELOW_RANGE
from vitalward.signals.recordings.nightscout import nightscout_readings
from vitalward.signals.recordings.notes import Notes


@pytest.mark.parametrize(
    "content",
    [NIGHTSCOUT, NIGHTSCOUT * 3, {"result": NIGHTSCOUT}, "\n".join(map(json.dumps, NIGHTSCOUT))],
)
def test_entries_and_treatments_give_their_readings_once(tmp_path, content):
    recording = read(tmp_path, content, encoding="utf-16")
    assert values(recording) == {
        "glucose": [180, 32],
        "glucose_reference": [99],
        "bolus": [0.3, 4],
        "carbs": [35],
    }
    assert times(recording) == ["2024-03-14T08:00:00Z", "2024-03-14T08:10:00Z"]


def test_twelve_is_an_error_code_and_thirteen_a_low():
    notes = Notes()
    items = [{"date": 1710403200000 + i, "sgv": sgv} for i, sgv in enumerate([0, 12, 13, 14, 39])]
    [frame] = nightscout_readings(items, "ann", notes)
    assert (frame.patient, frame.signal, frame.values.tolist()) == ("ann", "glucose", [13, 14, 39])
    assert list(notes) == ["sensor error codes skipped: 2"]


def test_deleted_treatments_and_finger_sticks_without_a_unit_are_skipped():
    stick = {"created_at": "2024-03-14T08:00:00Z", "glucose": 5.5, "glucoseType": "Finger"}
    assert nightscout_readings([stick, stick | {"insulin": 2, "isValid": False}], "ann") == []
    assert nightscout_readings([stick | {"units": "mmol"}], "ann")[0].values.tolist() == [99]


def test_the_basal_rate_is_unknown_once_a_temporary_one_has_run_out():
    items = [
        {"eventType": "Temp Basal", "created_at": f"2024-03-14T{at}Z", "absolute": x, "duration": n}
        for at, x, n in [("08:00", 1.5, 30), ("08:10", 0, 30), ("09:00", 2, 30), ("09:05", 0, 0)]
    ]
    [frame] = nightscout_readings(items, "ann")
    np.testing.assert_array_equal(frame.values, [1.5, 0, np.nan, 2, np.nan])
    assert ((frame.times_ns - frame.start_ns) // 60e9).tolist() == [0, 10, 40, 60, 65]


KEYS = ["sgv", "mbg", "insulin", "carbs", "absolute", "duration", "glucose", "units", "created_at"]
ANYTHING = st.none() | st.floats() | st.integers() | st.text(max_size=5) | st.lists(st.none())
ITEM = {"date": 1710403200000, "eventType": "Temp Basal", "glucoseType": "Finger", "units": "mmol"}


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), ANYTHING).map(ITEM.__or__) | ANYTHING))
def test_any_upload_gives_valid_frames(items):
    for frame in nightscout_readings(items, "ann"):
        assert len(frame.times_ns) == len(frame.values) > 0
        assert (np.diff(frame.times_ns) > 0).all()


def test_tidepool_gives_glucose_insulin_and_carbs(tmp_path):
    out_of_range = [{"code": "bg/out-of-range", "value": "low", "threshold": 40}]
    long_acting = {"simple": {"actingType": "long"}}
    items = [
        {"type": "cbg", "units": "mmol/L", "value": 10.0},
        {"type": "cbg", "units": "mmol/L", "value": 2.16, "annotations": out_of_range},
        {"type": "cbg", "value": 5.0},
        {"type": "smbg", "units": "mg/dL", "value": 99},
        {"type": "bolus", "normal": 1.5, "extended": 2},
        {"type": "insulin", "dose": {"total": 22}, "formulation": long_acting},
        {"type": "basal", "deliveryType": "scheduled", "rate": 0.85, "duration": 60_000},
        {"type": "basal", "deliveryType": "suspend", "duration": 60_000},
        {"type": "wizard", "carbInput": 35},
        {"type": "food", "nutrition": {"carbohydrate": {"net": 15}}},
    ]
    content = [item | {"time": f"2024-03-14T08:0{i}:00.000Z"} for i, item in enumerate(items)]
    assert values(read(tmp_path, content)) == {
        "glucose": [180, BELOW_RANGE],
        "glucose_reference": [99],
        "bolus": [3.5],
        "long_acting": [22],
        "carbs": [35, 15],
        "basal": [0.85, 0],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(NIGHTSCOUT, indent=1)[:70], "line 8: .*cut short"),
        ("[]", "no readings"),
        ('[{"steps": 4}]', "not Nightscout's or Tidepool's"),
        ('{"a":' * 5_000, "nested too deeply"),
    ],
    ids=["cut short", "empty", "unknown", "deep"],
)
def test_bad_json_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def injections(**units):
    return json.dumps([{"units": amount, "insulin": name} for name, amount in units.items()])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"type": "NORMAL", "isBasalInsulin": False}, {"bolus": 24.3}),
        ({"type": "PRIMING"}, {}),
        ({"isBasalInsulin": True}, {"long_acting": 24.3}),
        ({"insulinInjections": injections(Tresiba=24.3)}, {"long_acting": 24.3}),
        (
            {"insulinInjections": injections(Lantus=20, Novorapid=4.3)},
            {"bolus": 4.3, "long_acting": 20},
        ),
        ({"insulinInjections": "[]"}, {"bolus": 24.3}),
        ({"insulinInjections": "[{"}, {"bolus": 24.3}),
        (
            {"insulin": 0, "eventType": "Temp Basal", "absolute": None, "rate": 2, "duration": 5},
            {"basal": 2},
        ),
    ],
)
def test_only_rapid_insulin_that_was_given_is_a_bolus(fields, expected):
    item = {"created_at": "2024-03-14T08:00:00Z", "insulin": 24.3} | fields
    for form in (item, treatment(item, 0).document):
        assert {f.signal: f.values[0] for f in nightscout_readings([form], "p")} == expected
