import json
import math

import numpy as np
import pytest

from vitalward.errors import InputError
from vitalward.signals.times import DAY, HOUR
from vitalward.simulator.person import Modes, draw_person, encode_person, load_person
from vitalward.simulator.usage import SLOT_NS, STATES, usual_usage

PERSON = draw_person(np.random.default_rng(0))


def test_night_may_span_midnight_and_exercise_overrides_it():
    modes = Modes(2.0, 0.5, (23, 6))
    assert modes.sensitivity(np.array([22, 23, 29, 30]) * HOUR, DAY).tolist() == [1, 0.5, 0.5, 1]
    assert modes.sensitivity(0, np.array([0, 2, 3]) * HOUR).tolist() == [2, 2, 0.5]


def test_a_course_comes_with_its_likelihood_under_the_persons_own_chain():
    usage = usual_usage()
    course = usage.draw(np.random.default_rng(1), 0, DAY, favour_rare=True)
    states = [0] * 49
    for activity in course.activities:
        states[activity.time_ns // SLOT_NS + 1] = STATES.index(activity.state)
    chances = [usage.transitions[k // 2][states[k]][states[k + 1]] for k in range(48)]
    assert course.log_likelihood == pytest.approx(sum(map(math.log, chances)))
    assert usage.draw(np.random.default_rng(1), 0, DAY).weight == 1


def test_rules_favour_a_rare_sequence_and_weights_undo_that():
    usage, random = usual_usage(), np.random.default_rng(0)
    courses = [usage.draw(random, 12 * HOUR, HOUR, favour_rare=True) for _ in range(1_500)]
    found = np.array([[a.state for a in c.activities] == ["meal", "exercise"] for c in courses])
    chance = usage.transitions[12][0][1] * usage.transitions[12][1][4]
    assert found.mean() > 8 * chance
    assert np.mean(found * [course.weight for course in courses]) == pytest.approx(chance, rel=0.2)


def test_a_model_survives_its_file(tmp_path):
    (path := tmp_path / "model.json").write_bytes(b"\xef\xbb\xbf" + encode_person(PERSON, {}))
    assert load_person(path) == PERSON


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["version"], 2),
        (["physiology", "weight_kg"], 0),
        (["physiology", "egp_b"], 0.5),
        (["physiology", "m1"], 4),
        (["physiology", "height"], 1),
        (["therapy", "carbs_g_per_u"], 0),
        (["modes", "night_hours"], [25, 6]),
        (["usage", "transitions"], [[[1.0]]]),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, keys, value):
    model = part = json.loads(encode_person(PERSON, {}))
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    (path := tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(InputError, match=r"model\.json: not a personal model.*assure fit"):
        load_person(path)
