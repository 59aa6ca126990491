"""Outputs as generalized linear models: a linear predictor, the *level*, and an increasing inverse link.

The level of a `Linear` is its sum, and the level of a `Product` is its logarithm. A constant has no terms. Levels are
exact fractions, since a term of 1e150 would absorb all the others in floating point.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from psyke_ext.rules.equations import MAX_EXPONENT, Linear, Product
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.terms import Lookup, Term

PRODUCT_RELATIVE_ERROR = 1e-12  # bound on the rounding error of a product
_MAX_LOGARITHM = 709  # of a finite float64


class AdditiveTerms(NamedTuple):
    """The parts of a level that depend on the row."""

    terms: tuple[Term, ...] = ()
    lookups: tuple[Lookup, ...] = ()

    @classmethod
    def from_output(cls, output: Output) -> AdditiveTerms:
        lookups = output.logarithm.lookups if isinstance(output, Product) else output.input_lookups
        return cls(output.input_terms, lookups)

    def select_features(self, names: Iterable[str]) -> AdditiveTerms:
        """Return the terms and lookups of the features in `names`."""
        names = set(names)
        terms = tuple(term for term in self.terms if term.feature in names)
        return AdditiveTerms(terms, tuple(lookup for lookup in self.lookups if lookup.feature in names))

    def sum_terms(self, values: RowValues) -> Fraction:
        total = Fraction(0)
        for term in self.terms:
            value = values[term.feature]
            total += Fraction(term.coefficient) * Fraction(term.fill if value is None else value)
        return total

    def sum_lookups(self, values: RowValues) -> Fraction:
        return sum((Fraction(lookup.value_for(values[lookup.feature])) for lookup in self.lookups), Fraction(0))

    def compute_total(self, values: RowValues) -> Fraction:
        return self.sum_terms(values) + self.sum_lookups(values)


@dataclass(frozen=True)
class InverseLink:
    """The function from an output's level to its prediction.

    Attributes
    ----------
    intercept : Fraction
        The level without terms and lookups.
    low, high : Fraction or None
        The bounds of the prediction.
    log_base : Fraction or None
        For a product, the part of the intercept that is outside the exponent.
    limits : tuple of Fraction
        For a product with fixed lookups, the minimum and maximum level that clipping its exponent allows.
    """

    intercept: Fraction
    low: Fraction | None
    high: Fraction | None
    log_base: Fraction | None = None
    limits: tuple[Fraction, ...] = ()

    @classmethod
    def from_output(cls, output: Output, rounding_sign: int) -> InverseLink:
        """Build the link. A product shifts by `rounding_sign` times its rounding error, to discount that error."""
        low, high = (Fraction(bound) if math.isfinite(bound) else None for bound in output.bounds)
        if not isinstance(output, Product):
            return cls(Fraction(output.intercept if isinstance(output, Linear) else output.plain), low, high)
        log_base = Fraction(math.log(output.base)) + rounding_sign * Fraction(PRODUCT_RELATIVE_ERROR)
        at_origins = AdditiveTerms.from_output(output).sum_terms(dict.fromkeys(output.inputs))
        return cls(log_base - at_origins, low, high, log_base)

    @property
    def is_exponential(self) -> bool:
        return self.log_base is not None

    def fix_lookup_total(self, total: Fraction) -> InverseLink:
        """Return the link for lookups that sum to `total`. With their maximum total, it is an upper bound."""
        if self.log_base is None:
            return self
        max_exponent = Fraction(MAX_EXPONENT)
        return replace(self, limits=(self.log_base + total - max_exponent, self.log_base + total + max_exponent))

    def compute_prediction(self, level: Fraction) -> Fraction:
        prediction = level
        if self.is_exponential:
            min_level, max_level = self.limits
            clipped_level = float(min(max(level, min_level), max_level))
            prediction = Fraction(math.exp(min(clipped_level, _MAX_LOGARITHM)))
        if self.low is not None and prediction < self.low:
            return self.low
        return self.high if self.high is not None and prediction > self.high else prediction

    def iter_breakpoints(self, start: Fraction, end: Fraction) -> Iterator[Fraction]:
        """Yield the fractions of the decrease from `start` to `end` at which the level crosses a bound or limit."""
        breakpoints = [bound for bound in (self.low, self.high) if bound is not None]
        if self.is_exponential:
            breakpoints = [*(Fraction(math.log(bound)) for bound in breakpoints if bound > 0), *self.limits]
        return ((start - point) / (start - end) for point in breakpoints if end < point < start)

    def compute_log_slope(self, level: Fraction) -> Fraction:
        """Return the logarithm of the unclipped link's derivative, which is linear in `level`."""
        return level if self.is_exponential else Fraction(0)
