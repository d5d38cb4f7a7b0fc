import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from tests.compression.hearts import ecg, model_for, seconds
from vitalward import detect_beats, read_recording
from vitalward.compression import CODECS, decode, read_model
from vitalward.compression.codecs import encode, find_beats, learn_model
from vitalward.compression.fidelity import prdn_percent
from vitalward.compression.files import digitise
from vitalward.compression.shared_model import per_model
from vitalward.signals.frames import MISSING_SAMPLE, Waveform
from vitalward.signals.times import SECOND


def send(frame, codec, prdn=9.0, model=None, **options):
    model = model or model_for(codec)
    packet = encode(frame, codec, prdn, model, near=find_beats(frame)).packet
    return packet, decode(packet, {model.id: model}, max_samples=2**20, **options)


@pytest.mark.parametrize("codec", ["wavelet", "model"])
@pytest.mark.parametrize("prdn", [0.1, 2, 9, 25])
def test_the_error_is_within_the_request_and_is_stated(codec, prdn):
    frame = seconds(ecg(90), 60, 80)
    _, decoded = send(frame, codec, prdn)
    error = prdn_percent(frame.samples, decoded.waveform.samples)
    assert error <= prdn
    assert error <= decoded.prdn_percent <= error + 0.1
    assert (decoded.codec, decoded.exact) == (codec, False)


@given(arrays(np.int16, st.integers(1, 600)), st.sampled_from(CODECS))
@settings(max_examples=120)
def test_any_samples_keep_their_gaps_and_their_error(samples, codec):
    back = send(replace(ecg(60), samples=samples), codec)[1].waveform.samples
    missing = samples == MISSING_SAMPLE
    assert (back[missing] == MISSING_SAMPLE).all()
    assert codec == "gencs" or (back[~missing] != MISSING_SAMPLE).all()
    assert codec not in ("wavelet", "model") or prdn_percent(samples, back) <= 9


@pytest.mark.parametrize("codec", CODECS)
def test_gaps_flat_lines_and_clipping_come_back_exactly(codec):
    samples = seconds(ecg(90), 60, 80).samples.copy()
    samples[500:900], samples[2_000:2_600] = MISSING_SAMPLE, 17
    rail = int(0.4 * samples.max())
    samples = np.minimum(samples, rail)
    back = send(replace(ecg(60), samples=samples), codec)[1].waveform.samples
    kept = samples == rail
    kept[500:900] = kept[2_000:2_600] = True
    assert np.array_equal(back[kept], samples[kept])
    assert back.max() == rail


def test_the_model_at_least_halves_the_wavelet_codec_and_so_does_gemrem():
    frame = seconds(ecg(150), 60, 150)
    wavelet, model, gemrem = (len(send(frame, c, 12)[0]) for c in ("wavelet", "model", "gemrem"))
    assert max(gemrem, model) < wavelet / 2


def test_what_is_derived_from_a_model_is_kept_as_long_as_it_is_and_no_longer():
    derive = per_model(lambda model: model.spreads.copy())
    models = [read_model(model_for("gencs").packet) for _ in range(40)]
    derived = [weakref.ref(derive(model)) for model in models]
    assert all(derive(model) is kept() for model, kept in zip(models, derived, strict=True))
    models.clear()
    assert all(kept() is None for kept in derived)


@pytest.mark.parametrize("codec", ["wavelet", "model", "gemrem"])
def test_a_beat_that_the_model_and_the_detector_never_saw_is_not_hidden(codec):
    frame = seconds(ecg(90), 60, 90)
    near, samples = find_beats(frame), frame.samples.copy()
    odd = slice(at := (near[10] + near[11]) // 2, at + 50)
    samples[odd] += (0.35 / frame.gain * np.sin(np.linspace(0, 2 * np.pi, 50))).astype(np.int16)
    model = model_for(codec)
    packet = encode(replace(frame, samples=samples), codec, 40, model, near=near).packet
    back = decode(packet, {model.id: model}).waveform.samples
    assert np.corrcoef(samples[odd], back[odd])[0, 1] > 0.9


def test_the_personal_recovery_beats_the_classic_one_on_the_same_measurements(data):
    values = read_recording(data / "mitdb/119.hea").samples("ecg").values[:54_000]
    _, (frame,) = digitise([Waveform("p", "ecg", 0, 360.0, values)])
    lesson, later = seconds(frame, 0, 120), seconds(frame, 120, 150)
    model = learn_model(lesson, find_beats(lesson), "cs", 9.0)
    personal, classic = (
        prdn_percent(later.samples, send(later, "cs", 9, model, classic=c)[1].waveform.samples)
        for c in (False, True)
    )
    assert personal < 0.8 * classic < 8


def test_gencs_draws_each_beat_at_its_time():
    frame = seconds(ecg(90), 60, 90)
    _, decoded = send(frame, "gencs")
    true, drawn = (detect_beats(f.values, frame.rate_hz)[1:-1] for f in (frame, decoded.waveform))
    assert len(true) == len(drawn)
    assert abs(true - drawn).max() <= 2
    assert decoded.prdn_percent is None


@pytest.mark.parametrize("event", ["ventricular-fibrillation", "ventricular-tachycardia"])
def test_gencs_leaves_what_it_cannot_explain_missing(event):
    _, decoded = send(seconds(ecg(90, event, 70), 60, 90), "gencs")
    assert np.isnan(seconds(decoded.waveform, 12, 19).values).mean() > 0.5
    assert not len(detect_beats(seconds(decoded.waveform, 12, 19).values, 250))
    assert any(end > 70 * SECOND and start < 80 * SECOND for start, end in decoded.unexplained_ns)


@pytest.mark.parametrize("codec", ["model", "gemrem", "cs", "gencs"])
def test_a_stopped_heart_comes_back_as_a_flat_line(codec):
    _, decoded = send(seconds(ecg(90, "asystole", 70), 60, 90), codec)
    assert np.ptp(seconds(decoded.waveform, 12, 19).values) < 0.3


def test_gencs_does_not_draw_beats_on_t_waves_that_are_as_strong_in_its_band(data):
    lead = read_recording(data / "mitdb/114.hea", channels={"ecg": "1"}).samples("ecg")
    _, (frame,) = digitise([Waveform("p", "ecg", 0, 360.0, lead.values)])
    near = find_beats(frame)
    _, back = send(frame, "gencs", model=learn_model(frame, near, "gencs", 9.0))
    assert len(detect_beats(back.waveform.values, 360)) == pytest.approx(len(near), rel=0.06)
