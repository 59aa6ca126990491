"""Render a theory as text and as a table.

The bound of an equation is displayed only if a row within the training ranges may reach it. A hidden bound is still
stored and applied.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.rules.boxes import Box, BoxSpace
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.figures import Figures
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import select_atomic_conditions
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup, Term
from psyke_ext.rules.values import format_name

_LINE_WIDTH = 100
_SUBGROUP_METHODS = ("PRELIM", "PRIM", "BI")  # their theories show the lift of a box
_INDENT = "    "  # of an equation's continuation lines
_MAX_SEARCH_BOXES = 200  # for each rule; subtracting the earlier rules is exponential in the worst case
_DOWN = -1
_UP = 1


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_statistics_rows(certificate: Certificate | None) -> str:
    """Return the adjective for the rows that the statistics of a theory with `certificate` come from."""
    # A local rule is counted on all the explainer's rows: those that selected it, and those held out to confirm it.
    return "training and held-out" if certificate and certificate.local else "training"


def format_statistics_note(rules: Sequence[Rule], certificate: Certificate | None) -> str:
    """Return the sentence that names the source rows of the rules' statistics, or "" if they have none."""
    if not any(format_rule_statistics(rule) or rule.risk for rule in rules):
        return ""
    return f"Rule statistics are from {describe_statistics_rows(certificate)} rows."


def format_rule_statistics(rule: Rule, kind: str = "") -> str:
    """Format the rule's support, and its fidelity (classification) or error statistics (regression).

    `kind` is the result of `describe_statistics_rows`. Omit it if a heading states it.
    """
    row = f"{kind} row" if kind else "row"
    parts = []
    if rule.support is not None:
        parts.append(f"support {format_count(rule.support, row)}")
    source = f" on {row}s" if kind and rule.support is None else ""
    if rule.figures:
        parts.append(f"{rule.figures}{source}")
    elif rule.fidelity is not None and isinstance(rule.output, Label):
        parts.append(f"fidelity {rule.fidelity:.3f}{source}")
    return ", ".join(parts)


def format_theory_heading(rules: Sequence[Rule], schema: Schema) -> str:
    """Return the first line of a theory, which names its target."""
    return f"{format_count(len(rules), 'rule')} for {describe_target(schema)}; the first that matches gives the answer."


def format_heading_with_note(rules: Sequence[Rule], schema: Schema, certificate: Certificate | None) -> str:
    """Return the heading with the statistics note, so that no rule has to repeat the note."""
    return f"{format_theory_heading(rules, schema)} {format_statistics_note(rules, certificate)}".rstrip()


def describe_target(schema: Schema) -> str:
    """Describe what a theory explains: "loan", "P(bad)", or "loan, decided by P(bad) >= 0.15"."""
    target = format_name(schema.target)
    response = schema.response
    if response is None:
        return target
    if response.is_score:
        is_named_output = response.output is not None and schema.target not in (response.output, response.score_text)
        return f"{response} ({target})" if is_named_output else str(response)
    if response.cutoff is not None:
        return f"{target}, decided by {response}"
    return target if response.output in (None, schema.target) else f"{target}, the model's output {response.output!r}"


def format_target(schema: Schema) -> str:
    """Return the target's name, with the comparison if it has a numeric cut-off, such as "mpg >= 25"."""
    return schema.response.format_target(schema.target) if schema.response else schema.target


def format_theory(
    rules: Sequence[Rule], schema: Schema, certificate: Certificate | None = None, method: str = ""
) -> str:
    """Return the heading, the numbered rules, and notes on missing values and on ordered categories."""
    lines = [format_heading_with_note(rules, schema, certificate)]
    digit_count = len(str(len(rules)))
    indent = " " * (digit_count + len(". "))
    base_rate = _compute_base_rate(rules) if method in _SUBGROUP_METHODS else None
    for number, rule in enumerate(drop_unreachable_bounds(rules, schema), 1):
        first, *others = _format_rule_lines(rule, schema, is_first=number == 1, base_rate=base_rate)
        lines.append(f"{number:>{digit_count}}. {first}")
        lines += [indent + line for line in others]
    tested_names = dict.fromkeys(name for rule in rules for name in rule.features)
    nullable_names = [format_name(name) for name in tested_names if schema[name].missing]
    if nullable_names:
        lines.append(f"A missing value (seen in {', '.join(nullable_names)}) passes only the tests that say so.")
    lines += [_format_order_note(schema[name]) for name in tested_names if schema[name].ordered]
    return "\n".join(lines)


