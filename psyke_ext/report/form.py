"""The report's form, in which a reader tries a case.

The form has a *field* for each feature that the rules use. form.js evaluates it by running the *program*, which is the
theory as JSON. There a feature is its field's position and a category is its code, so the browser never compares text.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, override

from psyke_ext.reasoning.input_space import InputSpace
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.report.formatting import OutputFormatter, PremiseFormatter, format_output_name, isolate_direction
from psyke_ext.report.redaction import round_feature_range
from psyke_ext.report.slices import list_feature_thresholds
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import MAX_EXPONENT, Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.times import TimeScale

type JsonObject = dict[str, Any]

_TIME_INPUT_TYPES = {"date": "date", "datetime": "datetime-local", "time": "time"}  # HTML's input type for each kind
_UNSEEN_CATEGORY_CODE = -1


@dataclass(frozen=True)
class FormField:
    """One control of the form: a menu if it has `options`, and otherwise an input of HTML's type `input_type`.

    An option is the number that the program gets, with the text that the reader sees.
    """

    name: str
    options: list[tuple[int, str]] | None = None
    input_type: str = "number"
    step: str = "any"
    value: str = ""
    hint: str = ""


def build_form_fields(theory: Theory) -> list[FormField]:
    """Build the form's fields. Their initial values are from the middle of the rounded ranges, and from no row."""
    schema = replace(theory.schema, features=tuple(map(round_feature_range, theory.schema.features)))
    space = InputSpace(schema, (), seen_only=True)
    typical_row = space.build_typical_row(space.boxes.full_box, theory.features)
    return [_build_field(theory, schema[name], value) for name, value in typical_row.items()]


def _build_field(theory: Theory, feature: Feature, value: Any) -> FormField:
    if not feature.is_number:
        return FormField(feature.name, _list_category_options(feature), value=str(feature.codes.get(value, "")))
    range_text = _format_range(feature)
    hint = f"Usual range: about {range_text}" if range_text else ""
    scale = feature.time_scale
    if scale is None:
        return FormField(feature.name, value=format_number(value), hint=hint)
    if feature.kind == "duration":
        unit_hint = f"In {feature.unit}. {hint}".strip()
        return FormField(feature.name, value=format_number(value), hint=unit_hint)
    if feature.kind == "period":
        options = _list_period_options(scale, list_feature_thresholds(theory, feature.name))
        first_count, _ = options[0]
        return FormField(feature.name, options, value=str(first_count), hint=hint)
    iso_text = scale.text(value).replace(" ", "T")
    return FormField(feature.name, input_type=_TIME_INPUT_TYPES[feature.kind], step="1", value=iso_text, hint=hint)


def _list_category_options(feature: Feature) -> list[tuple[int, str]]:
    options = [(code, str(category)) for category, code in feature.codes.items()]
    if feature.kind == "categorical":
        options.append((_UNSEEN_CATEGORY_CODE, "(another value)"))
    return options


def _list_period_options(scale: TimeScale, thresholds: list[float]) -> list[tuple[int, str]]:
    """Return an option for each interval between thresholds, since browsers have no input type for periods.

    No equation uses a period, so all the periods of an interval get the same prediction.
    """
    upper_bounds = sorted({math.floor(threshold) for threshold in thresholds})
    if not upper_bounds:
        return [(0, "(any period)")]
    options = [(upper_bounds[0], f"{scale.text(upper_bounds[0])} or earlier")]
    for previous_upper, upper in pairwise(upper_bounds):
        start = previous_upper + 1
        options.append((upper, scale.text(upper) if start == upper else f"{scale.text(start)} to {scale.text(upper)}"))
    last_start = upper_bounds[-1] + 1
    options.append((last_start, f"{scale.text(last_start)} or later"))
    return options


def _format_range(feature: Feature) -> str:
    if feature.low is None or feature.high is None:
        return ""
    text = feature.time_scale.text if feature.time_scale else format_number
    return f"{text(feature.low)} to {text(feature.high)}"


