"""A single daemon on PostgreSQL, which comes and goes."""

import asyncio

import aiohttp
import pytest

from tests.conftest import skip_or_fail
from tests.daemon.receivers import Receiver
from tests.daemon.running import RunningDaemon, until
from tests.daemon.web.api import glucose
from tests.ports import free_port
from tests.store.postgres import PASSWORD, Postgres, find_programs

AWAY = "Monitoring stopped: the database is away"


@pytest.mark.timeout(900)
def test_it_says_that_the_database_is_away_holds_back_and_recovers(tmp_path, vitalward):
    if not find_programs():
        skip_or_fail("needs PostgreSQL's initdb")

    def stops():
        """Whether each has ended."""
        told = (notice for notice in webhook.taken() if notice["rule"] == "MonitoringStopped")
        return [bool(ended) for ended in {n["id"]: n["resolved"] for n in told}.values()]

    async def seen_on_the_dashboard():
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session,
            session.ws_connect(f"{daemon.url}/api/stream") as socket,
        ):
            await asyncio.to_thread(postgres.kill)
            async for message in socket:
                if problem := message.json()["problem"]:
                    return problem

    with Postgres(free_port()) as postgres, Receiver() as webhook:
        url = postgres.new_database()
        settings = f"notifications: {{channels: {{station: {{webhook: '{webhook.url}'}}}}}}"
        daemon = RunningDaemon(tmp_path / "first", free_port, settings=settings, database=url)
        token, device_url = daemon.token(), daemon.device_url("ada")
        daemon.database.close()
        postgres.kill()
        with daemon.starting(lambda: daemon.request("/-/ready") == (503, f"{AWAY}\n")):
            until(lambda: stops() == [False])
            postgres.start()
            until(lambda: stops() == [True] and daemon.request("/-/ready")[0] == 200, 280)
            device = daemon.connect(device_url, "vitalward/out/ada/+")

            assert asyncio.run(seen_on_the_dashboard()) == AWAY
            until(lambda: stops() == [True, False])
            device.send([glucose("ada", [40])])
            until(lambda: daemon.metric("messages_pending") == 1)
            assert daemon.request("/-/ready")[0] == 503
            assert daemon.request("/api/alerts", token=token)[0] == 503
            assert not device.acknowledged

            postgres.start()
            device.flush()
            until(lambda: stops() == [True, True])
            until(lambda: "GlucoseUrgentLow" in [notice["rule"] for notice in webhook.taken()])

            second = RunningDaemon(tmp_path / "second", free_port, database=url)
            addresses = "--http", "127.0.0.1:0", "--listen", "127.0.0.1:0"
            refusal = vitalward("run", "--config", second.config, *addresses, status=2).stderr
            assert "another daemon is using it" in refusal
            second.database.close()
        assert PASSWORD not in daemon.log + refusal
