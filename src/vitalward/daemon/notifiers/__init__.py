"""Notifications: webhooks, Prometheus Alertmanager, apprise, and a heartbeat.

A `Notifier` knows one kind of receiver. A `Courier` takes it a channel's notices from the outbox.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from vitalward.daemon.notifiers.alertmanager import Alertmanager
from vitalward.daemon.notifiers.apprise import Apprise
from vitalward.daemon.notifiers.heartbeat import Heartbeat
from vitalward.daemon.notifiers.notifier import Notifier
from vitalward.daemon.notifiers.webhook import Webhook
from vitalward.errors import InputError
from vitalward.settings.notifications import Notifications

_NOTIFIERS: dict[str, type[Notifier]] = {
    "webhook": Webhook,
    "alertmanager": Alertmanager,
    "apprise": Apprise,
}


def make_notifiers(settings: Notifications) -> tuple[list[Notifier], Heartbeat | None]:
    """Reads the secrets and checks the addresses. It connects to nothing."""
    notifiers = []
    for name, channel in settings.channels.items():
        with _in(f"channel {name}"):
            notifiers.append(_NOTIFIERS[channel.service](name, channel))
    with _in("heartbeat"):
        return notifiers, Heartbeat(settings.heartbeat) if settings.heartbeat else None


@contextmanager
def _in(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"notifications, {place}: {error}") from None
