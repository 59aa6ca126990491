"""Validation of `sample_weight`, and selection of the rows on which a learner searches.

Integer weights are *frequency weights*: a row of weight 3 represents three equal rows. Other weights are relative,
so their scale is irrelevant.
"""

from typing import Any, NamedTuple

import numpy as np

from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.errors import DataError

MAX_SEARCH_ROWS = 100_000
_MAX_EXACT_COUNT = 2**53  # above it, every double is an integer
_MAX_MEAN_COPIES = 4  # of a row in a resample; more would follow the weights better, but slow the search
_WEIGHT_BITS = 30  # the last bits depend on the weights' scale, and could break a tie


def validate_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return `sample_weight` as float64 of shape (n_rows,), or None. The order and any zeros are preserved."""
    if sample_weight is None:
        return None
    try:
        values = np.asarray(sample_weight)
        if values.dtype.kind not in "biufO":
            raise TypeError(f"its type is {values.dtype}")
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must hold a number for each row, with none missing: {error}") from error
    if weights.shape != (n_rows,):
        raise DataError(
            f"sample_weight must hold one number for each of the {n_rows:,} rows; got shape {weights.shape}"
        )
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise DataError(f"sample_weight must be finite and >= 0; got {weights[index]:g} at index {index}")
    if not weights.any():
        raise DataError("sample_weight is zero for all rows; at least one weight must be above zero")
    return weights


def is_integer_valued(weights: np.ndarray) -> bool:
    """Return whether `weights` are frequency weights."""
    if weights.max(initial=0) > _MAX_EXACT_COUNT or weights.sum() > _MAX_EXACT_COUNT:
        return False
    return bool((weights == np.floor(weights)).all())


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Return integer weights unchanged, and other weights scaled to a mean of one."""
    return weights if is_integer_valued(weights) else _scale_to_unit_mean(weights)


def count_weighted_rows(weights: np.ndarray | None, rows: np.ndarray) -> int:
    """Return the number of rows that `rows` represent: the sum of integer weights, or else `len(rows)`."""
    return int(weights[rows].sum()) if weights is not None and is_integer_valued(weights) else len(rows)


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size: the number of unweighted rows with an equally precise mean."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def expand_row_indices(weights: np.ndarray | None, max_rows: int = MAX_SEARCH_ROWS) -> np.ndarray | None:
    """Repeat each row index by its weight. Return None unless the weights are integers with a sum <= `max_rows`."""
    if weights is None or not is_integer_valued(weights) or weights.sum() > max_rows:
        return None
    return _repeat_indices(weights)


def expand_row_indices_capped(weights: np.ndarray | None) -> np.ndarray | None:
    """Repeat each row index by its integer weight, capping large counts. Frequent values remain frequent."""
    if weights is None or not is_integer_valued(weights):
        return None
    if weights.sum() <= MAX_SEARCH_ROWS:
        return _repeat_indices(weights)
    return _repeat_indices(np.minimum(weights, max(MAX_SEARCH_ROWS // len(weights), 1)))


def resample_row_indices(weights: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `n_draws` sorted row indices by systematic resampling, in proportion to `weights` to within one draw.

    The draws are equally spaced along the cumulative weights. The rows are shuffled first, because a periodic pattern
    in them could otherwise alias with the draws.
    """
    order = rng.permutation(len(weights))
    cumulative_weights = np.cumsum(weights[order] / weights.max())
    draws = (np.arange(n_draws) + rng.random()) * (cumulative_weights[-1] / n_draws)
    return np.sort(order[np.searchsorted(cumulative_weights[:-1], draws, side="right")])


class SearchRows(NamedTuple):
    """The rows on which a learner searches.

    Attributes
    ----------
    indices : array of shape (n_search,)
        Sorted indices of input rows. They may repeat.
    weights : array of shape (n_search,), optional
    """

    indices: np.ndarray
    weights: np.ndarray | None = None


def select_search_rows(
    weights: np.ndarray | None,
    n_rows: int,
    supports_weights: bool,
    rng: np.random.Generator,
    max_rows: int = MAX_SEARCH_ROWS,
) -> SearchRows:
    """Select at most `max_rows` rows that represent the weighted ones. They have weights only if `supports_weights`."""
    if weights is None:
        return SearchRows(np.arange(n_rows) if n_rows <= max_rows else sample_row_indices(n_rows, max_rows, rng))
    repeated_indices = expand_row_indices(weights, max_rows)
    if repeated_indices is not None:
        return SearchRows(repeated_indices)
    if not supports_weights:
        return SearchRows(resample_row_indices(weights, min(_compute_draw_count(weights), max_rows), rng))
    if n_rows <= max_rows:
        return SearchRows(np.arange(n_rows), _quantize_weights(weights))
    indices, counts = np.unique(resample_row_indices(weights, max_rows, rng), return_counts=True)
    return SearchRows(indices, _quantize_weights(counts))


def _compute_draw_count(weights: np.ndarray) -> int:
    """Return the number of draws that includes the row of minimum weight once, capped at a few draws per row."""
    min_weight = _scale_to_unit_mean(weights).min()
    return round(len(weights) / max(min_weight, 1 / _MAX_MEAN_COPIES))


def _quantize_weights(weights: np.ndarray) -> np.ndarray:
    """Round the weights, scaled to sum to the row count, which learners take as the sample size."""
    mantissas, exponents = np.frexp(_scale_to_unit_mean(weights))
    return np.ldexp(np.rint(np.ldexp(mantissas, _WEIGHT_BITS)), exponents - _WEIGHT_BITS)


def _scale_to_unit_mean(weights: np.ndarray) -> np.ndarray:
    relative = weights / weights.max()  # so that their sum cannot overflow
    return relative / relative.mean()


def _repeat_indices(counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))
