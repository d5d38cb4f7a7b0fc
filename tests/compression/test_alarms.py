import io

import numpy as np
import pytest
from msgspec.structs import replace

from tests.compression.hearts import ecg
from tests.models.waves import beat_times, draw
from tests.monitors.shapes.test_beats import LEFT_BLOCK
from vitalward import detect_beats, read_recording
from vitalward.compression import Encoder, files
from vitalward.compression.codecs import LAYERED, SENSING
from vitalward.compression.energy import in_seconds, loopback
from vitalward.compression.files import Summary, compress_file, decompress_file
from vitalward.compression.following import Follower
from vitalward.monitors.rule_files import load_rules
from vitalward.pipeline.pipeline import Pipeline
from vitalward.pipeline.replay import Replay, replay
from vitalward.settings import Policy
from vitalward.signals.frames import Waveform
from vitalward.signals.times import MILLISECOND, SECOND

LOSSY = (*LAYERED, *SENSING)
POLICY = Policy(load_rules())


def alerts(frames, policy=POLICY):
    found = replay(policy, "p", [[replace(f, patient="p")] for f in frames]).findings.alerts
    return sorted((a.rule, a.raised_ns / SECOND) for a in found if a.kind == "physiological")


def through_file(frames, codec, prdn=9.0):
    file = io.BytesIO()
    compress_file(frames, file, codec, prdn)
    return list(decompress_file(io.BytesIO(file.getvalue()), Summary()))


def assert_same(found, wanted):
    assert wanted
    assert [rule for rule, _ in found] == [rule for rule, _ in wanted]
    for (rule, found_s), (_, wanted_s) in zip(found, wanted, strict=True):
        is_low = POLICY.rule_set.rules[rule].priority == "low"
        assert found_s == pytest.approx(wanted_s, abs=60 if is_low else 2)


def test_the_guard_derives_all_that_the_rules_read_of_one_lead():
    frame = ecg(120, "ventricular-tachycardia", 75, 15)
    derived = Pipeline(POLICY, "recording").update([frame], frame.end_ns).series
    followed, _ = Follower().follow(frame)
    rules = [rule for rule in POLICY.rule_set.rules.values() if rule.kind == "physiological"]
    read = derived.keys() & {signal for rule in rules for signal in rule.signals}
    assert {"heart_rate", "wide_qrs"} <= read <= followed.keys()
    np.testing.assert_equal(followed, {name: derived[name] for name in followed})


@pytest.mark.parametrize(
    ("name", "codec"),
    [("108", "wavelet"), ("108", "model"), ("124", "gemrem"), ("205", "gemrem"), ("205", "gencs")],
)
def test_a_file_keeps_alerts_that_only_just_reach_their_limits(data, name, codec):
    values = read_recording(data / f"mitdb/{name}.hea", channels={"ecg": "1"}).samples("ecg").values
    original = [Waveform("p", "ecg", 0, 360.0, values)]
    assert_same(alerts(through_file(original, codec)), alerts(original))


def test_a_file_keeps_a_pause_that_only_a_patients_own_limit_would_catch(data, tmp_path):
    """The detector's threshold, set by earlier lossy samples, let a wave split this pause."""
    (tmp_path / "own.yaml").write_text("version: 1\nparameters: {asystole: 3 s}\n")
    policy = Policy(load_rules([tmp_path / "own.yaml"]))
    values = read_recording(data / "mitdb/207.hea", channels={"ecg": "1"}).samples("ecg").values
    original = [Waveform("p", "ecg", 0, 360.0, values)]
    wanted, found = (
        [alert for alert in alerts(frames, policy) if alert[0] == "Asystole"]
        for frames in (original, through_file(original, "wavelet"))
    )
    assert_same(found, wanted)


@pytest.mark.parametrize("codec", LOSSY)
def test_alerts_survive_the_coarsest_setting_across_sections_and_gaps(codec, monkeypatch):
    monkeypatch.setattr(files, "SECTION_SAMPLES", 10_000)
    frame = ecg(120, "ventricular-fibrillation", 85, 12)
    original = [frame.cut(0, 5_000), frame.cut(5_500, len(frame.samples))]
    assert_same(alerts(through_file(original, codec, 50)), alerts(original))


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize("jitter_ms", [0, 10])
def test_a_stream_is_exact_near_an_alarm_and_only_there(codec, jitter_ms):
    frames = [
        replace(frame, start_ns=frame.start_ns + i % 2 * jitter_ms * MILLISECOND)
        for i, frame in enumerate(in_seconds([ecg(120, "ventricular-tachycardia", 75, 15)]))
    ]
    sent = [
        (d.waveform.start_ns / SECOND, d.exact) for _, d in loopback(Encoder(codec), frames) if d
    ]
    assert {exact for at_s, exact in sent if 78 < at_s < 90} == {True}
    assert {exact for at_s, exact in sent if at_s < 68 or at_s > 105} == {False}


