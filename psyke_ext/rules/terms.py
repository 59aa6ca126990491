"""The parts of an equation: a term or a factor for a number, and a lookup for a category."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.values import Value, format_name, normalize_category, set_fields, sort_values


def to_finite_float(value: float) -> float:
    """Convert `value` to a float. Raise TheoryError if it is not finite."""
    if not math.isfinite(value):
        raise TheoryError(f"each number in a rule's output must be finite; got {value}")
    return float(value) + 0.0  # adding zero turns -0.0 into 0.0


@dataclass(frozen=True)
class Term:
    """One `coefficient * feature` of an equation.

    Parameters
    ----------
    feature : str
        A feature that holds numbers.
    coefficient : float
    fill : float
        The substitute for a missing value.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Term("age", -2.5, fill=40))
    - 2.5 * age
    """

    feature: str
    coefficient: float
    fill: float = 0.0

    def __post_init__(self) -> None:
        set_fields(self, coefficient=to_finite_float(self.coefficient), fill=to_finite_float(self.fill))

    @override
    def __str__(self) -> str:
        sign = "-" if self.coefficient < 0 else "+"
        return f"{sign} {format_number(abs(self.coefficient))} * {format_name(self.feature)}"


@dataclass(frozen=True)
class Factor:
    """One `factor ^ ((feature - origin) / step)` of a `Product`: each `step` above `origin` multiplies by `factor`.

    Parameters
    ----------
    feature : str
        A feature that holds numbers.
    factor : float
        Positive.
    origin : float, default=0
        The value at which the product's base holds. It substitutes for a missing value.
    step : float, default=1
        Positive.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Factor("age", 1.2, origin=40, step=10))
    * 1.2 ^ ((age - 40) / 10)
    """

    feature: str
    factor: float
    origin: float = 0.0
    step: float = 1.0

    def __post_init__(self) -> None:
        set_fields(
            self,
            factor=to_finite_float(self.factor),
            origin=to_finite_float(self.origin),
            step=to_finite_float(self.step),
        )
        if min(self.factor, self.step) <= 0:
            raise TheoryError(f"factor and step of {self.feature!r} must be > 0; got {self.factor} and {self.step}")

    @property
    def rate(self) -> float:
        """The increment of the product's logarithm for one step."""
        return math.log(self.factor)

    @override
    def __str__(self) -> str:
        exponent = format_name(self.feature)
        if self.origin:
            exponent = f"({exponent} {'-' if self.origin > 0 else '+'} {format_number(abs(self.origin))})"
        if self.step != 1:
            exponent = f"({exponent} / {format_number(self.step)})"
        return f"* {format_number(self.factor)} ^ {exponent}"


@dataclass(frozen=True)
class Lookup:
    """A number for each category of a feature: an offset in a `Linear`, or a factor of a `Product`.

    Parameters
    ----------
    feature : str
        A boolean or categorical feature.
    entries : mapping of category to float
        They are stored as sorted pairs.
    other : float, default=0
        For any other category, even one that was never seen. A `Product` needs a positive one, such as 1.
    if_missing : float, optional
        For a missing value. By default the same as `other`.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Lookup("region", {"north": 20, "east": -5}))
    by region {'east': -5, 'north': 20, other: 0}
    """

    feature: str
    entries: tuple[tuple[Value, float], ...]
    other: float
    if_missing: float
    _order: ClassVar[tuple[Value, ...]] = ()  # not a field, since it is neither compared nor saved

    def __init__(
        self,
        feature: str,
        entries: Mapping[Any, float] | Iterable[tuple[Value, float]],
        other: float = 0.0,
        if_missing: float | None = None,
    ) -> None:
        pairs = list(entries.items() if isinstance(entries, Mapping) else entries)
        numbers = {normalize_category(category): to_finite_float(number) for category, number in pairs}
        if len(numbers) < len(pairs):
            raise TheoryError(
                f"the entries of the lookup on {feature!r} must have distinct categories; got {pairs!r:.200}"
            )
        set_fields(
            self,
            feature=feature,
            entries=tuple((category, numbers[category]) for category in sort_values(set(numbers))),
            other=to_finite_float(other),
            if_missing=to_finite_float(other if if_missing is None else if_missing),
        )

    @property
    def numbers(self) -> tuple[float, ...]:
        """All of its possible values."""
        return (*(number for _, number in self.entries), self.other, self.if_missing)

    def value_for(self, category: Value | None) -> float:
        """Return the number for `category`, which is None for a missing value."""
        return self.if_missing if category is None else dict(self.entries).get(category, self.other)

    def build_code_table(self, feature: Feature) -> np.ndarray:
        """Return the number for each code: the categories, then an unseen one, then a missing one."""
        numbers = np.full(len(feature.categories) + 2, self.other)
        for category, number in self.entries:
            numbers[feature.codes[category]] = number
        numbers[MISSING_CODE] = self.if_missing
        return numbers

    def check_feature(self, feature: Feature) -> None:
        """Raise TheoryError unless `feature` has the categories in `entries`."""
        if feature.is_number:
            raise TheoryError(f"its equation has a lookup for {feature.name!r}, which is not categorical")
        for category, _ in self.entries:
            if category not in feature.codes:
                raise TheoryError(f"{feature.name!r} has no category {category!r}")

    def apply_category_order(self, feature: Feature) -> Lookup:
        """Return an equal lookup that prints the categories in the feature's order, if it has one."""
        lookup = copy.copy(self)
        set_fields(lookup, _order=feature.categories if feature.ordered else ())
        return lookup

    @property
    def display_entries(self) -> tuple[tuple[Value, float], ...]:
        """The entries in display order: the feature's order if it has one, and otherwise sorted."""
        ranks = {category: rank for rank, category in enumerate(self._order)}
        return tuple(sorted(self.entries, key=lambda entry: ranks.get(entry[0], 0)))

    def format_entries(self) -> list[str]:
        """Format each category with its number."""
        cells = [f"{category!r}: {format_number(number)}" for category, number in self.display_entries]
        if self.if_missing != self.other:
            cells.append(f"missing: {format_number(self.if_missing)}")
        cells.append(f"other: {format_number(self.other)}")
        return cells

    @override
    def __str__(self) -> str:
        return f"by {format_name(self.feature)} {{{', '.join(self.format_entries())}}}"
