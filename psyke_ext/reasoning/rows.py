"""Conversion of one row between the user's container and a mapping of scalar values.

A `Row` maps each feature name to a float, a category, or None for a missing value. A time is its numeric count. An
internal *prediction* is a class, a number, `DEFERRED`, or None if no rule fires. Users get None for the last two.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.encoding import (
    MISSING_CODE,
    Table,
    encode_columns,
    get_column,
    get_column_names,
    locate_columns,
    to_table,
)
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value, format_name, normalize_category
from psyke_ext.type_aliases import RowLike

type Row = dict[str, Any]
DEFERRED = Defer()
DEFERRAL_TEXT = "a deferral to the model"


def to_single_row_table(row: RowLike) -> Table:
    """Convert a dict, a Series, a sequence of values or a one-row table to a table."""
    if isinstance(row, Mapping | pd.Series):
        cells = list(dict(row).values())
        return to_table(pd.DataFrame([cells], columns=list(row.keys())))
    if isinstance(row, np.ndarray):
        row = np.atleast_2d(row)
    elif isinstance(row, list | tuple) and not any(isinstance(cell, Mapping | list | tuple) for cell in row):
        row = [row]
    table = to_table(row)
    if len(table) != 1:
        raise DataError(f"expected one row; got {len(table):,}")
    return table


def extract_row_values(schema: Schema, table: Table, names: Iterable[str]) -> dict[str, Value | None]:
    """Return the values of `names` in a one-row table. A frame may omit the other columns."""
    names = list(names)
    if isinstance(table, pd.DataFrame):
        schema = Schema(tuple(schema[name] for name in names))
    values: dict[str, Value | None] = {}
    for name, (code,) in encode_columns(schema, table, names).items():
        feature = schema[name]
        if feature.is_number:
            values[name] = None if math.isnan(code) else float(code)
        elif code == MISSING_CODE:
            values[name] = None
        elif code < len(feature.categories):
            values[name] = feature.categories[int(code)]
        else:
            (unseen,) = get_column(table, locate_columns(schema, table)[name])
            values[name] = normalize_category(unseen)
    return values


def apply_rules(rules: Sequence[Rule], values: RowValues) -> tuple[int | None, Any]:
    """Return the index of the first matching rule and its prediction, or (None, None)."""
    for index, rule in enumerate(rules):
        if all(premise.holds_for(values) for premise in rule.conditions):
            return index, evaluate_output(rule.output, values)
    return None, None


def evaluate_output(output: Output, values: RowValues) -> Any:
    """Return the class or number that `output` gives for `values`, or `DEFERRED`."""
    return DEFERRED if output.defers else output.value_for(values)


def to_public_prediction(prediction: Any) -> Any:
    """Map `DEFERRED` to None, as `Theory.predict` does."""
    return None if prediction is DEFERRED else prediction


def format_feature_value(feature: Feature, value: Any) -> str:
    """Format `value` as rules print it."""
    if value is None:
        return "missing"
    if feature.time_scale:
        return feature.time_scale.text(value)
    return format_number(value) if feature.is_number else repr(value)


def format_changes(schema: Schema, names: Iterable[str], before: RowValues, after: RowValues) -> str:
    """Return a text such as `age from 22 to 26 and job from 'none' to 'clerk'`."""
    steps = []
    for name in names:
        old = format_feature_value(schema[name], before[name])
        new = format_feature_value(schema[name], after[name])
        steps.append(f"{format_name(name)} from {old} to {new}")
    return " and ".join(steps)


def format_outcome(schema: Schema, prediction: Any) -> str:
    """Return a text such as `loan = 'grant'`. Ten significant digits hide an equation's rounding error."""
    if prediction is DEFERRED:
        return DEFERRAL_TEXT
    text = f"{prediction:.10g}" if schema.classes is None else repr(prediction)
    return f"{schema.output_text} = {text}"


def to_native_value(feature: Feature, value: Any) -> Any:
    """Convert a `Row` value to the type that a table stores."""
    if value is None:
        return None
    if feature.time_scale:
        return feature.time_scale.decode_value(value)
    if feature.is_integral and float(value).is_integer():
        return int(value)
    return value


def apply_changes(table: Table, schema: Schema, changes: Mapping[str, Any]) -> Table:
    """Return a copy of a one-row table with `changes`, keeping each dtype that stores the new value exactly."""
    if not isinstance(table, pd.DataFrame):
        return _apply_array_changes(table, schema, changes)
    changed = table.copy()
    for position, name in enumerate(get_column_names(table)):
        if name in changes:
            column = pd.Series([changes[name]], table.index)
            changed.isetitem(position, _cast_like(table.iloc[:, position], column))
    return changed


def _apply_array_changes(table: np.ndarray, schema: Schema, changes: Mapping[str, Any]) -> np.ndarray:
    # numpy's own conversion to objects would turn times in nanoseconds into integers.
    cells = pd.DataFrame(table).to_numpy(object, copy=True) if table.dtype.kind in "mM" else table.astype(object)
    for name, value in changes.items():
        cells[0, schema.positions[name]] = value
    is_numeric = table.dtype.kind in "fiub"
    return np.array(cells.tolist()) if is_numeric else cells


def _cast_like(old: pd.Series, new: pd.Series) -> pd.Series:
    """Convert `new` to the time zone of `old` and, if that is lossless, to its dtype."""
    time_zone = getattr(old.iloc[0], "tzinfo", None)
    if new.dtype.kind == "M" and (time_zone or isinstance(old.dtype, pd.DatetimeTZDtype)):
        new = new.dt.tz_localize("UTC").dt.tz_convert(time_zone or "UTC")
    return new.astype(old.dtype) if _is_lossless_cast(new, old.dtype) else new


def _is_lossless_cast(cell: pd.Series, dtype: Any) -> bool:
    (value,) = cell.tolist()
    if isinstance(dtype, pd.CategoricalDtype):
        return value in dtype.categories
    if dtype.kind in "iu":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        return isinstance(value, int) and limits.min <= value <= limits.max
    is_integer_as_float = cell.dtype.kind == "i" and dtype.kind == "f"
    if dtype.kind != cell.dtype.kind and not is_integer_as_float:
        return False
    return cell.astype(dtype).tolist() == [value]
