"""Simulated ECGs for the codecs' tests."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from vitalward.compression.codecs import find_beats, learn_model
from vitalward.signals.times import SECOND
from vitalward.simulator.patient import VirtualPatient
from vitalward.simulator.script import Event


@cache
def ecg(seconds, event=None, at_s=0, for_s=10):
    script = [Event(event, at_s * SECOND, for_s * SECOND)] if event else []
    frames = VirtualPatient("p", 3, 0, script, signals=["ecg"]).frames(seconds * SECOND)
    return replace(frames[0], samples=np.concatenate([frame.samples for frame in frames]))


@cache
def model_for(codec):
    frame = ecg(60)
    return learn_model(frame, find_beats(frame), codec, 9.0)


def seconds(frame, first, stop):
    return frame.cut(round(first * frame.rate_hz), round(stop * frame.rate_hz))
