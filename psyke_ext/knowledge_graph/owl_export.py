"""Export a theory as an ontology, alone or merged into the user's graph.

Merging adds the closed-world assertions that a reasoner needs to predict the graph's individuals. The rules conclude
the graph's own target terms only if that is safe: an individual with an asserted value and a different predicted one
could make the whole graph inconsistent.
"""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from pyoxigraph import BlankNode, Literal, NamedNode

from psyke_ext.errors import DataError, ParameterError, warn_caller
from psyke_ext.formats.owl.individuals import make_number_literal
from psyke_ext.formats.owl.names import BooleanAccess, OwlNames, TargetProperty
from psyke_ext.formats.owl.ontology import build_graph_target_annotation, build_ontology, find_numeric_features
from psyke_ext.knowledge_graph.alignment.correspondences import MappingSource
from psyke_ext.knowledge_graph.alignment.theories import align_theory
from psyke_ext.knowledge_graph.editing import (
    find_merged_bases,
    remove_merged_theories,
    replace_aliases,
    skolemize_individuals,
)
from psyke_ext.knowledge_graph.inference import find_inferable_terms, find_leaking_terms
from psyke_ext.knowledge_graph.tables import (
    ClassTable,
    build_class_table,
    merge_theory_aliases,
    parse_graph_file,
    prefix_errors_with_path,
)
from psyke_ext.rdf.dates import collect_datatypes
from psyke_ext.rdf.features import TOP_CLASS_IRIS, compute_value_key
from psyke_ext.rdf.hierarchy import MAX_DISPLAYED_NAMES, ClassHierarchy
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.serialization import serialize_flat, serialize_nested
from psyke_ext.rdf.terms import OWL, RDF, RDFS, Triple, get_local_name
from psyke_ext.rules.encoding import MISSING_CODE, encode_columns
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import Choice

_DEFAULT_ONTOLOGY_IRI = NamedNode("urn:psyke-ext:merged")  # for a graph that has no header
_FALLBACK_MESSAGE = "so the rules conclude only generated terms"


