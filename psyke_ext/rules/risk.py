"""`Risk`, the probability of a class among a rule's rows, and the binomial statistics behind it."""

import math
from dataclasses import dataclass
from typing import override

from psyke_ext.errors import TheoryError
from psyke_ext.rules.values import Value, format_name, normalize_label, set_fields

_Z_95 = 1.959963984540054


def compute_wilson_interval(proportion: float, n_rows: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion observed in `n_rows` rows. It is valid at 0 and 1."""
    shrinkage = _Z_95**2 / n_rows
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return max(center - half_width, 0.0), min(center + half_width, 1.0)


def compute_binomial_cdf(event_count: int, row_count: int, rate: float) -> float:
    """Return the probability of at most `event_count` events in `row_count` independent trials."""
    from scipy.special import betaincc  # loading a theory without a certificate must not import scipy

    if event_count >= row_count:
        return 1.0
    # `scipy.special.bdtr` is the same function, but fails for a count beyond 32 bits.
    return float(betaincc(event_count + 1.0, float(row_count - event_count), rate))


@dataclass(frozen=True)
class Risk:
    """The probability of one class on the training rows on which a rule fires.

    Attributes
    ----------
    label : class
    probability : float, optional
        The mean of the predictor's probability of it.
    observed : float, optional
        The fraction of the rows whose true class it is, if `y` was given.
    n_rows : float
        The sample size of `observed`; with fractional weights, the effective sample size.
    """

    label: Value
    probability: float | None = None
    observed: float | None = None
    n_rows: float = 0

    def __post_init__(self) -> None:
        set_fields(self, label=normalize_label(self.label))
        if not all(0 <= rate <= 1 for rate in (self.probability, self.observed) if rate is not None):
            raise TheoryError(f"probability and observed must be in [0, 1]; got {self.probability} and {self.observed}")
        if self.observed is not None and not self.n_rows > 0:
            raise TheoryError(f"n_rows must be > 0 for an observed rate; got {self.n_rows}")

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `observed`."""
        return None if self.observed is None else compute_wilson_interval(self.observed, self.n_rows)

    def format_lift(self, base_rate: float) -> str:
        return f"; lift {(self.observed or 0) / base_rate:.1f} over the base rate {_format_probability(base_rate)}"

    @override
    def __str__(self) -> str:
        parts = []
        if self.probability is not None:
            parts.append(f"the model's mean {_format_probability(self.probability)}")
        if self.observed is not None:
            low, high = map(_format_probability, compute_wilson_interval(self.observed, self.n_rows))
            parts.append(f"observed {_format_probability(self.observed)} (95%: {low} to {high})")
        return f"P({format_name(str(self.label))}): {', '.join(parts)}"


def _format_probability(rate: float) -> str:
    """Format with two decimals, or with four if a small rate would otherwise round to zero."""
    return f"{rate:.4f}" if 0.00005 <= rate < 0.005 else f"{rate:.2f}"
