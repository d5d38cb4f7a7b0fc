"""Two workers on real NATS nodes and a real PostgreSQL."""

import asyncio
import json
from collections import Counter
from functools import partial
from typing import NamedTuple

import aiohttp
import numpy as np
import pytest

from tests.conftest import skip_or_fail
from tests.daemon.cluster.campaign import Campaign, Devices, publish
from tests.daemon.cluster.rig import PARTITIONS, PATIENCE_S, Cluster
from tests.daemon.cluster.wire import wire_to
from tests.daemon.nightscout.site import MockSite, now_ms
from tests.daemon.receivers import Receiver
from tests.daemon.release.server import FhirServer
from tests.daemon.running import until
from tests.daemon.web.api import Api, glucose, now_ns
from tests.store.postgres import PASSWORD, find_programs
from vitalward.daemon.cluster.founding import connected, persist
from vitalward.daemon.cluster.sessions import Sessions, session_id, topics_of
from vitalward.daemon.mqtt.link import Link
from vitalward.sensor import parse_url
from vitalward.signals import wire
from vitalward.signals.frames import Waveform
from vitalward.signals.times import MINUTE
from vitalward.store import accounts, alerts, locks, outbox
from vitalward.store.partitions import partition_of

pytestmark = pytest.mark.timeout(1_200)

FAULTED = [f"p{number}" for number in range(8)]
# One in each partition.
SPREAD = [*{partition_of(f"s{n}", PARTITIONS): f"s{n}" for n in range(100)}.values()]


class Rig(NamedTuple):
    cluster: Cluster
    webhook: Receiver
    record: FhirServer
    site: MockSite


@pytest.fixture(scope="module")
def rig(tmp_path_factory, program):
    if not find_programs():
        skip_or_fail("needs PostgreSQL's initdb")
    folder, patients = (
        tmp_path_factory.mktemp("cluster"),
        [*FAULTED, *SPREAD, "ada", "eve", "zelda"],
    )
    with Receiver() as webhook, FhirServer() as record, MockSite() as site:
        site.entry(now_ms() - 60_000, 110)
        settings = (
            f"notifications: {{channels: {{station: {{webhook: '{webhook.url}'}}}}}}\n"
            f"fhir: {{url: '{record.url}', cpu_percent: 100}}\n"
            f"nightscout: [{{url: '{site.url}', patient: followed, every: 1s}}]\n"
        )
        with Cluster(folder, program("nats-server"), patients, settings) as cluster:
            cluster.add_workers(2)
            yield Rig(cluster, webhook, record, site)
            for worker in cluster.workers:
                assert "Traceback" not in worker.log, worker.log
                assert PASSWORD not in worker.log


def answered(worker, token, path, body=None, **options):
    """On a busy machine a worker may lose its partitions at any time, and then it says 503."""

    def attempt():
        status, text = worker.request(f"/api/{path}", token=token, body=body, **options)
        assert status in (200, 404, 503, None), text
        return status == 200 and [json.loads(text)]

    return until(attempt, PATIENCE_S)[0]


def stored(cluster, patient, rule):
    return [a for a in cluster.read(alerts.find) if (a.patient, a.rule) == (patient, rule)]


