import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import psyke_ext as px


def test_classification_scores_match_scikit_learn():
    X, y = load_wine(return_X_y=True)
    model = GaussianNB().fit(X, y)
    theory = px.CART(model, max_rules=2).extract(X)
    with pytest.warns(px.PsykeWarning, match="find only 0%"):  # two rules cannot give three classes
        scores = theory.evaluate(X, y, predictor=model)
    predictions = theory.predict(X)
    for actual, expected in ((scores.against_truth, y), (scores.against_predictor, model.predict(X))):
        assert actual.accuracy == metrics.accuracy_score(expected, predictions)
        assert actual.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(expected, predictions))
        table = metrics.precision_recall_fscore_support(expected, predictions, average=None, zero_division=0)
        assert pytest.approx(np.array(table)) == actual.per_class.to_numpy().T
        assert actual.f1 == pytest.approx(table[2].mean())
    assert scores.per_rule["performance"].tolist() == [
        np.mean((predictions == y)[theory.apply(X) == index]) for index in (0, 1)
    ]
    assert (scores.n_rules, scores.n_conditions, scores.coverage) == (2, 1, 1)


def test_regression_scores_match_scikit_learn():
    X, y = load_diabetes(return_X_y=True)
    theory = px.extract(Ridge(0.1), X, y)
    scores, predictions = theory.evaluate(X, y), theory.predict(X)
    expected = [
        score(y, predictions) for score in (metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score)
    ]
    assert [scores.against_truth.mae, scores.against_truth.mse, scores.performance] == pytest.approx(expected)
    assert scores.fidelity is None
    assert scores.per_rule["performance_mae"] @ scores.per_rule["coverage"] == pytest.approx(expected[0])


def test_uncovered_row_scores_worse_than_predicting_the_mean():
    schema, X = px.Schema([px.Feature("x")]), np.array([[0.0], [1.0], [2.0], [9.0]])
    rule = px.Rule([px.Interval("x", high=1.5)], px.Constant(0.5))
    partial, complete = px.Theory([rule], schema), px.Theory([rule, px.Rule([], px.Constant(3))], schema)
    assert partial.evaluate(X, X).performance < complete.evaluate(X, X).performance
    assert partial.evaluate(X, X).coverage == 0.5


@pytest.mark.parametrize(
    ("y", "message"), [([0], "shape"), ([0, None], "missing"), (["no", "yes"], "among the theory's classes")]
)
def test_invalid_y_is_rejected(y, message):
    with pytest.raises(px.DataError, match=message):
        px.extract(lambda X: X[:, 0], [[0], [1]]).evaluate([[0], [1]], y)
