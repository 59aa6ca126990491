"""A page shows only verdicts on its own theory and model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from tests.report.disclosure_scanner import build_checks

X = pd.DataFrame({"debt": np.arange(100) * 1.5})
HIGH_DEBT = px.Interval("debt", low=70)


def build_constant_theory(value, kind="numeric"):
    return px.Theory([px.Rule([], px.Constant(value))], px.Schema([px.Feature("debt", kind)]))


def fit_model(threshold):
    return DecisionTreeClassifier(random_state=0).fit(X, np.where(X["debt"] > threshold, "bad", "good"))


THEORY = px.CART(fit_model(60)).extract(X)


def test_a_verdict_on_another_theory_is_an_error():
    verdict = build_constant_theory(5).check(then=(0, 10), tolerance=0.5)
    with pytest.raises(px.ParameterError, match="made on other rules"):
        build_constant_theory(500).to_html(checks=[verdict])
    with pytest.raises(px.ParameterError, match="other features or classes"):
        build_constant_theory(5, "integer").to_html(checks=[verdict])
    assert "Proved" in build_constant_theory(5).to_html(checks=[verdict])


def test_a_verdict_matches_its_theory_after_saving(tmp_path):
    THEORY.save(tmp_path / "theory.json")
    verdict = pickle.loads(pickle.dumps(THEORY.check(HIGH_DEBT, "bad")))
    (check,) = build_checks(px.Theory.load(tmp_path / "theory.json"), [verdict], None, None, False)
    assert check.verdict == "proved"


def test_a_proof_about_another_model_is_an_error():
    model, other = fit_model(60), fit_model(61.6)
    verdict = px.Explainer(model, X).check(HIGH_DEBT, "bad")
    (check,) = build_checks(THEORY, [verdict], X, pickle.loads(pickle.dumps(model)), False)
    assert check.verdict == "proved"
    with pytest.raises(px.ParameterError, match="another model than predictor"):
        THEORY.to_html(X, predictor=other, checks=[verdict])
    with pytest.raises(px.ParameterError, match="must be about one model"):
        THEORY.to_html(checks=[verdict, px.Explainer(other, X).check(HIGH_DEBT, "bad")])


def test_a_counterexample_of_another_function_is_an_error():
    model = fit_model(100)
    verdict = px.Explainer(model.predict, X).check(HIGH_DEBT, "bad")
    assert build_checks(THEORY, [verdict], X, model, True)[0].verdict == "refuted"
    with pytest.raises(px.ParameterError, match="another model than predictor"):
        build_checks(THEORY, [verdict], X, fit_model(60), True)


def test_a_verdict_on_another_cutoff_names_it():
    model = fit_model(60)
    verdict = px.Explainer(px.Oracle(model, cutoff=0, positive="bad"), X).check(then="bad")
    (check,) = build_checks(THEORY, [verdict], X, model, False)
    assert check.verdict == "proved" and "P(bad) >= 0" in check.claim
