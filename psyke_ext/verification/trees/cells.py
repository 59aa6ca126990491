"""The partition of each variable into *cells*: sets of values that neither the trees nor the claim distinguish.

A cell of a numeric feature is an interval, or the missing value. A cell of any other feature is a category, the missing
value, or all unseen categories. A cell of a one-hot group is one of its assignments. Every test is then a set of cells,
stored as a *mask*: an integer with one bit for each cell. With the cells (..., 30], (30, 60], (60, ...) and the missing
value, the test `age <= 60 or missing` is 0b1011.

The intervals end at the trees' thresholds, in the user's units. A scaler and a cast to float32 both round, so inverting
them arithmetically would be off by a few bits, and a proof would skip the numbers between. The last number that passes
each test is therefore found by bisection, which runs the real steps on *probes*. Doubles are searched by their *ranks*,
which number them in order, so 64 halvings always suffice.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from psyke_ext.errors import OracleError
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.counterexamples import query_points
from psyke_ext.verification.domain import InputDomain, VariableColumns
from psyke_ext.verification.trees.ensembles import ProofTimeoutError, ProofUnavailableError
from psyke_ext.verification.trees.tree_model import TreeModel

_PROBES_PER_ITERATION = 2000  # for one feature, unless it has more thresholds than that
_MAX_SECTIONS = 256

type CellColumns = dict[int, tuple[int, np.ndarray]]  # by tree column: a variable index, and the value in each cell


def _find_input_thresholds(
    trees: TreeModel, domain: InputDomain, deadline: Deadline, promoted: Collection[int]
) -> dict[int, np.ndarray]:
    """Return, by numeric feature that is not looked up, the last value before each change in the trees' tests."""
    tests: dict[int, set[tuple[int, float]]] = defaultdict(set)
    for split in trees.ensemble.splits:
        lineage = trees.lineages[split.column]
        if lineage.lookup_values is None and domain.features[lineage.feature_index].is_number:
            tests[lineage.feature_index].update((split.column, threshold) for threshold in split.list_thresholds())
    if not tests:
        return {}

    bounds = np.tile(domain.points[0], (2, 1))
    for position in tests:
        bounds[:, position] = domain.get_storage_bounds(position)
    columns_at_bounds = trees.compute_tree_inputs(bounds, promoted)
    searches = {
        position: _ThresholdBrackets(feature_tests, bounds[:, position], columns_at_bounds)
        for position, feature_tests in tests.items()
    }

    while probes := {position: search.build_probes() for position, search in searches.items() if search.is_open}:
        if deadline.has_passed:
            raise ProofTimeoutError
        # No column depends on two features, so each row can hold a probe of every feature.
        points = np.tile(domain.points[0], (max(ranks.size for ranks in probes.values()), 1))
        for position, ranks in probes.items():
            points[: ranks.size, position] = domain.floor_to_storable(position, _ranks_to_floats(ranks.ravel()))
        columns = trees.compute_tree_inputs(points, promoted)
        for position, ranks in probes.items():
            searches[position].narrow_brackets(ranks, columns)
    return {
        position: domain.floor_to_storable(position, _ranks_to_floats(search.passing_ranks))
        for position, search in searches.items()
    }


