"""A theory as class definitions with datatype facets, for reasoners without SWRL built-ins.

Each rule's class is defined as the rows that reach the rule and pass its premises, and is a subclass of its outcome.
A row reaches rule i + 1 if it is in PastRule{i}. Missing values are asserted as classes, as in SWRL.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import combinations
from typing import Any, override

import numpy as np
from pyoxigraph import BlankNode, Literal, NamedNode

from psyke_ext.errors import TheoryError
from psyke_ext.formats.owl.names import (
    TRUE_LITERAL,
    BooleanAccess,
    FeatureAccess,
    OwlNames,
    TargetProperty,
    get_feature_datatype,
)
from psyke_ext.rdf.terms import INTEGER_DATATYPES, OWL, RDF, RDFS, XSD, GraphBuilder, make_double, make_literal
from psyke_ext.rules.boxes import has_overlap
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.theory import Theory

type ClassExpression = NamedNode | BlankNode  # a class or a data range


def define_rule_classes(graph: GraphBuilder, theory: Theory, names: OwlNames) -> None:
    """Add the definitions of the rules' classes to a graph."""
    build_premise_class = _PremiseClassBuilder(graph, names)
    target = TargetProperty(theory)
    order_matters = has_overlap(theory.rules, theory.schema)
    for number, rule in enumerate(theory.rules, 1):
        outcome = _OutputClassBuilder(graph, names, number)(rule.output)
        reached = names.get_fallthrough_class(number - 1) if order_matters else names.row_class
        firing = _build_intersection(graph, [reached, *map(build_premise_class, rule.conditions)])
        graph.add_statements(names.get_rule_class(number), (OWL.equivalentClass, firing), (RDFS.subClassOf, outcome))
        if target.predicate and not rule.output.defers:
            target_restriction = _build_restriction(
                graph, target.predicate, OWL.hasValue, target.encode_output(rule.output.plain)
            )
            graph.add_statements(names.get_rule_class(number), (RDFS.subClassOf, target_restriction))
        if order_matters and number < len(theory.rules):
            failing = _build_union(graph, [build_premise_class(~test) for test in rule.tests])
            fallthrough = _build_intersection(graph, [reached, failing])
            graph.declare_term(names.get_fallthrough_class(number), OWL.Class, f"past rule {number}")
            graph.add_statements(names.get_fallthrough_class(number), (OWL.equivalentClass, fallthrough))


class _OutputClassBuilder(OutputVisitor[ClassExpression]):
    """A visitor that builds the class of the rows with the output of rule `number`."""

    def __init__(self, graph: GraphBuilder, names: OwlNames, number: int) -> None:
        self.graph = graph
        self.names = names
        self.rule_number = number

    @override
    def visit_label(self, label: Label) -> ClassExpression:
        return self.names.outcome_classes[label.value]

    @override
    def visit_constant(self, constant: Constant) -> ClassExpression:
        return _build_restriction(self.graph, self.names.prediction_property, OWL.hasValue, make_double(constant.value))

    @override
    def visit_defer(self, defer: Defer) -> ClassExpression:
        return self.names.deferred_class

    @override
    def visit_linear(self, linear: Linear) -> ClassExpression:
        raise TheoryError(f"rule {self.rule_number} has an equation, which only SWRL can state; use rules='swrl'")

    @override
    def visit_product(self, product: Product) -> ClassExpression:
        raise TheoryError(f"rule {self.rule_number} has a product, which only SWRL can state; use rules='swrl'")


