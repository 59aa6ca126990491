"""Premises, outputs, equations and responses as English text, for readers who do not read formulas."""

import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple, override

from psyke_ext.rules.conditions import CategoryRange, Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.rendering import format_target
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup, Term
from psyke_ext.rules.values import Value, format_name

_RIGHT_TO_LEFT_CLASSES = {"R", "AL", "AN", "RLE", "RLO", "RLI"}
_NO_CHANGE_TEXT = "no change"
_MIN_FACTOR_AS_MULTIPLE = 2  # from here on, "2.5 times as much" is clearer than "150% more"


class LookupDescription(NamedTuple):
    """A lookup as a table. Each row has a category, or a text for the others, and its effect on the output."""

    feature: str
    rows: list[tuple[str, str]]

    @override
    def __str__(self) -> str:
        cells = ", ".join(f"{effect} for {category}" for category, effect in self.rows)
        return f"by {isolate_direction(self.feature)}: {cells}"


class EquationDescription(NamedTuple):
    lines: list[str]
    tables: list[LookupDescription]
    bounds_text: str  # empty if the equation is unbounded
    note: str  # how to read the equation; often empty

    @override
    def __str__(self) -> str:
        return f"{'; '.join([*self.lines, *map(str, self.tables)])} {self.bounds_text}".rstrip()


def describe_equation(formula: Formula, schema: Schema) -> EquationDescription:
    bounds_text = formula.format_parts()[-1] if formula.is_bounded else ""
    if isinstance(formula, Product):
        lines, tables = _describe_lookups(formula, schema, _describe_multiplier)
        base = format_number(formula.base) + (" for a typical case" if formula.inputs else "")
        lines = [base, *map(_describe_factor, formula.factors), *lines]
        return EquationDescription(lines, tables, bounds_text, _describe_compounding(formula))
    assert isinstance(formula, Linear)
    lines, tables = _describe_lookups(formula, schema, _describe_amount)
    lines = [format_number(formula.intercept), *map(_format_term, formula.terms), *lines]
    return EquationDescription(lines, tables, bounds_text, "")


def isolate_direction(text: str) -> str:
    """Wrap right-to-left text in Unicode isolates, which keep it from reordering the numbers and signs around it."""
    if _RIGHT_TO_LEFT_CLASSES.isdisjoint(map(unicodedata.bidirectional, text)):
        return text
    return f"\N{FIRST STRONG ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}"


def _format_term(term: Term) -> str:
    name = format_name(term.feature)
    return str(term).removesuffix(name) + isolate_direction(name)


def _format_category(category: Value) -> str:
    return f"“{isolate_direction(category)}”" if isinstance(category, str) else str(category)


def _describe_amount(amount: float) -> str:
    if amount == 0:
        return _NO_CHANGE_TEXT
    return f"{format_number(abs(amount))} {'more' if amount > 0 else 'less'}"


def _describe_multiplier(factor: float) -> str:
    if factor == 1:
        return _NO_CHANGE_TEXT
    if factor >= _MIN_FACTOR_AS_MULTIPLE:
        return f"{format_number(factor)} times as much"
    percent = abs(Decimal(repr(factor)) - 1) * 100  # in doubles, 1.03 would be 3.0000000000000027% more
    return f"{percent.normalize():f}% {'more' if factor > 1 else 'less'}"


def _describe_factor(factor: Factor) -> str:
    start = f" above {format_number(factor.origin)}" if factor.origin else ""
    name = isolate_direction(factor.feature)
    return f"{_describe_multiplier(factor.factor)} for each {format_number(factor.step)} of {name}{start}"


def _describe_compounding(product: Product) -> str:
    if product.factors:
        return "The changes compound, as interest does. Below a starting value, they work in reverse."
    return "Each change applies on top of the others." if len(product.lookups) > 1 else ""


def _describe_lookups(
    formula: Formula, schema: Schema, describe_effect: Callable[[float], str]
) -> tuple[list[str], list[LookupDescription]]:
    """Return a line for each lookup in which only one category changes the output, and a table for each other."""
    lines = []
    tables = []
    for lookup in formula.lookups:
        effective_entries = [
            (category, number) for category, number in lookup.entries if describe_effect(number) != _NO_CHANGE_TEXT
        ]
        if (
            len(effective_entries) == 1
            and describe_effect(lookup.other) == describe_effect(lookup.if_missing) == _NO_CHANGE_TEXT
        ):
            ((category, number),) = effective_entries
            condition = f"{isolate_direction(lookup.feature)} is {_format_category(category)}"
            lines.append(f"{describe_effect(number)} if {condition}")
        else:
            rows = _list_lookup_rows(lookup, schema[lookup.feature])
            effects = [(label, describe_effect(number)) for label, number in rows]
            tables.append(LookupDescription(lookup.feature, effects))
    return lines, tables


def _list_lookup_rows(lookup: Lookup, feature: Feature) -> list[tuple[str, float]]:
    if feature.kind == "boolean":
        rows = [(str(value), lookup.value_for(value)) for value in feature.categories]
    else:
        entries = dict(lookup.entries)
        rows = [(_format_category(value), entries[value]) for value in feature.categories if value in entries]
        rows.append(("any other", lookup.other))
    if feature.missing or lookup.if_missing != lookup.other:
        rows.append(("a missing value", lookup.if_missing))
    return rows


