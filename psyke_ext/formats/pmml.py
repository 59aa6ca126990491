"""Export a theory as a PMML 4.4 document, for scoring engines.

A rule list is a `TreeModel` of depth one, in which the first child whose predicate holds gives the score. A node can
neither compute its score nor omit it. So a theory with equations or deferrals is a chain of two models: that tree
selects the rule number, and a second model maps the number to a prediction, or to none.

A comparison with a missing value is *unknown* in PMML, and a node whose predicate is unknown is skipped. No predicate
is negated here, so unknown acts as false throughout, and "or missing" is a separate `isMissing` predicate.
"""

import datetime
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, override
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from psyke_ext.errors import TheoryError
from psyke_ext.formats.notes import build_theory_notes
from psyke_ext.formats.timestamps import SECONDS_PER_DAY, compute_first_second_above, is_timestamp_feature
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import MAX_EXPONENT, Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.rendering import describe_statistics_rows, format_theory_heading
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, deduplicate_names, find_duplicates

PMML_NAMESPACE = "http://www.dmg.org/PMML-4_4"
_NO_RULE = 0
_INTEGER_LIMIT = 2**31  # engines store PMML integers in 32 bits
_TIME_TYPES = {"date": "date", "datetime": "dateTime", "time": "time"}
_INTRADAY_PERIOD_UNITS = ("h", "min", "s")
_EPOCH = datetime.datetime(1970, 1, 1)
_MIN_EPOCH_SECOND = (datetime.datetime.min - _EPOCH).total_seconds()
_MAX_EPOCH_SECOND = (datetime.datetime.max.replace(microsecond=0) - _EPOCH).total_seconds()
_SAFE_ARRAY_ITEM = re.compile(r"[\w.+-]+")  # engines differ on quotes, spaces and backslashes in an array
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def build_element(
    tag: str, children: Iterable[Element] = (), /, text: str | None = None, **attributes: Value
) -> Element:
    element = Element(tag, {name: format_pmml_value(value) for name, value in attributes.items()})
    element.extend(children)
    element.text = text
    return element


def format_pmml_value(value: Value) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return format_number(value)
    text = str(value)
    if match := _INVALID_XML_CHARACTER.search(text):
        raise TheoryError(f"PMML cannot represent {text!r:.60}, since XML has no character {match[0]!r}")
    return text


class PmmlFields:
    """The document's fields. Inputs keep their names; `target`, `rule` and `selected_rule` are renamed on collision."""

    def __init__(self, theory: Theory) -> None:
        schema = theory.schema
        self.inputs = [schema[name] for name in theory.features]
        self.classes = schema.classes
        is_score = schema.response is not None and schema.response.is_score
        target = schema.output_text if is_score else schema.target
        self.target, self.rule, self.selected_rule = deduplicate_names(
            [target, "rule", "rule_or_zero"], reserved_names=schema.names
        )

    def build_data_dictionary(self) -> Element:
        fields = [*map(_build_input_field, self.inputs), self._build_target_field()]
        return build_element("DataDictionary", fields, numberOfFields=len(fields))

    def build_mining_inputs(self, names: Sequence[str] | None = None) -> list[Element]:
        """Build the mining fields of the inputs in `names`, or of all inputs."""
        return [_build_mining_input(feature) for feature in self.inputs if names is None or feature.name in names]

    def build_mining_target(self) -> Element:
        return build_element("MiningField", name=self.target, usageType="target")

    def allocate_derived_names(self, names: Sequence[str]) -> list[str]:
        """Return `names` for the derived fields of one equation, renamed where they collide with another field."""
        reserved_names = [self.target, *(feature.name for feature in self.inputs)]
        return deduplicate_names(names, reserved_names)

    def _build_target_field(self) -> Element:
        if self.classes is None:
            return build_element("DataField", name=self.target, optype="continuous", dataType="double")
        are_integers = all(type(label) is int and abs(label) < _INTEGER_LIMIT for label in self.classes)
        return _build_categorical_field(
            self.target, "integer" if are_integers else _infer_data_type(self.classes), self.classes
        )


def _get_data_type(feature: Feature) -> str:
    """Return the PMML data type. Integer features are doubles, since `predict` accepts any number for them."""
    if feature.kind == "period":
        return "dateTime" if feature.unit in _INTRADAY_PERIOD_UNITS else "date"
    if feature.is_number:
        return _TIME_TYPES.get(feature.kind, "double")
    return _infer_data_type(feature.categories)


