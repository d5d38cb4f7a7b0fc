"""A test notification, sent straight to the receivers."""

import asyncio
import time

from msgspec.structs import replace

from vitalward.daemon.conditions import system_alert
from vitalward.daemon.notifiers import make_notifiers
from vitalward.daemon.notifiers.notifier import Notifier, reason
from vitalward.settings.notifications import Notifications
from vitalward.store import alerts
from vitalward.store.handling.cases import Case


async def try_channels(settings: Notifications, who: str) -> dict[str, str | None]:
    """By channel, why it failed. There is no heartbeat, which would vouch for a dead daemon."""
    notifiers, _ = make_notifiers(replace(settings, heartbeat=None))
    now_ns = time.time_ns()
    summary = f"This is a test, sent by {who}. It is about no patient."
    alert = system_alert("TestNotification", "high", summary, now_ns)
    notice = Case.unhandled(alerts.stored(alert, now_ns), calls=1).as_json() | {
        "events": ["raised"]
    }

    async def attempt(notifier: Notifier) -> str | None:
        try:
            await notifier.send(notice)
        except Exception as error:
            return reason(error)
        finally:
            await notifier.close()
        return None

    errors = await asyncio.gather(*map(attempt, notifiers))
    return dict(zip(settings.channels, errors, strict=True))
