"""Synthetic rows that are typical of the real ones and disclose none of them, for cases and counterexamples.

A *point* is a row as a vector of doubles, one for each feature that rules may use. A value is *common* if at least
`MIN_GROUP_SIZE` real rows have it. A synthetic point holds common categories, and numbers that are common or round and
are not extremes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.rows import Levels, RowBuilder, snap_to_levels
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.explainer.explainer import Explainer, build_oracle_for_schema, requery_predictions
from psyke_ext.reasoning.rows import Row, apply_changes, apply_rules, extract_row_values, to_native_value
from psyke_ext.reasoning.statements import Statement
from psyke_ext.rules.common_values import MIN_ROW_COUNT
from psyke_ext.rules.encoding import (
    MISSING_CODE,
    Columns,
    Table,
    encode_columns,
    get_column_names,
    is_polars,
    take_rows,
    to_table,
)
from psyke_ext.rules.one_hot import build_enforced_one_hot_domains
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import Predictor, TableLike

MIN_GROUP_SIZE = MIN_ROW_COUNT  # a value that fewer rows have could identify one of them
_MIN_STEPS_PER_RANGE = 10  # at least, and under ten times as many
_SECONDS_PER_DAY = 86_400

_MAX_SAMPLE_ROWS = 2000  # enough to show what is typical, and quick to predict
_MIN_SAMPLE_ROWS = 4 * MIN_GROUP_SIZE
_BUDGET_FRACTION = 0.25  # for predicting the sample, which is done twice


class RowAnonymizer:
    """The publishable values of some real rows, of which there are at least twice `MIN_GROUP_SIZE`.

    Attributes
    ----------
    features : list of Feature
        Those of a point, in its order.
    points : array of shape (n_rows, n_features)
        The real rows.
    hidden_features : list of str
        The features of which no value may be shown.
    """

    def __init__(self, schema: Schema, columns: Columns, levels: Levels) -> None:
        self.features = [schema[name] for name in schema.usable]
        self.points = np.column_stack([columns[name] for name in schema.usable])
        self._has_levels = [name in levels for name in schema.usable]
        self._common_values = [_find_common_values(column) for column in self.points.T]
        groups = build_enforced_one_hot_domains(schema, schema.usable)
        self._one_hot_groups = [[schema.usable.index(name) for name in group.names] for group in groups]
        self._ranges = [self._compute_public_range(index) for index in range(len(self.features))]
        self.hidden_features = [name for index, name in enumerate(schema.usable) if self._ranges[index] is None]

    def _is_discrete(self, index: int) -> bool:
        """Return whether the feature takes only its observed values, so that it cannot be rounded."""
        return self._has_levels[index] or not self.features[index].is_number

    def _compute_public_range(self, index: int) -> tuple[float, float] | None:
        """Return the minimum and maximum publishable values, or None if there are none."""
        if self._is_discrete(index):
            common = self._common_values[index]
            return (common[0], common[-1]) if len(common) else None
        column = self.points[:, index]
        non_missing = np.sort(column[~np.isnan(column)])
        if len(non_missing) < 2 * MIN_GROUP_SIZE:
            return None
        return non_missing[MIN_GROUP_SIZE - 1], non_missing[-MIN_GROUP_SIZE]

    def get_allowed_values(self, index: int) -> list[float] | tuple[float, float]:
        """Return the publishable values of a feature that is not hidden: a list of codes, or a numeric range."""
        public_range = self._ranges[index]
        assert public_range is not None
        if self.features[index].is_number:
            return public_range
        return [code for code in self._common_values[index] if code != MISSING_CODE]

    def build_typical_point(self, rows: np.ndarray) -> np.ndarray:
        """Build a synthetic point from the medians and modes of the real rows at the indices `rows`."""
        points = self.points[rows]
        typical = np.array([self._compute_typical_value(index, column) for index, column in enumerate(points.T)])
        for columns in self._one_hot_groups:  # the modes of the separate columns could all be 0
            assignments, counts = np.unique(points[:, columns], axis=0, return_counts=True)
            is_common = [
                (self.points[:, columns] == assignment).all(axis=1).sum() >= MIN_GROUP_SIZE
                for assignment in assignments
            ]
            if not any(is_common):
                assignments, counts = np.unique(self.points[:, columns], axis=0, return_counts=True)
                is_common = [True] * len(assignments)
            typical[columns] = assignments[np.argmax(counts * is_common)]
        return typical

    def _compute_typical_value(self, index: int, values: np.ndarray) -> float:
        if self._ranges[index] is None:
            return values[0]  # only the model sees it
        if not self.features[index].is_number:
            common = self._common_values[index]
            return common[np.argmax([(values == code).sum() for code in common])]
        non_missing = values[~np.isnan(values)]
        if 2 * len(non_missing) < len(values):
            return math.nan
        median = np.quantile(non_missing, 0.5, method="nearest")
        return self.round_and_clip_value(index, median)

    def round_and_clip_value(self, index: int, number: float, direction: float = 0) -> float:
        """Round as `round_value` does, and clip to the public range, so that a small amount does not become 0."""
        low, high = self.get_allowed_values(index)
        min_rounded = self.round_value(index, low, direction=1)
        max_rounded = self.round_value(index, high, direction=-1)
        return min(max(self.round_value(index, number, direction), min_rounded), max_rounded)

    def round_value(self, index: int, number: float, direction: float = 0) -> float:
        """Round `number` to a publishable value: up if `direction` is positive, and down if it is negative."""
        common = self._common_values[index]
        if self._is_discrete(index):
            candidates = common[(common - number) * direction >= 0]
            return float(snap_to_levels(np.array([number]), candidates if len(candidates) else common)[0])
        if number in common:
            return number
        step = self._compute_rounding_step(index)
        to_integer = math.ceil if direction > 0 else math.floor if direction < 0 else round
        n_steps = to_integer(round(number / step, 6))  # 0.3 / 0.1 is not quite 3
        return float(f"{n_steps * step:.12g}")

    def _compute_rounding_step(self, index: int) -> float:
        feature = self.features[index]
        low, high = self.get_allowed_values(index)
        spread = high - low or abs(high) or 1
        step = 10.0 ** math.floor(math.log10(spread / _MIN_STEPS_PER_RANGE))
        if feature.kind == "datetime" and step > _SECONDS_PER_DAY / _MIN_STEPS_PER_RANGE:
            return _SECONDS_PER_DAY * math.ceil(step / _SECONDS_PER_DAY)
        return max(step, 1) if feature.is_integral else step


def _find_common_values(column: np.ndarray) -> np.ndarray:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return values[counts >= MIN_GROUP_SIZE]


class CaseUnavailableError(Exception):
    """Raised when no case can be built. The page shows the message."""


class PredictedRow(NamedTuple):
    """A table of one row, its point, and the model's prediction."""

    row: Table
    point: np.ndarray
    prediction: Any


