"""A predictor decomposed into its trees and the pipeline steps before them, and the fingerprint of both.

A proof needs each transformed column to derive from one feature, in one of two ways. Either it is nondecreasing in the
feature, as after scaling. Or the feature is *looked up*, as by an encoder: the column is then arbitrary for the step's
categories, and constant for all other values. Only this lineage is read from the steps. The values come from running
them, so they are exact to the last bit.
"""

import hashlib
import pickle
import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
from sklearn import feature_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from psyke_ext.data.preparation.transformers import Discretizer
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.lightgbm import LightGBMAdapter
from psyke_ext.predictors.views import OutputView, ScoreView
from psyke_ext.predictors.wrappers import LabelMapper
from psyke_ext.predictors.xgboost import XGBoostAdapter
from psyke_ext.rules.encoding import Table, is_polars
from psyke_ext.verification.domain import InputDomain
from psyke_ext.verification.trees import lightgbm, scikit_learn, xgboost
from psyke_ext.verification.trees.ensembles import ProofUnavailableError, check_step_parameters

_PREDICTION_METHODS = ("predict", "predict_proba", "decision_function", "transform", "inplace_predict")
_MONOTONIC_TRANSFORMERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.Binarizer,
    Discretizer,
)
_SELECTORS = (
    feature_selection.VarianceThreshold,
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.SelectFromModel,
    feature_selection.RFE,
    feature_selection.RFECV,
)

_BOOSTER_READERS = {"xgboost": xgboost, "lightgbm": lightgbm}


class ColumnLineage(NamedTuple):
    """The origin of a column.

    Attributes
    ----------
    feature_index : int
    is_unchanged : bool
        Whether the column still holds the feature's original values, apart from missing ones.
    lookup_values : tuple, optional
        If the feature has been looked up, the categories of that lookup.
    """

    feature_index: int
    is_unchanged: bool = True
    lookup_values: tuple[Any, ...] | None = None

    def mark_transformed(self) -> ColumnLineage:
        return self._replace(is_unchanged=False)

    def apply_lookup(self, categories: Sequence[Any]) -> ColumnLineage:
        if self.lookup_values is not None:  # any function of a lookup is one
            return self
        if not self.is_unchanged:
            raise ProofUnavailableError("the pipeline takes numbers as categories after it has changed them")
        return ColumnLineage(self.feature_index, False, tuple(value for value in categories if not pd.isna(value)))


def _check_not_patched(model: Any) -> None:
    """Reject an instance that shadows a prediction method of its class."""
    for name in _PREDICTION_METHODS:
        if name in getattr(model, "__dict__", ()):
            raise ProofUnavailableError(f"the {type(model).__name__} has been given a {name} of its own")


def _trace_lineage(step: Any, columns: list[ColumnLineage]) -> list[ColumnLineage]:
    """Return the lineage of a step's output, given that of its input. Types must be exact, not subclasses."""
    if step is None or step == "passthrough":
        return columns
    _check_not_patched(step)
    outputs = _trace_step(step, columns)
    check_step_parameters(step)
    return outputs


def _trace_step(step: Any, columns: list[ColumnLineage]) -> list[ColumnLineage]:
    kind = type(step)
    if kind is Pipeline:
        for _, inner in step.steps:
            columns = _trace_lineage(inner, columns)
        return columns
    if kind is ColumnTransformer and not step.transformer_weights:
        return _trace_column_transformer(step, columns)
    if kind is preprocessing.FunctionTransformer and step.func is None:
        return columns
    if kind in _MONOTONIC_TRANSFORMERS or (kind is preprocessing.KBinsDiscretizer and step.encode == "ordinal"):
        return [column.mark_transformed() for column in columns]
    if kind in _SELECTORS:
        return [columns[index] for index in step.get_support(indices=True)]
    if kind is SimpleImputer and pd.isna(step.missing_values):
        return _trace_imputer(step, columns)
    if kind in (preprocessing.OrdinalEncoder, preprocessing.OneHotEncoder, preprocessing.TargetEncoder):
        return _trace_encoder(step, columns)
    raise ProofUnavailableError(f"proofs cannot follow the features through this {kind.__name__}")


