"""Each file in deploy/, checked by the tool that will read it."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from vitalward.cli import app
from vitalward.settings import load_settings
from vitalward.settings.addresses import is_loopback
from vitalward.settings.files import parse_address

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


@pytest.fixture
def tool(program):
    def run(name, *arguments, status=0, **environment):
        command, environment = [program(name), *arguments], os.environ | environment
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(tool, tmp_path):
    unit = tmp_path / "vitalward.service"
    shipped = (DEPLOY / unit.name).read_text()
    unit.write_text(shipped.replace("/opt/vitalward/bin/vitalward", sys.executable))
    # A misspelt key is only a warning.
    assert unit.name not in tool("systemd-analyze", "verify", "--man=no", unit).stderr
    tool("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_every_prometheus_rule_passes_a_test_in_which_it_fires(tool):
    folder = DEPLOY / "prometheus"
    tool("promtool", "check", "config", folder / "prometheus.yaml")
    tool("promtool", "test", "rules", folder / "rules_test.yaml")
    tested = re.findall(r'alertname="(\w+)"', (folder / "rules_test.yaml").read_text())
    assert set(re.findall(r"- alert: (\w+)", (folder / "rules.yaml").read_text())) == set(tested)


@pytest.mark.parametrize("label", ["alertname=VitalwardDown", "alert_id=3bbbe487"])
def test_alertmanager_routes_both_kinds_of_alert(tool, label):
    file = DEPLOY / "alertmanager.yaml"
    tool("amtool", "check-config", file)
    verify = "--verify.receivers=on-call"
    tool("amtool", "config", "routes", "test", f"--config.file={file}", verify, label)


def test_compose_needs_a_password_and_opens_nothing_beyond_loopback(tool):
    command = "docker-compose", "--file", DEPLOY / "compose.yaml", "config"
    assert "GRAFANA_PASSWORD" in tool(*command, status=1, GRAFANA_PASSWORD="").stderr
    services = yaml.safe_load(tool(*command, GRAFANA_PASSWORD="secret").stdout)["services"]
    assert set(services) == {"vitalward", "prometheus", "alertmanager", "grafana"}
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        sources = [volume.partition(":")[0] for volume in service["volumes"]]
        assert all(Path(source).exists() for source in sources if source.startswith("/"))

    settings, _ = load_settings(DEPLOY / "settings.yaml")
    addresses = [settings.listen, settings.http]
    addresses += re.findall(r"--web.listen-address=([\w.:]+)", json.dumps(services))
    hosts = [parse_address(address)[0] for address in addresses]
    hosts.append(services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"])
    assert [is_loopback(host) for host in hosts] == [True] * 5


def test_the_image_copies_what_exists_runs_real_commands_and_is_not_root():
    text = (DEPLOY / "Dockerfile").read_text()
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    lines = re.findall(r"^COPY (?!--from)(.+) \S+$", text, re.MULTILINE)
    copied = [source for line in lines for source in line.split()]
    assert sorted(copied) == sorted(allowed)
    assert all((ROOT / source).exists() for source in copied)
    assert re.findall(r"^USER (\d+)", text, re.MULTILINE) == ["10001"]
    assert re.findall(r"/source\[(.+)\]", text) == ["cluster,notify"]  # `assurance` brings torch

    [built] = re.findall(r"^RUN /opt/vitalward/bin/vitalward (.+)", text, re.MULTILINE)
    [started] = re.findall(r"^CMD (.+)", text, re.MULTILINE)
    for words in (shlex.split(built), json.loads(started)):
        assert CliRunner().invoke(app, [*words, "--help"]).exit_code == 0