def _format_order_note(feature: Feature) -> str:
    order = " < ".join(map(repr, feature.categories))
    return f"The order of {format_name(feature.name)} is {order}; comparisons take any other value as missing."


def _compute_base_rate(rules: Sequence[Rule]) -> float | None:
    """Return the observed rate on all rows, if the rules are subgroups of one class whose risks sum to it."""
    n_rows = 0.0
    n_observed = 0.0
    for rule in rules:
        risk = rule.risk
        # With fractional weights `n_rows` is an effective sample size, which is not additive.
        if risk is None or risk.observed is None or risk.n_rows != rule.support:
            return None
        if rule.conditions and rule.output.canonical != Label(risk.label):
            return None
        n_rows += risk.n_rows
        n_observed += risk.observed * risk.n_rows
    return n_observed / n_rows if rules and not rules[-1].conditions else None


def _format_rule_lines(rule: Rule, schema: Schema, is_first: bool, base_rate: float | None) -> list[str]:
    """Format a rule on one line if it fits; otherwise break before the conclusion, then between conditions."""
    if rule.conditions:
        first, *others = rule.conditions
        condition_texts = [f"if {first}", *(f"and {condition}" for condition in others)]
        keyword = "then"
    else:
        condition_texts = []
        keyword = "always" if is_first else "otherwise"
    prefix = f"{keyword} " if rule.output.defers else f"{keyword} {schema.output_text} = "
    statistics = format_rule_statistics(rule)
    suffix = f"  [{statistics}]" if statistics else ""

    one_line = " ".join([*condition_texts, f"{prefix}{rule.output}{suffix}"])
    if len(one_line) <= _LINE_WIDTH and not rule.output.input_lookups:
        lines = [one_line]
    elif rule.figures:  # they are too long to share the last line of a conclusion
        lines = [*_format_statement_lines(condition_texts, prefix, rule.output), f"[{statistics}]"]
    else:
        lines = [*_format_condition_lines(condition_texts), *_format_conclusion_lines(prefix, rule.output)]
        lines[-1] += suffix
    if rule.risk:
        lift = rule.risk.format_lift(base_rate) if base_rate and rule.conditions else ""
        lines.append(f"[{rule.risk}{lift}]")
    # Fill values are displayed only for features that had missing values; exports contain them all.
    for term in rule.output.input_terms:
        if schema[term.feature].missing:
            lines.append(f"where a missing {format_name(term.feature)} counts as {format_number(term.fill)}")
    return lines


def _format_statement_lines(condition_texts: list[str], prefix: str, output: Output) -> list[str]:
    one_line = " ".join([*condition_texts, f"{prefix}{output}"])
    if len(one_line) <= _LINE_WIDTH and not output.input_lookups:
        return [one_line]
    return [*_format_condition_lines(condition_texts), *_format_conclusion_lines(prefix, output)]


def _format_condition_lines(condition_texts: list[str]) -> list[str]:
    one_line = " ".join(condition_texts)
    return [one_line] if condition_texts and len(one_line) <= _LINE_WIDTH else condition_texts


def _format_conclusion_lines(prefix: str, output: Output) -> list[str]:
    """Wrap a conclusion between the parts of its output. Each lookup gets its own lines."""
    lookups = {f"{sign} {lookup}": lookup for lookup in output.input_lookups for sign in "+*"}
    first, *others = output.format_parts()
    lines = [prefix + first]
    is_after_lookup = False
    for part in others:
        if part in lookups:
            lines += _format_lookup_lines(part[0], lookups[part])
        elif is_after_lookup or len(lines[-1] + part) >= _LINE_WIDTH:
            lines.append(_INDENT + part)
        else:
            lines[-1] += f" {part}"
        is_after_lookup = part in lookups
    return lines


