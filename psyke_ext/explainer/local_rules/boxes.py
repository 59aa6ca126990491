"""Candidate boxes around an *anchor* row, and their validation.

A covered row on which the model agrees with the anchor's prediction scores 1, and any other covered row costs a
*penalty*. At a penalty of 1, the optimal box ends where most predictions differ; at 20, where 1 in 21 does. The penalty
increases geometrically, and each optimization starts from the previous box. The anchor's score exceeds all penalties
together, so every box covers it.

On the validation rows, the number of errors in a box is binomial, so the box has an exact test. Boxes are tested in a
fixed sequence, from the lowest error rate to the widest, until one fails. This preserves the confidence level, as
`evaluation.certification.candidate_selection` explains.

A box must pass on generated rows. It must also pass on real rows if it is expected to cover enough of them; otherwise
the real rows must not contradict it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from psyke_ext.data.binning import MAX_BINS, MISSING_BIN, BinnedBox, Bins, BinTest
from psyke_ext.kernels.box_search import FREE_SLOT, allow_all_bounds, optimize_box
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.premises import Condition

_MAX_SLOTS = 16  # the kernel has a bit for each
_STEPS_PER_SLOT = 3
_PENALTY_GROWTH = 1.4
_MIN_PENALTY = 0.01
_CONDITION_PENALTY = 0.01  # a condition must gain this fraction of the agreeing covered rows, plus one error's penalty
_MIN_DISAGREEMENT_MARGIN = 3  # net disagreements among rows like the anchor that reject a box
_TARGET_ERROR_FRACTION = 0.1  # of the allowed error; a more precise box would only be narrower
_MAX_PENALTY = 10  # divided by the allowed error: 200 for a precision of 0.95

_REAL_SAMPLE_FACTOR = 4  # a multiple of `PrecisionTest.min_rows`
_GENERATED_SAMPLE_FACTOR = 10  # a multiple of `PrecisionTest.min_rows`
_ERROR_MARGIN = (
    0.75  # the fraction of the allowed error that a box may use, since generated rows only resemble real ones
)
_GENERATED_ONLY_ERROR_MARGIN = 0.6  # if no test on real rows follows
_CONTRADICTION_P_VALUE = 0.2  # below this, the errors on a few real rows reject a box


class CoverageCounts(NamedTuple):
    """The number of rows that a box covers, and the number of them with another prediction."""

    n_covered: int
    n_errors: int

    @classmethod
    def from_agreement(cls, agrees: np.ndarray) -> CoverageCounts:
        return cls(len(agrees), len(agrees) - int(np.count_nonzero(agrees)))

    @property
    def error_rate(self) -> float:
        """The fraction of errors, smoothed toward 1/2 for small counts."""
        return (self.n_errors + 0.5) / (self.n_covered + 1)

    @property
    def net_agreement(self) -> int:
        """The number of agreeing rows minus the number of errors."""
        return self.n_covered - 2 * self.n_errors

    def __add__(self, other: CoverageCounts) -> CoverageCounts:  # type: ignore[override]
        return CoverageCounts(self.n_covered + other.n_covered, self.n_errors + other.n_errors)


class AgreementRows(NamedTuple):
    """Bin codes of shape (n_features, n_rows), and whether each row has the anchor's prediction."""

    codes: np.ndarray
    agrees: np.ndarray

    def count_coverage(self, box: BinnedBox) -> CoverageCounts:
        return CoverageCounts.from_agreement(self.agrees[compute_coverage_mask(box, self.codes)])

    def concatenate(self, other: AgreementRows) -> AgreementRows:
        return AgreementRows(np.hstack([self.codes, other.codes]), np.concatenate([self.agrees, other.agrees]))


def compute_coverage_mask(box: BinnedBox, codes: np.ndarray) -> np.ndarray:
    """Return whether `box` covers each row of the bin `codes`."""
    inside = np.ones(codes.shape[1], dtype=bool)
    for feature, allowed in box:
        inside &= allowed.take(codes[feature])
    return inside


