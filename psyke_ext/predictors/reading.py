"""Convert a predictor's output to the requested predictions, such as the decision at a cutoff.

Throughout, `scores` has shape (n_rows, n_classes).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from psyke_ext.errors import OracleError, ParameterError, warn_caller
from psyke_ext.predictors import outputs
from psyke_ext.predictors.base import SCORE_METHODS, Task, declares_classes, get_estimator_type
from psyke_ext.predictors.outputs import PredictorOutput
from psyke_ext.predictors.request import Request, resolve_positive_class
from psyke_ext.predictors.views import ScoreView
from psyke_ext.rules.response import ScoreKind
from psyke_ext.rules.values import Value, normalize_label, sort_values

_BOOLEAN_CLASSES = (False, True)
_MAX_TRACKED_LABELS = 1000  # no theory has more classes
_MIN_PROBABILITY = 1e-12  # keeps logarithms finite
_MAX_SCORE = 1e300  # keeps differences finite
_TIE_BREAK_MARGIN = 1e-6  # by which the predicted class wins a tie; single precision can still represent it


class Reader:
    """The interpreter of one predictor's outputs. The first output determines the meaning of the later ones.

    Attributes
    ----------
    score : {"predict", "probability", "decision"}
        The source of the predictions.
    classes : tuple
        The classes that the scores belong to. Empty while the predictor has returned no scores.
    are_probabilities : bool
        Whether the scores are probabilities.
    labels_seen : set
        The labels returned so far, if `positive` must be resolved among them.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.score: ScoreKind = "predict"
        self.classes: tuple[Value, ...] = ()
        self.are_probabilities = False
        self.labels_seen: set[Value] = set()
        self._labels: np.ndarray = np.array(())  # `classes`, in the predictor's own type
        self._are_logarithms = False

    def read_predictions(
        self, output: PredictorOutput, model: Any, task: Task | None, output_names: Sequence[Any]
    ) -> np.ndarray:
        """Return one prediction for each row of the `output` of `model`."""
        if isinstance(output, pd.DataFrame) and not self.classes and not isinstance(model, ScoreView):
            # With a response, "regression" is the task of the predictions, and says nothing about the columns.
            model_task = None if self.request.response and task == "regression" else task
            outputs.check_class_scores(output, model, model_task, output_names)
        if self.request.needs_scores or isinstance(model, ScoreView):
            return self._predict_from_scores(output, model)
        if isinstance(output, pd.DataFrame):
            self._read_class_scores(output, model)
            return outputs.select_top_classes(output)
        if self.request.positive is not None and len(self.labels_seen) <= _MAX_TRACKED_LABELS:
            self.labels_seen.update(map(normalize_label, pd.unique(output)[: _MAX_TRACKED_LABELS + 1]))
        return output

    def read_probabilities(self, output: PredictorOutput, model: Any) -> np.ndarray:
        """Return the probabilities in `output`, in shape (n_rows, n_classes) and in the order of `classes`."""
        if isinstance(output, pd.DataFrame) or self._has_class_scores(output, model):
            scores = self._read_class_scores(output, model)
            if outputs.are_probabilities(scores):
                return scores
        raise OracleError("the predictor has no predict_proba, and does not return probabilities")

    def read_soft_labels(self, output: PredictorOutput, model: Any) -> np.ndarray:
        """Return class distributions that agree with the decision at the cutoff, in the order of `classes`."""
        cutoff: Any = self.request.cutoff
        if not self._has_class_scores(output, model):
            decisions = self._apply_numeric_cutoff(output, model)
            return np.column_stack([~decisions, decisions]).astype(np.float64)
        scores = self._read_class_scores(output, model)
        return compute_soft_labels(scores, self._get_positive_index(), cutoff, self.score == "probability")

    def resolve_positive(self, declared_classes: Sequence[Value]) -> Value | None:
        """Return the class of interest, if there is one."""
        if self.request.positive is None and self.score == "predict":
            return None
        if (
            self.score == "predict"
            and self.classes == _BOOLEAN_CLASSES
            and (side := self.request.numeric_response.side)
        ):
            return side
        return resolve_positive_class(self.request.positive, declared_classes or sort_values(self.labels_seen))

    def _predict_from_scores(self, output: PredictorOutput, model: Any) -> np.ndarray:
        if not self._has_class_scores(output, model):
            return self._apply_numeric_cutoff(output, model)
        scores = self._read_class_scores(output, model)
        if self.request.cutoff is not None:
            return self._labels[apply_class_cutoff(scores, self._get_positive_index(), self.request.cutoff)]
        if self.request.response is not None:
            return outputs.validate_predictions(scores[:, self._get_positive_index()])
        return self._labels[scores.argmax(axis=1)]

    def _has_class_scores(self, output: PredictorOutput, model: Any) -> bool:
        return isinstance(output, pd.DataFrame) or isinstance(model, ScoreView) or self.request.response is not None

    def _get_positive_index(self) -> int:
        return self.classes.index(resolve_positive_class(self.request.positive, self.classes))

    def _apply_numeric_cutoff(self, output: np.ndarray, model: Any) -> np.ndarray:
        self.classes = _BOOLEAN_CLASSES
        response = self.request.numeric_response
        if response.side and pd.api.types.infer_dtype(output) == "boolean":  # the predictor has applied the cutoff
            return output.astype(bool)
        return response.apply_cutoff(self._read_numbers(output, model))

    def _read_numbers(self, output: np.ndarray, model: Any) -> np.ndarray:
        """Return `output`, of shape (n_rows,), as numbers. Raise ParameterError if it holds labels."""
        response = self.request.response
        if response is not None and get_estimator_type(model) == "regressor":
            raise ParameterError(f"response={response!r} applies to classifiers, and this predictor is a regressor")
        is_numeric = pd.api.types.infer_dtype(output) in ("integer", "floating", "mixed-integer-float", "decimal")
        if is_numeric and (isinstance(model, ScoreView) or not declares_classes(model)):
            return output.astype(np.float64) if output.dtype.kind == "O" else output
        option = "cutoff" if response is None else f"response={response!r}"
        method = SCORE_METHODS.get(str(response), "scores")
        hint = "; try response='decision'" if hasattr(model, "decision_function") else ""
        raise ParameterError(f"{option} needs {method}, and this predictor gives only labels{hint}")

    def _read_class_scores(self, output: PredictorOutput, model: Any) -> np.ndarray:
        """Return `output` in shape (n_rows, n_classes), in the order of `classes`."""
        frame = output if isinstance(output, pd.DataFrame) else self._expand_binary_scores(output, model)
        labels = _get_column_labels(frame, model)
        classes = tuple(map(normalize_label, labels))
        scores = frame.to_numpy()
        if not self.classes:
            self._infer_score_kind(scores, model)
            self._labels = model.classes_ if _has_model_classes(model) else labels
            self.classes = tuple(map(normalize_label, self._labels))
        elif set(classes) != set(self.classes):
            raise OracleError(f"the predictor's columns changed from {list(self.classes)} to {list(classes)}")
        scores = scores[:, [classes.index(label) for label in self.classes]]
        if self.score != "probability":
            return scores
        return outputs.validate_probabilities(np.exp(scores) if self._are_logarithms else scores)

    def _expand_binary_scores(self, output: np.ndarray, model: Any) -> pd.DataFrame:
        """Return the scores of two classes, given that of the second."""
        second = self._read_numbers(output, model).astype(np.float64)
        score = model.score if isinstance(model, ScoreView) else self.request.response
        first = 1 - second if score == "probability" else -second
        return pd.DataFrame(np.column_stack([first, second]), columns=_BOOLEAN_CLASSES)

    def _infer_score_kind(self, scores: np.ndarray, model: Any) -> None:
        """Infer from the first `scores` whether they are probabilities, their logarithms or decision scores."""
        is_view = isinstance(model, ScoreView)
        self.are_probabilities = model.score == "probability" if is_view else outputs.are_probabilities(scores)
        if not self.request.needs_scores:
            return
        if not is_view and self.request.response != "decision" and outputs.are_log_probabilities(scores):
            self._are_logarithms = True
            self.are_probabilities = True
        self.score = self.request.response or ("probability" if self.are_probabilities else "decision")
        cutoff = self.request.cutoff
        if cutoff is None or self.request.response is not None:
            return
        Request(cutoff, response=self.score)  # checks the cutoff, now that its scale is known
        if self.score == "decision" and 0 < cutoff < 1:
            warn_caller(
                f"the predictor has no probabilities, so cutoff={cutoff} applies to its decision score; "
                "if that is meant, say response='decision'"
            )


