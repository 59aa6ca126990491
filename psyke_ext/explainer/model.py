"""The explained model and its labeled real rows, in the encoding that the searches use.

A *point* is a row as a float64 vector, with one entry for each usable feature, encoded as `rules.encoding` describes.
An *output* is a number, or a position in `schema.classes`. A function may return a class that no real row has; such
classes get the following codes.

A predictor is *inconsistent* if its output for a row is random, or depends on the other rows of the batch.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.rows import RowBuilder, concatenate_tables
from psyke_ext.data.sample import Sample
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.data.targets import UNKNOWN_CLASS, encode_outputs
from psyke_ext.errors import DataError, OracleError, warn_caller
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.repeatability import estimate_rounding_noise
from psyke_ext.rules.encoding import Columns, Table, encode_columns, take_rows
from psyke_ext.rules.values import normalize_label
from psyke_ext.type_aliases import Predictor

_MAX_REGROUPED_ROWS = 512
_GROUP_COUNT = 4
_MAX_SINGLE_ROWS = 8
_BUDGET_FRACTION = 0.02  # of the remaining queries, for each of the comparisons
_PROBABILITY_TOLERANCE = 1e-3  # well above the rounding error of single precision

MAX_REAL_ROWS = 20_000
_LABELING_BUDGET_FRACTION = 0.5  # the maximum for labeling the real rows; the rest is for explanations
_ARGMAX_CHECK_ROWS = 200
_MAX_REAL_ROWS_IF_INCONSISTENT = 2_000  # each costs one call
_REPEATS_IF_CONSISTENT = 8
_REPEATS_IF_INCONSISTENT = 64  # an outcome with a probability of 0.9 passes them all about once in 850 times
_REPEAT_BUDGET_FRACTION = 0.1  # of the remaining queries, for the optional repeats of a consistent model


class PicklableLock:
    """A reentrant lock, used in a `with` statement. A copy or an unpickled instance is a new, released lock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    @override
    def __reduce__(self) -> tuple[type[PicklableLock], tuple[()]]:
        return PicklableLock, ()


def query_each_row(method: Callable[[Table], np.ndarray], table: Table) -> np.ndarray:
    """Call `method` once for each row of `table`, and concatenate the results."""
    try:
        return np.concatenate([method(take_rows(table, slice(index, index + 1))) for index in range(len(table))])
    except OracleError as error:
        raise OracleError(f"{error} (in a call with a single row, which explanations require)") from error.__cause__


def is_consistent_predictor(oracle: Oracle, table: Table, labeled: Sample) -> bool:
    """Return whether rows of `table` keep the outputs in `labeled` when they are queried in other batches and alone.

    The other batches group rows of similar output, so their statistics differ as much as possible from the table's.
    """
    schema = labeled.schema
    tolerance = estimate_rounding_noise(labeled.outputs) if schema.classes is None else 0.0
    order = np.argsort(labeled.outputs, kind="stable")

    def matches_labels(indices: np.ndarray) -> bool:
        rows = take_rows(table, indices)
        predictions = oracle.predict(rows) if len(rows) > 1 else query_each_row(oracle.predict, rows)
        outputs = encode_outputs(schema, predictions)
        return bool((np.abs(outputs - labeled.outputs[indices]) <= tolerance).all())

    groups = np.array_split(_select_spaced_indices(oracle, order, _MAX_REGROUPED_ROWS), _GROUP_COUNT)
    single_rows = _select_spaced_indices(oracle, order, _MAX_SINGLE_ROWS)
    if not all(matches_labels(indices) for indices in [*groups, *single_rows[:, np.newaxis]] if len(indices)):
        return False
    if schema.classes is None or not oracle.has_probabilities or not len(single_rows):
        return True
    rows = take_rows(table, single_rows)  # probabilities can vary where the labels do not
    differences = oracle.predict_proba(rows) - query_each_row(oracle.predict_proba, rows)
    return bool((np.abs(differences) <= _PROBABILITY_TOLERANCE).all())


