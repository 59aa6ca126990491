"""Read a theory from the SWRL rules of an ontology that `to_owl` wrote.

The schema comes from annotations, but conditions and outputs come from the implications, so that edits in an ontology
editor take effect. The theory is then translated again, and must give exactly the implications of the file.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.errors import DataError, TheoryError, warn_caller
from psyke_ext.formats.owl.names import TRUE_LITERAL, BooleanAccess, OwlNames
from psyke_ext.formats.owl.ontology import read_axiom_implications
from psyke_ext.formats.owl.provenance import read_provenance
from psyke_ext.formats.owl.swrl_translation import (
    EXPONENT_VARIABLE,
    POWER_VARIABLE,
    RESULT_VARIABLE,
    LegacyOwlNames,
    LegacySwrlTranslation,
    SwrlTranslation,
    format_equation_name,
    make_rate_atom,
    parse_interval_bounds,
)
from psyke_ext.formats.owl.third_party.importer import import_third_party_theory
from psyke_ext.json_parsing import parse_json
from psyke_ext.rdf.features import is_numeric_literal
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.swrl import (
    Implication,
    SwrlAtom,
    make_class_atom,
    make_row_property_atom,
    read_implications,
    wrap_rule_errors,
)
from psyke_ext.rdf.terms import OWL, PX, RDF, SWRLB, get_local_name, parse_literal
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.consistency import warn_about_inconsistencies
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.figures import Figures
from psyke_ext.rules.m_of_n import AtLeast, normalize_premises
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, Premise
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.serialization import check_format_version
from psyke_ext.rules.terms import Factor, Lookup, Term
from psyke_ext.rules.theory import Theory

_LOG_RELATIVE_TOLERANCE = 1e-15  # the relative error of a logarithm, whose last digit can differ between machines

_FIRST_COMPACT_VERSION = 4  # earlier format versions have the SWRL of `LegacySwrlTranslation`
_MAX_DISPLAYED_RULE_NAMES = 10


class _VariableBindings:
    """The atoms of a body, indexed by the variable that each binds."""

    def __init__(self, body: Sequence[SwrlAtom]) -> None:
        self.builtins = {atom.arguments[0]: atom for atom in body if atom.is_builtin}
        self.properties = {atom.arguments[1]: atom.predicate for atom in body if atom.is_data_property}

    def get_operands(self, result: Variable) -> tuple[Any, ...]:
        return self.builtins[result].arguments[1:]


class SwrlEquationReader:
    """A reader of a rule's equation, given the implications that conclude each class or property.

    Attributes
    ----------
    normalized_implications : dict
        For each implication with a factor's logarithm, its form with this platform's logarithm of that factor.
    """

    def __init__(
        self, graph: RdfGraph, names: OwlNames, implications_by_conclusion: Mapping[NamedNode, list[Implication]]
    ) -> None:
        self.graph = graph
        self.names = names
        self.implications_by_conclusion = implications_by_conclusion
        self.normalized_implications: dict[Implication, Implication] = {}
        self._feature_by_missing_class = {names.get_missing_class(name): name for name in names.schema.names}

    def read_equation(self, firing: Implication, number: int) -> Linear | Product:
        result_implication = self._find_result_implication(firing, number)
        with wrap_rule_errors(result_implication.name):
            formula = self._read_formula(_VariableBindings(result_implication.body), firing, number)
        if (
            make_row_property_atom(self.names.get_equation_property(number), RESULT_VARIABLE)
            not in result_implication.head
        ):
            return formula
        low, high = self._read_bounds(number)
        return replace(formula, low=low, high=high)

    def _find_result_implication(self, firing: Implication, number: int) -> Implication:
        """Return the implication that computes the result: `firing`, or one that depends on it."""
        has_fired = make_class_atom(self.names.get_rule_class(number))
        for result in (self.names.get_equation_property(number), self.names.prediction_property):
            for implication in self.implications_by_conclusion.get(result, ()):
                if implication is firing or has_fired in implication.body:
                    return implication
        raise ValueError(f"it has no output, and the SWRL rule {format_equation_name(number)!r} is absent")

    def _read_bounds(self, number: int) -> tuple[float, float]:
        """Read the bounds from the implication that concludes the equation's unclipped result."""
        result = make_row_property_atom(self.names.get_equation_property(number), RESULT_VARIABLE)
        prediction = make_row_property_atom(self.names.prediction_property, RESULT_VARIABLE)
        for implication in self.implications_by_conclusion.get(self.names.prediction_property, ()):
            if result in implication.body and prediction in implication.head:
                return parse_interval_bounds(implication.body)
        raise ValueError(f"the SWRL rule 'rule {number} within its bounds' is absent")

    def _read_formula(self, bindings: _VariableBindings, firing: Implication, number: int) -> Linear | Product:
        """Parse `add(?_answer, -3.5, ?_term1, ?_lookup1)` or `multiply(?_answer, 200, ?_power, ?_lookup1)`."""
        constant, *operands = bindings.get_operands(RESULT_VARIABLE)
        variables = [operand for operand in operands if isinstance(operand, Variable)]  # not the 0 of an empty sum
        lookup_variables = [
            variable for variable in variables if variable != POWER_VARIABLE and variable in bindings.properties
        ]
        lookups = tuple(self._read_lookup(bindings.properties[variable], number) for variable in lookup_variables)
        if bindings.builtins[RESULT_VARIABLE].predicate == SWRLB.multiply:
            factors = self._read_factors(firing, number) if POWER_VARIABLE in variables else ()
            return Product(float(constant.value), factors, lookups=lookups)
        terms = tuple(self._read_term(bindings, variable) for variable in variables if variable not in lookup_variables)
        return Linear(float(constant.value), terms, lookups=lookups)

    # Numbers

    def _read_term(self, bindings: _VariableBindings, summand: Variable) -> Term:
        """Parse `size-or-1(?x, ?_input1), multiply(?_term1, 0.25, ?_input1)`."""
        coefficient, value = bindings.get_operands(summand)
        name, fill = self._read_fill_value(bindings.properties[value])
        return Term(name, float(coefficient.value), fill)

    def _read_fill_value(self, imputed_property: NamedNode) -> tuple[str, float]:
        """Return the feature and the fill value in `Missing-size(?x) -> size-or-1(?x, 80)`."""
        implications = self.implications_by_conclusion[imputed_property]
        imputations = [implication for implication in implications if implication.body[0].is_class]
        is_missing = imputations[0].body[0]
        return self._feature_by_missing_class[is_missing.predicate], _read_head_number(imputations[0])

    def _read_factors(self, firing: Implication, number: int) -> tuple[Factor, ...]:
        bindings = _VariableBindings(firing.body)
        annotation = self.graph.get_object(self.names.get_rule_class(number), PX.factors)
        recorded = dict(enumerate(parse_json(annotation.value))) if annotation else {}
        factors = []
        new_atoms = {}
        _, *summands = bindings.get_operands(EXPONENT_VARIABLE)
        for position, summand in enumerate(summands):
            rate, steps = bindings.get_operands(summand)
            distance, step = bindings.get_operands(steps)
            value, origin = bindings.get_operands(distance)
            name, _ = self._read_fill_value(bindings.properties[value])
            multiplier = _recover_factor(float(rate.value), recorded.get(position))
            factors.append(Factor(name, multiplier, float(origin.value), float(step.value)))
            if bindings.builtins[summand].predicate == SWRLB.multiply:  # any other built-in must fail the check
                new_atoms[bindings.builtins[summand]] = make_rate_atom(summand, factors[-1], steps)
        self.normalized_implications[firing] = firing._replace(
            body=tuple(new_atoms.get(atom, atom) for atom in firing.body)
        )
        return tuple(factors)

    # Categories

    def _read_lookup(self, table: NamedNode, number: int) -> Lookup:
        names = self.names
        name = {names.get_lookup_property(name, number): name for name in names.schema.names}[table]
        has_fired = make_class_atom(names.get_rule_class(number))
        numbers = {}  # by the atoms that test the row
        for implication in self.implications_by_conclusion.get(table, ()):
            with wrap_rule_errors(implication.name):
                numbers[frozenset(implication.body) - {has_fired}] = _read_head_number(implication)

        entries = {}
        for category, term in names.get_category_terms(name).items():
            has_category = frozenset(names.accesses[name].build_value_atoms(term))
            if has_category in numbers:
                entries[category] = numbers[has_category]
        other = numbers.get(frozenset([make_class_atom(names.get_unlisted_class(name, number))]))
        if other is None:
            raise ValueError(f"its lookup on {name!r} has no SWRL rule for unlisted values")
        return Lookup(name, entries, other, numbers.get(frozenset([make_class_atom(names.get_missing_class(name))])))


