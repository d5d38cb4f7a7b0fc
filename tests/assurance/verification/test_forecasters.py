import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.assurance.verification.test_onnx_files import SOUND, write
from vitalward.assurance.training.plain import train_plain
from vitalward.assurance.training.simulated import noise_free
from vitalward.assurance.verification.forecasters import load_subject, own_subject
from vitalward.assurance.verification.properties import ESSENTIAL, Check
from vitalward.errors import InputError
from vitalward.models.forecast import layout, load_model, network
from vitalward.signals.times import HOUR

FOREVER = "1d"


def personal_layer(seed):
    last = load_model().tensors()["forecast.last"]
    moved = last + np.random.default_rng(seed).normal(0, 1, last.shape)
    return np.clip(moved, *layout.weight_bounds("forecast")["last"]).astype(np.float32)


def test_the_shipped_forecaster_is_proved_at_natural_ranges(vitalward):
    done = vitalward("assure", "verify", "--format", "json", "--time-limit", FOREVER)
    found = json.loads(done.stdout)["properties"]
    assert {one["property"]: one["verdict"] for one in found} == dict.fromkeys(ESSENTIAL, "proved")
    assert "glucose 39 to 600, insulin 0 to 25, carbs 0 to 200" in found[0]["scope"]


def test_the_papers_network_is_refuted_by_cases_that_reproduce(vitalward, tmp_path):
    plain = train_plain([noise_free(1, 10)], steps=1_000)
    plain.save(path := tmp_path / "plain.safetensors")
    arguments = "assure", "verify", path, "--format", "json", "--time-limit", FOREVER
    rate, insulin, meal = json.loads(vitalward(*arguments, status=1).stdout)["properties"]

    (case,) = (np.array(one["inputs"]) for one in rate["counterexample"])
    assert np.abs(np.diff(case[:12])).max() <= 40 + 1e-9
    assert np.abs(np.diff([case[11], *plain.predict(case)])).max() > 40
    for found, dosed, sign in ((insulin, slice(12, 24), 1), (meal, slice(24, 36), -1)):
        less, more = (np.array(one["inputs"]) for one in found["counterexample"])
        assert (more >= less).all()
        assert np.array_equal(np.delete(more, dosed), np.delete(less, dosed))
        assert (sign * (plain.predict(more) - plain.predict(less))).max() > 0


def test_a_personal_layer_keeps_the_directions():
    check = Check(own_subject(load_model(), "", personal_layer(0)), seconds=1e6)
    assert [check(name)["verdict"] for name in ("insulin", "meal")] == ["proved", "proved"]


def test_the_free_inputs_cover_every_time_of_day():
    model, last = load_model(), personal_layer(1)
    subject = own_subject(model, "", last)
    window, scratch = np.zeros(1, layout.WINDOW), np.zeros(1, network.ACTIVATIONS)[0]
    window["glucose"] = 590 - 8 * layout.LAGS_MIN.clip(0, 40)
    inputs, path = np.empty(layout.INPUTS, np.float32), np.empty(layout.STEPS, np.float32)
    network.encode(window[0], inputs)
    for hour in range(24):
        weights = model.weights[0]["forecast"]
        network.forecast(weights, last, inputs, 590.0, hour * HOUR, scratch, path)
        free = scratch["features"][layout.DAILY :] @ last[layout.DAILY :]
        assert (np.abs(free) <= [one.upper for one in subject.inputs[-len(free) :]]).all()
        point = np.append(window.view(np.float32), free)
        assert subject.network(point) == pytest.approx(path, abs=0.01)


def test_a_weight_of_the_wrong_sign_is_refuted_on_the_real_kernels():
    last = personal_layer(2)
    last[layout.INSULIN - layout.DIRECT, 0] = 50
    found = Check(own_subject(model := load_model(), "", last), seconds=1e6)("insulin")
    points = np.array([one["inputs"] for one in found["counterexample"]], np.float32)
    less, more = model.predict(points.view(layout.WINDOW)[:, 0], last)
    assert (more - less).max() == pytest.approx(found["excess_mg_dl"], abs=1e-3)


def test_a_description_that_is_not_the_real_network_is_refused():
    subject = load_subject(None, None)
    with pytest.raises(InputError, match="from its exact weights"):
        replace(subject, run=lambda points: subject.run(points) + 0.1)


def test_the_command_takes_onnx_with_ranges_and_limits(vitalward, tmp_path):
    model, description = write(tmp_path, most=500.0, w=SOUND * 9.0)
    verify = "assure", "verify", model, "--inputs", description, "--property", "rate"
    assert "on the real network" in vitalward(*verify, status=1).stdout
    assert "carbs 0 to 20" in vitalward(*verify, "--range", "carbs=0:20").stdout
    assert "at most 200 mg/dL" in vitalward(*verify, "--limit", "rate=200").stdout
    assert "unknown" in vitalward(*verify, "--time-limit", "0s", status=1).stdout
    assert (
        "like --range glucose=70:180" in vitalward(*verify, "--range", "carbs=9:1", status=2).stderr
    )
    assert "like --limit rate=30" in vitalward(*verify, "--limit", "rate=1:9", status=2).stderr
    assert "not mmol/L" in vitalward(*verify, "--range", "glucose=4:10", status=2).stderr
    with pytest.raises(InputError, match="give --inputs FILE"):
        load_subject(model, None)


@pytest.mark.parametrize("package", ["highspy", "onnx"])
def test_a_missing_extra_is_named(package, tmp_path):
    code = f"import sys; sys.modules['{package}'] = None; from vitalward.cli import main; main()"
    model, description = write(tmp_path)
    command = [sys.executable, "-c", code, "assure", "verify", model, "--inputs", description]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert f"needs {package}: pip install" in done.stderr
