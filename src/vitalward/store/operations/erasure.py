"""Erasing a patient. A command asks for it, and whichever process holds them carries it out.

Every table with a `patient` column is covered without being named here.
"""

import logging
import re
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Table, delete, select, tuple_, update

from vitalward.errors import InputError
from vitalward.security.audit import AuditChain, Entry
from vitalward.signals.catalogue import PATIENT_ID
from vitalward.store import accounts, audit, events, keys, log, partitions, schema
from vitalward.store.database import upsert
from vitalward.store.handling import care
from vitalward.store.handling.terms import Terms
from vitalward.store.packing import pack, unpack
from vitalward.store.schema.handling import pending, requests

logger = logging.getLogger(__name__)


# Rows deleted in one transaction, which a batch of frames may have to wait for.
_AT_ONCE = {schema.release.unconfirmed: 5_000, schema.blocks: 200, schema.readings: 5_000}


def _naming() -> list[Table]:
    return [table for table in schema.metadata.sorted_tables if "patient" in table.c]


def check(connection: Connection, data_dir: Path, patients: Collection[str], note: str) -> None:
    """Raise InputError, before anything is deleted, if the erasure could not be complete."""
    if audit.latest(connection, 1):
        keys.open_key_file(connection, data_dir)
    for patient in patients:
        found = (select(table.c.patient).filter_by(patient=patient).limit(1) for table in _naming())
        if not PATIENT_ID.fullmatch(patient) or not (
            any(map(connection.scalar, found)) or log.tail(connection, patient)
        ):
            raise care.unknown(patient)
        if patient in re.findall(r"\w(?:[\w.-]*\w)?", note):
            raise InputError("note: names the patient, and would be kept; give a reference instead")
        if patient in Terms.load(connection).parameters:
            raise InputError(
                f"{patient} is under `patients` in the settings: remove that entry, and reload or "
                "start the daemon"
            )


def shut_out(connection: Connection, patient: str, who: str, now_ns: int) -> None:
    """The first step, so that no more arrives. If the rest is cut short, the chain shows this."""
    events.note(connection, who, "erasure begun", patient, now_ns)
    for device in accounts.devices(connection):
        if device.patient == patient and not device.revoked_ns:
            accounts.revoke_device(connection, device.username, now_ns, by=who)


def delete_some(connection: Connection, patient: str) -> bool:
    """Some of the samples, which may be years', so that little is left for `carry_out`."""
    for table, most in _AT_ONCE.items():
        some = select(*table.primary_key).filter_by(patient=patient).limit(most)
        if connection.execute(delete(table).where(tuple_(*table.primary_key).in_(some))).rowcount:
            return True
    return False


def ask(connection: Connection, patients: Collection[str], who: str, note: str) -> None:
    rows = [{"patient": p, "who": who, "note": note} for p in patients]
    upsert(connection, requests, rows)


def asked(connection: Connection) -> set[str]:
    """The patients who have yet to be erased."""
    return set(connection.scalars(select(requests.c.patient)))


class Search(NamedTuple):
    """The entries that name a patient, among the audit chain's first `length`."""

    patient: str
    entries: list[Entry]
    length: int


def search(connection: Connection, patient: str) -> Search:
    """The slow part of an erasure, which needs no write transaction."""
    return Search(patient, audit.about(connection, patient), audit.length(connection))


def erase(connection: Connection, chain: AuditChain | None, search: Search) -> None:
    """Carry out one request, if it still waits. Only an empty audit chain needs no key."""
    if request := connection.execute(select(requests).filter_by(patient=search.patient)).first():
        entries = search.entries + audit.about(connection, search.patient, search.length)
        if entries:
            assert chain
            audit.erase(connection, chain, entries)
        _delete(connection, search.patient)
        details = {"entries": len(entries), "note": request.note}
        events.note(connection, request.who, "patient erased", "", time.time_ns(), **details)


def carry_out(
    connection: Connection, data_dir: Path, is_mine: Callable[[str], bool] = lambda _: True
) -> None:
    """Call it before patients are loaded. Without the key file the requests stay."""
    for patient in filter(is_mine, sorted(asked(connection))):
        found, chain = search(connection, patient), None
        try:
            if found.entries:
                chain = AuditChain(keys.open_key_file(connection, data_dir))
        except InputError as error:
            logger.error("a patient cannot be erased: %s", error)
            continue
        erase(connection, chain, found)


def _delete(connection: Connection, patient: str) -> None:
    devices = select(schema.devices.c.username).filter_by(patient=patient)
    for device in (schema.access.uploader_secrets.c.username, schema.packets.grants.c.device):
        connection.execute(delete(device.table).where(device.in_(devices)))
    for id_, notice in connection.execute(select(pending.c.id, pending.c.notice)).all():
        if notice["patient"] == patient:
            connection.execute(delete(pending).filter_by(id=id_))
    _drop_from_log(connection, patient)
    # A key's row stays, blank, since a process that follows the keys must see it go.
    own = schema.access.keys.c.patient == patient
    keys.retire(connection, "", 0, own)
    blank = {"patient": "", "device": "", "signals": [], "added_ns": 0, "used_ns": None}
    connection.execute(update(schema.access.keys).where(own).values(blank))
    for table in _naming():
        connection.execute(delete(table).filter_by(patient=patient))


def _drop_from_log(connection: Connection, patient: str) -> None:
    own = {"partition": partitions.partition_of(patient, partitions.count(connection))}
    for position in connection.scalars(select(schema.log.c.position).filter_by(**own)).all():
        row = own | {"position": position}
        packed = connection.execute(select(schema.log.c.frames).filter_by(**row)).scalar_one()
        frames = unpack(packed) if patient.encode() in packed else []
        if len(others := [frame for frame in frames if frame.patient != patient]) < len(frames):
            connection.execute(update(schema.log).filter_by(**row).values(frames=pack(others)))
