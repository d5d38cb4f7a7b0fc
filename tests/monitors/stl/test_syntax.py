from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.monitors.stl.reference import random_formula
from vitalward.monitors.stl import FormulaError, parse
from vitalward.signals.times import FOREVER, HOUR, MINUTE


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("x - y + 1 > 0", "((x - y) + 1) > 0"),
        ("-x * 2 + y / 3 > -1", "(((0 - x) * 2) + (y / 3)) > (-1)"),
        ("x > 0 or y > 0 and not x > 1", "(x > 0) or ((y > 0) and (not (x > 1)))"),
        ("x > 0 -> y > 0 -> x > 1", "(x > 0) -> ((y > 0) -> (x > 1))"),
        ("G x > 0 & y > 0 U x > 1", "(always (x > 0)) and ((y > 0) until (x > 1))"),
        ("!(x !== 1) <-> sY x<-1", "(not (x != 1)) iff (s_prev(x < (-1)))"),
        ("prev(x) - x > 5", "((prev(x)) - x) > 5"),
        ("H[0:0.25 h] O[1,90s] x", "historically[0,15min](once[1s,1.5min](x > 0))"),
        ("once_more > Gx", "(once_more) > (Gx)"),
        ("input float x const int k = 3 a = x > k; out = F[0,k min] a // why", "F[0,180](x > 3)"),
        ("low = x < 70  # mg/dL\n/* both */ low and\r\n\tprev low", "x < 70 and prev(x < 70)"),
    ],
)
def test_precedence_aliases_and_names(text, meaning):
    assert parse(text) == parse(meaning)


def test_every_sub_formula_prints_as_text_that_parses_back():
    texts = [random_formula(Random(seed), 3) for seed in range(60)]
    texts.append("(x-(y-1))*pow(x,-2)/(y*1e-9) > sqrt(next(x)) xor (not x>0 <-> (x>1 -> y>1) -> y)")
    for text in texts:
        for part in parse(text).walk():
            assert part.numeric or parse(str(part)) == part


def test_a_formula_knows_its_names_and_reach():
    formula = parse("H[0,w](x > low -> F[5,1h] O[0,5min] y > x)", constants={"w": 600})
    assert formula.names == ("x", "low", "y")
    assert (formula.past_ns, formula.future_ns) == (15 * MINUTE, HOUR)
    assert parse("once(once(x > 0))").past_ns == FOREVER


DOUBLING = "a0 = x > 0 " + "".join(f"a{i + 1} = a{i} and a{i} " for i in range(60))


@pytest.mark.parametrize(
    ("text", "line", "column", "mend"),
    [
        ("", 1, 1, "empty"),
        ("x > 0 and\n  y >", 2, 6, "write a signal"),
        ("(x > 0", 1, 7, "or a )"),
        ("x > 0)", 1, 6, "add its ("),
        ("x > 0 y > 0", 1, 7, "operator"),
        ("x = 5", 1, 1, "=="),
        ("G(x = 5)", 1, 5, "=="),
        ("70 < x < 180", 1, 8, "`and`"),
        ("x ≥ 70", 1, 3, "ASCII"),
        ("allways[0,5](x > 0)", 1, 8, "spelling"),
        ("always[5](x > 0)", 1, 9, "[0,15min]"),
        ("always[-1,5](x > 0)", 1, 8, "[0,15min]"),
        ("always[0,5m](x > 0)", 1, 11, "min, h, d"),
        ("always[5,1](x > 0)", 1, 8, "smaller bound first"),
        ("always[0,w](x > 0)", 1, 10, "not a constant"),
        ("always[0,367d](x > 0)", 1, 10, "366 days"),
        ("abs(x > 0) > 1", 1, 1, "needs numbers"),
        ("F > 0", 1, 3, "F is an operator"),
        ("x > 1e999", 1, 5, "too large"),
        pytest.param("x > 0 and " * 1_001, 1, 1, "10,000 characters", id="long"),
        pytest.param("!" * 5_000 + "x", 1, 4_902, "100 deep", id="deep"),
        pytest.param(DOUBLING, 1, 125, "1,000 terms", id="doubling"),
    ],
)
def test_a_fault_names_its_place_and_mend(text, line, column, mend):
    with pytest.raises(FormulaError) as caught:
        parse(text)
    assert mend in caught.value.problem
    assert (caught.value.line, caught.value.column) == (line, column)


@given(st.lists(st.sampled_from([*"x1()[],=<-;!G ", " and ", " S ", "abs", "const ", "int "])))
def test_any_text_parses_or_is_refused_in_words(pieces):
    try:
        assert not parse("".join(pieces)).numeric
    except FormulaError as error:
        assert error.line >= 1 and error.problem
