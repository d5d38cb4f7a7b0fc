from itertools import pairwise

import numpy as np
import pytest

from tests.models.forecast.people import (
    assert_same,
    at_minutes,
    between,
    forecasts,
    person,
    stage,
    where,
)
from vitalward.assurance.training.examples import outcomes, series_of
from vitalward.models.forecast import Forecasts, GlucoseForecasts, Reason, load_model
from vitalward.models.forecast.layout import ASSURED
from vitalward.signals.batches import Series
from vitalward.signals.times import DAY, HOUR


def rmse(errors):
    return np.sqrt(np.nanmean(errors**2))


@pytest.mark.parametrize("interval_min", [1, 5, 15])
@pytest.mark.parametrize("signals", [("glucose", "bolus", "carbs"), ("glucose",)])
def test_any_sensor_beats_the_last_value_with_intervals_that_cover(interval_min, signals):
    given = {name: person(interval_min)[name] for name in signals}
    made, came = forecasts(given), outcomes(given["glucose"])
    later = (made.times_ns > 4 * DAY) & ~np.isnan(came[:, -1])
    for step in (2, ASSURED, 11):
        true, now = came[later, step], given["glucose"].values[later]
        assert rmse(made.predicted[later, step] - true) < 0.9 * rmse(now - true)
        inside = (made.lower[later, step] <= true) & (true <= made.upper[later, step])
        assert 0.87 < inside.mean() < 0.93
    sigmas = (abs(made.predicted - came) / made.spread)[later, ASSURED]
    assert (sigmas < 1).mean() == pytest.approx(0.68, abs=0.08)
    assert (sigmas < 2).mean() == pytest.approx(0.95, abs=0.04)
    assert not made.untrusted.any()


def test_a_patient_s_own_model_does_better_than_a_fresh_one():
    given = person()
    last_days = between(given, 10 * DAY, 12 * DAY)
    came = outcomes(last_days["glucose"])
    taught = forecasts(given).predicted[-len(came) :]
    assert rmse(taught - came) < 0.95 * rmse(forecasts(last_days).predicted - came)


def test_a_noisier_sensor_is_untrusted_and_gets_wider_intervals_until_it_is_replaced():
    given = person()
    _, times_ns, values = given["glucose"]
    noisy = times_ns // DAY == 8
    values = values + noisy * np.random.default_rng(0).normal(0, 10, len(values))
    made, clean = forecasts(given | {"glucose": series_of(times_ns, values)}), forecasts(given)
    evening = noisy & (times_ns % DAY > 12 * HOUR)
    assert made.untrusted[evening].all()
    assert not made.untrusted[(times_ns < 8 * DAY) | (times_ns > 10 * DAY)].any()
    assert (made.upper - made.lower)[evening].mean() > 1.2 * (clean.upper - clean.lower)[
        evening
    ].mean()
    assert made.assurance[evening].mean() < clean.assurance[evening].mean()


def test_noise_between_readings_a_quarter_of_an_hour_apart_is_untrusted():
    minutes = np.arange(0, 10 * 1440, 15)
    noisy = minutes // 1440 == 7
    noise = np.random.default_rng(0).normal(0, np.where(noisy, 5, 1))
    made = forecasts({"glucose": at_minutes(minutes, 140 + 40 * np.sin(minutes / 50) + noise)})
    assert made.untrusted[noisy][-24:].all()
    assert not made.untrusted[abs(minutes / 1440 - 8) > 1].any()


def test_swings_unlike_any_person_s_are_untrusted_from_the_first_day():
    minutes = np.arange(0, 720, 5)
    assert forecasts({"glucose": at_minutes(minutes, 300 + 250 * np.sin(minutes / 15))}).untrusted[
        -1
    ]


def test_each_reading_without_a_forecast_has_a_reason():
    short, gap = Reason.SHORT_HISTORY, Reason.AFTER_GAP
    readings = [
        *[(0, 100, short), (5, 100, short), (10, 100, short), (15, 100, Reason.NONE)],
        *[(20, np.nan, Reason.MISSING), (25, 100, Reason.NONE)],
        *[(30, -np.inf, Reason.BEYOND_RANGE), (35, 2, Reason.BEYOND_RANGE), (40, 45, Reason.NONE)],
        *[(45, np.inf, Reason.BEYOND_RANGE), (66, 100, gap), (76, 100, gap), (81, 99, Reason.NONE)],
    ]
    minutes, values, reasons = zip(*readings, strict=True)
    made = forecasts({"glucose": at_minutes(minutes, values)})
    assert made.reason.tolist() == list(reasons)
    for figures in made[2:-2]:
        assert ((made.reason != Reason.NONE) == np.isnan(figures).T).all()


