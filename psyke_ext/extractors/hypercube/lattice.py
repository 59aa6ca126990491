"""The discretized input space: each feature that may be split is an axis of integer positions.

A number's axis has a position for each of its bins, and a last one for the missing value if the column has any. A
category's axis has a position for each category.

A cube is an array of its two *corners*, of shape (2, n_axes), and several cubes are one of shape (n_cubes, 2, n_axes).
It holds the positions from the low corner up to, but not including, the high one. On two axes with thresholds 10, 20
and 30, the corners [[1, 0], [3, 1]] stand for `10 < x <= 30 and y <= 10`.
"""

from collections.abc import Mapping
from typing import override

import numpy as np

from psyke_ext.data.binning import (
    compute_bin_indices,
    compute_rounded_quantile_thresholds,
    compute_rounded_uniform_thresholds,
    sort_codes_by_output,
    sort_non_missing,
)
from psyke_ext.data.sample import Body, Sample
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition

LOW, HIGH = 0, 1  # the two corners of a cube
POSITION_DTYPE = np.int16

_TAIL_DIVISOR = 20  # the bulk of a column leaves out a twentieth of the rows at either end


class NumericAxis:
    """Steps of about equal width or, `by_frequency`, with about equally many rows.

    Step `i` holds the values in `(edges[i], edges[i + 1]]`.
    """

    def __init__(self, feature: Feature, values: np.ndarray, n_steps: int, by_frequency: bool = False) -> None:
        self.feature = feature
        non_missing = sort_non_missing(values)
        low, high = (
            (non_missing[0], non_missing[-1])
            if by_frequency and len(non_missing)
            else _compute_robust_range(feature, non_missing)
        )
        if feature.is_integral:
            low -= 1  # so that the lowest value has as much room as any other
        if by_frequency:
            self.thresholds = compute_rounded_quantile_thresholds(non_missing, n_steps, feature.is_integral)
        else:
            self.thresholds = compute_rounded_uniform_thresholds(non_missing, low, high, n_steps, feature.is_integral)
        self.edges = np.array([low, *self.thresholds, high])
        self.n_steps = len(self.thresholds) + 1  # also the position of the missing value
        has_missing = len(non_missing) < len(values)
        self.size = self.n_steps + 1 if has_missing else self.n_steps

    def encode_positions(self, values: np.ndarray) -> np.ndarray:
        return compute_bin_indices(values, self.thresholds, missing_index=self.n_steps)

    def draw_values(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a uniformly random value at each position."""
        edges = np.append(self.edges, np.nan)  # the last position gives NaN
        lower = edges[positions]
        upper = edges[positions + 1]
        values = upper - rng.random(len(positions)) * (upper - lower)
        return np.ceil(values) if self.feature.is_integral else values

    def compute_slice_bounds(self, low: int, high: int, n_slices: int) -> list[int]:
        """Compute the bounds of about equal slices from `low` to `high`. Missing values get a slice of their own."""
        return sorted(_compute_even_bounds(low, min(high, self.n_steps), n_slices) | {high})

    def build_condition(self, low: int, high: int) -> Condition:
        if low == self.n_steps:
            return Interval.on(self.feature, 0, 0, missing=True)
        lower = self.edges[low] if low > 0 else -np.inf
        upper = self.edges[high] if high < self.n_steps else np.inf
        return Interval.on(self.feature, lower, upper, missing=high > self.n_steps)


class CategoricalAxis:
    """One position for each category, with those of similar outputs next to each other."""

    def __init__(self, feature: Feature, sample: Sample) -> None:
        self.feature = feature
        self.codes = sort_codes_by_output(feature, sample)
        self.size = len(self.codes)

    def encode_positions(self, values: np.ndarray) -> np.ndarray:
        by_code = np.zeros(len(self.feature.categories) + 1, dtype=np.intp)  # the last is for MISSING_CODE
        by_code[self.codes] = np.arange(self.size)
        return by_code[values.astype(np.intp)]

    def draw_values(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.codes[positions].astype(np.float64)

    def compute_slice_bounds(self, low: int, high: int, n_slices: int) -> list[int]:
        return sorted(_compute_even_bounds(low, high, n_slices))

    def build_condition(self, low: int, high: int) -> Condition:
        return OneOf.from_codes(self.feature, self.codes[low:high].tolist())


class OrdinalAxis(CategoricalAxis):
    """One position for each ordered category that the rows have, in order, and a last one for any missing value."""

    def __init__(self, feature: Feature, sample: Sample) -> None:
        self.feature = feature
        present = np.unique(sample.columns[feature.name]).astype(np.intp)
        non_missing = present[present != MISSING_CODE]
        self.codes = np.append(non_missing, present[present == MISSING_CODE])
        self.size = len(self.codes)
        self.n_steps = len(non_missing)
        self.edges = [0, *non_missing[1:].tolist(), len(feature.categories)]  # an absent category joins the one below

    @override
    def compute_slice_bounds(self, low: int, high: int, n_slices: int) -> list[int]:
        return sorted(_compute_even_bounds(low, min(high, self.n_steps), n_slices) | {high})

    @override
    def build_condition(self, low: int, high: int) -> Condition:
        codes = range(self.edges[low], self.edges[min(high, self.n_steps)])
        return OneOf.from_codes(self.feature, [*codes, MISSING_CODE] if high > self.n_steps else codes)


class Lattice:
    """An axis for each feature in `steps`, which maps it to the number of steps in its range."""

    def __init__(self, sample: Sample, steps: Mapping[str, int], by_frequency: bool = False) -> None:
        self.axes: list[NumericAxis | CategoricalAxis] = []
        for name, n_steps in steps.items():
            feature = sample.schema[name]
            if feature.is_number:
                self.axes.append(NumericAxis(feature, sample.columns[name], n_steps, by_frequency))
            elif feature.ordered:
                self.axes.append(OrdinalAxis(feature, sample))
            else:
                self.axes.append(CategoricalAxis(feature, sample))
        self.shape = tuple(axis.size for axis in self.axes)

    @property
    def bounding_cube(self) -> np.ndarray:
        """The corners of the cube that covers the lattice."""
        return np.array([[0] * len(self.axes), self.shape], dtype=POSITION_DTYPE)

    def encode_positions(self, sample: Sample) -> np.ndarray:
        """Return each row's position, of shape (n_rows, n_axes)."""
        positions = np.empty((len(sample), len(self.axes)), dtype=POSITION_DTYPE)
        for index, axis in enumerate(self.axes):
            positions[:, index] = axis.encode_positions(sample.columns[axis.feature.name])
        return positions

    def draw_values(self, positions: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw encoded columns with a uniformly random point at each of `positions`, of shape (n_rows, n_axes)."""
        return {axis.feature.name: axis.draw_values(positions[:, index], rng) for index, axis in enumerate(self.axes)}

    def build_body(self, corners: np.ndarray) -> Body:
        """Convert a cube to conditions. Outer faces are open, so that rows beyond the training range are covered."""
        extents = zip(self.axes, *corners.tolist(), strict=True)
        return tuple(axis.build_condition(low, high) for axis, low, high in extents if high - low < axis.size)


def compute_overlaps(cubes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return whether each of `cubes` overlaps each of `others`, of shape (n_cubes, n_others)."""
    starts_before_end = cubes[:, None, LOW] < others[:, HIGH]
    ends_after_start = cubes[:, None, HIGH] > others[:, LOW]
    return np.logical_and.reduce(starts_before_end & ends_after_start, axis=2)


def compute_containment(cubes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return whether each cube holds each of `positions`, of shape (n_points, n_axes). Of shape (n_cubes, n_points)."""
    inside = np.ones((len(cubes), len(positions)), dtype=bool)
    for axis, along_axis in enumerate(np.ascontiguousarray(positions.T)):
        inside &= (cubes[:, LOW, axis, None] <= along_axis) & (along_axis < cubes[:, HIGH, axis, None])
    return inside


def _compute_even_bounds(low: int, high: int, n_slices: int) -> set[int]:
    return {low + round(index * (high - low) / n_slices) for index in range(n_slices + 1)}


def _compute_robust_range(feature: Feature, non_missing: np.ndarray) -> tuple[float, float]:
    """Return the schema's range without the far outliers, which would put all other rows in one step.

    A value is far out if it lies beyond the bulk of the sorted `non_missing` by more than half the bulk's span.
    """
    low = float(feature.low or 0)
    high = float(feature.high or 0)
    if not len(non_missing):
        return low, high
    n_tail = len(non_missing) // _TAIL_DIVISOR
    bulk_low = non_missing[n_tail]
    bulk_high = non_missing[-1 - n_tail]
    if bulk_low == bulk_high:
        return low, high
    margin = (bulk_high - bulk_low) / 2
    if feature.is_integral:
        margin = np.ceil(margin)
    if non_missing[0] < bulk_low - margin < high:
        low = max(low, bulk_low - margin)
    if low < bulk_high + margin < non_missing[-1]:
        high = min(high, bulk_high + margin)
    return float(low), float(high)