def test_any_worker_serves_the_whole_ward(rig):
    cluster = rig.cluster
    publish(cluster.nats, "ada", *wire.encode(glucose("ada", [40])))
    low = until(lambda: stored(cluster, "ada", "GlucoseUrgentLow"), PATIENCE_S)[0]
    token = Api(cluster.first, "nurse", "clinician").token
    for worker in cluster.workers:

        def listed(worker=worker):
            return {row["patient"] for row in answered(worker, token, "patients")["patients"]}

        until(lambda: listed() >= {"ada", "followed"}, PATIENCE_S)
        assert answered(worker, token, "patients/ada")["glucose"] == 40
        assert answered(worker, token, "enrolment?search=ada")["total"] == 1
        assert len(answered(worker, token, "system")["nightscout"]) == 2
        assert worker.request("/api/patients/ada", headers={"Vitalward-Forwarded": "1"})[0] == 401

    owner = cluster.owner(partition_of("ada", PARTITIONS))
    other = next(worker for worker in cluster.workers if worker is not owner)
    answered(other, token, f"alerts/{low.id}/acknowledge", {})
    limits = {"limits": {"high": "200 mg/dL"}}
    answered(other, token, "patients/ada/limits", limits, method="PATCH")
    assert 200 in [limit["value"] for limit in answered(owner, token, "patients/ada")["limits"]]

    async def watch():
        """As a browser does, with a cookie."""
        jar, has_ward = aiohttp.CookieJar(unsafe=True), False
        async with (
            aiohttp.ClientSession(headers={"Origin": other.url}, cookie_jar=jar) as session,
            session.post(f"{other.url}/api/session", json={"token": token}, raise_for_status=True),
            session.ws_connect(f"{other.url}/api/stream") as socket,
        ):
            await socket.send_json({"watch": [["ada", "ecg"]]})
            async for message in socket:
                if (heard := message.json())["type"] == "frames" and has_ward:
                    return heard["frames"][0]["patient"]
                changes = heard.get("changes", {})
                shown = changes.get("alerts", {}).get("ada", [])
                has_ward |= any(a["id"] == low.id and a["acknowledged"] for a in shown)
                trace = Waveform("ada", "ecg", now_ns(), 250, np.zeros(250, np.int16), 0.01)
                await asyncio.to_thread(publish, cluster.nats, "ada", *wire.encode(trace))

    assert asyncio.run(watch()) == "ada"

    password = parse_url(cluster.first.device_url("uploader")).password
    header = {"api-secret": accounts.api_secret_header(password)}
    for value, worker in enumerate(cluster.workers, 100):
        entry = {"type": "sgv", "date": now_ms() - 1_000 * value, "sgv": value}
        answered(worker, None, "v1/entries", [entry], headers=header)
    found = answered(other, None, "v1/entries", headers=header)
    assert sorted(entry["sgv"] for entry in found) == [100, 101]


def test_a_device_is_held_to_its_patient(rig):
    cluster, low = rig.cluster, wire.encode(glucose("bed-1", [40]))
    publish(cluster.nats, "eve", *low)
    own = partition_of("eve", PARTITIONS)
    publish(cluster.nats, "eve", f"vitalward/part/{own}/bed-1/glucose/json", low[1])
    publish(cluster.nats, "eve", *wire.encode(glucose("eve", [40])))
    until(lambda: stored(cluster, "eve", "GlucoseUrgentLow"), PATIENCE_S)
    assert (
        sum(path.read_text().count('Publish Violation - User "eve"') for path in cluster.nats.logs)
        > 1
    )
    assert not stored(cluster, "bed-1", "GlucoseUrgentLow")

    async def ask(address):
        wanted = "out/eve/+", "out/ada/+", "alerts/+", "part/#"
        async with connected(Link(address, "eve")) as link:
            codes[:] = [(await link.subscribe(f"vitalward/{topics}"))[0] for topics in wanted]

    codes = []
    asyncio.run(persist([parse_url(cluster.nats.url("eve"), cluster.nats.ca_file)], ask))
    assert [code == 0 for code in codes] == [True, False, False, False]


def test_the_commands_show_the_shares_and_leave_a_running_cluster_alone(rig, vitalward):
    first = rig.cluster.first
    assert "is in use" in vitalward("cluster", "init", "--config", first.config, status=2).stderr
    rig.cluster.settle()
    shown = vitalward("cluster", "status", "--data-dir", first.data_dir, "--format", "json").stdout
    assert sorted(p for own in json.loads(shown)["workers"].values() for p in own) == [*range(16)]


