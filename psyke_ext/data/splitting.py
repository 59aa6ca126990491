"""Random subsampling and train/test splitting of row indices."""

from typing import Any

import numpy as np
import pandas as pd


def sample_row_indices(n_rows: int, n_selected: int, rng: np.random.Generator) -> np.ndarray:
    """Return `n_selected` distinct random row indices in ascending order."""
    return np.sort(rng.choice(n_rows, n_selected, replace=False))


def split_rows(
    n_rows: int, n_test: int, rng: np.random.Generator, classes: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the training rows and of `n_test` held-out rows.

    With `classes`, a label for each row, the split is stratified to within about one row per class. Unlike
    scikit-learn's splitter, it accepts classes with a single row.
    """
    order = rng.permutation(n_rows)
    if classes is not None:
        order = order[_compute_stratified_order(np.ravel(classes)[order])]
    return np.sort(order[n_test:]), np.sort(order[:n_test])


def _compute_stratified_order(classes: np.ndarray) -> np.ndarray:
    """Return a permutation in which every prefix contains the classes in proportion.

    The rows of each class are spaced evenly in [0, 1]: two rows at 1/4 and 3/4, and four at 1/8, 3/8, 5/8 and 7/8.
    """
    codes, _ = pd.factorize(classes, use_na_sentinel=False)
    rank_in_class = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    quantiles = (rank_in_class + 0.5) / np.bincount(codes)[codes]
    return np.argsort(quantiles, kind="stable")
