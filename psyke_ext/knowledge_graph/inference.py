"""Analyze what a graph's axioms entail, and materialize it with Pellet.

Two static analyses run no reasoner. One reads the axioms as directed edges between terms and class expressions, to find
the terms that would leak the target as features. The other finds the terms about which a reasoner may infer more.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pyoxigraph import BlankNode, NamedNode

from psyke_ext.errors import DataError, TheoryError
from psyke_ext.knowledge_graph.editing import find_individuals, replace_triples
from psyke_ext.rdf import pellet
from psyke_ext.rdf.features import compute_value_key
from psyke_ext.rdf.hierarchy import ClassHierarchy, is_user_term
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.swrl import Implication, read_implications
from psyke_ext.rdf.terms import OWL, RDF, RDFS, Triple

type Edges = dict[Any, set[Any]]

_EQUIVALENCE_PREDICATES = (OWL.equivalentClass, OWL.equivalentProperty, OWL.sameAs, OWL.inverseOf, OWL.complementOf)
_FILLER_PREDICATES = (OWL.someValuesFrom, OWL.allValuesFrom, OWL.onClass)
_DISJOINT_GROUP_TYPES = (OWL.AllDisjointClasses, OWL.AllDisjointProperties)

INFERENCE_TIMEOUT = 600  # seconds
# owlready2 would fetch an import, and cannot parse a triple term.
_PELLET_EXCLUDED_PREDICATES = (OWL.imports, RDF.reifies)


class LeakingTerms(NamedTuple):
    """The terms that restate a target, without the target's own.

    Attributes
    ----------
    determining : set
        Terms and class expressions whose assertion entails a value of the target, or excludes one.
    named : set of NamedNode
        The named terms among those, and the terms that follow from the target or are defined through it.
    """

    determining: set[Any]
    named: set[NamedNode]


def find_leaking_terms(hierarchy: ClassHierarchy, rows: list[Any], target_terms: set[NamedNode]) -> LeakingTerms:
    """Find the restatements of `target_terms`, which are a property or classes, for the individuals `rows`."""
    if not target_terms:
        return LeakingTerms(set(), set())
    try:
        axioms = _AxiomGraph(hierarchy, rows)
    except (ValueError, TheoryError) as error:
        raise DataError(f"the graph has a malformed axiom or rule: {error}") from error
    roots = {term for term in target_terms if hierarchy.get_ancestors(term) & target_terms == {term}}
    # Where one class is the target, its subclass SickSmoker does not make the superclass Smoker a restatement.
    equivalent = axioms.find_reachable(roots if len(roots) == 1 else target_terms, axioms.equivalent, axioms.defining)
    general = axioms.find_reachable(equivalent, axioms.equivalent, axioms.general)
    disjoint = axioms.find_reachable(axioms.find_disjoint(general), axioms.equivalent)
    general |= axioms.find_reachable(disjoint, axioms.equivalent, axioms.general)
    determining = axioms.find_reachable(target_terms | equivalent | disjoint, axioms.equivalent, axioms.specific)
    general |= _find_superclasses_within(hierarchy, rows, target_terms)
    related = axioms.find_reachable(determining | general, axioms.equivalent, axioms.dependent)
    return LeakingTerms(determining - target_terms, set(filter(is_user_term, related)) - target_terms)


def _find_superclasses_within(
    hierarchy: ClassHierarchy, rows: list[Any], target_terms: set[NamedNode]
) -> set[NamedNode]:
    """Return the superclasses of `target_terms` that hold no row outside the target."""
    class_sets = [hierarchy.classes_by_individual.get(row, set()) for row in rows]
    outside = [classes for classes in class_sets if classes.isdisjoint(target_terms)]
    return set().union(*map(hierarchy.get_ancestors, target_terms)).difference(*outside) if outside else set()


class _AxiomGraph:
    """The axioms of a graph as edges.

    Attributes
    ----------
    equivalent : Edges
        Between terms that determine each other: equivalents, inverses and complements.
    defining : Edges
        From a restriction to the property or class whose column would repeat it.
    general, specific : Edges
        From a term to those that it entails, and to those that entail it.
    dependent : Edges
        From a term to the expressions that mention it, and to the conclusions of the rules that test it.
    """

    def __init__(self, hierarchy: ClassHierarchy, rows: list[Any]) -> None:
        self.hierarchy = hierarchy
        self.graph = hierarchy.graph
        class_sets = [hierarchy.classes_by_individual.get(row, set()) for row in rows]
        self._row_classes = set().union(*class_sets)
        self._other_classes = set().union(*hierarchy.classes_by_individual.values()) - self._row_classes
        self._shared_classes = {OWL.Thing, *self._row_classes.intersection(*class_sets)}
        self.equivalent: Edges = defaultdict(set)
        self.defining: Edges = defaultdict(set)
        self.general: Edges = defaultdict(set)
        self.specific: Edges = defaultdict(set)
        self.dependent: Edges = defaultdict(set)
        self._disjoint_groups: list[set[Any]] = []
        for subject, by_predicate in self.graph.subject_index.items():
            for predicate in by_predicate:
                if predicate != RDF.type and not is_user_term(predicate):
                    for value in by_predicate[predicate]:
                        self._add_axiom(subject, predicate, value)
        for implication in read_implications(self.graph):
            self._add_rule(implication)

    def find_reachable(self, start: Iterable[Any], *edge_sets: Edges) -> set[Any]:
        """Return the nodes that are reachable from `start`, but not through a class that holds every row."""
        reached = set(start)
        pending = list(reached)
        while pending:
            node = pending.pop()
            new = set().union(*(edges.get(node, ()) for edges in edge_sets)) - reached - self._shared_classes
            reached |= new
            pending += new
        return reached

    def find_disjoint(self, nodes: set[Any]) -> set[Any]:
        """Return what is disjoint with one of `nodes`, but for classes of other things than rows, such as Drug."""
        disjoint = {node for group in self._disjoint_groups if group & nodes for node in group - nodes}
        return disjoint - self._shared_classes - self._other_classes

    def _add_axiom(self, subject: Any, predicate: NamedNode, value: Any) -> None:
        graph = self.graph
        if predicate in _EQUIVALENCE_PREDICATES:
            self._add_equivalence(subject, value)
        elif predicate in (RDFS.subClassOf, RDFS.subPropertyOf, RDFS.domain):
            self._add_entailment(subject, value)
            if isinstance(value, BlankNode):
                self._disjoint_groups += [{subject, other} for other in graph.get_objects(value, OWL.complementOf)]
        elif predicate == RDFS.range:
            for inverse in graph.get_objects(subject, OWL.inverseOf):
                self._add_entailment(inverse, value)
        elif predicate in (OWL.disjointWith, OWL.propertyDisjointWith):
            self._disjoint_groups.append({subject, value})
        elif predicate == OWL.members and any(
            kind in _DISJOINT_GROUP_TYPES for kind in graph.get_objects(subject, RDF.type)
        ):
            self._disjoint_groups.append(set(graph.iter_list(value)))
        elif predicate in (OWL.unionOf, OWL.disjointUnionOf):
            self._add_union(subject, set(graph.iter_list(value)), predicate == OWL.disjointUnionOf)
        elif predicate == OWL.intersectionOf:
            self._add_intersection(subject, set(graph.iter_list(value)) - self._shared_classes)
        elif predicate == OWL.onProperty:
            self._add_restriction(subject, value)
        elif predicate == OWL.propertyChainAxiom:
            for link in graph.iter_list(value):
                self.dependent[link].add(subject)
        if predicate == OWL.inverseOf:
            for owl_class in graph.get_objects(value, RDFS.range):
                self._add_entailment(subject, owl_class)

    def _add_equivalence(self, first: Any, second: Any) -> None:
        self.equivalent[first].add(second)
        self.equivalent[second].add(first)

    def _add_entailment(self, specific: Any, general: Any) -> None:
        self.general[specific].add(general)
        self.specific[general].add(specific)

    def _add_union(self, union: Any, operands: set[Any], is_disjoint: bool) -> None:
        for operand in operands:
            self._add_entailment(operand, union)
        links = (OWL.equivalentClass, RDFS.subClassOf)
        is_covering = union in self._shared_classes or any(
            union in self.graph.get_objects(owl_class, link) for owl_class in self._shared_classes for link in links
        )
        if is_disjoint or is_covering:  # a row outside one operand is in another
            self._disjoint_groups.append(operands)

    def _add_intersection(self, intersection: Any, operands: set[Any]) -> None:
        for operand in operands:
            if len(operands) == 1:
                self._add_equivalence(intersection, operand)
            self.specific[operand].add(intersection)

    def _add_restriction(self, restriction: Any, predicate: Any) -> None:
        graph = self.graph
        facts = graph.subject_index[restriction]
        self.dependent[predicate].add(restriction)
        for filler in (filler for link in _FILLER_PREDICATES for filler in graph.get_objects(restriction, link)):
            self.dependent[filler].add(restriction)
            self.specific[predicate].add(restriction)
        if OWL.hasValue in facts or OWL.minCardinality in facts:
            self.defining[restriction].add(predicate)
            self.defining[predicate].add(restriction)
            self.specific[predicate].add(restriction)
        for filler in graph.get_objects(restriction, OWL.someValuesFrom):
            if filler == OWL.Thing or is_user_term(filler):
                self.defining[restriction].add(predicate if self._is_effective_range(filler, predicate) else filler)

    def _is_effective_range(self, owl_class: NamedNode, predicate: Any) -> bool:
        graph = self.graph
        if owl_class == OWL.Thing or owl_class in graph.get_objects(predicate, RDFS.range):
            return True
        values = (value for _, value in graph.find_pairs(predicate))
        return all(owl_class in self.hierarchy.classes_by_individual.get(value, ()) for value in values)

    def _add_rule(self, implication: Implication) -> None:
        body = [atom for atom in implication.body if not atom.is_builtin and atom.predicate not in self._shared_classes]
        for conclusion in implication.head:
            for atom in body:
                self.dependent[atom.predicate].add(conclusion.predicate)
            if len(body) == 1 and body[0].arguments == conclusion.arguments:  # a subclass or subproperty axiom
                self._add_entailment(body[0].predicate, conclusion.predicate)


def materialize_inferences(
    graph: RdfGraph, target_terms: set[NamedNode], row_class: NamedNode | None, restatements: set[NamedNode]
) -> RdfGraph:
    """Return `graph`, whose individuals must be named, with the classes and values that Pellet infers.

    `target_terms`, which are the target's property or the subclasses of `row_class`, and their `restatements` are
    withheld from Pellet: a feature that followed from them would leak the target.
    """
    individuals = find_individuals(graph)
    hierarchy = ClassHierarchy(graph)
    withheld = target_terms | restatements
    premises: list[Triple] = [(individual, RDF.type, OWL.NamedIndividual) for individual in individuals]
    for subject, predicate, value in graph.iter_triples():
        if predicate == RDF.type and value in target_terms:
            premises.append((subject, predicate, row_class))
        elif predicate == RDF.type and value in restatements:
            premises += [(subject, predicate, parent) for parent in hierarchy.get_ancestors(value) - withheld]
        elif predicate not in withheld and predicate not in _PELLET_EXCLUDED_PREDICATES:
            premises.append((subject, predicate, value))
    entailments = RdfGraph(pellet.infer_entailments(premises, INFERENCE_TIMEOUT), "nt")
    new = (
        triple
        for individual in individuals
        for triple in _iter_new_triples(graph, entailments, individual, target_terms)
    )
    return replace_triples(graph, [*graph.iter_triples(), *new])


def _iter_new_triples(
    graph: RdfGraph, entailments: RdfGraph, individual: Any, target_terms: set[NamedNode]
) -> Iterator[Triple]:
    for predicate, values in entailments.subject_index.get(individual, {}).items():
        if predicate == RDF.type:
            yield from (
                (individual, predicate, value)
                for value in sorted(values, key=str)
                if is_user_term(value) and value not in target_terms
            )
        elif is_user_term(predicate) and predicate not in target_terms:
            asserted_keys = {
                compute_value_key(individual, predicate, value) for value in graph.get_objects(individual, predicate)
            }
            for value in sorted(values, key=str):
                if (
                    not isinstance(value, BlankNode)
                    and compute_value_key(individual, predicate, value) not in asserted_keys
                ):
                    yield individual, predicate, value


def find_inferable_terms(graph: RdfGraph, terms: list[NamedNode]) -> list[NamedNode]:
    """Return those of `terms` about which a reasoner may infer more than assertions and subclasses give."""
    hierarchy = ClassHierarchy(graph)
    concluded = {atom.predicate for implication in read_implications(graph) for atom in implication.head}
    inferable = []
    for term in terms:
        subtree = hierarchy.find_subtree(term)
        has_inferable_members = any(_has_inferable_members(hierarchy, owl_class, term) for owl_class in subtree)
        if has_inferable_members or subtree & concluded or _has_inferable_values(graph, term):
            inferable.append(term)
    return inferable


def _has_inferable_members(hierarchy: ClassHierarchy, subclass: NamedNode, owl_class: NamedNode) -> bool:
    """Return whether an individual outside `owl_class` may be inferred to be in `subclass`."""
    graph = hierarchy.graph
    equivalents = _find_related_nodes(graph, subclass, OWL.equivalentClass)
    implied = [member for other in equivalents for member in hierarchy.list_members(other)]
    for definition in [*equivalents, *_find_subjects(graph, RDFS.subClassOf, subclass)]:
        if isinstance(definition, BlankNode):
            implied += _find_possible_members(hierarchy, definition)
    for predicate in _find_subjects(graph, RDFS.domain, subclass):
        implied += graph.find_subjects(predicate)
    for predicate in _find_subjects(graph, RDFS.range, subclass):
        implied += [value for _, value in graph.find_pairs(predicate)]
    return any(owl_class not in hierarchy.classes_by_individual.get(individual, ()) for individual in implied)


def _find_possible_members(hierarchy: ClassHierarchy, definition: BlankNode) -> list[Any]:
    """Return a superset of the members of `definition`: those of its first named conjunct, or else all."""
    graph = hierarchy.graph
    parts = graph.get_object(definition, OWL.intersectionOf)
    named = [] if parts is None else list(filter(is_user_term, graph.iter_list(parts)))
    return hierarchy.list_members(named[0]) if named else find_individuals(graph)


def _has_inferable_values(graph: RdfGraph, predicate: NamedNode) -> bool:
    types = graph.get_objects(predicate, RDF.type)
    if OWL.TransitiveProperty in types or graph.get_objects(predicate, OWL.propertyChainAxiom):
        return True
    equivalents = [
        *_find_related_nodes(graph, predicate, OWL.equivalentProperty),
        *_find_subjects(graph, RDFS.subPropertyOf, predicate),
    ]
    inverses = _find_related_nodes(graph, predicate, OWL.inverseOf) + (
        [predicate] if OWL.SymmetricProperty in types else []
    )
    implied = {pair for other in equivalents for pair in graph.find_pairs(other)}
    implied |= {(value, subject) for other in inverses for subject, value in graph.find_pairs(other)}
    return bool(implied) and not implied.issubset(graph.find_pairs(predicate))


def _find_subjects(graph: RdfGraph, predicate: NamedNode, value: Any) -> list[Any]:
    return [subject for subject, other in graph.find_pairs(predicate) if other == value]


def _find_related_nodes(graph: RdfGraph, node: NamedNode, predicate: NamedNode) -> list[Any]:
    """Return the nodes that the symmetric `predicate` relates to `node`, in either direction."""
    return [*graph.get_objects(node, predicate), *_find_subjects(graph, predicate, node)]
