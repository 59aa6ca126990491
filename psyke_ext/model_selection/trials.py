"""Trials and holdout splits, shared by `tune` and `compare`.

A *trial* is one extraction that yields a row of a result table, even if it fails. All trials of a search are scored on
the same split. A clustering has no predictor, so it is scored by the clusters that it assigns to the held-out rows.
"""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, r2_score, silhouette_samples

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sampling_units import split_table
from psyke_ext.data.targets import validate_y
from psyke_ext.data.weights import select_search_rows
from psyke_ext.errors import OracleError, ParameterError, PsykeError
from psyke_ext.evaluation.scored_rows import ScoredRows
from psyke_ext.evaluation.scores import compute_scores
from psyke_ext.extractors.base import Extractor
from psyke_ext.generators.source import Source
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.outputs import PredictorOutput, QueryFunction, infer_task, query_output
from psyke_ext.rules.encoding import Table, encode_columns, take_rows, to_table
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.timeouts import Deadline
from psyke_ext.validation import NumberRange, create_random_generator

TIMEOUT_MESSAGE = "ran out of time"
EXTRACTOR_SCORES = ("fidelity", "performance", "rules", "conditions", "coverage", "oracle_rows", "seconds")
_INTEGER_COLUMNS = ("clusters", "rules", "conditions", "oracle_rows")

type _CacheKey = tuple[str, bytes]  # the name of the query function, and a digest of the rows
type PredictionCache = dict[_CacheKey, PredictorOutput]

_SEED_UPPER_BOUND = 2**31

RAND_INDEX, R_SQUARED, SILHOUETTE = "adjusted Rand index", "R²", "silhouette"
CLUSTER_SCORES = ("score", "clusters", "rules", "conditions", "seconds")

_MAX_SILHOUETTE_ROWS = 2000  # it computes all pairwise distances
_RIDGE_ALPHA = 1e-6  # only to make the equation of a small cluster unique


class TrialOracle(Oracle):
    """The oracle of one trial, with a timeout and a prediction cache.

    Parameters
    ----------
    predictor : model or function
    options : mapping
        Arguments of `Oracle`.
    timeout : float or None
        The seconds after which a query raises, which ends the trial.
    cache : dict, optional
        Shared between trials, so that the predictor is queried only once for each table.
    """

    def __init__(
        self, predictor: Any, options: Mapping[str, Any], timeout: float | None, cache: PredictionCache | None = None
    ) -> None:
        super().__init__(predictor, **options, n_jobs=1)  # the trials themselves run in parallel
        self.deadline = Deadline(timeout)
        self.cache = cache
        self.n_cached_rows = 0

    @property
    def n_uncached_rows(self) -> int:
        """The number of rows that were sent to the predictor."""
        return self.n_queries - self.n_cached_rows

    @override
    def check_repeatable(self) -> None:
        """Skip the check, whose queries would not appear in the trial's row count."""

    @override
    def _query_in_batches(self, query: QueryFunction, X: Any) -> PredictorOutput:
        if self.deadline.has_passed:
            raise OracleError(TIMEOUT_MESSAGE)
        if self.cache is None:
            return super()._query_in_batches(query, X)
        table = to_table(X)
        key = _build_cache_key(query, table)
        if key in self.cache:
            self.n_queries += len(table)  # so that a budget is independent of the order of the trials
            self.n_cached_rows += len(table)
        else:
            self.cache[key] = super()._query_in_batches(query, X)
        return self.cache[key].copy()


def build_trial_options(oracle: Oracle, task: Task | None) -> dict[str, Any]:
    """Return the options with which a `TrialOracle` predicts as `oracle` does. `task` is that of the predictions."""
    uses_raw_predictions = oracle.cutoff is None and oracle.response is None
    model_task = task if uses_raw_predictions else oracle.task
    return {"task": model_task, "batch_size": oracle.batch_size, **oracle.response_options}


def _restrict_cache_entry(cache: PredictionCache, table: Table, rows: np.ndarray, subset: Any) -> None:
    """Replace the cached predictions for `table` by those for `subset`, which holds its `rows`."""
    output = cache.pop(_build_cache_key(query_output, table))
    cache[_build_cache_key(query_output, to_table(subset))] = take_rows(output, rows)


