"""Pruning the features, conditions and rules of an ordered list of bodies, and optimizing its thresholds.

The first rule that covers a row *fires* on it. Each pruning step compares the loss that it adds with the *penalty*: the
loss that a rule would save by chance alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psyke_ext.data.sample import Body, Sample
from psyke_ext.extractors.fitting.approximations import Approximation
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import select_threshold
from psyke_ext.rules.premises import Condition, conjoin_conditions
from psyke_ext.rules.rule import Rule

_FEATURE_PENALTY_FRACTION = 0.5  # of a rule's, for a feature whose removal saves no rule
_DROP_DIVISOR = 5  # costs interact, so only a fifth of the surplus rules go before they are counted again
_MAX_FULL_RESOLUTION_ROWS = 5000

type _SideIndices = list[int]  # a body, as indices in `_RulePruner.sides`

_MAX_THRESHOLD_PASSES = 3
_MIN_GAIN_FRACTION = 0.02  # of the loss; for less, a threshold stays on the grid
_TIE_TOLERANCE = 1e-9  # of the penalty; a smaller difference is rounding noise


def prune_bodies(
    bodies: Sequence[Body], sample: Sample, approximation: Approximation, max_rules: int | None, features: Sequence[str]
) -> list[Body]:
    """Prune to at most `max_rules` bodies, the last being the default. `features` is in descending importance."""
    rules = _RulePruner(bodies, sample, approximation, features)
    rules.drop_features()
    changed = True
    while changed:
        rules.drop_conditions()
        changed = rules.drop_rules(max_rules) or rules.drop_features()
    return rules.to_bodies()


def prune_at_full_resolution(bodies: Sequence[Body], sample: Sample, approximation: Approximation) -> list[Body]:
    """Drop the rules that only compensated for a search's coarse encoding of features with many categories."""
    full = approximation.to_full_resolution()
    if full is approximation:
        return list(bodies)
    features = list(dict.fromkeys(condition.feature for body in bodies for condition in body))
    return prune_bodies(
        bodies, sample.subsample_rows(_MAX_FULL_RESOLUTION_ROWS, np.random.default_rng(0)), full, None, features
    )


