"""The outcome of interest, and the model's probability of it. A row with the outcome is a *case*."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn.base import is_classifier

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.targets import validate_y
from psyke_ext.errors import DataError, OracleError, ParameterError
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.outputs import to_numeric_predictions
from psyke_ext.rules.decimals import format_number, select_threshold
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.response import Response
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value, format_name, normalize_label, sort_values
from psyke_ext.validation import FINITE_NUMBER

_DEFAULT_TAIL_FRACTION = 0.25  # of the rows that are high, or low, if no cutoff is given
_MAX_DISPLAYED_CLASSES = 10
_MAX_INTEGER_CLASSES = 10
_MIN_RELATIVE_RESIDUAL_STD = 0.1  # relative to the predictions, since training residuals underestimate the error


class TargetOutcome(ABC):
    """A definition of the target values of interest."""

    @abstractmethod
    def is_case(self, values: np.ndarray) -> np.ndarray:
        """Return the mask of the target `values` that are cases."""

    @abstractmethod
    def predict_probabilities(self, oracle: Oracle, table: Table, training: Dataset | None) -> np.ndarray:
        """Return the model's probability that each row is a case. `training` is the model's training data."""

    @abstractmethod
    def build_schema(self, schema: Schema) -> Schema:
        """Return the schema of rules that output `label`."""

    @property
    @abstractmethod
    def label(self) -> Value: ...

    @abstractmethod
    def format_condition(self, target: str) -> str:
        """Return text such as "cost >= 500"."""

    def build_training_targets(self, model: Any, values: np.ndarray) -> np.ndarray:
        return values


@dataclass(frozen=True)
class ClassOutcome(TargetOutcome):
    """One class of the target."""

    positive: Value
    classes: tuple[Value, ...]

    @property
    @override
    def label(self) -> Value:
        return self.positive

    @override
    def is_case(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values, dtype=object) == self.positive

    @override
    def predict_probabilities(self, oracle: Oracle, table: Table, training: Dataset | None) -> np.ndarray:
        if oracle.has_probabilities and oracle.cutoff is None and oracle.declared_classes():
            return _predict_class_probability(self.positive, oracle, table)
        predictions = oracle.predict(table)
        is_case = self.is_case(predictions)
        if predictions.dtype.kind == "f" and self.classes == (0, 1):  # a regressor predicts the probability of 1
            return np.clip(predictions if self.positive == 1 else 1 - predictions, 0, 1)
        if not set(map(normalize_label, pd.unique(predictions))) & set(self.classes):
            raise OracleError(f"the model must predict one of {self.classes}; got {normalize_label(predictions[0])!r}")
        return is_case.astype(np.float64)

    @override
    def build_schema(self, schema: Schema) -> Schema:
        dtype = "object" if isinstance(self.positive, str) else str(np.array(self.classes).dtype)
        return replace(schema, classes=self.classes, label_dtype=dtype, response=None)

    @override
    def format_condition(self, target: str) -> str:
        return f"{format_name(target)} = {self.positive!r}"


@dataclass(frozen=True)
class CutoffOutcome(TargetOutcome):
    """Values >= `cutoff` if `is_high`, and otherwise values below it."""

    cutoff: float
    is_high: bool
    label = True

    @property
    def response(self) -> Response:
        return Response(positive="high" if self.is_high else "low", cutoff=self.cutoff)

    @override
    def is_case(self, values: np.ndarray) -> np.ndarray:
        return self.response.apply_cutoff(values.astype(np.float64))

    @override
    def build_training_targets(self, model: Any, values: np.ndarray) -> np.ndarray:
        return self.is_case(values) if hasattr(model, "__sklearn_tags__") and is_classifier(model) else values

    @override
    def predict_probabilities(self, oracle: Oracle, table: Table, training: Dataset | None) -> np.ndarray:
        if self.response.is_decided_by(oracle.declared_classes()):
            return ClassOutcome(True, (False, True)).predict_probabilities(oracle, table, training)
        predictions = to_numeric_predictions(oracle.predict(table))
        if training is None or training.y is None:
            return self.is_case(predictions).astype(np.float64)
        # Predictions shrink toward the mean, so few would pass a far cutoff, though the true values do.
        errors = to_numeric_predictions(oracle.predict(training.table)) - training.y.astype(np.float64)
        residual_std = max(math.sqrt(np.mean(errors**2)), _MIN_RELATIVE_RESIDUAL_STD * predictions.std()) or 1.0
        high_probabilities = ndtr((predictions - self.cutoff) / residual_std)
        return high_probabilities if self.is_high else 1 - high_probabilities

    @override
    def build_schema(self, schema: Schema) -> Schema:
        target = f"{schema.target} {self.response.comparison_text}"
        return replace(schema, target=target, classes=(False, True), label_dtype="bool", response=self.response)

    @override
    def format_condition(self, target: str) -> str:
        return f"{format_name(target)} {self.response.comparison_text}"


@dataclass(frozen=True)
class PredictedOutcome(TargetOutcome):
    """An outcome of the model's own predictions, for a discovery without `y`.

    Generated rows are labeled by `predict`, as the real rows are. Probabilities would describe another outcome: that
    of the true values on which the model was fitted.

    Attributes
    ----------
    outcome : TargetOutcome
        Which predictions are cases.
    response : Response or None
        The response that the theory stores to reproduce those predictions from the unwrapped model.
    classes : tuple
        The model's classes, if the cutoff applies to the score of one of them.
    """

    outcome: TargetOutcome
    response: Response | None
    classes: tuple[Value, ...] = ()

    @property
    @override
    def label(self) -> Value:
        if not self.classes:
            return self.outcome.label
        assert self.response is not None and isinstance(self.outcome, CutoffOutcome)
        is_high = self.outcome.is_high
        return next(label for label in self.classes if (label == self.response.positive) == is_high)

    @override
    def is_case(self, values: np.ndarray) -> np.ndarray:
        return self.outcome.is_case(values)

    @override
    def predict_probabilities(self, oracle: Oracle, table: Table, training: Dataset | None) -> np.ndarray:
        return self.is_case(oracle.predict(table)).astype(np.float64)

    @override
    def build_schema(self, schema: Schema) -> Schema:
        outcome = ClassOutcome(self.label, self.classes) if self.classes else self.outcome
        return replace(outcome.build_schema(schema), response=self.response)

    @override
    def format_condition(self, target: str) -> str:
        if self.response is None or self.response.cutoff is None:
            return self.outcome.format_condition(target)
        if self.classes:
            assert isinstance(self.outcome, CutoffOutcome)
            return f"{self.response.score_text} {self.outcome.response.comparison_text}"
        if isinstance(self.outcome, CutoffOutcome):
            return self.outcome.format_condition(target)
        return f"{self.outcome.format_condition(target)} (decided by {self.response})"


def _predict_class_probability(label: Value, oracle: Oracle, table: Table) -> np.ndarray:
    classes = oracle.declared_classes()
    if label not in classes:
        raise OracleError(f"positive must be one of the model's classes {classes}; got {label!r}")
    return oracle.predict_proba(table)[:, classes.index(label)]


def build_outcome(y: Any, positive: Any, cutoff: Any) -> tuple[TargetOutcome, np.ndarray]:
    """Return the outcome that the arguments of `discover` specify, and the validated target values."""
    values = validate_y(y, len(y))
    is_numeric = pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float")
    classes = tuple(sort_values({normalize_label(value) for value in pd.unique(values)}))
    is_side = isinstance(positive, str) and positive in ("high", "low")
    if is_numeric and (is_side or cutoff is not None or _is_continuous(classes)):
        numbers = values.astype(np.float64)
        if np.isinf(numbers).any():
            raise DataError("y holds an infinite value")
        return _build_cutoff_outcome(numbers, positive, cutoff), numbers
    if cutoff is not None:
        raise ParameterError(f"cutoff applies to numbers, and the target holds {classes[0]!r}")
    return _build_class_outcome(classes, positive), values


def build_predicted_outcome(
    oracle: Oracle, predictions: np.ndarray, positive: Any, cutoff: Any
) -> tuple[TargetOutcome, np.ndarray]:
    """Return the result of `build_outcome` for the `predictions` of `oracle` on the real rows."""
    response = oracle.explained()
    classes = oracle.declared_classes()
    is_score = response is not None and response.is_score
    if cutoff is not None and len(classes) == 2 and not is_score and oracle.cutoff is None:
        raise ParameterError(
            f"cutoff applies to numbers, and the model predicts the classes {classes}; "
            f"for a cutoff on a probability, pass Oracle(model, cutoff={cutoff!r}) as the model"
        )
    if positive is None and response is not None and not is_score:
        positive = response.positive_label
    outcome, values = build_outcome(predictions, positive, cutoff)
    if not isinstance(outcome, CutoffOutcome):
        changes_predictions = response is not None and (response.cutoff is not None or response.output is not None)
        return PredictedOutcome(outcome, response if changes_predictions and not is_score else None), values
    if response is None or not is_score:
        output = response.output if response else None
        return PredictedOutcome(outcome, replace(outcome.response, output=output)), values
    if not outcome.is_high and len(classes) > 2:
        raise ParameterError(
            f"positive='low' on {response} needs a model with 2 classes; got {len(classes)}. "
            "Pass a function that returns the score instead"
        )
    return PredictedOutcome(outcome, replace(response, cutoff=outcome.cutoff), classes), values


def _is_continuous(numbers: tuple[Any, ...]) -> bool:
    """Return whether the distinct `numbers` are a quantity. A few integers are treated as classes."""
    return len(numbers) > 2 and (len(numbers) > _MAX_INTEGER_CLASSES or any(number % 1 for number in numbers))


def _build_cutoff_outcome(numbers: np.ndarray, positive: Any, cutoff: Any) -> CutoffOutcome:
    if positive is not None and positive is not True and positive not in ("high", "low"):
        raise ParameterError(f"positive must be 'high' or 'low' for a numeric target; got {positive!r}")
    is_high = positive != "low"
    if cutoff is None:
        return CutoffOutcome(_compute_quartile_cutoff(numbers, is_high), is_high)
    FINITE_NUMBER.validate("cutoff", cutoff)
    return CutoffOutcome(float(cutoff), is_high)


def _compute_quartile_cutoff(numbers: np.ndarray, is_high: bool) -> float:
    """Return a rounded cutoff that separates approximately the highest or the lowest quarter."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        raise DataError(f"the target is {format_number(distinct[0])} on every row, so no value is high or low")
    fractions_below = counts.cumsum()[:-1] / len(numbers)
    quantile = 1 - _DEFAULT_TAIL_FRACTION if is_high else _DEFAULT_TAIL_FRACTION
    index = int(np.abs(fractions_below - quantile).argmin())
    # The cutoff must lie above the lower value, and may be the higher one: the mirror image of a threshold.
    return -select_threshold(-distinct[index + 1], -distinct[index], is_integral=not (distinct % 1).any()) + 0.0


def _build_class_outcome(classes: tuple[Value, ...], positive: Any) -> ClassOutcome:
    class_list = ", ".join(map(repr, classes[:_MAX_DISPLAYED_CLASSES]))
    if positive is None:
        if len(classes) > 2:
            raise ParameterError(f"with more than 2 classes, positive must be one of {class_list}; got None")
        return ClassOutcome(classes[-1], classes)
    if normalize_label(positive) not in classes:
        sides = "" if isinstance(classes[0], str | bool) else ", or 'high' or 'low'"
        raise ParameterError(f"positive must be one of {class_list}{sides}; got {positive!r}")
    return ClassOutcome(classes[classes.index(normalize_label(positive))], classes)
