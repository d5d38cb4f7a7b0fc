"""Simulated patients with things to alarm about, and the alerts that replay finds in them."""

from vitalward.pipeline.replay import replay
from vitalward.settings import load_settings
from vitalward.signals import wire
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator import Event, VirtualPatient

EVENTS = "asystole", "tachycardia", "bradycardia", "lead-off"


def one_second_frames(number, start_ns, duration_ns, every_ns=2 * MINUTE):
    """Patient `pN`, with a cardiac event at intervals and a low half-way."""
    times_ns = range(every_ns + number * SECOND, duration_ns - MINUTE, every_ns)
    script = [Event(EVENTS[(number + i) % 4], at_ns) for i, at_ns in enumerate(times_ns)]
    script.append(Event("low", duration_ns // 2))
    signals = "ecg", "ppg", "glucose"
    patient = VirtualPatient(
        f"p{number}", number, start_ns, script, signals=signals, history_ns=HOUR
    )
    ends_ns = range(start_ns + SECOND, start_ns + duration_ns + 1, SECOND)
    frames = (frame for end_ns in ends_ns for frame in patient.frames(end_ns))
    return [piece for frame in frames for piece in wire.split(frame)]


def episodes(alerts):
    return sorted(
        (a.patient, a.rule, a.onset_ns, a.raised_ns, a.resolved_ns or 0, a.priority)
        for a in alerts
        if a.kind != "technical"
    )


def replayed(frames):
    slices = (frames[first : first + 2_000] for first in range(0, len(frames), 2_000))
    return replay(load_settings(None)[1], frames[0].patient, slices).findings.alerts
