"""Translate OWL/XML into triples, by the W3C's "OWL 2 Mapping to RDF Graphs" and the RDF encoding of SWRL.

An *axiom* is a child of the root element. Its children are its annotations and then its *operands*: entities, literals
and expressions. An expression becomes a blank node. The tables map elements to RDF terms.
"""

import re
from collections.abc import Sequence
from itertools import count, pairwise
from typing import Any
from urllib.parse import urljoin
from xml.etree.ElementTree import Element

from pyoxigraph import BlankNode, Literal, NamedNode

from psyke_ext.rdf.terms import OWL, RDF, RDFS, SWRL, XSD, PredicateObject, Triple

_XML_NAMESPACE = "{http://www.w3.org/XML/1998/namespace}"
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_STANDARD_PREFIXES = {"rdf": RDF.iri, "rdfs": RDFS.iri, "owl": OWL.iri, "xsd": XSD.iri}

_ENTITIES = {
    "Class": OWL.Class,
    "Datatype": RDFS.Datatype,
    "ObjectProperty": OWL.ObjectProperty,
    "DataProperty": OWL.DatatypeProperty,
    "AnnotationProperty": OWL.AnnotationProperty,
    "NamedIndividual": OWL.NamedIndividual,
    "Variable": SWRL.Variable,
}

# Expressions: the type of the blank node, and the predicate that leads to the list of operands.
_COLLECTIONS = {
    "ObjectIntersectionOf": (OWL.Class, OWL.intersectionOf),
    "ObjectUnionOf": (OWL.Class, OWL.unionOf),
    "ObjectOneOf": (OWL.Class, OWL.oneOf),
    "DataIntersectionOf": (RDFS.Datatype, OWL.intersectionOf),
    "DataUnionOf": (RDFS.Datatype, OWL.unionOf),
    "DataOneOf": (RDFS.Datatype, OWL.oneOf),
}
# Expressions and atoms: the type of the blank node, and a predicate for each operand.
_RECORDS = {
    "ObjectComplementOf": (OWL.Class, OWL.complementOf),
    "DataComplementOf": (RDFS.Datatype, OWL.datatypeComplementOf),
    "ObjectSomeValuesFrom": (OWL.Restriction, OWL.onProperty, OWL.someValuesFrom),
    "ObjectAllValuesFrom": (OWL.Restriction, OWL.onProperty, OWL.allValuesFrom),
    "ObjectHasValue": (OWL.Restriction, OWL.onProperty, OWL.hasValue),
    "DataSomeValuesFrom": (OWL.Restriction, OWL.onProperty, OWL.someValuesFrom),
    "DataAllValuesFrom": (OWL.Restriction, OWL.onProperty, OWL.allValuesFrom),
    "DataHasValue": (OWL.Restriction, OWL.onProperty, OWL.hasValue),
    "ClassAtom": (SWRL.ClassAtom, SWRL.classPredicate, SWRL.argument1),
    "DataRangeAtom": (SWRL.DataRangeAtom, SWRL.dataRange, SWRL.argument1),
    "ObjectPropertyAtom": (SWRL.IndividualPropertyAtom, SWRL.propertyPredicate, SWRL.argument1, SWRL.argument2),
    "DataPropertyAtom": (SWRL.DatavaluedPropertyAtom, SWRL.propertyPredicate, SWRL.argument1, SWRL.argument2),
    "SameIndividualAtom": (SWRL.SameIndividualAtom, SWRL.argument1, SWRL.argument2),
    "DifferentIndividualsAtom": (SWRL.DifferentIndividualsAtom, SWRL.argument1, SWRL.argument2),
}
# The predicate of the number: without a class or data range, and with one.
_CARDINALITIES = {
    "MinCardinality": (OWL.minCardinality, OWL.minQualifiedCardinality),
    "MaxCardinality": (OWL.maxCardinality, OWL.maxQualifiedCardinality),
    "ExactCardinality": (OWL.cardinality, OWL.qualifiedCardinality),
}

