"""Adapters that translate another model's input categories or output labels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, override

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from psyke_ext.errors import DataError
from psyke_ext.predictors.base import Adapter, get_estimator_type, get_score_method
from psyke_ext.predictors.boosters import select_class_indices
from psyke_ext.predictors.outputs import query_output
from psyke_ext.predictors.request import ClassScore, format_label_list
from psyke_ext.rules.encoding import Table


class ModelWrapper(Adapter):
    """Base class of the adapters that take the same columns as the model that they wrap."""

    def __init__(self, model: Any) -> None:
        self.model = model
        for name in ("feature_names_in_", "n_features_in_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    @override
    def fit_categories(self, table: Table, refit: bool = False) -> None:
        if isinstance(self.model, Adapter):
            self.model.fit_categories(table, refit)

    @override
    def validate_response(self, score: ClassScore) -> None:
        if isinstance(self.model, Adapter):
            self.model.validate_response(score)

    def enable_probabilities(self) -> Self:
        """Expose `predict_proba`, if the model has probabilities."""
        if hasattr(self.model, "enable_probabilities"):
            self.model.enable_probabilities()
        return self

    @available_if(lambda wrapper: hasattr(wrapper.model, "predict_proba"))
    def predict_proba(self, X: Table) -> Any:
        """Return the probabilities, in shape (n_rows, n_classes)."""
        method: Any = self.get_score_method("probability")
        return method(X)


class CategoryTranslator(ModelWrapper):
    """A model that was trained on other spellings of some categories than the table has.

    `spellings` maps a column's name to a mapping from the table's value to the model's. `column_names` name the columns
    of an array.
    """

    def __init__(self, model: Any, spellings: Mapping[str, Mapping[Any, Any]], column_names: list[str]) -> None:
        super().__init__(model)
        self.spellings = spellings
        self.column_names = column_names
        self._estimator_type = get_estimator_type(model)
        if hasattr(model, "classes_"):
            self.classes_ = model.classes_

    @override
    def fit_categories(self, table: Table, refit: bool = False) -> None:
        if isinstance(self.model, Adapter):
            self.model.fit_categories(self._translate_table(table), refit)

    @override
    def predict(self, X: Table) -> Any:
        return self._call_method(getattr(self.model, "predict", self.model), X)

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        method = get_score_method(self.model, score)
        return None if method is None else partial(self._call_method, method)

    def _call_method(self, method: Callable[[Table], Any], X: Table) -> Any:
        return method(self._translate_table(X))

    def _translate_table(self, X: Table) -> Table:
        is_frame = isinstance(X, pd.DataFrame)
        frame = X.copy() if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=self.column_names, copy=True)
        for name in self.spellings.keys() & set(frame.columns):
            column = frame[name].astype(object)
            frame[name] = column.mask(column.isin(self.spellings[name]), column.map(self.spellings[name]))
        return frame if is_frame else frame.to_numpy()


class LabelMapper(ModelWrapper):
    """A model that predicts `labels` in place of its own classes.

    Parameters
    ----------
    model : model or function
    labels : sequence
        The label of each of `model_classes`, in their order.
    model_classes : sequence, optional
        By default 0, 1, 2 and so on.
    predicts_scores : bool, default=False
        Whether the model's `predict` returns scores: a column for each class, or the probability of the second of two.
    """

    def __init__(
        self, model: Any, labels: Sequence[Any], model_classes: Sequence[Any] = (), predicts_scores: bool = False
    ) -> None:
        super().__init__(model)
        has_text = any(isinstance(label, str) for label in labels)
        self.classes_ = np.array(labels, dtype=object if has_text else None)
        self.model_classes = list(model_classes or range(len(labels)))
        self.predicts_scores = predicts_scores

    @override
    def predict(self, X: Table) -> np.ndarray:
        output = query_output(self.model, X)
        if isinstance(output, pd.DataFrame):
            return self.classes_[select_class_indices(self._order_columns(output))]
        if self.predicts_scores and len(self.classes_) == 2 and ((output >= 0) & (output <= 1)).all():
            return self.classes_[select_class_indices(output)]
        indices = pd.Index(self.model_classes, dtype=np.float64).get_indexer(output.astype(np.float64))
        if (indices < 0).any():
            class_list = format_label_list(self.model_classes)
            raise DataError(f"the model predicts {output[indices < 0][0]}, which is none of {class_list}")
        return self.classes_[indices]

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        method = self.model if self.predicts_scores else get_score_method(self.model, score)
        return None if method is None else partial(self._compute_scores, method)

    def _compute_scores(self, method: Any, X: Table) -> np.ndarray:
        output = query_output(method, X)
        return self._order_columns(output) if isinstance(output, pd.DataFrame) else output

    def _order_columns(self, scores: pd.DataFrame) -> np.ndarray:
        """Return the scores in the order of `classes_`, without column names, which could be mistaken for labels."""
        if scores.shape[1] != len(self.classes_):
            raise DataError(f"the model scores {scores.shape[1]} classes, but there are {len(self.classes_)} labels")
        names = list(scores.columns)
        if set(names) != set(self.model_classes):
            return scores.to_numpy()
        return scores.to_numpy()[:, [names.index(model_class) for model_class in self.model_classes]]