def _infer_data_type(values: Sequence[Value]) -> str:
    if values and all(isinstance(value, bool) for value in values):
        return "boolean"
    if values and all(type(value) in (int, float) and float(value) == value for value in values):
        return "double"
    return "string"


def _build_input_field(feature: Feature) -> Element:
    if not feature.is_number:
        return _build_categorical_field(feature.name, _get_data_type(feature), feature.categories)
    field = build_element("DataField", name=feature.name, optype="continuous", dataType=_get_data_type(feature))
    if feature.kind == "duration":
        field.set("displayName", f"{feature.name}, in {feature.unit}")
    return field


def _build_categorical_field(name: str, type_name: str, values: Sequence[Value]) -> Element:
    if duplicates := find_duplicates(map(format_pmml_value, values)):
        raise TheoryError(f"PMML gives {name!r} one type, so the string {duplicates[0]!r} collides with another value")
    value_elements = [build_element("Value", value=value) for value in values]
    return build_element("DataField", value_elements, name=name, optype="categorical", dataType=type_name)


def _build_mining_input(feature: Feature) -> Element:
    """Build a mining field that accepts unseen categories, which an engine rejects by default."""
    if feature.kind != "categorical":
        return build_element("MiningField", name=feature.name)
    if _get_data_type(feature) != "double":
        return build_element("MiningField", name=feature.name, invalidValueTreatment="asIs")
    # A numeric field cannot hold an unseen string, so it is replaced by an unseen number.
    unseen = next(number for number in itertools.count() if number not in feature.codes)
    return build_element(
        "MiningField", name=feature.name, invalidValueTreatment="asValue", invalidValueReplacement=unseen
    )


class PmmlPredicateBuilder(PremiseVisitor[Element]):
    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @override
    def visit_interval(self, interval: Interval) -> Element:
        if not interval.thresholds:
            return _build_presence_predicate(interval)
        feature = self.schema[interval.feature]
        bounds = (
            _build_timestamp_bounds(feature, interval)
            if is_timestamp_feature(feature)
            else _build_numeric_bounds(interval)
        )
        return _add_missing_predicate(interval, _build_conjunction(bounds))

    @override
    def visit_one_of(self, one_of: OneOf) -> Element:
        if not one_of.values:
            return _build_presence_predicate(one_of)
        texts = [format_pmml_value(value) for value in one_of.values]
        if len(texts) > 1 and all(map(_SAFE_ARRAY_ITEM.fullmatch, texts)):
            array_type = "real" if _get_data_type(self.schema[one_of.feature]) == "double" else "string"
            array = build_element("Array", text=" ".join(texts), n=len(texts), type=array_type)
            operator = "isNotIn" if one_of.negated else "isIn"
            test = build_element("SimpleSetPredicate", [array], field=one_of.feature, booleanOperator=operator)
        elif one_of.negated:
            test = _build_conjunction(_build_comparison(one_of.feature, "notEqual", text) for text in texts)
        else:
            test = _build_disjunction(_build_comparison(one_of.feature, "equal", text) for text in texts)
        return _add_missing_predicate(one_of, test)

    @override
    def visit_at_least(self, at_least: AtLeast) -> Element:
        """Enumerate every combination of M members, at most 252, since PMML predicates cannot count."""
        choices = combinations(at_least.conditions, at_least.count)
        return _build_disjunction(_build_conjunction(map(self, choice)) for choice in choices)


def _build_comparison(field: str, operator: str, value: Value) -> Element:
    return build_element("SimplePredicate", field=field, operator=operator, value=value)


def _build_conjunction(predicates: Iterable[Element]) -> Element:
    return _build_compound_predicate("and", list(predicates), empty_tag="True")


def _build_disjunction(predicates: Iterable[Element]) -> Element:
    return _build_compound_predicate("or", list(predicates), empty_tag="False")


def _build_compound_predicate(operator: str, predicates: list[Element], empty_tag: str) -> Element:
    if len(predicates) > 1:
        return build_element("CompoundPredicate", predicates, booleanOperator=operator)
    return predicates[0] if predicates else build_element(empty_tag)


def _add_missing_predicate(condition: Condition, test: Element) -> Element:
    return _build_disjunction([test, _build_missing_predicate(condition.feature)]) if condition.missing else test


def _build_missing_predicate(field: str) -> Element:
    return build_element("SimplePredicate", field=field, operator="isMissing")


def _build_not_missing_predicate(field: str) -> Element:
    return build_element("SimplePredicate", field=field, operator="isNotMissing")


def _build_presence_predicate(condition: Condition) -> Element:
    if condition.admits_values:
        return build_element("True") if condition.missing else _build_not_missing_predicate(condition.feature)
    return _build_missing_predicate(condition.feature) if condition.missing else build_element("False")


