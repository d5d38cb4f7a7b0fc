"""`vitalward doctor` passes a sound installation, and names each fault."""

import json
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import trustme
from typer.testing import CliRunner

from tests.daemon.mqtt.mosquitto import PASSWORD, Mosquitto
from tests.daemon.receivers import Receiver
from tests.store.postgres import postgres  # noqa: F401
from vitalward.cli import app
from vitalward.signals.frames import Readings
from vitalward.signals.times import DAY
from vitalward.store import keys, samples
from vitalward.store.database import Database


@pytest.fixture
def doctor(tmp_path, free_port):
    """Gives what the checks said, of those with a result."""

    def run(settings="", result="failed", http=None):
        config = tmp_path / "settings.yaml"
        addresses = f"listen: 127.0.0.1:{free_port()}\nhttp: {http or f'127.0.0.1:{free_port()}'}"
        config.write_text(f"data_dir: data\n{addresses}\n{settings}")
        done = CliRunner().invoke(
            app, ["doctor", "--config", str(config), "--format", "json"], catch_exceptions=False
        )
        checks = json.loads(done.stdout)["checks"]
        assert done.exit_code == any(one["result"] == "failed" for one in checks)
        assert PASSWORD not in done.output
        return {one["check"]: one["detail"] for one in checks if one["result"] == result}

    return run


def test_a_new_installation_passes_with_warnings_and_is_left_as_it_was(doctor, tmp_path):
    assert doctor("disk_reserve_mb: 1") == {}
    assert {"notifications", "daemon"} <= doctor(result="warning").keys()
    assert [path.name for path in tmp_path.iterdir()] == ["settings.yaml"]


@pytest.mark.parametrize(
    ("settings", "check", "said"),
    [
        ("retention: {waveforms: 90}", "settings", "settings.yaml:4"),
        ("disk_reserve_mb: 1000000000", "disk", "monitoring stops at"),
        ("tls: {certificate: none.crt, key: none.key}", "certificates", "No such file"),
        ("notifications: {heartbeat: {url: {env: NOT_SET}}}", "notifications", "NOT_SET"),
    ],
)
def test_a_fault_in_the_settings_is_named(doctor, settings, check, said):
    assert said in doctor(settings)[check]


@pytest.mark.parametrize(
    ("days", "result", "said"),
    [(-1, "failed", "expired on"), (10, "warning", "expires on"), (90, "ok", "valid until")],
)
def test_a_certificate_is_judged_by_the_time_it_has_left(doctor, tmp_path, days, result, said):
    issued = trustme.CA().issue_cert("localhost", not_after=datetime.now(UTC) + timedelta(days))
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "server.pem").chmod(0o600)
    assert said in doctor("tls: {certificate: server.pem, key: server.pem}", result)["certificates"]


def test_a_clock_that_fell_back_and_a_lost_key_file_fail(doctor, tmp_path):
    with Database(tmp_path / "data", create=True) as database, database.write() as connection:
        keys.adopt_key_file(connection, tmp_path / "data", None)
        later = Readings("p", "spo2", np.array([time.time_ns() + 3 * DAY]), np.array([97.0]))
        samples.add(connection, [later])
    assert "store" not in doctor()
    failed = doctor("key_file: elsewhere.key")
    assert "behind the newest stored sample" in failed["clock"]
    assert "elsewhere.key" in failed["store"]


def test_the_broker_is_logged_in_to(doctor, tmp_path, free_port, program):
    with Mosquitto(tmp_path, free_port(), program) as broker:
        assert "accepts the login" in doctor(f"broker: {broker.url()}", "ok")["broker"]
        wrong = broker.url(password="wrong")
        assert "check the username and password" in doctor(f"broker: {wrong}")["broker"]
    assert "check that it runs" in doctor(f"broker: {broker.url()}")["broker"]


def test_postgresql_is_reached_before_and_after_it_holds_a_store(doctor, tmp_path, request):
    url = request.getfixturevalue("postgres").new_database()
    assert "none yet" in doctor(f"database: {url}", "ok")["store"]
    Database(tmp_path, create=True, url=url).close()
    assert "has format 1" in doctor(f"database: {url}", "ok")["store"]
    assert "does not exist" in doctor(f"database: {url}x")["store"]


def test_an_address_that_another_program_holds_fails(doctor):
    with Receiver() as other:
        assert "something else answers" in doctor(http=other.address)["daemon"]
