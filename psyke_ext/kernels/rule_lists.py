"""The compiled passes over all the rows of an ordered list of rules.

    bits     (n_rows,) uint64               bit r says whether rule r covers the row
    values   (n_rows, n_values) float32
    outputs  (n_rules, n_outputs) float32

The rule that fires is a row's lowest bit. With 0b1010, rule 1 fires, and rule 3 is its fallback.

With classes, `values[row, c]` is the loss of predicting class c, and `outputs[rule, 0]` is a class. With numbers,
`values[row]` is (1, inputs, target) and `outputs[rule]` is (-intercept, -coefficients, 1), so that their product is the
residual; the loss is its square.
"""

import numpy as np

from psyke_ext.kernels.box_search import FREE_SLOT
from psyke_ext.kernels.compilation import compile_kernel, count_trailing_zeros

_UINT64_ONE = np.uint64(1)


@compile_kernel
def compute_rule_gains(
    values: np.ndarray, has_classes: bool, bits: np.ndarray, outputs: np.ndarray, rule: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that reach `rule`, and how much each one's loss decreases if it fires instead of the fallback.

    returns : (n_reaching,) uint32 and (n_reaching,) float32
    """
    rows = np.empty(len(bits), dtype=np.uint32)
    gains = np.empty(len(bits), dtype=np.float32)
    count = np.uint64(0)
    this_rule = np.uint64(rule)
    other_rules = ~(_UINT64_ONE << this_rule)
    if has_classes:
        labels = outputs[:, 0].astype(np.uint64)
        for row in range(np.uint64(len(bits))):
            fallback = count_trailing_zeros(bits[row] & other_rules)
            rows[count] = row
            gains[count] = values[row, labels[fallback]] - values[row, labels[this_rule]]
            count += np.uint64((gains[count] != 0) & (fallback > this_rule))
    else:
        for row in range(np.uint64(len(bits))):
            fallback = count_trailing_zeros(bits[row] & other_rules)
            rows[count] = row
            count += np.uint64(fallback > this_rule)
        for position in range(count):
            row = rows[position]
            fallback = count_trailing_zeros(bits[row] & other_rules)
            fallback_residual = np.float32(0)
            residual = np.float32(0)
            for column in range(np.uint64(values.shape[1])):
                fallback_residual += values[row, column] * outputs[fallback, column]
                residual += values[row, column] * outputs[this_rule, column]
            gains[position] = fallback_residual * fallback_residual - residual * residual
    return rows[:count], gains[:count]


@compile_kernel
def compute_cumulative_losses(
    values: np.ndarray, has_classes: bool, bits: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """Compute the running total of the rows' losses.

    returns : (n_rows,) float64
    """
    totals = np.empty(len(bits))
    total = 0.0
    for row in range(np.uint64(len(bits))):
        rule = count_trailing_zeros(bits[row])
        if has_classes:
            total += values[row, np.uint64(outputs[rule, 0])]
        else:
            residual = np.float32(0)
            for column in range(np.uint64(values.shape[1])):
                residual += values[row, column] * outputs[rule, column]
            total += float(residual * residual)
        totals[row] = total
    return totals


@compile_kernel
def update_coverage_bits(
    columns: np.ndarray, features: np.ndarray, allowed: np.ndarray, bits: np.ndarray, rule: int
) -> None:
    """Set one rule's bit in the rows that its box covers, and clear it in the others.

    columns : (n_features, n_rows) uint8
    features : (n_slots,) int64
    allowed : (n_slots, width) bool
    """
    rule_bit = _UINT64_ONE << np.uint64(rule)
    bits |= rule_bit
    for slot, feature in enumerate(features):
        if feature != FREE_SLOT:
            mask_by_bin = np.where(allowed[slot], ~np.uint64(0), ~rule_bit)
            bins = columns[feature]
            for row in range(np.uint64(len(bits))):
                bits[row] &= mask_by_bin[bins[row]]


@compile_kernel
def compute_sufficient_statistics(
    values: np.ndarray, has_classes: bool, bits: np.ndarray, n_rules: int, only_rule: int
) -> np.ndarray:
    """Compute the sums that determine the best output of `only_rule`, or of every rule if that is FREE_SLOT.

    returns : with classes (n_rules, 1, n_classes), the loss of each on the rule's rows;
              with numbers (n_rules, n_values, n_values), the Gram matrix of those rows
    """
    n_values = np.uint64(values.shape[1])
    sums = np.zeros((n_rules, 1 if has_classes else values.shape[1], values.shape[1]))
    for row in range(np.uint64(len(bits))):
        rule = count_trailing_zeros(bits[row])
        if only_rule == FREE_SLOT or rule == np.uint64(only_rule):
            for first in range(np.uint64(sums.shape[1])):
                factor = 1.0 if has_classes else np.float64(values[row, first])
                for second in range(first, n_values):
                    sums[rule, first, second] += factor * values[row, second]
    for first in range(sums.shape[1]):  # a Gram matrix is symmetric, so only one half was counted
        for second in range(first):
            sums[:, first, second] = sums[:, second, first]
    return sums


@compile_kernel
def solve_least_squares(grams: np.ndarray, ridge: float, rows_per_term: int) -> np.ndarray:
    """Solve each rule's ridge regression without numpy's overhead, which dominates with so few unknowns.

    grams : (n_rules, n_values, n_values) float64
    returns : (n_rules, n_values) float64
    """
    n_unknowns = grams.shape[1] - 1
    outputs = np.ones((len(grams), n_unknowns + 1))
    for rule in range(len(grams)):
        system = grams[rule, :n_unknowns].copy()
        n_rows = max(system[0, 0], 1.0)
        shrinkage = 1.0 if n_rows < rows_per_term * n_unknowns else ridge * n_rows
        for pivot in range(n_unknowns):  # Gauss-Jordan; a positive definite matrix needs no exchange of rows
            system[pivot, pivot] += shrinkage if pivot else shrinkage * ridge
            for other in range(n_unknowns):
                if other != pivot:
                    ratio = system[other, pivot] / system[pivot, pivot]
                    for column in range(pivot, n_unknowns + 1):
                        system[other, column] -= ratio * system[pivot, column]
        for unknown in range(n_unknowns):
            outputs[rule, unknown] = -system[unknown, n_unknowns] / system[unknown, unknown]
    return outputs


@compile_kernel
def subsample_gains(
    rows: np.ndarray, gains: np.ndarray, max_rows: int, start_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `max_rows` rows with each sign of gain, preserving both totals.

    This is systematic sampling in proportion to size. A *step* is the total of one sign over `max_rows`. A row of at
    least one step keeps its gain. Smaller gains accumulate, and a row that completes a step gets it as its gain.

    rows : (n_selected,) uint32
    gains : (n_selected,) float32
    start_fraction : the initial remainder, from 0 to 1 steps, which is the only source of randomness
    """
    total_loss = -np.minimum(gains, 0).sum()
    total_gain = np.maximum(gains, 0).sum()
    steps = np.array([total_loss, total_gain], dtype=np.float64) / max_rows
    remainders = steps * start_fraction
    sampled_rows = np.empty_like(rows)
    sampled_gains = np.empty_like(gains)
    count = 0
    for row, gain in zip(rows, gains):  # noqa: B905 (numba's zip has no strict)
        side = int(gain > 0)
        sign = 2 * side - 1
        size = abs(gain)
        is_large = size >= steps[side]
        remainders[side] += size * (not is_large)
        reaches_step = remainders[side] >= steps[side]
        remainders[side] -= steps[side] * reaches_step
        sampled_rows[np.uint64(count)] = row
        sampled_gains[np.uint64(count)] = sign * max(size, steps[side])
        count += reaches_step | is_large
    return sampled_rows[:count], sampled_gains[:count]
