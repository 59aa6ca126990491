"""`tune`: hyperparameter search on held-out rows. A *candidate* is one parameter set, evaluated in one trial."""

import inspect
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from psyke_ext.data.dataset import Dataset
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import OracleError, ParameterError
from psyke_ext.extractors.base import Extractor
from psyke_ext.extractors.cart import CART
from psyke_ext.extractors.distiller.extractor import Distiller
from psyke_ext.extractors.front import Front
from psyke_ext.extractors.hypercube.clusterings import CREAM, CubeClustering, ExACT
from psyke_ext.extractors.hypercube.cosmik import COSMiK
from psyke_ext.extractors.hypercube.creepy import CReEPy
from psyke_ext.extractors.hypercube.divine import DiViNE
from psyke_ext.extractors.hypercube.ginger import GInGER
from psyke_ext.extractors.hypercube.grid import GridEx, GridREx
from psyke_ext.extractors.hypercube.hex import HEx
from psyke_ext.extractors.hypercube.iter import ITER
from psyke_ext.extractors.hypercube.strategies import Adaptive, Fixed
from psyke_ext.extractors.prelim import PRELIM
from psyke_ext.extractors.real.extractor import REAL
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.extractors.trepan.extractor import TREPAN
from psyke_ext.model_selection.trials import (
    CLUSTER_SCORES,
    EXTRACTOR_SCORES,
    R_SQUARED,
    ClusterHoldout,
    HoldoutSplit,
    PredictionCache,
    TrialOracle,
    TrialResult,
    build_holdout_split,
    build_score_table,
    build_trial_options,
)
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.batches import map_in_parallel
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Choice, IntegerRange, NumberRange, validate_parameters

type SearchSpace = list[dict[str, list[Any]]]  # as scikit-learn's ParameterGrid takes it
type ParameterSet = dict[str, Any]
type _ScheduledCandidate = tuple[ParameterSet, float]  # a candidate, and the deadline of its queries

_CONSTRAINTS = {
    "max_rules": IntegerRange(),
    "min_support": IntegerRange(optional=True),
    "max_seconds": NumberRange(optional=True),
}

_BISECTION_STRATEGY = Adaptive([(0.25, 2)])
_ADAPTIVE_STRATEGIES = [
    Adaptive([(0.85, 8)]),
    Adaptive([(0.5, 3)]),
    _BISECTION_STRATEGY,
    Adaptive([(0.1, 2), (0.7, 4)]),
    Adaptive([(0.3, 3), (0.7, 5)]),
]
_DEPTHS_BY_SLICES = {2: [1, 2, 3], 3: [1]}  # for the strategy that slices all features equally
_MAX_CELLS = 256  # in one split; more are slow to merge, and rarely improve fidelity

MAX_CANDIDATES = 10_000
_MAX_SMALLER_SIZES = 14
_RESERVED_PARAMETERS = ("predictor", "max_rules", "schema", "random_state")
_CLUSTERINGS = {"exact": ExACT, "cream": CREAM}

log = logging.getLogger(__name__)


def _build_grid_space(n_features: int) -> SearchSpace:
    space: SearchSpace = [
        {"depth": [1, 2, 4]},
        {"depth": [2, 3, 4], "threshold": [0.0]},
        {"depth": [1, 2], "strategy": _ADAPTIVE_STRATEGIES},
        {"depth": [3], "strategy": [_BISECTION_STRATEGY]},
    ]
    for n_slices, depths in _DEPTHS_BY_SLICES.items():
        if n_slices**n_features <= _MAX_CELLS:
            space.append({"depth": depths, "strategy": [Fixed(n_slices)]})
    return space


def _build_linear_grid_space(n_features: int) -> SearchSpace:
    """Return each grid with equations of 6 terms, and with longer ones of up to 12."""
    max_terms = min(max(n_features, 7), 12)
    return [{**subspace, "max_terms": [6, max_terms]} for subspace in _build_grid_space(n_features)]


def _build_clustering_space(has_classes: bool) -> SearchSpace:
    """Return the clustering space. A regression threshold has the target's units, so only None and 0 are tried."""
    thresholds = [0.0, 0.2] if has_classes else [0.0]
    return [{"gauss_components": [2, 3, 5], "error_threshold": [None, *thresholds]}, {"depth": [2, 3]}]


