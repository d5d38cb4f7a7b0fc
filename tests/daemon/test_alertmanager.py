"""A real Alertmanager, told by a daemon whose clock is not the same as its own."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.daemon.receivers import Alertmanager, Receiver
from tests.daemon.test_notifications import case
from vitalward.daemon.notifiers import alertmanager
from vitalward.daemon.notifiers.notifier import Undelivered
from vitalward.settings.notifications import Channel
from vitalward.signals.times import HOUR


@pytest.mark.parametrize("off_ns", [-HOUR, HOUR])
def test_alerts_fire_linger_and_end_whatever_the_two_clocks_say(
    off_ns, tmp_path, free_port, program, monkeypatch
):
    clock = SimpleNamespace(off_ns=off_ns, time_ns=lambda: time.time_ns() + clock.off_ns)
    monkeypatch.setattr(alertmanager, "time", clock)
    active, brief = case("p", age_ns=-off_ns), case("brief", ended=True, age_ns=-off_ns)

    async def tell(manager):
        def firing():
            return sorted(alert["labels"]["patient"] for alert in manager.firing())

        notifier = alertmanager.Alertmanager("manager", Channel(alertmanager=manager.url))
        with manager:
            for one in (active, brief):
                await notifier.send(one.as_json() | {"events": ["raised"]})
            assert firing() == ["brief", "p"]
        with suppress(Undelivered):
            await notifier.refresh({})
        with manager:  # It keeps no alert over a restart.
            await notifier.refresh({active.alert.id: active})
            assert firing() == ["brief", "p"]
            clock.off_ns += notifier.channel.linger_ns
            await notifier.refresh({active.alert.id: active})
            assert firing() == ["p"]
        await notifier.close()

    with Receiver() as receiver:
        asyncio.run(tell(Alertmanager(tmp_path, free_port(), program, receiver.url)))
