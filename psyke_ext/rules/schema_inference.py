"""Infer a schema from a table: the kind of each column, its range or categories, and the one-hot groups."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.rules.encoding import (
    Column,
    Table,
    get_column,
    get_column_names,
    read_numeric_column,
    reject_spelling_variants,
    to_float64,
    to_table,
)
from psyke_ext.rules.features import MAX_CATEGORIES, Feature, OneHotGroup
from psyke_ext.rules.one_hot import find_one_hot_groups
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.times import DURATION_UNITS, to_utc
from psyke_ext.rules.values import Value, normalize_category, sort_values
from psyke_ext.type_aliases import ColumnLike, TableLike

_MIN_IDENTIFIER_VALUES = 10  # below this, all-distinct values prove nothing
_PRECHECK_ROW_COUNT = 100  # this many rows show for most columns that they are not integral
_MIN_DURATION_UNITS = 3  # the longest duration of a column spans at least this many of its unit
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|index|idx|row|no|nr|number)\W*$|^unnamed: \d+$)|[a-z]I[dD]$"
)

# Results of pandas.api.types.infer_dtype.
_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DATE_TYPES = {"datetime", "datetime64", "date"}
_DURATION_TYPES = {"timedelta", "timedelta64"}
_TYPE_BY_DTYPE_KIND = {"f": "floating", "i": "integer", "u": "integer", "M": "datetime64", "m": "timedelta64"}


class _UnusableColumnError(Exception):
    """Raised when rules cannot test a column. The message gives the reason."""


def infer(
    X: TableLike,
    target: str = "output",
    *,
    categorical: Iterable[str] = (),
    ignore: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Schema:
    """Implement `Schema.infer`, which documents the parameters."""
    return complete_schema(X, Schema(target=target), categorical, ignore, ranges)


def complete_schema(
    X: TableLike,
    partial_schema: Schema,
    categorical: Iterable[str] = (),
    ignore: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    warn: bool = True,
) -> Schema:
    """Complete `partial_schema` from `X`. With `warn`, issue a warning for each column that rules cannot use."""
    table = to_table(X)
    names = get_column_names(table)
    if isinstance(table, np.ndarray) and len(partial_schema.features) == len(names):
        names = list(partial_schema.names)
    categorical = _normalize_names(categorical)
    ignore = _normalize_names(ignore)
    ranges = {str(name): bounds for name, bounds in (ranges or {}).items()}
    name_set = set(names)
    absent = [name for name in (*partial_schema.names, *categorical, *ignore, *ranges) if name not in name_set]
    if absent:
        raise DataError(f"the table has no column named {', '.join(map(repr, absent))}")

    features = []
    for index, name in enumerate(names):
        column = get_column(table, index)
        if name in partial_schema.positions:
            feature = partial_schema[name]
        elif name in categorical:
            feature = Feature(name, "categorical", ordered=_has_order(column))
        else:
            feature = _infer_feature_or_text(name, column, should_warn=warn and name not in ignore)
        if name in ranges:
            feature = replace(feature, low=ranges[name][0], high=ranges[name][1])
        if name in ignore:
            feature = replace(feature, ignored=True)
        features.append(_complete_feature(feature, column))
    schema = replace(partial_schema, features=tuple(features))
    schema.check_one_hot_groups()
    detected_groups = _detect_one_hot_groups(schema, partial_schema, table)
    return replace(schema, one_hot_groups=(*partial_schema.one_hot_groups, *detected_groups))


def apply_target_name(y: ColumnLike | None, schema: Schema) -> Schema:
    """Return `schema` with the name of `y` as its target, unless it has a target name."""
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return schema if not name or schema.target != Schema.target else replace(schema, target=name)


def _normalize_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _infer_feature_or_text(name: str, column: Column, should_warn: bool) -> Feature:
    try:
        return _infer_feature(name, column)
    except _UnusableColumnError as reason:
        if should_warn:
            warn_caller(f"column {name!r} {reason}, so the rules leave it out")
        return Feature(name, "text")


def _infer_feature(name: str, column: Column) -> Feature:
    """Return a feature of the column's inferred kind, without a range or categories."""
    value_type = _infer_value_type(column)
    if value_type == "boolean":
        return Feature(name, "boolean")
    if value_type in _NUMBER_TYPES:
        return _infer_numeric_feature(name, column)
    cells = pd.Series(column)
    if value_type in _DATE_TYPES:
        instants = pd.Series(to_utc(cells)).dropna()
        return Feature(name, "date" if (instants == instants.dt.normalize()).all() else "datetime")
    if value_type in _DURATION_TYPES:
        return Feature(name, "duration", unit=_select_duration_unit(name, cells))
    if value_type == "time":
        return Feature(name, "time")
    if value_type == "period":
        return Feature(name, "period", unit=cells.dropna().iloc[0].freqstr)
    return _infer_categorical_feature(name, cells)


