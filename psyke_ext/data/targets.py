"""Validation and encoding of targets, and class weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.data.sample import Sample
from psyke_ext.errors import DataError, OracleError, ParameterError
from psyke_ext.predictors.outputs import to_numeric_predictions
from psyke_ext.predictors.views import resolve_output_index
from psyke_ext.rules.encoding import is_polars
from psyke_ext.rules.response import Response
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import normalize_label, sort_values
from psyke_ext.validation import NumberRange

MAX_CLASSES = 1000
UNKNOWN_CLASS = -1
_CLASS_WEIGHT_RANGE = NumberRange(1e-9, 1e9)


def infer_classes(schema: Schema, predictions: np.ndarray, declared: Any = ()) -> Schema:
    """Set the classes: those of `schema`, or else the `declared` ones, followed by any other predicted label."""
    observed = sort_values(map(normalize_label, pd.unique(predictions)))
    expected = schema.classes or tuple(map(normalize_label, np.ravel(declared)))
    if not set(observed) & set(expected):  # a wrapper may translate the labels of the model inside it
        expected = ()
    classes = tuple(dict.fromkeys((*expected, *observed)))
    if len(classes) > MAX_CLASSES:
        raise OracleError(
            f"the predictor has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}; "
            "if they are quantities, wrap it in Oracle(predictor, task='regression')"
        )
    # A string dtype must also be wide enough for the classes that were not predicted.
    dtype = np.array(classes).dtype if predictions.dtype.kind == "U" else predictions.dtype
    return replace(schema, classes=classes, label_dtype=str(dtype) if dtype.kind in "biufU" else "object")


def encode_outputs(schema: Schema, predictions: np.ndarray) -> np.ndarray:
    """Return numbers, or indices into `schema.classes` with UNKNOWN_CLASS for any other label."""
    if schema.classes is None:
        return to_numeric_predictions(predictions)
    value_indices, distinct = pd.factorize(predictions)
    codes = [schema.class_codes.get(normalize_label(label), UNKNOWN_CLASS) for label in distinct]
    return np.array(codes, dtype=np.intp)[value_indices]


def build_sample(schema: Schema, columns: dict[str, np.ndarray], predictions: np.ndarray) -> Sample:
    return Sample(schema, columns, encode_outputs(schema, predictions))


def validate_y(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as an array of shape (n_rows,) without missing or infinite values."""
    values = np.asarray(y)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise DataError(f"y must hold one value for each of the {n_rows:,} rows; got shape {values.shape}")
    if pd.isna(values).any() or (values.dtype.kind == "f" and np.isinf(values).any()):
        raise DataError("y has missing or infinite values; drop those rows")
    return values.ravel()


def convert_y_to_response(schema: Schema, y: Any) -> Any:
    """Convert `y` to the outputs of `schema`. If any conversion applies, the result has the shape (n_rows,).

    Of several columns, the explained output is selected. For a probability, the result is the 0/1 indicator of the
    positive class; for a numeric cutoff, the decision on `y`; and for a decision score, which has no true value, None.
    Values that are already converted, such as the model's probabilities, are unchanged.
    """
    response = schema.response
    if response is None or y is None:
        return y
    if response.output is not None:
        y = select_output_column(y, response.output, schema.target)
    if response.is_score:
        values = validate_y(y, len(y))
        if _is_score_column(values, response):
            return values
        return _binarize_labels(values, response.positive) if response.score == "probability" else None
    if response.is_numeric_cutoff:
        return _apply_cutoff(validate_y(y, len(y)), response)
    return y


def get_output_names(y: Any) -> tuple[Any, ...]:
    """Return the column names of `y` if it is a frame with several columns, and otherwise ()."""
    is_frame = isinstance(y, pd.DataFrame) or (is_polars(y) and len(y.shape) == 2)
    return tuple(y.columns) if is_frame and y.shape[1] > 1 else ()


def select_output_column(y: Any, output: str | int, target: str | None) -> Any:
    """Return the column of `y` named `target`, or else the one that `output` selects."""
    if np.ndim(y) != 2 or np.shape(y)[1] == 1:  # already a single column
        return y
    names = get_output_names(y)
    selector = target if target is not None and target in names else output
    output_index = resolve_output_index(selector, names, np.shape(y)[1])
    return np.asarray(y[names[output_index]]) if names else np.asarray(y)[:, output_index]


def _is_score_column(values: np.ndarray, response: Response) -> bool:
    """Return whether `values` are numbers within the response's bounds that cannot be class labels."""
    low, high = response.bounds
    if values.dtype.kind != "f" or (values < low).any() or (values > high).any():
        return False
    return isinstance(response.positive, str) or bool((values % 1).any())


def _binarize_labels(labels: np.ndarray, positive: Any) -> np.ndarray:
    codes, distinct = pd.factorize(labels)
    classes = [normalize_label(label) for label in distinct]
    # The positive class may be absent, but the labels must have its type.
    if all(isinstance(label, str) != isinstance(positive, str) for label in classes):
        raise DataError(f"y holds {classes[0]!r}, but the probability is that of the class {positive!r}")
    return np.array([label == positive for label in classes], dtype=np.float64)[codes]


def _apply_cutoff(values: np.ndarray, response: Response) -> np.ndarray:
    """Return the decision for each true value. Values that are decisions already are only converted to booleans."""
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"with a numeric cutoff, y must hold numbers or boolean decisions; got {normalize_label(values[0])!r}"
        ) from error
    is_binary = np.isin(numbers, (0, 1)).all()
    are_decisions = is_binary and response.are_decisions([*map(normalize_label, pd.unique(values))])
    return numbers == 1 if are_decisions else response.apply_cutoff(numbers)


def compute_class_weights(sample: Sample, class_weight: Any) -> np.ndarray | None:
    """Return the weight of each class, of shape (n_classes,), from None, "balanced" or a mapping."""
    if class_weight is None:
        return None
    classes = sample.schema.classes
    if classes is None:
        raise ParameterError(f"class_weight must be None for regression; got {class_weight!r:.60}")
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            if normalize_label(label) not in classes:
                raise ParameterError(f"class_weight keys must be among the classes {classes}; got {label!r}")
            _CLASS_WEIGHT_RANGE.validate(f"class_weight[{label!r}]", weight)
        return np.array([class_weight.get(label, 1.0) for label in classes], dtype=np.float64)
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise ParameterError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}")
    counts = np.bincount(sample.outputs, sample.frequencies, minlength=len(classes))
    return np.divide(counts.sum(), counts, out=np.ones(len(classes)), where=counts > 0)
