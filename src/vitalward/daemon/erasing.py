"""Erases the patients that a command has asked for, between two batches of the others."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.mqtt.endpoint import Endpoint
from vitalward.security.audit import AuditChain
from vitalward.store.operations import erasure
from vitalward.store.partitions import Share

if TYPE_CHECKING:
    from vitalward.daemon.service import Daemon
    from vitalward.daemon.ward import Ward

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0


@dataclass
class _Only(Share):
    """One patient, whom a ward gives up as it would a partition."""

    partitions: frozenset[int] = frozenset()
    patient: str = ""

    def owns(self, patient: str) -> bool:
        return patient == self.patient


async def run(daemon: "Daemon") -> None:
    """Without the key file the requests wait for a start that has it."""
    ward = daemon.ward
    assert ward
    while key_file := ward.keyring.key_file:
        await asyncio.sleep(LOOK_EVERY_S)
        with suppress(DBAPIError):  # the ward reports a failing store
            asked = [] if ward.stopped else await daemon.storage.read(erasure.asked)
            for patient in filter(ward.share.owns, asked):
                await _erase(daemon, ward, AuditChain(key_file), patient)
                await asyncio.sleep(LOOK_EVERY_S)  # the other patients' turn


async def _erase(daemon: "Daemon", ward: "Ward", chain: AuditChain, patient: str) -> None:
    daemon.nightscout.forget(patient)
    search = await daemon.storage.read(partial(erasure.search, patient=patient))
    async with ward.turning, daemon.handling.following:
        if not ward.share.owns(patient):
            return
        # Before, so that nothing more is written. After, since the ward rereads the store.
        _forget(daemon, ward, patient)
        await daemon.storage.write(partial(erasure.erase, chain=chain, search=search))
        _forget(daemon, ward, patient)
    log.info("erased a patient")


def _forget(daemon: "Daemon", ward: "Ward", patient: str) -> None:
    # A connection is otherwise closed for its device's revoked row, which is about to go.
    if isinstance(endpoint := daemon.transport, Endpoint):
        endpoint.drop(lambda who: who.patient == patient)
        endpoint.inbox.discard(lambda message: message.origin.identity.patient == patient)
    try:
        ward.reshuffle(_Only(patient=patient), None)
    except DBAPIError:
        daemon.storage.database.cut_off()  # half of it must never be written
        raise
    # Whoever gets this id next must not get these limits.
    if patient in (policy := ward.pipeline.policy).parameters:
        others = {name: own for name, own in policy.parameters.items() if name != patient}
        ward.apply(replace(policy, parameters=others))