def _build_numeric_bounds(interval: Interval) -> list[Element]:
    lower, upper = interval.endpoints
    bounds = []
    if lower:
        bounds.append(
            _build_comparison(interval.feature, "greaterOrEqual" if lower.closed else "greaterThan", lower.number)
        )
    if upper:
        bounds.append(_build_comparison(interval.feature, "lessOrEqual" if upper.closed else "lessThan", upper.number))
    return bounds


def _build_timestamp_bounds(feature: Feature, interval: Interval) -> list[Element]:
    bounds = []
    if math.isfinite(interval.low):
        bounds.append(_build_timestamp_bound(feature, interval.low, is_upper=False))
    if math.isfinite(interval.high):
        bounds.append(_build_timestamp_bound(feature, interval.high, is_upper=True))
    return bounds


def _build_timestamp_bound(feature: Feature, threshold: float, is_upper: bool) -> Element:
    second = compute_first_second_above(feature, threshold)
    first, last = (0, SECONDS_PER_DAY - 1) if feature.kind == "time" else (_MIN_EPOCH_SECOND, _MAX_EPOCH_SECOND)
    if not first <= second <= last:  # it has no literal, and all values lie on one side of it
        all_pass = (second > last) == is_upper
        return _build_not_missing_predicate(feature.name) if all_pass else build_element("False")
    timestamp = _EPOCH + datetime.timedelta(seconds=second)
    literals = {
        "date": timestamp.date().isoformat(),
        "time": timestamp.time().isoformat(),
        "dateTime": timestamp.isoformat(),
    }
    return _build_comparison(
        feature.name, "lessThan" if is_upper else "greaterOrEqual", literals[_get_data_type(feature)]
    )


def _build_imputed_field(feature: str, fill: float) -> Element:
    return build_element("FieldRef", field=feature, mapMissingTo=fill)


def _build_lookup(lookup: Lookup) -> Element:
    if not lookup.entries:  # JPMML rejects a table with no rows
        return _build_missing_guard(lookup.feature, _build_constant(lookup.other), lookup.if_missing)
    parts = [build_element("FieldColumnPair", field=lookup.feature, column="category")]
    rows = [
        build_element(
            "row",
            [
                build_element("category", text=format_pmml_value(category)),
                build_element("number", text=format_pmml_value(number)),
            ],
        )
        for category, number in lookup.entries
    ]
    parts.append(build_element("InlineTable", rows))
    return build_element(
        "MapValues",
        parts,
        outputColumn="number",
        dataType="double",
        defaultValue=lookup.other,
        mapMissingTo=lookup.if_missing,
    )


def _build_multiplier(product: Product) -> Element:
    """Build the expression that multiplies the base. `product` must have a factor or a lookup."""
    parts = [_build_lookup(lookup) for lookup in product.lookups]
    if product.factors:
        exponent = _combine_expressions("sum", [_build_log_factor(factor) for factor in product.factors])
        lower_clipped = _build_apply("max", exponent, _build_constant(-MAX_EXPONENT))
        clipped = _build_apply("min", lower_clipped, _build_constant(MAX_EXPONENT))
        parts.insert(0, _build_apply("exp", clipped))
    return _combine_expressions("product", parts)


def _build_log_factor(factor: Factor) -> Element:
    value = build_element("FieldRef", field=factor.feature)
    distance = _build_missing_guard(factor.feature, _build_apply("-", value, _build_constant(factor.origin)), 0)
    n_steps = _build_apply("/", distance, _build_constant(factor.step))
    return _build_apply("*", _build_apply("ln", _build_constant(factor.factor)), n_steps)


def _build_missing_guard(feature: str, expression: Element, if_missing: float) -> Element:
    """Handle a missing value explicitly: within an Apply, JPMML parses a FieldRef's `mapMissingTo` as a string."""
    is_missing = _build_apply("isMissing", build_element("FieldRef", field=feature))
    return _build_apply("if", is_missing, _build_constant(if_missing), expression)


def _combine_expressions(function: str, parts: list[Element]) -> Element:
    return parts[0] if len(parts) == 1 else _build_apply(function, *parts)


def _build_apply(function: str, *arguments: Element) -> Element:
    return build_element("Apply", arguments, function=function)


def _build_constant(number: float) -> Element:
    return build_element("Constant", text=format_pmml_value(number), dataType="double")


