"""Select the object to call for a `Request`. A *view* is an adapter whose `predict` returns another model output.

A view is called on each batch, possibly in another process, so the `Reader` interprets its output.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from psyke_ext.errors import ParameterError
from psyke_ext.predictors.base import Adapter, Task, get_estimator_type, get_score_method, iterate_output_models
from psyke_ext.predictors.outputs import OutputSelectionError, build_multioutput_error
from psyke_ext.predictors.registry import adapt_for_file_tables, adapt_if_required
from psyke_ext.predictors.request import ClassScore, Request, format_label_list
from psyke_ext.rules.encoding import Table, is_polars
from psyke_ext.rules.values import normalize_label

OUTLIER_CLASSES = (-1, 1)  # scikit-learn's labels for an outlier and an inlier


class SelectedOutput(NamedTuple):
    """One of several outputs."""

    key: Any  # the predictor's own name for the output, or else its index
    name: str | None


class _ModelView(Adapter):
    def __init__(self, model: Any) -> None:
        self.model = model

    @override
    def fit_categories(self, table: Table, refit: bool = False) -> None:
        if isinstance(self.model, Adapter):
            self.model.fit_categories(table, refit)

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        return get_score_method(self.model, score)

    @available_if(lambda view: view.get_score_method("probability") is not None)
    def predict_proba(self, X: Table) -> Any:
        """Return the model's probabilities."""
        method: Any = self.get_score_method("probability")
        return method(X)


class ScoreView(_ModelView):
    """A model whose `predict` returns its probabilities or its decision scores.

    That is a column for each class or, for two classes, one number for the second.
    """

    def __init__(self, model: Any, score: ClassScore) -> None:
        super().__init__(model)
        self.score = score
        if hasattr(model, "classes_"):
            self.classes_ = np.asarray(model.classes_)
        elif get_estimator_type(model) == "outlier_detector":
            self.classes_ = np.array(OUTLIER_CLASSES)
        if score == "decision":
            _reject_pairwise_scores(model)

    @override
    def predict(self, X: Table) -> Any:
        return self._method(X)

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        """Return only a method other than the one behind `predict`, whose output the `Reader` interprets."""
        method = super().get_score_method(score)
        return None if score == self.score or method == self._method else method

    @property
    def _method(self) -> Any:
        return get_score_method(self.model, self.score)


class OutputView(_ModelView):
    """One of a model's several outputs, as a model of its own.

    Parameters
    ----------
    model : model or function
    output : str or int
        A name or a position.
    names : sequence
        The names of the outputs, for a model that returns them without any. It may be empty.

    Attributes
    ----------
    selected_output : SelectedOutput or None
        Set by the first prediction in this process.
    """

    def __init__(self, model: Any, output: str | int, names: Sequence[Any]) -> None:
        super().__init__(model)
        self.output = output
        self.names = names
        self.selected_output: SelectedOutput | None = None
        self._estimator_type = get_estimator_type(model)
        if _is_multioutput_classifier(model):
            self.classes_ = np.asarray(model.classes_[self._resolve_index((), len(model.classes_))])

    @override
    def predict(self, X: Table) -> Any:
        return self._select_column(getattr(self.model, "predict", self.model)(X))

    @override
    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        method = get_score_method(self.model, score)
        return None if method is None else partial(self._compute_scores, method, score)

    def _compute_scores(self, method: Callable[[Table], Any], score: ClassScore, X: Table) -> Any:
        scores = method(X)
        if isinstance(scores, list):  # one array for each output
            return scores[self._resolve_index((), len(scores))]
        # A multi-label model gives one column for each output: the score of its class 1.
        if not self._is_multilabel(X):
            raise OutputSelectionError("output= picks one of several outputs, and this model has one; use positive=")
        column = np.asarray(self._select_column(scores))
        return np.column_stack([1 - column, column]) if score == "probability" else column

    def _is_multilabel(self, X: Table) -> bool:
        return _is_multioutput_classifier(self.model) or np.ndim(self.model.predict(X[:1])) == 2

    def _select_column(self, result: Any) -> Any:
        """Return the selected output's column. A frame's column keeps its dtype and index."""
        if is_polars(result) and len(result.shape) == 2:
            return result.to_series(self._resolve_index(result.columns, result.width))
        if isinstance(result, pd.DataFrame):
            has_names = not isinstance(result.columns, pd.RangeIndex)
            return result.iloc[:, self._resolve_index(list(result.columns) if has_names else (), result.shape[1])]
        values = np.asarray(result)
        if values.ndim != 2:
            raise OutputSelectionError(f"output= picks one of several columns, but the predictor gave {values.shape}")
        return values[:, self._resolve_index((), values.shape[1])]

    def _resolve_index(self, result_names: Sequence[Any], n_outputs: int) -> int:
        if not result_names and self.names and len(self.names) != n_outputs:
            raise OutputSelectionError(f"y has {len(self.names)} columns, but the predictor has {n_outputs} outputs")
        names = result_names or self.names
        index = resolve_output_index(self.output, names, n_outputs)
        name = names[index] if names and isinstance(names[index], str) else None
        self.selected_output = SelectedOutput(normalize_label(names[index]) if result_names else index, name)
        return index


