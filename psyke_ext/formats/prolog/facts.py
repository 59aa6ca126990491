"""Prolog facts: a theory as the data of the reasoning library, and the rows of a table."""

import math
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple, override

import pandas as pd

from psyke_ext.errors import PsykeWarning
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.names import resolve_predicate_name
from psyke_ext.formats.prolog.syntax import (
    format_atom,
    format_compound,
    format_feature_number,
    format_list,
    format_numeric_literal,
)
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.change_costs import ChangeScale, build_change_scales, list_decision_variables
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import (
    MISSING_CODE,
    Column,
    Table,
    get_column,
    locate_columns,
    read_numeric_column,
    to_float64,
    to_table,
)
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.one_hot import build_one_hot_domains, violates_one_hot_groups
from psyke_ext.rules.output_base import Output, OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.rendering import describe_statistics_rows, format_count
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, normalize_category
from psyke_ext.type_aliases import TableLike

_STATISTIC_DECIMALS = 6
_MAX_PORTABLE_ARITY = 255  # GNU Prolog's limit
_LOWERCASE_BIT = 32


class _ConditionTermWriter(PremiseVisitor[str]):
    """Visitor that formats an item of `Rule.tests` as a term. Such an interval has at most one finite bound."""

    @override
    def visit_interval(self, interval: Interval) -> str:
        name = syntax.parenthesize_operand(format_atom(interval.feature))
        if interval.low == -math.inf:
            return _add_missing_wrapper(interval, f"{name} =< {format_numeric_literal(interval.high)}")
        return _add_missing_wrapper(interval, f"{name} > {format_numeric_literal(interval.low)}")

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        functor = "none_of" if one_of.negated else "one_of"
        values = ", ".join(map(syntax.format_category, one_of.values))
        return _add_missing_wrapper(one_of, f"{functor}({format_atom(one_of.feature)}, [{values}])")

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        return f"at_least({at_least.count}, {format_list(map(self, at_least.members))})"


def _add_missing_wrapper(condition: Condition, value_test: str) -> str:
    """Add the handling of missing values. `value_test` is omitted if all non-missing values pass, or none does."""
    name = format_atom(condition.feature)
    if not condition.admits_values:
        return f"is_missing({name})" if condition.missing else f"one_of({name}, [])"
    term = f"not_missing({name})" if condition.admits_all_values else value_test
    return f"or_missing({term})" if condition.missing else term


class _OutputTermWriter(OutputVisitor[str]):
    """Visitor that formats an output as a term."""

    @override
    def visit_label(self, label: Label) -> str:
        return syntax.format_constant(label.value)

    @override
    def visit_constant(self, constant: Constant) -> str:
        return format_numeric_literal(constant.value)

    @override
    def visit_linear(self, linear: Linear) -> str:
        terms = [
            f"{format_numeric_literal(term.coefficient)} * {_format_feature_term('or_else', term.feature, term.fill)}"
            for term in linear.terms
        ]
        return _format_formula_term("equation", linear.intercept, terms, linear)

    @override
    def visit_product(self, product: Product) -> str:
        factors = [
            _format_feature_term("factor", factor.feature, factor.factor, factor.origin, factor.step)
            for factor in product.factors
        ]
        return _format_formula_term("product", product.base, factors, product)

    @override
    def visit_defer(self, defer: Defer) -> str:
        return syntax.DEFERRAL


def _format_feature_term(functor: str, name: str, *numbers: float) -> str:
    return f"{functor}({', '.join(_build_numeric_row(name, *numbers))})"


def _format_formula_term(functor: str, constant: float, numeric_terms: list[str], formula: Formula) -> str:
    """Format a formula from its constant, its numeric terms, its lookup tables and its bounds."""
    tables = [
        f"by({format_atom(lookup.feature)}, {syntax.format_lookup_table(lookup)}, "
        f"{format_numeric_literal(lookup.other)})"
        for lookup in formula.lookups
    ]
    term = f"{functor}({format_numeric_literal(constant)}, {format_list([*numeric_terms, *tables])})"
    if not formula.is_bounded:
        return term
    return f"within({syntax.format_bound(formula.low)}, {syntax.format_bound(formula.high)}, {term})"


format_condition_term = _ConditionTermWriter()
format_output_term = _OutputTermWriter()