class CaseContext:
    """The model with a sample of the real rows. Too few rows or queries raise CaseUnavailableError.

    Attributes
    ----------
    oracle : Oracle
    data : Dataset
    explainer : Explainer
    schema : Schema
        The theory's features, with the categories that the rows have.
    anonymizer : RowAnonymizer
    hidden_features : list of str
        The features that a case must not show.
    """

    def __init__(self, schema: Schema, X: TableLike, predictor: Predictor, show_rows: bool) -> None:
        self.oracle = build_oracle_for_schema(schema, predictor)
        dataset = _select_schema_features(schema, X)
        if not show_rows and len(dataset) < _MIN_SAMPLE_ROWS:
            raise CaseUnavailableError(f"with under {_MIN_SAMPLE_ROWS} rows, a typical case would give real ones away")
        n_rows = min(len(dataset), self._compute_row_budget())
        self.data = dataset.take(np.sort(sample_row_indices(len(dataset), n_rows, np.random.default_rng(0))))
        self.explainer = Explainer(self.oracle, self.data.X, self.data.user_schema)
        self.schema = self.explainer.schema
        columns = encode_columns(self.schema, self.data.table, self.schema.usable)
        self._builder = RowBuilder(self.data.table, self.schema, columns)
        self.anonymizer = RowAnonymizer(self.schema, columns, self.data.levels)
        self._all_columns = encode_columns(self.schema, dataset.table, self.schema.usable)
        self.hidden_features = [] if show_rows else self.anonymizer.hidden_features

    def _compute_row_budget(self) -> int:
        n_rows = int(_BUDGET_FRACTION * self.oracle.affordable(int(_MAX_SAMPLE_ROWS / _BUDGET_FRACTION)))
        if n_rows < _MIN_SAMPLE_ROWS:
            raise CaseUnavailableError("the limit on questions to the model leaves too few for them")
        return n_rows

    def predict_points(self, points: np.ndarray) -> list[PredictedRow]:
        """Predict synthetic points. Identifier and free-text columns are copied from the first real row."""
        columns = dict(zip(self.schema.usable, points.T, strict=True))
        table = self._builder.edit_rows(np.zeros(len(points), dtype=np.intp), columns)
        predictions = self.explainer.predict(table)
        rows = [take_rows(table, slice(index, index + 1)) for index in range(len(points))]
        return list(map(PredictedRow, rows, points, predictions, strict=True))

    def requery_row(self, row: Table) -> list[Any]:
        """Return the model's predictions on repeated queries of a table of one row."""
        return [prediction for (prediction,) in requery_predictions(self.explainer, row)]

    def encode_row(self, row: Table) -> np.ndarray:
        """Encode a table of one row as a point."""
        return np.concatenate(list(encode_columns(self.schema, row, self.schema.usable).values()))

    def is_real_row(self, point: np.ndarray) -> bool:
        """Return whether a real row matches `point` in every feature that is not hidden."""
        matches = np.True_
        for (name, column), value in zip(self._all_columns.items(), point, strict=True):
            if name not in self.hidden_features:
                matches = matches & are_values_equal(column, value)
        return bool(matches.any())


