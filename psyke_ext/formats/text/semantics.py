"""Semantic analysis: resolve the AST against a schema, and infer a schema for rules that have no record."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from lark import Token

from psyke_ext.errors import ParameterError
from psyke_ext.formats.text.lexer import (
    attach_line_number,
    build_line_error,
    find_normalized_match,
    format_suggestion,
    infer_time_feature,
    is_quoted,
    parse_number_token,
    parse_string_token,
    parse_threshold,
    parse_value_token,
    resolve_category,
)
from psyke_ext.formats.text.parser import AddendNode, ConditionNode, FileSections, LookupNode, PremiseNode, RuleNode
from psyke_ext.rules import premises
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number, get_previous_float
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition
from psyke_ext.rules.response import Response, ScoreKind
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup, Term
from psyke_ext.rules.values import Value, format_name, infer_label_dtype, normalize_category, sort_values

SET_OPERATORS = ("!=", "in", "not in")
OTHER_KEY = "other"  # these two keys of a table name no category, unless they are in quotes
MISSING_KEY = "missing"

_SCORE = r"(?P<function>P|score)\((?P<positive>.+?)\)(?: of output (?P<output>.+?))?"
_SCORE_SUBJECT = re.compile(rf"{_SCORE}(?: \(.*\))?")
_DECISION_SUBJECT = re.compile(
    rf"(?P<target>.*), decided by (?:{_SCORE}|the prediction|output (?P<plain_output>.+))"
    r" (?P<operator>>=|<) (?P<cutoff>\S+)"
)
_OUTPUT_SUBJECT = re.compile(r"(?P<target>.*), the model's output (?P<output>.+)")
_SCORE_KINDS: dict[str | None, ScoreKind] = {"P": "probability", "score": "decision", None: "predict"}
_ARRAY_COLUMN = re.compile(r"x(0|[1-9][0-9]{0,3})")


def build_rules(nodes: list[RuleNode], schema: Schema) -> list[Rule]:
    """Build rules without statistics. A fill value that no rule states is 0."""
    shared_fill_values: dict[str, float] = {}
    for node in nodes:
        shared_fill_values = collect_fill_values(node, schema) | shared_fill_values
    rules = []
    for node in nodes:
        with attach_line_number(node.line):
            rule = Rule(_build_conditions(node, schema), _build_output(node, schema, shared_fill_values))
            rule.check_schema(schema)
        rules.append(rule)
    return rules


def collect_fill_values(node: RuleNode, schema: Schema) -> dict[str, float]:
    """Return the fill values that the rule states, by feature name."""
    return {
        _resolve_feature(name, schema).name: parse_number_token(number) for number, name, *_ in node.fill_values if name
    }


def _resolve_feature(token: Token, schema: Schema) -> Feature:
    text = parse_string_token(token)
    spellings = [spelling for spelling in (text, str(token)) if spelling in schema.positions]
    name = spellings[0] if spellings else find_normalized_match(text, schema.names)
    if name is None:
        raise build_line_error(token.line, f"there is no feature {text!r}{format_suggestion(text, schema.usable)}")
    if schema[name].ignored:
        raise build_line_error(token.line, f"{name!r} is a column that the rules must not use")
    return schema[name]


def _build_conditions(node: RuleNode, schema: Schema) -> tuple[premises.Premise, ...]:
    parts = tuple(_build_premise(premise, schema) for premise in node.premises)
    atomic_conditions = premises.select_atomic_conditions(parts)
    # An explicit "is impossible" is intentional, but contradictory conditions are an error.
    if all(condition.is_satisfiable for condition in atomic_conditions):
        for merged in premises.conjoin_conditions(atomic_conditions):
            if not merged.is_satisfiable:
                raise build_line_error(node.line, f"no value of {merged.feature!r} passes all the rule's tests of it")
    return parts


def _build_premise(premise: PremiseNode, schema: Schema) -> premises.Premise:
    conditions = tuple(_build_condition(test, schema) for test in premise.conditions)
    if premise.count_token is None:
        return conditions[0]
    count = parse_number_token(premise.count_token)
    if not count.is_integer():
        raise build_line_error(premise.count_token.line, f"'at least' needs an integer; got {premise.count_token}")
    with attach_line_number(premise.count_token.line):
        return AtLeast(int(count), conditions)


def _build_condition(test: ConditionNode, schema: Schema) -> Condition:
    feature = _resolve_feature(test.name, schema)
    if not test.values:
        return _build_presence_condition(test, feature)
    return (
        _build_interval(test, feature)
        if feature.is_number
        else _build_one_of(test, feature).apply_display_units(schema)
    )


def _build_presence_condition(test: ConditionNode, feature: Feature) -> Condition:
    (state,) = test.operators
    admits_values = state in ("is anything", "is not missing")
    missing = test.or_missing or state in ("is anything", "is missing")
    if not feature.is_number:
        return OneOf(feature.name, (), negated=admits_values, missing=missing)
    return Interval.on(feature, high=math.inf if admits_values else -math.inf, missing=missing)


def _build_interval(test: ConditionNode, feature: Feature) -> Interval:
    if test.operators[0] in SET_OPERATORS:
        cause = f"{feature.name!r} is {feature.kind}, so it takes <, <=, >, >= or =, not '{test.operators[0]}'"
        raise build_line_error(test.name.line, cause)
    low, high = -math.inf, math.inf
    for operator, token in zip(test.operators, test.values, strict=True):
        threshold = parse_threshold(token, feature)
        if operator in (">", ">=", "="):
            low = threshold if operator == ">" else get_previous_float(threshold)
        if operator in ("<", "<=", "="):
            high = get_previous_float(threshold) if operator == "<" else threshold
    if low >= high:
        raise build_line_error(test.name.line, f"no value of {feature.name!r} lies between {' and '.join(test.values)}")
    return Interval.on(feature, low, high, test.or_missing)


def _build_one_of(test: ConditionNode, feature: Feature) -> OneOf:
    operator = test.operators[-1]
    if operator not in ("=", *SET_OPERATORS) and not feature.ordered:
        cause = f"{feature.name!r} is {feature.kind}, so it takes =, !=, in or not in, not '{operator}'"
        raise build_line_error(test.name.line, cause)
    values = tuple(
        resolve_category(token, feature.categories, f"{feature.name!r} has no category") for token in test.values
    )
    if feature.ordered and operator not in SET_OPERATORS:
        with attach_line_number(test.name.line):
            return OneOf.from_comparisons(feature, zip(test.operators, values, strict=True), test.or_missing)
    return OneOf(feature.name, values, negated=operator in ("!=", "not in"), missing=test.or_missing)


def _build_output(node: RuleNode, schema: Schema, shared_fill_values: dict[str, float]) -> Output:
    conclusion = node.output
    if conclusion.target is None:
        return Defer()
    _check_target(conclusion.target, schema)
    if conclusion.label is not None:
        return Label(resolve_category(conclusion.label, schema.classes or (), "there is no class"))
    if schema.classes is not None:  # rules without a record, where one class label is a number
        first, *others = conclusion.addends
        if first.name or first.powers or first.tables or others:
            raise build_line_error(node.line, "this rule has an equation, but others conclude classes")
        return Label(resolve_category(first.number, schema.classes, "there is no class"))
    if any(addend.is_product for addend in conclusion.addends):
        return _build_product(node, schema)
    return _build_numeric_output(node, schema, shared_fill_values | collect_fill_values(node, schema))


def _check_target(token: Token, schema: Schema) -> None:
    names = dict.fromkeys([schema.output_text, schema.target])
    if not any(text in names or find_normalized_match(text, names) for text in (str(token), parse_string_token(token))):
        raise build_line_error(
            token.line, f"the rules conclude {schema.output_text}, not {parse_string_token(token)!r}"
        )


def _build_numeric_output(node: RuleNode, schema: Schema, fill_values: dict[str, float]) -> Output:
    conclusion = node.output
    intercept = 0.0
    terms = []
    lookups = []
    for addend in conclusion.addends:
        number, name = addend.number, addend.name
        if addend.tables:
            lookups.append(_build_lookup(addend.tables[0], schema, neutral=0, sign=parse_number_token(number)))
            continue
        if name is None:
            intercept += parse_number_token(number)
            continue
        if name[0].isdigit() and "," in name and name not in schema.positions:
            parse_number_token(name)  # such as 1,500, for which this has the better message
        feature = _resolve_numeric_feature(name, schema)
        if feature.missing and feature.name not in fill_values:
            advice = f"add the line: where a missing {name} counts as NUMBER"
            raise build_line_error(
                name.line, f"{feature.name!r} can be missing, so the equation needs a fill value; {advice}"
            )
        terms.append(Term(feature.name, parse_number_token(number), fill_values.get(feature.name, 0.0)))
    equation = Linear(intercept, tuple(terms), *_parse_bounds(node), tuple(lookups))
    return equation if equation.inputs or equation.is_bounded else Constant(intercept)


def _parse_bounds(node: RuleNode) -> tuple[float, float]:
    low, high = node.output.low, node.output.high
    return -math.inf if low is None else parse_number_token(low), math.inf if high is None else parse_number_token(high)


def _resolve_numeric_feature(name: Token, schema: Schema) -> Feature:
    feature = _resolve_feature(name, schema)
    if feature.categories:
        example = f"by {name} {{{feature.categories[-1]!r}: NUMBER}}"
        cause = f"its equation uses {feature.name!r}, which is not a number"
        raise build_line_error(name.line, f"{cause}; give it a table, as in: {example}")
    return feature


def _build_product(node: RuleNode, schema: Schema) -> Product:
    product, *others = node.output.addends
    if others:
        cause = "an equation is a sum or a product, and this mixes them"
        raise build_line_error(
            others[0].number.line, f"{cause}; an exponent needs parentheses, as in 1.03 ^ (age - 40)"
        )
    factors = []
    for factor, (name, origin, step) in product.powers:
        with attach_line_number(factor.line):
            factors.append(
                Factor(_resolve_numeric_feature(name, schema).name, parse_number_token(factor), origin, step)
            )
    for fill_node in node.fill_values:
        _check_fill_value_is_origin(fill_node, factors, schema)
    lookups = tuple(_build_lookup(table, schema, neutral=1) for table in product.tables)
    return Product(parse_number_token(product.number), tuple(factors), *_parse_bounds(node), lookups)


def _check_fill_value_is_origin(fill_node: AddendNode, factors: list[Factor], schema: Schema) -> None:
    """Reject an edit of only one of the two: a product's fill value is the origin of its exponent."""
    assert fill_node.name is not None
    name = _resolve_feature(fill_node.name, schema).name
    origins = [factor.origin for factor in factors if factor.feature == name]
    if origins and parse_number_token(fill_node.number) not in origins:
        cause = f"in a product, a missing {name!r} counts as the number that its exponent subtracts"
        raise build_line_error(
            fill_node.name.line, f"{cause}; write {format_number(origins[0])} here, or delete this line"
        )


