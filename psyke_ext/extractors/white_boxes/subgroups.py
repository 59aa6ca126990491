"""Subgroup discovery: the box of the highest weighted relative accuracy (WRAcc), by PRIM's peeling or BI's intervals.

A box's WRAcc is its fraction of the rows, times the excess of the target's mean in it over the overall mean. That is a
sum over the box's rows, so each row gets a *gain*, and a search finds the box of the largest total. `gains` is of shape
(n_sample_rows,), and `rows`, the indices to search among, of shape (n_rows,). The *target* of a subgroup is a class
index, or None for a numeric output.

A box found on generated rows is tested on the real ones. A *bound* is one end of a numeric range, or a whole test on a
category. A search tries many, so a p-value must be below 5% divided by the number of candidate bounds.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from scipy.stats import hypergeom, norm, rankdata

from psyke_ext.data.binning import FIRST_BIN, BinnedBox, Bins, BinTest
from psyke_ext.data.sample import Body, Sample
from psyke_ext.data.weights import compute_effective_sample_size, is_integer_valued
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.fitting.approximations import (
    ConstantApproximation,
    MajorityApproximation,
    compute_mean_and_std,
)
from psyke_ext.extractors.fitting.postprocessing import fit_rule_outputs
from psyke_ext.extractors.fitting.splits import center_split_point
from psyke_ext.extractors.white_boxes.base import WhiteBox, select_by_cross_validation
from psyke_ext.kernels.histograms import compute_histograms, find_best_bin_set
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import normalize_label
from psyke_ext.type_aliases import ClassLabel
from psyke_ext.validation import IntegerRange, NumberRange

_MAX_PEELS = 99
_SUM_TOLERANCE = 1e-9  # sums that differ by less are equal

_GAIN, _SIZE = 0, 1  # the columns that a peel adds up
_LOWER_TAIL, _UPPER_TAIL, _SINGLE_BINS = 0, 1, 2  # the indices of one feature's peels: two tails, then each bin

_SIGNIFICANCE_LEVEL = 0.05
_BOUNDS_PER_FEATURE = 20  # neighboring thresholds split nearly the same rows, so each end counts as ten

ALPHA_CANDIDATES = (0.03, 0.05, 0.07, 0.1, 0.13, 0.16, 0.2)
_MAX_FEATURES = 15
_COUNT_TOLERANCE = 1e-6  # of a count of rows that has been through a division
_N_FEATURE_LIMIT_CANDIDATES = 5
_MIN_MULTI_BOX_FEATURE_LIMIT = 4  # a further box may need more features than the first
_TARGET_DIRECTIONS = ("high", "low")  # what `positive` may be for a number


def peel_box(
    bins: Bins,
    gains: np.ndarray,
    sizes: np.ndarray,
    rows: np.ndarray,
    alpha: float,
    is_allowed: Callable[[np.ndarray], bool] | None = None,
) -> BinnedBox:
    """Peel a fraction `alpha` off one face at a time, and return the best box on the way.

    `sizes`, of the shape of `gains`, says how many rows each stands for. `is_allowed` is given a box's rows, and
    says whether it may be the result.
    """
    values = np.column_stack([gains, sizes])
    box = BinnedBox()
    best_box = box
    best_gain = _SUM_TOLERANCE
    for _ in range(_MAX_PEELS):
        peel = find_best_peel(bins, values, rows, alpha)
        if peel is None:
            break
        box = box.intersect_test(peel)
        rows = bins.filter_rows([peel], rows)
        gain = gains[rows].sum()
        if gain > best_gain + _SUM_TOLERANCE and (is_allowed is None or is_allowed(rows)):
            best_box = box
            best_gain = gain
    return best_box


def find_best_peel(bins: Bins, values: np.ndarray, rows: np.ndarray, alpha: float) -> BinTest | None:
    """Find the test of the least lost gain that removes a tail, a category or a feature's missing values.

    `values`, of shape (n_sample_rows, 2), holds each row's gain and size. None if every peel would leave no row.
    """
    if not bins.features:
        return None
    sums = compute_histograms(bins.codes, rows, values, bins.width)
    total = float(sums[0, :, _SIZE].sum())
    min_size = alpha * total - _SUM_TOLERANCE
    non_missing = sums[:, FIRST_BIN:]
    lower_losses, lower_lengths = _compute_tail_losses(non_missing, min_size, bins.is_number)
    upper_losses, upper_lengths = _compute_tail_losses(non_missing[:, ::-1], min_size, bins.is_number)
    single_losses = _compute_single_bin_losses(sums, total, bins)
    losses = np.concatenate([lower_losses[:, None], upper_losses[:, None], single_losses], axis=1)
    feature, choice = map(int, np.unravel_index(losses.argmin(), losses.shape))
    if losses[feature, choice] == np.inf:
        return None

    allowed = np.ones(bins.width, dtype=bool)
    is_occupied = sums[feature, :, _SIZE] > 0
    if choice == _LOWER_TAIL:
        split_point = center_split_point(is_occupied, lower_lengths[feature])
        allowed[FIRST_BIN : split_point + 1] = False
    elif choice == _UPPER_TAIL:
        split_point = center_split_point(is_occupied, bins.width - 1 - upper_lengths[feature])
        allowed[split_point + 1 :] = False
    else:
        allowed[choice - _SINGLE_BINS] = False
    return BinTest(feature, allowed)


def _compute_tail_losses(sums: np.ndarray, min_size: float, is_number: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute, for each feature, the gain and length of the shortest run of leading bins with `min_size` rows.

    `sums` is of shape (n_features, n_bins, 2). The gain is infinite for a category, and where the run holds no value or
    all of them.
    """
    running = sums.cumsum(axis=1)
    last_bins = (running[:, :, _SIZE] >= min_size).argmax(axis=1)
    gains, sizes = running[np.arange(len(sums)), last_bins].T
    can_peel = is_number & (sizes > 0) & (sizes < running[:, -1, _SIZE])
    return np.where(can_peel, gains, np.inf), last_bins + 1