def _read_head_number(implication: Implication) -> float:
    _, number = implication.head[0].arguments
    return float(number.value)


def _recover_factor(rate: float, recorded: float | None) -> float:
    """Return the factor whose logarithm is `rate`. `recorded` is exact, unless the rate was edited."""
    if (
        recorded is not None
        and recorded > 0
        and math.isclose(math.log(recorded), rate, rel_tol=_LOG_RELATIVE_TOLERANCE)
    ):
        return recorded
    return math.exp(rate)


@dataclass
class _FeatureAtoms:
    """The tests of one feature, over all disjuncts of a condition."""

    terms: list[Any] = field(default_factory=list)  # the categories that are admitted
    comparisons: list[SwrlAtom] = field(default_factory=list)
    has_variable: bool = False
    admits_missing: bool = False
    admits_others: bool = False


class SwrlRuleReader:
    """A reader of a theory's rules. `wrap_rule_errors` turns a failed lookup into a TheoryError."""

    def __init__(self, graph: RdfGraph, names: OwlNames, implications: Sequence[Implication]) -> None:
        self.graph = graph
        self.names = names
        self.implications_by_conclusion: dict[NamedNode, list[Implication]] = {}  # by class or property
        self.members_by_set: dict[NamedNode, list[Any]] = defaultdict(list)
        for implication in implications:
            for atom in implication.head:
                self.implications_by_conclusion.setdefault(atom.predicate, []).append(implication)
                if not implication.body:
                    self.members_by_set[atom.arguments[0]].append(atom.arguments[-1])
        self.equation_reader = SwrlEquationReader(graph, names, self.implications_by_conclusion)

        self.feature_by_identifier = {identifier: name for name, identifier in names.identifiers.items()}
        self.feature_by_variable = {variable: name for name, variable in names.variables.items()}
        self.feature_by_class = {
            get_class(name): name
            for name in names.schema.names
            for get_class in (names.get_missing_class, names.get_other_class)
        }
        self.feature_by_property: dict[tuple[NamedNode, Variable], str] = {}  # with the variable of its subject
        self.boolean_atoms: dict[SwrlAtom, tuple[str, Literal]] = {}
        self.link_atoms: set[SwrlAtom] = set()
        for name, access in names.accesses.items():
            self.link_atoms.update(access.link_atoms)
            if isinstance(access, BooleanAccess):
                self.boolean_atoms |= {
                    access.build_value_atoms(literal)[-1]: (name, literal) for literal in (TRUE_LITERAL, Literal(False))
                }
            else:
                self.feature_by_property[access.predicate, access.subject] = name

    def read_rule(self, number: int) -> Rule:
        node = self.names.get_rule_class(number)
        if node not in self.implications_by_conclusion:
            raise TheoryError(f"the SWRL rule 'rule {number}' is absent")
        firing = self.implications_by_conclusion[node][0]
        with wrap_rule_errors(firing.name):
            premises = normalize_premises(self._read_premises(node, firing.body))
            output = self._read_output(firing, number)
        try:
            class_distribution = self._read_annotation(node, PX.shares) or ()
            support = self._read_annotation(node, PX.support)
            fidelity = self._read_annotation(node, PX.fidelity)
            rule = Rule(premises, output.replace_class_distribution(class_distribution), support, fidelity)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise TheoryError(f"the support, fidelity or shares of rule {number} are malformed: {error}") from error
        risk = self._read_statistics(number, PX.risk, Risk)
        return replace(rule, risk=risk, figures=self._read_statistics(number, PX.figures, Figures))

    def _read_statistics[Record](self, number: int, predicate: NamedNode, record_type: type[Record]) -> Record | None:
        try:
            fields = self._read_annotation(self.names.get_rule_class(number), predicate)
            return None if fields is None else record_type(**fields)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise TheoryError(
                f"the annotation {get_local_name(predicate)} of rule {number} is malformed: {error}"
            ) from error

    def _read_annotation(self, node: NamedNode, predicate: NamedNode) -> Any:
        term = self.graph.get_object(node, predicate)
        return None if term is None else parse_json(term.value)

    # Premises

    def _read_premises(self, rule_class: NamedNode, body: Sequence[SwrlAtom]) -> Iterator[Premise]:
        """Yield the premises in `body`: inline atoms, or helper classes such as Rule1-age and Rule1-of-2 (M-of-N)."""
        atoms_by_feature = self._group_atoms_by_feature(body)
        for atom in body:
            iri = atom.predicate.value
            if iri.startswith(f"{rule_class.value}-of-"):
                yield self._read_at_least(atom.predicate)
            elif iri.startswith(f"{rule_class.value}-"):
                name = self.feature_by_identifier[get_local_name(atom.predicate).partition("-")[2]]
                yield self._build_condition(
                    name, self._group_atoms_by_feature(self._collect_defining_atoms(atom.predicate))[name]
                )
            elif (feature_name := self._find_feature(atom)) is not None and feature_name in atoms_by_feature:
                yield self._build_condition(feature_name, atoms_by_feature.pop(feature_name))

    def _find_feature(self, atom: SwrlAtom) -> str | None:
        if atom in self.boolean_atoms:
            return self.boolean_atoms[atom][0]
        if atom.is_class:
            return self.feature_by_class.get(atom.predicate)
        if atom.is_builtin:
            return self.feature_by_variable.get(atom.arguments[0])
        if atom.arguments[0] in self.members_by_set:
            return self.feature_by_variable[atom.arguments[1]]
        return None if atom in self.link_atoms else self.feature_by_property.get((atom.predicate, atom.arguments[0]))

    def _group_atoms_by_feature(self, atoms: Sequence[SwrlAtom]) -> dict[str, _FeatureAtoms]:
        by_feature: dict[str, _FeatureAtoms] = defaultdict(_FeatureAtoms)
        for atom in atoms:
            name = self._find_feature(atom)
            if name is None:
                continue
            feature_atoms = by_feature[name]
            if atom in self.boolean_atoms:
                feature_atoms.terms.append(self.boolean_atoms[atom][1])
            elif atom.is_class:
                feature_atoms.admits_missing |= atom.predicate == self.names.get_missing_class(name)
                feature_atoms.admits_others |= atom.predicate == self.names.get_other_class(name)
            elif atom.is_builtin:
                feature_atoms.comparisons.append(atom)
            elif atom.arguments[0] in self.members_by_set:
                feature_atoms.terms += self.members_by_set[atom.arguments[0]]
            elif isinstance(atom.arguments[1], Variable):
                feature_atoms.has_variable = True
            else:
                feature_atoms.terms.append(atom.arguments[1])
        return by_feature

    def _collect_defining_atoms(self, helper_class: NamedNode) -> list[SwrlAtom]:
        """Return the body atoms of all implications that conclude `helper_class`."""
        return [
            atom for implication in self.implications_by_conclusion.get(helper_class, ()) for atom in implication.body
        ]

    def _read_at_least(self, helper_class: NamedNode) -> AtLeast:
        """Read an M-of-N premise. Each implication of `helper_class` tests the classes of M members."""
        is_row = make_class_atom(self.names.row_class)
        count = sum(atom != is_row for atom in self.implications_by_conclusion[helper_class][0].body)
        member_classes = {atom.predicate for atom in self._collect_defining_atoms(helper_class) if atom != is_row}
        members = []
        for member_class in sorted(member_classes, key=lambda node: (len(node.value), node.value)):  # 9 before 10
            name, feature_atoms = self._group_atoms_by_feature(self._collect_defining_atoms(member_class)).popitem()
            members.append(self._build_condition(name, feature_atoms))
        return AtLeast(count, tuple(members))

    def _build_condition(self, name: str, feature_atoms: _FeatureAtoms) -> Condition:
        build_condition = self._build_interval if self.names.schema[name].is_number else self._build_one_of
        return build_condition(name, feature_atoms).replace_missing(feature_atoms.admits_missing)

    def _build_interval(self, name: str, feature_atoms: _FeatureAtoms) -> Condition:
        if not feature_atoms.has_variable:
            return Interval(name, 0, 0)  # no number passes
        low, high = parse_interval_bounds(feature_atoms.comparisons)
        return Interval.from_dict({"feature": name, "low": low, "high": high})  # which rejects low > high

    def _build_one_of(self, name: str, feature_atoms: _FeatureAtoms) -> Condition:
        category_by_term = {term: value for value, term in self.names.get_category_terms(name).items()}
        if feature_atoms.has_variable and not feature_atoms.terms:
            inequalities = [atom for atom in feature_atoms.comparisons if atom.predicate == SWRLB.notEqual]
            return OneOf(name, tuple(category_by_term[atom.arguments[1]] for atom in inequalities), negated=True)
        admitted = {category_by_term[term] for term in feature_atoms.terms}
        if feature_atoms.admits_others:
            return OneOf(name, tuple(set(category_by_term.values()) - admitted), negated=True)
        return OneOf(name, tuple(admitted))

    # Outputs

    def _read_output(self, firing: Implication, number: int) -> Output:
        concluded = {atom.predicate: atom.arguments[-1] for atom in firing.head}
        if self.names.deferred_class in concluded:
            return Defer()
        for label, outcome in self.names.outcome_classes.items():
            if outcome in concluded:
                return Label(label)
        prediction = concluded.get(self.names.prediction_property)
        if isinstance(prediction, Literal):
            return Constant(float(prediction.value))
        return self.equation_reader.read_equation(firing, number)