def _build_lookup(table: LookupNode, schema: Schema, neutral: float, sign: float = 1) -> Lookup:
    """Build a lookup, with `neutral` as the value of unlisted categories unless the table has an `other` entry."""
    feature = _resolve_feature(table.name, schema)
    if feature.is_number:
        raise build_line_error(
            table.name.line, f"{feature.name!r} is {feature.kind}, and only categories can have a table"
        )
    entries: dict[Value, float] = {}
    specials: dict[Value, float] = {}
    for key, number in table.cells:
        is_special = key.lower() in (OTHER_KEY, MISSING_KEY)
        numbers = specials if is_special else entries
        resolved_key = (
            key.lower()
            if is_special
            else resolve_category(key, feature.categories, f"{feature.name!r} has no category")
        )
        if resolved_key in numbers:
            raise build_line_error(key.line, f"the table of {feature.name!r} has {key} twice")
        numbers[resolved_key] = sign * parse_number_token(number)
    return Lookup(
        feature.name, entries, specials.get(OTHER_KEY, neutral), specials.get(MISSING_KEY)
    ).apply_category_order(feature)


def infer_schema_from_rules(nodes: list[RuleNode], sections: FileSections) -> Schema:
    features = _infer_features(nodes, sections)
    classes = _infer_classes(nodes)
    targets = [parse_string_token(node.output.target) for node in nodes if node.output.target]
    line, subject = sections.subject or (nodes[0].line, targets[0] if targets else Schema.target)
    parts = _parse_subject(subject)
    target = targets[0] if targets else parts.get("target") or subject
    with attach_line_number(line):
        try:
            response = _infer_response(parts, classes, line)
        except ParameterError as error:
            raise build_line_error(line, str(error)) from error
        heading_target = parts.get("target")
        if response and heading_target and response.format_target(heading_target) == target:
            target = heading_target
        if response and response.cutoff is not None and not targets:
            classes = ()
        if response and response.is_numeric_cutoff and set(classes or ()) & {False, True}:
            classes = tuple(sort_values({*(classes or ()), False, True}))
        elif response and response.positive is not None and classes is not None and not response.is_score:
            classes = tuple(sort_values({*classes, response.positive}))
        if response and response.cutoff is not None and classes is None:  # a decision has classes, even 0 and 1
            positives = [] if response.positive is None else [True if response.side else response.positive]
            classes = tuple(sort_values({*_collect_numeric_outputs(nodes), *positives}))
        return Schema(features, target, classes, infer_label_dtype(classes), response=response)


