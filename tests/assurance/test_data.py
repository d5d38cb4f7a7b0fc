import json

import numpy as np
import pytest
from msgspec.structs import replace

from vitalward.assurance.data.datasheet import Datasheet, Intended, Profile, read_datasheet
from vitalward.assurance.data.people import History, digest
from vitalward.assurance.data.requirements import DataSet
from vitalward.errors import InputError
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR, MINUTE

TIMES_NS = np.arange(10 * 288) * 5 * MINUTE
WAVE = 130 + 75 * np.sin(2 * np.pi * TIMES_NS / DAY)
MEALS_NS = np.arange(30) * 8 * HOUR
INTENDED = Intended(["type 1"], ["lispro"], ["arm"], ["f", "m"], ["any"], [20, 60], [50, 90])
PROFILES = {
    name: Profile("Type 1", "lispro", "arm", sex, "any", age, kg, 3, 1)
    for name, sex, age, kg in zip("abcd", "fmfm", (25, 25, 55, 55), (55, 85) * 2, strict=True)
}


def person(name, **changes):
    signals = {
        "glucose": (TIMES_NS, WAVE),
        "carbs": (MEALS_NS, np.resize([20.0, 45, 80], 30)),
        "bolus": (MEALS_NS, np.full(30, 5.0)),
        "basal": (np.arange(241) * HOUR, np.ones(241)),
    }
    return History(name, {signal: Samples(*own) for signal, own in (signals | changes).items()})


def unmet(people=None, intended=INTENDED, profiles=PROFILES):
    people = people or [person(name) for name in "abcd"]
    findings = DataSet(people, Datasheet(1, False, intended, profiles)).findings()
    return {one.id[3:]: one.status for one in findings if one.status != "met"}


def test_a_sound_set_meets_everything_and_its_figures_are_right():
    assert unmet() == {}
    (row,) = DataSet([person("a")], Datasheet(1)).figures()
    assert row == {
        "person": "a",
        "days": 10.0,
        "wear_percent": 100.0,
        "low_percent": pytest.approx(100 * (WAVE < 70).mean(), abs=0.05),
        "high_percent": pytest.approx(100 * (WAVE > 180).mean(), abs=0.05),
        "lows": 10,
        "highs": 10,
        "meals": 30,
        "most_daily_u": 3 * 5 + 24,
    }


def test_what_no_recording_says_is_unknown_without_a_datasheet():
    expected = dict.fromkeys(("R1", "R3", "R4", "R5", "C1", "C2", "C3", "C5"), "unknown")
    assert unmet(intended=Intended(), profiles={}) == expected


@pytest.mark.parametrize(
    ("changes", "violated"),
    [
        ({"glucose": (TIMES_NS[::3], WAVE[::3])}, "R2"),
        ({"carbs": (MEALS_NS, np.full(30, 20.0))}, "C1"),
        ({"glucose": (TIMES_NS, WAVE.clip(71))}, "C4 B1"),
        ({"glucose": (TIMES_NS, np.where(TIMES_NS % DAY < 2 * HOUR, np.nan, WAVE))}, "C5 A2"),
        ({"glucose": (TIMES_NS, WAVE + 60 * (np.arange(len(WAVE)) % 50 == 0))}, "A2"),
        ({"glucose": (TIMES_NS + (TIMES_NS > 5 * DAY) * 5 * DAY, WAVE)}, "A2"),
        ({"glucose_reference": (TIMES_NS[::100] + MINUTE, 1.3 * WAVE[::100])}, "A2"),
        ({"glucose_reference": (TIMES_NS[::100] + MINUTE, 1.1 * WAVE[::100])}, ""),
        ({"bolus": (MEALS_NS, np.full(30, 30.0))}, "A3"),
    ],
)
def test_each_fault_in_the_recordings_violates_its_requirement(changes, violated):
    people = [person(name, **changes) for name in "abcd"]
    assert unmet(people) == dict.fromkeys(violated.split(), "violated")


@pytest.mark.parametrize(
    ("changes", "violated"),
    [
        ({"sensor_site": ["thigh"]}, "R1 C2"),
        ({"insulin": ["aspart"]}, "R3"),
        ({"diabetes": ["type 2"]}, "R4"),
        ({"sex": ["f", "m", "x"]}, "R5"),
        ({"age": [20, 100]}, "C3"),
    ],
)
def test_each_misfit_with_the_intended_people_violates_its_requirement(changes, violated):
    assert unmet(intended=replace(INTENDED, **changes)) == dict.fromkeys(
        violated.split(), "violated"
    )


def test_a_person_with_far_less_data_unbalances_the_set():
    short = person("d", glucose=(TIMES_NS[:576], WAVE[:576]))
    assert unmet([*map(person, "abc"), short]) == {"B1": "violated"}


def test_the_hash_follows_the_samples_and_not_their_order_of_files():
    both = [person("a"), person("b")]
    assert digest(both) == digest(both[::-1])
    assert digest(both) != digest(
        [both[0], person("b", glucose=(TIMES_NS, WAVE + (TIMES_NS == 0)))]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("intended: {age: [60, 20]}", "sheet.yaml:2: age is not a range"),
        ("people: {ana: {age: 3}}", "did you mean anna"),
        ("people: {anna: {weight: 60}}", "weight_kg"),
    ],
)
def test_a_wrong_datasheet_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "sheet.yaml").write_text(f"version: 1\n{text}\n")
    with pytest.raises(InputError, match=message):
        read_datasheet(path, ["anna"])


def test_the_command_reports_on_a_real_export_and_fails_it(vitalward, data):
    path = data / "exports" / "dexcom_clarity_g6.csv"
    found = json.loads(vitalward("assure", "data", path, "--format", "json", status=1).stdout)
    assert not found["sufficient"]
    assert found["people"][0]["days"] == pytest.approx(4_036 / 288, abs=0.1)
    desiderata = {one["desideratum"] for one in found["requirements"]}
    assert desiderata == {"relevance", "completeness", "accuracy", "balance"}
