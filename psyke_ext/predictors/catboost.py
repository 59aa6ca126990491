"""The CatBoost adapter. CatBoost identifies a category by its text, so the order of categories is irrelevant."""

from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.errors import require_extra
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.boosters import BoosterAdapter, infer_categories
from psyke_ext.rules.encoding import Table


class CatBoostAdapter(BoosterAdapter):
    """A CatBoost model. With `task="regression"`, a native classifier returns its raw scores."""

    scores_are_probabilities = True

    def __init__(self, model: Any, task: Task | None = None) -> None:
        names = model.feature_names_
        has_names = names != [str(index) for index in range(len(names))]
        n_classes = 0 if task == "regression" else len(model.classes_)
        super().__init__(model, names if has_names else None, len(names), n_classes)
        self._categorical_indices = set(model.get_cat_feature_indices())

    @override
    def _predict_prepared(self, X: Table) -> np.ndarray:
        if hasattr(self, "classes_"):
            return self.model.predict(X, prediction_type="Class")
        # A native model would return the logarithm, whereas CatBoostRegressor gives the count or the amount.
        loss = self.model.get_all_params().get("loss_function", "")
        if _is_base_class(self.model) and loss.startswith(("Poisson", "Tweedie")):
            return self.model.predict(X, prediction_type="Exponent")
        return self.model.predict(X)

    @override
    def _predict_scores(self, X: Table) -> np.ndarray:
        return self.model.predict(X, prediction_type="Probability")

    @override
    def _predict_margins(self, X: Table) -> np.ndarray:
        return self.model.predict(X, prediction_type="RawFormulaVal")

    @override
    def _get_batch_categories(self, batch: pd.DataFrame) -> dict[int, pd.Index]:
        return {index: infer_categories(batch.iloc[:, index]) for index in self._categorical_indices}


def load_model(path: Path) -> Any:
    """Load a model from a .cbm file."""
    with require_extra("catboost"):
        import catboost
    return catboost.CatBoost().load_model(str(path))


def adapt_model(model: Any, task: Task | None) -> Any:
    """Wrap a fitted native model in its adapter. Return an estimator unchanged."""
    return CatBoostAdapter(model, task).enable_probabilities() if _is_base_class(model) and model.is_fitted() else model


def _is_base_class(model: Any) -> bool:
    return type(model).__name__ == "CatBoost"
