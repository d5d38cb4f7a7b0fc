"""Watches wearable medical streams with temporal logic and personal physiological models."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.models.beats import detect_beats
    from vitalward.monitors.stl import Monitor
    from vitalward.pipeline.replay import find_alerts
    from vitalward.signals.recordings import find_recordings, read_recording

__all__ = ["Monitor", "detect_beats", "find_alerts", "find_recordings", "read_recording"]

# Loaded on first use, so that the command line starts without numpy or numba.
_HOMES = {
    "Monitor": "vitalward.monitors.stl",
    "detect_beats": "vitalward.models.beats",
    "find_alerts": "vitalward.pipeline.replay",
    "find_recordings": "vitalward.signals.recordings",
    "read_recording": "vitalward.signals.recordings",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
