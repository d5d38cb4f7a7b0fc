"""A simulated ward that publishes to a real daemon over MQTT."""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from vitalward.daemon.service import Daemon
from vitalward.errors import InputError
from vitalward.models.glucose.sticks import TRAIL_NS
from vitalward.sensor import Address, Sensor, parse_url, play
from vitalward.signals.times import HOUR, MINUTE, SECOND
from vitalward.simulator import Attack, Event, VirtualPatient
from vitalward.simulator.patient import USUAL_SIGNALS
from vitalward.store import accounts, pairings
from vitalward.store.pairings import Window

# Each bed first sends this much of the past at once, so that its heart is already enrolled.
HEAD_START_NS = 150 * SECOND
# The glucose model looks every few minutes from the first reading. This puts a look at 45 s.
GLUCOSE_HISTORY_NS = 12 * HOUR + 30 * SECOND
GLUCOSE_EVERY_NS = 15 * SECOND
STRANGER_SEED = 100


@dataclass(frozen=True)
class Bed:
    """Times count from when the demo goes live.

    With `new_ppg`, the bed's PPG comes from a second sensor, which is on that person and must pair.
    """

    story: str = ""
    script: Sequence[Event] = ()
    attack: Attack | None = None
    new_ppg: Literal["patient", "stranger"] | None = None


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
    # This heart has an ectopic beat at 71 s. For 5 s its pulse is too poor to lower an alarm.
    "bed-6": Bed("a lead comes off after 80 s", [Event("lead-off", 80 * SECOND)]),
    "bed-7": Bed("a new PPG sensor pairs by heartbeat, from 80 s", new_ppg="patient"),
    "bed-8": Bed("a PPG sensor on someone else is refused after 140 s", new_ppg="stranger"),
    "bed-9": Bed("glucose is falling, and a low is expected", [Event("low", 28 * MINUTE)]),
}


async def login_link(daemon: Daemon) -> str:
    """The token is in the fragment, which a browser sends to no server."""
    _, token = await daemon.storage.write(
        lambda c: accounts.add_user(c, "demo", "admin", time.time_ns())
    )
    return f"{daemon.url}/#token={token}"


async def run_ward(daemon: Daemon, tell: Callable[[Window], None]) -> None:
    """Publish until cancelled. `tell` hears how each pairing by heartbeat ends."""
    await asyncio.to_thread(lambda: _patient("warm", 0, Bed(), 0).frames(SECOND))  # compiles
    live_ns = (time.time_ns() // SECOND + 2) * SECOND
    async with asyncio.TaskGroup() as beds:
        for seed, (name, bed) in enumerate(BEDS.items()):
            signals = [signal for signal in USUAL_SIGNALS if signal != "ppg" or not bed.new_ppg]
            start_ns = live_ns - HEAD_START_NS
            patient = await asyncio.to_thread(_patient, name, seed, bed, start_ns, signals)
            address = await _add_device(daemon, name, "simulated")
            if bed.new_ppg:
                first, code = await _ask(daemon, address, signals)
                address = replace(address, pair=code)
                wearer = seed if bed.new_ppg == "patient" else STRANGER_SEED
                wrist = VirtualPatient(name, wearer, start_ns, signals=["ppg"])
                beds.create_task(_pair_wrist(daemon, first, wrist, tell))
            beds.create_task(_wear(address, patient, live_ns))


def _patient(
    name: str, seed: int, bed: Bed, start_ns: int, signals: Collection[str] = USUAL_SIGNALS
) -> VirtualPatient:
    script = [replace(event, at_ns=event.at_ns + HEAD_START_NS) for event in bed.script]
    attack = bed.attack and replace(bed.attack, at_ns=bed.attack.at_ns + HEAD_START_NS)
    return VirtualPatient(
        name,
        seed,
        start_ns,
        script,
        attack,
        signals=signals,
        history_ns=GLUCOSE_HISTORY_NS,
        glucose_interval_ns=GLUCOSE_EVERY_NS,
    )


async def _add_device(daemon: Daemon, patient: str, label: str) -> Address:
    device, password = await daemon.storage.write(
        lambda c: accounts.add_device(c, patient, label, time.time_ns())
    )
    return replace(parse_url(daemon.mqtt_url), username=device.username, password=password)


async def _wear(address: Address, patient: VirtualPatient, live_ns: int) -> None:
    async with Sensor(address) as sensor:
        seconds = map(patient.frames, itertools.count(live_ns, SECOND))
        await play(sensor, seconds, shift_to_now=False)


async def _ask(
    daemon: Daemon, address: Address, signals: Sequence[str]
) -> tuple[Window, str | None]:
    """A patient's first sensor gets a code, and the next pairs by heartbeat."""
    assert daemon.ward
    assert daemon.ward.keyring.key_file
    asking = daemon.ward.keyring.key_file, "demo", address.username or "", time.time_ns()
    return await daemon.storage.write(lambda c: pairings.ask(c, *asking, signals=signals))


async def _ended(daemon: Daemon, window: Window) -> Window:
    own = window.is_own
    while window.ended_ns is None:
        await asyncio.sleep(0.5)
        [window] = await daemon.storage.read(lambda c: pairings.find(c, own))
    return window


async def _pair_wrist(
    daemon: Daemon, first: Window, wrist: VirtualPatient, tell: Callable[[Window], None]
) -> None:
    await _ended(daemon, first)
    address = await _add_device(daemon, wrist.patient, "new PPG sensor")
    await asyncio.to_thread(wrist.frames, now_ns := time.time_ns() // SECOND * SECOND)
    window, _ = await _ask(daemon, address, ["ppg"])

    async def wear() -> None:
        with suppress(InputError):  # which says that it did not pair
            await _wear(replace(address, pair="heartbeat"), wrist, now_ns + SECOND)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(wear())
        tell(await _ended(daemon, window))
