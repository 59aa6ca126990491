"""`tune` on CReEPy and on the clusterings, which is what PSyKE's CRASH and OrCHiD do."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, r2_score, silhouette_score

import psyke_ext as px
from psyke_ext.data.dataset import Dataset
from psyke_ext.model_selection.trials import ClusterHoldout

DEPTHS = {"depth": [1, 4]}


def make_four_blobs(n_rows=200):
    points, groups = make_blobs(n_rows, centers=[[0, 0], [0, 10], [10, 0], [10, 10]], cluster_std=0.7, random_state=0)
    return pd.DataFrame(points, columns=["a", "b"]), groups


def predict_quadrant(X):
    return 2 * (X["a"] > 5) + (X["b"] > 5)


def test_creepy_is_searched_by_clustering_depth_threshold_and_components():
    X, _ = make_four_blobs()
    result = px.tune(px.CReEPy, predict_quadrant, X, max_rules=4)
    candidates = pd.DataFrame(result.trials["parameters"].tolist())
    assert (candidates[["clustering", "depth", "error_threshold", "gauss_components"]].nunique() > 1).all()
    assert (result.theory.predict(X) == predict_quadrant(X)).all()


@pytest.mark.parametrize(("method", "n_groups"), [(px.CREAM, 4), ("ExACT", 3)])
def test_without_y_the_silhouette_finds_how_many_groups_there_are(method, n_groups):
    X, groups = make_four_blobs()
    X, groups = X[groups < n_groups], groups[groups < n_groups]
    result = px.tune(method, X=X, max_rules=6)
    assert set(result.trials["problem"]) == {""}
    assert adjusted_rand_score(groups, result.theory.predict(X)) == 1
    assert result.front.fidelities[-1] == result.trials["silhouette"].max()
    assert "held-out silhouette" in str(result)
    assert result.front.plot(Figure().subplots()).get_ylabel() == "silhouette on held-out rows"


def test_classes_guide_the_clusters_and_their_score():
    X, groups = make_four_blobs()
    is_left = X["a"] < 5
    result = px.tune(px.CREAM, None, X, is_left.map({True: "left", False: "right"}), space=DEPTHS)
    assert result.trials["adjusted Rand index"].max() == 1
    assert len(result.theory.rules) == 2 < len(set(groups))
    assert result.front.smallest(1) == result.theory


def test_numeric_targets_are_scored_by_equations_with_linear_output():
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(200, 2)), columns=["a", "b"])
    options = {"X": X, "y": 3 * X["a"] + X["b"], "max_rules": 2, "space": DEPTHS}
    assert px.tune(px.CREAM, **options).trials["R²"].max() < 0.9
    assert px.tune(px.CREAM, **options, fixed={"output": "linear"}).trials["R²"].min() > 0.999


def test_scores_are_those_of_scikit_learn_on_the_held_out_rows():
    X, groups = make_four_blobs()
    counts = np.random.default_rng(0).integers(1, 4, len(X))

    def run_trial(y, weights=None):
        split = ClusterHoldout.from_dataset(Dataset.from_table(X, y, weights=weights), 0.25, 0)
        result = split.run_trial(px.CREAM, max_rules=3)
        return split.train, split.test, result.theory.predict, result.scores["score"]

    train, test, cluster, score = run_trial(None)
    z_scores = (test.table - train.table.mean()) / train.table.std(ddof=0)
    assert score == pytest.approx(silhouette_score(z_scores, cluster(test.table)))

    train, test, cluster, score = run_trial(groups, counts)
    copies = counts[test.table.index]
    assert score == pytest.approx(adjusted_rand_score(test.y.repeat(copies), cluster(test.table).repeat(copies)))

    train, test, cluster, score = run_trial(X["a"] + X["b"])
    means = pd.Series(train.y).groupby(cluster(train.table)).mean()
    assert score == pytest.approx(r2_score(test.y, means[cluster(test.table)]))


def test_categories_and_missing_values_count_in_the_silhouette():
    X = pd.DataFrame({"kind": ["cat", "dog"] * 40, "age": [3.0, np.nan] * 40})
    result = px.tune(px.CREAM, X=X, max_rules=3, space=DEPTHS)
    assert result.trials["silhouette"].max() == pytest.approx(1)


def test_one_cluster_scores_zero_and_a_failure_is_reported():
    X, _ = make_four_blobs(40)
    trials = px.tune(px.ExACT, X=X, max_rules=1, space={"depth": [1, 0]}).trials
    assert trials["silhouette"][0] == 0
    assert "depth must be" in trials["problem"][1]


def test_first_clustering_runs_despite_a_zero_timeout():
    assert len(px.tune(px.CREAM, X=make_four_blobs()[0], max_seconds=0).trials) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((px.ExACT, *make_four_blobs()), r"without a predictor: call tune\(ExACT, X=X\)"),
        ((px.ExACT, predict_quadrant, make_four_blobs()[0]), "tune CReEPy"),
        ((px.CReEPy, None, make_four_blobs()[0]), "needs a predictor and rows"),
        ((px.CREAM, None, make_four_blobs(8)[0]), "at least 3 test rows"),
        (("kmeans", None, make_four_blobs()[0]), "exact"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(px.ParameterError, match=message):
        px.tune(*arguments)
