"""Reconstructed signal is judged by its timing alone."""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from vitalward.compression import Encoder, decode, is_model, read_model
from vitalward.pipeline.lanes import Batch, Lane
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Findings, replay
from vitalward.settings import load_settings
from vitalward.signals.times import SECOND
from vitalward.simulator import VirtualPatient
from vitalward.simulator.script import Event
from vitalward.store import packing

POLICY = load_settings(None)[1]
START_NS, SECONDS = 1_800_000_000 * SECOND, 300


def at(seconds):
    return START_NS + seconds * SECOND


@cache
def measured(signal, seed=1, script=()):
    person = VirtualPatient("ada", seed, START_NS, script, signals=["ecg", "ppg"])
    whole = next(frame for frame in person.frames(at(SECONDS)) if frame.signal == signal)
    rate = int(whole.rate_hz)
    return [whole.cut(n * rate, (n + 1) * rate) for n in range(SECONDS)]


@cache
def redrawn(codec, seed=1, script=()):
    encoder, models, frames = Encoder(codec), {}, []
    seconds = measured("ecg", seed, script)
    for packet in (packet for second in seconds for packet in encoder.feed(second)):
        if is_model(packet):
            model = read_model(packet)
            models[model.id] = model
            encoder.acknowledge(model.id)
        else:
            decoded = decode(packet, models, "ada", "ecg")
            frames.append(replace(decoded.waveform, codec="" if decoded.exact else decoded.codec))
    return frames


def switching(before, after, second):
    """`before` up to a time, and `after` from then."""
    edge_ns = next(frame.start_ns for frame in after if frame.start_ns >= at(second))
    kept = [f.cut(0, int((f.times_ns < edge_ns).sum())) for f in before if f.start_ns < edge_ns]
    return kept + [frame for frame in after if frame.start_ns >= edge_ns]


def slices(frames, step_s=20):
    ordered = sorted(frames, key=lambda frame: frame.start_ns)
    steps = range(step_s, SECONDS + 1, step_s)
    return [[f for f in ordered if at(s - step_s) < f.end_ns <= at(s)] for s in steps]


def judged(*signals):
    return replay(POLICY, "ada", slices([frame for own in signals for frame in own])).findings


def standing(findings, first_s, last_s):
    spans = findings.spans["ecg"]
    own = [span for span in spans if span.start_ns < at(last_s) and span.end_ns > at(first_s)]
    return {(span.verdict, span.checks) for span in own}


def accused(findings):
    return {alert.rule for alert in findings.alerts if alert.kind == "integrity"}


@pytest.mark.parametrize("codec", ["wavelet", "model", "gemrem", "cs", "gencs"])
def test_it_is_released_on_its_timing_and_never_without(codec):
    with_pulse, alone = judged(redrawn(codec), measured("ppg")), judged(redrawn(codec))
    assert standing(with_pulse, 130, 290) == {("consistent", ("timing against ppg",))}
    assert standing(alone, 0, 290) == {("cannot_judge", ())}
    assert not accused(with_pulse) | accused(alone)


def test_the_same_samples_unlabelled_are_not_taken_for_a_living_heart():
    unlabelled = [replace(frame, codec="") for frame in redrawn("gencs")]
    assert accused(judged(switching(measured("ecg"), unlabelled, 150))) == {"EcgManipulated"}


def test_an_enrolled_signal_loses_its_own_checks_while_it_is_reconstructed():
    ecg = switching(switching(measured("ecg"), redrawn("gencs"), 150), measured("ecg"), 240)
    findings = judged(ecg)
    own_checks = {("consistent", ("shape", "repeat", "liveliness"))}
    assert standing(findings, 125, 148) == standing(findings, 250, 290) == own_checks
    assert {verdict for verdict, _ in standing(findings, 154, 240)} == {"cannot_judge"}
    assert not accused(findings)


def test_nothing_is_vouched_for_once_the_pulse_stops():
    findings = judged(redrawn("model"), measured("ppg")[:200])
    assert standing(findings, 130, 190) == {("consistent", ("timing against ppg",))}
    assert {verdict for verdict, _ in standing(findings, 201, 290)} == {"cannot_judge"}


def test_a_forger_cannot_hide_behind_a_codec():
    findings = judged(switching(redrawn("model"), redrawn("model", seed=2), 200), measured("ppg"))
    assert "EcgManipulated" in accused(findings)
    assert "consistent" not in {verdict for verdict, _ in standing(findings, 204, 290)}


def test_a_short_reconstruction_is_not_released_without_a_witness():
    forged = switching(measured("ecg"), redrawn("model", seed=2), 202)
    findings = judged(switching(forged, measured("ecg"), 208), measured("ppg")[:200])
    assert "consistent" not in {verdict for verdict, _ in standing(findings, 203, 210)}


@pytest.mark.parametrize(
    ("kind", "lasts_s"),
    [("tachycardia", 150), ("ventricular-tachycardia", 20), ("ventricular-fibrillation", 20)],
)
def test_exact_packets_near_an_alarm_neither_enrol_nor_accuse(kind, lasts_s):
    script = (Event(kind, 130 * SECOND, lasts_s * SECOND),)
    ecg = redrawn("model", 1, script)
    assert sum(f.end_ns - f.start_ns for f in ecg if not f.codec) > 0.8 * lasts_s * SECOND
    findings = judged(ecg, measured("ppg", 1, script))
    for verdict, checks in standing(findings, 125, 290):
        assert verdict in ("consistent", "cannot_judge") and "shape" not in checks
    assert not accused(findings)


def test_a_forger_cannot_escape_the_timing_by_turning_exact():
    findings = judged(switching(redrawn("model"), measured("ecg", seed=2), 200), measured("ppg"))
    assert "EcgManipulated" in accused(findings)


def test_a_repeated_frame_does_not_pass_its_label_to_another_patient():
    lane = Lane("ecg", POLICY.catalogue["ecg"], "history")
    for stage in lane.stages.values():
        stage.grow(3)
    first, second = measured("ecg")[:2]
    lossy, batch = replace(second, codec="model"), Batch()
    for slots, frames in (([0], [first]), ([0, 1, 2], [first, lossy, second])):
        lane.take(np.array(slots), frames, at(2), "abc", np.zeros(3, np.int64), batch)
    assert batch.waveforms["ecg"].slots.tolist() == [1, 2]
    assert batch.redrawn["ecg"].tolist() == [True, False]


def test_a_restart_and_history_judge_it_as_the_live_pipeline_does():
    frames = switching(measured("ecg"), redrawn("gemrem"), 150) + measured("ppg")

    def spans(source, *, restarts):
        pipeline, findings = Pipeline(POLICY, source), Findings()
        for part in slices(frames):
            logged = packing.unpack(packing.pack(part))
            findings.add(pipeline.update(logged, max(frame.end_ns for frame in part)))
            if restarts:
                assert pipeline.load("ada", pipeline.save("ada"), {})
        return [(span.start_ns, span.verdict, span.checks) for span in findings.spans["ecg"]]

    live = spans("live", restarts=False)
    assert live[-1][1:] == ("consistent", ("timing against ppg",))
    assert spans("live", restarts=True) == spans("history", restarts=False) == live
