"""The adapter of XGBoost's boosters and estimators."""

import json
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.errors import require_extra, warn_caller
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.boosters import BoosterAdapter, infer_categories, is_estimator, select_class_indices
from psyke_ext.rules.encoding import Table

_PROBABILITY_OBJECTIVES = ("binary:logistic", "multi:softprob")
_ALL_ROUNDS = (0, 0)


class XGBoostAdapter(BoosterAdapter):
    """An XGBoost model. With `task="regression"`, a classifying booster returns its scores."""

    def __init__(self, model: Any, task: Task | None = None) -> None:
        booster = _get_booster(model)
        learner = json.loads(booster.save_config())["learner"]
        self._objective = learner["objective"]["name"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        n_classes = 0 if task == "regression" else _count_classes(learner)
        super().__init__(model, booster.feature_names, booster.num_features(), n_classes)
        _warn_if_categories_not_stored(booster)

    @property
    @override
    def scores_are_probabilities(self) -> bool:
        return self._objective in _PROBABILITY_OBJECTIVES

    @override
    def _read_model_categories(self) -> dict[int, pd.Index]:
        stored = _read_stored_categories(_get_booster(self.model))
        return {
            index: pd.Index(categories.to_pandas())
            for index, categories in stored.items()
            if not _has_non_ascii_text(categories)
        }

    @override
    def _infer_training_categories(self, frame: pd.DataFrame) -> dict[int, pd.Index]:
        categories = self._read_model_categories()
        for index in _get_categorical_indices(_get_booster(self.model)):
            if index not in categories:
                categories[index] = infer_categories(frame.iloc[:, index])
        return categories

    @override
    def _predict_prepared(self, X: Table) -> np.ndarray:
        if is_estimator(self.model):
            return self.model.predict(X)
        scores = self._predict_scores(X)
        if not hasattr(self, "classes_"):
            return scores
        if self._objective == "multi:softmax":  # the scores are class numbers already
            return scores.astype(int)
        return select_class_indices(scores, cutoff=0 if self._objective == "binary:logitraw" else 0.5)

    @override
    def _predict_margins(self, X: Table) -> np.ndarray:
        if is_estimator(self.model):
            return self.model.predict(X, output_margin=True)
        return self._predict_scores(X, as_margins=True)

    @override
    def _predict_scores(self, X: Table, as_margins: bool = False) -> np.ndarray:
        if self._is_linear:  # it has neither in-place prediction nor rounds to choose from
            from xgboost import DMatrix

            return self.model.predict(
                DMatrix(X), output_margin=as_margins, validate_features=isinstance(X, pd.DataFrame)
            )
        # After early stopping, the estimator uses the rounds up to the best one.
        best_round = self.model.attr("best_iteration")
        rounds = _ALL_ROUNDS if best_round is None else (0, int(best_round) + 1)
        return self.model.inplace_predict(X, iteration_range=rounds, predict_type="margin" if as_margins else "value")


def load_model(path: Path) -> Any:
    """Load a booster from a .json or .ubj file."""
    with require_extra("xgboost"):
        import xgboost
    return xgboost.Booster(model_file=path)


def adapt_model(model: Any, task: Task | None) -> Any:
    """Wrap a booster in its adapter. Return an estimator unchanged."""
    if not is_estimator(model):
        return XGBoostAdapter(model, task).enable_probabilities()
    if model.__sklearn_is_fitted__():
        _warn_if_categories_not_stored(model.get_booster())
    return model


def _get_booster(model: Any) -> Any:
    return model.get_booster() if is_estimator(model) else model


def _count_classes(learner: dict[str, Any]) -> int:
    """Return the class count: zero for a regressor, and for a multi-target model, whose columns are not classes."""
    parameters = learner["learner_model_param"]
    if int(parameters["num_target"]) > 1:
        return 0
    return 2 if learner["objective"]["name"].startswith("binary:") else int(parameters["num_class"])


def _get_categorical_indices(booster: Any) -> list[int]:
    return [index for index, feature_type in enumerate(booster.feature_types or ()) if feature_type == "c"]


def _read_stored_categories(booster: Any) -> dict[int, Any]:
    """Return the training categories as Arrow arrays, by column index. XGBoost stores them since version 3.1."""
    if not _get_categorical_indices(booster) or not hasattr(booster, "get_categories"):
        return {}
    columns = booster.get_categories(export_to_arrow=True).to_arrow()
    return {index: categories for index, (_, categories) in enumerate(columns) if categories is not None}


def _has_non_ascii_text(categories: Any) -> bool:
    """Return whether an Arrow array of stored categories contains non-ASCII text.

    XGBoost 3.2 splits such text at the wrong offsets: "Zürich", "Bern" is stored as "Züric", "hBer". It splits a
    table's categories in the same way, so matching those is left to XGBoost.
    """
    return categories.type == "string" and not all(text.isascii() for text in categories.view("binary").to_pylist())


def _warn_if_categories_not_stored(booster: Any) -> None:
    # Without names the model was trained on an array, whose values are the codes themselves.
    if not booster.feature_names or not _get_categorical_indices(booster) or _read_stored_categories(booster):
        return
    names = ", ".join(repr(booster.feature_names[index]) for index in _get_categorical_indices(booster))
    warn_caller(
        f"this XGBoost model knows the categories of {names} only by position, so its answers are wrong unless the "
        "table has exactly the categories of training, in their order; train and load it with XGBoost 3.1 or later"
    )
