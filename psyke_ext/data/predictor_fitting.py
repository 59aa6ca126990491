"""Fitting a clone of an unfitted predictor."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from psyke_ext.data.targets import get_output_names
from psyke_ext.data.weights import expand_row_indices
from psyke_ext.errors import OracleError, ParameterError, warn_caller
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import get_final_step, is_unsupervised
from psyke_ext.rules.encoding import is_polars, take_rows

_MAX_REPEATED_ROWS = 1_000_000


class _FitValueError(OracleError, ValueError):
    """Raised when fitting rejects the rows. scikit-learn's tools expect a ValueError for that."""


def is_fittable(model: Any) -> bool:
    """Return whether `model` is a scikit-learn estimator."""
    return isinstance(model, BaseEstimator) and hasattr(model, "fit")


def is_unfitted(model: Any) -> bool:
    """Return whether `model` is an unfitted scikit-learn estimator. Any other object counts as fitted."""
    if not is_fittable(model):
        return False
    try:
        check_is_fitted(model)
    except NotFittedError:
        return True
    return False


def is_refittable(model: Any) -> bool:
    """Return whether a clone of `model` forgets all training rows. A clone keeps each `FrozenEstimator` as it is."""
    if not is_fittable(model):
        return False
    return not any(isinstance(part, FrozenEstimator) for part in (model, *model.get_params(deep=True).values()))


def has_fitted_part(model: Any) -> bool:
    """Return whether `model`, or a part of it, may already have learned from some rows."""
    return not (is_unfitted(model) and is_refittable(model))


def build_fitted_oracle(predictor: Any, X: Any, y: Any, class_weight: Any = None, sample_weight: Any = None) -> Oracle:
    """Wrap `predictor` in an oracle. If it is unfitted, fit a clone with these weights.

    A frame `y` with several columns names the predictor's outputs.
    """
    oracle = Oracle.of(predictor)
    if is_unfitted(oracle.predictor):
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
        oracle = oracle.with_predictor(_fit_clone(oracle.predictor, X, y, class_weight, weights))
    oracle.output_names = get_output_names(y) or oracle.output_names
    return oracle


def _fit_clone(model: Any, X: Any, y: Any, class_weight: Any, weights: np.ndarray | None) -> Any:
    if is_unsupervised(model):
        class_weight = None  # its classes come from the fit
    elif y is None:
        raise ParameterError("the predictor is not fitted: fit it first, or pass y to fit a clone")
    keyword = _find_weight_keyword(model)
    if weights is not None and keyword is None:
        X, y = _repeat_rows_by_weight(model, X, y, weights)
    try:
        options = {}
        if keyword and (class_weight is not None or weights is not None):
            options[keyword] = _compute_row_weights(y, class_weight, weights)
        return clone(model).fit(X, y, **options)
    except Exception as error:
        error_type = _FitValueError if isinstance(error, ValueError) else OracleError
        raise error_type(f"fitting the predictor raised {type(error).__name__}: {error}") from error


def _repeat_rows_by_weight(model: Any, X: Any, y: Any, weights: np.ndarray) -> tuple[Any, Any]:
    """Repeat each row by its weight, for a model without `sample_weight`. This requires integer weights."""
    rows = expand_row_indices(weights, _MAX_REPEATED_ROWS)
    if rows is None:
        warn_caller(
            f"{type(get_final_step(model)).__name__} takes no sample_weight, so the weights apply only to the rules; "
            f"integer weights with a sum <= {_MAX_REPEATED_ROWS:,} would be applied by repeating rows"
        )
        return X, y
    return X[rows] if is_polars(X) else take_rows(X, rows), None if y is None else np.asarray(y)[rows]


def _compute_row_weights(y: Any, class_weight: Any, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return compute_sample_weight(class_weight, y)
    if class_weight is None:
        return weights
    classes, codes = np.unique(np.ravel(y), return_inverse=True)
    return weights * compute_class_weight(class_weight, classes=classes, y=np.ravel(y), sample_weight=weights)[codes]


def _find_weight_keyword(model: Any) -> str | None:
    """Return the `fit` keyword that passes row weights to `model` or to its final step, or None."""
    if isinstance(model, Pipeline):
        step_name, final_estimator = model.steps[-1]
        keyword = _find_weight_keyword(final_estimator)
        return keyword and f"{step_name}__{keyword}"
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None