def _infer_features(nodes: list[RuleNode], sections: FileSections) -> tuple[Feature, ...]:
    """Infer the features, in order of first occurrence."""
    tests: dict[str, list[ConditionNode]] = defaultdict(list)
    can_be_missing = set()
    for node in nodes:
        for premise in node.premises:
            for test in premise.conditions:
                tests[parse_string_token(test.name)].append(test)
        for addend in (*node.output.addends, *node.fill_values):
            if addend.name:
                _check_input_name(addend.name)
                tests.setdefault(parse_string_token(addend.name), [])
            for power in addend.powers:
                _check_input_name(power.exponent.name)
                tests.setdefault(parse_string_token(power.exponent.name), [])
            for name, cells in addend.tables:
                categories = tuple(key for key, _ in cells if key.lower() not in (OTHER_KEY, MISSING_KEY))
                tests[parse_string_token(name)].append(ConditionNode(name, ("in",), categories))
                if any(key.lower() == MISSING_KEY for key, _ in cells):
                    can_be_missing.add(parse_string_token(name))
        can_be_missing |= {parse_string_token(addend.name) for addend in node.fill_values if addend.name}
    inputs = {parse_string_token(addend.name) for node in nodes for addend in node.output.addends if addend.name}
    can_be_missing |= {
        name for name in tests.keys() - inputs if f", {format_name(name)}, " in f", {sections.missing_value_features}, "
    }

    names = list(tests)
    if names and all(map(_ARRAY_COLUMN.fullmatch, names)):  # an array's columns are found by position
        names = [f"x{position}" for position in range(max(int(name[1:]) for name in names) + 1)]
    features = (_infer_ordered_feature(name, sections) or _infer_feature(name, tests[name]) for name in names)
    return tuple(replace(feature, missing=feature.name in can_be_missing) for feature in features)


