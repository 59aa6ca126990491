"""DiViNE and COSMiK, beyond the contract that all methods keep."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors

import psyke_ext as px
from psyke_ext.extractors.hypercube.seeded_growth import find_dense_rows
from psyke_ext.kernels.cube_growth import grow_cube
from tests.support.tables import make_uniform_table, predict_corner, predict_slope


def grow_reference_cube(points, groups, seed, patience, close_to_center):
    """Return the rows that a cube expands to and the mask of those inside it, by enumerating every corner."""
    members, rejected = [seed], []

    def compute_inside_mask(rows):
        return ((points[rows].min(axis=0) <= points) & (points <= points[rows].max(axis=0))).all(axis=1)

    while len(rejected) < patience:
        low, high = points[members].min(axis=0), points[members].max(axis=0)
        reference_points = (
            [(low + high) / 2] if close_to_center else list(itertools.product(*zip(low, high, strict=True)))
        )
        distances = np.linalg.norm(points[:, None] - np.array(reference_points), axis=2).min(axis=1)
        distances[compute_inside_mask(members)] = np.inf
        distances[rejected] = np.inf
        row = distances.argmin()
        is_pure = (groups[compute_inside_mask([*members, row])] == groups[seed]).all()
        (members if is_pure else rejected).append(row)
    return members, compute_inside_mask(members)


@pytest.mark.parametrize("close_to_center", [True, False])
def test_cube_growth_matches_reference_implementation(close_to_center):
    points = make_uniform_table(n_rows=200).to_numpy().copy()
    groups = (points.sum(axis=1) > 1.5).astype(np.intp)
    for seed, patience in enumerate([1, 2, 5, 15, 15, 30]):
        is_free = np.ones(len(points), dtype=bool)
        members, is_inside = grow_reference_cube(points, groups, seed, patience, close_to_center)
        assert grow_cube(points, groups, is_free, seed, patience, close_to_center).tolist() == members
        assert np.array_equal(~is_free, is_inside)


def test_dense_rows_have_same_class_neighbors_and_are_sorted_by_density():
    points = make_uniform_table().to_numpy()
    groups = (predict_corner(points) == "in").astype(int)
    distances, neighbors = NearestNeighbors(n_neighbors=5).fit(points).kneighbors(points)
    expected = [row for row in np.argsort(distances[:, -1], kind="stable") if len(set(groups[neighbors[row]])) == 1]
    assert find_dense_rows(points, groups, 5).tolist() == expected
    assert len(expected) < len(find_dense_rows(points, groups, 1)) == len(points)


def test_class_of_fewer_than_k_rows_still_gets_a_rule():
    X = pd.DataFrame({"age": range(100)})
    theory = px.DiViNE(lambda rows: rows["age"] > 95, k=9).extract(X)
    assert np.array_equal(theory.predict(X), X["age"] > 95)


def test_rare_class_is_not_lost_among_many_rows():
    X = make_uniform_table(["a"], 20_000)
    X.loc[:3, "a"] = 2.0
    theory = px.DiViNE(lambda rows: rows["a"] > 1.5).extract(X)
    assert np.array_equal(theory.predict(X), X["a"] > 1.5)


def test_sparse_class_gets_a_cube_within_the_cube_limit():
    dense_rows = make_uniform_table(["a", "b"], 1500)
    X = pd.concat([dense_rows, pd.DataFrame({"a": 1.5, "b": np.linspace(0, 1, 10)})], ignore_index=True)

    def predictor(rows):
        checkerboard = ((12 * rows["a"]).astype(int) + (12 * rows["b"]).astype(int)) % 2
        return np.where(rows["a"] > 1.1, 2, checkerboard)

    theory = px.DiViNE(predictor, k=2, complete=False, max_rules=100).extract(X)
    assert np.mean(theory.predict(X[1500:]) == 2) > 0.9


def test_outlier_splits_a_cube_only_if_k_is_one():
    X = pd.DataFrame({"age": range(40)})

    def predictor(rows):
        return (rows["age"] > 25) | (rows["age"] == 10)

    sizes = [len(px.DiViNE(predictor, k=k, complete=False).extract(X).rules) for k in (1, 3)]
    assert sizes == [4, 2]


def test_incomplete_theory_does_not_cover_class_boundary():
    theory = px.DiViNE(predict_corner, complete=False).extract(make_uniform_table())
    X = make_uniform_table(seed=1)
    is_covered = theory.apply(X) >= 0
    assert 0.7 < is_covered.mean() < 1
    assert np.mean(theory.predict(X)[is_covered] == predict_corner(X)[is_covered]) > 0.98


def test_threshold_lies_well_inside_the_gap_between_two_classes():
    X = pd.DataFrame({"a": np.r_[np.linspace(0, 1, 30), np.linspace(9, 10, 30)]})
    theory = px.DiViNE(lambda rows: rows["a"] > 5).extract(X)
    assert theory.predict(pd.DataFrame({"a": [2.5, 7.5]})).tolist() == [False, True]


def test_cosmik_finds_planted_clusters_and_their_equations():
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [10, 0], [5, 10]])
    X = pd.DataFrame(centers[np.arange(300) % 3] + rng.normal(size=(300, 2)), columns=["a", "b"])

    def predictor(rows):
        return np.where(rows["b"] > 5, 50 + rows["a"], np.where(rows["a"] > 5, 2 * rows["b"] - 40, -3 * rows["a"]))

    for output, min_fidelity in ("mean", 0.99), ("linear", 0.9999):
        theory = px.COSMiK(predictor, max_components=3, output=output).extract(X)
        assert len(theory.rules) == 3
        assert theory.evaluate(X, predictor=predictor).fidelity > min_fidelity


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (px.DiViNE(predict_slope), "must be a classifier for DiViNE.*COSMiK"),
        (px.DiViNE(predict_corner, k=0), "k must"),
        (px.DiViNE(predict_corner, patience=0), "patience"),
        (px.DiViNE(predict_corner, close_to_center="corner"), "close_to_center"),
        (px.COSMiK(predict_slope, max_components=1), "max_components"),
        (px.COSMiK(predict_slope, max_features=0), "max_features"),
        (px.COSMiK(predict_corner, output="linear"), "gives classes"),
    ],
)
def test_invalid_parameters_are_rejected(extractor, message):
    with pytest.raises(px.ParameterError, match=message):
        extractor.extract(make_uniform_table())
