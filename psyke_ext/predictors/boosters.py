"""The common base of the XGBoost, LightGBM and CatBoost adapters.

Each library has a native model, the *booster*, and a scikit-learn *estimator* that wraps it. All three need categorical
columns in pandas's category dtype, whereas a table from a file holds them as strings or as numbers.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, override

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.predictors.base import Adapter
from psyke_ext.predictors.request import ClassScore, format_label_list
from psyke_ext.rules.encoding import Table, is_polars

_UNKNOWN_CODE = -1  # pandas's code for a value that is in no category


class BoosterAdapter(Adapter):
    """A booster, or the estimator that wraps one.

    Parameters
    ----------
    model : booster or estimator
    names : sequence of str or None
        The columns that it was trained on, if they had names.
    n_features : int
    n_classes : int
        Zero for a regressor.
    """

    def __init__(self, model: Any, names: Sequence[str] | None, n_features: int, n_classes: int) -> None:
        self.model = model
        self.n_features_in_ = n_features
        self._estimator_type = "classifier" if n_classes else "regressor"
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)
        if n_classes:
            self.classes_ = np.asarray(getattr(model, "classes_", range(n_classes)))
        self._probabilities_enabled = False
        self._categories: dict[int, pd.Index] = {}
        self._fitted_row_count = 0

    @property
    @abstractmethod
    def scores_are_probabilities(self) -> bool:
        """Whether `_predict_scores` gives the probabilities of classes."""

    @abstractmethod
    def _predict_prepared(self, X: Table) -> np.ndarray:
        """Return a label or a number for each row of a result of `_prepare_table`."""

    @abstractmethod
    def _predict_margins(self, X: Table) -> np.ndarray:
        """Return the raw sum of the trees, of shape (n_rows,) or (n_rows, n_classes)."""

    def _predict_scores(self, X: Table) -> np.ndarray:
        """Return the booster's output, of shape (n_rows,) or (n_rows, n_outputs)."""
        return self.model.predict(X)

    def _infer_training_categories(self, frame: pd.DataFrame) -> dict[int, pd.Index]:
        """Return the categories in code order, by column index, for each column whose codes matter."""
        return {}

    def _read_model_categories(self) -> dict[int, pd.Index]:
        """Return the entries of `_infer_training_categories` that the model stores, without using a table."""
        return {}

    def _get_batch_categories(self, batch: pd.DataFrame) -> dict[int, pd.Index]:
        """Return the categories to assign to each categorical column of `batch`, by column index."""
        self.fit_categories(batch)
        return self._categories

    @property
    def categories_(self) -> list[list[Any]]:
        """The categories of each column as in an encoder, with none for a number. Empty if unknown.

        The command uses them to read 02134 and NA as text if the model was trained on that text.
        """
        stored_categories = self._read_model_categories()
        if not stored_categories:
            return []
        return [list(stored_categories.get(index, ())) for index in range(self.n_features_in_)]

    def enable_probabilities(self) -> Self:
        """Expose `predict_proba`, if the booster has probabilities."""
        self._probabilities_enabled = hasattr(self, "classes_") and self.scores_are_probabilities
        return self

    @override
    def predict(self, X: Table) -> np.ndarray:
        return self._predict_prepared(self._prepare_table(X))

    @available_if(lambda adapter: adapter._probabilities_enabled)
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the probabilities, in shape (n_rows, n_classes)."""
        return self._predict_probabilities(X)

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        if not hasattr(self, "classes_"):
            return None
        if score == "decision":
            return lambda X: self._predict_margins(self._prepare_table(X))
        has_probabilities = self.scores_are_probabilities or hasattr(self.model, "predict_proba")
        return self._predict_probabilities if has_probabilities else None

    def _predict_probabilities(self, X: Table) -> np.ndarray:
        scores = getattr(self.model, "predict_proba", self._predict_scores)(self._prepare_table(X))
        # With two classes, a booster may give only the probability of the second.
        return scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])

    @override
    def fit_categories(self, table: Table, refit: bool = False) -> None:
        should_fit = len(table) >= self._fitted_row_count if refit else self._fitted_row_count == 0
        if not should_fit or not isinstance(table, pd.DataFrame):
            return
        frame = table.iloc[:, self.get_column_indices(table)]
        self._categories = self._infer_training_categories(frame)
        self._fitted_row_count = len(frame)
        for index, categories in self._categories.items():
            _warn_about_unknown_categories(frame.iloc[:, index], categories)

    def _prepare_table(self, X: Table) -> Table:
        """Convert `X` to the columns, the dtypes and the categories of training."""
        if is_polars(X):
            X = X.to_pandas()
        if not isinstance(X, pd.DataFrame):
            return X
        frame = X.iloc[:, self.get_column_indices(X)].copy(deep=False)
        for index, categories in self._get_batch_categories(frame).items():
            codes = compute_category_codes(frame.iloc[:, index], categories)
            frame.isetitem(index, pd.Categorical.from_codes(codes, categories))
        # The remaining object columns are booleans with missing values.
        object_columns = [name for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)]
        return frame.astype(dict.fromkeys(object_columns, float)) if object_columns else frame

    def get_column_indices(self, frame: pd.DataFrame) -> list[int]:
        """Return the index in `frame` of each training column: by name, or by position if either side has no names."""
        names = list(getattr(self, "feature_names_in_", ()))
        indices = {self._to_stored_name(name): index for index, name in enumerate(frame.columns)}
        indices |= {name: index for index, name in enumerate(frame.columns) if name in names}  # an exact match wins
        absent_names = [name for name in names if name not in indices]
        if names and not absent_names:
            return [indices[name] for name in names]
        if absent_names and any(isinstance(name, str) for name in frame.columns):
            raise DataError(
                f"the model takes the column {absent_names[0]!r}, but the table has {format_label_list(list(frame))}"
            )
        return list(range(frame.shape[1]))

    def _to_stored_name(self, name: Any) -> str:
        """Return the name that the library stores for a training column called `name`."""
        return str(name)


def is_estimator(model: Any) -> bool:
    """Return whether an XGBoost or LightGBM model is the scikit-learn estimator, and not the booster."""
    return hasattr(model, "fit")


def select_class_indices(scores: np.ndarray, cutoff: float = 0.5) -> np.ndarray:
    """Return class indices from scores of shape (n_rows, n_classes), or from the second class's scores."""
    return scores.argmax(axis=1) if scores.ndim == 2 else (scores > cutoff).astype(int)


