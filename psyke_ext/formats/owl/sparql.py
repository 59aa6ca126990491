"""Translate a theory into one SPARQL query. Unlike SWRL, it treats an absent property as a missing value.

Each feature's variable is unbound where the value is missing. Comparing an unbound variable is an error in SPARQL, and
COALESCE skips errors. So a missing value fails every test. ?_none is never bound, so
`COALESCE(IF(test1, rule1, ?_none), IF(test2, rule2, ?_none))` is the first rule that holds.
"""

import math
import re
from typing import NamedTuple, override

from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.errors import TheoryError
from psyke_ext.formats.notes import build_theory_notes
from psyke_ext.formats.owl.names import BooleanAccess, OwlNames, TargetProperty, describe_time_unit
from psyke_ext.rdf.dates import has_non_numeric_literals
from psyke_ext.rdf.features import TOP_CLASS_IRIS
from psyke_ext.rdf.terms import INTEGER_DATATYPES, OWL, RDFS, XSD, parse_literal
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import Formula, Linear, Product
from psyke_ext.rules.features import Feature, Origin
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})
_SAFE_LOCAL_NAME = re.compile(r"[A-Za-z][\w-]*\w", re.ASCII)
_UNICODE_ESCAPE_BOUNDARY = re.compile(r"(?<=\\)(?=[uU])")

_TYPE_PATH = f"a/{RDFS.subClassOf}*"
_ALIAS_PATH = "(owl:sameAs|^owl:sameAs)*"  # from an individual to each of its names
_EPOCH_DAY_OFFSET = 719_469  # from the first of March of the year 0, and one more, since days count from 1

# The variables that hold a rule's conclusion. One that stays unbound adds nothing to the result.
_EQUATION_VARIABLE = "?_equation"  # an equation's result before clipping
_PREDICTION_VARIABLE = "?_answer"
_DEFERRED_VARIABLE = "?_deferred"
_TARGET_VARIABLE = "?_target"  # the prediction as a value of the graph's target property

_MATERIALIZED_NOTE = "# These rules test inferred facts. Run the query only on a graph that holds those."


def is_from_graph(schema: Schema) -> bool:
    """Return whether `schema` has terms of a knowledge graph, in which an individual may have aliases."""
    return schema.origin is not None or any(feature.origin for feature in schema.features)


def get_type_path(names: OwlNames) -> str:
    """Return the property path from an individual to each of its classes."""
    return _prepend_alias_path(_TYPE_PATH, names)


def build_feature_bindings(name: str, names: OwlNames) -> list[str]:
    """Return the lines of the query that bind the variable of feature `name`."""
    feature = names.schema[name]
    variable = names.variables[name]
    origin = feature.origin
    if origin is not None and origin.measure != "value":
        return _build_measure_bindings(feature, origin, names)
    if origin is None:
        path = _prepend_alias_path(format_iri(names.properties[name], names), names)
    else:
        path = _build_property_path(origin, names)
    if has_non_numeric_literals(feature):
        return _build_date_bindings(feature, path, names)
    is_linked = origin is not None and any(access.via == NamedNode(origin.iri) for access in names.accesses.values())
    placeholder_filter = (
        f" FILTER NOT EXISTS {{ ?_value a {format_iri(names.placeholder_class, names)} }}" if is_linked else ""
    )
    if names.has_individuals(name):
        # The value may be an alias of a category.
        intermediate = _make_intermediate_variable(variable)
        categories = ", ".join(format_term(term, names) for term in names.get_category_terms(name).values())
        pattern = f"?x {path}/{_ALIAS_PATH} ?_value FILTER(?_value IN ({categories}))"
        return [
            _build_subquery("SAMPLE(?_value)", f"{intermediate}_category", pattern),
            _build_subquery("SAMPLE(?_value)", intermediate, f"?x {path} ?_value{placeholder_filter}"),
            f"BIND(COALESCE({intermediate}_category, {intermediate}) AS {variable})",
        ]
    line = _bind_value(path, str(variable), names, placeholder_filter)
    note = describe_time_unit(feature)
    return [f"{line}  # {note}" if note else line]


def _make_intermediate_variable(variable: Variable) -> str:
    """Return a variable for a step towards `variable`. Two underscores keep it apart from ?_value and ?_rule."""
    return f"?__{variable.value}"


