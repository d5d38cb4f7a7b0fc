import asyncio
import json
import sys
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.daemon.mqtt.rig import Ward, in_loop
from vitalward import read_recording
from vitalward.cli import app
from vitalward.errors import InputError
from vitalward.signals.times import MINUTE, SECOND
from vitalward.signals.wire import decode
from vitalward.simulator import Attack, Event, VirtualPatient
from vitalward.simulator.scenario import RECORDING_START_NS


def run(*arguments):
    done = CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_recordings_hold_the_patients_samples_and_the_truth_is_beside_them(tmp_path):
    script = ["--event", "asystole@60s+8s", "--event", "finger-stick", "--attack", "ecg-replay"]
    written = run("--patients", 2, "--seed", 7, "--history", "24h", "--out", tmp_path, *script)
    truth = json.loads((tmp_path / "simulation.json").read_text())
    assert truth["events"][0] == {
        "kind": "asystole",
        "start": "2025-01-01T08:01:00Z",
        "end": "2025-01-01T08:01:08Z",
    }
    assert truth["attack"] == {
        "kind": "ecg-replay",
        "signal": "ecg",
        "start": "2025-01-01T08:03:00Z",
        "end": "2025-01-01T08:04:00Z",
    }
    second = truth["patients"][1]
    assert second == {"patient": "sim-002", "seed": 8, "files": ["sim-002.edf", "sim-002.csv"]}
    assert written.split()[2:] == [str(tmp_path / name) for name in second["files"]]

    recording = read_recording(written.split()[2:])
    events = [Event("asystole", MINUTE, 8 * SECOND), Event("finger-stick", 3 * MINUTE)]
    attack = Attack("ecg-replay", 3 * MINUTE)
    patient = VirtualPatient("", 8, RECORDING_START_NS, events, attack, history_ns=1440 * MINUTE)
    frames = patient.frames(RECORDING_START_NS + 10 * MINUTE)
    assert set(recording.signals) == {frame.signal for frame in frames} == patient.signals
    for frame in frames:
        times_ns, values = recording.samples(frame.signal)
        np.testing.assert_array_equal(times_ns, frame.times_ns)
        np.testing.assert_allclose(values, frame.values, atol=1e-6)


def test_the_same_command_writes_the_same_bytes_again(tmp_path):
    def write():
        run("--duration", "20s", "--out", tmp_path)
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    assert write() == write()


def test_a_real_recording_is_never_overwritten(tmp_path):
    (tmp_path / "ada.csv").write_text("precious")
    with pytest.raises(InputError, match=r"ada\.csv exists"):
        run("--patient", "ada", "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_hiding_a_low_scripts_one_and_runs_long_enough_to_hold_it(tmp_path):
    (table,) = run(
        "--attack", "glucose-hide-low", "--signals", "glucose", "--out", tmp_path
    ).split()
    truth = json.loads((tmp_path / "simulation.json").read_text())
    (low,) = truth["events"]
    assert truth["attack"]["start"] < low["start"] < truth["attack"]["end"] < truth["end"]
    times_ns, values = read_recording(table).samples("glucose")
    hidden = abs(times_ns - RECORDING_START_NS - 108 * MINUTE) <= 15 * MINUTE
    assert values[hidden].min() > 70


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to mqtt://127.0.0.1", "either --out"),
        ("--attack ecg-magic", "use one of ecg-other"),
        ("--event sneeze", "use one of asystole"),
        ("--event asystole@soon", "'soon' is not a duration"),
        ("--event asystole@1s+0s", "lasts no time"),
        ("--event asystole --duration 1min", "after the end"),
        ("--attack ecg-replay@5s", "needs beats"),
        ("--signals ecg,eeg", "'eeg' is not simulated"),
        ("--signals ,", "is empty"),
        ("--duration 0s", "at least 1s"),
        ("--duration 30d", "up to 7d"),
        ("--history 900d", "two years"),
        ("--patient ../ada", "letters, digits"),
        ("--patient ada --patient ada", "of their own"),
        ("--patient ada --patients 2", "of their own"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(*arguments.split(), "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_folder_that_cannot_be_made_is_named(vitalward, tmp_path):
    (tmp_path / "file").touch()
    assert "file: File exists" in vitalward("simulate", "--out", tmp_path / "file", status=2).stderr


async def publish(ward, *arguments):
    """The exit status, what was printed to standard error and the frames that arrived."""
    command = [sys.executable, "-m", "vitalward", "simulate", "--duration", "3s", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    ending, frames = asyncio.create_task(process.communicate()), []
    while not ending.done():
        await asyncio.wait([ending], timeout=0.02)
        ward.acknowledge(batch := ward.take())
        frames += [(time.time_ns(), decode(message.topic, message.payload)) for message in batch]
    return process.returncode, ending.result()[1].decode(), frames


@in_loop
async def test_each_patient_publishes_with_their_own_login_and_never_ahead_of_time():
    async with Ward() as ward:
        devices = [f"--patient={name} --to={ward.url(f'{name}-cgm')}" for name in ("ada", "bob")]
        status, errors, arrivals = await publish(ward, *" ".join(devices).split(), "--history=5min")
    assert status == 0, errors
    assert all(frame.times_ns[-1] <= arrived_ns for arrived_ns, frame in arrivals)
    for name in ("ada", "bob"):
        for signal, count in (("ecg", 750), ("ppg", 375), ("glucose", 6)):
            frames = [f for _, f in arrivals if (f.patient, f.signal) == (name, signal)]
            assert sum(len(frame.values) for frame in frames) == count


@in_loop
async def test_one_login_for_two_patients_is_explained():
    async with Ward() as ward:
        arguments = "--patient=ada", "--patient=bob", f"--to={ward.url('ada-cgm')}"
        status, errors, _ = await publish(ward, *arguments)
    assert status == 2
    assert "error: bob: " in errors and "vitalward device add NAME" in errors
    assert "open-sesame" not in errors and "Traceback" not in errors
