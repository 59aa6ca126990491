"""Transform copies of a graph: name its blank individuals, remove merged theories, and merge aliases."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import product
from typing import Any

from pyoxigraph import BlankNode, NamedNode
from scipy.cluster.hierarchy import DisjointSet

from psyke_ext.errors import DataError
from psyke_ext.rdf.features import compute_value_key
from psyke_ext.rdf.hierarchy import ClassHierarchy, is_user_term
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import OWL, PX, RDF, SWRL, Triple, compute_natural_sort_key

_SKOLEM_NAMESPACE = "urn:psyke-ext:unnamed:"


def replace_triples(graph: RdfGraph, triples: Iterable[Triple]) -> RdfGraph:
    """Return a graph with the prefixes of `graph` and only `triples`."""
    changed = copy.copy(graph)
    changed.subject_index = {}
    for triple in triples:
        changed.add_triple(*triple)
    return changed


def find_individuals(graph: RdfGraph) -> list[Any]:
    """Return the nodes that have a user's class or property, or are the value of such a property."""
    annotations = set(graph.find_instances(OWL.AnnotationProperty))
    individuals: dict[Any, None] = {}
    for subject, by_predicate in graph.subject_index.items():
        types = by_predicate.get(RDF.type, {})
        if any(
            isinstance(node, NamedNode) and not is_user_term(node)
            for node in set(types) - {OWL.NamedIndividual, OWL.Thing}
        ):
            continue  # a class, a property, an axiom or a part of a rule
        predicates = [
            predicate for predicate in by_predicate if is_user_term(predicate) and predicate not in annotations
        ]
        if types or predicates:
            individuals[subject] = None
        values = (value for predicate in predicates for value in by_predicate[predicate])
        individuals |= {value: None for value in values if isinstance(value, BlankNode) or is_user_term(value)}
    return [node for node in individuals if RDF.first not in graph.subject_index.get(node, ())]


def skolemize_individuals(graph: RdfGraph) -> RdfGraph:
    """Return `graph` with an IRI for each blank individual, since SWRL rules apply only to named ones.

    The other blank nodes are numbered in order, so that the output is deterministic.
    """
    blanks = [node for node in find_individuals(graph) if isinstance(node, BlankNode)]
    named_count = sum(
        isinstance(node, NamedNode) and node.value.startswith(_SKOLEM_NAMESPACE) for node in graph.subject_index
    )
    replacements: dict[Any, Any] = {
        node: NamedNode(f"{_SKOLEM_NAMESPACE}{number}") for number, node in enumerate(blanks, named_count + 1)
    }

    def rename_term(term: Any) -> Any:
        if not isinstance(term, BlankNode):
            return term
        return replacements.setdefault(term, BlankNode(f"g{len(replacements):06}"))

    return replace_triples(
        graph,
        ((rename_term(subject), predicate, rename_term(value)) for subject, predicate, value in graph.iter_triples()),
    )


def find_merged_bases(graph: RdfGraph) -> list[str]:
    """Return the base IRI of each theory that has been merged into `graph`."""
    roots = [root for root in graph.find_subjects(PX.base) if OWL.Ontology not in graph.get_objects(root, RDF.type)]
    return [graph.get_object(root, PX.base).value for root in roots]


def remove_merged_theories(graph: RdfGraph, bases: list[str]) -> RdfGraph:
    """Return `graph` as it was before the theories with `bases` were merged into it."""
    if not bases:
        return graph
    roots = {NamedNode(base[:-1]) for base in bases}

    def is_generated(term: Any) -> bool:
        return term in roots or (isinstance(term, NamedNode) and term.value.startswith(tuple(bases)))

    nodes = [node for node in graph.subject_index if is_generated(node) or _is_merged_rule(graph, node, is_generated)]
    generated_nodes = _compute_blank_node_closure(graph, nodes)
    retained = []
    for subject, predicate, value in graph.iter_triples():
        if is_generated(predicate) and (original := graph.get_object(predicate, PX.recordedFrom)):
            retained.append((subject, original, value))
        elif not (subject in generated_nodes or is_generated(predicate) or is_generated(value)):
            retained.append((subject, predicate, value))
    return replace_triples(graph, retained)


def _is_merged_rule(graph: RdfGraph, node: Any, is_generated: Callable[[Any], bool]) -> bool:
    """Identify a merged rule by its head, since an editor may have removed its IRI."""
    head = graph.get_object(node, SWRL.head)
    parts = _compute_blank_node_closure(graph, [] if head is None else [head])
    object_sets = (values for part in parts for values in graph.subject_index.get(part, {}).values())
    return any(is_generated(value) for values in object_sets for value in values)