# Axioms that are one triple from the first operand to the second.
_RELATIONS = {
    "SubClassOf": RDFS.subClassOf,
    "SubObjectPropertyOf": RDFS.subPropertyOf,
    "SubDataPropertyOf": RDFS.subPropertyOf,
    "SubAnnotationPropertyOf": RDFS.subPropertyOf,
    "ObjectPropertyDomain": RDFS.domain,
    "DataPropertyDomain": RDFS.domain,
    "AnnotationPropertyDomain": RDFS.domain,
    "ObjectPropertyRange": RDFS.range,
    "DataPropertyRange": RDFS.range,
    "AnnotationPropertyRange": RDFS.range,
    "InverseObjectProperties": OWL.inverseOf,
    "DatatypeDefinition": OWL.equivalentClass,
}
# Axioms that give their one operand a type.
_CHARACTERISTICS = {
    "FunctionalObjectProperty": OWL.FunctionalProperty,
    "FunctionalDataProperty": OWL.FunctionalProperty,
    "InverseFunctionalObjectProperty": OWL.InverseFunctionalProperty,
    "ReflexiveObjectProperty": OWL.ReflexiveProperty,
    "IrreflexiveObjectProperty": OWL.IrreflexiveProperty,
    "SymmetricObjectProperty": OWL.SymmetricProperty,
    "AsymmetricObjectProperty": OWL.AsymmetricProperty,
    "TransitiveObjectProperty": OWL.TransitiveProperty,
}
# Axioms that are a triple from each operand to the next.
_EQUIVALENCES = {
    "EquivalentClasses": OWL.equivalentClass,
    "EquivalentObjectProperties": OWL.equivalentProperty,
    "EquivalentDataProperties": OWL.equivalentProperty,
    "SameIndividual": OWL.sameAs,
}
# The predicate between two operands, and the type of the blank node that lists more.
_DISJOINTNESS_AXIOMS = {
    "DisjointClasses": (OWL.disjointWith, OWL.AllDisjointClasses),
    "DisjointObjectProperties": (OWL.propertyDisjointWith, OWL.AllDisjointProperties),
    "DisjointDataProperties": (OWL.propertyDisjointWith, OWL.AllDisjointProperties),
    "DifferentIndividuals": (OWL.differentFrom, OWL.AllDifferent),
}
_ASSERTIONS = ("ObjectPropertyAssertion", "DataPropertyAssertion", "AnnotationAssertion")
_NEGATIVE_ASSERTIONS = {
    "NegativeObjectPropertyAssertion": OWL.targetIndividual,
    "NegativeDataPropertyAssertion": OWL.targetValue,
}


