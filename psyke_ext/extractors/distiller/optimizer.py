"""From a sample of real and generated rows to the best rule list of each size. Importing this loads numba.

The search works on bins. Each threshold then moves from its bin edge to the shortest number with a near-optimal loss.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from psyke_ext.data.binning import Bins
from psyke_ext.data.sample import Body, Sample
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.extractors.distiller.rule_list import (
    ClassificationProblem,
    ConstantProblem,
    EquationProblem,
    RuleList,
    RuleListProblem,
    compute_misclassification_losses,
)
from psyke_ext.extractors.distiller.search import refine_rule_list, search_rule_list
from psyke_ext.extractors.fitting.approximations import Approximation, ConstantApproximation
from psyke_ext.extractors.fitting.equations import EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import fit_rule_outputs
from psyke_ext.extractors.fitting.pruning import prune_at_full_resolution
from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.decimals import round_within_tolerance, select_threshold
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import Condition
from psyke_ext.rules.rule import Rule

_SEARCH_RADIUS_BINS = 2  # bins on either side
_LOSS_TOLERANCE_FRACTION = 0.5  # of a condition's penalty
_MAX_HALVINGS = 11

type ConditionPredicate = Callable[[Condition], bool]

N_BINS = 128
_MAX_SEARCH_ROWS = 25_000
# With equations, a step costs many times as much for each row. So the search sees few rows, more for a larger table.
_EQUATION_ROW_RANGE = (2000, 6000)
_EQUATION_ROWS_PER_REAL_ROW = 2
_EQUATIONS_PER_TABLE = 20  # a small table must support this many equations, which then get fewer terms
_REAL_ROW_WEIGHT = 0.75  # of all real rows, relative to all generated ones
_MAX_REAL_ROW_MULTIPLIER = 10

log = logging.getLogger(__name__)


def refine_thresholds(
    rules: RuleList, sample: Sample, min_tolerance: float = 0, is_fixed: ConditionPredicate = lambda side: False
) -> list[Body]:
    """Return the list's boxes as bodies with rounded thresholds, each of which may add a little to the loss.

    `sample` holds the rows of the list's problem. The threshold of a side that `is_fixed` does not move.
    """
    rules = rules.copy()
    bodies = rules.to_bodies()
    tolerance = max(_LOSS_TOLERANCE_FRACTION * rules.problem.compute_penalty(rules.compute_loss()), min_tolerance)
    for rule in range(len(bodies) - 1):
        bodies[rule] = _refine_body_thresholds(rules, rule, bodies[rule], sample, tolerance, is_fixed)
        rules.set_coverage(rule, sample.find_first_match([bodies[rule]]) == 0)
    return bodies


def _refine_body_thresholds(
    rules: RuleList, rule: int, body: Body, sample: Sample, tolerance: float, is_fixed: ConditionPredicate
) -> Body:
    """Move each threshold in turn, evaluated on the rows that pass the rule's other conditions."""
    bins = rules.problem.bins
    edges = {feature.name: table for feature, table in zip(bins.features, bins.tables, strict=True)}
    rows, gains = rules.compute_gains(rule)
    sides = [side for condition in body for side in condition.split_sides()]
    columns = {side.feature: sample.columns[side.feature][rows] for side in sides}
    for index, side in enumerate(sides):
        if not side.thresholds or is_fixed(side):
            continue
        passes_others = np.ones(len(rows), dtype=bool)
        for other in sides[:index] + sides[index + 1 :]:
            passes_others &= other.holds(columns, sample.schema)
        sides[index] = _move_threshold(
            cast(Interval, side),
            columns[side.feature][passes_others],
            gains[passes_others],
            edges[side.feature],
            tolerance,
            sample.schema[side.feature].is_integral,
        )
    return tuple(sides)


