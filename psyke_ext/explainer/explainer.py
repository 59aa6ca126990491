"""The public interface for queries on the model. Each method validates its arguments and runs a search."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.explainer.batch_search import QueryRows, RowResults, run_searches, warn_if_unfinished
from psyke_ext.explainer.constraints import ChangeConstraints, FeatureNames, parse_goals
from psyke_ext.explainer.counterfactuals import (
    CounterfactualList,
    CounterfactualSearch,
    build_counterfactual_records,
    build_counterfactuals,
    warn_if_exact_goal,
)
from psyke_ext.explainer.feature_space import FeatureSpace, ValueRounder
from psyke_ext.explainer.model import ExplainedModel, PicklableLock
from psyke_ext.explainer.reason_codes import ReasonSearch, build_reason_frame
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.request import ClassScore
from psyke_ext.reasoning.statements import OutcomeLike, PremisesLike, Statement
from psyke_ext.rules.encoding import get_column_names, is_polars, to_table
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.timeouts import Deadline
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState, RowLike, TableLike
from psyke_ext.validation import Choice, IntegerRange, NumberRange, create_random_generator, validate_parameters
from psyke_ext.verification.claims import get_certified_tolerance, resolve_checked_rules
from psyke_ext.verification.verdicts import ModelVerdict

if TYPE_CHECKING:
    from psyke_ext.explainer.local_rules.search import LocalRuleFinder
    from psyke_ext.verification.checker import ModelChecker

_CONSTRAINTS = {
    "progress": Choice((None, True, False)),
    "n": IntegerRange(),
    "margin": NumberRange(0, 1),
    "time_limit": NumberRange(0, optional=True),
}


class Explainer:
    """Explanations that the model itself has confirmed.

    A theory's explanations hold for its rules. These hold for the model: each result is confirmed by querying its row
    again, alone. Threads may share an explainer.

    Parameters
    ----------
    model : fitted model, function or Oracle
        An `Oracle` brings its cut-off, response, budget and batch size.
    X : DataFrame or array of shape (n_rows, n_features)
        Real rows, such as those of training. They give the ranges and categories, and show what is typical. Up to
        20,000 are labeled at once, with at most half of any budget.
    schema : Schema, optional
        What `X` does not show, such as the target's name, or a column to ignore.
    random_state : int, Generator or None, default=0
        A row's result depends on this alone, not on earlier calls or on the other rows of a table.
    progress : bool, optional
        Whether a table of rows shows a progress bar. By default it does in a terminal or a notebook.
    cutoff : float, optional
        Explain the decision `P(positive) >= cutoff`, in place of the model's own. `Oracle` has the details.
    positive : label, optional
        The class of interest, by default the second of two.
    response : {"probability", "decision"}, optional
        Explain the probability of `positive`, or its decision score, as a number.
    output : str or int, optional
        The name or the position of one of several outputs.

    Examples
    --------
    >>> import numpy as np, pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20})
    >>> def bank(rows):
    ...     return np.where((rows["age"] > 25) & (rows["job"] != "none"), "grant", "deny")
    >>> explainer = px.Explainer(bank, X, schema=px.Schema(target="loan"))
    >>> explainer.predict({"age": 22, "job": "clerk"}).tolist()
    ['deny']
    """

    def __init__(
        self,
        model: Predictor,
        X: TableLike,
        schema: Schema | None = None,
        random_state: RandomState = 0,
        progress: bool | None = None,
        *,
        cutoff: float | None = None,
        positive: ClassLabel | None = None,
        response: ClassScore | None = None,
        output: str | int | None = None,
    ) -> None:
        validate_parameters(_CONSTRAINTS, progress=progress)
        self._progress = progress
        self._seed = int(create_random_generator(random_state).integers(2**63))
        oracle = Oracle.of(model, cutoff=cutoff, positive=positive, response=response, output=output)
        self._model = ExplainedModel(oracle, Dataset.from_table(X, schema=schema), self._create_rng())
        self._budget_lock = PicklableLock()
        self._local_rules_lock = PicklableLock()
        self._checker_lock = PicklableLock()

    @property
    def schema(self) -> Schema:
        """The features inferred from `X`, and the model's classes."""
        return self._model.schema

    @property
    def oracle(self) -> Oracle:
        """The wrapper that calls the model and counts the queries."""
        return self._model.oracle

    def predict(self, rows: RowLike | TableLike) -> np.ndarray:
        """Return the model's predictions.

        Parameters
        ----------
        rows : dict, Series, sequence of values, or table
            One row or many, with every column of `X`, in any order.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.Explainer(lambda rows: rows[:, 0] > 1, [[0], [1], [2]]).predict([[0], [5]]).tolist()
        [False, True]
        """
        table = QueryRows(self._model, rows).table
        with self._lock_budget():
            return self._model.predict(table)

    def counterfactual(
        self,
        row: RowLike | TableLike,
        wanted: OutcomeLike | pd.Series | None = None,
        fixed: FeatureNames = (),
        only_up: FeatureNames = (),
        only_down: FeatureNames = (),
        bounds: Mapping[str, Any] | None = None,
        margin: float = 0.01,
    ) -> Any:
        """Find a cheap change to few features after which the model gives the desired outcome.

        New numbers are rounded, integral for integer features, and within the range of `X`. A change never proposes a
        missing value or an unseen category. The search is a heuristic, but the model has confirmed what it returns.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table
            One row or many, with every column of `X`.
        wanted : class, number, (low, high), or a Series with one for each row
            A range is closed, with None for an open end. For classes, the default is the model's second choice.
        fixed, only_up, only_down : str or iterable of str
            Features that must keep their values, may only increase, and may only decrease. False is less than True,
            and ordered categories increase in their order.
        bounds : dict, optional
            By feature, what it may be changed to: `(low, high)` with None for an open end, or a list of categories.
            Ordered categories also take a range with one open end, such as `("mid", None)`.
        margin : float, default=0.01
            The outcome should still hold when the numeric changes grow by this fraction of their ranges. If no such
            change is found, one with `is_robust` False may be returned.

        Returns
        -------
        ModelCounterfactual or None
            With `changes`, `row`, `cost`, `output`, `is_robust`, `distance` and `remoteness`. None if no change was
            found. A table of two or more rows gives a list of these, whose `to_frame()` has a line for each.

        Examples
        --------
        >>> import numpy as np, pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20})
        >>> def bank(rows):
        ...     return np.where((rows["age"] > 25) & (rows["job"] != "none"), "grant", "deny")
        >>> explainer = px.Explainer(bank, X)
        >>> explainer.counterfactual({"age": 22, "job": "clerk"}, "grant").changes
        {'age': 26}
        >>> print(explainer.counterfactual({"age": 22, "job": "clerk"}, "grant", only_down="age"))
        None
        """
        rows = QueryRows(self._model, row)
        constraints = ChangeConstraints(self._model, fixed, only_up, only_down, bounds)
        changes = self._find_counterfactuals(rows, wanted, 1, constraints, margin)
        best_changes = [next(iter(row_changes), None) for row_changes in changes]
        records = map(build_counterfactual_records, changes)
        return RowResults(best_changes, rows.index, records) if len(rows) > 1 else best_changes[0]

    def counterfactuals(
        self,
        row: RowLike | TableLike,
        wanted: OutcomeLike | pd.Series | None = None,
        n: int = 3,
        fixed: FeatureNames = (),
        only_up: FeatureNames = (),
        only_down: FeatureNames = (),
        bounds: Mapping[str, Any] | None = None,
        margin: float = 0.01,
    ) -> Any:
        """Find several diverse changes that give the desired outcome, the best first.

        Each changes another set of features, and none merely adds to a better one.

        Parameters
        ----------
        row, wanted
            As for `counterfactual`.
        n : int, default=3
            The maximum number of changes.
        fixed, only_up, only_down, bounds, margin
            As for `counterfactual`.

        Returns
        -------
        list of ModelCounterfactual
            Empty if none was found. A table of two or more rows gives a list of such lists, with `to_frame()`.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"income": range(100), "savings": range(990, -10, -10)})
        >>> explainer = px.Explainer(lambda rows: (rows["income"] >= 50) | (rows["savings"] >= 800), X)
        >>> [change.changes for change in explainer.counterfactuals({"income": 40, "savings": 600}, True)]
        [{'income': 50}, {'savings': 800}]
        """
        validate_parameters(_CONSTRAINTS, n=n)
        rows = QueryRows(self._model, row)
        constraints = ChangeConstraints(self._model, fixed, only_up, only_down, bounds)
        changes = self._find_counterfactuals(rows, wanted, n, constraints, margin)
        records = map(build_counterfactual_records, changes)
        return RowResults(changes, rows.index, records) if len(rows) > 1 else changes[0]

    def _find_counterfactuals(
        self,
        rows: QueryRows,
        wanted: OutcomeLike | pd.Series | None,
        n: int,
        constraints: ChangeConstraints,
        margin: float,
    ) -> list[CounterfactualList]:
        validate_parameters(_CONSTRAINTS, margin=margin)
        if wanted is None and self.schema.classes is None:
            raise ParameterError("wanted is required for a numeric output, such as (10, 20) or (10, None)")
        goals = parse_goals(self._model, wanted, rows.index)
        search = CounterfactualSearch(self._feature_space, self._rounder, constraints, margin, n)
        with self._lock_budget():
            results = run_searches(
                rows, lambda row: search.search_row(rows.points[row], goals[row], self._create_rng()), self._progress
            )
        warn_if_unfinished(sum(result.is_budget_exhausted for result in results), rows, "changes")
        warn_if_exact_goal(results)
        return build_counterfactuals(rows, self._feature_space, results, margin)

    def reasons(
        self,
        row: RowLike | TableLike,
        n: int = 4,
        wanted: OutcomeLike | pd.Series | None = None,
        fixed: FeatureNames = (),
    ) -> Any:
        """Compute reason codes: the features that most prevent a row from getting another outcome.

        The model is queried along paths from the row to real rows with that outcome, which estimates each feature's
        Shapley value. A feature whose value is not significantly positive is omitted.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table
            One row or many, with every column of `X`.
        n : int, default=4
            The maximum number of reasons for a row.
        wanted : class, (low, high), or a Series with one for each row
            By default the model's second choice or, for numbers, the other side of its median prediction on `X`.
        fixed : str or iterable of str
            Features that keep their values, and so are never reasons.

        Returns
        -------
        list of Reason
            The strongest first, each with `feature`, `value`, `direction`, `towards` and `effect`. A table of two or
            more rows gives a DataFrame with those columns and a `rank`, and a line for each reason.

        Examples
        --------
        >>> import numpy as np, pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20})
        >>> def bank(rows):
        ...     return np.where((rows["age"] > 25) & (rows["job"] != "none"), "grant", "deny")
        >>> (reason,) = px.Explainer(bank, X).reasons({"age": 22, "job": "clerk"})
        >>> reason.feature, reason.value, reason.direction
        ('age', 22, 'up')
        """
        validate_parameters(_CONSTRAINTS, n=n)
        rows = QueryRows(self._model, row)
        goals = parse_goals(self._model, wanted, rows.index)
        search = ReasonSearch(rows, self._feature_space, self._rounder, ChangeConstraints(self._model, fixed), n)
        with self._lock_budget():
            reasons = run_searches(
                rows, lambda position: search.search_row(position, goals[position], self._create_rng()), self._progress
            )
        warn_if_unfinished(sum(result.is_budget_exhausted for result in reasons), rows, "reasons")
        return build_reason_frame(reasons, rows.index) if len(rows) > 1 else reasons[0]

    @cached_property
    def _feature_space(self) -> FeatureSpace:
        return FeatureSpace(self._model)

    @cached_property
    def _rounder(self) -> ValueRounder:
        return ValueRounder(self._model)

    def rule(
        self,
        row: RowLike | TableLike,
        precision: float = 0.95,
        confidence: float = 0.95,
        max_features: int = 4,
        tolerance: float | None = None,
    ) -> Any:
        """Find the widest short rule around a row on which the model's prediction is constant.

        Half of the real rows, and rows generated from them, select the rule. The other half, with generated rows of its
        own, then tests it. The first call labels up to 16,000 generated rows, which all later calls share.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table
            One row or many, with every column of `X`.
        precision : float, default=0.95
            The minimum fraction of the covered rows on which the model must give the same prediction.
        confidence : float, default=0.95
            A rule of a lower precision passes the test with a probability of at most `1 - confidence`.
        max_features : int, default=4
        tolerance : float, optional
            For numbers, the largest difference that counts as the same prediction. By default a round number near half
            the standard deviation of the model's outputs on `X`.

        Returns
        -------
        Theory
            One rule that covers the row, and no default. `certificate.confirmed` says whether it has passed the test;
            if none has, it is the most precise that was found. A table of two or more rows gives a list of theories,
            whose `to_frame()` has a line for each.

        Examples
        --------
        >>> import numpy as np, pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20})
        >>> def bank(rows):
        ...     return np.where((rows["age"] > 25) & (rows["job"] != "none"), "grant", "deny")
        >>> theory = px.Explainer(bank, X).rule({"age": 40, "job": "clerk"})
        >>> print(theory.rules[0])
        if age > 25 and job != 'none' then 'grant'
        >>> theory.certificate.confirmed
        True
        """
        rows = QueryRows(self._model, row)
        with self._local_rules_lock:  # cached_property would let each thread build its own
            local_rules = self._local_rules
        with self._lock_budget():
            theories = local_rules.find_rules(rows, precision, confidence, max_features, tolerance, self._progress)
        return theories if len(rows) > 1 else theories[0]

    @cached_property
    def _local_rules(self) -> LocalRuleFinder:
        from psyke_ext.explainer.local_rules.search import LocalRuleFinder  # it loads numba

        return LocalRuleFinder(self._model, self._create_rng())

    def check(
        self,
        when: PremisesLike | Rule | Theory = (),
        then: OutcomeLike | None = None,
        *,
        ignores: str | None = None,
        never_falls: str | None = None,
        never_rises: str | None = None,
        order: Sequence[ClassLabel] | None = None,
        tolerance: float = 0.0,
        seen_only: bool = False,
        theory: Theory | None = None,
        rule: int | None = None,
        time_limit: float | None = 60.0,
    ) -> ModelVerdict:
        """Prove or refute one statement about the model, or the rules of a theory.

        The statements are those of `Theory.check`: give one of `then`, `ignores`, `never_falls` and `never_rises`. Any
        predictor is searched for a counterexample. A tree ensemble of scikit-learn, XGBoost or LightGBM is also decided
        exactly, which needs the extra `proofs`; only then can a statement be proved.

        Parameters
        ----------
        when : Interval, OneOf, AtLeast, or an iterable of them; or a Rule or a Theory
            The statement is about the rows that meet all of these conditions. A rule states that the model gives its
            output wherever it fires, and a theory states that of each of its rules.
        then : class, number or (low, high)
            The output is always this. A range is closed, with None for an open end.
        ignores : str
            Changing this column alone never changes the output. A one-hot column stands for its whole group.
        never_falls, never_rises : str
            What the output does as this number or ordered category increases.
        order : sequence, optional
            The classes from the lowest up. By default the `positive` class is the higher of two, and other classes
            are sorted. More than two text classes require it.
        tolerance : float
            For numbers, a deviation or a change of at most this much does not count. For the rules of a theory with a
            certificate, the default is the certificate's.
        seen_only : bool
            Exclude categories that `X` lacks, and missing values in features that have none there.
        theory : Theory, optional
            Rules of this model, which guide the search. With no statement, they are what is checked.
        rule : int, optional
            Check only the theory's rule with this number, as printed, from 1. It fires where no earlier rule does.
        time_limit : float or None, default=60
            In seconds, for the whole call. After a timeout, the verdict is "unknown".

        Returns
        -------
        ModelVerdict
            With `verdict` ("proved", "refuted" or "unknown"), `holds`, `counterexample`, `statement` and `evidence`.

        Raises
        ------
        ParameterError
            If no possible row meets `when`, since any statement would then hold.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X = pd.DataFrame({"age": range(18, 78), "debt": [0, 5, 9] * 20})
        >>> model = DecisionTreeClassifier().fit(X, (X["age"] > 25) & (X["debt"] < 9))
        >>> explainer = px.Explainer(model, X)
        >>> explainer.check(px.Interval("debt", low=8), then=False).verdict
        'proved'
        >>> verdict = explainer.check(ignores="age")
        >>> verdict.verdict, sorted(model.predict(verdict.counterexample).tolist())
        ('refuted', [False, True])
        """
        validate_parameters(_CONSTRAINTS, time_limit=time_limit)
        claims: dict[str, Any] = {
            "then": then,
            "ignores": ignores,
            "never_falls": never_falls,
            "never_rises": never_rises,
        }
        rules = resolve_checked_rules(self.schema, when, {**claims, "order": order}, theory, rule)
        if rules is not None:
            tolerance = tolerance or get_certified_tolerance(when, theory)
            with self._lock_budget(), self._checker_lock:
                deadline = Deadline(time_limit)
                return self._checker.check_rules(rules, rule, tolerance, seen_only, deadline)
        assert not isinstance(when, Rule | Theory)
        statement = Statement.from_arguments(
            self.schema, when, **claims, order=order, tolerance=tolerance, seen_only=seen_only
        )
        with self._lock_budget(), self._checker_lock:
            deadline = Deadline(time_limit)
            return self._checker.check_statement(statement, theory, deadline)

    @cached_property
    def _checker(self) -> ModelChecker:
        from psyke_ext.verification.checker import ModelChecker  # loads much of scikit-learn

        return ModelChecker(self._model, self._create_rng)

    def _lock_budget(self) -> AbstractContextManager[None]:
        """Serialize the calls of several threads if there is a budget, since a search plans by the queries left."""
        return nullcontext() if self.oracle.max_queries is None else self._budget_lock

    def _create_rng(self) -> np.random.Generator:
        """Return the same random stream for each search, so that no result depends on earlier calls."""
        return np.random.default_rng(self._seed)

    @override
    def __repr__(self) -> str:
        # A predictor's own repr can span many lines, as a pipeline's does.
        predictor = self.oracle.predictor
        name = getattr(predictor, "__name__", type(predictor).__name__)
        response = f", {self.schema.response}" if self.schema.response else ""
        rows = format_count(len(self._model.real), "row")
        return f"Explainer({name}{response}, {rows}, {format_count(len(self._model.features), 'feature')})"


