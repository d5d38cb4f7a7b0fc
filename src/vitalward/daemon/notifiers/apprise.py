"""Phones, chat and mail, through the apprise library."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from vitalward.daemon.notifiers import wording
from vitalward.daemon.notifiers.notifier import Notice, Notifier, Undelivered
from vitalward.daemon.notifiers.posting import check_encrypted
from vitalward.errors import InputError
from vitalward.settings.notifications import Channel, reveal
from vitalward.store.handling.cases import LOUD, Change

_TYPES = {"high": "failure", "medium": "warning", "low": "info"}


class Apprise(Notifier):
    """One URL a channel, so that a retry reaches nobody twice."""

    def __init__(self, name: str, channel: Channel) -> None:
        super().__init__(name, channel)
        try:
            import apprise
        except ImportError:
            raise InputError(
                "apprise is not installed; `pip install 'vitalward[notify]'`"
            ) from None
        # Its log quotes addresses and messages.
        logging.getLogger("apprise").propagate = False
        asset = apprise.AppriseAsset(app_id="vitalward", http_redirects=False, async_mode=False)
        service = apprise.Apprise.instantiate(reveal(channel.apprise or ""), asset)
        if service is None:
            raise InputError(
                "apprise cannot use the URL; check it with `apprise --dry-run -b x URL`"
            )
        service.redirects = False
        # A service with a `protocol` has a plain form. The rest only speak TLS.
        if service.protocol and service.host:
            is_encrypted = bool(service.secure)
            check_encrypted(service.host, is_encrypted, channel, "the service's secure scheme")
        self._apprise = apprise.Apprise(service, asset=asset)
        self._thread = ThreadPoolExecutor(1, "apprise")

    def wants(self, change: Change) -> bool:
        """A phone hears the calls and their outcome, and nothing during a snooze."""
        is_news = change.event in LOUD or change.event in ("acknowledged", "resolved")
        return is_news and change.case.marks.snoozed_until_ns is None and super().wants(change)

    async def send(self, notice: Notice) -> None:
        def notify() -> bool:
            return bool(
                self._apprise.notify(
                    body=wording.message(notice, time.time_ns()),
                    title=wording.title(notice),
                    notify_type=_TYPES[notice["priority"]] if wording.is_call(notice) else "info",
                    body_format="text",  # so that it is escaped for a service that reads markup
                    timeout=self.channel.timeout_s,
                )
            )

        if not await asyncio.get_running_loop().run_in_executor(self._thread, notify):
            raise Undelivered("the service could not be reached, or did not take it")

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
