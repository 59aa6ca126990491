"""The base class of all extraction methods, and the post-processing that every theory gets.

`Extractor.fit` validates its input once, and a subclass implements only its algorithm, in `learn_rules`.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.predictor_fitting import is_unfitted
from psyke_ext.data.sample import Sample
from psyke_ext.data.targets import compute_class_weights
from psyke_ext.errors import DataError, ParameterError, TheoryError
from psyke_ext.extractors.fitting.approximations import Approximation, build_constant_approximation
from psyke_ext.extractors.fitting.postprocessing import (
    MinSupportFilter,
    apply_default_class,
    check_min_support,
    clip_to_response_bounds,
    get_default_class_code,
    score_rules,
    simplify_and_score_rules,
    warn_if_support_low,
)
from psyke_ext.extractors.fitting.recall import TrainingRecall
from psyke_ext.extractors.fitting.risks import attach_risks, get_positive_class, prefetch_probabilities
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.extractors.provenance import build_provenance
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.rules.encoding import Table, to_table
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Constraints, IntegerRange, create_random_generator, validate_attributes

log = logging.getLogger(__name__)

type ClassWeight = str | Mapping[Any, float] | None


class PredictorWrapper(BaseEstimator):
    """An estimator that wraps a predictor, which it never mutates. `fit` sets `theory_`."""

    predictor: Any
    theory_: Theory

    def _set_fitted_attributes(self, theory: Theory, oracle: Oracle, table: Table) -> None:
        self.theory_ = theory
        self.oracle_ = oracle
        self.n_features_in_ = len(theory.schema.features)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(table, pd.DataFrame):
            self.feature_names_in_ = np.array(theory.schema.names, dtype=object)

    def _get_fitted_theory(self) -> Theory:
        check_is_fitted(self)
        return self.theory_

    @property
    def classes_(self) -> np.ndarray:
        """The classes of a fitted classification theory."""
        theory = self._get_fitted_theory()
        if self._get_task() == "regression":
            raise AttributeError("classes_ is not defined for a regression theory")
        return theory.schema.to_label_array()

    def _validate_table(self, X: TableLike) -> Table:
        return validate_table_width(X, len(self._get_fitted_theory().schema.features), self)

    @override
    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn.

        A parameter of the predictor, such as `predictor__max_depth`, is set on an unfitted copy of it, which the next
        `fit` trains on `X, y`. The original model is not mutated.

        Parameters
        ----------
        **params

        Returns
        -------
        self

        Examples
        --------
        >>> import psyke_ext as px
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier(max_depth=5)
        >>> px.CART(model).set_params(predictor__max_depth=1).predictor.max_depth, model.max_depth
        (1, 5)
        """
        if any(name.startswith("predictor__") for name in params):
            predictor = params.get("predictor", self.predictor)
            if not hasattr(predictor, "get_params"):
                raise ParameterError(f"predictor__* parameters require a scikit-learn estimator; got {predictor!r:.60}")
            params["predictor"] = clone(predictor)
        return super().set_params(**params)

    @override
    def __sklearn_clone__(self) -> Self:
        """Clone as scikit-learn does, but share a fitted predictor instead of resetting it."""
        parameters = self.get_params(deep=False)
        predictor = _clone_predictor(parameters.pop("predictor"))
        return type(self)(predictor, **{name: clone(value, safe=False) for name, value in parameters.items()})

    def _get_task(self) -> Task | None:
        """Return the task of the fitted theory or, before a fit, the task that the predictor declares."""
        if hasattr(self, "theory_"):
            return "regression" if self.theory_.schema.classes is None else "classification"
        return Oracle.of(self.predictor).declared_task()

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        task = self._get_task()
        if task == "classification":
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        elif task == "regression":
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags


def validate_table_width(X: TableLike, n_features: int, estimator: BaseEstimator) -> Table:
    """Return `X` as a table. An array has no column names, so it must have `n_features` columns."""
    table = to_table(X)
    if isinstance(table, np.ndarray) and table.shape[1] != n_features:
        raise DataError(  # scikit-learn's estimator checks match this message
            f"X has {table.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{n_features} features as input"
        )
    return table


