"""IREP (Fürnkranz and Widmer, 1994) and RIPPER (Cohen, 1995): grow a rule, prune it, and cover the remaining rows.

Each class is learned against the rest. A rule is a `BinnedBox`, and `rows` are indices into the binned sample.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import override

import numpy as np

from psyke_ext.data.binning import BinnedBox, Bins
from psyke_ext.data.sample import Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.fitting.approximations import MajorityApproximation
from psyke_ext.extractors.fitting.pruning import select_best_rules
from psyke_ext.extractors.fitting.splits import MASS_EPSILON, CandidateSplits
from psyke_ext.extractors.white_boxes.base import WhiteBox
from psyke_ext.kernels.histograms import filter_rows_by_bin, sum_column_pair
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.rule import Rule
from psyke_ext.validation import IntegerRange

_MAX_TESTS = 24
_MIN_GAIN = 1e-9
_PRUNING_DIVISOR = 3  # a third of the rows are kept for pruning
_THEORY_BITS_WEIGHT = 0.5  # Cohen counts half the bits of the rules, since their tests are partly redundant

# A flag for each row is a column of the bins 0 and 1, so the kernel that filters rows by bin can filter by flag.
_UNFLAGGED = np.array([True, False])
_FLAGGED = np.array([False, True])

type PruningMetric = Callable[
    [float, float], float
]  # of a rule, given the positive and the negative weight that it covers

_N_BINS = 64
_MAX_SURPLUS_BITS = 64
_MAX_RETRIES = 2  # one unlucky split of the rows should not end the search


class OneVsRestProblem:
    """The rows on which one class is to be separated from the rest.

    Parameters
    ----------
    bins : Bins
    masses : array of shape (n_sample_rows, 2)
        Each row's positive and negative weight.
    rows : array of shape (n_rows,)
        Those that no earlier class has taken.
    rng : numpy.random.Generator
    """

    def __init__(self, bins: Bins, masses: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.bins = bins
        self.masses = masses
        self.rows = rows
        self.rng = rng
        self._is_positive = (masses[:, 0] > masses[:, 1]).view(np.uint8)
        self._coverage_cache: dict[bytes, np.ndarray] = {}
        # Each bin gives two tests. The floor makes sure that a longer rule always takes more bits.
        self._n_possible_tests = 2 * max(int((bins.sizes - 1).sum()), _MAX_TESTS + 1)

    def sum_weights(self, rows: np.ndarray) -> tuple[float, float]:
        """Sum the positive and the negative weight of some rows."""
        return sum_column_pair(self.masses, rows)

    def find_uncovered_rows(self, rules: Sequence[BinnedBox]) -> np.ndarray:
        is_covered = self._create_zero_flags()
        for rule in rules:
            is_covered |= self._get_coverage_flags(rule)
        return filter_rows_by_bin(is_covered, _UNFLAGGED, self.rows)

    def split_grow_prune_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split `rows`, stratified by class, into two thirds for growing a rule and one third for pruning it."""
        negatives = filter_rows_by_bin(self._is_positive, _UNFLAGGED, rows)
        positives = filter_rows_by_bin(self._is_positive, _FLAGGED, rows)
        is_for_pruning = self._create_zero_flags()
        for part in (negatives, positives):
            is_for_pruning[self.rng.choice(part, len(part) // _PRUNING_DIVISOR, replace=False, shuffle=False)] = 1
        return filter_rows_by_bin(is_for_pruning, _UNFLAGGED, rows), filter_rows_by_bin(is_for_pruning, _FLAGGED, rows)

    def grow_rule(self, rule: BinnedBox, rows: np.ndarray) -> BinnedBox:
        """Add the test with the best FOIL gain, until no negative row is left."""
        rows = self.bins.filter_rows(rule, rows)
        while self.bins.features and len(rule) < _MAX_TESTS:
            positive, negative = self.sum_weights(rows)
            if positive <= 0 or negative <= 0:
                break
            candidates = CandidateSplits(self.bins, rows, self.masses)
            test, gain = candidates.select_best_test(_compute_foil_gains(candidates.sums, positive, negative))
            if gain <= _MIN_GAIN:
                break
            rule = rule.append_test(test)
            rows = self.bins.filter_rows([test], rows)
        return rule

    def prune_rule(self, rule: BinnedBox, rows: np.ndarray, pruning_metric: PruningMetric) -> BinnedBox:
        """Return the shortest prefix of `rule` that maximizes `pruning_metric` on `rows`."""
        if not rule:
            return rule
        scores = []
        for test in rule:
            rows = self.bins.filter_rows([test], rows)
            scores.append(pruning_metric(*self.sum_weights(rows)))
        return BinnedBox(rule[: int(np.argmax(scores)) + 1])

    def compute_description_length(self, rules: Sequence[BinnedBox]) -> float:
        """Compute the bits that encode the rules and the rows that they misclassify."""
        false_negatives, true_negatives = self.sum_weights(self.find_uncovered_rows(rules))
        positives, negatives = self.sum_weights(self.rows)
        true_positives = max(positives - false_negatives, 0)
        false_positives = max(negatives - true_negatives, 0)

        bits = _THEORY_BITS_WEIGHT * sum(self._compute_rule_bits(rule) for rule in rules)
        bits += _compute_subset_bits(true_positives, false_positives)
        bits += _compute_subset_bits(false_negatives, true_negatives)
        # Rules that are mostly wrong code the rows well too, but classify them badly: name each surplus error.
        bits += max(false_positives - true_positives, 0) * math.log2(len(self.rows) + 1)
        return bits

    def _compute_rule_bits(self, rule: BinnedBox) -> float:
        """Compute the bits that encode the number of tests, and which of all possible tests they are."""
        return math.log2(len(rule)) + _compute_subset_bits(len(rule), self._n_possible_tests - len(rule))

    def _get_coverage_flags(self, rule: BinnedBox) -> np.ndarray:
        key = rule.key
        if key not in self._coverage_cache:
            is_covered = self._create_zero_flags()
            is_covered[self.bins.filter_rows(rule, self.rows)] = 1
            self._coverage_cache[key] = is_covered
        return self._coverage_cache[key]

    def _create_zero_flags(self) -> np.ndarray:
        return np.zeros(len(self.masses), dtype=np.uint8)


def compute_accuracy_gain(positive: float, negative: float) -> float:
    """Compute the correctly classified weight that a rule covering these weights adds."""
    return positive - negative


def compute_laplace_precision(positive: float, negative: float) -> float:
    return (positive + 1) / (positive + negative + 2)


def _compute_foil_gains(sums: np.ndarray, positive_before: float, negative_before: float) -> np.ndarray:
    """Compute the positive weight that a test keeps, times the logarithm of its precision lift.

    `sums`, of shape (..., 2), holds the positive and the negative weight that passes each test.
    """
    positive = np.maximum(sums[..., 0], MASS_EPSILON)
    negative = np.maximum(sums[..., 1], 0)
    lift = positive / (positive + negative) * (positive_before + negative_before) / positive_before
    return positive * np.log(lift)


def _compute_subset_bits(n_selected: float, n_others: float) -> float:
    """Compute the bits that it takes to say which items are chosen: log2 of a binomial coefficient."""
    nats = math.lgamma(n_selected + n_others + 1) - math.lgamma(n_selected + 1) - math.lgamma(n_others + 1)
    return nats / math.log(2)


class _SequentialCovering(WhiteBox):
    """A learner that covers the classes from the rarest up. The most common is the default."""

    needs_classes = True
    takes_weights = True

    @abstractmethod
    def _cover_class(self, problem: OneVsRestProblem, limit: int) -> list[BinnedBox]:
        """Learn at most `limit` rules for one class."""

    @override
    def learn_rules(self, sample: Sample, max_rules: int | None, rng: np.random.Generator) -> list[Rule]:
        max_rules = max_rules or DEFAULT_MAX_RULES
        classes = sample.schema.classes or ()
        bins = Bins(sample, _N_BINS)
        rows = np.arange(len(sample))
        class_masses = MajorityApproximation(sample).compute_class_weights(sample, rows)
        *rarer_labels, default_label = np.argsort(class_masses, kind="stable").tolist()

        rules = []
        for label in rarer_labels:
            if max_rules == 1 or not class_masses[label]:
                continue
            positive = sample.compute_class_mass(label)
            negative = sample.row_weights - positive
            problem = OneVsRestProblem(bins, np.column_stack([positive, negative]), rows, rng)
            boxes = self._cover_class(problem, max_rules - 1)
            rules += [Rule(bins.build_body(box), Label(classes[label])) for box in boxes]
            rows = problem.find_uncovered_rows(boxes)
        rules.append(Rule((), Label(classes[default_label])))
        return select_best_rules(rules, max_rules, sample)


class IREP(_SequentialCovering):
    """A learner that prunes each rule for accuracy, and stops when rules misclassify most of their pruning rows."""

    @override
    def _cover_class(self, problem: OneVsRestProblem, limit: int) -> list[BinnedBox]:
        rules: list[BinnedBox] = []
        n_failures = 0
        while len(rules) < limit and n_failures <= _MAX_RETRIES:
            rule = _learn_next_rule(problem, rules, compute_accuracy_gain)
            if rule is None:
                n_failures += 1
            else:
                rules.append(rule)
        return rules


class RIPPER(_SequentialCovering):
    """A learner that prunes each rule for precision, stops by description length, and then optimizes the rules.

    Parameters
    ----------
    n_passes : int, default=2
        How often each rule is optimized.
    """

    def __init__(self, n_passes: int = 2) -> None:
        self.n_passes = n_passes

    @override
    def _check_parameters(self) -> None:
        IntegerRange(0).validate("n_passes", self.n_passes)

    @override
    def _cover_class(self, problem: OneVsRestProblem, limit: int) -> list[BinnedBox]:
        rules = _compress_rule_set(problem, _extend_rule_set(problem, [], limit))
        for _ in range(self.n_passes):
            rules = _optimize_rule_set(problem, rules)
            rules = _compress_rule_set(problem, _extend_rule_set(problem, rules, limit))
        return rules


def _learn_next_rule(
    problem: OneVsRestProblem, rules: list[BinnedBox], pruning_metric: PruningMetric
) -> BinnedBox | None:
    """Learn a rule for the uncovered rows. Return None if it is no better than chance on its pruning rows."""
    growing_rows, pruning_rows = problem.split_grow_prune_rows(problem.find_uncovered_rows(rules))
    rule = problem.prune_rule(problem.grow_rule(BinnedBox(), growing_rows), pruning_rows, pruning_metric)
    positive, negative = problem.sum_weights(problem.bins.filter_rows(rule, pruning_rows))
    return rule if rule and positive > negative else None


def _extend_rule_set(problem: OneVsRestProblem, rules: list[BinnedBox], limit: int) -> list[BinnedBox]:
    """Add rules until the description would be 64 bits longer than the shortest so far."""
    min_bits = problem.compute_description_length(rules)
    n_failures = 0
    while len(rules) < limit and n_failures <= _MAX_RETRIES:
        rule = _learn_next_rule(problem, rules, compute_laplace_precision)
        if rule is None:
            n_failures += 1
            continue
        longer = [*rules, rule]
        bits = problem.compute_description_length(longer)
        if bits > min_bits + _MAX_SURPLUS_BITS:
            break
        rules = longer
        min_bits = min(min_bits, bits)
    return rules


def _compress_rule_set(problem: OneVsRestProblem, rules: list[BinnedBox]) -> list[BinnedBox]:
    """Drop each rule that lengthens the description, from the last to the first."""
    bits = problem.compute_description_length(rules)
    for index in reversed(range(len(rules))):
        others = rules[:index] + rules[index + 1 :]
        bits_without = problem.compute_description_length(others)
        if bits_without < bits:
            rules = others
            bits = bits_without
    return rules


def _optimize_rule_set(problem: OneVsRestProblem, rules: list[BinnedBox]) -> list[BinnedBox]:
    """Replace each rule in turn by the best of itself, a newly grown replacement, and a revision grown from it."""
    for index in range(len(rules)):
        before = rules[:index]
        after = rules[index + 1 :]
        growing_rows, pruning_rows = problem.split_grow_prune_rows(problem.find_uncovered_rows(before + after))
        replacement = problem.prune_rule(
            problem.grow_rule(BinnedBox(), growing_rows), pruning_rows, compute_accuracy_gain
        )
        revision = problem.prune_rule(
            problem.grow_rule(rules[index], growing_rows), pruning_rows, compute_accuracy_gain
        )
        variants = [[*before, rule, *after] for rule in (rules[index], replacement, revision) if rule]
        rules = min(variants, key=problem.compute_description_length)
    return rules
