"""Encode a table as columns of doubles.

A number encodes as itself, or as NaN if it is missing. A category encodes as its index in `Feature.categories`, as
MISSING_CODE if it is missing, and as the category count if it is unseen.

A *spelling variant* of a category, such as "NONE" for "none", "7" for 7, or 2134 for "02134", is an error. SQL, PMML
and the user's model compare categories exactly, so mapping a variant to its category would disagree with them. The
Prolog export rejects variants too, and the file readers replace them beforehand.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import MAX_COLUMNS, Schema
from psyke_ext.rules.values import Value, find_duplicates, normalize_category

MISSING_CODE = -1
_INTEGER_PATTERN = re.compile(r"0*(\d+)(\.0+)?")
_FRACTION_PATTERN = re.compile(r"[+-]?\d*\.\d+", re.ASCII)

type Table = Any  # a DataFrame or a 2-D array
type Column = Any  # a Series or a 1-D array
type Columns = Mapping[str, np.ndarray]


def to_table(X: Any) -> Table:
    """Convert `X` to a DataFrame or a 2-D array, and check that it is non-empty and has unique column names."""
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        X = pd.DataFrame(list(X))
    elif is_polars(X):
        X = X.to_pandas()
    elif hasattr(X, "toarray"):
        raise DataError("sparse matrices are not supported; pass X.toarray()")
    elif not isinstance(X, pd.DataFrame):
        X = np.asarray(X) if hasattr(X, "__array__") else _convert_rows_to_array(X)
    if X.ndim and X.size == 0:
        if len(X) == 0:
            raise DataError("the table is empty: it has no rows")
        # Here and below, the message ends with scikit-learn's text, which its estimator checks match.
        raise DataError(
            f"the table is empty: it has no columns; 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    if X.ndim != 2:
        raise DataError(
            f"expected a table of rows and columns, but got {X.ndim} dimension(s). "
            "Reshape your data, so that one row is [[1, 2]] and one column is [[1], [2]]."
        )
    if X.shape[1] > MAX_COLUMNS:
        raise DataError(f"the table must have at most {MAX_COLUMNS:,} columns; got {X.shape[1]:,}")
    if isinstance(X, pd.DataFrame) and (duplicates := find_duplicates(get_column_names(X))):
        raise DataError(f"the column name {duplicates[0]!r} occurs more than once")
    return X


def is_polars(X: Any) -> bool:
    return type(X).__module__.startswith("polars.") and hasattr(X, "columns")


def _convert_rows_to_array(rows: Any) -> np.ndarray:
    cells = np.array(rows, dtype=object)  # numpy would otherwise convert the numbers of a mixed row to strings
    all_numbers = cells.ndim == 2 and all(isinstance(cell, int | float | np.number) for cell in cells.flat)
    return np.array(rows) if all_numbers else cells


def get_column_names(table: Table) -> list[str]:
    if isinstance(table, pd.DataFrame):
        return [str(name) for name in table.columns.tolist()]
    return [f"x{index}" for index in range(table.shape[1])]


def get_column(table: Table, index: int) -> Column:
    return table[table.columns[index]] if isinstance(table, pd.DataFrame) else table[:, index]


def take_rows(table: Table, rows: np.ndarray | slice) -> Table:
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def locate_columns(schema: Schema, table: Table) -> Mapping[str, int]:
    """Return each feature's column index. A DataFrame is matched by name, and an array by position."""
    if not isinstance(table, pd.DataFrame):
        if table.shape[1] != len(schema.features):
            raise DataError(f"expected {len(schema.features)} columns, but the array has {table.shape[1]}")
        return schema.positions
    positions = {name: position for position, name in enumerate(get_column_names(table))}
    absent = [name for name in schema.usable if name not in positions]
    if absent:
        raise DataError(f"the table has no column named {', '.join(map(repr, absent))}")
    return positions