def _move_threshold(
    side: Interval, values: np.ndarray, gains: np.ndarray, edges: np.ndarray, tolerance: float, is_integral: bool
) -> Interval:
    """Move the threshold of a one-sided interval within a few bins. `values` and `gains` have the same shape."""
    (threshold,) = side.thresholds
    is_upper = math.isfinite(side.high)
    padded = np.pad(edges, _SEARCH_RADIUS_BINS, constant_values=(-np.inf, np.inf))
    edge = _SEARCH_RADIUS_BINS + int(np.searchsorted(edges, threshold))
    is_near = (values > padded[edge - _SEARCH_RADIUS_BINS]) & (values <= padded[edge + _SEARCH_RADIUS_BINS])
    distinct, groups = np.unique(values[is_near], return_inverse=True)
    if len(distinct) < 2:
        return side
    gains_below = np.concatenate([[0], np.bincount(groups, gains[is_near]).cumsum()])
    new_threshold = _find_rounded_threshold(
        distinct, gains_below if is_upper else -gains_below, threshold, tolerance, is_integral
    )
    return replace(side, high=new_threshold) if is_upper else replace(side, low=new_threshold)


def _find_rounded_threshold(
    distinct: np.ndarray, scores: np.ndarray, old_threshold: float, tolerance: float, is_integral: bool
) -> float:
    """Return the shortest threshold whose score is within `tolerance` of the best.

    `scores[k]` is the score of a threshold with k of the `distinct` values, of shape (n_distinct,), at or below it.
    """

    def get_score(threshold: float) -> float:
        return scores[np.searchsorted(distinct, threshold, "right")]

    best = 1 + int(scores[1:-1].argmax())
    if scores[best] >= get_score(old_threshold):
        below, above = float(distinct[best - 1]), float(distinct[best])
        best_threshold = select_threshold(below, above, is_integral)
        center = below / 2 + above / 2
    else:
        best_threshold = center = old_threshold
    min_score = max(scores[best], get_score(old_threshold)) - tolerance

    span = float(distinct[-1] - distinct[0])
    for halvings in range(1, _MAX_HALVINGS + 1):  # a tighter tolerance gives more digits
        threshold = round_within_tolerance(center, span / 2**halvings)
        if not distinct[0] <= threshold < distinct[-1]:
            continue
        if is_integral:
            threshold = float(math.floor(threshold))
        if get_score(threshold) >= min_score:
            return threshold
    return best_threshold


