"""The batch loop: take what has arrived, judge it, commit it, and only then acknowledge it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from vitalward.daemon import journal, submissions
from vitalward.daemon.conditions import Conditions
from vitalward.daemon.delivery import Delivery, unstored
from vitalward.daemon.future import Future
from vitalward.daemon.gathering import Gathering, read_sockets
from vitalward.daemon.handling.following import Following
from vitalward.daemon.handling.screen import Screen, View
from vitalward.daemon.health import BROKER_AWAY, Health
from vitalward.daemon.history import Conclusion, History
from vitalward.daemon.intake import Intake
from vitalward.daemon.keys.keyring import Keyring
from vitalward.daemon.keys.pairing import Pairings
from vitalward.daemon.keys.refusals import Refusals
from vitalward.daemon.logs import log_alert
from vitalward.daemon.metrics import Metrics
from vitalward.daemon.mqtt.transport import Transport
from vitalward.daemon.storage import Storage
from vitalward.daemon.unpacking import Unpacker
from vitalward.monitors.alerts import Alert
from vitalward.pipeline.pipeline import Outcome
from vitalward.settings import Policy, Settings
from vitalward.signals import wire
from vitalward.signals.frames import Frame, Waveform
from vitalward.store import alerts, events, keys
from vitalward.store.alerts import StoredAlert
from vitalward.store.database import cause, take_turn
from vitalward.store.handling import care, cases
from vitalward.store.handling.cases import Change
from vitalward.store.partitions import Share

log = logging.getLogger(__name__)

HISTORY_SHARE_S = 0.015
RETRY_S = 1.0
# A batch that takes this long is stuck, as on a disk that no longer answers.
STUCK_S = 30.0

Listener = Callable[[Sequence[Frame], Outcome, Sequence[StoredAlert]], None]


class Ward:
    """Every patient's monitoring. `listeners` hear each committed batch, and must be quick.

    `turning` is held during a batch. `stirred_s` moves for as long as the loop is not stuck. It
    `is_fenced` once it has stopped because its locks are lost, and `stopped` is what an earlier
    ward had then told of, and could not store.
    """

    def __init__(
        self,
        settings: Settings,
        journal_: journal.Journal,
        storage: Storage,
        transport: Transport,
        delivery: Delivery,
        metrics: Metrics,
        worker: str | None = None,
        stopped: Sequence[Alert] = (),
    ) -> None:
        self.journal, self.pipeline, self.share = journal_, journal_.pipeline, journal_.share
        self._worker = worker
        self.history = History(storage.database, journal_)
        with storage.database.read() as connection:
            self.active = self._own(alerts.active(connection))
            self.screen = Screen(View.read(connection).of(self.share), settings.alarms.timing())
            self.following = Following(connection, self.share)
        self.listeners: list[Listener] = []
        self.when_reshuffled: list[Callable[[], None]] = []
        self.turning, self.is_fenced = asyncio.Lock(), False
        self._settings, self._storage, self._transport = settings, storage, transport
        self._delivery, self._metrics = delivery, metrics
        conditions = Conditions([*self.active.values(), *stopped], worker)
        watched = settings, journal_, storage, transport, delivery, metrics
        self._health = Health(*watched, conditions, self.report)
        self.impair = self._health.impair
        self._future = Future(storage.database, self.active.values(), self.share.owns)
        self._reports: list[Alert] = list(stopped)
        self._submitted = submissions.Submissions()
        self._gathering = Gathering(transport, delivery.is_idle)
        self._stopping = self._has_turned = self._is_ahead_of_store = False
        self._turned_s = self.stirred_s = time.monotonic()
        self.unpacker = Unpacker(self, storage, metrics)
        self.keyring = Keyring(storage, settings.key_file, can_turn_away=not settings.broker)
        self.pairings = Pairings(self.keyring, storage, transport, metrics, journal_)
        self._refusals = Refusals(self.active.values(), time.time_ns())
        parts = self.keyring.opener, self.unpacker, self.pairings, self._refusals
        self._intake = Intake(self.pipeline, transport, metrics, self.admit, *parts)
        self.devices_heard_ns = self._intake.heard_ns

    def _own(self, active: Iterable[StoredAlert]) -> dict[str, StoredAlert]:
        """Those of our patients, and those that we raised about ourselves."""

        def is_own(alert: Alert) -> bool:
            if self._worker and "worker" in alert.evidence:
                return bool(alert.evidence["worker"] == self._worker)
            return self.share.owns(alert.patient)

        return {alert.id: alert for alert in active if is_own(alert)}

    def reshuffle(self, moved: Share, arriving: journal.Journal | None) -> None:
        """While `turning` is held, take over some partitions, or with None give them up."""
        if arriving:
            self.journal.adopt(arriving)
            self.pipeline.awake_ns = time.time_ns()
        else:
            self.journal.drop(moved)
            self._reports = [a for a in self._reports if not moved.owns(a.patient)]
            self._submitted.turn_away(moved.owns)
        database = self._storage.database
        with database.read() as connection:
            self.active = self._own(alerts.active(connection))
            self.screen.reshuffle(moved, View.read(connection).of(moved) if arriving else None)
            self.following.reread(connection)
        self.history = History(database, self.journal)
        self._future = Future(database, self.active.values(), self.share.owns)
        self._refusals.reread(self.active.values(), time.time_ns())
        self.unpacker.reread()
        self.keyring.reread_records(moved.owns)
        for call in self.when_reshuffled:
            call()

    @property
    def stopped(self) -> list[Alert]:
        return [self._health.stopped] if self._health.stopped else []

    @property
    def problem(self) -> str | None:
        """Why messages are not being monitored, if they are not."""
        if stopped := self._health.stopped:
            return stopped.summary
        if self._stopping:
            return "Monitoring stopped: shutting down"
        if time.monotonic() - self._turned_s > STUCK_S:
            return "Monitoring stopped: a batch is stuck"
        return None if self._transport.connected else BROKER_AWAY

    @property
    def is_monitoring(self) -> bool:
        """Unlike the absence of a `problem`, it takes a whole turn of the loop to show this."""
        return self._has_turned and not self.problem

    def apply(self, policy: Policy) -> None:
        self.report(self.pipeline.apply(policy, time.time_ns()))

    def report(self, reports: Sequence[Alert]) -> None:
        """Have alerts that changed outside a batch committed with the next."""
        self._reports += reports
        if reports:
            self._gathering.wake()

    def end_alerts(self, patient: str, action: str) -> None:
        """A "pause" ends a patient's SignalStale alerts, and a "discharge" ends them all."""
        now_ns, only_stale = time.time_ns(), action == "pause"
        ended = self.pipeline.end_alerts(patient, now_ns, only_stale=only_stale)
        for alert, _ in self.screen.by_patient.get(patient, {}).values():
            if alert.resolved_ns is None and (alert.rule == "SignalStale" or not only_stale):
                ended.append(alert.resolved_at(now_ns))
        self.report([replace(a, evidence=a.evidence | {"ended_by": action}) for a in ended])
        self._refusals.forget(ended)
        if ids := {alert.id for alert in ended if alert.rule == "ClockAhead"}:
            lasting = (alert for alert in self.active.values() if alert.id not in ids)
            self._future = Future(self._storage.database, lasting, self.share.owns)

    async def submit(self, frames: Sequence[Frame]) -> None:
        """Judge valid frames that did not come by MQTT. Returns once they are committed.

        Raises `Refusal` for an impossible time, for a signal that must come sealed or past
        `max_patients`, and ConnectionError if they cannot be stored now.
        """
        if not all(self.share.owns(frame.patient) for frame in frames):
            raise ConnectionError(submissions.NOT_OURS)
        # Packets that were put off passed the keys as they arrived, and come back by this way.
        unchecked = [f for f in frames if not self._is_put_off(f)]
        self._intake.check_unsealed(unchecked, time.time_ns())
        for patient in {frame.patient for frame in frames} - self.pipeline.slots.keys():
            self.admit(patient)
        if self._stopping or self._health.stopped:
            raise ConnectionError(self.problem)
        committed = self._submitted.add(frames)
        self._gathering.wake()
        await committed

    def _is_put_off(self, frame: Frame) -> bool:
        stream = frame.patient, frame.signal
        return isinstance(frame, Waveform) and self.unpacker.is_waiting(stream)

    def stop(self) -> None:
        self._stopping = True

    async def run(self) -> None:
        """Until `stop`."""
        self.pipeline.awake_ns, self._turned_s = time.time_ns(), time.monotonic()
        while not self._stopping:
            has_other_work = bool(self._submitted) or self.history.is_due(time.monotonic())
            await self._gathering.wait(has_other_work=has_other_work)
            async with self.turning:
                self._is_ahead_of_store = True
                try:
                    await self._turn()
                except DBAPIError as error:  # of a read, half-way through a batch
                    if not self._storage.database.server:
                        raise
                    log.warning("cannot read the store: %s", cause(error))
                    await self._storage.cut_off()
                self._is_ahead_of_store = self._storage.database.is_cut_off
            if self._is_ahead_of_store and not self._stopping:
                await self._commit(lambda _: [], [], time.time_ns())  # which tells, waits and stops
            self._turned_s = self.stirred_s = time.monotonic()
            self._has_turned = True

    async def finish(self) -> None:
        """Once the transport has closed, store what it still holds, and empty the log."""
        self._stopping = True
        while self._transport.pending or self.journal.unsaved:
            # After a failed batch a checkpoint would hide its frames from the next start.
            if self._is_ahead_of_store or self._health.stopped:
                return
            self.journal.save_all_soon()
            await self._batch()

    async def _turn(self) -> None:
        if self._storage.database.is_cut_off:
            return
        if self._health.check():
            await self._batch()
            return
        # The reserve is there so that this can still be written.
        reports, self._reports = self._reports, []
        now_ns = time.time_ns()
        if reports:
            await self._commit(lambda c: alerts.record(c, reports, now_ns), reports, now_ns)
        await asyncio.sleep(RETRY_S)

    async def _batch(self) -> None:
        conclusion = None
        if not self._stopping and self.history.is_due(time.monotonic()):
            conclusion = self._judge_history()
            await read_sockets()  # so that what came meanwhile does not wait for the next slice too
        messages = self._transport.take()
        now_ns, clock_s = time.time_ns(), time.monotonic()
        submitted = self._submitted.take()
        frames = self._intake.decode(messages, now_ns) + [f for own, _ in submitted for f in own]
        sorted_ = self._future.sort(frames, now_ns, clock_s)
        returning = self._discharged_among(sorted_.present)
        outcome, writes = self.journal.step(sorted_.present, now_ns, clock_s)
        readmitted = [p for p, ends in returning.items() if ends != self.pipeline.newest_ns(p)]
        followed = self.following.last
        writes.alerts[:0], self._reports = self._reports + sorted_.alerts, []
        writes.alerts += self._refusals.take(now_ns)
        records = self.keyring.records_due(clock_s, everything=self._stopping)
        for part in self.pipeline.take_failures():
            self.impair(part)
        written: list[journal.Written] = []
        unpacked = self.unpacker.has_writes

        def write(connection: Connection) -> list[StoredAlert]:
            sorted_.write(connection)
            keys.save_records(connection, records, now_ns)
            events.note_enrolments(connection, writes.checkpoints, now_ns)
            if unpacked:
                self.unpacker.write(connection)
            for patient in readmitted:
                take_turn(connection)
                care.readmit(connection, patient, now_ns)
            self.following.write(connection, followed)
            news = conclusion.write(connection, now_ns) if conclusion else []
            written[:] = [journal.write(connection, writes)]
            return news + written[0].news

        news: list[StoredAlert] | None = []
        has_followed = followed != self.following.in_store
        if writes or sorted_ or conclusion or unpacked or records or has_followed:
            news = await self._commit(write, writes.alerts, now_ns)
        if news is None:
            return
        self._transport.acknowledge(messages)
        self.unpacker.committed()
        self.following.in_store = followed
        submissions.confirm(submitted)
        self.journal.forget_moved(writes)
        if conclusion:
            self._reload_active(conclusion.patient)
        for result in written:
            self._metrics.conflicts.inc(result.conflicts)
            for patient in result.backfilled:
                self.history.note(patient, clock_s)
        if messages:
            self._metrics.messages.inc(len(messages))
            self._metrics.batch_seconds.observe(time.monotonic() - clock_s)
        self._metrics.count_frames(sorted_.present, len(sorted_.future))
        for listener in self.listeners:
            listener(sorted_.present, outcome, news)

    def _discharged_among(self, frames: Sequence[Frame]) -> dict[str, dict[str, int]]:
        """Where their signals end before these frames, since a repeat readmits nobody."""
        gone = self.screen.discharged
        heard = gone.intersection([frame.patient for frame in frames]) if gone else ()
        return {patient: self.pipeline.newest_ns(patient) for patient in heard}

    def _judge_history(self) -> Conclusion | None:
        try:
            return self.history.step(time.monotonic(), HISTORY_SHARE_S)
        except Exception as error:
            if isinstance(error, DBAPIError) and self._storage.database.server:
                raise
            log.exception("judging backfill failed; it will be tried again")
            self.impair("history")
            return None

    def _reload_active(self, patient: str) -> None:
        """History corrects the times of alerts without that being news."""
        with self._storage.database.read() as connection:
            self.active |= {a.id: a for a in alerts.active(connection, patient)}
        self.screen.review_at(patient, 0)

    def admit(self, patient: str) -> None:
        """Make room for a new patient, or raise Refusal."""
        gone = len(self.screen.discharged)
        if len(self.pipeline.patients) - gone >= self._settings.max_patients:
            self.impair("admitting patients past max_patients")
            raise wire.Refusal("capacity", "the daemon has its most patients: raise max_patients")
        self.pipeline.slot(patient)

    async def _commit(
        self,
        write: Callable[[Connection], list[StoredAlert]],
        reports: Sequence[Alert],
        now_ns: int,
    ) -> list[StoredAlert] | None:
        """Try until it is written, since the pipeline has moved on. None if we stop first."""

        def write_and_queue(connection: Connection) -> list[Change]:
            changes = cases.hear(connection, write(connection), now_ns)
            self._delivery.queue(connection, changes, now_ns)
            return changes

        unheard = list(reports)
        while True:
            try:
                changes = await self._storage.write(write_and_queue, in_turn=False)
                break
            except DBAPIError as error:
                self.stirred_s = time.monotonic()
                # Another worker has our patients, so what we found since is not to be told.
                if await self._storage.is_fenced():
                    self.is_fenced, self._stopping = not self._stopping, True
                    return None
                is_away = self._storage.database.is_cut_off
                why = "the database is away" if is_away else f"cannot store ({cause(error)})"
                unheard += self._health.set("MonitoringStopped", f"Monitoring stopped: {why}")
            shouted = unstored(unheard, now_ns)
            self._announce(shouted)
            await self._delivery.shout(shouted, 5 * RETRY_S)
            unheard.clear()
            if self._stopping:
                return None
            await asyncio.sleep(RETRY_S)
        if changes:
            self._delivery.wake()
            self._announce(changes)
        return [change.case.alert for change in changes]

    def _announce(self, changes: Sequence[Change]) -> None:
        for (alert, _), _ in changes:
            if alert.id not in self.active:
                self._metrics.raised.labels(alert.rule, alert.kind, alert.priority).inc()
            if alert.resolved_ns is None:
                self.active[alert.id] = alert
            else:
                self.active.pop(alert.id, None)
            log_alert(alert)
        self.screen.show([one.case for one in changes if self.share.owns(one.case.alert.patient)])
