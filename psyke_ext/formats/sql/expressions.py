"""SQL expressions for a theory's columns, premises and outputs.

A comparison with NULL is NULL, which WHEN treats as false. So a missing value fails every test without an explicit
check, provided that no test is inside a NOT.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd

from psyke_ext.errors import TheoryError
from psyke_ext.formats.sql.dialects import Dialect
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import MAX_EXPONENT, Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup
from psyke_ext.rules.times import TimeScale
from psyke_ext.rules.values import Value, find_duplicates

_CONTINUATION = "\n        "  # line break within one WHEN
_MAX_INLINE_TERMS = 2
_MAX_INLINE_BRANCHES = 2
_MAX_EXACT_INTEGER = 2**53
# The time ranges that every database supports. Periods are compared as text, which requires four-digit years.
_TIME_RANGES = {
    "date": ("0001-01-01", "9999-12-31"),
    "datetime": ("0001-01-01 00:00:00", "9999-12-31 23:59:59"),
    "time": ("00:00:00", "23:59:59"),
    "period": ("1001-01-01", "9998-12-31"),
}


class SqlLiteralWriter:
    """Formatter of a feature's categories, or of the classes, as literals of one SQL type."""

    def __init__(
        self, values: Sequence[Value], owner: str, dialect: Dialect, format_text: Callable[[str], str]
    ) -> None:
        self._dialect = dialect
        self._format_text = format_text
        types = set(map(type, values))
        if types == {bool}:
            self.kind = "boolean"
        elif types and types <= {int, float}:
            self.kind = "number"
        else:
            self.kind = "text"
        self._all_as_text = self.kind == "text" and dialect.has_typed_columns
        if self._all_as_text and (duplicates := find_duplicates(map(str, values))):
            raise TheoryError(f"{owner!r} has {duplicates[0]} as both a string and a non-string, which collide in SQL")

    def __call__(self, value: Value) -> str:
        if isinstance(value, str) or self._all_as_text:
            return self._format_text(str(value))
        if isinstance(value, bool):
            return self._dialect.format_boolean(value)
        return str(value) if isinstance(value, int) else self._dialect.format_number(value)


class SqlColumn:
    """A feature in a query. `name` is its column in the table, and `alias` its column in the later CTEs."""

    def __init__(self, feature: Feature, name: str, alias: str, dialect: Dialect) -> None:
        self.feature = feature
        self.name = name
        self.identifier = dialect.quote_identifier(alias)
        self.format_literal = SqlLiteralWriter(feature.categories, feature.name, dialect, dialect.format_category)
        self._dialect = dialect
        kind = feature.kind if feature.is_number else self.format_literal.kind
        if reason := dialect.unsupported_kinds.get(kind):
            dialect.reject_unsupported(f"the {feature.kind} feature {feature.name!r}", reason)

    def format_read_expression(self, table: str) -> str:
        """Return the expression for the values to compare, with NULL for a missing value."""
        # SQLite parses the unqualified name of an absent column as a string literal.
        column = f"{table}.{self._dialect.quote_identifier(self.name)}"
        feature = self.feature
        if not feature.is_number:
            has_long_codes = self.format_literal.kind == "number" and any(
                map(_exceeds_double_precision, feature.categories)
            )
            if has_long_codes:
                return column
            is_padded = any(str(category).endswith(" ") for category in feature.categories)
            if is_padded and "padded_text" in self._dialect.readers:
                return self._dialect.format_column_reader("padded_text", column)
            return self._dialect.format_column_reader(self.format_literal.kind, column)
        if self._is_interval_type:
            microseconds = pd.Timedelta(f"1 {feature.unit}") // pd.Timedelta(microseconds=1)
            return self._dialect.format_column_reader("duration", column, microseconds=microseconds)
        if scale := self._calendar_scale:
            return self._dialect.format_column_reader(scale.kind, column, length=len(scale.text(0)))
        return self._dialect.format_column_reader("number", column)

    @property
    def _is_interval_type(self) -> bool:
        return self.feature.kind == "duration" and "duration" in self._dialect.readers

    @property
    def _calendar_scale(self) -> TimeScale | None:
        """The scale of a feature that is compared as a time. A duration is compared as a number, and has none."""
        return None if self.feature.kind == "duration" else self.feature.time_scale

    @property
    def note(self) -> str:
        """The comment on the column's unit or format, or ""."""
        if self.feature.kind == "duration":
            return f"in {self.feature.unit}" if self._is_interval_type else f"must hold a number of {self.feature.unit}"
        if self._calendar_scale and self.feature.kind == "period":
            return f"must hold text such as {self._calendar_scale.text(0)}"
        return ""

    def format_comparisons(self, interval: Interval) -> list[str] | None:
        """Return the comparisons that define `interval`, or None if it is empty."""
        if scale := self._calendar_scale:
            return self._format_time_comparisons(interval, scale)
        if not interval.admits_values:
            return None
        lower, upper = interval.endpoints
        format_number = self._dialect.format_number
        if lower and lower == upper:
            return [f"{self.identifier} = {format_number(lower.number)}"]
        comparisons = []
        if lower:
            comparisons.append(f"{self.identifier} {'>=' if lower.closed else '>'} {format_number(lower.number)}")
        if upper:
            comparisons.append(f"{self.identifier} {'<=' if upper.closed else '<'} {format_number(upper.number)}")
        return comparisons

    def _format_time_comparisons(self, interval: Interval, scale: TimeScale) -> list[str] | None:
        interval = _clip_to_calendar_range(interval, scale)
        if not interval.admits_values:
            return None
        # Rules drop a fraction of a second, so "after 17:00:00" means "from 17:00:01".
        has_fractions = scale.kind in ("datetime", "time")
        operators = (">=", "<") if has_fractions else (">", "<=")
        comparisons = []
        for operator, bound in zip(operators, (interval.low, interval.high), strict=True):
            if math.isfinite(bound):
                text = scale.text(math.floor(bound) + 1 if has_fractions else bound)
                literal = (
                    self._dialect.format_string(text)
                    if scale.kind == "period"
                    else self._dialect.format_time(scale.kind, text)
                )
                comparisons.append(f"{self.identifier} {operator} {literal}")
        return comparisons