def from_owl(text: str | bytes, format: str = "xml") -> Theory:
    """Implement `Theory.from_owl`, which documents the parameters."""
    try:
        graph = RdfGraph(text, format)
    except DataError as error:
        raise TheoryError(str(error)) from error
    implications = read_implications(graph)
    if not implications:
        hint = "; its imports are never fetched" if graph.list_imports() else ""
        raise TheoryError(f"the ontology has no SWRL rules{hint}")
    roots = graph.find_subjects(PX.formatVersion)
    if not roots:
        return import_third_party_theory(graph, implications)
    if len(roots) > 1:
        raise TheoryError(f"the file must contain one theory; got {len(roots)}")
    theory = _read_native_theory(graph, roots[0], implications)
    warn_about_inconsistencies(theory.rules, theory.schema, theory.certificate)
    return theory


def _read_native_theory(graph: RdfGraph, root: Any, implications: list[Implication]) -> Theory:
    version = graph.get_object(root, PX.formatVersion).value
    try:
        version_number = int(version)
    except ValueError:
        version_number = version
    check_format_version(version_number)
    is_compact = version_number >= _FIRST_COMPACT_VERSION
    try:
        base = graph.get_object(root, PX.base).value
        schema = _read_schema(graph, root, base if is_compact else "")
        names = OwlNames(schema, base) if is_compact else LegacyOwlNames(schema, base)
        rule_count = int(graph.get_object(root, PX.ruleCount).value)
        method = graph.get_object(root, PX.method).value
    except (LookupError, AttributeError, TypeError, ValueError, RecursionError) as error:
        raise TheoryError(f"the annotations that describe the columns are absent or malformed: {error}") from error
    if is_compact:
        implications = [*implications, *read_axiom_implications(graph, names)]
    reader = SwrlRuleReader(graph, names, implications)
    rules = tuple(reader.read_rule(number) for number in range(1, rule_count + 1))
    theory = Theory(rules, schema, method, _read_certificate(graph, root), read_provenance(graph, root))

    expected = (SwrlTranslation if is_compact else LegacySwrlTranslation)(theory, names).implications
    implications = [
        reader.equation_reader.normalized_implications.get(implication, implication) for implication in implications
    ]
    related = _select_related_implications(implications, expected, names)
    _check_implications_match(related, expected)
    is_merged = OWL.Ontology not in graph.get_objects(root, RDF.type)  # the user's graph may then have other rules
    if len(related) < len(implications) and not is_merged:
        unrelated = [repr(implication.name) for implication in implications if implication not in related]
        rule_names = ", ".join(unrelated[:_MAX_DISPLAYED_RULE_NAMES])
        warn_caller(f"SWRL rules that are unrelated to the theory are left out: {rule_names}")
    return _restore_graph_target(theory, graph.get_object(root, PX.graphTarget))