def _format_lookup_lines(sign: str, lookup: Lookup) -> list[str]:
    """Format a lookup on one line if it fits, and otherwise in columns under the feature's name."""
    one_line = f"{_INDENT}{sign} {lookup}"
    if len(one_line) <= _LINE_WIDTH:
        return [one_line]
    *others, last = lookup.format_entries()
    cells = [*(f"{cell}," for cell in others), last + "}"]
    margin = 2 * _INDENT
    cell_width = max(map(len, cells)) + 1
    n_columns = max((_LINE_WIDTH - len(margin)) // cell_width, 1)
    lines = [f"{_INDENT}{sign} by {format_name(lookup.feature)} {{"]
    for first in range(0, len(cells), n_columns):
        row = "".join(cell.ljust(cell_width) for cell in cells[first : first + n_columns])
        lines.append(margin + row.rstrip())
    return lines


def build_rule_frame(rules: Sequence[Rule]) -> pd.DataFrame:
    """Return a table with one row for each rule, numbered from 1."""
    columns: dict[str, Any] = {
        "conditions": [" and ".join(map(str, rule.conditions)) or "otherwise" for rule in rules],
        "output": [_format_output_cell(rule.output) for rule in rules],
        "n_conditions": [rule.n_conditions for rule in rules],
        "support": pd.array([rule.support for rule in rules], dtype="Int64"),
        "fidelity": pd.array([rule.fidelity for rule in rules], dtype="float64"),
    }
    if any(rule.risk for rule in rules):
        columns |= build_risk_columns([rule.risk for rule in rules])
    if any(rule.figures for rule in rules):
        columns |= _build_error_columns([rule.figures for rule in rules])
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(rules) + 1, name="rule"))


def _build_error_columns(statistics: Sequence[Figures | None]) -> dict[str, Any]:
    fields = {"mean_error": "mean_error", "relative_error": "relative_error", "model_low": "low", "model_high": "high"}
    return {
        column: np.array([getattr(rule_statistics, field, None) for rule_statistics in statistics], dtype=float)
        for column, field in fields.items()
    }


def _format_output_cell(output: Output) -> Any:
    return output.plain if output.is_fixed and not output.defers else str(output)


def build_risk_columns(risks: Sequence[Risk | None]) -> dict[str, Any]:
    """Return the risk columns of a rule table, without those for which no rule has a value."""
    intervals = [(risk and risk.interval) or (None, None) for risk in risks]
    columns: dict[str, list[Any]] = {
        "model_probability": [risk and risk.probability for risk in risks],
        "observed_rate": [risk and risk.observed for risk in risks],
        "observed_low": [low for low, _ in intervals],
        "observed_high": [high for _, high in intervals],
    }
    non_empty_columns = {
        name: np.array(values, dtype=float) for name, values in columns.items() if set(values) != {None}
    }
    return {"risk_of": np.array([risk and risk.label for risk in risks], dtype=object), **non_empty_columns}


def drop_unreachable_bounds(rules: Sequence[Rule], schema: Schema) -> list[Rule]:
    """Return the rules as they are displayed: without the equation bounds that no row can reach."""
    if not any(_is_bounded(rule.output) for rule in rules):
        return list(rules)
    regions = _FiringRegions(rules, schema)
    return [replace(rule, output=regions.compute_displayed_output(index)) for index, rule in enumerate(rules)]


def compute_displayed_output(rules: Sequence[Rule], schema: Schema, index: int) -> Output:
    """Return the output of rule `index` as `drop_unreachable_bounds` gives it."""
    output = rules[index].output
    return _FiringRegions(rules[: index + 1], schema).compute_displayed_output(index) if _is_bounded(output) else output


def _is_bounded(output: Output) -> bool:
    return isinstance(output, Formula) and output.is_bounded