def _compute_blank_node_closure(graph: RdfGraph, nodes: list[Any]) -> set[Any]:
    """Return `nodes` and the blank nodes that are reachable from them through blank nodes."""
    closure = set(nodes)
    pending = list(nodes)
    while pending:
        values = (value for values in graph.subject_index.get(pending.pop(), {}).values() for value in values)
        parts = {value for value in values if isinstance(value, BlankNode)} - closure
        closure |= parts
        pending += parts
    return closure


def merge_aliases(
    graph: RdfGraph, preferred: Collection[NamedNode] = (), required: Collection[NamedNode] = ()
) -> tuple[RdfGraph, dict[Any, Any]]:
    """Return `graph` with one name for each individual, and the name that replaces each alias.

    Names are aliases if `owl:sameAs` links them, or if they share the value of an inverse functional property or of a
    key. The name that stays is a `required` one, or a `preferred` one, or else the IRI that occurs in the most
    triples. Raise DataError if two `required` names are aliases.
    """
    groups = DisjointSet()
    merged = graph
    replacements: dict[Any, Any] = {}
    while pairs := [(first, second) for first, second in _find_equal_pairs(merged) if first != second]:
        for pair in pairs:
            for node in pair:
                groups.add(node)
            groups.merge(*pair)
        replacements = _choose_canonical_names(graph, groups.subsets(), preferred, required)
        merged = replace_aliases(graph, replacements)
    return merged, replacements


def replace_aliases(graph: RdfGraph, replacements: dict[Any, Any]) -> RdfGraph:
    """Return `graph` with each alias replaced, except as a predicate or as the class in a class assertion."""
    if not replacements:
        return graph
    triples = (
        (
            replacements.get(subject, subject),
            predicate,
            value if predicate == RDF.type else replacements.get(value, value),
        )
        for subject, predicate, value in graph.iter_triples()
    )
    return replace_triples(graph, triples)


def _find_equal_pairs(graph: RdfGraph) -> Iterator[tuple[Any, Any]]:
    yield from _find_stated_pairs(graph)
    for predicate in graph.find_instances(OWL.InverseFunctionalProperty):
        yield from _find_pairs_with_equal_key(graph, graph.find_subjects(predicate), [predicate])
    if keyed_classes := graph.find_subjects(OWL.hasKey):
        hierarchy = ClassHierarchy(graph)
        for owl_class in keyed_classes:
            for key in graph.get_objects(owl_class, OWL.hasKey):
                try:
                    predicates = list(graph.iter_list(key))
                except ValueError as error:
                    raise DataError(f"the key of {owl_class} is malformed: {error}") from error
                yield from _find_pairs_with_equal_key(graph, hierarchy.list_members(owl_class), predicates)


def _find_stated_pairs(graph: RdfGraph) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs that `owl:sameAs` links, unless one is a class or a property: those keep their axioms."""
    pairs = graph.find_pairs(OWL.sameAs)
    if not pairs:
        return
    vocabulary = {value if predicate == RDF.type else predicate for _, predicate, value in graph.iter_triples()}
    vocabulary.update(graph.find_instances(OWL.Class))
    for subject, value in pairs:
        if isinstance(value, NamedNode | BlankNode) and vocabulary.isdisjoint((subject, value)):
            yield subject, value


def _find_pairs_with_equal_key(graph: RdfGraph, individuals: list[Any], key: list[Any]) -> Iterator[tuple[Any, Any]]:
    if not key or not all(map(is_user_term, key)):
        return
    by_key_value = defaultdict(list)
    for node in individuals:
        columns = [
            [compute_value_key(node, predicate, term) for term in graph.get_objects(node, predicate)]
            for predicate in key
        ]
        for key_value in product(*columns):
            by_key_value[key_value].append(node)
    for first, *others in by_key_value.values():
        yield from ((first, other) for other in others)


def _choose_canonical_names(
    graph: RdfGraph, groups: list[set[Any]], preferred: Collection[NamedNode], required: Collection[NamedNode]
) -> dict[Any, Any]:
    triple_counts = Counter(
        node
        for subject, predicate, value in graph.iter_triples()
        if predicate != OWL.sameAs
        for node in (subject, value)
    )

    def rank_name(node: Any) -> tuple[Any, ...]:
        is_iri = is_user_term(node)
        return (
            node not in required,
            node not in preferred,
            not is_iri,
            -triple_counts[node],
            compute_natural_sort_key(node.value),
        )

    replacements: dict[Any, Any] = {}
    for group in groups:
        name, *aliases = sorted(group, key=rank_name)
        if aliases[0] in required:
            raise DataError(f"the theory distinguishes {name} from {aliases[0]}, but the graph makes them the same")
        replacements |= dict.fromkeys(aliases, name)
    return replacements