def build_search_space(method: type, has_classes: bool, n_features: int) -> SearchSpace:
    """Return the default space of `method`. A subclass inherits its parent's; other methods have an empty one."""
    spaces: dict[type, SearchSpace] = {
        CART: [{"min_examples": [5, 20], "max_depth": [None, 3, 5]}],
        CReEPy: [{**subspace, "clustering": ["cream", "exact"]} for subspace in _build_clustering_space(has_classes)],
        CubeClustering: _build_clustering_space(has_classes),
        COSMiK: [{"max_components": [3, 5, 8, 12], "k": [1, 5], "max_features": [2, 4, 6]}],
        DiViNE: [{"k": [1, 3, 5, 9], "patience": [5, 15, 50], "max_features": [2, 4, 6]}],
        Distiller: [{"generator": ["local", "kde", "munge", None], "max_features": [2, 3]}],
        GInGER: [{"max_slices": [1, 2, 3, 5], "n_pop": [50, 150]}],
        GridEx: _build_grid_space(n_features),
        GridREx: _build_grid_space(n_features) if has_classes else _build_linear_grid_space(n_features),
        HEx: _build_grid_space(n_features),
        ITER: [{"min_update": [0.04, 0.07, 0.15], "max_features": [2, 4, 6], "min_examples": [1, 30]}],
        PRELIM: [
            {"generator": ["local", "kdeb", "munge", "smote", "dummy"]},
            {"generator": ["local", "kde"], "white_box": ["ripper" if has_classes else "cart"]},
        ],
        REAL: [{"tolerance": [0.05, 0.1, 0.2, 0.3], "n_bins": [8, 24, 64]}],
        TREPAN: [{"generator": ["kdem", "local"], "max_members": [1, 3, 5], "min_examples": [2000, 6000]}],
    }
    return next((spaces[method_class] for method_class in method.__mro__ if method_class in spaces), [])


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(TableResult):
    """The result of `tune`.

    Attributes
    ----------
    theory : Theory
        The theory with the highest held-out fidelity or clustering score; the smallest in case of a tie.
    parameters : dict
        The parameters that produced it.
    front : Front
        Each theory with a higher fidelity than all smaller ones.
    trials : DataFrame
        Every candidate that was started, with its scores or its `problem`.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 15, 30, 45] * 10})
    >>> tuning = px.tune(px.CART, lambda rows: rows["age"] >= 18, X, max_rules=2, space={"max_depth": [1, 2]})
    >>> len(tuning.theory.rules), tuning.trials["fidelity"].tolist()
    (2, [1.0, 1.0])
    """

    theory: Theory
    parameters: dict[str, Any]
    front: Front
    trials: pd.DataFrame

    @override
    def __str__(self) -> str:
        return f"{self._format_caption()}\n{self.front}"

    @override
    def _format_caption(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"The best of {len(self.trials)} candidates is {self.theory.method}({arguments})."

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self.trials


def tune(
    method: type | str,
    predictor: Predictor | None = None,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    max_rules: int = DEFAULT_MAX_RULES,
    min_support: int | None = None,
    max_seconds: float | None = None,
    space: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]] | None = None,
    fixed: Mapping[str, Any] | None = None,
    holdout: float = 0.25,
    n_jobs: int | None = None,
    sample_weight: ColumnLike | None = None,
    schema: Schema | None = None,
    random_state: RandomState = 0,
) -> Tuning:
    """Try a method's parameters at `max_rules`, and then the best of them at smaller sizes.

    An extractor is scored by its fidelity on held-out rows. A clustering is scored by the adjusted Rand index if
    `y` holds classes, by the R² of each cluster's mean (or equation) if it holds numbers, and else by the silhouette.

    Parameters
    ----------
    method : class or str
        Such as `px.GridREx` or the clustering `px.CREAM`, or its name.
    predictor : model, function, Oracle or None
        An unfitted model is cloned and fitted on the training rows. An oracle's budget must cover all rows of `X`; the
        rest is divided equally among the candidates. A clustering has none.
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
        The true outputs, which add each trial's `performance`. A clustering is guided by them.
    max_rules : int, default=8
    min_support : int, optional
        The minimum number of training rows on which a rule may fire, for every candidate that does not set its own.
    max_seconds : float, optional
        The timeout after which no candidate starts or queries the predictor. The first always completes.
    space : dict of parameter to values, or a list of such dicts, optional
        As in scikit-learn's `GridSearchCV`. By default, the method's defaults and then a grid that suits it.
    fixed : dict of parameter to value, optional
        Parameters that all candidates share, such as `{"link": "log"}`. The default space is searched for the others.
    holdout : float, default=0.25
        The fraction of the rows held out for scoring, stratified by `y` or else by the predicted classes.
    n_jobs : int, optional
        Candidates to run at once, through joblib.
    sample_weight : array of shape (n_rows,), optional
        It weights both the extraction and the scores. A row is never split between the two parts.
    schema : Schema, optional
        Declarations about the columns; the rest is inferred from the training rows.
    random_state : int, numpy generator or None, default=0

    Returns
    -------
    Tuning

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 30, 50, 70] * 10})
    >>> def works(rows):
    ...     return rows["age"].between(18, 65)
    >>> px.tune(px.CART, works, X, max_rules=3, space={"max_depth": [1, 2]}).parameters["max_depth"]
    2
    >>> px.tune(px.GridEx, works, X, fixed={"depth": 1}).parameters["depth"]
    1
    >>> px.tune(px.CREAM, X=pd.DataFrame({"age": [10, 11, 12, 60, 61, 62] * 5}), max_rules=2).theory.schema.classes
    (0, 1)
    """
    validate_parameters(_CONSTRAINTS, max_rules=max_rules, min_support=min_support, max_seconds=max_seconds)
    # Wall-clock time, since workers may run on other machines, where a monotonic `Deadline` is invalid.
    deadline = math.inf if max_seconds is None else time.time() + max_seconds
    method_class = _resolve_method_class(method)
    _check_inputs(method_class, predictor, X)
    fixed = _validate_fixed_parameters(method_class, fixed)
    user_candidates = None if space is None else _expand_search_space(method_class, space)  # before any query
    if conflicts := [name for candidate in user_candidates or [] for name in candidate if name in fixed]:
        raise ParameterError(f"{conflicts[0]!r} is both in space and in fixed; remove it from one")
    data = Dataset.from_table(X, y, schema, sample_weight)

    search: _ParameterSearch
    if issubclass(method_class, CubeClustering):
        search = _ClusterSearch(method_class, ClusterHoldout.from_dataset(data, holdout, random_state), deadline)
    else:
        cache: PredictionCache = {}
        oracle, split = build_holdout_split(predictor, data, holdout, random_state, cache)
        search = _ExtractorSearch(method_class, oracle, split, cache, deadline)
    defaults = {} if min_support is None else {"min_support": min_support}
    candidates = _deduplicate_candidates(
        {**defaults, **candidate, **fixed} for candidate in user_candidates or search.list_default_candidates()
    )
    smaller_sizes = _list_smaller_sizes(max_rules)

    search.prepare_trials(len(candidates) + len(smaller_sizes))
    search.run_candidates([{**candidate, "max_rules": max_rules} for candidate in candidates], n_jobs)
    best_candidate, _ = search.get_best_candidate()
    search.run_candidates([{**best_candidate, "max_rules": size} for size in smaller_sizes], n_jobs)
    return search.build_result()