def _compute_single_bin_losses(sums: np.ndarray, total: float, bins: Bins) -> np.ndarray:
    """Return, by feature and bin, the gain of each bin that can be peeled alone, and infinity for the others.

    Of a number that is only the missing value's, so the bins beyond the last category's are left out.
    """
    n_bins = max(bins.sizes[~bins.is_number].tolist(), default=FIRST_BIN)
    sizes = sums[:, :n_bins, _SIZE]
    can_peel = (sizes > 0) & (sizes < total * (1 - _SUM_TOLERANCE))
    can_peel[bins.is_number, FIRST_BIN:] = False
    return np.where(can_peel, sums[:, :n_bins, _GAIN], np.inf)


def find_best_interval_box(bins: Bins, gains: np.ndarray, rows: np.ndarray, max_features: int) -> BinnedBox:
    """Give one feature at a time its best interval or set, for as long as that improves the box."""
    return refit_box(bins, gains, rows, BinnedBox(), max_features)


def refit_box(bins: Bins, gains: np.ndarray, rows: np.ndarray, box: BinnedBox, max_features: int) -> BinnedBox:
    """Run the search of `find_best_interval_box`, starting from `box`."""
    values = gains[:, None].copy()
    box_gain = gains[bins.filter_rows(box, rows)].sum() if box else 0.0
    while True:
        bin_gains = _compute_bin_gains(bins, values, rows, box)
        open_features = range(len(bins.features)) if len(box) < max_features else box.features
        refits = [_find_best_test(bins, feature, bin_gains[feature]) for feature in open_features]
        if not refits:
            return box
        gain, test = max(refits, key=lambda refit: refit[0])
        if gain <= box_gain + _SUM_TOLERANCE:
            return box
        box = box.replace_test(test)
        box_gain = gain


