"""The vetted record in the daemon: `daemon.release`.

`settling` stores how far verdicts are final, `courier` carries what may leave to a FHIR server,
`server` speaks to it, and `warnings` tell the operator. store/release.py decides what may leave.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vitalward.daemon.release import warnings
from vitalward.daemon.release.courier import Courier
from vitalward.daemon.release.server import Server
from vitalward.daemon.release.settling import Settling
from vitalward.daemon.release.status import Status
from vitalward.settings.fhir import Fhir
from vitalward.signals.times import FOREVER, NEVER
from vitalward.store import release
from vitalward.store.release import Stretch

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

__all__ = ["Release", "Status"]


class Release:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._settings = daemon.settings.fhir or Fhir()
        url = self._settings.url
        self._server = Server(url, self._settings) if url else None
        self._status = Status(url)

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
        ward, storage, metrics = self._daemon.ward, self._daemon.storage, self._daemon.metrics
        assert ward
        async with asyncio.TaskGroup() as tasks:
            settling = Settling(ward, storage)
            tasks.create_task(settling.run())
            await self._daemon.until_leading()
            tasks.create_task(warnings.warn(ward, self._status))
            if self._server:
                warnings.measure(metrics, self._status)
                await settling.caught_up.wait()
                parts = self._settings, self._server, ward, storage, metrics, self._status
                tasks.create_task(Courier(*parts).run())
