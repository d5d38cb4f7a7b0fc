"""A seeded fault campaign on a real cluster: `python -m benchmarks.faults [--faults N]`."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict

from benchmarks.traffic import find
from tests.daemon.cluster.campaign import Campaign, Devices
from tests.daemon.cluster.rig import Cluster

PATIENTS = [f"p{number}" for number in range(24)]


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=105)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--only", action="append", help="a kind of fault, as the table names it")
    parser.add_argument("--keep", help="an empty folder in which to leave the logs")
    given, began_s, times_s = parser.parse_args(arguments), time.monotonic(), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(given.keep or folder, find("nats-server"), PATIENTS) as cluster,
    ):
        cluster.add_workers(given.workers)
        with Devices(cluster.nats, PATIENTS) as devices:
            campaign = Campaign(cluster, devices, given.seed)
            for number, (name, taken_s) in enumerate(campaign.run(given.faults, given.only), 1):
                times_s[name].append(taken_s)
                at_s = time.monotonic() - began_s
                print(f"{number} at {at_s:.0f} s, {name}: {taken_s:.1f} s", file=sys.stderr)
            devices.finish()
        result = campaign.compare(60)
        crashes = sum(worker.log.count("Traceback") for worker in cluster.workers)

    print("| Fault | Count | Monitored again after: median | worst |\n|---|---|---|---|")
    for name in filter(times_s.__contains__, campaign.faults):
        own = times_s[name]
        print(f"| {name} | {len(own)} | {statistics.median(own):.1f} s | {max(own):.1f} s |")
    frames = sum(map(len, devices.acknowledged.values()))
    print(f"\n{frames:,} frames acknowledged, {result.lost_samples} of their samples lost")
    print(f"{crashes} tracebacks in the workers' logs")
    print(f"Of the {result.episodes} episodes of a run without faults:")
    for what in ("missing", "extra", "lowered", "heightened"):
        print(f"  {len(getattr(result, what))} {what}", *getattr(result, what)[:10], sep="\n    ")


if __name__ == "__main__":
    main(sys.argv[1:])