def _build_cache_key(query: QueryFunction, table: Table) -> _CacheKey:
    row_hashes = pd.util.hash_pandas_object(pd.DataFrame(table), index=False, categorize=False)
    return query.__name__, hashlib.sha256(row_hashes.to_numpy().tobytes()).digest()


@dataclass
class TrialResult:
    """A theory with all its scores or, after a failure, the resources spent and an error message."""

    theory: Theory | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    error_message: str = ""

    @classmethod
    def from_failure(cls, error_message: str, oracle: TrialOracle, seconds: float) -> TrialResult:
        return cls(None, {"oracle_rows": oracle.n_uncached_rows, "seconds": seconds}, error_message)


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, PsykeError) else f"{type(error).__name__}: {error}"


def build_score_table(results: Sequence[TrialResult], scores: Sequence[str] = EXTRACTOR_SCORES) -> pd.DataFrame:
    """Return a row for each result, with its scores and its error message in `problem`."""
    table = pd.DataFrame([result.scores for result in results], columns=list(scores), dtype=float)
    table = table.astype({name: "Int64" for name in scores if name in _INTEGER_COLUMNS})
    table["problem"] = [result.error_message for result in results]
    return table


@dataclass
class HoldoutSplit:
    """Training rows and test rows. It is sent to workers, and so holds no predictor.

    Attributes
    ----------
    train, test : table
        In the container type of the input.
    train_y, test_y, train_weights, test_weights : array or None
    test_predictions : array of shape (n_test,)
        The predictor's predictions on `test`.
    schema : Schema
        Inferred from `train` alone.
    task : {"classification", "regression"}
    seed : int
        The `random_state` of every trial.
    """

    train: Any
    train_y: Any
    test: Any
    test_y: Any
    test_predictions: np.ndarray
    schema: Schema
    task: Task
    seed: int
    train_weights: np.ndarray | None = None
    test_weights: np.ndarray | None = None

    @classmethod
    def from_datasets(
        cls, train: Dataset, test: Dataset, predictions: np.ndarray, task: Task, rng: np.random.Generator
    ) -> HoldoutSplit:
        seed = int(rng.integers(_SEED_UPPER_BOUND))
        return cls(train.X, train.y, test.X, test.y, predictions, train.schema, task, seed, train.weights, test.weights)

    def run_trial(self, factory: Callable[..., Extractor], oracle: TrialOracle, **parameters: Any) -> TrialResult:
        """Run one trial. An exception is returned as a result, so that the other trials continue."""
        start = time.perf_counter()
        try:
            extractor = factory(oracle, schema=self.schema, random_state=self.seed, **parameters)
            fit_options = {} if self.train_weights is None else {"sample_weight": self.train_weights}
            theory = extractor.fit(self.train, self.train_y, **fit_options).theory_  # `extract` would warn of recall
            costs = {"oracle_rows": oracle.n_uncached_rows, "seconds": time.perf_counter() - start}
            return TrialResult(theory, {**self._score_theory(theory), **costs})
        except Exception as error:
            return TrialResult.from_failure(_format_error(error), oracle, time.perf_counter() - start)

    def _score_theory(self, theory: Theory) -> dict[str, Any]:
        rows = ScoredRows.from_table(
            theory, self.test, self.test_y, sample_weight=self.test_weights, model_predictions=self.test_predictions
        )
        scores = compute_scores(rows)
        return {
            "fidelity": scores.fidelity,
            "performance": np.nan if scores.performance is None else scores.performance,
            "rules": scores.n_rules,
            "conditions": scores.n_conditions,
            "coverage": scores.coverage,
        }


