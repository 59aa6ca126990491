"""Generators that add kernel noise to real rows."""

from typing import ClassVar, override

import numpy as np

from psyke_ext.errors import ParameterError
from psyke_ext.generators.base import Generator
from psyke_ext.generators.independent import compute_silverman_bandwidths
from psyke_ext.generators.source import iterate_row_chunks
from psyke_ext.rules.encoding import Table
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_CATEGORY_SWAP_PROBABILITY = 0.1  # of copying a category or a missing value from another row
_MIN_NORM = 1e-300  # prevents division by zero


class _KernelGenerator(Generator):
    supports_weights = True

    def _perturb_rows(self, offsets: np.ndarray) -> Table:
        """Return random real rows shifted by `offsets` of shape (n_new, n_numbers), which is overwritten."""
        source = self.source_
        n_rows, n_numbers = offsets.shape
        source_indices = self._draw_source_indices(n_rows)
        points = offsets
        for rows in iterate_row_chunks(n_rows, n_numbers):
            points[rows] += source.points[source_indices[rows]]

        def sample_indices(name: str) -> np.ndarray:
            return self._mix_arrays(source_indices, self._draw_source_indices(n_rows), _CATEGORY_SWAP_PROBABILITY)

        return source.build_rows_from_points(source_indices, points, sample_indices)


class KDE(_KernelGenerator):
    """A Gaussian centered on a real row.

    Parameters
    ----------
    bandwidth : float, optional
        In standard deviations. By default, the mean of Silverman's bandwidths.
    """

    _constraints: ClassVar[Constraints] = {"bandwidth": NumberRange(0, 100, optional=True)}

    def __init__(self, bandwidth: float | None = None) -> None:
        self.bandwidth = bandwidth

    @override
    def _fit_distribution(self) -> None:
        if self.bandwidth is None:
            bandwidths = compute_silverman_bandwidths(self.source_)
            self.bandwidth_ = bandwidths.mean() if len(bandwidths) else 0.0
        else:
            self.bandwidth_ = self.bandwidth

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        offsets = self._draw_noise(n_rows)
        offsets *= self.bandwidth_
        return self._perturb_rows(offsets)


class KDEB(_KernelGenerator):
    """Uniform in a ball centered on a real row.

    Parameters
    ----------
    n_neighbors : int, default=10
    radius : float, optional
        In standard deviations. By default, the mean distance to the `n_neighbors`-th nearest neighbor.
    """

    max_rows = 10_000
    _constraints: ClassVar[Constraints] = {"n_neighbors": IntegerRange(1), "radius": NumberRange(0, 100, optional=True)}

    def __init__(self, n_neighbors: int = 10, radius: float | None = None) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius

    @override
    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None and self._is_parameter_set("n_neighbors"):
            raise ParameterError(
                f"n_neighbors and radius are mutually exclusive; got {self.n_neighbors} and {self.radius}"
            )

    @override
    def _fit_distribution(self) -> None:
        self.radius_ = self._compute_mean_neighbor_distance() if self.radius is None else self.radius

    def _compute_mean_neighbor_distance(self) -> float:
        points = self.source_.points
        farthest_neighbors = self.source_.find_neighbors(self.n_neighbors)[:, -1]
        distances = np.linalg.norm(points[farthest_neighbors] - points, axis=1)
        return float(np.average(distances, weights=self.source_.weights))

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        offsets = self._draw_noise(n_rows)  # its directions are uniform
        n_dimensions = max(offsets.shape[1], 1)
        # The volume within a distance r grows as r ** n_dimensions, so this root makes the density uniform.
        lengths = self.radius_ * self.rng_.random(n_rows) ** (1 / n_dimensions)
        norms = np.maximum(np.linalg.norm(offsets, axis=1), _MIN_NORM)
        offsets *= (lengths / norms)[:, None]
        return self._perturb_rows(offsets)