def _clone_predictor(predictor: Predictor) -> Any:
    if isinstance(predictor, Oracle):
        return predictor.with_predictor(_clone_predictor(predictor.predictor))
    return clone(predictor) if is_unfitted(predictor) else predictor


def _is_classifier_or_unknown(extractor: Extractor) -> bool:
    return extractor._get_task() != "regression"


class Extractor(PredictorWrapper, ABC):
    """The base class of methods that turn a predictor into a Theory. It is a scikit-learn estimator.

    A subclass implements `learn_rules`. `fit` validates the parameters and the table, labels the rows, calls
    `learn_rules`, and then enforces `default_class` and `min_support`. A subclass with parameters of its own lists them
    in `__init__` beside those below, stores them unchanged, and declares their valid values in `parameter_constraints`.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is, and never changed. An unfitted one is cloned and fitted on `X, y`.
    max_rules : int, optional
        The maximum number of rules, including the default rule.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None
        The same seed gives the same theory.

    Attributes
    ----------
    parameter_constraints : dict of str to IntegerRange, NumberRange or Choice
        Class attribute: the valid values of parameters. It is merged with those of the base classes.
    needs_classes : bool
        Class attribute: whether the method rejects a regressor. False by default.
    takes_weights : bool
        Class attribute: whether `learn_rules` applies `job.sample_weight`. By default it gets rows that are repeated or
        resampled by weight.
    theory_ : Theory
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> import psyke_ext as px
    >>> extractor = px.CART(lambda rows: rows[:, 0] > 2).fit([[1], [2], [3], [4]])
    >>> isinstance(extractor, px.Extractor), len(extractor.theory_.rules)
    (True, 2)
    """

    parameter_constraints: ClassVar[Constraints] = {
        "max_rules": IntegerRange(optional=True),
        "min_support": IntegerRange(optional=True),
    }
    needs_classes: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    _checks_repeatability: ClassVar[bool] = True  # one more oracle call, which detects a nondeterministic predictor

    # Defaults for pickles that lack these attributes.
    min_support: int | None = None
    default_class: ClassLabel | None = None
    _recall = TrainingRecall()

    def __init__(
        self,
        predictor: Predictor,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.predictor = predictor
        self.max_rules = max_rules
        self.min_support = min_support
        self.default_class = default_class
        self.schema = schema
        self.random_state = random_state

    @abstractmethod
    def learn_rules(self, job: ExtractionJob) -> Sequence[Rule]:
        """Run the extraction algorithm. A subclass implements this method, and `fit` calls it.

        Parameters
        ----------
        job : ExtractionJob
            The labeled rows, the schema, the oracle and the random generator.

        Returns
        -------
        sequence of Rule
            An ordered list of at most `max_rules` rules. `fit` scores rules that have no support yet.

        Examples
        --------
        >>> import psyke_ext as px
        >>> class Baseline(px.Extractor):
        ...     def learn_rules(self, job):
        ...         return job.fit_rules([[]])
        >>> print(Baseline(lambda rows: rows[:, 0] > 1).extract([[1], [2], [3]]).rules[0].output)
        True
        """

    def validate_parameters(self, schema: Schema) -> None:
        """Raise ParameterError for an invalid parameter. `fit` calls this before it queries the predictor.

        It checks `parameter_constraints`. Extend it for constraints between parameters, or on the schema.

        Parameters
        ----------
        schema : Schema
            The schema of `X`.

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.GridEx(lambda rows: rows[:, 0], depth=15).validate_parameters(px.Schema.infer([[1], [2]]))
        Traceback (most recent call last):
        psyke_ext.errors.ParameterError: depth must be an integer in [1, 12]; got 15
        """
        constraints = {}
        for base_class in reversed(type(self).__mro__):
            constraints.update(vars(base_class).get("parameter_constraints", {}))
        validate_attributes(constraints, self)

    def extract(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> Theory:
        """Return a theory that approximates the predictor on rows like `X`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            The predictor's input, such as its training rows.
        y : array of shape (n_rows,), optional
            The true outputs. They fit an unfitted predictor, and their name becomes the target's.
        sample_weight : array of shape (n_rows,), optional
            Row weights. Integer weights count as copies of the row; the scale of any others does not
            matter. A row of weight zero is left out.

        Returns
        -------
        Theory

        Warns
        -----
        PsykeWarning
            If the rules find under half of the predictor's rows of a class of interest: the oracle's `positive`, or
            else any but `default_class`. `fit`, which searches call many times, does not warn of that.

        Examples
        --------
        >>> import psyke_ext as px
        >>> print(px.CART(lambda rows: rows[:, 0] > 2).extract([[1], [2], [3], [4]]).rules[0])
        if x0 <= 2 then False
        """
        theory = self.fit(X, y, sample_weight).theory_
        self._recall.warn_if_low(self._get_monitored_classes())
        return theory

    def _get_monitored_classes(self) -> list[Value]:
        """Return the classes whose recall is checked: the positive class, or else all but `default_class`."""
        schema = self.theory_.schema
        positive = get_positive_class(schema)
        if positive is not None:
            return [positive]
        default = get_default_class_code(self.default_class, schema)
        return [] if default is None else [label for label, code in schema.class_codes.items() if code != default]

    def fit(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> Self:
        """Extract a theory, and store it in `theory_`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        sample_weight : array of shape (n_rows,), optional
            As in `extract`.

        Returns
        -------
        self

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CART(lambda rows: rows[:, 0] > 2).fit([[1], [2], [3], [4]]).oracle_.n_queries
        4
        """
        job = self._create_job(X, y, sample_weight)
        log.info("%s is searching for rules", type(self).__name__)
        previous_attributes = self._pop_fitted_attributes()
        try:
            theory = self._build_theory(self._learn_scored_rules(job), job, build_provenance(job.oracle, job.real))
        except BaseException:
            self.__dict__.update(previous_attributes)  # a failed fit keeps the previous results
            raise
        warn_if_support_low(theory.rules, self.min_support, "the rules in keep stay as they are")
        if self._checks_repeatability:
            job.oracle.check_repeatable()
        self._set_fitted_attributes(theory, job.oracle, job.search_table)
        self._recall = TrainingRecall.from_rules(theory.rules, job.real)
        return self

    def _create_job(self, X: TableLike, y: ColumnLike | None, sample_weight: ColumnLike | None) -> ExtractionJob:
        """Validate the parameters and the table, and label its rows."""
        rng = create_random_generator(self.random_state)
        data = Dataset.from_table(X, y, self.schema, sample_weight)
        self.validate_parameters(data.schema)
        oracle = data.build_oracle(self.predictor, getattr(self, "class_weight", None))
        job = ExtractionJob.from_dataset(oracle, data, rng)
        if self.needs_classes and job.schema.classes is None:
            raise ParameterError(
                f"predictor must be a classifier for {type(self).__name__}; got a regressor. "
                "Distiller, CART, GridREx and COSMiK support regressors"
            )
        get_default_class_code(self.default_class, job.schema)  # raises for an unknown class
        check_min_support(self.min_support, job.real)
        prefetch_probabilities(job)
        return job

    def _learn_scored_rules(self, job: ExtractionJob) -> Sequence[Rule]:
        """Call `learn_rules`, validate its result, and score it if its statistics are absent or unweighted."""
        rules = self.learn_rules(job if self.takes_weights else job.to_unweighted())
        method_name = f"{type(self).__name__}.learn_rules"
        if not isinstance(rules, Sequence) or not rules or not all(isinstance(rule, Rule) for rule in rules):
            raise TheoryError(f"{method_name} must return a non-empty sequence of Rule; got {rules!r:.60}")
        if self.max_rules is not None and len(rules) > self.max_rules:
            raise TheoryError(f"{method_name} must return at most max_rules={self.max_rules} rules; got {len(rules)}")
        ignored_weights = job.real.weights is not None and not self.takes_weights
        if ignored_weights or any(rule.support is None for rule in rules):
            return score_rules(Theory(tuple(rules), job.schema).rules, job.real, job.real)  # Theory checks the schema
        return rules

    def _build_theory(self, rules: Sequence[Rule], job: ExtractionJob, provenance: Provenance) -> Theory:
        return Theory(
            tuple(self._postprocess_rules(rules, job)), job.schema, type(self).__name__, provenance=provenance
        )

    def _postprocess_rules(self, rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
        return postprocess_rules(rules, job, self.max_rules, self.min_support, self.default_class)

    def _pop_fitted_attributes(self) -> dict[str, Any]:
        """Remove and return the attributes of a previous fit, which end in an underscore."""
        names = [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]
        return {name: self.__dict__.pop(name) for name in names}

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the theory's predictions.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CART(lambda rows: rows[:, 0] > 2).fit([[1], [2], [3], [4]]).predict([[0], [9]]).tolist()
        [False, True]
        """
        table = self._validate_table(X)
        return self.theory_.predict(table)

    @available_if(_is_classifier_or_unknown)
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the class distribution of the rule that fires, as `Theory.predict_proba` does. Classifiers only.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CART(lambda rows: rows[:, 0] > 2).fit([[1], [2], [3], [4]]).predict_proba([[9]]).tolist()
        [[0.0, 1.0]]
        """
        table = self._validate_table(X)
        return self.theory_.predict_proba(table)

    def score(self, X: TableLike, y: ColumnLike | None = None) -> float:
        """Return the accuracy or R² against `y` or, without `y`, against the predictor.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional

        Returns
        -------
        float

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CART(lambda rows: rows[:, 0] > 2).fit([[1], [2], [3], [4]]).score([[0], [9]], [True, True])
        0.5
        """
        table = self._validate_table(X)
        theory = self.theory_
        if y is None:
            scoring_oracle = self.oracle_.with_predictor(self.oracle_.predictor)  # scoring spends none of the budget
            y = scoring_oracle.predict(X)
            theory = replace(
                theory, schema=replace(theory.schema, response=None)
            )  # y is already in the response's terms
        return float(theory.evaluate(table, y).performance or 0)


def postprocess_rules(
    rules: Sequence[Rule],
    job: ExtractionJob,
    max_rules: int | None,
    min_support: int | None,
    default_class: ClassLabel | None,
    *,
    class_weight: ClassWeight = None,
    build_approximation: Callable[[Sample], Approximation] = build_constant_approximation,
    n_pinned: int = 0,
    simplify: Callable[[list[Rule], Sample], list[Rule]] | None = None,
) -> list[Rule]:
    """Apply the response's bounds, `default_class` and `min_support` to scored rules, and attach their risks.

    The last three parameters apply when `min_support` drops rules: `build_approximation` refits the outputs of rules
    that gain rows, the first `n_pinned` rules are never dropped, and `simplify` replaces the default simplification.
    """
    if any(clip_to_response_bounds(rule.output, job.schema) != rule.output for rule in rules):
        rules = score_rules(rules, job.real, job.real)
    keeps_default = default_class is not None
    if keeps_default:
        sample = job.search.apply_class_weights(compute_class_weights(job.search, class_weight))
        rules = apply_default_class(rules, default_class, max_rules, sample, job.real)
    if min_support is not None:
        sample = job.real.apply_class_weights(compute_class_weights(job.real, class_weight))
        support_filter = MinSupportFilter(min_support, sample, build_approximation(sample), n_pinned, keeps_default)
        # Simplification can move rows between rules with equal outputs, and so put another rule under the minimum.
        while len(retained := support_filter.filter_rules(rules)) < len(rules):
            if simplify:
                rules = simplify(retained, sample)
                continue
            rules = simplify_and_score_rules(retained, sample, job.real)
            if keeps_default and rules[-1].output.canonical != retained[-1].output.canonical:
                rules = score_rules(retained, sample, job.real)
    return attach_risks(rules, job)