def _prepend_alias_path(path: str, names: OwlNames) -> str:
    """Return `path` from any name of an individual. The rows of a table have one name each."""
    return f"{_ALIAS_PATH}/{path}" if is_from_graph(names.schema) else path


def _build_property_path(origin: Origin, names: OwlNames) -> str:
    iris = (iri for iri in (origin.via, origin.iri) if iri)
    return "/".join(_prepend_alias_path(format_iri(NamedNode(iri), names), names) for iri in iris)


def _bind_value(path: str, variable: str, names: OwlNames, value_filter: str = "") -> str:
    """Bind `variable` once, though each name of an individual may repeat the value."""
    if is_from_graph(names.schema):
        return _build_subquery("SAMPLE(?_value)", variable, f"?x {path} ?_value{value_filter}")
    return f"OPTIONAL {{ ?x {path} {variable} }}"


def _build_subquery(aggregate: str, variable: str, pattern: str) -> str:
    """Bind `variable` for each ?x that matches `pattern`. An engine runs this once, but an EXISTS once for each row."""
    return f"OPTIONAL {{ SELECT ?x ({aggregate} AS {variable}) {{ {pattern} }} GROUP BY ?x }}"


def _build_measure_bindings(feature: Feature, origin: Origin, names: OwlNames) -> list[str]:
    """Bind a derived feature. A table's row asserts it or its absence; in a graph it is computed."""
    access = names.accesses[feature.name]
    variable = names.variables[feature.name]
    intermediate = _make_intermediate_variable(variable)
    if isinstance(access, BooleanAccess):
        if access.term is None:
            pattern = _build_member_pattern(origin, names)
        else:
            to_aliases = f"/{_ALIAS_PATH}" if isinstance(access.term, NamedNode) else ""
            is_equal = format_equality("?_value", access.term, names)
            pattern = f"?x {_build_property_path(origin, names)}{to_aliases} ?_value FILTER({is_equal})"
        lines = [_build_subquery("COUNT(*)", intermediate, pattern)]
        value = f"COALESCE({intermediate}, 0) > 0"
    else:
        if origin.measure == "count":
            aggregate = "COUNT(DISTINCT ?_value)"
            pattern = _build_count_pattern(origin, names)
        else:
            aggregate = f"{origin.measure.upper()}(?_value)"
            pattern = f"?x {_build_property_path(origin, names)} ?_value FILTER(?_value = ?_value)"  # which NaN fails
        lines = [
            _build_subquery(aggregate, intermediate, pattern),
            f"OPTIONAL {{ ?x {format_iri(access.predicate, names)} {intermediate}_stated }}",
        ]
        value = f"COALESCE({intermediate}_stated, {intermediate}{', 0' if origin.measure == 'count' else ''})"
    is_missing = f"EXISTS {{ ?x a {format_iri(names.get_missing_class(feature.name), names)} }}"
    return [*lines, f"BIND(IF({is_missing}, ?_none, {value}) AS {variable})"]


def _build_member_pattern(origin: Origin, names: OwlNames) -> str:
    """Match if ?x, or with `origin.via` an individual ?_linked, belongs to the class `origin.iri`."""
    patterns = (
        [f"?x {_prepend_alias_path(format_iri(NamedNode(origin.via), names), names)} ?_linked"] if origin.via else []
    )
    if origin.iri not in TOP_CLASS_IRIS or not origin.via:
        subject = "?_linked" if origin.via else "?x"
        patterns.append(f"{subject} {get_type_path(names)} {format_iri(NamedNode(origin.iri), names)}")
    # In one group, rdflib would start from the class and visit all its members for each row.
    return patterns[0] if len(patterns) == 1 else " ".join(f"{{ {pattern} }}" for pattern in patterns)


def _build_count_pattern(origin: Origin, names: OwlNames) -> str:
    """Bind ?_value to each counted value. An individual with several names is represented by the least."""
    pattern = f"{_build_member_pattern(origin, names)} OPTIONAL {{ ?_linked {_ALIAS_PATH} ?_alias }}"
    return f"SELECT ?x (MIN(?_alias) AS ?_value) {{ {pattern} }} GROUP BY ?x ?_linked"


