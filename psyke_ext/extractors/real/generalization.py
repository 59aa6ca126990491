"""REAL's generalization step: one example becomes a rule, which is widened while it stays pure enough."""

from collections.abc import Sequence

import numpy as np

from psyke_ext.data.binning import BinnedBox, Bins, BinTest
from psyke_ext.kernels.histograms import find_best_bin_set

_N_PASSES = 3
_MIN_IMPURITY = 1e-9  # keeps the gain of a wrong row finite


def generalize_example(
    bins: Bins, labels: np.ndarray, example: int, order: Sequence[int], tolerance: float
) -> BinnedBox:
    """Return the rule that grows from the row `example`.

    `labels` is of shape (n_rows,), `order` lists the features in the order in which to try dropping them, and `REAL`
    describes `tolerance`.
    """
    rule = _RuleGeneralizer(bins, example, order, _compute_row_gains(labels == labels[example], tolerance))
    for _ in range(_N_PASSES):
        for feature in list(rule.tests):
            rule.try_drop_test(feature)
        for feature in reversed(rule.tests):
            rule.refit_test(feature)
    return rule.to_box()


def _compute_row_gains(is_same_class: np.ndarray, tolerance: float) -> np.ndarray:
    """Compute each row's gain, such that a region's total is positive if and only if it is pure enough.

    If a tenth of a region's rows may be of other classes, each of those gets -9, against 1 for any other row.
    """
    allowed_impurity = max(tolerance * (1 - is_same_class.mean()), _MIN_IMPURITY)
    return np.where(is_same_class, 1, 1 - 1 / allowed_impurity)


class _RuleGeneralizer:
    """A rule that starts with the example's own bin on every feature.

    Attributes
    ----------
    tests : dict of int to BinTest
        By feature.
    fails : dict of int to array of shape (n_rows,)
        Whether each row fails the feature's test.
    n_failed : array of shape (n_rows,)
        How many of the tests each row fails.
    """

    def __init__(self, bins: Bins, example: int, order: Sequence[int], gains: np.ndarray) -> None:
        self.bins = bins
        self.example_bins = bins.codes[:, example]
        self.gains = gains
        self.tests: dict[int, BinTest] = {}
        self.fails: dict[int, np.ndarray] = {}
        self.n_failed = np.zeros(len(gains), dtype=np.int16)
        for feature in order:
            self.tests[feature] = BinTest(feature, np.arange(bins.width) == self.example_bins[feature])
            self.fails[feature] = bins.codes[feature] != self.example_bins[feature]
            self.n_failed += self.fails[feature]

    def try_drop_test(self, feature: int) -> None:
        """Drop a test if the rows that it alone keeps out are pure enough."""
        is_gained = (self.n_failed == 1) & self.fails[feature]
        if self.gains[is_gained].sum() >= 0:
            self.n_failed -= self.fails[feature]
            del self.tests[feature]

    def refit_test(self, feature: int) -> None:
        """Let a test admit the bins that gain most, among the rows that pass all the other tests."""
        bins = self.bins
        self.n_failed -= self.fails[feature]
        passes_others = self.n_failed == 0
        bin_gains = np.bincount(bins.codes[feature, passes_others], self.gains[passes_others], bins.sizes[feature])
        bin_gains[self.example_bins[feature]] = np.abs(bin_gains).sum() + 1  # so that the example stays inside
        test = self.tests[feature]
        find_best_bin_set(bin_gains, bins.is_number[feature], test.allowed, 0.0)  # overwrites `test.allowed`
        self.fails[feature] = ~bins.evaluate_test(test)
        self.n_failed += self.fails[feature]

    def to_box(self) -> BinnedBox:
        """Return the tests that keep some row out."""
        return BinnedBox(test for test in self.tests.values() if self.fails[test.feature].any())