def build_form_program(disclosure: Disclosure) -> JsonObject:
    """Return the published theory as form.js reads it. Each rule has its number in the complete theory."""
    theory = disclosure.published
    write_condition = _FormConditionWriter(theory)
    write_output = _FormOutputWriter(theory)
    rules = []
    for index, rule in disclosure.rules.items():
        tests = [write_condition(premise) for premise in rule.conditions]
        rules.append({"number": index + 1, "tests": tests, **write_output(rule.output)})
    columns = [_serialize_column(round_feature_range(theory.schema[name])) for name in theory.features]
    return {"target": isolate_direction(format_output_name(theory.schema)), "columns": columns, "rules": rules}


def _serialize_column(feature: Feature) -> JsonObject:
    """Serialize a feature's training values, as `getValueWarning` in form.js reads them."""
    column: JsonObject = {"name": isolate_direction(feature.name), "hasMissing": feature.missing}
    if not feature.is_number:
        column["unseenCode"] = _UNSEEN_CATEGORY_CODE
    elif feature.low is not None and feature.kind != "period":  # a period's option represents many periods
        column["range"] = {"low": feature.low, "high": feature.high, "text": _format_range(feature)}
    return column


def _serialize_bounds(low: float, high: float) -> JsonObject:
    """Serialize the finite bounds, since JSON has no infinity."""
    bounds = {"low": low, "high": high}
    return {side: bound for side, bound in bounds.items() if math.isfinite(bound)}


class _FormConditionWriter(PremiseVisitor[JsonObject]):
    """Premises as `isSatisfied` in form.js reads them."""

    def __init__(self, theory: Theory) -> None:
        self.schema = theory.schema
        self.field_names = theory.features
        self.formatter = PremiseFormatter(theory.schema)

    @override
    def visit_interval(self, interval: Interval) -> JsonObject:
        return {**self._serialize_condition(interval), **_serialize_bounds(interval.low, interval.high)}

    @override
    def visit_one_of(self, one_of: OneOf) -> JsonObject:
        codes = self.schema[one_of.feature].codes
        listed = [codes[value] for value in one_of.values]
        return {**self._serialize_condition(one_of), "codes": listed, "negated": one_of.negated}

    @override
    def visit_at_least(self, at_least: AtLeast) -> JsonObject:
        members = [self(member) for member in at_least.members]
        return {"count": at_least.count, "members": members}

    def _serialize_condition(self, condition: Condition) -> JsonObject:
        position = self.field_names.index(condition.feature)
        return {"text": str(self.formatter(condition)), "field": position, "missing": condition.missing}


class _FormOutputWriter(OutputVisitor[JsonObject]):
    """Outputs as `computeOutput` in form.js reads them."""

    def __init__(self, theory: Theory) -> None:
        self.field_names = theory.features
        self.schema = theory.schema
        self.formatter = OutputFormatter(theory.schema)

    @override
    def visit_label(self, label: Label) -> JsonObject:
        return {"text": self.formatter(label)}

    @override
    def visit_constant(self, constant: Constant) -> JsonObject:
        return {"text": self.formatter(constant)}

    @override
    def visit_defer(self, defer: Defer) -> JsonObject:
        return {"text": self.formatter(defer), "defers": True}

    @override
    def visit_linear(self, linear: Linear) -> JsonObject:
        terms = [[self.field_names.index(term.feature), term.coefficient, term.fill] for term in linear.terms]
        return {**self._serialize_formula(linear), "intercept": linear.intercept, "terms": terms}

    @override
    def visit_product(self, product: Product) -> JsonObject:
        terms = [
            [self.field_names.index(factor.feature), factor.rate, factor.origin, factor.step]
            for factor in product.factors
        ]
        return {**self._serialize_formula(product), "base": product.base, "terms": terms, "maxExponent": MAX_EXPONENT}

    def _serialize_formula(self, formula: Formula) -> JsonObject:
        lookups = []
        for lookup in formula.lookups:
            codes = self.schema[lookup.feature].codes
            entries = {codes[category]: number for category, number in lookup.entries}
            field = self.field_names.index(lookup.feature)
            lookups.append({"field": field, "entries": entries, "other": lookup.other, "missing": lookup.if_missing})
        return {"text": self.formatter(formula), "lookups": lookups, **_serialize_bounds(formula.low, formula.high)}
