"""Export a theory as a portable Prolog program.

The program has a header, one clause per rule, a wrapper that commits to the first match, and the helpers that they
call. The theory's response, risks and certificate appear both in comments and as facts. For reasoning, the rules follow
again as data (facts.py), and then the library that interprets them (library.py). The rules-only form has the same
clauses and helpers, with few comments and a compact layout.
"""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple, override

from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.facts import build_metadata_relations, format_theory_facts
from psyke_ext.formats.prolog.library import (
    PUBLIC_PREDICATES,
    detect_traits,
    render_library_file,
    select_prediction_files,
    select_reasoning_files,
)
from psyke_ext.formats.prolog.names import get_module_name, resolve_predicate_name
from psyke_ext.formats.prolog.syntax import (
    INDENT,
    MISSING,
    TIME_TERM_FORMS,
    TIME_TERM_KINDS,
    format_compound,
    format_feature_number,
)
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.rendering import describe_statistics_rows, describe_target, format_count, format_rule_statistics
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import deduplicate_names

MAX_ARITY = 1024  # SWI-Prolog's limit for a predicate
_GOAL_CONTINUATION = "\n        "  # line break within a goal
_SECTION_SEPARATOR = "%" * syntax.MAX_LINE_WIDTH
_MAX_INLINE_COMPARISONS = 2  # a longer list of categories uses a membership test
_MAX_COMPACT_LINES = 25
_MAX_COMPACT_RULES = 2  # up to this many rules, the rules-only form fits in _MAX_COMPACT_LINES
_MAX_NAMED_UNUSED_COLUMNS = 10  # with more unused columns, the rules-only form writes each as _


def format_check_goal(name: str, feature: Feature, variable: str) -> str:
    """Return the goal that throws unless `variable` holds a valid value of `feature`. checks.pl defines the types."""
    if feature.kind in TIME_TERM_KINDS:
        value_type = f"valid({feature.kind})"
    elif feature.is_number:
        value_type = "number"
    elif feature.kind == "boolean":
        value_type = "boolean"
    else:
        value_type = f"one_of({syntax.format_list(map(syntax.format_category, feature.categories))})"
    return f"{name}__check({syntax.format_atom(feature.name)}, {value_type}, {variable})"


class PrologConditionWriter(PremiseVisitor[str]):
    """Visitor that formats a premise as a goal. The guard clause has validated the inputs, so they are ground."""

    def __init__(self, name: str, schema: Schema, variables: Mapping[str, str]) -> None:
        self.name = name
        self.schema = schema
        self.variables = variables

    @override
    def visit_interval(self, interval: Interval) -> str:
        if not interval.admits_values:
            return self._format_empty_condition(interval)
        feature = self.schema[interval.feature]
        variable = self.variables[interval.feature]
        comparisons = []
        if interval.low > -math.inf:
            comparisons.append(f"{variable} > {format_feature_number(feature, interval.low)}")
        if interval.high < math.inf:
            comparisons.append(f"{variable} =< {format_feature_number(feature, interval.high)}")
        if feature.kind in TIME_TERM_KINDS:
            goals = [f"{self.name}__as({feature.kind}, {comparison})" for comparison in comparisons]
        else:
            goals = [f"number({variable})", *comparisons]
        test = ", ".join(goals) or f"{variable} \\== {MISSING}"
        return f"( {test} ; {variable} == {MISSING} )" if interval.missing else test

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        if not one_of.admits_values:
            return self._format_empty_condition(one_of)
        variable = self.variables[one_of.feature]
        terms = [syntax.format_category(value) for value in one_of.values]
        if one_of.missing != one_of.negated:  # a missing value is treated like the listed categories
            terms.append(MISSING)
        if not terms:
            return f"{variable} == {variable}"
        if one_of.negated and len(terms) <= _MAX_INLINE_COMPARISONS:
            return ", ".join(f"{variable} \\== {syntax.parenthesize_operand(term)}" for term in terms)
        if len(terms) <= _MAX_INLINE_COMPARISONS:
            disjunction = " ; ".join(f"{variable} == {syntax.parenthesize_operand(term)}" for term in terms)
            return f"( {disjunction} )" if len(terms) > 1 else disjunction
        if self.schema[one_of.feature].kind == "boolean":  # true, false and missing are all its values
            return f"{variable} \\== {variable}" if one_of.negated else f"{variable} == {variable}"
        test = f"{self.name}__member({variable}, {syntax.format_list(terms)})"
        return f"\\+ {test}" if one_of.negated else test

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        goals = f",{_GOAL_CONTINUATION}".join(_parenthesize_goal(self(member)) for member in at_least.members)
        return f"{self.name}__at_least({at_least.count}, [{_GOAL_CONTINUATION}{goals}])"

    def _format_empty_condition(self, condition: Condition) -> str:
        variable = self.variables[condition.feature]
        return f"{variable} == {MISSING}" if condition.missing else f"{variable} \\== {variable}"


