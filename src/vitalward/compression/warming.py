"""Loads or compiles the decoders' kernels, so that no packet waits for the compiler."""

import numpy as np

from vitalward.compression import cs
from vitalward.compression.codecs import CODECS, decode, encode
from vitalward.compression.shared_model import SPECTRUM_BINS, share
from vitalward.models.beat_model import BEFORE_S, BeatModel, Form, beat_samples
from vitalward.signals.frames import MISSING_SAMPLE, Waveform

_RATE_HZ = 125


def warm_up_decoders() -> None:
    """Pack a row of spikes, with a hole in it, by every codec, and decode it."""
    peak, places = round(BEFORE_S * _RATE_HZ), np.arange(beat_samples(_RATE_HZ))
    template = 200 * np.exp(-(((places - peak) / 2) ** 2))
    form = Form(template, (template / np.linalg.norm(template))[None], np.array([20.0]), 50)
    model = share(BeatModel(_RATE_HZ, (form,), _RATE_HZ), 1.0, 2.0, np.ones(SPECTRUM_BINS))
    samples = np.resize(np.resize(template, _RATE_HZ), cs.BLOCK).astype(np.int16)
    samples[-3] = MISSING_SAMPLE
    frame = Waveform("", "ecg", 0, _RATE_HZ, samples, 1.0)
    near = np.arange(peak, cs.BLOCK, _RATE_HZ)
    for codec, own in [*((codec, model) for codec in CODECS), ("cs", None)]:
        decode(encode(frame, codec, model=own, near=near).packet, {model.id: model})
