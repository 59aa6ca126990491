"""Call a predictor in batches and within a query budget, on joblib's workers or on a Dask cluster."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from psyke_ext.errors import OracleError
from psyke_ext.predictors import outputs
from psyke_ext.predictors.base import Adapter, Task, check_is_predictor
from psyke_ext.predictors.lightgbm import check_column_order
from psyke_ext.predictors.outputs import PredictorOutput, QueryFunction
from psyke_ext.predictors.request import Request
from psyke_ext.predictors.views import SelectedOutput, build_model_view, get_selected_output
from psyke_ext.rules.encoding import is_polars, take_rows, to_table
from psyke_ext.rules.rendering import format_count
from psyke_ext.type_aliases import Predictor
from psyke_ext.validation import Choice, Constraints, IntegerRange, validate_parameters

log = logging.getLogger(__name__)

_COUNTS_LOCK = threading.Lock()  # at module level, since `Counts` is pickled
_CONSTRAINTS: Constraints = {
    "task": Choice(("classification", "regression", None)),
    "batch_size": IntegerRange(1),
    "max_queries": IntegerRange(1, optional=True),
}


@dataclass
class Counts:
    """The queries and calls so far. Oracles that share a budget reference the same instance."""

    n_queries: int = 0
    n_calls: int = 0


class BatchCaller:
    """The part of `Oracle` that calls the predictor and counts the rows. It does not interpret the output."""

    # Class-level defaults, for older pickles that lack these attributes.
    output_names: tuple[Any, ...] = ()
    _request = Request()
    _adapter_cache: tuple[Any, tuple[Any, ...], Any] | None = None  # predictor, output names and `_model`

    def __init__(
        self,
        predictor: Predictor,
        task: Task | None,
        batch_size: int,
        max_queries: int | None,
        n_jobs: int | None,
        request: Request,
    ) -> None:
        check_is_predictor(predictor)
        validate_parameters(_CONSTRAINTS, task=task, batch_size=batch_size, max_queries=max_queries)
        self.predictor: Any = predictor
        self.task = task
        self.batch_size = batch_size
        self.max_queries = max_queries
        self.n_jobs = n_jobs
        self.polars_schema: Any = None
        self._request = request
        self._counts = Counts()

    @property
    def n_queries(self) -> int:
        """The number of rows labeled so far."""
        return self._counts.n_queries

    @n_queries.setter
    def n_queries(self, count: int) -> None:
        self._counts.n_queries = count

    @property
    def n_calls(self) -> int:
        """The number of calls made so far."""
        return self._counts.n_calls

    @n_calls.setter
    def n_calls(self, count: int) -> None:
        self._counts.n_calls = count

    def affordable(self, n_rows: int) -> int:
        """Return how many of `n_rows` further queries fit in the budget.

        Parameters
        ----------
        n_rows : int
            The requested number of rows.

        Returns
        -------
        int
            `n_rows`, or what is left of `max_queries` if that is less.

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.Oracle(lambda rows: rows[:, 0], max_queries=100).affordable(250)
        100
        """
        if self.max_queries is None:
            return n_rows
        return min(n_rows, self.max_queries - self.n_queries)

    def in_parallel(self, work: Callable[[Any, Any], Any], tasks: Iterable[Any], n_jobs: int | None) -> Iterator[Any]:
        """Apply `work` to the predictor and each task, through joblib. A Dask worker gets the predictor only once.

        Parameters
        ----------
        work : function
            Called as `work(predictor, task)`.
        tasks : iterable
        n_jobs : int or None
            The number of tasks to run concurrently.

        Returns
        -------
        iterator
            The results, in the order of the tasks.

        Examples
        --------
        >>> import psyke_ext as px
        >>> list(px.Oracle(abs).in_parallel(lambda predictor, task: predictor(task), [-1, -2], n_jobs=1))
        [1, 2]
        """
        return map_in_parallel(self.predictor, work, tasks, n_jobs, self._dask_handles)

    @property
    def _model(self) -> Any:
        """The object to call: the predictor, or an adapter or a view of it."""
        if (
            self._adapter_cache is None
            or self._adapter_cache[0] is not self.predictor
            or self._adapter_cache[1] != self.output_names
        ):
            model = build_model_view(self.predictor, self.task, self._request, self.output_names)
            self._adapter_cache = (self.predictor, self.output_names, model)
        return self._adapter_cache[2]

    @property
    def _selected_output(self) -> SelectedOutput | None:
        return None if self._request.output is None else get_selected_output(self._model)

    def _query_in_batches(self, query_function: QueryFunction, X: Any) -> PredictorOutput:
        """Return the output of `query_function` for all rows of `X`. Every counted query passes through here."""
        table = to_table(X)
        n_rows = len(table)
        if self.affordable(n_rows) < n_rows:
            raise OracleError(
                f"{n_rows:,} more queries would exceed max_queries={self.max_queries:,}; {self.n_queries:,} are spent"
            )
        if isinstance(self._model, Adapter):
            self._model.fit_categories(table)
        check_column_order(self.predictor, table)
        n_jobs = effective_n_jobs(self.n_jobs)
        batch_size = min(self.batch_size, math.ceil(n_rows / n_jobs))
        polars_schema = X.schema if is_polars(X) else self.polars_schema
        batches = (take_rows(table, slice(start, start + batch_size)) for start in range(0, n_rows, batch_size))
        requests = ((query_function, batch, polars_schema) for batch in batches)
        results: Iterator[PredictorOutput]
        if n_jobs == 1:
            results = (outputs.query_batch(self._model, request) for request in requests)
        else:
            # The first call resolves the selected output, and a worker would not send that state back.
            is_selection_pending = self._request.output is not None and self._selected_output is None
            local_results = [outputs.query_batch(self._model, next(requests))] if is_selection_pending else []
            worker_results = map_in_parallel(self._model, outputs.query_batch, requests, n_jobs, self._dask_handles)
            results = chain(local_results, worker_results)
        parts = []
        for result in results:
            parts.append(result)
            with _COUNTS_LOCK:
                self.n_calls += 1
                self.n_queries += len(result)
            log.info("the predictor has labelled %s", format_count(self.n_queries, "row"))
        return outputs.concatenate_outputs(parts)

    @cached_property
    def _dask_handles(self) -> dict[int, Any]:
        """The handles of the predictor and of its adapter on a Dask cluster, by the `id` of each."""
        return {}


def map_in_parallel(
    model: Any, work: Callable[[Any, Any], Any], tasks: Iterable[Any], n_jobs: int | None, handles: dict[int, Any]
) -> Iterator[Any]:
    """Yield `work(model, task)` for each task, in order.

    On a Dask cluster, a handle is sent in place of the model. `handles` caches it by the model's `id`.
    """
    backend, _ = get_active_backend()
    dask_client = getattr(backend, "client", None)
    handle = None
    if dask_client is not None and effective_n_jobs(n_jobs) > 1:
        from psyke_ext.predictors.dask_cluster import register_predictor

        handle = register_predictor(model, dask_client, handles.get(id(model)))
        handles[id(model)] = handle
        model = None
    # Dask would scatter a large argument to one worker, and lose it with that worker. It does not scatter tuple items.
    calls = (delayed(_run_task)((work, model, handle, task)) for task in tasks)
    return Parallel(n_jobs, return_as="generator", batch_size=1)(calls)


def _run_task(arguments: tuple[Any, ...]) -> Any:
    """Run one task in a worker."""
    work, model, handle, task = arguments
    return work(handle.load_predictor() if handle else model, task)
