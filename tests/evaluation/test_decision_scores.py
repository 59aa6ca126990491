"""Scores of theories that explain a cutoff or a probability, miss a rare class, or defer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit
from psyke_ext.rules.certificate import Certificate

X_RANGE = pd.DataFrame({"x": np.arange(100.0)})
SCHEMA = px.Schema([px.Feature("x")], "loan", classes=["bad", "good"])
GOOD = px.Rule([], px.Label("good"))


def make_threshold_model(threshold):
    return lambda rows: np.where(rows["x"] < threshold, "bad", "good")


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.normal(size=400), "age": rng.normal(size=400)})
    y = np.where(X["debt"] + rng.logistic(size=400) > 1.5, "bad", "good")
    return X, y, LogisticRegression().fit(X, y)


@pytest.mark.parametrize("options", [{}, {"cutoff": 0.15}, {"response": "probability"}])
def test_each_rule_has_the_models_probability_and_the_observed_rate(loans, options):
    X, y, model = loans
    label = "bad" if options else "good"
    oracle = px.Oracle(model, positive="bad", **options) if options else model
    theory = px.CART(oracle, max_rules=3).extract(X)
    table = theory.evaluate(X, y, model).per_rule
    probabilities = model.predict_proba(X)[:, list(model.classes_).index(label)]
    for index, record in enumerate(table.itertuples()):
        is_matched = theory.apply(X) == index
        interval = binomtest(int(np.sum(y[is_matched] == label)), int(is_matched.sum())).proportion_ci(method="wilson")
        assert record.risk_of == label
        assert record.model_probability == pytest.approx(probabilities[is_matched].mean())
        assert record.observed_rate == pytest.approx(np.mean(y[is_matched] == label))
        assert (record.observed_low, record.observed_high) == pytest.approx(tuple(interval))


def test_unwrapped_model_is_queried_for_the_theorys_response(loans):
    X, y, model = loans
    risks = model.predict_proba(X)[:, 0]
    decision = px.CART(px.Oracle(model, cutoff=0.15, positive="bad"), max_rules=2).extract(X)
    fidelity = np.mean((decision.predict(X) == "bad") == (risks >= 0.15))
    assert decision.evaluate(X, predictor=model).fidelity == fidelity
    assert decision.by_group(X, ["all"] * len(X), predictor=model)["fidelity"].item() == fidelity
    probability = px.CART(px.Oracle(model, response="probability", positive="bad")).extract(X)
    scores = probability.evaluate(X, y, model)
    assert scores.fidelity == pytest.approx(metrics.r2_score(risks, probability.predict(X)))
    assert scores.against_truth.mse == pytest.approx(metrics.brier_score_loss(y == "bad", probability.predict(X)))


@pytest.mark.parametrize("response", ["probability", "decision"])
def test_extractors_score_without_y_is_its_fidelity(loans, response):
    X, _, model = loans
    oracle = px.Oracle(model, response=response, positive="bad")
    extractor = px.CART(oracle).fit(X)
    assert extractor.score(X) == pytest.approx(metrics.r2_score(oracle.predict(X), extractor.predict(X)))


def test_oracle_with_a_budget_is_queried_once(loans):
    X, _, model = loans
    oracle = px.Oracle(model, max_queries=10_000)
    px.CART(model).extract(X).evaluate(X, predictor=oracle)
    assert oracle.n_queries == len(X)


def test_recall_is_printed_and_low_recall_warns():
    theory = px.Theory([px.Rule([px.Interval("x", high=3)], px.Label("bad")), GOOD], SCHEMA)
    with pytest.warns(px.PsykeWarning, match="only 20% of the 20 rows.*'bad'.*class_weight"):
        scores = theory.evaluate(X_RANGE, predictor=make_threshold_model(20))
    assert "recall 0.200, precision 1.000, 20.0% of the rows" in str(scores)
    assert Audit(theory, X_RANGE, predictor=make_threshold_model(20)).scores.fidelity == 0.84  # with no warning


def test_deferred_rows_are_counted_and_covered_rows_are_scored_separately():
    rules = [px.Rule([px.Interval("x", high=9)], px.Label("bad")), px.Rule([px.Interval("x", high=29)], px.Defer())]
    theory = px.Theory([*rules, GOOD], SCHEMA)
    scores = theory.evaluate(X_RANGE, predictor=make_threshold_model(34))
    assert (scores.n_rows, scores.coverage, scores.deferred, scores.fidelity) == (100, 0.8, 0.2, 0.76)
    assert (scores.answered.n_rows, scores.answered.fidelity) == (80, 76 / 80)
    assert scores.per_rule["fidelity"].isna().tolist() == [False, True, False]
    assert "On the 80 answered rows only:\nfidelity (against the predictor): accuracy 0.950" in str(scores)
    groups = theory.by_group(X_RANGE, X_RANGE["x"] >= 50, predictor=make_threshold_model(34))
    assert groups[["deferred", "answered_fidelity"]].to_numpy().tolist() == [[0.4, 26 / 30], [0, 1]]
    assert [
        region.rule for region in Audit(theory, X_RANGE, predictor=make_threshold_model(34)).find_error_regions()
    ] == [2]
    with pytest.warns(px.PsykeWarning, match="find or defer only 33%.*increase fidelity"):
        theory.evaluate(X_RANGE, predictor=make_threshold_model(90))


def test_theory_that_always_defers_has_no_covered_scores():
    scores = px.Theory([px.Rule([], px.Defer())], SCHEMA).evaluate(
        X_RANGE, make_threshold_model(50)(X_RANGE), make_threshold_model(50)
    )
    assert (scores.deferred, scores.answered, scores.fidelity) == (1, None, 0)
    assert "100.0%" in str(scores)


def test_regression_is_scored_within_the_certificates_tolerance():
    rules = [px.Rule([px.Interval("x", high=19)], px.Constant(10)), px.Rule([], px.Defer())]
    certificate = Certificate(0.5, 0.9, 100, 20, 3, tolerance=8).bind_to_rules(rules)
    theory = replace(px.Theory(rules, px.Schema([px.Feature("x")])), certificate=certificate)
    scores = theory.evaluate(X_RANGE, predictor=lambda rows: rows["x"])
    assert (scores.within_tolerance, scores.answered.within_tolerance) == (0.17, 0.85)
    assert scores.answered.against_predictor.mae == np.abs(np.arange(20) - 10).mean()
    assert "within 8 of the predictor:        85.0%" in str(scores)