def _exceeds_double_precision(category: Value) -> bool:
    return isinstance(category, int) and abs(category) >= _MAX_EXACT_INTEGER


def _clip_to_calendar_range(interval: Interval, scale: TimeScale) -> Interval:
    """Return an equivalent interval in which a bound outside `_TIME_RANGES` is infinite."""
    texts = _TIME_RANGES[scale.kind]
    if scale.kind == "period" and scale.unit.endswith("ns"):
        return interval  # a count of nanoseconds cannot reach those years
    if scale.kind in ("date", "datetime"):
        unit = "D" if scale.kind == "date" else "s"
        first, last = np.array(texts, dtype=f"datetime64[{unit}]").astype(np.int64)  # pandas 2 stops at the year 2262
    else:
        first, last = scale.encode_column(interval.feature, pd.Series(texts))

    def clip_bound(bound: float) -> float:
        if bound < first:
            return -math.inf
        return math.inf if bound >= last else bound

    return replace(interval, low=clip_bound(interval.low), high=clip_bound(interval.high))


class SqlConditionWriter(PremiseVisitor[str]):
    """Visitor whose expression is true where a premise holds, and otherwise false or NULL. It is safe under AND."""

    def __init__(self, columns: Mapping[str, SqlColumn]) -> None:
        self.columns = columns

    @override
    def visit_interval(self, interval: Interval) -> str:
        return self._format_condition(interval, self.columns[interval.feature].format_comparisons(interval))

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        if not one_of.values:
            return self._format_condition(one_of, [] if one_of.negated else None)
        column = self.columns[one_of.feature]
        literals = ", ".join(map(column.format_literal, one_of.values))
        if len(one_of.values) == 1:
            test = f"<> {literals}" if one_of.negated else f"= {literals}"
        else:
            test = f"NOT IN ({literals})" if one_of.negated else f"IN ({literals})"
        return self._format_condition(one_of, [f"{column.identifier} {test}"])

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        counts = [f"CASE WHEN {self(member)} THEN 1 ELSE 0 END" for member in at_least.members]
        total = f"{_CONTINUATION}+ ".join(counts)
        return f"({total}) >= {at_least.count}"

    def _format_condition(self, condition: Condition, comparisons: list[str] | None) -> str:
        """Add the handling of NULL to `comparisons`, which is None if no value passes."""
        name = self.columns[condition.feature].identifier
        if comparisons is None:
            return f"{name} IS NULL" if condition.missing else "1 = 0"
        if not comparisons:
            return "1 = 1" if condition.missing else f"{name} IS NOT NULL"
        test = " AND ".join(comparisons)
        return f"({test} OR {name} IS NULL)" if condition.missing else test


