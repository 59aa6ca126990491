"""Counterfactuals that the model has confirmed.

The search explores for candidates (see `counterfactual_candidates`), refines them, and restarts to find diverse ones.
It is a heuristic: a cheaper change may exist, and a change may exist where none is found.

Each refinement round tries *variants* of a few candidates, with one change reverted, reduced or enlarged. A variant is
*robust* if the model also gives the desired outcome at its *probes*, which extend its numeric changes by the margin.
Refinement queries predictions, not soft labels. The best variant is then *verified* by repeated single-row queries.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd

from psyke_ext.errors import warn_caller
from psyke_ext.explainer.batch_search import ModelQuery, QueryBudgetError, QueryRows, SearchCoroutine
from psyke_ext.explainer.constraints import ChangeConstraints, select_default_goal
from psyke_ext.explainer.counterfactual_candidates import CandidateExplorer, EvaluatedPoints, MoveGenerator
from psyke_ext.explainer.feature_space import (
    FeatureSpace,
    ValueRounder,
    drop_duplicate_points,
    find_first_occurrences,
    is_different,
)
from psyke_ext.explainer.model import QueryResult
from psyke_ext.reasoning.rows import format_changes, format_outcome, to_native_value
from psyke_ext.reasoning.statements import DesiredOutcome
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.display import TableResult, TextResult, format_html
from psyke_ext.rules.encoding import Table, take_rows

_SEED_COUNT = 3  # candidates that are refined together
_MAX_ROUNDS = 12
_MIN_RELATIVE_IMPROVEMENT = 0.15  # the fraction of the cost that a round must save for another to follow
_MIN_CHANGES_TO_MERGE = 3
_MAX_SPARSE_CHANGES = 4  # above this, random subsets are reverted too, and numbers are only probed jointly
_MAX_SCALED_FEATURES = 12  # that are scaled individually
_SCALE_FACTORS = np.array([0.15, 0.3, 0.42, 0.54, 0.66, 0.78, 0.89, 1.15, 1.4, 2])
_JOINT_SCALE_FACTORS = np.array([0.4, 0.6, 0.8, 0.9, 1.15, 1.5])
_RANDOM_SUBSET_COUNT = 24
_MAX_FALLBACK_CANDIDATES = 12

_SEARCHES_PER_RESULT = 3
_FIRST_SCAN_BUDGET_FRACTION = 0.3  # of the remaining queries

NOT_FOUND_MESSAGE = "No change was found that the model confirms. The search is not exhaustive, so one may yet exist."
_BUDGET_EXHAUSTED_MESSAGE = "The budget of queries ran out before a change was found."
_RECORD_COLUMNS = ("advice", "output", "cost", "is_robust", "distance", "remoteness")
_REMOTENESS_THRESHOLD = 0.95  # above this, the text warns that the row may be unrealistic


class ConfirmedPoint(NamedTuple):
    """A point, and the model's output for it, which satisfies the goal."""

    point: np.ndarray
    output: float
    penalized_cost: float
    is_robust: bool

    @property
    def sort_key(self) -> tuple[bool, float]:
        """The ranking key; lower is better."""
        return not self.is_robust, self.penalized_cost


