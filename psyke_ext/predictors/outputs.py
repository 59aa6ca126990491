"""Call a predictor on one batch, validate and align its output, and infer its task.

An *output* is either an array of shape (n_rows,), with a label or a number for each row, or a frame of shape
(n_rows, n_classes), with a column of *scores* for each class, under the class's name. The highest score wins.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import OracleError, ParameterError, warn_caller
from psyke_ext.predictors.base import Task, get_estimator_type
from psyke_ext.predictors.request import format_label_list
from psyke_ext.rules.encoding import Table, is_polars

type PredictorOutput = Any  # an array of predictions or a frame of scores
type QueryFunction = Callable[[Any, Table], PredictorOutput]  # calls a predictor on one batch

MAX_INTEGER_CLASSES = 50
_SUM_TOLERANCE = 0.02  # probabilities may be rounded to two decimals, or computed in half precision


class OutputSelectionError(OracleError, ParameterError):
    """Raised when the option `output` does not match what the predictor returns."""


def query_batch(model: Any, request: tuple[QueryFunction, Table, Any]) -> PredictorOutput:
    """Call `model` on the batch in `request`, as a polars frame if `request` has a polars schema."""
    query_function, batch, polars_schema = request
    if polars_schema is None:
        return query_function(model, batch)
    import polars

    return query_function(model, polars.from_pandas(batch).cast(polars_schema))


def query_output(predictor: Any, batch: Table) -> PredictorOutput:
    """Return the validated output of `predict`, or of `predictor` itself if it is a function."""
    values, column_names = _call_predictor(getattr(predictor, "predict", predictor), batch)
    n_rows = len(batch)
    if values.shape in ((n_rows,), (n_rows, 1)):
        return validate_predictions(values.ravel())
    has_columns = values.ndim == 2 and len(values) == n_rows and values.size > 0
    if not has_columns or _are_input_columns(column_names, batch, values):
        raise _build_shape_error(values.shape, n_rows)
    return _validate_scores(values, column_names or _infer_class_names(predictor, values.shape[1]))


def query_probabilities(predictor: Any, batch: Table) -> np.ndarray:
    """Return the validated output of `predict_proba`, in shape (n_rows, n_classes) and in `classes_` order."""
    values, column_names = _call_predictor(predictor.predict_proba, batch)
    classes = list(predictor.classes_)
    probabilities = _try_convert_to_floats(values)
    if probabilities is None or values.shape != (len(batch), len(classes)) or not np.isfinite(probabilities).all():
        raise OracleError("predict_proba must return one finite number for each row and class")
    if set(column_names) == set(classes):
        return probabilities[:, [column_names.index(label) for label in classes]]
    return probabilities


def concatenate_outputs(outputs: Sequence[PredictorOutput]) -> PredictorOutput:
    """Concatenate the outputs of several batches, which must have the same columns."""
    are_scores = [isinstance(output, pd.DataFrame) for output in outputs]
    if not any(are_scores):
        return np.concatenate(outputs)
    if not all(are_scores) or any(set(output.columns) != set(outputs[0].columns) for output in outputs):
        raise OracleError("the predictor must return the same columns for every batch of rows")
    return pd.concat(outputs, ignore_index=True)


def select_top_classes(scores: pd.DataFrame) -> np.ndarray:
    """Return the name of the column with the highest score in each row."""
    return scores.columns.to_numpy()[scores.to_numpy().argmax(axis=1)]


def check_class_scores(columns: pd.DataFrame, predictor: Any, task: Task | None, y_names: Sequence[Any]) -> None:
    """Reject columns that are known to be several targets, and warn if they may be. `y_names` name the targets."""
    scores = columns.to_numpy()
    owner = _get_method_owner(predictor)
    estimator_type = get_estimator_type(owner)
    # The `predict` of a declared classifier gives labels, so its columns are targets. Its other methods give scores.
    is_predict = owner is predictor or getattr(predictor, "__name__", "") == "predict"
    has_several_labels = estimator_type == "classifier" and is_predict
    is_regression = task == "regression" or (task is None and estimator_type == "regressor")
    if has_several_labels or is_regression:
        is_named = not isinstance(columns.columns[0], int | np.integer) or len(y_names) != columns.shape[1]
        raise build_multioutput_error(list(columns.columns) if is_named else y_names)
    is_classification = task == "classification" or hasattr(owner, "classes_")
    if not (is_classification or are_probabilities(scores) or are_log_probabilities(scores)):
        warn_caller(
            f"the predictor's {scores.shape[1]} columns are not probabilities, but are taken as the scores of classes. "
            "If they are, say task='classification'; if they are separate outputs, pick one of "
            f"{format_label_list(list(columns.columns))} with output="
        )


def build_multioutput_error(names: Sequence[Any]) -> OutputSelectionError:
    """Return the error for a predictor of several targets, of which none is selected."""
    return OutputSelectionError(
        f"the predictor gives {len(names)} outputs for each row, and rules explain one; "
        f"pick one of {format_label_list(names)} with output="
    )


def validate_probabilities(scores: np.ndarray) -> np.ndarray:
    """Check that `scores`, of shape (n_rows, n_classes), are probabilities, and clip rounding errors to [0, 1]."""
    clipped = np.clip(scores, 0, 1)
    if not are_probabilities(clipped) or not np.allclose(scores, clipped, rtol=0, atol=_SUM_TOLERANCE):
        raise OracleError(
            "the predictor's scores are not probabilities, which are from 0 to 1 and add up to 1; "
            "say response='decision' for other scores of classes, or pick one of several outputs with output="
        )
    return clipped


def are_probabilities(scores: np.ndarray) -> bool:
    """Return whether each row of `scores`, of shape (n_rows, n_classes), is a distribution."""
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, rtol=0, atol=_SUM_TOLERANCE))


def are_log_probabilities(scores: np.ndarray) -> bool:
    """Return whether each row of `scores`, of shape (n_rows, n_classes), is the logarithm of a distribution."""
    return bool((scores <= 0).all()) and are_probabilities(np.exp(scores))


def _get_method_owner(predictor: Any) -> Any:
    """Return the model behind a bound method such as `model.predict_proba`, or else `predictor` itself."""
    return getattr(predictor, "__self__", predictor)


def _build_shape_error(shape: tuple[int, ...], n_rows: int) -> OracleError:
    return OracleError(
        "the predictor must return one value for each row, or a score for each row and class, "
        f"but gave shape {shape} for {n_rows:,} rows"
    )


def _call_predictor(method: Callable[[Table], Any], batch: Table) -> tuple[np.ndarray, list[Any]]:
    """Return the result of `method` in the row order of `batch`, and its column names if it is a frame."""
    # A copy, since a predictor may write to its input.
    rows = batch if is_polars(batch) else batch.copy()
    if isinstance(rows, pd.DataFrame):
        rows = materialize_reversed_index(rows)
    try:
        result = method(rows)
        values = np.asarray(result)
    except OutputSelectionError:
        raise
    except Exception as error:
        raise OracleError(f"the predictor raised {type(error).__name__}: {error}") from error
    if isinstance(result, pd.Series | pd.DataFrame) and len(result) == len(batch):
        values = np.asarray(align_to_batch(result, batch))
    is_frame = isinstance(result, pd.DataFrame) or is_polars(result)
    return values, list(result.columns) if is_frame else []


def validate_predictions(predictions: np.ndarray) -> np.ndarray:
    """Return `predictions`, of shape (n_rows,). Raise OracleError if any is missing or infinite."""
    _reject_missing_values(pd.isna(predictions))
    if predictions.dtype.kind in "fO" and ((predictions == np.inf) | (predictions == -np.inf)).any():
        raise OracleError("the predictor returned an infinite value")
    return predictions


def _validate_scores(values: np.ndarray, classes: Sequence[Any]) -> pd.DataFrame:
    _reject_missing_values(pd.isna(values).any(axis=1))
    scores = _try_convert_to_floats(values)
    if scores is None:  # labels are not scores, so each column is a target
        raise build_multioutput_error(classes)
    if len(set(classes)) < len(classes):
        raise OracleError(f"the predictor's columns name the classes, so they must differ, but are {list(classes)}")
    return pd.DataFrame(scores, columns=classes)


def _reject_missing_values(is_missing: np.ndarray) -> None:
    if is_missing.any():
        raise OracleError(f"the predictor returned NaN or None for {is_missing.sum():,} of {len(is_missing):,} rows")


def _try_convert_to_floats(values: np.ndarray) -> np.ndarray | None:
    """Return `values` as doubles, or None if they are not numbers."""
    if values.dtype.kind not in "biufO":
        return None
    try:
        return values.astype(np.float64)
    except TypeError, ValueError:
        return None


def _are_input_columns(column_names: list[Any], batch: Table, values: np.ndarray) -> bool:
    """Return whether the predictor returned columns of its input, as a transformer does, and not probabilities."""
    is_named = any(isinstance(name, str) for name in column_names)
    if not is_named or not set(column_names) <= set(getattr(batch, "columns", ())):
        return False
    scores = _try_convert_to_floats(values)
    return scores is None or not are_probabilities(scores)


def _infer_class_names(predictor: Any, n_columns: int) -> list[Any]:
    """Return names for unnamed columns: the model's classes if their count matches, and otherwise 0, 1, 2."""
    classes = list(getattr(_get_method_owner(predictor), "classes_", ()))
    is_flat = all(np.ndim(label) == 0 for label in classes)  # a model with several targets has a list for each
    return classes if is_flat and len(classes) == n_columns else list(range(n_columns))


