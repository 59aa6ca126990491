"""The outputs that remain possible for a partial row. The exported Prolog library implements the same query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast, override

from psyke_ext.errors import TheoryError
from psyke_ext.reasoning.input_space import InputSpace, build_firing_regions, describe_intersection, format_rule_numbers
from psyke_ext.reasoning.rows import DEFERRAL_TEXT, Row, extract_row_values, to_single_row_table
from psyke_ext.rules.boxes import Box, BoxSpace, compute_firing_boxes, normalize_boxes
from psyke_ext.rules.display import TextResult
from psyke_ext.rules.encoding import get_column_names
from psyke_ext.rules.m_of_n import AtLeast, check_box_count, expand_to_dnf
from psyke_ext.rules.one_hot import OneHotDomain, build_enforced_one_hot_domains, is_one_hot_satisfiable
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise, RowValues
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name

type _ConditionTuple = tuple[Condition, ...]


@dataclass(frozen=True)
class OutputRegion:
    """Conditions on the unknown features under which a rule fires.

    Attributes
    ----------
    rule : int
        Its index in `theory.rules`.
    output : Label, Constant, Linear, Product or Defer
    conditions : tuple of Interval, OneOf or AtLeast
    unless : tuple of int
        The indices of earlier rules that match some of the rows that meet the conditions. There are none, and no
        M-of-N either, unless the rules make too many boxes to list.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> region = theory.possible().regions[1]
    >>> print(region.rule, region.output, *region.conditions)
    1 'deny' age <= 25
    """

    rule: int
    output: Output
    conditions: tuple[Premise, ...]
    unless: tuple[int, ...] = ()


@dataclass(frozen=True, repr=False)
class Possibilities(TextResult):
    """The outputs that remain possible, and the conditions for each.

    Attributes
    ----------
    target : str
        The name of the output.
    regions : tuple of OutputRegion
        They do not overlap. If they would be over 10,000, there is one for each rule that can fire, with `unless`.
    outputs : tuple
        Their distinct classes, numbers or equations, and None for a deferral.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> theory.possible().outputs
    ('grant', 'deny')
    """

    target: str
    regions: tuple[OutputRegion, ...]
    _output_text: str = field(default="", compare=False)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The distinct classes, numbers or equations of the regions, and None for a deferral."""
        return tuple(output.plain for output in self._group_by_output())

    def _group_by_output(self) -> dict[Output, list[OutputRegion]]:
        by_output: dict[Output, list[OutputRegion]] = {}
        for region in self.regions:
            by_output.setdefault(region.output, []).append(region)
        return by_output

    @override
    def __str__(self) -> str:
        name = self._output_text or format_name(self.target)
        lines = []
        for output, regions in self._group_by_output().items():
            outcome = DEFERRAL_TEXT.capitalize() if output.defers else f"{name} = {output}"
            lines.append(f"{outcome} is possible:")
            for region in regions:
                tests = " and ".join(map(str, region.conditions))
                condition_text = f"if {tests}" if tests else "whatever the rest is"
                if region.unless:
                    condition_text += f", unless {format_rule_numbers(region.unless)} holds"
                lines.append(f"  {condition_text} (rule {region.rule + 1})")
        return "\n".join(lines) or "No rule can apply."


def list_possible_outputs(theory: Theory, known: Mapping[str, Any] | None = None) -> Possibilities:
    """Implement `Theory.possible`, which documents the parameters."""
    groups = build_enforced_one_hot_domains(theory.schema, theory.features)
    values = _extract_known_values(theory, known, groups)
    for group in groups:
        values.update(_infer_implied_values(group, values))
    free_groups = [_select_unknown_columns(group, values) for group in groups if not set(group.names) <= set(values)]

    try:
        regions = list(_iter_disjoint_regions(theory, values, free_groups))
    except TheoryError:  # too many to list
        regions = list(_iter_rule_regions(theory, values, free_groups))
    return Possibilities(theory.schema.target, tuple(regions), theory.schema.output_text)


