"""What sealing adds to the daemon's CPU: two daemons with the same ward, at the same time.

`python -m benchmarks.sealing [PATIENTS]`
"""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

from benchmarks.traffic import LiveWard, cpu_s, free_port
from tests.daemon.keys.devices import provision
from tests.daemon.running import RunningDaemon
from vitalward.daemon.mqtt import packets
from vitalward.daemon.mqtt.endpoint import raise_open_file_limit
from vitalward.security.sealing import Sealer
from vitalward.signals import wire

# A minute holds one checkpoint of each patient, and one save of each replay record.
WARM_S, MEASURED_S = 20, 60


def main():
    raise_open_file_limit()
    count, sealers = int(sys.argv[1]) if sys.argv[1:] else 1_000, {}

    def packet(frame):
        message, sealer = wire.encode(frame), sealers.get(frame.patient)
        return packets.publish(*(sealer.seal(*message) if sealer else message), 1)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(patch("benchmarks.traffic.packet", packet))
        daemons, wards = {}, {}
        for name in ("plain", "sealed"):
            daemon = daemons[name] = stack.enter_context(RunningDaemon(folder / name, free_port))
            urls = {}
            for patient in (f"{name}{n}" for n in range(count)):
                if name == "sealed":
                    urls[patient], key = provision(daemon, patient, "ecg", "ppg", "glucose")
                    sealers[patient] = Sealer(key)
                else:
                    urls[patient] = daemon.device_url(patient)
            wards[name] = stack.enter_context(closing(LiveWard(urls, WARM_S + MEASURED_S)))
        for name, daemon in daemons.items():
            wards[name].enrol(
                lambda sent, own=daemon: own.metric("messages_received_total") >= sent
            )

        def totals(second):
            wards["sealed"].run_until(second, beside=wards["plain"].send_due)
            return {n: (cpu_s(d.process.pid), d.metric("frames_total")) for n, d in daemons.items()}

        before, after = totals(WARM_S), totals(WARM_S + MEASURED_S)
        assert not any(daemon.metric("messages_refused_total") for daemon in daemons.values())
    cost_us = {}
    print(f"{'':<8}{'patients':>9}{'frames':>10}{'µs a frame':>12}")
    for name in daemons:
        spent_s, frames = (now - then for now, then in zip(after[name], before[name], strict=True))
        cost_us[name] = spent_s / frames * 1e6
        print(f"{name:<8}{count:>9,}{frames:>10,.0f}{cost_us[name]:>12.1f}")
    print(f"sealing adds {cost_us['sealed'] / cost_us['plain'] - 1:.1%}")


if __name__ == "__main__":
    main()
