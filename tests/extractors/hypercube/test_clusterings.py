"""ExACT, CREAM and CReEPy, against planted groups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_clusterer
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import psyke_ext as px
from tests.support.tables import make_uniform_table, predict_corner, predict_slope

CORNERS = [[0, 0], [0, 12], [12, 0], [12, 12]]
EXPECTED_FAILURES = {
    "check_complex_data": "such columns are left out with a warning, as all that rules cannot test are",
    "check_sample_weight_equivalence_on_dense_data": "the mixtures' seeds depend on the order of the rows",
}


@pytest.fixture(params=[px.ExACT, px.CREAM])
def clustering(request):
    return request.param


def predict_nested_squares(X):
    """Return the index of one of three nested squares."""
    return np.digitize(np.abs(X[["a", "b"]].to_numpy() - 0.5).max(axis=1), [0.2, 0.35])


def predict_piecewise_linear(X):
    return np.where(X["a"] > 0.6, 9 - 5 * X["b"], 4 * X["b"] + X["c"])


@pytest.mark.parametrize("n_groups", [1, 2, 3])
def test_planted_groups_are_found_without_y_at_any_scale(clustering, n_groups):
    X, groups = make_blobs(600, centers=CORNERS[:n_groups], random_state=0)
    X = X * [1e-6, 1e12]
    fitted = clustering().fit(X[:300])
    assert fitted.n_clusters_ == n_groups
    assert fitted.score(X[300:], groups[300:]) == adjusted_rand_score(groups[300:], fitted.predict(X[300:])) == 1
    assert np.array_equal(fitted.labels_, fitted.theory_.predict(X[:300]))


def test_tight_groups_are_not_cut_into_single_values(clustering):
    assert clustering().fit(np.resize([1, 2, 3, 31, 32, 33], (60, 1))).n_clusters_ == 2


def test_only_cream_splits_what_is_left_around_a_cube():
    X, groups = make_blobs(400, centers=CORNERS, random_state=0)
    assert px.CREAM(depth=2).fit(X).score(X, groups) == 1
    assert px.ExACT(depth=2).fit(X).n_clusters_ == 3


def test_innermost_cube_comes_first():
    X = make_uniform_table(n_rows=1000)
    theory = px.CReEPy(predict_nested_squares, clustering="exact", depth=2).extract(X)
    assert [rule.output.plain for rule in theory.rules] == [0, 1, 2]
    assert theory.evaluate(make_uniform_table(seed=1), predictor=predict_nested_squares).fidelity > 0.95


def test_clusters_use_categories_and_missing_values(clustering):
    groups = np.arange(300) % 2
    X = make_uniform_table(n_rows=300).assign(kind=np.where(groups, "p", "q"), a=lambda X: X["a"].mask(groups == 1))
    assert clustering(max_rules=2).fit(X).score(X, groups) == 1


def test_classes_guide_the_search_and_cubes_of_one_class_are_one_cluster():
    X = make_uniform_table()
    y = (X["a"] > 0.5) ^ (X["b"] > 0.3)
    fitted = px.CREAM().fit(X, y)
    assert fitted.n_clusters_ == 2 < len(fitted.theory_.rules)
    assert fitted.score(X, y) > 0.95 > px.CREAM().fit(X).score(X, y)
    assert np.array_equal(px.CREAM().fit_predict(X, y), fitted.labels_)


def test_numbers_guide_the_search_by_constants_or_by_equations(clustering):
    X = make_uniform_table()
    assert clustering(max_rules=2).fit(X, 0.5 + 3 * (X["b"] > 0.4)).score(X, X["b"] > 0.4) == 1
    assert clustering(output="linear").fit(X, predict_piecewise_linear(X)).score(X, X["a"] > 0.6) > 0.95


def test_creepy_fits_equations_and_leaves_out_irrelevant_features():
    theory = px.CReEPy(predict_piecewise_linear, output="linear").extract(make_uniform_table())
    assert len(theory.rules) == 2
    assert theory.evaluate(make_uniform_table(seed=1), predictor=predict_piecewise_linear).fidelity > 0.97
    assert len(px.CReEPy(predict_slope, ignore_threshold=0.99).extract(make_uniform_table()).features) == 1


def test_limits_hold(clustering):
    X = load_iris().data
    assert clustering(max_rules=2).fit(X).n_clusters_ == 2
    assert clustering(depth=1).fit(X).n_clusters_ == 2
    assert clustering(error_threshold=0.9).fit(X).n_clusters_ == 2 < clustering(error_threshold=0).fit(X).n_clusters_
    assert np.bincount(clustering(min_support=45, error_threshold=0).fit_predict(X)).min() >= 45


def test_integer_weight_equals_repetition_and_zero_weight_row_is_labeled(clustering):
    X = load_iris(as_frame=True).data
    weights = np.arange(len(X)) % 3
    fitted = clustering().fit(X, sample_weight=weights)
    assert fitted.theory_ == clustering().extract(X.loc[X.index.repeat(weights)])
    assert np.array_equal(fitted.labels_, fitted.predict(X))


def test_column_may_be_called_cluster():
    assert px.CREAM().extract(make_uniform_table(["cluster"])).schema.target == "cluster_"


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"gauss_components": 1}, None, "gauss_components"),
        ({"gauss_components": 51}, None, "gauss_components"),
        ({"depth": 0}, None, "depth"),
        ({"error_threshold": -1}, None, "error_threshold"),
        ({"min_support": 401}, None, "min_support"),
        ({"output": "linear"}, predict_corner(make_uniform_table()), "requires a numeric y"),
        ({}, [1, 2], "400 rows"),
        ({}, [np.nan] * 400, "missing"),
        ({"schema": px.Schema.infer(make_uniform_table(), ignore=list("abc"))}, None, "usable column"),
    ],
)
def test_invalid_input_is_rejected(parameters, y, message):
    with pytest.raises(px.PsykeError, match=message):
        px.CREAM(**parameters).fit(make_uniform_table(), y)


def test_is_a_scikit_learn_clusterer(clustering):
    X, groups = make_blobs(150, centers=CORNERS[:3], random_state=0)
    pipeline = clone(make_pipeline(StandardScaler(), clustering(max_rules=3)))
    assert is_clusterer(pipeline[-1])
    assert adjusted_rand_score(groups, pipeline.fit_predict(pd.DataFrame(X))) == 1
    assert pickle.loads(pickle.dumps(pipeline)).score(X, groups) == 1


@pytest.mark.filterwarnings("ignore")  # the checks provoke warnings of all kinds
def test_scikit_learns_own_checks_pass():
    results = check_estimator(px.CREAM(max_rules=3), on_fail=None)
    assert "check_clustering" in {result["check_name"] for result in results}
    assert {result["check_name"] for result in results if result["status"] == "failed"} <= set(EXPECTED_FAILURES)


def test_scoring_against_measurements_warns():
    X, groups = make_blobs(100, centers=CORNERS[:2], random_state=0)
    fitted = px.CREAM().fit(X)
    assert fitted.score(X, groups + 0.5) == 1
    with pytest.warns(px.PsykeWarning, match="look like measurements, with 100 distinct"):
        fitted.score(X, X[:, 0])
