"""Decoding generated values into rows that the predictor accepts: the inverse of `rules.encoding`.

A new row is a copy of a real *source row* with new values in some columns. Columns that rules cannot use, such as
identifiers, therefore keep values that the predictor has seen.

A discrete numeric column is queried only at its observed values, its *levels*. Such a column often holds codes, such
as 1, 2, 3 and 10 for four contract types. A model that one-hot encodes it raises on 7, and other models' predictions
there are meaningless.
"""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.rules.encoding import Columns, Table, get_column
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.times import TimeScale

type Levels = dict[str, np.ndarray]  # the sorted values of each discrete numeric feature
type ColumnArray = Any  # a numpy array or a pandas extension array

_MAX_FLOAT_LEVELS = 10
_MAX_INTEGER_LEVELS = 32  # such as the days of a month
_MAX_CODES = 200
_MIN_ROWS_PER_CODE = 5
_PRECHECK_ROWS = 1000  # enough to reject most continuous columns early


def find_levels(schema: Schema, columns: Columns) -> Levels:
    """Return the observed values of each discrete numeric column whose range contains unobserved values."""
    levels = {}
    for name, column in columns.items():
        feature = schema[name]
        if not feature.is_number or feature.is_time or len(pd.unique(column[:_PRECHECK_ROWS])) > _MAX_CODES + 1:
            continue
        non_missing = column[~np.isnan(column)]
        values = np.sort(pd.unique(non_missing))
        # A range that differs from the observed one was declared by the user, and must be explored.
        has_observed_range = len(values) > 1 and (feature.low, feature.high) == (values[0], values[-1])
        if has_observed_range and _is_discrete(feature, values, len(non_missing)):
            levels[name] = values
    return levels


def _is_discrete(feature: Feature, values: np.ndarray, n_rows: int) -> bool:
    has_repeats = n_rows >= _MIN_ROWS_PER_CODE * len(values)
    if not feature.is_integral:
        return len(values) <= _MAX_FLOAT_LEVELS and has_repeats
    n_possible = values[-1] - values[0] + 1
    if len(values) == n_possible:  # rounding is enough
        return False
    if len(values) <= _MAX_INTEGER_LEVELS:
        return len(values) <= max(_MAX_FLOAT_LEVELS, n_rows / 2)
    is_sparse = len(values) < n_possible / 2  # as postcodes are, and ages are not
    return len(values) <= _MAX_CODES and has_repeats and is_sparse