class _PremiseClassBuilder(PremiseVisitor[ClassExpression]):
    """A visitor that builds the class of the rows that satisfy a premise."""

    def __init__(self, graph: GraphBuilder, names: OwlNames) -> None:
        self.graph = graph
        self.names = names

    @override
    def visit_interval(self, interval: Interval) -> ClassExpression:
        if not interval.admits_values:
            return self._build_condition_union(interval, [])
        feature = self.names.schema[interval.feature]
        is_precomputed = self.names.get_numeric_access(feature.name).is_precomputed
        datatypes = [get_feature_datatype(feature)] if is_precomputed else _list_used_datatypes(feature)
        ranges = [self._build_data_range(interval, datatype) for datatype in datatypes]
        return self._build_condition_union(
            interval, [self._build_value_restriction(interval, OWL.someValuesFrom, values) for values in ranges]
        )

    @override
    def visit_one_of(self, one_of: OneOf) -> ClassExpression:
        access = self.names.accesses[one_of.feature]
        if isinstance(access, BooleanAccess):
            terms = self.names.get_admitted_terms(one_of)
            return self._build_condition_union(
                one_of,
                [self._build_true_class(access) if term == TRUE_LITERAL else access.negated_class for term in terms],
            )
        if one_of.negated and not self.names.is_enumerated(one_of.feature):
            complement = self._build_complement_range(self.names.get_listed_terms(one_of))
            return self._build_condition_union(
                one_of, [self._build_value_restriction(one_of, OWL.someValuesFrom, complement)]
            )
        disjuncts = [
            self._build_value_restriction(one_of, OWL.hasValue, term) for term in self.names.get_admitted_terms(one_of)
        ]
        if one_of.negated:
            disjuncts.append(self.names.get_other_class(one_of.feature))
        return self._build_condition_union(one_of, disjuncts)

    @override
    def visit_at_least(self, at_least: AtLeast) -> ClassExpression:
        disjuncts = []
        for subset in combinations(at_least.conditions, at_least.count):
            disjuncts.append(_build_intersection(self.graph, [self(member) for member in subset]))
        return _build_union(self.graph, disjuncts)

    def _build_value_restriction(self, condition: Condition, relation: NamedNode, filler: Any) -> ClassExpression:
        access = self.names.get_numeric_access(condition.feature)  # OWL has no facets for dates
        return self._restrict_link(access, _build_restriction(self.graph, access.predicate, relation, filler))

    def _build_true_class(self, access: BooleanAccess) -> ClassExpression:
        if access.term is None:
            return self._restrict_link(access, access.predicate)
        return self._restrict_link(access, _build_restriction(self.graph, access.predicate, OWL.hasValue, access.term))

    def _restrict_link(self, access: FeatureAccess, subject_class: ClassExpression) -> ClassExpression:
        if access.via is None:
            return subject_class
        return _build_restriction(self.graph, access.via, OWL.someValuesFrom, subject_class)

    def _build_condition_union(self, condition: Condition, disjuncts: list[ClassExpression]) -> ClassExpression:
        """Return the union of `disjuncts` and, if `condition` admits missing values, their class."""
        if condition.missing:
            disjuncts = [*disjuncts, self.names.get_missing_class(condition.feature)]
        return _build_union(self.graph, disjuncts)

    def _build_complement_range(self, terms: Sequence[Any]) -> ClassExpression:
        if not terms:
            return RDFS.Literal
        enumeration = self.graph.add_blank_node((RDF.type, RDFS.Datatype), (OWL.oneOf, self.graph.add_list(terms)))
        return self.graph.add_blank_node((RDF.type, RDFS.Datatype), (OWL.datatypeComplementOf, enumeration))

    def _build_data_range(self, interval: Interval, datatype: NamedNode) -> ClassExpression:
        facets = []
        for facet, bound in ((XSD.minExclusive, interval.low), (XSD.maxInclusive, interval.high)):
            if math.isfinite(bound):
                facets.append(self.graph.add_blank_node((facet, _floor_to_literal(bound, datatype))))
        if not facets:
            return datatype
        return self.graph.add_blank_node(
            (RDF.type, RDFS.Datatype), (OWL.onDatatype, datatype), (OWL.withRestrictions, self.graph.add_list(facets))
        )


def _build_intersection(graph: GraphBuilder, parts: Sequence[ClassExpression]) -> ClassExpression:
    return _combine_expressions(graph, OWL.intersectionOf, parts)


def _build_union(graph: GraphBuilder, parts: Sequence[ClassExpression]) -> ClassExpression:
    return _combine_expressions(graph, OWL.unionOf, parts) if parts else OWL.Nothing


def _combine_expressions(graph: GraphBuilder, operator: NamedNode, parts: Sequence[ClassExpression]) -> ClassExpression:
    if len(parts) == 1:  # OWL's operators need two classes at least
        return parts[0]
    return graph.add_blank_node((RDF.type, OWL.Class), (operator, graph.add_list(parts)))


def _build_restriction(graph: GraphBuilder, predicate: NamedNode, relation: NamedNode, filler: Any) -> ClassExpression:
    return graph.add_blank_node((RDF.type, OWL.Restriction), (OWL.onProperty, predicate), (relation, filler))


def _list_used_datatypes(feature: Feature) -> list[NamedNode]:
    """Return the datatypes that need a data range each: in OWL, a range of doubles contains no decimal."""
    graph_datatypes = feature.origin.datatypes if feature.origin else ()
    datatypes = dict.fromkeys(XSD.integer if iri in INTEGER_DATATYPES else NamedNode(iri) for iri in graph_datatypes)
    return list(datatypes) or [get_feature_datatype(feature)]


def _floor_to_literal(threshold: float, datatype: NamedNode) -> Literal:
    """Return the greatest value of `datatype` that does not exceed `threshold`."""
    if datatype == XSD.integer:
        return make_literal(math.floor(threshold))
    if datatype == XSD.decimal:
        return Literal(f"{Decimal(repr(threshold)):f}", datatype=datatype)
    if datatype == XSD.float:
        single = np.float32(threshold)
        if float(single) > threshold:
            single = np.nextafter(single, -np.inf)
        return Literal(str(single), datatype=datatype)
    return make_double(threshold)
