"""Faults, one after another, while simulated patients send to a cluster."""

import asyncio
import itertools
import random
import signal
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import aiomqtt
import numpy as np

from tests.daemon.cluster.rig import PARTITIONS, PATIENCE_S
from tests.daemon.running import until
from tests.daemon.scenario import EVENTS, episodes, replayed
from vitalward.daemon.mqtt.link import Link
from vitalward.errors import InputError
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.times import DAY, HOUR, MINUTE, SECOND
from vitalward.simulator import Event, VirtualPatient
from vitalward.store import alerts, backfill, log, samples
from vitalward.store.alerts import URGENCY
from vitalward.store.partitions import partition_of
from vitalward.store.record import Record

SIGNALS = "ecg", "ppg", "glucose"
# A recording ends, where a live signal only stops. So its last moments are not compared.
_ENDING_NS = 20 * SECOND


def publish(nats, user, topic, payload):
    """Returns once a node has acknowledged it."""

    async def send():
        for node in itertools.cycle(range(3)):
            link = Link(parse_url(nats.url(user, node), nats.ca_file), "")
            try:
                async with link:
                    return await link.publish(topic, payload, qos=1)
            except aiomqtt.MqttError:
                await asyncio.sleep(0.2)
            finally:
                link.abandon()

    asyncio.run(asyncio.wait_for(send(), PATIENCE_S))


class Devices:
    """Each patient's device sends a frame at a time, and tries the next node until one takes it.

    `acknowledged` has each patient's frames. Above a `speed` of 1 they are dated a day back.
    """

    def __init__(self, nats, patients, speed=1):
        self._nats, self._speed = nats, speed
        self._began_s = time.monotonic()
        self._start_ns = time.time_ns() // SECOND * SECOND - DAY * (speed > 1)
        self.acknowledged = {patient: [] for patient in patients}
        self._links, self.last_ns = set(), None
        self._loop = asyncio.new_event_loop()
        self._work = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._work])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()
        self._loop.close()

    @property
    def now_ns(self):
        """By the devices' clock."""
        return self._start_ns + int((time.monotonic() - self._began_s) * self._speed * SECOND)

    def finish(self, least_ns=0):
        """Return once all that is due has been acknowledged, which is at least this much."""
        self.last_ns = max(self.now_ns, self._start_ns + least_ns)
        until(lambda: all(task.done() for task in self._tasks), PATIENCE_S)
        for task in self._tasks:
            task.result()

    async def _run(self):
        self._ended = asyncio.Event()
        senders = (self._send(*one) for one in enumerate(self.acknowledged))
        self._tasks = list(map(asyncio.create_task, senders))
        await self._ended.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _frames(self, number, patient):
        times_ns = range(MINUTE + number * 7 * SECOND % MINUTE, 3 * HOUR, 2 * MINUTE)
        script = [Event(EVENTS[(number + i) % 4], at_ns) for i, at_ns in enumerate(times_ns)]
        script.append(Event("low", number * MINUTE))
        source = VirtualPatient(
            patient, number, self._start_ns, script, signals=SIGNALS, history_ns=HOUR
        )
        for end_ns in itertools.count(self._start_ns + SECOND, SECOND):
            while self.last_ns is None and end_ns > self.now_ns:  # noqa: ASYNC110
                await asyncio.sleep(min((end_ns - self.now_ns) / SECOND / self._speed, 0.5))
            if self.last_ns is not None and end_ns > self.last_ns:
                return
            for frame in source.frames(end_ns):
                for piece in wire.split(frame):
                    yield piece

    def _link(self, patient, node, client_id):
        return Link(parse_url(self._nats.url(patient, node % 3), self._nats.ca_file), client_id)

    async def _send(self, number, patient):
        frames = self._frames(number, patient)
        frame = await anext(frames)
        for node in itertools.count(number):
            link = self._link(patient, node, f"{patient}-{node}")
            try:
                async with link:
                    self._links.add(link)
                    while frame is not None:
                        await link.publish(*wire.encode(frame), qos=1)
                        self.acknowledged[patient].append(frame)
                        frame = await anext(frames, None)
            except aiomqtt.MqttError:
                await asyncio.sleep(0.2)
            finally:
                self._links.discard(link)
                link.abandon()
            if frame is None or self._ended.is_set():
                return

    def storm(self, count):
        """Cut every device's connection, while `count` more log in at once."""

        async def visit(number, patient):
            link = self._link(patient, number, f"visitor-{number}")
            with suppress(aiomqtt.MqttError):
                async with link:
                    await link.subscribe(f"{wire.OUT_TOPICS}{patient}/+")
            link.abandon()

        async def rage():
            for link in self._links:
                link.abandon()
            visitors = zip(range(count), itertools.cycle(self.acknowledged), strict=False)
            await asyncio.gather(*itertools.starmap(visit, visitors))

        asyncio.run_coroutine_threadsafe(rage(), self._loop).result()


