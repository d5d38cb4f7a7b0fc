import pytest

from tests.monitors.driving import rules, write
from vitalward.errors import InputError
from vitalward.monitors.rule_files import MAX_RULES, load_rules
from vitalward.signals.catalogue import BUILT_IN, Signal
from vitalward.signals.times import HOUR, MINUTE


def errors(folder, text):
    with pytest.raises(InputError) as caught:
        rules(folder, text, shipped=True)
    return str(caught.value).replace(f"{folder}/", "").splitlines()


def test_a_users_file_adds_replaces_disables_and_overrides(tmp_path):
    shipped = load_rules()
    text = """
        parameters: {low: 4.4 mmol/L}
        disable: [GlucoseRisingFast]
        rules:
          - {alert: LowOxygen, require: spo2 >= 90}
          - {alert: GlucoseHigh, require: glucose <= high}
    """
    rule_set = rules(tmp_path, text, shipped=True)
    assert rule_set.rules.keys() == shipped.rules.keys() - {"GlucoseRisingFast"} | {"LowOxygen"}
    assert rule_set.rules["Asystole"] == shipped.rules["Asystole"]
    assert str(rule_set.rules["GlucoseHigh"].require) == "glucose <= high"
    assert rule_set.rules["GlucoseLow"].parameters == {"low": 79}
    assert rule_set.resolve_parameters({"fast_rise": "2 mg/dL/min"}) == {"fast_rise": 2}


def test_a_rule_tells_what_it_reads_and_how_far(tmp_path):
    text = """
        rules:
          - alert: A
            require: once[0,15min](glucose > 180) -> eventually[0,1h](glucose_rate < 0)
            priority: high
            medium_if: heart_rate > 50
    """
    rule_set = rules(tmp_path, text)
    rule = rule_set.rules["A"]
    assert rule_set.signals == rule.signals == {"glucose", "glucose_rate", "heart_rate"}
    assert rule.measured == ("ecg", "glucose")
    assert (rule.lookback_ns, rule.lookahead_ns) == (15 * MINUTE, HOUR)


def test_a_models_score_is_traced_to_the_signal_that_it_is_named_for(tmp_path):
    text = "rules: [{alert: A, require: ecg_2_suspicion < 1 and glucose_jump_score < 1}]"
    assert rules(tmp_path, text).rules["A"].measured == ("ecg_2", "glucose")


@pytest.mark.parametrize(
    ("require", "amount", "value"),
    [
        ("glucose >= p", "3.9 mmol/L", 70),
        ("glucose + 30 * glucose_rate >= p", "4mmol/l", 72),
        ("glucose_rate > -p", "0.1 mmol/L/min", 1.8016),
        ("abs(heart_rate - pulse_rate) < p", "12 bpm", 12),
        ("heart_rate < p", "120", 120),
        ("beat_gap < p", "2500 ms", 2.5),
        ("spo2 >= p", "90%", 90),
        ("ketones < p", "0.6 mmol/L", 0.6),
        ("glucose > p * prev(glucose)", "0.8", 0.8),
        ("glucose + p * glucose_rate > 70", "30 min", 30),
    ],
)
def test_a_parameter_takes_the_unit_of_its_signal(tmp_path, require, amount, value):
    path = write(
        tmp_path, f"parameters: {{p: {amount}}}\nrules: [{{alert: A, require: {require}}}]"
    )
    catalogue = {**BUILT_IN, "ketones": Signal("mmol/L", "reading", HOUR)}
    assert load_rules([path], catalogue).parameters["p"].value == pytest.approx(value)


@pytest.mark.parametrize(
    ("name", "amount", "mend"),
    [
        ("lwo", "70 mg/dL", "did you mean low"),
        ("low", "4.0", "add mg/dL or mmol/L"),
        ("low", "4,0 mmol/L", "not an amount"),
        ("low", "nan mg/dL", "not an amount"),
        ("low", "4.0 mg/dL", "check the unit"),
        ("low", "70 mmol/L", "check the unit"),
        ("low", "70 mV", "use mg/dL or mmol/L"),
        ("good_quality", "1 s", "plain number"),
    ],
)
def test_a_bad_override_is_refused(name, amount, mend):
    with pytest.raises(InputError, match=mend):
        load_rules().resolve_parameters({name: amount})


