"""The mixed-integer program whose solutions are the cases of a claim that reach a goal.

A *slot* is a variable of one case. The rows of a pair share all slots but that of the varied variable, for which the
second row has a separate slot, numbered last. A *box* gives each slot a mask of cells. For a pair, a *leaf* is one leaf
for each row. Routing both rows through a tree together omits the combinations that no pair can reach.

Each slot has binary variables that select one cell. Those of a numeric slot mean "at most this cell", so that a
threshold is a single variable, and branching on it halves the range. Each leaf has a variable in [0, 1]. Those of a
tree sum to 1, and those below a test sum to 0 if the selected cell fails it. So the cells determine each tree's leaf.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.premises import Condition, Premise, select_atomic_conditions
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.trees.cells import CellGrid, VariableCells, pack_mask, unpack_mask
from psyke_ext.verification.trees.ensembles import (
    MAX_NODES,
    EnsembleSplit,
    EnsembleTree,
    ProofTimeoutError,
    ProofUnavailableError,
    TreeEnsemble,
)
from psyke_ext.verification.trees.goals import RefutationGoal
from psyke_ext.verification.trees.solver import LinearTerms, MixedIntegerProgram

type CellBox = list[int]
type CellTest = tuple[int, int]  # a slot, and the mask of the cells that pass

# Every inequality is relaxed by this fraction of a leaf's value. It is ten times the solver's tolerance, so that the
# solver cannot miss a case on the boundary. Querying the model then rejects the cases that lie just outside.
_CONSTRAINT_SLACK = 1e-5
_MAX_LEAVES_TO_TIGHTEN = 256


class ReachableLeaf(NamedTuple):
    """The node that each row reaches, and the tests on its path that some case of the claim fails."""

    nodes: tuple[int, ...]
    tests: tuple[CellTest, ...]


class CellSpace:
    """The cases of one claim, in terms of cells.

    Attributes
    ----------
    slots : list of VariableCells
    box : list of int
        The cells that the claim's atomic conditions allow.
    increasing_slots : (int, int) or None
        Two slots of one ordered feature, of which the second must have the higher value.
    unpromoted_box : list of int
        The part of `box` without the grid's `promoting_cells`. Unless `is_promoted`, that is all of it.
    is_promoted : bool
        Whether the thresholds are those of a case that has a promoting cell.
    """

    def __init__(self, claim: Claim, grid: CellGrid, seen_only: bool, is_promoted: bool) -> None:
        self.claim = claim
        self.is_promoted = is_promoted
        self._columns = grid.promoted_columns if is_promoted else grid.columns
        self._domain = claim.domain
        self._grid = grid
        self._indices = {cells.variable: index for index, cells in enumerate(grid.cells)}
        self._left_masks: dict[EnsembleSplit, CellTest] = {}
        self.slots: list[VariableCells] = list(grid.cells)
        self._parents: dict[int, np.ndarray] = {}
        self._split_at_conditions()

        self.box = [(1 << len(cells)) - 1 for cells in self.slots]
        if seen_only:
            self.box = [pack_mask(~self._is_unseen(cells)) for cells in self.slots]
        self._varied = self._indices.get(claim.varied_columns)
        for condition in select_atomic_conditions(claim.premises):
            slot, mask = self.encode_condition(condition, row=0)
            self.box[slot] &= mask
        self.increasing_slots: tuple[int, int] | None = None
        if self._varied is not None:
            self._add_second_row(self._varied)
        self.unpromoted_box = list(self.box)
        for index, is_promoting in grid.promoting_cells.items():
            mask = pack_mask(~is_promoting[self._parents.get(index, slice(None))])
            for row in range(claim.n_rows):
                self.unpromoted_box[self._get_slot(index, row)] &= mask
        if not is_promoted:
            self.box = self.unpromoted_box

    def _split_at_conditions(self) -> None:
        thresholds_by_slot: dict[int, list[float]] = defaultdict(list)
        for condition in self.claim.conditions:
            thresholds_by_slot[self._indices[self._domain.get_variable(condition.feature)]] += condition.thresholds
        for index, thresholds in thresholds_by_slot.items():
            cells = self.slots[index]
            if cells.is_ordered:
                self.slots[index], self._parents[index] = cells.split_at_thresholds(self._domain, thresholds)

    def _is_unseen(self, cells: VariableCells) -> np.ndarray:
        return self._domain.is_unseen(cells.variable[0], cells.upper_bounds[:, 0])

    def _add_second_row(self, varied: int) -> None:
        cells = self.slots[varied]
        self.slots.append(cells)
        self.box.append(self.box[varied])
        increasing_column = self.claim.increasing_column
        if increasing_column is not None and (
            cells.is_ordered or self.claim.schema.features[increasing_column].ordered
        ):
            self.increasing_slots = (varied, len(self.slots) - 1)
        elif increasing_column is not None:  # a one-hot column increases from 0 to 1
            is_on = cells.upper_bounds[:, cells.variable.index(increasing_column)] > 0
            self.box[varied] &= pack_mask(~is_on)
            self.box[-1] &= pack_mask(is_on)

    def _get_slot(self, index: int, row: int) -> int:
        return len(self.slots) - 1 if row and index == self._varied else index

    def encode_condition(self, condition: Condition, row: int) -> CellTest:
        index = self._indices[self._domain.get_variable(condition.feature)]
        cells = self.slots[index]
        passes = self._domain.evaluate_premise(condition, self._domain.build_points(cells.variable, cells.upper_bounds))
        return self._get_slot(index, row), pack_mask(passes)

    def _encode_split(self, split: EnsembleSplit, row: int) -> CellTest:
        if split not in self._left_masks:
            index, values = self._columns[split.column]
            goes_left = split.goes_left(values)
            self._left_masks[split] = (index, pack_mask(goes_left[self._parents.get(index, slice(None))]))
        index, mask = self._left_masks[split]
        return self._get_slot(index, row), mask

    def find_reachable_leaves(self, ensemble: TreeEnsemble, deadline: Deadline) -> list[list[ReachableLeaf]]:
        """Return, for each tree, the leaves that some case in the box reaches."""
        all_leaves: list[list[ReachableLeaf]] = []
        n_leaves = 0
        for tree in ensemble.trees:
            all_leaves.append([])
            for leaf in self._iter_tree_leaves(tree, self.box):
                all_leaves[-1].append(leaf)
                n_leaves += 1
                if n_leaves > MAX_NODES:
                    raise ProofUnavailableError(
                        f"the statement reaches over {MAX_NODES:,} leaves; narrow its conditions"
                    )
                if deadline.has_passed:
                    raise ProofTimeoutError
        return all_leaves

    def _iter_tree_leaves(self, tree: EnsembleTree, box: CellBox) -> Iterator[ReachableLeaf]:
        # Each entry holds the leaves of the rows so far, the node of the next row, and the path to it.
        stack: list[tuple[tuple[int, ...], int, dict[int, int], tuple[CellTest, ...]]] = [((), 0, {}, ())]
        while stack:
            nodes, node, narrowed, tests = stack.pop()
            split = tree.splits[node]
            if split is None:
                if len(nodes) + 1 < self.claim.n_rows:
                    stack.append(((node,), 0, narrowed, tests))
                elif self._can_increase(box, narrowed):
                    yield ReachableLeaf((*nodes, node), tests)
                continue
            slot, left = self._encode_split(split, row=len(nodes))
            current_mask = narrowed.get(slot, box[slot])
            right = left ^ ((1 << len(self.slots[slot])) - 1)
            for child, mask in ((tree.left[node], left), (tree.right[node], right)):
                if current_mask & mask == current_mask:
                    stack.append((nodes, child, narrowed, tests))
                elif current_mask & mask:
                    stack.append((nodes, child, narrowed | {slot: current_mask & mask}, (*tests, (slot, mask))))

    def _can_increase(self, box: CellBox, narrowed: dict[int, int]) -> bool:
        """Return whether the first row's lowest cell lies below the second row's highest."""
        if self.increasing_slots is None:
            return True
        first, second = (narrowed.get(slot, box[slot]) for slot in self.increasing_slots)
        return (first & -first).bit_length() < second.bit_length()

    def compute_leaf_box(self, cells: Sequence[int], trees: Sequence[EnsembleTree]) -> CellBox:
        """Return the box of the cases that reach the same leaves as `cells`, and so get the same predictions."""
        box = list(self.box)
        for tree in trees:
            for row in range(self.claim.n_rows):
                node = 0
                while (split := tree.splits[node]) is not None:
                    slot, left = self._encode_split(split, row)
                    goes_left = left >> cells[slot] & 1
                    box[slot] &= left if goes_left else ~left
                    node = tree.left[node] if goes_left else tree.right[node]
        return box

    def build_typical_case(self, cells: Sequence[int], box: CellBox) -> np.ndarray:
        """Build a case in `box`, with typical values, that satisfies the same conditions as `cells`."""
        box = list(box)
        for slot, cell in enumerate(cells):
            if not self.unpromoted_box[slot] >> cell & 1:  # the thresholds depend on it
                box[slot] = 1 << cell
        for condition in self.claim.conditions:
            for row in range(self.claim.n_rows):
                slot, mask = self.encode_condition(condition, row)
                box[slot] &= mask if mask >> cells[slot] & 1 else ~mask
        if self.increasing_slots is not None:
            first, second = self.increasing_slots
            up_to_first = (2 << cells[first]) - 1
            box[first] &= up_to_first
            box[second] &= ~up_to_first
        case = np.empty((self.claim.n_rows, len(self._domain.features)))
        for slot, slot_cells in enumerate(self.slots):
            rows = slice(1, 2) if slot == len(self._grid.cells) else slice(None)
            case[rows, slot_cells.variable] = self._select_typical_value(slot_cells, unpack_mask(box[slot]))
        return case

    def _select_typical_value(self, cells: VariableCells, allowed: np.ndarray) -> np.ndarray | float:
        domain = self._domain
        if not cells.is_ordered:
            counts = np.bincount(cells.locate_points(domain.examples), minlength=len(cells))
            return cells.upper_bounds[allowed[counts[allowed].argmax()]]
        (position,) = cells.variable
        intervals = allowed[~np.isnan(cells.upper_bounds[allowed, 0])]
        if not len(intervals):
            return np.nan
        observed = domain.examples[:, position]
        median = float(np.nanmedian(observed)) if not np.isnan(observed).all() else 0.0
        lower, upper = cells.lower_bounds[intervals, 0], cells.upper_bounds[intervals, 0]
        nearest = np.maximum(lower - median, median - upper).argmin()
        return domain.select_round_number(position, lower[nearest], upper[nearest], median)


class CounterexampleProgram:
    """The program whose solutions are the cases in a claim's region, until `add_goal` restricts them."""

    def __init__(self, space: CellSpace) -> None:
        self._space = space
        self.program = MixedIntegerProgram()
        self._allowed_cells = [unpack_mask(mask) for mask in space.box]
        self._slot_variables = [self._add_slot(slot) for slot in range(len(space.slots))]
        self._terms_cache: dict[CellTest, LinearTerms] = {}
        if space.increasing_slots is not None:
            self._require_increase(*space.increasing_slots)
        for row in range(space.claim.n_rows):
            self._require_region(row)

    def _add_slot(self, slot: int) -> range:
        """Add a binary variable for each allowed cell of `slot`."""
        program = self.program
        variables = program.add_variables(len(self._allowed_cells[slot]), is_integer=True)
        if not self._space.slots[slot].is_ordered:
            program.add_constraint([(variable, 1) for variable in variables], 1, 1)
            return variables
        for variable in variables[:-1]:
            program.add_constraint([(variable, 1), (variable + 1, -1)], upper_bound=0)
        program.add_constraint([(variables[-1], 1)], lower_bound=1)
        return variables

    def _encode_test(self, test: CellTest) -> LinearTerms:
        """Return a sum that is 1 if the selected cell passes `test`, and otherwise 0."""
        if test not in self._terms_cache:
            slot, mask = test
            allowed = self._allowed_cells[slot]
            passes = np.zeros(len(self._space.slots[slot]), dtype=np.int8)
            passes[unpack_mask(mask)] = 1
            weights = passes[allowed]
            if self._space.slots[slot].is_ordered:  # a run of cells is "at most its last" less "at most the one before"
                weights = -np.diff(weights, append=0)
            first = self._slot_variables[slot].start
            self._terms_cache[test] = [
                (first + index, int(weights[index])) for index in np.flatnonzero(weights).tolist()
            ]
        return self._terms_cache[test]

    def _require_increase(self, first: int, second: int) -> None:
        """Require that if slot `second` is at most some cell, slot `first` is at most the previous one."""
        lower, higher = self._slot_variables[first], self._slot_variables[second]
        if not self._space.slots[first].is_ordered:  # ordered categories, of which exactly one variable is 1
            for index in range(len(higher)):
                second_at_most = [(variable, 1) for variable in higher[: index + 1]]
                first_below = [(variable, -1) for variable in lower[:index]]
                self.program.add_constraint([*second_at_most, *first_below], upper_bound=0)
            return
        self.program.add_constraint([(higher[0], 1)], upper_bound=0)
        for lower_variable, higher_variable in zip(lower, higher[1:], strict=False):
            self.program.add_constraint([(higher_variable, 1), (lower_variable, -1)], upper_bound=0)

    def _require_region(self, row: int) -> None:
        claim = self._space.claim
        for premise in claim.premises:
            if isinstance(premise, AtLeast):  # the others are in the box
                self.program.add_constraint(self._encode_satisfied_count(premise, row), lower_bound=premise.count)
        for body in claim.excluded:
            satisfied_terms = [term for premise in body for term in self._encode_premise(premise, row)]
            self.program.add_constraint(satisfied_terms, upper_bound=len(body) - 1)

    def _encode_satisfied_count(self, premise: Premise, row: int) -> LinearTerms:
        return [
            term for member in premise.members for term in self._encode_test(self._space.encode_condition(member, row))
        ]

    def _encode_premise(self, premise: Premise, row: int) -> LinearTerms:
        """Return a sum that is 1 if `premise` holds, and otherwise can be 0."""
        n_passed = self._encode_satisfied_count(premise, row)
        if not isinstance(premise, AtLeast):
            return n_passed
        (holds,) = self.program.add_variables(1, is_integer=True)
        slack = len(premise.members) - premise.count
        self.program.add_constraint([*n_passed, (holds, -slack - 1)], upper_bound=premise.count - 1)
        return [(holds, 1)]

    def exclude_box(self, box: CellBox) -> None:
        tests = [(slot, mask) for slot, mask in enumerate(box) if mask != self._space.box[slot]]
        terms = [term for test in tests for term in self._encode_test(test)]
        self.program.add_constraint(terms, upper_bound=len(tests) - 1)

    def add_goal(
        self,
        goal: RefutationGoal,
        ensemble: TreeEnsemble,
        leaves: Sequence[Sequence[ReachableLeaf]],
        deadline: Deadline,
    ) -> bool:
        """Add the constraints of `goal`. Return False if the leaf values already show that it is infeasible."""
        n_rows = self._space.claim.n_rows
        # For each tree, the values in shape (n_leaves, n_rows, n_scores).
        values = [
            tree.values[[leaf.nodes for leaf in per_tree]]
            for tree, per_tree in zip(ensemble.trees, leaves, strict=True)
        ]
        decreasing_masks = [_find_decreasing_leaves(goal, per_tree) for per_tree in values]
        if goal.decrease_weights is not None and not any(per_tree.any() for per_tree in decreasing_masks):
            return False

        weights = np.array([inequality.weights for inequality in goal.inequalities])
        weights = weights.reshape(len(weights), n_rows * ensemble.n_scores)
        bounds = np.array([inequality.bound for inequality in goal.inequalities])
        bounds = bounds - weights @ np.tile(ensemble.base_scores, n_rows)
        bounds -= np.abs(weights).sum(axis=1) * ensemble.max_rounding_error
        # Each tree's minimum gain is moved into the bounds, so that a large offset cannot mask small differences.
        sums, coefficients = _factorize_weights(weights)
        gains = [per_tree.reshape(len(per_tree), -1) @ sums.T for per_tree in values]
        bounds -= coefficients @ sum(per_tree.min(axis=0) for per_tree in gains)
        gains = [per_tree - per_tree.min(axis=0) for per_tree in gains]
        unit = max(per_tree.max(initial=0) for per_tree in gains) or 1.0
        bounds = bounds / unit - _CONSTRAINT_SLACK
        if (sum((per_tree @ coefficients.T).max(axis=0) for per_tree in gains) / unit < bounds).any():
            return False

        totals: list[LinearTerms] = [[] for _ in sums]
        decrease_terms: LinearTerms = []
        for tree_leaves, tree_gains, is_decreasing in zip(leaves, gains, decreasing_masks, strict=True):
            if deadline.has_passed:
                raise ProofTimeoutError
            if tree_gains.any() or is_decreasing.any():
                variables = np.array(self._add_tree(tree_leaves))
                decrease_terms += [(variable, 1) for variable in variables[is_decreasing].tolist()]
                for total, gain in zip(totals, tree_gains.T / unit, strict=True):
                    total += zip(variables[gain > 0].tolist(), gain[gain > 0].tolist(), strict=True)
        if goal.decrease_weights is not None:
            self.program.add_constraint(decrease_terms, lower_bound=1)
        self._require_inequalities(totals, coefficients, bounds)
        return True

    def _add_tree(self, leaves: Sequence[ReachableLeaf]) -> range:
        variables = self.program.add_variables(len(leaves))
        self.program.add_constraint([(variable, 1) for variable in variables], 1, 1)
        for test, leaf_indices in self._group_leaves_by_test(leaves).items():
            passes = [(variable, -weight) for variable, weight in self._encode_test(test)]
            self.program.add_constraint([*((variables[leaf], 1) for leaf in leaf_indices), *passes], upper_bound=0)
        return variables

    def _group_leaves_by_test(self, leaves: Sequence[ReachableLeaf]) -> dict[CellTest, list[int]]:
        """Return, for each test, the leaves that a case can reach only if it passes that test.

        A leaf below `age <= 30` also implies `age <= 60` from another branch. Adding that changes no solution, but
        tightens the relaxation. In a large tree it would make the program too dense.
        """
        leaves_by_test: dict[CellTest, list[int]] = defaultdict(list)
        for index, leaf in enumerate(leaves):
            for test in leaf.tests:
                leaves_by_test[test].append(index)
        if len(leaves) > _MAX_LEAVES_TO_TIGHTEN:
            return leaves_by_test
        masks: dict[int, dict[int, int]] = defaultdict(dict)  # by slot, and then by leaf
        for (slot, mask), indices in leaves_by_test.items():
            for index in indices:
                masks[slot][index] = masks[slot].get(index, self._space.box[slot]) & mask
        return {
            (slot, mask): [index for index, leaf_mask in masks[slot].items() if leaf_mask & mask == leaf_mask]
            for slot, mask in leaves_by_test
        }

    def _require_inequalities(self, totals: list[LinearTerms], coefficients: np.ndarray, bounds: np.ndarray) -> None:
        """Require each inequality with a common margin. Maximizing it leads the solver away from the boundary."""
        program = self.program
        sums = program.add_variables(len(totals), upper_bound=math.inf)
        for variable, total in zip(sums, totals, strict=True):
            program.add_constraint([*total, (variable, -1)], 0, 0)
        (margin,) = program.add_variables(1, upper_bound=math.inf if len(bounds) else 0)
        program.objective_variable = margin
        for row_coefficients, bound in zip(coefficients.tolist(), bounds.tolist(), strict=True):
            program.add_constraint([*zip(sums, row_coefficients, strict=True), (margin, -1)], lower_bound=bound)

    def decode_cells(self, solution: np.ndarray) -> list[int]:
        """Return the cell of each slot: the first whose variable is 1."""
        pairs: Iterable[tuple[np.ndarray, range]] = zip(self._allowed_cells, self._slot_variables, strict=True)
        return [int(allowed[(solution[variables] > 0.5).argmax()]) for allowed, variables in pairs]


def _find_decreasing_leaves(goal: RefutationGoal, values: np.ndarray) -> np.ndarray:
    """Return, for each leaf of a tree, whether one of the goal's weighted sums decreases there."""
    if goal.decrease_weights is None:
        return np.zeros(len(values), dtype=bool)
    return ((values[:, 0] - values[:, 1]) @ goal.decrease_weights.T > 0).any(axis=1)


def _factorize_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a few weighted sums of scores, and coefficients such that `coefficients @ sums == weights`.

    Each sum takes a term for every leaf, so the many tangents of a curve are better written in the scores themselves.
    """
    is_used = weights.any(axis=0)
    if len(weights) <= is_used.sum():
        return weights, np.eye(len(weights))
    return np.eye(weights.shape[1])[is_used], weights[:, is_used]
