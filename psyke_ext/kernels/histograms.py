"""The compiled loops that all binned learners share.

A column is binned into bytes. Bin 0 is the missing value; a number's other bins follow in ascending order.
"""

import numpy as np

from psyke_ext.kernels.compilation import compile_kernel


@compile_kernel
def digitize_values(values: np.ndarray, thresholds: np.ndarray, bins: np.ndarray) -> None:
    """Write each value's bin: 0 for NaN, and otherwise one more than the number of thresholds below it.

    values : (n_rows,) float64
    thresholds : (n_thresholds,) float64, ascending, at most 254
    bins : (n_rows,) uint8, overwritten
    """
    padded = np.full(256, np.inf)
    padded[: len(thresholds)] = thresholds
    for row, value in enumerate(values):
        n_below = 0
        for power in range(7, -1, -1):  # a binary search with no branch to mispredict
            n_below += (padded[n_below + (1 << power) - 1] < value) << power
        bins[row] = 0 if np.isnan(value) else n_below + 1


@compile_kernel
def compute_histograms(codes: np.ndarray, rows: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """Sum each column of `values` over `rows`, by feature and bin.

    codes : (n_features, n_rows) uint8
    rows : (n_selected,) integers
    values : (n_rows, n_columns) float64
    returns : (n_features, width, n_columns) float64
    """
    n_columns = values.shape[1]
    sums = np.zeros((len(codes), width, n_columns))
    # Two columns share a pass, since looking up the bins is most of the work. An odd last one is paired with zeros.
    for column in range(0, n_columns, 2):
        second_column = min(column + 1, n_columns - 1)
        first_values = values[:, column][rows]
        second_values = values[:, second_column][rows] if second_column > column else np.zeros_like(first_values)
        for feature in range(len(codes)):
            bins = codes[feature]
            histogram = sums[feature]
            for position, row in enumerate(rows):
                row_bin = bins[np.uint64(row)]
                histogram[row_bin, np.uint64(column)] += first_values[position]
                histogram[row_bin, np.uint64(second_column)] += second_values[position]
    return sums


@compile_kernel
def find_best_bin_set(gains: np.ndarray, is_number: bool, allowed: np.ndarray, penalty: float) -> float:
    """Mark the bins with the largest total gain that one condition can admit, and return that total.

    For categories that is any set. For a number it is a run of bins, less `penalty` if it has two bounds.

    gains : (n_bins,) float64
    allowed : (at least n_bins,) bool, overwritten
    """
    allowed[:] = False
    allowed[0] = gains[0] > 0
    if is_number:
        return _find_best_bin_range(gains, allowed, penalty) + max(gains[0], 0.0)
    # A category with zero gain follows the majority, which keeps the listed set short.
    is_mostly_positive = (gains[1:] > 0).sum() > (gains[1:] < 0).sum()
    allowed[1 : len(gains)] = (gains[1:] > 0) | ((gains[1:] == 0) & is_mostly_positive)
    return np.maximum(gains, 0).sum()


@compile_kernel
def _find_best_bin_range(gains: np.ndarray, allowed: np.ndarray, penalty: float) -> float:
    """Find the maximum subarray of bins 1 and up, in one pass over their running total.

    The best run from the first bin ends where the total peaks. The best run to the last bin starts after its trough.
    The best inner run is the largest increase from a trough. For the gains -2, 3, 1, -4 the totals are -2, 1, 2, -2, so
    these runs sum to 2, 0 and 4.
    """
    total = trough = peak = best_increase = 0.0
    trough_bin = peak_bin = 0
    before_run = last_in_run = 0
    for bin_index in range(1, len(gains)):
        total += gains[bin_index]
        if total < trough:
            trough = total
            trough_bin = bin_index
        if total > peak:
            peak = total
            peak_bin = bin_index
        if total - trough > best_increase:
            best_increase = total - trough
            before_run = trough_bin
            last_in_run = bin_index
    best = max(peak, total - trough, best_increase - penalty)
    if best <= 0:
        return 0.0
    if best == total - trough:
        before_run = trough_bin
        last_in_run = len(gains) - 1
    elif best == peak:
        before_run = 0
        last_in_run = peak_bin
    allowed[_center_split_point(gains, before_run) + 1 : _center_split_point(gains, last_in_run) + 1] = True
    return best


@compile_kernel
def _center_split_point(gains: np.ndarray, split_bin: int) -> int:
    """Move a split that follows `split_bin` to the middle of the empty bins after it."""
    end = split_bin
    while split_bin and end + 1 < len(gains) and gains[end + 1] == 0:
        end += 1
    return end if end + 1 == len(gains) else (split_bin + end) // 2


@compile_kernel
def filter_rows_by_bin(bins: np.ndarray, allowed: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the `rows` whose bin is allowed.

    bins : (n_rows,) uint8, of one feature
    allowed : (width,) bool
    rows : (n_selected,) integers
    """
    selected = np.empty(len(rows), dtype=rows.dtype)
    count = 0
    for row in rows:
        selected[np.uint64(count)] = row
        count += allowed[bins[np.uint64(row)]]
    return selected[:count]


@compile_kernel
def sum_column_pair(values: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Sum both columns of `values` over `rows`.

    values : (n_rows, 2) float64
    rows : (n_selected,) integers
    """
    first = second = 0.0
    for row in rows:
        first += values[np.uint64(row), 0]
        second += values[np.uint64(row), 1]
    return first, second