def build_holdout_split(
    predictor: Any, data: Dataset, test_fraction: float, random_state: Any, cache: PredictionCache | None = None
) -> tuple[Oracle, HoldoutSplit]:
    """Return the oracle, fitted on the training rows if it was unfitted, and a split with `test_fraction` held out.

    The split is stratified by `y` or, without it, by the predicted classes. The latter requires labeling the training
    rows too, which is done only if it costs no budget: either there is none, or the trials share a `cache`, which then
    stores those predictions.
    """
    _compute_test_size(len(data), test_fraction)
    rng = create_random_generator(random_state)
    if data.y is None:
        oracle = data.build_oracle(predictor)
        if _is_full_labeling_allowed(oracle, len(data), cache):
            return oracle, _split_by_predictions(oracle, data, test_fraction, rng, cache)

    classes = _get_true_classes(predictor, data.y)
    train_rows, test_rows = split_table(data.table, data.user_schema, test_fraction, rng, classes)
    train = data.take(train_rows)
    test = data.take(test_rows)
    _ = train.schema  # reports an invalid table before the predictor fails on it
    oracle = train.build_oracle(predictor)
    predictions = oracle.predict(test.table)
    task = oracle.declared_task() or infer_task(predictions)
    split = HoldoutSplit.from_datasets(train.select_output(oracle), test.select_output(oracle), predictions, task, rng)
    return oracle, split


def _compute_test_size(n_rows: int, test_fraction: float) -> int:
    NumberRange(0.01, 0.9).validate("holdout", test_fraction)
    n_test = int(test_fraction * n_rows)
    if not n_test:
        raise ParameterError(f"holdout must leave at least 1 test row; got {test_fraction:.0%} of {n_rows} rows")
    return n_test


def _get_true_classes(predictor: Any, y: np.ndarray | None) -> np.ndarray | None:
    """Return `y` if it holds classes, and otherwise None."""
    if y is None or y.size != len(y):  # it has a column for each of several outputs
        return None
    oracle = Oracle.of(predictor)
    without_response = Oracle(oracle.predictor, oracle.task)  # a classifier's probability is a number, but `y` is not
    task = without_response.declared_task() or infer_task(np.ravel(y))
    return y if task == "classification" else None


def _is_full_labeling_allowed(oracle: Oracle, n_rows: int, cache: PredictionCache | None) -> bool:
    if oracle.declared_task() == "regression":
        return False
    if oracle.max_queries is None:
        return True
    return cache is not None and oracle.affordable(n_rows) == n_rows


def _split_by_predictions(
    oracle: Oracle, data: Dataset, test_fraction: float, rng: np.random.Generator, cache: PredictionCache | None
) -> HoldoutSplit:
    predictions, declared_task = _label_all_rows(oracle, data, cache)
    task = declared_task or infer_task(predictions)
    classes = predictions if task == "classification" else None
    train_rows, test_rows = split_table(data.table, data.user_schema, test_fraction, rng, classes)
    split = HoldoutSplit.from_datasets(data.take(train_rows), data.take(test_rows), predictions[test_rows], task, rng)
    if cache is not None:
        _restrict_cache_entry(cache, data.table, train_rows, split.train)
    return split


def _label_all_rows(oracle: Oracle, data: Dataset, cache: PredictionCache | None) -> tuple[np.ndarray, Task | None]:
    """Return the predictions for all rows, and the task that the predictor declares after them."""
    if cache is None:
        return oracle.predict(data.table), oracle.declared_task()
    recorder = TrialOracle(oracle.predictor, build_trial_options(oracle, oracle.task), None, cache)
    recorder.polars_schema = data.polars_schema
    predictions = recorder.predict(data.table)
    oracle.n_queries += recorder.n_uncached_rows
    return predictions, recorder.declared_task()


