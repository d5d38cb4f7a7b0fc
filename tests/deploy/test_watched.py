"""A real daemon under the eyes of a real Prometheus, and of a stand-in for systemd."""

import json
import re
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.daemon.receivers import Receiver
from tests.daemon.running import RunningDaemon, until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]

# While the file `hang` exists a batch never ends, though the event loop goes on.
HANGING = """
import asyncio, pathlib, sys
from vitalward.cli import main
from vitalward.daemon.ward import Ward
turn, hang = Ward._turn, pathlib.Path(sys.argv[3]).with_name("hang")
async def hanging_turn(self):
    while hang.exists():
        hang.with_name("hung").touch()
        await asyncio.sleep(0.02)
    await turn(self)
Ward._turn = hanging_turn
main()
"""


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
        own.bind(str(tmp_path_factory.mktemp("run") / "notify"))
        own.settimeout(60)
        yield own


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, free_port, manager):
    """One that has had a patient's alarm, a bad message, a refused reload and a failing channel."""
    with Receiver() as receiver, pytest.MonkeyPatch.context() as patch:
        receiver.answer = lambda *_: 503
        settings = (
            f"fhir: {{url: '{receiver.url}'}}\n"
            "notifications:\n  failing_after: 1s\n"
            f"  channels: {{pager: {{webhook: '{receiver.url}'}}}}\n"
        )
        folder = tmp_path_factory.mktemp("watched")
        patch.setenv("NOTIFY_SOCKET", manager.getsockname())
        patch.setenv("WATCHDOG_USEC", "400000")
        with RunningDaemon(folder, free_port, settings=settings, program=("-c", HANGING)) as own:
            patch.undo()
            device, low = own.device("ada"), {"value": 45, "unit": "mg/dL"}
            device.publish("vitalward/in/ada/glucose/json", low | {"time": int(time.time() * 1e3)})
            device.publish("vitalward/in/ada/glucose/json", low)
            own.config.write_text("unknown: 1")
            own.process.send_signal(signal.SIGHUP)
            until(lambda: own.metric("alerts_active", rule="DeliveryFailing"))
            yield own


@pytest.fixture(scope="module")
def ask(tmp_path_factory, free_port, program, daemon):
    """Runs a query on a Prometheus with the shipped settings, sped up and given our ports."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    shipped = (DEPLOY / "prometheus/prometheus.yaml").read_text()
    settings = yaml.safe_load(shipped.replace(":8080", f":{daemon.http_port}").replace("10s", "1s"))
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    del settings["alerting"]
    (folder / "settings").write_text(json.dumps(settings))
    command = [program("prometheus"), f"--config.file={folder}/settings", "--log.level=error"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address=127.0.0.1:{port}"]

    def query(expression):
        """None while Prometheus does not answer, or if it refuses the expression."""
        url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}"
        try:
            with urllib.request.urlopen(url, timeout=30) as answer:
                return json.load(answer)["data"]["result"]
        except OSError:
            return None

    with subprocess.Popen(command) as process:
        try:
            until(lambda: query("rate(vitalward_process_cpu_seconds_total[1m])"))
            yield query
        finally:
            process.kill()


def test_every_query_of_the_dashboard_has_data(ask):
    for target in (target for panel in PANELS for target in panel["targets"]):
        expression = target["expr"].replace("$__rate_interval", "1m")
        until(lambda: ask(expression))  # noqa: B023
    until(lambda: [one["value"][1] for one in ask(PANELS[0]["targets"][0]["expr"]) or ()] == ["1"])


def test_every_rule_runs_and_reads_series_that_the_daemon_has(ask):
    for rule in RULES:
        assert ask(rule["expr"]) is not None, rule["alert"]
        for name in re.findall(r"vitalward_\w+", rule["expr"]):
            until(lambda: ask(name))  # noqa: B023
    for name in ("VitalwardImpaired", "VitalwardReloadRefused"):
        until(lambda: ask(f'ALERTS{{alertname="{name}", alertstate="firing"}}'))  # noqa: B023


def test_the_watchdog_is_fed_only_while_the_batch_loop_turns(daemon, manager):
    def heard():
        return manager.recv(4_096).decode().splitlines()

    assert {"READY=1", "WATCHDOG=1"} <= set(heard())
    (daemon.folder / "hang").touch()
    until((daemon.folder / "hung").exists)
    # More in a row than an idle loop, which turns four times a second, can explain.
    until(lambda: all("WATCHDOG=1" not in heard() for _ in range(12)))
    assert daemon.request("/-/healthy")[0] == 200
    (daemon.folder / "hang").unlink()
    until(lambda: "WATCHDOG=1" in heard())