def _compute_bin_gains(bins: Bins, values: np.ndarray, rows: np.ndarray, box: BinnedBox) -> np.ndarray:
    """Sum the gains by feature and bin, of shape (n_features, width), over the rows that pass the other tests."""
    bin_gains = compute_histograms(bins.codes, bins.filter_rows(box, rows), values, bins.width)[:, :, _GAIN]
    for feature in box.features:
        wider_rows = bins.filter_rows(box.drop_feature(feature), rows)
        histograms = compute_histograms(bins.codes[feature : feature + 1], wider_rows, values, bins.width)
        bin_gains[feature] = histograms[0, :, _GAIN]
    return bin_gains


def _find_best_test(bins: Bins, feature: int, bin_gains: np.ndarray) -> tuple[float, BinTest]:
    """Find the largest gain that one condition on the feature admits, and that condition."""
    allowed = np.zeros(bins.width, dtype=bool)
    gain = find_best_bin_set(bin_gains[: bins.sizes[feature]], bins.is_number[feature], allowed, 0.0)
    return gain, BinTest(feature, allowed)


class BoxSignificanceTest:
    """Significance tests on the real rows that no earlier box covers, in the bins of the searched sample.

    Parameters
    ----------
    real : Sample
    bins : Bins
    target : int or None
        The index of the class of interest, or None for high numbers.
    """

    def __init__(self, real: Sample, bins: Bins, target: int | None) -> None:
        self._bins = copy.copy(bins)
        self._bins.codes = bins.encode(real.columns, len(real))
        self._weights = real.frequencies
        self._are_counts = is_integer_valued(self._weights)
        self._has_classes = target is not None
        # Ranks make the test robust to a few extreme values.
        self._values = rankdata(real.outputs) if target is None else (real.outputs == target).astype(np.float64)
        self._is_remaining = np.ones(len(real), dtype=bool)
        self._n_candidate_bounds = _BOUNDS_PER_FEATURE * max(len(bins.features), 1)

    def remove_covered_rows(self, box: BinnedBox) -> None:
        self._is_remaining &= ~self._compute_inside_mask(box)

    def prune_box(self, box: BinnedBox) -> BinnedBox:
        """Drop the weakest bound, until each keeps out rows that are clearly worse than those inside."""
        while box:
            inside = self._compute_inside_mask(box)
            wider_boxes = list(self._iter_relaxed_boxes(box))
            p_values = [self._compute_p_value(inside, self._compute_inside_mask(wider)) for wider in wider_boxes]
            if max(p_values) < _SIGNIFICANCE_LEVEL / self._n_candidate_bounds:
                break
            box = wider_boxes[int(np.argmax(p_values))]
        return box

    def extend_box(self, box: BinnedBox) -> BinnedBox:
        """Add a test on one more feature, if it is significant on the real rows although the predictor missed it."""
        gains = self._weights * (self._values - self._compute_mean(self._is_remaining)) / self._weights.sum()
        longer = refit_box(self._bins, gains, np.flatnonzero(self._is_remaining), box, max_features=len(box) + 1)
        longer = self.prune_box(longer)
        return longer if set(longer.features) - set(box.features) else box

    def is_significant(self, box: BinnedBox) -> bool:
        """Return whether the box is significant among the remaining rows, and above the mean of all rows."""
        inside = self._compute_inside_mask(box)
        if not box or not inside.any() or self._compute_mean(inside) <= self._compute_mean(np.ones_like(inside)):
            return False
        n_bounds = len(list(self._iter_relaxed_boxes(box)))
        n_boxes = math.comb(self._n_candidate_bounds, n_bounds)
        return self._compute_p_value(inside, self._is_remaining) <= math.exp(
            math.log(_SIGNIFICANCE_LEVEL) - math.log(n_boxes)
        )

    def _compute_inside_mask(self, box: BinnedBox) -> np.ndarray:
        inside = self._is_remaining.copy()
        for feature, allowed in box:
            inside &= allowed[self._bins.codes[feature]]
        return inside

    def _iter_relaxed_boxes(self, box: BinnedBox) -> Iterator[BinnedBox]:
        for feature, allowed in box:
            size = self._bins.sizes[feature]
            retained = FIRST_BIN + np.flatnonzero(allowed[FIRST_BIN:size])
            has_two_ends = (
                self._bins.is_number[feature] and len(retained) and retained[0] > FIRST_BIN and retained[-1] < size - 1
            )
            if not has_two_ends:
                yield box.drop_feature(feature)
                continue
            for end in (slice(FIRST_BIN, retained[0]), slice(retained[-1], size)):
                wider = allowed.copy()
                wider[end] = True
                yield box.replace_test(BinTest(feature, wider))

    def _compute_p_value(self, inside: np.ndarray, population: np.ndarray) -> float:
        """Compute the probability that as many rows as `inside`, drawn from `population`, have at least its mean."""
        n_inside = self._count_rows(inside)
        n_outside = self._count_rows(population & ~inside)
        if not n_inside or not n_outside:
            return 1.0
        mean_inside = self._compute_mean(inside)
        mean_outside = self._compute_mean(population & ~inside)
        if self._has_classes:  # Fisher's exact test
            hits = round(mean_inside * n_inside)
            all_hits = hits + round(mean_outside * n_outside)
            return float(hypergeom.sf(hits - 1, n_inside + n_outside, all_hits, n_inside))
        deviations = self._values[population] - self._compute_mean(population)
        variance = np.average(deviations**2, weights=self._weights[population])
        if not np.ptp(deviations):
            return 1.0
        return float(norm.sf((mean_inside - mean_outside) / math.sqrt(variance * (1 / n_inside + 1 / n_outside))))

    def _count_rows(self, rows: np.ndarray) -> int:
        weights = self._weights[rows]
        return round(weights.sum() if self._are_counts or not weights.any() else compute_effective_sample_size(weights))

    def _compute_mean(self, rows: np.ndarray) -> float:
        return float(np.average(self._values[rows], weights=self._weights[rows]))


