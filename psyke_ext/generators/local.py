"""The generator that follows the real distribution most closely, and that Distiller uses by default.

It works in *normal scores*: a value is replaced by the standard normal quantile of its rank. So the median of any
feature scores 0, and the value above 84% of the others scores 1, however skewed the feature is.
"""

from typing import ClassVar, override

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from psyke_ext.data.weights import resample_row_indices
from psyke_ext.generators.base import Generator
from psyke_ext.generators.source import find_nearest_neighbors, iterate_row_chunks
from psyke_ext.rules.encoding import Table
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_CATEGORY_SWAP_PROBABILITY = 0.3  # of copying a category or a missing value from a neighbor
_MIN_TAIL_PROBABILITY = 1e-9  # keeps the score of a row with negligible weight finite


class Local(Generator):
    """A real row plus a random linear combination of the offsets to its neighbors, in normal scores.

    This preserves local correlations and each feature's marginal distribution, including ties. Categories and missing
    values come from the row or a neighbor.

    Parameters
    ----------
    n_neighbors : int, default=15
    width : float, default=1.0
        Scales the offsets.
    """

    max_rows = 10_000
    supports_weights = True
    _constraints: ClassVar[Constraints] = {"n_neighbors": IntegerRange(1), "width": NumberRange(0, 100)}

    def __init__(self, n_neighbors: int = 15, width: float = 1.0) -> None:
        self.n_neighbors = n_neighbors
        self.width = width

    @override
    def _fit_distribution(self) -> None:
        source = self.source_
        self.ordered_ = []  # per numeric feature, the sorted non-missing values
        self.quantiles_ = []  # with weights, the weighted quantile of each of those values
        self.scores_ = np.empty((len(source), len(source.numbers)))
        for axis, feature in enumerate(source.numbers):
            column = source.columns[feature.name]
            if source.weights is None:
                self.ordered_.append(np.sort(column[~np.isnan(column)]))
                self.scores_[:, axis] = _compute_normal_scores(column)
            else:
                sorted_values, quantiles, self.scores_[:, axis] = _compute_weighted_scores(column, source.weights)
                self.ordered_.append(sorted_values)
                self.quantiles_.append(quantiles)
        embeddings = np.hstack([self.scores_, source.compute_indicators(source.columns, len(source))])
        self.neighbours_ = find_nearest_neighbors(embeddings, self.n_neighbors)

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        source_indices = self._draw_balanced_indices(n_rows)
        values = self._perturb_scores(source_indices)
        for axis, (column, sorted_values) in enumerate(zip(values.T, self.ordered_, strict=True)):
            if source.weights is None:
                column[:] = _invert_normal_scores(column, sorted_values)
            else:
                column[:] = np.interp(ndtr(column), self.quantiles_[axis], sorted_values)

        def sample_indices(name: str) -> np.ndarray:
            if source.schema[name].kind == "text":  # an identifier is independent of the other features
                return self._draw_source_indices(n_rows)
            choices = self.rng_.integers(self.neighbours_.shape[1], size=n_rows)
            return self._mix_arrays(
                source_indices, self.neighbours_[source_indices, choices], _CATEGORY_SWAP_PROBABILITY
            )

        return source.build_rows_from_values(source_indices, values, sample_indices)

    def _draw_balanced_indices(self, n_rows: int) -> np.ndarray:
        """Draw each real row's index in proportion to its weight, to within one occurrence, in random order."""
        source = self.source_
        if source.weights is not None and n_rows:
            return self.rng_.permutation(resample_row_indices(source.weights, n_rows, self.rng_))
        shuffled = self.rng_.permutation(len(source))
        return shuffled[self.rng_.permutation(n_rows) % len(source)]

    def _perturb_scores(self, source_indices: np.ndarray) -> np.ndarray:
        """Return the source rows' scores plus a random combination of their offsets, of shape (n_new, n_numbers)."""
        n_neighbors = self.neighbours_.shape[1]
        weights = self.rng_.standard_normal((len(source_indices), 1, n_neighbors)) * self.width / np.sqrt(n_neighbors)
        scores = self.scores_[source_indices]
        # Offsets take n_neighbors times as much memory as their rows, so they are computed in chunks.
        cells_per_row = n_neighbors * scores.shape[1]
        for real_rows in iterate_row_chunks(len(self.scores_), cells_per_row):
            offsets = self.scores_[self.neighbours_[real_rows]] - self.scores_[real_rows, None]
            new_rows = np.flatnonzero((real_rows.start <= source_indices) & (source_indices < real_rows.stop))
            for chunk in iterate_row_chunks(len(new_rows), cells_per_row):
                rows = new_rows[chunk]
                source_offsets = offsets.take(source_indices[rows] - real_rows.start, axis=0)
                scores[rows] += (weights[rows] @ source_offsets)[:, 0]
        return scores


def _compute_normal_scores(column: np.ndarray) -> np.ndarray:
    """Compute normal scores. Ties get equal scores, and a missing value gets 0."""
    values = pd.Series(column)
    quantiles = (values.rank().to_numpy() - 0.5) / values.count()
    return np.nan_to_num(ndtri(quantiles))


def _compute_weighted_scores(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted non-missing values, their weighted quantiles, and every row's weighted normal score."""
    present_indices = np.flatnonzero(~np.isnan(column))
    rows = present_indices[np.argsort(column[present_indices], kind="stable")]
    fractions = weights[rows] / weights[rows].sum()
    quantiles = np.clip(fractions.cumsum() - fractions / 2, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
    scores = np.zeros(len(column))
    scores[rows] = ndtri(pd.Series(quantiles).groupby(column[rows]).transform("mean"))  # ties get equal scores
    return column[rows], quantiles, scores


def _invert_normal_scores(scores: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Invert `_compute_normal_scores` by interpolating between the sorted real values."""
    last = len(sorted_values) - 1
    positions = np.clip(ndtr(scores) * len(sorted_values) - 0.5, 0, last)
    below = positions.astype(np.intp)
    steps = np.diff(sorted_values, append=sorted_values[last])
    return sorted_values[below] + (positions - below) * steps[below]
