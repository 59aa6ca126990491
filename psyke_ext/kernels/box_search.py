"""The compiled search for one box: coordinate ascent on histograms of the rows' gains.

A box has a few *slots*, each for a condition on one feature. Every row has a *gain*, positive or negative, that counts
toward the objective if the box covers the row. The arrays are:

    codes       (n_rows, n_features) uint8    each row's bins
    columns     (n_features, n_rows) uint8    the same, transposed
    sizes       (n_features,) int64           the number of bins of each feature
    is_number   (n_features,) bool
    bound_flags (n_features,) int8            the bounds that a numeric condition may have; 0 for neither
    rows        (n_selected,) uint32          the indices of the rows to search on
    gains       (n_selected,) float32
    features    (n_slots,) int64              each slot's feature, or FREE_SLOT
    allowed     (n_slots, width) bool         the bins that pass each slot

Changing one slot can only affect the rows that pass all the others. So the search keeps a histogram of the rows that
fail no slot, and one for each slot of the rows that fail that slot alone. Their sum gives the best condition on any
feature for that slot, with no pass over the rows. Rows that fail two slots are in no histogram.
"""

import numpy as np

from psyke_ext.kernels.compilation import compile_kernel, count_trailing_zeros
from psyke_ext.kernels.histograms import find_best_bin_set

FREE_SLOT = -1
LOWER_BOUND_FLAG = 1
UPPER_BOUND_FLAG = 2
BOTH_BOUND_FLAGS = LOWER_BOUND_FLAG | UPPER_BOUND_FLAG
_MULTIPLE_FAILURES = 0b11  # represents any set of two or more failed slots
_FIXED_POINT_SCALE = 2**30  # the gains are scaled so that their absolute values add up to this, which an int32 holds
_SECOND_BOUND_PENALTY_FRACTION = 0.5  # the penalty of an interval's second bound, relative to the first
_MIN_IMPROVEMENT_FRACTION = 1e-3  # of the condition penalty; a smaller improvement ends the search
_RELATIVE_TOLERANCE = 1e-6  # of the box's value


def allow_all_bounds(n_features: int) -> np.ndarray:
    """Return the `bound_flags` that allow both bounds on every feature."""
    return np.full(n_features, BOTH_BOUND_FLAGS, dtype=np.int8)


@compile_kernel
def optimize_box(
    codes: np.ndarray,
    columns: np.ndarray,
    sizes: np.ndarray,
    is_number: np.ndarray,
    bound_flags: np.ndarray,
    rows: np.ndarray,
    gains: np.ndarray,
    features: np.ndarray,
    allowed: np.ndarray,
    penalty: float,
    max_steps: int,
) -> float:
    """Add, refit, swap or drop one condition at a time until no step improves the box.

    `features` and `allowed` change in place. Return the total gain of the covered rows, less `penalty` per condition.
    """
    n_slots = len(features)
    width = allowed.shape[1]
    # With integer gains, subtracting a row from a histogram leaves no rounding error.
    unit = max(np.abs(gains).sum(), 1e-30) / _FIXED_POINT_SCALE
    scaled_gains = np.rint(gains * np.float32(1 / unit)).astype(np.int32)
    penalty = penalty / unit

    histograms = np.zeros((n_slots + 1, len(sizes), width), dtype=np.int32)  # the last: covered rows
    failure_masks = np.zeros(len(rows), dtype=np.uint16)  # a bit for each slot that the row fails
    counted_masks = np.full(len(rows), _MULTIPLE_FAILURES, dtype=np.uint16)  # the masks as of the last update
    for slot in range(n_slots):
        _update_failure_mask(failure_masks, columns, rows, features[slot], allowed[slot], slot)

    new_allowed = np.empty(width, dtype=np.bool_)
    value = 0.0
    for _ in range(max_steps):
        _update_histograms(histograms, codes, rows, scaled_gains, failure_masks, counted_masks)
        value, slot, feature = _find_best_step(
            histograms, sizes, is_number, bound_flags, features, allowed, penalty, new_allowed
        )
        if slot == FREE_SLOT:
            break
        features[slot] = feature
        allowed[slot] = new_allowed
        _update_failure_mask(failure_masks, columns, rows, feature, new_allowed, slot)
    return value * unit


