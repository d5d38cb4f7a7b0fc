import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from vitalward.sensor import play, playback
from vitalward.signals.frames import Readings, Waveform
from vitalward.signals.times import MILLISECOND, SECOND

NOW = 1_800_000_000 * SECOND


@pytest.fixture
def played(monkeypatch):
    """Plays on a clock that only sleeping moves, and gives each frame with when it was sent."""
    clock, sent = [NOW], []

    async def sleep(seconds):
        clock[0] += round(seconds * SECOND)

    async def publish(frame):
        sent.append((clock[0], frame))

    monkeypatch.setattr(playback, "time", SimpleNamespace(time_ns=lambda: clock[0]))
    monkeypatch.setattr(playback, "asyncio", SimpleNamespace(sleep=sleep))

    def run(chunks, **options):
        asyncio.run(play(SimpleNamespace(publish=publish), chunks, **options))
        return sent

    return run


def ecg(start_s, seconds):
    samples = np.arange(start_s * 250, (start_s + seconds) * 250).astype(np.int16)
    return Waveform("ada", "ecg", round(start_s * SECOND), 250.0, samples, 0.005)


def glucose(*times_s):
    times_ns = (np.array(times_s) * SECOND).astype(np.int64)
    return Readings("ada", "glucose", times_ns, np.full(len(times_s), 100.0))


def test_each_second_is_sent_when_its_last_sample_is_due_and_readings_in_between(played):
    sent = played([[glucose(11.5, 13.25), ecg(10, 2)], [], [ecg(12, 1.5)]])
    assert [
        (frame.signal, (frame.start_ns - NOW) // MILLISECOND, (when - NOW) // MILLISECOND)
        for when, frame in sent
    ] == [
        ("ecg", 0, 996),
        ("glucose", 1_500, 1_500),
        ("ecg", 1_000, 1_996),
        ("ecg", 2_000, 2_996),
        ("glucose", 3_250, 3_250),
        ("ecg", 3_000, 3_496),
    ]
    samples = np.concatenate([frame.samples for _, frame in sent if frame.signal == "ecg"])
    assert np.array_equal(samples, ecg(10, 3.5).samples)


def test_unshifted_past_goes_at_once_with_its_own_times(played):
    sent = played([[ecg(10, 2)]], shift_to_now=False)
    assert [(when, frame.start_ns) for when, frame in sent] == [
        (NOW, 10 * SECOND),
        (NOW, 11 * SECOND),
    ]


def test_chunks_are_read_only_one_ahead(played):
    read, ahead = [], []

    def chunks():
        for second in range(20):
            read.append(second)
            yield [ecg(second, 1)]

    played(chunks(), on_sent=lambda frame: ahead.append(len(read)))
    assert ahead == [*range(2, 21), 20]
