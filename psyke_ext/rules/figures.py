"""The error statistics of a regression rule, in the target's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import format_number, round_within_tolerance
from psyke_ext.rules.values import set_fields

_ERROR_DIGITS = 3
_BOUND_RELATIVE_TOLERANCE = 0.005  # of a bound's magnitude, or of the range's width if that is smaller
_RELATIVE_EPSILON = 1e-12


@dataclass(frozen=True)
class Figures:
    """The rounded error statistics of a regression rule, on the training rows on which it fires.

    Attributes
    ----------
    mean_error : float
        The mean absolute difference between its predictions and the predictor's.
    low, high : float
        The predictor's minimum and maximum.
    relative_error : float, optional
        The mean of each difference divided by the predictor's output, if that is positive on every training row.
    """

    mean_error: float
    low: float
    high: float
    relative_error: float | None = None

    def __post_init__(self) -> None:
        set_fields(self, mean_error=float(self.mean_error), low=float(self.low), high=float(self.high))
        if self.relative_error is not None:
            set_fields(self, relative_error=float(self.relative_error))
        if not all(0 <= error < math.inf for error in (self.mean_error, self.relative_error or 0)):
            raise TheoryError(f"mean_error and relative_error must be finite numbers >= 0; got {self!r}")
        if not -math.inf < self.low <= self.high < math.inf:
            raise TheoryError(f"low and high must be finite, with low <= high; got {self.low} and {self.high}")

    @property
    def error_text(self) -> str:
        """The errors as text, such as "12.5 (4.1%)"."""
        error = format_number(self.mean_error)
        return f"{error} ({format_relative_error(self.relative_error)})" if self.relative_error else error

    @property
    def range_text(self) -> str:
        """The range as text, such as "100 to 900"."""
        low = format_number(self.low)
        return low if self.low == self.high else f"{low} to {format_number(self.high)}"

    @override
    def __str__(self) -> str:
        return f"mean error {self.error_text}, model gives {self.range_text}"


def format_relative_error(relative_error: float) -> str:
    """Format a relative error, such as "31%", "4.1%" or "0.02%"."""
    percent = 100 * relative_error
    if 0 < percent < 0.01:
        return "under 0.01%"
    return f"{percent:.0f}%" if percent >= 10 else f"{percent:.2g}%"


def compute_error_statistics(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, is_positive: bool
) -> Figures:
    """Compare a rule's `predictions` with the predictor's `targets`, both of shape (n_rows,)."""
    errors = np.abs(predictions - targets)
    errors[errors <= _RELATIVE_EPSILON * np.abs(targets)] = 0
    relative_error = None
    if is_positive:
        with np.errstate(over="ignore"):  # a probability can be close to zero
            relative_error = _round_error(np.average(errors / targets, weights=weights))
    low = float(targets.min())
    high = float(targets.max())
    width = high - low if high - low > _RELATIVE_EPSILON * abs(high) else math.inf
    rounded_low, rounded_high = sorted(
        round_within_tolerance(bound, _BOUND_RELATIVE_TOLERANCE * min(abs(bound), width)) for bound in (low, high)
    )
    mean_error = _round_error(np.average(errors, weights=weights))
    return Figures(mean_error, rounded_low, rounded_high, None if relative_error == math.inf else relative_error)


def pool_error_statistics(parts: Sequence[Figures], supports: Sequence[int]) -> Figures:
    """Return the statistics on the union of the rows of several rules."""
    mean_error = np.average([part.mean_error for part in parts], weights=supports)
    relative_errors = [part.relative_error for part in parts if part.relative_error is not None]
    relative_error = (
        _round_error(np.average(relative_errors, weights=supports)) if len(relative_errors) == len(parts) else None
    )
    low = min(part.low for part in parts)
    high = max(part.high for part in parts)
    return Figures(_round_error(mean_error), low, high, relative_error)


def _round_error(error: float | np.floating) -> float:
    return float(f"{error:.{_ERROR_DIGITS}g}")
