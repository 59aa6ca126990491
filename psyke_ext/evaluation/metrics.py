"""Metrics of predictions against a *reference*, the predictor's predictions or the true outputs, and 95% intervals.

Arrays have the shape (n_rows,). With `is_frequency`, the weights are frequency weights, and an interval is that of the
repeated rows. Otherwise it uses the effective sample size.
"""

import math
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.data.weights import compute_effective_sample_size
from psyke_ext.errors import DataError
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.risk import compute_wilson_interval
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value, normalize_label

_NO_PREDICTION = -1
_MAX_EXACT_INTEGER = 2**53

_MAX_BOOTSTRAP_ROWS = 20_000  # above this, the normal approximation is as accurate and much faster
_N_BOOTSTRAP_RESAMPLES = 1000
_Z_95 = 1.96


@dataclass(frozen=True, eq=False)
class ClassMetrics:
    """Classification metrics.

    Attributes
    ----------
    accuracy, balanced_accuracy : float
    precision, recall, f1 : float
        The means of the columns of `per_class`.
    per_class : DataFrame
        Each class's precision, recall and F1, and its row count or total weight in the reference.
    """

    accuracy: float
    balanced_accuracy: float
    precision: float
    recall: float
    f1: float
    per_class: pd.DataFrame

    @property
    def score(self) -> float:
        """The accuracy."""
        return self.accuracy

    @override
    def __str__(self) -> str:
        return f"accuracy {self.accuracy:.3f}, balanced accuracy {self.balanced_accuracy:.3f}, mean F1 {self.f1:.3f}"


@dataclass(frozen=True)
class NumberMetrics:
    """Regression metrics.

    Attributes
    ----------
    mae, mse : float
        The mean absolute error and the mean squared error.
    r2 : float
    relative_error : float or None
        The mean ratio of the absolute error to the reference, if the reference is positive.
    poisson_deviance, gamma_deviance : float or None
        The mean deviances, as in scikit-learn. Both require positive predictions. The Poisson deviance requires a
        non-negative reference, and the gamma deviance a positive one.
    """

    mae: float
    mse: float
    r2: float
    relative_error: float | None = field(default=None, compare=False)
    poisson_deviance: float | None = field(default=None, compare=False)
    gamma_deviance: float | None = field(default=None, compare=False)

    @property
    def score(self) -> float:
        """The R²."""
        return self.r2

    @override
    def __str__(self) -> str:
        return f"R2 {self.r2:.3f}, MAE {format_approximate(self.mae)}, MSE {format_approximate(self.mse)}"


Metrics = ClassMetrics | NumberMetrics


@dataclass(frozen=True, eq=False)
class PredictionComparison:
    """The aggregate metrics, and the contribution of each row to them.

    Attributes
    ----------
    metrics : ClassMetrics or NumberMetrics
    agreement : ndarray of shape (n_rows,)
        Its weighted mean is the accuracy or the R².
    errors : dict of str to ndarray of shape (n_rows,)
        For numbers, the errors whose means are the "mae" and the "mse".
    relative_errors : dict of str to ndarray of shape (n_rows,)
        Likewise for those that apply of "relative_error", "poisson_deviance" and "gamma_deviance".
    """

    metrics: Metrics
    agreement: np.ndarray
    errors: dict[str, np.ndarray] = field(default_factory=dict)
    relative_errors: dict[str, np.ndarray] = field(default_factory=dict)


def compare_predictions(
    schema: Schema, predictions: np.ndarray, reference: np.ndarray, weights: np.ndarray
) -> PredictionComparison:
    """Compare `predictions` with the result of `validate_reference`. A missing prediction counts as an error."""
    if schema.classes is None:
        return _compare_numbers(predictions, reference, weights)
    return _compare_labels(schema, predictions, reference, weights)


def validate_reference(schema: Schema, reference: Any, n_rows: int) -> np.ndarray:
    """Return `reference` as an array of shape (n_rows,) that holds class labels or doubles."""
    values = _validate_column(reference, n_rows)
    if schema.classes is None:
        return _validate_numbers(values)
    labels = [normalize_label(label) for label in pd.unique(values)]
    if not any(label in schema.class_codes for label in labels):
        raise DataError(f"labels must be among the theory's classes, such as {schema.classes[0]!r}; got {labels[0]!r}")
    return values


def _sum_weights_by_code(codes: np.ndarray, n_codes: int, weights: np.ndarray) -> np.ndarray:
    """Return the total weight of each code, with an integer dtype if all totals are integers."""
    totals = np.bincount(codes, weights, minlength=n_codes)
    is_integer = (totals == np.round(totals)).all() and totals.max() < _MAX_EXACT_INTEGER
    return totals.astype(np.intp) if is_integer else totals