class PrologRelation(NamedTuple):
    """The facts of one predicate. `signature` names it and its parameters; each row holds a fact's arguments."""

    signature: str
    description: str
    rows: list[list[str]]

    @property
    def indicator(self) -> str:
        """The predicate indicator, such as `risk/6`."""
        functor, _, parameters = self.signature.partition("(")
        return f"{functor}/{len(parameters.split(','))}"

    def format_facts(self, name: str) -> str:
        functor, _, parameters = f"{name}_{self.signature}".partition("(")
        clauses = [f"{format_compound(functor, row)}." for row in self.rows]
        if not clauses:  # calling a predicate with no clause is an error
            anonymous_variables = ["_" for _ in parameters.split(",")]
            clauses = [f"{format_compound(functor, anonymous_variables)} :- fail."]
        return "\n".join([f"% {name}_{self.signature}: {self.description}", *clauses])


def format_theory_facts(theory: Theory, name: str, traits: Collection[str]) -> list[str]:
    """Return a commented block of clauses per relation. `traits` comes from `library.detect_traits`."""
    scales = build_change_scales(theory.rules, theory.schema)
    relations = [*_build_theory_relations(theory), *_build_cost_relations(scales)]
    if "equations" in traits:
        relations += _build_equation_relations(theory, scales)
    if "one_hot" in traits:
        relations += _build_one_hot_relations(theory)
    return [relation.format_facts(name) for relation in relations]


def build_metadata_relations(theory: Theory) -> list[PrologRelation]:
    """Return the relations for the theory's response, risks and certificate, where it has them."""
    relations = []
    if theory.schema.response:
        relations.append(_build_response_relation(theory.schema.response))
    if any(rule.risk for rule in theory.rules):
        relations.append(_build_risk_relation(theory.rules))
    if theory.certificate:
        relations.append(_build_certificate_relation(theory.certificate))
    return relations


def _build_response_relation(response: Response) -> PrologRelation:
    rows = [[key, syntax.format_constant(value)] for key, value in asdict(response).items() if value is not None]
    return PrologRelation("response(Key, Value)", "the model output that the rules explain.", rows)


def _build_risk_relation(rules: Sequence[Rule]) -> PrologRelation:
    rows = []
    for rule_number, rule in enumerate(rules, 1):
        if rule.risk:
            low, high = rule.risk.interval or (None, None)
            statistics = (rule.risk.probability, rule.risk.observed, low, high)
            rows.append(
                [str(rule_number), syntax.format_constant(rule.risk.label), *map(_format_statistic, statistics)]
            )
    description = "on training rows; Low to High is a 95% interval."
    return PrologRelation("risk(Rule, Class, Probability, Observed, Low, High)", description, rows)


def _build_certificate_relation(certificate: Certificate) -> PrologRelation:
    keys = ("fidelity", "confidence", "tolerance", "coverage", "n_rows", "n_answered", "n_wrong", "n_more_rows")
    statistics = {key: getattr(certificate, key) for key in keys}
    rows = [[key, format_numeric_literal(statistic)] for key, statistic in statistics.items() if statistic is not None]
    if certificate.local:
        rows.append(["confirmed_on", certificate.local.confirmed_on or "none"])
    return PrologRelation("certificate(Key, Value)", "the guarantee, and the calibration rows behind it.", rows)


def _build_theory_relations(theory: Theory) -> list[PrologRelation]:
    schema = theory.schema
    rules = [_build_rule_row(rule_number, rule) for rule_number, rule in enumerate(theory.rules, 1)]
    rules_description = f"the rules, with statistics from {describe_statistics_rows(theory.certificate)} rows."
    kinds = [[format_atom(feature.name), feature.kind] for feature in schema.features]
    outcomes = (
        "numbers" if schema.classes is None else f"classes({format_list(map(syntax.format_constant, schema.classes))})"
    )
    used_domains = [_build_domain_row(schema[name]) for name in theory.features]
    unused = [feature for feature in schema.features if feature.name not in theory.features and feature.kind != "text"]
    return [
        PrologRelation("rule_info(Rule, Tests, Output, Support, Fidelity)", rules_description, rules),
        PrologRelation("feature(Name, Kind)", "every column.", kinds),
        PrologRelation("inputs(Names)", "the features that rules use.", [[_format_atom_list(theory.features)]]),
        PrologRelation("outcomes(Kind)", "numbers, or classes(Labels).", [[outcomes]]),
        PrologRelation("seen(Name, Values, Missing)", "the domain in the training data.", used_domains),
        PrologRelation(
            "_unused(Name, Values, Missing)", "the same for other columns.", list(map(_build_domain_row, unused))
        ),
    ]


