"""Explanations of why a row gets its prediction, and why it does not get another."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any, override

from psyke_ext.reasoning.caveats import TheoryResult
from psyke_ext.reasoning.rows import (
    DEFERRED,
    apply_rules,
    extract_row_values,
    format_feature_value,
    format_outcome,
    to_public_prediction,
    to_single_row_table,
)
from psyke_ext.reasoning.statements import DesiredOutcome, OutcomeLike
from psyke_ext.rules.display import NO_MATH
from psyke_ext.rules.one_hot import violates_one_hot_groups
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Premise, RowValues
from psyke_ext.rules.rendering import compute_displayed_output, describe_statistics_rows, format_rule_statistics
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name
from psyke_ext.type_aliases import RowLike


@dataclass(frozen=True)
class BlockingRule:
    """A rule that does not give a row its output.

    Attributes
    ----------
    rule : int
        Its index in `theory.rules`.
    output : Label, Constant, Linear, Product or Defer
    failed : tuple of Interval, OneOf or AtLeast
        Those of its tests that the row fails.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> (obstacle,) = theory.why_not({"age": 22}, "grant").obstacles
    >>> print(obstacle.rule, obstacle.output, *obstacle.failed)
    0 'grant' age > 25
    """

    rule: int
    output: Output
    failed: tuple[Premise, ...]


@dataclass(frozen=True, repr=False)
class _RowResult(TheoryResult):
    """A row and its prediction. A subclass prints a heading, and then one line for each reason."""

    theory: Theory = field(compare=False)
    values: RowValues
    rule: int | None
    output: Any

    @property
    def defers(self) -> bool:
        """Whether the rule that fires leaves the row to the model."""
        return self.rule is not None and self.theory.rules[self.rule].output.defers

    def _format_values(self, names: Iterable[str]) -> str:
        """Return a text such as "age is 22 and job is 'clerk'"."""
        schema = self.theory.schema
        facts = [
            f"{format_name(name)} is {format_feature_value(schema[name], self.values[name])}"
            for name in dict.fromkeys(names)
        ]
        return " and ".join(facts)

    def _format_failed_tests(self, blocking_rule: BlockingRule) -> str:
        """Return a text such as "needs age > 25, but age is 22"."""
        tests = " and ".join(map(str, blocking_rule.failed))
        facts = self._format_values(name for test in blocking_rule.failed for name in test.features)
        return f"needs {tests}, but {facts}"

    def _format_prediction(self) -> str:
        if self.rule is None:
            return "no rule applies"
        if self.defers:
            return f"ask the model for {self.theory.schema.output_text}"
        return format_outcome(self.theory.schema, self.output)

    @override
    def _repr_html_(self) -> str:
        heading, *reasons = map(escape, str(self).split("\n"))
        items = "".join(f"<li>{reason}</li>" for reason in reasons)
        caveat = escape(self._format_caveat())
        return f'<div class="{NO_MATH}"><strong>{heading}</strong><ul>{items}</ul>{caveat}</div>'


@dataclass(frozen=True, repr=False)
class Explanation(_RowResult):
    """The rule that predicts a row, and the earlier rules that do not match it.

    Attributes
    ----------
    theory : Theory
    values : dict
        The row's value of each feature that the rules use. A time is its count, such as the days since 1970.
    rule : int or None
        The index in `theory.rules` of the rule that fires. The text numbers rules from 1.
    output : class, number or None
        Its prediction; None if it defers.
    defers : bool
        Whether it leaves the row to the model.
    conditions : tuple of Interval, OneOf or AtLeast
        That rule's conditions.
    ruled_out : tuple of BlockingRule
        Each earlier rule with another output.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> explanation = theory.explain({"age": 22})
    >>> explanation.rule, explanation.output, explanation.values
    (1, 'deny', {'age': 22.0})
    """

    conditions: tuple[Premise, ...]
    ruled_out: tuple[BlockingRule, ...]
    _model_call = "rule(row)"

    @override
    def __str__(self) -> str:
        lines = ["No rule applies."] if self.rule is None else self._describe_fired_rule(self.rule)
        for blocking_rule in self.ruled_out:
            output = blocking_rule.output if blocking_rule.output.is_fixed else "another equation"
            lines.append(f"Rule {blocking_rule.rule + 1} ({output}) {self._format_failed_tests(blocking_rule)}.")
        return "\n".join(lines)

    def _describe_fired_rule(self, index: int) -> list[str]:
        rule = self.theory.rules[index]
        heading = f"{self._format_prediction()}, by rule {index + 1}"
        if self.defers:
            heading = heading[0].upper() + heading[1:]
        # A theory without provenance, such as one built manually, does not record which rows its statistics use.
        kind = describe_statistics_rows(self.theory.certificate) if self.theory.provenance else ""
        statistics = format_rule_statistics(rule, kind)
        lines = [f"{heading} ({statistics})." if statistics else f"{heading}."]
        for premise in rule.conditions:
            lines.append(f"It holds that {premise}, since {self._format_values(premise.features)}.")
        if not rule.conditions:
            lines.append("It is the default, and no earlier rule applies.")
        if rule.output.inputs:
            inputs = self._format_values(rule.output.inputs)
            lines.append(f"The number is {self._get_displayed_output(index)}, where {inputs}.")
        response = self.theory.schema.response
        if response and response.cutoff is not None:
            lines.append(f"The decision is whether {response}.")
        if rule.risk:
            lines.append(f"On the rule's training rows, {rule.risk}.")
        return lines

    def _get_displayed_output(self, index: int) -> Output:
        """Return the output as the theory prints it, or with its bounds if they affect this row."""
        output = self.theory.rules[index].output
        displayed = compute_displayed_output(self.theory.rules, self.theory.schema, index)
        return displayed if displayed.value_for(self.values) == output.value_for(self.values) else output


@dataclass(frozen=True, repr=False)
class WhyNot(_RowResult):
    """The rules that could give a row the desired outcome, and why each does not.

    Attributes
    ----------
    theory : Theory
    values : dict
        The row's value of each feature that the rules use. A time is its count, such as the days since 1970.
    rule : int or None
        The index in `theory.rules` of the rule that fires. The text numbers rules from 1.
    output : class, number or None
        Its prediction; None if it defers.
    defers : bool
        Whether it leaves the row to the model.
    wanted : DesiredOutcome
        The class or the range that was requested.
    obstacles : tuple of BlockingRule
        Each rule that could give the outcome; none if the row does get it. A rule with no failed test comes after
        the one that fires, or is that one, with an equation that gives another number.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> [obstacle.rule for obstacle in theory.why_not({"age": 40}, "deny").obstacles]
    [1]
    """

    wanted: DesiredOutcome
    obstacles: tuple[BlockingRule, ...]
    _model_call = "reasons(row, wanted=wanted)"

    @override
    def __str__(self) -> str:
        if self.wanted.is_satisfied_by(DEFERRED if self.defers else self.output):
            return f"The row does get {self.wanted}."
        if self.defers:  # the model may yet give it
            lines = [f"The rules do not give the row {self.wanted}: they leave it to the model."]
        else:
            lines = [f"The row does not get {self.wanted}: {self._format_prediction()}."]
        for blocking_rule in self.obstacles:
            lines.append(f"Rule {blocking_rule.rule + 1} {self._describe_blocking_rule(blocking_rule)}.")
        if not self.obstacles:
            lines.append("No rule gives that outcome.")
        return "\n".join(lines)

    def _describe_blocking_rule(self, blocking_rule: BlockingRule) -> str:
        if blocking_rule.failed or self.rule is None:
            return self._format_failed_tests(blocking_rule)
        if blocking_rule.rule == self.rule:
            return "fires, but its equation gives that number"
        return f"holds, but rule {self.rule + 1} comes first"


def explain_prediction(theory: Theory, row: RowLike) -> Explanation:
    """Implement `Theory.explain`, which documents the parameters."""
    values = extract_row_values(theory.schema, to_single_row_table(row), theory.features)
    fired_index, prediction = apply_rules(theory.rules, values)
    earlier = [_build_blocking_rule(theory, index, values) for index, _ in enumerate(theory.rules[:fired_index])]
    if fired_index is None:
        return Explanation(theory, values, None, None, (), tuple(earlier))
    rule = theory.rules[fired_index]
    ruled_out = tuple(blocking_rule for blocking_rule in earlier if blocking_rule.output != rule.output.canonical)
    return Explanation(theory, values, fired_index, to_public_prediction(prediction), rule.conditions, ruled_out)


def explain_why_not(theory: Theory, row: RowLike, wanted: OutcomeLike) -> WhyNot:
    """Implement `Theory.why_not`, which documents the parameters."""
    values = extract_row_values(theory.schema, to_single_row_table(row), theory.features)
    goal = DesiredOutcome.from_schema(theory.schema, wanted)
    fired_index, prediction = apply_rules(theory.rules, values)
    if goal.is_satisfied_by(prediction):
        return WhyNot(theory, values, fired_index, to_public_prediction(prediction), goal, ())
    blocking_rules = []
    for index, rule in enumerate(theory.rules):
        if not goal.is_attainable_by(rule.output):
            continue
        blocking_rule = _build_blocking_rule(theory, index, values)
        is_unsatisfiable = blocking_rule.failed and violates_one_hot_groups(rule, theory.schema)
        if not is_unsatisfiable:
            blocking_rules.append(blocking_rule)
    return WhyNot(theory, values, fired_index, to_public_prediction(prediction), goal, tuple(blocking_rules))


def _build_blocking_rule(theory: Theory, index: int, values: RowValues) -> BlockingRule:
    rule = theory.rules[index]
    failed = tuple(test for test in rule.tests if not test.holds_for(values))
    return BlockingRule(index, rule.output.canonical, failed)