def align_to_batch(output: pd.Series | pd.DataFrame, batch: Table) -> pd.Series | pd.DataFrame:
    """Reorder `output`, which has as many rows as `batch`, to the row order of `batch`.

    A predictor that sorts or groups its rows returns them in another order, which only the index reveals. But an index
    may also be unrelated: `pd.Series(values)` has a new range, and `rates[rows["job"]]` is indexed by jobs. So `output`
    is reordered only if its index is a permutation of keys that identify the rows.
    """
    if _is_default_index(output.index):
        return output
    for row_keys in _iterate_row_keys(batch, output.index.name):
        output_keys = _select_last_levels(output.index, row_keys.nlevels)
        if output_keys.equals(row_keys):
            return output
        if _have_same_values(output_keys, row_keys):
            if not row_keys.is_unique:
                raise OracleError(
                    "the predictor returned its answers in another order, and their index has repeated values, so "
                    "they cannot be matched to the rows; keep the order, or give the rows a unique index"
                )
            return output.iloc[output_keys.get_indexer(row_keys)]
    return output


def materialize_reversed_index(batch: pd.DataFrame) -> pd.DataFrame:
    """Materialize a reversed RangeIndex, which would be mistaken for a default index once it is sorted."""
    if isinstance(batch.index, pd.RangeIndex) and batch.index.step < 0:
        return batch.set_axis(pd.Index(batch.index.to_numpy(), name=batch.index.name))
    return batch


