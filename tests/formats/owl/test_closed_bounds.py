"""`age >= 18` is stored as `age >` the previous double of 18, and is printed with its closed bound."""

import math
import operator

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.rules.decimals import get_previous_float

BELOW_EIGHTEEN = get_previous_float(18)


@pytest.mark.parametrize(
    ("low", "high", "text", "description"),
    [
        (BELOW_EIGHTEEN, math.inf, "age >= 18", "is at least 18"),
        (-math.inf, BELOW_EIGHTEEN, "age < 18", "is below 18"),
        (BELOW_EIGHTEEN, 18, "age = 18", "is 18"),
        (get_previous_float(0), get_previous_float(0.1), "0 <= age < 0.1", "is at least 0 and below 0.1"),
        (get_previous_float(-2.5), 0, "-2.5 <= age <= 0", "is at least -2.5 and at most 0"),
        (0, 0.1 + 0.2, "0 < age <= 0.30000000000000004", "is above 0 and at most 0.30000000000000004"),
    ],
)
def test_endpoint_is_printed_with_the_shorter_number(low, high, text, description):
    theory = px.Theory([px.Rule([px.Interval("age", low, high)], px.Constant(1))], px.Schema([px.Feature("age")]))
    assert f"if {text} then" in str(theory)
    assert description in theory.to_html()


@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans())
@example(0.0, False)
@example(0.0, True)
def test_endpoints_admit_exactly_the_values_of_the_interval(number, is_just_below):
    threshold = get_previous_float(number) if is_just_below else number
    if math.isinf(threshold):
        return
    above = px.Interval("x", low=threshold)
    below = px.Interval("x", high=threshold)
    lower, _ = above.endpoints
    _, upper = below.endpoints
    for value in filter(math.isfinite, (get_previous_float(threshold), threshold, math.nextafter(threshold, math.inf))):
        assert (operator.ge if lower.closed else operator.gt)(value, lower.number) == above.holds_for({"x": value})
        assert (operator.le if upper.closed else operator.lt)(value, upper.number) == below.holds_for({"x": value})


@pytest.mark.parametrize("condition", ["age >= 18", "age < 18", "age = 18"])
def test_command_prints_a_condition_as_it_was_typed(condition, tmp_path, capsys):
    schema = px.Schema([px.Feature("age")], classes=["yes"])
    px.Theory([px.Rule([], px.Label("yes"))], schema).save(tmp_path / "t.json")
    assert main(["check", str(tmp_path / "t.json"), "--when", condition, "--then", "yes"]) == 0
    assert condition in capsys.readouterr().out