class AnchorRow:
    """The binned row to explain. An unseen category gets a new bin if the bin limit allows one."""

    def __init__(self, bins: Bins, point: np.ndarray) -> None:
        self.bins = bins
        columns = {feature.name: point[position, None] for position, feature in enumerate(bins.features)}
        self.codes = bins.encode(columns, 1)
        n_categories = [len(feature.categories) for feature in bins.features]
        is_category = np.array([not feature.is_number for feature in bins.features], dtype=bool)
        self.is_unseen = is_category & (point == n_categories)
        has_new_bin = self.is_unseen & ~bins.is_number  # among ordered categories, it counts as missing
        self.sizes = np.minimum(bins.sizes + has_new_bin, MAX_BINS + 1)
        self.codes[has_new_bin, 0] = self.sizes[has_new_bin] - 1

    def is_misrepresented(self, box: BinnedBox, rows: AgreementRows) -> bool:
        """Return whether `box` owes its precision to dissimilar rows, and is mostly wrong on rows like the anchor.

        If all rows without an income are denied, `8300 < income <= 9000 or missing` is precise for a denied row with an
        income of 8500, yet explains nothing. A set of categories can hide the anchor's category in the same way.
        """
        mixed_features = [
            test.feature for test in box if test.allowed[MISSING_BIN] or not self.bins.is_number[test.feature]
        ]
        if not mixed_features:
            return False
        inside = np.flatnonzero(compute_coverage_mask(box, rows.codes))
        for feature in mixed_features:
            codes = rows.codes[feature, inside]
            anchor_code = self.codes[feature, 0]
            if self.bins.is_number[feature]:
                is_like_anchor = (codes == MISSING_BIN) == (anchor_code == MISSING_BIN)
            else:
                is_like_anchor = codes == anchor_code
            if (
                CoverageCounts.from_agreement(rows.agrees[inside[is_like_anchor]]).net_agreement
                <= -_MIN_DISAGREEMENT_MARGIN
            ):
                return True
        return False

    def decode_box(self, box: BinnedBox) -> list[Condition]:
        """Return the conditions of `box` in the original values, in column order."""
        return [self._decode_test(test) for test in sorted(box, key=lambda test: test.feature)]

    def _decode_test(self, test: BinTest) -> Condition:
        condition = self.bins.build_condition(*test)
        if not self.is_unseen[test.feature]:
            return condition
        # Only a negated set admits an unseen category.
        categories = self.bins.features[test.feature].categories
        others = [value for value in categories if not condition.holds_for({condition.feature: value})]
        assert isinstance(condition, OneOf)
        return replace(condition, values=tuple(others), negated=True)


def iter_anchor_boxes(
    anchor: AnchorRow, rows: AgreementRows, max_features: int, max_error: float, start: BinnedBox
) -> Iterator[BinnedBox]:
    """Yield the distinct optimal boxes from `start` as the penalty increases, until one is precise on `rows`."""
    optimizer = _BoxOptimizer(anchor, rows, max_features, start)
    box = optimizer.get_box()
    counts = rows.count_coverage(box)
    # At these odds the gains and the costs balance, so that the first step does not discard a rare prediction.
    odds = (counts.n_covered - counts.n_errors) / max(counts.n_errors, 1)
    penalty = float(np.clip(odds, _MIN_PENALTY, 1))
    visited = set()
    while penalty <= _MAX_PENALTY / max_error:
        condition_penalty = penalty + _CONDITION_PENALTY * (counts.n_covered - counts.n_errors)
        box = optimizer.optimize_box(penalty, condition_penalty)
        counts = rows.count_coverage(box)
        if box.key not in visited:
            visited.add(box.key)
            yield box
        if penalty >= 1 and counts.n_errors <= _TARGET_ERROR_FRACTION * max_error * counts.n_covered:
            return
        penalty *= _PENALTY_GROWTH


