"""Loads or compiles every kernel, so that no patient's first frame waits for the compiler."""

from dataclasses import replace

import numpy as np

from vitalward.models.cardiac import timing
from vitalward.monitors.alignment import Rows
from vitalward.monitors.foresight import STEP_NS, Foresight
from vitalward.monitors.shapes import ShapeEntry, ShapeMatcher, read_shape
from vitalward.monitors.stl import parse
from vitalward.pipeline.pipeline import Pipeline
from vitalward.settings import Policy
from vitalward.signals.batches import Series
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Frame, Readings, Waveform
from vitalward.signals.joining import Joiner
from vitalward.signals.times import MINUTE, SECOND

_RATE_HZ = 125


def warm_up(policy: Policy) -> None:
    """Run a patient whose every signal goes flat, so that the code that raises alerts runs too."""
    frames: list[Frame] = []
    for name, signal in policy.catalogue.items():
        if signal.form == "waveform" and (
            name in policy.rule_set.signals or not name[-1].isdigit()
        ):
            frames.append(Waveform("warm", name, 0, _RATE_HZ, np.zeros(20 * _RATE_HZ)))
        elif signal.form in ("reading", "event"):
            frames.append(Readings("warm", name, np.arange(2) * SECOND, np.array([1.0, 2.0])))
    pipeline = Pipeline(replace(policy, forecast_error=""), "live")
    pipeline.update(frames, 20 * SECOND)
    pipeline.update([], MINUTE)
    pipeline.load("warm", pipeline.save("warm"), {})
    pipeline.finish(MINUTE)
    pipeline.vetters.models["glucose"].enrolment(0)
    timing.tolerance_s(np.zeros(1, timing.BOND)[0])
    _warm_for_reloads()


def _warm_for_reloads() -> None:
    """A reload may bring the first rule on the forecast, or the first shape that is not a beat."""
    slots, times_ns, values = np.zeros(2, np.int64), np.arange(2) * SECOND, np.ones(2)
    foresight = Foresight(parse("glucose > 0"), {}, {"glucose": MINUTE}, STEP_NS, 0.9)
    foresight.grow(1)
    foresight.update(Rows(slots, times_ns, values[None]), ["glucose"], None)
    wave = Waveform("warm", "ppg", 0, _RATE_HZ, np.zeros(_RATE_HZ))
    (joiner := Joiner()).grow(1)
    segments = joiner.join_waveforms(slots[:1], [wave])[0]
    for signal, samples in ("spo2", Series(slots, times_ns, values)), ("ppg", segments):
        entry = ShapeEntry(signal, "1s", "1", "lin(duration in [2s, 3s])")
        ShapeMatcher(read_shape(entry, BUILT_IN)).update(samples)