class _ThresholdBrackets:
    """For each test `column <= threshold` of one feature, the rank of a number that passes and of one that fails."""

    def __init__(self, tests: set[tuple[int, float]], bounds: np.ndarray, columns_at_bounds: np.ndarray) -> None:
        columns = np.array([column for column, _ in tests], dtype=np.intp)
        thresholds = np.array([threshold for _, threshold in tests])
        lowest, highest = columns_at_bounds[:, columns]
        if not (lowest <= highest).all():
            raise ProofUnavailableError("a step of the pipeline does not keep the order of numbers")
        is_crossed = (lowest <= thresholds) & (thresholds < highest)
        self._columns = columns[is_crossed]
        self._thresholds = thresholds[is_crossed]
        lowest_rank, highest_rank = _floats_to_ranks(bounds)
        self.passing_ranks = np.full(len(self._columns), lowest_rank)
        self._failing_ranks = np.full(len(self._columns), highest_rank)

    @property
    def is_open(self) -> bool:
        return bool((self.passing_ranks + 1 < self._failing_ranks).any())

    def build_probes(self) -> np.ndarray:
        """Return ascending ranks inside each bracket, in shape (n_tests, n_probes)."""
        n_sections = int(np.clip(_PROBES_PER_ITERATION // len(self._columns), 2, _MAX_SECTIONS))
        # A bracket can be wider than the largest integer, so its ends are divided first.
        steps = np.maximum(self._failing_ranks // n_sections - self.passing_ranks // n_sections, 1)
        probes = self.passing_ranks[:, np.newaxis] + steps[:, np.newaxis] * np.arange(1, n_sections)
        return np.minimum(probes, self._failing_ranks[:, np.newaxis] - 1)

    def narrow_brackets(self, probes: np.ndarray, columns: np.ndarray) -> None:
        """Narrow the brackets, given the trees' `columns` whose first rows are the `probes`, in order."""
        rows = np.arange(probes.size).reshape(probes.shape)
        n_passing = (columns[rows, self._columns[:, np.newaxis]] <= self._thresholds[:, np.newaxis]).sum(axis=1)
        ranks = np.column_stack([self.passing_ranks, probes, self._failing_ranks])
        tests = np.arange(len(ranks))
        self.passing_ranks = ranks[tests, n_passing]
        self._failing_ranks = ranks[tests, n_passing + 1]


def _floats_to_ranks(numbers: np.ndarray) -> np.ndarray:
    """Return the ranks of doubles. The bits of a positive double, read as an integer, increase with it."""
    return np.sign(numbers).astype(np.int64) * np.abs(numbers).view(np.int64)


def _ranks_to_floats(ranks: np.ndarray) -> np.ndarray:
    return np.sign(ranks) * np.abs(ranks).view(np.float64)


def pack_mask(flags: np.ndarray) -> int:
    """Convert booleans of shape (n_cells,) to a mask."""
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def unpack_mask(mask: int) -> np.ndarray:
    """Return the indices of a mask's cells, in order."""
    packed = np.frombuffer(mask.to_bytes((mask.bit_length() + 7) // 8, "little"), dtype=np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))


@dataclass(frozen=True, eq=False)
class VariableCells:
    """The cells of one variable.

    Attributes
    ----------
    variable : tuple of int
    is_ordered : bool
        Whether they are the intervals of a numeric feature, in order. The missing value then comes last.
    lower_bounds, upper_bounds : array of shape (n_cells, len(variable))
        The first and the last value of each. They differ only for an interval.
    """

    variable: VariableColumns
    is_ordered: bool
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.lower_bounds)

    @cached_property
    def representatives(self) -> np.ndarray:
        """A value of each cell. For an interval it is the bound nearer to zero, since the other may be huge."""
        return np.where(np.abs(self.lower_bounds) < np.abs(self.upper_bounds), self.lower_bounds, self.upper_bounds)

    def select_cells(self, cells: np.ndarray) -> VariableCells:
        return replace(self, lower_bounds=self.lower_bounds[cells], upper_bounds=self.upper_bounds[cells])

    def split_at_thresholds(
        self, domain: InputDomain, thresholds: Sequence[float] | np.ndarray
    ) -> tuple[VariableCells, np.ndarray]:
        """Split the intervals at `thresholds`. Return the new cells, and the index of each one's parent cell."""
        (position,) = self.variable
        is_missing = np.isnan(self.upper_bounds[:, 0])
        lower = self.lower_bounds[~is_missing, 0]
        upper = self.upper_bounds[~is_missing, 0]
        new_upper = np.unique([*upper, *domain.floor_to_storable(position, np.array(thresholds, dtype=np.float64))])
        new_upper = new_upper[new_upper <= upper[-1]]
        parents = np.searchsorted(upper, new_upper)
        is_inside = lower[parents] <= new_upper
        new_upper = new_upper[is_inside]
        parents = parents[is_inside]
        new_lower = np.maximum(lower[parents], [-np.inf, *domain.get_next_storable(position, new_upper[:-1])])
        missing_values = self.upper_bounds[is_missing, 0]
        lower_bounds = np.append(new_lower, missing_values)[:, None]
        upper_bounds = np.append(new_upper, missing_values)[:, None]
        cells = replace(self, lower_bounds=lower_bounds, upper_bounds=upper_bounds)
        return cells, np.append(parents, np.flatnonzero(is_missing))

    def locate_points(self, points: np.ndarray) -> np.ndarray:
        """Return the cell index of each point. Every point must lie in a cell."""
        values = points[:, self.variable]
        if self.is_ordered:
            return np.minimum(np.searchsorted(self.upper_bounds[:, 0], values[:, 0]), len(self) - 1)
        cells = {tuple(value): cell for cell, value in enumerate(self.upper_bounds.tolist())}
        return np.array([cells[tuple(value)] for value in values.tolist()], dtype=np.intp)


class CellGrid:
    """The cells that the trees distinguish, without those that the model rejects.

    Attributes
    ----------
    cells : list of VariableCells
        One for each of the domain's variables.
    columns : dict
        For each column that the trees test: the index of its variable, and its value in each cell of that.
    promoted_columns : dict
        The same for a row that has one of the `promoting_cells`.
    promoting_cells : dict
        By variable index, flags for the cells that promote an integer column to float64 and thereby move thresholds.
        It is empty unless the pipeline computes in a precision that depends on the frame's dtypes.
    has_mixed_precision : bool
        Whether some promotion moves only a part of those thresholds, so that neither set of columns describes it.
    endpoints : list of array of shape (2, n_cells, len(variable))
        The first and the last value of each cell. One that overflows in the pipeline is replaced by a typical value.
    features_rejecting_missing, features_rejecting_unseen : list of str
        The features in which the model raises an error for a missing value, and for an unseen value.
    closed_features : list of str
        The features whose unseen categories are excluded, since the model distinguishes them (as numbers, for one).
    """

    def __init__(self, model: ExplainedModel, domain: InputDomain, trees: TreeModel, deadline: Deadline) -> None:
        self._model = model
        self._domain = domain
        self._deadline = deadline
        self.features_rejecting_missing: list[str] = []
        self.features_rejecting_unseen: list[str] = []
        self.closed_features: list[str] = []

        self._trees = trees
        tested_columns = list(trees.ensemble.thresholds)
        self._lookup_values: dict[int, list[Any]] = defaultdict(list)
        for lineage in dict.fromkeys(trees.lineages):
            if lineage.lookup_values is not None:
                self._lookup_values[lineage.feature_index] += lineage.lookup_values
        lineages = [trees.lineages[column] for column in tested_columns]
        self._numeric_features = {lineage.feature_index for lineage in lineages if lineage.lookup_values is None}
        self._inconsistent_features = trees.inconsistent_features
        promotions = dict.fromkeys([(), domain.promotable_positions])
        self._thresholds = [_find_input_thresholds(trees, domain, deadline, promoted) for promoted in promotions]
        self.cells = self._remove_rejected_cells([self._build_cells(variable) for variable in domain.variables])
        self._variable_indices = {
            position: index for index, cells in enumerate(self.cells) for position in cells.variable
        }
        self._needs_promotion = [
            domain.needs_promotion(cells.variable[0], cells.upper_bounds[:, 0]) for cells in self.cells
        ]
        self.endpoints = [np.stack([cells.lower_bounds, cells.upper_bounds]) for cells in self.cells]
        self._replace_overflowing_endpoints()

        promotable = [p for p in domain.promotable_positions if self._needs_promotion[self._variable_indices[p]].any()]
        self.promoted_columns = self._compute_columns(promotable)
        self.columns = self._compute_columns(()) if promotable else self.promoted_columns
        self.promoting_cells: dict[int, np.ndarray] = {}
        self.has_mixed_precision = False
        if not self._have_same_routing(self.columns, self.promoted_columns):
            self._find_promoting_cells(promotable)

    def _evaluate_endpoints(self, promoted: Collection[int]) -> np.ndarray:
        """Return the trees' inputs at the endpoints, in shape (2, max_cell_count, n_columns).

        No column depends on two variables, so a row holds one cell of each. A cell that would promote a column outside
        `promoted` is replaced by a real value.
        """
        domain = self._domain
        points = np.tile(domain.points[0], (2, max(map(len, self.cells)), 1))
        for cells, endpoints, needs_promotion in zip(self.cells, self.endpoints, self._needs_promotion, strict=True):
            points[:, : len(cells), cells.variable] = endpoints
            position = cells.variable[0]
            if position in domain.promotable_positions and position not in promoted:
                points[:, np.flatnonzero(needs_promotion), position] = domain.points[0, position]
        values = self._trees.compute_tree_inputs(points.reshape(-1, points.shape[-1]), promoted)
        return values.reshape(*points.shape[:2], -1)

    def _replace_overflowing_endpoints(self) -> None:
        """Replace the endpoints that the trees would get as infinities, which the libraries reject."""
        overflows = np.isinf(self._evaluate_endpoints(()))
        for column in np.flatnonzero(overflows.any(axis=(0, 1))):
            position = self._trees.lineages[column].feature_index
            index = self._variable_indices[position]
            cells = self.cells[index]
            typical = np.clip(self._domain.get_observed_range(position)[0], cells.lower_bounds, cells.upper_bounds)
            is_overflow = overflows[:, : len(cells), column, np.newaxis]
            self.endpoints[index] = np.where(is_overflow, typical, self.endpoints[index])

    def _compute_columns(self, promoted: Collection[int]) -> CellColumns:
        """Return each tested column's value in each cell. No split may separate a cell's endpoints."""
        values = self._evaluate_endpoints(promoted)
        at_endpoints: tuple[CellColumns, CellColumns] = ({}, {})
        for column in self._trees.ensemble.thresholds:
            position = self._trees.lineages[column].feature_index
            index = self._variable_indices[position]
            column_values = values[:, : len(self.cells[index]), column].copy()
            needs_promotion = self._needs_promotion[index]
            if position in self._domain.promotable_positions and position not in promoted and needs_promotion.any():
                column_values[:, needs_promotion] = self.promoted_columns[column][1][needs_promotion]
            for columns, endpoint_values in zip(at_endpoints, column_values, strict=True):
                columns[column] = (index, endpoint_values)
        if not self._have_same_routing(*at_endpoints):
            raise ProofUnavailableError(
                "the pipeline's rounding moves a threshold into a range that was read as uniform"
            )
        return at_endpoints[0]

    def _have_same_routing(self, first: CellColumns, second: CellColumns) -> bool:
        """Return whether, in every cell, no threshold of the trees separates the two sets of values."""
        for column, thresholds in self._trees.ensemble.thresholds.items():
            values = np.stack([first[column][1], second[column][1]])
            bins = np.where(np.isnan(values), -1, np.searchsorted(thresholds, values))
            if (bins[0] != bins[1]).any():
                return False
        return True

    def _find_promoting_cells(self, promotable: Sequence[int]) -> None:
        neutral = []
        for position in promotable:
            if self._deadline.has_passed:
                raise ProofTimeoutError
            columns = self._compute_columns([position])
            if self._have_same_routing(columns, self.columns):
                neutral.append(position)
                continue
            index = self._variable_indices[position]
            self.promoting_cells[index] = self._needs_promotion[index]
            self.has_mixed_precision |= not self._have_same_routing(columns, self.promoted_columns)
        self.has_mixed_precision |= not self._have_same_routing(self._compute_columns(neutral), self.columns)

    @property
    def promoting_positions(self) -> list[int]:
        """The columns that have `promoting_cells`."""
        return [self.cells[index].variable[0] for index in self.promoting_cells]

    def _build_cells(self, variable: VariableColumns) -> VariableCells:
        domain = self._domain
        if variable in domain.groups:
            assignments = np.array(
                [list(assignment.values()) for assignment in domain.groups[variable].assignments], dtype=float
            )
            return VariableCells(variable, False, assignments, assignments)
        (position,) = variable
        if not domain.features[position].is_number:
            codes = np.array(self._collect_category_codes(position), dtype=np.float64)[:, np.newaxis]
            return VariableCells(variable, False, codes, codes)
        lowest, highest = domain.get_storage_bounds(position)
        unsplit = VariableCells(variable, True, np.array([[lowest], [np.nan]]), np.array([[highest], [np.nan]]))
        return unsplit.split_at_thresholds(domain, self._collect_thresholds(position))[0]

    def _collect_thresholds(self, position: int) -> np.ndarray:
        feature = self._domain.features[position]
        lookup_values = self._lookup_values.get(position, [])
        is_used = position in self._lookup_values or position in self._numeric_features
        if is_used and self._domain.is_categorical_dtype(position):
            raise ProofUnavailableError(
                f"the schema calls {feature.name!r} a number, but the model gets it as a category"
            )
        if lookup_values and (feature.is_time or not all(isinstance(value, Real) for value in lookup_values)):
            raise ProofUnavailableError(f"the model takes {feature.name!r}, which is {feature.kind}, as a category")
        numbers = np.array(lookup_values, dtype=np.float64)  # each gets a cell to itself
        thresholds = [by_position[position] for by_position in self._thresholds if position in by_position]
        return np.concatenate([*thresholds, numbers, np.nextafter(numbers, -np.inf)])

    def _collect_category_codes(self, position: int) -> list[float]:
        domain = self._domain
        feature = domain.features[position]
        codes = [
            *range(len(feature.categories)),
            *np.unique(domain.examples[:, position]),
            domain.get_missing_code(position),
        ]
        if feature.kind == "boolean":
            return list(dict.fromkeys(codes))
        lookup_values = self._lookup_values.get(position, [])
        codes += domain.encode_values(position, lookup_values)  # the model may know categories that the real rows lack
        if position in self._numeric_features or position in self._inconsistent_features:
            self.closed_features.append(feature.name)
        else:
            codes.append(domain.allocate_unseen_code(position, lookup_values))
        return list(dict.fromkeys(codes))

    def _remove_rejected_cells(self, all_cells: list[VariableCells]) -> list[VariableCells]:
        """Query the model on missing values and unseen categories, and remove the cells that it rejects."""
        domain = self._domain
        unverified_cells = []
        points = []
        for index, cells in enumerate(all_cells):
            position = cells.variable[0]
            is_unverified = np.ones(len(cells), dtype=bool)
            if cells.is_ordered and not self._lookup_values.get(position):
                is_unverified[:-1] = False
            is_unverified[cells.locate_points(domain.examples)] = False
            unverified_cells += [(index, cell) for cell in np.flatnonzero(is_unverified)]
            points.append(domain.build_points(cells.variable, cells.representatives[is_unverified]))

        retained_masks = [np.ones(len(cells), dtype=bool) for cells in all_cells]
        for (index, cell), is_accepted in zip(
            unverified_cells, self._are_points_accepted(np.concatenate(points)), strict=True
        ):
            if not is_accepted:
                retained_masks[index][cell] = False
                self._record_rejection(all_cells[index], int(cell))
        return [cells.select_cells(mask) for cells, mask in zip(all_cells, retained_masks, strict=True)]

    def _are_points_accepted(self, points: np.ndarray) -> list[bool]:
        """Return whether the model accepts each point. An error does not identify its row, so bisect."""
        if not len(points):
            return []
        if self._deadline.has_passed:
            raise ProofTimeoutError
        check_query_budget(self._model, len(points))
        try:
            query_points(self._model, self._domain, points)
        except OracleError:
            if len(points) == 1:
                return [False]
            half = len(points) // 2
            return self._are_points_accepted(points[:half]) + self._are_points_accepted(points[half:])
        return [True] * len(points)

    def _record_rejection(self, cells: VariableCells, cell: int) -> None:
        position = cells.variable[0]
        value = cells.upper_bounds[cell, 0]
        is_missing = np.isnan(value) or value == self._domain.get_missing_code(position)
        names = self.features_rejecting_missing if is_missing else self.features_rejecting_unseen
        name = self._domain.features[position].name
        if name not in names:
            names.append(name)


def check_query_budget(model: ExplainedModel, n_queries: int) -> None:
    if model.oracle.affordable(n_queries) < n_queries:
        raise ProofUnavailableError("max_queries leaves too few queries to test the trees against the model")
