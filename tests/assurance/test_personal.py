import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from typer.testing import CliRunner

from tests.simulator.streams import START_NS
from vitalward import read_recording
from vitalward.assurance.data import people
from vitalward.assurance.personal import fitting, mining
from vitalward.assurance.personal.diary import STEPS_A_DAY, make_diary
from vitalward.assurance.personal.habits import Slots, learn_therapy, learn_usage
from vitalward.assurance.personal.tracking import Body, Noise
from vitalward.cli import app
from vitalward.errors import InputError
from vitalward.signals.recordings.readings import Samples
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.diabetes import STEP_NS
from vitalward.simulator.person import Modes, draw_person, load_person, sensitivities
from vitalward.simulator.usage import EXPERT_RULES, IDLE, MEAL

# Far from the fit's starting point in each mode, and steady enough for three weeks to tell.
PERSON = draw_person(np.random.default_rng(3))._replace(modes=Modes(2.2, 0.7, (22, 5), 0.1))


@pytest.fixture(scope="module")
def lived():
    history = people.lived("", PERSON, [3], 21, START_NS)
    steps_ns = history[people.EXERCISE].times_ns
    return history.signals, list(zip(steps_ns, steps_ns + STEP_NS, strict=True))


def test_a_fit_recovers_the_sensitivity_of_each_mode_and_the_hours_of_night(lived):
    diary = make_diary(*lived)
    found = fitting.fit(diary, mine_exercise=False, say=str)
    true = sensitivities(PERSON.physiology, PERSON.modes)
    assert sensitivities(*found.body[:2]) == pytest.approx(true, rel=0.1)
    assert sensitivities(*fitting.average_body(diary)[:2]) != pytest.approx(true, rel=0.2)
    assert found.body.modes.night_hours == pytest.approx(PERSON.modes.night_hours, abs=1)


def test_a_meal_and_exercise_that_were_left_out_of_the_log_are_mined(lived):
    diary = make_diary(*lived).cut(slice(7 * STEPS_A_DAY))
    body = Body(PERSON.physiology, PERSON.modes, Noise(wander=0.1, flow=0.0003))
    meal = int(np.argmax(diary.carbs_g))
    forgetful = replace(diary, carbs_g=diary.carbs_g * (np.arange(len(diary.carbs_g)) != meal))
    assert mining.with_unlogged_meals(body, forgetful).unlogged_g[meal - 4 : meal + 5].sum() > 30
    mined = mining.with_exercise(body, mining.with_unlogged_meals(body, diary)).exercising
    assert (mined & diary.exercising).sum() > 0.4 * max(mined.sum(), diary.exercising.sum())


def test_the_chain_follows_the_patients_own_hours(lived):
    diary = make_diary(*lived)
    slots = Slots(replace(diary, times_ns=diary.times_ns + 8 * HOUR))
    usage = learn_usage(slots, EXPERT_RULES)
    meals = usage.chances()[:, IDLE, MEAL]
    assert sorted(np.argsort(meals)[-3:]) == [3, 15, 20] and meals[12] < 0.1
    assert usage.chances().min() > 0 and usage.meal_g[3] == pytest.approx(75, rel=0.2)
    grams_per_u = learn_therapy(slots, PERSON.physiology).carbs_g_per_u
    assert grams_per_u == pytest.approx(PERSON.therapy.carbs_g_per_u, rel=0.15)


def test_long_acting_insulin_stands_for_a_steady_rate(lived):
    signals = {name: own for name, own in lived[0].items() if name != "basal"}
    signals["long_acting"] = Samples(START_NS + np.arange(21) * DAY, np.full(21, 18.0))
    assert set(make_diary(signals).basal_u_per_h) == {0.75}


@pytest.mark.parametrize(
    ("name", "kept", "message"),
    [
        ("carbs", None, "there is no carbs"),
        ("basal", None, "there is no basal"),
        ("glucose", 500, "overlap for only 1.6 days"),
        ("bolus", 1, "overlap for only"),
        ("carbs", 2, "needs 5 meals"),
    ],
)
def test_too_little_to_fit_is_refused(lived, name, kept, message):
    signals = dict(lived[0])
    whole = signals.pop(name)
    if kept:
        signals[name] = Samples(whole.times_ns[:kept], whole.values[:kept])
    with pytest.raises(InputError, match=message):
        make_diary(signals)


def test_a_real_pump_user_is_fitted_and_then_simulated(data, tmp_path):
    lines = (data / "azt1d" / "subject06.csv").read_text().splitlines()
    (week := tmp_path / "week.csv").write_text("\n".join([lines[0], *lines[-7 * STEPS_A_DAY :]]))
    columns = ("glucose=CGM", "bolus=TotalBolusInsulinDelivered", "carbs=CarbSize", "basal=Basal")
    model, words = tmp_path / "model.json", [f"--column={column}" for column in columns]
    words += ["--unit=glucose=mg/dL", "--format=json", "--favour=meal:meal=0.5", f"-o{model}"]
    fitted = CliRunner().invoke(app, ["assure", "fit", str(week), *words])
    assert fitted.exit_code == 0, fitted.exception
    report = json.loads(fitted.stdout)
    errors = report["error_in_an_hour_mg_dl"]
    assert errors["fitted"] < min(errors["average_adult"], errors["last_reading"])
    assert report["exercise"] == "mined" and "give --exercise" in fitted.stderr
    assert structs.astuple(*load_person(model).usage.rules) == ("meal", "meal", 0.5)

    words = [f"--model={model}", f"--out={tmp_path}", "--signals=glucose,basal", "--duration=3d"]
    assert CliRunner().invoke(app, ["simulate", *words]).exit_code == 0
    simulated = read_recording(tmp_path / "sim-001.csv")
    assert simulated.samples("basal").values.max() == load_person(model).therapy.basal_u_per_h
    assert 100 < np.median(simulated.samples("glucose").values) < 190


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "a.csv"], "would overwrite a recording"),
        (["-o", "nowhere/m.json"], "a folder that exists"),
        (["-o", "m.json", "--favour", "meal:nap"], "as in meal:exercise"),
    ],
)
def test_bad_options_are_refused_before_the_fit(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in str(CliRunner().invoke(app, ["assure", "fit", "a.csv", *words]).exception)
