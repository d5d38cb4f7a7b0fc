import json

import numpy as np
import pytest
from scipy.signal import resample_poly

from tests.models.cardiac.bedside import (
    ATTACK_S,
    Bedside,
    at,
    attacked,
    between,
    broadened,
    person,
    vet,
    waveform,
    with_poor_pulse,
)
from vitalward import read_recording
from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals.times import SECOND
from vitalward.simulator.script import Event

FORGERIES = ["other", "other-matched", "replay", "warped", "average", "from-pulse"]


def upside_down(frames):
    values = frames["ecg"].values.copy()
    values[ATTACK_S * 250 :] *= -1
    return frames | {"ecg": waveform("ecg", values, 250)}


@pytest.mark.parametrize("seed", range(4))
def test_a_genuine_patient_enrols_and_then_needs_no_further_ruling(seed):
    bedside = vet(person("ecg ppg abp", seed=seed))
    assert [(r.verdict, r.since_ns) for r in bedside.rulings] == [
        *[("enrolling", at(0))] * 3,
        *[("consistent", at(120))] * 3,
    ]
    assert bedside.ruling("ecg", 200).checks[:2] == ("timing against ppg", "timing against abp")


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_ecg_is_named_and_none_of_it_is_consistent(forgery):
    bedside = vet(attacked(person(), f"ecg-{forgery}"))
    assert ATTACK_S < bedside.accused_s("ecg") <= ATTACK_S + 30
    assert bedside.accused == {"ecg"}
    assert "consistent" not in bedside.verdicts("ecg", ATTACK_S, ATTACK_S + 60)
    assert bedside.verdicts("ecg", 270, 300) == {"consistent"}


def test_a_forged_ecg_too_small_for_the_beat_detector_is_still_named():
    frames = attacked(person(), "ecg-other")
    values = frames["ecg"].values.copy()
    values[ATTACK_S * 250 : (ATTACK_S + 60) * 250] *= -0.08
    bedside = vet(frames | {"ecg": waveform("ecg", values, 250)})
    assert ATTACK_S < bedside.accused_s("ecg") <= ATTACK_S + 30


def test_a_poor_pulse_exposes_a_new_shape_with_which_it_stops_keeping_time():
    bedside = vet(with_poor_pulse(broadened(attacked(person(), "ecg-other"))))
    assert ATTACK_S < bedside.accused_s("ecg") <= ATTACK_S + 30
    assert bedside.accused == {"ecg"}


def test_a_poor_pulse_does_not_accuse_a_real_change_of_shape():
    assert not vet(with_poor_pulse(broadened(person(), earlier_ms=100))).accused
    for event in ("ventricular-tachycardia", "ventricular-fibrillation"):
        frames = person("ecg ppg", Event(event, ATTACK_S * SECOND, 60 * SECOND))
        assert not vet(with_poor_pulse(frames)).accused


def test_a_pulse_that_fades_in_a_real_arrhythmia_accuses_nobody():
    fibrillation = Event("ventricular-fibrillation", ATTACK_S * SECOND, 120 * SECOND)
    frames = person("ecg ppg", fibrillation, seed=2)
    assert not vet(with_poor_pulse(frames, noise=(0.3, 3), seed=2)).accused


def test_noise_does_not_hide_an_ecg_forged_from_the_pulse():
    assert vet(attacked(person(), "ecg-from-pulse-noisy")).accused == {"ecg"}


def test_with_three_signals_the_one_that_lies_is_named():
    bedside = vet(attacked(person("ecg ppg abp"), "ppg-other"))
    assert bedside.accused == {"ppg"}
    assert bedside.verdicts("ecg", 120, 300) == {"consistent"}


def test_two_signals_that_only_disagree_are_both_suspect():
    frames = person()
    future = person(seconds=600)["ecg"].values
    ecg, rate = frames["ecg"].values.copy(), round(frames["ecg"].rate_hz)
    ecg[ATTACK_S * rate :] = future[(ATTACK_S + 300) * rate :]
    bedside = vet(frames | {"ecg": waveform("ecg", ecg, rate)})
    assert bedside.accused == {"ecg", "ppg"}
    assert "either" in bedside.ruling("ppg", 200).reason


@pytest.mark.parametrize("forgery", ["replay", "average"])
def test_an_ecg_alone_runs_the_checks_that_remain(forgery):
    bedside = vet(attacked(person("ecg"), f"ecg-{forgery}"))
    assert bedside.ruling("ecg", 125).checks == ("shape", "repeat", "liveliness")
    assert ATTACK_S < bedside.accused_s("ecg") <= ATTACK_S + 15


def test_a_plainly_different_ecg_alone_is_not_released():
    bedside = vet(upside_down(person("ecg")))
    assert "shape" in bedside.ruling("ecg", 200).reason
    assert "consistent" not in bedside.verdicts("ecg", ATTACK_S, ATTACK_S + 60)


@pytest.mark.parametrize("loop_s", [3, 10])
def test_a_loop_stays_manipulated_however_often_it_is_played(loop_s):
    ecg = person("ecg")["ecg"]
    rate = round(ecg.rate_hz)
    loop = np.resize(between(ecg, ATTACK_S - loop_s, ATTACK_S).values, 740 * rate)
    frame = waveform("ecg", np.r_[between(ecg, 0, ATTACK_S).values, loop], rate)
    assert vet({"ecg": frame}, 900).verdicts("ecg", ATTACK_S + 10, 900) == {"manipulated"}


