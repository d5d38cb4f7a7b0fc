"""The operator's tasks that run beside the monitoring."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy.exc import DBAPIError

from vitalward.daemon import retention, systemd
from vitalward.store.operations import erasure

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0


def tasks(daemon: "Daemon") -> list[tuple[str, Coroutine[Any, Any, None]]]:
    return [
        ("reporting to systemd", systemd.report(daemon)),
        ("retention", retention.run(daemon)),
        ("watching for erasures", _restart_for_erasures(daemon)),
    ]


async def _restart_for_erasures(daemon: "Daemon") -> None:
    """Only a new process is sure to hold nothing of a patient. It erases them before it loads."""
    assert daemon.ward
    while True:
        await asyncio.sleep(LOOK_EVERY_S)
        with suppress(DBAPIError):  # the ward reports a failing store
            asked = await daemon.storage.read(erasure.asked)
            # Without the key file a restart would erase nobody, again and again.
            if daemon.ward.keyring.key_file and any(map(daemon.ward.share.owns, asked)):
                log.warning("restarting, to erase a patient")
                daemon.must_restart = True
                daemon.ward.stop()
                return
