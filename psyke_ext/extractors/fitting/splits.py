"""All one-sided tests on some binned rows, with the sums of the rows that pass each.

Split point `s` of a feature lies after its bin `s`. A test takes one *side* of it, with or without the missing values.
"""

import numpy as np

from psyke_ext.data.binning import FIRST_BIN, MISSING_BIN, Bins, BinTest
from psyke_ext.kernels.histograms import compute_histograms

BELOW, ABOVE, BELOW_OR_MISSING, ABOVE_OR_MISSING = range(4)
BELOW_SIDES = slice(BELOW, None, 2)
ABOVE_SIDES = slice(ABOVE, None, 2)

MASS_EPSILON = 1e-300  # replaces zero under a division or a logarithm


class CandidateSplits:
    """The tests on `rows`, which are indices in the binned sample.

    `values`, of shape (n_sample_rows, n_columns), holds what is added up, such as a row's weight in each class.
    Categories are sorted by the first column's proportion of all the columns.

    Attributes
    ----------
    sums : array of shape (n_sides, n_features, n_split_points, n_columns)
        Over the rows that pass each test. There are four sides, or two if no value is missing.
    """

    def __init__(self, bins: Bins, rows: np.ndarray, values: np.ndarray) -> None:
        self.bins = bins
        by_bin = compute_histograms(bins.codes, rows, values, bins.width)
        self._is_occupied = np.abs(by_bin) @ np.ones(values.shape[1]) > 0  # faster than a sum over so short an axis
        self._category_orders = {}
        for feature in np.flatnonzero(~bins.is_number).tolist():
            order = _sort_bins_by_proportion(by_bin[feature], self._is_occupied[feature])
            by_bin[feature, FIRST_BIN:] = by_bin[feature, order]
            self._category_orders[feature] = order

        missing = by_bin[:, MISSING_BIN, None].copy()
        by_bin[:, MISSING_BIN] = 0
        below = by_bin.cumsum(axis=1)
        above = below[:, -1:] - below
        sides = [below, above]
        if missing.any():
            sides += [below + missing, above + missing]
        self.sums = np.array(sides)

    def select_best_test(self, scores: np.ndarray) -> tuple[BinTest, float]:
        """Return the best test and its score. `scores` is of shape (n_sides, n_features, n_split_points)."""
        side, feature, split_point = map(int, np.unravel_index(scores.argmax(), scores.shape))
        return self._build_test(side, feature, split_point), float(scores[side, feature, split_point])

    def _build_test(self, side: int, feature: int, split_point: int) -> BinTest:
        is_below = np.zeros(self.bins.width, dtype=bool)
        if feature in self._category_orders:
            is_below[self._category_orders[feature][:split_point]] = True
        else:
            is_below[FIRST_BIN : center_split_point(self._is_occupied[feature], split_point) + 1] = True
        allowed = is_below if side in (BELOW, BELOW_OR_MISSING) else ~is_below
        allowed[MISSING_BIN] = side in (BELOW_OR_MISSING, ABOVE_OR_MISSING)
        return BinTest(feature, allowed)


def center_split_point(is_occupied: np.ndarray, split_point: int) -> int:
    """Return an equivalent split point in the middle of the empty bins around `split_point`.

    `is_occupied`, of shape (width,), flags the bins that hold a row. If those are bins 2 and 7, the split points 2 to 6
    are equivalent, and 4 is returned. A split point with no row on one side moves to that end.
    """
    occupied_below = FIRST_BIN + np.flatnonzero(is_occupied[FIRST_BIN : split_point + 1])
    occupied_above = split_point + 1 + np.flatnonzero(is_occupied[split_point + 1 :])
    if not len(occupied_below):
        return 0
    if not len(occupied_above):
        return len(is_occupied)
    return int(occupied_below[-1] + occupied_above[0] - 1) // 2


def _sort_bins_by_proportion(sums: np.ndarray, is_occupied: np.ndarray) -> np.ndarray:
    """Sort a feature's bins by the first column's proportion of `sums`, of shape (width, n_columns), empty last."""
    sums = sums[FIRST_BIN:]
    proportions = sums[:, 0] / np.maximum(sums.sum(axis=1), MASS_EPSILON)
    return FIRST_BIN + np.argsort(np.where(is_occupied[FIRST_BIN:], -proportions, 1), kind="stable")
