"""Generators that return existing rows, and the adapter for third-party generators."""

import inspect
from copy import deepcopy
from typing import Any, override

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from psyke_ext.errors import DataError, ParameterError
from psyke_ext.generators.base import Generator
from psyke_ext.generators.source import Source, stack_encoded_columns
from psyke_ext.rules.encoding import MISSING_CODE, Columns, Table, encode_columns, locate_columns, take_rows, to_table
from psyke_ext.type_aliases import TableLike


class DUMMY(Generator):
    """The real rows."""

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        return take_rows(self.source_.table, slice(n_rows))


class RERX(Generator):
    """The real rows that the predictor gets right; in regression, the half with the smaller errors."""

    replaces_real_rows = True

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        predictions = self._get_predictions()
        y_true = predictions if source.truth is None else source.truth
        errors = np.abs(predictions - y_true)
        tolerance = 0 if source.has_classes else np.median(errors)
        correct_indices = np.flatnonzero(errors <= tolerance)
        return take_rows(source.table, correct_indices[:n_rows])


class SSL(Generator):
    """Unlabeled real rows, for semi-supervised learning.

    Parameters
    ----------
    unlabelled : DataFrame or array of shape (n_rows, n_features)
    """

    def __init__(self, unlabelled: TableLike | None = None) -> None:
        self.unlabelled = unlabelled

    @override
    def _check_parameters(self) -> None:
        if np.isscalar(self.unlabelled):
            raise ParameterError(f"unlabelled must be a table of rows; got {self.unlabelled!r:.60}")

    @override
    def _fit_distribution(self) -> None:
        if self.unlabelled is None:
            raise ParameterError("the ssl generator requires unlabelled; got None")

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        unlabelled = to_table(self.unlabelled)
        selected_indices = self.rng_.permutation(len(unlabelled))[:n_rows]
        table = take_rows(unlabelled, np.sort(selected_indices))
        return self._align_columns(table) if isinstance(table, pd.DataFrame) else table

    def _align_columns(self, frame: pd.DataFrame) -> Table:
        """Return `frame` with the columns, column order and container type of the real rows."""
        schema = self.source_.schema
        positions = locate_columns(schema, frame)
        for name in schema.names:
            if name not in positions:
                raise DataError(f"unlabelled has no column named {name!r}")
        frame = frame.iloc[:, [positions[name] for name in schema.names]]
        return frame if isinstance(self.source_.table, pd.DataFrame) else frame.to_numpy()


class GeneratorAdapter(Generator):
    """Adapter for an object with `fit(X)` and `sample(n)`, such as KernelDensity, that makes its rows valid."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @override
    def _fit_distribution(self) -> None:
        self.model_ = deepcopy(self.model)
        self.model_.fit(self.source_.table)

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        table = self._sample_from_model(n_rows)
        columns = encode_columns(source.schema, table, source.columns)
        _check_values(source, columns)
        column_source_indices: dict[str, np.ndarray] = {}
        for names in source.one_hot_groups.values():
            column_source_indices |= dict.fromkeys(
                names, _find_nearest_one_hot_rows(source, names, columns, len(table))
            )
        for name, values in columns.items():
            if source.schema[name].is_integral:
                columns[name] = np.rint(values)
        return source.build_rows(self._draw_source_indices(len(table)), columns, column_source_indices)

    def _sample_from_model(self, n_rows: int) -> Table:
        accepts_seed = "random_state" in inspect.signature(self.model_.sample).parameters
        options = {"random_state": self._draw_seed()} if accepts_seed else {}
        rows = self.model_.sample(n_rows, **options)
        if isinstance(rows, tuple):  # GaussianMixture adds each row's component
            rows = rows[0]
        return take_rows(to_table(rows), slice(n_rows))


def _check_values(source: Source, columns: Columns) -> None:
    for name, values in columns.items():
        feature = source.schema[name]
        is_missing = np.isnan(values) if feature.is_number else values == MISSING_CODE
        if is_missing.any() and not feature.missing:
            raise DataError(f"generator returned missing values in column {name!r}, which has none in X")
        if not feature.is_number and not np.isin(values, source.columns[name]).all():
            raise DataError(f"generator returned an unknown category in column {name!r}")


def _find_nearest_one_hot_rows(source: Source, names: tuple[str, ...], columns: Columns, n_rows: int) -> np.ndarray:
    """Return, per new row, the nearest real row within a one-hot group: for 0.7, 0.6, 0.1, one with 1, 0, 0."""
    representatives = source.find_representative_rows(names)
    valid_encodings = stack_encoded_columns(source.columns, names, len(source))[representatives]
    return representatives[pairwise_distances_argmin(stack_encoded_columns(columns, names, n_rows), valid_encodings)]
