"""Checks of any predictor, which search for a counterexample and never prove."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px

RNG = np.random.default_rng(0)
X = pd.DataFrame({"debt": RNG.uniform(0, 100, 200), "age": RNG.integers(18, 70, 200)})
X["job"] = RNG.choice(["clerk", "none", "owner"], 200)


def predict_loan(rows):
    assert rows.dtypes.equals(X.dtypes) and not rows.isna().any(axis=None)
    return np.where((rows["age"] > 25) & (rows["debt"] < 60), "grant", "deny")


def test_true_statement_is_unknown_and_respects_the_budget():
    oracle = px.Oracle(predict_loan, max_queries=1000)
    explainer = px.Explainer(oracle, X)
    initial_count = oracle.n_queries
    verdict = explainer.check(px.Interval("debt", low=70), "deny")
    assert (verdict.verdict, verdict.holds, verdict.counterexample) == ("unknown", False, None)
    assert 0 < oracle.n_queries - initial_count <= (1000 - initial_count) / 2
    assert "about the model" in str(verdict) and "this function is none" in str(verdict)


def test_pair_differs_in_one_increasing_feature():
    pair = px.Explainer(predict_loan, X).check(never_falls="debt").counterexample
    assert predict_loan(pair).tolist() == ["grant", "deny"]
    assert pair["debt"].is_monotonic_increasing
    assert pair[["age", "job"]].nunique().tolist() == [1, 1]


def test_rows_leave_the_observed_range_if_the_premises_require_it():
    row = px.Explainer(predict_loan, X).check(px.Interval("age", low=90), "deny").counterexample
    assert row["age"].item() > 90
    assert predict_loan(row).tolist() == ["grant"]


def test_hill_climbing_finds_a_corner_that_random_search_would_miss():
    table = pd.DataFrame(RNG.random((200, 8))).add_prefix("x")
    verdict = px.Explainer(lambda rows: rows.sum(axis=1), table).check(then=(None, 7.5))
    assert verdict.counterexample.sum(axis=1).item() > 7.5


def test_theory_guides_the_search_to_a_narrow_interval():
    def predict_narrow_interval(rows):
        return rows["debt"].between(41.0001, 41.0002, "right")

    explainer = px.Explainer(px.Oracle(predict_narrow_interval, max_queries=2000), X)
    rules = [px.Rule([px.Interval("debt", 41.0001, 41.0002)], px.Label(True)), px.Rule([], px.Label(False))]
    theory = px.Theory(rules, px.Schema([px.Feature("debt")], classes=[False, True]))
    assert explainer.check(then=False).verdict == "unknown"
    assert predict_narrow_interval(explainer.check(then=False, theory=theory).counterexample).all()


def test_an_identifier_can_be_shown_to_matter():
    table = X.assign(customer_id=range(200))
    with pytest.warns(px.PsykeWarning, match="identifier"):
        explainer = px.Explainer(lambda rows: rows["customer_id"] > 100, table)
    assert sorted(explainer.check(ignores="customer_id").counterexample["customer_id"] > 100) == [False, True]


def test_equation_is_checked_against_the_model():
    explainer = px.Explainer(px.Oracle(lambda rows: rows[:, 0] ** 2, max_queries=900), X[["debt"]].to_numpy() / 100)
    rule = px.Rule([], px.Linear(0, [px.Term("x0", 1)]))
    assert explainer.check(rule, tolerance=0.26).verdict == "unknown"
    assert 0.27 < explainer.check(rule, tolerance=0.2).counterexample["x0"].item() < 0.73


def test_zero_time_limit_makes_no_queries():
    explainer = px.Explainer(predict_loan, X)
    query_count = explainer.oracle.n_queries
    assert "cut short" in explainer.check(ignores="age", time_limit=0).evidence
    assert explainer.oracle.n_queries == query_count


def test_invalid_arguments_are_rejected():
    explainer = px.Explainer(predict_loan, X)
    rule = px.Rule([px.Interval("age", low=25)], px.Label("grant"))
    theory = px.Theory([rule, px.Rule([px.Interval("age", low=30)], px.Label("deny"))], explainer.schema)
    invalid_arguments = {
        "exactly one of then": {},
        "no row meets": {"when": px.Interval("age", 30.2, 30.7), "then": "deny"},
        "never defers": {"then": px.Defer()},
        "then must be None": {"when": rule, "then": "deny"},
        "rule=1 requires theory": {"rule": 1},
        r"rule must be an integer in \[1, 2\]; got 3": {"theory": theory, "rule": 3},
        "earlier rules match all": {"theory": theory, "rule": 2},
        "does not match the schema": {"when": px.Rule([], px.Label("maybe"))},
        "time_limit": {"then": "deny", "time_limit": -1},
    }
    for message, arguments in invalid_arguments.items():
        with pytest.raises(px.ParameterError, match=message):
            explainer.check(**arguments)


def test_a_local_rule_is_checked_within_its_own_tolerance():
    explainer = px.Explainer(lambda rows: rows["age"] + 0.5, X[["age"]])
    verdict = explainer.check(explainer.rule({"age": 40}, tolerance=5))
    assert "to within 5" in verdict.statement


def test_a_statement_may_name_a_date():
    days = pd.DataFrame({"day": pd.date_range("2020-12-01", periods=60)})
    explainer = px.Explainer(lambda rows: rows["day"] < "2021-01-01", days)
    verdict = explainer.check(px.Interval.on(explainer.schema["day"], high="2021-01-01"), then=True)
    assert verdict.counterexample["day"].tolist() == [pd.Timestamp("2021-01-01")]
    with pytest.raises(px.TheoryError, match=r"use Interval\.on"):
        px.Interval("day", high="2021-01-01")
    with pytest.raises(px.ParameterError, match="one feature"):
        explainer.check(ignores=["day"])