def test_a_patient_is_erased_by_the_worker_that_holds_them(rig, vitalward):
    cluster = rig.cluster
    publish(cluster.nats, "zelda", *wire.encode(glucose("zelda", [40])))
    until(lambda: stored(cluster, "zelda", "GlucoseUrgentLow"), PATIENCE_S)
    vitalward("erase", "zelda", "--yes", "--data-dir", cluster.first.data_dir)
    token = Api(cluster.first, "clerk", "admin").token
    assert "zelda" not in str(answered(cluster.first, token, "patients"))
    assert not stored(cluster, "zelda", "GlucoseUrgentLow")


def test_a_worker_that_has_lost_its_lock_does_not_take_the_session_back(rig):
    address, answers = parse_url(rig.cluster.nats.url("worker"), rig.cluster.nats.ca_file), [True]

    async def may_connect():
        answers.append(answers[0])
        return answers[0]

    async def wait_for(condition):
        await asyncio.to_thread(until, condition, PATIENCE_S)

    async def take_over(old, address):
        async with connected(Link(address, session_id("rival", 3), lambda _: None)) as new:
            await wait_for(lambda: answers.count(False) > 2)
            assert not old.flowing
            await new.unsubscribe(topics_of(3))

    async def run():
        async with Sessions([address], "rival", PARTITIONS, 1, may_connect, print) as old:
            old.open([3])
            old.start([3])
            await wait_for(lambda: old.flowing)
            answers[0] = False
            await persist([address], partial(take_over, old))

    asyncio.run(run())


def test_no_fault_loses_a_frame_or_changes_an_alert(rig, vitalward):
    cluster = rig.cluster
    with Devices(cluster.nats, FAULTED, speed=4) as devices:
        campaign = Campaign(cluster, devices, seed=1)
        assert len(dict(campaign.run(len(campaign.faults)))) == 7
        devices.finish(least_ns=5 * MINUTE)
    result = campaign.compare()
    assert result.is_sound, result
    assert result.episodes > 15

    # Each job that is done once for the ward has gone on.
    until(lambda: not cluster.read(outbox.waiting), PATIENCE_S)
    told = rig.webhook.taken()
    active = [
        a for a in cluster.read(alerts.active) if a.patient in FAULTED and a.kind != "technical"
    ]
    assert {alert.id for alert in active} <= {notice["id"] for notice in told}
    stops = [notice["resolved"] for notice in told if notice["rule"] == "MonitoringStopped"]
    assert None in stops
    assert any(stops)
    until(lambda: rig.record.resources, PATIENCE_S)
    assert sum("vitalward_record_up" in w.request("/metrics")[1] for w in cluster.workers) <= 1
    rig.site.entry(now_ms(), 41)
    low = until(lambda: stored(cluster, "followed", "GlucoseUrgentLow"), PATIENCE_S)[0]
    until(lambda: low.id in {notice["id"] for notice in rig.webhook.taken()}, PATIENCE_S)
    until(lambda: not cluster.read(outbox.waiting), PATIENCE_S)
    calls = Counter((n["id"], *n["events"]) for n in rig.webhook.taken())
    assert calls[low.id, "raised"] == 1
    assert "intact" in vitalward("audit", "verify", "--data-dir", cluster.first.data_dir).stdout


def test_a_worker_that_alone_is_cut_off_from_nats_leaves_its_patients_to_the_others(rig):
    cluster = rig.cluster

    def has_left():
        owners = cluster.read(locks.roll).owners
        return len(owners) == PARTITIONS and stranded.url not in owners.values()

    with wire_to(cluster.nats.ports) as way:
        cluster.add_workers(only_port=way.server_address[1])
        stranded = cluster.workers[-1]
        patient = next(p for p in SPREAD if cluster.owner(partition_of(p, PARTITIONS)) is stranded)
        way.is_cut = True
        publish(cluster.nats, patient, *wire.encode(glucose(patient, [40])))
        until(has_left, PATIENCE_S)
        until(lambda: stored(cluster, patient, "GlucoseUrgentLow"), PATIENCE_S)
        way.is_cut = False
        cluster.settle()