def read_numeric_columns(schema: Schema, table: Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the named columns, without copying those that are already numeric. `to_float64` converts them."""
    positions = locate_columns(schema, table)
    return {name: read_numeric_column(schema[name], get_column(table, positions[name])) for name in names}


def read_numeric_column(feature: Feature, column: Column) -> np.ndarray:
    """Return one column as numbers or codes, of shape (n_rows,) and of any numeric dtype."""
    if feature.time_scale:
        return feature.time_scale.encode_column(feature.name, column)
    return _encode_numbers(feature.name, column) if feature.is_number else _encode_categories(feature, column)


def to_float64(name: str, values: np.ndarray) -> np.ndarray:
    """Convert a numeric column to contiguous doubles. Raise DataError if any is infinite."""
    doubles = np.ascontiguousarray(values, dtype=np.float64)
    if np.isinf(doubles).any():
        raise DataError(f"column {name!r} holds an infinite value; replace it with a number or a missing value")
    return doubles


def encode_columns(schema: Schema, table: Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the named columns as doubles, each of shape (n_rows,)."""
    return {name: to_float64(name, values) for name, values in read_numeric_columns(schema, table, names).items()}


def add_spelling_variants(schema: Schema, table: Table) -> Schema:
    """Extend a schema that was inferred from some rows of `table` with the spelling variants in its other rows.

    A table that has both "Oslo" and "oslo" then has two categories however it is split, and all its rows encode.
    """
    positions = locate_columns(schema, table)
    features = list(schema.features)
    for feature_index, feature in enumerate(features):
        if feature.kind != "categorical" or feature.ignored or feature.ordered:
            continue
        distinct_values = map(
            normalize_category, pd.Series(get_column(table, positions[feature.name])).dropna().unique()
        )
        index = SpellingIndex(feature)
        variants = [value for value in distinct_values if value not in feature.codes and index.find_categories(value)]
        if variants:
            features[feature_index] = replace(feature, categories=(*feature.categories, *variants))
    return replace(schema, features=tuple(features))


def _encode_numbers(name: str, column: Column) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return column if isinstance(column, np.ndarray) else column.values
    if column.dtype.kind in "mMc":
        raise DataError(f"column {name!r} must hold numbers, but its type is {column.dtype}")
    series = pd.Series(column)
    try:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        cells = series.astype(object)
        invalid_rows = np.flatnonzero(pd.to_numeric(cells, errors="coerce").isna() & cells.notna())
        if not len(invalid_rows):
            return cells.where(cells.notna(), np.nan).to_numpy(dtype=np.float64)
        raise DataError(
            f"column {name!r} must hold numbers, but row {invalid_rows[0] + 1} holds {cells.iloc[invalid_rows[0]]!r}"
        ) from error


def _encode_categories(feature: Feature, column: Column) -> np.ndarray:
    try:
        value_indices, distinct_values = pd.factorize(column)
    except TypeError as error:
        raise DataError(f"column {feature.name!r} must hold categories, but: {error}") from error
    values = [normalize_category(value) for value in distinct_values]
    unseen = [value for value in values if value not in feature.codes]
    if unseen and feature.kind == "boolean":
        raise DataError(f"column {feature.name!r} must hold True or False, but holds {unseen[0]!r}")
    if unseen:
        reject_spelling_variants(feature, unseen)
    unseen_code = len(feature.categories)
    codes = [feature.codes.get(value, unseen_code) for value in values]
    return np.array([*codes, MISSING_CODE], dtype=np.float64)[value_indices]  # a missing value has index -1


def normalize_text(text: str) -> str:
    """Remove the differences in letter case, whitespace, underscores and Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded.replace("_", " ").split())


class SpellingIndex:
    """Look up the categories of `feature` of which a value is a spelling variant."""

    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._categories_by_key: dict[str, list[Value]] = {}
        for category in feature.categories:
            self._categories_by_key.setdefault(_compute_spelling_key(category), []).append(category)

    def find_categories(self, value: Value) -> list[Value]:
        """Return the categories that equal `value` up to `normalize_text`, leading zeros and type."""
        key = _compute_spelling_key(value)
        if _FRACTION_PATTERN.fullmatch(key) and float(key) in self._feature.codes:
            return [self._feature.categories[self._feature.codes[float(key)]]]
        return self._categories_by_key.get(key, [])


def reject_spelling_variants(feature: Feature, unseen_values: Iterable[Value]) -> None:
    """Raise DataError if one of `unseen_values` is a spelling variant of a category that rules may test."""
    if feature.ignored:
        return
    index = SpellingIndex(feature)
    for value in unseen_values:
        if categories := index.find_categories(value):
            raise DataError(
                f"column {feature.name!r} holds {value!r}, which differs from a known category only in letter case, "
                f"spacing, leading zeros or type; did you mean {' or '.join(map(repr, categories))}? "
                "Correct the value, or add it to the feature's categories"
            )


def _compute_spelling_key(value: Value) -> str:
    text = normalize_text(str(value))
    integer = _INTEGER_PATTERN.fullmatch(text)
    return integer[1] if integer else text