def are_values_equal(first: Any, second: Any) -> Any:
    """Return whether encoded values are equal or both missing. A float32 column holds 0.1 as 0.10000000149."""
    is_integer = first == np.rint(first)  # such as a time in seconds, which is large and yet exact
    return np.isclose(first, second, rtol=np.where(is_integer, 0, np.finfo(np.float32).eps), atol=0, equal_nan=True)


def _select_schema_features(schema: Schema, X: Any) -> Dataset:
    """Select the schema's columns. Categories are inferred again, since a change copies one from a real row."""
    table = to_table(X)
    if isinstance(table, pd.DataFrame):
        names = get_column_names(table)
        positions = [names.index(name) for name in schema.names if name in names]
        X = X[:, positions] if is_polars(X) else table.iloc[:, positions]
    features = tuple(replace(feature, categories=()) for feature in schema.features)
    return Dataset.from_table(X, schema=replace(schema, features=features))


class AnonymizedCounterexample(NamedTuple):
    """One or two rows of native values, with the model's predictions.

    `atypical_features` could not be given a typical value. `withheld_features` are those of them whose values may come
    from a real row.
    """

    rows: list[Row]
    predictions: list[Any]
    atypical_features: list[str]
    withheld_features: list[str]


def anonymize_counterexample(
    context: CaseContext, statement: Statement, counterexample: pd.DataFrame, earlier_rules: Sequence[Rule]
) -> AnonymizedCounterexample:
    """Convert a counterexample, which derives from a real row, to a synthetic one that the model confirms.

    `statement` does not apply to rows that one of `earlier_rules` covers. Raise CaseUnavailableError if the model does
    not confirm the counterexample, or if a real row would be shown.
    """
    return _CounterexampleAnonymizer(context, statement, counterexample, earlier_rules).anonymize_rows()


