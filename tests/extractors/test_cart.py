import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import psyke_ext as px


def test_classifies_its_rows_as_the_scikit_learn_tree_does():
    X, y = load_breast_cancer(return_X_y=True)
    tree = DecisionTreeClassifier(max_leaf_nodes=5, random_state=0).fit(X, y)
    assert np.array_equal(px.CART(lambda _: y, max_leaves=5).extract(X).predict(X), tree.predict(X))


def test_regression_differs_from_scikit_learn_only_by_rounding():
    X, y = load_diabetes(return_X_y=True)
    tree = DecisionTreeRegressor(max_leaf_nodes=8, random_state=0).fit(X, y)
    assert px.CART(lambda _: y).extract(X).predict(X) == pytest.approx(tree.predict(X), abs=0.02 * y.std())


def test_one_split_takes_a_whole_set_of_categories():
    X = pd.DataFrame({"letter": list("abcdefgh") * 10})
    theory = px.CART(lambda X: X["letter"].isin(list("beg")), max_leaves=2).extract(X)
    assert np.array_equal(theory.predict(X), X["letter"].isin(list("beg")))
    assert "{'b', 'e', 'g'}" in str(theory)


def test_thresholds_are_rounded_and_integral_for_integer_features():
    X = pd.DataFrame({"length": [1.1, 2.4, 2.5, 3.3] * 2, "count": [1] * 4 + [2] * 4})
    theory = px.CART(lambda X: 10.0 * (X["length"] > 2.41) + X["count"]).extract(X)
    assert {bound for r in theory.rules for c in r.conditions for bound in (c.low, c.high)} - {np.inf, -np.inf} == {
        2.45,
        1,
    }


def test_statistics_count_all_rows_when_the_search_subsamples(monkeypatch):
    monkeypatch.setattr("psyke_ext.extractors.job.MAX_SEARCH_ROWS", 100)
    theory = px.CART(lambda X: X[:, 0] > 0.5).extract(np.random.default_rng(0).random((1000, 2)))
    assert sum(rule.support for rule in theory.rules) == 1000
