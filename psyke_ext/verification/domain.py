"""The input domain of a check: rows as float64 vectors, and their conversion to model input.

A model may use columns that rules may not, such as an identifier, so here a *point* has every column. A number is
stored as is. Any other value is a code, as in `rules.encoding`, except that each unseen value has a distinct code after
those of the feature's categories.

A *variable* is the unit of change: one feature, or all the columns of a one-hot group.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.data.rows import RowBuilder, concatenate_tables
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.reasoning.rows import format_feature_value
from psyke_ext.rules.change_costs import compute_extent, get_domain_bounds
from psyke_ext.rules.decimals import find_shortest_decimal
from psyke_ext.rules.encoding import MISSING_CODE, Columns, Table, get_column, read_numeric_column, to_float64
from psyke_ext.rules.features import Feature
from psyke_ext.rules.one_hot import OneHotDomain, build_enforced_one_hot_domains
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import normalize_category

type VariableColumns = tuple[int, ...]  # the positions of its columns

_MAX_MAGNITUDE = 1e30  # single precision, in which most trees work, ends at 3e38
_MAX_EXACT_INTEGER = 2.0**53  # float64 skips integers above this
_TIME_SPAN = pd.Timedelta(days=250 * 365)  # on either side of 1970; nanoseconds reach 292 years
_MARGINS_PER_RANGE = 10


class InputDomain:
    """All the rows with which a model can be queried.

    Attributes
    ----------
    schema : Schema
    features : list of Feature
        One for each column. An identifier that is stored as a number is a number here.
    points : array of shape (n_real, n_features)
        The real rows that the model has labeled.
    examples : array of shape (n_examples, n_features)
        `points`, followed by rows that contain every category and every feature's missing value.
    variables : list of tuple of int
    groups : dict
        The one-hot group of each variable that is one.
    """

    def __init__(self, model: ExplainedModel) -> None:
        self.schema = model.schema
        self._table = concatenate_tables(model.data.table, model.examples)
        self._raw_columns = [pd.Series(get_column(self._table, position)) for position in range(self._table.shape[1])]
        self.features = [_to_model_feature(*pair) for pair in zip(self.schema.features, self._raw_columns, strict=True)]
        self._values = {position: list(feature.categories) for position, feature in enumerate(self.features)}
        self.examples = np.column_stack([self._encode_column(position) for position in range(len(self.features))])
        self.points = self.examples[: len(model.real)]
        self._builder = RowBuilder(self._table, Schema(tuple(self.features)), {})

        self.groups: dict[VariableColumns, OneHotDomain] = {}
        for group in build_enforced_one_hot_domains(self.schema, self.schema.names):
            self.groups[tuple(self.schema.positions[name] for name in group.names)] = group
        self._variables_by_column = {position: variable for variable in self.groups for position in variable}
        self.variables = list(dict.fromkeys(map(self.get_variable, self.schema.names)))

    def _encode_column(self, position: int) -> np.ndarray:
        feature = self.features[position]
        column = self._raw_columns[position]
        if feature.kind != "text":
            return to_float64(feature.name, read_numeric_column(feature, column))
        codes, texts = pd.factorize(column.astype(str).where(column.notna()))
        self._values[position] = list(texts)
        return codes.astype(np.float64)

    def get_variable(self, name: str) -> VariableColumns:
        position = self.schema.positions[name]
        return self._variables_by_column.get(position, (position,))

    def evaluate_premise(self, premise: Premise, points: np.ndarray) -> np.ndarray:
        """Return whether each point, in shape (..., n_features), satisfies `premise`."""
        return premise.holds(self.extract_columns(premise.features, points), self.schema)

    def extract_columns(self, names: Iterable[str], points: np.ndarray) -> Columns:
        """Return the columns `names` of points of shape (..., n_features), with one code for all unseen values."""
        columns = {}
        for name in names:
            feature = self.schema[name]
            values = points[..., self.schema.positions[name]]
            columns[name] = values if feature.is_number else np.minimum(values, len(feature.categories))
        return columns

    def build_points(self, variable: VariableColumns, values: np.ndarray) -> np.ndarray:
        """Return copies of a real point, each with one row of `values`, of shape (n_points, len(variable))."""
        points = np.tile(self.points[0], (len(values), 1))
        points[:, variable] = values
        return points

    def get_missing_code(self, position: int) -> float:
        return math.nan if self.features[position].is_number else MISSING_CODE

    def encode_values(self, position: int, values: Iterable[Any]) -> list[int]:
        """Return the codes of `values` in a non-numeric column, and allocate codes for unseen values."""
        known_values = self._values[position]
        codes = {value: code for code, value in enumerate(known_values)}
        encoded = []
        for value in map(normalize_category, values):
            if value not in codes:
                codes[value] = len(known_values)
                known_values.append(value)
            encoded.append(codes[value])
        return encoded

    def allocate_unseen_code(self, position: int, excluded: Iterable[Any] = ()) -> int:
        """Return the code of a category that is neither in the feature nor in `excluded`."""
        used = {*self.features[position].categories, *map(normalize_category, excluded)}
        numbers = [value for value in used if not isinstance(value, str)]
        if numbers and len(numbers) == len(used):
            return self.encode_values(position, [max(numbers) + 1])[0]
        value = "another value"
        while value in used:
            value += "'"
        return self.encode_values(position, [value])[0]

    def is_unseen(self, position: int, values: np.ndarray) -> np.ndarray:
        """Return whether each value is an unseen category, or is missing in a feature without missing values."""
        feature = self.features[position]
        if feature.is_number:
            return np.isnan(values) & (not feature.missing)
        return ~np.isin(values, [*range(len(feature.categories)), *np.unique(self.examples[:, position])])

    def has_unseen(self, points: np.ndarray) -> bool:
        """Return whether any value of the points, of shape (n_points, n_features), is unseen."""
        return any(self.is_unseen(position, values).any() for position, values in enumerate(points.T))

    def get_storage_bounds(self, position: int) -> tuple[float, float]:
        """Return the minimum and maximum that a numeric column's dtype can store, capped to avoid overflow."""
        feature = self.features[position]
        dtype = self._get_storage_dtype(position)
        if feature.kind == "time":
            return get_domain_bounds(feature)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return max(float(limits.min), -_MAX_EXACT_INTEGER), min(float(limits.max), _MAX_EXACT_INTEGER)
        max_magnitude = _MAX_EXACT_INTEGER if feature.is_integral else _MAX_MAGNITUDE
        if feature.is_time:
            unit = {"datetime": "seconds", "duration": feature.unit}.get(feature.kind, "days")
            max_magnitude = _TIME_SPAN / pd.Timedelta(f"1 {unit}")
        elif dtype.kind == "f":
            max_magnitude = min(max_magnitude, float(np.finfo(dtype).max))
        low, high = self.get_observed_range(position)
        max_magnitude = float(self.floor_to_storable(position, np.array(max(max_magnitude, -low, high))))
        return -max_magnitude, max_magnitude

    def get_observed_range(self, position: int) -> tuple[float, float]:
        """Return the range of a numeric column in the real rows."""
        feature = self.features[position]
        return feature.low or 0.0, feature.high or 0.0

    def get_range_width(self, position: int) -> float:
        return compute_extent(self.get_observed_range(position))

    def floor_to_storable(self, position: int, numbers: np.ndarray) -> np.ndarray:
        """Round each number down to a value that the column can store."""
        dtype = self._get_storage_dtype(position)
        if self.features[position].is_integral or dtype.kind in "iu":
            numbers = np.floor(numbers)
        if dtype.kind != "f":
            return numbers
        with np.errstate(over="ignore"):
            stored = numbers.astype(dtype)
        return np.where(stored > numbers, np.nextafter(stored, -np.inf), stored).astype(np.float64)

    def get_next_storable(self, position: int, numbers: np.ndarray) -> np.ndarray:
        """Return the next larger value that the column can store, for each number."""
        return -self.floor_to_storable(position, np.nextafter(-numbers, -np.inf)) + 0.0

    def select_round_number(self, position: int, minimum: float, maximum: float, target: float) -> float:
        """Return a number with few digits near `target`, between the storable `minimum` and `maximum`."""
        margin = self.get_range_width(position) / _MARGINS_PER_RANGE
        target = min(max(target, minimum), maximum)
        low, high = self.get_observed_range(position)
        if minimum <= high and low <= maximum:  # stay within the real rows' range
            minimum = max(minimum, low)
            maximum = min(maximum, high)
        number = find_shortest_decimal(max(minimum, target - margin), min(maximum, target + margin), target)
        return min(max(self.round_to_storable(position, number), minimum), maximum)

    def round_to_storable(self, position: int, number: float) -> float:
        """Return the nearest number that the column can store."""
        dtype = self._get_storage_dtype(position)
        if self.features[position].is_integral or dtype.kind in "iu":
            number = round(number)
        return float(dtype.type(number)) if dtype.kind == "f" else float(number)

    def _get_storage_dtype(self, position: int) -> Any:
        dtype = self._raw_columns[position].dtype
        return getattr(dtype, "numpy_dtype", dtype)

    def is_categorical_dtype(self, position: int) -> bool:
        return isinstance(self._raw_columns[position].dtype, pd.CategoricalDtype)

    def format_value(self, position: int, value: float) -> str:
        """Format one value of a point as rules print it."""
        feature = self.features[position]
        if not feature.is_number:
            return format_feature_value(feature, None if value == MISSING_CODE else self._values[position][int(value)])
        if self._get_storage_dtype(position) == np.float32:
            value = float(str(np.float32(value)))  # 0.1, and not 0.10000000149
        return format_feature_value(feature, None if math.isnan(value) else value)

    @cached_property
    def promotable_positions(self) -> tuple[int, ...]:
        """The columns whose promotion to float64 can change the precision in which a model computes other columns.

        scikit-learn scales a frame of int16 and float32 in float32, but in float64 once a missing value has promoted
        the int16 column. An int64 column of a frame selects float64 either way.
        """
        max_itemsize = 4 if isinstance(self._table, pd.DataFrame) else 8
        in_groups = {position for variable in self.groups for position in variable}
        return tuple(
            position
            for position, column in enumerate(self._raw_columns)
            if _is_numpy_integer(column.dtype) and column.dtype.itemsize <= max_itemsize and position not in in_groups
        )

    def needs_promotion(self, position: int, values: np.ndarray) -> np.ndarray:
        """Return, for each encoded value, whether the column's integer or boolean dtype cannot store it."""
        dtype = self._raw_columns[position].dtype
        if not _is_numpy_integer(dtype):
            return np.zeros(len(values), dtype=bool)
        if self.features[position].is_number:
            return np.isnan(values)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        is_storable = [not isinstance(value, Real) or low <= value <= high for value in self._values[position]]
        return ~np.array([*is_storable, False])[values.astype(np.intp)]  # the last is for MISSING_CODE

    def build_table(self, points: np.ndarray, promoted: Collection[int] = ()) -> Table:
        """Convert points of shape (n_points, n_features) to model input, in the original dtypes where possible.

        The integer or boolean columns at the positions in `promoted` become float64, as a missing value makes them.
        """
        numbers = {}
        other_columns = {}
        for position, feature in enumerate(self.features):
            values = points[:, position]
            is_promoted = position in promoted or self.needs_promotion(position, values).any()
            if not feature.is_number:
                column = self._decode_categories(position, values.astype(np.intp))
                other_columns[position] = column.astype(np.float64) if is_promoted else column
            elif is_promoted:
                other_columns[position] = pd.Series(values)  # as in pandas, a missing value promotes integers to floats
            else:
                numbers[feature.name] = values
        table = self._builder.build(np.zeros(len(points), dtype=np.intp), numbers)
        if not other_columns:
            return table
        frame = pd.DataFrame(table)
        for position, column in other_columns.items():
            frame.isetitem(position, column)
        return frame if isinstance(table, pd.DataFrame) else frame.to_numpy()

    def _decode_categories(self, position: int, codes: np.ndarray) -> pd.Series:
        """Decode `codes`, copying from real rows where possible to preserve the original spelling."""
        column = self._raw_columns[position]
        values = [*self._values[position], np.nan]  # the last is for MISSING_CODE
        rows = np.full(len(values), -1)
        rows[self.examples[:, position].astype(np.intp)] = np.arange(len(column))
        copied = column.iloc[rows[codes]].reset_index(drop=True)
        is_new = rows[codes] < 0
        if not is_new.any():
            return copied
        objects = copied.astype(object)
        objects[is_new] = np.array(values, dtype=object)[codes[is_new]]
        if isinstance(column.dtype, pd.CategoricalDtype):
            added = [value for value in objects.dropna().unique() if value not in column.cat.categories]
            return objects.astype(column.cat.add_categories(added).dtype)
        if self.needs_promotion(position, codes).any():
            return objects.astype(np.float64)
        return objects.astype(column.dtype)


def _is_numpy_integer(dtype: Any) -> bool:
    """Return whether `dtype` is an integer or boolean type of numpy, which has no missing value."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iub"


def _to_model_feature(feature: Feature, column: pd.Series) -> Feature:
    """Return `feature` as the model sees it, for which a numeric identifier is an ordinary number."""
    if feature.kind != "text" or column.dtype.kind not in "iuf":
        return feature
    kind: Any = "integer" if (column.dropna() % 1 == 0).all() else "numeric"
    return replace(feature, kind=kind, low=column.min(), high=column.max(), missing=column.isna().any())
