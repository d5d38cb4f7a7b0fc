import json
import zlib

import numpy as np
import pytest

from tests.models.cardiac.bedside import (
    ATTACK_S,
    Bedside,
    attacked,
    between,
    person,
    vet,
    waveform,
)
from vitalward.signals.times import SECOND


@pytest.fixture(scope="module")
def profile():
    return vet(person(), end_s=150).vetting.export_profile(0)


def forms(stored):
    return np.array(json.loads(stored[4:])["signals"]["ecg"]["forms"])


def sealed(document):
    body = json.dumps(document).encode()
    return zlib.crc32(body).to_bytes(4, "little") + body


def test_progress_is_reported_and_there_is_no_profile_until_it_is_complete():
    bedside = Bedside(enrol_ns=60 * SECOND).play(person(), end_s=30, step_s=5)
    assert bedside.vetting.enrolment(0)["ecg"].progress == pytest.approx(0.5, abs=0.05)
    assert bedside.vetting.export_profile(0) is None
    bedside.play(person(), 30, 70)
    assert bedside.vetting.enrolment(0) == dict.fromkeys(("ecg", "ppg"), (1, "enrolled"))


def test_a_noisy_enrolment_says_why_and_tries_again():
    ecg = person()["ecg"]
    values = ecg.values.copy()
    values[: round(115 * ecg.rate_hz)] = np.random.default_rng(0).normal(size=115 * 250)
    bedside = vet(person() | {"ecg": waveform("ecg", values, ecg.rate_hz)})
    assert bedside.ruling("ecg", 150).verdict == "cannot_judge"
    assert "too few clean beats to enrol" in bedside.ruling("ecg", 150).reason
    assert bedside.ruling("ecg", 245).verdict == "consistent"


def test_a_signal_generator_does_not_enrol():
    beat = between(person()["ecg"], 10, 12).values
    bedside = vet({"ecg": waveform("ecg", np.resize(beat, 300 * 250), 250)})
    assert "too repetitive" in bedside.ruling("ecg", 250).reason


def test_a_signal_that_joins_later_enrols_in_its_turn():
    frames = person()
    bedside = vet(frames | {"ppg": between(frames["ppg"], 130, 300)})
    assert bedside.verdicts("ppg", 130, 250) == {"enrolling"}
    assert bedside.verdicts("ecg", 120, 300) == {"consistent"}
    assert "timing against ppg" in bedside.ruling("ecg", 280).checks


def test_signals_from_two_people_are_never_consistent():
    bedside = vet(person("ecg") | person("ppg", seed=2))
    assert "consistent" not in bedside.verdicts("ecg", 0, 300) | bedside.verdicts("ppg", 0, 300)
    assert "never kept time" in bedside.ruling("ppg", 250).reason


def test_an_imported_profile_needs_no_enrolment_and_catches_an_attack(profile):
    bedside = Bedside()
    assert bedside.vetting.import_profile(0, profile)
    assert bedside.vetting.export_profile(0) == profile
    bedside.play(attacked(person(), "ecg-other", start_s=230), 150).finish()
    assert bedside.verdicts("ecg", 175, 200) == {"consistent"}
    assert 230 < bedside.accused_s("ecg") < 260


@pytest.mark.parametrize("damage", ["empty", "bit", "version", "range", "shape"])
def test_a_corrupt_profile_cannot_judge_and_enrols_again(profile, damage):
    document = json.loads(profile[4:])
    ecg = document["signals"]["ecg"]
    stored = {
        "empty": b"",
        "bit": profile[:50] + bytes([profile[50] ^ 1]) + profile[51:],
        "version": sealed(document | {"version": 2}),
        "range": sealed(document | {"signals": {"ecg": ecg | {"scatter": 1e9}}}),
        "shape": sealed(document | {"signals": {"ecg": ecg | {"forms": [[0.0]]}}}),
    }[damage]
    bedside = Bedside()
    assert not bedside.vetting.import_profile(0, stored)
    bedside.play(person(), end_s=130).finish()
    assert bedside.verdicts("ecg", 0, 120) == {"cannot_judge"}
    assert "corrupt" in bedside.ruling("ecg", 60).reason
    assert bedside.ruling("ecg", 125).verdict == "consistent"


def test_reenrolment_accepts_a_new_wearer():
    other = person("ecg", seed=2, seconds=420)["ecg"]
    frames = {"ecg": waveform("ecg", -other.values, other.rate_hz)}
    bedside = Bedside().play(person("ecg"), end_s=150).play(frames, 150, 200)
    assert bedside.ruling("ecg", 199).verdict != "consistent"
    bedside.vetting.reenrol(0)
    bedside.play(frames, 200, 420).finish()
    assert bedside.verdicts("ecg", 205, 315) == {"enrolling"}
    assert bedside.verdicts("ecg", 330, 420) == {"consistent"}


@pytest.mark.parametrize("signals", ["ecg", "ecg ppg"])
def test_a_long_attack_teaches_the_profile_nothing(signals):
    frames = person(signals, seconds=900)
    own, donor = (person("ecg", seed=seed, seconds=900)["ecg"].values for seed in (1, 2))
    frames["ecg"] = waveform("ecg", np.r_[own[: ATTACK_S * 250], -donor[ATTACK_S * 250 :]], 250)
    bedside = Bedside().play(frames, end_s=ATTACK_S)
    before = forms(bedside.vetting.export_profile(0))
    bedside.play(frames, ATTACK_S, 900).finish()
    assert abs(forms(bedside.vetting.export_profile(0)) - before).max() < 0.01
    assert "consistent" not in bedside.verdicts("ecg", ATTACK_S, 900)


def test_a_confirmed_change_of_shape_is_followed_at_a_bounded_rate():
    frames = person(seconds=900)
    values = frames["ecg"].values.copy()
    values[ATTACK_S * 250 :] *= -1  # as when the electrodes are swapped
    frames["ecg"] = waveform("ecg", values, 250)
    bedside = Bedside().play(frames, end_s=ATTACK_S)
    before = forms(bedside.vetting.export_profile(0))
    moved = [
        np.linalg.norm(
            forms(bedside.play(frames, *span).vetting.export_profile(0)) - before, axis=1
        )
        for span in [(ATTACK_S, ATTACK_S + 60), (ATTACK_S + 60, 900)]
    ]
    assert not moved[1][:-1].any()
    assert moved[0][-1] < 0.2 < moved[1][-1]
    assert not bedside.accused