def _resolve_method_class(method: Any) -> type:
    method_class = method
    if isinstance(method, str):
        Choice([*METHODS, *_CLUSTERINGS]).validate("method", method.lower())
        method_class = _CLUSTERINGS.get(method.lower()) or get_extractor_class(method)
    if not (isinstance(method_class, type) and issubclass(method_class, Extractor | CubeClustering)):
        raise ParameterError(
            f"method must be a class such as GridREx, or its name, with parameters in fixed=; got {method!r:.60}"
        )
    return method_class


def _check_inputs(method_class: type, predictor: Any, X: Any) -> None:
    name = method_class.__name__
    if issubclass(method_class, CubeClustering):
        if predictor is not None or X is None:
            raise ParameterError(
                f"{name} clusters rows without a predictor: call tune({name}, X=X) or tune({name}, X=X, y=y). "
                "To cluster a predictor's outputs, tune CReEPy"
            )
    elif predictor is None or X is None:
        raise ParameterError(f"{name} needs a predictor and rows: call tune({name}, predictor, X)")


def _validate_fixed_parameters(method_class: type, fixed: Any) -> Mapping[str, Any]:
    if fixed is None:
        return {}
    if not isinstance(fixed, Mapping):
        raise ParameterError(f"fixed must map parameters to values, as in {{'depth': 2}}; got {fixed!r:.60}")
    _check_parameter_names(method_class, "fixed", fixed)
    return fixed


