import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml

from tests.assurance.verification.test_onnx_files import DESCRIPTION, SOUND, write
from vitalward.assurance.case import controller, development
from vitalward.assurance.case.argument import argue
from vitalward.assurance.case.evidence import Dossier, Leaf, Result, gather, read_dossier
from vitalward.assurance.case.outcomes import Forecaster
from vitalward.assurance.case.sources import Options, Sources
from vitalward.assurance.loop import virtual_patient
from vitalward.assurance.training.examples import series_of
from vitalward.assurance.training.plain import SIZES, PlainNetwork, plain_examples
from vitalward.assurance.verification.forecasters import plain_subject
from vitalward.errors import InputError
from vitalward.simulator.person import encode_person

RULES = """\
version: 1
rules:
  - {alert: Mine, require: glucose > 60, priority: high, summary: Low}
"""
REQUIREMENTS = """\
version: 1
requirements:
  - {name: Small, text: <script>alert(1)</script> & co, require: always(bolus <= 25)}
  - {name: Flat, require: always(glucose <= 100)}
"""
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from vitalward.cli import main; main()"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A case on a simulated patient. With no time for proofs, nothing in it depends on a clock."""
    folder = tmp_path_factory.mktemp("case")
    (folder / "rules.yaml").write_text(RULES)
    (folder / "requirements.yaml").write_text(REQUIREMENTS)
    options = "--rules rules.yaml --requirements requirements.yaml --budget 12 --time-limit 0s"
    command = [sys.executable, "-c", WITHOUT_TORCH, "assure", "case", "--out", "out"]
    done = subprocess.run([*command, *options.split()], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def simulated():
    return Sources(Options(seed=1, budget=5, seconds=1e6), None)


def elements(out):
    return yaml.safe_load((out / "case.yaml").read_text())


def results(leaves, *names):
    return [leaf.run() for name in names for leaf in leaves if leaf.name == name]


def test_leaves_follow_their_evidence_and_a_time_out_is_no_pass(made):
    status = {name: element.get("status") for name, element in elements(made / "out").items()}
    assert status["G-RQ-Small"] == status["G-learning"] == "supported"
    assert status["G-RQ-Flat"] == status["G2-3"] == status["G0"] == "refuted"
    assert status["G-rate"] == status["G-personalised"] == status["G5-3"] == "undeveloped"
    assert status["G-coverage"] == status["G-rtamt"] == status["G2-2"] == "undeveloped"


def test_the_yaml_passes_the_checks_of_gsn2x(made):
    found = elements(made / "out")
    named = [
        n for one in found.values() for k in ("supportedBy", "inContextOf") for n in one.get(k, ())
    ]
    assert sorted(["G0", *named]) == sorted(found)
    for name, element in found.items():
        assert re.match("G|S|C|A", name)
        assert element["text"]
        if re.match("G|S(?!n)", name):
            assert ("supportedBy" in element) != element.get("undeveloped", False)
        assert all(other[0] in "GS" for other in element.get("supportedBy", ()))
        assert all(other[0] in "CA" for other in element.get("inContextOf", ()))
    assert "supportedBy" not in found["G-RQ-Flat"]
    assert re.search("model [0-9a-f]{64}, data [0-9a-f]{64}", found["G-RMSE"]["hashes"])


def test_the_page_shows_every_leaf_loads_nothing_and_keeps_text_as_text(made):
    page = (made / "out" / "case.html").read_text()
    assert not re.search(r"<script|src=|href=\"[^#]", page)
    assert html.escape("<script>alert(1)</script> & co") in page
    for node in argue(read_dossier(made / "out")).walk():
        assert f"<title>{node.id}" in page
        assert not node.evidence or f'<article id="{node.id}">' in page
    assert page.count("<figure>") >= 3


def test_a_changed_input_makes_only_its_own_leaves_stale(made, vitalward, tmp_path):
    out = shutil.copytree(made / "out", tmp_path / "out")
    check = "assure", "case", "--check", "--out", out, "--format", "json"
    (made / "rules.yaml").write_text(RULES.replace("60", "61"))
    try:
        leaves = json.loads(vitalward(*check, status=1).stdout)["leaves"]
    finally:
        (made / "rules.yaml").write_text(f"# Only a comment is new.\n{RULES}")
    stale = {leaf["goal"]: leaf["status"] for leaf in leaves if leaf["stale"]}
    assert stale == dict.fromkeys(("G-alarm", "G-alarm-spoofed", "G-rtamt"), "undeveloped")
    assert "stale: rules changed" in (out / "case.html").read_text()
    assert elements(out)["G-alarm"]["undeveloped"]
    vitalward(*check)
    assert elements(out) == elements(made / "out")


def test_a_check_refuses_inputs_that_it_would_not_look_at(made, vitalward):
    check = "assure", "case", "--check", "--out", made / "out", "--controller", "new.py:dose"
    assert "--controller would go unchecked" in vitalward(*check, status=2).stderr


def test_each_hash_follows_its_input(tmp_path):
    model, description = write(tmp_path)
    (own := tmp_path / "own.py").write_text("def dose(seen): return 1, 0\n")

    def hashes():
        sources = Sources(Options(model, description, controller=f"{own}:dose"), None)
        return [sources.describe(name)[0] for name in ("model", "controller")]

    first = hashes()
    write(tmp_path, w=SOUND * 2.0)
    reweighted = hashes()
    write(tmp_path, description=DESCRIPTION.replace("50", "51"))
    own.write_text("def dose(seen): return 2, 0\n")
    assert len({first[0], reweighted[0], hashes()[0]}) == 3
    assert first[1] == reweighted[1] != hashes()[1]


def test_ctrl_c_keeps_what_was_found_and_passes_nothing_else(made):
    def interrupt():
        raise KeyboardInterrupt

    runs = [lambda: Result("supported", "fine"), interrupt, lambda: Result("supported", "fine")]
    leaves = [Leaf("G2-3", f"x{i}", "", (), run) for i, run in enumerate(runs)]
    evidence, is_interrupted = gather(leaves, {"software": ""}, lambda _: None)
    assert is_interrupted
    assert [one.result.status for one in evidence] == ["supported", "undeveloped", "undeveloped"]
    about = read_dossier(made / "out").about
    assert argue(Dossier(1, "", "", {}, about, {}, evidence), "G2-3").status == "undeveloped"
    assert argue(Dossier(1, "", "", {}, about, {}, evidence[:1]), "G2-3").status == "supported"
    assert argue(Dossier(1, "", "", {}, about, {}, evidence[:1])).status == "undeveloped"


def test_proofs_support_their_leaves_and_counterexamples_refute_them(simulated, tmp_path):
    held_out = Forecaster(simulated.subject).held_out
    (proof,) = results(development.leaves(simulated, held_out), "insulin")
    wrong = Sources(Options(*write(tmp_path, w=-SOUND), seconds=1e6), lambda: simulated.people)
    leaves = development.leaves(wrong, Forecaster(wrong.subject).held_out)
    refutation, accuracy = results(leaves, "insulin", "RMSE")
    assert (proof.status, refutation.status) == ("supported", "refuted")
    assert refutation.plot.series["with more"][-1] > refutation.plot.series["as it is"][-1]
    assert accuracy.status == "undeveloped"  # no recording has its exercise input


def test_a_users_network_is_scored_on_the_windows_that_training_makes(simulated):
    random, (person,) = np.random.default_rng(0), simulated.people
    shapes = [SIZES[k : k + 2] for k in range(3)]
    layers = [
        (random.normal(0, 0.2, shape).astype("f4"), np.ones(shape[1], "f4")) for shape in shapes
    ]
    plain = PlainNetwork(layers, {})
    inputs, targets = plain_examples({n: series_of(*own) for n, own in person.signals.items()})
    scored = Forecaster(plain_subject(plain, "")).outcomes(person).scored()
    assert scored.predicted == pytest.approx(plain.predict(inputs)[:, -1], abs=1e-2)
    assert scored.actual == pytest.approx(targets[:, -1])


def test_rmse_is_held_to_the_limit_and_never_scored_on_training_data(simulated):
    (person,), subject = simulated.people, simulated.subject
    own = Forecaster(subject).held_out(person)
    assert len(own.times_ns) == len(person["glucose"].values) // 5
    for error, status in ((11.9, "supported"), (12.1, "refuted")):
        off = own._replace(predicted=own.actual + error)
        (result,) = results(development.leaves(simulated, lambda _, off=off: off), "RMSE")
        assert (result.status, result.summary) == (status, f"RMSE {error} mg/dL")
    fitted = replace(subject, trained_ns=[person["glucose"].times_ns[[0, -1]]])
    (result,) = results(development.leaves(simulated, Forecaster(fitted).held_out), "RMSE")
    assert result.status == "undeveloped"


def test_a_population_is_searched_patient_by_patient():
    sources = Sources(Options(population=3, budget=5), None)
    (result,) = results(controller.leaves(sources), "RQ-MaximumBasal")
    assert result.summary == "not falsified in 15 simulations"


def test_a_virtual_stranger_supports_nothing_about_a_real_person(simulated):
    real = Sources(simulated.options, lambda: simulated.people)
    (own,), (other,) = (results(controller.leaves(s), "RQ-MaximumBasal") for s in (simulated, real))
    assert (own.status, other.status, other.summary) == (
        "supported",
        "undeveloped",
        "a personal model is missing",
    )


def test_one_persons_model_supports_nothing_about_two_people(simulated, tmp_path):
    (path := tmp_path / "anna.json").write_bytes(encode_person(virtual_patient(1), {}))
    options = Options(persons=[path], budget=5)
    for count, status in ((1, "supported"), (2, "undeveloped")):
        sources = Sources(options, lambda count=count: simulated.people * count)
        assert results(controller.leaves(sources), "RQ-MaximumBasal")[0].status == status


def test_a_controller_that_returns_nan_is_named(tmp_path):
    (own := tmp_path / "own.py").write_text("def dose(seen): return float('nan'), 0\n")
    with pytest.raises(InputError, match=r"the controller returned \(nan, 0\)"):
        controller.leaves(Sources(Options(controller=f"{own}:dose"), None))[0].run()
