import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.glucose.wearers import (
    END,
    START,
    accusations,
    during,
    reasons,
    series,
    stage,
    verdicts,
    vet,
    wearer,
)
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import DERIVED
from vitalward.signals.times import DAY, HOUR, MINUTE, NEVER


def eventful():
    """Four days with a step, a freeze, a replay, a gap, a contradicting stick, doses and meals."""
    minutes, values = wearer()
    values += 80 * during(minutes, 600, 780)
    values[during(minutes, 2000, 2150)] = values[399]
    values[during(minutes)] = values[200:236] + values[START // 5 - 1] - values[199]
    values[during(minutes, 5000, 5100)] = np.nan
    doses = minutes[::50]
    return {
        "glucose": (minutes, values),
        "bolus": (doses, np.full(len(doses), 4.0)),
        "carbs": (doses, np.full(len(doses), 40.0)),
        "glucose_reference": (np.array([3300, 3500]), np.array([50, values[702]])),
    }


def feed(vetting, signals, start, end, slot=0, lag=0):
    batch = {}
    for name, (minutes, values) in signals.items():
        new = during(minutes + (name != "glucose") * lag, start, end)
        batch[name] = series(minutes[new], values[new], slot)
    return vetting.update(batch)


def enrolled(**wearing):
    vetting = stage()
    vet(*wearer(**wearing), vetting)
    return vetting


def learned(vetting):
    """The weights, the usual error and the jump limit, by the profile's documented layout."""
    figures = struct.unpack_from("<12d", vetting.export_profile(0), 6)
    return np.array(figures[:4]), figures[8], figures[10]


@given(st.sets(st.integers(1, 5759), max_size=30), st.integers(-300, 14))
def test_cuts_restarts_and_doses_out_of_step_change_nothing(cuts, lag):
    signals, at_once = eventful(), stage()
    whole = feed(at_once, signals, -300, 6000)
    assert len({ruling.evidence["check"] for ruling in accusations(whole)}) == 4
    vetting, saved, parts = stage(3), stage().save(0), []
    edges = [-300, *sorted(cuts), 6000]
    for k in range(len(edges) - 1):
        assert vetting.load(k % 3, saved)
        parts.append(feed(vetting, signals, edges[k], edges[k + 1], k % 3, lag))
        saved = vetting.save(k % 3)
    assert [ruling._replace(slot=0) for part in parts for ruling in part.rulings] == whole.rulings
    for name, score in whole.scores.items():
        pieces = [part.scores[name].values for part in parts if part.scores]
        np.testing.assert_array_equal(np.concatenate(pieces), score.values)
    assert saved == at_once.save(0)


def test_rulings_are_changes_and_none_is_dated_before_the_settled_time():
    signals, vetting, last = eventful(), stage(), None
    assert vetting.settled_ns(0) == NEVER
    for minute in range(0, 5760, 5):
        settled_ns = vetting.settled_ns(0)
        for ruling in feed(vetting, signals, minute, minute + 5).rulings:
            assert settled_ns <= ruling.since_ns <= minute * MINUTE
            assert ruling.reason != last
            last = ruling.reason
        assert vetting.settled_ns(0) >= settled_ns
    assert vetting.settled_ns(0) == minute * MINUTE - 4 * HOUR


@given(st.lists(st.tuples(st.integers(1, 90), st.floats()), min_size=1, max_size=120))
def test_any_numbers_leave_the_model_finite_and_the_promise_kept(readings):
    vetting, minute = stage(enrolment_ns=HOUR), 0
    for wait, value in readings:
        minute += wait // 5 + 1
        settled_ns = vetting.settled_ns(0)
        others = dict.fromkeys(("bolus", "carbs", "glucose_reference"), ([minute], [value]))
        outcome = vet([minute], [value], vetting, **others)
        assert all(ruling.since_ns >= settled_ns for ruling in outcome.rulings)
    profile = vetting.export_profile(0)
    assert profile is None or stage().import_profile(0, profile)


def test_a_ward_in_one_batch_is_judged_patient_by_patient():
    signals = {name: series(*samples) for name, samples in eventful().items()}
    alone = stage().update(signals).rulings
    patients = 8192 // len(alone) + 2  # more rulings than one call of the kernel holds
    ward = {
        name: Series(
            np.repeat(np.arange(patients), len(slots)), *(np.tile(a, patients) for a in rest)
        )
        for name, (slots, *rest) in signals.items()
    }
    expected = [ruling._replace(slot=slot) for slot in range(patients) for ruling in alone]
    assert stage(patients).update(ward).rulings == expected


def test_scores_are_catalogued_and_the_state_is_small():
    vetting = stage()
    assert set(vet(*wearer(), vetting).scores) <= set(DERIVED)
    assert len(vetting.save(0)) <= 16 * 1024
    assert not vetting.load(0, vetting.save(0)[:-1])
    assert vetting.enrolment(0) == (0, "waiting for glucose readings")


def test_enrolment_reports_progress_and_needs_readings_as_well_as_time():
    minutes, values = wearer(days=6)
    vetting = stage()
    vet(minutes[:289], values[:289], vetting)
    assert vetting.enrolment(0).progress == 0.5
    assert vetting.export_profile(0) is None
    absent = stage()
    worn = ~during(minutes, 360, 5 * 1440 + 720)
    vet(minutes[worn], values[worn], absent)
    assert absent.enrolment(0).progress == pytest.approx(0.7, abs=0.02)


def test_a_noisy_enrolment_cannot_be_judged_and_is_tried_again():
    minutes, values = wearer(days=7)
    values += np.random.default_rng(0).integers(-25, 26, len(values)) * (minutes < 2 * 1440)
    outcome = vet(minutes, values)
    assert "too noisy, so enrolment began again" in reasons(outcome)
    assert list(verdicts(outcome, [2 * 1440 + 60, 3 * 1440, 5 * 1440])) == [
        "cannot_judge",
        "enrolling",
        "consistent",
    ]


def test_the_model_learns_what_this_persons_meals_do():
    minutes, values = wearer(days=14)
    meals = (minutes[::72], np.full(56, 60.0))
    rise = np.interp(minutes % 360, [15, 100, 130, 360], [0, 150, 150, 0])
    weights = []
    for size in (0, 1):
        vetting = stage(enrolment_ns=13 * DAY)
        vet(minutes, np.rint(values + size * rise), vetting, carbs=meals)
        weights.append(learned(vetting)[0][2])
    assert weights[1] > weights[0] + 0.03


def test_months_of_growing_noise_move_the_model_only_within_bounds():
    vetting = enrolled()
    weights, error, limit = learned(vetting)
    minutes, values = wearer(days=90, seed=1)
    noise = np.random.default_rng(0).normal(0, 1, len(minutes)) * minutes / minutes[-1] * 6
    vet(minutes + 5 * 1440, np.rint(values + noise), vetting)
    later_weights, later_error, later_limit = learned(vetting)
    assert later_limit == limit
    assert 1.2 * error < later_error < 1.6 * error
    assert 0.1 < weights[0] - later_weights[0] < 0.25


def test_manipulated_readings_teach_nothing():
    minutes, values = wearer(days=5)
    profiles = []
    for seed in (1, 2):
        noise = np.random.default_rng(seed).integers(-2, 3, len(minutes))
        vetting = stage()
        forged = values + during(minutes) * 80 + during(minutes, START + 30, END - 30) * noise
        assert accusations(vet(minutes, forged, vetting))
        profiles.append(vetting.export_profile(0))
    assert profiles[0] == profiles[1]


def test_reenrolment_clears_a_finding_and_keeps_the_settled_time():
    minutes, values = wearer()
    vetting = stage()
    assert accusations(vet(minutes, values + 80 * (minutes > 5600), vetting))
    settled_ns = vetting.settled_ns(0)
    vetting.reenrol(0)
    assert vetting.settled_ns(0) == settled_ns
    assert vetting.export_profile(0) is None
    (ruling,) = vet([5760], [values[-1] + 80], vetting).rulings
    assert (ruling.verdict, ruling.since_ns) == ("enrolling", 5760 * MINUTE)


def test_a_profile_alone_restores_the_personal_model():
    profile, vetting = enrolled().export_profile(0), stage()
    assert vetting.import_profile(0, profile)
    assert vetting.export_profile(0) == profile
    assert [ruling.verdict for ruling in vet(*wearer(seed=1), vetting).rulings] == ["consistent"]


def written_profile(version=1, limit=4.5):
    body = struct.pack("<4sH12d", b"VWGP", version, *[0.6, -0.1, 0.02, 0] * 2, 2.5, 2.4, limit, 25)
    return body + struct.pack("<I", zlib.crc32(body))


def test_a_version_1_profile_still_opens():
    vetting = stage()
    assert vetting.import_profile(0, written_profile())
    assert learned(vetting)[1:] == (2.5, 4.5)


@pytest.mark.parametrize(
    "profile",
    [b"", written_profile()[:-1] + b"?", written_profile(version=2), written_profile(limit=np.nan)],
)
def test_a_corrupt_profile_cannot_be_judged_and_enrolment_starts_again(profile):
    vetting = stage()
    assert not vetting.import_profile(0, profile)
    assert "corrupt" in vetting.enrolment(0).reason
    rulings = vet(*wearer(), vetting).rulings
    assert [ruling.verdict for ruling in rulings] == ["cannot_judge", "enrolling", "consistent"]
    assert "corrupt" in rulings[0].reason


def test_what_a_failure_left_unjudged_is_withheld_even_after_a_restart(monkeypatch):
    minutes, values = wearer()
    before, lost, after = minutes < START, minutes == START, minutes > START
    failing, restarted = stage(), stage()
    rulings = vet(minutes[before], values[before], failing).rulings
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("vitalward.models.glucose.vetting.judge", lambda *_: 1 / 0)
        vet(minutes[lost], [390], failing)
    assert restarted.load(0, failing.save(0))
    outcome = vet(minutes[after], values[after], restarted)
    outcome = outcome._replace(rulings=rulings + outcome.rulings)
    found = verdicts(outcome, [START - 300, START - 200, START, START + 5]).tolist()
    assert found == ["consistent", "cannot_judge", "cannot_judge", "consistent"]
