"""Build the triples of a theory's ontology: declarations, rules and annotations.

The rules are class definitions or implications. Each implication takes the simplest form that OWL has for it: one with
no body becomes facts, one from a class to classes becomes subclass axioms, and the rest are SWRL rules.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.formats.notes import DEFERRED_NOTE, build_theory_notes
from psyke_ext.formats.owl.class_definitions import define_rule_classes
from psyke_ext.formats.owl.names import (
    BooleanAccess,
    FeatureAccess,
    OwlNames,
    TargetProperty,
    describe_time_unit,
    get_feature_datatype,
    make_property_atom,
)
from psyke_ext.formats.owl.provenance import write_provenance
from psyke_ext.formats.owl.swrl_translation import SwrlTranslation
from psyke_ext.rdf.features import TOP_CLASS_IRIS
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.swrl import Implication, SwrlAtom, make_class_atom, write_implication
from psyke_ext.rdf.terms import (
    NUMERIC_DATATYPES,
    OWL,
    PX,
    RDF,
    RDFS,
    XSD,
    GraphBuilder,
    Triple,
    get_local_name,
    make_double,
    make_json_literal,
    make_literal,
)
from psyke_ext.rules.equations import Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.rendering import format_statistics_note
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.serialization import FORMAT_VERSION
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name


def declare_features(graph: GraphBuilder, names: OwlNames, ranges: bool = True) -> None:
    """Declare the row class, and a property for each feature that came from a table.

    Terms of the user's ontology are declared where they are used, and get no axioms.
    """
    graph.declare_term(names.row_class, OWL.Class, None if names.schema.origin else "row")
    for feature in names.schema.features:
        if feature.origin:
            continue
        node = names.properties[feature.name]
        graph.declare_term(node, OWL.DatatypeProperty, feature.name)
        graph.add_statements(node, (RDF.type, OWL.FunctionalProperty), (RDFS.domain, names.row_class))
        if ranges:
            graph.add_statements(node, (RDFS.range, get_feature_datatype(feature)))
        if note := describe_time_unit(feature):
            graph.add_statements(node, (RDFS.comment, Literal(note)))


def annotate_feature(graph: GraphBuilder, node: NamedNode, position: int, feature: Feature) -> None:
    """Annotate `node` with the column index and the JSON of `feature`."""
    fields = Schema((feature,)).to_dict()["features"][0]
    graph.add_statements(node, (PX.position, make_literal(position)), (PX.feature, make_json_literal(fields)))


def declare_value_terms(graph: GraphBuilder, names: OwlNames, features: Iterable[str]) -> None:
    """Declare the access terms of `features`, their categories, and the classes for missing or unseen values."""
    for name in features:
        if names.schema[name].origin:
            _declare_access(graph, names, name, names.accesses[name])
        graph.declare_term(names.get_missing_class(name), OWL.Class, f"{format_name(name)} is missing")
        if names.is_enumerated(name):
            graph.declare_term(names.get_other_class(name), OWL.Class, f"{format_name(name)} has another value")
        for term in names.get_category_terms(name).values():
            if isinstance(term, NamedNode):
                graph.declare_term(term, OWL.NamedIndividual)


def declare_numeric_properties(graph: GraphBuilder, names: OwlNames, features: Iterable[str]) -> None:
    """Declare a numeric property for each of `features` that the graph stores as dates."""
    for name in features:
        if names.accesses[name].date_type:
            _declare_access(graph, names, name, names.get_numeric_access(name))


def _declare_access(graph: GraphBuilder, names: OwlNames, name: str, access: FeatureAccess) -> None:
    if access.via:
        graph.declare_term(access.via, OWL.ObjectProperty)
    if access.is_precomputed:
        graph.declare_term(access.predicate, OWL.DatatypeProperty, name)
        scale = names.schema[name].time_scale
        graph.add_statements(access.predicate, *([(RDFS.comment, Literal(scale.meaning))] if scale else []))
    elif not isinstance(access, BooleanAccess):
        graph.declare_term(
            access.predicate, OWL.ObjectProperty if names.has_individuals(name) else OWL.DatatypeProperty
        )
    else:
        graph.declare_term(access.negated_class, OWL.Class, f"not: {name}")
        if isinstance(access.term, NamedNode):
            graph.declare_term(access.predicate, OWL.ObjectProperty)
            graph.declare_term(access.term, OWL.NamedIndividual)
        elif access.predicate.value not in TOP_CLASS_IRIS:
            graph.declare_term(access.predicate, OWL.Class if access.term is None else OWL.DatatypeProperty)


def declare_annotations(graph: GraphBuilder) -> None:
    """Declare the annotation properties of this library that `graph` uses so far."""
    predicates = dict.fromkeys(predicate for _, predicate, _ in graph.triples)
    for predicate in predicates:
        if predicate.value.startswith(PX.iri):
            graph.declare_term(predicate, OWL.AnnotationProperty)


def add_implications(graph: GraphBuilder, translation: SwrlTranslation) -> None:
    """Add the implications of `translation`, and declare their helper terms."""
    _declare_helpers(graph, translation)
    rules = []
    for implication in _merge_implications(translation):
        if not implication.body:
            for atom in implication.head:
                graph.add_statements(atom.arguments[0], (atom.predicate, atom.arguments[1]))
        elif _is_subclass_axiom(implication, translation):
            graph.add_statements(
                implication.body[0].predicate, *((RDFS.subClassOf, atom.predicate) for atom in implication.head)
            )
        else:
            rules.append(implication)
    for number, implication in enumerate(rules, 1):
        node = translation.names.make_term(f"swrl-{number:03}")
        write_implication(graph, node, implication)
        graph.add_statements(node, (RDFS.comment, Literal(_format_implication(implication))))


def read_axiom_implications(graph: RdfGraph, names: OwlNames) -> Iterator[Implication]:
    """Yield the implications that `add_implications` wrote as facts or subclass axioms."""
    for subject in filter(names.is_generated, graph.subject_index):
        for of_individuals in (False, True):
            membership_property = names.get_membership_property(of_individuals)
            for term in graph.get_objects(subject, membership_property):
                yield Implication(
                    f"the set {get_local_name(subject)}", (), (make_property_atom(membership_property, subject, term),)
                )
        for parent in filter(names.is_helper_class, graph.get_objects(subject, RDFS.subClassOf)):
            name = f"{get_local_name(subject)} is a subclass of {get_local_name(parent)}"
            yield Implication(name, (make_class_atom(subject),), (make_class_atom(parent),))


def _declare_helpers(graph: GraphBuilder, translation: SwrlTranslation) -> None:
    types = {}
    for implication in translation.implications:
        for atom in implication.head:
            types[atom.predicate] = _get_predicate_type(atom)
            types[atom.arguments[0]] = OWL.NamedIndividual
    for node, label in translation.helper_labels.items():
        graph.declare_term(node, types.get(node, OWL.Class), label)


def _get_predicate_type(atom: SwrlAtom) -> NamedNode:
    if atom.is_class:
        return OWL.Class
    return OWL.DatatypeProperty if atom.is_data_property else OWL.ObjectProperty


def _merge_implications(translation: SwrlTranslation) -> list[Implication]:
    """Merge implications with equal bodies and only helper classes as heads: rules often share a failure."""
    by_key: dict[Any, Implication] = {}
    for position, implication in enumerate(translation.implications):
        key = frozenset(implication.body) if _has_only_helper_conclusions(implication, translation) else position
        earlier = by_key.setdefault(key, implication)
        if earlier is not implication:
            names = dict.fromkeys([*earlier.name.split(", "), implication.name])
            head = tuple(dict.fromkeys(earlier.head + implication.head))
            by_key[key] = Implication(", ".join(names), earlier.body, head)
    return list(by_key.values())


def _has_only_helper_conclusions(implication: Implication, translation: SwrlTranslation) -> bool:
    return all(atom.is_class and atom.predicate in translation.helper_labels for atom in implication.head)


def _is_subclass_axiom(implication: Implication, translation: SwrlTranslation) -> bool:
    """Return whether `implication` can be a subclass axiom. The user's classes never get one."""
    first, *others = implication.body
    is_generated_class = first.is_class and translation.names.is_generated(first.predicate)
    return is_generated_class and not others and _has_only_helper_conclusions(implication, translation)