@pytest.mark.parametrize(
    ("lines", "mend"),
    [
        ("require: glucos > 70", "did you mean glucose?"),
        ("require: glucose = 70", "=="),
        ("require: once[0,15min](glucose > 70", "ends too soon"),
        ("require: low > 70", "reads no signal"),
        ("require: eventually(glucose > 70)", "give a window"),
        ("require: once[0,1h](ecg > 1)", "at most 5 min"),
        ("require: once[0,2d](heart_rate > 1)", "at most 24 h"),
        ("clear: always[0,1h](glucose > 70)", "only `require` may look ahead"),
        ("lasted: glucose", "in seconds"),
        ("priority: urgent", "use one of high, medium, low"),
        ("sumary: Low", "did you mean summary?"),
        ("summary: x {glucose.__class__}", "no parameter"),
        ("summary: x {glucose:>999999999}", "no parameter"),
        ("summary: x {heart_rate}", "nor a signal that `require` reads"),
        ("summary: {low}", "in quotes"),
        ("medium_if: spo2 > 90", "only a high priority"),
        ("medium_if: glucose_rate > 0\n    priority: high", "name a second signal"),
        ("medium_if: spo2 > 90 or abp > 50\n    priority: high", "write a list"),
    ],
)
def test_an_error_in_a_rule_names_its_line_and_mend(tmp_path, lines, mend):
    require = "" if lines.startswith("require") else "    require: glucose > 70\n"
    [error] = errors(tmp_path, f"rules:\n  - alert: A\n    {lines}\n{require}")
    assert error.startswith("rules.yaml:3: ")
    assert mend in error


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ("", "nothing here"),
        ("version: 2", "use one of 1"),
        ("disable: [Asistole]", "did you mean Asystole?"),
        ("parameters: {lwo: 80 mg/dL}", "did you mean low?"),
        ("parameters: {low: 80}", "add mg/dL or mmol/L"),
        ("parameters: {high: 120 /min}", "GlucoseHigh compares it with glucose"),
        ("parameters: {spo2: 90}", "is a signal"),
        ("rules: [{alert: SignalStale, require: spo2 > 1}]", "built in"),
        ("rules: [{alert: a/b, require: spo2 > 1}]", "not a rule's name"),
        ("rules: [&a {alert: A, require: spo2 > 1}, *a]", "already on line 1"),
        ("{parameters: {p: 9}, rules: [{alert: A, require: spo2 > p & abp > p}]}", "two param"),
    ],
)
def test_an_error_in_a_file_names_its_mend(tmp_path, text, mend):
    [error] = errors(tmp_path, text)
    assert error.startswith("rules.yaml:1: ")
    assert mend in error


def test_every_error_of_every_file_is_reported_at_once(tmp_path):
    text = """
        parameters:
          low: 70 mV
        rules:
          - alert: A
          - alert: B
            require: glucose >
            kind: medical
          - alert: C
            require: oxygen > 90
    """
    with pytest.raises(InputError) as caught:
        load_rules([write(tmp_path, text), tmp_path / "absent.yaml"])
    places = [line.split(": ")[0].rpartition("/")[2] for line in str(caught.value).splitlines()]
    assert places == ["absent.yaml", *(f"rules.yaml:{line}" for line in (2, 4, 6, 7, 9))]


def test_too_many_rules_are_refused(tmp_path):
    entries = (f"- {{alert: A{n}, require: spo2 > 1}}" for n in range(MAX_RULES))
    [error] = errors(tmp_path, "\n".join(["rules:", *entries]))
    assert f"over {MAX_RULES} rules" in error