def _build_date_bindings(feature: Feature, path: str, names: OwlNames) -> list[str]:
    """Compute a date's number from its lexical form, since SPARQL has no date arithmetic."""
    variable = names.variables[feature.name]
    intermediate = _make_intermediate_variable(variable)
    text = f"STR({intermediate})"
    lines = [_bind_value(path, intermediate, names)]
    zone_length = _build_zone_length_expression(text)
    if not feature.is_time:
        return [*lines, f"BIND({XSD.integer}(SUBSTR({text}, 1, STRLEN({text}) - {zone_length})) AS {variable})"]

    def parse_digits(start: int, length: int = 2, source: str = text) -> str:
        return f"{XSD.integer}(SUBSTR({source}, {start}, {length}))"

    # A year that starts in March ends with its leap day, and has 153 days in every five months.
    year = f"{intermediate}_year"
    month = f"{intermediate}_month"
    lines.append(f"BIND({parse_digits(1, 4)} - IF({parse_digits(6)} < 3, 1, 0) AS {year})")
    lines.append(f"BIND({parse_digits(6)} + IF({parse_digits(6)} < 3, 9, -3) AS {month})")
    leap_days = f"((FLOOR({year} / 4) - FLOOR({year} / 100)) + FLOOR({year} / 400))"
    days = f"((365 * {year} + {leap_days} + FLOOR((153 * {month} + 2) / 5) + {parse_digits(9)}) - {_EPOCH_DAY_OFFSET})"
    if feature.kind == "date":
        return [*lines, f"BIND({days} AS {variable})  # days since 1970"]
    zone = f"{intermediate}_zone"
    lines.append(f"BIND(SUBSTR({text}, (STRLEN({text}) - {zone_length}) + 1) AS {zone})")
    offset_minutes = (
        f'IF(STRSTARTS({zone}, "-"), -1, 1) * (60 * {parse_digits(2, source=zone)} + {parse_digits(5, source=zone)})'
    )
    minutes = f"((1440 * {days} + 60 * {parse_digits(12)} + {parse_digits(15)}) - COALESCE({offset_minutes}, 0))"
    return [*lines, f"BIND(60 * {minutes} + {parse_digits(18)} AS {variable})  # seconds since 1970"]


def _build_zone_length_expression(text: str) -> str:
    """Return an expression for the length of the time zone, such as Z or +01:00, that ends `text`."""
    return f'IF(STRENDS({text}, "Z"), 1, IF(REGEX({text}, "[+-]..:..$"), 6, 0))'


def format_equality(variable: str, term: NamedNode | Literal, names: OwlNames) -> str:
    """Return the test that `variable` equals `term`."""
    if isinstance(term, NamedNode):
        return f"sameTerm({variable}, {format_iri(term, names)})"
    # Booleans and numbers have several lexical forms, so they are compared by value.
    if term.datatype == XSD.boolean or term.datatype.value in INTEGER_DATATYPES:
        return f"{variable} = {str(parse_literal(term)).lower()}"
    return f"sameTerm({variable}, {_format_literal(term)})"


def format_iri(node: NamedNode, names: OwlNames) -> str:
    name = node.value.removeprefix(names.base)
    return f"model:{name}" if _SAFE_LOCAL_NAME.fullmatch(name) else str(node)


def format_term(term: NamedNode | Literal, names: OwlNames) -> str:
    """Return an expression that evaluates to `term`."""
    return format_iri(term, names) if isinstance(term, NamedNode) else _format_literal(term)


def _format_literal(term: Literal) -> str:
    # SPARQL expands \u before it reads a string, even after an escaped backslash, so the two are kept apart.
    parts = [f'"{part.translate(_ESCAPES)}"' for part in _UNICODE_ESCAPE_BOUNDARY.split(term.value)]
    text = parts[0] if len(parts) == 1 else f"CONCAT({', '.join(parts)})"
    if term.language:
        return f'STRLANG({text}, "{term.language}")'
    return text if term.datatype == XSD.string else f"STRDT({text}, {term.datatype})"


