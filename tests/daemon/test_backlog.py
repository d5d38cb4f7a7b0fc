"""A backlog gives replay's episodes, in whatever order it is uploaded."""

import random
import time

import pytest

from tests.daemon.scenario import episodes, one_second_frames, replayed
from vitalward.signals.times import MINUTE, SECOND

DURATION_NS = 30 * MINUTE


def shuffled(frames):
    minutes = [frames[first : first + 120] for first in range(0, len(frames), 120)]
    random.Random(1).shuffle(minutes)
    return [frame for minute in minutes for frame in minute]


ORDERS = {
    "oldest first": lambda frames: frames,
    "oldest first, behind live frames": lambda frames: frames[-20:] + frames[:-20],
    "newest first": lambda frames: frames[::-1],
    "after an outage": lambda frames: frames[:1000] + frames[2000:] + frames[1000:2000],
    "shuffled": shuffled,
}


@pytest.fixture(scope="module")
def uploaded(daemon):
    start_ns = time.time_ns() // SECOND * SECOND - DURATION_NS
    recordings = [one_second_frames(n, start_ns, DURATION_NS) for n in range(len(ORDERS))]
    devices = [
        daemon.device(frames[0].patient).send(order(frames))
        for frames, order in zip(recordings, ORDERS.values(), strict=True)
    ]
    for device in devices:
        device.flush()
    daemon.settle()
    return dict(zip(ORDERS, recordings, strict=True))


@pytest.mark.parametrize("order", ORDERS)
def test_the_episodes_equal_replays(daemon, uploaded, order):
    frames = uploaded[order]
    expected = episodes(replayed(frames))
    assert len(expected) > 8
    assert episodes(a for a in daemon.alerts() if a.patient == frames[0].patient) == expected
