"""Generators that sample each feature independently. A one-hot group counts as one feature."""

from typing import override

import numpy as np

from psyke_ext.data.weights import compute_effective_sample_size
from psyke_ext.generators.base import Generator
from psyke_ext.generators.source import Source
from psyke_ext.rules.encoding import Table

_ROUNDING_MARGIN = 0.4999  # without it, the endpoints of an integer range would be drawn half as often
_QUARTILES = (0.25, 0.75)
_NORMAL_IQR = 1.349  # the interquartile range of a standard normal distribution


class UNIF(Generator):
    """Uniform over each feature's range, or over its categories."""

    supports_weights = True

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        lows, highs = source.ranges
        margins = np.array([_ROUNDING_MARGIN if feature.is_integral else 0.0 for feature in source.numbers])
        values = self.rng_.uniform(lows - margins, highs + margins, (n_rows, len(margins)))

        def sample_indices(name: str) -> np.ndarray:
            if name in source.one_hot_groups:
                return self.rng_.choice(source.find_representative_rows(source.one_hot_groups[name]), n_rows)
            if source.schema[name].categories:
                _, representatives = np.unique(source.columns[name], return_index=True)
                return self.rng_.choice(representatives, n_rows)
            return self._draw_source_indices(n_rows)

        return source.build_rows_from_values(self._draw_source_indices(n_rows), values, sample_indices)


class NORM(Generator):
    """A normal distribution for each numeric feature, and the observed frequencies for each categorical one."""

    supports_weights = True

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source_indices = self._draw_source_indices(n_rows)
        points = self._draw_noise(n_rows)
        if self.source_.weights is not None:
            means, deviations = _compute_weighted_moments(self.source_)
            points *= deviations
            points += means
        return self.source_.build_rows_from_points(
            source_indices, points, index_sampler=lambda name: self._draw_source_indices(n_rows)
        )


class KDEM(Generator):
    """A Gaussian kernel density for each numeric feature, with Silverman's bandwidth."""

    supports_weights = True

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        points = self._draw_noise(n_rows)
        points *= compute_silverman_bandwidths(source)
        for axis, is_present in enumerate(~np.isnan(source.values.T)):
            points[:, axis] += self.rng_.choice(
                source.points[is_present, axis], n_rows, p=source.compute_sampling_probabilities(is_present)
            )
        return source.build_rows_from_points(
            self._draw_source_indices(n_rows), points, index_sampler=lambda name: self._draw_source_indices(n_rows)
        )


def compute_silverman_bandwidths(source: Source) -> np.ndarray:
    """Compute Silverman's rule-of-thumb bandwidths, in standard deviations, of shape (n_numbers,)."""
    if not source.numbers:
        return np.zeros(0)
    scores = source.standardize_values(source.values)
    if source.weights is None:
        lower, upper = np.nanquantile(scores, _QUARTILES, axis=0)
        deviations = np.ones(len(source.numbers))
        n_rows = float(len(source))
    else:
        weights = np.broadcast_to(source.weights[:, None], scores.shape)
        lower, upper = np.nanquantile(scores, _QUARTILES, axis=0, weights=weights, method="inverted_cdf")
        _, deviations = _compute_weighted_moments(source)
        n_rows = compute_effective_sample_size(source.weights)
    spreads = np.where(upper > lower, np.minimum((upper - lower) / _NORMAL_IQR, deviations), deviations)
    return 0.9 * spreads / n_rows**0.2


def _compute_weighted_moments(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Compute the weighted mean and standard deviation of the non-missing z-scores, both of shape (n_numbers,)."""
    means = []
    deviations = []
    for points, is_present in zip(source.points.T, ~np.isnan(source.values.T), strict=True):
        probabilities = source.compute_sampling_probabilities(is_present)
        mean = np.average(points[is_present], weights=probabilities)
        means.append(mean)
        deviations.append(np.average((points[is_present] - mean) ** 2, weights=probabilities) ** 0.5)
    return np.array(means), np.array(deviations)