@dataclass
class RuleListOptimizer:
    """A search on a subsample, whose result is refined on the full sample.

    Attributes
    ----------
    sample : Sample
    approximation : Approximation
        The kind of output.
    effective_sample_size : float
        The number of real rows that the condition penalty assumes.
    max_features, n_threads : int
    rng : numpy.random.Generator
    default_class_code : int, optional
        The index in `schema.classes` of the class that the default rule must have.
    min_support : int, optional
        The minimum number of real rows of a rule.
    """

    sample: Sample
    approximation: Approximation
    effective_sample_size: float
    max_features: int
    n_threads: int
    rng: np.random.Generator
    default_class_code: int | None = None
    min_support: int | None = None

    def search_rule_lists(self, sizes: Sequence[int]) -> Iterator[list[Rule]]:
        """Yield the best unscored list within each size. Each search starts from the previous result."""
        full_sample = upweight_real_rows(self.sample)
        n_rows = self._count_search_rows()
        is_small = len(self.sample) <= n_rows
        subsample = (
            full_sample if is_small else upweight_real_rows(draw_search_subsample(self.sample, self.rng, n_rows))
        )
        bins = self._build_bins(subsample)
        problem = self._build_problem(subsample, bins)
        full_problem = problem if is_small else self._build_problem(full_sample, bins)
        self._set_min_support(problem, subsample)
        self._set_min_support(full_problem, full_sample)
        rules = None
        for size in sizes:
            log.info("optimising a list of %s rules", size)
            rules = self._search_rule_list(problem, rules, size)
            bodies = self._build_bodies(refine_rule_list(rules.copy_to_problem(full_problem), self.rng), full_sample)
            yield self._fit_outputs(bodies, full_sample)

    def _count_search_rows(self) -> int:
        if not isinstance(self.approximation, EquationApproximation):
            return _MAX_SEARCH_ROWS
        return int(np.clip(_EQUATION_ROWS_PER_REAL_ROW * self.effective_sample_size, *_EQUATION_ROW_RANGE))

    def _set_min_support(self, problem: RuleListProblem, subsample: Sample) -> None:
        """Scale `min_support` to the subsample. An equation also needs a real row for each coefficient."""
        n_real = int(self.sample.is_real.sum())
        min_rows = self.min_support or 0
        if problem.has_equations:
            min_rows = max(min_rows, min(problem.output_width - 1, n_real // _EQUATIONS_PER_TABLE))
        problem.real_rows = np.flatnonzero(subsample.is_real)
        problem.min_real_rows = math.ceil(min_rows * len(problem.real_rows) / n_real)

    def _build_bins(self, sample: Sample) -> Bins:
        return Bins(sample, N_BINS)

    def _search_rule_list(self, problem: RuleListProblem, previous_list: RuleList | None, size: int) -> RuleList:
        """Return the best list of at most `size` rules, starting from the list of the previous size."""
        return search_rule_list(previous_list or RuleList(problem), size, self.rng, self.n_threads)

    def _build_bodies(self, rules: RuleList, sample: Sample) -> list[Body]:
        return prune_at_full_resolution(refine_thresholds(rules, sample), sample, self.approximation)

    def _fit_outputs(self, bodies: list[Body], sample: Sample) -> list[Rule]:
        """Fit the rules that fire on a real row. A `default_class` is kept unless an earlier rule covers all rows."""
        used = np.unique(sample.find_first_match(bodies)[sample.is_real])
        if self.default_class_code is None or not all(bodies[:-1]):
            return fit_rule_outputs([*(bodies[rule] for rule in used[:-1]), ()], self.approximation, sample)
        with_conditions = [bodies[rule] for rule in used if bodies[rule]]
        default = Rule((), Label(list(sample.schema.class_codes)[self.default_class_code]))
        return [*fit_rule_outputs(with_conditions, self.approximation, sample), default]

    def _build_problem(self, sample: Sample, bins: Bins) -> RuleListProblem:
        if isinstance(self.approximation, EquationApproximation):
            return EquationProblem(sample, self.approximation, bins, self.effective_sample_size, self.max_features)
        if isinstance(self.approximation, ConstantApproximation):
            return ConstantProblem(sample, self.approximation, bins, self.effective_sample_size, self.max_features)
        problem = ClassificationProblem(
            sample, compute_misclassification_losses(sample), bins, self.effective_sample_size, self.max_features
        )
        problem.default_class = self.default_class_code
        return problem


def upweight_real_rows(sample: Sample, real_weight: float = _REAL_ROW_WEIGHT) -> Sample:
    """Weight each real row as several generated rows, which only approximate the real distribution."""
    n_real = int(sample.is_real.sum())
    repeats = np.clip(round(real_weight * (len(sample) - n_real) / n_real), 1, _MAX_REAL_ROW_MULTIPLIER)
    if repeats == 1:
        return sample
    return replace(sample, weights=np.where(sample.is_real, repeats, 1) * sample.frequencies)


def draw_search_subsample(sample: Sample, rng: np.random.Generator, n_rows: int = _MAX_SEARCH_ROWS) -> Sample:
    """Draw `n_rows` from a larger sample at random. Up to half of them are reserved for real rows."""
    real = np.flatnonzero(sample.is_real)
    generated = np.flatnonzero(~sample.is_real)
    max_real_rows = max(n_rows // 2, n_rows * len(real) // len(sample) + 1)
    n_real = min(len(real), max_real_rows, n_rows)
    real = real[sample_row_indices(len(real), n_real, rng)]
    generated = generated[sample_row_indices(len(generated), n_rows - n_real, rng)]
    return sample.take(np.concatenate([real, generated]))
