"""Deletes samples that are past the operator's retention, in small steps between batches."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy.exc import DBAPIError

from vitalward.signals.times import NEVER
from vitalward.store import samples
from vitalward.store.operations import expiry
from vitalward.store.operations.expiry import Stream

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon

log = logging.getLogger(__name__)

# From the start of one pass to the start of the next. It rests this many times as long as it works.
PASS_EVERY_S = 6 * 3_600
REST = 10


async def run(daemon: "Daemon") -> None:
    if not daemon.settings.retention.kept_ns:
        return
    deleted = daemon.metrics.counter("rows_expired", "Blocks and readings deleted as too old.")
    while True:
        while daemon.problem:  # noqa: ASYNC110  (a worker has no patients until it is ready)
            await asyncio.sleep(1)
        due_s, count = time.monotonic() + PASS_EVERY_S, 0
        assert daemon.ward
        for patient in list(daemon.ward.pipeline.patients):
            with suppress(DBAPIError):  # the ward reports a failing store
                count += (own := await _expire_patient(daemon, patient))
                deleted.inc(own)
        log.info("retention deleted %d blocks and readings", count)
        await asyncio.sleep(due_s - time.monotonic())


async def _expire_patient(daemon: "Daemon", patient: str) -> int:
    storage, settings, count = daemon.storage, daemon.settings, 0
    delivering = bool(settings.fhir and settings.fhir.url)
    began_s = time.monotonic()
    present_ns = await storage.read(partial(expiry.present_ns, now_ns=time.time_ns()))
    for _, signal in await storage.read(partial(samples.extents, patients=[patient])):
        for kind, kept_ns in settings.retention.kept_ns.items():
            stream, from_ns, until_ns = Stream(patient, signal, kind), NEVER, present_ns - kept_ns
            find = partial(expiry.next_step, stream=stream, until_ns=until_ns)
            while step := await storage.read(partial(find, from_ns=from_ns)):
                expire = partial(
                    expiry.expire,
                    stream=stream,
                    step=step,
                    until_ns=until_ns,
                    delivering=delivering,
                )
                count += await storage.write(expire)
                await asyncio.sleep(REST * (time.monotonic() - began_s))
                from_ns, began_s = step[1], time.monotonic()
    await asyncio.sleep(REST * (time.monotonic() - began_s))
    return count