def snap_to_levels(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Round each value to the nearest of the sorted `levels`. NaN is preserved."""
    midpoints = levels[:-1] / 2 + levels[1:] / 2
    return np.where(np.isnan(values), np.nan, levels[np.searchsorted(midpoints, values)])


class RowBuilder:
    """A builder of tables with the container type, columns and dtypes of the input table.

    Parameters
    ----------
    table : DataFrame or array of shape (n_real, n_features)
    schema : Schema
    columns : mapping of str to array of shape (n_real,)
        The encoded form of `table`.
    levels : dict, optional
        For some numeric features, the only valid values. Other values are rounded to the nearest of them.
    """

    levels: Levels | None = None

    def __init__(self, table: Table, schema: Schema, columns: Columns, levels: Levels | None = None) -> None:
        self.table = table
        self.schema = schema
        self.columns = columns
        self.levels = levels
        self.arrays = [_to_array(get_column(table, column_index)) for column_index in range(table.shape[1])]
        self._examples: dict[str, np.ndarray] = {}

    def build(
        self, source_row_indices: np.ndarray, changes: Columns, source_rows_by_column: Columns | None = None
    ) -> Table:
        """Return copies of real rows with some columns changed.

        Parameters
        ----------
        source_row_indices : array of shape (n_new,)
            Indices into `table`.
        changes : mapping of str to array of shape (n_new,)
            New encoded values.
        source_rows_by_column : mapping of str to array of shape (n_new,), optional
            Alternative source rows for some of the unchanged columns.
        """
        source_rows_by_column = source_rows_by_column or {}
        arrays = []
        for name, original in zip(self.schema.names, self.arrays, strict=True):
            if name in changes:
                arrays.append(self._decode_column(name, changes[name], original))
            else:
                arrays.append(original[source_rows_by_column.get(name, source_row_indices)])
        return self._assemble_table(arrays)

    def edit_rows(self, source_row_indices: np.ndarray, new_values: Columns) -> Table:
        """Build rows as `build` does, but leave a cell untouched if it already encodes to its new value.

        This preserves values that the encoding does not distinguish, such as two unseen categories.
        """
        arrays = []
        for name, original in zip(self.schema.names, self.arrays, strict=True):
            cells = original[source_row_indices]
            if name in new_values:
                old = self.columns[name][source_row_indices]
                new = new_values[name]
                differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
                if differs.any():
                    cells[differs] = self._decode_column(name, new[differs], original)
            arrays.append(cells)
        return self._assemble_table(arrays)

    def _assemble_table(self, arrays: list[ColumnArray]) -> Table:
        if not isinstance(self.table, pd.DataFrame):
            return np.column_stack(arrays).astype(self.table.dtype, copy=False)
        # By default, pandas would infer a narrower dtype for an object column.
        columns_by_index = [pd.Series(array, dtype=object) if array.dtype == object else array for array in arrays]
        frame = pd.DataFrame(dict(enumerate(columns_by_index)), copy=False)
        frame.columns = self.table.columns
        return frame

    def _decode_column(self, name: str, values: np.ndarray, original: ColumnArray) -> ColumnArray:
        feature = self.schema[name]
        if not feature.is_number:
            return original[self._get_example_rows(name)[values.astype(np.intp)]]
        if isinstance(original.dtype, pd.CategoricalDtype):  # declared a number, but only its categories are valid
            return self._snap_to_categories(name, values, original)
        if feature.time_scale:
            return _cast_times(original, values, feature.time_scale)
        if self.levels and name in self.levels:
            values = snap_to_levels(values, self.levels[name])
        return _cast_numbers(original, values)

    def _get_example_rows(self, name: str) -> np.ndarray:
        """Return the index of a row with each code. Copying its cell preserves the original type and spelling."""
        if name not in self._examples:
            rows = np.zeros(len(self.schema[name].categories) + 2, dtype=np.intp)  # the last is for MISSING_CODE
            rows[self.columns[name].astype(np.intp)] = np.arange(len(self.table))
            self._examples[name] = rows
        return self._examples[name]

    def _snap_to_categories(self, name: str, values: np.ndarray, original: ColumnArray) -> ColumnArray:
        scale = self.schema[name].time_scale
        levels = scale.encode_column(name, original.categories) if scale else original.categories.to_numpy(np.float64)
        order = np.argsort(levels)
        level_indices = np.searchsorted(levels[order], snap_to_levels(values, levels[order]))
        codes = np.append(order, -1)[level_indices]  # NaN sorts after every level
        return pd.Categorical.from_codes(codes, dtype=original.dtype)


def concatenate_tables(first: Table, second: Table) -> Table:
    """Concatenate the rows of two tables with the same columns."""
    if not isinstance(first, pd.DataFrame):
        return np.vstack([first, second])
    # `first` may have more categories, in which case pandas would fall back to the object dtype.
    categorical_dtypes = {name: dtype for name, dtype in first.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)}
    return pd.concat([first, second.astype(categorical_dtypes) if categorical_dtypes else second], ignore_index=True)


def _to_array(column: Any) -> ColumnArray:
    return np.asarray(column) if isinstance(column.dtype, np.dtype) else column.array


def _cast_numbers(original: ColumnArray, values: np.ndarray) -> ColumnArray:
    numpy_dtype = getattr(original.dtype, "numpy_dtype", original.dtype)
    if numpy_dtype.kind in "iu":
        limits = np.iinfo(numpy_dtype)
        max_value = np.floor(np.nextafter(limits.max + 1.0, 0))  # as a double, the largest int64 would round up
        values = np.clip(np.rint(values), limits.min, max_value)
    if isinstance(original, np.ndarray):
        return values.astype(original.dtype)
    return pd.array(values, dtype=original.dtype)


def _cast_times(original: ColumnArray, counts: np.ndarray, scale: TimeScale) -> ColumnArray:
    """Convert `counts` of time units to the type of `original`: a temporal dtype, Python objects or strings."""
    times = scale.decode_column(counts)
    if isinstance(original, np.ndarray) and original.dtype.kind in "mM":
        return times.to_numpy().astype(original.dtype)
    example: Any = next((cell for cell in original if not pd.isna(cell)), None)
    if getattr(example, "tzinfo", None) and times.dtype.kind == "M":
        times = times.dt.tz_localize("UTC").dt.tz_convert(example.tzinfo)
    if original.dtype.kind == "m":  # Arrow raises on precision finer than its unit
        times = times.dt.floor(original.dtype.pyarrow_dtype.unit)
    if isinstance(example, str):
        cells = times.astype(str)
    elif type(example) is datetime.date:
        cells = times.dt.date
    elif original.dtype.kind in "mM":
        return times.astype(original.dtype).array
    else:
        cells = times
    cells = cells.astype(object).where(times.notna(), None)
    return cells.to_numpy() if isinstance(original, np.ndarray) else pd.array(cells, dtype=original.dtype)