def _infer_value_type(column: Column) -> str:
    """Return the column's type as `infer_dtype` names it, from the dtype if possible and else from the cells."""
    if column.dtype.kind in _TYPE_BY_DTYPE_KIND:
        return _TYPE_BY_DTYPE_KIND[column.dtype.kind]
    if isinstance(column.dtype, pd.ArrowDtype | pd.PeriodDtype):
        column = column.dropna().astype(object)
    return pd.api.types.infer_dtype(column, skipna=True)


def _infer_numeric_feature(name: str, column: Column) -> Feature:
    values = read_numeric_column(Feature(name), column)
    if not _is_integral(values[:_PRECHECK_ROW_COUNT]) or not _is_integral(values):
        return Feature(name, "numeric")
    if _IDENTIFIER_NAME_PATTERN.search(name) and _MIN_IDENTIFIER_VALUES <= len(values) == len(pd.unique(values)):
        raise _UnusableColumnError("looks like an identifier")
    return Feature(name, "integer")


def _is_integral(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()


def _select_duration_unit(name: str, cells: pd.Series) -> str:
    """Return the largest unit in which the durations are not all small fractions: 90 minutes, but 5 hours."""
    seconds = read_numeric_column(Feature(name, "duration", unit="seconds"), cells)
    max_seconds = np.nanmax(np.abs(seconds), initial=0)
    for unit in DURATION_UNITS:
        if max_seconds >= _MIN_DURATION_UNITS * pd.Timedelta(f"1 {unit}").total_seconds():
            return unit
    return DURATION_UNITS[-1]


def _infer_categorical_feature(name: str, cells: pd.Series) -> Feature:
    try:
        counts = cells.value_counts()
    except TypeError, NotImplementedError:
        raise _UnusableColumnError("holds lists or other objects") from None
    n_distinct = int((counts > 0).sum())
    mostly_distinct = n_distinct >= _MIN_IDENTIFIER_VALUES and n_distinct > counts.sum() / 2
    if n_distinct > MAX_CATEGORIES or mostly_distinct:
        raise _UnusableColumnError(f"looks like an identifier or free text ({n_distinct:,} distinct values)")
    return Feature(name, "categorical", ordered=_has_order(cells))


def _has_order(column: Column) -> bool:
    dtype = column.dtype
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered) and len(dtype.categories) <= MAX_CATEGORIES


def _complete_feature(feature: Feature, column: Column) -> Feature:
    """Return `feature` with its range or categories, and its `missing` flag, set from `column`."""
    if feature.kind == "text":
        return feature
    if feature.is_number:
        return _complete_range(feature, to_float64(feature.name, read_numeric_column(feature, column)))
    cells = pd.Series(column)
    if feature.ordered and not feature.categories:
        feature = replace(feature, categories=_read_category_order(feature.name, cells))
    seen_categories = dict.fromkeys(_list_categories(cells)) if feature.kind == "categorical" else {}
    new_categories = [value for value in seen_categories if value not in feature.codes]
    reject_spelling_variants(feature, new_categories)
    if feature.ordered and new_categories:
        message = f"column {feature.name!r} holds {new_categories[0]!r}, which is not in its category order"
        warn_caller(f"{message}, so they are taken as unordered")
        feature = replace(feature, ordered=False)
    return replace(feature, categories=(*feature.categories, *new_categories), missing=cells.isna().any())


def _read_category_order(name: str, cells: pd.Series) -> tuple[Value, ...]:
    """Return an ordered column's categories, including unused ones, so that comparisons apply to them."""
    if _has_order(cells):
        return tuple(cells.cat.categories)
    categories = _list_categories(cells)
    if any(isinstance(category, str) for category in categories):
        raise DataError(f"feature {name!r} is ordered, but its column has no order; list its categories, lowest first")
    return tuple(sort_values(categories))


def _complete_range(feature: Feature, values: np.ndarray) -> Feature:
    """Fill in the range. A declared bound is kept, and an observed one is moved if the two would cross."""
    is_missing = np.isnan(values)
    low, high = (0.0, 0.0) if is_missing.all() else (np.fmin.reduce(values), np.fmax.reduce(values))
    if feature.low is not None:
        low = feature.low
    high = max(low, high) if feature.high is None else feature.high
    return replace(feature, low=min(low, high), high=high, missing=bool(is_missing.any()))


def _list_categories(cells: pd.Series) -> list[Value]:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return [normalize_category(value) for value in cells.cat.remove_unused_categories().cat.categories]
    return sort_values(normalize_category(value) for value in cells.dropna().unique())


def _detect_one_hot_groups(schema: Schema, partial_schema: Schema, table: Table) -> list[OneHotGroup]:
    """Detect one-hot groups among the usable indicator columns that are in no group of `partial_schema`."""
    grouped = {name for group in partial_schema.one_hot_groups for name in group.features}
    indicators = {}
    for index, feature in enumerate(schema.features):
        if feature.is_indicator and not (feature.ignored or feature.missing or feature.name in grouped):
            indicators[feature.name] = read_numeric_column(feature, get_column(table, index)) == 1
    return find_one_hot_groups(indicators)