def compute_wracc_gains(sample: Sample, target: int | None, rows: np.ndarray) -> np.ndarray:
    """Compute each row's contribution to the WRAcc of a box among `rows`, of shape (n_sample_rows,)."""
    weights = sample.row_weights
    if target is None:
        unit = compute_mean_and_std(sample.outputs, sample.weights)[1] or 1
        masses = weights * sample.outputs / unit
    else:
        masses = sample.compute_class_mass(target)
    total_weight = weights[rows].sum()
    if not total_weight:
        return np.zeros(len(sample))
    expected_masses = weights * masses[rows].sum() / total_weight
    return (masses - expected_masses) / total_weight


class _SubgroupLearner(WhiteBox):
    """A learner of subgroups. A subclass implements the box search, with one cross-validated hyperparameter."""

    prefers_soft_labels = True
    takes_weights = True
    positive: ClassLabel | None
    cutoff: float | None = None
    _real: Sample | None = None  # the rows with their true outputs, if several boxes are allowed

    @abstractmethod
    def _search_box(
        self, sample: Sample, bins: Bins, gains: np.ndarray, rows: np.ndarray, hyperparameter: Any
    ) -> BinnedBox:
        """Return the best box among `rows`. It has no test if no box beats chance."""

    @abstractmethod
    def _get_hyperparameter(self) -> Any: ...

    @override
    def learn_rules(self, sample: Sample, max_rules: int | None, rng: np.random.Generator) -> list[Rule]:
        bins = Bins(sample)
        max_boxes = (max_rules or DEFAULT_MAX_RULES) - 1
        find = (
            self._find_boxes_for_target if self._allows_multiple_boxes(sample, max_rules) else self._find_box_per_target
        )
        subgroups = [
            (target, bins.build_body(box)) for target, box in find(self._orient_outputs(sample), bins, max_boxes)
        ]
        if sample.schema.classes is None:
            return fit_rule_outputs([*(body for _, body in subgroups), ()], ConstantApproximation(sample), sample)
        return _build_class_rules(subgroups, sample)

    def _allows_multiple_boxes(self, sample: Sample, max_rules: int | None) -> bool:
        return max_rules is not None and max_rules > 2 and len(self._get_targets(sample)) == 1

    def _find_box_per_target(self, sample: Sample, bins: Bins, max_boxes: int) -> list[tuple[int | None, BinnedBox]]:
        rows = np.arange(len(sample))
        boxes = []
        for target in self._get_targets(sample)[:max_boxes]:
            box = self._search_box(
                sample, bins, compute_wracc_gains(sample, target, rows), rows, self._get_hyperparameter()
            )
            if box:
                boxes.append((target, box))
                rows = _find_rows_outside(box, bins, rows)
        return boxes

    def _find_boxes_for_target(self, sample: Sample, bins: Bins, max_boxes: int) -> list[tuple[int | None, BinnedBox]]:
        """Find boxes while they are significant on the real rows. If none is, return the search's first box."""
        (target,) = self._get_targets(sample)
        significance_test = BoxSignificanceTest(
            sample if self._real is None else self._orient_outputs(self._real), bins, target
        )
        rows = np.arange(len(sample))
        boxes: list[tuple[int | None, BinnedBox]] = []
        while len(boxes) < max_boxes and len(rows):
            gains = compute_wracc_gains(sample, target, rows)
            box = significance_test.prune_box(self._search_box(sample, bins, gains, rows, self._get_hyperparameter()))
            # The bounds that are left were placed to suit those that are gone.
            refitted = significance_test.prune_box(refit_box(bins, gains, rows, box, max_features=len(box)))
            if 0 < len(refitted) < self._get_max_features():
                refitted = significance_test.extend_box(refitted)
            if refitted and self._has_support(sample, bins.filter_rows(refitted, rows), rows):
                box = refitted
            if not significance_test.is_significant(box):
                break
            boxes.append((target, box))
            significance_test.remove_covered_rows(box)
            rows = _find_rows_outside(box, bins, rows)
        return boxes or self._find_box_per_target(sample, bins, max_boxes)

    def _get_max_features(self) -> float:
        return math.inf

    def _has_support(self, sample: Sample, inside: np.ndarray, rows: np.ndarray) -> bool:
        """Return whether a box leaves enough of `rows` on either side."""
        # A generator may have replaced the real rows, and its rows then count instead.
        counts = sample.frequencies * sample.is_real if sample.is_real.any() else sample.frequencies
        support = counts[inside].sum()
        return bool(
            min(support, counts[rows].sum() - support) >= self._min_support_fraction * counts.sum() - _COUNT_TOLERANCE
        )

    def _orient_outputs(self, sample: Sample) -> Sample:
        """Negate numeric outputs if `positive` is "low", since every search maximizes."""
        targets_low = sample.schema.classes is None and self.positive == "low"
        return replace(sample, outputs=-sample.outputs) if targets_low else sample

    def _copy_with_hyperparameters(self, real: Sample, max_rules: int | None, **parameters: Any) -> Self:
        white_box = copy.copy(self).set_params(**parameters)
        white_box._real = real if self._allows_multiple_boxes(real, max_rules) else None
        return white_box

    @override
    def _check_parameters(self) -> None:
        if self.positive is not None and np.ndim(self.positive):
            raise ParameterError(f"positive must be one class, 'high' or 'low'; got {self.positive!r}")
        if self._get_response() is not None:
            self._check_target_direction()

    def _check_target_direction(self) -> None:
        if self.positive is not None and self.positive not in _TARGET_DIRECTIONS:
            raise ParameterError(f"for a numeric target, positive must be 'high' or 'low'; got {self.positive!r}")

    @override
    def check_schema(self, schema: Schema) -> None:
        if schema.classes is None:
            self._check_target_direction()

    @override
    def _get_response(self) -> Response | None:
        return None if self.cutoff is None else Response(positive=self.positive != "low", cutoff=self.cutoff)

    @override
    def _get_positive_class_code(self, sample: Sample) -> int | None:
        targets = self._get_targets(sample)
        return targets[0] if len(targets) == 1 else None

    @override
    def score_rules(self, rules: Sequence[Rule], sample: Sample) -> float:
        """Return the WRAcc of the first rule."""
        gains = compute_wracc_gains(self._orient_outputs(sample), self._get_targets(sample)[0], np.arange(len(sample)))
        is_inside = sample.find_first_match([rules[0].conditions]) == 0
        return float(gains[is_inside].sum())

    def _get_targets(self, sample: Sample) -> Sequence[int | None]:
        """Return the targets that get a subgroup, the most common class first."""
        classes = sample.schema.classes
        if classes is None:
            return [None]
        response = sample.schema.response
        if response is not None and response.is_numeric_cutoff and self.positive in _TARGET_DIRECTIONS:
            return [classes.index(self.positive == (response.side or "high"))]
        if self.positive is not None:
            if normalize_label(self.positive) not in classes:
                raise ParameterError(f"positive must be one of the classes {classes}; got {self.positive!r}")
            return [classes.index(normalize_label(self.positive))]
        if response is not None and response.positive_label in classes:
            return [classes.index(response.positive_label)]
        if len(classes) <= 2:
            return [len(classes) - 1]
        class_masses = MajorityApproximation(sample).compute_class_weights(sample, np.arange(len(sample)))
        return np.argsort(-class_masses, kind="stable")[1:].tolist()

    def _select_hyperparameter(self, real: Sample, options: Sequence[Any], rng: np.random.Generator) -> Any:
        """Select the option whose box for the first target has the highest WRAcc on held-out rows."""
        real = self._orient_outputs(real)
        bins = Bins(real)
        target = self._get_targets(real)[0]

        def score_fold(train: np.ndarray, test: np.ndarray) -> list[float]:
            train_gains = compute_wracc_gains(real, target, train)
            test_gains = compute_wracc_gains(real, target, test)
            boxes = [self._search_box(real, bins, train_gains, train, option) for option in options]
            return [test_gains[bins.filter_rows(box, test)].sum() for box in boxes]

        return select_by_cross_validation(options, len(real), score_fold, rng)


