"""Tells systemd that the daemon is ready, and feeds its watchdog. The protocol is sd_notify(3)."""

import asyncio
import os
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

_LOOK_EVERY_S = 5.0


async def report(daemon: "Daemon") -> None:
    """The watchdog is fed only if the batch loop has stirred since the last look.

    A loop that waits for a store or broker that is away does stir: a restart would not mend that.
    """
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    assert daemon.ward
    if address.startswith("@"):
        address = "\0" + address[1:]
    every_s = _LOOK_EVERY_S
    if limit_us := int(os.environ.get("WATCHDOG_USEC", 0)):
        every_s = min(every_s, limit_us / 1e6 / 4)
    seen_s = None
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.setblocking(False)
        while True:
            lines = ["READY=1", f"STATUS={(daemon.problem or 'Monitoring').splitlines()[0]}"]
            if daemon.ward.stirred_s != seen_s:
                seen_s = daemon.ward.stirred_s
                lines.append("WATCHDOG=1")
            with suppress(OSError):  # as while systemd executes itself anew
                manager.sendto("\n".join(lines).encode(), address)
            await asyncio.sleep(every_s)