class AssertedTargetValues:
    """The asserted target values of `rows`, compared with the outputs of the rules at `rule_indices`.

    Attributes
    ----------
    contradicted_rows : list
        The rows whose asserted value differs from the prediction.
    """

    def __init__(
        self, graph: RdfGraph, theory: Theory, names: OwlNames, rows: list[Any], rule_indices: np.ndarray
    ) -> None:
        self.graph = graph
        self.names = names
        self.target = TargetProperty(theory)
        self.hierarchy = ClassHierarchy(graph)
        self.outcome_classes = [node for node in names.outcome_classes.values() if not names.is_generated(node)]
        self._disjoint_classes = {
            label: self._find_disjoint_classes(node) for label, node in names.outcome_classes.items()
        }
        self.contradicted_rows = []
        self._rows = rows
        self._unlabeled_rows = []  # the rows that would gain a value in the graph's terms
        for row, index in zip(rows, rule_indices, strict=True):
            if index != NO_RULE and not theory.rules[index].output.defers:
                output = theory.rules[index].output
                if self._is_contradicted(output, row):
                    self.contradicted_rows.append(row)
                elif self._is_unasserted(output, row):
                    self._unlabeled_rows.append(row)

    def _find_disjoint_classes(self, outcome: NamedNode) -> set[NamedNode]:
        """Return the other outcomes, and the classes declared disjoint with `outcome` or a superclass."""
        graph = self.graph
        groups = [list(pair) for pair in graph.find_pairs(OWL.disjointWith)]
        lists = [graph.get_object(node, OWL.members) for node in graph.find_instances(OWL.AllDisjointClasses)]
        lists += [graph.get_object(node, OWL.disjointUnionOf) for node in graph.find_subjects(OWL.disjointUnionOf)]
        try:
            groups += [list(graph.iter_list(node)) for node in lists]
        except ValueError as error:
            raise DataError(f"the graph has a malformed axiom on disjoint classes: {error}") from error
        ancestors = self.hierarchy.get_ancestors(outcome)
        disjoint = {node for group in groups if ancestors.intersection(group) for node in group}
        return disjoint.union(self.outcome_classes) - ancestors

    def _is_contradicted(self, output: Output, row: NamedNode) -> bool:
        predicate = self.target.predicate
        if predicate is not None:
            term = self.target.encode_output(output.plain) if output.is_fixed else None
            expected = None if term is None else compute_value_key(row, predicate, term)
            return any(
                compute_value_key(row, predicate, value) != expected for value in self.graph.get_objects(row, predicate)
            )
        disjoint_classes = self._disjoint_classes[output.plain] if self.outcome_classes else set()
        types = self.graph.get_objects(row, RDF.type)
        return any(self.hierarchy.get_ancestors(value) & disjoint_classes for value in types)

    def _is_unasserted(self, output: Output, row: NamedNode) -> bool:
        if self.target.predicate is not None:
            return not self.graph.get_objects(row, self.target.predicate)
        outcome = self.names.outcome_classes[output.plain] if self.outcome_classes else None
        return outcome in self.outcome_classes and outcome not in self.hierarchy.classes_by_individual.get(row, ())

    def find_constrained_terms(self) -> list[NamedNode]:
        """Return the target's terms that the graph's axioms or rules conclude, exclude or depend on."""
        graph = self.graph
        predicate = self.target.predicate
        if self._has_entailed_target_values():
            return [predicate] if predicate else self.outcome_classes
        if predicate is not None:
            restrictions = [
                node
                for node in graph.find_subjects(OWL.hasValue)
                if graph.get_object(node, OWL.onProperty) == predicate
            ]
            parents = {parent for _, parent in graph.find_pairs(RDFS.subClassOf)}
            return [predicate] if parents.intersection(restrictions) else find_inferable_terms(graph, [predicate])
        superclasses = set().union(
            *map(self.hierarchy.get_ancestors, self.outcome_classes)
        ) - self.hierarchy.get_ancestors(self.names.row_class)
        restricted = [node for node in superclasses if _has_restriction(graph, node)]
        candidates = superclasses.union(*self._disjoint_classes.values()) if superclasses else ()
        related = [node for node in candidates if isinstance(node, NamedNode)]
        return sorted({*restricted, *find_inferable_terms(graph, related)}, key=str)

    def _has_entailed_target_values(self) -> bool:
        """Return whether an unlabeled row has a restatement of the target, or a negative assertion of it."""
        if not self._unlabeled_rows:
            return False
        graph = self.graph
        predicate = self.target.predicate
        target_terms = (
            {predicate} if predicate else set().union(*map(self.hierarchy.find_subtree, self.outcome_classes))
        )
        determining = find_leaking_terms(self.hierarchy, self._rows, target_terms).determining
        negative_assertions = [
            node
            for node in graph.find_subjects(OWL.sourceIndividual)
            if graph.get_object(node, OWL.assertionProperty) == predicate
        ]
        negated_rows = {graph.get_object(node, OWL.sourceIndividual) for node in negative_assertions}
        return any(
            row in negated_rows
            or determining.intersection([*graph.subject_index.get(row, ()), *graph.get_objects(row, RDF.type)])
            for row in self._unlabeled_rows
        )


def _has_restriction(graph: RdfGraph, owl_class: NamedNode) -> bool:
    return any(isinstance(parent, BlankNode) for parent in graph.get_objects(owl_class, RDFS.subClassOf))


class MergedGraph(NamedTuple):
    triples: list[Triple]
    base: str
    prefixes: dict[str, str]  # the user's