def _find_rows_outside(box: BinnedBox, bins: Bins, rows: np.ndarray) -> np.ndarray:
    return np.setdiff1d(rows, bins.filter_rows(box, rows), assume_unique=True)


def _build_class_rules(subgroups: Sequence[tuple[Any, Body]], sample: Sample) -> list[Rule]:
    """Build a rule for each subgroup. The default is the most common other class among the uncovered rows."""
    classes = sample.schema.classes or ()
    rules = [Rule(body, Label(classes[label])) for label, body in subgroups]
    other_rows = np.flatnonzero(sample.find_first_match([body for _, body in subgroups]) < 0)
    masses = MajorityApproximation(sample).compute_class_weights(sample, other_rows)
    unused_labels = [label for label in range(len(classes)) if label not in dict(subgroups)]
    default_label = max(unused_labels, key=lambda label: masses[label])
    return [*rules, Rule((), Label(classes[default_label]))]


class PRIM(_SubgroupLearner):
    """A subgroup found by peeling a fraction of the rows off one face at a time.

    Parameters
    ----------
    alpha : float, optional
        That fraction, from 0.001 to 0.5. By default cross-validation chooses it.
    positive : label, optional
        The class to find; by default the oracle's `positive`, or the second of two. With more, each class but the most
        common gets a subgroup, among the rows that are left. For a numeric target it is "high", the default, or "low".
    cutoff : float, optional
        For a numeric target, find where it is at least this or, with `positive="low"`, below this.
    """

    def __init__(
        self, alpha: float | None = None, positive: ClassLabel | None = None, cutoff: float | None = None
    ) -> None:
        self.alpha = alpha
        self.positive = positive
        self.cutoff = cutoff

    @override
    def _check_parameters(self) -> None:
        NumberRange(0.001, 0.5, optional=True).validate("alpha", self.alpha)
        super()._check_parameters()

    @override
    def tune_hyperparameters(self, real: Sample, max_rules: int | None, rng: np.random.Generator) -> Self:
        alpha = self.alpha or self._select_hyperparameter(real, ALPHA_CANDIDATES, rng)
        return self._copy_with_hyperparameters(real, max_rules, alpha=alpha)

    @override
    def _get_hyperparameter(self) -> float | None:
        return self.alpha

    @override
    def _search_box(
        self, sample: Sample, bins: Bins, gains: np.ndarray, rows: np.ndarray, hyperparameter: float
    ) -> BinnedBox:
        def is_allowed(inside: np.ndarray) -> bool:
            return self._has_support(sample, inside, rows)

        return peel_box(
            bins, gains, sample.frequencies, rows, hyperparameter, is_allowed if self._min_support_fraction else None
        )


