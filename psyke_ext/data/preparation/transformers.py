"""Discretization, one-hot encoding and scaling, as one scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from psyke_ext.data.binning import (
    compute_bin_indices,
    compute_quantile_thresholds,
    compute_supervised_thresholds,
    compute_uniform_thresholds,
)
from psyke_ext.data.targets import validate_y
from psyke_ext.errors import ParameterError
from psyke_ext.rules.encoding import to_table
from psyke_ext.rules.features import MAX_CATEGORIES
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.schema_inference import complete_schema
from psyke_ext.type_aliases import ColumnLike, TableLike
from psyke_ext.validation import Choice, IntegerRange, validate_parameters

_SCALERS = {"standard": StandardScaler, "minmax": MinMaxScaler}
_CONSTRAINTS = {
    "discretize": Choice(("width", "frequency", "supervised", None)),
    "scale": Choice((*_SCALERS, None)),
    "n_bins": IntegerRange(2, MAX_CATEGORIES),
}


class Discretizer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer from numbers to bin indices. Unlike `KBinsDiscretizer`, it preserves NaN and can use `y`.

    Its thresholds are rounded and belong to the bin below, as those of rules do, so restated rules are readable.

    Parameters
    ----------
    strategy : {"width", "frequency", "supervised"}, default="frequency"
    n_bins : int, default=4
        The maximum number of bins per column.

    Attributes
    ----------
    cuts_ : list of ndarray of shape (n_cuts,)
        For each column, the thresholds between its bins, in increasing order.
    """

    def __init__(self, strategy: str = "frequency", n_bins: int = 4) -> None:
        self.strategy = strategy
        self.n_bins = n_bins

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Compute the thresholds of each column. Only the supervised strategy needs `y`."""
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        if self.strategy == "supervised" and y is None:
            raise ParameterError("supervised discretization needs y; got None")
        targets = validate_y(y, len(values)) if self.strategy == "supervised" else np.zeros(len(values))
        self.cuts_ = [self._compute_thresholds(column, targets) for column in values.T]
        return self

    def transform(self, X: TableLike) -> np.ndarray:
        """Return the zero-based bin of each value, of shape (n_rows, n_features). NaN is preserved."""
        check_is_fitted(self)
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        columns = zip(values.T, self.cuts_, strict=True)
        return np.column_stack([compute_bin_indices(column, edges, missing_index=np.nan) for column, edges in columns])

    def _compute_thresholds(self, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the thresholds of one column. Both arrays have the shape (n_rows,)."""
        if self.strategy == "width":
            return compute_uniform_thresholds(values, self.n_bins)
        if self.strategy == "frequency":
            return compute_quantile_thresholds(values, self.n_bins)
        return compute_supervised_thresholds(values, targets, self.n_bins)


def prepare(
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    discretize: str | None = None,
    n_bins: int = 4,
    one_hot: bool = True,
    scale: str | None = None,
    schema: Schema | None = None,
) -> ColumnTransformer:
    """Fit a transformer that discretizes, one-hot encodes or scales a table. `restate` maps rules back.

    Dates, and columns that rules cannot use, are dropped.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
        Classes or numbers, which only supervised discretization needs.
    discretize : {"width", "frequency", "supervised"}, optional
        Bin each numeric feature by equal width, by equal frequency, or with a tree fitted to predict `y`.
    n_bins : int, default=4
        The maximum number of bins per numeric feature.
    one_hot : bool, default=True
        Give each category and each bin a column of 0 and 1.
    scale : {"standard", "minmax"}, optional
        Scale each number to mean 0 and variance 1, or to the range from 0 to 1. It excludes `discretize`.
    schema : Schema, optional
        Declarations about the columns, such as which are categorical.

    Returns
    -------
    sklearn.compose.ColumnTransformer
        It is fitted, and its `transform` gives a DataFrame.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [20, 30, 60], "job": ["clerk", "owner", "clerk"]})
    >>> px.prepare(X, scale="minmax").transform(X)
        age  job_clerk  job_owner
    0  0.00        1.0        0.0
    1  0.25        0.0        1.0
    2  1.00        1.0        0.0
    """
    validate_parameters(_CONSTRAINTS, discretize=discretize, scale=scale, n_bins=n_bins)
    if discretize and scale:
        raise ParameterError(f"discretize and scale are mutually exclusive; got {discretize!r} and {scale!r}")
    table = to_table(X)
    numeric_indices, categorical_indices = _split_indices_by_kind(complete_schema(table, schema or Schema()))
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False) if one_hot else "passthrough"
    numeric_step: Any = "passthrough"
    if discretize:
        numeric_step = make_pipeline(Discretizer(discretize, n_bins), encoder)
    elif scale:
        numeric_step = _SCALERS[scale]()
    steps = [("numbers", numeric_step, numeric_indices), ("categories", encoder, categorical_indices)]
    transformer = ColumnTransformer(steps, verbose_feature_names_out=False).set_output(transform="pandas")
    return transformer.fit(table, y)


def _split_indices_by_kind(schema: Schema) -> tuple[list[int], list[int]]:
    """Return the indices of the numeric and of the categorical features to transform."""
    numeric_indices = []
    categorical_indices = []
    for index, feature in enumerate(schema.features):
        if feature.ignored or feature.is_time:
            continue
        if feature.is_number:
            numeric_indices.append(index)
        else:
            categorical_indices.append(index)
    return numeric_indices, categorical_indices