def _parenthesize_goal(goal: str) -> str:
    """Make a goal valid as a list item. A disjunction already has its parentheses."""
    return goal if goal.startswith("(") or ", " not in goal else f"({goal})"


class ClauseOutput(NamedTuple):
    """The last argument of a clause's head, and the goals that bind it."""

    argument: str
    goals: Sequence[str] = ()


class PrologOutputWriter(OutputVisitor[ClauseOutput]):
    """Visitor that formats a rule's output for its clause. A computed output is bound to `output_variable`."""

    def __init__(self, name: str, variables: Mapping[str, str], output_variable: str) -> None:
        self.name = name
        self.variables = variables
        self.output_variable = output_variable

    @override
    def visit_label(self, label: Label) -> ClauseOutput:
        return ClauseOutput(syntax.format_constant(label.value))

    @override
    def visit_constant(self, constant: Constant) -> ClauseOutput:
        return ClauseOutput(syntax.format_numeric_literal(constant.value))

    @override
    def visit_linear(self, linear: Linear) -> ClauseOutput:
        numbers, amounts, (total,) = self._allocate_variables(linear, "Amount", ["Sum"])
        summands = [syntax.format_numeric_literal(linear.intercept)]
        for term, number in zip(linear.terms, numbers, strict=True):
            sign = "-" if term.coefficient < 0 else "+"
            summands.append(f"{sign} {syntax.format_numeric_literal(abs(term.coefficient))} * {number}")
        summands += [f"+ {amount}" for amount in amounts]
        goals = [
            *self._format_input_goals(linear, numbers, amounts),
            *self._format_result_goals(linear, summands, total),
        ]
        return ClauseOutput(self.output_variable, goals)

    @override
    def visit_product(self, product: Product) -> ClauseOutput:
        numbers, factors, (growth, total) = self._allocate_variables(product, "Factor", ["Growth", "Product"])
        goals = self._format_input_goals(product, numbers, factors)
        if product.factors:
            powers = syntax.format_list(map(_format_power, product.factors, numbers, strict=True))
            goals.append(f"{self.name}__powers({powers}, {growth})")
            factors = [growth, *factors]
        tokens = [syntax.format_numeric_literal(product.base), *(f"* {factor}" for factor in factors)]
        return ClauseOutput(self.output_variable, [*goals, *self._format_result_goals(product, tokens, total)])

    @override
    def visit_defer(self, defer: Defer) -> ClauseOutput:
        return ClauseOutput(syntax.DEFERRAL)

    def _allocate_variables(
        self, formula: Formula, table_suffix: str, others: list[str]
    ) -> tuple[list[str], list[str], list[str]]:
        """Return unused variables for the numeric inputs, for the lookup results, and for `others`."""
        numbers = [f"{self.variables[term.feature]}Used" for term in formula.input_terms]
        entries = [f"{self.variables[lookup.feature]}{table_suffix}" for lookup in formula.lookups]
        names = deduplicate_names([*numbers, *entries, *others], [*self.variables.values(), self.output_variable])
        n_inputs = len(numbers) + len(entries)
        return names[: len(numbers)], names[len(numbers) : n_inputs], names[n_inputs:]

    def _format_input_goals(self, formula: Formula, numbers: list[str], entries: list[str]) -> list[str]:
        """Return the goals that bind the variables of the numeric inputs and of the lookup results."""
        goals = []
        for term, number in zip(formula.input_terms, numbers, strict=True):
            goals.append(
                f"{self.name}__or({self.variables[term.feature]}, {syntax.format_numeric_literal(term.fill)}, {number})"
            )
        for lookup, entry in zip(formula.lookups, entries, strict=True):
            arguments = [
                self.variables[lookup.feature],
                syntax.format_lookup_table(lookup),
                syntax.format_numeric_literal(lookup.other),
                entry,
            ]
            goals.append(f"{self.name}__by({', '.join(arguments)})")
        return goals

    def _format_result_goals(self, formula: Formula, tokens: list[str], total: str) -> list[str]:
        expression = syntax.wrap_term("", tokens, syntax.INDENT)
        if formula.is_bounded:
            return [f"{total} is {expression}", self._format_clipping_goal(formula, total)]
        return [f"{self.output_variable} is {expression}"]

    def _format_clipping_goal(self, formula: Formula, total: str) -> str:
        """Clip `total` with comparisons, since tuProlog has no min/2 or max/2."""
        branches = []
        for operator, limit in (("<", formula.low), (">", formula.high)):
            if math.isfinite(limit):
                bound = syntax.format_numeric_literal(limit)
                branches.append(f"{total} {operator} {bound} -> {self.output_variable} = {bound}")
        branches.append(f"{self.output_variable} = {total}")
        return f"( {' ; '.join(branches)} )"


