import json
from pathlib import Path

import pytest
import yaml

from tests.monitors.driving import write
from vitalward.errors import InputError
from vitalward.monitors.rule_files import SHIPPED
from vitalward.monitors.rule_tests import run_tests
from vitalward.signals.catalogue import BUILT_IN

SHIPPED_TESTS = Path(__file__).with_name("shipped_rules.yaml")


def test_the_shipped_rules_pass_their_tests():
    assert [outcome for outcome in run_tests(SHIPPED_TESTS, BUILT_IN) if outcome.faults] == []


@pytest.mark.parametrize("pack", ["cardiac.yaml", "glucose.yaml"])
def test_those_tests_raise_every_rule(pack):
    tests = yaml.safe_load(SHIPPED_TESTS.read_text())["tests"]
    raised = {alert["alert"] for test in tests for alert in test["expect"]}
    assert {
        rule["alert"] for rule in yaml.safe_load((SHIPPED / pack).read_text())["rules"]
    } <= raised


def test_the_list_has_the_shipped_rules_and_the_files_own(tmp_path, vitalward):
    text = "parameters: {low: 4.0 mmol/L}\nrules: [{alert: LowOxygen, require: spo2 >= 90}]"
    write(tmp_path, text, "ward.yaml")
    listed = json.loads(vitalward("rules", "list", tmp_path / "ward.yaml", "--format=json").stdout)
    assert {"Asystole", "LowOxygen"} <= {rule["alert"] for rule in listed["rules"]}
    assert listed["parameters"]["low"] == "72 mg/dL"


def test_a_bad_rule_file_exits_with_2(tmp_path, vitalward):
    path = write(tmp_path, "rules:\n- alert: A\n  require: glucos > 1")
    assert f"{path}:3: " in vitalward("rules", "check", path, status=2).stderr


def test_a_failing_test_lists_each_difference_and_exits_with_1(tmp_path, vitalward):
    text = """
        tests:
          - name: wrong
            every: 5min
            series: {glucose: 50x4}
            only: [GlucoseLow, GlucoseUrgentLow, GlucoseHigh]
            expect:
              - {alert: GlucoseLow, onset: 0, raised: 600s, resolved: 1h}
              - {alert: GlucoseHigh}
    """
    path = write(tmp_path, text)
    assert vitalward("rules", "test", path, status=1).stdout.splitlines() == [
        f"{path}:2: failed: wrong",
        "  GlucoseLow: raised is 15min, not 10min",
        "  GlucoseLow: resolved is never, not 60min",
        "  GlucoseHigh was expected but not raised",
        "  GlucoseUrgentLow was raised at 0min, unexpected",
        "0 passed, 1 failed",
    ]


@pytest.mark.parametrize(
    ("test", "mend"),
    [
        ("every: 1s, series: {glucos: 1}, expect: []", "did you mean glucose"),
        ("every: 1s, series: {glucose: 1y2}, expect: []", "not a sample"),
        ("every: 1s, series: {glucose: 1x999999999}, expect: []", "shorter series"),
        ("series: {glucose: 1}, expect: []", "add `every"),
        ("series: {}, expect: [{alert: Asistole}]", "did you mean Asystole"),
        ("series: {}, expect: [{alert: Asystole, raised: soon}]", "not a duration"),
        ("series: {}, expect: [], parameters: {low: 4}", "has no unit"),
    ],
)
def test_a_bad_test_names_its_line_and_mend(tmp_path, test, mend):
    with pytest.raises(InputError, match=f":2: .*{mend}"):
        run_tests(write(tmp_path, f"tests:\n- {{name: a, {test}}}"), BUILT_IN)
