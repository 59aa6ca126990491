"""An ordered list of boxes that is optimized one rule at a time, and the problems that it is optimized for.

A problem is a sample in the form that the compiled search reads: binned columns, and the loss of any output on each
row. `kernels.rule_lists` describes the arrays `values` and `outputs`.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import ClassVar, override

import numpy as np

from psyke_ext.data.binning import Bins
from psyke_ext.data.sample import Body, Sample
from psyke_ext.extractors.fitting.approximations import ConstantApproximation
from psyke_ext.extractors.fitting.equations import RIDGE, ROWS_PER_TERM, EquationApproximation, select_columns_forward
from psyke_ext.kernels import box_search, rule_lists
from psyke_ext.kernels.box_search import FREE_SLOT
from psyke_ext.kernels.rule_lists import solve_least_squares

_ROWS_PER_CONDITION = 0.4  # the errors on real rows that a condition must correct
_MIN_ROWS_FOR_LONG_SEARCH = 2000  # with fewer real rows, a longer search for equations gains too little
_MIN_PENALTY = 2e-5  # of the variance; a floor for the condition penalty

_ONE = np.uint64(1)
_MAX_CLIMB_STEPS = 12
_INITIAL_BONUS_FRACTION = 1 / 32  # of a row's usual gain or loss
_MAX_BONUS_STEPS = 7


class RuleListProblem(ABC):
    """The loss that a rule list minimizes.

    Parameters
    ----------
    sample : Sample
    bins : Bins
    n_real : float
        The number of real rows behind the sample, which sets what a condition must save to be kept.
    n_slots : int
        The maximum number of features in one rule.

    Attributes
    ----------
    columns : array of shape (n_features, n_rows)
        The bins.
    codes : array of shape (n_rows, n_features)
        The same, transposed: some loops go by row.
    values : array of shape (n_rows, n_values)
    real_rows : array
        The indices of the real rows. Each rule must fire on `min_real_rows` of them.
    """

    has_classes: ClassVar[bool]
    step_multiplier = 1  # scales the steps of the search
    n_refits: ClassVar[int] = 0  # alternations between fitting a new rule's output and its box

    values: np.ndarray
    real_rows = np.arange(0)
    min_real_rows = 0
    default_class: int | None = None

    def __init__(self, sample: Sample, bins: Bins, n_real: float, n_slots: int) -> None:
        self.bins = bins
        self.n_real = n_real
        self.n_slots = max(min(n_slots, len(bins.features)), 1)
        self.columns = bins.encode(sample.columns, len(sample))
        self.codes = np.ascontiguousarray(self.columns.T)

    @property
    @abstractmethod
    def output_width(self) -> int:
        """The length of one rule's output."""

    @property
    def has_equations(self) -> bool:
        """Whether an output has more than an intercept and the target's coefficient."""
        return self.output_width > 2

    @abstractmethod
    def compute_penalty(self, loss: float) -> float:
        """Compute the loss that one condition must save, given the remaining `loss`."""

    @abstractmethod
    def fit_outputs(self, statistics: np.ndarray) -> np.ndarray:
        """Fit the best output for each of some rules, of shape (n_rules, output_width)."""

    @abstractmethod
    def propose_output(self, row: int, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a copy of `output` with a lower loss on `row`."""


class ClassificationProblem(RuleListProblem):
    """Each output is a class. `losses`, of shape (n_rows, n_classes), says what each costs on each row.

    A `default_class` is given by the default rule alone. If other rules could give it too, they would carve it out, and
    leave the rest to a rule so wide that it is no more of a reason than "otherwise".
    """

    has_classes = True

    def __init__(self, sample: Sample, losses: np.ndarray, bins: Bins, n_real: float, n_slots: int) -> None:
        super().__init__(sample, bins, n_real, n_slots)
        self.values = np.ascontiguousarray(losses, dtype=np.float32)

    @property
    @override
    def output_width(self) -> int:
        return 1

    @override
    def compute_penalty(self, loss: float) -> float:
        return _ROWS_PER_CONDITION * len(self.values) / self.n_real

    @override
    def fit_outputs(self, statistics: np.ndarray) -> np.ndarray:
        best = self._mask_default_class(statistics).argmin(axis=2)
        if self.default_class is not None:  # classes are refitted for all rules at once, so the last is the default
            best[-1] = self._select_default_output(statistics[-1, 0])
        return best

    @override
    def propose_output(self, row: int, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.array([self._mask_default_class(self.values[row]).argmin()], dtype=output.dtype)

    def _select_default_output(self, losses: np.ndarray) -> int:
        """Select the default rule's output, given each output's loss on its rows."""
        assert self.default_class is not None
        return self.default_class

    def _mask_default_class(self, losses: np.ndarray) -> np.ndarray:
        """Return `losses`, whose last axis is the classes, with an infinite loss for `default_class`."""
        if self.default_class is None:
            return losses
        masked_losses = losses.copy()
        masked_losses[..., self.default_class] = np.inf
        return masked_losses


def compute_misclassification_losses(sample: Sample) -> np.ndarray:
    """Compute, for each row and class, the row's weight in the other classes. The mean row weight is about 1."""
    weights = sample.row_weights
    losses = np.empty((len(sample), len(sample.schema.class_codes)), dtype=np.float32)
    for label in range(losses.shape[1]):
        losses[:, label] = weights - sample.compute_class_mass(label)
    losses /= sample.frequencies.mean()
    return losses


class ConstantProblem(RuleListProblem):
    """Each output is a number, and the loss is the squared error, in units of the outputs' variance."""

    has_classes = False
    step_multiplier = 2  # more steps still lower the loss in regression, and not in classification
    n_refits = 2

    def __init__(
        self, sample: Sample, approximation: ConstantApproximation, bins: Bins, n_real: float, n_slots: int
    ) -> None:
        super().__init__(sample, bins, n_real, n_slots)
        values = approximation.build_design_matrix(sample)
        values[:, -1] /= approximation.std or 1
        self.values = np.ascontiguousarray(values, dtype=np.float32)
        # The loss is a square, so a row's values are scaled by the square root of its weight.
        self.values *= np.sqrt(sample.frequencies / sample.frequencies.mean())[:, None]

    @property
    @override
    def output_width(self) -> int:
        return self.values.shape[1]

    @override
    def compute_penalty(self, loss: float) -> float:
        akaike_penalty = 2 * loss / self.n_real
        return akaike_penalty + _MIN_PENALTY * len(self.values)

    @override
    def fit_outputs(self, statistics: np.ndarray) -> np.ndarray:
        means = statistics[:, 0, 1] / np.maximum(statistics[:, 0, 0], 1)
        return np.column_stack([-means, np.ones(len(means))])

    @override
    def propose_output(self, row: int, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        residual = (self.values[row] @ output) / self.values[row, 0]
        shifted = output.copy()
        shifted[0] -= residual * rng.uniform(0.3, 1)  # not all the way, since the row may be an outlier
        return shifted


class EquationProblem(ConstantProblem):
    """Each output is a linear equation."""

    n_refits = 1

    def __init__(
        self, sample: Sample, approximation: EquationApproximation, bins: Bins, n_real: float, n_slots: int
    ) -> None:
        super().__init__(sample, approximation, bins, n_real, n_slots)
        self.equation = approximation
        self.step_multiplier = 2 if n_real >= _MIN_ROWS_FOR_LONG_SEARCH else 1

    @override
    def fit_outputs(self, statistics: np.ndarray) -> np.ndarray:
        if self.equation.max_terms < len(self.equation.inputs):
            statistics = np.array([self._mask_unselected_inputs(gram) for gram in statistics])
        return solve_least_squares(statistics, RIDGE, ROWS_PER_TERM)

    def _mask_unselected_inputs(self, gram: np.ndarray) -> np.ndarray:
        """Zero all but the best `max_terms` inputs in the Gram matrix, so that they get no coefficient."""
        if not gram[0, 0]:  # the rule has no rows
            return gram
        inputs = np.arange(1, len(gram) - 1)
        unused = np.setdiff1d(inputs, select_columns_forward(gram, self.equation.max_terms, penalty=0))
        gram = gram.copy()
        gram[unused] = 0
        gram[:, unused] = 0
        return gram


class RuleList:
    """A mutable rule list for a problem. It starts as the default rule, which is always the last.

    Attributes
    ----------
    features : array of shape (n_rules, n_slots)
    allowed : array of shape (n_rules, n_slots, width)
        The boxes, as `kernels.box_search` describes them.
    outputs : array of shape (n_rules, output_width)
    coverage_bits : array of shape (n_rows,)
        The rules that cover each row, as `kernels.rule_lists` describes them. `update_coverage` recomputes them.
    """

    def __init__(self, problem: RuleListProblem) -> None:
        self.problem = problem
        self.features = np.full((1, problem.n_slots), FREE_SLOT)
        self.allowed = np.zeros((1, problem.n_slots, problem.bins.width), dtype=bool)
        self.outputs = np.zeros((1, problem.output_width), dtype=np.float32)
        self.coverage_bits = np.ones(len(problem.values), dtype=np.uint64)
        self.refit_outputs()

    def __len__(self) -> int:
        return len(self.features)

    def copy(self) -> RuleList:
        duplicate = copy(self)
        duplicate.features = self.features.copy()
        duplicate.allowed = self.allowed.copy()
        duplicate.outputs = self.outputs.copy()
        duplicate.coverage_bits = self.coverage_bits.copy()
        return duplicate

    def copy_to_problem(self, problem: RuleListProblem) -> RuleList:
        """Copy the boxes to another problem with the same bins, and refit their outputs."""
        duplicate = self.copy()
        duplicate.problem = problem
        duplicate.coverage_bits = np.zeros(len(problem.values), dtype=np.uint64)
        for rule in range(len(self)):
            duplicate.update_coverage(rule)
        duplicate.refit_outputs()
        return duplicate

    def to_bodies(self) -> list[Body]:
        bodies = []
        for features, allowed in zip(self.features.tolist(), self.allowed, strict=True):
            tests = [(feature, allowed[slot]) for slot, feature in enumerate(features) if feature != FREE_SLOT]
            bodies.append(self.problem.bins.build_body(tests))
        return bodies

    def compute_cumulative_losses(self) -> np.ndarray:
        """Compute the running total of the rows' losses, of shape (n_rows,)."""
        return rule_lists.compute_cumulative_losses(
            self.problem.values, self.problem.has_classes, self.coverage_bits, self.outputs
        )

    def compute_loss(self) -> float:
        return float(self.compute_cumulative_losses()[-1])

    def compute_cost(self, penalty: float) -> float:
        """Compute the search objective: the loss, plus `penalty` for each rule and each condition."""
        bins = self.problem.bins
        conditions = box_search.compute_total_penalty(self.features, self.allowed, bins.sizes, bins.is_number, penalty)
        return self.compute_loss() + penalty * len(self) + conditions

    def get_fired_rule(self, row: int) -> int:
        bits = int(self.coverage_bits[row])
        lowest_bit = bits & -bits
        return lowest_bit.bit_length() - 1

    def get_fired_rules(self) -> np.ndarray:
        """Return the index of the rule that fires on each row, of shape (n_rows,)."""
        return _find_lowest_set_bits(self.coverage_bits)

    def update_coverage(self, rule: int) -> None:
        """Record which rows a rule's box covers."""
        rule_lists.update_coverage_bits(
            self.problem.columns, self.features[rule], self.allowed[rule], self.coverage_bits, rule
        )

    def set_coverage(self, rule: int, covered: np.ndarray) -> None:
        """Record that a rule covers these rows, whatever its box says. `covered` has the shape (n_rows,)."""
        rule_bit = _ONE << np.uint64(rule)
        self.coverage_bits = np.where(covered, self.coverage_bits | rule_bit, self.coverage_bits & ~rule_bit)

    def refit_outputs(self, only: int = FREE_SLOT) -> None:
        """Fit the output of every rule, or of the rule `only`, to the rows on which it fires."""
        sums = rule_lists.compute_sufficient_statistics(
            self.problem.values, self.problem.has_classes, self.coverage_bits, len(self), only
        )
        rules = slice(None) if only == FREE_SLOT else slice(only, only + 1)
        self.outputs[rules] = self.problem.fit_outputs(sums[rules])

    def compute_gains(self, rule: int) -> tuple[np.ndarray, np.ndarray]:
        """Compute the rows that reach a rule, and the loss that it would save on each."""
        return rule_lists.compute_rule_gains(
            self.problem.values, self.problem.has_classes, self.coverage_bits, self.outputs, rule
        )

    def optimize_box(
        self, rule: int, rows: np.ndarray, gains: np.ndarray, penalty: float, max_steps: int = _MAX_CLIMB_STEPS
    ) -> float:
        """Optimize one box for these gains, and return its net gain. The caller must update its coverage."""
        problem = self.problem
        return box_search.optimize_box(
            problem.codes,
            problem.columns,
            problem.bins.sizes,
            problem.bins.is_number,
            self.get_allowed_bounds(rule),
            rows,
            gains,
            self.features[rule],
            self.allowed[rule],
            penalty,
            max_steps,
        )

    def get_allowed_bounds(self, rule: int) -> np.ndarray:
        """Return, for each feature, the bounds that the rule's test may have, as `kernels.box_search` encodes them."""
        return box_search.allow_all_bounds(len(self.problem.columns))

    def insert_rule(
        self, rule: int, features: np.ndarray | int, allowed: np.ndarray | bool, output: np.ndarray
    ) -> None:
        """Insert a rule at the index `rule`. It covers no row until `update_coverage`."""
        self._reorder_rules([*range(rule + 1), *range(rule, len(self))])
        self.features[rule] = features
        self.allowed[rule] = allowed
        self.outputs[rule] = output
        # Adding the later rules' bits to themselves shifts them up by one: at index 1, 0b111 becomes 0b1101.
        self.coverage_bits += self.coverage_bits & ~_build_low_bit_mask(rule)

    def remove_rule(self, rule: int) -> None:
        """Remove a rule. If it is the default, the preceding rule becomes the default."""
        self._reorder_rules([*range(rule), *range(rule + 1, len(self))])
        earlier = _build_low_bit_mask(rule)
        self.coverage_bits = (self.coverage_bits & earlier) | ((self.coverage_bits >> _ONE) & ~earlier)
        if rule == len(self):
            self.features[-1] = FREE_SLOT
            self.update_coverage(rule - 1)

    def _reorder_rules(self, order: list[int]) -> None:
        self.features = self.features[order]
        self.allowed = self.allowed[order]
        self.outputs = self.outputs[order]

    def sweep_rules(self, penalty: float, rng: np.random.Generator) -> None:
        """Optimize each rule in turn with the others fixed, and drop those that gain less than `penalty`."""
        unused_rules = []
        for rule in rng.permutation(len(self) - 1).tolist():
            if not self._improve_rule_with_min_support(rule, penalty):
                unused_rules.append(rule)
                self.coverage_bits &= ~(_ONE << np.uint64(rule))
        for rule in sorted(unused_rules, reverse=True):
            self.remove_rule(rule)
        self.drop_low_support_rules()
        self.refit_outputs()

    def _improve_rule_with_min_support(self, rule: int, penalty: float) -> bool:
        """Improve a rule and update its coverage, but revert it if any rule would fall below the minimum support."""
        old_features = self.features[rule].copy()
        old_allowed = self.allowed[rule].copy()
        if not self.improve_rule(rule, penalty):
            return False
        self.update_coverage(rule)
        self.widen_to_min_support(rule, penalty)
        if not self.has_min_support():
            self.features[rule] = old_features
            self.allowed[rule] = old_allowed
            self.update_coverage(rule)
        return True

    def compute_supports(self) -> np.ndarray:
        """Count the real rows on which each rule fires, of shape (n_rules,). A `default_class` has no minimum."""
        supports = np.bincount(_find_lowest_set_bits(self.coverage_bits[self.problem.real_rows]), minlength=len(self))
        if self.problem.default_class is not None:
            supports[-1] = len(self.coverage_bits)
        return supports

    def has_min_support(self) -> bool:
        """Return whether each rule has `min_real_rows`. A rule with no rows is exempt, as it is about to be dropped."""
        if not self.problem.min_real_rows:
            return True
        supports = self.compute_supports()
        return bool(((supports == 0) | (supports >= self.problem.min_real_rows)).all())

    def widen_to_min_support(self, rule: int, penalty: float) -> float | None:
        """Widen a rule by a growing per-row bonus until it has enough support. Return its net gain, if it changed."""
        min_rows = self.problem.min_real_rows
        if not min_rows or self.compute_supports()[rule] >= min_rows:
            return None
        rows, gains = self.compute_gains(rule)
        bonus = np.abs(gains).sum() / max(len(gains), 1) * _INITIAL_BONUS_FRACTION
        for _ in range(_MAX_BONUS_STEPS):
            self.optimize_box(rule, rows, gains + np.float32(bonus), penalty)
            self.update_coverage(rule)
            if self.compute_supports()[rule] >= min_rows:
                return self._compute_net_gain(rule, rows, gains, penalty)
            bonus *= 2
        return -np.inf

    def _compute_net_gain(self, rule: int, rows: np.ndarray, gains: np.ndarray, penalty: float) -> float:
        """Compute the gains inside a rule's current box, minus the penalty of its conditions."""
        bins = self.problem.bins
        is_covered = (self.coverage_bits[rows] >> np.uint64(rule)) & np.uint64(1) > 0
        box = slice(rule, rule + 1)
        conditions = box_search.compute_total_penalty(
            self.features[box], self.allowed[box], bins.sizes, bins.is_number, penalty
        )
        return float(gains[is_covered].sum()) - conditions

    def drop_low_support_rules(self) -> None:
        """Drop the rules with too few real rows, the smallest first."""
        while (
            self.problem.min_real_rows and len(self) > 1 and self.compute_supports().min() < self.problem.min_real_rows
        ):
            self.remove_rule(int(self.compute_supports().argmin()))

    def improve_rule(self, rule: int, penalty: float) -> bool:
        """Optimize one rule's box, and return whether it gains more than `penalty`. Coverage is not updated."""
        rows, gains = self.compute_gains(rule)
        return self.optimize_box(rule, rows, gains, penalty) > penalty


def _find_lowest_set_bits(words: np.ndarray) -> np.ndarray:
    bits_below_lowest = (words - _ONE) & ~words
    return np.bitwise_count(bits_below_lowest)


def _build_low_bit_mask(rule: int) -> np.uint64:
    return np.uint64((1 << rule) - 1)