def _build_rule_row(rule_number: int, rule: Rule) -> list[str]:
    tests = format_list(map(format_condition_term, rule.tests))
    return [
        str(rule_number),
        tests,
        format_output_term(rule.output),
        _format_statistic(rule.support),
        _format_statistic(rule.fidelity),
    ]


def _format_statistic(statistic: float | None) -> str:
    return "unknown" if statistic is None else format_numeric_literal(round(statistic, _STATISTIC_DECIMALS))


def _build_domain_row(feature: Feature) -> list[str]:
    values = "span(open, open)" if feature.is_number else format_list(map(syntax.format_category, feature.categories))
    return [format_atom(feature.name), values, _format_yes_no(feature.missing)]


def _build_numeric_row(name: str, *numbers: float) -> list[str]:
    return [format_atom(name), *map(format_numeric_literal, numbers)]


def _build_cost_relations(scales: Mapping[str, ChangeScale]) -> list[PrologRelation]:
    weights = [_build_numeric_row(name, scale.weight, scale.midpoint) for name, scale in scales.items()]
    thresholds = [
        _build_numeric_row(name, threshold, neighbors.below, neighbors.above)
        for name, scale in scales.items()
        for threshold, neighbors in scale.threshold_neighbors.items()
    ]
    return [
        PrologRelation("scale(Name, Weight, Middle)", "the cost of one unit of change, and a typical value.", weights),
        PrologRelation(
            "cut(Name, Threshold, Below, Above)", "the nearest values on either side of a threshold.", thresholds
        ),
    ]


def _build_equation_relations(theory: Theory, scales: Mapping[str, ChangeScale]) -> list[PrologRelation]:
    ranges = [
        _build_numeric_row(name, scale.low, scale.high, scale.step_numerator, scale.step_denominator)
        for name, scale in scales.items()
    ]
    by_rule = [
        [str(index + 1), _format_decision_variables(rule.output, scales)] for index, rule in enumerate(theory.rules)
    ]
    return [
        PrologRelation(
            "reach(Name, Low, High, Step, Per)", "the range of a change, and its grid of Step / Per.", ranges
        ),
        PrologRelation("levers(Rule, Levers)", "an equation's inputs, by decreasing effect per cost.", by_rule),
    ]


def _format_decision_variables(output: Output, scales: Mapping[str, ChangeScale]) -> str:
    return format_list(
        f"{syntax.parenthesize_operand(format_atom(variable.name))} * {format_numeric_literal(variable.coefficient)}"
        for variable in list_decision_variables(output, scales)
    )


def _build_one_hot_relations(theory: Theory) -> list[PrologRelation]:
    groups = [
        [_format_atom_list(group.names), _format_yes_no(group.complete), _format_yes_no(group.has_missing_values)]
        for group in build_one_hot_domains(theory.schema, theory.features)
    ]
    impossible = [
        [str(index + 1)] for index, rule in enumerate(theory.rules) if violates_one_hot_groups(rule, theory.schema)
    ]
    return [
        PrologRelation(
            "_one_hot(Names, Complete, Missing)", "columns of which one is on or, if not Complete, none.", groups
        ),
        PrologRelation("_impossible(Rule)", "the rules that no valid one-hot encoding satisfies.", impossible),
    ]


def _format_atom_list(names: Iterable[str]) -> str:
    return format_list(map(format_atom, names))


def _format_yes_no(flag: bool) -> str:
    return "yes" if flag else "no"


