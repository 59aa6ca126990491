"""A plane through the input space: two features vary, and the others keep the values of one real row, the *anchor*.

The plane is divided into cells. Every threshold of the theory is a cell edge, so that borders are drawn exactly.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from psyke_ext.data.binning import compute_uniform_edges
from psyke_ext.data.rows import Levels, RowBuilder, find_levels
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.errors import ParameterError
from psyke_ext.reasoning.rows import extract_row_values
from psyke_ext.report.formatting import format_numeric_value
from psyke_ext.rules.encoding import Table, encode_columns, locate_columns, take_rows, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name
from psyke_ext.type_aliases import TableLike

_CELLS_PER_AXIS = 100  # along a numeric axis, before the thresholds are added
_MAX_CATEGORIES = 20
_MAX_POINTS = 400
_ANCHOR_CANDIDATE_COUNT = 40
_MAX_DISTORTION = 0.5  # of the predictor's outputs, on a plane through the anchor
_RANGE_QUANTILES = [0.002, 0.998]  # an outlier must not squeeze the other rows into a corner
_MARGIN = 1 / 50  # of the range, on each side

# The jitter of points inside their cell, so that equal ones do not hide each other.
_CATEGORY_JITTER = 0.35
_INTEGER_JITTER = 0.3


@dataclass
class SliceAxis:
    """One axis of the plane.

    Attributes
    ----------
    feature : Feature or None
        None for the vertical axis of a plot of one feature.
    edges : array of shape (n_cells + 1,)
    values : array of shape (n_cells,)
        The encoded value that each cell represents.
    point_coordinates : array of shape (n_points,)
        Where the real rows are drawn.
    """

    feature: Feature | None
    edges: np.ndarray
    values: np.ndarray
    point_coordinates: np.ndarray


class InputSlice:
    """The plane over one or two features, by default those that matter most.

    Attributes
    ----------
    rows : DataFrame or array of shape (n_points, n_features)
        Some of the real rows.
    x, y : SliceAxis
    shape : (int, int)
        The number of cells along y, and along x.
    grid : DataFrame or array of shape (n_cells, n_features)
        A row for each cell, with x changing fastest.
    fixed_values_text : str
        The anchor's values of the other features that the rules use.
    """

    def __init__(self, theory: Theory, X: TableLike, features: Sequence[str] | None) -> None:
        self._theory = theory
        self._rng = np.random.default_rng(0)
        table = to_table(X)
        self._names = _select_default_features(theory, table) if features is None else _to_name_list(features)
        _validate_plot_features(theory.schema, self._names)
        self._schema, self._table = _align_columns(theory.schema, table)

        n_rows = len(self._table)
        self.rows = take_rows(self._table, sample_row_indices(n_rows, min(n_rows, _MAX_POINTS), self._rng))
        self._columns = encode_columns(self._schema, self.rows, self._schema.usable)
        self._builder = RowBuilder(self.rows, self._schema, self._columns)

        self.x = self._build_axis(self._names[0])
        self.y = self._build_axis(self._names[1]) if len(self._names) == 2 else self._build_blank_axis()
        self.shape = (len(self.y.values), len(self.x.values))
        self._anchor = self._select_anchor()
        self.grid = self._build_grid(self._builder, uses_nearest_rows=False)
        self.fixed_values_text = self._format_fixed_values()

    def build_predictor_grid(self, uses_nearest_rows: bool) -> Table:
        """Build `grid` with only the observed values of a discrete numeric column, since a predictor may reject others.

        With `uses_nearest_rows`, each cell takes the other features from the nearest real row, and not from the anchor.
        """
        builder = RowBuilder(self.rows, self._schema, self._columns, self._find_levels())
        return self._build_grid(builder, uses_nearest_rows)

    def distorts_predictions(self, predict: Callable[[Table], np.ndarray], predictions: np.ndarray) -> bool:
        """Return whether projecting `rows` onto the plane loses half of `predictions`, as with correlated features."""
        if len(self._schema.usable) == len(self._names) or len(pd.unique(predictions)) < 2:
            return False
        projected_predictions = predict(self._project_rows(self._anchor))
        if self._theory.schema.classes is None:
            max_error = _MAX_DISTORTION * len(predictions) * float(np.var(predictions))
            return _compute_squared_error(predictions, projected_predictions) >= max_error
        return _compute_class_error(predictions, projected_predictions) >= _MAX_DISTORTION * len(pd.unique(predictions))

    def _project_rows(self, anchor: int) -> Table:
        """Project `rows` onto the plane through the row at index `anchor`."""
        coordinates = {name: self._columns[name] for name in self._names}
        return self._builder.build(np.full(len(self.rows), anchor), coordinates)

    def _find_nearest_rows(self) -> np.ndarray:
        """Return, for each cell, the index of the row whose point is drawn nearest."""
        axes = (self.x, self.y)
        spans = [np.ptp(axis.edges) for axis in axes]
        centers = np.meshgrid(*(axis.edges[1:] / 2 + axis.edges[:-1] / 2 for axis in axes))
        cells = np.column_stack([center.ravel() for center in centers]) / spans
        points = np.column_stack([axis.point_coordinates for axis in axes]) / spans
        plotted_rows = np.flatnonzero(~np.isnan(points).any(axis=1))
        if not len(plotted_rows):
            return np.full(len(cells), self._anchor)
        _, nearest = KDTree(points[plotted_rows]).query(cells)
        return plotted_rows[nearest]

    def _find_levels(self) -> Levels:
        columns = encode_columns(self._schema, self._table, self._names)
        levels: Levels = {}
        for name, column in columns.items():
            if self._schema[name].is_number and not np.isnan(column).all():
                # The theory has the range of its training rows, which these rows need not span.
                feature = replace(self._schema[name], low=np.nanmin(column), high=np.nanmax(column))
                levels |= find_levels(Schema((feature,)), {name: column})
        return levels

    def _build_grid(self, builder: RowBuilder, uses_nearest_rows: bool) -> Table:
        x_values, y_values = np.meshgrid(self.x.values, self.y.values)
        changes = dict(zip(self._names, [x_values.ravel(), y_values.ravel()], strict=False))
        source_rows = self._find_nearest_rows() if uses_nearest_rows else np.full(math.prod(self.shape), self._anchor)
        return builder.build(source_rows, changes)

    def _format_fixed_values(self) -> str:
        schema = self._theory.schema
        others = [name for name in self._theory.features if name not in self._names]
        values = extract_row_values(schema, take_rows(self.rows, np.array([self._anchor])), others)
        return ", ".join(
            f"{format_name(name)} = {_format_value(schema[name], value)}" for name, value in values.items()
        )

    def _select_anchor(self) -> int:
        """Select the row whose plane best preserves the real rows' predictions. The most typical row wins a tie."""
        n_rows = len(self.rows)
        theory = self._theory
        # A deferred row has no prediction, so then the rules that fire are compared.
        predict = theory.apply if theory.defers else theory.predict
        is_numeric = theory.schema.classes is None and not theory.defers
        compute_error = _compute_squared_error if is_numeric else _compute_class_error
        predictions = predict(self.rows)

        def compute_distortion(anchor: int) -> float:
            return compute_error(predictions, predict(self._project_rows(anchor)))

        percentiles = pd.DataFrame(self._columns).rank(pct=True)
        atypicality = (percentiles - 0.5).abs().sum(axis=1).to_numpy()
        typical_first = np.argsort(atypicality, kind="stable")
        stride = max(n_rows // _ANCHOR_CANDIDATE_COUNT, 1)
        return min(typical_first[::stride].tolist(), key=compute_distortion)

    def _build_axis(self, name: str) -> SliceAxis:
        feature = self._schema[name]
        column = self._columns[name]
        if not feature.is_number:
            return self._build_category_axis(feature, column)
        non_missing = column[~np.isnan(column)]
        low, high = np.quantile(non_missing, _RANGE_QUANTILES, method="nearest") if len(non_missing) else (0, 0)
        thresholds = [threshold for threshold in list_feature_thresholds(self._theory, name) if low <= threshold < high]
        if feature.is_integral:
            last_values = np.floor(_build_cell_edges(low - 1, high, thresholds))  # the highest integer of each cell
            edges = np.unique(last_values) + 0.5
            return SliceAxis(feature, edges, edges[1:] - 0.5, column + self._sample_jitter(_INTEGER_JITTER))
        margin = _MARGIN * (high - low or abs(low) or 1)
        edges = _build_cell_edges(low - margin, high + margin, thresholds)
        centers = edges[1:] / 2 + edges[:-1] / 2
        # The margin is only visual: the predictor is not queried beyond the real values.
        return SliceAxis(feature, edges, np.clip(centers, low, high), column)

    def _build_category_axis(self, feature: Feature, column: np.ndarray) -> SliceAxis:
        most_common = Counter(column.tolist()).most_common(_MAX_CATEGORIES)
        codes = np.sort([code for code, _ in most_common])
        points = np.searchsorted(codes, column) + self._sample_jitter(_CATEGORY_JITTER)
        points[~np.isin(column, codes)] = np.nan
        return SliceAxis(feature, np.arange(len(codes) + 1) - 0.5, codes, points)

    def _build_blank_axis(self) -> SliceAxis:
        """Build an axis of one cell, across which the points are jittered."""
        return SliceAxis(None, np.array([0.0, 1.0]), np.zeros(1), 0.5 + self._sample_jitter(0.45))

    def _sample_jitter(self, amplitude: float) -> np.ndarray:
        return self._rng.uniform(-amplitude, amplitude, len(self.rows))


def list_feature_thresholds(theory: Theory, name: str) -> list[float]:
    """Return the thresholds of all the conditions on the feature `name`."""
    conditions = flatten_conditions(premise for rule in theory.rules for premise in rule.conditions)
    return [threshold for condition in conditions if condition.feature == name for threshold in condition.thresholds]


def _format_value(feature: Feature, value: Any) -> str:
    if value is None:
        return "missing"
    return format_numeric_value(feature, value) if feature.is_number else repr(value)


def _build_cell_edges(low: float, high: float, thresholds: list[float]) -> np.ndarray:
    return np.union1d(compute_uniform_edges(low, high, _CELLS_PER_AXIS), thresholds)


def _compute_squared_error(predictions: np.ndarray, others: np.ndarray) -> float:
    return float(np.nansum((others - predictions) ** 2))


def _compute_class_error(predictions: np.ndarray, others: np.ndarray) -> float:
    """Sum the fraction of changed predictions over the classes, so that a rare class has equal weight."""
    labels = set(predictions.tolist()) - {None}
    return sum(float(np.mean(others[predictions == label] != label)) for label in labels)


def _to_name_list(features: Sequence[str]) -> list[str]:
    return [features] if isinstance(features, str) else list(features)


def _validate_plot_features(schema: Schema, names: list[str]) -> None:
    are_distinct = len(set(names)) == len(names)
    if len(names) not in (1, 2) or not are_distinct or any(schema[name].ignored for name in names):
        raise ParameterError(f"features must be one or two distinct features that are not ignored; got {names}")


def _align_columns(schema: Schema, table: Table) -> tuple[Schema, Table]:
    """Restrict `schema` and `table` to their common columns, in the predictor's training order."""
    if not isinstance(table, pd.DataFrame):
        return schema, table
    positions = locate_columns(schema, table)
    shared = Schema(tuple(feature for feature in schema.features if feature.name in positions))
    return shared, table.iloc[:, [positions[name] for name in shared.names]]


def _select_default_features(theory: Theory, table: Table) -> list[str]:
    """Select the two features whose rules cover the most rows.

    A rule's rows are divided among its features. Numeric features plot better than categorical ones, so they count
    double; an input of an equation draws no border, so it counts half.
    """
    schema = theory.schema
    fired = theory.apply(table)
    weights = dict.fromkeys(schema.usable, 0.0)
    for index, rule in enumerate(theory.rules):
        n_rows = int(np.count_nonzero(fired == index)) + 1  # a rule with no row still counts a little
        for name in rule.features:
            rows_per_feature = n_rows / len(rule.features)
            weights[name] += 2 * rows_per_feature if schema[name].is_number else rows_per_feature
        for name in rule.output.inputs:
            weights[name] += n_rows / len(rule.output.inputs) / 2
    ranked = sorted(weights, key=lambda name: (-weights[name], not schema[name].is_number))
    return ranked[:2]
