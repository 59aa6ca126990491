import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import psyke_ext as px
from tests.support.theories import (
    THEORY_STRATEGY,
    compute_reference_prediction,
    find_matching_rules,
    make_boundary_rows,
    make_loan_theory,
    to_nullable_list,
)


@given(THEORY_STRATEGY)
def test_predict_equals_a_row_by_row_reference(theory):
    X = make_boundary_rows(theory, 60)
    rows = X.to_dict("records")
    assert to_nullable_list(theory.predict(X)) == [compute_reference_prediction(theory, row) for row in rows]
    assert theory.apply(X).tolist() == [next(iter(find_matching_rules(theory, row)), -1) for row in rows]


@given(THEORY_STRATEGY)
@settings(max_examples=300)
def test_simplify_and_disjoint_change_no_prediction(theory):
    X = make_boundary_rows(theory, 400)
    expected = to_nullable_list(theory.predict(X))
    simplified, partition = theory.simplify(), theory.disjoint()
    assert to_nullable_list(simplified.predict(X)) == expected
    assert to_nullable_list(partition.predict(X)) == expected
    assert len(simplified.rules) <= len(theory.rules)
    assert simplified.simplify() == simplified
    assert all(len(find_matching_rules(partition, row)) <= 1 for row in X[:60].to_dict("records"))


def test_simplify_merges_adjacent_rules_and_drops_unreachable_and_implied_parts():
    low, high = px.Label("low"), px.Label("high")
    rules = [
        px.Rule([px.Interval("x", high=1)], low, 10, 1.0),
        px.Rule([px.Interval("x", 1, 2)], low, 30, 0.8),
        px.Rule([px.Interval("x", 0, 1.5)], high, 0, 1.0),
        px.Rule([px.Interval("x", low=2, missing=True)], high, 5, 1.0),
    ]
    simplified = px.Theory(rules, px.Schema([px.Feature("x")], classes=("high", "low"))).simplify()
    assert [str(rule) for rule in simplified.rules] == ["if x <= 2 then 'low'", "otherwise 'high'"]
    assert (simplified.rules[0].support, simplified.rules[0].fidelity) == (40, pytest.approx(0.85))


def test_many_rules_and_rows_beyond_one_chunk():
    rules = [px.Rule([px.Interval("x0", high=threshold)], px.Constant(threshold)) for threshold in range(300)]
    X = np.random.default_rng(0).uniform(0, 299, (40_000, 1))
    assert np.array_equal(px.Theory(rules, px.Schema([px.Feature("x0")])).predict(X), np.ceil(X[:, 0]))


def test_text_and_frame():
    theory = make_loan_theory()
    assert str(theory).splitlines()[1:3] == [
        "1. if job = 'none' and age <= 25 then loan = 'deny'  [support 10 rows, fidelity 0.900]",
        "2. if income > 50.5 then loan = 'grant'  [support 40 rows, fidelity 0.800]",
    ]
    assert theory.to_frame().loc[3].tolist() == ["(income > 20 or missing) and has home = True", "grant", 2, 20, 1.0]


def test_probabilities_are_the_class_distribution_of_the_rule_that_fires():
    X = pd.DataFrame({"income": [60, None], "age": 30, "job": "clerk", "has home": True})
    assert make_loan_theory().predict_proba(X).tolist() == [[0.2, 0.8], [0, 1]]


def test_is_an_immutable_value():
    theory = make_loan_theory()
    assert {pickle.loads(pickle.dumps(theory)), theory} == {theory}
    with pytest.raises(dataclasses.FrozenInstanceError):
        theory.rules = ()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (px.Rule([px.Interval("height")], px.Label("deny")), "'height'"),
        (px.Rule([px.Interval("job")], px.Label("deny")), "categorical"),
        (px.Rule([px.OneOf("job", ["pilot"])], px.Label("deny")), "'pilot'"),
        (px.Rule([], px.Label("maybe")), "'maybe'"),
        (px.Rule([], px.Constant(1)), "Label"),
    ],
)
def test_a_rule_must_match_the_schema(rule, message):
    with pytest.raises(px.TheoryError, match=f"rule 1 .*{message}"):
        px.Theory([rule], make_loan_theory().schema)