class PremiseDescription(NamedTuple):
    """A sentence in two parts, since the page sets the first in bold: "age", "is above 30"."""

    topic: str
    statement: str
    members: tuple[PremiseDescription, ...] = ()  # those that an M-of-N lists, each on a line of its own

    @override
    def __str__(self) -> str:
        listed = "; ".join(map(str, self.members))
        return f"{self.topic} {self.statement} {listed}".rstrip()


class PremiseFormatter(PremiseVisitor[PremiseDescription]):
    """The visitor that describes a premise."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @override
    def visit_interval(self, interval: Interval) -> PremiseDescription:
        feature = self.schema[interval.feature]
        is_timestamp = feature.is_time and feature.kind != "duration"
        above, at_least = ("after", "not before") if is_timestamp else ("above", "at least")
        below, at_most = ("before", "not after") if is_timestamp else ("below", "at most")
        lower, upper = interval.endpoints
        if lower and lower == upper:
            return _describe_condition(interval, interval.format_threshold(lower.number))
        bounds = []
        if lower:
            bounds.append(f"{at_least if lower.closed else above} {interval.format_threshold(lower.number)}")
        if upper:
            bounds.append(f"{at_most if upper.closed else below} {interval.format_threshold(upper.number)}")
        return _describe_condition(interval, " and ".join(bounds))

    @override
    def visit_one_of(self, one_of: OneOf) -> PremiseDescription:
        one_of = one_of.apply_display_units(self.schema)
        if one_of.single_category is not None:
            return _describe_condition(one_of, _format_category(one_of.single_category))
        if one_of.category_range and one_of.category_range != (None, None):
            return _describe_condition(one_of, _describe_span(one_of.category_range))
        names = [_format_category(value) for value in one_of.values]
        if len(names) > 1:
            all_but_last = ", ".join(names[:-1])
            listed = f"neither {all_but_last} nor {names[-1]}" if one_of.negated else f"{all_but_last} or {names[-1]}"
            return _describe_condition(one_of, listed)
        name = "".join(names)
        return _describe_condition(one_of, f"not {name}" if one_of.negated else name)

    @override
    def visit_at_least(self, at_least: AtLeast) -> PremiseDescription:
        verb = "holds" if at_least.count == 1 else "hold"
        return PremiseDescription(f"at least {at_least.count} of these", f"{verb}:", tuple(map(self, at_least.members)))


def _describe_span(span: CategoryRange) -> str:
    lowest, highest = (None if bound is None else _format_category(bound) for bound in span)
    if lowest and highest:
        return f"from {lowest} to {highest}"
    return f"{lowest} or higher" if lowest else f"{highest} or lower"


def _describe_condition(condition: Condition, passing_values: str) -> PremiseDescription:
    """Describe `condition`. `passing_values` is used unless all values pass, or none."""
    if not condition.admits_values:
        statement = "is missing" if condition.missing else "is impossible"
    elif condition.admits_all_values:
        statement = "is anything" if condition.missing else "is not missing"
    elif condition.missing:
        statement = f"is {passing_values} (or is missing)"
    else:
        statement = f"is {passing_values}"
    return PremiseDescription(isolate_direction(condition.feature), statement)


class OutputFormatter(OutputVisitor[str]):
    """The visitor that describes a rule's output. A class has no quotes, unlike in the printed theory."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @override
    def visit_label(self, label: Label) -> str:
        return str(label.value)

    @override
    def visit_constant(self, constant: Constant) -> str:
        return str(constant)

    @override
    def visit_defer(self, defer: Defer) -> str:
        return str(defer)

    @override
    def visit_linear(self, linear: Linear) -> str:
        description = describe_equation(linear, self.schema)
        formula = " ".join(description.lines[: len(linear.terms) + 1])
        return str(description._replace(lines=[formula, *description.lines[len(linear.terms) + 1 :]]))

    @override
    def visit_product(self, product: Product) -> str:
        return str(describe_equation(product, self.schema))


def format_output_name(schema: Schema) -> str:
    """Return the page's name for a rule's output: the target, or a text such as "P(bad)" or "mpg >= 25"."""
    return schema.output_text if schema.response and schema.response.is_score else format_target(schema)


def describe_response(schema: Schema) -> str:
    """Describe the explained response, to follow "The rules explain". Return "" for the model's `predict`."""
    response = schema.response
    if response is None:
        return ""
    if response.score == "predict" and response.cutoff is not None:
        number = "prediction" if response.output is None else f"output “{response.output}”"
        relation = "below" if response.side == "low" else "at least"
        return f"a decision at a cut-off: whether the model’s {number} is {relation} {format_number(response.cutoff)}"
    if response.score == "predict":
        return "" if response.output is None else f"the model’s output “{response.output}”"
    kind = "probability of" if response.score == "probability" else "score for"
    event = "the positive class" if response.positive is None else f"“{response.positive}”"
    score = f"the model’s {kind} {event}"
    if response.output is not None:
        score += f" in its output “{response.output}”"
    if response.cutoff is None:
        return f"{score}, written {response.score_text}"
    return f"a decision at a cut-off: whether {score} is at least {format_number(response.cutoff)}"


def round_for_display(number: float) -> float:
    """Round to six significant digits, which suffices for a displayed number that is not a threshold."""
    return float(f"{number:.6g}")


def format_numeric_value(feature: Feature, number: float) -> str:
    """Format a value of a numeric feature in the feature's units, such as a range bound or an axis tick."""
    if feature.time_scale is None:
        return format_number(round_for_display(number))
    return feature.time_scale.text(number if feature.is_integral else round_for_display(number))
