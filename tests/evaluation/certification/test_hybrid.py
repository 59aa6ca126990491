"""`Hybrid`: the rules predict first, and the model receives only the uncovered rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import psyke_ext as px

X = pd.DataFrame({"age": [10, 30, 50, 70], "debt": [0.0, 9.0, 1.0, 2.0]})
SCHEMA = px.Schema([px.Feature("age"), px.Feature("debt")], classes=[0, 1], label_dtype="int8")
# One rule predicts, one defers, and none fires on the oldest.
THEORY = px.Theory(
    [px.Rule([px.Interval("age", high=17)], px.Label(0)), px.Rule([px.Interval("age", high=60)], px.Defer())], SCHEMA
)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_model_receives_only_uncovered_rows_in_its_column_order(container):
    queries = []

    def model(rows):
        queries.append(rows)
        return (np.asarray(rows)[:, 1] < 5).astype("int8")

    hybrid = px.Hybrid(model, THEORY)
    predictions = hybrid.predict(container(X.assign(note=1)[["note", "debt", "age"]]))
    assert (predictions.tolist(), predictions.dtype) == ([0, 0, 1, 1], np.int8)
    (rows,) = queries
    assert type(rows) is type(container(X))
    assert np.array_equal(rows, X[1:])
    assert hybrid.defers(X).tolist() == [False, True, True, True]

    assert hybrid.predict(X[:1]).tolist() == [0]
    assert len(queries) == 1


def test_class_unknown_to_the_theory_is_not_cast():
    assert px.Hybrid(lambda rows: [300] * len(rows), THEORY).predict(X).tolist() == [0, 300, 300, 300]


def test_deferred_rows_get_the_cutoff_decision_that_the_theory_explains():
    model = LogisticRegression().fit(X, [0, 0, 1, 1])
    schema = px.CART(px.Oracle(model, cutoff=1e-4)).extract(X).schema
    expected = (model.predict_proba(X)[:, 1] >= 1e-4).astype(int)
    assert expected.tolist() != model.predict(X).tolist()
    assert px.Hybrid(model, px.Theory([px.Rule([], px.Defer())], schema)).predict(X).tolist() == expected.tolist()


def test_fit_certifies_rules_that_cover_most_rows():
    rows = np.random.default_rng(0).random((6000, 2))
    y = np.where(rows[:, 0] > rows[:, 1], "yes", "no")
    hybrid = px.Hybrid(px.Oracle(LogisticRegression(), max_queries=9000), fidelity=0.98, max_rules=4)
    hybrid.fit(rows[:3000], y[:3000])
    assert hybrid.theory_.certificate.n_rows == 1000

    hybrid.oracle_.max_queries = None
    n_previous_queries = hybrid.oracle_.n_queries
    assert hybrid.score(rows[3000:]) >= 0.98
    assert hybrid.oracle_.n_queries - n_previous_queries == hybrid.defers(rows[3000:]).sum() < 1500
    assert np.array_equal(pickle.loads(pickle.dumps(hybrid)).predict(rows), hybrid.predict(rows))


def test_works_with_scikit_learn_tools():
    model = DecisionTreeClassifier().fit(X, [0, 0, 1, 1])
    hybrid = clone(px.Hybrid(model, THEORY))
    assert is_classifier(hybrid)
    assert hybrid.classes_.tolist() == [0, 1]
    assert cross_val_score(hybrid, X, [0, 1, 1, 0], cv=2).mean() == 0.5

    regression_theory = px.Theory([px.Rule([px.Interval("age", high=17)], px.Constant(10))], px.Schema(SCHEMA.features))
    regressor = px.Hybrid(lambda rows: rows["age"] * 1.0, regression_theory)
    assert is_regressor(regressor)
    assert regressor.score(X, X["age"]) == 1


@pytest.mark.filterwarnings("ignore")  # the checks provoke warnings of all kinds
def test_scikit_learn_estimator_checks_pass(monkeypatch):
    # The checks run hundreds of fits.
    monkeypatch.setattr("psyke_ext.extractors.distiller.selective._N_GENERATED_ROWS", 0)
    results = check_estimator(px.Hybrid(DecisionTreeClassifier(random_state=0), max_rules=1, n_jobs=1), on_fail=None)
    assert len(results) > 40
    assert {result["check_name"] for result in results if result["status"] == "failed"} == {"check_supervised_y_2d"}


def test_invalid_arguments_are_rejected():
    with pytest.raises(px.DataError, match="classes"):
        px.Hybrid(lambda rows: [1] * len(rows), THEORY).score(X, ["no", "no", "yes", "yes"])
    with pytest.raises(NotFittedError):
        px.Hybrid(DecisionTreeClassifier()).predict(X)
    with pytest.raises(px.ParameterError, match="pass the fitted model that the theory explains"):
        px.Hybrid(DecisionTreeClassifier(), THEORY).fit(X, [0, 0, 1, 1])
    with pytest.raises(px.ParameterError, match="must be None with theory"):
        px.Hybrid(len, THEORY).fit(X, calibration=X)
    with pytest.raises(px.ParameterError, match="theory must be an instance of Theory"):
        px.Hybrid(len, "rules.json").predict(X)
