"""A dead man's switch: something elsewhere raises the alarm when these requests stop."""

import asyncio
import logging
import time
from collections.abc import Callable

from vitalward.daemon.notifiers.notifier import Status, reason
from vitalward.daemon.notifiers.posting import Address
from vitalward.settings import notifications

log = logging.getLogger(__name__)

_RETRY_S = 5.0


class Heartbeat:
    def __init__(self, settings: notifications.Heartbeat) -> None:
        self.status = Status("heartbeat", "heartbeat")
        self.address = Address(settings.url, settings)
        self._every_s = settings.every_s

    async def run(self, is_well: Callable[[], bool]) -> None:
        while True:
            beaten = is_well() and await self._beat()
            await asyncio.sleep(self._every_s if beaten else min(self._every_s, _RETRY_S))

    async def _beat(self) -> bool:
        status = self.status
        try:
            await self.address.request()
        except Exception as error:
            if status.failing_ns is None:
                log.warning("cannot send the heartbeat (%s); will retry", reason(error))
            status.error, status.failing_ns = reason(error), status.failing_ns or time.time_ns()
            return False
        status.failing_ns, status.delivered_ns = None, time.time_ns()
        return True
