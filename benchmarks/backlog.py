"""Gateways upload hours of backlog beside a live ward.

`python -m benchmarks.backlog [LIVE_PATIENTS] [HOURS]`
"""

import sys
import time
from contextlib import suppress

from msgspec.structs import replace

from benchmarks.load import loaded
from benchmarks.traffic import cpu_s, log_in, packet, peak_mb, percentiles
from tests.daemon.scenario import episodes, one_second_frames, replayed
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.signals.times import HOUR, MINUTE, SECOND

GATEWAYS, PEOPLE = 40, 4
LONGEST_S = 900
ORDERS = {
    "oldest first": lambda frames: frames,
    "oldest first, behind a live frame": lambda frames: frames[-2:] + frames[:-2],
    "newest first": lambda frames: frames[::-1],
}


class Gateway:
    """Sends as fast as the daemon reads."""

    def __init__(self, url, patient, frames):
        self._socket = log_in(url, patient)
        self._socket.setblocking(False)
        self._patient, self._frames, self._next = patient, frames, 0
        self._unsent, self._answered_bytes = b"", 0

    @property
    def is_done(self):
        return self._answered_bytes >= 4 * len(self._frames)

    def pump(self):
        with suppress(BlockingIOError):
            self._answered_bytes += len(self._socket.recv(65_536))
        if not self._unsent:
            frames = self._frames[self._next : self._next + 20]
            self._unsent = b"".join(packet(replace(f, patient=self._patient)) for f in frames)
            self._next += len(frames)
        with suppress(BlockingIOError):
            self._unsent = self._unsent[self._socket.send(self._unsent) :]


def main():
    raise_open_file_limit()
    live, hours = map(int, [*sys.argv[1:], *("2500", "6")[len(sys.argv) - 1 :]])
    start_ns = time.time_ns() // SECOND * SECOND - hours * HOUR
    people = [one_second_frames(n, start_ns, hours * HOUR, 20 * MINUTE) for n in range(PEOPLE)]
    expected = [[episode[1:] for episode in episodes(replayed(frames))] for frames in people]
    orders = list(ORDERS.values())

    with loaded(live, LONGEST_S) as (daemon, ward, heard):
        gateways = [
            Gateway(daemon.device_url(f"g{n}"), f"g{n}", orders[n % 3](people[n % PEOPLE]))
            for n in range(GATEWAYS)
        ]
        ward.run_until(second := 10)
        before_s = cpu_s(daemon.process.pid)
        while second < LONGEST_S and not all(gateway.is_done for gateway in gateways):
            ward.run_until(second := second + 1, lambda: [g.pump() for g in gateways])
        uploaded_s = second - 10
        ward.run_until(second := second + 5)
        while second < LONGEST_S and daemon.metric("backfill_patients"):
            ward.run_until(second := second + 2)
        messages = sum(len(people[n % PEOPLE]) for n in range(GATEWAYS))
        print(f"{GATEWAYS} gateways, {hours} h each, {messages:,} messages, {live:,} live patients")
        print(f"uploaded in {uploaded_s} s and judged in {second - 10} s", end="; ")
        print(f"{cpu_s(daemon.process.pid) - before_s:.0f} s of CPU", end="; ")
        print(f"peak {peak_mb(daemon.process.pid):.0f} MB")
        print("live:", percentiles([delay for at_s, delay in ward.delays_ms(heard) if at_s > 10]))
        stored = [alert for alert in daemon.alerts() if alert.patient.startswith("g")]
    found = episodes(alert for alert in stored if not alert.withdrawn)
    print(f"{len(episodes(stored)) - len(found)} were found in part of a backlog, and withdrawn")
    failed = False
    for index, name in enumerate(ORDERS):
        equal = [
            [episode[1:] for episode in found if episode[0] == f"g{n}"] == expected[n % PEOPLE]
            for n in range(index, GATEWAYS, len(ORDERS))
        ]
        failed |= not all(equal)
        print(f"{name}: episodes equal replay's for {sum(equal)} of {len(equal)} gateways")
    print(f"replay finds {sum(map(len, expected)) * GATEWAYS // PEOPLE} episodes in all")
    sys.exit(failed)


if __name__ == "__main__":
    main()
