"""The vetted record in the daemon: `daemon.release`.

`settling` stores how far verdicts are final, `courier` carries what may leave to a FHIR server,
and `server` speaks to it. store/release.py decides what may leave.
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vitalward.daemon.release.status import Status
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store import release
from vitalward.store.release import Stretch

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

__all__ = ["Release", "Status"]


class Release:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._status = Status()

    async def quarantine(
        self,
        patient: str,
        signals: Sequence[str] = (),
        start_ns: int = NEVER,
        end_ns: int = FOREVER,
        limit: int = 200,
    ) -> list[Stretch]:
        """A patient's quarantined stretches, newest first. Each has `as_json()`.

        Those that an operator has released stay in the list, with an `override`.
        """
        wanted = time.time_ns(), signals, start_ns, end_ns, limit
        return await self._daemon.storage.read(lambda c: release.quarantined(c, patient, *wanted))

    async def release(
        self,
        patient: str,
        signal: str,
        start_ns: int,
        end_ns: int,
        *,
        by: str,
        why: str,
        manipulated: bool = False,
    ) -> list[Stretch]:
        """Release what is quarantined in a range of time, and record who did so and why.

        Raises InputError if `why` is empty, if nothing is quarantined then, or if some of it was
        found to be manipulated and `manipulated` does not confirm that. The caller checks the role.
        """
        asked = patient, signal, start_ns, end_ns, release.Override(by, time.time_ns(), why)
        return await self._daemon.storage.write(
            lambda c: release.release(c, *asked, manipulated=manipulated)
        )

    def status(self) -> dict[str, Any]:
        """How delivery stands, as JSON with the fields of `Status`. It names patients."""
        return self._status.as_json()

    async def run(self) -> None:
        pass