def _trace_column_transformer(step: Any, columns: list[ColumnLineage]) -> list[ColumnLineage]:
    outputs = []
    for name, inner, _ in step.transformers_:
        inputs = [columns[index] for index in step._transformer_to_input_indices[name]]
        if inputs and inner != "drop":
            outputs += _trace_lineage(inner, inputs)
    return outputs


def _trace_imputer(step: Any, columns: list[ColumnLineage]) -> list[ColumnLineage]:
    """Trace an imputer, which drops all-missing columns and appends indicators that are 0 for every value."""
    is_retained = ~pd.isna(step.statistics_) | step.keep_empty_features
    outputs = [columns[index] for index in np.flatnonzero(is_retained)]
    for index in step.indicator_.features_ if step.add_indicator else ():
        outputs.append(ColumnLineage(columns[index].feature_index, False, columns[index].lookup_values or ()))
    return outputs


def _trace_encoder(step: Any, columns: list[ColumnLineage]) -> list[ColumnLineage]:
    n_outputs = len(step.get_feature_names_out())
    widths = getattr(step, "_n_features_outs", [n_outputs // len(columns)] * len(columns))
    outputs = []
    for column, categories, width in zip(columns, step.categories_, widths, strict=True):
        outputs += [column.apply_lookup(categories)] * width
    return outputs


@dataclass(frozen=True)
class PredictorComponents:
    """The components of a predictor.

    Attributes
    ----------
    adapter : XGBoostAdapter, LightGBMAdapter or None
        The wrapper that converts the user's table for a booster.
    steps : list
        The transformers of a pipeline.
    estimator : object
    reader : module
        That of the estimator's library, with the functions `read_ensemble` and `get_state`.
    polars_schema : polars.Schema or None
        The oracle's. If it is set, the steps get polars frames, which they compute in another precision.
    """

    adapter: Any
    steps: list[Any]
    estimator: Any
    reader: ModuleType
    polars_schema: Any

    def transform_rows(self, table: Any) -> Any:
        """Transform the user's rows into the estimator's input."""
        if self.adapter is not None:
            return self.adapter._prepare_table(table)
        if self.steps and self.polars_schema is not None:
            import polars

            table = polars.from_pandas(table).cast(self.polars_schema)
        # Probes are extreme on purpose, so a transformer's warnings about them are irrelevant.
        with warnings.catch_warnings(action="ignore"):
            for step in self.steps:
                table = step.transform(table)
        return table.to_pandas() if is_polars(table) else table


def decompose_predictor(oracle: Oracle) -> PredictorComponents:
    """Unwrap the oracle's predictor. Raise ProofUnavailableError unless every component has a supported type."""
    if type(oracle).predict is not Oracle.predict:
        raise ProofUnavailableError("the oracle has a predict of its own")
    model = oracle._model
    adapter = None
    steps = []
    while True:
        _check_not_patched(model)
        kind = type(model)
        if kind is OutputView:
            raise ProofUnavailableError("the model has several outputs")
        if kind in (XGBoostAdapter, LightGBMAdapter):
            adapter = model
        if kind in (ScoreView, LabelMapper, XGBoostAdapter, LightGBMAdapter):
            model = model.model
        elif kind in (GridSearchCV, RandomizedSearchCV):
            model = model.best_estimator_
        elif kind is FrozenEstimator:
            model = model.estimator
        elif kind is Pipeline:
            check_step_parameters(model)
            steps += [step for _, step in model.steps[:-1] if step is not None and step != "passthrough"]
            model = model.steps[-1][1]
        else:
            return PredictorComponents(adapter, steps, model, _select_reader(model), oracle.polars_schema)


def _select_reader(model: Any) -> ModuleType:
    kind = type(model)
    if kind in scikit_learn.READERS:
        return scikit_learn
    supported_types = list(scikit_learn.READERS)
    for package, reader in _BOOSTER_READERS.items():
        classes = [getattr(sys.modules[package], name) for name in reader.CLASSES if package in sys.modules]
        if kind in classes:
            return reader
        supported_types += classes
    if isinstance(model, tuple(supported_types)):
        raise ProofUnavailableError(f"{kind.__name__} is a subclass, which may answer otherwise than its trees")
    name = kind.__name__ if hasattr(model, "predict") else "function"
    raise ProofUnavailableError(
        f"proofs need a tree ensemble of scikit-learn, XGBoost or LightGBM, and this {name} is none"
    )


class TreeModel:
    """An ensemble, with the transformation from the user's rows to its inputs.

    Attributes
    ----------
    ensemble : TreeEnsemble
    lineages : list of ColumnLineage
        One for each of the trees' columns.
    inconsistent_features : set of int
        The positions of the looked-up features whose new categories are not all treated alike.
    """

    def __init__(self, components: PredictorComponents, domain: InputDomain) -> None:
        self._components = components
        self._domain = domain
        table = domain.build_table(domain.points[:1])
        inputs = [ColumnLineage(position) for position in self._get_column_order(table)]
        for step in components.steps:
            inputs = _trace_lineage(step, inputs)
        sample = components.transform_rows(table)
        if sample.shape[1] != len(inputs):
            raise ProofUnavailableError("the pipeline gives other columns than its steps declare")
        self.ensemble = components.reader.read_ensemble(components.estimator, sample)
        for position, categories in self.ensemble.lookups.items():
            inputs[position] = inputs[position].apply_lookup(categories)
        self.lineages = [inputs[position] for position in self.ensemble.input_indices or range(len(inputs))]
        # Depending on its spelling, XGBoost rejects an unseen category or misreads it. The adapter corrects that.
        is_inconsistent = components.adapter is None and type(components.estimator).__name__ in xgboost.CLASSES
        self.inconsistent_features = {
            inputs[position].feature_index for position in self.ensemble.lookups if is_inconsistent
        }

    def _get_column_order(self, table: Table) -> list[int]:
        """Return the user's columns in training order. A column transformer and an adapter match them by name."""
        components = self._components
        if components.adapter is not None and isinstance(table, pd.DataFrame):
            return components.adapter.get_column_indices(table)
        names = list(getattr(components.steps[0], "feature_names_in_", ())) if components.steps else []
        if not isinstance(table, pd.DataFrame) or not names or not set(names) <= set(table.columns):
            return list(range(table.shape[1]))
        return table.columns.get_indexer(names).tolist()

    def compute_tree_inputs(self, points: np.ndarray, promoted: Collection[int] = ()) -> np.ndarray:
        """Compute the trees' inputs, in shape (n_points, n_columns). `promoted` is as for `build_table`."""
        return self.ensemble.encode_inputs(self._components.transform_rows(self._domain.build_table(points, promoted)))


def compute_model_fingerprint(oracle: Oracle) -> str | None:
    """Return a digest of the pipeline steps and the trees of `oracle`, or None if it has no readable trees.

    A model that is saved and loaded keeps its digest. One that is fitted to other data does not.
    """
    digest = hashlib.sha256()
    pickler = _CanonicalPickler(SimpleNamespace(write=digest.update))
    pickler.fast = True  # no memo, whose entries depend on which equal objects are identical
    try:
        components = decompose_predictor(oracle)
        pickler.dump((components.steps, components.reader.get_state(components.estimator)))
    except ProofUnavailableError, pickle.PicklingError, TypeError, ValueError, AttributeError:
        return None  # no trees, or an unpicklable attribute
    return digest.hexdigest()[:16]


class _CanonicalPickler(pickle.Pickler):
    """Write equal values as equal bytes. The output is only hashed, and is never loaded."""

    @override
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):  # a lambda has no pickle; the supported steps use functions only to fit
            return str, (value.__qualname__,)
        if isinstance(value, pd.Index):
            return list, (value.tolist(),)
        if not isinstance(value, np.ndarray):
            return NotImplemented
        if value.dtype.names:  # the padding between the fields is uninitialized memory
            return list, ([value[name] for name in value.dtype.names],)
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return list, ([value.dtype.str, value.shape, content],)
