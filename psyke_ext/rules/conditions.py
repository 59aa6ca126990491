"""The two conditions on one feature: an interval of numbers, and a set of categories."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd

from psyke_ext.errors import TheoryError
from psyke_ext.rules.decimals import find_shorter_successor, format_number
from psyke_ext.rules.encoding import MISSING_CODE, Columns
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import Conjunction, conjoin_pair
from psyke_ext.rules.premises import Condition, Premise, PremiseVisitor, RowValues
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.times import format_time
from psyke_ext.rules.values import Value, format_name, normalize_category, set_fields, sort_values


class Endpoint(NamedTuple):
    """One bound of an interval, as it is displayed. If it is closed, `number` itself is in the interval."""

    number: float
    closed: bool


class CategoryRange(NamedTuple):
    """The bounds of a contiguous range of ordered categories. A bound that excludes no category is None."""

    lowest: Value | None
    highest: Value | None


@dataclass(frozen=True)
class Interval(Condition):
    """The condition `low < feature <= high`.

    `~condition` is its negation, and `condition & other` is a conjunction. A bound that is the double just below a
    short decimal prints with that number, as in `age >= 18`, `age < 18` and `age = 18`.

    Parameters
    ----------
    feature : str
    low, high : float
        By default there is no bound. With `low == high` no number passes, which leaves only the missing value.
    missing : bool
        Whether a missing value passes.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.Interval("age", 30, 60))
    30 < age <= 60
    >>> print(~px.Interval("age", low=30))
    (age <= 30 or missing)
    >>> print(px.Interval("age", low=30) & px.Interval("income", high=50))
    age > 30 and income <= 50
    """

    tag = "interval"

    feature: str
    low: float = -math.inf
    high: float = math.inf
    missing: bool = False
    shown_as: str = field(default="", compare=False, repr=False, kw_only=True)  # the key of a TimeScale

    def __post_init__(self) -> None:
        try:
            low = float(self.low) + 0.0  # adding zero turns -0.0 into 0.0
            high = float(self.high) + 0.0
        except (TypeError, ValueError) as error:
            hint = f"for a date or another time, use Interval.on(schema[{self.feature!r}], low, high)"
            bounds = f"{self.low!r:.60} and {self.high!r:.60}"
            raise TheoryError(f"low and high of {self.feature!r} must be numbers; got {bounds}; {hint}") from error
        if math.isnan(low) or math.isnan(high):
            raise TheoryError(f"low and high of {self.feature!r} must be numbers; got {low} and {high}")
        if low >= high:  # all empty intervals are equal
            low = high = 0.0
        set_fields(self, low=low, high=high, missing=bool(self.missing))

    @classmethod
    def on(cls, feature: Feature, low: Any = -math.inf, high: Any = math.inf, missing: bool = False) -> Interval:
        """Return an interval that prints in the feature's units. The bounds of a time may be times or text."""
        if feature.ordered:
            raise TheoryError(f"{feature.name!r} holds ordered categories; for a range of them, use OneOf.between")
        scale = feature.time_scale
        if scale is None:
            return cls(feature.name, low, high, missing)
        if not isinstance(low, Real):
            (low,) = scale.encode_column(feature.name, pd.Series([low]))
        if not isinstance(high, Real):
            (high,) = scale.encode_column(feature.name, pd.Series([high]))
        return cls(feature.name, low, high, missing, shown_as=scale.key)

    @property
    @override
    def admits_values(self) -> bool:
        return self.low < self.high

    @property
    @override
    def admits_all_values(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    @property
    @override
    def thresholds(self) -> tuple[float, ...]:
        if not self.admits_values:
            return ()
        return tuple(bound for bound in (self.low, self.high) if math.isfinite(bound))

    @property
    def endpoints(self) -> tuple[Endpoint | None, Endpoint | None]:
        """The lower and upper bound in their shortest exact form, each `(number, closed)` or None if absent.

        Examples
        --------
        >>> import math, psyke_ext as px
        >>> px.Interval("age", math.nextafter(18, 0), 65).endpoints
        (Endpoint(number=18.0, closed=True), Endpoint(number=65.0, closed=True))
        >>> px.Interval("age", low=18).endpoints
        (Endpoint(number=18.0, closed=False), None)
        """
        if not self.admits_values:
            return None, None
        return _build_endpoint(self.low, is_upper=False), _build_endpoint(self.high, is_upper=True)

    @property
    def _is_two_sided(self) -> bool:
        return -math.inf < self.low < self.high < math.inf

    @override
    def holds(self, columns: Columns, schema: Schema) -> np.ndarray:
        values = columns[self.feature]
        # NaN fails every comparison, so it passes a negated one.
        if self.low == -math.inf:
            return ~(values > self.high) if self.missing else values <= self.high
        if self.high == math.inf:
            return ~(values <= self.low) if self.missing else values > self.low
        if self.missing:
            return ~((values <= self.low) | (values > self.high))
        return (values > self.low) & (values <= self.high)

    @override
    def holds_for(self, values: RowValues) -> bool:
        value = values[self.feature]
        return self.missing if value is None else bool(self.low < value <= self.high)

    @override
    def split_sides(self) -> tuple[Interval, ...]:
        if self._is_two_sided:
            return replace(self, high=math.inf), replace(self, low=-math.inf)
        return (self,)

    @override
    def replace_missing(self, missing: bool) -> Interval:
        return replace(self, missing=missing)

    @override
    def complement(self) -> Interval:
        if self._is_two_sided:
            raise TheoryError(f"the complement of '{self}' is not one interval")
        if not self.admits_values:
            return replace(self, low=-math.inf, high=math.inf, missing=not self.missing)
        if self.low == -math.inf:
            return replace(self, low=self.high, high=math.inf, missing=not self.missing)
        return replace(self, low=-math.inf, high=self.low, missing=not self.missing)

    @override
    def _intersect(self, other: Interval) -> Interval:
        return replace(
            self, low=max(self.low, other.low), high=min(self.high, other.high), missing=self.missing and other.missing
        )

    @override
    def check_schema(self, schema: Schema) -> None:
        if not schema[self.feature].is_number:
            raise _build_kind_mismatch_error(schema[self.feature])

    @override
    def apply_display_units(self, schema: Schema) -> Interval:
        return Interval.on(schema[self.feature], self.low, self.high, self.missing)

    @override
    def to_dict(self) -> dict[str, Any]:
        bounds = {"low": self.low, "high": self.high}
        finite_bounds = {name: bound for name, bound in bounds.items() if math.isfinite(bound)}  # JSON has no infinity
        return {"feature": self.feature, **finite_bounds, "missing": self.missing}

    @classmethod
    @override
    def from_dict(cls, fields: dict[str, Any]) -> Interval:
        interval = cls(**fields)
        if float(fields.get("high", math.inf)) < float(fields.get("low", -math.inf)):
            raise TheoryError(f"low must not exceed high; got {fields!r:.200}")
        return interval

    @override
    def accept[Result](self, visitor: PremiseVisitor[Result]) -> Result:
        return visitor.visit_interval(self)

    @override
    def __invert__(self) -> Premise:
        return ~Conjunction([self]) if self._is_two_sided else self.complement()

    def __and__(self, other: Premise | Conjunction) -> Premise | Conjunction:
        return conjoin_pair(self, other)

    def format_threshold(self, threshold: float) -> str:
        """Format one of its bounds as a number, a date or a duration."""
        return format_time(threshold, self.shown_as) if self.shown_as else format_number(threshold)

    @override
    def __str__(self) -> str:
        if not self.thresholds:
            return _format_missingness_test(self)
        test = self._format_comparison()
        return f"({test} or missing)" if self.missing else test

    def _format_comparison(self) -> str:
        text = format_name(self.feature)
        lower, upper = self.endpoints
        if lower and lower == upper:
            return f"{text} = {self.format_threshold(lower.number)}"
        if lower and not upper:
            return f"{text} {'>=' if lower.closed else '>'} {self.format_threshold(lower.number)}"
        if lower:
            text = f"{self.format_threshold(lower.number)} {'<=' if lower.closed else '<'} {text}"
        if upper:
            text = f"{text} {'<=' if upper.closed else '<'} {self.format_threshold(upper.number)}"
        return text


def _build_endpoint(threshold: float, is_upper: bool) -> Endpoint | None:
    if not math.isfinite(threshold):
        return None
    successor = find_shorter_successor(threshold)
    return Endpoint(threshold, closed=is_upper) if successor is None else Endpoint(successor, closed=not is_upper)


@dataclass(frozen=True)
class OneOf(Condition):
    """The condition that a feature is one of some categories.

    `~condition` is its negation, and `condition & other` is a conjunction.

    Parameters
    ----------
    feature : str
    values : iterable of categories
    negated : bool
        The feature is any other value instead, even one that was never seen.
    missing : bool
        Whether a missing value passes. `negated` does not affect it.
    order : tuple of categories
        Only for printing a contiguous range of ordered categories as a comparison. `between` and a theory set it.

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.OneOf("job", ["owner", "clerk"]))
    job in {'clerk', 'owner'}
    >>> px.OneOf("job", ["none"], negated=True).holds_for({"job": "pilot"})
    True
    """

    tag = "one_of"

    feature: str
    values: tuple[Value, ...] = ()
    negated: bool = False
    missing: bool = False
    order: tuple[Value, ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        raw_values = [self.values] if isinstance(self.values, str) else self.values
        values = sort_values({normalize_category(value) for value in raw_values})
        set_fields(self, values=tuple(values), negated=bool(self.negated), missing=bool(self.missing))

    @classmethod
    def between(
        cls, feature: Feature, least: Value | None = None, most: Value | None = None, missing: bool = False
    ) -> OneOf:
        """Return the condition `least <= feature <= most` on ordered categories.

        Parameters
        ----------
        feature : Feature
        least, most : category, optional
            Inclusive bounds. By default there is no bound.
        missing : bool
            Whether a missing value passes. A category outside the order counts as missing.

        Returns
        -------
        OneOf

        Examples
        --------
        >>> import psyke_ext as px
        >>> grade = px.Feature("grade", "categorical", ["low", "mid", "high", "top"], ordered=True)
        >>> print(px.OneOf.between(grade, "mid"))
        grade >= 'mid'
        >>> print(~px.OneOf.between(grade, "high"))
        (grade <= 'mid' or missing)
        """
        if not isinstance(feature, Feature):
            raise TheoryError(f"feature must be a Feature, such as theory.schema[{feature!r:.60}]")
        if not feature.ordered:
            raise TheoryError(f"feature must have ordered categories; got {feature.name!r}, which has none")
        first = 0 if least is None else _get_category_index(feature, least)
        last = len(feature.categories) - 1 if most is None else _get_category_index(feature, most)
        if first > last and feature.categories:
            raise TheoryError(f"in the order of {feature.name!r}, {least!r} comes after {most!r}")
        return cls._from_index_range(feature.name, feature.categories, first, last, missing)

    @classmethod
    def _from_index_range(cls, name: str, order: tuple[Value, ...], first: int, last: int, missing: bool) -> OneOf:
        # An unseen category passes only negated sets, so `negated == missing` treats it as a missing value.
        listed = (*order[:first], *order[last + 1 :]) if missing else order[first : last + 1]
        return cls(name, listed, negated=missing, missing=missing, order=order)

    @classmethod
    def from_comparisons(cls, feature: Feature, bounds: Iterable[tuple[str, Value]], missing: bool = False) -> OneOf:
        """Return the condition for the ordered categories that pass all `bounds`, such as `(">", "low")`."""
        first, last = 0, len(feature.categories) - 1
        for operator, category in bounds:
            index = _get_category_index(feature, category)
            if operator in (">", ">=", "="):
                first = max(first, index + (operator == ">"))
            if operator in ("<", "<=", "="):
                last = min(last, index - (operator == "<"))
            if first > last:
                raise TheoryError(f"no category of {feature.name!r} is left by {operator} {category!r}")
        return cls._from_index_range(feature.name, feature.categories, first, last, missing)

    @classmethod
    def from_codes(cls, feature: Feature, codes: Iterable[int]) -> OneOf:
        """Return the shortest condition that admits exactly the known categories, or MISSING_CODE, in `codes`.

        For contiguous ordered categories, it is a comparison.
        """
        admitted_codes = set(codes)
        inside = tuple(value for value, code in feature.codes.items() if code in admitted_codes)
        outside = tuple(value for value, code in feature.codes.items() if code not in admitted_codes)
        missing = MISSING_CODE in admitted_codes
        negated = missing if feature.ordered and inside and outside else len(outside) < len(inside)
        return cls(feature.name, outside if negated else inside, negated, missing, order=_get_category_order(feature))

    @property
    def category_range(self) -> CategoryRange | None:
        """Its bounds, if it is a comparison: a range of ordered categories that treats unseen ones as missing."""
        index_range = self._find_index_range()
        if index_range is None:
            return None
        first, last = index_range
        return CategoryRange(
            self.order[first] if first else None, self.order[last] if last < len(self.order) - 1 else None
        )

    @property
    def single_category(self) -> Value | None:
        """The category of a comparison that admits no other."""
        index_range = self._find_index_range()
        return self.order[index_range[0]] if index_range and index_range[0] == index_range[1] else None

    def _find_index_range(self) -> tuple[int, int] | None:
        """Return the first and the last index in `order` that it admits, if it is a comparison."""
        listed = set(self.values)
        indices = [index for index, value in enumerate(self.order) if (value in listed) != self.negated]
        if self.negated != self.missing or not indices or indices[-1] - indices[0] >= len(indices):
            return None
        return indices[0], indices[-1]

    def split_comparisons(self) -> tuple[OneOf, ...]:
        """Return an equivalent conjunction with no two-sided comparison."""
        index_range = self._find_index_range()
        last_index = len(self.order) - 1
        if index_range is None or index_range[0] == 0 or index_range[1] == last_index:
            return (self,)
        return tuple(
            self._from_index_range(self.feature, self.order, *bounds, self.missing)
            for bounds in ((index_range[0], last_index), (0, index_range[1]))
        )

    @property
    @override
    def admits_values(self) -> bool:
        return self.negated or bool(self.values)

    @property
    @override
    def admits_all_values(self) -> bool:
        return self.negated and not self.values

    @override
    def holds(self, columns: Columns, schema: Schema) -> np.ndarray:
        codes = schema[self.feature].codes
        passes = np.full(len(codes) + 2, self.negated)  # by code: the categories, an unseen one, and a missing one
        passes[[codes[value] for value in self.values]] = not self.negated
        passes[MISSING_CODE] = self.missing
        return passes[columns[self.feature].astype(np.intp)]

    @override
    def holds_for(self, values: RowValues) -> bool:
        value = values[self.feature]
        return self.missing if value is None else self._admits_value(value)

    def _admits_value(self, value: Value) -> bool:
        return (value in self.values) != self.negated

    @override
    def replace_missing(self, missing: bool) -> OneOf:
        return replace(self, missing=missing)

    @override
    def complement(self) -> OneOf:
        return replace(self, negated=not self.negated, missing=not self.missing)

    @override
    def _intersect(self, other: OneOf) -> OneOf:
        mentioned = (*self.values, *other.values)
        missing = self.missing and other.missing
        order = self.order or other.order
        if self.negated and other.negated:
            return OneOf(self.feature, mentioned, negated=True, missing=missing, order=order)
        admitted = tuple(value for value in mentioned if self._admits_value(value) and other._admits_value(value))
        return OneOf(self.feature, admitted, missing=missing, order=order)

    @override
    def check_schema(self, schema: Schema) -> None:
        feature = schema[self.feature]
        if feature.is_number:
            raise _build_kind_mismatch_error(feature)
        for value in self.values:
            if value not in feature.codes:
                raise TheoryError(f"{feature.name!r} has no category {value!r}")

    @override
    def apply_display_units(self, schema: Schema) -> OneOf:
        order = _get_category_order(schema[self.feature])
        return self if order == self.order else replace(self, order=order)

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"feature": self.feature, "values": self.values, "negated": self.negated, "missing": self.missing}

    @override
    def accept[Result](self, visitor: PremiseVisitor[Result]) -> Result:
        return visitor.visit_one_of(self)

    @override
    def __invert__(self) -> OneOf:
        return self.complement()

    def __and__(self, other: Premise | Conjunction) -> Premise | Conjunction:
        return conjoin_pair(self, other)

    @override
    def __str__(self) -> str:
        if not self.values:
            return _format_missingness_test(self)
        category_range = self.category_range
        test = self._format_membership() if category_range is None else self._format_comparison(category_range)
        return f"({test} or missing)" if self.missing else test

    def _format_membership(self) -> str:
        name = format_name(self.feature)
        listed = ", ".join(map(repr, [value for value in self.order if value in self.values] or self.values))
        if len(self.values) == 1 and self.negated:
            return f"{name} != {listed}"
        if len(self.values) == 1 and not self.order:  # with an order, = is a comparison
            return f"{name} = {listed}"
        return f"{name} not in {{{listed}}}" if self.negated else f"{name} in {{{listed}}}"

    def _format_comparison(self, category_range: CategoryRange) -> str:
        name = format_name(self.feature)
        if self.single_category is not None:
            return f"{name} = {self.single_category!r}"
        if category_range.highest is None:
            return f"{name} >= {self.order[0] if category_range.lowest is None else category_range.lowest!r}"
        upper = f"{name} <= {category_range.highest!r}"
        return upper if category_range.lowest is None else f"{category_range.lowest!r} <= {upper}"


def _get_category_order(feature: Feature) -> tuple[Value, ...]:
    return feature.categories if feature.ordered else ()


def _get_category_index(feature: Feature, category: Any) -> int:
    if normalize_category(category) not in feature.codes:
        order_text = " < ".join(map(repr, feature.categories))
        raise TheoryError(f"{feature.name!r} has no category {category!r}; its order is {order_text:.300}")
    return feature.codes[normalize_category(category)]


def _format_missingness_test(condition: Condition) -> str:
    """Format a condition that treats all values alike, and so tests only whether the value is missing."""
    name = format_name(condition.feature)
    if condition.admits_values:
        return f"{name} is anything" if condition.missing else f"{name} is not missing"
    return f"{name} is missing" if condition.missing else f"{name} is impossible"


def _build_kind_mismatch_error(feature: Feature) -> TheoryError:
    hint = "; for a range of ordered categories, use OneOf.between" if feature.ordered else ""
    return TheoryError(f"the type of its condition on {feature.name!r} does not match the kind {feature.kind!r}{hint}")
