import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.models.forecast.people import at_minutes, between, person
from vitalward.assurance.training.examples import forecasts_of, low_events, outcomes, series_of
from vitalward.assurance.training.forecaster import train
from vitalward.assurance.training.plain import load_plain, plain_examples, train_plain
from vitalward.assurance.training.simulated import noise_free
from vitalward.cli.commands.assure.train import app
from vitalward.errors import InputError
from vitalward.models.forecast import SHIPPED, load_model
from vitalward.signals.times import DAY, MINUTE, format_time


def test_training_on_a_recording_is_repeatable_and_beats_the_last_value(tmp_path):
    glucose = person()["glucose"]
    rows = (f"{format_time(t)},{v}" for t, v in zip(*glucose[1:], strict=True))
    (table := tmp_path / "own.csv").write_text("\n".join(["time,glucose_mg_dl", *rows]))
    for name in "ab":
        arguments = [str(table), "-o", str(tmp_path / name), "--steps", "200", "--format", "json"]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()

    model, (tested,) = load_model(tmp_path / "a"), json.loads(done.stdout)["held_back"]
    assert model.about["spans_ns"][0][1] < 10 * DAY
    unchanged = (outcomes(glucose)[:, 5] - glucose.values)[glucose.times_ns > 10 * DAY]
    assert tested["rmse_30min"] < 0.9 * np.sqrt(np.nanmean(unchanged**2))
    # There are too few lows here to learn from.
    assert model.weights["low"] == load_model().weights["low"]


def test_the_risk_of_a_low_is_learned_from_enough_lows_and_is_calibrated(tmp_path):
    random, minutes = np.random.default_rng(0), np.arange(0, 30 * 1440, 5)
    turns = np.arange(0, minutes[-1] + 90, 90)
    values = np.interp(minutes, turns, random.uniform(35, 150, len(turns)))
    given = {"glucose": at_minutes(minutes, np.rint(values))}
    train([given], steps=600).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.weights["low"] != load_model().weights["low"]
    made, onsets_ns = forecasts_of(model, given), low_events(given["glucose"])[:, 0]
    ahead_ns = np.append(onsets_ns, 99 * DAY)[np.searchsorted(onsets_ns, made.times_ns)]
    soon, known = ahead_ns - made.times_ns <= 30 * MINUTE, (made.reason == 0) & (values > 70)
    assert made.low_risk[known].mean() == pytest.approx(100 * soon[known].mean(), rel=0.2)
    assert made.low_risk[known & soon].mean() > 10 * made.low_risk[known & ~soon].mean()


@pytest.mark.parametrize("fit", [train, train_plain])
def test_a_short_recording_is_refused(fit):
    with pytest.raises(InputError, match="needs"):
        fit([between(person(), 0, DAY)])


def test_a_flat_slow_recording_still_gives_a_model_that_loads(tmp_path):
    flat = series_of(15 * MINUTE * np.arange(600), np.full(600, 100.0))
    train([{"glucose": flat}], steps=5).save(tmp_path / "model")
    made = forecasts_of(load_model(tmp_path / "model"), between(person(), 0, DAY))
    assert np.isfinite(made.upper[3:]).all()


def test_the_plain_network_learns_noise_free_glucose_and_is_no_forecaster_file(tmp_path):
    train_plain([noise_free(seed, 2) for seed in (0, 1)], steps=1000).save(path := tmp_path / "p")
    inputs, wanted = plain_examples(noise_free(2, 1))
    assert np.std(load_plain(path).predict(inputs) - wanted) < np.std(inputs[:, 11:12] - wanted) / 2
    with pytest.raises(InputError, match="plain glucose network"):
        load_model(path)
    with pytest.raises(InputError, match="glucose forecaster"):
        load_plain(SHIPPED)


@pytest.mark.parametrize(
    ("readings", "events_min"),
    [
        ("..LL....", []),
        ("..LLL...", [[10, 25]]),
        ("LLL..L...LLL", [[0, 30], [45, 60]]),
        ("LL    LL", []),
        ("L  .  L  L  .", [[0, 15], [30, 60]]),
    ],
)
def test_a_consensus_low_takes_fifteen_minutes_to_begin_and_to_end(readings, events_min):
    given = {5 * k: 69 if mark == "L" else 70 for k, mark in enumerate(readings) if mark != " "}
    assert (low_events(at_minutes([*given], [*given.values()])) // MINUTE).tolist() == events_min
