"""`compare`: all applicable methods, with the same rule limit and the same held-out rows."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, override

import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import OracleError, ParameterError
from psyke_ext.extractors.base import Extractor
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.model_selection.trials import (
    TIMEOUT_MESSAGE,
    HoldoutSplit,
    TrialOracle,
    TrialResult,
    build_holdout_split,
    build_score_table,
    build_trial_options,
)
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import IntegerRange, NumberRange, validate_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type ExtractorFactory = Callable[..., Extractor]  # an extractor's class, or a `partial` of one

_CONSTRAINTS = {
    "max_rules": IntegerRange(),
    "min_support": IntegerRange(optional=True),
    "max_seconds": NumberRange(0, threading.TIMEOUT_MAX, optional=True),
}
_FORMATS = {"fidelity": ".3f", "accuracy": ".3f", "coverage": ".0%", "seconds": ".2f"}  # the others are counts

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(TableResult):
    """The result of `compare`. It prints as a table.

    Attributes
    ----------
    table : DataFrame
        A row for each method, by descending fidelity. `accuracy` is against `y`, and R² for regression, as
        `fidelity` is. `problem` says why a method has no scores.
    theories : dict of method to Theory
    n_rows : int
        The held-out rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 15, 30, 45] * 10})
    >>> comparison = px.compare(lambda rows: rows["age"] >= 18, X, methods=["cart"])
    >>> comparison.n_rows, len(comparison.theories["CART"].rules)
    (10, 2)
    """

    table: pd.DataFrame
    theories: dict[str, Theory]
    n_rows: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw each method's fidelity against its number of rules.

        Parameters
        ----------
        ax : matplotlib axes, optional
            By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib axes

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> X = pd.DataFrame({"age": [10, 15, 30, 45] * 10})
        >>> comparison = px.compare(lambda rows: rows["age"] >= 18, X, methods=["cart"])
        >>> comparison.plot(Figure().subplots()).get_ylabel()
        'fidelity on held-out rows'
        """
        from psyke_ext.plotting.comparisons import plot_front

        scored = self.table.dropna(subset="fidelity").astype({"rules": int})
        return plot_front(scored.reset_index(), ax)

    @override
    def _format_caption(self) -> str:
        return f"Scores on {format_count(self.n_rows, 'held-out row')}"

    def _format_scores(self) -> pd.DataFrame:
        """Return the non-empty score columns as strings."""
        scores = self.table.drop(columns="problem").dropna(axis=1, how="all")
        texts = {}
        for name, column in scores.items():
            number_format = _FORMATS.get(name, ",")
            texts[name.replace("_", " ")] = ["" if pd.isna(value) else format(value, number_format) for value in column]
        return pd.DataFrame(texts, index=list(self.table.index))

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        table = self._format_scores()
        if any(self.table["problem"]):
            table["problem"] = self.table["problem"]
        return table

    @override
    def __str__(self) -> str:
        header, *rows = self._format_scores().to_string().splitlines()
        lines = [f"{row}  {problem}".rstrip() for row, problem in zip(rows, self.table["problem"], strict=True)]
        return "\n".join([f"{self._format_caption()}:", header, *lines])