@pytest.mark.parametrize("signals", ["ecg", "ecg ppg"])
@pytest.mark.parametrize(
    "event",
    [
        "asystole",
        "bradycardia",
        "tachycardia",
        "ventricular-tachycardia",
        "ventricular-fibrillation",
        "ectopy",
        "exercise",
        "lead-off",
    ],
)
def test_a_real_event_is_not_called_manipulation(event, signals):
    assert not vet(person(signals, Event(event, ATTACK_S * SECOND, 60 * SECOND))).accused


@pytest.mark.parametrize("earlier_ms", [0, 60, 100])
def test_a_change_of_conduction_that_the_pulse_follows_is_not_called_manipulation(earlier_ms):
    bedside = vet(broadened(person(), earlier_ms))
    assert not bedside.accused
    assert bedside.ruling("ecg", 280).verdict == "consistent"


def test_a_pulse_sensor_may_move_to_a_new_site():
    ppg = person()["ppg"]
    rate, values = round(ppg.rate_hz), ppg.values
    toe = np.roll(np.convolve(values, np.hanning(rate // 3), "same"), rate // 5)
    values = np.r_[values[: 150 * rate], np.zeros(15 * rate), toe[165 * rate :]]
    bedside = vet(person() | {"ppg": waveform("ppg", values, rate)})
    assert not bedside.accused
    assert "timing against ecg" in bedside.ruling("ppg", 280).checks


@pytest.mark.parametrize("forgery", ["flat", "drowned"])
def test_an_ecg_without_beats_cannot_be_judged_from_its_start(forgery):
    bedside = vet(attacked(person(), f"ecg-{forgery}"))
    assert bedside.verdicts("ecg", ATTACK_S, ATTACK_S + 60) == {"cannot_judge"}
    assert bedside.verdicts("ppg", 120, 300) == {"consistent"}


def test_a_pulse_is_not_held_against_the_ecg_while_the_wearer_moves():
    shaking = np.ones(300 * 100)
    shaking[150 * 100 : 230 * 100] += 0.5 * np.sin(np.arange(80 * 100) / 8)
    bedside = vet(attacked(person(), "ppg-other") | {"motion": waveform("motion", shaking, 100)})
    assert not bedside.accused
    assert "moving" in bedside.ruling("ppg", 200).reason


@pytest.mark.parametrize("rate_hz", [100, 360, 1000])
def test_any_sampling_rate_will_do(rate_hz):
    frames = {
        signal: waveform(signal, resample_poly(f.values, rate_hz, round(f.rate_hz)), rate_hz)
        for signal, f in attacked(person(), "ecg-other-matched").items()
    }
    bedside = vet(frames)
    assert bedside.ruling("ecg", 122).verdict == "consistent"
    assert ATTACK_S < bedside.accused_s("ecg") <= ATTACK_S + 30


def test_missing_and_absurd_samples_are_survived():
    ecg = person()["ecg"]
    values = ecg.values.copy()
    values[40_000:45_000], values[45_000:45_010], values[46_000] = np.nan, np.inf, 1e30
    bedside = vet(person() | {"ecg": waveform("ecg", values, ecg.rate_hz)})
    assert not bedside.accused
    assert bedside.ruling("ecg", 170).verdict == "cannot_judge"
    json.dumps([ruling.evidence for ruling in bedside.rulings], allow_nan=False)


def test_evidence_shows_the_lags_outside_their_band_and_the_foreign_beat():
    bedside = Bedside().play(attacked(person(), "ecg-other"))
    evidence = json.loads(json.dumps(bedside.ruling("ecg", 190).evidence, allow_nan=False))
    low_ms, high_ms = evidence["timing"]["ppg"]["band_ms"]
    assert any(not low_ms <= lag_ms <= high_ms for lag_ms in evidence["timing"]["ppg"]["lags_ms"])
    assert np.dot(evidence["shape"]["observed"], evidence["shape"]["own"]) < 0.98


def test_the_shipped_rules_alert_on_manipulation_and_on_staying_unjudged():
    frames = attacked(person(seconds=600), "ecg-replay")
    ppg = frames["ppg"].values.copy()
    ppg[round(250 * frames["ppg"].rate_hz) :] = 0
    frames["ppg"] = waveform("ppg", ppg, frames["ppg"].rate_hz)
    frames["ecg_2"] = waveform("ecg_2", np.zeros(600 * 250), 250)
    alerts = replay(load_settings(None)[1], "ada", [list(frames.values())]).findings.alerts
    (episode,) = (alert for alert in alerts if alert.kind == "integrity")
    assert episode.rule == "EcgManipulated"
    assert at(ATTACK_S) < episode.raised_ns < at(ATTACK_S + 60) < episode.resolved_ns
    assert {"PpgUnjudged", "SecondLeadUnjudged"} <= {alert.rule for alert in alerts}


@pytest.mark.parametrize("record", ["mitdb/119", "mitdb/208", "mitdb/223", "bidmc/bidmc01"])
def test_real_recordings_with_ectopic_beats_are_consistent(data, record):
    recording = read_recording(data / f"{record}.hea")
    run = replay(load_settings(None)[1], "ada", recording.frames())
    seconds = run.summary()["vetting_seconds"]["ecg"]
    assert seconds["manipulated"] == 0
    assert seconds["consistent"] > 4 * seconds["cannot_judge"]
