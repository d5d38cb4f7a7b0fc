"""A simulated ward that publishes to a real daemon over MQTT."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitalward.daemon.service import Daemon
from vitalward.models.glucose.sticks import TRAIL_NS
from vitalward.sensor import Sensor, parse_url, play
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator import Attack, Event, VirtualPatient
from vitalward.store import accounts

# Each bed first sends this much of the past at once, so that its heart is already enrolled.
HEAD_START_NS = 150 * SECOND
# The glucose model looks every few minutes from the first reading. This puts a look at 45 s.
GLUCOSE_HISTORY_NS = 12 * HOUR + 30 * SECOND
GLUCOSE_EVERY_NS = 15 * SECOND


@dataclass(frozen=True)
class Bed:
    """Times count from when the demo goes live."""

    story: str = ""
    script: Sequence[Event] = ()
    attack: Attack | None = None


BEDS = {
    "bed-1": Bed("an urgent low after 10 s", [Event("low", 10 * SECOND)]),
    "bed-2": Bed("the heart stops for 10 s after 15 s", [Event("asystole", 15 * SECOND)]),
    "bed-3": Bed("tachycardia after 30 s", [Event("tachycardia", 30 * SECOND)]),
    "bed-4": Bed("another person's ECG after 25 s", attack=Attack("ecg-other", 25 * SECOND)),
    "bed-5": Bed(
        "a forged sensor hides a low, and after 45 s has failed to follow a finger stick",
        [Event("low", -20 * MINUTE), Event("finger-stick", -TRAIL_NS)],
        Attack("glucose-hide-low", -HOUR),
    ),
    "bed-6": Bed("a lead comes off after 70 s", [Event("lead-off", 70 * SECOND)]),
    "bed-7": Bed(),
    "bed-8": Bed(),
}


async def login_link(daemon: Daemon) -> str:
    """The token is in the fragment, which a browser sends to no server."""
    _, token = await daemon.storage.write(
        lambda c: accounts.add_user(c, "demo", "admin", time.time_ns())
    )
    return f"{daemon.url}/#token={token}"


async def run_ward(daemon: Daemon) -> None:
    """Publish until cancelled."""
    await asyncio.to_thread(lambda: _patient("warm", 0, Bed(), 0).frames(SECOND))  # compiles
    live_ns = (time.time_ns() // SECOND + 2) * SECOND
    async with asyncio.TaskGroup() as beds:
        for seed, (name, bed) in enumerate(BEDS.items()):
            patient = await asyncio.to_thread(_patient, name, seed, bed, live_ns - HEAD_START_NS)
            beds.create_task(_wear(daemon, patient, live_ns))


def _patient(name: str, seed: int, bed: Bed, start_ns: int) -> VirtualPatient:
    script = [replace(event, at_ns=event.at_ns + HEAD_START_NS) for event in bed.script]
    attack = bed.attack and replace(bed.attack, at_ns=bed.attack.at_ns + HEAD_START_NS)
    return VirtualPatient(
        name,
        seed,
        start_ns,
        script,
        attack,
        history_ns=GLUCOSE_HISTORY_NS,
        glucose_interval_ns=GLUCOSE_EVERY_NS,
    )


async def _wear(daemon: Daemon, patient: VirtualPatient, live_ns: int) -> None:
    device, password = await daemon.storage.write(
        lambda c: accounts.add_device(c, patient.patient, "simulated", time.time_ns())
    )
    address = replace(parse_url(daemon.mqtt_url), username=device.username, password=password)
    async with Sensor(address) as sensor:
        seconds = map(patient.frames, itertools.count(live_ns, SECOND))
        await play(sensor, seconds, shift_to_now=False)