class CandidateRefiner:
    """Local improvement of one row's candidates. `best` is the best confirmed point so far, or None."""

    def __init__(self, moves: MoveGenerator, goal: DesiredOutcome, margin: float, rng: np.random.Generator) -> None:
        self._moves = moves
        self._goal = goal
        self._margin = margin
        self._rng = rng
        self.best: ConfirmedPoint | None = None

    def refine_candidates(self, evaluated: EvaluatedPoints) -> SearchCoroutine[None]:
        """Refine the cheapest candidates and then, while no result is robust, those with higher scores."""
        candidates = np.flatnonzero(evaluated.is_valid)
        by_cost = candidates[np.argsort(evaluated.penalized_costs[candidates], kind="stable")]
        by_score = candidates[np.argsort(-evaluated.scores[candidates], kind="stable")]
        cheapest = self._select_diverse_points(evaluated.points[by_cost])
        attempts = [
            cheapest[:_SEED_COUNT],
            evaluated.points[by_score[:_SEED_COUNT]],
            cheapest[_SEED_COUNT : 3 * _SEED_COUNT],
        ]
        for seeds in attempts:
            if len(seeds) and not (self.best and self.best.is_robust):
                yield from self._improve_seeds(seeds)

    def verify_best(self, evaluated: EvaluatedPoints) -> SearchCoroutine[ConfirmedPoint | None]:
        """Return `best` if its outcome holds on every repeated query, or else a costlier candidate whose does.

        A noisy model's cheapest candidates are often due to noise, so the fallback spans the whole range of costs.
        """
        if self.best is None:
            return None
        if verified := (yield from self._verify_candidate(self.best)):
            return verified
        order = np.argsort(evaluated.penalized_costs[evaluated.is_valid], kind="stable")
        candidates = evaluated.points[evaluated.is_valid][order]
        indices = np.unique(np.linspace(0, len(candidates) - 1, _MAX_FALLBACK_CANDIDATES).astype(np.intp))
        self.best = None  # `confirm_points` skips points that cost more than `best`
        for candidate in (yield from self.confirm_points(candidates[indices])):
            if verified := (yield from self._verify_candidate(candidate)):
                return verified
        return None

    def _verify_candidate(self, candidate: ConfirmedPoint) -> SearchCoroutine[ConfirmedPoint | None]:
        result = yield ModelQuery(candidate.point[np.newaxis], "repeated")
        (repeats,) = result.outputs
        return candidate._replace(output=repeats[0]) if self._goal.match_outputs(repeats).all() else None

    def _select_diverse_points(self, points: np.ndarray) -> np.ndarray:
        """Return the first point for each set of changed attributes, except supersets of an earlier set."""
        changed = self._moves.get_change_mask(points)
        selected: list[int] = []
        for position in find_first_occurrences(changed)[0].tolist():
            if not any((changed[earlier] <= changed[position]).all() for earlier in selected):
                selected.append(position)
            if len(selected) == 3 * _SEED_COUNT:
                break
        return points[selected]

    def _improve_seeds(self, seeds: np.ndarray) -> SearchCoroutine[None]:
        cost = self._moves.compute_penalized_costs(seeds).min()
        n_changes = self._moves.get_change_mask(seeds).sum(axis=1).min()
        for n_rounds in range(_MAX_ROUNDS):
            variants = np.concatenate([self._generate_variants(seed) for seed in seeds])
            confirmed = yield from self.confirm_points(drop_duplicate_points(variants))
            if not confirmed:
                return
            best = confirmed[0]
            n_best_changes = self._moves.get_change_mask(best.point[np.newaxis]).sum()
            has_improved = n_best_changes > 1 and best.penalized_cost < (1 - _MIN_RELATIVE_IMPROVEMENT) * cost
            has_more_to_merge = n_best_changes >= _MIN_CHANGES_TO_MERGE and (
                n_rounds == 0 or best.penalized_cost < cost
            )
            if not (n_best_changes < n_changes or has_improved or has_more_to_merge):
                return
            cost = best.penalized_cost
            n_changes = n_best_changes
            points = np.array([candidate.point for candidate in confirmed if candidate.is_robust == best.is_robust])
            seeds = self._select_diverse_points(points)[: _SEED_COUNT - 1]
            if has_more_to_merge:
                seeds = np.vstack([seeds[0], self._merge_smallest_changes(points)])

    def _merge_smallest_changes(self, points: np.ndarray) -> np.ndarray:
        """Combine the smallest change of each number among the points that change the first point's attributes.

        Each change was reduced alone. If the model has one threshold for each feature, all reductions hold together.
        """
        changed = self._moves.get_change_mask(points)
        matching = points[(changed == changed[0]).all(axis=1)]
        lengths = np.nan_to_num(np.abs(matching - self._moves.origin)) * self._moves.feature_space.is_number
        return np.take_along_axis(matching, lengths.argmin(axis=0, keepdims=True), axis=0)[0]

    def _generate_variants(self, seed: np.ndarray) -> np.ndarray:
        """Return `seed`, then `seed` with each change reverted, and with its numbers scaled jointly and singly."""
        moves = self._moves
        (is_changed,) = moves.get_change_mask(seed[np.newaxis])
        single_masks = np.eye(len(is_changed), dtype=bool)[is_changed]
        variants = [seed[np.newaxis], moves.mix_points(moves.origin, seed, single_masks)]
        if is_changed.sum() > _MAX_SPARSE_CHANGES:
            probabilities = self._rng.random((_RANDOM_SUBSET_COUNT, 1))
            is_reverted = self._rng.random((_RANDOM_SUBSET_COUNT, len(is_changed))) < probabilities
            variants.append(moves.mix_points(moves.origin, seed, is_reverted))
        numbers = np.flatnonzero(is_different(seed, moves.origin) & moves.feature_space.is_number)
        factors = [np.outer(_JOINT_SCALE_FACTORS, np.ones(len(seed)))]
        for column in numbers if len(numbers) <= _MAX_SCALED_FEATURES else []:
            column_factors = np.ones((len(_SCALE_FACTORS), len(seed)))
            column_factors[:, column] = _SCALE_FACTORS
            factors.append(column_factors)
        all_factors = np.concatenate(factors)
        variants.append(moves.scale_changes(np.tile(seed, (len(all_factors), 1)), all_factors))
        return np.concatenate(variants)

    def confirm_points(self, points: np.ndarray) -> SearchCoroutine[list[ConfirmedPoint]]:
        """Return the points to which the model gives the desired outcome, the best first."""
        if self.best and self.best.is_robust:
            points = points[self._moves.compute_penalized_costs(points) <= self.best.penalized_cost]
        if not len(points):
            return []
        probes, point_indices = self._generate_probes(points)
        queried = np.vstack([points, probes])
        unique_indices, inverse = find_first_occurrences(queried)
        result = yield ModelQuery(queried[unique_indices])
        outputs = result.outputs[inverse]
        is_valid = self._goal.match_outputs(outputs)
        is_robust = np.bincount(point_indices, ~is_valid[len(points) :], minlength=len(points)) == 0
        costs = self._moves.compute_penalized_costs(points)
        valid_indices = np.flatnonzero(is_valid[: len(points)])
        confirmed = [
            ConfirmedPoint(points[index], outputs[index], costs[index], bool(is_robust[index]))
            for index in valid_indices
        ]
        confirmed.sort(key=lambda candidate: candidate.sort_key)
        if confirmed and (self.best is None or confirmed[0].sort_key < self.best.sort_key):
            self.best = confirmed[0]
        return confirmed

    def _generate_probes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probes of `points`, and the index of each probe's point.

        All numeric changes are extended jointly by half the margin and by the full margin, and then each alone.
        """
        is_moved = is_different(points, self._moves.origin) & self._moves.feature_space.is_number
        n_moved = is_moved.sum(axis=1, keepdims=True)
        rows, columns = np.nonzero(is_moved & (n_moved > 1) & (n_moved <= _MAX_SPARSE_CHANGES))
        single_fractions = np.zeros((len(rows), points.shape[1]))
        single_fractions[np.arange(len(rows)), columns] = 1
        point_indices = np.concatenate([np.arange(len(points)), np.arange(len(points)), rows])
        fractions = np.vstack([np.full(points.shape, 0.5), np.ones(points.shape), single_fractions])
        return self._moves.extend_changes(points[point_indices], self._margin * fractions), point_indices


@dataclass
class CounterfactualSearchResult:
    """The result of one row's search. `changes` has the best first."""

    goal: DesiredOutcome | None
    changes: list[ConfirmedPoint] = field(default_factory=list)
    is_budget_exhausted: bool = False


