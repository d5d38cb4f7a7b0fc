import numpy as np
import pytest
from msgspec.structs import replace

from tests.compression.hearts import ecg, seconds
from vitalward.compression import CODECS, Encoder, decode, is_model, read_model
from vitalward.compression.energy import in_seconds, loopback
from vitalward.errors import InputError
from vitalward.monitors.rule_files import load_rules
from vitalward.pipeline.replay import Replay
from vitalward.settings import Policy
from vitalward.signals.times import SECOND


def fed(encoder, frame):
    return [packet for part in in_seconds([frame]) for packet in encoder.feed(part)]


def codecs_of(packets, models):
    return {decode(packet, models).codec for packet in packets if not is_model(packet)}


def test_only_an_acknowledged_model_is_named_and_a_lost_one_is_offered_again():
    encoder, frame = Encoder("model"), ecg(150)
    sent = fed(encoder, seconds(frame, 0, 100))
    offers = [packet for packet in sent if is_model(packet)]
    assert codecs_of(sent, {}) == {"wavelet"}
    assert len(offers) > 1
    assert len(set(offers)) == 1

    model = read_model(offers[0])
    encoder.acknowledge(model.id + 1)
    assert codecs_of(fed(encoder, seconds(frame, 100, 110)), {}) == {"wavelet"}
    encoder.acknowledge(model.id)
    assert codecs_of(fed(encoder, seconds(frame, 110, 130))[::-2], {model.id: model}) == {"model"}

    encoder.resend_model()
    sent = fed(encoder, seconds(frame, 130, 140))
    assert codecs_of(sent, {}) == {"wavelet"}
    assert model.packet in sent


@pytest.mark.parametrize(
    ("codec", "analogue"), [*((codec, False) for codec in CODECS), ("cs", True), ("gencs", True)]
)
def test_asystole_alarms_within_ten_seconds_of_the_last_beat(codec, analogue):
    frame, sent_s = ecg(90, "asystole", 75, 15), []

    def frames():
        for part in in_seconds([frame]):
            sent_s.append(part.end_ns / SECOND)
            yield part

    ward = Replay(Policy(load_rules()), "p")
    for _, decoded in loopback(Encoder(codec, analogue=analogue), frames()):
        alerts = ward.feed([decoded.waveform]).alerts if decoded else ()
        if asystole := [alert for alert in alerts if alert.rule == "Asystole"]:
            assert decoded.codec == (codec if analogue else "lossless")
            assert 73 < asystole[0].onset_ns / SECOND < 76
            assert sent_s[-1] - asystole[0].onset_ns / SECOND <= 9
            return
    pytest.fail("no alarm")


def test_unexplained_beats_bring_the_full_rate_and_then_a_new_model():
    frames = in_seconds([ecg(150, "ventricular-tachycardia", 80, 20)])
    sent = list(loopback(Encoder("gencs", analogue=True), frames))
    story = [
        "offer" if d is None else "unexplained" if d.unexplained_ns else d.codec for _, d in sent
    ]
    after = story[story.index("unexplained") + 1 :]
    assert after[0] == "wavelet"
    assert "offer" in after
    assert after[-2] == "gencs"


@pytest.mark.parametrize("analogue", [False, True])
def test_a_gencs_sensor_goes_on_learning_while_it_senses_if_it_has_the_samples(analogue):
    encoder, frame = Encoder("gencs", analogue=analogue), ecg(320)
    fed(encoder, seconds(frame, 0, 70))
    encoder.acknowledge(encoder.offered.id)
    assert any(map(is_model, fed(encoder, seconds(frame, 70, 320)))) != analogue


def test_gaps_and_changes_of_gain_keep_every_sample_at_its_time():
    frame = ecg(60)
    parts = [seconds(frame, 0, 5), seconds(frame, 7, 9), replace(seconds(frame, 9, 20), gain=0.5)]
    back = [decoded.waveform for _, decoded in loopback(Encoder("lossless"), parts)]
    for field in ("times_ns", "values"):
        assert np.array_equal(
            *(np.concatenate([getattr(f, field) for f in x]) for x in (parts, back))
        )


def test_a_pulse_wave_needs_no_model():
    pulse = replace(seconds(ecg(90), 0, 70), signal="ppg")
    assert codecs_of(fed(Encoder("model"), pulse), {}) == {"wavelet"}
    assert codecs_of(fed(Encoder("cs"), pulse), {}) == {"cs"}


def test_bad_settings_and_float_frames_are_refused():
    with pytest.raises(InputError, match="use one of"):
        Encoder("zip")
    with pytest.raises(InputError, match="out of range"):
        Encoder("model", float("nan"))
    with pytest.raises(InputError, match="gain"):
        Encoder("model").feed(replace(ecg(60), samples=np.zeros(9), gain=0.0))
