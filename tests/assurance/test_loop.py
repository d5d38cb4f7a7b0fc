from pathlib import Path

import numpy as np
import pytest

from vitalward.assurance.loop import Loop, days, load_controller, load_requirements, virtual_patient
from vitalward.assurance.loop.plant import BASAL, BOLUS
from vitalward.assurance.loop.requirements import choose
from vitalward.errors import InputError
from vitalward.monitors.stl import Monitor
from vitalward.signals.times import HOUR
from vitalward.simulator import VirtualPatient
from vitalward.simulator.metabolism import Metabolism

CONTROLLERS = Path(__file__).with_name("controllers.py")
PATIENT = virtual_patient(1)


def run(name, start_mg_dl=150):
    day = days.plain_day(48, start_mg_dl)
    day[6, [days.CARBS, days.ANNOUNCED]] = 60
    loop = Loop(PATIENT, load_controller(f"{CONTROLLERS}:{name}"))
    return loop.run(day), loop.run(day)


def test_the_loop_steps_the_simulators_own_body():
    day, _ = days.drawn_day(PATIENT, 288, np.random.default_rng(3), favour_rare=True)
    day[20:26, days.EFFORT] = 1
    day[0, days.START] = PATIENT.physiology.fasting_mg_dl
    trace, body, glucose = Loop(PATIENT).run(day), Metabolism(PATIENT.physiology), []
    for row in trace.log:
        glucose.append(body.plasma_mg_dl)
        if row[days.CARBS]:
            body.eat(row[days.CARBS])
        body.inject(row[BOLUS] + row[days.EXTRA_BOLUS])
        body.advance(5, row[BASAL], row[days.SENSITIVITY], row[days.EFFORT])
    assert day[:, days.CARBS].any()
    assert trace.signals["glucose"] == pytest.approx(glucose)


def test_a_seed_names_the_same_patient_as_in_simulate():
    seen = []

    def spy(observation):
        seen.append(observation.therapy)
        return load_controller(None)()(observation)

    VirtualPatient("p", 5, 0, signals=["glucose"], controller=spy).frames(HOUR)
    assert seen[0] == virtual_patient(5).therapy


def test_full_effort_gives_the_sensitivity_of_the_patients_modes():
    effort = np.zeros((1, 288))
    effort[0, 100] = 1
    times_ns = days.times_ns(288)
    since_ns = np.where(times_ns >= times_ns[100], times_ns - times_ns[100], 99 * HOUR)
    expected = PATIENT.modes.sensitivity(times_ns, since_ns)
    assert days.sensitivity(PATIENT, effort)[0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["proportional", "Recurrent", "trained", "with_a_closure"])
def test_every_run_gets_a_fresh_controller(name):
    first, second = run(name)
    assert first.signals["bolus"].any()
    assert (first.log == second.log).all()


def test_a_controller_that_gives_no_command_leaves_the_rate_and_breaks_a_requirement():
    trace, _ = run("silent_when_high")
    assert (trace.signals["basal"] == PATIENT.therapy.basal_u_per_h).all()
    assert load_requirements()["ActsEveryFiveMinutes"].robustness(trace) < 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("raises", r"controllers.py:\d+ at 06:00, given 150 mg/dL and 0 g: ZeroDivisionError"),
        ("returns_nan", r"returned Dose\(basal_u_per_h=nan.* at 06:00"),
        ("returns_a_number", r"returned 1.0 .*return Dose\("),
        ("exits", "SystemExit"),
        ("uncopyable", "cannot be copied for each run .* name its class"),
        ("absent", "has no function 'absent'"),
    ],
)
def test_a_faulty_controller_is_named_with_what_it_was_given(name, message):
    with pytest.raises(InputError, match=message):
        run(name)


def test_every_fault_in_a_file_of_requirements_is_reported_with_its_line(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text(
        "version: 1\nrequirements:\n"
        "  - {name: A, require: always(glucos > 70)}\n"
        "  - {name: B, require: glucose > 70}\n"
        "  - {name: ../C, require: always(glucose > 70)}\n"
    )
    with pytest.raises(InputError, match=r"(?s):3: .*mean glucose.*:4: .*always\(.*:5: .*name"):
        load_requirements(path)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("always(glucose / attack > 0)", "unknown on a run"),
        ("always[0,5h](glucose > 0)", "a longer --duration"),
        ("always[5h,6h](always(glucose > 0))", "outside the run"),
        ("always(prev(glucose) - glucose < 15)", "outside the run"),
    ],
)
def test_a_formula_that_the_run_cannot_decide_is_no_pass(formula, message):
    [requirement] = choose(None, [formula])
    with pytest.raises(InputError, match=message):
        requirement.robustness(run("proportional")[0])


@pytest.mark.parametrize("formula", ["always(glucose > 3.9)", "always(10 >= reading)"])
def test_a_limit_in_mmol_l_is_refused(formula):
    with pytest.raises(InputError, match="is read in mg/dL"):
        choose(None, [formula])


def test_a_run_can_be_judged_after_ctrl_c_came_in_the_middle_of_another(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    requirement, trace = load_requirements()["NoSevereLow"], run("proportional")[0]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "finish", interrupt)
        requirement.robustness(trace)
    assert requirement.robustness(trace) == trace.signals["glucose"].min() - 54
