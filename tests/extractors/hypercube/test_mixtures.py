"""The mixtures that hypercube methods share, against planted groups and scikit-learn's."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from psyke_ext.data.dataset import Dataset
from psyke_ext.extractors.hypercube.mixtures import assign_mixture_components


def assign_components(X, max_components, y=None, **options):
    sample = Dataset.from_table(X).to_sample(np.zeros(len(X)) if y is None else y)
    return assign_mixture_components(sample, max_components, np.random.default_rng(0), **options)


def test_number_of_planted_groups_is_found_at_any_scale():
    X, groups = make_blobs(3000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    assert adjusted_rand_score(groups, assign_components(X * [1e-9, 1e100], 6)) == 1


def test_components_agree_with_scikit_learn():
    X, _ = make_blobs(600, centers=[[0, 0], [4, 1], [0, 5]], cluster_std=[0.6, 1.5, 1], random_state=0)
    expected = GaussianMixture(3, covariance_type="diag", random_state=0).fit_predict(X)
    assert adjusted_rand_score(expected, assign_components(X, 3, min_components=3)) > 0.95


def test_groups_use_categories_and_missing_values():
    groups = np.arange(200) % 2
    noise = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"kind": np.where(groups, "a", "b"), "size": np.where(groups, np.nan, noise)})
    assert adjusted_rand_score(groups, assign_components(X, 2)) == 1


def test_output_weight_guides_the_components():
    X, y = load_iris(return_X_y=True)
    assert adjusted_rand_score(y, assign_components(X, 3, y.astype(str), output_weight=4)) == 1
    assert adjusted_rand_score(y, assign_components(X, 3, y.astype(str))) < 0.9


def test_equal_rows_are_one_component():
    assert not assign_components(np.full((9, 2), 0.1), 4).any()
