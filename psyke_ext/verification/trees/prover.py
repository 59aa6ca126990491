"""The exact decision procedure for claims about a tree ensemble."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from psyke_ext.explainer.model import ExplainedModel, QueryResult
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.counterexamples import (
    ModelCounterexample,
    confirm_counterexample,
    find_refuting_cases,
    query_points,
)
from psyke_ext.verification.domain import InputDomain
from psyke_ext.verification.trees.cells import CellGrid, check_query_budget
from psyke_ext.verification.trees.ensembles import (
    EnsembleSplit,
    EnsembleTree,
    ProofTimeoutError,
    ProofUnavailableError,
    TreeEnsemble,
)
from psyke_ext.verification.trees.goals import RefutationGoal, ScoreDecoder, build_refutation_goals
from psyke_ext.verification.trees.milp_encoding import CellSpace, CounterexampleProgram, ReachableLeaf
from psyke_ext.verification.trees.tree_model import TreeModel, compute_model_fingerprint, decompose_predictor
from psyke_ext.verification.verdicts import ProofScope

_MAX_REAL_ROWS = 1000
_MIN_ENDPOINT_ROWS = 200
_MAX_PROBED_SPLITS = 1000
_BUDGET_FRACTION = 0.25  # of the remaining queries, for each kind of row beyond the required ones
_PROBABILITY_TOLERANCE = 1e-4

log = logging.getLogger(__name__)

_MAX_SPURIOUS_SOLUTIONS = 200  # for one goal
_MAX_SMALL_ENSEMBLE_NODES = 1000
_MIXED_PRECISION_MESSAGE = (
    "a missing value in an integer column changes the precision of only part of the pipeline; "
    "pass seen_only=True, or convert X to float64"
)
_MISSING_SOLVER_MESSAGE = (
    "proofs need highspy; install it with: pip install '.[proofs]' in psyke-ext's folder, or pip install highspy"
)


def _validate_ensemble(
    model: ExplainedModel,
    domain: InputDomain,
    ensemble: TreeEnsemble,
    grid: CellGrid,
    decoder: ScoreDecoder,
    deadline: Deadline,
) -> None:
    """Raise ProofUnavailableError unless the trees reproduce the model's outputs, in each precision of the grid.

    This guards against what the readers do not account for, such as a new version of a library. The model is compared
    on real rows, at both endpoints of every cell, and on both sides of splits in rows that reach them.
    """
    for is_promoted in (False, True) if grid.promoting_cells else (False,):
        _EnsembleValidator(model, domain, ensemble, grid, decoder, is_promoted).validate_outputs(deadline)


class _EnsembleValidator:
    """The comparison for the rows with a promoting cell, or for those without."""

    def __init__(
        self,
        model: ExplainedModel,
        domain: InputDomain,
        ensemble: TreeEnsemble,
        grid: CellGrid,
        decoder: ScoreDecoder,
        is_promoted: bool,
    ) -> None:
        self._model = model
        self._domain = domain
        self._ensemble = ensemble
        self._grid = grid
        self._decoder = decoder
        self._rng = np.random.default_rng(0)
        self._promoted = grid.promoting_positions if is_promoted else []
        self._columns = grid.promoted_columns if is_promoted else grid.columns
        self._allowed_cells = [np.arange(len(cells)) for cells in grid.cells]
        if not is_promoted:
            for index, is_promoting in grid.promoting_cells.items():
                self._allowed_cells[index] = np.flatnonzero(~is_promoting)

    def validate_outputs(self, deadline: Deadline) -> None:
        real_points = self._domain.points[:_MAX_REAL_ROWS]
        if not self._promoted:
            self._compare_outputs(
                self._compute_scores(real_points), QueryResult(self._model.real.outputs[:_MAX_REAL_ROWS])
            )
        endpoint_rows = self._build_endpoint_rows()
        self._query_and_compare(endpoint_rows, deadline)
        contexts = np.concatenate([real_points, endpoint_rows[:_MAX_REAL_ROWS]])
        self._query_and_compare(self._build_split_rows(contexts), deadline)

    def _query_and_compare(self, points: np.ndarray, deadline: Deadline) -> None:
        if deadline.has_passed:
            raise ProofTimeoutError
        if len(points):
            check_query_budget(self._model, len(points) * self._model.count_queries_per_row(soft=True))
            result = query_points(self._model, self._domain, points, soft=True, promoted=self._promoted)
            self._compare_outputs(self._compute_scores(points), result)

    def _limit_to_budget(self, row_count: int) -> int:
        cost = self._model.count_queries_per_row(soft=True) / _BUDGET_FRACTION
        return int(self._model.oracle.affordable(int(row_count * cost)) / cost)

    def _build_endpoint_rows(self) -> np.ndarray:
        """Return points in which every endpoint of every cell occurs, combined at random."""
        row_count = max(2 * max(map(len, self._allowed_cells)), self._limit_to_budget(_MIN_ENDPOINT_ROWS))
        points = np.empty((row_count, len(self._domain.features)))
        for cells, endpoints, allowed in zip(self._grid.cells, self._grid.endpoints, self._allowed_cells, strict=True):
            values = np.concatenate(endpoints[:, allowed])
            points[:, cells.variable] = values[self._rng.permutation(row_count) % len(values)]
        return points

    def _build_split_rows(self, contexts: np.ndarray) -> np.ndarray:
        """Return pairs of points on either side of a split, each pair made from one of `contexts` that reaches it."""
        row_by_split: dict[EnsembleSplit, int] = {}
        for tree, node, rows in self._route_points(contexts):
            if (split := tree.splits[node]) is not None:
                row_by_split.setdefault(split, rows[0])
        splits = list(row_by_split)
        points: list[np.ndarray] = []
        for split_index in self._rng.permutation(len(splits))[: self._limit_to_budget(2 * _MAX_PROBED_SPLITS) // 2]:
            split = splits[split_index]
            index, values = self._columns[split.column]
            allowed = self._allowed_cells[index]
            boundaries = np.flatnonzero(np.diff(split.goes_left(values[allowed])))
            if len(boundaries):
                boundary = self._rng.choice(boundaries)
                first_values, last_values = self._grid.endpoints[index][:, allowed[boundary : boundary + 2]]
                pair = np.tile(contexts[row_by_split[split]], (2, 1))
                pair[:, self._grid.cells[index].variable] = [last_values[0], first_values[1]]
                points.extend(pair)
        return np.array(points)

    def _route_points(self, points: np.ndarray) -> Iterator[tuple[EnsembleTree, int, np.ndarray]]:
        """Yield each node that some points reach, with their indices. They are routed by cell, as in a proof."""
        cells = [variable_cells.locate_points(points) for variable_cells in self._grid.cells]
        columns = {column: values[cells[index]] for column, (index, values) in self._columns.items()}
        for tree in self._ensemble.trees:
            stack = [(0, np.arange(len(points)))]
            while stack:
                node, rows = stack.pop()
                if not len(rows):
                    continue
                yield tree, node, rows
                if (split := tree.splits[node]) is not None:
                    goes_left = split.goes_left(columns[split.column][rows])
                    stack += [(tree.left[node], rows[goes_left]), (tree.right[node], rows[~goes_left])]

    def _compute_scores(self, points: np.ndarray) -> np.ndarray:
        """Return the trees' scores, in shape (n_points, n_scores)."""
        scores = np.tile(self._ensemble.base_scores, (len(points), 1))
        for tree, node, rows in self._route_points(points):
            if tree.splits[node] is None:
                scores[rows] += tree.values[node]
        return scores

    def _compare_outputs(self, scores: np.ndarray, result: QueryResult) -> None:
        if self._model.schema.classes is None:
            agrees = self._have_same_numbers(scores, result.outputs)
        else:
            agrees = self._have_same_classes(scores, result.outputs)
            agrees = agrees and self._have_same_probabilities(scores, result.soft_labels)
        if not agrees:
            raise ProofUnavailableError("the trees, as they were read, do not give the model's own answers")

    def _have_same_numbers(self, scores: np.ndarray, numbers: np.ndarray) -> bool:
        decoder = self._decoder
        shift = self._ensemble.max_rounding_error * np.sign(decoder.margin_weights.sum(axis=0))
        slack = decoder.compute_rounding_error(np.abs(numbers).max())
        lower = decoder.compute_outputs(scores - shift) - slack
        upper = decoder.compute_outputs(scores + shift) + slack
        return bool(((lower <= numbers) & (numbers <= upper)).all())

    def _have_same_classes(self, scores: np.ndarray, codes: np.ndarray) -> bool:
        for code in np.unique(codes):
            class_scores = scores[codes == code]
            is_explained = np.zeros(len(class_scores), dtype=bool)
            for system in self._decoder.build_class_systems(int(code)):
                holds = np.ones(len(class_scores), dtype=bool)
                for weights, bound in system:
                    holds &= class_scores @ weights >= bound - np.abs(weights).sum() * self._ensemble.max_rounding_error
                is_explained |= holds
            if not is_explained.all():
                return False
        return True

    def _have_same_probabilities(self, scores: np.ndarray, soft_labels: np.ndarray | None) -> bool:
        """Compare probabilities, since classes would hide a small error. With a cutoff, `soft_labels` differ."""
        link = self._ensemble.link
        is_one_vs_rest = link.kind == "sigmoid" and scores.shape[1] > 1
        if soft_labels is None or self._model.oracle.cutoff is not None or is_one_vs_rest:
            return True
        probabilities = link(scores if scores.shape[1] > 1 else np.hstack([-scores, scores]))
        return np.allclose(np.sort(probabilities), np.sort(soft_labels), rtol=0, atol=_PROBABILITY_TOLERANCE)