def _validate_column(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as an array of shape (n_rows,) without missing values."""
    # A plain list may mix types, which numpy would otherwise convert to strings.
    values = np.asarray(y) if hasattr(y, "__array__") else np.array(y, dtype=object)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise DataError(f"y must hold one value for each of the {n_rows:,} rows; got shape {values.shape}")
    n_missing = int(pd.isna(values).sum())
    if n_missing:
        raise DataError(f"y is missing in {format_count(n_missing, 'row')}; drop those rows")
    return values.ravel()


def _validate_numbers(values: np.ndarray) -> np.ndarray:
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"the theory predicts numbers, so the reference must be numeric: {error}") from error
    if np.isinf(numbers).any():
        raise DataError("y holds an infinite value")
    return numbers


def _compare_labels(
    schema: Schema, predictions: np.ndarray, expected: np.ndarray, weights: np.ndarray
) -> PredictionComparison:
    codes = dict(schema.class_codes)
    predicted_codes = _encode_labels(predictions, codes)
    expected_codes = _encode_labels(expected, codes)
    classes = list(codes)

    is_correct = predicted_codes == expected_codes
    is_covered = predicted_codes != _NO_PREDICTION
    n_correct = _sum_weights_by_code(expected_codes[is_correct], len(classes), weights[is_correct])
    n_predicted = _sum_weights_by_code(predicted_codes[is_covered], len(classes), weights[is_covered])
    n_expected = _sum_weights_by_code(expected_codes, len(classes), weights)
    columns = {
        "precision": _divide_or_zero(n_correct, n_predicted),
        "recall": _divide_or_zero(n_correct, n_expected),
        "f1": _divide_or_zero(2 * n_correct, n_predicted + n_expected),
        "rows": n_expected,
    }
    per_class = pd.DataFrame(columns, index=pd.Index(classes, name="class")).loc[n_predicted + n_expected > 0]
    metrics = ClassMetrics(
        accuracy=float(np.average(is_correct, weights=weights)),
        balanced_accuracy=float(columns["recall"][n_expected > 0].mean()),
        precision=float(per_class["precision"].mean()),
        recall=float(per_class["recall"].mean()),
        f1=float(per_class["f1"].mean()),
        per_class=per_class,
    )
    return PredictionComparison(metrics, is_correct.astype(np.float64))


def _encode_labels(labels: np.ndarray, codes: dict[Value, int]) -> np.ndarray:
    """Return the code of each label, adding new labels to `codes`."""
    label_indices, distinct = pd.factorize(labels)
    distinct_codes = [codes.setdefault(normalize_label(label), len(codes)) for label in distinct]
    return np.array([*distinct_codes, _NO_PREDICTION])[label_indices]  # pandas gives missing values the index -1


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


def _compare_numbers(predictions: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> PredictionComparison:
    def compute_mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=weights))

    deviations = expected - compute_mean(expected)
    is_constant = np.ptp(expected) == 0
    variance = 0.0 if is_constant else compute_mean(deviations**2)
    # A missing prediction costs at least the error of the mean, and at least one standard deviation.
    uncovered_errors = np.maximum(np.abs(deviations), np.sqrt(variance))
    errors = np.where(np.isnan(predictions), uncovered_errors, np.abs(predictions - expected))
    squared_errors = errors**2
    if variance:
        agreement = 1 - squared_errors / variance
    else:
        agreement = np.isclose(predictions, expected, rtol=1e-12, atol=0).astype(np.float64)
    relative_errors = _compute_relative_errors(predictions, expected, errors)
    relative_means = {name: compute_mean(values) for name, values in relative_errors.items()}
    metrics = NumberMetrics(
        compute_mean(errors), compute_mean(squared_errors), compute_mean(agreement), **relative_means
    )
    return PredictionComparison(metrics, agreement, {"mae": errors, "mse": squared_errors}, relative_errors)


def _compute_relative_errors(
    predictions: np.ndarray, expected: np.ndarray, errors: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the per-row relative errors and deviances. A metric that is undefined on any row is omitted."""
    with np.errstate(all="ignore"):
        ratios = expected / predictions
        logarithms = np.log(ratios, out=np.zeros(len(ratios)), where=expected > 0)
        errors_by_metric = {}
        if (expected > 0).all():
            errors_by_metric["relative_error"] = errors / expected
        if (predictions > 0).all() and (expected >= 0).all():
            errors_by_metric["poisson_deviance"] = 2 * (expected * logarithms - (expected - predictions))
        if (predictions > 0).all() and (expected > 0).all():
            errors_by_metric["gamma_deviance"] = 2 * (ratios - 1 - logarithms)
    # Rounding can leave a deviance just under zero, and a ratio can overflow.
    return {name: np.maximum(values, 0) for name, values in errors_by_metric.items() if np.isfinite(values).all()}


def compute_sample_size(weights: np.ndarray, is_frequency: bool) -> float:
    """Return the sample size of an interval: the sum of frequency weights, or else the effective sample size."""
    return float(weights.sum()) if is_frequency else compute_effective_sample_size(weights)


def compute_proportion_interval(indicators: np.ndarray, weights: np.ndarray, is_frequency: bool) -> tuple[float, float]:
    """Return the Wilson interval of the mean of 0/1 `indicators`."""
    proportion = float(np.average(indicators, weights=weights))
    return compute_wilson_interval(proportion, compute_sample_size(weights, is_frequency))


def compute_mean_interval(values: np.ndarray, weights: np.ndarray, is_frequency: bool) -> tuple[float, float]:
    """Return a bootstrap interval or, for many rows or fractional weights, a normal one. One row gives NaN."""
    n_rows = compute_sample_size(weights, is_frequency)
    if n_rows <= 1:
        return math.nan, math.nan
    if is_frequency and n_rows <= _MAX_BOOTSTRAP_ROWS:
        return _compute_bootstrap_interval(np.repeat(values, weights.astype(np.intp)))
    mean = float(np.average(values, weights=weights))
    variance = np.average((values - mean) ** 2, weights=weights)
    margin = _Z_95 * math.sqrt(variance / (n_rows - 1))
    return mean - margin, mean + margin


def _compute_bootstrap_interval(values: np.ndarray) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    means = [rng.choice(values, len(values)).mean() for _ in range(_N_BOOTSTRAP_RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975])
    return low, high
