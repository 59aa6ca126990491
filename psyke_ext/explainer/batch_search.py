"""Batched execution of one search for each of many rows, so that one model call serves all searches.

A *search* is a coroutine. It yields a `ModelQuery`, receives the `QueryResult`, and finally returns its result:

    def is_sign_sensitive(point):
        result = yield ModelQuery(np.array([point, -point]))
        return result.outputs[0] != result.outputs[1]

The searches of a group advance in lockstep, and the queries of one step form one batch. If a query exceeds the budget,
`QueryBudgetError` is raised inside the search, which may still return a partial result.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, override

import numpy as np
import pandas as pd
from tqdm import tqdm

from psyke_ext.data.rows import RowBuilder, concatenate_tables
from psyke_ext.errors import DataError, OracleError, warn_caller
from psyke_ext.explainer.model import ExplainedModel, QueryResult
from psyke_ext.reasoning.rows import to_single_row_table
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.encoding import MISSING_CODE, Table, encode_columns, get_column, get_column_names, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.values import Value, normalize_category

_MAX_SEARCHES_PER_GROUP = 64
_CELLS_PER_GROUP = 3_000  # searches times features; limits the batch size for wide tables
_PROGRESS_DELAY_SECONDS = 1.0
_MAX_HTML_RECORDS = 100


class QueryRows:
    """One row or a table, with the columns, order and types of the model's real rows.

    Attributes
    ----------
    table : DataFrame or array of shape (n_rows, n_columns)
    index : Index
        The index of the input rows.
    points : array of shape (n_rows, n_features)
    """

    def __init__(self, model: ExplainedModel, rows: Any) -> None:
        table = _to_row_table(rows)
        self.model = model
        self.index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))
        self.table = _align_table(model.examples, table)
        self.points = model.to_points(encode_columns(model.schema, self.table, model.schema.usable))

    def __len__(self) -> int:
        return len(self.table)

    def build_table(self, points: np.ndarray, origins: np.ndarray) -> Table:
        """Convert points to model input. Each is a modified copy of the row at its position in `origins`."""
        return self._builder.edit_rows(origins, self.model.to_columns(points))

    @cached_property
    def _builder(self) -> RowBuilder:
        """The builder over these rows and the model's examples, which supply categories in their original type."""
        model = self.model
        all_points = np.vstack([self.points, model.to_points(model.example_columns)])
        return RowBuilder(concatenate_tables(self.table, model.examples), model.schema, model.to_columns(all_points))

    def decode_point(self, origin: int, point: np.ndarray) -> dict[str, Value | None]:
        """Decode `point`, a modified copy of the row at `origin`, to the values that `reasoning.rows` describes."""
        codes = zip(self.model.features, point.tolist(), strict=True)
        return {feature.name: self._decode_value(origin, feature, code) for feature, code in codes}

    @cached_property
    def _float32_features(self) -> set[str]:
        names = self.model.schema.names
        dtypes = self.table.dtypes if isinstance(self.table, pd.DataFrame) else [self.table.dtype] * len(names)
        return {name for name, dtype in zip(names, dtypes, strict=True) if dtype == np.float32}

    def _decode_value(self, origin: int, feature: Feature, code: float) -> Value | None:
        if feature.is_number:
            if feature.name in self._float32_features:
                code = float(str(np.float32(code)))  # 0.1, and not 0.10000000149
            return None if np.isnan(code) else code
        if code == MISSING_CODE:
            return None
        if code < len(feature.categories):
            return feature.categories[int(code)]
        unseen = get_column(self.table, self.model.schema.positions[feature.name])
        return normalize_category(np.asarray(unseen, dtype=object)[origin])


def _to_row_table(rows: Any) -> Table:
    if isinstance(rows, pd.Series):
        return to_single_row_table(rows).set_axis([0 if rows.name is None else rows.name])
    is_sequence = isinstance(rows, list | tuple)
    is_flat = is_sequence and not any(isinstance(cell, Mapping | list | tuple | np.ndarray) for cell in rows)
    is_vector = isinstance(rows, np.ndarray) and rows.ndim == 1
    return to_single_row_table(rows) if isinstance(rows, Mapping) or is_flat or is_vector else to_table(rows)


def _align_table(real: Table, table: Table) -> Table:
    """Return `table` with the columns and dtypes of `real`, matched by name or else by position."""
    names = get_column_names(real)
    if isinstance(table, pd.DataFrame) and (
        isinstance(real, pd.DataFrame) or set(names) & set(get_column_names(table))
    ):
        table = _select_named_columns(table, names)
    if table.shape[1] != real.shape[1]:
        raise DataError(f"the row must have {real.shape[1]} columns; got {table.shape[1]}")
    if not isinstance(real, pd.DataFrame):
        values = np.asarray(table)
        # Floats take the real rows' type, since the model would cast them anyway. Integers must keep theirs.
        return values.astype(real.dtype) if real.dtype.kind == values.dtype.kind == "f" else values
    frame = pd.DataFrame(table)
    if frame.dtypes.tolist() == real.dtypes.tolist():
        return frame.set_axis(real.columns, axis=1).reset_index(drop=True)
    columns = [_cast_column_like(get_column(real, index), frame.iloc[:, index]) for index in range(real.shape[1])]
    return pd.concat(columns, axis=1).set_axis(real.columns, axis=1)


