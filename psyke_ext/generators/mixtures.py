"""Gaussian mixtures, chosen by the Bayesian information criterion."""

import warnings
from collections.abc import Iterator
from typing import ClassVar, override

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from psyke_ext.generators.base import Generator
from psyke_ext.rules.encoding import Table
from psyke_ext.validation import Constraints, IntegerRange

_MIN_MEMBERSHIP = 1e-12  # so that a component without members still has source rows


class GMM(Generator):
    """A mixture of Gaussians of any covariance structure. Categories come from the members of a component.

    Parameters
    ----------
    max_components : int, default=29
    """

    max_rows = 2000
    covariance_types: ClassVar[tuple[str, ...]] = ("full", "tied", "diag", "spherical")
    _constraints: ClassVar[Constraints] = {"max_components": IntegerRange(1)}

    def __init__(self, max_components: int = 29) -> None:
        self.max_components = max_components

    @override
    def _fit_distribution(self) -> None:
        seed = self._draw_seed()
        if not self.source_.numbers:
            return
        points = self.source_.points
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # such a candidate just scores worse
            self.mixture_ = min(self._fit_candidates(points, seed), key=lambda mixture: mixture.bic(points))
        self.memberships_ = self.mixture_.predict_proba(points) + _MIN_MEMBERSHIP

    def _fit_candidates(self, points: np.ndarray, seed: int) -> Iterator[GaussianMixture]:
        n_distinct = len(np.unique(points, axis=0))
        for covariance_type in self.covariance_types:
            for n_components in range(1, min(self.max_components, n_distinct) + 1):
                yield GaussianMixture(n_components, covariance_type=covariance_type, random_state=seed).fit(points)

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        # These are the result if there are no rows or no numeric features to sample.
        source_indices = self._draw_source_indices(n_rows)
        points = self._draw_noise(n_rows)
        if points.size:
            self.mixture_.random_state = self._draw_seed()
            points, components = self.mixture_.sample(n_rows)
            source_indices = self._draw_component_members(components)
        order = self.rng_.permutation(n_rows)  # scikit-learn returns the rows grouped by component
        points = points[order]
        return self.source_.build_rows_from_points(source_indices[order], points)

    def _draw_component_members(self, components: np.ndarray) -> np.ndarray:
        """Draw a real row's index for each new row, in proportion to its membership in the same component."""
        source_indices = np.empty(len(components), dtype=np.intp)
        for component, memberships in enumerate(self.memberships_.T):
            rows = np.flatnonzero(components == component)
            source_indices[rows] = self.rng_.choice(len(memberships), len(rows), p=memberships / memberships.sum())
        return source_indices


class GMMAL(GMM):
    """A mixture of Gaussians that are aligned with the axes.

    Parameters
    ----------
    max_components : int, default=29
    """

    covariance_types = ("diag",)