class BI(_SubgroupLearner):
    """A subgroup found by refitting the best interval of one feature at a time.

    Parameters
    ----------
    max_features : int, optional
        The maximum number of features in the box. By default cross-validation chooses it, up to 15.
    positive : label, optional
        As in `PRIM`.
    cutoff : float, optional
        As in `PRIM`.
    """

    def __init__(
        self, max_features: int | None = None, positive: ClassLabel | None = None, cutoff: float | None = None
    ) -> None:
        self.max_features = max_features
        self.positive = positive
        self.cutoff = cutoff

    @override
    def _check_parameters(self) -> None:
        IntegerRange(optional=True).validate("max_features", self.max_features)
        super()._check_parameters()

    @override
    def tune_hyperparameters(self, real: Sample, max_rules: int | None, rng: np.random.Generator) -> Self:
        if self.max_features:
            return self._copy_with_hyperparameters(real, max_rules)
        limit = self._select_hyperparameter(real, _list_feature_limits(len(real.columns)), rng)
        targets = self._get_targets(real)
        if self._allows_multiple_boxes(real, max_rules):
            limit = max(limit, _MIN_MULTI_BOX_FEATURE_LIMIT)
        elif len(targets) == 1:  # new rows must not make the box longer than the real rows do
            rows = np.arange(len(real))
            box = find_best_interval_box(
                Bins(real), compute_wracc_gains(self._orient_outputs(real), targets[0], rows), rows, limit
            )
            limit = max(len(box), 1)
        return self._copy_with_hyperparameters(real, max_rules, max_features=limit)

    @override
    def _get_hyperparameter(self) -> int | None:
        return self.max_features

    @override
    def _get_max_features(self) -> float:
        return self.max_features or math.inf

    @override
    def _search_box(
        self, sample: Sample, bins: Bins, gains: np.ndarray, rows: np.ndarray, hyperparameter: int
    ) -> BinnedBox:
        return find_best_interval_box(bins, gains, rows, max_features=hyperparameter)


def _list_feature_limits(n_features: int) -> list[int]:
    """Return up to five evenly spaced limits, ascending. For 12 features they are 3, 6, 9 and 12."""
    largest = max(min(_MAX_FEATURES, n_features), 1)
    step = math.ceil(largest / _N_FEATURE_LIMIT_CANDIDATES)
    return sorted(range(largest, 0, -step))