def _select_spaced_indices(oracle: Oracle, indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced entries of `indices`, or fewer if the budget is small."""
    budget_count = int(_BUDGET_FRACTION * oracle.affordable(int(max_count / _BUDGET_FRACTION)))
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), budget_count)).astype(np.intp)]


class QueryResult(NamedTuple):
    """The model's outputs for some points.

    Attributes
    ----------
    outputs : array of shape (n_points,)
    soft_labels : array of shape (n_points, n_classes) or None
        None unless they were requested and the model has them.
    """

    outputs: np.ndarray
    soft_labels: np.ndarray | None = None

    def slice_rows(self, start: int, stop: int) -> QueryResult:
        return QueryResult(self.outputs[start:stop], None if self.soft_labels is None else self.soft_labels[start:stop])


class ExplainedModel:
    """A predictor, with real rows that it has labeled.

    Attributes
    ----------
    oracle : Oracle
    schema : Schema
        Inferred from all input rows, with the model's classes.
    features : list of Feature
        The features of a point, in order.
    data : Dataset
        The real rows in their original types: all, or a random subsample if they are many or the budget is small.
    real : Sample
        The same rows, with the model's outputs.
    points : array of shape (n_real, n_features)
        The same rows as points.
    levels : dict
        For each low-cardinality numeric column, the only values at which the model may be queried.
    is_consistent : bool
        False if a row's prediction was found to be random or to depend on its batch. Every row is then queried in a
        call of its own.
    """

    is_consistent = True

    def __init__(self, predictor: Predictor, data: Dataset, rng: np.random.Generator) -> None:
        if not data.schema.usable:
            raise DataError("X has no column that an explanation can use")
        self.oracle: Oracle = data.build_oracle(predictor)
        self.levels = data.levels
        self._all_rows = data
        self.data = self._subsample_within_budget(data, MAX_REAL_ROWS, rng)
        self.real = self.data.label_rows(self.oracle)
        if not is_consistent_predictor(self.oracle, self.data.table, self.real):
            self._relabel_each_row(rng)
        self.schema = self.real.schema
        self.features = [self.schema[name] for name in self.schema.usable]
        self.points = self.to_points(self.real.columns)
        self._codes = dict(self.schema.class_codes)
        self._codes_lock = PicklableLock()

    def _relabel_each_row(self, rng: np.random.Generator) -> None:
        """Replace the labels of the real rows with those from single-row calls."""
        warn_caller(
            "the predictor's output for a row is random or depends on the other rows of its batch, so every row is "
            "queried in a call of its own, which is slower"
        )
        self.is_consistent = False
        schema = self.real.schema
        self.data = self._subsample_within_budget(self.data, _MAX_REAL_ROWS_IF_INCONSISTENT, rng)
        task: Task = "regression" if schema.classes is None else "classification"
        real = self.data.to_sample(self.predict(self.data.table), task, schema.classes or ())
        self.real = replace(real, schema=replace(real.schema, target=schema.target, response=schema.response))

    def _subsample_within_budget(self, data: Dataset, max_rows: int, rng: np.random.Generator) -> Dataset:
        n_rows = min(len(data), max_rows)
        n_remaining = self.remaining_queries
        if n_remaining is not None and n_rows > _LABELING_BUDGET_FRACTION * n_remaining:
            n_rows = max(int(_LABELING_BUDGET_FRACTION * n_remaining), 1)
            warn_caller(f"max_queries is small, so only a random {n_rows:,} of the {len(data):,} rows are labeled")
        return data if n_rows == len(data) else data.take_with_schema(sample_row_indices(len(data), n_rows, rng))

    @property
    def remaining_queries(self) -> int | None:
        """The unspent query budget, or None if there is no budget."""
        return None if self.oracle.max_queries is None else self.oracle.max_queries - self.oracle.n_queries

    @cached_property
    def feature_indices(self) -> dict[str, int]:
        """The position of each feature in a point."""
        return {feature.name: position for position, feature in enumerate(self.features)}

    def to_points(self, columns: Columns) -> np.ndarray:
        """Stack encoded columns into points of shape (n_rows, n_features)."""
        return np.column_stack([columns[name] for name in self.feature_indices])

    def to_columns(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Split points into encoded columns; the inverse of `to_points`."""
        return {name: points[:, position] for name, position in self.feature_indices.items()}

    @cached_property
    def examples(self) -> Table:
        """A few input rows that contain every category, and a missing value of each feature that has one."""
        return take_rows(self._all_rows.table, self._example_rows)

    @cached_property
    def example_columns(self) -> dict[str, np.ndarray]:
        """The encoded form of `examples`."""
        return encode_columns(self.schema, self.examples, self.schema.usable)

    @cached_property
    def _example_rows(self) -> np.ndarray:
        first_rows = []
        for feature in self.features:
            values = self._all_rows.columns[feature.name]
            codes = np.isnan(values) if feature.is_number else values
            first_rows.append(np.unique(codes, return_index=True)[1])
        return np.unique(np.concatenate(first_rows))

    def build_table(self, points: np.ndarray, source_row_indices: np.ndarray) -> Table:
        """Convert points to model input. Columns that a point lacks come from the rows `source_row_indices`."""
        return self._builder.edit_rows(source_row_indices, self.to_columns(points))

    def to_input_container(self, table: Table) -> Any:
        """Convert `table` to the container type of the original input, such as a polars frame."""
        return Dataset(table, None, self.schema, self.data.polars_schema).X

    @cached_property
    def _builder(self) -> RowBuilder:
        """The builder over the real rows and `examples`, since a subsample may lack a rare category."""
        if self.data is self._all_rows:
            return RowBuilder(self.data.table, self.schema, self.real.columns)
        table = concatenate_tables(self.data.table, self.examples)
        return RowBuilder(table, self.schema, encode_columns(self.schema, table, self.schema.usable))

    @property
    def has_soft_labels(self) -> bool:
        """Whether the model is a classifier that gives soft labels."""
        return self.schema.classes is not None and self.oracle.has_probabilities

    def query_table(self, table: Table, soft: bool = False) -> QueryResult:
        """Return the outputs for `table` and, if `soft`, any soft labels. Only outputs confirm a result."""
        if not (soft and self.has_soft_labels):
            return QueryResult(self.encode_predictions(self.predict(table)))
        soft_labels = self._call_predictor(partial(self.oracle.soft_answers, classes=self.schema.classes), table)
        outputs = soft_labels.argmax(axis=1) if self._predicts_argmax else self.query_table(table).outputs
        return QueryResult(outputs, soft_labels)

    def query_probabilities(self, table: Table) -> QueryResult:
        """Return the model's own probabilities, which a cut-off does not rescale, and the most probable classes."""
        probabilities = self._call_predictor(partial(self.oracle.predict_proba, classes=self.schema.classes), table)
        return QueryResult(probabilities.argmax(axis=1), probabilities)

    def predict(self, table: Table) -> np.ndarray:
        """Return the predictor's own labels or numbers for the rows of `table`."""
        return self._call_predictor(self.oracle.predict, table)

    def _call_predictor(self, method: Callable[[Table], np.ndarray], table: Table) -> np.ndarray:
        return method(table) if self.is_consistent else query_each_row(method, table)

    @property
    def min_requery_count(self) -> int:
        """The queries per row that `requery_rows` needs from the budget."""
        return 1 if self.is_consistent else _REPEATS_IF_INCONSISTENT

    def requery_rows(self, table: Table) -> np.ndarray:
        """Query each row of `table` alone, and then repeatedly. Return outputs of shape (n_repeats, n_rows).

        A result may be reported only if it holds for every repeat. The first repeat comes from single-row calls, and
        is the output to report. For a consistent model the other repeats share one call, and are left out if the
        budget is small. Raises OracleError if the budget has fewer than `min_requery_count` queries per row.
        """
        n_rows = len(table)
        repeats = [self.encode_predictions(query_each_row(self.oracle.predict, table))]
        n_copies = (_REPEATS_IF_CONSISTENT if self.is_consistent else _REPEATS_IF_INCONSISTENT) - 1
        if self.is_consistent and self.remaining_queries is not None:
            n_copies = min(n_copies, int(_REPEAT_BUDGET_FRACTION * self.remaining_queries) // n_rows)
        if n_copies:
            copies = take_rows(table, np.tile(np.arange(n_rows), n_copies))
            if isinstance(copies, pd.DataFrame):
                copies = copies.reset_index(drop=True)
            repeats.append(self.query_table(copies).outputs)
        return np.concatenate(repeats).reshape(-1, n_rows)

    def encode_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Encode the predictor's labels or numbers as outputs."""
        outputs = encode_outputs(self.schema, predictions)
        if self.schema.classes is not None:
            for row in np.flatnonzero(outputs == UNKNOWN_CLASS):
                with self._codes_lock:
                    outputs[row] = self._codes.setdefault(normalize_label(predictions[row]), len(self._codes))
        return outputs

    def decode_output(self, output: float) -> Any:
        """Return the class or number that `output` encodes."""
        return float(output) if self.schema.classes is None else list(self._codes)[int(output)]

    def count_queries_per_row(self, soft: bool) -> int:
        """Return the number of queries that `query_table` spends on one row."""
        return 2 if soft and self.has_soft_labels and not self._predicts_argmax else 1

    @cached_property
    def _predicts_argmax(self) -> bool:
        """Whether the prediction is the most probable class, which may be false for an SVM or a thresholded wrapper."""
        if not self.is_consistent:
            return False
        n_rows = min(len(self.real), _ARGMAX_CHECK_ROWS, self.oracle.affordable(10 * _ARGMAX_CHECK_ROWS) // 10)
        if not n_rows:
            return True
        rows = np.linspace(0, len(self.real) - 1, n_rows).astype(np.intp)
        soft_labels = self.oracle.soft_answers(take_rows(self.data.table, rows), self.schema.classes)
        return bool((soft_labels.argmax(axis=1) == self.real.outputs[rows]).all())