class PmmlModelBuilder:
    def __init__(self, theory: Theory, fields: PmmlFields) -> None:
        self.fields = fields
        self.rules = dict(enumerate(theory.rules, 1))
        self.predicates = PmmlPredicateBuilder(theory.schema)
        self.function = "regression" if theory.schema.classes is None else "classification"
        self.has_equations = not all(rule.output.is_fixed for rule in theory.rules)
        self.defers = theory.defers

    def build_model(self) -> Element:
        """Build the document's top-level model."""
        inputs = [self.fields.build_mining_target(), *self.fields.build_mining_inputs()]
        if not self.fields.inputs:
            return self._build_constant_model()
        if self.has_equations or self.defers:
            return self._build_model_chain(inputs)
        nodes = [self._build_rule_node(number, rule, rule.output.plain) for number, rule in self.rules.items()]
        return _build_tree_model(self.function, inputs, nodes, [_build_integer_output(self.fields.rule, "entityId")])

    def _build_constant_model(self) -> Element:
        """Build the model for no inputs: the first rule always fires, and the XML schema forbids selecting it."""
        first = self.rules[1]
        node = (
            _build_unreachable_node()
            if first.output.defers
            else self._build_rule_node(1, first, first.output.value_for({}))
        )
        number = _build_integer_output(self.fields.rule, "transformedValue")
        number.append(build_element("Constant", text="1", dataType="integer"))
        return _build_tree_model(self.function, [self.fields.build_mining_target()], [node], [number])

    def _build_rule_node(self, number: int, rule: Rule, score: Value) -> Element:
        node = build_element(
            "Node", [_build_conjunction(map(self.predicates, rule.conditions))], id=number, score=score
        )
        if rule.support is not None:
            node.set("recordCount", str(rule.support))
        return node

    def _build_model_chain(self, inputs: list[Element]) -> Element:
        output_model = self._build_equation_model() if self.has_equations else self._build_fixed_output_tree()
        segments = [
            build_element("Segment", [build_element("True"), self._build_selection_tree()], id="choose"),
            build_element("Segment", [build_element("True"), output_model], id="answer"),
        ]
        parts = [
            build_element("MiningSchema", inputs),
            build_element("Output", [self._build_rule_output()]),
            build_element("Segmentation", segments, multipleModelMethod="modelChain"),
        ]
        return build_element("MiningModel", parts, functionName=self.function)

    def _build_selection_tree(self) -> Element:
        nodes = [self._build_rule_node(number, rule, number) for number, rule in self.rules.items()]
        nodes.append(build_element("Node", [build_element("True")], id=_NO_RULE, score=_NO_RULE))
        choice = _build_integer_output(self.fields.selected_rule, "predictedValue")
        choice.set("isFinalResult", "false")
        return _build_tree_model("regression", self.fields.build_mining_inputs(), nodes, [choice])

    def _build_rule_output(self) -> Element:
        """Build the output field with the selected rule number, which is missing if no rule matches."""
        no_rule = build_element("Constant", text=str(_NO_RULE), dataType="integer")
        matches = build_element(
            "Apply", [build_element("FieldRef", field=self.fields.selected_rule), no_rule], function="notEqual"
        )
        output = _build_integer_output(self.fields.rule, "transformedValue")
        output.append(
            build_element("Apply", [matches, build_element("FieldRef", field=self.fields.selected_rule)], function="if")
        )
        return output

    def _build_selection_predicate(self, number: int) -> Element:
        return _build_comparison(self.fields.selected_rule, "equal", number)

    def _build_fixed_output_tree(self) -> Element:
        nodes = [
            build_element("Node", [self._build_selection_predicate(number)], id=number, score=rule.output.plain)
            for number, rule in self.rules.items()
            if not rule.output.defers
        ]
        inputs = [self.fields.build_mining_target(), build_element("MiningField", name=self.fields.selected_rule)]
        return _build_tree_model(self.function, inputs, nodes or [_build_unreachable_node()])

    def _build_equation_model(self) -> Element:
        regressions = _PmmlRegressionBuilder(self.fields)
        segments = []
        for number, rule in self.rules.items():
            regression = regressions(rule.output)
            if regression is not None:
                segments.append(
                    build_element("Segment", [self._build_selection_predicate(number), regression], id=number)
                )
        choice = build_element("MiningField", name=self.fields.selected_rule)
        parts = [
            build_element(
                "MiningSchema", [self.fields.build_mining_target(), choice, *self.fields.build_mining_inputs()]
            ),
            build_element("Segmentation", segments, multipleModelMethod="selectFirst"),
        ]
        return build_element("MiningModel", parts, functionName="regression")