def _select_named_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    positions = {name: position for position, name in enumerate(get_column_names(frame))}
    absent = [name for name in names if name not in positions]
    if absent:
        raise DataError(f"the model needs every column, and the row has none named {', '.join(map(repr, absent))}")
    if list(positions) == names:
        return frame
    return frame.iloc[:, [positions[name] for name in names]]


def _cast_column_like(real: pd.Series, column: pd.Series) -> pd.Series:
    """Cast `column` to the dtype of `real`, unless that would change a value, such as 2.5 to an integer."""
    if column.dtype == real.dtype:
        return column.reset_index(drop=True)
    column = column.reset_index(drop=True).infer_objects()
    is_present = column.notna()
    if not is_present.any() and isinstance(real.dtype, np.dtype) and real.dtype.kind in "iub":
        return column.astype(np.float64)
    if isinstance(real.dtype, pd.CategoricalDtype):
        unseen = column[is_present & ~column.isin(real.dtype.categories)].unique()
        return column.astype(real.cat.add_categories(unseen).dtype)
    try:
        converted = column.astype(real.dtype)
    except TypeError, ValueError, OverflowError:
        return column  # encoding raises a specific error if the values are invalid
    if real.dtype.kind not in "iub":
        return converted
    is_lossless = converted.notna().equals(is_present) and converted[is_present].tolist() == column[is_present].tolist()
    return converted if is_lossless else column


type QueryKind = Literal["output", "soft", "probability", "repeated"]


class ModelQuery(NamedTuple):
    """Points for the model to label.

    Attributes
    ----------
    points : array of shape (n_points, n_features)
        There must be at least one.
    kind : {"output", "soft", "probability", "repeated"}
        "soft" adds soft labels to the outputs, and "probability" the model's own probabilities, if it has any. These
        guide a search. Only "repeated" confirms a result: it gives the outputs of `ExplainedModel.requery_rows`,
        in shape (n_points, n_repeats).
    source_row_indices : array of shape (n_points,), optional
        The real rows that supply the columns that a point lacks, such as identifiers. By default the search's row.
    """

    points: np.ndarray
    kind: QueryKind = "output"
    source_row_indices: np.ndarray | None = None


type SearchCoroutine[Result] = Generator[ModelQuery, QueryResult, Result]


class QueryBudgetError(OracleError):
    """Raised inside a search when its query exceeds the remaining budget."""


