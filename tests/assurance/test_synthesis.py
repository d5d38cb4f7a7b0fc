import json
import random
from functools import partial

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from benchmarks.falsification import loop_gradient_errors
from tests.monitors.stl.reference import random_formula
from vitalward.assurance.loop import Loop, load_controller, load_requirements
from vitalward.assurance.loop.requirements import OUTCOMES, margins
from vitalward.assurance.synthesis import training
from vitalward.assurance.synthesis.cohorts import Cohort, judge
from vitalward.assurance.synthesis.policy import WEIGHTS, Neural, first_weights, write_weights
from vitalward.assurance.synthesis.smooth import FAR, smooth_robustness
from vitalward.cli.commands.assure.synthesize import app
from vitalward.errors import InputError
from vitalward.monitors.stl import parse
from vitalward.signals.times import SECOND

REQUIREMENTS = load_requirements()
GLUCOSE = [REQUIREMENTS[name] for name in OUTCOMES]
WILD = np.random.default_rng(0).normal(0, 1, WEIGHTS)


def test_smooth_robustness_tends_to_the_engines():
    for seed in range(200):
        text = random_formula(random.Random(seed), 3)
        joined = [text, f"({text}) iff (x > 0)", f"({text}) xor (pow(y, 2) / exp(x) > sqrt(2))"]
        formula = parse(f"eventually[{seed % 9},{seed % 9}]({joined[seed % 3]})")
        x, y = np.random.default_rng(seed).normal(0, 2, (2, 2, 16))
        exact = [
            margins(formula, np.arange(16) * SECOND, {"x": a, "y": b})[0]
            for a, b in zip(x, y, strict=True)
        ]
        smooth = smooth_robustness(
            formula, {"x": torch.tensor(x), "y": torch.tensor(y)}, SECOND, 1e-4
        )
        assert smooth.numpy() == pytest.approx(np.clip(exact, -FAR, FAR), abs=0.01), text


def test_smooth_robustness_has_a_gradient_in_samples_near_the_critical_one():
    x = torch.tensor([[5.0, 1.0, 1.5, 40.0]], requires_grad=True)
    smooth_robustness(parse("always(x > 0)"), {"x": x}, SECOND, 1.0).backward()
    assert x.grad[0].tolist() == pytest.approx(torch.softmax(-x[0], 0).tolist())


def test_the_shield_holds_the_dosing_requirements_whatever_the_weights():
    dosing = [each for name, each in REQUIREMENTS.items() if name not in OUTCOMES]
    traces = Cohort.unseen(range(1, 21)).run(np.array([WILD, -WILD, 10 * WILD]))
    assert min(trace.signals["reading"].min() for trace in traces) < 70
    assert (judge(traces, dosing) > 0).all()


def test_saved_weights_dose_one_patient_as_they_dosed_the_cohort(tmp_path):
    write_weights(WILD / 3, path := tmp_path / "own.safetensors")
    cohort = Cohort.unseen(range(1, 3))
    for patient, day, trace in zip(*cohort, cohort.run(WILD / 3), strict=True):
        alone = Loop(patient, load_controller(str(path))).run(day)
        assert alone.log == pytest.approx(trace.log)


def test_the_falsifier_has_gradients_through_the_neural_controller():
    controller = partial(Neural, first_weights(np.random.default_rng(0)) + WILD / 30)
    formula = parse("always[2h,3h](glucose <= 180)")
    assert np.median(loop_gradient_errors(controller, formula, 3, hours=4)) < 0.1


def test_the_falsifier_has_gradients_through_a_recurrent_network_in_torch():
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.GRUCell(1, 2, dtype=torch.float64).requires_grad_(False)
            for place, weights in enumerate(self.cell.parameters()):
                weights[:] = torch.tensor(WILD[12 * place :][: weights.numel()]).view_as(weights)
            self.hidden = torch.zeros(2, dtype=torch.float64)

        def forward(self, seen):
            level = self.hidden.new_tensor([(seen.glucose_mg_dl - 130) / 100])
            self.hidden = self.cell(level, self.hidden)
            return seen.therapy.basal_u_per_h * (2 + self.hidden.sum()), 0

    assert loop_gradient_errors(Gated, parse("always[2h,2h](basal <= 1)"), 1, hours=3)[0] < 0.03


@pytest.mark.parametrize("content", [b"", b"not weights at all", None])
def test_a_file_that_holds_no_controller_is_refused(tmp_path, content):
    path = tmp_path / "own.safetensors"
    path.write_bytes(content) if content is not None else write_weights(WILD * np.nan, path)
    with pytest.raises(InputError, match="assure synthesize"):
        load_controller(str(path))


def test_a_short_training_beats_basal_bolus_on_unseen_patients(tmp_path):
    options = ["--rounds", "2", "--effort", "0.1", "--unseen", "200", "--format", "json", "--out"]
    done = CliRunner().invoke(app, [*options, str(tmp_path / "own.safetensors")])
    found = json.loads(done.stdout)
    rates, stages = found["violation_rates"], found["stages"]
    assert rates["synthesised"]["any"] < 0.8 * rates["basal-bolus"]["any"]
    assert stages[0]["counterexamples"] == 0 < stages[-1]["counterexamples"]
    assert stages[2]["surrogate_rmse_mg_dl"] < 20


def test_ctrl_c_keeps_the_weights_of_the_last_stage(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "falsify", interrupt)
    path = tmp_path / "own.safetensors"
    done = CliRunner().invoke(
        app, ["--method", "model-free", "--effort", "0.02", "--out", str(path)]
    )
    assert done.exit_code == 130 and "best weights so far" in done.stderr
    assert isinstance(load_controller(str(path))(), Neural)