class OwlXmlTranslator:
    """The triples of an OWL/XML document. An unknown or malformed element raises ValueError.

    Attributes
    ----------
    triples : list of (subject, predicate, object)
        In the order of the file. Some may be repeated.
    prefixes : dict
        The IRI of each prefix that the file declares.
    """

    def __init__(self, root: Element, default_base: str) -> None:
        self.triples: list[Triple] = []
        declared = [child for child in root if _get_tag(child) == "Prefix"]
        self.prefixes = {child.get("name", ""): _require_attribute(child, "IRI") for child in declared}
        self._base = root.get(f"{_XML_NAMESPACE}base") or root.get("ontologyIRI") or default_base
        self._blank_node_counter = count(1)
        self._anonymous_individuals: dict[str, BlankNode] = {}
        self._inverse_properties: dict[BlankNode, NamedNode] = {}

        ontology = self._resolve_iri(root.attrib["ontologyIRI"]) if root.get("ontologyIRI") else self._add_blank_node()
        self._add_statements(ontology, (RDF.type, OWL.Ontology))
        if root.get("versionIRI"):
            self._add_statements(ontology, (OWL.versionIRI, self._resolve_iri(root.attrib["versionIRI"])))
        self._add_annotations(ontology, root)
        for child in _get_operands(root):
            if _get_tag(child) == "Import":
                self._add_statements(ontology, (OWL.imports, self._resolve_iri(child.text or "")))
            elif _get_tag(child) != "Prefix":
                self._translate_axiom(child)

    # Axioms

    def _translate_axiom(self, axiom: Element) -> None:
        tag = _get_tag(axiom)
        if tag == "DLSafeRule":
            self._add_annotations(self._translate_rule(axiom), axiom)
        elif tag in _NEGATIVE_ASSERTIONS:
            links = (OWL.assertionProperty, OWL.sourceIndividual, _NEGATIVE_ASSERTIONS[tag])
            self._add_annotations(self._translate_record(axiom, OWL.NegativePropertyAssertion, *links), axiom)
        elif tag in _DISJOINTNESS_AXIOMS and len(_get_operands(axiom)) != 2:
            _, group_type = _DISJOINTNESS_AXIOMS[tag]
            # OWL 1's name for the members of owl:AllDifferent is the one that every tool reads.
            link = OWL.distinctMembers if group_type == OWL.AllDifferent else OWL.members
            self._add_annotations(
                self._add_blank_node((RDF.type, group_type), (link, self._add_list(self._translate_operands(axiom)))),
                axiom,
            )
        else:
            for triple in self._build_main_triples(axiom):
                self._add_annotated_triple(triple, axiom, OWL.Axiom)

    def _build_main_triples(self, axiom: Element) -> list[Triple]:
        """Return the triples that the annotations of `axiom` refer to."""
        tag = _get_tag(axiom)
        if tag in _RELATIONS:
            first, second = self._translate_operands(axiom, 2)
            if _get_tag(_get_operands(axiom)[0]) == "ObjectPropertyChain":
                return [(second, OWL.propertyChainAxiom, first)]
            return [(first, _RELATIONS[tag], second)]
        if tag in _ASSERTIONS:
            predicate, subject, value = self._translate_operands(axiom, 3)
            if predicate in self._inverse_properties:
                return [(value, self._inverse_properties[predicate], subject)]
            return [(subject, predicate, value)]
        if tag in _CHARACTERISTICS:
            (subject,) = self._translate_operands(axiom, 1)
            return [(subject, RDF.type, _CHARACTERISTICS[tag])]
        if tag in _EQUIVALENCES:
            return [(first, _EQUIVALENCES[tag], second) for first, second in pairwise(self._translate_operands(axiom))]
        if tag in _DISJOINTNESS_AXIOMS:
            first, second = self._translate_operands(axiom, 2)
            return [(first, _DISJOINTNESS_AXIOMS[tag][0], second)]
        if tag == "Declaration":
            return [self._translate_declaration(axiom)]
        if tag == "ClassAssertion":
            owl_class, individual = self._translate_operands(axiom, 2)
            return [(individual, RDF.type, owl_class)]
        if tag in ("DisjointUnion", "HasKey"):
            owl_class, *others = self._translate_operands(axiom)
            return [(owl_class, OWL.hasKey if tag == "HasKey" else OWL.disjointUnionOf, self._add_list(others))]
        raise ValueError(f"<{tag}> is not an axiom of OWL 2")

    def _translate_declaration(self, axiom: Element) -> Triple:
        (entity,) = self._translate_operands(axiom, 1)
        kind = _get_tag(_get_operands(axiom)[0])
        if kind not in _ENTITIES:
            raise ValueError(f"<Declaration> cannot declare a <{kind}>")
        return entity, RDF.type, _ENTITIES[kind]

    def _translate_rule(self, rule: Element) -> BlankNode:
        if [_get_tag(part) for part in _get_operands(rule)] != ["Body", "Head"]:
            raise ValueError("<DLSafeRule> needs a <Body> and then a <Head>")
        return self._translate_record(rule, SWRL.Imp, SWRL.body, SWRL.head)

    # Annotations

    def _add_annotated_triple(self, triple: Triple, element: Element, node_type: NamedNode) -> None:
        """Add `triple` and, if `element` has annotations, a reification node that carries them."""
        subject, predicate, value = triple
        if isinstance(subject, Literal) or not isinstance(predicate, NamedNode):
            raise ValueError(f"<{_get_tag(element)}> has its operands in the wrong order")
        self.triples.append(triple)
        if _get_annotations(element):
            parts = ((OWL.annotatedSource, subject), (OWL.annotatedProperty, predicate), (OWL.annotatedTarget, value))
            self._add_annotations(self._add_blank_node((RDF.type, node_type), *parts), element)

    def _add_annotations(self, node: Any, element: Element) -> None:
        for annotation in _get_annotations(element):
            predicate, value = self._translate_operands(annotation, 2)
            self._add_annotated_triple((node, predicate, value), annotation, OWL.Annotation)

    # Operands

    def _translate_operands(self, element: Element, expected_count: int | None = None) -> list[Any]:
        operands = _get_operands(element)
        if expected_count not in (None, len(operands)):
            raise ValueError(f"<{_get_tag(element)}> must have {expected_count} operands; got {len(operands)}")
        return [self._translate_operand(operand) for operand in operands]

    def _translate_operand(self, element: Element) -> Any:
        tag = _get_tag(element)
        if tag in _ENTITIES:
            return self._translate_entity(element)
        if tag == "Literal":
            return self._translate_literal(element)
        if tag == "IRI":
            return self._resolve_iri(element.text or "")
        if tag == "AbbreviatedIRI":
            return self._expand_abbreviation(element.text or "")
        if tag == "AnonymousIndividual":
            return self._anonymous_individuals.setdefault(_require_attribute(element, "nodeID"), self._add_blank_node())
        if tag in ("Body", "Head"):
            return self._add_list(self._translate_operands(element), (RDF.type, SWRL.AtomList))
        if tag == "ObjectPropertyChain":
            return self._add_list(self._translate_operands(element))
        return self._translate_expression(element)

    def _translate_expression(self, element: Element) -> BlankNode:
        tag = _get_tag(element)
        if tag in _RECORDS:
            return self._translate_record(element, *_RECORDS[tag])
        if tag in _COLLECTIONS:
            node_type, link = _COLLECTIONS[tag]
            return self._add_blank_node(
                (RDF.type, node_type), (link, self._add_list(self._translate_operands(element)))
            )
        if tag.removeprefix("Object").removeprefix("Data") in _CARDINALITIES:
            return self._translate_cardinality(element)
        if tag == "ObjectInverseOf":
            (predicate,) = self._translate_operands(element, 1)
            inverse = self._add_blank_node((OWL.inverseOf, predicate))
            self._inverse_properties[inverse] = predicate
            return inverse
        if tag == "ObjectHasSelf":
            node = self._translate_record(element, OWL.Restriction, OWL.onProperty)
            self._add_statements(node, (OWL.hasSelf, Literal(True)))
            return node
        if tag == "DatatypeRestriction":
            datatype, *facets = self._translate_operands(element)
            restrictions = (OWL.withRestrictions, self._add_list(facets))
            return self._add_blank_node((RDF.type, RDFS.Datatype), (OWL.onDatatype, datatype), restrictions)
        if tag == "FacetRestriction":
            (limit,) = self._translate_operands(element, 1)
            return self._add_blank_node((self._resolve_iri(_require_attribute(element, "facet")), limit))
        if tag == "BuiltInAtom":
            arguments = (SWRL.arguments, self._add_list(self._translate_operands(element)))
            return self._add_blank_node(
                (RDF.type, SWRL.BuiltinAtom), (SWRL.builtin, self._read_iri(element)), arguments
            )
        raise ValueError(f"<{tag}> is not an operand of an axiom of OWL 2")

    def _translate_record(self, element: Element, node_type: NamedNode, *links: NamedNode) -> BlankNode:
        return self._add_blank_node(
            (RDF.type, node_type), *zip(links, self._translate_operands(element, len(links)), strict=True)
        )

    def _translate_cardinality(self, element: Element) -> BlankNode:
        tag = _get_tag(element)
        unqualified_link, qualified_link = _CARDINALITIES[tag.removeprefix("Object").removeprefix("Data")]
        number = Literal(_require_attribute(element, "cardinality"), datatype=XSD.nonNegativeInteger)
        if len(_get_operands(element)) == 1:
            node = self._translate_record(element, OWL.Restriction, OWL.onProperty)
            self._add_statements(node, (unqualified_link, number))
            return node
        filler_link = OWL.onClass if tag.startswith("Object") else OWL.onDataRange
        node = self._translate_record(element, OWL.Restriction, OWL.onProperty, filler_link)
        self._add_statements(node, (qualified_link, number))
        return node

    def _translate_entity(self, element: Element) -> NamedNode:
        """Return an entity's IRI, and declare its type: in RDF only a declaration gives it."""
        node = self._read_iri(element)
        if not node.value.startswith(tuple(_STANDARD_PREFIXES.values())):
            self._add_statements(node, (RDF.type, _ENTITIES[_get_tag(element)]))
        return node

    def _translate_literal(self, element: Element) -> Literal:
        text = element.text or ""
        language = element.get(f"{_XML_NAMESPACE}lang")
        if language:
            return Literal(text, language=language)
        datatype = self._resolve_iri(element.get("datatypeIRI", XSD.string.value))
        return Literal(text) if datatype in (RDF.PlainLiteral, RDF.langString) else Literal(text, datatype=datatype)

    # IRIs

    def _read_iri(self, element: Element) -> NamedNode:
        if "abbreviatedIRI" in element.attrib:
            return self._expand_abbreviation(element.attrib["abbreviatedIRI"])
        return self._resolve_iri(_require_attribute(element, "IRI"))

    def _expand_abbreviation(self, abbreviation: str) -> NamedNode:
        prefix, colon, rest = abbreviation.strip().partition(":")
        if not colon:  # older versions of Protégé leave out the colon of the default prefix
            prefix, rest = "", prefix
        namespace = self.prefixes.get(prefix, _STANDARD_PREFIXES.get(prefix))
        if namespace is None:
            raise ValueError(f"the prefix of {abbreviation!r} is not declared")
        return self._resolve_iri(namespace + rest)

    def _resolve_iri(self, reference: str) -> NamedNode:
        """Resolve `reference` as Protégé writes it: "/Cat" is appended to the base, and not to its host."""
        iri = reference.strip()
        if iri.startswith(("./", "../")):
            iri = urljoin(self._base, iri)
        elif iri.startswith("#"):
            iri = self._base.partition("#")[0] + iri
        elif not _SCHEME.match(iri):
            iri = self._base + iri
        try:
            return NamedNode(iri)
        except ValueError as error:
            raise ValueError(f"{iri!r} is not a valid IRI: {error}") from error

    # Triples

    def _add_statements(self, subject: Any, *statements: PredicateObject) -> None:
        self.triples += [(subject, predicate, value) for predicate, value in statements]

    def _add_blank_node(self, *statements: PredicateObject) -> BlankNode:
        node = BlankNode(f"owx{next(self._blank_node_counter)}")
        self._add_statements(node, *statements)
        return node

    def _add_list(self, items: Sequence[Any], *cell_statements: PredicateObject) -> Any:
        rest: Any = RDF.nil
        for item in reversed(items):
            rest = self._add_blank_node(*cell_statements, (RDF.first, item), (RDF.rest, rest))
        return rest


def _get_tag(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return element.tag.rpartition("}")[2]


def _get_annotations(element: Element) -> list[Element]:
    return [child for child in element if _get_tag(child) == "Annotation"]


def _get_operands(element: Element) -> list[Element]:
    return [child for child in element if _get_tag(child) != "Annotation"]


def _require_attribute(element: Element, name: str) -> str:
    if name not in element.attrib:
        raise ValueError(f"<{_get_tag(element)}> has no attribute {name}")
    return element.attrib[name]