def to_sparql(theory: Theory, base: str | None = None, *, materialized: bool = False) -> str:
    """Implement `Theory.to_sparql`, which documents the parameters."""
    is_inferred = theory.schema.origin is not None and theory.schema.origin.inferred
    if is_inferred and not materialized:
        raise TheoryError(
            "the theory's individuals were read with infer=True (--infer), and a SPARQL query infers nothing; merge "
            "the rules into the graph with to_owl(graph=) (--graph), which adds the inferred facts, and run that in a "
            "reasoner or query it with to_sparql(materialized=True)"
        )
    names = OwlNames(theory.schema, base)
    format_condition = _SparqlConditionWriter(names)
    rule_cases = []
    for number, rule in enumerate(theory.rules, 1):
        test = " && ".join(map(format_condition, rule.conditions)) or "true"
        rule_cases.append((test, format_iri(names.get_rule_class(number), names)))

    target = TargetProperty(theory)
    cases = _build_output_cases(theory, names, target)
    prediction_predicate = format_iri(names.prediction_property, names) if theory.schema.classes is None else "a"
    template = f"?x a ?_rule . ?x {prediction_predicate} {_PREDICTION_VARIABLE}"
    if target.predicate:
        template += f" . ?x {format_iri(target.predicate, names)} {_TARGET_VARIABLE}"
    if theory.defers:
        template += f" . ?x a {_DEFERRED_VARIABLE}"

    lines = [
        *(_format_comment(line) for note in build_theory_notes(theory) for line in note.splitlines()),
        *([_MATERIALIZED_NOTE] if is_inferred else []),
        *([f"PREFIX owl: <{OWL.iri}>"] if is_from_graph(theory.schema) else []),
        f"PREFIX model: <{names.base}>",
        f"CONSTRUCT {{ {template} }}",
        "WHERE {",
        f"  {{ SELECT DISTINCT ?x {{ ?x {get_type_path(names)} {format_iri(names.row_class, names)} }} }}",
        *(f"  {line}" for name in theory.features for line in build_feature_bindings(name, names)),
        "  # ?_none is never bound, so COALESCE takes the first rule that holds.",
        _bind_first_match(rule_cases, "?_rule"),
        *(_bind_first_match(cases[variable], variable) for variable in cases if cases[variable]),
        "}\n",
    ]
    return "\n".join(lines)


def _build_output_cases(theory: Theory, names: OwlNames, target: TargetProperty) -> dict[str, list[tuple[str, str]]]:
    """Return the (rule test, value) pairs for each output variable, in binding order."""
    cases: dict[str, list[tuple[str, str]]] = {
        _EQUATION_VARIABLE: [],
        _PREDICTION_VARIABLE: [],
        _TARGET_VARIABLE: [],
        _DEFERRED_VARIABLE: [],
    }
    for number, rule in enumerate(theory.rules, 1):
        has_fired = f"?_rule = {format_iri(names.get_rule_class(number), names)}"
        for variable, expression in _SparqlOutputWriter(names, number)(rule.output):
            cases[variable].append((has_fired, expression))
        if target.predicate and not rule.output.defers:
            term = target.encode_output(rule.output.plain) if rule.output.is_fixed else None
            cases[_TARGET_VARIABLE].append(
                (has_fired, _PREDICTION_VARIABLE if term is None else format_term(term, names))
            )
    return cases


def _format_comment(line: str) -> str:
    # SPARQL expands \u000A even here, and the rest of a user's text would then be read as part of the query.
    return f"# {_UNICODE_ESCAPE_BOUNDARY.sub(' ', line)}"


def _bind_first_match(cases: list[tuple[str, str]], variable: str) -> str:
    """Bind `variable` to the value of the first (test, value) pair whose test holds."""
    alternatives = ",\n".join(f"    IF({test}, {value}, ?_none)" for test, value in cases)
    return f"  BIND(COALESCE(\n{alternatives}\n  ) AS {variable})"