class _RulePruner:
    """An ordered list of rules, with their coverage and loss on every row.

    Rules share most of their one-sided conditions, so each of those is tested on the rows only once.

    Attributes
    ----------
    sides : list of Condition
        The distinct one-sided conditions, those of the least important feature first.
    fails : array of shape (n_sides, n_rows)
        Whether a row fails a side.
    bodies : list of lists of int
        Each rule's sides. The last rule has none.
    covers : array of shape (n_rules, n_rows)
        Whether a row passes all of a rule's sides.
    fired : array of shape (n_rows,)
        The first rule that covers each row.
    models : array of shape (n_rules, ...)
        Each rule's output.
    losses : array of shape (n_rows,)
        Each row's loss under the rule that fires.
    penalty : float
    """

    def __init__(
        self, bodies: Sequence[Body], sample: Sample, approximation: Approximation, features: Sequence[str]
    ) -> None:
        one_sided = [_split_into_sides(body) for body in bodies]
        distinct = dict.fromkeys(side for body in one_sided for side in body)
        self.sides = sorted(distinct, key=lambda side: -features.index(side.feature))
        self.fails = np.empty((len(self.sides), len(sample)), dtype=bool)
        for index, side in enumerate(self.sides):
            self.fails[index] = ~side.holds(sample.columns, sample.schema)
        self.approximation = approximation
        self.points = approximation.encode_points(sample)
        self._is_feature_set_final = False  # whether `drop_features` has found nothing since the last change
        index_of = {side: index for index, side in enumerate(self.sides)}
        numbered = [sorted(index_of[side] for side in body) for body in one_sided]
        self._set_bodies([*numbered, []])

    def to_bodies(self) -> list[Body]:
        return [conjoin_conditions(self.sides[side] for side in body) for body in self.bodies]

    def drop_features(self) -> bool:
        """Remove from all rules each feature that saves less loss than its penalty. Return whether any was removed."""
        if self._is_feature_set_final:
            return False
        dropped_any = False
        for name in dict.fromkeys(side.feature for side in self.sides):
            bodies = [self._remove_feature(body, name) for body in self.bodies]
            if bodies != self.bodies and self._is_improvement(bodies):
                self._set_bodies(bodies)
                dropped_any = True
        self._is_feature_set_final = not dropped_any
        return dropped_any

    def drop_conditions(self) -> None:
        """Widen each rule wherever its loss on the added rows is no higher than that of the later rules."""
        widened = [self._widen_rule(rule) for rule in range(len(self.bodies) - 1)]
        if any(widened):
            self._set_bodies(self.bodies)

    def drop_rules(self, max_rules: int | None) -> bool:
        """Drop some rules that exceed `max_rules` or save less than the penalty. Return whether any was dropped."""
        n_rules = len(self.bodies)
        if n_rules == 1:
            return False
        costs = self._compute_removal_costs()
        n_unprofitable = int(np.sum(costs <= self.penalty))
        n_over_limit = n_rules - max_rules if max_rules else 0
        n_surplus = max(n_unprofitable, n_over_limit)
        if not n_surplus:
            return False
        dropped = set(np.argsort(costs, kind="stable")[: 1 + n_surplus // _DROP_DIVISOR].tolist())
        retained = [body for rule, body in enumerate(self.bodies) if rule not in dropped]
        self._set_bodies([*retained[:-1], []])
        return True

    def _set_bodies(self, bodies: list[_SideIndices]) -> None:
        """Set the bodies that fire on some row, and fit their outputs. The last becomes the default."""
        covers = self._compute_coverage(bodies)
        fired = covers.argmax(axis=0)
        fires = np.bincount(fired, minlength=len(bodies)) > 0
        new_numbers = fires.cumsum() - 1
        self.fired = new_numbers[fired]
        self.bodies = [bodies[rule] for rule in np.flatnonzero(fires)]
        self.bodies[-1] = []
        self.covers = covers[fires]
        self.covers[-1] = True

        statistics = self.approximation.compute_statistics(self.points, self.fired, len(self.bodies))
        self.models = self.approximation.fit_models(statistics)
        self.losses = self._compute_row_losses(self.points, self.models[self.fired])
        self.penalty = self.approximation.compute_penalty(float(self.losses.sum()), len(self.points))
        self._is_feature_set_final = False

    def _compute_coverage(self, bodies: list[_SideIndices]) -> np.ndarray:
        fails_any = [np.logical_or.reduce(self.fails.take(body, axis=0)) for body in bodies]
        return ~np.array(fails_any)

    def _compute_row_losses(self, points: np.ndarray, models: np.ndarray) -> np.ndarray:
        return self.approximation.compute_residuals(points, models) ** 2

    def _remove_feature(self, body: _SideIndices, name: str) -> _SideIndices:
        return [side for side in body if self.sides[side].feature != name]

    def _is_improvement(self, bodies: list[_SideIndices]) -> bool:
        """Return whether these wider bodies add less loss than the penalty of the rules that they leave with no row."""
        fired = self._compute_coverage(bodies).argmax(axis=0)
        statistics = self.approximation.compute_statistics(self.points, fired, len(bodies))
        n_rules_saved = int(np.sum(self.approximation.get_row_counts(statistics) == 0))
        added_loss = self.approximation.compute_losses(statistics).sum() - self.losses.sum()
        return bool(added_loss <= self.penalty * max(n_rules_saved, _FEATURE_PENALTY_FRACTION))

    def _widen_rule(self, rule: int) -> bool:
        """Drop a rule's sides, the cheapest first, while that adds no loss. Return whether any was dropped.

        Only `fired` and `losses` are kept up to date, which is all that the next rule needs.
        """
        body = self.bodies[rule]
        n_sides = len(body)
        later_rows = (self.fired > rule).nonzero()[0]  # the only ones that it can gain
        fails = self.fails.take(body, axis=0).take(later_rows, axis=1)
        n_failed = fails.sum(axis=0)
        new_losses = self._compute_row_losses(self.points.take(later_rows, axis=0), self.models[rule])
        added_losses = new_losses - self.losses[later_rows]
        while body:
            # Dropping a side gains the rows that fail that side alone.
            near_misses = (n_failed == 1).nonzero()[0]
            costs = fails.take(near_misses, axis=1) @ added_losses[near_misses]
            cheapest = int(costs.argmin())
            if costs[cheapest] > 0:
                break
            n_failed -= fails[cheapest]
            fails = np.concatenate([fails[:cheapest], fails[cheapest + 1 :]])
            del body[cheapest]
        is_gained = n_failed == 0
        self.fired[later_rows[is_gained]] = rule
        self.losses[later_rows[is_gained]] = new_losses[is_gained]
        return len(body) < n_sides

    def _compute_removal_costs(self) -> np.ndarray:
        """Compute the loss that removing each rule would add, of shape (n_rules,)."""
        n_rules = len(self.bodies)
        fallback_losses = self._compute_row_losses(self.points, self.models[find_next_match(self.covers, self.fired)])
        costs = np.bincount(self.fired, fallback_losses - self.losses, n_rules)
        # Without the default, the preceding rule takes its rows.
        in_default = self.fired == n_rules - 1
        costs[-1] = (self._compute_row_losses(self.points[in_default], self.models[-2]) - self.losses[in_default]).sum()
        return costs


def find_next_match(covers: np.ndarray, fired: np.ndarray) -> np.ndarray:
    """Return the rule that would fire on each row without the one that does. The default's rows keep the default.

    `covers` is of shape (n_rules, n_rows), and `fired` and the result are of shape (n_rows,).
    """
    others = covers.copy()
    others[fired, np.arange(len(fired))] = False
    others[-1] = True
    return others.argmax(axis=0)


def select_best_rules(rules: list[Rule], max_rules: int, sample: Sample) -> list[Rule]:
    """Reduce classification rules to `max_rules`, by dropping the least useful in turn. The default rule stays."""
    if len(rules) <= max_rules:
        return rules
    rows = np.arange(len(sample))
    labels = [sample.schema.class_codes[rule.output.plain] for rule in rules]
    # Both are of shape (n_rules, n_rows).
    covers = np.array([sample.find_first_match([rule.conditions]) == 0 for rule in rules])
    correct_mass = np.array([sample.compute_class_mass(label) for label in labels], dtype=np.float32)
    retained = list(range(len(rules)))
    while len(retained) > max_rules:
        fired = covers.argmax(axis=0)
        row_benefits = correct_mass[fired, rows] - correct_mass[find_next_match(covers, fired), rows]
        benefits = np.bincount(fired, row_benefits, len(rules))
        candidates = retained[:-1]
        least_helpful = candidates[benefits[candidates].argmin()]
        covers[least_helpful] = False
        retained.remove(least_helpful)
    return [rules[index] for index in retained]


def _split_into_sides(body: Body) -> list[Condition]:
    sides: list[Condition] = []
    for condition in body:
        sides += condition.split_comparisons() if isinstance(condition, OneOf) else condition.split_sides()
    return sides


def optimize_thresholds(
    bodies: Sequence[Body], sample: Sample, approximation: Approximation, accept_any_gain: bool = False
) -> list[Body]:
    """Move each threshold in turn to its optimum, if the gain is significant. The last body is the default.

    `accept_any_gain` is for thresholds with no grid: they move for any gain, or just to a round number between two
    rows.
    """
    sides = [[side for condition in body for side in condition.split_sides()] for body in bodies]
    points = approximation.encode_points(sample)
    for _ in range(_MAX_THRESHOLD_PASSES):
        before = [list(body) for body in sides]
        for rule in range(len(sides) - 1):
            _optimize_rule_thresholds(sides, rule, sample, points, approximation, accept_any_gain)
        if sides == before:
            break
    return [conjoin_conditions(body) for body in sides]


def _optimize_rule_thresholds(
    sides: list[list[Condition]],
    rule: int,
    sample: Sample,
    points: np.ndarray,
    approximation: Approximation,
    accept_any_gain: bool,
) -> None:
    fired = sample.find_first_match(sides)
    statistics = approximation.compute_statistics(points, fired, len(sides))
    models = approximation.fit_models(statistics)
    fallback = rule + 1 + sample.find_first_match(sides[rule + 1 :])
    gains = (
        approximation.compute_residuals(points, models[fallback]) ** 2
        - approximation.compute_residuals(points, models[rule]) ** 2
    )
    loss = float(approximation.compute_losses(statistics).sum())
    penalty = approximation.compute_penalty(loss, len(sample))
    min_gain = -_TIE_TOLERANCE * penalty if accept_any_gain else max(_MIN_GAIN_FRACTION * loss, penalty)
    body = sides[rule]
    for index, side in enumerate(body):
        if isinstance(side, Interval) and side.thresholds:
            values = sample.columns[side.feature]
            passes_others = sample.find_first_match([body[:index] + body[index + 1 :]]) == 0
            rows = (fired >= rule) & passes_others & ~np.isnan(values)
            body[index] = _find_best_threshold(
                side, values[rows], gains[rows], min_gain, sample.schema[side.feature].is_integral
            )


def _find_best_threshold(
    side: Interval, values: np.ndarray, gains: np.ndarray, min_gain: float, is_integral: bool
) -> Interval:
    """Return the one-sided interval of the highest total gain, or `side` if that adds at most `min_gain`."""
    distinct, indices = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return side
    is_upper = math.isfinite(side.high)
    gains_below = np.concatenate([[0], np.bincount(indices, gains).cumsum()])
    scores = gains_below if is_upper else -gains_below  # by the number of distinct values at or below the threshold
    best = 1 + int(scores[1:-1].argmax())
    if scores[best] - scores[np.searchsorted(distinct, side.thresholds[0], "right")] <= min_gain:
        return side
    threshold = select_threshold(float(distinct[best - 1]), float(distinct[best]), is_integral)
    return replace(side, high=threshold) if is_upper else replace(side, low=threshold)
