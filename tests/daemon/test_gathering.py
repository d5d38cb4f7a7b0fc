"""A batch takes what keeps coming, also while the loop naps."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from vitalward.daemon import gathering


@pytest.mark.parametrize("is_quiet", [True, False])
def test_a_batch_waits_for_messages_that_keep_coming(is_quiet, monkeypatch):
    monkeypatch.setattr(gathering, "GATHER_S", 600)
    assert asyncio.run(gathered(20, is_quiet)) == 20


async def gathered(sent, is_quiet):
    transport = SimpleNamespace(pending=gathering.BUSY_MESSAGES, wait=lambda: asyncio.sleep(0))
    gatherer = gathering.Gathering(transport, lambda: is_quiet)
    await gatherer.wait(has_other_work=True)
    ours, theirs = socket.socketpair()

    def read_one():
        transport.pending += len(ours.recv(1))

    with ours, theirs:
        transport.pending = 0
        theirs.sendall(bytes(sent))
        asyncio.get_running_loop().add_reader(ours, read_one)
        await asyncio.sleep(0)
        await gatherer.wait(has_other_work=False)
        asyncio.get_running_loop().remove_reader(ours)
    return transport.pending