class _FiringRegions:
    """The region in which each rule of a list fires, within the training ranges."""

    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        self.rules = rules
        self.schema = schema
        bodies = [tuple(select_atomic_conditions(rule.conditions)) for rule in rules]
        self.space = BoxSpace(schema, (condition for body in bodies for condition in body), seen_only=True)
        in_range = self._build_training_range_box()
        # Without its M-of-N conditions a box is too large, so it must not be subtracted from later rules.
        self.boxes = [self.space.build_box(body) & in_range for body in bodies]
        self.is_exact = [len(body) == len(rule.conditions) for body, rule in zip(bodies, rules, strict=True)]

    def _build_training_range_box(self) -> Box:
        box = self.space.full_box
        for field in self.space.fields.values():
            feature = field.feature
            if feature.is_number and feature.low is not None and feature.high is not None:
                atoms = 2 * field.get_atom(feature.high) - field.get_atom(feature.low)
                box &= ~field.values_mask | atoms
        return box

    def compute_displayed_output(self, index: int) -> Output:
        output = self.rules[index].output
        if not isinstance(output, Linear | Product) or not output.is_bounded:
            return output
        equation = output.logarithm if isinstance(output, Product) else output
        if not all(self._has_range(name) for name in (*output.inputs, *self.rules[index].features)):
            return output
        low = output.low if self._can_exceed_bound(equation, _DOWN, index) else -math.inf
        high = output.high if self._can_exceed_bound(equation, _UP, index) else math.inf
        return replace(output, low=low, high=high)

    def _has_range(self, name: str) -> bool:
        feature = self.schema[name]
        return None not in (feature.low, feature.high) if feature.is_number else bool(feature.categories)

    def _can_exceed_bound(self, equation: Linear, direction: int, index: int) -> bool:
        """Return whether `equation` may pass its bound in `direction` on a row on which rule `index` fires."""
        limit = equation.high if direction == _UP else -equation.low
        if limit == math.inf or self.space.is_empty(self.boxes[index]):
            return False
        earlier_boxes = [box for box, is_exact in zip(self.boxes[:index], self.is_exact, strict=False) if is_exact]
        pending = [self.boxes[index]]
        for _ in range(_MAX_SEARCH_BOXES):
            if not pending:
                return False
            region = pending.pop()
            if self._compute_extremum(equation, direction, region) <= limit:
                continue
            overlapping = self.space.select_intersecting(region, earlier_boxes)
            if not overlapping:
                return True
            pending += self.space.subtract(region, overlapping[0])
        return True

    def _compute_extremum(self, equation: Linear, direction: int, box: Box) -> float:
        """Return the maximum over `box` of `direction` times the unbounded equation."""
        total = direction * equation.intercept
        for term in equation.terms:
            total += max(direction * term.coefficient * value for value in self._list_extreme_values(term, box))
        for lookup in equation.lookups:
            total += max(direction * amount for amount in self._list_lookup_values(lookup, box))
        return total

    def _list_extreme_values(self, term: Term, box: Box) -> list[float]:
        """Return the minimum and maximum of the term's feature in `box`, and its fill value if that applies."""
        feature = self.schema[term.feature]
        assert feature.low is not None and feature.high is not None
        fill_values = [term.fill] if self._can_be_missing(feature, box) else []
        field = self.space.fields.get(feature.name)
        if field is None:
            return [feature.low, feature.high, *fill_values]
        if not box & field.values_mask:
            return fill_values
        atoms = (box & field.values_mask) >> (field.shift + 1)
        low = field.edges[(atoms & -atoms).bit_length() - 1]
        high = field.edges[atoms.bit_length()]
        if feature.kind == "integer" and math.isfinite(low):
            low = math.floor(low) + 1
        return [max(low, feature.low), min(high, feature.high), *fill_values]

    def _list_lookup_values(self, lookup: Lookup, box: Box) -> list[float]:
        feature = self.schema[lookup.feature]
        field = self.space.fields.get(feature.name)
        code_table = lookup.build_code_table(feature)
        codes = [code for value, code in feature.codes.items() if field is None or box & field.get_atom(value)]
        values = code_table[codes].tolist()
        return [*values, lookup.if_missing] if self._can_be_missing(feature, box) else values

    def _can_be_missing(self, feature: Feature, box: Box) -> bool:
        field = self.space.fields.get(feature.name)
        return feature.missing if field is None else bool(box & field.missing_bit)
