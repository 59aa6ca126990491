"""The inner loop of DiViNE and COSMiK: growing one cube from a seed over its nearest rows."""

import numpy as np

from psyke_ext.kernels.compilation import compile_kernel


@compile_kernel
def grow_cube(
    points: np.ndarray,
    groups: np.ndarray,
    is_uncovered: np.ndarray,
    seed: int,
    max_rejections: int,
    close_to_center: bool,
) -> np.ndarray:
    """Grow a cube from row `seed`, and return the rows that it was extended to. Update `is_uncovered` in place.

    `points` has shape (n_rows, n_axes); `groups` and `is_uncovered` have shape (n_rows,). A candidate is rejected if
    it belongs to another group, or if the extended cube would cover such a row. Growth ends after `max_rejections`.
    """
    low = points[seed].copy()
    high = points[seed].copy()
    members = [seed]
    candidates = _remove_covered_rows(points, np.flatnonzero(is_uncovered), low, high, is_uncovered)
    # A row of another group that coincides with the seed cannot be excluded.
    other_rows = _remove_covered_rows(points, np.flatnonzero(groups != groups[seed]), low, high, is_uncovered.copy())
    while max_rejections > 0 and len(candidates):
        index = _find_nearest_row(points, candidates, low, high, close_to_center)
        row = candidates[index]
        wider_low = np.minimum(low, points[row])
        wider_high = np.maximum(high, points[row])
        if groups[row] != groups[seed] or _contains_any_row(wider_low, wider_high, points, other_rows):
            max_rejections -= 1
            candidates[index] = candidates[-1]
            candidates = candidates[:-1]
        else:
            low = wider_low
            high = wider_high
            members.append(row)
            candidates = _remove_covered_rows(points, candidates, low, high, is_uncovered)
    return np.array(members)


@compile_kernel
def _find_nearest_row(
    points: np.ndarray, rows: np.ndarray, low: np.ndarray, high: np.ndarray, close_to_center: bool
) -> int:
    """Return the index in `rows` of the row nearest to the cube's center, or else to any of its corners."""
    center = (low + high) / 2
    # On each axis, the nearest corner lies half a side away from the center, toward the row.
    corner_offsets = np.zeros_like(center) if close_to_center else (high - low) / 2
    best_index = 0
    min_distance = np.inf
    for index, row in enumerate(rows):
        distance = 0.0
        for axis in range(len(center)):
            distance += (abs(points[row, axis] - center[axis]) - corner_offsets[axis]) ** 2
        if distance < min_distance:
            min_distance = distance
            best_index = index
    return best_index


@compile_kernel
def _remove_covered_rows(
    points: np.ndarray, rows: np.ndarray, low: np.ndarray, high: np.ndarray, is_uncovered: np.ndarray
) -> np.ndarray:
    """Move the rows outside the cube to the front of `rows`, and return them. Mark the others as covered."""
    n_outside = 0
    for row in rows:
        is_uncovered[row] = not _contains_row(low, high, points, row)
        rows[n_outside] = row
        n_outside += is_uncovered[row]
    return rows[:n_outside]


@compile_kernel
def _contains_row(low: np.ndarray, high: np.ndarray, points: np.ndarray, row: int) -> bool:
    is_inside = True
    for axis in range(len(low)):
        is_inside &= (low[axis] <= points[row, axis]) & (points[row, axis] <= high[axis])
    return is_inside


@compile_kernel
def _contains_any_row(low: np.ndarray, high: np.ndarray, points: np.ndarray, rows: np.ndarray) -> bool:
    for row in rows:  # noqa: SIM110, since numba compiles no generator
        if _contains_row(low, high, points, row):
            return True
    return False