def _restore_graph_target(theory: Theory, annotation: Any) -> Theory:
    """Give `theory` the graph's terms for the target, if merging has moved them from the rules to `annotation`."""
    if annotation is None:
        return theory
    try:
        schema = Schema.from_dict({**theory.schema.to_dict(), "origin": parse_json(annotation.value)})
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise TheoryError(f"the annotation graphTarget is malformed: {error}") from error
    return replace(theory, schema=schema)


def _read_schema(graph: RdfGraph, root: Any, base: str) -> Schema:
    """Read the features in the namespace `base` only: the file may also contain a table's individuals."""
    feature_nodes = [node for node in graph.find_subjects(PX.feature) if node.value.startswith(base)]
    feature_nodes.sort(key=lambda node: int(graph.get_object(node, PX.position).value))
    features = [parse_json(graph.get_object(node, PX.feature).value) for node in feature_nodes]
    target_fields = parse_json(graph.get_object(root, PX.target).value)
    return Schema.from_dict({**target_fields, "features": features})


def _read_certificate(graph: RdfGraph, root: Any) -> Certificate | None:
    term = graph.get_object(root, PX.certificate)
    try:
        return None if term is None else Certificate(**parse_json(term.value))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise TheoryError(f"the certificate is malformed: {error}") from error


