import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit

CASES = {"classes": (load_wine, GaussianNB()), "numbers": (load_diabetes, Ridge(0.1))}


def build_case(kind):
    load, model = CASES[kind]
    X, y = load(return_X_y=True, as_frame=True)
    return px.CART(model.fit(X, y), max_rules=3).extract(X), X, y, model


def test_weighted_classification_scores_match_scikit_learn():
    theory, X, y, model = build_case("classes")
    weights = np.random.default_rng(0).exponential(size=len(X))
    scores = theory.evaluate(X, y, model, weights)
    predictions = theory.predict(X)
    for actual, expected in ((scores.against_truth, y), (scores.against_predictor, model.predict(X))):
        assert actual.accuracy == pytest.approx(metrics.accuracy_score(expected, predictions, sample_weight=weights))
        balanced = metrics.balanced_accuracy_score(expected, predictions, sample_weight=weights)
        assert actual.balanced_accuracy == pytest.approx(balanced)
        table = metrics.precision_recall_fscore_support(expected, predictions, average=None, sample_weight=weights)
        assert pytest.approx(np.array(table)) == actual.per_class.to_numpy().T
    assert "178 weighted rows" in str(scores)


def test_weighted_regression_scores_match_scikit_learn():
    theory, X, y, _ = build_case("numbers")
    weights = np.random.default_rng(0).exponential(size=len(X))
    actual = theory.evaluate(X, y, sample_weight=weights).against_truth
    scorers = (metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score)
    expected = [score(y, theory.predict(X), sample_weight=weights) for score in scorers]
    assert [actual.mae, actual.mse, actual.r2] == pytest.approx(expected)


@pytest.mark.parametrize("kind", CASES)
def test_integer_weights_equal_repeated_rows(kind):
    theory, X, y, model = build_case(kind)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    copies = np.repeat(np.arange(len(X)), weights)
    weighted = Audit(theory, X, y, model, weights)
    repeated = Audit(theory, X.iloc[copies], y.iloc[copies], model)
    assert str(weighted.scores) == str(repeated.scores)
    pd.testing.assert_frame_equal(weighted.scores.per_rule, repeated.scores.per_rule)
    pd.testing.assert_frame_equal(weighted.build_group_table(X.columns[0]), repeated.build_group_table(X.columns[0]))
    assert weighted.find_error_regions()
    for actual_region, expected_region in zip(
        weighted.find_error_regions(), repeated.find_error_regions(), strict=True
    ):
        assert (actual_region.conditions, actual_region.n_rows) == (expected_region.conditions, expected_region.n_rows)
        assert (actual_region.error_fraction, actual_region.typical_output) == pytest.approx(
            (expected_region.error_fraction, expected_region.typical_output)
        )


def test_scale_of_fractional_weights_does_not_narrow_an_interval():
    theory, X, y, model = build_case("classes")
    weights = np.random.default_rng(0).exponential(size=len(X))
    small, large = (theory.by_group(X, "hue", y, model, scale * weights) for scale in (1e-3, 1e3))
    pd.testing.assert_frame_equal(small, large)


@pytest.mark.parametrize(
    ("weights", "message"), [([1], "shape"), ([1, -1], "must be finite and >= 0; got -1 at index 1"), ([0, 0], "zero")]
)
def test_invalid_weights_are_rejected(weights, message):
    theory = px.Theory([px.Rule([], px.Constant(1))], px.Schema([px.Feature("x")]))
    with pytest.raises(px.DataError, match=message):
        theory.evaluate([[0], [1]], [0, 1], sample_weight=weights)