@compile_kernel
def _find_best_step(
    histograms: np.ndarray,
    sizes: np.ndarray,
    is_number: np.ndarray,
    bound_flags: np.ndarray,
    features: np.ndarray,
    allowed: np.ndarray,
    penalty: float,
    new_allowed: np.ndarray,
) -> tuple[float, int, int]:
    """Find the best change of one slot. Return the box's new value, the slot and its feature.

    The slot's bins are written to `new_allowed`. The feature is FREE_SLOT if the best change empties the slot, and the
    slot is FREE_SLOT if no change improves the box.
    """
    n_slots = len(features)
    penalties = np.empty(n_slots)
    for slot in range(n_slots):
        penalties[slot] = compute_slot_penalty(features[slot], allowed[slot], sizes, is_number, penalty)
    covered_gain = float(histograms[n_slots, 0].sum())
    value = covered_gain - penalties.sum()

    best = value + _MIN_IMPROVEMENT_FRACTION * penalty + _RELATIVE_TOLERANCE * abs(value)
    best_slot = best_feature = FREE_SLOT
    bin_gains = np.empty(allowed.shape[1])
    candidate = np.empty_like(new_allowed)
    has_tried_free = False
    for slot in range(n_slots):
        if features[slot] == FREE_SLOT:
            if has_tried_free:  # free slots are interchangeable
                continue
            has_tried_free = True
        other_penalties = penalties.sum() - penalties[slot]
        value_without_slot = covered_gain + histograms[slot, 0].sum() - other_penalties
        if value_without_slot > best:
            best = value_without_slot
            best_slot = slot
            best_feature = FREE_SLOT
        for feature in range(len(sizes)):
            if feature != features[slot] and feature in features:
                continue
            for bin_index in range(sizes[feature]):
                bin_gains[bin_index] = histograms[n_slots, feature, bin_index] + histograms[slot, feature, bin_index]
            if bound_flags[feature] == BOTH_BOUND_FLAGS:
                gain = find_best_bin_set(
                    bin_gains[: sizes[feature]], is_number[feature], candidate, _SECOND_BOUND_PENALTY_FRACTION * penalty
                )
            else:
                gain = _find_best_half_line(bin_gains[: sizes[feature]], bound_flags[feature], candidate)
            if gain - penalty - other_penalties > best:
                best = gain - penalty - other_penalties
                best_slot = slot
                best_feature = feature
                new_allowed[:] = candidate
    if best_slot == FREE_SLOT:
        return value, FREE_SLOT, FREE_SLOT
    return best, best_slot, best_feature


@compile_kernel
def _find_best_half_line(gains: np.ndarray, bound_flag: int, allowed: np.ndarray) -> float:
    """Do as `find_best_bin_set` with at most one bound. If `bound_flag` is 0, all values pass or none does."""
    n_values = len(gains) - 1
    total = best = 0.0
    best_length = 0
    for length in range(1, n_values + 1):
        total += gains[length if bound_flag == UPPER_BOUND_FLAG else len(gains) - length]
        if total > best and (bound_flag or length == n_values):
            best = total
            best_length = length
    first = 1 if bound_flag == UPPER_BOUND_FLAG else len(gains) - best_length
    allowed[:] = False
    allowed[0] = gains[0] > 0
    allowed[first : first + best_length] = True
    return best + max(gains[0], 0.0)


