from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import psyke_ext as px
from tests.support.engine_assertions import assert_engines_agree, assert_pellet_agrees
from tests.support.tables import make_uniform_table, predict_slope

CUBE = pd.DataFrame(list(product([False, True], repeat=8)), columns=list("abcdefgh"))


def predict_two_of_three(X):
    return (X[["a", "b", "c"]] > 0.5).sum(axis=1) >= 2


@pytest.mark.parametrize(
    "X", [CUBE.sample(150, random_state=0), make_uniform_table(list("abcde"))], ids=["binary", "numbers"]
)
def test_trepan_finds_two_of_three_as_one_test(X, swipl):
    theory = px.TREPAN(predict_two_of_three).extract(X)
    assert len(theory.rules) == 2
    (test,) = theory.rules[0].conditions
    assert (test.count, sorted(test.features), len(test.conditions)) == (2, ["a", "b", "c"], 3)
    assert theory.evaluate(X, predictor=predict_two_of_three).fidelity > 0.99
    assert_engines_agree(theory, X[:10])


def test_trepan_counts_categories_too():
    def predict_vote(X):
        return X["kind"].isin(["p", "q"]).astype(int) + (X["a"] > 0.5) + (X["b"] <= 0.4) >= 2

    X = make_uniform_table().assign(kind=np.resize(list("pqrs"), 400))
    theory = px.TREPAN(predict_vote).extract(X)
    assert sorted(theory.rules[0].conditions[0].features) == ["a", "b", "kind"]
    assert_pellet_agrees([(theory, X[:20])])


def test_trepan_queries_under_node_constraints_and_grows_best_first():
    queries = []

    def predict_quadrants(X):
        queries.append(X)
        return np.where(X["a"] > 0.2, np.where(X["b"] > 0.5, 0, 1), np.where(X["c"] > 0.5, 2, 3))

    theory = px.TREPAN(predict_quadrants, max_rules=3, max_members=1).extract(make_uniform_table())
    assert theory.features == ("a", "b")  # the wide side is split, and the narrow one is not
    assert any(len(X) > 500 and X["a"].max() < 0.21 for X in queries)


@pytest.mark.parametrize("seed", range(3))
def test_real_finds_a_planted_dnf(seed):
    def predict_dnf(X):
        return (X["a"] & X["b"]) | (X["c"] & ~X["d"] & X["e"])

    theory = px.REAL(predict_dnf, tolerance=0, random_state=seed).extract(CUBE.sample(150, random_state=seed))
    terms = {" and ".join(map(str, rule.conditions)) for rule in theory.rules if rule.output.value}
    assert terms == {"a = True and b = True", "c = True and d = False and e = True"}
    assert np.array_equal(theory.predict(CUBE), predict_dnf(CUBE))


def test_real_finds_a_dnf_of_numbers():
    def predict_dnf(X):
        return ((X["a"] > 0.6) & (X["b"] <= 0.3)) | ((X["c"] > 0.7) & (X["d"] > 0.5))

    theory = px.REAL(predict_dnf).extract(make_uniform_table(list("abcde")))
    assert {rule.features for rule in theory.rules if rule.output.value} == {("a", "b"), ("c", "d")}
    assert theory.evaluate(make_uniform_table(list("abcde"), seed=1), predictor=predict_dnf).fidelity > 0.97


@pytest.mark.parametrize("method", [px.REAL, px.TREPAN])
def test_forest_on_thirty_features(method):
    train, test, y, _ = train_test_split(*load_breast_cancer(return_X_y=True, as_frame=True), random_state=0)
    forest = RandomForestClassifier(30, random_state=0).fit(train, y)
    assert method(forest).extract(train).evaluate(test, predictor=forest).fidelity > 0.92


@pytest.mark.parametrize("method", [px.REAL, px.TREPAN])
def test_regressor_is_rejected(method):
    with pytest.raises(px.ParameterError, match="must be a classifier"):
        method(predict_slope).extract(make_uniform_table())