def resolve_output_index(output: str | int, names: Sequence[Any], n_outputs: int) -> int:
    """Return the index of `output`, which is a name or else an index, possibly as a string."""
    if output in list(names):
        return list(names).index(output)
    string_names = [str(name) for name in names] if isinstance(output, str) else []
    index_names = [str(index) for index in range(n_outputs)]
    for candidates in (string_names, index_names):
        if str(output) in candidates:
            return candidates.index(str(output))
    if names:
        raise OutputSelectionError(f"output is {output!r}, but the outputs are {format_label_list(names)}")
    raise OutputSelectionError(
        f"output is {output!r}, but the outputs have no names and are numbered from 0 to {n_outputs - 1}; "
        "give a position, or name them by passing y as a frame"
    )


def build_model_view(predictor: Any, task: Task | None, request: Request, output_names: Sequence[Any]) -> Any:
    """Return the object that the oracle calls: `predictor` itself, unless it needs an adapter or a view."""
    # A native booster can act as a classifier or as a regressor. These options need the classifier.
    needs_classes = request.needs_scores or (request.positive is not None and task is None)
    model = adapt_if_required(predictor, "classification" if needs_classes else task)
    if getattr(predictor, "__name__", None) == "decision_function":
        _reject_pairwise_scores(getattr(predictor, "__self__", None))
    if request.response is not None and isinstance(model, Adapter):
        model.validate_response(request.response)
    if request.response == "decision" and get_score_method(model, "decision") is None:
        model = adapt_for_file_tables(model)  # the adapter of a booster's estimator can give the margin
    can_predict = hasattr(model, "predict") or callable(model)
    if request.output is not None:
        model = OutputView(model, request.output, output_names)
    elif request.needs_scores and _is_multioutput_classifier(model):
        raise build_multioutput_error(output_names or range(len(model.classes_)))
    if (can_predict and not request.needs_scores) or get_estimator_type(model) == "regressor":
        return model
    scores: list[ClassScore] = [request.response] if request.response else ["probability", "decision"]
    for score in scores:
        if get_score_method(model, score) is not None:
            return ScoreView(model, score)
    if not can_predict:
        raise ParameterError(f"response={request.response!r} needs a method that the model does not have")
    return model  # the `Reader` infers the kind of score from its output


def get_selected_output(model: Any) -> SelectedOutput | None:
    """Return the output that a result of `build_model_view` has selected, or None before its first call."""
    if isinstance(model, OutputView):
        return model.selected_output
    return get_selected_output(model.model) if isinstance(model, ScoreView) else None


def _reject_pairwise_scores(model: Any) -> None:
    """Raise ParameterError if the columns of `model.decision_function` belong to pairs of classes."""
    for member in iterate_output_models(model):
        if getattr(member, "decision_function_shape", None) == "ovo" and len(getattr(member, "classes_", ())) > 2:
            raise ParameterError("the model scores pairs of classes; set its decision_function_shape to 'ovr'")


def _is_multioutput_classifier(model: Any) -> bool:
    """Return whether `model` is a classifier with a list of classes for each of several outputs."""
    classes = getattr(model, "classes_", None)
    return isinstance(classes, list) and len(classes) > 0 and np.ndim(classes[0]) == 1
