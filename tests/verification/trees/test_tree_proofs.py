"""Proofs about tree ensembles: against enumeration, on the last bit of a threshold, and where there must be none."""

import math
import time

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBRegressor

import psyke_ext as px
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.trees import prover, solver
from psyke_ext.verification.trees.ensembles import ProofTimeoutError
from tests.support.tree_enumeration import EnumeratedModel

X = pd.DataFrame({"debt": np.arange(60) / 10, "age": [20, 30, 40] * 20})
IS_HIGH = X["debt"] > 3


@pytest.mark.parametrize(
    ("kind", "task", "seed", "dtypes"),
    [
        ("forest", "binary", 1, "64-bit"),
        ("boosting", "cutoff", 2, "mixed"),
        ("histogram", "regression", 3, "nullable"),
        ("dart xgboost", "probability", 4, "64-bit"),
        ("bare lightgbm", "multiclass", 5, "narrow"),
        ("categorical forest", "regression", 6, "narrow"),
        ("categorical extra trees", "multiclass", 7, "64-bit"),
        ("scaled forest", "regression", 8, "narrow"),
        ("reordered lightgbm", "counts", 9, "mixed"),
    ],
)
def test_exact_verdicts_are_those_of_enumeration(kind, task, seed, dtypes):
    model = EnumeratedModel.from_seed(kind, task, seed, dtypes)
    outcomes = [model.check_random_statement() for _ in range(4)]
    assert [outcome for outcome in outcomes if outcome[0] not in ("proved", "refuted")] == []


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), DecisionTreeClassifier()),
        XGBRegressor(n_estimators=1, max_depth=1, n_jobs=1),
        LGBMRegressor(n_estimators=1, num_leaves=2, n_jobs=1, verbose=-1),
    ],
)
def test_a_proof_ends_at_the_last_double_before_a_threshold(model):
    model.fit(X, IS_HIGH.astype(int))

    def predict_debt(debt):
        return model.predict(pd.DataFrame({"debt": [debt], "age": [30]}))[0].item()

    last, beyond = 0.0, 5.0
    while math.nextafter(last, math.inf) < beyond:
        debts = np.linspace(last, beyond, 1000)
        n_unchanged = (model.predict(pd.DataFrame({"debt": debts, "age": 30})) == predict_debt(0.0)).sum()
        last, beyond = debts[n_unchanged - 1], debts[n_unchanged]
    explainer = px.Explainer(model, X)
    assert explainer.check(px.Interval("debt", high=last), predict_debt(0.0)).holds
    assert explainer.check(px.Interval("debt", high=beyond), predict_debt(0.0)).counterexample["debt"].tolist() == [
        beyond
    ]


def test_a_category_that_only_the_model_knows_refutes():
    jobs = pd.DataFrame({"job": ["clerk", "owner", "pilot"] * 5})
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(jobs, jobs["job"] == "pilot")
    explainer = px.Explainer(model, jobs[jobs["job"] != "pilot"])
    verdict = explainer.check(then=False)
    assert verdict.counterexample["job"].tolist() == ["pilot"]
    assert "without those, it holds" in verdict.evidence
    assert explainer.check(then=False, seen_only=True).holds
    proof = explainer.check(px.OneOf("job", ["clerk"]), False)
    assert "refuses them: new values of job" in proof.evidence


def test_one_hot_columns_change_together():
    table = pd.get_dummies(pd.DataFrame({"size": ["l", "m", "s"] * 10}), dtype=int)
    explainer = px.Explainer(DecisionTreeClassifier().fit(table, table["size_s"]), table)
    assert explainer.check(px.Interval("size_l", low=0), 0).holds
    assert explainer.check(never_falls="size_s").holds
    assert explainer.check(never_falls="size_m").counterexample.sum(axis=1).tolist() == [1, 1]


