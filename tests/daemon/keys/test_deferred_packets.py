import asyncio
from unittest.mock import AsyncMock, MagicMock, Mock

import numpy as np
import pytest

from vitalward.compression import Encoder
from vitalward.daemon import unpacking
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.storage import Storage
from vitalward.signals.catalogue import BUILT_IN
from vitalward.signals.frames import Waveform
from vitalward.signals.times import SECOND

STREAM = "ada", "ecg"


@pytest.mark.parametrize("sealed", [(True, True), (True, False), (False, True)])
def test_pairing_hears_deferred_packets_only_if_all_were_sealed(tmp_path, monkeypatch, sealed):
    monkeypatch.setattr(unpacking, "LIVE_BUDGET_S", -1e-9)
    ward, encoder = MagicMock(submit=AsyncMock()), Encoder("lossless", 9.0)
    ward.pipeline.policy.catalogue = BUILT_IN

    async def defer(storage):
        unpacker = unpacking.Unpacker(ward, storage, Metrics())
        for second, is_sealed in enumerate(sealed):
            frame = Waveform(*STREAM, second * SECOND, 125, np.ones(125, np.int16), 0.001)
            [packet] = encoder.feed(frame) + encoder.flush()
            assert not unpacker.unpack(STREAM, "patch", packet, Mock(), is_sealed=is_sealed)
        await storage.write(unpacker.write)
        unpacker.committed()
        await unpacker._catching_up
        assert not unpacker.is_waiting(STREAM)

    with Storage(tmp_path) as storage:
        asyncio.run(defer(storage))
    heard = [(call.args[0].start_ns, call.args[1]) for call in ward.pairings.hear.call_args_list]
    assert heard == ([(0, "patch"), (SECOND, "patch")] if all(sealed) else [])
