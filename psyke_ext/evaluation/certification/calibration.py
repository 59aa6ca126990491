"""Selection of the calibration rows, which must be independent and unseen by the predictor and the rules."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sampling_units import Groups, SamplingUnits, encode_groups
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.rules.encoding import Table, encode_columns, get_column_names, take_rows, to_table
from psyke_ext.rules.rule import sum_by_group
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import OPEN_UNIT_INTERVAL

DEFAULT_CALIBRATION_FRACTION = 1 / 3

# With a calibration table, a pair holds the groups of X and those of the table.
type CalibrationGroups = Groups | tuple[Groups, Groups]


@dataclass(frozen=True)
class CalibrationRows:
    """The rows on which rules are tested.

    Attributes
    ----------
    table : DataFrame or array of shape (n_rows, n_features)
    independent_rows : array of shape (n_independent_rows,)
        The index of one random row of each sampling unit that has no row among the search rows.
    groups : SamplingUnits or None
        The units of the rows, if the user has declared groups.
    has_dependent_rows : bool
        Whether any unit has several rows, here or among the search rows.
    """

    table: Table
    independent_rows: np.ndarray
    groups: SamplingUnits | None
    has_dependent_rows: bool


def is_fraction(calibration: Any) -> bool:
    """Return whether the `calibration` argument is a number, as opposed to a table."""
    return isinstance(calibration, Real)


def hold_out_rows(
    data: Dataset, fraction: float, groups: Groups, rng: np.random.Generator
) -> tuple[Dataset, CalibrationRows]:
    """Split `data` into search rows and calibration rows. The binomial test needs an unstratified split."""
    OPEN_UNIT_INTERVAL.validate("calibration", fraction)
    if data.weights is not None:
        raise ParameterError("sample_weight needs calibration rows as a table; weighted rows cannot be held out")
    units = SamplingUnits.from_columns(data.schema, data.columns, len(data), groups)
    search_rows, calibration_rows = units.split(fraction, rng)
    if not len(calibration_rows):
        raise DataError(
            f"holding out {fraction:.0%} of X leaves no calibration row: X has {len(units):,} sample(s), "
            "counting the copies of a row and the rows of a group once"
        )
    calibration_units = units.take(calibration_rows)
    calibration = CalibrationRows(
        table=take_rows(data.table, calibration_rows),
        independent_rows=calibration_units.sample_representatives(rng),
        groups=calibration_units if _has_declared_groups(groups) else None,
        has_dependent_rows=not units.has_only_singletons,
    )
    return data.take_with_schema(search_rows), calibration


def select_new_rows(
    schema: Schema, X: Table, calibration: Any, groups: CalibrationGroups, rng: np.random.Generator
) -> CalibrationRows:
    """Take the user's calibration table. A row that is a copy of a row of `X`, or in its group, is not new."""
    table = _align_columns(calibration, X)
    search_columns = encode_columns(schema, X, schema.usable)
    new_columns = encode_columns(schema, table, schema.usable)
    columns = {name: np.concatenate([values, new_columns[name]]) for name, values in search_columns.items()}
    is_calibration = np.arange(len(X) + len(table)) >= len(X)
    all_groups = _concatenate_groups(groups, len(X), len(table))
    units = SamplingUnits.from_columns(schema, columns, len(is_calibration), all_groups, is_calibration)

    is_new = ~np.isin(units.labels[is_calibration], units.labels[~is_calibration])
    is_same_table = bool(columns) and all(
        np.array_equal(values, new_columns[name], equal_nan=True) for name, values in search_columns.items()
    )
    if is_same_table or not is_new.any():
        raise DataError(
            f"calibration must hold rows that neither trained the model nor chose the rules; all {len(table):,} are "
            f"copies of rows of X{' or in their groups' if _has_declared_groups(groups) else ''}"
        )
    calibration_units = units.take(is_calibration)
    representatives = calibration_units.sample_representatives(rng)
    return CalibrationRows(
        table=table,
        independent_rows=representatives[is_new[representatives]],
        groups=calibration_units if _has_declared_groups(groups) else None,
        has_dependent_rows=not units.has_only_singletons,
    )


def _has_declared_groups(groups: CalibrationGroups) -> bool:
    return groups is not None and groups is not False


def _concatenate_groups(groups: Any, n_search_rows: int, n_calibration_rows: int) -> Groups:
    """Return the group labels of the rows of `X`, followed by those of the calibration table."""
    if not _has_declared_groups(groups):
        return groups
    if not isinstance(groups, tuple) or len(groups) != 2:
        if np.size(groups) == n_search_rows:
            raise ParameterError(
                "with a calibration table, groups must be a pair: the labels of X, or None if X shares no group with "
                f"the table, and the labels of the table; got {n_search_rows:,} labels, as many as X has rows"
            )
        groups = (None, groups)
    search_groups, calibration_groups = groups
    calibration_codes = encode_groups(calibration_groups, n_calibration_rows)
    if search_groups is None:
        return np.concatenate([-1 - np.arange(n_search_rows), calibration_codes])
    encode_groups(search_groups, n_search_rows)
    return np.concatenate([np.asarray(labels, dtype=object).ravel() for labels in groups])


def _align_columns(calibration: Any, table: Table) -> Table:
    """Return the calibration rows with the columns of `table`, in its order, as the predictor expects."""
    try:
        rows = to_table(calibration)
    except ValueError as error:
        raise DataError(f"calibration must be one table of rows like X, without their labels: {error}") from error
    if isinstance(rows, pd.DataFrame) and isinstance(table, pd.DataFrame):
        absent = [name for name in get_column_names(table) if name not in get_column_names(rows)]
        if absent:
            raise DataError(f"the calibration rows have no column named {', '.join(map(repr, absent))}")
        reordered = rows.set_axis(get_column_names(rows), axis=1)[get_column_names(table)]
        return reordered.set_axis(table.columns, axis=1)
    if rows.shape[1] != table.shape[1]:
        raise DataError(f"X has {table.shape[1]} columns, but the calibration rows have {rows.shape[1]}")
    if isinstance(table, pd.DataFrame):
        return pd.DataFrame(rows, columns=table.columns).infer_objects()
    return np.asarray(rows)


def reject_training_rows(theory: Theory, table: Table) -> None:
    """Raise an error if a theory was extracted from `table`, as detected from the supports of its rules."""
    supports = [rule.support for rule in theory.rules]
    if len(supports) < 2 or None in supports or sum(support or 0 for support in supports) != len(table):
        return
    counts = sum_by_group(theory.apply(table), len(supports))
    if counts.tolist() == supports:
        raise ParameterError(
            "the theory was extracted from the rows that would certify it; pass new rows as calibration"
        )
