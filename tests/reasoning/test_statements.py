"""The conditions of a proof, as `~` and `&` give them, against plain Python on every row."""

import itertools

import pytest

import psyke_ext as px
from tests.support.theories import compute_reference_prediction

SCHEMA = px.Schema([px.Feature("age", "integer"), px.Feature("income", "integer")], "loan", ("deny", "grant"))
VALUES = [None, 20, 30, 31, 50, 51, 60, 61]
MIDDLE_AGED = px.Interval("age", 30, 60)
OVER_30 = px.Interval("age", low=30)
POOR = px.Interval("income", high=50)


def is_between(value, low, high):
    return value is not None and low < value <= high


def make_granting_theory(*conditions):
    return px.Theory([px.Rule(conditions, px.Label("grant")), px.Rule([], px.Label("deny"))], SCHEMA)


@pytest.mark.parametrize(
    ("when", "satisfies"),
    [
        (~MIDDLE_AGED, lambda age, income: not is_between(age, 30, 60)),
        (OVER_30 & POOR, lambda age, income: is_between(age, 30, 99) and is_between(income, 0, 50)),
        (~(OVER_30 & POOR), lambda age, income: not (is_between(age, 30, 99) and is_between(income, 0, 50))),
        ([OVER_30 & POOR, ~MIDDLE_AGED], lambda age, income: is_between(age, 60, 99) and is_between(income, 0, 50)),
    ],
)
def test_the_statement_as_written_is_the_one_that_is_checked(when, satisfies):
    rows = [
        {"age": age, "income": income} for age, income in itertools.product(VALUES, VALUES) if satisfies(age, income)
    ]
    bodies = [[MIDDLE_AGED], [OVER_30], [POOR], [OVER_30, POOR], [px.Interval("age", low=60)], [~OVER_30]]
    for body, outcome in itertools.product(bodies, SCHEMA.classes):
        theory = make_granting_theory(*body)
        verdict = theory.check(when, outcome)
        assert verdict.holds == all(compute_reference_prediction(theory, row) == outcome for row in rows)
        if not verdict:
            (row,) = verdict.counterexample.to_dict("records")
            assert satisfies(**row)
            assert compute_reference_prediction(theory, row) != outcome


def test_the_statement_is_printed_as_written():
    assert make_granting_theory(POOR).check([~MIDDLE_AGED, OVER_30 & POOR], "grant").statement == (
        "whenever at least 1 of [(age <= 30 or missing); (age > 60 or missing)] and age > 30 and income <= 50, "
        "loan = 'grant'"
    )


@pytest.mark.parametrize(
    "when", [OVER_30 & ~OVER_30, [MIDDLE_AGED & POOR, ~MIDDLE_AGED], px.Interval("age", 30.2, 30.8)]
)
@pytest.mark.parametrize("claim", [{"then": "grant"}, {"ignores": "age"}, {"never_falls": "income"}])
def test_unsatisfiable_premises_are_rejected(when, claim):
    with pytest.raises(px.ParameterError, match="no row meets"):
        make_granting_theory(POOR).check(when, **claim)


@pytest.mark.parametrize("when", ["age > 30", True, [OVER_30, None], px.Interval("salary", 1), px.OneOf("age", [3])])
def test_invalid_premises_are_rejected(when):
    with pytest.raises(px.ParameterError, match="when must contain conditions|does not match the schema"):
        make_granting_theory(POOR).check(when, "grant")
