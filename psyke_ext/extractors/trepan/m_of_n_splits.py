"""TREPAN's split: the best single test, grown into an M-of-N by hill climbing on information gain.

Gains are in nats and summed over the rows, which makes them logarithms of likelihood ratios. So a step is significant
if it gains more than a *penalty* of log(number of tests tried / significance).
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from psyke_ext.data.binning import FIRST_BIN, Bins, BinTest, rank_by_frequency
from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.splits import ABOVE_SIDES, BELOW_SIDES, CandidateSplits
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.premises import Premise

_MAX_CLASSES = 16  # the rarer ones count as one


@dataclass(frozen=True)
class _MOfNSplit:
    """The split on whether at least `m` of the tests hold, with its information gain."""

    m: int
    tests: tuple[BinTest, ...]
    gain: float


def find_best_split(
    sample: Sample, max_members: int, significance: float, excluded_features: Collection[str]
) -> list[Premise] | None:
    """Return a conjunction, or one M-of-N without `excluded_features`; None if no split is significant."""
    if not sample.columns:
        return None
    search = _MOfNSearch(sample, significance, excluded_features)
    split = search.find_best_single_test()
    if split.gain <= search.penalty:
        return None
    split = search.prune_split(search.grow_split(split, max_members))
    return _build_premises(split, search.bins)


def _build_premises(split: _MOfNSplit, bins: Bins) -> list[Premise]:
    conditions = tuple(bins.build_condition(*test) for test in split.tests)
    if split.m == len(conditions):
        return list(conditions)
    if split.m == 1:  # which side of a split passes is free, and "none of these" is a plain conjunction
        return [condition.complement() for condition in conditions]
    return [AtLeast(split.m, conditions)]


class _MOfNSearch:
    """The steps from one M-of-N to a better one, on the rows of one node."""

    def __init__(self, sample: Sample, significance: float, excluded_features: Collection[str]) -> None:
        self.bins = Bins(sample)
        self.penalty = math.log(self.bins.sizes.sum() / significance)
        self._is_excluded = np.array([name in excluded_features for name in sample.columns])
        class_ranks = np.minimum(rank_by_frequency(np.bincount(sample.outputs)), _MAX_CLASSES - 1)
        labels = class_ranks[sample.outputs]
        self._one_hot = np.eye(labels.max() + 1)[labels]  # of shape (n_rows, n_classes), the most common class first
        self._class_counts = self._one_hot.sum(axis=0)

    def find_best_single_test(self) -> _MOfNSplit:
        return self._extend_split((), m=1)

    def grow_split(self, split: _MOfNSplit, max_members: int) -> _MOfNSplit:
        """Apply the better of the paper's two operators, M-of-(N+1) and (M+1)-of-(N+1), while that is significant."""
        while len(split.tests) < max_members and not self._is_excluded[split.tests[0].feature]:
            longer = _select_best_split(self._extend_split(split.tests, m) for m in (split.m, split.m + 1))
            if longer.gain <= split.gain + self.penalty:
                break
            split = self._refit_tests(longer)
        return split

    def prune_split(self, split: _MOfNSplit) -> _MOfNSplit:
        """Drop tests while the loss is not significant."""
        while len(split.tests) > 1:
            shorter = _select_best_split(self._iter_reduced_splits(split))
            if shorter.gain <= split.gain - self.penalty:
                break
            split = shorter
        return split

    def _extend_split(self, tests: tuple[BinTest, ...], m: int) -> _MOfNSplit:
        """Return the best split on `m` of `tests` and one more, which decides the rows that pass `m - 1`."""
        n_passed = self._count_passed_tests(tests)
        undecided = np.flatnonzero(n_passed == m - 1)
        candidates = CandidateSplits(self.bins, undecided, self._one_hot)
        gains = self._compute_gains(candidates.sums + self._one_hot[n_passed >= m].sum(axis=0))
        n_passing = candidates.sums.sum(axis=-1)
        is_trivial = (n_passing == 0) | (n_passing == len(undecided))
        gains[is_trivial] = -np.inf
        self._mask_conflicting_tests(tests, gains)
        test, gain = candidates.select_best_test(gains)
        return _MOfNSplit(m, (*tests, test), gain)

    def _mask_conflicting_tests(self, tests: tuple[BinTest, ...], gains: np.ndarray) -> None:
        """Mask the candidates that conflict with `tests` in `gains`, of shape (n_sides, n_features, n_split_points).

        A feature comes only once, except that a number may give the two ends of an interval.
        """
        if tests:
            gains[:, self._is_excluded] = -np.inf
        for feature, allowed in tests:
            if not self.bins.is_number[feature]:
                gains[:, feature] = -np.inf
            elif allowed[FIRST_BIN]:
                gains[BELOW_SIDES, feature] = -np.inf
            else:
                gains[ABOVE_SIDES, feature] = -np.inf

    def _refit_tests(self, split: _MOfNSplit) -> _MOfNSplit:
        """Choose each test again beside the others: the first moves to the end, or a better one takes its place."""
        for _ in range(len(split.tests)):
            first = split.tests[0]
            others = split.tests[1:]
            rotated = _MOfNSplit(split.m, (*others, first), split.gain)
            split = _select_best_split([rotated, self._extend_split(others, split.m)])
        return split

    def _iter_reduced_splits(self, split: _MOfNSplit) -> Iterator[_MOfNSplit]:
        """Yield each valid split with one test fewer: (M-1)-of-(N-1) and M-of-(N-1)."""
        for dropped in range(len(split.tests)):
            tests = split.tests[:dropped] + split.tests[dropped + 1 :]
            n_passed = self._count_passed_tests(tests)
            for m in {max(split.m - 1, 1), min(split.m, len(tests))}:
                passing_counts = self._one_hot[n_passed >= m].sum(axis=0)
                yield _MOfNSplit(m, tests, float(self._compute_gains(passing_counts)))

    def _count_passed_tests(self, tests: tuple[BinTest, ...]) -> np.ndarray:
        n_passed = np.zeros(len(self._one_hot), dtype=np.int8)
        for test in tests:
            n_passed += self.bins.evaluate_test(test)
        return n_passed

    def _compute_gains(self, passing_counts: np.ndarray) -> np.ndarray:
        """Compute the gains of splits, from the classes of the rows that pass each, of shape (..., n_classes)."""
        failing_counts = self._class_counts - passing_counts
        return (
            _compute_entropy(self._class_counts) - _compute_entropy(passing_counts) - _compute_entropy(failing_counts)
        )


def _select_best_split(splits: Iterable[_MOfNSplit]) -> _MOfNSplit:
    """Return the first split of the highest gain."""
    return max(splits, key=lambda split: split.gain)


def _compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Compute the entropy of class counts, of shape (..., n_classes), times the number of rows."""
    sizes = counts.sum(axis=-1)
    return xlogy(sizes, sizes) - xlogy(counts, counts).sum(axis=-1)