def _format_power(factor: Factor, number: str) -> str:
    """Format a power such as `1.2 ** ((AgeUsed - 40) / 10)`, which powers.pl decomposes."""
    exponent = number
    if factor.origin:
        exponent = (
            f"({exponent} {'-' if factor.origin > 0 else '+'} {syntax.format_numeric_literal(abs(factor.origin))})"
        )
    if factor.step != 1:
        exponent = f"({exponent} / {syntax.format_numeric_literal(factor.step)})"
    return f"{syntax.format_numeric_literal(factor.factor)} ** {exponent}"


type Paragraph = str  # clauses and comments; a line that starts with a space continues the previous line


class _ClauseLayout(NamedTuple):
    rules_width: float
    helpers_width: float
    separator: str


# In order of increasing density. The helpers are compacted first, since users read only the rules.
_CLAUSE_LAYOUTS = (
    _ClauseLayout(120, 120, "\n\n"),
    _ClauseLayout(120, math.inf, "\n\n"),
    _ClauseLayout(120, math.inf, "\n"),
    _ClauseLayout(160, math.inf, "\n"),
    _ClauseLayout(math.inf, math.inf, "\n"),
)


def format_compact_clauses(rules: Sequence[Paragraph], helpers: Paragraph, max_lines: float = math.inf) -> str:
    """Join the paragraphs in the least dense layout that fits in `max_lines`."""
    for layout in _CLAUSE_LAYOUTS:
        paragraphs = [_fill_paragraph(paragraph, layout.rules_width) for paragraph in rules]
        text = layout.separator.join([*paragraphs, _fill_paragraph(helpers, layout.helpers_width)])
        if text.count("\n") < max_lines:
            break
    return text


def _fill_paragraph(paragraph: Paragraph, width: float) -> str:
    entries = re.split(r"\n(?! )", paragraph)
    return "\n".join(line for entry in entries if entry for line in _wrap_entry(entry.split("\n"), width))


def _wrap_entry(lines: list[str], width: float) -> list[str]:
    """Wrap a comment, or a clause with its trailing comment. A multiline clause has its head on a separate line."""
    first, *others = lines
    if first.startswith("%"):
        return _pack_lines([first, *(line.lstrip() for line in others)], width)
    code = [line for line in lines if not line.lstrip().startswith("%")]
    if len(_pack_lines(code, width)) > 1 and first.endswith(":-"):
        return [first, *_pack_lines(others, width)]
    return _pack_lines(lines, width)