def test_dates_are_proved_to_the_day():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30)})
    explainer = px.Explainer(DecisionTreeClassifier().fit(days, days["day"] > "2024-01-10"), days[::7])
    tenth = (pd.Timestamp("2024-01-10") - pd.Timestamp("1970-01-01")).days
    assert explainer.check(px.Interval("day", low=tenth), True).holds
    verdict = explainer.check(px.Interval("day", low=tenth - 1), True)
    assert verdict.counterexample["day"].tolist() == [pd.Timestamp("2024-01-10")]


def test_a_monotonic_model_is_proved_monotonic():
    model = HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=2, monotonic_cst=[1, 0])
    explainer = px.Explainer(model.fit(X, X["debt"] * X["age"] + 50 * np.sin(5 * X["debt"])), X)
    assert explainer.check(never_falls="debt").holds
    assert explainer.check(never_rises="debt").verdict == "refuted"


def test_a_rule_fires_only_where_no_earlier_one_does():
    explainer = px.Explainer(DecisionTreeClassifier().fit(X, IS_HIGH), X)
    high = px.Rule([px.Interval("debt", low=3.5)], px.Label(True))
    deferring = px.Rule([px.Interval("debt", low=2.5, missing=True)], px.Defer())
    theory = px.Theory([high, deferring, px.Rule([], px.Label(False))], explainer.schema)
    assert explainer.check(theory=theory, rule=3).holds
    assert not explainer.check(theory.rules[2]).holds
    assert explainer.check(theory).holds
    verdict = explainer.check(px.Theory([high, theory.rules[2]], explainer.schema))
    assert {number: rule_verdict.verdict for number, rule_verdict in verdict.rules.items()} == {
        1: "proved",
        2: "refuted",
    }
    assert 3 < verdict.counterexample["debt"].item() <= 3.5


class OverridingClassifier(DecisionTreeClassifier):
    def predict(self, X):
        return super().predict(X) | (X["debt"] == -123.25)


def build_patched_model():
    model = DecisionTreeClassifier().fit(X, IS_HIGH)
    model.predict = lambda rows: rows["debt"] > 3
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: OverridingClassifier().fit(X, IS_HIGH), "OverridingClassifier is a subclass"),
        (build_patched_model, "a predict of its own"),
        (lambda: make_pipeline(FunctionTransformer(abs), DecisionTreeClassifier()).fit(X, IS_HIGH), "FunctionTransf"),
    ],
)
def test_a_model_that_can_override_its_trees_is_not_proved(make, reason):
    verdict = px.Explainer(px.Oracle(make(), max_queries=400), X).check(px.Interval("debt", high=2), False)
    assert verdict.verdict == "unknown"
    assert reason in verdict.evidence


def test_a_refitted_model_is_not_proved_from_its_old_trees():
    model = DecisionTreeClassifier().fit(X, IS_HIGH)
    explainer = px.Explainer(px.Oracle(model, max_queries=2000), X)
    assert explainer.check(px.Interval("debt", high=2), False).holds
    model.fit(X, X["debt"] < 0.25)
    assert not explainer.check(px.Interval("debt", high=2), False).holds
    model.fit(X, X["debt"] > 5)
    assert "do not give the model's own answers" in explainer.check(px.Interval("debt", high=2), False).evidence


def test_without_the_solver_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(prover, "find_spec", lambda name: None)
    explainer = px.Explainer(px.Oracle(DecisionTreeClassifier().fit(X, IS_HIGH), max_queries=400), X)
    assert "[proofs]" in explainer.check(px.Interval("debt", high=2), False).evidence


def test_a_large_program_is_solved_in_a_subprocess_with_a_timeout(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_TERMS_IN_PROCESS", 0)
    program = solver.MixedIntegerProgram()
    first, second = program.add_variables(2, is_integer=True)
    program.add_constraint([(first, 2), (second, 3)], 3, 4)
    assert program.find_solution(Deadline(None)).round().tolist() == [0, 1]
    start = time.monotonic()
    with pytest.raises(ProofTimeoutError):
        program.find_solution(Deadline(0.01))
    assert time.monotonic() - start < 5
