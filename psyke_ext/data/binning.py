"""Binning of columns: thresholds, the byte codes that the compiled kernels read, and boxes over those codes.

n ascending thresholds define n + 1 bins. As in a rule, a threshold belongs to the bin below it: 10 and 20 define the
bins `x <= 10`, `10 < x <= 20` and `x > 20`. Quantile and uniform thresholds have two variants. The exact one is for
explicit discretization. The rounded one is for learners, whose thresholds appear in rules and so need few digits.

In `Bins`, bin 0 holds missing values, and the bins of a numeric feature follow in order. Each category has one bin,
except that the rarest share the last bin if there are too many. Ordered categories are binned by their indices.

A *test* is a mask over the bins of one feature, and a *box* is a conjunction of tests. With the thresholds 30 and 60:

    bin        0        1          2               3
    holds      missing  age <= 30  30 < age <= 60  age > 60
    allowed    True     False      True            True        is the condition (age > 30 or missing)
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from psyke_ext.data.sample import Body, Sample
from psyke_ext.predictors.outputs import infer_task
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import find_shortest_decimal, round_within_tolerance, select_threshold
from psyke_ext.rules.encoding import MISSING_CODE, Columns
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition, conjoin_conditions

_RANK_TOLERANCE_DIVISOR = 3  # a rounded threshold may move past a third of a bin's rows
_WIDTH_TOLERANCE_DIVISOR = 8  # or by an eighth of a bin's width
_MARGIN_DIVISOR = 100  # it stays a hundredth of its interval away from both endpoints
_COINCIDENCE_TOLERANCE = 1e-6  # a threshold within this fraction of a bin's width coincides with a value
_SIGNIFICANT_DIGITS = 12  # further digits are rounding noise, as in 0.30000000000000004

MAX_BINS = 255  # with the bin for missing values, the indices fit in a byte
MISSING_BIN = 0
FIRST_BIN = 1

# Further digits depend on the processor, and must not break ties between equal values.
_DIRECTION_DIGITS = 9
_SCORE_DIGITS = 12


def compute_bin_indices(values: np.ndarray, thresholds: np.ndarray, missing_index: float) -> np.ndarray:
    """Return the zero-based bin of each of `values`, of shape (n_rows,), or `missing_index` for NaN."""
    return np.where(np.isnan(values), missing_index, np.searchsorted(thresholds, values))


def sort_non_missing(values: np.ndarray) -> np.ndarray:
    sorted_values = np.sort(values)
    return sorted_values[: np.searchsorted(sorted_values, np.nan)]  # NaN sorts last


def compute_uniform_edges(low: float, high: float, n_bins: int) -> np.ndarray:
    """Return the edges of equal-width bins, including `low` and `high`, of shape (n_bins + 1,)."""
    return np.linspace(low, high, n_bins + 1)


def compute_uniform_thresholds(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the thresholds of equal-width bins over the range of `values`, of shape (n_rows,)."""
    sorted_values = sort_non_missing(values)
    if not len(sorted_values) or sorted_values[0] == sorted_values[-1]:
        return np.zeros(0)
    thresholds = sorted_values[0] + _compute_quantile_levels(n_bins) * (sorted_values[-1] - sorted_values[0])
    return np.array([float(f"{threshold:.{_SIGNIFICANT_DIGITS}g}") for threshold in thresholds])