def _format_implication(implication: Implication) -> str:
    """Return the notation of ontology editors, since a rule's RDF encoding is hard to read."""
    return f"{_format_atoms(implication.body)} -> {_format_atoms(implication.head)}"


def _format_atoms(atoms: Sequence[SwrlAtom]) -> str:
    return ", ".join(
        f"{get_local_name(atom.predicate)}({', '.join(map(_format_argument, atom.arguments))})" for atom in atoms
    )


def _format_argument(term: Any) -> str:
    if isinstance(term, Variable):
        return str(term)
    if isinstance(term, NamedNode):
        return get_local_name(term)
    if term.datatype.value in NUMERIC_DATATYPES or term.datatype == XSD.boolean:
        return term.value.removesuffix(".0")
    return repr(term.value)


def build_ontology(
    theory: Theory, names: OwlNames, rules: str = "swrl", declare_ranges: bool = True, is_merged: bool = False
) -> list[Triple]:
    """Return the triples of `to_owl`. Without `declare_ranges`, feature properties accept any datatype.

    A file has one ontology header, so with `is_merged` the theory's annotations are attached to an individual instead.
    """
    graph = GraphBuilder()
    _annotate_theory(graph, theory, names, OWL.NamedIndividual if is_merged else OWL.Ontology)
    declare_features(graph, names, declare_ranges)
    for position, feature in enumerate(theory.schema.features):
        annotate_feature(graph, names.make_term(names.identifiers[feature.name]), position, feature)
    declare_value_terms(graph, names, theory.features)
    declare_numeric_properties(graph, names, find_numeric_features(theory, rules))
    _declare_outcomes(graph, names)
    _declare_target(graph, theory)
    if theory.defers:
        graph.declare_term(names.deferred_class, OWL.Class, "ask the model")
        graph.add_statements(names.deferred_class, (RDFS.comment, Literal(DEFERRED_NOTE)))
    for number, rule in enumerate(theory.rules, 1):
        _annotate_rule(graph, names.get_rule_class(number), number, rule)
    if rules == "swrl":
        add_implications(graph, SwrlTranslation(theory, names))
    else:
        define_rule_classes(graph, theory, names)
    declare_annotations(graph)
    return list(dict.fromkeys(graph.triples))