class _RegressionTerm(NamedTuple):
    """A derived field of a regression."""

    name: str
    coefficient: float
    value: Element


class _PmmlRegressionBuilder(OutputVisitor[Element | None]):
    """Visitor that builds the `RegressionModel` of a numeric output, and None for any other."""

    def __init__(self, fields: PmmlFields) -> None:
        self.fields = fields

    @override
    def visit_label(self, label: Label) -> None:
        return None

    @override
    def visit_defer(self, defer: Defer) -> None:
        return None

    @override
    def visit_constant(self, constant: Constant) -> Element:
        return self.visit_linear(Linear(constant.value))

    @override
    def visit_linear(self, linear: Linear) -> Element:
        predictors = [
            _RegressionTerm(f"filled({term.feature})", term.coefficient, _build_imputed_field(term.feature, term.fill))
            for term in linear.terms
        ]
        predictors += [
            _RegressionTerm(f"amount({lookup.feature})", 1, _build_lookup(lookup)) for lookup in linear.lookups
        ]
        return self._build_regression(linear, linear.intercept, predictors)

    @override
    def visit_product(self, product: Product) -> Element:
        """Compute all factors in a derived field, since the model's `exp` normalization does not clip the exponent."""
        if not product.inputs:
            return self._build_regression(product, product.base, [])
        return self._build_regression(
            product, 0, [_RegressionTerm("factors", product.base, _build_multiplier(product))]
        )

    def _build_regression(self, formula: Formula, intercept: float, predictors: list[_RegressionTerm]) -> Element:
        parts = [
            build_element(
                "MiningSchema", [self.fields.build_mining_target(), *self.fields.build_mining_inputs(formula.inputs)]
            )
        ]
        if formula.is_bounded:
            bounds = {"min": formula.low, "max": formula.high}
            target = build_element("Target", field=self.fields.target)
            target.attrib |= {name: repr(bound) for name, bound in bounds.items() if math.isfinite(bound)}
            parts.append(build_element("Targets", [target]))
        names = self.fields.allocate_derived_names([predictor.name for predictor in predictors])
        derived = []
        terms = []
        for name, predictor in zip(names, predictors, strict=True):
            derived.append(
                build_element("DerivedField", [predictor.value], name=name, optype="continuous", dataType="double")
            )
            terms.append(build_element("NumericPredictor", name=name, coefficient=predictor.coefficient))
        if derived:
            parts.append(build_element("LocalTransformations", derived))
        parts.append(build_element("RegressionTable", terms, intercept=intercept))
        return build_element("RegressionModel", parts, functionName="regression")


def _build_unreachable_node() -> Element:
    """Build the child of a tree that never predicts. A root without children would be a leaf, and need a score."""
    return build_element("Node", [build_element("False")])


def _build_integer_output(name: str, feature: str) -> Element:
    return build_element("OutputField", name=name, optype="categorical", dataType="integer", feature=feature)


def _build_tree_model(
    function: str, inputs: list[Element], nodes: list[Element], outputs: Sequence[Element] = ()
) -> Element:
    parts = [build_element("MiningSchema", inputs)]
    if outputs:
        parts.append(build_element("Output", outputs))
    parts.append(build_element("Node", [build_element("True"), *nodes], id="root"))
    return build_element(
        "TreeModel",
        parts,
        functionName=function,
        missingValueStrategy="none",
        noTrueChildStrategy="returnNullPrediction",
    )


def to_pmml(theory: Theory) -> str:
    fields = PmmlFields(theory)
    parts = [_build_header(theory), fields.build_data_dictionary(), PmmlModelBuilder(theory, fields).build_model()]
    document = build_element("PMML", parts, xmlns=PMML_NAMESPACE, version="4.4")
    ElementTree.indent(document)
    body = ElementTree.tostring(document, encoding="unicode")
    body = body.replace("\r", "&#13;")  # in a table cell, a parser would normalize a literal CR to LF
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _build_header(theory: Theory) -> Element:
    notes = build_theory_notes(theory)
    if any(rule.support is not None for rule in theory.rules):
        notes.append(
            f"A node's recordCount is the rule's support in {describe_statistics_rows(theory.certificate)} rows."
        )
    for number, rule in enumerate(theory.rules, 1):
        if rule.output.defers:
            notes.append(f"Rule {number} gives no answer, on purpose: put its rows to the model.")
    annotations = [build_element("Annotation", text=format_pmml_value(note)) for note in notes]
    application = build_element("Application", name="psyke-ext")
    return build_element(
        "Header", [application, *annotations], description=format_theory_heading(theory.rules, theory.schema)
    )