def merge_theory_into_graph(
    theory: Theory,
    path: str | PathLike[str],
    base: str | None,
    rules: str,
    mapping: MappingSource,
    of_class: str | None,
) -> MergedGraph:
    """Return the graph at `path` with `theory`, which replaces any earlier theory with the same base."""
    with prefix_errors_with_path(path):
        graph = skolemize_individuals(parse_graph_file(path))
        bases = find_merged_bases(graph)
        user_graph = remove_merged_theories(graph, bases)
    theory = align_theory(theory, user_graph, mapping, of_class)
    with prefix_errors_with_path(path):
        without_aliases, aliases = merge_theory_aliases(theory, user_graph)
        table = build_class_table(theory.schema, without_aliases)
        theory = _adopt_graph_datatypes(table, theory)
        names = _choose_disjoint_names(theory, base, user_graph)
        retained = remove_merged_theories(graph, [names.base] if names.base in bases else [])
        assertions = _AssertionBuilder(theory, names, table)
        assertions.warn_about_limitations(retained)
        asserted = AssertedTargetValues(
            replace_aliases(retained, aliases), theory, names, table.rows, assertions.rule_indices
        )
        conflict = _describe_conflict(asserted)
    graph_target: list[Triple] = []
    if conflict:
        graph_target = build_graph_target_annotation(names)
        theory = _remove_target_terms(theory)
        names = OwlNames(theory.schema, names.base)
        generated_terms = _format_term_names(list(names.outcome_classes.values()) or [names.prediction_property])
        warn_caller(f"{conflict}, {_FALLBACK_MESSAGE}: {generated_terms}")
    triples = [
        *([] if retained.find_instances(OWL.Ontology) else [(_DEFAULT_ONTOLOGY_IRI, RDF.type, OWL.Ontology)]),
        *retained.iter_triples(),
        *build_ontology(theory, names, rules, is_merged=True),
        *graph_target,
        *((alias, OWL.sameAs, name) for alias, name in aliases.items()),
        *((alias, RDF.type, OWL.NamedIndividual) for alias in aliases),
        *assertions.generate_inferred_triples(),
        *assertions.generate_assertions(find_numeric_features(theory, rules)),
    ]
    return MergedGraph(list(dict.fromkeys(triples)), names.base, graph.prefixes)


def _describe_conflict(asserted: AssertedTargetValues) -> str | None:
    """Return why the rules cannot conclude the graph's own terms for the target, or None if they can."""
    if asserted.contradicted_rows:
        return f"the rules contradict the target value of {format_count(len(asserted.contradicted_rows), 'individual')}"
    if constrained := asserted.find_constrained_terms():
        return f"the graph's axioms or rules constrain {_format_term_names(constrained)}"
    return None


def _adopt_graph_datatypes(table: ClassTable, theory: Theory) -> Theory:
    """Return `theory` with this graph's datatypes, since a rule can only compare dates of one datatype."""
    features = []
    for feature in theory.schema.features:
        origin = feature.origin
        if origin and origin.measure == "value" and feature.is_number and feature.name in theory.features:
            terms = table.evaluator.get_terms(origin, table.rows)
            datatypes = collect_datatypes(term for term in terms if isinstance(term, Literal))
            if not set(origin.datatypes).issuperset(datatypes):
                feature = replace(feature, origin=replace(origin, datatypes=datatypes))
        features.append(feature)
    return replace(theory, schema=replace(theory.schema, features=tuple(features)))


def _remove_target_terms(theory: Theory) -> Theory:
    assert theory.schema.origin is not None
    origin = replace(theory.schema.origin, datatypes=(), terms=(), target_property="")
    return replace(theory, schema=replace(theory.schema, origin=origin))


def _choose_disjoint_names(theory: Theory, base: str | None, graph: RdfGraph) -> OwlNames:
    """Return names whose base prefixes no term of `graph`, so that the theory can be removed again."""
    names = OwlNames(theory.schema, base)
    root = NamedNode(names.base[:-1])
    if not any(names.is_generated(term) or term == root for triple in graph.iter_triples() for term in triple):
        return names
    if base is not None:
        raise ParameterError(f"base must not be a prefix of any term in the graph; got {names.base!r}")
    return _choose_disjoint_names(theory, f"{root.value}-rules", graph)