def test_nonsense_leaves_the_model_sound():
    random, given = np.random.default_rng(3), person()
    times_ns = random.choice([1, 10**9, 3 * 10**11, 10**12, 2 * 10**12], 3000).cumsum() - 30 * DAY
    awful = [np.nan, np.inf, -np.inf, -5, 0, 1e300, 20, 600, 600, 40, 40, 100]
    taught = stage()
    made = taught.update({name: series_of(times_ns, random.choice(awful, 3000)) for name in given})
    for figures in made[2:-2]:
        assert np.isfinite(figures[made.reason == Reason.NONE]).all()
    errors = (taught.update(given).predicted - outcomes(given["glucose"]))[-288:, ASSURED]
    assert rmse(errors) < 30


def test_batches_neighbours_and_restarts_change_nothing():
    people = [between(person(1), 0, 2 * DAY), between(person(5, seed=2, days=2), 0, 2 * DAY)]
    cuts_ns = np.sort([0, *np.random.default_rng(4).integers(0, 2 * DAY, 60), 2 * DAY])
    ward, parts = stage(2), []
    for start_ns, end_ns in pairwise(cuts_ns):
        pieces = [between(given, start_ns, end_ns) for given in people]
        batch = {}
        for name in pieces[0]:
            own = [
                piece[name]._replace(slots=piece[name].slots + k) for k, piece in enumerate(pieces)
            ]
            batch[name] = Series(*map(np.concatenate, zip(*own, strict=True)))
        # Doses come first, and so ahead of earlier readings.
        ward.update({name: batch[name] for name in ("bolus", "carbs")})
        parts.append(ward.update({"glucose": batch["glucose"]}))
        saved, ward = [ward.save(0), ward.save(1)], stage(2)
        assert all(ward.load(slot, state) for slot, state in enumerate(saved))
    joined = Forecasts(*map(np.concatenate, zip(*parts, strict=True)))
    for slot, given in enumerate(people):
        assert_same(Forecasts(*(a[joined.slots == slot] for a in joined)), forecasts(given))


def test_a_forecast_uses_nothing_later_than_its_reading():
    given = person()
    cut_ns = given["bolus"].times_ns[10]
    early = between(given, 0, cut_ns) | {"glucose": between(given, 0, cut_ns + 1)["glucose"]}
    count = len(early["glucose"].slots)
    assert_same(forecasts(early), Forecasts(*(a[:count] for a in forecasts(given))))


def test_a_profile_carries_what_was_learned_and_reenrolling_forgets_it():
    given, taught, fresh = person(), stage(), stage()
    assert taught.export_profile(0) is None
    taught.update(between(given, 0, 10 * DAY))
    assert fresh.import_profile(0, profile := taught.export_profile(0))
    assert fresh.export_profile(0) == profile
    rest = between(given, 10 * DAY, 12 * DAY)
    kept = taught.update(rest).predicted[288:]
    assert rmse(fresh.update(rest).predicted[288:] - kept) < 1
    assert rmse(forecasts(rest).predicted[288:] - kept) > 3
    taught.reenrol(0)
    assert taught.export_profile(0) is None


def test_a_damaged_profile_or_one_of_other_weights_is_refused():
    taught, fresh = stage(), stage()
    taught.update({"glucose": where(person()["glucose"], slice(100))})
    profile, blank = taught.export_profile(0), fresh.save(0)
    for bad in (b"", profile[:-1], profile[:99] + bytes([profile[99] ^ 1]) + profile[100:]):
        assert not fresh.import_profile(0, bad)
    assert fresh.save(0) == blank
    other = load_model()._replace(weights=load_model().weights.copy())
    other.tensors()["forecast.first_bias"][0] += 1
    retrained = GlucoseForecasts(other)
    retrained.grow(1)
    assert not retrained.import_profile(0, profile)
    assert not retrained.load(0, taught.save(0))


def test_a_long_fall_that_no_dose_explains_is_untrusted():
    minutes = np.arange(0, 3 * 1440, 5)
    values = np.interp(minutes, minutes[[-25, -1]], [300, 60]) + 3 * np.sin(minutes / 40)
    made = forecasts({"glucose": at_minutes(minutes, values)})
    assert made.untrusted[-1]
    assert not made.untrusted[:-25].any()
