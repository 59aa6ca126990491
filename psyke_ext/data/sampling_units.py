"""Sampling units: the mutually independent sets of rows.

Copies of a row, and the rows of one group, form one unit. A unit stays on one side of every split, and counts as one
observation in a test.

Copies, as a join or oversampling makes them, must be distinguished from natural ties. In a table of a few categories,
independent rows are often equal, whereas equal rows with continuous values are copies. The *occupancy* around a row
separates the two cases: the probability that the table also holds the row that results from resampling one of its
columns. It depends only on which distinct rows exist, so copying does not change it, and it predicts the number of
ties among independent rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from psyke_ext.data.splitting import split_rows
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.rules.encoding import Columns, Table, encode_columns
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.schema_inference import complete_schema

# Above this occupancy a new row nearly always equals a known one, and any number of ties is plausible.
_SATURATED_OCCUPANCY = 0.9
# Dependent columns make ties more frequent than occupancy predicts.
_MAX_TIE_EXCESS = 2.0
# A number that holds this fraction of a column is a level, such as 0 in a zero-inflated amount.
_MIN_LEVEL_FRACTION = 0.04
# Resampling a column that others determine never gives an existing row, so such columns are left out.
_MIN_RELATIVE_OCCUPANCY = 0.5
_MAX_REPLICATION_P_VALUE = 0.001
_MAX_RESAMPLES = 16
_MAX_LOOKUPS = 4_000_000

# A group label for each row; None to detect copies only; False to declare that every row is independent.
type Groups = ArrayLike | Literal[False] | None


def label_copies(schema: Schema, columns: Mapping[str, np.ndarray], strata: np.ndarray) -> np.ndarray:
    """Return an integer label for each row, which is equal for copies and differs for all other rows.

    `columns` are the encoded features. `strata`, of shape (n_rows,), labels the parts of the table that may have been
    replicated separately, such as the classes.
    """
    distinct_labels = np.arange(len(strata))
    if not columns:
        return distinct_labels
    rows = _DistinctRows(schema, columns)
    if rows.counts.max() == 1:
        return distinct_labels

    occupancy = rows.estimate_occupancy()
    is_sparse = occupancy < _SATURATED_OCCUPANCY
    n_ties = (rows.counts[is_sparse] - 1).sum()
    has_copies = n_ties > _MAX_TIE_EXCESS * _compute_expected_ties(occupancy[is_sparse]).sum()
    is_copied = has_copies & is_sparse[rows.labels]
    return np.where(is_copied, -1 - rows.labels, _label_replicates(rows.labels, strata))


def _compute_expected_ties(occupancy: np.ndarray) -> np.ndarray:
    """Return the mean number of further rows in an occupied cell, if cell counts are Poisson with this occupancy."""
    occupancy = np.maximum(occupancy, np.finfo(float).tiny)
    return -np.log1p(-occupancy) / occupancy - 1


def _label_replicates(row_labels: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Label the copies in strata that were replicated k times, which makes every count of ties a multiple of k."""
    labels = np.arange(len(row_labels))
    for indices in pd.Series(strata).groupby(strata).indices.values():
        _, counts = np.unique(row_labels[indices], return_counts=True)
        factor = np.gcd.reduce(counts)
        is_balanced_design = counts.min() == counts.max()
        if not is_balanced_design and float(factor) ** -len(counts) <= _MAX_REPLICATION_P_VALUE:
            replicates = indices[np.argsort(row_labels[indices], kind="stable")].reshape(-1, factor)
            labels[replicates] = replicates[:, :1]
    return labels