class TreeProver:
    """The exact search for counterexamples of one model. It reads the trees when they are first needed."""

    def __init__(self, model: ExplainedModel, domain: InputDomain) -> None:
        self._model = model
        self._domain = domain
        self._trees: TreeModel | None = None
        self._grid: CellGrid | None = None
        self.model_fingerprint: str | None = None

    def refresh_model(self) -> None:
        """Discard the trees that were read, unless the model's fingerprint shows that it is unchanged."""
        fingerprint = compute_model_fingerprint(self._model.oracle)
        if fingerprint is None or fingerprint != self.model_fingerprint:
            self._trees = self._grid = None
        self.model_fingerprint = fingerprint

    def find_unsupported_reason(self, claim: Claim) -> str | None:
        """Return why no proof is possible, if that is known before any search."""
        try:
            self._read_trees()
        except ProofUnavailableError as reason:
            return str(reason)
        if claim.equation is not None:
            return "proofs take a class or a range of numbers, and this rule gives an equation"
        return None

    @property
    def is_small_ensemble(self) -> bool:
        """Whether the trees are so small that solving is quicker than searching."""
        return self._read_trees().ensemble.n_nodes <= _MAX_SMALL_ENSEMBLE_NODES

    def _read_trees(self) -> TreeModel:
        components = decompose_predictor(self._model.oracle)
        if not self._model.is_consistent:
            raise ProofUnavailableError("the model's output for a row is random or depends on its batch")
        if self._trees is None and self.model_fingerprint is None:
            raise ProofUnavailableError("the model cannot be pickled, so it has no fingerprint to tie a proof to")
        if find_spec("highspy") is None:
            raise ProofUnavailableError(_MISSING_SOLVER_MESSAGE)
        if self._trees is None:
            with _wrap_reader_errors():
                trees = TreeModel(components, self._domain)
                self._decoder = ScoreDecoder(self._model, trees.ensemble)
            self._trees = trees
        return self._trees

    def _build_grid(self, deadline: Deadline) -> CellGrid:
        trees = self._read_trees()
        if self._grid is None:
            with _wrap_reader_errors():
                grid = CellGrid(self._model, self._domain, trees, deadline)
                _validate_ensemble(self._model, self._domain, trees.ensemble, grid, self._decoder, deadline)
            self._grid = grid
        return self._grid

    def find_counterexample(self, claim: Claim, seen_only: bool, deadline: Deadline) -> ModelCounterexample | None:
        """Return a confirmed counterexample, or None if none exists. Raise ProofUnavailableError if undecided."""
        grid = self._build_grid(deadline)
        if not self._has_rows(claim, grid, seen_only, deadline):
            raise ProofUnavailableError("the model takes no row that meets the conditions")
        if counterexample := self._search_space(CellSpace(claim, grid, seen_only, is_promoted=False), deadline):
            return counterexample
        if seen_only:
            return None
        space = CellSpace(claim, grid, seen_only, is_promoted=True)
        if space.box != space.unpromoted_box and (counterexample := self._search_space(space, deadline)):
            return counterexample
        if grid.has_mixed_precision:
            raise ProofUnavailableError(_MIXED_PRECISION_MESSAGE)
        return None

    def _search_space(self, space: CellSpace, deadline: Deadline) -> ModelCounterexample | None:
        claim = space.claim
        if not all(space.box):  # there are rows, but no pairs
            return None
        leaves = space.find_reachable_leaves(self._read_trees().ensemble, deadline)
        if not all(leaves):
            return None

        # Each goal first gets a fraction of the time, so that a hard one cannot starve an easy one.
        goals = build_refutation_goals(claim, self._decoder)
        postponed_goals = []
        last_error = None
        for index, goal in enumerate(goals):
            try:
                if counterexample := self._solve_goal(
                    goal, space, leaves, deadline.allot_fraction(1 / (len(goals) - index))
                ):
                    return counterexample
            except ProofTimeoutError:
                postponed_goals.append(goal)
            except ProofUnavailableError as reason:
                last_error = reason
        for goal in postponed_goals:
            if counterexample := self._solve_goal(goal, space, leaves, deadline):
                return counterexample
        if last_error is not None:
            raise last_error
        return None

    def _has_rows(self, claim: Claim, grid: CellGrid, seen_only: bool, deadline: Deadline) -> bool:
        """Return whether any row satisfies the premises, since a vacuous proof would mislead."""
        claim = replace(claim, statement=replace(claim.statement, kind="then", feature=None))  # about single rows
        if claim.compute_region_mask(self._domain.points).any():
            return True
        space = CellSpace(claim, grid, seen_only, is_promoted=True)
        if not all(space.box):
            return False
        is_box = not claim.excluded and all(premise.is_atomic for premise in claim.premises)
        return is_box or CounterexampleProgram(space).program.find_solution(deadline) is not None

    def _solve_goal(
        self, goal: RefutationGoal, space: CellSpace, leaves: list[list[ReachableLeaf]], deadline: Deadline
    ) -> ModelCounterexample | None:
        """Solve for `goal`. If the model does not confirm a solution, exclude all cases with the same leaves."""
        claim = space.claim
        ensemble = self._read_trees().ensemble
        if deadline.has_passed:
            raise ProofTimeoutError
        encoding = CounterexampleProgram(space)
        if space.is_promoted and all(space.unpromoted_box):
            encoding.exclude_box(space.unpromoted_box)
        if not encoding.add_goal(goal, ensemble, leaves, deadline):
            return None
        for _ in range(_MAX_SPURIOUS_SOLUTIONS):
            solution = encoding.program.find_solution(deadline)
            if solution is None:
                return None
            cells = encoding.decode_cells(solution)
            box = space.compute_leaf_box(cells, ensemble.trees)
            case = space.build_typical_case(cells, box)[None]
            check_query_budget(self._model, claim.n_rows)
            if not claim.is_applicable(case)[0]:  # it would say nothing about the rest of its box
                raise ProofUnavailableError("the solver gave rows that do not meet the conditions")
            if len(find_refuting_cases(self._model, claim, case)[0]):
                if counterexample := confirm_counterexample(self._model, claim, case):
                    return counterexample
                raise ProofUnavailableError(
                    "a counterexample was not confirmed when its rows were queried alone, within max_queries"
                )
            encoding.exclude_box(box)
        raise ProofUnavailableError(
            "very many rows come close to refuting it; a wider tolerance or range may settle it"
        )

    def get_scope(self, seen_only: bool) -> ProofScope:
        """Return the rows that a proof from the current grid covers."""
        assert self._grid is not None
        grid = self._grid
        features = (grid.features_rejecting_missing, grid.features_rejecting_unseen, grid.closed_features)
        excluded = () if seen_only else map(tuple, features)
        return ProofScope(len(self._read_trees().ensemble.trees), len(self._domain.features), seen_only, *excluded)


@contextmanager
def _wrap_reader_errors() -> Iterator[None]:
    """Convert a reader's errors, so that sampling can still run after a library has changed its internals."""
    try:
        yield
    except ProofUnavailableError:
        raise
    except Exception as error:
        log.info("the trees could not be read", exc_info=True)
        cause = str(error).partition("\n")[0]
        raise ProofUnavailableError(f"the trees could not be read ({type(error).__name__}: {cause})") from error
