"""Generators that interpolate between a real row and one of its neighbors."""

from typing import ClassVar, override

import numpy as np

from psyke_ext.generators.base import Generator
from psyke_ext.generators.independent import UNIF
from psyke_ext.generators.source import find_nearest_neighbors, iterate_row_chunks
from psyke_ext.rules.encoding import Table, encode_columns
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_MAX_SEARCH_NEIGHBORS = 100  # the limit of ADASYN's search for noise rows


class SMOTE(Generator):
    """Uniform in the box between a row and one of its nearest neighbors.

    Parameters
    ----------
    n_neighbors : int, default=5
    """

    max_rows = 10_000
    supports_weights = True
    _constraints: ClassVar[Constraints] = {"n_neighbors": IntegerRange(1)}

    def __init__(self, n_neighbors: int = 5) -> None:
        self.n_neighbors = n_neighbors

    @override
    def _fit_distribution(self) -> None:
        self.neighbours_ = self.source_.find_neighbors(self.n_neighbors)

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        source_indices = self._draw_source_indices(n_rows)
        choices = self.rng_.integers(self.neighbours_.shape[1], size=n_rows)
        neighbor_indices = self.neighbours_[source_indices, choices]
        points = source.points[source_indices]
        for rows in iterate_row_chunks(*points.shape):
            offsets = source.points[neighbor_indices[rows]] - points[rows]
            points[rows] += self.rng_.random(offsets.shape) * offsets
        return source.build_rows_from_points(
            source_indices, points, index_sampler=lambda name: self._mix_arrays(source_indices, neighbor_indices, 0.5)
        )


class ADASYN(SMOTE):
    """SMOTE that favors the rows with uniform noise among their neighbors, which lie at the boundary of the data.

    Parameters
    ----------
    n_neighbors : int, default=5
    """

    @override
    def _fit_distribution(self) -> None:
        super()._fit_distribution()
        counts = self._count_noise_neighbors()
        self.weights_ = counts if self.source_.weights is None else counts * self.source_.weights

    def _count_noise_neighbors(self) -> np.ndarray:
        """Count the noise rows among each real row's neighbors, widening the search until a count is positive."""
        source = self.source_
        n_real = len(source)
        embeddings = np.vstack([source.own_places, self._sample_noise_embeddings()])
        for n_neighbors in range(
            self.n_neighbors, max(_MAX_SEARCH_NEIGHBORS, self.n_neighbors + 1), 4 * self.n_neighbors
        ):
            neighbors = find_nearest_neighbors(embeddings, n_neighbors)[:n_real]
            counts = np.sum(neighbors >= n_real, axis=1)
            if counts.any():
                return counts
        return np.ones(n_real)

    def _sample_noise_embeddings(self) -> np.ndarray:
        source = self.source_
        noise = UNIF().fit_source(source, self.rng_).sample(len(source))
        return source.embed_rows(encode_columns(source.schema, noise, source.columns), len(source))

    @override
    def _draw_source_indices(self, n_rows: int) -> np.ndarray:
        return self.rng_.choice(len(self.weights_), n_rows, p=self.weights_ / self.weights_.sum())


class MUNGE(Generator):
    """A real row in which some values are resampled around those of its nearest neighbor.

    Parameters
    ----------
    probability : float, default=0.5
        The probability that a value is replaced.
    spread : float, default=5
        A new value's standard deviation is the difference of the two rows' values, divided by this.
    """

    max_rows = 10_000
    supports_weights = True
    _constraints: ClassVar[Constraints] = {"probability": NumberRange(0, 1), "spread": NumberRange(0.001)}

    def __init__(self, probability: float = 0.5, spread: float = 5) -> None:
        self.probability = probability
        self.spread = spread

    @override
    def _fit_distribution(self) -> None:
        self.nearest_ = self.source_.find_neighbors(1)[:, 0]

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        source_indices = self._draw_source_indices(n_rows)
        neighbor_indices = self.nearest_[source_indices]
        points = self._draw_noise(n_rows)  # each chunk of noise is overwritten by the points made from it
        for rows in iterate_row_chunks(*points.shape):
            source_points = source.points[source_indices[rows]]
            neighbor_points = source.points[neighbor_indices[rows]]
            samples = neighbor_points + points[rows] * (source_points - neighbor_points) / self.spread
            is_replaced = self.rng_.random(samples.shape) < self.probability
            points[rows] = np.where(is_replaced, samples, source_points)
        return source.build_rows_from_points(
            source_indices,
            points,
            index_sampler=lambda name: self._mix_arrays(source_indices, neighbor_indices, self.probability),
        )
