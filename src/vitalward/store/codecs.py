"""For `packed` messages: who may be lossy, the models that packets name, and packets that wait."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, delete, func, select

from vitalward.compression import CODECS
from vitalward.errors import InputError
from vitalward.store import schema
from vitalward.store.database import append
from vitalward.store.handling import actions
from vitalward.store.schema.packets import beat_models, grants, waiting_packets

LOSSY = tuple(codec for codec in CODECS if codec != "lossless")
# For each patient and signal: the model in use, and those whose acknowledgement may be lost.
MODELS_KEPT = 4

Stream = tuple[str, str]  # a patient and a signal


class Grant(NamedTuple):
    id: int
    device: str
    codecs: list[str]


def allow(
    connection: Connection, device: str, codecs: Collection[str], who: str, now_ns: int
) -> None:
    """Set which lossy codecs a device may use, in place of those that it had."""
    if unknown := [codec for codec in codecs if codec not in LOSSY]:
        raise InputError(
            f"{unknown[0][:40]!r} is not a lossy codec: use {', '.join(LOSSY)}. "
            "lossless is always allowed"
        )
    patient = connection.scalar(select(schema.devices.c.patient).filter_by(username=device))
    if patient is None:
        raise InputError(f"there is no device {device[:80]!r}: `vitalward device list` names them")
    grant = {"device": device, "codecs": [codec for codec in LOSSY if codec in codecs]}
    append(connection, grants, [grant])
    note = f"{device} may use {', '.join(grant['codecs']) or 'no lossy codec'}"
    actions.record(connection, who, "codecs", patient, now_ns, **grant, note=note)


def granted(connection: Connection, after: int = 0) -> list[Grant]:
    query = select(grants).where(grants.c.id > after).order_by(grants.c.id)
    return [Grant(*row) for row in connection.execute(query)]


def _of(table: Table, stream: Stream) -> list[Any]:
    return [table.c.patient == stream[0], table.c.signal == stream[1]]


def _add(connection: Connection, table: Table, packets: Iterable[tuple[Stream, bytes]]) -> None:
    rows = [{"patient": p, "signal": signal, "packet": packet} for (p, signal), packet in packets]
    append(connection, table, rows)


def keep_model(connection: Connection, stream: Stream, packet: bytes) -> None:
    """Make a model the newest of its signal, and drop the oldest past MODELS_KEPT."""
    own, columns = _of(beat_models, stream), beat_models.c
    connection.execute(delete(beat_models).where(*own, columns.packet == packet))
    _add(connection, beat_models, [(stream, packet)])
    kept = select(columns.id).where(*own).order_by(columns.id.desc()).limit(MODELS_KEPT)
    oldest = min(connection.scalars(kept))
    connection.execute(delete(beat_models).where(*own, columns.id < oldest))


def models(connection: Connection, stream: Stream) -> list[bytes]:
    return list(connection.scalars(select(beat_models.c.packet).where(*_of(beat_models, stream))))


def add_waiting(connection: Connection, packets: Iterable[tuple[Stream, bytes]]) -> None:
    _add(connection, waiting_packets, packets)


def count_waiting(connection: Connection) -> dict[Stream, int]:
    stream = waiting_packets.c.patient, waiting_packets.c.signal
    rows = connection.execute(select(*stream, func.count()).group_by(*stream))
    return {(patient, signal): count for patient, signal, count in rows}


def first_waiting(connection: Connection, stream: Stream, most: int) -> list[tuple[int, bytes]]:
    """The id and bytes of a signal's oldest packets."""
    columns = waiting_packets.c
    query = select(columns.id, columns.packet).where(*_of(waiting_packets, stream))
    return [(row.id, row.packet) for row in connection.execute(query.order_by("id").limit(most))]


def remove_waiting(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(delete(waiting_packets).where(waiting_packets.c.id.in_(ids)))
