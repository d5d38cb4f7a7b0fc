"""`vitalward cluster init`: prepares the store, and makes the partitions' sessions in NATS.

NATS acknowledges and then drops what is published to a partition that has no session yet.
"""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiomqtt
from sqlalchemy import Connection, delete, select

from vitalward.daemon.cluster.sessions import PARTITION_TOPICS, session_id, topics_of
from vitalward.daemon.listening import broker_addresses
from vitalward.daemon.mqtt.broker import mend_for, subscribe
from vitalward.daemon.mqtt.link import Link
from vitalward.daemon.mqtt.transport import Message
from vitalward.errors import InputError
from vitalward.sensor.address import Address
from vitalward.settings import Settings
from vitalward.signals import wire
from vitalward.store import keys, locks, log, schema
from vitalward.store.database import Database, address_in, append, point
from vitalward.store.handling import actions
from vitalward.store.partitions import partition_of

logger = logging.getLogger(__name__)

# NATS takes some seconds to elect its leaders after it starts.
PATIENCE_S = 90.0
_PROBES, _AT_ONCE, _REFUSALS = 64, 8, 10
_PROBE_PATIENCE_S = 20.0


async def found(settings: Settings) -> int:
    """Returns the number of partitions. It is safe to run again."""
    if not (settings.cluster and settings.broker):
        raise InputError("the settings need `cluster` and `broker`: see docs/cluster.md")
    if settings.database:
        point(settings.data_dir, settings.database)
    if not address_in(settings.data_dir):
        raise InputError("a cluster needs PostgreSQL: set `database`, or VITALWARD_DATABASE")
    addresses, count = broker_addresses(settings), settings.cluster.partitions
    with Database(settings.data_dir, create=True) as database:
        with database.read() as connection:
            if locks.roll(connection).running:
                raise InputError(f"{database}: is in use; stop its daemon or its workers first")
        await persist(addresses, partial(_probe, count=count))
        with database.write() as connection:
            keys.adopt_key_file(connection, settings.data_dir, settings.key_file)
            secret = _split(connection, count)
    for first in range(0, count, _AT_ONCE):
        some = range(count)[first : first + _AT_ONCE]
        making = (partial(_make_session, secret=secret, partition=one) for one in some)
        await asyncio.gather(*(persist(addresses, work) for work in making))
    return count


def _split(connection: Connection, count: int) -> str:
    """Share out what a single daemon left. Returns the secret of the sessions' names."""
    if founded := connection.execute(select(schema.cluster.cluster)).first():
        if founded.partitions != count:
            raise InputError(
                f"the cluster has {founded.partitions} partitions, which cannot change"
            )
        return str(founded.secret)
    entries = list(log.entries(connection))
    connection.execute(delete(schema.log))
    for entry in entries:
        log.add(connection, entry, count)
    actions.mark_followed(connection, actions.followed(connection), range(count))
    secret = secrets.token_hex(16)
    append(connection, schema.cluster.cluster, [{"partitions": count, "secret": secret}])
    return secret


async def persist(addresses: Sequence[Address], work: Callable[[Address], Awaitable[None]]) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    for tries, address in enumerate(itertools.cycle(addresses)):
        try:
            return await work(address)
        except (aiomqtt.MqttError, PermissionError) as error:
            mend = mend_for(error, f"{PARTITION_TOPICS}#")
            # NATS also refuses a subscription that it cannot store yet.
            is_final = mend and not (isinstance(error, PermissionError) and tries < _REFUSALS)
            if is_final or time.monotonic() > deadline_s:
                raise InputError(
                    f"{address}: {error}: {mend or 'check NATS and its log'}"
                ) from None
            logger.info("%s: %s; trying again", address, error)
        await asyncio.sleep(1)


@asynccontextmanager
async def connected(link: Link) -> AsyncIterator[Link]:
    try:
        async with link:
            yield link
    finally:
        link.abandon()


async def _make_session(address: Address, secret: str, partition: int) -> None:
    """It acknowledges nothing, so whatever waits in the session stays there."""
    async with connected(Link(address, session_id(secret, partition), lambda _: None)) as link:
        await subscribe(link, topics_of(partition))


async def _probe(address: Address, count: int) -> None:
    """Check that NATS puts patients in the partitions that we take them to be in."""
    names = [f"probe-{number}" for number in range(_PROBES)]
    heard: dict[str, str] = {}
    all_heard = asyncio.Event()

    def hear(message: Message) -> None:
        partition, patient, *_ = message.topic.removeprefix(PARTITION_TOPICS).split("/")
        heard[patient] = partition
        if len(heard) == len(names):
            all_heard.set()

    link = Link(address, f"vitalward-{secrets.token_hex(8)}", hear, lasting=False)
    async with connected(link):
        if (await link.subscribe(f"{PARTITION_TOPICS}+/+/_probe/+"))[0] != 0:
            raise PermissionError("the subscription was refused")
        for name in names:
            link.tell(f"{wire.IN_TOPICS}{name}/_probe/json", b"")
        with suppress(TimeoutError):
            await asyncio.wait_for(all_heard.wait(), _PROBE_PATIENCE_S)
    if heard != {name: str(partition_of(name, count)) for name in names}:
        raise InputError(
            f"{address}: does not map {wire.IN_TOPICS} to {count} partitions: use the mapping and "
            "the worker's rules in deploy/cluster, with the number in `cluster.partitions`"
        )
