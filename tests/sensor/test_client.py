import asyncio
import ssl

import numpy as np
import pytest
import trustme

from tests.daemon.mqtt.mosquitto import Mosquitto
from tests.daemon.mqtt.rig import Ward, collect, in_loop, until
from vitalward.daemon.mqtt.broker import Broker
from vitalward.errors import InputError
from vitalward.sensor import Sensor, client, parse_url
from vitalward.signals.frames import Readings
from vitalward.signals.times import MINUTE
from vitalward.signals.wire import Refusal, decode


def glucose(values, patient="ada"):
    values = np.array(values)
    return Readings(patient, "glucose", values * MINUTE, values.astype(float))


def values(messages):
    return [decode(message.topic, message.payload).values[0] for message in messages]


@in_loop
async def test_unacknowledged_frames_are_sent_again_in_order_after_a_restart(free_port):
    ward = Ward(free_port())
    await ward.__aenter__()
    async with Sensor(parse_url(ward.url())) as sensor:
        await sensor.publish(glucose(range(10)))
        await collect(ward, 10)
        await sensor.flush()
        await sensor.publish(glucose(range(10, 500)))
        await collect(ward, 50, acknowledge=False)
        await ward.__aexit__()
        await sensor.publish(glucose(range(500, 600)))
        async with Ward(ward.port) as restarted:
            assert values(await collect(restarted, 590)) == list(range(10, 600))
            await sensor.flush()
    assert sensor.acknowledged == 600


@in_loop
async def test_full_client_waits_and_closing_waits_for_acknowledgements(monkeypatch):
    monkeypatch.setattr(client, "MAX_KEPT_MESSAGES", 5)
    async with Ward() as ward:
        sensor = Sensor(parse_url(ward.url()), encoding="json")

        async def send():
            async with sensor:
                await sensor.publish(glucose(range(10)))

        sending = asyncio.create_task(send())
        for expected in (range(5), range(5, 10)):
            batch = await collect(ward, 5, acknowledge=False)
            assert (values(batch), sensor.unacknowledged) == (list(expected), 5)
            assert not sending.done()
            ward.acknowledge(batch)
        await sending


@in_loop
async def test_closing_says_how_many_were_never_acknowledged():
    async with Ward() as ward:
        with pytest.raises(InputError, match="has not acknowledged 3 messages"):
            async with Sensor(parse_url(ward.url()), patience_s=1) as sensor:
                await sensor.publish(glucose(range(3)))


@in_loop
async def test_refusal_is_surfaced():
    notices = []
    async with Ward() as ward, Sensor(parse_url(ward.url()), on_notice=notices.append) as sensor:
        await sensor.publish(glucose([9_999]))
        (message,) = await collect(ward, 1, acknowledge=False)
        with pytest.raises(Refusal) as caught:
            decode(message.topic, message.payload)
        ward.refuse(message, caught.value)
        ward.acknowledge([message])
    assert [notice.type for notice in notices] == ["time", "refusal"]
    assert (sensor.refused, sensor.last_refusal.reason) == (1, "value")


@in_loop
async def test_device_given_the_wrong_patient_is_told_so():
    async with Ward() as ward:
        with pytest.raises(InputError, match="not for this patient"):
            async with Sensor(parse_url(ward.url())) as sensor:
                await sensor.publish(glucose([100], "bob"))


@in_loop
async def test_wrong_password_and_closed_port_are_input_errors_without_the_password():
    async with Ward() as ward:
        address = parse_url(ward.url(password="hunter2"))
        with pytest.raises(InputError, match="refused the login") as wrong:
            await Sensor(address).__aenter__()
    with pytest.raises(InputError, match="cannot be reached") as closed:
        await Sensor(address).__aenter__()
    assert "hunter2" not in f"{wrong.value}{closed.value}"


@in_loop
async def test_revoked_device_stops_with_the_reason():
    async with Ward() as ward:
        with pytest.raises(InputError, match="not revoked"):
            async with Sensor(parse_url(ward.url())) as sensor:
                ward.revoked.add("ada-cgm")
                ward.drop(lambda identity: True)
                await sensor.publish(glucose([100]))


@in_loop
async def test_tls_works_and_its_mistakes_name_the_mend(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with Ward(tls=context) as ward:
        for url, mend in [(ward.url(), "CA file"), (ward.url().replace("s:", ":"), "mqtts://")]:
            with pytest.raises(InputError, match=mend):
                await Sensor(parse_url(url)).__aenter__()
        async with Sensor(parse_url(ward.url(), ca_file)) as sensor:
            await sensor.publish(glucose(range(300)))
            assert values(await collect(ward, 300)) == list(range(300))


@in_loop
async def test_frames_pass_through_mosquitto(tmp_path, free_port, program):
    with Mosquitto(tmp_path, free_port(), program) as mosquitto:
        async with Broker(parse_url(mosquitto.url())) as broker:
            async with Sensor(parse_url(mosquitto.url("ada"))) as sensor:
                await sensor.publish(glucose(range(500)))
            await until(lambda: broker.pending == 500)
            assert values(broker.take()) == list(range(500))
