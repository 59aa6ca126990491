"""The adapter of LightGBM's boosters and estimators.

LightGBM stores a list of categories for each column that had pandas's category type in training, but not which
columns those were. Its list of categorical features does not identify them: it omits an ordered category, and includes
a column of integer codes. So the lists are matched to the columns by their values.
"""

import math
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError, require_extra
from psyke_ext.predictors.base import Adapter, Task, iterate_output_models
from psyke_ext.predictors.boosters import BoosterAdapter, compute_category_codes, is_estimator, select_class_indices
from psyke_ext.predictors.request import format_label_list
from psyke_ext.rules.encoding import Table

_TIE_BREAK = 1e-6  # less than any difference in the fraction of values that match


class LightGBMAdapter(BoosterAdapter):
    """A LightGBM model. With `task="regression"`, a classifying booster returns its probabilities."""

    def __init__(self, model: Any, task: Task | None = None) -> None:
        booster = model.booster_ if is_estimator(model) else model
        header = booster.dump_model(num_iteration=1)
        names = booster.feature_name()
        self._objective = header.get("objective", "").partition(" ")[0]
        self._category_lists = [pd.Index(categories) for categories in booster.pandas_categorical or ()]
        # The training range of each feature. LightGBM stores none for a feature that it could not split.
        self._feature_infos = [header["feature_infos"].get(name) for name in names]
        if is_estimator(model):
            n_classes = len(getattr(model, "classes_", ()))
        else:
            n_classes = 0 if task == "regression" else _count_classes(self._objective, header)
        has_names = names[0] != "Column_0"
        super().__init__(model, names if has_names else None, len(names), n_classes)

    @property
    @override
    def scores_are_probabilities(self) -> bool:
        return self._objective in ("binary", "multiclass") or hasattr(self.model, "predict_proba")

    @override
    def _to_stored_name(self, name: Any) -> str:
        return to_stored_name(name)

    @override
    def _predict_prepared(self, X: Table) -> np.ndarray:
        if is_estimator(self.model):
            return self.model.predict(X)
        scores = self._predict_scores(X)
        return select_class_indices(scores) if hasattr(self, "classes_") else scores

    @override
    def _predict_margins(self, X: Table) -> np.ndarray:
        return self.model.predict(X, raw_score=True)

    @override
    def _read_model_categories(self) -> dict[int, pd.Index]:
        """Return the lists by column index, if no other column can have held category codes."""
        max_category_count = max(map(len, self._category_lists), default=0)
        indices = [
            index
            for index, feature_info in enumerate(self._feature_infos)
            if _can_hold_codes(feature_info, max_category_count)
        ]
        if len(indices) != len(self._category_lists):
            return {}
        return dict(zip(indices, self._category_lists, strict=True))

    @override
    def _infer_training_categories(self, frame: pd.DataFrame) -> dict[int, pd.Index]:
        if frame.shape[1] != self.n_features_in_:
            raise DataError(f"the model takes {self.n_features_in_} columns, but the table has {frame.shape[1]}")
        indices = [index for index, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
        if len(indices) != len(self._category_lists):
            indices = _solve_ordered_assignment(self._compute_match_matrix(frame))
        return dict(zip(indices, self._category_lists, strict=True))

    def _compute_match_matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """Score each category list against each column, in shape (n_lists, n_columns)."""
        match_scores = np.empty((len(self._category_lists), frame.shape[1]))
        for index, feature_info in enumerate(self._feature_infos):
            values = frame.iloc[:, index].dropna().drop_duplicates()
            match_scores[:, index] = [
                _compute_match_score(categories, values, feature_info) for categories in self._category_lists
            ]
        return match_scores


def load_model(path: Path) -> Any:
    """Load a booster from a text file."""
    with require_extra("lightgbm"):
        import lightgbm
    if b"end of trees" not in path.read_bytes():  # LightGBM aborts the whole process on a truncated file
        raise ValueError("the file is truncated: it has no 'end of trees' marker")
    return lightgbm.Booster(model_file=path)


def adapt_model(model: Any, task: Task | None) -> Any:
    """Wrap a booster or a fitted estimator in its adapter. On their own, both take columns by position."""
    if is_estimator(model) and not model.__sklearn_is_fitted__():
        return model
    return LightGBMAdapter(model, task).enable_probabilities()


def to_stored_name(name: Any) -> str:
    """Return the name that LightGBM stores for a training column called `name`."""
    return str(name).replace(" ", "_")


def passes_columns_to_lightgbm(model: Any) -> bool:
    """Return whether a LightGBM model gets the table's own columns, and not the output of a pipeline's transformer."""
    members = list(iterate_output_models(model))
    if any(len(getattr(member, "steps", ())) > 1 for member in members):
        return False
    classes = [cls for member in members for cls in type(member).__mro__]
    return LightGBMAdapter in classes or any(cls.__module__.partition(".")[0] == "lightgbm" for cls in classes)


def check_column_order(predictor: Any, table: Table) -> None:
    """Raise DataError if a LightGBM model that has no adapter would get the columns of `table` in the wrong order.

    That is a model inside a search or a pipeline, a subclass, or a method such as `model.predict_proba`.
    """
    model = getattr(predictor, "__self__", predictor)
    is_adapted = isinstance(model, Adapter) or (model is predictor and type(model).__module__.startswith("lightgbm."))
    if is_adapted or not isinstance(table, pd.DataFrame):
        return
    is_booster = hasattr(model, "feature_name") and passes_columns_to_lightgbm(model)
    stored_names = list(model.feature_name() if is_booster else getattr(model, "feature_names_in_", ()))
    names = [to_stored_name(name) for name in table.columns]
    if names != stored_names and set(stored_names) == set(names) and passes_columns_to_lightgbm(model):
        raise DataError(
            f"LightGBM needs the columns in the order {format_label_list(stored_names)}; "
            f"got {format_label_list(list(table))}"
        )


def _count_classes(objective: str, header: dict[str, Any]) -> int:
    """Return the class count, which is zero for a regressor."""
    if objective == "binary":
        return 2
    return header["num_class"] if header["num_class"] > 1 else 0


def _can_hold_codes(feature_info: dict[str, Any] | None, n_categories: int) -> bool:
    """Return whether the training range fits category codes: integers from 0, and -1 for a missing value."""
    return not feature_info or (feature_info["min_value"] >= -1 and feature_info["max_value"] in range(n_categories))


def _compute_match_score(categories: pd.Index, values: pd.Series, feature_info: dict[str, Any] | None) -> float:
    """Return the fraction of the distinct `values` that are in `categories`, or -inf if a match is impossible."""
    if not _can_hold_codes(feature_info, len(categories)):
        return -math.inf
    match_fraction = float(np.mean(compute_category_codes(values, categories) >= 0)) if len(values) else 0.0
    has_last_code = bool(feature_info and feature_info["max_value"] == len(categories) - 1)
    return match_fraction + _TIE_BREAK if has_last_code else match_fraction


def _solve_ordered_assignment(match_scores: np.ndarray) -> list[int]:
    """Assign the lists to increasing columns so as to maximize the total of `match_scores` (n_lists, n_columns).

    For scores [[0.5, 1, 0], [0, 1, 0.9]] it is [1, 2], whose total of 1.9 beats the 1.5 of [0, 1].
    """
    n_lists, n_columns = match_scores.shape
    # best[k] is the total and the columns of the best assignment of the first k lists to the columns so far.
    best: list[tuple[float, list[int]]] = [(0.0, [])]
    best += [(-math.inf, []) for _ in range(n_lists)]
    for column in range(n_columns):
        for list_index in reversed(range(n_lists)):  # backwards, so that a column gets one list at most
            total, columns = best[list_index]
            if total + match_scores[list_index, column] > best[list_index + 1][0]:
                best[list_index + 1] = (total + match_scores[list_index, column], [*columns, column])
    return best[n_lists][1]
