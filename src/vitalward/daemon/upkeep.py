"""The operator's tasks that run beside the monitoring."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from vitalward.daemon import erasing, retention, systemd

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon


def tasks(daemon: "Daemon") -> list[tuple[str, Coroutine[Any, Any, None]]]:
    return [
        ("reporting to systemd", systemd.report(daemon)),
        ("retention", retention.run(daemon)),
        ("erasing", erasing.run(daemon)),
    ]