def _extract_known_values(theory: Theory, known: Mapping[str, Any] | None, groups: list[OneHotDomain]) -> Row:
    """Return the values in `known` that the rules use, directly or through a one-hot group."""
    if known is None or len(known.keys()) == 0:
        return {}
    table = to_single_row_table(known)
    column_names = [theory.schema[name].name for name in get_column_names(table)]  # the schema rejects an unknown name
    relevant = {*theory.features, *(name for group in groups for name in group.names)}
    return extract_row_values(theory.schema, table, [name for name in column_names if name in relevant])


def _select_unknown_columns(group: OneHotDomain, values: RowValues) -> OneHotDomain:
    """Return the group of the unknown columns, assuming that the known ones are 0."""
    return OneHotDomain(tuple(feature for feature in group.features if feature.name not in values), group.complete)


def _infer_implied_values(group: OneHotDomain, values: RowValues) -> RowValues:
    """Return the values of the group's unknown columns if the known ones determine them."""
    unknown = _select_unknown_columns(group, values)
    if any(values.get(name) for name in group.names):
        return unknown.zero_assignment
    return unknown.assignments[0] if len(unknown.assignments) == 1 else {}


def _iter_disjoint_regions(theory: Theory, values: RowValues, groups: list[OneHotDomain]) -> Iterator[OutputRegion]:
    residual_bodies = list(_iter_residual_bodies(theory, values))
    bodies = [body for _, body in residual_bodies]
    space = BoxSpace(theory.schema, (condition for body in bodies for condition in body), seen_only=True)

    boxes_by_rule: dict[int, list[Box]] = {}
    for (index, _), boxes in zip(residual_bodies, compute_firing_boxes(space, bodies), strict=True):
        boxes_by_rule.setdefault(index, []).extend(boxes)
    for index, boxes in boxes_by_rule.items():
        for box in normalize_boxes(space, boxes):
            conditions = space.to_conditions(box)
            if is_one_hot_satisfiable(conditions, groups):
                yield OutputRegion(index, theory.rules[index].output.canonical, conditions)


def _iter_residual_bodies(theory: Theory, values: RowValues) -> Iterator[tuple[int, _ConditionTuple]]:
    """Yield each rule's index with each DNF clause of its residual conditions on the unknown features."""
    n_disjuncts = 0
    for index, rule in enumerate(theory.rules):
        residual = _partially_evaluate_premises(rule.conditions, values)
        disjuncts = [] if residual is None else expand_to_dnf(residual)
        n_disjuncts += len(disjuncts)
        check_box_count(n_disjuncts)
        yield from ((index, body) for body in disjuncts)


def _iter_rule_regions(theory: Theory, values: RowValues, groups: list[OneHotDomain]) -> Iterator[OutputRegion]:
    """Yield one region for each rule that can fire, with the earlier rules that overlap it."""
    residual_rules: dict[int, Rule] = {}
    for index, rule in enumerate(theory.rules):
        residual = _partially_evaluate_premises(rule.conditions, values)
        if residual is not None:
            residual_rules[index] = Rule(residual, rule.output)
    indices = list(residual_rules)
    premises = [premise for rule in residual_rules.values() for premise in rule.conditions]
    space = InputSpace(theory.schema, premises, seen_only=True, groups=groups)

    rule_regions = build_firing_regions(space, list(residual_rules.values()))[:-1]
    for index, firing_region in zip(indices, rule_regions, strict=True):
        if firing_region.witness_box is not None:
            conditions, (unless,) = describe_intersection(firing_region)
            earlier_indices = tuple(indices[position] for position in unless)
            yield OutputRegion(index, theory.rules[index].output.canonical, conditions, earlier_indices)


def _partially_evaluate_premises(premises: Sequence[Premise], values: RowValues) -> tuple[Premise, ...] | None:
    """Return the residual premises on the unknown features, or None if `values` violate a premise."""
    residual: list[Premise] = []
    for premise in premises:
        unknown = tuple(member for member in premise.members if member.feature not in values)
        n_passed = sum(member.holds_for(values) for member in premise.members if member.feature in values)
        n_required = (1 if premise.is_atomic else cast(AtLeast, premise).count) - n_passed
        if n_required > len(unknown):
            return None
        if n_required > 0:
            residual.append(premise if premise.is_atomic else AtLeast(n_required, unknown))
    return tuple(residual)
