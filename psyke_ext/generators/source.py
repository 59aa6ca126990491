"""The real rows that a generator is fitted on, and the conversion of its samples to valid rows.

A generator computes only on `Source.numbers`, the non-constant numeric features. It represents rows as

- *values*: those features in their original units, NaN where missing;
- *points*: those features as z-scores, 0 where missing;
- *embeddings*: the points, followed by 0/1 *indicators* of categories and missing values. Distances use these.

Everything else is copied from real rows. A new row starts as a copy of its *source row*, and may take a category, a
missing value or an entire one-hot group from another real row, which a `SourceIndexSampler` draws per feature.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from psyke_ext.data.rows import Levels, RowBuilder
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.data.weights import expand_row_indices, resample_row_indices
from psyke_ext.rules.encoding import Columns, Table, take_rows
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import Predictor

_MAX_INDICATORS = 20  # per feature; rarer categories are not distinguished
_CHUNK_CELLS = 2**18  # 2 MB of doubles

# Maps a feature's name to the index of the real row that supplies it for each new row, of shape (n_new,).
type SourceIndexSampler = Callable[[str], np.ndarray]


@dataclass
class Source:
    """Real rows, with their outputs where available.

    Attributes
    ----------
    table : DataFrame or array of shape (n_real, n_features)
    schema : Schema
    columns : mapping of str to array of shape (n_real,)
        The encoded form of `table`.
    answers, truth : array of shape (n_real,), optional
        The predictor's outputs and the true ones: numbers, or indices into `schema.classes`.
    shares : array of shape (n_real, n_classes), optional
        The predictor's probabilities.
    predictor : optional
    levels : dict, optional
        For each low-cardinality numeric column, the only values that new rows may have.
    weights : array of shape (n_real,), optional
        The sample weights.
    origins : array of shape (n_real,), optional
        Equal for rows that are copies of one weighted row.
    """

    table: Table
    schema: Schema
    columns: Columns
    answers: np.ndarray | None = None
    truth: np.ndarray | None = None
    shares: np.ndarray | None = None
    predictor: Predictor | None = None
    levels: Levels | None = None
    weights: np.ndarray | None = None
    origins: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def has_classes(self) -> bool:
        return self.schema.classes is not None

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the rows at the indices `rows`."""
        return replace(
            self,
            table=take_rows(self.table, rows),
            columns={name: values[rows] for name, values in self.columns.items()},
            answers=None if self.answers is None else self.answers[rows],
            truth=None if self.truth is None else self.truth[rows],
            shares=None if self.shares is None else self.shares[rows],
            weights=None if self.weights is None else self.weights[rows],
            origins=None if self.origins is None else self.origins[rows],
        )

    # Weights

    def merge_copies(self) -> Self:
        """Merge the copies of each weighted row and sum their weights, so that they are not each other's neighbors."""
        if self.origins is None:
            return self
        _, first_indices, groups = np.unique(self.origins, return_index=True, return_inverse=True)
        if len(first_indices) == len(self):
            return self
        return replace(self.select_rows(first_indices), weights=np.bincount(groups, self.weights).astype(np.float64))

    def expand_weights(self, rng: np.random.Generator) -> Self:
        """Return unweighted rows: repeated by integer weights, or resampled by any other weights."""
        if self.weights is None:
            return self
        rows = expand_row_indices(self.weights)
        if rows is None:
            rows = resample_row_indices(self.weights, len(self), rng)
        return replace(self.select_rows(rows), weights=None)

    def subsample_rows(self, n_rows: int, rng: np.random.Generator) -> Self:
        """Return a random subset of at most `n_rows` rows, which always includes those with large weights."""
        if len(self) <= n_rows:
            return self
        if self.weights is None:
            return self.select_rows(sample_row_indices(len(self), n_rows, rng))
        rows, counts = np.unique(resample_row_indices(self.weights, n_rows, rng), return_counts=True)
        return replace(self.select_rows(rows), weights=counts.astype(np.float64))

    def compute_sampling_probabilities(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        """Return the weights of `rows` normalized for `rng.choice`, or None if there are no weights."""
        return None if self.weights is None else self.weights[rows] / self.weights[rows].sum()

    # From rows to numbers

    @cached_property
    def numbers(self) -> list[Feature]:
        """The non-constant numeric features."""
        features = [self.schema[name] for name in self.columns]
        return [feature for feature in features if feature.is_number and _is_nonconstant(self.columns[feature.name])]

    @cached_property
    def values(self) -> np.ndarray:
        """The real rows' values, of shape (n_real, n_numbers)."""
        return self._stack_numeric_values(self.columns, len(self))

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each numeric feature."""
        return np.nanmean(self.values, axis=0), np.nanstd(self.values, axis=0)

    @cached_property
    def points(self) -> np.ndarray:
        """The real rows' points, of shape (n_real, n_numbers)."""
        return np.nan_to_num(self.standardize_values(self.values), copy=False)

    @cached_property
    def own_places(self) -> np.ndarray:
        """The real rows' embeddings, of shape (n_real, n_numbers + n_indicators)."""
        return self.embed_rows(self.columns, len(self))

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        """Convert values of shape (n_rows, n_numbers) to z-scores, preserving NaN."""
        means, deviations = self.scaling
        return (values - means) / deviations

    def embed_rows(self, columns: Columns, n_rows: int) -> np.ndarray:
        """Compute the embeddings of encoded rows."""
        points = np.nan_to_num(self.standardize_values(self._stack_numeric_values(columns, n_rows)), copy=False)
        return np.hstack([points, self.compute_indicators(columns, n_rows)])

    def compute_indicators(self, columns: Columns, n_rows: int) -> np.ndarray:
        """Compute the indicators of encoded rows. Two categories are about as distant as two typical z-scores."""
        indicators = [np.zeros(n_rows)]  # so that there is always a coordinate
        for name, real_column in self.columns.items():
            feature = self.schema[name]
            if not feature.is_number:
                indicators += [columns[name] == code for code in _find_most_common_codes(real_column)]
            elif feature.missing:
                indicators.append(np.isnan(columns[name]))
        return np.column_stack(indicators)

    def _stack_numeric_values(self, columns: Columns, n_rows: int) -> np.ndarray:
        by_feature = np.array([columns[feature.name] for feature in self.numbers])
        return by_feature.reshape(len(self.numbers), n_rows).T

    def find_neighbors(self, n_neighbors: int) -> np.ndarray:
        """Return the indices of each real row's nearest neighbors; see `find_nearest_neighbors`."""
        return find_nearest_neighbors(self.own_places, n_neighbors)

    # One-hot groups

    @cached_property
    def one_hot_groups(self) -> dict[str, tuple[str, ...]]:
        """The column names of each group, keyed by the first, which represents the group in a `SourceIndexSampler`."""
        return {group.features[0]: group.features for group in self.schema.one_hot_groups}

    def find_representative_rows(self, names: Sequence[str]) -> np.ndarray:
        """Return the index of one real row per distinct combination of the features `names`."""
        _, indices = np.unique(stack_encoded_columns(self.columns, names, len(self)), axis=0, return_index=True)
        return indices

    # From numbers to rows

    @cached_property
    def builder(self) -> RowBuilder:
        return RowBuilder(self.table, self.schema, self.columns, self.levels)

    def build_rows_from_points(
        self, source_indices: np.ndarray, points: np.ndarray, index_sampler: SourceIndexSampler | None = None
    ) -> Table:
        """Build rows like `build_rows_from_values`, from z-scores. `points` is overwritten."""
        means, deviations = self.scaling
        points *= deviations
        points += means
        return self.build_rows_from_values(source_indices, points, index_sampler)

    def build_rows_from_values(
        self, source_indices: np.ndarray, values: np.ndarray, index_sampler: SourceIndexSampler | None = None
    ) -> Table:
        """Build valid rows: in range, integral where required, and with valid one-hot groups.

        Parameters
        ----------
        source_indices : array of shape (n_new,)
            Indices into `table`.
        values : array of shape (n_new, n_numbers)
            It is overwritten, since a copy would take as much memory as the result.
        index_sampler : callable, optional
            By default, all categories and missing values come from `source_indices`.
        """
        changes = self._constrain_numeric_values(values, index_sampler or (lambda name: source_indices))
        column_source_indices = {}
        if index_sampler:
            for name, codes in self.columns.items():
                if not self.schema[name].is_number:
                    changes[name] = codes[index_sampler(name)]
            for feature in self.schema.features:
                if feature.kind == "text":
                    column_source_indices[feature.name] = index_sampler(feature.name)
        for first_name, names in self.one_hot_groups.items():
            column_source_indices |= dict.fromkeys(
                names, index_sampler(first_name) if index_sampler else source_indices
            )
        return self.build_rows(source_indices, changes, column_source_indices)

    def build_rows(self, source_indices: np.ndarray, changes: Columns, column_source_indices: Columns) -> Table:
        """Call `RowBuilder.build`; for a column in both, `column_source_indices` takes precedence over `changes`."""
        retained_changes = {name: values for name, values in changes.items() if name not in column_source_indices}
        return self.builder.build(source_indices, retained_changes, column_source_indices)

    def _constrain_numeric_values(self, values: np.ndarray, index_sampler: SourceIndexSampler) -> dict[str, np.ndarray]:
        columns = {}
        for feature, column in zip(self.numbers, values.T, strict=True):
            if feature.is_integral:
                np.rint(column, out=column)
            columns[feature.name] = column
        np.clip(values, *self.ranges, out=values)
        for feature in self.numbers:
            if feature.missing:
                is_missing = np.isnan(self.columns[feature.name][index_sampler(feature.name)])
                columns[feature.name][is_missing] = np.nan
        return columns

    @property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of the numeric features."""
        lows = np.array([feature.low for feature in self.numbers], dtype=np.float64)
        highs = np.array([feature.high for feature in self.numbers], dtype=np.float64)
        return lows, highs


def find_nearest_neighbors(embeddings: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return the indices of each row's nearest other rows, nearest first, of shape (n_rows, n_neighbors).

    There are fewer columns if there are too few rows. A single row is its own neighbor.
    """
    if len(embeddings) == 1:
        return np.zeros((1, 1), dtype=np.intp)
    index = NearestNeighbors(n_neighbors=min(n_neighbors, len(embeddings) - 1)).fit(embeddings)
    return index.kneighbors(return_distance=False)


def iterate_row_chunks(n_rows: int, cells_per_row: int) -> Iterator[slice]:
    """Yield consecutive row slices of about `_CHUNK_CELLS` cells, which bounds the size of temporary arrays."""
    length = max(_CHUNK_CELLS // max(cells_per_row, 1), 1)
    return (slice(start, start + length) for start in range(0, n_rows, length))


def stack_encoded_columns(columns: Columns, names: Sequence[str], n_rows: int) -> np.ndarray:
    """Stack the encoded columns among `names` into a matrix of `n_rows` rows, with -1 for a missing value."""
    present = [columns[name] for name in names if name in columns]
    return np.nan_to_num(np.column_stack([np.zeros(n_rows), *present]), nan=-1)


def _is_nonconstant(column: np.ndarray) -> bool:
    return bool(np.fmin.reduce(column) < np.fmax.reduce(column))  # fmin and fmax skip NaN without a warning


def _find_most_common_codes(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]]
