"""The predictions of a theory with their references: the common input of scores, audits and monitoring."""

import logging
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from psyke_ext.data.weights import is_integer_valued, validate_sample_weight
from psyke_ext.errors import OracleError
from psyke_ext.evaluation.metrics import PredictionComparison, compare_predictions, validate_reference
from psyke_ext.predictors.class_matching import check_class_numbers
from psyke_ext.rules.encoding import take_rows, to_table
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value

if TYPE_CHECKING:
    from psyke_ext.oracle import Oracle

type RowSelector = np.ndarray | slice  # indices, a mask or a slice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredRows:
    """The input rows of nonzero weight. Arrays have the shape (n_rows,).

    Attributes
    ----------
    theory : Theory
    row_indices : array
        The index of each row in the input table.
    rule_indices, theory_predictions : array
        The results of the theory's `apply` and `predict`.
    weights : array
        Ones by default.
    counts : array
        The number of rows that each represents: its weight if all weights are integers, and otherwise 1.
    model_predictions : array or None
    y_true : array or None
        `y`, converted to the theory's outputs. A decision score has no true value.
    is_positive : array or None
        For a theory of a class's probability or decision score, whether `y` is that class.
    probabilities : dict of class to array
        The predictor's probabilities; empty if it has none.
    """

    theory: Theory
    row_indices: np.ndarray
    rule_indices: np.ndarray
    theory_predictions: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    model_predictions: np.ndarray | None
    y_true: np.ndarray | None
    is_positive: np.ndarray | None
    probabilities: dict[Value, np.ndarray]

    @classmethod
    def from_table(
        cls,
        theory: Theory,
        X: Any,
        y: Any = None,
        predictor: Any = None,
        sample_weight: Any = None,
        model_predictions: Any = None,
    ) -> ScoredRows:
        """Validate the arguments of `evaluate`. Precomputed `model_predictions` may replace `predictor`."""
        schema = theory.schema
        table = to_table(X)
        n_rows = len(table)
        user_weights = validate_sample_weight(sample_weight, n_rows)
        weights = np.ones(n_rows) if user_weights is None else user_weights
        y_true = None if y is None else _prepare_y_true(schema, y, n_rows)
        probabilities = {}
        if predictor is not None:
            from psyke_ext.oracle import Oracle  # loads scikit-learn

            oracle = Oracle.for_schema(predictor, schema)
            model_predictions = oracle.predict(X)
            probabilities = _predict_probabilities(oracle, schema, X, model_predictions)
        if model_predictions is not None:
            model_predictions = validate_reference(schema, model_predictions, n_rows)
        is_frequency = is_integer_valued(weights)
        rows = cls(
            theory=theory,
            row_indices=np.arange(n_rows),
            rule_indices=theory.apply(table),
            theory_predictions=theory.predict(table),
            weights=weights,
            counts=weights.astype(np.int64) if is_frequency else np.ones(n_rows, dtype=np.int64),
            model_predictions=model_predictions,
            y_true=y_true,
            is_positive=None if y is None else _compute_positive_indicator(schema, y, n_rows),
            probabilities=probabilities,
        )
        if rows.y_true is not None and schema.classes is not None:
            check_class_numbers(schema.classes, rows.theory_predictions, rows.y_true)
        return rows if weights.all() else rows.take(weights > 0)

    def take(self, rows: np.ndarray) -> ScoredRows:
        """Return the rows that an array of indices or a mask selects."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        probabilities = {label: column[rows] for label, column in self.probabilities.items()}
        return replace(self, **arrays, probabilities=probabilities)

    def select_rows(self, table: Any) -> Any:
        """Return these rows of the input `table`."""
        return table if len(table) == len(self.row_indices) else take_rows(table, self.row_indices)

    @property
    def is_deferred(self) -> np.ndarray:
        return np.isin(self.rule_indices, [index for index, rule in enumerate(self.theory.rules) if rule.output.defers])

    @property
    def is_covered(self) -> np.ndarray:
        """Whether a rule predicts each row."""
        return (self.rule_indices != NO_RULE) & ~self.is_deferred

    @property
    def is_within_tolerance(self) -> np.ndarray | None:
        """Whether each prediction is within the certificate's tolerance of the model's; None without either."""
        certificate = self.theory.certificate
        if self.model_predictions is None or certificate is None or certificate.tolerance is None:
            return None
        return np.abs(self.theory_predictions - self.model_predictions) <= certificate.tolerance

    @property
    def matches_model(self) -> np.ndarray:
        """Whether each prediction agrees with the model's, as a certificate defines agreement."""
        is_within_tolerance = self.is_within_tolerance
        return self.theory_predictions == self.model_predictions if is_within_tolerance is None else is_within_tolerance

    @property
    def has_frequency_weights(self) -> bool:
        return bool((self.weights == self.counts).all())

    def compute_mean(self, values: np.ndarray, rows: RowSelector = slice(None)) -> float:
        """Return the weighted mean of `values` over `rows`, or NaN if there is no row."""
        weights = self.weights[rows]
        return float(np.average(values[rows], weights=weights)) if len(weights) else np.nan

    def compare_with(self, reference: np.ndarray) -> PredictionComparison:
        """Compare the theory's predictions with `reference`, which is `model_predictions` or `y_true`."""
        return compare_predictions(self.theory.schema, self.theory_predictions, reference, self.weights)


def _prepare_y_true(schema: Schema, y: Any, n_rows: int) -> np.ndarray | None:
    if schema.response is not None:
        from psyke_ext.data.targets import convert_y_to_response  # loads scikit-learn

        y = convert_y_to_response(schema, y)
    return None if y is None else validate_reference(schema, y, n_rows)


def _compute_positive_indicator(schema: Schema, y: Any, n_rows: int) -> np.ndarray | None:
    if schema.response is None or not schema.response.is_score:
        return None
    probability_schema = replace(schema, response=replace(schema.response, score="probability"))
    return _prepare_y_true(probability_schema, y, n_rows)


def _predict_probabilities(oracle: Oracle, schema: Schema, X: Any, predictions: np.ndarray) -> dict[Value, np.ndarray]:
    """Return the probabilities by class. They need a second query per row, so an oracle with a budget is skipped."""
    response = schema.response
    if response is not None and response.is_score and response.score == "probability":
        return {} if response.positive is None else {response.positive: predictions}
    if not oracle.has_probabilities or oracle.max_queries is not None:
        return {}
    try:
        columns = oracle.predict_proba(X).T
    except OracleError as error:  # the other scores do not need them
        log.info("the predictor gave no probabilities: %s", error)
        return {}
    return dict(zip(oracle.declared_classes(), columns, strict=True))