@dataclass
class ClusterHoldout:
    """Rows to cluster, and rows to score on.

    Attributes
    ----------
    train, test : Dataset
    score_name : str
        The adjusted Rand index if `y` holds classes, R² if it holds numbers, and the silhouette if there is none.
    seed : int
        The `random_state` of every trial.
    """

    train: Dataset
    test: Dataset
    score_name: str
    seed: int

    @classmethod
    def from_dataset(cls, data: Dataset, test_fraction: float, random_state: Any) -> ClusterHoldout:
        n_test = _compute_test_size(len(data), test_fraction)
        if n_test < 3:
            raise ParameterError(f"holdout must leave at least 3 test rows for a clustering; got {n_test}")
        rng = create_random_generator(random_state)
        if data.y is None:
            score_name = SILHOUETTE
        else:
            has_classes = infer_task(validate_y(data.y, len(data))) == "classification"
            score_name = RAND_INDEX if has_classes else R_SQUARED
        classes = data.y if score_name == RAND_INDEX else None
        train_rows, test_rows = split_table(data.table, data.user_schema, test_fraction, rng, classes)
        if score_name == SILHOUETTE:
            test_rows = rng.permutation(test_rows)[:_MAX_SILHOUETTE_ROWS]
        train = data.take(train_rows)
        _ = train.schema  # reports an invalid table once, and not in every trial
        return cls(train, data.take(test_rows), score_name, int(rng.integers(_SEED_UPPER_BOUND)))

    def run_trial(self, factory: Callable[..., Any], **parameters: Any) -> TrialResult:
        """Run one trial. An exception is returned as a result, so that the other trials continue."""
        start = time.perf_counter()
        try:
            clustering = factory(schema=self.train.schema, random_state=self.seed, **parameters)
            clustering.fit(self.train.table, self.train.y, self.train.weights)
            seconds = time.perf_counter() - start
            score = self._score_clustering(clustering)
        except Exception as error:
            return TrialResult(None, {"seconds": time.perf_counter() - start}, _format_error(error))
        rules = clustering.theory_.rules
        sizes = {"rules": len(rules), "conditions": sum(rule.n_conditions for rule in rules)}
        scores = {"score": score, "clusters": clustering.n_clusters_, **sizes, "seconds": seconds}
        return TrialResult(clustering.theory_, scores)

    def _score_clustering(self, clustering: Any) -> float:
        clusters = clustering.predict(self.test.table)
        if self.score_name == SILHOUETTE:
            return self._compute_silhouette(clusters)
        y_true = np.ravel(self.test.y)  # type: ignore[arg-type]
        if self.score_name == RAND_INDEX:
            return _compute_rand_index(y_true, clusters, self.test.weights)
        return float(r2_score(y_true, self._predict_targets(clustering, clusters), sample_weight=self.test.weights))

    def _compute_silhouette(self, clusters: np.ndarray) -> float:
        if not 1 < len(set(clusters)) < len(clusters):
            return 0.0  # it is defined only between these, and 0 means no structure
        _, test_embeddings = self._embeddings
        return float(np.average(silhouette_samples(test_embeddings, clusters), weights=self.test.weights))

    def _predict_targets(self, clustering: Any, clusters: np.ndarray) -> np.ndarray:
        """Predict each test row by the mean of `y`, or a linear model, on the training rows of its cluster."""
        y = np.ravel(self.train.y).astype(float)  # type: ignore[arg-type]
        weights = np.ones(len(y)) if self.train.weights is None else self.train.weights
        estimates = np.empty(len(clusters))
        for cluster in np.unique(clusters):
            members, held_out = clustering.labels_ == cluster, clusters == cluster
            if clustering.output == "linear":
                train_embeddings, test_embeddings = self._embeddings
                equation = Ridge(_RIDGE_ALPHA).fit(train_embeddings[members], y[members], weights[members])
                estimates[held_out] = equation.predict(test_embeddings[held_out])
            else:
                estimates[held_out] = np.average(y[members], weights=weights[members])
        return estimates

    @cached_property
    def _embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """The training and the test rows, with numbers as z-scores, and categories and missing values as indicators."""
        schema = self.train.schema
        source = Source(self.train.table, schema, self.train.columns)
        return source.own_places, source.embed_rows(
            encode_columns(schema, self.test.table, schema.usable), len(self.test)
        )


def _compute_rand_index(classes: np.ndarray, clusters: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the weighted adjusted Rand index. scikit-learn's takes no weights, so rows are repeated or resampled."""
    rows = select_search_rows(weights, len(classes), supports_weights=False, rng=np.random.default_rng(0)).indices
    codes, _ = pd.factorize(classes)
    return float(adjusted_rand_score(codes[rows], clusters[rows]))