class SqlOutputWriter(OutputVisitor[str]):
    """Visitor that formats a rule's output as an expression."""

    def __init__(self, schema: Schema, columns: Mapping[str, SqlColumn], dialect: Dialect) -> None:
        self.columns = columns
        self.dialect = dialect
        self.format_class_literal = SqlLiteralWriter(
            schema.classes or (), schema.target, dialect, dialect.format_string
        )

    @override
    def visit_label(self, label: Label) -> str:
        return self.format_class_literal(label.value)

    @override
    def visit_constant(self, constant: Constant) -> str:
        return self.dialect.format_number(constant.value)

    @override
    def visit_linear(self, linear: Linear) -> str:
        format_number = self.dialect.format_number
        # Without a double column, the sum would use integer or decimal arithmetic.
        parts = [
            self.dialect.format_double(linear.intercept)
            if linear.lookups and not linear.terms
            else format_number(linear.intercept)
        ]
        for term in linear.terms:
            sign = "-" if term.coefficient < 0 else "+"
            column = self._format_imputed_column(term.feature, term.fill)
            parts.append(f"{sign} {format_number(abs(term.coefficient))} * {column}")
        parts += [f"+ {self._format_lookup(lookup)}" for lookup in linear.lookups]
        is_short = len(linear.terms) <= _MAX_INLINE_TERMS and not linear.lookups
        return self._clip_to_bounds((" " if is_short else _CONTINUATION).join(parts), linear)

    @override
    def visit_product(self, product: Product) -> str:
        dialect = self.dialect
        if product.factors:
            exponent = f"{_CONTINUATION}  + ".join(map(self._format_log_factor, product.factors))
            limit = dialect.format_number(MAX_EXPONENT)
            clipped = f"{dialect.least}({limit}, {dialect.greatest}(-{limit},{_CONTINUATION}  {exponent}))"
            start = f"{dialect.format_number(product.base)} * EXP({clipped})"
        else:
            start = dialect.format_double(product.base)
        parts = [start, *(f"* {self._format_lookup(lookup)}" for lookup in product.lookups)]
        return self._clip_to_bounds(_CONTINUATION.join(parts), product)

    def _format_imputed_column(self, feature: str, fill: float) -> str:
        return f"COALESCE({self.columns[feature].identifier}, {self.dialect.format_number(fill)})"

    def _format_log_factor(self, factor: Factor) -> str:
        format_number = self.dialect.format_number
        n_steps = self._format_imputed_column(factor.feature, factor.origin)
        if factor.origin:
            n_steps = f"({n_steps} {'-' if factor.origin > 0 else '+'} {format_number(abs(factor.origin))})"
        if factor.step != 1:
            n_steps = f"({n_steps} / {format_number(factor.step)})"
        return f"{self.dialect.format_logarithm(factor.factor)} * {n_steps}"

    def _format_lookup(self, lookup: Lookup) -> str:
        format_number = self.dialect.format_number
        column = self.columns[lookup.feature]
        name = column.identifier
        branches = [
            f"WHEN {name} = {column.format_literal(key)} THEN {format_number(value)}" for key, value in lookup.entries
        ]
        if lookup.if_missing != lookup.other:
            branches.append(f"WHEN {name} IS NULL THEN {format_number(lookup.if_missing)}")
        if not branches:
            return format_number(lookup.other)
        branches.append(f"ELSE {format_number(lookup.other)} END")
        separator = " " if len(branches) <= _MAX_INLINE_BRANCHES else f"{_CONTINUATION}    "
        return separator.join(["CASE", *branches])

    def _clip_to_bounds(self, total: str, formula: Formula) -> str:
        if math.isfinite(formula.low):
            total = f"{self.dialect.greatest}({self.dialect.format_number(formula.low)}, {total})"
        if math.isfinite(formula.high):
            total = f"{self.dialect.least}({self.dialect.format_number(formula.high)}, {total})"
        return total

    @override
    def visit_defer(self, defer: Defer) -> str:
        return "NULL"