@dataclass(frozen=True)
class CounterfactualSearch:
    """The search configuration that all rows share."""

    feature_space: FeatureSpace
    rounder: ValueRounder
    constraints: ChangeConstraints
    margin: float
    max_results: int

    def search_row(
        self, origin: np.ndarray, goal: DesiredOutcome | None, rng: np.random.Generator
    ) -> SearchCoroutine[CounterfactualSearchResult]:
        """Return up to `max_results` changes, none of whose attributes are a superset of a better one's."""
        result = CounterfactualSearchResult(goal)
        try:
            yield from self._collect_changes(result, origin, rng)
        except QueryBudgetError:
            result.is_budget_exhausted = True
        result.changes = self._select_diverse_changes(result.changes, origin)
        return result

    def _collect_changes(
        self, result: CounterfactualSearchResult, origin: np.ndarray, rng: np.random.Generator
    ) -> SearchCoroutine[None]:
        moves = MoveGenerator(self.feature_space, self.rounder, self.constraints, origin)
        single_moves = self._limit_to_budget(moves.generate_single_moves(), rng)
        scan = yield ModelQuery(np.vstack([origin, single_moves]), "soft")
        goal = result.goal = result.goal or select_default_goal(self.feature_space, origin, scan.slice_rows(0, 1))
        changed_by_single = moves.get_change_mask(single_moves)

        # To differ from a result, a change must keep one of its attributes fixed. Each option is a new search.
        pending: deque[frozenset[int]] = deque([frozenset()])
        seen = set(pending)
        for _ in range(_SEARCHES_PER_RESULT * self.max_results):
            if not pending or len(self._select_diverse_changes(result.changes, origin)) >= self.max_results:
                return
            fixed_attributes = pending.popleft()
            if fixed_attributes:
                moves = MoveGenerator(self.feature_space, self.rounder, self.constraints, origin, fixed_attributes)
            is_free = ~changed_by_single[:, list(fixed_attributes)].any(axis=1)
            free_scan = _select_predictions(scan, np.append(True, is_free))
            explorer = CandidateExplorer(moves, goal, single_moves[is_free], free_scan, rng)
            refiner = CandidateRefiner(moves, goal, self.margin, rng)
            try:
                yield from _explore_and_refine(explorer, refiner)
            except QueryBudgetError:  # the reserved queries can still verify the best change so far
                result.is_budget_exhausted = True
            change = yield from refiner.verify_best(explorer.evaluated)
            result.changes += [change] if change else []
            if result.is_budget_exhausted:
                return
            if change:
                changed = self._get_changed_attributes(change, origin)
                subproblems = [fixed_attributes | {attribute} for attribute in changed]
                pending += [subproblem for subproblem in subproblems if subproblem not in seen]
                seen.update(subproblems)

    def _limit_to_budget(self, single_moves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_remaining = self.feature_space.model.remaining_queries
        if n_remaining is None or len(single_moves) <= _FIRST_SCAN_BUDGET_FRACTION * n_remaining:
            return single_moves
        return rng.permutation(single_moves)[: int(_FIRST_SCAN_BUDGET_FRACTION * n_remaining)]

    def _get_changed_attributes(self, change: ConfirmedPoint, origin: np.ndarray) -> set[int]:
        (is_changed,) = self.feature_space.get_change_mask(change.point[np.newaxis], origin)
        return set(np.flatnonzero(is_changed).tolist())

    def _select_diverse_changes(self, changes: list[ConfirmedPoint], origin: np.ndarray) -> list[ConfirmedPoint]:
        selected: list[ConfirmedPoint] = []
        for change in sorted(changes, key=lambda change: change.sort_key):
            changed = self._get_changed_attributes(change, origin)
            if not any(self._get_changed_attributes(better, origin) <= changed for better in selected):
                selected.append(change)
        return selected[: self.max_results]


def _explore_and_refine(explorer: CandidateExplorer, refiner: CandidateRefiner) -> SearchCoroutine[None]:
    if explorer.evaluated.is_valid[0]:  # the row itself
        yield from refiner.confirm_points(explorer.evaluated.points[:1])
    if refiner.best:
        return
    try:
        yield from explorer.find_candidates()
        yield from refiner.refine_candidates(explorer.evaluated)
    except QueryBudgetError:
        evaluated = explorer.evaluated
        if (
            evaluated.is_valid.any() and not refiner.best
        ):  # the last few queries may still confirm an unrefined candidate
            cheapest = evaluated.penalized_costs[evaluated.is_valid].argmin()
            yield from refiner.confirm_points(evaluated.points[evaluated.is_valid][[cheapest]])
        raise


def _select_predictions(result: QueryResult, mask: np.ndarray) -> QueryResult:
    return QueryResult(result.outputs[mask], None if result.soft_labels is None else result.soft_labels[mask])


@dataclass(frozen=True, eq=False, repr=False)
class ModelCounterfactual(TextResult):
    """Changes that give a row the desired outcome, confirmed by the model.

    Attributes
    ----------
    changes : dict
        The new value of each changed feature; empty if the row has the outcome already.
    cost : float
        As for a theory's counterfactual: a numeric change costs its fraction of the range, and any other change 1.
    output : class or number
        The model's prediction for the changed row.
    row : DataFrame or array
        The changed row as the model got it: a table of one row, with the columns of `X`.
    wanted : DesiredOutcome
        The class or the range that was requested.
    is_robust : bool
        Whether the outcome holds when the numeric changes grow by `margin`: together and, up to four, each alone.
    distance : float
        From the changed row to the nearest real one, measured as `cost` is.
    remoteness : float
        The fraction of real rows whose nearest neighbor is closer than `distance`. Near 1, the changed row is unlike
        any that the model has seen, and may be impossible.
    advice : str
        The changes as text, such as "age from 22 to 26".
    """

    changes: dict[str, Any]
    cost: float
    output: Any
    row: Table
    wanted: DesiredOutcome
    is_robust: bool
    distance: float
    remoteness: float
    advice: str
    _outcome: str
    _margin: float

    @override
    def __str__(self) -> str:
        if not self.changes:
            return f"No change is needed: the model gives {self._outcome}."
        lines = [f"Change {self.advice} to get {self._outcome}.", "The model has confirmed it."]
        if not self.is_robust:
            lines[-1] += (
                f" But it is on a knife's edge: the outcome is lost if a number moves on by {100 * self._margin:g}% "
                "of its range."
            )
        spacing = f"{self.remoteness:.0%} of real rows have a nearer neighbour"
        caution = ", so such a row may not occur" if self.remoteness > _REMOTENESS_THRESHOLD else ""
        lines.append(f"The nearest real row is {self.distance:.2g} away; {spacing}{caution}.")
        return "\n".join(lines)


class CounterfactualList(TableResult, list[ModelCounterfactual]):
    """One row's counterfactuals, the best first. `finished` is False if the budget truncated their search."""

    finished = True

    @override
    def __str__(self) -> str:
        texts = [f"{rank}. {change}".replace("\n", "\n   ") for rank, change in enumerate(self, 1)]
        return "\n".join(texts) or (NOT_FOUND_MESSAGE if self.finished else _BUDGET_EXHAUSTED_MESSAGE)

    @override
    def _format_caption(self) -> str:
        return f"Changes that give {self[0].wanted}, confirmed by the model:"

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        records = [[getattr(change, name) for name in _RECORD_COLUMNS] for change in self]
        return pd.DataFrame(records, index=pd.RangeIndex(1, len(self) + 1), columns=_RECORD_COLUMNS)

    @override
    def _repr_html_(self) -> str:
        has_changes = any(change.changes for change in self)
        return super()._repr_html_() if has_changes else format_html(str(self))


def build_counterfactuals(
    rows: QueryRows, feature_space: FeatureSpace, results: list[CounterfactualSearchResult], margin: float
) -> list[CounterfactualList]:
    """Decode each row's search result to a list of counterfactuals."""
    counterfactuals = [CounterfactualList() for _ in results]
    for row_changes, result in zip(counterfactuals, results, strict=True):
        row_changes.finished = not result.is_budget_exhausted
    row_results = [(position, change) for position, result in enumerate(results) for change in result.changes]
    if not row_results:
        return counterfactuals
    schema = rows.model.schema
    positions = np.array([position for position, _ in row_results])
    table = rows.build_table(np.array([change.point for _, change in row_results]), positions)
    if isinstance(table, pd.DataFrame):
        table.index = rows.index[positions]
    for table_row, (position, change) in enumerate(row_results):
        goal = results[position].goal
        assert goal is not None  # the search has selected it
        before = rows.decode_point(position, rows.points[position])
        after = rows.decode_point(position, change.point)
        names = [name for name in after if after[name] != before[name]]
        output = rows.model.decode_output(change.output)
        distance = feature_space.compute_nearest_distance(change.point)
        counterfactual = ModelCounterfactual(
            changes={name: to_native_value(schema[name], after[name]) for name in names},
            cost=float(feature_space.compute_costs(change.point[np.newaxis], rows.points[position])[0]),
            output=output,
            row=rows.model.to_input_container(take_rows(table, slice(table_row, table_row + 1)).copy()),
            wanted=goal,
            is_robust=change.is_robust,
            distance=distance,
            remoteness=feature_space.compute_remoteness(distance),
            advice=format_changes(schema, names, before, after),
            _outcome=format_outcome(schema, output),
            _margin=margin,
        )
        counterfactuals[position].append(counterfactual)
    return counterfactuals


def warn_if_exact_goal(results: list[CounterfactualSearchResult]) -> None:
    """Warn if no change reaches an exact number. A model seldom gives one, so the user probably meant a range."""
    for result in results:
        goal = result.goal
        if goal and goal.class_code is None and goal.low == goal.high and not result.changes:
            number = format_number(goal.low)
            warn_caller(f"no change gives exactly {number}; use a range, such as ({number}, None) or --want {number}..")
            return


def build_counterfactual_records(changes: CounterfactualList) -> list[dict[str, Any]]:
    """Return the table records of one row's changes. A row without any gets one record."""

    records = [{"found": True} | {name: getattr(change, name) for name in _RECORD_COLUMNS} for change in changes]
    records = records or [{"found": False} | dict.fromkeys(_RECORD_COLUMNS)]
    return [record | {"finished": changes.finished} for record in records]
