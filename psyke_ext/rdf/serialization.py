"""Serialize triples at full precision and in a deterministic order.

rdflib nests lists and blank nodes, which makes rules readable. pyoxigraph does not, but is much faster on many rows.
"""

import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, override

import pyoxigraph
import rdflib
from pyoxigraph import BlankNode, Literal, NamedNode
from rdflib.plugins.serializers.turtle import OBJECT, VERB, TurtleSerializer

from psyke_ext.errors import DataError
from psyke_ext.rdf.media_types import MEDIA_TYPES
from psyke_ext.rdf.terms import OWL, PREFIXES, SWRL, XSD, Triple, compute_natural_sort_key
from psyke_ext.validation import Choice

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FINITE_DOUBLE = re.compile(r"-?[\d.]+(e[-+]\d+)?")
# The lexical forms that Turtle's short form for a literal preserves.
_SHORT_FORMS = {
    XSD.integer.value: re.compile(r"0|-?[1-9][0-9]*"),
    XSD.decimal.value: re.compile(r"-?[0-9]+\.[0-9]+"),
    XSD.boolean.value: re.compile("true|false"),
}
_RULE_CLASS = re.compile(r"[#/]Rule\d+$")
_ATOM_TYPE = re.compile(rf"{re.escape(SWRL.iri)}\w+Atom")


def serialize_nested(triples: Sequence[Triple], format: str, base: str, prefixes: Mapping[str, str] = {}) -> str:
    """Serialize `triples` with nested blank nodes. `base` gets the prefix "model", unless `prefixes` has it."""
    _check_format(format, triples)
    graph = rdflib.Graph("SimpleMemory", bind_namespaces="none")
    for prefix, iri in (_build_prefixes(base) | dict(prefixes)).items():
        graph.bind(prefix, iri)
    for subject, predicate, value in triples:
        graph.add((_to_rdflib_term(subject), _to_rdflib_term(predicate), _to_rdflib_term(value)))

    if format == "turtle":
        stream = io.BytesIO()
        try:
            _RuleTurtleSerializer(graph).serialize(stream)
        except RecursionError:
            raise DataError("the graph's blank nodes are nested too deeply for Turtle; write another syntax") from None
        return stream.getvalue().decode()
    text = graph.serialize(format=format)
    if format == "json-ld":  # rdflib lists the nodes in no fixed order
        nodes = sorted(json.loads(text), key=lambda node: node["@id"])
        return json.dumps(nodes, indent=1, ensure_ascii=False, sort_keys=True) + "\n"
    return text


def serialize_flat(triples: Sequence[Triple], format: str, base: str | None = None) -> str:
    """Serialize `triples` in their order, without nesting. `base` gets the prefix "model"."""
    _check_format(format, triples)
    syntax = pyoxigraph.RdfFormat.from_media_type(MEDIA_TYPES[format])
    statements = (pyoxigraph.Triple(*triple) for triple in triples)
    content = pyoxigraph.serialize(statements, None, syntax, prefixes=_build_prefixes(base) if base else None)
    return (content or b"").decode()


def _build_prefixes(base: str) -> dict[str, str]:
    return {**PREFIXES, "prov": "http://www.w3.org/ns/prov#", "model": base}


def _check_format(format: str, triples: Iterable[Triple]) -> None:
    Choice(MEDIA_TYPES).validate("format", format)
    if format != "xml":
        return
    for _, _, value in triples:
        if isinstance(value, Literal) and _INVALID_XML_CHARACTER.search(value.value):
            raise DataError(f"XML cannot hold the control character in {value.value!r:.60}; write Turtle instead")


def _to_rdflib_term(term: NamedNode | BlankNode | Literal) -> Any:
    if isinstance(term, NamedNode):
        return rdflib.URIRef(term.value)
    if isinstance(term, BlankNode):
        return rdflib.BNode(term.value)
    if isinstance(term, pyoxigraph.Triple) or term.direction:
        raise DataError(f"a merged graph is written as RDF 1.1, which cannot hold the term {term!s:.100}")
    if term.language:
        return rdflib.Literal(term.value, lang=term.language)
    return rdflib.Literal(term.value, datatype=term.datatype.value, normalize=False)


class _RuleTurtleSerializer(TurtleSerializer):
    """A serializer that writes rules first, with one line for each atom, and feature annotations last."""

    @override
    def orderSubjects(self) -> list[Any]:
        subjects = super().orderSubjects()
        named = sorted((node for node in subjects if isinstance(node, rdflib.URIRef)), key=self._compute_sort_key)
        return named + [node for node in subjects if not isinstance(node, rdflib.URIRef)]

    def _compute_sort_key(self, node: rdflib.URIRef) -> tuple[int, str]:
        types = set(map(str, self.store.objects(node, rdflib.RDF.type)))
        is_rule_class = OWL.Class.value in types and _RULE_CLASS.search(node) is not None
        sections = [OWL.Ontology.value in types, is_rule_class, SWRL.Imp.value in types, bool(types), True]
        return sections.index(True), compute_natural_sort_key(node)

    @override
    def p_squared(self, node: Any, position: int, newline: bool = False) -> bool:
        types = [str(node_type) for node_type in self.store.objects(node, rdflib.RDF.type)]
        is_atom = isinstance(node, rdflib.BNode) and len(types) == 1 and _ATOM_TYPE.fullmatch(types[0])
        if not is_atom or node in self._serialized or self._references[node] > 1:
            return super().p_squared(node, position, newline)
        self.subjectDone(node)
        self.write("\n        [")
        for index, (predicate, value) in enumerate(self.store.predicate_objects(node)):
            self.write(" ;" if index else "")
            self.path(predicate, VERB)
            self.path(value, OBJECT)
        self.write(" ]")
        return True

    @override
    def label(self, node: Any, position: int) -> str:
        """Write doubles at full precision: rdflib's short form keeps seven digits."""
        datatype = str(node.datatype) if isinstance(node, rdflib.Literal) else None
        if datatype == XSD.double.value and _FINITE_DOUBLE.fullmatch(node):
            return str(node) if "e" in node else f"{node}e0"  # without an exponent, it would be a decimal
        if datatype == XSD.string.value:
            return str(Literal(str(node)))  # in quotes, with escapes, and with no datatype
        if datatype == XSD.double.value or (datatype in _SHORT_FORMS and not _SHORT_FORMS[datatype].fullmatch(node)):
            return f"{Literal(str(node))}^^<{datatype}>"
        return super().label(node, position)
