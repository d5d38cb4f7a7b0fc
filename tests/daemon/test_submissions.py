"""Frames that come by HTTP wait for a batch, within bounds."""

import asyncio

import numpy as np
import pytest

from vitalward.daemon import submissions
from vitalward.signals.frames import Readings
from vitalward.signals.wire import Refusal


def reading(patient, time_ns=0):
    return [Readings(patient, "glucose", np.array([time_ns]), np.array([45.0]))]


@pytest.mark.parametrize("time_ns", [-(2**63), 2**63 - 1])
def test_a_time_that_the_store_cannot_hold_never_reaches_a_batch(time_ns):
    waiting = submissions.Submissions()
    with pytest.raises(Refusal, match="too far from the present"):
        waiting.add(reading("ann", time_ns))
    assert not waiting


def test_only_those_whose_patient_has_left_are_turned_away():
    async def outcomes():
        waiting = submissions.Submissions()
        sent = [waiting.add(reading(patient)) for patient in ("left", "stays")]
        waiting.turn_away("left".__eq__)
        submissions.confirm(waiting.take())
        return await asyncio.gather(*sent, return_exceptions=True)

    left, stays = asyncio.run(outcomes())
    assert isinstance(left, ConnectionError)
    assert stays is None