class _DistinctRows:
    """The distinct rows of a table, with hashes that are sums over the columns and so are cheap to update.

    Attributes
    ----------
    labels : array of shape (n_rows,)
        The index of each row among the distinct ones.
    counts : array of shape (n_distinct_rows,)
    """

    def __init__(self, schema: Schema, columns: Mapping[str, np.ndarray]) -> None:
        self._rng = np.random.default_rng(0)  # fixed, so that a table always has the same copies
        self._schema = schema
        self._columns = _merge_one_hot_groups(schema, columns)
        self._cell_hashes = [self._hash_values(values) for values in self._columns.values()]
        self.labels, hashes = pd.factorize(sum(self._cell_hashes))
        self._hashes = pd.Index(hashes)
        _, self._first_rows, self.counts = np.unique(self.labels, return_index=True, return_counts=True)

    def _hash_values(self, values: np.ndarray) -> np.ndarray:
        codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
        return self._rng.integers(2**64, size=len(distinct_values), dtype=np.uint64)[codes]

    def estimate_occupancy(self) -> np.ndarray:
        """Return the occupancy around each distinct row."""
        cell_hashes = [hashes[self._first_rows] for hashes in self._cell_hashes]
        variable_columns = [hashes for hashes in cell_hashes if (hashes != hashes[0]).any()]
        if not variable_columns:
            has_other_columns = len(self._schema.usable) < len(self._schema.names)  # in which the rows may differ
            return np.array([float(has_other_columns)])
        n_resamples = min(max(_MAX_LOOKUPS // (len(self.counts) * len(variable_columns)), 1), _MAX_RESAMPLES)
        by_column = np.array([self._resample_column(hashes, n_resamples) for hashes in variable_columns])
        column_means = by_column.mean(axis=1)
        occupancy = by_column[column_means >= _MIN_RELATIVE_OCCUPANCY * column_means.max()].mean(axis=0)
        for name, values in self._columns.items():
            if self._schema[name].is_number:
                occupancy *= _estimate_discreteness(values)[self._first_rows]
        return occupancy

    def _resample_column(self, cell_hashes: np.ndarray, n_resamples: int) -> np.ndarray:
        """Return, for each distinct row, the fraction of its variants with another value in one column that exist."""
        sorted_hashes = np.sort(cell_hashes)
        starts = np.searchsorted(sorted_hashes, cell_hashes, side="left")
        ends = np.searchsorted(sorted_hashes, cell_hashes, side="right")
        n_other_rows = len(cell_hashes) - (ends - starts)
        offsets = self._rng.integers(n_other_rows, size=(n_resamples, len(cell_hashes)))
        other_hashes = sorted_hashes[(ends + offsets) % len(cell_hashes)]
        variants = self._hashes.to_numpy() - cell_hashes + other_hashes
        return (self._hashes.get_indexer(variants.ravel()) >= 0).reshape(variants.shape).mean(axis=0)


def _merge_one_hot_groups(schema: Schema, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace each one-hot group by a column of indices, since its columns cannot change one at a time."""
    merged = dict(columns)
    for group in schema.one_hot_groups:
        names = [name for name in group.features if name in columns]
        if names:
            indicators = np.column_stack([merged.pop(name) for name in names])
            merged[names[0]] = indicators @ np.arange(1, len(names) + 1)
    return merged


def _estimate_discreteness(values: np.ndarray) -> np.ndarray:
    """Return, for each number, a factor on occupancy: 1 for a level, and near 0 for a continuous value.

    Resampling only draws values that occur. For the others, the factor is the filled fraction of the column's grid,
    whose step is the smallest difference. It is measured on the middle half of the values, as tails are sparse.
    """
    distinct_values, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    steps = np.diff(distinct_values[np.isfinite(distinct_values)])
    middle_steps = steps[len(steps) // 4 : len(steps) - len(steps) // 4]
    filled_fraction = middle_steps.min() / middle_steps.mean() if len(steps) else 1.0
    is_level = counts >= _MIN_LEVEL_FRACTION * len(values)
    return np.where(is_level, 1.0, filled_fraction)[codes]


@dataclass(frozen=True)
class SamplingUnits:
    """The unit of each row of a table.

    Attributes
    ----------
    labels : array of shape (n_rows,)
        Numbered from 0, in the order of each unit's first row.
    """

    labels: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        return cls(pd.factorize(labels)[0])

    @classmethod
    def from_columns(
        cls, schema: Schema, columns: Columns, n_rows: int, groups: Groups = None, strata: ArrayLike | None = None
    ) -> Self:
        """Find the units of encoded rows. `strata` labels parts of the table that may have been replicated alone."""
        if groups is False:
            return cls(np.arange(n_rows))
        stratum_codes = np.zeros(n_rows, dtype=int) if strata is None else pd.factorize(np.ravel(strata))[0]
        copies = cls.from_labels(label_copies(schema, columns, stratum_codes))
        return copies if groups is None else copies._merge(encode_groups(groups, n_rows))

    def _merge(self, group_codes: np.ndarray) -> Self:
        """Merge the units that share a group, transitively."""
        n_nodes = len(self) + group_codes.max() + 1
        edges = (self.labels, len(self) + group_codes)
        _, components = connected_components(coo_array((np.ones(len(group_codes)), edges), (n_nodes, n_nodes)), False)
        return self.from_labels(components[self.labels])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The index of each unit's first row."""
        return np.unique(self.labels, return_index=True)[1]

    @property
    def has_only_singletons(self) -> bool:
        return len(self) == len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        """Return the units of the rows that an array of indices or a mask selects."""
        return self.from_labels(self.labels[rows])

    def get_rows(self, units: np.ndarray) -> np.ndarray:
        """Return the sorted indices of all rows of these units."""
        return np.flatnonzero(np.isin(self.labels, units))

    def compute_effective_size(self) -> float:
        """Return Kish's effective number of rows, for rows that are perfectly correlated within each unit."""
        return float(self.sizes.sum() ** 2 / np.sum(self.sizes**2)) if len(self) else 0.0

    def sample_representatives(self, rng: np.random.Generator) -> np.ndarray:
        """Return the index of one random row of each unit. These rows are independent of each other."""
        if self.has_only_singletons:
            return self.first_rows
        order = rng.permutation(len(self.labels))
        return order[np.unique(self.labels[order], return_index=True)[1]]

    def split(
        self, test_fraction: float, rng: np.random.Generator, classes: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted indices of the training and test rows, with `test_fraction` of the units held out.

        With `classes`, a label for each row, the split is stratified by the class of each unit's first row.
        """
        unit_classes = None if classes is None else np.ravel(classes)[self.first_rows]
        n_test_units = int(test_fraction * len(self))
        if not n_test_units and len(self) > 1 and test_fraction * len(self.labels) >= 1:  # a few large units
            n_test_units = 1
        train_units, test_units = split_rows(len(self), n_test_units, rng, unit_classes)
        return self.get_rows(train_units), self.get_rows(test_units)


def split_table(
    table: Table,
    schema: Schema,
    test_fraction: float,
    rng: np.random.Generator,
    classes: ArrayLike | None = None,
    groups: Groups = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training and test rows, with each sampling unit on one side.

    `schema` may be incomplete. Columns that rules cannot use, such as identifiers, do not make two rows differ. A
    table with too few units to hold one out is split by rows: that gives scores, and `certify` rejects such a split.
    """
    schema = complete_schema(table, schema, warn=False)
    columns = encode_columns(schema, table, schema.usable)
    units = SamplingUnits.from_columns(schema, columns, len(table), groups, classes)
    if test_fraction * len(units) < 1:
        return split_rows(len(table), int(test_fraction * len(table)), rng, classes)
    return units.split(test_fraction, rng, classes)


def encode_groups(groups: ArrayLike, n_rows: int) -> np.ndarray:
    """Validate the `groups` argument, and return an integer code for each row."""
    labels = np.asarray(groups, dtype=object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ParameterError(f"groups must hold one label for each of the {n_rows:,} rows; got shape {labels.shape}")
    codes, _ = pd.factorize(labels.ravel())
    if (codes < 0).any():
        raise DataError(f"groups must have no missing label; row {int(np.argmax(codes < 0)) + 1} has one")
    return codes