def build_graph_target_annotation(names: OwlNames) -> list[Triple]:
    """Return an annotation with the graph's terms for the target, for rules that do not conclude those terms."""
    graph = GraphBuilder()
    graph.add_statements(
        NamedNode(names.base[:-1]), (PX.graphTarget, make_json_literal(names.schema.to_dict()["origin"]))
    )
    declare_annotations(graph)
    return graph.triples


def find_numeric_features(theory: Theory, rules: str) -> tuple[str, ...]:
    """Return the features that the rule form `rules` needs as numbers, even if they are dates."""
    inputs = {term.feature for rule in theory.rules for term in rule.output.input_terms}
    return tuple(name for name in theory.features if name in inputs or rules == "classes")


def _annotate_theory(graph: GraphBuilder, theory: Theory, names: OwlNames, root_type: NamedNode) -> None:
    root = NamedNode(names.base[:-1])  # without the closing "#" or "/"
    target_fields = replace(theory.schema, features=()).to_dict()
    graph.declare_term(root, root_type, f"Rules for {theory.schema.target}")
    graph.add_statements(
        root,
        (PX.generator, Literal("psyke-ext")),
        (PX.formatVersion, make_literal(FORMAT_VERSION)),
        (PX.method, Literal(theory.method)),
        (PX.base, Literal(names.base)),
        (PX.ruleCount, make_literal(len(theory.rules))),
        (PX.target, make_json_literal(target_fields)),
    )
    graph.add_statements(root, *((RDFS.comment, Literal(note)) for note in build_theory_notes(theory)))
    if note := format_statistics_note(theory.rules, theory.certificate):
        graph.add_statements(root, (RDFS.comment, Literal(note)))
    if theory.certificate:
        graph.add_statements(root, (PX.certificate, make_json_literal(theory.certificate.to_dict())))
    write_provenance(graph, theory, names, root)


def _declare_outcomes(graph: GraphBuilder, names: OwlNames) -> None:
    if names.schema.classes is None:
        graph.declare_term(names.prediction_property, OWL.DatatypeProperty, f"predicted {names.schema.target}")
        graph.add_statements(names.prediction_property, (RDF.type, OWL.FunctionalProperty), (RDFS.range, XSD.double))
    for label, node in names.outcome_classes.items():
        graph.declare_term(node, OWL.Class, str(label) if names.is_generated(node) else None)


def _declare_target(graph: GraphBuilder, theory: Theory) -> None:
    target = TargetProperty(theory)
    if target.predicate is None:
        return
    graph.declare_term(target.predicate, OWL.ObjectProperty if target.has_individuals else OWL.DatatypeProperty)
    for term in map(target.encode_output, theory.schema.classes or ()):
        if isinstance(term, NamedNode):
            graph.declare_term(term, OWL.NamedIndividual)


def _annotate_rule(graph: GraphBuilder, node: NamedNode, number: int, rule: Rule) -> None:
    graph.declare_term(node, OWL.Class, f"rule {number}")
    graph.add_statements(node, (RDFS.comment, Literal(str(rule))))
    if rule.support is not None:
        graph.add_statements(node, (PX.support, make_literal(rule.support)))
    if rule.fidelity is not None:
        graph.add_statements(node, (PX.fidelity, make_double(rule.fidelity)))
    if rule.output.class_distribution:
        graph.add_statements(node, (PX.shares, make_json_literal(rule.output.class_distribution)))
    if rule.figures:
        graph.add_statements(node, (RDFS.comment, Literal(f"On its training rows: {rule.figures}")))
        graph.add_statements(node, (PX.figures, make_json_literal(asdict(rule.figures))))
    if isinstance(rule.output, Product) and rule.output.factors:
        # SWRL has their logarithms, from which the last digit cannot be recovered.
        graph.add_statements(node, (PX.factors, make_json_literal([factor.factor for factor in rule.output.factors])))
    if rule.risk:
        graph.add_statements(node, (RDFS.comment, Literal(f"On its training rows, {rule.risk}")))
        graph.add_statements(node, (PX.risk, make_json_literal(asdict(rule.risk))))
