import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from vitalward.models.cardiac import CardiacVetting
from vitalward.pipeline.pipeline import Pipeline
from vitalward.settings import load_settings
from vitalward.signals.frames import Waveform


def outcome(bedside):
    return bedside.rulings, dict(bedside.scores)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from([0, 2, 47]))
def test_neither_the_cut_of_batches_nor_a_lagging_device_changes_anything(seed, late_start_s):
    frames = attacked(person(), "ecg-other")
    frames["ppg"] = between(frames["ppg"], late_start_s, 300)
    random, bedside = np.random.default_rng(seed), Bedside()
    sent_s, now_s = dict.fromkeys(frames, 0.0), 0.0
    while min(sent_s.values()) < 300:
        now_s += random.uniform(0.1, 1.5)
        batch = []
        for signal, frame in frames.items():
            until_s = max(sent_s[signal], now_s - random.uniform(0, 2.5))
            batch.append(between(frame, sent_s[signal], until_s))
            sent_s[signal] = until_s
        bedside.feed(batch, now_s)
    assert outcome(bedside.finish()) == outcome(vet(frames))


@pytest.mark.parametrize("is_poor", [False, True])
def test_saving_and_loading_changes_nothing(is_poor):
    frames, bedside = attacked(person(), "ecg-other" if is_poor else "ecg-replay"), Bedside(slot=3)
    if is_poor:
        frames = with_poor_pulse(broadened(frames))
    for second in range(0, 310, 7):
        ecg, ppg = between(frames["ecg"], second, second + 7), frames["ppg"]
        bedside.feed([ecg, between(ppg, second - 2, second + 5)], second + 7)
        saved, bedside.vetting = bedside.vetting.save(3), CardiacVetting()
        elsewhere = CardiacVetting()
        assert elsewhere.load(1, saved) and bedside.vetting.load(3, elsewhere.save(1))
        assert len(saved) < 32_000
    assert outcome(bedside.finish()) == outcome(vet(frames))


@pytest.mark.parametrize("place", [0, 100, 9_000, -3, None])
def test_damaged_state_is_refused_and_leaves_the_slot_blank(place):
    vetting = Bedside().play(person(), end_s=130).vetting
    saved = bytearray(vetting.save(0))
    if place is None:
        saved.clear()
    else:
        saved[place] ^= 0x55
    assert not vetting.load(0, bytes(saved))
    assert vetting.save(0) == CardiacVetting().save(0)


def test_patients_in_one_batch_do_not_touch_each_other():
    people = {"ada": attacked(person(), "ecg-warped"), "bo": person("ecg abp", seed=3)}

    def rulings(*names):
        pipeline, found = Pipeline(load_settings(None)[1], "recording"), []
        for second in range(0, 300, 10):
            cuts = [(n, between(f, second, second + 10)) for n in names for f in people[n].values()]
            frames = [Waveform(n, f.signal, f.start_ns, f.rate_hz, f.values) for n, f in cuts]
            found += pipeline.update(frames, at(second + 10)).rulings
        return {n: [r[1:] for r in found if r.slot == pipeline.slots[n]] for n in names}

    assert rulings("ada", "bo") == rulings("ada") | rulings("bo")


@pytest.mark.parametrize("forgery", ["ecg-other", "ecg-replay", "ecg-average"])
def test_cutting_the_recording_just_after_an_accusation_still_gives_it(forgery):
    frames = attacked(person(), forgery)
    second = vet(frames).accused_s("ecg")
    assert vet(frames, end_s=second + 0.001).accused_s("ecg") == second


def test_consistent_data_is_settled_within_100_s_and_at_the_end():
    bedside = Bedside().play(person(), end_s=250, step_s=5)
    assert bedside.vetting.settled_ns(0, "ecg") >= at(150)
    assert bedside.feed([], 400).vetting.settled_ns(0, "ecg") >= at(250)


def test_a_signal_that_stops_holds_the_others_up_only_briefly():
    frames = person()
    frames["ppg"] = between(frames["ppg"], 0, 150)
    bedside = Bedside().play(frames, end_s=160, step_s=1)
    assert bedside.scores["ecg_suspicion"][-1][0] >= 154
    bedside.play(frames, 160, 300, step_s=5)
    assert bedside.ruling("ppg", 151).verdict == "cannot_judge"
    assert bedside.verdicts("ecg", 120, 300) == {"consistent"}
    assert "timing against ppg" not in bedside.ruling("ecg", 250).checks


