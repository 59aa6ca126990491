"""Costs, distances and rounding of changes to a point.

An *attribute* is the unit of change: one feature, or all the columns of a one-hot group. Costs are the vectorized form
of those in `reasoning.neighborhood`: a numeric change costs its fraction of the range, and any other `CATEGORY_COST`.
Filling a missing number costs `CATEGORY_COST` plus the distance from the midpoint. Distances use the same metric.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from psyke_ext.data.rows import snap_to_levels
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.reasoning.neighborhood import CATEGORY_COST
from psyke_ext.rules.change_costs import build_change_scale, compute_extent
from psyke_ext.rules.features import Feature
from psyke_ext.rules.one_hot import OneHotDomain, build_one_hot_domains

_MAX_REFERENCE_ROWS = 5_000  # real rows to which distances are measured
_SPACING_SAMPLE_SIZE = 100

_QUANTILES = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])
_GRID_DIGITS = 2  # the finest grid is two decimal digits finer than the leading digit of the spread
_STEPS_PER_MOVE = 6  # a minimum, so rounding changes a displacement by at most 1/12
_PRECISION_SAMPLE_SIZE = 1_000
_GRID_TOLERANCE = 1e-4  # in grid steps; exceeds the representation error of float32
_CLOCK_STEPS = np.array([1, 60, 600, 3_600, 86_400])


def is_different(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare elementwise, treating two missing values as equal."""
    return (points != others) & ~(np.isnan(points) & np.isnan(others))


def drop_duplicate_points(points: np.ndarray) -> np.ndarray:
    """Return the distinct points, in order of first occurrence."""
    return points[find_first_occurrences(points)[0]]