def test_an_alarm_late_in_a_long_frame_does_not_make_all_of_it_exact():
    frame = ecg(120, "ventricular-tachycardia", 75, 15)
    sent = [
        (d.waveform.start_ns / SECOND, d.exact) for _, d in loopback(Encoder("wavelet"), [frame])
    ]
    assert {exact for at_s, exact in sent if 78 < at_s < 90} == {True}
    assert {exact for at_s, exact in sent if at_s < 64} == {False}


def test_a_gencs_stream_keeps_a_run_that_a_stale_template_would_hide(data):
    """This heart's usual beat narrows after the first lesson, and its last run is barely wider."""
    lead = read_recording(data / "mitdb/223.hea", channels={"ecg": "1"}).samples("ecg")
    _, frames = files.digitise([Waveform("p", "ecg", 0, 360.0, lead.values[: 1_570 * 360])])
    sent = loopback(Encoder("gencs"), in_seconds(frames))
    assert_same(alerts([decoded.waveform for _, decoded in sent if decoded]), alerts(frames))


def test_a_stream_is_exact_while_a_block_is_new_and_no_longer():
    beats_s = beat_times(75, 0.5, 360)
    mv = draw(beats_s[beats_s < 200], 360) + draw(beats_s[beats_s > 200], 360, waves=LEFT_BLOCK)
    original = [Waveform("p", "ecg", 0, 250.0, np.rint(200 * mv).astype(np.int16), 0.005)]
    sent = [d for _, d in loopback(Encoder("model", 25), in_seconds(original)) if d]
    assert_same(alerts([d.waveform for d in sent]), alerts(original))
    assert all(190 < d.waveform.start_ns / SECOND < 305 for d in sent if d.exact)


@pytest.mark.parametrize("codec", SENSING)
@pytest.mark.parametrize("at_s", [80, 83])
def test_an_analogue_sensor_alarms_for_fibrillation_within_ten_seconds(codec, at_s):
    frames = in_seconds([ecg(at_s + 10, "ventricular-fibrillation", at_s, 10)])
    ward, rules = Replay(POLICY, "p"), set()
    for _, decoded in loopback(Encoder(codec, analogue=True), frames):
        rules |= {alert.rule for alert in (ward.feed([decoded.waveform]).alerts if decoded else ())}
    assert "VentricularFibrillation" in rules


def test_a_gencs_sensor_does_not_let_the_receiver_draw_other_beats(data):
    lead = read_recording(data / "mitdb/114.hea", channels={"ecg": "1"}).samples("ecg")
    _, frames = files.digitise([Waveform("p", "ecg", 0, 360.0, lead.values[: 600 * 360])])

    def received(**options):
        sent = loopback(Encoder("gencs", **options), in_seconds(frames))
        return [decoded.waveform for _, decoded in sent if decoded]

    def strays(waves):
        """The beats found that are not in the original, and the other way round."""
        real, seen = (
            detect_beats(np.concatenate([w.values for w in x]), 360) for x in (frames, waves)
        )
        same = np.abs(real[:, None] - seen) <= 0.15 * 360
        return (~same.any(axis=0)).sum() + (~same.any(axis=1)).sum()

    guarded = received()
    assert alerts(guarded) == alerts(frames)
    assert strays(guarded) < strays(received(analogue=True)) / 3


def test_a_file_holds_exactly_what_gencs_cannot_explain():
    frame = ecg(120, "ventricular-fibrillation", 85, 12)
    file, summary = io.BytesIO(), Summary()
    compress_file([frame], file, "gencs")
    (back,) = decompress_file(io.BytesIO(file.getvalue()), summary)
    assert not np.isnan(back.values).any()
    assert 6 * frame.rate_hz < summary.patched_samples < 30 * frame.rate_hz
    assert np.isclose(back.values, frame.values, atol=1e-9).sum() >= summary.patched_samples


def test_an_ecg_too_slow_for_the_detector_is_still_compressed():
    (back,) = through_file([replace(ecg(60), rate_hz=50.0)], "wavelet")
    assert np.corrcoef(back.values, ecg(60).values)[0, 1] > 0.99