def compute_quantile_thresholds(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return a threshold above each quantile of `values`, of shape (n_rows,). Ties can reduce the number of bins."""
    distinct, ranks = np.unique(sort_non_missing(values), return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(0)
    quantile_ranks = np.quantile(ranks, _compute_quantile_levels(n_bins), method="inverted_cdf")
    return _compute_thresholds_above_ranks(distinct, quantile_ranks)


def compute_supervised_thresholds(values: np.ndarray, targets: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the thresholds of a tree with `n_bins` leaves that predicts `targets` from `values`, both (n_rows,)."""
    is_present = ~np.isnan(values)
    distinct, ranks = np.unique(values[is_present], return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(0)
    targets = targets[is_present]
    tree_class = DecisionTreeClassifier if infer_task(targets) == "classification" else DecisionTreeRegressor
    # The tree sees ranks, since it works in float32 and would merge close values.
    nodes = tree_class(max_leaf_nodes=n_bins, random_state=0).fit(ranks[:, None], targets).tree_
    is_split = nodes.feature == 0
    return _compute_thresholds_above_ranks(distinct, nodes.threshold[is_split])


def compute_rounded_quantile_thresholds(values: np.ndarray, max_bins: int, is_integer: bool) -> np.ndarray:
    """Return a rounded threshold near each quantile or, if there are few distinct values, between each adjacent pair.

    `values` has the shape (n_rows,), and `is_integer` requests integer thresholds. A value that spans several quantiles
    gets a threshold on both sides, and thus its own bin.
    """
    sorted_values = sort_non_missing(values)
    boundaries = np.flatnonzero(sorted_values[1:] > sorted_values[:-1])  # each is the index of the value below it
    if len(boundaries) < max_bins:
        return _compute_thresholds_between_values(sorted_values, boundaries, is_integer)

    selected = _select_quantile_boundaries(boundaries, len(sorted_values), max_bins)
    slack = len(sorted_values) // max_bins // _RANK_TOLERANCE_DIVISOR
    lowest_boundaries = boundaries[np.searchsorted(boundaries, selected - slack)]
    highest_boundaries = boundaries[np.searchsorted(boundaries, selected + slack, "right") - 1]
    lows = sorted_values[lowest_boundaries].tolist()
    highs = sorted_values[highest_boundaries + 1].tolist()

    thresholds = set()
    for low, quantile, high in zip(lows, sorted_values[selected].tolist(), highs, strict=True):
        margin = (high - low) / _MARGIN_DIVISOR
        threshold = find_shortest_decimal(low + margin, high - margin, quantile)
        thresholds.add(float(math.floor(threshold)) if is_integer else threshold)
    return np.array(sorted(thresholds))


def compute_rounded_uniform_thresholds(
    sorted_values: np.ndarray, low: float, high: float, n_bins: int, is_integer: bool
) -> np.ndarray:
    """Return rounded thresholds of nearly equal-width bins, strictly between `low` and `high`.

    `sorted_values` is the result of `sort_non_missing`, and `is_integer` requests integer thresholds. Rounding can
    reduce the number of bins.
    """
    step = (high - low) / n_bins
    exact_thresholds = compute_uniform_edges(low, high, n_bins)[1:-1].tolist()
    thresholds = [round_within_tolerance(threshold, step / _WIDTH_TOLERANCE_DIVISOR) for threshold in exact_thresholds]
    if is_integer:
        thresholds = [float(round(threshold)) for threshold in thresholds]
    elif len(sorted_values):
        thresholds = _shift_thresholds_off_values(thresholds, sorted_values, step)
    return np.array(sorted({threshold for threshold in thresholds if low < threshold < high}))


def _compute_quantile_levels(n_bins: int) -> np.ndarray:
    """Return the inner quantile levels, such as 1/4, 2/4 and 3/4 for four bins."""
    return np.arange(1, n_bins) / n_bins


def _compute_thresholds_between_values(
    sorted_values: np.ndarray, boundaries: np.ndarray, is_integer: bool
) -> np.ndarray:
    """Return, for each index in `boundaries`, a rounded threshold between that sorted value and the next."""
    neighbors = zip(sorted_values[boundaries].tolist(), sorted_values[boundaries + 1].tolist(), strict=True)
    return np.array([select_threshold(below, above, is_integer) for below, above in neighbors], dtype=np.float64)


def _compute_thresholds_above_ranks(distinct: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return a threshold above the distinct value of each rank, or below it for the maximum."""
    boundaries = np.unique(np.minimum(ranks.astype(int), len(distinct) - 2))
    return _compute_thresholds_between_values(distinct, boundaries, is_integer=not (distinct % 1).any())


def _select_quantile_boundaries(boundaries: np.ndarray, n_values: int, n_bins: int) -> np.ndarray:
    """Return the first boundary at or after each quantile, and also the preceding one where two quantiles share it."""
    quantiles = np.arange(1, n_bins) * n_values // n_bins - 1
    following = np.minimum(np.searchsorted(boundaries, quantiles), len(boundaries) - 1)
    shared = following[1:][following[1:] == following[:-1]]
    preceding = np.maximum(shared - 1, 0)
    return boundaries[np.union1d(following, preceding)]


def _shift_thresholds_off_values(thresholds: list[float], sorted_values: np.ndarray, step: float) -> list[float]:
    """Move each threshold that coincides with a value upward, so that rounding the value cannot change its bin."""
    next_indices = sorted_values.searchsorted(thresholds, "right")
    values_below = sorted_values.take(next_indices - 1, mode="clip").tolist()
    values_above = sorted_values.take(next_indices, mode="clip").tolist()
    shifted = []
    for threshold, below, above in zip(thresholds, values_below, values_above, strict=True):
        if below < above and threshold - below <= _COINCIDENCE_TOLERANCE * step:
            threshold = select_threshold(below, min(above, threshold + step), is_integral=False)
        shifted.append(threshold)
    return shifted


class BinTest(NamedTuple):
    """A feature index and the mask of its allowed bins, of shape (width,)."""

    feature: int
    allowed: np.ndarray


class BinnedBox(tuple[BinTest, ...]):
    """A conjunction of tests, in insertion order. The empty box contains every row."""

    @property
    def features(self) -> list[int]:
        return [test.feature for test in self]

    @property
    def key(self) -> bytes:
        """A hashable, comparable representation of the box."""
        return b"".join(test.feature.to_bytes(4) + test.allowed.tobytes() for test in self)

    def append_test(self, test: BinTest) -> BinnedBox:
        """Return the box with `test` appended, even if it already tests that feature."""
        return BinnedBox((*self, test))

    def replace_test(self, test: BinTest) -> BinnedBox:
        """Return the box with `test` replacing the test of the same feature, or appended if there is none."""
        if test.feature not in self.features:
            return self.append_test(test)
        return BinnedBox(test if existing.feature == test.feature else existing for existing in self)

    def intersect_test(self, test: BinTest) -> BinnedBox:
        """Return the intersection of the box and `test`, still with one test per feature."""
        for index, (feature, allowed) in enumerate(self):
            if feature == test.feature:
                intersection = BinTest(feature, allowed & test.allowed)
                return BinnedBox((*self[:index], intersection, *self[index + 1 :]))
        return self.append_test(test)

    def drop_feature(self, feature: int) -> BinnedBox:
        return BinnedBox(test for test in self if test.feature != feature)


class Bins:
    """The bins of each feature of a sample, and the bin of each of its values.

    Attributes
    ----------
    features : list of Feature
    is_number : array of shape (n_features,)
        Whether the bins are ordered, as for numbers and ordered categories. A test then allows a contiguous range.
    tables : list of arrays
        The thresholds of a numeric feature, or the bin of each code of a categorical one.
    sizes : array of shape (n_features,)
        The number of bins of each feature, including the bin for missing values.
    width : int
        The largest size.
    codes : array of shape (n_features, n_rows)
        The bin of each of the sample's values.
    """

    def __init__(
        self,
        sample: Sample,
        max_bins: int = MAX_BINS,
        adjust_thresholds: Callable[[Feature, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Bin `sample`. `adjust_thresholds` maps a numeric feature's quantile thresholds to the final ones."""
        self.features = sample.features
        self.is_number = np.array([feature.is_orderable for feature in self.features], dtype=bool)
        self.tables: list[np.ndarray] = []
        self.sizes = np.empty(len(self.features), dtype=np.int64)
        for feature_index, feature in enumerate(self.features):
            values = sample.columns[feature.name]
            if feature.is_number:
                table = compute_bin_thresholds(values, max_bins, feature.is_integral)
                if adjust_thresholds is not None:
                    table = adjust_thresholds(feature, table).astype(np.float64)
                last_bin = FIRST_BIN + len(table)
            else:
                build_table = _build_ordinal_bin_table if feature.ordered else _build_category_bin_table
                table = build_table(feature, values)
                last_bin = table.max()
            self.tables.append(table)
            self.sizes[feature_index] = last_bin + 1
        self.width = int(self.sizes.max(initial=FIRST_BIN + 1))
        self.codes = self.encode(sample.columns, len(sample))

    def encode(self, columns: Columns, n_rows: int) -> np.ndarray:
        """Return the bins of encoded rows, as bytes of shape (n_features, n_rows)."""
        from psyke_ext.kernels.histograms import digitize_values  # loads numba

        codes = np.empty((len(self.features), n_rows), dtype=np.uint8)
        for feature, table, feature_codes in zip(self.features, self.tables, codes, strict=True):
            values = columns[feature.name]
            if feature.is_number:
                # Numba would recompile the kernel for an array that is strided or read-only.
                digitize_values(np.require(values, np.float64, ["C", "W"]), table, feature_codes)
            else:
                feature_codes[:] = table[values.astype(np.intp)]
        return codes

    def evaluate_test(self, test: BinTest) -> np.ndarray:
        """Return the mask of the sample rows that pass `test`, of shape (n_rows,)."""
        return test.allowed.take(self.codes[test.feature])

    def filter_rows(self, tests: Iterable[tuple[int, np.ndarray]], rows: np.ndarray) -> np.ndarray:
        """Return the sample indices in `rows` that pass all `tests`."""
        from psyke_ext.kernels.histograms import filter_rows_by_bin  # loads numba

        for feature, allowed in tests:
            rows = filter_rows_by_bin(self.codes[feature], allowed, rows)
        return rows

    def build_body(self, tests: Iterable[tuple[int, np.ndarray]]) -> Body:
        """Convert a box to conditions on the original values, one per feature."""
        return conjoin_conditions(self.build_condition(feature, allowed) for feature, allowed in tests)

    def build_condition(self, feature_index: int, allowed: np.ndarray) -> Condition:
        """Convert a test to a condition. The allowed bins of a numeric feature must be contiguous."""
        feature = self.features[feature_index]
        table = self.tables[feature_index]
        if not feature.is_number:
            codes = (MISSING_CODE, *feature.codes.values())
            return OneOf.from_codes(feature, (code for code in codes if allowed[table[code]]))
        missing = bool(allowed[MISSING_BIN])
        allowed_bins = np.flatnonzero(allowed[FIRST_BIN : self.sizes[feature_index]])
        if not len(allowed_bins):
            return Interval.on(feature, 0, 0, missing)
        edges = [-math.inf, *table, math.inf]
        return Interval.on(feature, edges[allowed_bins[0]], edges[allowed_bins[-1] + 1], missing)


def compute_bin_thresholds(values: np.ndarray, max_bins: int, is_integer: bool) -> np.ndarray:
    """Return rounded quantile thresholds, truncated so that the bin indices fit in a byte."""
    return compute_rounded_quantile_thresholds(values, max_bins, is_integer)[: MAX_BINS - 1]


def rank_by_frequency(counts: np.ndarray) -> np.ndarray:
    """Return the zero-based rank of each count in descending order. Ties keep their order."""
    return np.argsort(np.argsort(-counts, kind="stable"))


def _build_ordinal_bin_table(feature: Feature, codes: np.ndarray) -> np.ndarray:
    """Return the bin of each code. An absent category shares a neighbor's bin; an unseen one counts as missing."""
    category_indices = np.arange(len(feature.categories))
    observed = codes[np.isin(codes, category_indices)].astype(np.float64)
    bins = FIRST_BIN + np.searchsorted(compute_bin_thresholds(observed, MAX_BINS, is_integer=True), category_indices)
    return np.array([*bins, MISSING_BIN, MISSING_BIN], dtype=np.intp)


def _build_category_bin_table(feature: Feature, codes: np.ndarray) -> np.ndarray:
    """Return the bin of each code, in descending order of frequency.

    Two more entries follow: an unseen category shares the most frequent one's bin, and MISSING_CODE indexes the last.
    """
    n_categories = len(feature.categories)
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=n_categories)[:n_categories]
    bins = np.minimum(FIRST_BIN + rank_by_frequency(counts), MAX_BINS)
    return np.array([*bins, FIRST_BIN, MISSING_BIN], dtype=np.intp)


def sort_codes_by_output(feature: Feature, sample: Sample) -> np.ndarray:
    """Return the observed codes, including MISSING_CODE, ordered so that those with similar outputs are adjacent.

    For regression or two classes, the best split of this order is the best of all subsets (Breiman et al., 1984). For
    more classes, the order is that of the first principal component of the class distributions.
    """
    codes, groups = np.unique(sample.columns[feature.name], return_inverse=True)
    classes = sample.schema.classes
    if classes is None:
        scores = np.bincount(groups, sample.outputs * sample.frequencies) / np.bincount(groups, sample.weights)
    else:
        counts = count_classes_by_group(groups, len(codes), sample.outputs, len(classes), sample.weights)
        scores = _compute_principal_scores(counts)
    return codes[np.argsort(scores, kind="stable")].astype(np.intp)


def count_classes_by_group(
    groups: np.ndarray, n_groups: int, labels: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the row count of each class in each group, of shape (n_groups, n_classes), from (n_rows,) arrays."""
    counts = np.bincount(groups * n_classes + labels, weights, minlength=n_groups * n_classes)
    return counts.reshape(n_groups, n_classes)


def _compute_principal_scores(counts: np.ndarray) -> np.ndarray:
    """Project each category onto the first principal component of the class distributions.

    `counts` is of shape (n_categories, n_classes).
    """
    sizes = counts.sum(axis=1, keepdims=True)
    deviations = counts / sizes - counts.sum(axis=0) / counts.sum()
    _, _, directions = np.linalg.svd(deviations * np.sqrt(sizes), full_matrices=False)
    direction = directions[0]
    # A singular vector's sign is arbitrary, so let its largest entry be positive.
    largest = np.abs(direction).round(_DIRECTION_DIGITS).argmax()
    scores = deviations @ direction * np.sign(direction[largest])
    return scores.round(_SCORE_DIGITS)