def test_a_signal_that_runs_far_behind_is_not_released_and_counts_as_unjudged():
    frames, bedside = person(), Bedside()
    for second in range(0, 300, 2):
        ppg = between(frames["ppg"], second - 40, second - 38)
        bedside.feed([between(frames["ecg"], second, second + 2), ppg], second + 2)
    assert {r.verdict for r in bedside.rulings if r.signal == "ppg"} == {"cannot_judge"}
    assert bedside.scores["ppg_unjudged"][-1][1] > 100
    assert bedside.verdicts("ecg", 120, 290) == {"consistent"}


def test_a_clock_that_drifts_is_followed():
    frames = person(seconds=900)
    frames["ppg"] = waveform("ppg", frames["ppg"].values, frames["ppg"].rate_hz * 1.0005)
    bedside = vet(frames, 900)
    assert bedside.verdicts("ecg", 120, 895) == {"consistent"}
    assert "timing against ppg" in bedside.ruling("ecg", 890).checks


@pytest.mark.parametrize("step_s", [-0.4, 0.3, 1.2])
def test_a_clock_that_steps_in_a_gap_is_found_again(step_s):
    frames = attacked(person(seconds=480), "ppg-other", start_s=390)
    ppg = between(frames["ppg"], 170, 480)
    bedside = Bedside().play(frames, end_s=150).play({"ecg": frames["ecg"]}, 150, 165)
    frames["ppg"] = waveform("ppg", ppg.values, ppg.rate_hz, 170 + step_s)
    bedside.play(frames, 165, 480).finish()
    assert bedside.verdicts("ppg", 220, 280) == {"consistent"}
    assert 390 < bedside.accused_s("ppg") <= 420


def test_a_gap_does_not_excuse_a_forgery():
    frames = attacked(person(), "ecg-other-matched")
    bedside = Bedside().play(frames, end_s=ATTACK_S - 3).play(frames, ATTACK_S + 1).finish()
    assert "ecg" in bedside.accused
    assert "consistent" not in bedside.verdicts("ecg", ATTACK_S + 1, ATTACK_S + 60)


def test_doubt_at_the_end_of_a_recording_is_not_released():
    frames = attacked(person(), "ecg-average")
    bedside = vet(frames, end_s=vet(frames).accused_s("ecg") - 1)
    assert not bedside.accused
    assert bedside.ruling("ecg", ATTACK_S).verdict == "cannot_judge"


@pytest.mark.parametrize("pulse_until_s", [ATTACK_S + 6, 300])
def test_a_forger_who_stops_before_there_is_proof_has_nothing_released(pulse_until_s):
    frames = attacked(person(), "ecg-other-matched")
    bedside = Bedside().play(frames, end_s=ATTACK_S + 6)
    bedside.play({"ppg": frames["ppg"]}, ATTACK_S + 6, pulse_until_s).finish()
    assert not bedside.accused
    assert bedside.verdicts("ecg", ATTACK_S, ATTACK_S + 6) == {"cannot_judge"}
    assert bedside.verdicts("ecg", 120, ATTACK_S - 10) == {"consistent"}


def test_a_forged_pulse_withholds_all_that_had_not_settled():
    frames = person(seconds=420)
    ppg, rate = frames["ppg"].values.copy(), round(frames["ppg"].rate_hz)
    ppg[300 * rate :] = person(seconds=600)["ppg"].values[480 * rate :]
    bedside = vet(frames | {"ppg": waveform("ppg", ppg, rate)}, end_s=420)
    proof_s = bedside.accused_s("ppg")
    assert "consistent" not in bedside.verdicts("ppg", proof_s - 85, proof_s)
    assert bedside.verdicts("ppg", 120, proof_s - 87) == {"consistent"}


def test_what_a_failure_left_unjudged_is_withheld_even_after_a_restart(monkeypatch):
    frames = person()
    bedside = Bedside().play(frames, end_s=240)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("vitalward.models.cardiac.judge.run", lambda *_: 1 / 0)
        bedside.play(frames, 240, 241)
    saved, bedside.vetting = bedside.vetting.save(0), type(bedside.vetting)()
    assert bedside.vetting.load(0, saved)
    bedside.play(frames, 241).finish()
    assert bedside.verdicts("ecg", 160, 241) == {"cannot_judge"}
    assert bedside.verdicts("ecg", 120, 150) == bedside.verdicts("ecg", 260, 299) == {"consistent"}
