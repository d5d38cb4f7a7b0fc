"""`packed` messages in the batch loop, at a bounded cost for each batch.

A few bytes can hold a minute of signal, so the transport's limits on a batch do not bound its
decoding. Packets past the budget are committed as they are, and decoded in order in later batches.
"""

import asyncio
import logging
import time
from collections import Counter
from typing import TYPE_CHECKING

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon.decoding import Decoder, Offers, Reply
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.storage import Storage
from vitalward.daemon.unexplained import Unexplained
from vitalward.signals.frames import Frame
from vitalward.signals.wire import Refusal
from vitalward.store import codecs
from vitalward.store.codecs import Stream

if TYPE_CHECKING:
    from vitalward.daemon.ward import Ward

log = logging.getLogger(__name__)

# Of CPU in one batch. A signal's first packet has the larger budget, so that a live device never
# waits for another's backlog.
BACKLOG_BUDGET_S, LIVE_BUDGET_S = 0.015, 0.1
# What the pipeline and the store will spend on a sample, which counts against those budgets too.
SAMPLE_S = 1e-7
# For each signal. It is over four days of the usual packets.
MOST_WAITING = 100_000
RETRY_S = REVIEW_EVERY_S = 1.0
_READ_AT_ONCE = 32


class Unpacker:
    """A batch calls `unpack` for each packet, then `write` if `has_writes`, then `committed`."""

    def __init__(self, ward: "Ward", storage: Storage, metrics: Metrics) -> None:
        self._ward, self._storage, self._metrics = ward, storage, metrics
        self._unexplained = Unexplained(ward)
        catalogue = ward.pipeline.policy.catalogue
        self._decoder = Decoder(storage.database, catalogue, self._unexplained, metrics)
        self._waiting: Counter[Stream] = Counter()  # the longest unserved first
        waiting = metrics.gauge("packets_waiting", "Packets that are stored but not yet decoded.")
        waiting.set_function(self._waiting.total)
        self._replies: dict[Stream, Reply] = {}
        # The device whose key sealed every waiting packet of a signal, if that is known.
        self._holders: dict[Stream, str] = {}
        self._catching_up: asyncio.Task[None] | None = None
        self._review_due_s = 0.0
        self._begin_batch()
        self.reread()

    def reread(self) -> None:
        """Between batches, go on from the store, with the patients that the ward has now."""
        if self._catching_up:
            self._catching_up.cancel()
        with self._storage.database.read() as connection:
            counts = codecs.count_waiting(connection)
        self._waiting.clear()
        self._waiting.update({s: n for s, n in counts.items() if self._ward.share.owns(s[0])})
        # They were admitted once. Refusing one now would hold up every packet that waits.
        for patient, _ in self._waiting:
            self._ward.pipeline.slot(patient)
        self._holders.clear()
        self._decoder.keep_only(self._ward.pipeline.slots)
        self._unexplained.reread()

    def _begin_batch(self) -> None:
        self._offers, self._spent_s = Offers(), 0.0
        self._seen: set[Stream] = set()
        self._put_off: list[tuple[Stream, bytes]] = []

    @property
    def has_writes(self) -> bool:
        return bool(self._offers.models or self._put_off)

    def is_waiting(self, stream: Stream) -> bool:
        return stream in self._waiting

    def unpack(
        self, stream: Stream, device: str | None, packet: bytes, reply: Reply, *, is_sealed: bool
    ) -> list[Frame]:
        """`device` is None through an external broker, unless the message was sealed."""
        frames: list[Frame] = []
        self._decoder.check(stream, device, packet, reply)
        budget_s = BACKLOG_BUDGET_S if stream in self._seen else LIVE_BUDGET_S
        self._seen.add(stream)
        if self.is_waiting(stream) or self._spent_s > budget_s:
            self._wait(stream, device if is_sealed else None, packet, reply)
            return []
        began_s = time.thread_time()
        try:
            frames = self._decoder.read(stream, packet, reply, self._offers)
        finally:
            self._spent_s += time.thread_time() - began_s + _cost_s(frames)
        return frames

    def write(self, connection: Connection) -> None:
        """Runs in the writer's thread, in the batch's transaction, and again if that fails."""
        self._offers.write(connection)
        codecs.add_waiting(connection, self._put_off)

    def committed(self) -> None:
        self._offers.acknowledge()
        self._begin_batch()
        if time.monotonic() >= self._review_due_s:
            self._review_due_s = time.monotonic() + REVIEW_EVERY_S
            self._unexplained.review()
        if self._waiting and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._catch_up(), name="waiting packets")

    def _wait(self, stream: Stream, holder: str | None, packet: bytes, reply: Reply) -> None:
        if self._waiting[stream] >= MOST_WAITING:
            raise Refusal("capacity", f"{MOST_WAITING} packets wait to be decoded: send slower")
        if stream[0] not in self._ward.pipeline.slots:
            self._ward.admit(stream[0])
        if holder and not self.is_waiting(stream):
            self._holders[stream] = holder
        elif self._holders.get(stream) != holder:
            self._holders.pop(stream, None)
        self._waiting[stream] += 1
        self._replies[stream] = reply
        self._put_off.append((stream, packet))

    async def _catch_up(self) -> None:
        """A crash between the two commits repeats some frames, and a repeat is stored once."""
        try:
            while self._ward.is_monitoring and await self._take_share():
                pass
        except Exception as error:
            is_away = isinstance(error, ConnectionError) or self._storage.database.is_cut_off
            if not is_away:  # which has its own alert
                log.exception("decoding stored packets failed; it will be tried again")
                self._ward.impair("decoding stored packets")
            await asyncio.sleep(RETRY_S)

    async def _take_share(self) -> bool:
        """Decode and commit one batch's share of what waits. False if there was nothing."""
        frames: list[Frame] = []
        offers, done, until_s = Offers(), dict[int, Stream](), time.thread_time() + BACKLOG_BUDGET_S
        most = min(_READ_AT_ONCE, 1 + 4 * _READ_AT_ONCE // max(len(self._waiting), 1))
        # With many signals behind, most of them are live ones that the last batch had no room for.
        until_s += LIVE_BUDGET_S if most == 1 else 0
        with self._storage.database.read() as connection:
            for stream in list(self._waiting):
                if time.thread_time() > until_s:
                    break
                self._waiting[stream] = self._waiting.pop(stream)
                for packet_id, packet in codecs.first_waiting(connection, stream, most):
                    frames += (own := self._read_stored(stream, packet, offers))
                    done[packet_id], until_s = stream, until_s - _cost_s(own)
                    if time.thread_time() > until_s:
                        break
        if not done:
            return False

        def write(connection: Connection) -> None:
            offers.write(connection)
            codecs.remove_waiting(connection, list(done))

        await self._ward.submit(frames)
        await self._storage.write(write)
        offers.acknowledge()
        for frame in frames:
            if holder := self._holders.get((frame.patient, frame.signal)):
                self._ward.pairings.hear(frame, holder, time.time_ns())
        for stream in done.values():
            self._waiting[stream] -= 1
            if not self._waiting[stream]:
                del self._waiting[stream]
                self._replies.pop(stream, None)
                self._holders.pop(stream, None)
        return True

    def _read_stored(self, stream: Stream, packet: bytes, offers: Offers) -> list[Frame]:
        """A bad packet must not hold up those behind it, nor a failing store cost a good one."""
        # After a restart there is no way to the device until it next sends.
        reply = self._replies.get(stream, lambda *_, **__: None)
        try:
            return self._decoder.read(stream, packet, reply, offers)
        except Refusal as refusal:
            self._metrics.refused.labels(refusal.reason).inc()
            reply("refusal", signal=stream[1], reason=refusal.reason, detail=refusal.detail)
        except DBAPIError:
            raise
        except Exception as error:
            log.error("decoding a stored packet failed with %s", type(error).__name__)
            self._ward.impair("decoding stored packets")
        return []


def _cost_s(frames: list[Frame]) -> float:
    return SAMPLE_S * sum(len(getattr(frame, "samples", ())) for frame in frames)