class Campaign:
    """Each fault returns the seconds until every patient is monitored again: from the fault, or
    where nothing can take over, from when the database is back."""

    def __init__(self, cluster, devices, seed):
        self._cluster, self._devices, self._random = cluster, devices, random.Random(seed)
        self.faults = {
            "worker killed": self.kill_worker,
            "worker frozen": self.freeze_worker,
            "NATS node killed": self.kill_node,
            "PostgreSQL killed": self.kill_postgres,
            "disk full": self.fill_disk,
            "clock stepped": self.step_clock,
            "reconnect storm": self.storm,
        }

    def run(self, count, kinds=None):
        """Yields each fault's name and time. Every kind comes once in each round.

        The next may strike while the workers are still evening out their shares.
        """
        names = list(kinds or self.faults)
        rounds = (self._random.sample(names, len(names)) for _ in itertools.count())
        self.monitored()
        for name in itertools.islice(itertools.chain.from_iterable(rounds), count):
            time.sleep(self._random.random())
            yield name, self.faults[name]()
            self._cluster.rejoin()
        self._cluster.settle()

    def monitored(self, since=None):
        """The seconds until each patient has a stored frame from after a moment, by default now."""
        began_s, since_ns = since or self._now()

        def behind(connection):
            ends_ns = samples.extents(connection, waiting)
            heard = {p for (p, name), (_, end) in ends_ns.items() if name == "ecg" and end > due_ns}
            recent = log.entries(connection, 0, {partition_of(p, PARTITIONS) for p in waiting})
            heard |= {f.patient for entry in recent for f in entry.frames if f.start_ns > since_ns}
            return waiting - heard

        def has_all():
            time.sleep(0.2)
            waiting.intersection_update(self._cluster.read(behind))
            return not waiting

        waiting, due_ns = set(self._devices.acknowledged), since_ns + SECOND
        until(has_all, PATIENCE_S)
        return time.monotonic() - began_s

    def _now(self):
        return time.monotonic(), self._devices.now_ns

    def _victim(self):
        return self._cluster.owner(self._random.randrange(PARTITIONS))

    def kill_worker(self):
        (victim := self._victim()).stop(signal.SIGKILL)
        taken_s = self.monitored()
        victim.launch()
        return taken_s

    def freeze_worker(self):
        (victim := self._victim()).process.send_signal(signal.SIGSTOP)
        try:
            return self.monitored()
        finally:
            victim.process.send_signal(signal.SIGCONT)

    def kill_node(self):
        nats, node = self._cluster.nats, self._random.randrange(3)
        nats.kill(node)
        taken_s = self.monitored()
        nats.start(node)
        # What is judged is the monitoring, and not NATS's opinion of itself.
        deadline_s = time.monotonic() + 30
        while not nats.is_healthy() and time.monotonic() < deadline_s:
            time.sleep(0.25)
        return taken_s

    def _all_stop(self):
        for worker in self._cluster.workers:
            until(lambda w=worker: w.request("/-/ready")[0] == 503, PATIENCE_S)

    def kill_postgres(self):
        self._cluster.postgres.kill()
        self._all_stop()
        self._cluster.postgres.start()
        return self.monitored()

    def fill_disk(self):
        postgres = self._cluster.postgres
        postgres.limit_files(0)
        self._all_stop()
        # It gives up when it cannot write its journal, and is started again once there is room.
        postgres.process.wait(PATIENCE_S)
        postgres.start()
        return self.monitored()

    def step_clock(self):
        """Two days forward or back, and then right again."""
        victim = self._victim()
        there, back = self._random.sample([signal.SIGUSR1, signal.SIGUSR2], 2)
        count = victim.metric("messages_received_total")
        victim.process.send_signal(there)
        time.sleep(2)
        until(lambda: victim.metric("messages_received_total") != count, PATIENCE_S)
        victim.process.send_signal(back)
        return self.monitored()

    def storm(self):
        since = self._now()
        self._devices.storm(60)
        return self.monitored(since)

    def lost(self):
        """How many acknowledged samples the store lacks, or holds with another value."""

        def missing(connection, patient, name):
            sent = [f for f in self._devices.acknowledged[patient] if f.signal == name]
            found = []
            with suppress(InputError):
                found = [f for part in Record(connection, patient).frames([name]) for f in part]
            wanted, stored = (np.concatenate([[], *(f.values for f in x)]) for x in (sent, found))
            if len(wanted) != len(stored):
                return abs(len(wanted) - len(stored))
            return int((~np.isclose(wanted, stored, equal_nan=True)).sum())

        streams = list(itertools.product(self._devices.acknowledged, SIGNALS))
        return self._cluster.read(lambda c: sum(missing(c, *stream) for stream in streams))

    def compare(self, patience_s=PATIENCE_S):
        """Once the devices have finished, and the last frames and any backfill have been judged."""
        own, end_ns = self._devices.acknowledged, self._devices.last_ns - _ENDING_NS
        wanted = _episodes((a for frames in own.values() for a in replayed(frames)), end_ns)
        deadline_s = time.monotonic() + patience_s
        while True:
            is_judged = not self._cluster.read(backfill.patients)
            found = _episodes(
                (a for a in self._cluster.read(alerts.find) if a.patient in own), end_ns
            )
            both = wanted.keys() & found.keys()
            result = Comparison(
                self.lost(),
                len(wanted),
                sorted(wanted.keys() - found.keys()),
                sorted(found.keys() - wanted.keys()),
                sorted(key for key in both if URGENCY[found[key]] < URGENCY[wanted[key]]),
                sorted(key for key in both if URGENCY[found[key]] > URGENCY[wanted[key]]),
            )
            if (is_judged and result.is_sound) or time.monotonic() > deadline_s:
                return result
            time.sleep(1)


class Comparison(NamedTuple):
    """With the same frames and no fault. An alarm that a good pulse has lowered is `heightened`
    when that pulse falls silent, even if it is a fault that silences it."""

    lost_samples: int
    episodes: int
    missing: list
    extra: list
    lowered: list
    heightened: list

    @property
    def is_sound(self):
        return not (self.lost_samples or self.missing or self.extra or self.lowered)


def _episodes(found, end_ns):
    """The priority of each, by its patient, rule and times, as they stood at a time."""
    return {
        (*names, onset_ns, raised_ns, resolved_ns * (resolved_ns < end_ns)): priority
        for *names, onset_ns, raised_ns, resolved_ns, priority in episodes(found)
        if raised_ns < end_ns
    }
