"""Exploration for *candidates*: points that the model appears to give the desired outcome.

A *move* changes one attribute. A *scan* applies each move to a center, initially the row itself, and measures its
*gain* in score. The next query combines the moves with the most gain per cost, assuming that gains are additive. If no
combination is valid, the best one becomes the center. The fallback is real rows with the desired outcome, and their
crossovers with the row.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from psyke_ext.explainer.batch_search import ModelQuery, SearchCoroutine
from psyke_ext.explainer.constraints import ChangeConstraints, compute_goal_scores
from psyke_ext.explainer.feature_space import (
    FeatureSpace,
    MutableAttribute,
    ValueRounder,
    drop_duplicate_points,
    is_different,
)
from psyke_ext.explainer.model import QueryResult
from psyke_ext.reasoning.statements import DesiredOutcome

# The penalty for each changed attribute, added to the cost. It favors sparse changes.
_ATTRIBUTE_PENALTY = 0.015
_SPREAD_FRACTIONS = np.array([0.02, 0.06, 0.15, 0.35])  # small moves in both directions, besides those to quantiles
_MOVES_PER_SCAN = 600  # approximate; wide tables get fewer moves for each attribute
_MIN_MOVES = 4  # for each attribute
_MAX_OPTIONS = 100

_MAX_SCANS = 5
_MAX_USEFUL_MOVES = 48  # the number considered for combinations
_MAX_COMBINED_MOVES = 6
_COST_BIN_COUNT = 12
_CANDIDATES_PER_BIN = 3
_MIN_GAIN_FRACTION = 0.6  # of the score deficit, for a combination's predicted gain; gains are only roughly additive
_NEAREST_ROW_COUNT = 12
_CROSSOVERS_PER_ROW = 6
_FALLBACK_ROW_COUNT = 400
_INTERPOLATION_STEPS = np.linspace(0, 1, 18)[1:-1]
_INTERPOLATION_ENDPOINT_COUNT = 6


class MoveGenerator:
    """The allowed changes to one row, its *origin*.

    Parameters
    ----------
    feature_space : FeatureSpace
    rounder : ValueRounder
    constraints : ChangeConstraints
    origin : array of shape (n_features,)
    fixed_attributes : collection of int
        The positions of further attributes that must not change.
    """

    def __init__(
        self,
        feature_space: FeatureSpace,
        rounder: ValueRounder,
        constraints: ChangeConstraints,
        origin: np.ndarray,
        fixed_attributes: Collection[int] = (),
    ) -> None:
        self.feature_space = feature_space
        self.origin = origin
        self._rounder = rounder
        self._constraints = constraints
        is_free = ~np.isin(feature_space.attribute_indices, list(fixed_attributes))
        self._may_increase = constraints.may_increase & is_free
        self._may_decrease = constraints.may_decrease & is_free
        self._imputed_origin = np.where(np.isnan(origin), feature_space.midpoints, origin)
        # Against a missing origin these give NaN, so that a number that is monotonic or fixed stays missing.
        lower_bounds, upper_bounds = constraints.lower_bounds, constraints.upper_bounds
        self._lower_bounds = np.where(self._may_decrease, lower_bounds, np.maximum(lower_bounds, origin))
        self._upper_bounds = np.where(self._may_increase, upper_bounds, np.minimum(upper_bounds, origin))
        self._options = {
            position: self._list_allowed_options(attribute)
            for position, attribute in enumerate(feature_space.attributes)
            if attribute.options is not None
        }

    def _list_allowed_options(self, attribute: MutableAttribute) -> np.ndarray:
        """Return the options of `attribute` that the constraints allow, except the origin's."""
        options = attribute.options
        assert options is not None
        columns = attribute.columns
        old = self.origin[columns]
        is_changed = is_different(options, old)
        is_allowed = np.where(options > old, self._may_increase[columns], self._may_decrease[columns])
        is_allowed &= self._constraints.lower_bounds[columns] <= options
        is_allowed &= options <= self._constraints.upper_bounds[columns]
        for offset, column in enumerate(columns):
            is_monotonic = not (self._may_increase[column] and self._may_decrease[column])
            if is_monotonic and column in self._constraints.ordinal_codes:
                # A missing or an unseen category has no rank, so it can neither increase nor decrease.
                codes = self._constraints.ordinal_codes[column]
                is_allowed[:, offset] &= np.isin(options[:, offset], codes) & np.isin(old[offset], codes)
            if column in self._constraints.allowed_codes:
                is_allowed[:, offset] &= np.isin(options[:, offset], self._constraints.allowed_codes[column])
        return options[is_changed.any(axis=1) & (is_allowed | ~is_changed).all(axis=1)]

    def compute_penalized_costs(self, points: np.ndarray) -> np.ndarray:
        """Return the objective that the search minimizes, for each point."""
        n_changed = self.get_change_mask(points).sum(axis=1)
        return self.feature_space.compute_costs(points, self.origin) + _ATTRIBUTE_PENALTY * n_changed

    def get_change_mask(self, points: np.ndarray) -> np.ndarray:
        """Return which attributes each point changes, in shape (n_points, n_attributes)."""
        return self.feature_space.get_change_mask(points, self.origin)

    def mix_points(self, points: np.ndarray, others: np.ndarray, takes_first: np.ndarray) -> np.ndarray:
        """Take each attribute from `points` where `takes_first`, of shape (n_points, n_attributes), else `others`."""
        return np.where(takes_first[:, self.feature_space.attribute_indices], points, others)

    def generate_single_moves(self) -> np.ndarray:
        """Return points with one move each: small and large numeric changes, and each other option."""
        max_count = max(_MOVES_PER_SCAN // len(self.feature_space.attributes), _MIN_MOVES)
        parts = [self._generate_numeric_moves(max_count)]
        for position, options in self._options.items():
            points = np.tile(self.origin, (min(len(options), _MAX_OPTIONS), 1))
            points[:, self.feature_space.attributes[position].columns] = options[:_MAX_OPTIONS]
            parts.append(points)
        return np.concatenate(parts)

    def _generate_numeric_moves(self, max_count: int) -> np.ndarray:
        offsets = np.outer(np.concatenate([-_SPREAD_FRACTIONS, _SPREAD_FRACTIONS]), self._rounder.spreads)
        targets = np.vstack([self._rounder.quantiles, self._imputed_origin + offsets])[:, self.feature_space.is_number]
        if len(targets) > max_count:
            selected = np.linspace(0, len(targets) - 1, max_count + 2).round().astype(np.intp)[1:-1]
            targets = np.sort(targets, axis=0)[selected]
        columns = np.tile(np.flatnonzero(self.feature_space.is_number), len(targets))
        values = self._round_values(columns, targets.ravel())
        moves = drop_duplicate_points(np.column_stack([columns, values])[is_different(values, self.origin[columns])])
        points = np.tile(self.origin, (len(moves), 1))
        points[np.arange(len(moves)), moves[:, 0].astype(np.intp)] = moves[:, 1]
        return points

    def _round_values(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return allowed round numbers near `values`, or the origin's value where there is none."""
        lows = self._lower_bounds[columns]
        highs = self._upper_bounds[columns]
        displacements = np.nan_to_num(np.clip(values, lows, highs) - self._imputed_origin[columns])
        rounded = self._rounder.round_within_bounds(columns, values, displacements, lows, highs)
        return np.where(np.isnan(rounded), self.origin[columns], rounded)

    def round_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` with each changed number rounded to an allowed value, or reverted."""
        points = points.copy()
        rows, columns = np.nonzero(is_different(points, self.origin) & self.feature_space.is_number)
        points[rows, columns] = self._round_values(columns, points[rows, columns])
        return points

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Apply `round_points`, and revert every other change that is not allowed."""
        points = self.round_points(points)
        for position, options in self._options.items():
            columns = self.feature_space.attributes[position].columns
            is_option = (points[:, np.newaxis, columns] == options).all(axis=2).any(axis=1)
            points[np.ix_(~is_option, columns)] = self.origin[columns]
        return points

    def scale_changes(self, points: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Multiply each numeric change by `factors`, which broadcasts against `points`."""
        scaled = self._imputed_origin + factors * (points - self._imputed_origin)
        is_unchanged = ~self.feature_space.is_number | ~is_different(points, self.origin) | (factors == 1)
        rounded = self.round_points(np.where(is_unchanged, self.origin, scaled))
        return np.where(is_unchanged, points, rounded)

    def extend_changes(self, points: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
        """Extend each numeric change by `fractions` of the feature's range, without leaving the range."""
        rows, columns = np.nonzero(is_different(points, self.origin) & self.feature_space.is_number)
        values = points[rows, columns]
        directions = np.sign(values - self._imputed_origin[columns])
        lengths = np.broadcast_to(fractions, points.shape)[rows, columns] / self.feature_space.weights[columns]
        extended = values + directions * lengths
        extremes = self._rounder.quantiles[[0, -1]][:, columns]
        extended = np.clip(extended, np.minimum(extremes[0], values), np.maximum(extremes[1], values))
        moved = points.copy()
        moved[rows, columns] = self._rounder.snap_to_valid_values(columns, extended)
        return moved


class EvaluatedPoints(NamedTuple):
    """Queried points, with the penalized cost and score of each, and whether it has the desired outcome."""

    points: np.ndarray
    penalized_costs: np.ndarray
    scores: np.ndarray
    is_valid: np.ndarray

    def concatenate(self, other: EvaluatedPoints) -> EvaluatedPoints:
        return EvaluatedPoints(*map(np.concatenate, zip(self, other, strict=True)))


class CandidateExplorer:
    """A search for candidates around one row.

    Parameters
    ----------
    moves : MoveGenerator
    goal : DesiredOutcome
    single_moves : array of shape (n_moves, n_features)
        The points of the first scan.
    result : QueryResult
        For the row itself and then for `single_moves`.
    rng : numpy.random.Generator

    Attributes
    ----------
    evaluated : EvaluatedPoints
        All points queried so far.
    """

    def __init__(
        self,
        moves: MoveGenerator,
        goal: DesiredOutcome,
        single_moves: np.ndarray,
        result: QueryResult,
        rng: np.random.Generator,
    ):
        self._moves = moves
        self._goal = goal
        self._rng = rng
        self._origin_output = result.outputs[0]
        self._single_moves = single_moves
        self._single_move_costs = moves.compute_penalized_costs(single_moves)
        self._single_move_masks = moves.get_change_mask(single_moves)
        self.evaluated = self._evaluate_points(np.vstack([moves.origin, single_moves]), result)

    def find_candidates(self) -> SearchCoroutine[None]:
        """Query points until one is valid, for at most `_MAX_SCANS` scans."""
        center = self._moves.origin
        scores = self.evaluated.scores[: len(self._single_moves) + 1]
        visited_centers = {center.tobytes()}
        for n_scans in range(_MAX_SCANS):
            candidates = [
                self._combine_moves(center, scores[0], scores[1:] - scores[0]),
                self._interpolate_overshoots(),
            ]
            if not self.evaluated.is_valid.any() or (n_scans == 0 and not self._has_continuous_score):
                candidates.append(self._sample_crossovers() if n_scans == 0 else self._sample_real_rows())
            yield from self._query_points(drop_duplicate_points(np.concatenate(candidates)))
            if self.evaluated.is_valid.any():
                return
            center = self._select_next_center(visited_centers)
            visited_centers.add(center.tobytes())
            scan = self._moves.mix_points(self._single_moves, center, self._single_move_masks)
            scores = yield from self._query_points(np.vstack([center, scan]))

    @property
    def _has_continuous_score(self) -> bool:
        """Whether the score measures the distance to the goal, which a hard label does not."""
        return self._goal.class_code is None or self._moves.feature_space.model.has_soft_labels

    def _query_points(self, points: np.ndarray) -> SearchCoroutine[np.ndarray]:
        if not len(points):
            return np.zeros(0)
        result = yield ModelQuery(points, "soft")
        evaluated = self._evaluate_points(points, result)
        self.evaluated = self.evaluated.concatenate(evaluated)
        return evaluated.scores

    def _evaluate_points(self, points: np.ndarray, result: QueryResult) -> EvaluatedPoints:
        scores = compute_goal_scores(self._goal, result, self._origin_output)
        costs = self._moves.compute_penalized_costs(points)
        return EvaluatedPoints(points, costs, scores, self._goal.match_outputs(result.outputs))

    def _select_next_center(self, visited_centers: set[bytes]) -> np.ndarray:
        """Return the unvisited point whose score is closest to zero, on either side of a range."""
        nearest = self.evaluated.points[np.lexsort([self.evaluated.penalized_costs, np.abs(self.evaluated.scores)])]
        if not self._has_continuous_score:
            nearest = self._rng.permutation(nearest)
        return next((point for point in nearest if point.tobytes() not in visited_centers), nearest[0])

    def _combine_moves(self, center: np.ndarray, center_score: float, gains: np.ndarray) -> np.ndarray:
        """Apply several moves to `center`: the sets with the most gain for each set size and cost bin."""
        best_cost = self.evaluated.penalized_costs[self.evaluated.is_valid].min(initial=np.inf)
        useful = self._select_useful_moves(gains, best_cost)
        attributes = self._single_move_masks[useful].argmax(axis=1)
        move_sets = np.arange(len(useful))[:, np.newaxis]  # one row of positions in `useful` for each set
        points = [np.empty((0, len(center)))]
        for _ in range(_MAX_COMBINED_MOVES - 1):
            move_sets = _extend_move_sets(move_sets, attributes)
            costs = self._single_move_costs[useful][move_sets].sum(axis=1)
            predicted_gains = gains[useful][move_sets].sum(axis=1)
            is_cheaper = costs < best_cost
            best = np.flatnonzero(is_cheaper)[_select_best_per_bin(costs[is_cheaper], predicted_gains[is_cheaper])]
            move_sets = move_sets[best]
            min_gain = min(-_MIN_GAIN_FRACTION * center_score, predicted_gains.max(initial=0))
            is_promising = predicted_gains[best] >= min_gain
            points.append(self._apply_moves(center, useful[move_sets[is_promising]]))
        return np.concatenate(points)

    def _select_useful_moves(self, gains: np.ndarray, best_cost: float) -> np.ndarray:
        """Return the most efficient moves that gain more than every cheaper move of their attribute."""
        attributes = self._single_move_masks.argmax(axis=1)
        best_gains = np.zeros(self._single_move_masks.shape[1])
        useful = []
        promising = np.flatnonzero((gains > 0) & (self._single_move_costs < best_cost))
        for move in promising[np.argsort(self._single_move_costs[promising], kind="stable")].tolist():
            if gains[move] > best_gains[attributes[move]]:
                best_gains[attributes[move]] = gains[move]
                useful.append(move)
        moves = np.array(useful, dtype=np.intp)
        # The square root balances cheap moves against high-gain moves.
        efficiencies = gains[moves] / np.sqrt(self._single_move_costs[moves])
        return moves[np.argsort(-efficiencies, kind="stable")[:_MAX_USEFUL_MOVES]]

    def _apply_moves(self, center: np.ndarray, move_sets: np.ndarray) -> np.ndarray:
        points = np.tile(center, (len(move_sets), 1))
        for moves in move_sets.T:
            points = self._moves.mix_points(self._single_moves[moves], points, self._single_move_masks[moves])
        return points

    def _interpolate_overshoots(self) -> np.ndarray:
        """Return points between the origin and the points that overshot the desired range."""
        overshoots = np.flatnonzero(~self.evaluated.is_valid & (self.evaluated.scores > 0))
        if self._goal.class_code is not None or not len(overshoots):
            return self.evaluated.points[:0]
        cheapest = overshoots[np.argsort(self.evaluated.penalized_costs[overshoots])[:_INTERPOLATION_ENDPOINT_COUNT]]
        nearest = overshoots[np.argsort(self.evaluated.scores[overshoots])[:_INTERPOLATION_ENDPOINT_COUNT]]
        endpoints = np.repeat(self.evaluated.points[np.union1d(cheapest, nearest)], len(_INTERPOLATION_STEPS), axis=0)
        return self._moves.scale_changes(endpoints, np.resize(_INTERPOLATION_STEPS, len(endpoints))[:, np.newaxis])

    def _sample_crossovers(self) -> np.ndarray:
        """Return the nearest real rows with the desired outcome, projected, and their crossovers with the origin."""
        model = self._moves.feature_space.model
        real = model.points[self._goal.match_outputs(model.real.outputs)]
        nearest = np.argsort(self._moves.feature_space.compute_costs(real, self._moves.origin), kind="stable")
        projected = self._moves.project_points(real[nearest[:_NEAREST_ROW_COUNT]])
        copies = np.repeat(projected, _CROSSOVERS_PER_ROW, axis=0)
        probabilities = self._rng.random((len(copies), 1))
        is_taken = self._rng.random((len(copies), self._single_move_masks.shape[1])) < probabilities
        return np.vstack([projected, self._moves.mix_points(copies, self._moves.origin, is_taken)])

    def _sample_real_rows(self) -> np.ndarray:
        """Return random projected real rows, half of them with the desired outcome if any has it."""
        model = self._moves.feature_space.model
        rows = self._rng.permutation(len(model.points))
        with_outcome = rows[self._goal.match_outputs(model.real.outputs[rows])]
        max_count = _FALLBACK_ROW_COUNT // 2
        return self._moves.project_points(model.points[np.concatenate([with_outcome[:max_count], rows[:max_count]])])


def _extend_move_sets(move_sets: np.ndarray, attributes: np.ndarray) -> np.ndarray:
    """Extend each set by each move of an attribute that it lacks. Return the distinct, sorted sets."""
    is_new = (attributes[move_sets][:, :, np.newaxis] != attributes).all(axis=1)
    old, added = np.nonzero(is_new)
    extended_sets = np.sort(np.column_stack([move_sets[old], added]), axis=1)
    keys = extended_sets @ _MAX_USEFUL_MOVES ** np.arange(extended_sets.shape[1])
    return extended_sets[np.unique(keys, return_index=True)[1]]


def _select_best_per_bin(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the positions of the largest gains in each logarithmically spaced cost bin."""
    if not len(costs):
        return np.zeros(0, dtype=np.intp)
    bins = np.digitize(costs, np.geomspace(costs.min(), costs.max(), _COST_BIN_COUNT + 1)[1:-1])
    order = np.lexsort([-gains, bins])
    ranks = np.arange(len(order)) - np.searchsorted(bins[order], bins[order])
    return order[ranks < _CANDIDATES_PER_BIN]
