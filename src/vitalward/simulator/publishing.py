"""Virtual patients as devices, which send to a daemon in real time."""

import asyncio
from collections.abc import Collection, Sequence

from vitalward.compression import Codec
from vitalward.errors import InputError
from vitalward.sensor import Address, play
from vitalward.sensor.compressing import CompressingSensor
from vitalward.signals.frames import Frame
from vitalward.signals.times import SECOND
from vitalward.signals.wire import IN_TOPICS
from vitalward.simulator.outlets import slices
from vitalward.simulator.patient import VirtualPatient

_ONE_LOGIN_EACH = (
    "\nA device's login is for one patient: run `vitalward device add NAME` for each, "
    "and give --patient NAME --to URL for each."
)


async def publish(
    devices: Sequence[tuple[VirtualPatient, Address]],
    start_ns: int,
    end_ns: int,
    shares: Sequence[Collection[str]] = (),
    codec: Codec | None = None,
) -> None:
    """Publish each patient on a connection of their own. The first refusal stops them all.

    `shares` gives the signals that each device sends, where several are on one body. With a
    `codec` the ECG is packed.
    """
    codecs = {"ecg": codec} if codec else {}

    async def wear(
        patient: VirtualPatient, address: Address, share: Collection[str] | None
    ) -> None:
        def stop_if_refused(_: Frame | None = None) -> None:
            # Patients who share a login hear each other's refusals.
            own = f"{IN_TOPICS}{patient.patient}/"
            if (refusal := sensor.last_refusal) and (refusal.topic or own).startswith(own):
                raise InputError(f"{address} refused a message: {refusal.detail}")

        try:
            async with CompressingSensor(address, codecs, on_notice=lambda _: None) as sensor:
                seconds = (
                    [frame for frame in frames if share is None or frame.signal in share]
                    for frames in slices(patient, start_ns, end_ns, SECOND)
                )
                await play(sensor, seconds, shift_to_now=False, on_sent=stop_if_refused)
            stop_if_refused()
        except InputError as error:
            hint = _ONE_LOGIN_EACH if "credentials" in str(error) else ""
            raise InputError(f"{patient.patient}: {error}{hint}") from None

    await asyncio.gather(
        *(wear(*device, shares[n] if shares else None) for n, device in enumerate(devices))
    )