def _select_related_implications(
    actual: Sequence[Implication], expected: Sequence[Implication], names: OwlNames
) -> list[Implication]:
    """Return the implications of `actual` that conclude a generated term or a prediction."""
    concluded = {atom.predicate for implication in expected for atom in implication.head}
    concluded.update(names.outcome_classes.values())
    return [
        implication
        for implication in actual
        if any(atom.predicate in concluded or names.is_generated(atom.predicate) for atom in implication.head)
    ]


def _check_implications_match(actual: Sequence[Implication], expected: Sequence[Implication]) -> None:
    actual_names = _index_names_by_content(actual)
    expected_names = _index_names_by_content(expected)
    for content, name in actual_names.items():
        if content not in expected_names:
            raise TheoryError(f"the SWRL rule {name!r} is inconsistent with the others; edit every copy of a test")
    for content, name in expected_names.items():
        if content not in actual_names:
            raise TheoryError(f"the SWRL rule {name!r} is absent")


def _index_names_by_content(implications: Sequence[Implication]) -> dict[tuple[frozenset[SwrlAtom], SwrlAtom], str]:
    """Index names by body and single conclusion, since editors reorder atoms and equal bodies are merged."""
    return {
        (frozenset(map(_normalize_numbers, body)), _normalize_numbers(conclusion)): name
        for name, body, head in implications
        for conclusion in head
    }


def _normalize_numbers(atom: SwrlAtom) -> SwrlAtom:
    """Replace numeric literals by their values: a native number in JSON-LD turns the double 25.0 into an integer."""
    arguments = []
    for term in atom.arguments:
        try:
            arguments.append(parse_literal(term) if is_numeric_literal(term) else term)
        except ValueError, OverflowError:
            arguments.append(term)  # a malformed literal equals no number
    return atom._replace(arguments=tuple(arguments))