def find_first_occurrences(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct point's first occurrence, and the inverse mapping, as `np.unique` does."""
    indices: dict[bytes, int] = {}
    inverse = np.array([indices.setdefault(point.tobytes(), len(indices)) for point in points], dtype=np.intp)
    return np.unique(inverse, return_index=True)[1], inverse


@dataclass(frozen=True)
class MutableAttribute:
    """One feature, or the columns of a one-hot group.

    Attributes
    ----------
    features : tuple of Feature
    columns : list of int
        Their positions in a point.
    options : array of shape (n_options, n_columns) or None
        The values that a change may assign, the most frequent first. None for a number.
    """

    features: tuple[Feature, ...]
    columns: list[int]
    options: np.ndarray | None = None


class FeatureSpace:
    """The attributes of a model's points, and their scales.

    Attributes
    ----------
    attributes : list of MutableAttribute
    attribute_indices : array of shape (n_features,)
        For each column of a point, its position in `attributes`.
    is_number : array of shape (n_features,)
        False for the 0/1 columns of a one-hot group.
    weights, midpoints : arrays of shape (n_features,)
        For a numeric feature, the cost of one unit and the midpoint of its range.
    """

    def __init__(self, model: ExplainedModel) -> None:
        self.model = model
        self.attributes = _build_attributes(model)
        n_features = len(model.features)
        self.attribute_indices = np.zeros(n_features, dtype=np.intp)
        self.is_number = np.zeros(n_features, dtype=bool)
        self.weights = np.zeros(n_features)
        self.midpoints = np.zeros(n_features)
        for position, attribute in enumerate(self.attributes):
            self.attribute_indices[attribute.columns] = position
            if attribute.options is None:
                scale = build_change_scale(attribute.features[0], [])
                self.is_number[attribute.columns] = True
                self.weights[attribute.columns] = scale.weight
                self.midpoints[attribute.columns] = scale.midpoint
        self._reference_points = model.points[:: -(-len(model.points) // _MAX_REFERENCE_ROWS)]

    def get_change_mask(self, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Return which attributes of each point differ from `origin`, in shape (n_points, n_attributes)."""
        is_changed = np.zeros((len(points), len(self.attributes)), dtype=bool)
        rows, columns = np.nonzero(is_different(points, origin))
        is_changed[rows, self.attribute_indices[columns]] = True
        return is_changed

    def compute_costs(self, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Return the cost of changing `origin` into each point, in shape (n_points,)."""
        numeric_costs = np.abs(self._impute_points(points) - self._impute_points(origin)) @ self.weights
        has_fixed_cost = ~self.is_number | np.isnan(origin)
        fixed_cost_attributes = np.unique(self.attribute_indices[has_fixed_cost])
        if not len(fixed_cost_attributes):
            return numeric_costs
        change_counts = self.get_change_mask(points, origin)[:, fixed_cost_attributes].sum(axis=1)
        return numeric_costs + CATEGORY_COST * change_counts

    def _impute_points(self, points: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(points), self.midpoints, points)

    def compute_nearest_distance(self, point: np.ndarray) -> float:
        """Return the distance from `point` to the nearest real row."""
        return float(self._compute_distances(point[np.newaxis]).min())

    def compute_remoteness(self, distance: float) -> float:
        """Return the fraction of real rows whose nearest neighbor is closer than `distance`."""
        return float(np.mean(self._neighbor_distances < distance))

    @cached_property
    def _neighbor_distances(self) -> np.ndarray:
        n_references = len(self._reference_points)
        rows = np.unique(np.linspace(0, n_references - 1, _SPACING_SAMPLE_SIZE).astype(np.intp))
        distances = self._compute_distances(self._reference_points[rows])
        distances[np.arange(len(rows)), rows] = np.inf
        return distances.min(axis=1)

    def _compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance from each point to each reference row."""
        numbers, codes = self._compute_coordinates(points)
        real_numbers, real_codes = self._reference_coordinates
        n_mismatches = cdist(codes, real_codes, "hamming") * codes.shape[1]
        return cdist(numbers, real_numbers, "cityblock") + CATEGORY_COST * n_mismatches

    @cached_property
    def _reference_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_coordinates(self._reference_points)

    def _compute_coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled numbers, and a code for each categorical attribute and missing-value indicator."""
        codes = [np.zeros(len(points))]  # `column_stack` needs at least one column
        for attribute in self.attributes:
            cells = points[:, attribute.columns]
            if attribute.options is not None:
                codes.append(np.nan_to_num(cells, nan=-1) @ np.arange(1, cells.shape[1] + 1))
            elif attribute.features[0].missing:
                codes.append(np.isnan(cells[:, 0]))
        return self._impute_points(points) * self.weights, np.column_stack(codes)


def _build_attributes(model: ExplainedModel) -> list[MutableAttribute]:
    """Return the attributes in column order."""
    groups_by_feature = {
        name: group for group in build_one_hot_domains(model.schema, model.schema.usable) for name in group.names
    }
    attributes = []
    for column, feature in enumerate(model.features):
        group = groups_by_feature.get(feature.name)
        if group is None:
            attributes.append(_build_feature_attribute(model, feature, column))
        elif feature.name == group.names[0]:
            attributes.append(_build_one_hot_attribute(model, group))
    return attributes


def _build_feature_attribute(model: ExplainedModel, feature: Feature, column: int) -> MutableAttribute:
    if feature.is_number:
        return MutableAttribute((feature,), [column])
    # The model may reject a category that the schema declares but that no row has.
    codes = np.intersect1d(model.example_columns[feature.name], np.arange(len(feature.categories)))
    return MutableAttribute((feature,), [column], _sort_by_frequency(codes[:, np.newaxis], model.points[:, [column]]))


def _build_one_hot_attribute(model: ExplainedModel, group: OneHotDomain) -> MutableAttribute:
    columns = [model.feature_indices[name] for name in group.names]
    options = np.array([[values[name] for name in group.names] for values in group.assignments], dtype=np.float64)
    return MutableAttribute(group.features, columns, _sort_by_frequency(options, model.points[:, columns]))


def _sort_by_frequency(options: np.ndarray, cells: np.ndarray) -> np.ndarray:
    column_weights = np.arange(1, cells.shape[1] + 1)  # a row's weighted sum identifies its option
    keys = np.sort(cells @ column_weights)
    option_keys = options @ column_weights
    counts = np.searchsorted(keys, option_keys, "right") - np.searchsorted(keys, option_keys, "left")
    return options[np.argsort(-counts, kind="stable")]


class ValueRounder:
    """Rounding of proposed values, coarser for larger changes: 52,345 may become 52,900, or 61,000.

    Attributes
    ----------
    quantiles : array of shape (n_quantiles, n_features)
        The quantiles of the real rows, from the minimum to the maximum.
    spreads : array of shape (n_features,)
        The range without its outliers.
    """

    def __init__(self, model: ExplainedModel) -> None:
        self.quantiles = np.column_stack([_compute_quantiles(column) for column in model.points.T])
        inner_spreads = self.quantiles[-2] - self.quantiles[1]
        ranges = [compute_extent(column) for column in self.quantiles.T.tolist()]
        self.spreads = np.where(inner_spreads > 0, inner_spreads, ranges)
        self.is_integer = np.array([feature.is_integral for feature in model.features])
        finest = np.floor(np.log10(self.spreads)) - _GRID_DIGITS
        # Data with two decimals gets no proposed value with three.
        for _ in range(_GRID_DIGITS + 1):
            in_coarser_steps = model.points[:_PRECISION_SAMPLE_SIZE] / 10.0 ** (finest + 1)
            is_off_grid = np.abs(in_coarser_steps - np.rint(in_coarser_steps)) > _GRID_TOLERANCE
            finest += ~is_off_grid.any(axis=0) & (finest < 0)
        self._finest_exponents = np.where(self.is_integer, np.maximum(finest, 0), finest)
        self._is_clock = np.array([feature.kind in ("datetime", "time") for feature in model.features])
        self._levels = {model.feature_indices[name]: levels for name, levels in model.levels.items()}

    def round_within_bounds(
        self, columns: np.ndarray, values: np.ndarray, displacements: np.ndarray, lows: np.ndarray, highs: np.ndarray
    ) -> np.ndarray:
        """Return a round number near each value within [low, high], or NaN where there is none.

        All arguments have shape (n_cells,). `displacements` is the distance of each value from the original one.
        """
        steps, denominators = self._compute_grid_steps(columns, displacements)
        min_steps = np.ceil(lows * denominators / steps)
        max_steps = np.floor(highs * denominators / steps)
        rounded = np.clip(np.rint(values * denominators / steps), min_steps, max_steps) * steps / denominators
        # A narrow interval may contain no grid point, but its bounds come from the user or the data, so they are valid.
        rounded = np.where(min_steps <= max_steps, rounded, np.where(values - lows < highs - values, lows, highs))
        rounded = np.where(self.is_integer[columns], np.rint(rounded), rounded)
        for column, levels in self._levels.items():
            mask = columns == column
            if mask.any():
                rounded[mask] = _find_nearest_levels_in_range(levels, values[mask], lows[mask][0], highs[mask][0])
        return np.where((lows <= rounded) & (rounded <= highs), rounded + 0.0, np.nan)  # adding 0.0 turns -0.0 into 0.0

    def snap_to_valid_values(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the nearest values at which the model may be queried, without rounding for readability."""
        values = np.where(self.is_integer[columns], np.rint(values), values)
        for column, levels in self._levels.items():
            mask = columns == column
            values[mask] = snap_to_levels(values[mask], levels)
        return values

    def _compute_grid_steps(self, columns: np.ndarray, displacements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each grid spacing as a numerator and a denominator, since 3 / 10 is more accurate than 3 * 0.1."""
        finest = self._finest_exponents[columns]
        spacings = np.maximum(np.abs(displacements) / _STEPS_PER_MOVE, 10.0**finest)
        exponents = np.maximum(np.floor(np.log10(spacings)), finest)
        steps = 10.0 ** np.maximum(exponents, 0)
        is_clock = self._is_clock[columns]
        steps[is_clock] = _CLOCK_STEPS[np.searchsorted(_CLOCK_STEPS, spacings[is_clock], "right") - 1]
        return steps, 10.0 ** np.maximum(-exponents, 0)


def _compute_quantiles(column: np.ndarray) -> np.ndarray:
    non_missing = column[~np.isnan(column)]
    return np.quantile(non_missing, _QUANTILES, method="nearest") if len(non_missing) else np.zeros(len(_QUANTILES))


def _find_nearest_levels_in_range(levels: np.ndarray, values: np.ndarray, low: float, high: float) -> np.ndarray:
    allowed = levels[(low <= levels) & (levels <= high)]
    return snap_to_levels(values, allowed) if len(allowed) else np.full(len(values), np.nan)
