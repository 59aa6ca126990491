"""The search for rule lists that predict where they are nearly always right, and defer elsewhere. This loads numba.

Deferring is one more output. An error costs 1, and a deferred row costs less: the *deferral cost*. At a cost of 0.1, a
rule predicts in a region if its error rate there is under 10%. So a higher cost gives more coverage and more errors.

An *operating point* is the list found at one cost. Each starts from its neighbor, and so needs only a short search.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from psyke_ext.data.binning import Bins
from psyke_ext.data.sample import Sample
from psyke_ext.extractors.distiller.optimizer import N_BINS, refine_thresholds
from psyke_ext.extractors.distiller.rule_list import ClassificationProblem, RuleList
from psyke_ext.extractors.distiller.search import ROUNDS, refine_rule_list, search_rule_list
from psyke_ext.extractors.distiller.selective import compute_error_mask
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rule import Rule

_INITIAL_COST_FACTOR = 2.5  # times the allowed error, since a list's worst rows err more often than its average row
_MAX_COST_CORRECTIONS = 3  # corrections of that first guess
_MIN_CORRECTION_FACTOR = 1.15  # a correction by a smaller factor is not made
_COST_INCREASE_FACTOR = 1.15  # small, since the last operating point that passes is the one kept
_COST_DECREASE_FACTOR = 1.4
_MAX_OPERATING_POINTS = 12  # in each direction
_SHORT_ROUNDS = ((2, 2),)
_MAX_ERROR_RATIO = 1.6  # the search ends at this multiple of the allowed error rate
_MIN_ERROR_RATIO = 0.1
_PENALTY_FRACTION = 0.5  # of a condition's penalty in a list that never defers
_ROUNDING_LOSS = 0.2  # the errors on real rows that rounding a threshold may add, however low the penalty
_DEFER_PROBABILITY = 0.5  # that a new rule for a mispredicted row defers instead of correcting it

log = logging.getLogger(__name__)


class DeferringProblem(ClassificationProblem):
    """A problem whose outputs are indices into the candidate outputs, the last of which defers.

    `errors`, of shape (n_rows, n_outputs), says whether each output but the last is wrong on each row.
    """

    def __init__(self, sample: Sample, errors: np.ndarray, bins: Bins, n_real: float, n_slots: int) -> None:
        self.weights = (sample.frequencies / sample.frequencies.mean()).astype(np.float32)
        losses = np.column_stack([errors * self.weights[:, None], self.weights])
        super().__init__(sample, losses, bins, n_real, n_slots)
        self.defer_index = errors.shape[1]
        self.deferral_cost = 1.0

    def set_deferral_cost(self, cost: float) -> None:
        self.deferral_cost = cost
        self.values[:, self.defer_index] = cost * self.weights

    @override
    def compute_penalty(self, loss: float) -> float:
        # A lower cost shrinks all gains, so conditions must become cheaper too.
        return _PENALTY_FRACTION * math.sqrt(min(2 * self.deferral_cost, 1)) * super().compute_penalty(loss)

    @override
    def propose_output(self, row: int, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        losses = self._mask_default_class(self.values[row, : self.defer_index])
        better = np.flatnonzero(losses < self.values[row, int(output[0])])
        defers = not len(better) or (output[0] != self.defer_index and rng.random() < _DEFER_PROBABILITY)
        return np.array([self.defer_index if defers else rng.choice(better)], dtype=output.dtype)

    @override
    def _select_default_output(self, losses: np.ndarray) -> int:
        default_class = super()._select_default_output(losses)
        return self.defer_index if losses[self.defer_index] < losses[default_class] else default_class


@dataclass(frozen=True)
class RuleListOperatingPoint:
    """A rule list with its coverage of the sample, and its error rate on the covered rows."""

    rules: RuleList
    deferral_cost: float
    coverage: float
    error_rate: float


class CoverageSearch:
    """The search for lists of at most `max_rules` rules, each of which has one of `candidate_outputs` or defers."""

    def __init__(
        self,
        sample: Sample,
        candidate_outputs: Sequence[Output],
        tolerance: float | None,
        max_rules: int,
        max_features: int,
        n_threads: int,
        rng: np.random.Generator,
    ) -> None:
        self.sample = sample
        self.candidate_outputs = [*candidate_outputs, Defer()]
        self.max_rules = max_rules
        self.n_threads = n_threads
        self.rng = rng
        self.is_error = np.column_stack(
            [compute_error_mask(output, sample, tolerance) for output in self.candidate_outputs]
        )
        n_real = int(sample.is_real.sum())
        self.problem = DeferringProblem(sample, self.is_error[:, :-1], Bins(sample, N_BINS), n_real, max_features)

    def search_rule_lists(self, max_error: float, provable_error: Callable[[float], float]) -> Iterator[list[Rule]]:
        """Yield unscored lists whose error rates lie on both sides of the provable error rate.

        `provable_error` maps a coverage to the highest rate of error with which it would pass the test.
        """
        calibrated_point = self._calibrate_deferral_cost(_INITIAL_COST_FACTOR * max_error, provable_error)
        yield self._build_rules(calibrated_point)
        operating_point = calibrated_point
        for _ in range(_MAX_OPERATING_POINTS):
            if (
                operating_point.coverage == 1
                or operating_point.deferral_cost >= 1
                or operating_point.error_rate > _MAX_ERROR_RATIO * max_error
            ):
                break
            operating_point = self._search_operating_point(
                operating_point.rules, operating_point.deferral_cost * _COST_INCREASE_FACTOR, _SHORT_ROUNDS
            )
            yield self._build_rules(operating_point)
        operating_point = calibrated_point
        for _ in range(_MAX_OPERATING_POINTS):
            if operating_point.error_rate <= _MIN_ERROR_RATIO * max_error:
                break
            operating_point = self._search_operating_point(
                operating_point.rules, operating_point.deferral_cost / _COST_DECREASE_FACTOR, _SHORT_ROUNDS
            )
            yield self._build_rules(operating_point)

    def _calibrate_deferral_cost(self, cost: float, provable_error: Callable[[float], float]) -> RuleListOperatingPoint:
        """Find a cost that gives about the provable error rate, and run the full search at that cost."""
        operating_point = self._search_operating_point(RuleList(self.problem), cost, ROUNDS)
        for _ in range(_MAX_COST_CORRECTIONS):
            factor = (
                provable_error(operating_point.coverage) / operating_point.error_rate
                if operating_point.error_rate
                else 2
            )
            cost = min(operating_point.deferral_cost * float(np.clip(factor, 0.5, 2)), 1)
            if 1 / _MIN_CORRECTION_FACTOR < cost / operating_point.deferral_cost < _MIN_CORRECTION_FACTOR:
                break
            operating_point = self._search_operating_point(operating_point.rules, cost, _SHORT_ROUNDS)
        return self._search_operating_point(operating_point.rules, operating_point.deferral_cost, ROUNDS)

    def _search_operating_point(
        self, start: RuleList, cost: float, rounds: Sequence[tuple[int, int]]
    ) -> RuleListOperatingPoint:
        self.problem.set_deferral_cost(cost)
        rules = refine_rule_list(start.copy_to_problem(self.problem), self.rng)
        rules = refine_rule_list(
            search_rule_list(rules, self.max_rules, self.rng, self.n_threads, rounds).copy(), self.rng
        )
        choices = rules.outputs[rules.get_fired_rules(), 0].astype(np.intp)
        weights = self.sample.frequencies
        covered_weight = weights[choices != self.problem.defer_index].sum()
        error_weight = weights[self.is_error[np.arange(len(choices)), choices]].sum()
        operating_point = RuleListOperatingPoint(
            rules, cost, covered_weight / weights.sum(), error_weight / covered_weight if covered_weight else 0.0
        )
        log.info("at a deferral cost of %.3g, the rules cover %.0f%% of the rows", cost, 100 * operating_point.coverage)
        return operating_point

    def _build_rules(self, operating_point: RuleListOperatingPoint) -> list[Rule]:
        self.problem.set_deferral_cost(operating_point.deferral_cost)
        rounding_loss = _ROUNDING_LOSS * len(self.sample) / self.problem.n_real
        bodies = refine_thresholds(operating_point.rules, self.sample, rounding_loss)
        outputs = [self.candidate_outputs[int(choice)] for choice in operating_point.rules.outputs[:, 0]]
        return [Rule(body, output) for body, output in zip(bodies, outputs, strict=True)]