class _SparqlConditionWriter(PremiseVisitor[str]):
    """A visitor that writes an expression that is true where a premise holds, and otherwise false or an error."""

    def __init__(self, names: OwlNames) -> None:
        self.names = names

    @override
    def visit_interval(self, interval: Interval) -> str:
        variable = self.names.variables[interval.feature]
        comparisons = []
        if math.isfinite(interval.low):
            comparisons.append(f"{variable} > {_format_double(interval.low)}")
        if math.isfinite(interval.high):
            comparisons.append(f"{variable} <= {_format_double(interval.high)}")
        return self._add_missing_test(interval, " && ".join(comparisons))

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        variable = self.names.variables[one_of.feature]
        is_listed = " || ".join(
            format_equality(str(variable), term, self.names) for term in self.names.get_listed_terms(one_of)
        )
        return self._add_missing_test(one_of, f"!({is_listed})" if one_of.negated else f"({is_listed})")

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        indicators = [f"IF(COALESCE({self(member)}, false), 1, 0)" for member in at_least.conditions]
        return f"({' + '.join(indicators)} >= {at_least.count})"

    def _add_missing_test(self, condition: Condition, value_test: str) -> str:
        """Extend `value_test` to missing values. It is unused if all values satisfy `condition`, or none."""
        is_bound = f"BOUND({self.names.variables[condition.feature]})"
        if not condition.admits_values:
            return f"!{is_bound}" if condition.missing else "false"
        if condition.admits_all_values:
            return f"(!{is_bound} || true)" if condition.missing else is_bound
        return f"(!{is_bound} || {value_test})" if condition.missing else value_test


class _SparqlBinding(NamedTuple):
    variable: str
    expression: str


class _SparqlOutputWriter(OutputVisitor[list[_SparqlBinding]]):
    """A visitor that writes the variable bindings for the output of rule `number`."""

    def __init__(self, names: OwlNames, number: int) -> None:
        self.names = names
        self.rule_number = number

    @override
    def visit_label(self, label: Label) -> list[_SparqlBinding]:
        return [_SparqlBinding(_PREDICTION_VARIABLE, format_iri(self.names.outcome_classes[label.value], self.names))]

    @override
    def visit_constant(self, constant: Constant) -> list[_SparqlBinding]:
        return [_SparqlBinding(_PREDICTION_VARIABLE, _format_double(constant.value))]

    @override
    def visit_defer(self, defer: Defer) -> list[_SparqlBinding]:
        return [_SparqlBinding(_DEFERRED_VARIABLE, format_iri(self.names.deferred_class, self.names))]

    @override
    def visit_linear(self, linear: Linear) -> list[_SparqlBinding]:
        summands = [_format_double(linear.intercept)]
        for term in linear.terms:
            value = f"COALESCE({self.names.variables[term.feature]}, {_format_double(term.fill)})"
            summands.append(f"({_format_double(term.coefficient)} * {value})")
        summands += map(self._format_lookup, linear.lookups)
        return _build_clipped_bindings(" + ".join(summands), linear)

    @override
    def visit_product(self, product: Product) -> list[_SparqlBinding]:
        if product.factors:
            raise TheoryError(
                f"rule {self.rule_number} is a product with a factor for {product.factors[0].feature!r}, and "
                "SPARQL 1.1 has no powers; use OWL, whose SWRL rules Pellet runs, or extract without link='log'"
            )
        multipliers = [_format_double(product.base), *map(self._format_lookup, product.lookups)]
        return _build_clipped_bindings(" * ".join(multipliers), product)

    def _format_lookup(self, lookup: Lookup) -> str:
        variable = str(self.names.variables[lookup.feature])
        terms = self.names.get_category_terms(lookup.feature)
        alternatives = [
            f"IF({format_equality(variable, terms[category], self.names)}, {_format_double(number)}, ?_none)"
            for category, number in lookup.entries
        ]
        if lookup.if_missing != lookup.other:
            alternatives.append(f"IF(!BOUND({variable}), {_format_double(lookup.if_missing)}, ?_none)")
        return f"COALESCE({', '.join([*alternatives, _format_double(lookup.other)])})"


def _build_clipped_bindings(equation: str, formula: Formula) -> list[_SparqlBinding]:
    if not formula.is_bounded:
        return [_SparqlBinding(_PREDICTION_VARIABLE, equation)]
    # SPARQL's MIN and MAX take groups, not two numbers.
    expression = _EQUATION_VARIABLE
    for operator, bound in ((">", formula.high), ("<", formula.low)):
        if math.isfinite(bound):
            expression = (
                f"IF({_EQUATION_VARIABLE} {operator} {_format_double(bound)}, {_format_double(bound)}, {expression})"
            )
    return [_SparqlBinding(_EQUATION_VARIABLE, equation), _SparqlBinding(_PREDICTION_VARIABLE, expression)]


def _format_double(value: float) -> str:
    """Return `value` with an exponent, without which SPARQL would parse it as a decimal."""
    digits = repr(value)
    return digits if "e" in digits else f"{digits}e0"
