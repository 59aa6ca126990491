"""The `positive` class is the higher one wherever classes are ordered."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.cli.main import main

X = pd.DataFrame({"debt": np.arange(100) * 1.5})
MODEL = DecisionTreeClassifier().fit(X, np.where(X["debt"] > 60, "bad", "good"))


@pytest.mark.parametrize("options", [{"cutoff": 0.2, "positive": "bad"}, {"positive": "bad"}])
def test_positive_is_the_higher_class(options):
    oracle = px.Oracle(MODEL, **options)
    for subject in (px.CART(oracle).extract(X), px.Explainer(oracle, X)):
        verdict = subject.check(never_falls="debt")
        assert verdict.holds and verdict.statement.endswith("(where 'good' < 'bad')")
        assert subject.check(never_rises="debt").verdict == "refuted"
        assert subject.check(never_falls="debt", order=["bad", "good"]).verdict == "refuted"


def test_monotonic_constraint_and_command_rank_positive_higher(tmp_path):
    oracle = px.Oracle(MODEL, cutoff=0.2, positive="bad")
    theory = px.Distiller(oracle, never_falls="debt", n_samples=200).extract(X)
    assert theory.predict(pd.DataFrame({"debt": [10, 120]})).tolist() == ["good", "bad"]
    path = str(tmp_path / "theory.json")
    theory.save(path)
    assert main(["check", path, "--never-falls", "debt"]) == 0
    assert main(["check", path, "--never-rises", "debt"]) == 1


def test_a_positive_class_that_is_not_the_largest_of_three_needs_an_order():
    model = DecisionTreeClassifier().fit(X, (X["debt"] // 50).astype(int))
    explainer = px.Explainer(px.Oracle(model, cutoff=0.2, positive=0), X)
    with pytest.raises(px.ParameterError, match="order is required, since positive=0"):
        explainer.check(never_falls="debt")
    assert explainer.check(never_falls="debt", order=[0, 1, 2]).holds