def infer_categories(column: pd.Series) -> pd.Index:
    """Return the categories that pandas would infer. Codes that a missing value made floats become integers."""
    if column.dtype.kind == "f" and not (column % 1).any():
        return pd.Index(np.unique(column.dropna()).astype(np.int64))
    return column.astype("category").cat.categories


def compute_category_codes(column: pd.Series, categories: pd.Index) -> np.ndarray:
    """Return each value's index in `categories`, or -1 if it is missing or unknown.

    A file does not distinguish the number 7 from the string "7", so a value with no exact match is compared as a
    number.
    """
    codes_by_value = {category: code for code, category in enumerate(categories)}
    codes_by_number = {_parse_number_or_text(category): code for code, category in enumerate(categories)}
    value_indices, values = pd.factorize(column)
    codes = [
        codes_by_value.get(value, codes_by_number.get(_parse_number_or_text(value), _UNKNOWN_CODE)) for value in values
    ]
    # `factorize` gives a missing value the index -1, which selects the appended entry.
    return np.array([*codes, _UNKNOWN_CODE])[value_indices]


def _parse_number_or_text(value: Any) -> float | str:
    try:
        return float(str(value))
    except ValueError:
        return str(value)


def _warn_about_unknown_categories(column: pd.Series, categories: pd.Index) -> None:
    unknown = column[column.notna() & (compute_category_codes(column, categories) == _UNKNOWN_CODE)].tolist()
    if unknown:
        warn_caller(
            f"column {column.name!r} holds categories that the model was not trained on, such as {unknown[0]!r}; "
            "the model takes them as missing"
        )
