"""Outputs that are computed from a row: a sum of terms, or a product of factors."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.encoding import Columns
from psyke_ext.rules.output_base import Output, OutputVisitor
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup, Term, to_finite_float
from psyke_ext.rules.values import set_fields

# The logarithm of a product's numeric factors is clipped to plus or minus this; exp(300) is about 1e130. Some engines
# raise an error on an overflow or an underflow, where others give infinity or zero.
MAX_EXPONENT = 300.0


class Formula(Output):
    """Base class of `Linear` and `Product`, with their lookups and the bounds to which the result is clipped."""

    is_fixed = False

    low: float
    high: float
    lookups: tuple[Lookup, ...]

    def __post_init__(self) -> None:
        low, high = float(self.low), float(self.high)
        if not low < high:
            raise TheoryError(f"the bounds of an equation must satisfy low < high; got {low} and {high}")
        set_fields(self, low=low, high=high, lookups=tuple(self.lookups))

    @property
    def is_bounded(self) -> bool:
        """Whether it has `low`, `high` or both."""
        return math.isfinite(self.low) or math.isfinite(self.high)

    @property
    @override
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    @override
    def unbounded(self) -> Self:
        return self._replace_bounds(-math.inf, math.inf) if self.is_bounded else self

    @override
    def clip_to_range(self, low: float, high: float) -> Self:
        return self._replace_bounds(max(self.low, low), min(self.high, high))

    def _replace_bounds(self, low: float, high: float) -> Self:
        return replace(self, low=low, high=high)  # type: ignore[type-var]

    @override
    def apply_category_order(self, schema: Schema) -> Self:
        lookups = tuple(lookup.apply_category_order(schema[lookup.feature]) for lookup in self.lookups)
        return replace(self, lookups=lookups)  # type: ignore[type-var]

    @property
    @override
    def input_lookups(self) -> tuple[Lookup, ...]:
        return self.lookups

    @abstractmethod
    def compute_values(self, columns: Columns, n_rows: int, schema: Schema | None = None) -> np.ndarray:
        """Return the value for each encoded row, in shape (n_rows,). Only lookups need `schema`."""

    @override
    def predict_encoded(self, columns: Columns, n_rows: int, schema: Schema) -> np.ndarray:
        return self.compute_values(columns, n_rows, schema)

    def _evaluate_lookups(self, columns: Columns, schema: Schema | None) -> list[np.ndarray]:
        """Return each lookup's value for each row."""
        if schema is None:
            if self.lookups:
                raise TheoryError("schema is required for an equation with lookups; got None")
            return []
        return [
            lookup.build_code_table(schema[lookup.feature])[columns[lookup.feature].astype(np.intp)]
            for lookup in self.lookups
        ]

    def _clip_values(self, numbers: np.ndarray) -> np.ndarray:
        return np.clip(numbers, self.low, self.high) if self.is_bounded else numbers

    @override
    def check_schema(self, schema: Schema) -> None:
        for term in self.input_terms:
            if not schema[term.feature].is_number or schema[term.feature].is_time:
                raise TheoryError(f"its equation uses {term.feature!r}, which is not a number")
        for lookup in self.lookups:
            lookup.check_feature(schema[lookup.feature])
        if len({lookup.feature for lookup in self.lookups}) < len(self.lookups):
            raise TheoryError("its equation has two lookups for one feature")
        super().check_schema(schema)

    @override
    def to_dict(self) -> dict[str, Any]:
        # JSON has no infinity, so an absent bound is omitted. Empty lookups are too: fingerprints depend on that.
        fields = asdict(self)  # type: ignore[call-overload]
        if not self.lookups:
            del fields["lookups"]
        return {name: value for name, value in fields.items() if value not in (-math.inf, math.inf)}

    @staticmethod
    def _parse_lookups(fields: dict[str, Any]) -> tuple[Lookup, ...]:
        return tuple(Lookup(**lookup) for lookup in fields.get("lookups", ()))

    def _format_bounds(self) -> list[str]:
        if math.isfinite(self.low) and math.isfinite(self.high):
            return [f"(kept within {format_number(self.low)} and {format_number(self.high)})"]
        if math.isfinite(self.low):
            return [f"(at least {format_number(self.low)})"]
        return [f"(at most {format_number(self.high)})"] if math.isfinite(self.high) else []

    @override
    def __str__(self) -> str:
        return " ".join(self.format_parts())