def run_searches[Result](
    rows: QueryRows, create_search: Callable[[int], SearchCoroutine[Result]], progress: bool | None = None
) -> list[Result]:
    """Run `create_search(position)` for each row. `progress=None` shows a bar only in interactive sessions."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    is_shown = len(rows) > 1 and (is_interactive if progress is None else progress)
    delay = 0 if progress else _PROGRESS_DELAY_SECONDS
    results: dict[int, Result] = {}
    with tqdm(total=len(rows), unit="row", disable=not is_shown, delay=delay) as bar:
        for group in _iter_row_groups(rows):
            for position, result in _run_in_lockstep(rows, {position: create_search(position) for position in group}):
                results[position] = result
                bar.update()
    return [results[position] for position in range(len(rows))]


def warn_if_unfinished(n_unfinished: int, rows: QueryRows, result_name: str) -> None:
    """Warn if the query budget has truncated any search."""
    if n_unfinished:
        subject = f"{n_unfinished:,} of the {len(rows):,} rows were" if len(rows) > 1 else "the row was"
        budget = f"max_queries={rows.model.oracle.max_queries:,}"
        warn_caller(f"{budget} ran out before {subject} done, so {result_name} may be incomplete")


def _iter_row_groups(rows: QueryRows) -> Iterator[range]:
    """Yield groups of row positions that the budget is likely to complete, since partial searches waste it."""
    model = rows.model
    max_size = int(np.clip(_CELLS_PER_GROUP // len(model.features), 1, _MAX_SEARCHES_PER_GROUP))
    initial_query_count = model.oracle.n_queries
    n_done = 0
    while n_done < len(rows):
        size = max_size
        if model.remaining_queries is not None:
            n_spent = model.oracle.n_queries - initial_query_count
            n_within_budget = model.remaining_queries * n_done // (2 * n_spent + 1)
            size = int(np.clip(n_within_budget, 1, max_size))
        yield range(n_done, min(n_done + size, len(rows)))
        n_done += size


def _run_in_lockstep[Result](
    rows: QueryRows, searches: Mapping[int, SearchCoroutine[Result]]
) -> Iterator[tuple[int, Result]]:
    responses: dict[int, Any] = dict.fromkeys(searches)  # a generator starts on None
    while responses:
        queries = {}
        for position, response in responses.items():
            search = searches[position]
            try:
                queries[position] = (
                    search.throw(response) if isinstance(response, QueryBudgetError) else search.send(response)
                )
            except StopIteration as stop:
                yield position, stop.value
        responses = _execute_queries(rows, queries)


def _execute_queries(rows: QueryRows, queries: Mapping[int, ModelQuery]) -> dict[int, QueryResult | QueryBudgetError]:
    model = rows.model
    responses: dict[int, QueryResult | QueryBudgetError] = {}
    batches: dict[tuple[QueryKind, bool], dict[int, ModelQuery]] = defaultdict(dict)
    n_queries = 0
    reserved_count = len(queries) * model.min_requery_count  # so that each search can still confirm one result
    for position, query in queries.items():
        kind = "output" if query.kind in ("soft", "probability") and not model.has_soft_labels else query.kind
        query_count = len(query.points) * _count_queries_per_row(model, kind)
        required_count = n_queries + query_count + (0 if kind == "repeated" else reserved_count)
        if model.oracle.affordable(required_count) < required_count:
            responses[position] = _build_budget_error(model, query_count)
            continue
        n_queries += query_count
        batches[kind, query.source_row_indices is None][position] = query
    # Repeats go last, since their number adapts to the remaining budget.
    for (kind, _), batch in sorted(batches.items(), key=lambda item: item[0][0] == "repeated"):
        responses |= _execute_batch(rows, batch, kind)
    return responses


def _count_queries_per_row(model: ExplainedModel, kind: QueryKind) -> int:
    return model.min_requery_count if kind == "repeated" else model.count_queries_per_row(kind == "soft")


def _build_budget_error(model: ExplainedModel, n_queries: int) -> QueryBudgetError:
    oracle = model.oracle
    return QueryBudgetError(
        f"{n_queries:,} more queries would exceed max_queries={oracle.max_queries:,}; {oracle.n_queries:,} are spent"
    )


def _execute_batch(rows: QueryRows, batch: Mapping[int, ModelQuery], kind: QueryKind) -> dict[int, QueryResult]:
    """Run queries of one kind in one model call."""
    queries = list(batch.values())
    sizes = [len(query.points) for query in queries]
    points = np.concatenate([query.points for query in queries])
    source_row_indices = [query.source_row_indices for query in queries if query.source_row_indices is not None]
    if source_row_indices:
        table = rows.model.build_table(points, np.concatenate(source_row_indices))
    else:
        table = rows.build_table(points, np.repeat(list(batch), sizes))
    match kind:
        case "repeated":
            result = QueryResult(rows.model.requery_rows(table).T)
        case "probability":
            result = rows.model.query_probabilities(table)
        case _:
            result = rows.model.query_table(table, soft=kind == "soft")
    stops = np.cumsum(sizes).tolist()
    return {
        position: result.slice_rows(stop - size, stop) for position, size, stop in zip(batch, sizes, stops, strict=True)
    }


class RowResults[Result](TableResult, list[Result]):
    """A list with the result for each row of a table, in order. `to_frame` gives it as a table.

    Parameters
    ----------
    results : iterable
    index : Index
        The index of the input rows.
    records : iterable
        For each result, its rows of the table, each a dict by column.
    """

    def __init__(self, results: Iterable[Result], index: pd.Index, records: Iterable[list[dict[str, Any]]]) -> None:
        super().__init__(results)
        self._index = index
        self._records = list(records)

    def to_frame(self) -> pd.DataFrame:
        """Return the results as a table, under the index of the input rows."""
        index = self._index.repeat([len(row_records) for row_records in self._records])
        all_records = [record for row_records in self._records for record in row_records]
        table = pd.DataFrame(all_records, index=index)
        outputs = [record.get("output") for record in all_records]
        if None in outputs and int in map(type, outputs):  # pandas would turn the class 1 into 1.0
            table["output"] = pd.array(outputs, dtype=object)
        return table

    @override
    def __str__(self) -> str:
        return repr(self.to_frame())

    @override
    def _format_caption(self) -> str:
        caption = f"Results for {format_count(len(self), 'row')}."
        if sum(map(len, self._records)) > _MAX_HTML_RECORDS:
            caption += f" The first {_MAX_HTML_RECORDS} lines are shown; to_frame() has all."
        return caption

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self.to_frame().head(_MAX_HTML_RECORDS)