def _pack_lines(lines: list[str], width: float) -> list[str]:
    """Join each line to the previous one where the result fits in `width`."""
    packed = lines[:1]
    for line in lines[1:]:
        joined = _join_lines(packed[-1], line.lstrip())
        if len(joined) <= width:
            packed[-1] = joined
        else:
            packed.append(line)
    return packed


def _join_lines(line: str, rest: str) -> str:
    if rest.startswith("%"):
        return line + rest.removeprefix("%") if line.startswith("%") else f"{line}  {rest}"
    return line + rest if line.endswith("[") else f"{line} {rest}"


def to_prolog(
    theory: Theory, name: str | None = None, reasoning: bool = True, *, library: bool = True, module: bool = False
) -> str:
    """Implement `Theory.to_prolog`, which documents the parameters."""
    writer = _PrologWriter(theory, resolve_predicate_name(name, theory.schema.target))
    text = _format_full_program(writer, reasoning, module) if library else _format_rules_only_program(writer, module)
    return syntax.format_source_file(text)


def format_unchecked_rules(theory: Theory, name: str) -> str:
    """Format the rules as `NAME__rule`, for rows that Python has validated. The guard would dominate the run time."""
    writer = _PrologWriter(theory, name)
    return "\n".join(writer.format_rule_clause(number, rule, "_rule") for number, rule in enumerate(theory.rules, 1))


