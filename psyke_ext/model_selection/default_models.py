"""The models that the command trains without --model: boosted trees, and a random forest for `discover`."""

import logging

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from psyke_ext.data.targets import MAX_CLASSES
from psyke_ext.data.weights import normalize_weights
from psyke_ext.errors import DataError
from psyke_ext.predictors.base import Task
from psyke_ext.rules.encoding import MISSING_CODE, encode_columns
from psyke_ext.rules.schema import Schema

_MAX_NATIVE_CATEGORIES = 250  # scikit-learn allows 255; a column with more is treated as numeric
_MAX_INTEGER_CLASSES = 10  # a target with more distinct integers is a regression target
_EARLY_STOPPING_MIN_ROWS = 10_000  # scikit-learn's threshold for early_stopping="auto"
_DEFAULT_LEAF_SIZE = 20  # scikit-learn's default, with which a small table would get no split
_TARGET_LEAF_COUNT = 20  # the leaf size of a small table is reduced to allow this many
_MAX_ONE_HOT_CATEGORIES = 32  # a column with more stays one column of codes, so that it cannot dominate the splits
_SEED_LIMIT = 2**32  # of scikit-learn's seeds

log = logging.getLogger(__name__)


def infer_target_task(target: pd.Series) -> Task:
    """Return "regression" for a numeric `target`, unless it has only a few distinct integers."""
    if target.dtype.kind not in "fiu":
        return "classification"
    is_code = (target % 1 == 0).all() and target.nunique() <= _MAX_INTEGER_CLASSES
    return "classification" if is_code else "regression"


class BoostedTrees:
    """Histogram gradient boosting, fitted on construction to the schema's usable columns.

    Attributes
    ----------
    feature_names : list of str
        The usable columns that have at least one value.
    labels : ndarray of shape (n_classes,) or None
        The label of each class index. None in regression.
    """

    def __init__(
        self, X: pd.DataFrame, y: pd.Series, schema: Schema, task: Task, seed: int, weights: np.ndarray | None = None
    ) -> None:
        self.schema = schema
        self.feature_names = [name for name in schema.usable if X[name].notna().any()]
        if not self.feature_names:
            raise DataError("no column is left to learn from; name one in --categorical if it holds categories")
        parameters = {
            "categorical_features": [
                0 < len(schema[name].categories) < _MAX_NATIVE_CATEGORIES for name in self.feature_names
            ],
            "min_samples_leaf": int(np.clip(len(X) // _TARGET_LEAF_COUNT, 1, _DEFAULT_LEAF_SIZE)),
            "random_state": seed % _SEED_LIMIT,
        }
        self.labels: np.ndarray | None = None
        if task == "regression":
            targets = _validate_regression_target(y)
            self.model = HistGradientBoostingRegressor(**parameters)
        else:
            targets, self.labels = _encode_class_labels(y)
            self.model = HistGradientBoostingClassifier(early_stopping=_can_stop_early(targets), **parameters)
        log.info("training boosted trees on %s rows", f"{len(X):,}")
        self.model.fit(
            self._encode_features(X), targets, sample_weight=None if weights is None else normalize_weights(weights)
        )

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        predictions = self.model.predict(self._encode_features(X))
        return predictions if self.labels is None else self.labels[predictions]

    def to_scoring_model(self) -> BoostedTrees:
        """Return the same fitted model, with class probabilities if it is a classifier."""
        if self.labels is None:
            return self
        scorer = BoostedClassifier.__new__(BoostedClassifier)  # calling the class would train it again
        vars(scorer).update(vars(self))
        return scorer

    def _encode_features(self, X: pd.DataFrame) -> np.ndarray:
        columns = encode_columns(self.schema, X, self.feature_names)
        return np.column_stack(list(columns.values()))


class BoostedClassifier(BoostedTrees):
    """Boosted trees that also expose their class scores."""

    @property
    def classes_(self) -> np.ndarray | None:
        return self.labels

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self._encode_features(X))

    def decision_function(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.decision_function(self._encode_features(X))


def train_boosted_trees(
    X: pd.DataFrame, y: pd.Series, schema: Schema, task: Task, seed: int, weights: np.ndarray | None, needs_scores: bool
) -> BoostedTrees:
    """Train the default model. A classifier exposes its scores only if `needs_scores`, since extractors use them."""
    model = BoostedTrees(X, y, schema, task, seed, weights)
    return model.to_scoring_model() if needs_scores else model


def _validate_regression_target(y: pd.Series) -> np.ndarray:
    if y.dtype.kind not in "fiu" or np.isinf(y).any():
        raise DataError(f"regression needs finite numbers, and column {y.name!r} holds other values")
    return y.to_numpy()


def _encode_class_labels(y: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class index, and the sorted labels."""
    class_indices, labels = pd.factorize(y, sort=True)
    looks_like_identifier = len(labels) > max(_MAX_INTEGER_CLASSES, len(y) / 2)
    if len(labels) > MAX_CLASSES or looks_like_identifier:
        raise DataError(f"column {y.name!r} has {len(labels):,} distinct values, too many to be classes")
    return class_indices, np.asarray(labels)


def _can_stop_early(class_indices: np.ndarray) -> bool:
    """Return whether to stop early, which requires a stratified split and so two rows of each class."""
    return len(class_indices) > _EARLY_STOPPING_MIN_ROWS and bool(np.bincount(class_indices).min() > 1)


def make_random_forest(schema: Schema, seed: int) -> Pipeline:
    """Return an unfitted forest for the usable numeric, time and categorical columns, which may have missing values."""
    encoder = FunctionTransformer(_encode_forest_features, kw_args={"schema": schema})
    return make_pipeline(encoder, RandomForestClassifier(random_state=seed % _SEED_LIMIT))


def _encode_forest_features(X: pd.DataFrame, schema: Schema) -> np.ndarray:
    columns = []
    for name, values in encode_columns(schema, X, schema.usable).items():
        feature = schema[name]
        category_count = len(feature.categories)
        if feature.is_number:
            columns.append(values - (feature.low or 0))  # trees work in single precision, too coarse for timestamps
        elif feature.ordered or not 2 < category_count <= _MAX_ONE_HOT_CATEGORIES:
            columns.append(np.where(values == MISSING_CODE, np.nan, values))
        else:
            columns += [values == code for code in range(MISSING_CODE if feature.missing else 0, category_count)]
    return np.column_stack(columns).astype(np.float64)
