"""Stores how far each model's verdicts are final, for delivery, `export` and the quarantine."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import DBAPIError

from vitalward.daemon.storage import Storage
from vitalward.daemon.ward import Ward
from vitalward.pipeline.vetting import VETTED
from vitalward.signals.times import NEVER
from vitalward.store import dispatch

# Each look takes the next few patients, so a ward of 2,500 is seen every 10 s.
LOOK_EVERY_S = 1.0
PATIENTS_A_LOOK = 250


class Settling:
    """A settled time moves before the verdicts behind it are committed.

    So it is read only as a listener of the ward, when all that the pipeline has ruled is on disk.
    """

    def __init__(self, ward: Ward, storage: Storage) -> None:
        self._ward, self._storage = ward, storage
        with storage.database.read() as connection:
            self._known_ns = dispatch.all_settled_ns(connection)
        self._unsaved_ns: dict[tuple[str, str], int] = {}
        self._moved = asyncio.Event()
        # A restart judges the log again, and its last rulings come with the first batch.
        self.caught_up = asyncio.Event()
        self._next_slot, self._due_s, self._is_stopping = 0, 0.0, False
        ward.listeners.append(self._after_commit)
        ward.when_reshuffled.append(self._forget_gone)

    def _forget_gone(self) -> None:
        """An erased patient's row must not come back."""
        slots = self._ward.pipeline.slots
        self._known_ns = {key: ns for key, ns in self._known_ns.items() if key[0] in slots}
        self._unsaved_ns = {key: ns for key, ns in self._unsaved_ns.items() if key[0] in slots}

    async def run(self) -> None:
        try:
            while await self._moved.wait():
                self._moved.clear()
                times_ns = dict(self._unsaved_ns)
                with suppress(DBAPIError):  # the ward reports a failing store
                    await self._storage.write(partial(dispatch.settle, times_ns=times_ns))
                    self._unsaved_ns = dict(self._unsaved_ns.items() - times_ns.items())
        finally:
            self._is_stopping = True
            for patient in self._ward.pipeline.patients[:1]:
                self._ward.journal.save_soon(patient)  # so that there is a last batch

    def _after_commit(self, *batch: object) -> None:
        self.caught_up.set()
        count = len(self._ward.pipeline.patients)
        if self._is_stopping:
            if not self._ward.journal.unsaved:
                self._look(range(count))
                with suppress(DBAPIError), self._storage.database.write() as connection:
                    dispatch.settle(connection, self._unsaved_ns)
        elif (clock_s := time.monotonic()) >= self._due_s:
            stop = min(self._next_slot + PATIENTS_A_LOOK, count)
            self._look(range(self._next_slot, stop))
            self._next_slot, self._due_s = stop if stop < count else 0, clock_s + LOOK_EVERY_S
            if self._unsaved_ns:
                self._moved.set()

    def _look(self, slots: range) -> None:
        pipeline = self._ward.pipeline
        for slot in slots:
            for model, signals in VETTED.items():
                key = pipeline.patients[slot], model
                settled_ns = pipeline.vetters.settled_ns(slot, signals[0])
                if settled_ns > self._known_ns.get(key, NEVER):
                    self._known_ns[key] = self._unsaved_ns[key] = settled_ns
