"""Statements to check: the flags of `psyke-ext check`, which each line of a --checks file holds too."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import FlagGroup, split_items
from psyke_ext.cli.value_parsing import (
    is_feature_name,
    parse_categories,
    parse_desired_outcome,
    parse_feature_value,
    resolve_feature,
)
from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.formats.text.lexer import parse_string_token
from psyke_ext.formats.text.parser import ConditionNode, parse_rules
from psyke_ext.io.dialect import TableDialect
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import get_previous_float
from psyke_ext.rules.encoding import read_numeric_column
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition
from psyke_ext.rules.schema import Schema

_FEATURE_STATEMENT_FLAGS = ("ignores", "never_falls", "never_rises")
_SET_OPERATORS = ("=", "!=", "in", "not in")
_OPERATOR = re.compile(r"[<>!=]?=|[<>]|(?P<membership> in )")


@dataclass(frozen=True)
class StatementOptions(FlagGroup):
    when: Sequence[str]
    then: str | None
    ignores: str | None
    never_falls: str | None
    never_rises: str | None
    rule: int | None
    all_rules: bool
    order: Sequence[str] | None
    seen_only: bool
    answered_only: bool
    tolerance: float
    time_limit: float | None

    @property
    def is_rule_check(self) -> bool:
        return self.rule is not None or self.all_rules

    def validate_rule_check(self) -> None:
        if self.is_rule_check:
            reject_flags(self, ["when", "order", "answered_only"], "to a rule, which is a complete statement")

    def build_arguments(self, schema: Schema, dialect: TableDialect) -> dict[str, Any]:
        """Return the keyword arguments that `Theory.check` and `Explainer.check` share."""
        conditions = [condition for text in self.when for condition in parse_condition_flag(schema, text, dialect)]
        arguments: dict[str, Any] = {"when": conditions, "tolerance": self.tolerance, "seen_only": self.seen_only}
        if self.then is not None:
            arguments["then"] = parse_desired_outcome(schema, self.then)
        if self.order:
            arguments["order"] = [parse_desired_outcome(schema, text) for text in self.order]
        for flag in _FEATURE_STATEMENT_FLAGS:
            if (name := getattr(self, flag)) is not None:
                arguments[flag] = resolve_feature(schema, name).name
        return arguments

    def build_model_arguments(self, schema: Schema, dialect: TableDialect) -> dict[str, Any]:
        """Return the keyword arguments of `Explainer.check`, except for `theory`."""
        time_limit = {} if self.time_limit is None else {"time_limit": self.time_limit}
        return {**self.build_arguments(schema, dialect), "rule": self.rule, **time_limit}


def parse_condition_flag(schema: Schema, text: str, dialect: TableDialect) -> list[Condition]:
    """Parse a --when into one condition, or into two for a range.

    The syntax is that of a rule's body in the text format. Values are parsed like the cells of a table in `dialect`.
    """
    node = _parse_condition_node(schema, text.strip())
    feature = resolve_feature(schema, parse_string_token(node.name))
    if not node.values:
        return [_build_presence_condition(feature, is_missing=node.operators == ("is missing",))]
    # Quotes are retained if they are part of a category.
    texts = [str(token) if str(token) in feature.codes else parse_string_token(token) for token in node.values]
    if feature.is_number:
        return [_build_interval(feature, *pair, dialect) for pair in zip(node.operators, texts, strict=False)]
    operator = node.operators[0]
    if operator not in _SET_OPERATORS and not feature.ordered:
        raise ParameterError(f"{feature.name!r} is {feature.kind}, so it takes =, !=, in or not in; got {operator}")
    values = parse_categories(feature, texts, dialect)
    if operator in _SET_OPERATORS:
        return [OneOf(feature.name, values, negated=operator in ("!=", "not in"))]
    return [OneOf.from_comparisons(feature, [pair]) for pair in zip(node.operators, values, strict=True)]


def _parse_condition_node(schema: Schema, text: str) -> ConditionNode:
    """Return the first parse that names a feature, or else the first parse, whose name the caller rejects."""
    unresolved_nodes = []
    for variant in _generate_quoted_variants(text):
        try:
            rule, *other_rules = parse_rules(f"if {variant} then ask the model", schema)
        except TheoryError:
            continue
        nodes = [node for premise in rule.premises for node in premise.conditions]
        is_resolved = all(is_feature_name(schema, parse_string_token(node.name)) for node in nodes)
        if len(nodes) > 1 and is_resolved:
            raise ParameterError(f"{text!r} holds {len(nodes)} conditions; give each a --when of its own")
        node = nodes[0]
        is_supported = not node.or_missing and (node.values or node.operators[0].endswith("missing"))
        if len(nodes) == 1 and is_supported and not other_rules:
            if is_resolved:
                return node
            unresolved_nodes.append(node)
    if not unresolved_nodes:
        raise ParameterError(
            f"{text!r} is not a condition such as 'age > 30', 'job = clerk', 'job in a, b' or 'age is missing'"
        )
    return unresolved_nodes[0]


def _generate_quoted_variants(text: str) -> Iterator[str]:
    """Yield `text`, and then `text` with the operand of each operator quoted.

    The grammar requires the braces and quotes that a command line may omit, as in `job in a, b` and `pay = <=50K`.
    """
    yield text
    for operator in _OPERATOR.finditer(text):
        operand = text[operator.end() :].strip()
        quoted = f"{{{', '.join(map(repr, split_items(operand)))}}}" if operator["membership"] else repr(operand)
        yield f"{text[: operator.end()]} {quoted}"


def _build_presence_condition(feature: Feature, is_missing: bool) -> Condition:
    if not feature.is_number:
        return OneOf(feature.name, negated=not is_missing, missing=is_missing)
    return Interval(feature.name, 0, 0, missing=True) if is_missing else Interval(feature.name)  # (0, 0] is empty


def _build_interval(feature: Feature, operator: str, text: str, dialect: TableDialect) -> Interval:
    """Return a left-open interval, in which `x >= 5` has the predecessor of 5 as its lower bound."""
    column = pd.Series([parse_feature_value(feature, text, dialect)])
    value = float(read_numeric_column(feature, column)[0])
    if not math.isfinite(value) or operator not in ("<", "<=", ">", ">=", "="):
        raise ParameterError(
            f"{feature.name!r} is {feature.kind}, so it takes <, <=, >, >= or =, and a finite value; "
            f"got {operator} {text}"
        )
    predecessor = math.ceil(value) - 1 if feature.is_integral else get_previous_float(value)
    low = {">": value, ">=": predecessor, "=": predecessor}.get(operator, -math.inf)
    high = {"<": predecessor, "<=": value, "=": value}.get(operator, math.inf)
    return Interval(feature.name, low, high)