def compare(
    predictor: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    max_rules: int = DEFAULT_MAX_RULES,
    min_support: int | None = None,
    methods: Sequence[str | type[Extractor]] | Mapping[str, ExtractorFactory] | None = None,
    max_seconds: float | None = 300,
    holdout: float = 0.25,
    n_jobs: int | None = None,
    sample_weight: ColumnLike | None = None,
    schema: Schema | None = None,
    random_state: RandomState = 0,
) -> Comparison:
    """Run each method on the same rows, and score it on the same held-out ones.

    Parameters
    ----------
    predictor : model, function or Oracle
        An unfitted model is cloned and fitted on the training rows. An oracle's budget is divided equally.
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
        The true outputs, which add each method's accuracy.
    max_rules : int, default=8
    min_support : int, optional
        The minimum number of training rows on which a rule may fire, for every method.
    methods : sequence of names or classes, or dict of a title to a class or `functools.partial` of one, optional
        By default, all that apply to the predictor's task.
    max_seconds : float or None, default=300
        The timeout of each method. A method that times out may run in the background until its next query.
    holdout : float, default=0.25
        The fraction of the rows held out for scoring. The split is stratified by `y` or, without it, by the classes of
        a predictor that has no budget.
    n_jobs : int, optional
        Methods to run at once, through joblib.
    sample_weight : array of shape (n_rows,), optional
        It weights both the extraction and the scores. A row is never split between the two parts.
    schema : Schema, optional
        Declarations about the columns; the rest is inferred from the training rows.
    random_state : int, numpy generator or None, default=0

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 15, 30, 45] * 10})
    >>> comparison = px.compare(lambda rows: rows["age"] >= 18, X, methods=["cart"], max_rules=2)
    >>> comparison.table["fidelity"].to_dict()
    {'CART': 1.0}
    """
    validate_parameters(_CONSTRAINTS, max_rules=max_rules, min_support=min_support, max_seconds=max_seconds)
    selected_factories = None if methods is None else _resolve_factories(methods)  # before any query
    data = Dataset.from_table(X, y, schema, sample_weight)
    oracle, split = build_holdout_split(predictor, data, holdout, random_state)
    factories = selected_factories or get_default_factories(split.task)
    if min_support is not None:
        factories = {name: partial(factory, min_support=min_support) for name, factory in factories.items()}
    options = build_trial_options(oracle, split.task) | {"max_queries": _divide_query_budget(oracle, len(factories))}
    tasks = (_ComparisonTask(factory, max_rules, split, options, max_seconds) for factory in factories.values())

    results = {}
    for result, name in zip(oracle.in_parallel(_run_comparison_task, tasks, n_jobs), factories, strict=True):
        results[name] = result
        oracle.n_queries += result.scores["oracle_rows"]
        log.info("%s is done (%s of %s methods)", name, len(results), len(factories))
    theories = {name: result.theory for name, result in results.items() if result.theory}
    return Comparison(_rank_results(results), theories, len(split.test))


def _resolve_factories(methods: Any) -> dict[str, ExtractorFactory]:
    """Validate `methods`, and return their factories by name."""
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Mapping):
        factories = [get_extractor_class(method) if isinstance(method, str) else method for method in methods]
        methods = {getattr(factory, "__name__", repr(factory)): factory for factory in factories}
    if not methods or not all(map(callable, methods.values())):
        raise ParameterError(f"methods must hold names, or classes such as CART; got {methods!r:.60}")
    return dict(methods)


def get_default_factories(task: Task) -> dict[str, ExtractorFactory]:
    """Return the factories of the methods that apply to `task`, by name."""
    classes = {method.__name__: method for method in map(get_extractor_class, METHODS)}
    if task == "classification":
        return {name: method for name, method in classes.items() if name != "GridREx"}  # it would repeat GridEx
    factories: dict[str, ExtractorFactory] = {
        name: method for name, method in classes.items() if not method.needs_classes
    }
    return {**factories, "Distiller, linear": partial(factories["Distiller"], output="linear")}


def _divide_query_budget(oracle: Oracle, n_methods: int) -> int | None:
    if oracle.max_queries is None:
        return None
    budget = (oracle.max_queries - oracle.n_queries) // n_methods
    if budget == 0:
        raise OracleError(f"max_queries={oracle.max_queries} leaves no query for each of the {n_methods} methods")
    return budget


def _rank_results(results: Mapping[str, TrialResult]) -> pd.DataFrame:
    table = build_score_table(list(results.values())).rename(columns={"performance": "accuracy"})
    table.index = pd.Index(list(results), name="method")
    return table.sort_values(["fidelity", "rules", "conditions"], ascending=[False, True, True])


class _ComparisonTask(NamedTuple):
    """The arguments with which a worker runs one method, except for the predictor."""

    factory: ExtractorFactory
    max_rules: int
    split: HoldoutSplit
    oracle_options: dict[str, Any]
    timeout: float | None


def _run_comparison_task(predictor: Any, task: _ComparisonTask) -> TrialResult:
    oracle = TrialOracle(predictor, task.oracle_options, task.timeout)
    run_trial = partial(task.split.run_trial, task.factory, oracle, max_rules=task.max_rules)
    if task.timeout is None:
        return run_trial()
    # A daemon thread can be abandoned even if the predictor hangs, and needs no pickling.
    results: list[TrialResult] = []
    thread = threading.Thread(target=lambda: results.append(run_trial()), daemon=True)
    thread.start()
    thread.join(task.timeout)
    return results[0] if results else TrialResult.from_failure(TIMEOUT_MESSAGE, oracle, task.timeout)
