"""RDF terms, the standard vocabularies, full-precision literals and a builder of triples."""

import json
import re
import struct
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any
from urllib.parse import unquote

from pyoxigraph import BlankNode, Literal, NamedNode, Variable

from psyke_ext.rules.values import Value, format_name

type Resource = NamedNode | BlankNode
type Triple = tuple[Any, NamedNode, Any]  # subject, predicate, object
type PredicateObject = tuple[NamedNode, Any]

ROW_VARIABLE = Variable("x")  # the subject of every rule


class RdfNamespace:
    """A vocabulary whose terms are attributes, such as `RDF.type`."""

    def __init__(self, iri: str) -> None:
        self.iri = iri

    def __getattr__(self, name: str) -> NamedNode:
        if name.startswith("_"):
            raise AttributeError(name)
        term = NamedNode(self.iri + name)
        setattr(self, name, term)  # cache it
        return term


RDF = RdfNamespace("http://www.w3.org/1999/02/22-rdf-syntax-ns#")
RDFS = RdfNamespace("http://www.w3.org/2000/01/rdf-schema#")
OWL = RdfNamespace("http://www.w3.org/2002/07/owl#")
XSD = RdfNamespace("http://www.w3.org/2001/XMLSchema#")
SWRL = RdfNamespace("http://www.w3.org/2003/11/swrl#")
SWRLB = RdfNamespace("http://www.w3.org/2003/11/swrlb#")
PX = RdfNamespace("urn:psyke-ext:vocabulary#")  # this library's annotations
VAR = RdfNamespace("urn:swrl:var#")  # SWRL's variables, as Protégé names them
PREFIXES = {
    "rdf": RDF.iri,
    "rdfs": RDFS.iri,
    "owl": OWL.iri,
    "xsd": XSD.iri,
    "swrl": SWRL.iri,
    "swrlb": SWRLB.iri,
    "px": PX.iri,
    "var": VAR.iri,
}

_INTEGER_TYPE_NAMES = (
    *("integer", "positiveInteger", "negativeInteger", "nonPositiveInteger", "nonNegativeInteger"),
    *("long", "int", "short", "byte", "unsignedLong", "unsignedInt", "unsignedShort", "unsignedByte"),
)
# The IRIs of datatypes, as text.
INTEGER_DATATYPES = {XSD.iri + name for name in _INTEGER_TYPE_NAMES}
NUMERIC_DATATYPES = INTEGER_DATATYPES | {XSD.decimal.value, XSD.double.value, XSD.float.value}

_MAX_DIGITS = 20
_BOOLEAN_BY_LEXICAL_FORM = {"true": True, "1": True, "false": False, "0": False}


def make_double(value: float) -> Literal:
    """Return a full-precision xsd:double. Adding zero normalizes -0.0, which Pellet orders below 0.0."""
    return Literal(repr(float(value) + 0.0), datatype=XSD.double)


def make_literal(value: Value) -> Literal:
    """Return `value` as a literal of the matching datatype."""
    if isinstance(value, bool | str):
        return Literal(value)
    if isinstance(value, float):
        return make_double(value)
    return Literal(str(value), datatype=XSD.integer)


def parse_literal(term: Literal) -> Value:
    """Return a number, a boolean or else the lexical form. Raise ValueError if that is invalid for the datatype."""
    datatype = term.datatype.value
    text = term.value
    if datatype in INTEGER_DATATYPES:
        return int(text)
    if datatype == XSD.float.value:  # engines compare the single-precision value
        return struct.unpack("f", struct.pack("f", float(text)))[0]
    if datatype in NUMERIC_DATATYPES:
        return float(text)
    if datatype != XSD.boolean.value:
        return text
    if text.strip() not in _BOOLEAN_BY_LEXICAL_FORM:
        raise ValueError(f"{text!r} is neither true nor false")
    return _BOOLEAN_BY_LEXICAL_FORM[text.strip()]


def encode_term(term: NamedNode | Literal) -> tuple[str, str]:
    """Return the text and type of `term` for `Origin.terms`. The type is "iri", a datatype, or "@" and a language."""
    if isinstance(term, NamedNode):
        return term.value, "iri"
    if term.language:
        return term.value, f"@{term.language}"
    return term.value, term.datatype.value


def decode_term(text: str, term_type: str) -> NamedNode | Literal:
    """Invert `encode_term`."""
    if term_type == "iri":
        return NamedNode(text)
    if term_type.startswith("@"):
        return Literal(text, language=term_type.removeprefix("@"))
    return Literal(text, datatype=NamedNode(term_type))


def get_local_name(node: Any) -> str:
    """Return the last part of an IRI: "Plant" for https://example.org/greenhouse#Plant."""
    parts = re.split(r"[#/:]", node.value.rstrip("#/"))
    return unquote(parts[-1])


def compute_natural_sort_key(iri: str) -> str:
    """Return a sort key with padded numbers, so that row-9 precedes row-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(_MAX_DIGITS), iri)


def compute_short_names(nodes: list[Any]) -> dict[Any, str]:
    """Return each node's local name, or its full IRI if the local name is not unique."""
    local_names = {node: get_local_name(node) for node in nodes}
    name_counts = Counter(local_names.values())
    return {node: name if name_counts[name] == 1 else node.value for node, name in local_names.items()}


class GraphBuilder:
    """Triples in insertion order. Blank nodes are numbered, so that the output is deterministic."""

    def __init__(self) -> None:
        self.triples: list[Triple] = []
        self._blank_numbers = count(1)

    def add_statements(self, subject: Any, *statements: PredicateObject) -> None:
        self.triples += [(subject, predicate, value) for predicate, value in statements]

    def declare_term(self, node: NamedNode, node_type: NamedNode, label: str | None = None) -> None:
        """Add the type of `node`, such as owl:Class, and its label, if any."""
        self.add_statements(node, (RDF.type, node_type))
        if label is not None:
            self.add_statements(node, (RDFS.label, Literal(format_name(label))))

    def add_blank_node(self, *statements: PredicateObject) -> BlankNode:
        """Return a new blank node that is the subject of `statements`."""
        node = BlankNode(f"n{next(self._blank_numbers):06}")
        self.add_statements(node, *statements)
        return node

    def add_list(self, items: Sequence[Any]) -> Any:
        """Add an RDF list, and return its first node."""
        rest: Any = RDF.nil
        for item in reversed(items):
            rest = self.add_blank_node((RDF.first, item), (RDF.rest, rest))
        return rest


def make_json_literal(value: object) -> Literal:
    """Return `value` as a JSON string, for an annotation that has no OWL equivalent."""
    return Literal(json.dumps(value, ensure_ascii=False))