def _has_model_classes(model: Any) -> bool:
    return isinstance(model, ScoreView) and hasattr(model, "classes_")


def _get_column_labels(scores: pd.DataFrame, model: Any) -> np.ndarray:
    """Return the class of each column, in the dtype of the model's labels."""
    names = scores.columns.to_numpy()
    if not _has_model_classes(model):
        return names
    if len(model.classes_) != len(names):
        raise OracleError(f"the predictor gave scores for {len(names)} classes, but has {len(model.classes_)}")
    classes = model.classes_.tolist()
    is_named = names.dtype != bool and set(names) == set(classes)
    return model.classes_[[classes.index(name) for name in names]] if is_named else model.classes_


def apply_class_cutoff(scores: np.ndarray, positive: int, cutoff: float) -> np.ndarray:
    """Return each row's column index: `positive` if its score reaches `cutoff`, and else the best other one."""
    others = np.delete(np.arange(scores.shape[1]), positive)
    best_other_index = others[scores[:, others].argmax(axis=1)]
    return np.where(scores[:, positive] >= cutoff, positive, best_other_index)


def compute_soft_labels(scores: np.ndarray, positive: int, cutoff: float, are_probabilities: bool) -> np.ndarray:
    """Return class distributions in which the predicted class leads by a margin that grows away from `cutoff`.

    The odds of `positive` against the best other class are its own odds over those of the cutoff. So with two classes
    and a cutoff of 0.2, the probabilities 0.1, 0.2 and 0.5 become 0.31, 0.5 and 0.8. A decision score counts as
    log-odds.
    """
    if are_probabilities:
        limits = (_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        probabilities = np.clip(scores, *limits)
        margins = logit(probabilities[:, positive]) - logit(np.clip(cutoff, *limits))
        log_odds = np.log(probabilities)
    else:
        log_odds = np.clip(scores, -_MAX_SCORE, _MAX_SCORE)
        margins = log_odds[:, positive] - cutoff
    log_odds -= np.delete(log_odds, positive, axis=1).max(axis=1, keepdims=True)
    log_odds[:, positive] = margins
    log_odds[np.arange(len(scores)), apply_class_cutoff(scores, positive, cutoff)] += _TIE_BREAK_MARGIN
    return softmax(log_odds, axis=1)
