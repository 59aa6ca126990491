"""The base class of white boxes. A subclass learns rules from a sample."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self, override

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sample import Sample
from psyke_ext.data.targets import compute_class_weights, convert_y_to_response, encode_outputs, validate_y
from psyke_ext.data.weights import MAX_SEARCH_ROWS, select_search_rows
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.extractors.base import ClassWeight
from psyke_ext.extractors.fitting.postprocessing import simplify_and_score_rules
from psyke_ext.extractors.fitting.risks import compute_rule_risks
from psyke_ext.predictors.base import Task
from psyke_ext.rules.features import Feature
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule, group_row_indices
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, RandomState, TableLike
from psyke_ext.validation import Choice, IntegerRange, create_random_generator

N_FOLDS = 5
MAX_TUNING_ROWS = 5000
_NUMERIC_DTYPE_NAMES = ("integer", "floating", "mixed-integer-float", "decimal")


class SupportsLearn(Protocol):
    def learn(self, X: pd.DataFrame, y: pd.Series, /) -> Theory: ...


type WhiteBoxLike = str | BaseEstimator | SupportsLearn


class WhiteBox(BaseEstimator, ABC):
    """A learner of rules from labeled rows. `make_white_box` makes one, and `learn` runs it.

    Attributes
    ----------
    default_samples : int
        How many rows PRELIM gives it by default, real and new ones together.
    needs_classes : bool
        Whether it rejects a numeric target.
    prefers_soft_labels : bool
        Whether PRELIM gives it the predictor's probabilities by default, in place of its classes.
    takes_weights : bool
        Whether it follows the weights of a sample. If not, it gets rows that are repeated or resampled by them.

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.make_white_box("ripper").needs_classes
    True
    """

    default_samples: ClassVar[int] = 10_000
    needs_classes: ClassVar[bool] = False
    prefers_soft_labels: ClassVar[bool] = False
    _min_support_fraction = 0.0
    takes_weights: ClassVar[bool] = False

    def learn(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        max_rules: int | None = None,
        class_weight: ClassWeight = None,
        sample_weight: ColumnLike | None = None,
        task: Task | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> Theory:
        """Learn a theory from plain data, with no black box.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array or Series of shape (n_rows,)
            Classes or numbers, none of them missing.
        max_rules : int, optional
            The maximum number of rules, including the default rule. By default 8, except for trees that choose their
            own size.
        class_weight : None, "balanced" or dict of class to float
            Weights for the classes. "balanced" aims at balanced accuracy.
        sample_weight : array of shape (n_rows,), optional
            How much each row counts, as in `Extractor.extract`.
        task : {"classification", "regression"}, optional
            By default it is guessed from `y`.
        schema : Schema, optional
            A partial description of the columns. The rest is inferred from `X`.
        random_state : int, numpy generator, RandomState or None, default=0
            The same seed gives the same theory.

        Returns
        -------
        Theory
            Each rule's fidelity is its agreement with `y` on these rows.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> X = pd.DataFrame({"age": [15, 16, 17, 18, 40, 70]})
        >>> y = pd.Series(["no", "no", "no", "yes", "yes", "yes"], name="votes")
        >>> print(px.make_white_box("cart").learn(X, y))
        2 rules for votes; the first that matches gives the answer. Rule statistics are from training rows.
        1. if age <= 17 then votes = 'no'  [support 3 rows, fidelity 1.000]
        2. otherwise votes = 'yes'  [support 3 rows, fidelity 1.000]
        """
        IntegerRange(optional=True).validate("max_rules", max_rules)
        Choice(("classification", "regression", None)).validate("task", task)
        self._check_parameters()
        rng = create_random_generator(random_state)
        data = Dataset.from_table(X, y, schema, sample_weight)
        real = self._build_labeled_sample(data, task)
        self.check_schema(real.schema)
        sample = real
        if real.weights is not None:
            rows = select_search_rows(
                real.weights, len(real), self.takes_weights, rng, max_rows=max(len(real), MAX_SEARCH_ROWS)
            )
            sample = replace(real.take(rows.indices), weights=rows.weights)
        sample = sample.apply_class_weights(compute_class_weights(sample, class_weight))
        learner = self.tune_hyperparameters(sample.subsample_rows(MAX_TUNING_ROWS, rng), max_rules, rng)
        rules = simplify_and_score_rules(learner.learn_rules(sample, max_rules, rng), sample, real)
        return Theory(tuple(self._attach_observed_rates(rules, real, data.y)), real.schema, type(self).__name__)

    def _build_labeled_sample(self, data: Dataset, task: Task | None) -> Sample:
        """Build the rows with their true outputs or, under a cutoff, with whether those reach it."""
        values = validate_y(data.y, len(data))
        response = self._get_response()
        if response is None:
            return data.to_sample(values, task)
        if task == "classification" or pd.api.types.infer_dtype(values) not in _NUMERIC_DTYPE_NAMES:
            raise ParameterError(f"cutoff must be None for a target of classes; got {response.cutoff}")
        reaches_cutoff = convert_y_to_response(replace(data.schema, response=response), values)
        real = data.to_sample(reaches_cutoff, "classification", declared_classes=(False, True))
        return replace(real, schema=replace(real.schema, response=response))

    def _attach_observed_rates(self, rules: Sequence[Rule], real: Sample, y: np.ndarray | None) -> list[Rule]:
        """Attach the observed rate of the target class to each rule, if there is a single one and `y` is given."""
        code = self._get_positive_class_code(real)
        if code is None or y is None:
            return list(rules)
        label = (real.schema.classes or ())[code]
        if any(rule.risk and rule.risk.label == label for rule in rules):
            return list(rules)
        is_observed = encode_outputs(real.schema, validate_y(convert_y_to_response(real.schema, y), len(real))) == code
        fired = real.find_first_match([rule.conditions for rule in rules])
        risks = compute_rule_risks(fired, len(rules), label, is_observed=is_observed, weights=real.weights)
        return [replace(rule, risk=risk) for rule, risk in zip(rules, risks, strict=True)]

    def _get_positive_class_code(self, sample: Sample) -> int | None:
        """Return the index of the target class, if there is exactly one."""
        return None

    def _get_response(self) -> Response | None:
        """Return the cutoff that turns a numeric target into two classes, if it has one."""
        return None

    def _check_parameters(self) -> None:
        """Raise ParameterError for a parameter that is invalid for any data."""

    def check_schema(self, schema: Schema) -> None:
        """Raise ParameterError for a target that this learner does not support."""
        if self.needs_classes and schema.classes is None:
            raise ParameterError(
                f"{type(self).__name__} learns classes, but the target is numeric; use a tree or a subgroup"
            )

    def _copy_with_min_support(self, fraction: float) -> Self:
        """Return a copy that, if it supports this, aims at rules that each cover `fraction` of the rows."""
        white_box = copy.copy(self)
        white_box._min_support_fraction = fraction
        return white_box

    def tune_hyperparameters(self, real: Sample, max_rules: int | None, rng: np.random.Generator) -> Self:
        """Return a copy whose unset hyperparameters are selected on the real rows."""
        return self

    @abstractmethod
    def learn_rules(self, sample: Sample, max_rules: int | None, rng: np.random.Generator) -> list[Rule]:
        """Learn an ordered list that covers every row, not yet simplified or scored."""

    def score_rules(self, rules: Sequence[Rule], sample: Sample) -> float:
        """Compute the score that cross-validation maximizes: by default, the negated weighted loss."""
        predictions = _predict_outputs(rules, sample)
        if sample.schema.classes is None:
            return -float(np.sum(sample.row_weights * (predictions - sample.outputs) ** 2))
        return -float(sample.row_weights @ (predictions != sample.outputs))


def _predict_outputs(rules: Sequence[Rule], sample: Sample) -> np.ndarray:
    """Predict each row, encoded as `sample.outputs` is. The last rule takes any uncovered row."""
    fired = sample.find_first_match([rule.conditions for rule in rules]) % len(rules)
    predictions = np.empty_like(sample.outputs)
    for rule, rows in zip(rules, group_row_indices(fired, len(rules)), strict=True):
        predictions[rows] = sample.evaluate_output(rule.output, rows)
    return predictions


def select_by_cross_validation[Option](
    options: Sequence[Option],
    n_rows: int,
    score_fold: Callable[[np.ndarray, np.ndarray], Sequence[float]],
    rng: np.random.Generator,
) -> Option:
    """Select the first option of the highest total score. `score_fold(train, test)` scores every option."""
    if len(options) == 1 or n_rows < N_FOLDS:
        return options[0]
    fold_of_row = rng.permutation(n_rows) % N_FOLDS
    totals = np.zeros(len(options))
    for fold in range(N_FOLDS):
        is_test = fold_of_row == fold
        totals += score_fold(np.flatnonzero(~is_test), np.flatnonzero(is_test))
    return options[int(totals.argmax())]


class ThirdPartyWhiteBox(WhiteBox):
    """Any object whose `learn(X, y)` returns a Theory. It gets a DataFrame of the features that rules may use."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @override
    def learn_rules(self, sample: Sample, max_rules: int | None, rng: np.random.Generator) -> list[Rule]:
        schema = sample.schema
        X = pd.DataFrame(
            {feature.name: _decode_column(feature, sample.columns[feature.name]) for feature in sample.features}
        )
        y = sample.outputs if schema.classes is None else schema.to_label_array()[sample.outputs]
        theory = self.model.learn(X, pd.Series(y, name=schema.target))
        if not isinstance(theory, Theory):
            raise DataError(f"the white box's learn must return a Theory; got {theory!r:.60}")
        if max_rules and len(theory.rules) > max_rules:
            raise ParameterError(f"white_box must return at most max_rules={max_rules} rules; got {len(theory.rules)}")
        return list(theory.rules)


def _decode_column(feature: Feature, values: np.ndarray) -> pd.Series:
    if feature.is_number:
        return pd.Series(values)
    if feature.ordered:
        return pd.Series(pd.Categorical.from_codes(values.astype(int), pd.Index(feature.categories), ordered=True))
    by_code = np.array([*feature.categories, None, None], dtype=object)  # an unseen category, and a missing one
    return pd.Series(by_code[values.astype(int)]).infer_objects()