@dataclass(frozen=True)
class Linear(Formula):
    """A sum as the output of a rule.

    Parameters
    ----------
    intercept : float
    terms : sequence of Term
        Every engine adds them from left to right, so that all round alike.
    low, high : float
        The result is clipped to this range, as a probability must be. By default there is no bound.
    lookups : sequence of Lookup
        Offsets for categories, which are added after the terms.

    Examples
    --------
    >>> import psyke_ext as px
    >>> rent = px.Linear(200, [px.Term("area", 9.5, fill=60)])
    >>> print(rent)
    200 + 9.5 * area
    >>> rent.value_for({"area": 40}), rent.value_for({"area": None})
    (580.0, 770.0)
    >>> print(px.Linear(-0.2, [px.Term("debt", 0.01)], low=0, high=1))
    -0.2 + 0.01 * debt (kept within 0 and 1)
    >>> print(px.Linear(200, lookups=[px.Lookup("smoker", {True: 150})]))
    200 + by smoker {True: 150, other: 0}
    """

    tag = "linear"

    intercept: float
    terms: tuple[Term, ...] = ()
    low: float = field(default=-math.inf, repr=False)
    high: float = field(default=math.inf, repr=False)
    lookups: tuple[Lookup, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, intercept=to_finite_float(self.intercept), terms=tuple(self.terms))

    @property
    @override
    def input_terms(self) -> tuple[Term, ...]:
        return self.terms

    @override
    def value_for(self, values: RowValues) -> float:
        total = self.intercept
        for term in self.terms:
            value = values[term.feature]
            total += term.coefficient * (term.fill if value is None else value)
        for lookup in self.lookups:
            total += lookup.value_for(values[lookup.feature])
        return min(max(total, self.low), self.high)

    @override
    def compute_values(self, columns: Columns, n_rows: int, schema: Schema | None = None) -> np.ndarray:
        total = np.full(n_rows, self.intercept)
        for term in self.terms:
            values = columns[term.feature]
            total += term.coefficient * np.where(np.isnan(values), term.fill, values)
        for offsets in self._evaluate_lookups(columns, schema):
            total += offsets
        return self._clip_values(total)

    @classmethod
    @override
    def from_dict(cls, fields: dict[str, Any]) -> Linear:
        terms = tuple(Term(**term) for term in fields["terms"])
        arguments: dict[str, Any] = fields | {"terms": terms, "lookups": cls._parse_lookups(fields)}
        return cls(**arguments)

    @override
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        return visitor.visit_linear(self)

    @override
    def format_parts(self) -> list[str]:
        lookup_texts = [f"+ {lookup}" for lookup in self.lookups]
        return [format_number(self.intercept), *map(str, self.terms), *lookup_texts, *self._format_bounds()]