def _check_parameter_names(method_class: type, argument: str, names: Iterable[str]) -> None:
    valid_names = [name for name in inspect.signature(method_class).parameters if name not in _RESERVED_PARAMETERS]
    if unknown := [name for name in names if name not in valid_names]:
        raise ParameterError(
            f"{argument} cannot hold {unknown[0]!r}; {method_class.__name__} has {', '.join(valid_names)}"
        )


def _expand_search_space(method_class: type, space: Any) -> list[ParameterSet]:
    """Return each distinct combination of `space`."""
    try:
        grid = ParameterGrid(space)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"space must map parameters to lists of values: {error}") from error
    _check_parameter_names(method_class, "space", [name for subspace in grid.param_grid for name in subspace])
    if len(grid) > MAX_CANDIDATES:
        raise ParameterError(f"space has {len(grid):,} candidates, and the limit is {MAX_CANDIDATES:,}")
    return _deduplicate_candidates(grid)


def _deduplicate_candidates(candidates: Iterable[ParameterSet]) -> list[ParameterSet]:
    by_repr = {repr(sorted(candidate.items())): candidate for candidate in candidates}  # a value need not be hashable
    return list(by_repr.values())


def _list_smaller_sizes(max_rules: int) -> list[int]:
    """Return evenly spaced rule counts in [2, `max_rules`)."""
    sizes = np.linspace(2, max_rules, _MAX_SMALLER_SIZES + 1).round().astype(int)
    return [size for size in np.unique(sizes).tolist() if 2 <= size < max_rules]


class _ParameterSearch(ABC):
    """A runner of the trials of one tuning until its deadline, which collects their results."""

    score_columns: ClassVar[Sequence[str]]  # of a trial; the first is the objective
    score_name = "fidelity"

    def __init__(self, method_class: type, deadline: float) -> None:
        self.method_class = method_class
        self.deadline = deadline
        self.n_trials = 0
        self.completed_trials: list[tuple[ParameterSet, TrialResult]] = []

    @abstractmethod
    def _build_space(self) -> SearchSpace:
        """Return the default grid for the method and the rows."""

    @abstractmethod
    def _run_trials(
        self, schedule: Iterator[_ScheduledCandidate], n_jobs: int | None
    ) -> Iterator[tuple[ParameterSet, TrialResult]]:
        """Run a trial for each scheduled candidate."""

    def list_default_candidates(self) -> list[ParameterSet]:
        """Return the method's defaults, followed by its grid."""
        return _expand_search_space(self.method_class, [{}, *self._build_space()])

    def prepare_trials(self, n_trials: int) -> None:
        self.n_trials = n_trials

    def run_candidates(self, candidates: list[ParameterSet], n_jobs: int | None) -> None:
        for trial in self._run_trials(self._schedule_candidates(candidates), n_jobs):
            self.completed_trials.append(trial)
            log.info("%s of %s candidates are done", len(self.completed_trials), self.n_trials)

    def _schedule_candidates(self, candidates: list[ParameterSet]) -> Iterator[_ScheduledCandidate]:
        """Yield candidates lazily as workers become idle, so that none starts after the deadline."""
        for index, candidate in enumerate(candidates):
            is_first = index == 0 and not self.completed_trials
            deadline = math.inf if is_first else self.deadline
            if time.time() < deadline:
                yield candidate, deadline

    def get_best_candidate(self) -> tuple[ParameterSet, Theory]:
        """Return the best completed candidate. Ties go to fewer rules, and then to fewer conditions."""
        candidate, result = min(self.completed_trials, key=lambda trial: self._get_sort_key(trial[1]))
        if result.theory is None:
            raise ParameterError(f"no candidate gave a theory; the first error was: {result.error_message}")
        return candidate, result.theory

    def _get_sort_key(self, result: TrialResult) -> tuple[float, ...]:
        """Return a key by which better results sort first, and failures last."""
        if result.theory is None:
            return (math.inf,)
        return -result.scores[self.score_columns[0]], result.scores["rules"], result.scores["conditions"]

    def build_result(self) -> Tuning:
        parameters, theory = self.get_best_candidate()
        results = [result for _, result in self.completed_trials]
        scored = [(result.theory, result.scores[self.score_columns[0]]) for result in results if result.theory]
        table = build_score_table(results, self.score_columns).rename(columns={self.score_columns[0]: self.score_name})
        table.insert(0, "parameters", pd.Series([candidate for candidate, _ in self.completed_trials], dtype=object))
        return Tuning(theory, parameters, Front.from_candidates(scored, self.score_name), table)


