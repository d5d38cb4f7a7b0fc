"""One POST for each notice: the alert's JSON, with a title and a message for people."""

import time

from vitalward.daemon.notifiers import wording
from vitalward.daemon.notifiers.notifier import Notice, Notifier
from vitalward.daemon.notifiers.posting import Address
from vitalward.settings.notifications import Channel
from vitalward.signals.times import format_time

VERSION = 1


class Webhook(Notifier):
    def __init__(self, name: str, channel: Channel) -> None:
        super().__init__(name, channel)
        self._address = Address(channel.webhook or "", channel)

    async def send(self, notice: Notice) -> None:
        now_ns = time.time_ns()
        words = {"title": wording.title(notice), "message": wording.message(notice, now_ns)}
        await self._address.request(
            {"version": VERSION, **notice, **words, "sent": format_time(now_ns)}
        )

    async def close(self) -> None:
        await self._address.close()
