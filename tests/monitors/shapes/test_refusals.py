import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from vitalward.cli.commands.rules import app
from vitalward.errors import InputError
from vitalward.monitors.shapes import BeatsEntry, ShapeEntry, ShapeError, read_shape
from vitalward.signals.catalogue import BUILT_IN

SHORT = "lin(duration <= 50ms)"
PLAIN = {"signal": "ecg", "every": "10ms", "tolerance": "0.02 mV", "match": SHORT}


def refusal(**fields):
    with pytest.raises(ShapeError) as caught:
        read_shape(ShapeEntry(**PLAIN | fields), BUILT_IN)
    return caught.value


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("lin(slope > 1)", "line 1, column 1: its duration, and so the work, is unbounded"),
        (f"{SHORT}\n  {SHORT}*", "line 2, column 24: this repetition would take unbounded work"),
        (f"{SHORT}{{2,}}", "unbounded work"),
        ("exp(duration <= 1s, rate < -1)", "an open range of rate would take unbounded work"),
        ("sin(duration <= 1s)", "add a condition such as frequency in [3, 8]"),
        ("sin(duration <= 30s, frequency in [1, 40])", "times the limit"),
        ("exp(duration <= 1s, rate in [-1e300, -1])", "times the limit"),
        (
            "".join(f"lin(duration <= 1s, {name} = slope)" for name in "abc")
            + "lin(duration <= 1s, slope > a + b + c)",
            "times the limit",
        ),
        ("lin(duration <= 1e200s)", "4,096 is the most"),
        (f"{SHORT}{{999999999999}}", "over 64 segments"),
        (f"({SHORT}{{9}}){{9}}", "over 64 segments"),
        (f"{SHORT}{'?' * 60}", "nested over 50 deep"),
        (f"lin({'-' * 900}slope > 1)", "nested over 50 deep"),
        (SHORT * 300, "over 4,000 characters"),
        ("", "it is empty"),
        (f"{SHORT}?", "every part is optional"),
        (f"{SHORT}{{3,2}}", "no count is in this range"),
        (f"{SHORT}{{1.5}}", "a count is a whole number"),
        ("line(duration <= 1s)", "did you mean lin?"),
        ("lin(duration <= 1s, slop > 1)", "column 21: lin has no measure or name 'slop' here; did"),
        ("lin(duration <= 1s, start > 0)", "no measure or name 'start'"),
        ("lin(duration <= 1s, slope = 1)", "write == to compare"),
        ("lin(duration <= 1s, slope)", "write a comparison such as slope > 0"),
        ("lin(duration <= 1s, slope >)", "write a number or a name"),
        ("lin(duration <= 1s", "it ends too soon"),
        (f"{SHORT} . {SHORT}", "column 23: '.' has no meaning here"),
        ("lin(duration <= 1s, change > 2 mV)", "'mV' is no unit of time"),
        ("lin(duration <= 1s, change > 1 / 0)", "not a finite number"),
        ("lin(duration <= 1s, sqrt(change) > 1)", "no function"),
        ("lin(duration in [2s, 1s])", "ends before it starts"),
        ("lin(duration in [11ms, 19ms])", "no duration fits"),
        ("exp(duration <= 1s, rate in [-1, 1])", "keep to one side"),
        ("exp(duration <= 1s, rate == 900)", "grow past any signal"),
        ("sin(duration <= 1s, frequency in [40, 60])", "under 50 Hz"),
        ("lin(duration <= 1s, a = slope)? lin(duration <= 1s, slope < a)", "before it is set"),
        ("lin(duration <= 1s, a = slope) lin(duration <= 1s, b = a)", "its own segment alone"),
    ],
)
def test_a_faulty_pattern_is_refused_with_its_place_and_mend(match, message):
    error = refusal(match=match)
    assert error.key == ("match",) and message in str(error)


@pytest.mark.parametrize(
    ("fields", "key", "message"),
    [
        ({"signal": "ekg"}, "signal", "did you mean ecg?"),
        ({"signal": "bolus"}, "signal", "has no shape"),
        ({"signal": "motion", "beats": BeatsEntry("0.1", "0.1")}, "signal", "has no beats"),
        ({"every": "0s"}, "every", "between 1ms and 1d"),
        ({"every": "1s", "beats": BeatsEntry("0.1", "0.1")}, "every", "at most 20ms"),
        ({"signal": "glucose", "tolerance": "4"}, "tolerance", "add mg/dL"),
        ({"signal": "glucose", "tolerance": "4 mg/dL", "every": "1ms"}, "match", "times the limit"),
        ({"tolerance": "3 %"}, "tolerance", "add `beats`"),
        ({"tolerance": "3 mmHg"}, "tolerance", "does not convert"),
        ({"tolerance": "0"}, "tolerance", "above 0"),
        ({"longest": "soon"}, "longest", "not a duration"),
        ({"longest": "1s", "match": "lin(duration >= 2s)"}, "match", "allow longer"),
        ({"beats": BeatsEntry("0.1", "1s")}, "after", "at most 400ms"),
        ({"beats": BeatsEntry("0.1", "0.1", "0")}, "average", "from 1 to 64"),
    ],
)
def test_a_faulty_field_is_refused_by_name(fields, key, message):
    error = refusal(**fields)
    assert error.key[-1] == key and message in str(error)


def test_longest_bounds_a_repetition():
    entry = ShapeEntry(**PLAIN | {"match": "lin(slope > 1)+ lin()", "longest": "1s"})
    assert read_shape(entry, BUILT_IN).automaton.longest == 100


def test_the_manuals_example_works_and_rules_check_refuses_it_unbounded(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "shapes.md").read_text()
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).write_text(text)
    assert CliRunner().invoke(app, ["test", str(tmp_path / "rebound_test.yaml")]).exit_code == 0

    rules = tmp_path / "rebound.yaml"
    rules.write_text(rules.read_text().replace("duration in [20min, 60min]", "duration > 20min"))
    refused = CliRunner().invoke(app, ["check", str(rules)]).exception
    assert isinstance(refused, InputError)
    assert re.search(r"rebound.yaml:\d+: .*line 2, column 1: .* unbounded", str(refused))