def build_oracle_for_schema(schema: Schema, predictor: Predictor) -> Oracle:
    """Call `Oracle.for_schema`. A plain function gets the theory's task, which may not be inferable."""
    oracle = Oracle.for_schema(predictor, schema)
    if oracle.declared_task() is not None:
        return oracle
    task = "regression" if schema.classes is None else "classification"
    return Oracle.for_schema(Oracle.of(oracle, task=task), schema)


def build_explainer_for_schema(
    schema: Schema, predictor: Predictor, X: TableLike, random_state: RandomState = 0
) -> Explainer:
    """Return an explainer with a theory's features and response. Other columns of `X` are dropped."""
    # A change copies its category from a real row, so the categories must be those that `X` has.
    features = tuple(replace(feature, categories=()) for feature in schema.features)
    oracle = build_oracle_for_schema(schema, predictor)
    return Explainer(oracle, _select_schema_columns(schema, X), replace(schema, features=features), random_state)


def requery_predictions(explainer: Explainer, rows: RowLike | TableLike) -> list[list[Any]]:
    """Query each row alone and then repeatedly, and return one list of the rows' predictions for each repeat.

    The result is empty if these queries exceed the budget. A claim may be shown only if every repeat supports it.
    """
    model = explainer._model
    table = QueryRows(model, rows).table
    query_count = len(table) * model.min_requery_count
    if model.oracle.affordable(query_count) < query_count:
        return []
    return [[model.decode_output(output) for output in outputs] for outputs in model.requery_rows(table)]


def _select_schema_columns(schema: Schema, X: Any) -> Any:
    table = to_table(X)
    if not isinstance(table, pd.DataFrame):
        if table.shape[1] != len(schema.names):
            raise DataError(f"the theory has {len(schema.names)} columns, but the real rows have {table.shape[1]}")
        return table
    positions = {name: position for position, name in enumerate(get_column_names(table))}
    absent = [name for name in schema.names if name not in positions]
    if absent:
        raise DataError(f"the real rows have no column named {', '.join(map(repr, absent))}")
    return X.select(schema.names) if is_polars(X) else table.iloc[:, [positions[name] for name in schema.names]]
