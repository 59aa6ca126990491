"""The adapter interface, and introspection of predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from psyke_ext.errors import ParameterError
from psyke_ext.predictors.request import ClassScore
from psyke_ext.rules.encoding import Table

type Task = Literal["classification", "regression"]

SCORE_METHODS = {"probability": "predict_proba", "decision": "decision_function"}


class Adapter(ABC):
    """A third-party model with scikit-learn's interface. As there, an unknown attribute is absent.

    Attributes
    ----------
    feature_names_in_ : ndarray of shape (n_features,)
        The columns that the model was trained on, if they had names.
    n_features_in_ : int
    classes_ : ndarray of shape (n_classes,)
    """

    feature_names_in_: np.ndarray
    n_features_in_: int
    classes_: np.ndarray

    @abstractmethod
    def predict(self, X: Table) -> Any:
        """Return a label or a number for each row, or a score column for each class."""

    def get_score_method(self, score: ClassScore) -> Callable[[Table], Any] | None:
        """Return the equivalent of `predict_proba` or `decision_function`, if the model has such scores."""
        return None

    def validate_response(self, score: ClassScore) -> None:  # noqa: B027  (`get_score_method` suffices for most models)
        """Raise ParameterError if the model's output is known not to be scores of the kind `score`."""

    def fit_categories(self, table: Table, refit: bool = False) -> None:  # noqa: B027  (most models need nothing)
        """Fit the category codes on the user's entire table, so that all batches are encoded alike.

        Fitted codes are kept, unless `refit` is set and `table` has at least as many rows as the previous one.
        """


def get_estimator_type(predictor: Any) -> str | None:
    """Return scikit-learn's estimator type, such as "classifier" or "regressor", if the predictor declares one."""
    try:
        return get_tags(predictor).estimator_type
    except AttributeError:  # not a scikit-learn estimator
        return getattr(predictor, "_estimator_type", None)


def declares_classes(predictor: Any) -> bool:
    """Return whether the predictor declares that its predictions are labels."""
    estimator_types = ("classifier", "clusterer", "outlier_detector")
    return get_estimator_type(predictor) in estimator_types or hasattr(predictor, "classes_")


def is_unsupervised(predictor: Any) -> bool:
    """Return whether `predictor` is a model that is fitted without `y`."""
    return get_estimator_type(predictor) in ("clusterer", "outlier_detector", "density_estimator", "DensityEstimator")


def get_final_step(model: Any) -> Any:
    """Return the last step of a pipeline, or any other model unchanged."""
    return get_final_step(model.steps[-1][1]) if isinstance(model, Pipeline) else model


def iterate_output_models(model: Any) -> Iterator[Any]:
    """Yield `model` and, recursively, each nested model whose output it may forward.

    Wrappers are found by their attributes and not by their type, so that user-defined ones are included.
    """
    pending = [model]
    visited_ids = set()
    while pending:
        current = pending.pop()
        if id(current) in visited_ids:
            continue
        visited_ids.add(id(current))
        yield current
        if isinstance(current, Pipeline):
            pending.append(current.steps[-1][1])
        elif "final_estimator_" in getattr(current, "__dict__", ()):  # the other members of a stack only feed this one
            pending.append(current.final_estimator_)
        else:
            for value in getattr(current, "__dict__", {}).values():
                members = value if isinstance(value, list | tuple) else [value]
                pending += [member for member in members if isinstance(member, BaseEstimator | Adapter)]


def get_score_method(model: Any, score: ClassScore) -> Callable[[Table], Any] | None:
    """Return the model's `predict_proba` or `decision_function`, if it has it."""
    return model.get_score_method(score) if isinstance(model, Adapter) else getattr(model, SCORE_METHODS[score], None)


def is_predictor(candidate: Any) -> bool:
    """Return whether `candidate` is a function, or a model that predicts or scores rows. A class is neither."""
    has_method = any(hasattr(candidate, name) for name in ("predict", *SCORE_METHODS.values()))
    return not isinstance(candidate, type) and (has_method or callable(candidate))


def check_is_predictor(candidate: Any) -> None:
    """Raise ParameterError unless `is_predictor`, with a hint for a model that labels only its training rows."""
    if is_predictor(candidate):
        return
    model = get_final_step(candidate)
    if isinstance(model, type) or not hasattr(model, "fit_predict"):
        raise ParameterError(f"the predictor must be a model with predict, or a function; got {candidate!r:.60}")
    hint = "pass a classifier that is fitted on its labels, such as KNeighborsClassifier(1).fit(X, model.labels_)"
    if hasattr(model, "novelty"):
        hint = "make it with novelty=True"
    raise ParameterError(f"{type(model).__name__} cannot label new rows, which extraction needs; {hint}")