def _infer_ordered_feature(name: str, sections: FileSections) -> Feature | None:
    """Return an ordered categorical feature if a note states its order, and otherwise None."""
    tokens = sections.category_orders.get(format_name(name)) or sections.category_orders.get(repr(name))
    if not tokens:
        return None
    with attach_line_number(tokens[0].line):
        return Feature(name, "categorical", tuple(map(parse_value_token, tokens)), ordered=True)


def _check_input_name(name: Token) -> None:
    """Reject a mistyped number such as 1,500, which would be parsed as a feature when there is no schema."""
    if re.fullmatch(r"[0-9]+[.,][0-9.,]*", name):
        raise build_line_error(
            name.line, f"{name} is not a number; write a point for decimals, and nothing between thousands"
        )


def _infer_feature(name: str, tests: list[ConditionNode]) -> Feature:
    tokens = [token for test in tests for token in test.values]
    times = [feature for token in tokens if (feature := infer_time_feature(name, token))]
    if times:
        return next((feature for feature in times if feature.kind == "datetime"), times[0])
    operators = {operator for test in tests if test.values for operator in test.operators}
    if not operators <= {"=", *SET_OPERATORS}:
        return Feature(name)
    for token in tokens:
        if "," in token and not is_quoted(token):
            raise build_line_error(
                token.line, f"{token} has a comma; write 1.5 for a number, 'a, b' for text, or: in {{a, b}}"
            )
    values = [parse_value_token(token) for token in tokens]
    if values and all(isinstance(value, bool) for value in values):
        return Feature(name, "boolean")
    if operators <= {"="} and not any(isinstance(value, str | bool) for value in values):
        return Feature(name)
    with attach_line_number(tests[0].name.line):
        return Feature(name, "categorical", tuple(sort_values(set(map(normalize_category, values)))))