class _CounterexampleAnonymizer:
    """A search that makes features typical, or else rounds them, while the rows still refute the statement."""

    def __init__(
        self, context: CaseContext, statement: Statement, counterexample: pd.DataFrame, earlier_rules: Sequence[Rule]
    ) -> None:
        self.earlier_rules = earlier_rules
        self.context = context
        self.schema = context.schema
        self.statement = statement
        self.tables = [counterexample.iloc[[index]] for index in range(len(counterexample))]
        self.rows: list[Row] = []
        self.predictions: list[Any] = []

    def anonymize_rows(self) -> AnonymizedCounterexample:
        names = self.schema.usable
        if not self._try_apply_changes([{}] * len(self.tables)):
            raise CaseUnavailableError("the model does not confirm it")
        anonymizer = self.context.anonymizer
        typical_point = anonymizer.build_typical_point(np.arange(len(anonymizer.points)))
        (typical,) = self.context.predict_points(typical_point[np.newaxis])
        groups = [group.names for group in build_enforced_one_hot_domains(self.schema, names)]
        singletons = [(name,) for name in names if not any(name in group for group in groups)]
        varied = self.statement.varied_features
        blocks = [block for block in (*groups, *singletons) if set(block).isdisjoint(varied)]
        atypical = [*varied, *self._find_required_features(blocks, extract_row_values(self.schema, typical.row, names))]
        withheld = [name for name in atypical if not self._try_generalize_feature(name)]
        if not withheld and any(map(self._is_real_row, self.tables)):
            raise CaseUnavailableError("it is the same as a real row")
        return AnonymizedCounterexample(self.rows, self.predictions, atypical, withheld)

    def _find_required_features(self, blocks: Sequence[tuple[str, ...]], typical: Row) -> list[str]:
        """Return the features that must keep their values. Bisection needs few queries if few features matter."""
        names = [name for block in blocks for name in block]
        if self._try_apply_changes([{name: typical[name] for name in names}] * len(self.tables)):
            return []
        if len(blocks) <= 1:
            return names
        half = len(blocks) // 2
        required = self._find_required_features(blocks[:half], typical)
        return required + self._find_required_features(blocks[half:], typical)

    def _try_generalize_feature(self, name: str) -> bool:
        """Give the feature `name` publishable values if possible, and return whether it has them."""
        feature = self.schema[name]
        anonymizer = self.context.anonymizer
        index = self.schema.usable.index(name)
        values = [row[name] for row in self.rows]
        if name in anonymizer.hidden_features:
            return False
        if not feature.is_number:
            codes = [feature.codes.get(value, np.nan) for value in values if value is not None]
            return all((anonymizer.points[:, index] == code).sum() >= MIN_GROUP_SIZE for code in codes)
        for directions in ((0, 0), (-1, 1), (1, -1), (1, 1), (-1, -1)):
            pairs = zip(values, directions, strict=False)
            rounded = [
                None if value is None else anonymizer.round_value(index, value, direction) for value, direction in pairs
            ]
            if self._try_apply_changes([{name: value} for value in rounded]):
                return True
        return False

    def _try_apply_changes(self, changes: Sequence[Row]) -> bool:
        """Apply one change to each row if they then still refute the statement, and return whether they do."""
        tables = []
        for table, change in zip(self.tables, changes, strict=True):
            cells = {name: to_native_value(self.schema[name], value) for name, value in change.items()}
            tables.append(apply_changes(table, self.schema, cells))
        rows = [extract_row_values(self.schema, table, self.schema.usable) for table in tables]
        if not self._are_covered(rows):
            return False
        repeated_predictions = [self.context.requery_row(table) for table in tables]
        is_refuted_by = self.statement.is_refuted_by if len(rows) == 1 else self.statement.is_refuted_by_change
        if not all(repeated_predictions) or not all(
            is_refuted_by(*predictions) for predictions in product(*repeated_predictions)
        ):
            return False
        self.tables = tables
        self.rows = rows
        self.predictions = [predictions[0] for predictions in repeated_predictions]
        return True

    def _are_covered(self, rows: Sequence[Row]) -> bool:
        """Return whether the statement applies to `rows`."""
        statement = self.statement
        if statement.direction and not rows[0][str(statement.feature)] < rows[1][str(statement.feature)]:
            return False
        if any(apply_rules(self.earlier_rules, row)[0] is not None for row in rows):
            return False
        return all(premise.holds_for(row) for premise in statement.premises for row in rows)

    def _is_real_row(self, table: pd.DataFrame) -> bool:
        return self.context.is_real_row(self.context.encode_row(table))