class _AssertionBuilder:
    """A builder of the assertions with which a reasoner agrees with `predict` on a table's individuals."""

    def __init__(self, theory: Theory, names: OwlNames, table: ClassTable) -> None:
        self.theory = theory
        self.names = names
        self.table = table
        self.target = TargetProperty(theory)
        values = table.build_rows(names, theory.features)
        self.columns = encode_columns(theory.schema, values, theory.features)
        self.rule_indices = theory.apply(values)

    def generate_assertions(self, as_numbers: tuple[str, ...]) -> Iterator[Triple]:
        """Yield the closed-world facts: missing values, negations, unseen categories and counts."""
        rows = self.table.rows
        yield from ((row, RDF.type, OWL.NamedIndividual) for row in rows)
        for name, column in self.columns.items():
            for row, value in zip(rows, column.tolist(), strict=True):
                if statement := self._build_statement(name, value, name in as_numbers):
                    yield row, *statement

    def _build_statement(self, name: str, value: float, as_number: bool) -> tuple[NamedNode, Any] | None:
        """Return the assertion that the encoded `value` of feature `name` needs, if any."""
        names = self.names
        feature = names.schema[name]
        access = names.get_numeric_access(name) if as_number else names.accesses[name]
        if np.isnan(value) or (not feature.is_number and value == MISSING_CODE):
            return RDF.type, names.get_missing_class(name)
        if access.is_precomputed:
            return access.predicate, make_number_literal(feature, value)
        if isinstance(access, BooleanAccess) and not value:
            return RDF.type, access.negated_class
        if names.is_enumerated(name) and value == len(feature.categories):
            return RDF.type, names.get_other_class(name)
        return None

    def generate_inferred_triples(self) -> Iterator[Triple]:
        """Yield the inferred facts on the theory's terms, so that a weaker engine predicts the same."""
        if not self.table.is_inferred:
            return
        used = set(self._list_used_terms())
        for subject, predicate, value in self.table.graph.iter_triples():
            if predicate in used or (predicate == RDF.type and value in used):
                yield subject, predicate, value

    def _list_used_terms(self) -> list[NamedNode]:
        origins = [self.theory.schema.origin, *(self.theory.schema[name].origin for name in self.theory.features)]
        iris = [
            iri for origin in origins if origin for iri in (origin.iri, origin.via) if iri and iri not in TOP_CLASS_IRIS
        ]
        return [NamedNode(iri) for iri in dict.fromkeys(iris)]

    def warn_about_limitations(self, graph: RdfGraph) -> None:
        if self.target.incompatibility_reason:
            warn_caller(f"{self.target.incompatibility_reason}, {_FALLBACK_MESSAGE}")
        if not self.table.is_inferred and (terms := find_inferable_terms(graph, self._list_used_terms())):
            warn_caller(
                f"a reasoner may infer more about {_format_term_names(terms)} than the graph states, and then "
                "give an individual two predictions or none; read the individuals with infer=True (--infer)"
            )


def _format_term_names(terms: list[NamedNode]) -> str:
    return ", ".join(map(get_local_name, terms[:MAX_DISPLAYED_NAMES]))


def to_owl(
    theory: Theory,
    base: str | None = None,
    format: str = "xml",
    rules: str = "swrl",
    *,
    graph: str | PathLike[str] | None = None,
    mapping: MappingSource = None,
    of_class: str | None = None,
) -> str:
    """Implement `Theory.to_owl`, which documents the parameters."""
    Choice(("swrl", "classes")).validate("rules", rules)
    if graph is not None:
        triples, base, prefixes = merge_theory_into_graph(theory, graph, base, rules, mapping, of_class)
        if format == "json-ld":  # rdflib would respell numbers, and drop the types of list nodes
            return serialize_flat(triples, format)
        return serialize_nested(triples, format, base, prefixes)
    if mapping is not None or of_class is not None:
        raise ParameterError("mapping and of_class apply only to merging, and require graph; got graph=None")
    names = OwlNames(theory.schema, base)
    return serialize_nested(build_ontology(theory, names, rules), format, names.base)