def _infer_classes(nodes: list[RuleNode]) -> tuple[Value, ...] | None:
    """Infer the class labels; None if every output is a number, since the class 1 and the number 1 print alike."""
    labels = [node.output.label for node in nodes if node.output.label]
    if not labels:
        return None
    numbers = _collect_numeric_outputs(nodes)
    for label in labels:
        if numbers and not is_quoted(label):
            raise build_line_error(
                label.line, f"other rules conclude numbers; write 1 * {label}, or put a class in quotes"
            )
    return tuple(sort_values({*map(parse_value_token, labels), *numbers}))


def _collect_numeric_outputs(nodes: list[RuleNode]) -> list[Value]:
    return [parse_value_token(node.output.addends[0].number) for node in nodes if node.output.addends]


def _parse_subject(subject: str) -> dict[str, str | None]:
    """Return the named parts of the text that `describe_target` prints; none for a plain target name."""
    for pattern in (_DECISION_SUBJECT, _OUTPUT_SUBJECT, _SCORE_SUBJECT):
        if match := pattern.fullmatch(subject):
            return match.groupdict()
    return {}


def _infer_response(
    parts: dict[str, str | None], classes: tuple[Value, ...] | None, line: int | None
) -> Response | None:
    tokens = {name: Token("VALUE", text, line=line) for name, text in parts.items() if text}
    if not tokens or (classes is not None and "target" not in parts):  # then P(x) is only the name of a column
        return None
    positive = None
    if "positive" in tokens:
        by_text = {str(label): label for label in classes or ()}
        positive = by_text.get(tokens["positive"], parse_value_token(tokens["positive"]))
    if parts.get("operator") == "<":
        if parts.get("function"):
            raise build_line_error(line, "a cut-off on a class's score must use the operator >=; got <")
        positive = "low"
    cutoff = parse_number_token(tokens["cutoff"]) if "cutoff" in tokens else None
    output_token = tokens.get("output") or tokens.get("plain_output")
    output = None if output_token is None else parse_value_token(output_token)
    if isinstance(output, float):
        raise build_line_error(line, f"output must be a name or an index; got {output}")
    return Response(_SCORE_KINDS[parts.get("function")], positive, cutoff, output)