class _TuningTask(NamedTuple):
    """The arguments with which a worker evaluates one candidate, except for the predictor."""

    method_class: type[Extractor]
    candidate: ParameterSet
    split: HoldoutSplit
    oracle_options: dict[str, Any]
    deadline: float
    cache: PredictionCache


def _run_tuning_task(predictor: Any, task: _TuningTask) -> tuple[ParameterSet, TrialResult]:
    oracle = TrialOracle(predictor, task.oracle_options, task.deadline - time.time(), task.cache)
    return task.candidate, task.split.run_trial(task.method_class, oracle, **task.candidate)


class _ExtractorSearch(_ParameterSearch):
    """A search whose trials share a prediction cache and a query budget."""

    score_columns = EXTRACTOR_SCORES

    def __init__(
        self, method_class: type, oracle: Oracle, split: HoldoutSplit, cache: PredictionCache, deadline: float
    ) -> None:
        super().__init__(method_class, deadline)
        self.oracle = oracle
        self.split = split
        self.cache = cache
        self.oracle_options = build_trial_options(oracle, split.task)

    @override
    def _build_space(self) -> SearchSpace:
        return build_search_space(self.method_class, self.split.task == "classification", len(self.split.schema.usable))

    @override
    def prepare_trials(self, n_trials: int) -> None:
        super().prepare_trials(n_trials)
        if not self.cache:  # otherwise the split has labeled them already
            self._label_training_rows()
        if self.oracle.max_queries is not None:
            n_new_rows = (self.oracle.max_queries - self.oracle.n_queries) // n_trials
            self.oracle_options["max_queries"] = len(self.split.train) + n_new_rows

    def _label_training_rows(self) -> None:
        """Query the training rows once, and cache the predictions for all trials."""
        n_rows = len(self.split.train)
        if self.oracle.affordable(n_rows) < n_rows:
            raise OracleError(f"max_queries must cover every row of X for tuning; got {self.oracle.max_queries}")
        TrialOracle(self.oracle.predictor, self.oracle_options, None, self.cache).predict(self.split.train)
        self.oracle.n_queries += n_rows

    @override
    def _run_trials(
        self, schedule: Iterator[_ScheduledCandidate], n_jobs: int | None
    ) -> Iterator[tuple[ParameterSet, TrialResult]]:
        tasks = (
            _TuningTask(self.method_class, candidate, self.split, self.oracle_options, deadline, self.cache)
            for candidate, deadline in schedule
        )
        for candidate, result in self.oracle.in_parallel(_run_tuning_task, tasks, n_jobs):
            self.oracle.n_queries += result.scores["oracle_rows"]
            yield candidate, result


def _run_clustering_task(
    method_class: type, task: tuple[ParameterSet, ClusterHoldout]
) -> tuple[ParameterSet, TrialResult]:
    candidate, split = task
    return candidate, split.run_trial(method_class, **candidate)


class _ClusterSearch(_ParameterSearch):
    score_columns = CLUSTER_SCORES

    def __init__(self, method_class: type, split: ClusterHoldout, deadline: float) -> None:
        super().__init__(method_class, deadline)
        self.split = split
        self.score_name = split.score_name

    @override
    def _build_space(self) -> SearchSpace:
        return build_search_space(self.method_class, self.score_name != R_SQUARED, len(self.split.train.schema.usable))

    @override
    def _run_trials(
        self, schedule: Iterator[_ScheduledCandidate], n_jobs: int | None
    ) -> Iterator[tuple[ParameterSet, TrialResult]]:
        tasks = ((candidate, self.split) for candidate, _ in schedule)
        return map_in_parallel(self.method_class, _run_clustering_task, tasks, n_jobs, handles={})
