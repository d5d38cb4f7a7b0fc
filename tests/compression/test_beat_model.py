import numpy as np

from tests.compression.hearts import ecg
from vitalward.compression.codecs import find_beats
from vitalward.models.beat_model import Layout, learn


def test_neighbouring_beats_fade_into_each_other_without_a_seam():
    layout = Layout(np.array([100, 190, 400, 470]), 600, 250)
    assert np.allclose(layout.paste(np.ones_like(layout.fades))[40:600], 1)


def test_ectopic_beats_get_their_own_template_and_the_model_redraws_the_ecg():
    frame = ecg(90, "ectopy", 10, 80)
    values, near = frame.values, find_beats(frame)
    model = learn(values, near, frame.rate_hz, tolerance=0.2)
    assert len(model.forms) >= 2
    drawn = model.synthesise(model.fit(values, near), len(values))
    assert np.corrcoef(drawn, values)[0, 1] > 0.95


def test_too_few_beats_give_no_model():
    assert learn(np.zeros(1_000), np.array([100, 400]), 250, 1.0) is None