class _BoxOptimizer:
    """The arrays that `kernels.box_search` optimizes. The anchor is their last row."""

    def __init__(self, anchor: AnchorRow, rows: AgreementRows, max_features: int, start: BinnedBox) -> None:
        self.anchor = anchor
        self.columns = np.hstack([rows.codes, anchor.codes])
        self.codes = np.ascontiguousarray(self.columns.T)
        self.rows = np.arange(len(self.codes), dtype=np.uint32)
        self.agrees = np.append(rows.agrees, True)
        n_slots = min(max_features, len(anchor.sizes), _MAX_SLOTS)
        self.features = np.full(n_slots, FREE_SLOT, dtype=np.int64)
        self.allowed = np.ones((n_slots, anchor.sizes.max()), dtype=bool)
        for slot, test in enumerate(start):
            self.features[slot], self.allowed[slot] = test

    def optimize_box(self, penalty: float, condition_penalty: float) -> BinnedBox:
        gains = np.where(self.agrees, np.float32(1), np.float32(-penalty))
        gains[-1] = 1 + 2 * penalty * np.count_nonzero(~self.agrees) + 2 * condition_penalty * len(self.features)
        sizes = self.anchor.sizes
        bounds = allow_all_bounds(len(sizes))
        arrays = self.codes, self.columns, sizes, self.anchor.bins.is_number, bounds, self.rows, gains
        optimize_box(*arrays, self.features, self.allowed, condition_penalty, _STEPS_PER_SLOT * len(self.features))
        return self.get_box()

    def get_box(self) -> BinnedBox:
        slots = np.flatnonzero(self.features != FREE_SLOT)
        return BinnedBox(BinTest(int(self.features[slot]), self.allowed[slot].copy()) for slot in slots)


class BoxStatistics(NamedTuple):
    """A box and its coverage counts on one half of the rows."""

    box: BinnedBox
    real: CoverageCounts
    generated: CoverageCounts

    @property
    def net_agreement(self) -> int:
        """The agreeing rows minus the errors, so that no box wins by using up its allowed errors."""
        return (self.real + self.generated).net_agreement

    @property
    def error_rate(self) -> float:
        return (self.real + self.generated).error_rate


@dataclass(frozen=True)
class PrecisionTest:
    """A one-sided binomial test, at level `confidence`, that a box has at least this `precision`."""

    precision: float
    confidence: float

    @property
    def max_error(self) -> float:
        return 1 - self.precision

    @property
    def min_rows(self) -> int:
        """The minimum number of rows with which a box without errors passes."""
        return math.ceil(math.log(1 - self.confidence) / math.log(self.precision))

    @property
    def required_generated_rows(self) -> int:
        return _GENERATED_SAMPLE_FACTOR * self.min_rows

    def uses_real_rows(self, selection: BoxStatistics) -> bool:
        """Return whether the box is to be tested on real rows, judging by its `selection` statistics."""
        return selection.real.n_covered >= _REAL_SAMPLE_FACTOR * self.min_rows

    def is_promising(self, selection: BoxStatistics) -> bool:
        """Return whether the `selection` error rate is low enough, with a margin for generated rows."""
        margin = _ERROR_MARGIN if self.uses_real_rows(selection) else _GENERATED_ONLY_ERROR_MARGIN
        return selection.error_rate <= margin * self.max_error

    def order_candidates(self, candidates: Sequence[BoxStatistics]) -> list[BoxStatistics]:
        """Return the boxes to test by increasing coverage and error rate; only the first if none is promising."""
        safest, *others = sorted(candidates, key=lambda candidate: (candidate.error_rate, -candidate.net_agreement))
        ordered = [safest]
        for candidate in others:
            if candidate.net_agreement > ordered[-1].net_agreement and self.is_promising(candidate):
                ordered.append(candidate)
        return ordered

    def accepts_box(self, selection: BoxStatistics, validation: BoxStatistics) -> bool:
        """Return whether the box passes on its `validation` statistics."""
        if not self._is_significant(validation.generated):
            return False
        if self.uses_real_rows(selection):
            return self._is_significant(validation.real)
        return not self._is_contradicted(validation.real)

    def _is_contradicted(self, counts: CoverageCounts) -> bool:
        """Return whether this many errors would be improbable for a box with the required precision."""
        n_correct = counts.n_covered - counts.n_errors
        return bool(bdtr(n_correct, counts.n_covered, self.precision) < _CONTRADICTION_P_VALUE)

    def _is_significant(self, counts: CoverageCounts) -> bool:
        """Run the exact binomial test. `bdtr` skips the validation of scipy.stats, which would dominate the time."""
        return bool(bdtr(counts.n_errors, counts.n_covered, self.max_error) <= 1 - self.confidence)