@compile_kernel
def compute_slot_penalty(
    feature: int, allowed: np.ndarray, sizes: np.ndarray, is_number: np.ndarray, penalty: float
) -> float:
    """Compute the penalty of one slot. Here `allowed` has shape (width,)."""
    if feature == FREE_SLOT:
        return 0.0
    has_two_bounds = is_number[feature] and not allowed[1] and not allowed[sizes[feature] - 1]
    return (1 + _SECOND_BOUND_PENALTY_FRACTION) * penalty if has_two_bounds else penalty


@compile_kernel
def compute_total_penalty(
    features: np.ndarray, allowed: np.ndarray, sizes: np.ndarray, is_number: np.ndarray, penalty: float
) -> float:
    """Compute the penalty of several boxes. `features` and `allowed` have a first axis of length n_boxes."""
    total = 0.0
    for box in range(len(features)):
        for slot in range(features.shape[1]):
            total += compute_slot_penalty(features[box, slot], allowed[box, slot], sizes, is_number, penalty)
    return total


@compile_kernel
def _update_failure_mask(
    failure_masks: np.ndarray, columns: np.ndarray, rows: np.ndarray, feature: int, allowed: np.ndarray, slot: int
) -> None:
    """Set one slot's bit in the masks of the rows that fail it, and clear it in the others."""
    slot_bit = np.uint16(1 << slot)
    failure_masks &= ~slot_bit
    if feature != FREE_SLOT:
        bins = columns[feature]
        bit_by_bin = np.where(allowed, 0, slot_bit).astype(np.uint16)
        for position in range(np.uint64(len(rows))):
            failure_masks[position] |= bit_by_bin[bins[rows[position]]]


@compile_kernel
def _update_histograms(
    histograms: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    scaled_gains: np.ndarray,
    failure_masks: np.ndarray,
    counted_masks: np.ndarray,
) -> None:
    """Update `histograms`, of shape (n_slots + 1, n_features, width), and `counted_masks` to match `failure_masks`.

    After a small step only a few rows change histogram, and they are moved. After a large one, all rows are recounted.
    """
    new_masks = np.empty_like(failure_masks)
    n_counted = 0
    n_moves = 0
    for position in range(np.uint64(len(rows))):
        fails_several = failure_masks[position] & (failure_masks[position] - 1)  # clears the lowest bit
        new_masks[position] = _MULTIPLE_FAILURES if fails_several else failure_masks[position]
        enters = new_masks[position] != _MULTIPLE_FAILURES
        leaves = counted_masks[position] != _MULTIPLE_FAILURES
        n_counted += enters
        n_moves += (new_masks[position] != counted_masks[position]) * (enters + leaves)
    if n_moves >= n_counted:
        histograms[:] = 0
        counted_masks[:] = _MULTIPLE_FAILURES
    else:
        _add_moved_rows(histograms, codes, rows, scaled_gains, counted_masks, new_masks, -1)
    _add_moved_rows(histograms, codes, rows, scaled_gains, new_masks, counted_masks, 1)
    counted_masks[:] = new_masks


@compile_kernel
def _add_moved_rows(
    histograms: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    scaled_gains: np.ndarray,
    masks: np.ndarray,
    other_masks: np.ndarray,
    sign: int,
) -> None:
    """Add `sign` times the gain of each row whose two failure masks differ to the histogram that `masks` selects."""
    moved = np.empty(len(rows) + 1, dtype=np.uint32)
    n_moved = np.uint64(0)
    for position in range(np.uint64(len(rows))):
        moved[n_moved] = position
        n_moved += np.uint64((masks[position] != _MULTIPLE_FAILURES) & (masks[position] != other_masks[position]))

    n_features = np.uint64(codes.shape[1])
    inside_bit = np.uint64(1 << (len(histograms) - 1))  # the lowest bit of a row that fails no slot
    for moved_position in moved[:n_moved]:
        histogram = count_trailing_zeros(np.uint64(masks[moved_position]) | inside_bit)
        row = rows[moved_position]
        scaled_gain = np.int32(sign * scaled_gains[moved_position])
        for feature in range(n_features):
            histograms[histogram, feature, codes[row, feature]] += scaled_gain