@dataclass(frozen=True)
class Product(Formula):
    """A base times factors as the output of a rule, which `link="log"` gives. It is always positive.

    Parameters
    ----------
    base : float
        Positive. The result where each number is at its origin, and each category has the factor 1.
    factors : sequence of Factor
        Engines compute their product as `exp(sum(log(factor) * ((feature - origin) / step)))`, with the sum clipped
        to [-300, 300] so that none overflows. They can differ in the last digits.
    low, high : float
        The result is clipped to this range. By default there is no bound.
    lookups : sequence of Lookup
        Factors for categories, all positive.

    Examples
    --------
    >>> import psyke_ext as px
    >>> premium = px.Product(200, [px.Factor("age", 1.03, origin=40)], lookups=[px.Lookup("smoker", {True: 1.3}, 1)])
    >>> print(premium)
    200 * 1.03 ^ (age - 40) * by smoker {True: 1.3, other: 1}
    >>> premium.value_for({"age": 40, "smoker": True})
    260.0
    """

    tag = "product"

    base: float
    factors: tuple[Factor, ...] = ()
    low: float = field(default=-math.inf, repr=False)
    high: float = field(default=math.inf, repr=False)
    lookups: tuple[Lookup, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, base=to_finite_float(self.base), factors=tuple(self.factors))
        if self.base <= 0 or self.high <= 0:
            raise TheoryError(f"base and high of a product must be > 0; got {self.base} and {self.high}")
        for lookup in self.lookups:
            if min(lookup.numbers) <= 0:
                raise TheoryError(
                    f"the factors of {lookup.feature!r} and its `other` must be > 0; got {min(lookup.numbers)}"
                )

    @override
    def clip_to_range(self, low: float, high: float) -> Product:
        return super().clip_to_range(low if low > 0 else -math.inf, high)  # it cannot reach a bound of zero

    @property
    @override
    def input_terms(self) -> tuple[Term, ...]:
        return tuple(Term(factor.feature, factor.rate / factor.step, factor.origin) for factor in self.factors)

    @property
    def logarithm(self) -> Linear:
        """Its natural logarithm as a sum, exact except for rounding and for the limit on the exponent."""
        terms = self.input_terms
        intercept = math.log(self.base) - sum(term.coefficient * term.fill for term in terms)
        low = math.log(self.low) if self.low > 0 else -math.inf
        return Linear(intercept, terms, low, math.log(self.high), tuple(map(_compute_log_lookup, self.lookups)))

    def _compute_exponent(self, values: RowValues) -> float:
        """Return the logarithm of the numeric factors for one row, before clipping."""
        exponent = 0.0
        for factor in self.factors:
            value = values[factor.feature]
            if value is not None:
                exponent += factor.rate * ((value - factor.origin) / factor.step)
        return exponent

    @override
    def value_for(self, values: RowValues) -> float:
        exponent = self._compute_exponent(values)
        # numpy's exp, as in `compute_values`: that of `math` can differ from it in the last digit.
        total = self.base * float(np.exp(min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT)))
        for lookup in self.lookups:
            total *= lookup.value_for(values[lookup.feature])
        return min(max(total, self.low), self.high)

    @override
    def compute_values(self, columns: Columns, n_rows: int, schema: Schema | None = None) -> np.ndarray:
        exponents = np.zeros(n_rows)
        for factor in self.factors:
            values = columns[factor.feature]
            exponents += np.where(np.isnan(values), 0, factor.rate * ((values - factor.origin) / factor.step))
        total = self.base * np.exp(np.clip(exponents, -MAX_EXPONENT, MAX_EXPONENT))
        for factors in self._evaluate_lookups(columns, schema):
            total *= factors
        return self._clip_values(total)

    @classmethod
    @override
    def from_dict(cls, fields: dict[str, Any]) -> Product:
        factors = tuple(Factor(**factor) for factor in fields["factors"])
        arguments: dict[str, Any] = fields | {"factors": factors, "lookups": cls._parse_lookups(fields)}
        return cls(**arguments)

    @override
    def accept[Result](self, visitor: OutputVisitor[Result]) -> Result:
        return visitor.visit_product(self)

    @override
    def format_parts(self) -> list[str]:
        lookup_texts = [f"* {lookup}" for lookup in self.lookups]
        return [format_number(self.base), *map(str, self.factors), *lookup_texts, *self._format_bounds()]


def _compute_log_lookup(lookup: Lookup) -> Lookup:
    entries = {category: math.log(factor) for category, factor in lookup.entries}
    return Lookup(lookup.feature, entries, math.log(lookup.other), math.log(lookup.if_missing))
