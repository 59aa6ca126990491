"""The inputs of a study: its protocol, data sets, splits, generators, white boxes and black boxes.

The built-in black boxes are tuned as in appendix 0.C.3 of the PRELIM paper.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, override

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_sample_weight

from psyke_ext.data.targets import validate_y
from psyke_ext.errors import DataError, OracleError, ParameterError, require_extra
from psyke_ext.extractors.white_boxes.base import N_FOLDS
from psyke_ext.model_selection.study_checkpoints import compute_fingerprint
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task, get_estimator_type, get_final_step
from psyke_ext.predictors.outputs import infer_task
from psyke_ext.rules.encoding import Table, encode_columns, take_rows, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.validation import Choice

MIN_SPLIT_ROWS = 2 * N_FOLDS  # to train on, and to test on

BASELINE = "no"  # the generator name of the runs that use only the real rows
_MAX_NAME_LENGTH = 50

BLACK_BOXES = ("rf", "bt")  # a random forest, and boosted trees


@dataclass(frozen=True)
class StudyProtocol:
    """The parameters of `study` that affect the scores. Its `repr` is part of a checkpoint's keys."""

    n_splits: int
    n_samples: int | None
    n_candidates: int
    class_weight: str | None
    seed: int


@dataclass(frozen=True)
class StudyDataset:
    """One data set of a study.

    Attributes
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,)
        Numbers, or class indices.
    schema : Schema
        Without ranges. Each split must infer its own, or the test rows would leak into them.
    has_classes : bool
    labels : array of shape (n_classes,), or None
        The original class labels.
    frame_dtypes : dict or None
        The dtypes of the input frame by column, if it was converted to an array.
    """

    X: Table
    y: np.ndarray
    schema: Schema
    has_classes: bool
    labels: np.ndarray | None = None
    frame_dtypes: dict[Any, Any] | None = None

    @classmethod
    def from_table(cls, name: str, X: Any, y: Any, size: int, task: Task | None) -> StudyDataset:
        """Validate the input table, which must be large enough to train on `size` rows and test on the others."""
        table = to_table(X)
        outputs = validate_y(y, len(table))
        schema = Schema.infer(table)
        if len(table) < size + MIN_SPLIT_ROWS:
            raise ParameterError(
                f"{name} has {len(table):,} rows, so sizes must be <= {len(table) - MIN_SPLIT_ROWS:,}; got {size:,}"
            )
        if not schema.usable:
            raise DataError(f"{name} has no column that rules can use")
        dtypes = None
        if all(map(_is_complete_numeric, schema.features)):
            dtypes = table.dtypes.to_dict() if isinstance(table, pd.DataFrame) else None
            table = np.asarray(table, dtype=np.float64)  # a forest then needs no wrapper, so CMM can read its leaves
        unbounded_schema = Schema(tuple(map(_drop_range, schema.features)))
        if (task or infer_task(outputs)) == "regression":
            return cls(table, outputs.astype(float), unbounded_schema, has_classes=False, frame_dtypes=dtypes)
        class_indices, labels = pd.factorize(outputs, sort=True)
        return cls(table, class_indices, unbounded_schema, has_classes=True, labels=labels, frame_dtypes=dtypes)

    def restore_columns(self, rows: Table) -> Table:
        """Convert rows like those of `X` to the columns and dtypes of the input frame."""
        if self.frame_dtypes is None:
            return rows
        return pd.DataFrame(rows, columns=list(self.frame_dtypes)).astype(self.frame_dtypes)

    def get_class_index(self, label: Any) -> int:
        """Return the index that encodes the class `label` in `y`."""
        classes = [] if self.labels is None else self.labels.tolist()
        if label not in classes:
            raise ParameterError(f"positive must be one of {classes}; got {label!r}")
        return classes.index(label)


def _is_complete_numeric(feature: Feature) -> bool:
    return feature.is_number and not feature.is_time and not feature.missing


def _drop_range(feature: Feature) -> Feature:
    return Feature(feature.name, feature.kind, feature.categories, unit=feature.unit, ordered=feature.ordered)