class _PrologWriter:
    """Formatter of the clauses and comments that refer to features by Prolog variables."""

    def __init__(self, theory: Theory, name: str) -> None:
        self.theory = theory
        self.schema = theory.schema
        self.name = name
        self.used_features = theory.features
        self.arity = len(self.schema.names) + 1
        *inputs, self.output_variable, self.prediction_variable = syntax.allocate_variables(
            [*self.schema.names, self.schema.target, "Answer"]
        )
        self.variables = dict(zip(self.schema.names, inputs, strict=True))
        self.input_variables = [self.variables[name] for name in self.used_features]
        self.condition_writer = PrologConditionWriter(name, self.schema, self.variables)
        self.output_writer = PrologOutputWriter(name, self.variables, self.output_variable)

    def format_module_directive(self, indicators: list[str]) -> str:
        """Format the module directive. `indicators` are further exports, without the prefix `NAME_`."""
        exports = [f"{self.name}/{self.arity}"] if self.arity <= MAX_ARITY else []
        exports += [f"{self.name}_{indicator}" for indicator in (f"rule/{len(self.used_features) + 2}", *indicators)]
        return f":- module({get_module_name(self.name)}, {syntax.format_list(exports)})."

    def format_title(self) -> str:
        origin = f", extracted by {self.theory.method}" if self.theory.method else ""
        subject = describe_target(self.schema) if self.schema.response else self.schema.target
        return (
            f"{format_count(len(self.theory.rules), 'rule')} for {subject}{origin}. The first match gives the answer."
        )

    def format_caveats(self) -> list[str]:
        """Return the header lines about deferrals and the certificate."""
        lines = []
        if self.theory.defers:
            lines.append(f"The answer {syntax.DEFERRAL} means that the rules defer: put that row to the model.")
        if self.theory.certificate:
            for sentence in str(self.theory.certificate).splitlines():
                lines += textwrap.wrap(sentence, syntax.MAX_LINE_WIDTH)
        return lines

    def format_header(self, reasoning: bool) -> str:
        """Format the comment that documents the entry point and each variable."""
        lines = [
            self.format_title(),
            f"Call {self.name}/{self.arity}, below the rules, with the atom {MISSING} for an absent value.",
        ]
        if reasoning:
            lines.append(
                f"For explanations, see {self.name}_why/5, _why_not/4, _change/5 and _possible/4 further down."
            )
        lines += [*self.format_caveats(), ""]
        descriptions = {
            self.variables[name]: f"{name} ({_describe_feature_kind(self.schema[name])})" for name in self.used_features
        }
        output = self.schema.output_text if self.schema.response else self.schema.target
        descriptions[self.output_variable] = f"{output} (the answer)"
        width = max(map(len, descriptions))
        lines += [f"  {variable:<{width}}  {description}" for variable, description in descriptions.items()]
        return "\n".join(syntax.format_comment(line).rstrip() for line in lines)

    def format_short_header(self) -> str:
        """Format the header as one paragraph that documents only the temporal variables."""
        lines = [self.format_title(), f"An absent value is the atom {MISSING}."]
        times = [self.schema[name] for name in self.used_features if self.schema[name].is_time]
        lines += [f"{self.variables[feature.name]} is {_describe_feature_kind(feature)}." for feature in times]
        return f"\n{INDENT}".join(map(syntax.format_comment, [*lines, *self.format_caveats()]))

    def format_guard_clause(self) -> str:
        """Format the first clause, which validates the arguments and then fails; "" if there is nothing to validate."""
        goals = [format_check_goal(self.name, self.schema[name], self.variables[name]) for name in self.used_features]
        goals += self._format_label_goals()
        if not goals:
            return ""
        output = "_" if self.schema.classes is None else self.output_variable
        return syntax.format_clause(
            format_compound(f"{self.name}_rule", ["_", *self.input_variables, output]), [*goals, "fail"]
        )

    def format_rule_clause(self, number: int, rule: Rule, suffix: str = "rule") -> str:
        rule_inputs = {*rule.features, *rule.output.inputs}
        output = self.output_writer(rule.output)
        goals = [*map(self.condition_writer, rule.conditions), *output.goals]
        arguments = [self.variables[name] if name in rule_inputs else "_" for name in self.used_features]
        head = format_compound(f"{self.name}_{suffix}", [str(number), *arguments, output.argument])
        return syntax.format_clause(head, goals)

    def format_wrapper(self, name_unused_columns: bool = True) -> str:
        """Format the public predicate. The output is unified after the cut, so it cannot select a later rule."""
        if self.arity > MAX_ARITY:
            return f"% No Prolog takes {self.arity} arguments, so {self.name}/{self.arity} is left out."
        unused = {name: f"_{variable}" if name_unused_columns else "_" for name, variable in self.variables.items()}
        arguments = [self.variables[name] if name in self.used_features else unused[name] for name in self.schema.names]
        binding = f"{self.output_variable} = {self.prediction_variable}"
        if self.schema.classes is None:  # 6 is 6.0
            output, prediction = self.output_variable, self.prediction_variable
            binding = f"( number({output}), number({prediction}) -> {output} =:= {prediction} ; {binding} )"
        first_match = format_compound(
            f"{self.name}_rule", ["_", *self.input_variables, self.prediction_variable], INDENT
        )
        head = format_compound(self.name, [*arguments, self.output_variable])
        return syntax.format_clause(head, [*self._format_label_goals(), first_match, "!", binding])

    def format_label_check(self) -> list[str]:
        """Return the helper clause that rejects a misspelled class label; none for regression."""
        if self.schema.classes is None:
            return []
        classes = syntax.format_list(map(syntax.format_constant, self.schema.classes))
        check = f"{self.name}__check({syntax.format_atom(self.schema.target)}, one_of({classes}), Label)"
        return [syntax.format_clause(f"{self.name}__label(Label)", [f"( atomic(Label) -> {check} ; true )"])]

    def _format_label_goals(self) -> list[str]:
        return [] if self.schema.classes is None else [f"{self.name}__label({self.output_variable})"]