def to_facts(X: TableLike, theory: Theory | None = None, name: str | None = None) -> str:
    """Export a table as Prolog facts, with values in the form that the program of `Theory.to_prolog` accepts.

    `NAME_data(Number, F1, ..., Fn)` has one fact per row, numbered from 1. `NAME_row(Number, Row)` gives the row as
    a list of `Feature = Value`. With 255 columns or more, only `NAME_row` is defined.

    Parameters
    ----------
    X : DataFrame, list of dicts, or array of shape (n_rows, n_features)
    theory : Theory, optional
        If given, the facts have its columns, in its order.
    name : str, optional
        The prefix of both predicate names. Defaults to the theory's predicate name, or "rows" without a theory.

    Returns
    -------
    str

    Examples
    --------
    >>> import psyke_ext as px
    >>> print(px.to_facts([{"age": 40, "job": "Clerk"}, {"age": None, "job": "Owner"}], name="loan"), end="")
    % 2 rows. An absent value is the atom missing.
    loan_row(Number, [age = Age, job = Job]) :-
        loan_data(Number, Age, Job).
    <BLANKLINE>
    loan_data(1, 40, 'Clerk').
    loan_data(2, missing, 'Owner').
    """
    table = to_table(X)
    schema = _infer_schema(table) if theory is None else theory.schema
    name = resolve_predicate_name(name, schema.target)
    positions = locate_columns(schema, table)
    columns = []
    for feature in schema.features:
        is_present = feature.name in positions  # an ignored column may be absent
        cells = get_column(table, positions[feature.name]) if is_present else pd.Series([None] * len(table))
        columns.append(_format_column_terms(feature, cells))
    rows = list(enumerate(zip(*columns, strict=True), 1))

    lines = [f"% {format_count(len(table), 'row')}. An absent value is the atom {syntax.MISSING}."]
    if len(columns) < _MAX_PORTABLE_ARITY:
        lines += [_format_row_clause(schema, name), ""]
        lines += [f"{name}_data({number}, {', '.join(terms)})." for number, terms in rows]
    else:
        lines += [f"{name}_row({number}, [{', '.join(_format_pairs(schema, terms))}])." for number, terms in rows]
    return syntax.format_source_file("\n".join(lines))


def _infer_schema(table: Table) -> Schema:
    with warnings.catch_warnings():  # facts keep the identifier columns that rules exclude
        warnings.filterwarnings("ignore", ".*so the rules leave it out", PsykeWarning)
        return Schema.infer(table, "rows")


def _format_row_clause(schema: Schema, name: str) -> str:
    *variables, number = syntax.allocate_variables([*schema.names, "Number"])
    head = f"{name}_row({number}, {syntax.format_list(_format_pairs(schema, variables))})"
    return syntax.format_clause(head, [syntax.format_compound(f"{name}_data", [number, *variables], syntax.INDENT)])


def _format_pairs(schema: Schema, terms: Sequence[str]) -> list[str]:
    return [syntax.format_pair(name, term) for name, term in zip(schema.names, terms, strict=True)]


def _format_column_terms(feature: Feature, column: Column) -> list[str]:
    cells = pd.Series(column)
    if feature.kind == "text":
        return [
            syntax.MISSING if is_missing else _format_text_term(cell)
            for cell, is_missing in zip(cells, cells.isna(), strict=True)
        ]
    numbers = to_float64(feature.name, read_numeric_column(feature, column)).tolist()
    if feature.is_number:
        return [syntax.MISSING if math.isnan(number) else format_feature_number(feature, number) for number in numbers]
    by_code = dict(enumerate(map(syntax.format_category, feature.categories)))
    by_code[MISSING_CODE] = syntax.MISSING
    known_spellings = {_normalize_spelling(value) for value in (*feature.categories, syntax.MISSING)}
    return [
        by_code.get(int(code)) or _format_unseen_category(normalize_category(cell), known_spellings)
        for code, cell in zip(numbers, cells, strict=True)
    ]


def _format_text_term(cell: object) -> str:
    return syntax.format_category(normalize_category(cell))


def _format_unseen_category(value: Value, known_spellings: set[bytes]) -> str:
    """Wrap a category in `text/1` if checks.pl could reject it as a misspelling.

    Non-ASCII text is always wrapped, because engines differ in its character codes.
    """
    if isinstance(value, str) and value.isascii() and _normalize_spelling(value) not in known_spellings:
        return syntax.format_atom(value)
    return f"text({syntax.format_constant(value)})"


def _normalize_spelling(value: Value) -> bytes:
    """Normalize case and separators as `theory__outline` in checks.pl does."""
    return bytes(code | _LOWERCASE_BIT for code in str(value).encode() if code > ord(" ") and code not in b"-_")