def select_split_rows(n_rows: int, size: int, split: int, protocol: StudyProtocol) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `size` training rows of split number `split`, and of the test rows.

    As in the paper, training sets are evenly spaced windows of one permutation, which minimizes their overlap.
    """
    order = np.random.default_rng(protocol.seed).permutation(n_rows)
    start = (n_rows - size) * split // max(protocol.n_splits - 1, 1)
    end = start + size
    return order[start:end], np.concatenate([order[:start], order[end:]])


class StudyEntry(NamedTuple):
    """One generator, white box or black box."""

    name: str  # in tables
    value: Any
    key: str  # in a checkpoint, where it depends on the content and not on the name


NO_GENERATOR = StudyEntry(BASELINE, None, BASELINE)


def build_entries(kind: str, items: Any, resolve: Callable[[Any], Any], has_checkpoint: bool) -> list[StudyEntry]:
    """Build entries from a list, a mapping of names, or one item. `resolve` validates an item and returns its value."""
    items_by_name = _assign_names(items)
    if not items_by_name:
        resolve("")  # its error lists the choices
    entries = []
    for name, item in items_by_name.items():
        if kind == "generator" and name == BASELINE and isinstance(items, Mapping):
            raise ParameterError(f"{BASELINE!r} names the baseline, which always runs; give the generator another name")
        value = resolve(item)
        key = compute_fingerprint(value, f"{kind} {name!r}") if has_checkpoint else name
        entries.append(StudyEntry(name, value, key))
    return entries


def _assign_names(items: Any) -> dict[str, Any]:
    if isinstance(items, Mapping):
        if not all(isinstance(name, str) and name for name in items):
            raise ParameterError(f"names must be non-empty strings; got {list(items)!r:.60}")
        return dict(items)
    is_one_item = isinstance(items, str) or hasattr(items, "fit") or not hasattr(items, "__iter__")
    items_by_name: dict[str, Any] = {}
    for item in [items] if is_one_item else items:
        if isinstance(item, str):
            items_by_name[str(item)] = str(item)
        else:
            items_by_name[_make_unique_name(_derive_name(item), items_by_name)] = item
    return items_by_name


def _derive_name(item: Any) -> str:
    """Return the `repr` of an estimator if it is short and stable, and otherwise the class name."""
    text = " ".join(repr(item).split()).removesuffix("()")
    is_readable = isinstance(item, BaseEstimator) and len(text) <= _MAX_NAME_LENGTH and " at 0x" not in text
    return text if is_readable else type(item).__name__


def _make_unique_name(name: str, used_names: Mapping[str, Any]) -> str:
    candidate = name
    number = 1
    while candidate in used_names:
        number += 1
        candidate = f"{name} #{number}"
    return candidate


def resolve_black_box(black_box: Any) -> Any:
    """Return one of `BLACK_BOXES`, or an unfitted clone of an estimator."""
    if isinstance(black_box, str):
        Choice(BLACK_BOXES).validate("black_box", black_box)
        return black_box
    if isinstance(black_box, type) or not all(
        hasattr(black_box, method) for method in ("fit", "predict", "get_params")
    ):
        raise ParameterError(
            "a black box is refitted on each split, so it must be 'rf', 'bt' or an estimator with fit, "
            f"predict and get_params; got {black_box!r:.60}"
        )
    try:
        return clone(black_box)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise ParameterError(f"the black box {type(black_box).__name__} cannot be cloned: {error}") from error


def build_black_box_search(name: str, data: StudyDataset, protocol: StudyProtocol) -> RandomizedSearchCV:
    """Return the unfitted hyperparameter search of a built-in black box."""
    if name == "rf":
        model, space = _build_random_forest(data, protocol.seed)
        n_candidates = len(space["max_features"])
    else:
        model, space = _build_boosted_trees(data, protocol.seed)
        n_candidates = protocol.n_candidates
    scoring = "balanced_accuracy" if protocol.class_weight else None
    return RandomizedSearchCV(
        model, space, n_iter=n_candidates, cv=KFold(N_FOLDS), scoring=scoring, random_state=protocol.seed
    )


def _build_random_forest(data: StudyDataset, seed: int) -> tuple[Any, dict[str, Any]]:
    model_class = RandomForestClassifier if data.has_classes else RandomForestRegressor
    n_features = len(data.schema.usable)
    choices = {min(2, n_features), math.isqrt(n_features), n_features}
    return model_class(random_state=seed), {"max_features": sorted(choices)}


def _build_boosted_trees(data: StudyDataset, seed: int) -> tuple[Any, dict[str, Any]]:
    with require_extra("xgboost"):
        import xgboost
    model_class = xgboost.XGBClassifier if data.has_classes else xgboost.XGBRegressor
    space = {  # scipy's `uniform` takes the lower bound and the width
        "n_estimators": stats.randint(10, 991),
        "learning_rate": stats.uniform(0.0001, 0.1999),
        "gamma": stats.uniform(0, 0.4),
        "subsample": stats.uniform(0.5, 0.5),
    }
    return model_class(max_depth=6, n_jobs=1, random_state=seed), space


def train_black_box(black_box: Any, data: StudyDataset, rows: np.ndarray, protocol: StudyProtocol) -> Oracle:
    """Fit the result of `resolve_black_box` on `rows`. The oracle maps tables like `data.X` to values like `data.y`."""
    if isinstance(black_box, str):
        return _tune_black_box(black_box, data, rows, protocol)
    task: Task = "classification" if data.has_classes else "regression"
    estimator_type = get_estimator_type(black_box)
    if estimator_type == ("regressor" if data.has_classes else "classifier"):
        raise OracleError(
            f"{type(black_box).__name__} is a {estimator_type}, which does not suit a data set for {task}"
        )
    adapter = _UserClassifierAdapter(black_box, data) if data.has_classes else _UserModelAdapter(black_box, data)
    try:
        return Oracle(adapter.fit(rows, protocol), task, n_jobs=1)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise OracleError(
            f"{type(black_box).__name__} could not be trained: {type(error).__name__}: {cause}"
        ) from error


class _UserModelAdapter:
    """A wrapper that passes the original columns to a clone of the user's estimator."""

    def __init__(self, model: Any, data: StudyDataset) -> None:
        self.model = clone(model)
        self.data = data

    def fit(self, rows: np.ndarray, protocol: StudyProtocol) -> Self:
        parameters = self.model.get_params()
        unseeded = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        if unseeded:
            self.model.set_params(**dict.fromkeys(unseeded, protocol.seed))
        y = self._convert_targets(self.data.y[rows])
        weights = {}
        if protocol.class_weight:
            step = f"{self.model.steps[-1][0]}__" if isinstance(self.model, Pipeline) else ""
            weights[f"{step}sample_weight"] = compute_sample_weight(protocol.class_weight, self.data.y[rows])
        self.model.fit(self.data.restore_columns(take_rows(self.data.X, rows)), y, **weights)
        return self

    def _convert_targets(self, y: np.ndarray) -> np.ndarray:
        return y

    def predict(self, X: Table) -> np.ndarray:
        return np.ravel(self.model.predict(self.data.restore_columns(X)))