def _is_default_index(index: pd.Index) -> bool:
    """Return whether `index` is pandas's default index."""
    return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1 and index.name is None


def _iterate_row_keys(batch: Table, index_name: object) -> Iterator[pd.Index]:
    """Yield the keys by which the predictor may have indexed its output, the most likely first."""
    if isinstance(batch, pd.DataFrame):
        if index_name is not None and index_name in batch.columns:  # after set_index or groupby
            yield pd.Index(batch[index_name])
        yield batch.index
    yield pd.RangeIndex(len(batch))  # after reset_index, or in a frame that the predictor made of an array


def _select_last_levels(index: pd.Index, n_levels: int) -> pd.Index:
    """Drop the leading levels that `groupby(...).apply` adds to `index`."""
    extra_level_count = index.nlevels - n_levels
    return index.droplevel(list(range(extra_level_count))) if extra_level_count > 0 else index


def _have_same_values(first: pd.Index, second: pd.Index) -> bool:
    return first.nlevels == second.nlevels and bool(first.isin(second).all() and second.isin(first).all())


def infer_task(predictions: np.ndarray) -> Task:
    """Infer the task from `predictions` of shape (n_rows,).

    Text, booleans, a few integers, and floats that are all 0 or 1, are classes.
    """
    value_type = pd.api.types.infer_dtype(predictions)
    if value_type == "integer":
        return "classification" if len(pd.unique(predictions)) <= MAX_INTEGER_CLASSES else "regression"
    if value_type in ("floating", "mixed-integer-float", "decimal"):
        return "classification" if np.isin(predictions, (0, 1)).all() else "regression"
    return "classification"


def to_numeric_predictions(predictions: np.ndarray) -> np.ndarray:
    """Convert a regressor's `predictions`, of shape (n_rows,), to doubles."""
    try:
        return predictions.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise OracleError(f"regression needs numbers, but the predictor returned {predictions[0]!r}") from error
