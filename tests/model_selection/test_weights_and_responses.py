import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import psyke_ext as px

X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["debt", "age"])
LABELS = pd.Series(np.where(X["debt"] + np.random.default_rng(1).logistic(size=400) > 1, "bad", "good"), name="loan")


def run_tune(predictor, y=None, **options):
    result = px.tune(px.CART, predictor, X, y, max_rules=2, space={}, **options)
    return result.theory, result.trials.iloc[0]


def run_compare(predictor, y=None, **options):
    result = px.compare(predictor, X, y, max_rules=2, methods=["cart"], **options)
    return result.theories["CART"], result.table.iloc[0]


@pytest.mark.parametrize("search", [run_tune, run_compare])
def test_weights_affect_the_extraction_and_the_scores(search):
    def model(rows):
        return (rows["debt"] > 0) != (rows["age"] > 1)

    weights = np.where(X["age"] > 1, 1000.5, 1)
    theory, scores = search(model, sample_weight=weights)
    assert theory.predict([{"debt": -2, "age": 2}, {"debt": 2, "age": 2}]).tolist() == [True, False]
    assert scores["fidelity"] > 0.9  # on under a third of the rows
    assert np.mean(theory.predict(X) == model(X)) < 1 / 3


@pytest.mark.parametrize("search", [run_tune, run_compare])
@pytest.mark.parametrize("y", [None, LABELS])
def test_trials_explain_the_oracles_response(search, y):
    model = LogisticRegression().fit(X, LABELS)
    risks = model.predict_proba(X)[:, 0]
    theory, scores = search(px.Oracle(model, cutoff=0.15, positive="bad"), y)
    assert str(theory.schema.response) == "P(bad) >= 0.15"
    assert scores["fidelity"] == pytest.approx(np.mean((theory.predict(X) == "bad") == (risks >= 0.15)), abs=0.05)
    for response in ("probability", "decision"):
        theory, scores = search(px.Oracle(model, response=response, positive="bad"), y)
        assert theory.schema.response.score == response
        assert scores["fidelity"] > 0.5


def test_cutoff_applies_to_the_output_selected_by_name():
    y = pd.DataFrame({"cost": X["debt"], "years": 10 * X["age"]})
    theory, scores = run_compare(px.Oracle(LinearRegression(), cutoff=5, output="years"), y)
    assert theory.features == ("age",)
    assert scores["accuracy"] > 0.95