class _UserClassifierAdapter(_UserModelAdapter):
    """A wrapper that also passes the original labels, which parameters may name. XGBoost requires indices instead."""

    @override
    def _convert_targets(self, y: np.ndarray) -> np.ndarray:
        self._class_indices, codes = np.unique(y, return_inverse=True)
        is_xgboost = type(get_final_step(self.model)).__module__.startswith("xgboost")
        labels = (
            np.arange(len(self._class_indices)) if is_xgboost else np.asarray(self.data.labels)[self._class_indices]
        )
        self._labels = pd.Index(labels).infer_objects()
        return self._labels.to_numpy()[codes]

    def _to_class_indices(self, labels: np.ndarray) -> np.ndarray:
        codes = self._labels.get_indexer(pd.Index(labels))
        if (codes < 0).any():
            raise OracleError(f"{type(self.model).__name__} predicted a class that is not in its training rows")
        return self._class_indices[codes]

    @override
    def predict(self, X: Table) -> np.ndarray:
        return self._to_class_indices(super().predict(X))

    @property
    def classes_(self) -> np.ndarray:
        return self._to_class_indices(self.model.classes_)

    @property
    def predict_proba(self) -> Callable[[Table], np.ndarray]:
        """A property, so that it is absent if the model lacks it."""
        probabilities = self.model.predict_proba
        return lambda X: probabilities(self.data.restore_columns(X))[:, : len(self._class_indices)]


def _tune_black_box(name: str, data: StudyDataset, rows: np.ndarray, protocol: StudyProtocol) -> Oracle:
    """Return the best model for the training `rows`, as an oracle of tables like `data.X`."""
    y = data.y[rows]
    classes = None
    if data.has_classes:
        classes, y = np.unique(y, return_inverse=True)  # XGBoost needs them numbered consecutively from 0
    weights = {"sample_weight": compute_sample_weight(protocol.class_weight, y)} if protocol.class_weight else {}
    inputs = _encode_matrix(data.schema, take_rows(data.X, rows))
    model = build_black_box_search(name, data, protocol).fit(inputs, y, **weights).best_estimator_

    is_forest_of_array = name == "rf" and isinstance(data.X, np.ndarray)  # CMM can read its leaves, if it is unwrapped
    if classes is None:
        regressor = model if is_forest_of_array else _EncodedRegressor(model, data.schema)
        return Oracle(regressor, "regression", n_jobs=1)
    is_unwrapped = is_forest_of_array and np.array_equal(classes, model.classes_)
    classifier = model if is_unwrapped else _EncodedClassifier(model, data.schema, classes)
    return Oracle(classifier, "classification", n_jobs=1)


class _EncodedRegressor:
    """A wrapper that passes encoded columns to a model."""

    def __init__(self, model: Any, schema: Schema) -> None:
        self.model = model
        self.schema = schema

    def predict(self, X: Table) -> np.ndarray:
        return self.model.predict(_encode_matrix(self.schema, X)).astype(np.float64)


class _EncodedClassifier:
    """A wrapper that passes encoded columns to a model, and maps its class indices to those of the study."""

    def __init__(self, model: Any, schema: Schema, classes: np.ndarray) -> None:
        self.model = model
        self.schema = schema
        self.classes_ = classes

    def predict(self, X: Table) -> np.ndarray:
        return self.classes_[self.model.predict(_encode_matrix(self.schema, X))]

    def predict_proba(self, X: Table) -> np.ndarray:
        probabilities = self.model.predict_proba(_encode_matrix(self.schema, X))
        return probabilities[:, : len(self.classes_)]  # XGBoost gives two columns even for one class


def _encode_matrix(schema: Schema, X: Table) -> np.ndarray:
    return np.column_stack(list(encode_columns(schema, X, schema.usable).values()))