def _format_full_program(writer: _PrologWriter, reasoning: bool, module: bool) -> str:
    theory = writer.theory
    name = writer.name
    traits = detect_traits(theory, reasoning)
    metadata_relations = build_metadata_relations(theory)

    parts = [writer.format_header(reasoning)]
    if module:
        public = PUBLIC_PREDICATES if reasoning else ()
        parts.append(
            writer.format_module_directive([*public, *(relation.indicator for relation in metadata_relations)])
        )
    if guard := writer.format_guard_clause():
        parts.append(f"% Guard clause: throws on invalid input, and otherwise fails.\n{guard}")
    for number, rule in enumerate(theory.rules, 1):
        title = f"Rule {number}" if rule.conditions else f"Rule {number}, the default"
        statistics = format_rule_statistics(rule, describe_statistics_rows(theory.certificate))
        notes = [f"{title}: {statistics}" if statistics else title, *_build_rule_notes(theory, rule)]
        parts.append("\n".join([*map(syntax.format_comment, notes), writer.format_rule_clause(number, rule)]))
    parts.append(f"% Takes every column, in order, and succeeds once.\n{writer.format_wrapper()}")
    parts += [relation.format_facts(name) for relation in metadata_relations]
    parts += [f"% A bound output must not be a misspelled class.\n{clause}" for clause in writer.format_label_check()]
    parts += [render_library_file(file_name, name, traits) for file_name in select_prediction_files(traits, reasoning)]
    if reasoning:
        parts.append(f"{_SECTION_SEPARATOR}\n% The same rules as data.")
        parts += format_theory_facts(theory, name, traits)
        parts.append(
            f"{_SECTION_SEPARATOR}\n% The reasoning library. A predicate that starts with {name}__ is a helper."
        )
        parts += [render_library_file(file_name, name, traits) for file_name in select_reasoning_files(traits)]
    return "\n\n".join(parts)


def _format_rules_only_program(writer: _PrologWriter, module: bool) -> str:
    theory = writer.theory
    traits = detect_traits(theory, reasoning=False)
    n_unused = len(theory.schema.names) - len(writer.used_features)

    opening = [writer.format_short_header()]
    if module:
        opening.append(writer.format_module_directive([]))
    opening.append(writer.format_wrapper(name_unused_columns=n_unused <= _MAX_NAMED_UNUSED_COLUMNS))

    guard = writer.format_guard_clause()
    rules = [_append_comment(guard, ["Input check."])] if guard else []
    for number, rule in enumerate(theory.rules, 1):
        statistics = format_rule_statistics(rule, describe_statistics_rows(theory.certificate))
        rules.append(
            _append_comment(writer.format_rule_clause(number, rule), [statistics, *_build_rule_notes(theory, rule)])
        )

    helpers = ["% Helpers.", *writer.format_label_check()]
    if any(theory.schema[name].kind == "categorical" for name in writer.used_features):
        helpers[0] += " To give an unseen category that resembles a known one, write text(Category)."
    for file_name in select_prediction_files(traits, reasoning=False):
        lines = render_library_file(file_name, writer.name, traits).split("\n")
        helpers += [line for line in lines if not line.startswith("%")]

    paragraphs = ["\n".join(opening), "\n".join(rules)]
    if len(theory.rules) > _MAX_COMPACT_RULES:
        return format_compact_clauses(paragraphs, "\n".join(helpers))
    n_directives = 0 if all(map(str.isascii, [*paragraphs, *helpers])) else 1  # for the encoding
    return format_compact_clauses(paragraphs, "\n".join(helpers), _MAX_COMPACT_LINES - n_directives)


def _append_comment(clause: str, notes: list[str]) -> str:
    """Append `notes` to a clause as a comment, which the compact layout may move to its last line."""
    comment = "; ".join(note for note in notes if note)
    return f"{clause}\n{INDENT}{syntax.format_comment(comment)}" if comment else clause


def _build_rule_notes(theory: Theory, rule: Rule) -> list[str]:
    """Return the rule's risk, and its text if the clause shows durations or periods as numbers."""
    notes = [f"on training rows, {rule.risk}"] if rule.risk else []
    features = [theory.schema[name] for name in rule.features]
    if any(feature.is_time and feature.kind not in TIME_TERM_FORMS for feature in features):
        notes.append(str(rule))
    return notes


def _describe_feature_kind(feature: Feature) -> str:
    if not feature.time_scale:
        return feature.kind
    description = feature.time_scale.meaning
    return f"{TIME_TERM_FORMS[feature.kind]} or {description}" if feature.kind in TIME_TERM_FORMS else description
