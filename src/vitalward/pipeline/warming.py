"""Loads or compiles every kernel, so that no patient's first frame waits for the compiler."""

from dataclasses import replace

import numpy as np

from vitalward.pipeline.pipeline import Pipeline
from vitalward.settings import Policy
from vitalward.signals.frames import Frame, Readings, Waveform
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
    pipeline = Pipeline(replace(policy, forecast_refusal=""), "live")
    pipeline.update(frames, 20 * SECOND)
    pipeline.update([], MINUTE)
    pipeline.load("warm", pipeline.save("warm"), {})
    pipeline.finish(MINUTE)
