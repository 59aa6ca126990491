"""Parse RDF and OWL/XML. The parsers fetch no import, context or entity.

The syntax is detected from the content, since Protégé saves every syntax as .owl.

The nesting depth is checked first: pyoxigraph recurses on JSON-LD objects, on JSON-LD terms that are defined through
other terms, and on RDF 1.2 triple terms, and a stack overflow there is a segmentation fault. Nested blank nodes and
lists in Turtle need no limit.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import pyoxigraph
from pyoxigraph import NamedNode

from psyke_ext.errors import DataError
from psyke_ext.json_parsing import parse_json
from psyke_ext.rdf.media_types import MEDIA_TYPES
from psyke_ext.rdf.owl_xml import OwlXmlTranslator
from psyke_ext.rdf.terms import OWL, RDF, Triple
from psyke_ext.validation import Choice

MAX_TRIPLE_TERM_DEPTH = 100
MAX_TERM_DEFINITION_DEPTH = 100

# Strings, IRIs, comments and escapes are matched so that a delimiter inside one is not counted.
_TURTLE_TOKEN = re.compile(
    rb"""(?P<open><<\() | (?P<close>\)>>) | << | <[^<>\s]*+> | \#[^\r\n]*+ | \\.
    | (?P<long_quote>"{3}|'{3}) (?:\\.|(?!(?P=long_quote)).)*+ (?P=long_quote)?
    | "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'?""",
    re.VERBOSE | re.DOTALL,
)

MAX_XML_DEPTH = 2_000  # pyoxigraph's time is quadratic in it, and Protégé nests two elements for each atom of a rule

_LEADING_COMMENTS = re.compile(rb"(?:\s+|#[^\n]*)*+")
# How a file starts, after any comments.
_SUPPORTED_SIGNATURES = {
    "turtle": re.compile(rb"@prefix|@base|(?i:prefix\s+\S*:|base)\s*<|<(?:https?|urn|file):"),
    "json-ld": re.compile(rb"\[?\s*\{"),
}
_UNSUPPORTED_SIGNATURES = {
    "OWL's functional syntax": re.compile(rb"(?:Prefix|Ontology)\s*\("),
    "OWL's Manchester syntax": re.compile(rb"(?:Prefix|Ontology):"),
    "the OBO format": re.compile(rb"format-version:"),
}

_DEFAULT_BASE = "urn:psyke-ext:file/"  # for the relative IRIs of a file that names no base


def check_nesting(content: bytes, format: str) -> None:
    """Raise ValueError if `content` is nested too deeply. `XmlScanner` checks the depth of XML."""
    if format == "json-ld":
        parse_json(content, object_pairs_hook=_check_contexts)
    elif format != "xml" and content.count(b"<<(") > MAX_TRIPLE_TERM_DEPTH:
        _check_triple_terms(content)


def _check_triple_terms(content: bytes) -> None:
    depth = 0
    for token in _TURTLE_TOKEN.finditer(content):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth > MAX_TRIPLE_TERM_DEPTH:
            raise ValueError(f"the nesting depth of triple terms must be at most {MAX_TRIPLE_TERM_DEPTH}")


def _check_contexts(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Check each context among the `members` of a JSON object, and return the object."""
    for key, value in members:
        if key == "@context":
            for context in value if isinstance(value, list) else [value]:
                if isinstance(context, dict):
                    _check_term_definitions(context)
    return dict(members)


def _check_term_definitions(context: dict[str, Any]) -> None:
    """Follow all references between terms one step at a time, until too few terms remain to form a long chain."""
    references = {term: _find_references(term, context) for term in context}
    terms = set(context)
    for _ in range(MAX_TERM_DEFINITION_DEPTH):
        if len(terms) <= MAX_TERM_DEFINITION_DEPTH:
            return
        terms = {reference for term in terms for reference in references[term]}
    raise ValueError(f"a chain of term definitions in @context must be at most {MAX_TERM_DEFINITION_DEPTH} long")


def _find_references(term: str, context: dict[str, Any]) -> list[str]:
    """Return the other terms of `context` that `term` or its definition uses, whole or as a prefix."""
    definition = context[term]
    values = definition.values() if isinstance(definition, dict) else [definition]
    texts = [text for text in (term, *values) if isinstance(text, str)]
    return [name for text in texts for name in (text, text.partition(":")[0]) if name != term and name in context]


def decode_text(content: str | bytes, errors: str = "strict") -> str:
    """Decode UTF-8 or UTF-16, with or without a byte order mark. Raise ValueError if `content` is neither."""
    if isinstance(content, str):
        return content.removeprefix("\ufeff")
    return content.decode(json.detect_encoding(content), errors)


def decode_xml(content: str | bytes) -> str:
    """Decode an XML document as expat does, and drop its declaration, since pyoxigraph reads only UTF-8."""
    chunks: list[str] = []
    parser = expat.ParserCreate()
    parser.XmlDeclHandler = lambda version, encoding, standalone: None
    parser.DefaultHandler = chunks.append  # receives all other text verbatim, and expands no entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise DataError(f"not valid XML: {error}") from error
    except (LookupError, ValueError) as error:
        raise DataError(f"the XML encoding must be UTF-8, UTF-16 or a single-byte encoding: {error}") from error
    return "".join(chunks)


def detect_format(content: str | bytes, declared_format: str) -> str:
    """Return the format of `content`, given that of its extension. Raise DataError if it is unsupported."""
    start = _LEADING_COMMENTS.sub(b"", decode_text(content, "replace").encode(errors="replace"), count=1)
    for name, signature in _UNSUPPORTED_SIGNATURES.items():
        if signature.match(start):
            raise DataError(f"the file is in {name}, which is not supported; save it as RDF/XML, OWL/XML or Turtle")
    if declared_format != "xml":
        return declared_format
    return next(
        (format for format, signature in _SUPPORTED_SIGNATURES.items() if signature.match(start)), declared_format
    )


class XmlScanner:
    """A single pass over an XML document, which rejects excessive nesting and unbounded entity expansion.

    Attributes
    ----------
    prefixes : dict
        The IRI of each XML namespace.
    is_owl_xml : bool
        Whether it is OWL/XML, and not RDF/XML.
    """

    def __init__(self, content: bytes) -> None:
        self.prefixes: dict[str, str] = {}
        self.is_owl_xml = False
        self._depth = 0
        self._parser = expat.ParserCreate(namespace_separator="}")
        self._parser.StartNamespaceDeclHandler = self._record_prefix
        self._parser.StartElementHandler = self._enter_element
        self._parser.EndElementHandler = self._leave_element
        try:
            self._parser.Parse(content, True)
        except (expat.ExpatError, ValueError) as error:
            syntax_name = "OWL/XML" if self.is_owl_xml else "RDF/XML"
            raise DataError(f"not valid {syntax_name}: {error}") from error

    def _record_prefix(self, prefix: str | None, iri: str | None) -> None:
        if iri:
            self.prefixes.setdefault(prefix or "", iri)

    def _enter_element(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth == 1:
            has_rdf_attribute = any(attribute.startswith(RDF.iri) for attribute in attributes)  # such as rdf:about
            self.is_owl_xml = name.rpartition("}")[2] == "Ontology" and not has_rdf_attribute
        elif self._depth > MAX_XML_DEPTH:
            line_number = self._parser.CurrentLineNumber
            raise ValueError(f"the nesting depth of elements must be at most {MAX_XML_DEPTH:,}: line {line_number}")

    def _leave_element(self, name: str) -> None:
        self._depth -= 1


class RdfGraph:
    """The triples of a file, in file order.

    The format "xml" covers every syntax of a .owl file: RDF/XML, OWL/XML, Turtle or JSON-LD.

    Attributes
    ----------
    subject_index : dict
        `subject_index[subject][predicate]` has the objects as its keys, and so serves as an ordered set.
    prefixes : dict
        The IRI of each prefix that the file declares. The default prefix is "".
    """

    def __init__(self, text: str | bytes, format: str) -> None:
        Choice(MEDIA_TYPES).validate("format", format)
        self.subject_index: dict[Any, dict[NamedNode, dict[Any, None]]] = {}
        self.prefixes: dict[str, str] = {}
        format = detect_format(text, format)
        if format != "xml":
            self._read_rdf(text, format)
            return
        content = decode_xml(text).encode()
        scanner = XmlScanner(content)
        if scanner.is_owl_xml:
            self._read_owl_xml(content)
        else:
            self._read_rdf(content, format)
            self.prefixes = scanner.prefixes

    def _read_rdf(self, text: str | bytes, format: str) -> None:
        syntax = pyoxigraph.RdfFormat.from_media_type(MEDIA_TYPES[format])
        try:
            content = decode_text(text).encode()
            check_nesting(content, format)
            parser = pyoxigraph.parse(content, syntax, base_iri=_DEFAULT_BASE)
            for quad in parser:
                predicate, value = quad.predicate, quad.object
                if isinstance(value, pyoxigraph.Triple) and predicate != RDF.reifies:
                    raise DataError(f"a triple term must be the object of rdf:reifies; got one for {predicate}")
                self.add_triple(quad.subject, predicate, value)
        except (SyntaxError, ValueError) as error:
            syntax_name = "RDF/XML" if format == "xml" else format
            raise DataError(f"not valid {syntax_name}: {error}") from error
        self.prefixes = dict(parser.prefixes)

    def _read_owl_xml(self, content: bytes) -> None:
        try:
            document = OwlXmlTranslator(ElementTree.fromstring(content), _DEFAULT_BASE)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise DataError(f"not valid OWL/XML: {error}") from error
        for triple in document.triples:
            self.add_triple(*triple)
        self.prefixes = document.prefixes

    def add_triple(self, subject: Any, predicate: NamedNode, value: Any) -> None:
        """Add a triple, unless it is a duplicate."""
        self.subject_index.setdefault(subject, {}).setdefault(predicate, {})[value] = None

    def iter_triples(self) -> Iterator[Triple]:
        """Yield each triple once, grouped by subject."""
        for subject, by_predicate in self.subject_index.items():
            for predicate, values in by_predicate.items():
                for value in values:
                    yield subject, predicate, value

    def get_objects(self, subject: Any, predicate: NamedNode) -> list[Any]:
        return list(self.subject_index.get(subject, {}).get(predicate, ()))

    def get_object(self, subject: Any, predicate: NamedNode) -> Any:
        """Return the first object of `subject` and `predicate`, or None."""
        return next(iter(self.get_objects(subject, predicate)), None)

    def find_subjects(self, predicate: NamedNode) -> list[Any]:
        """Return the subjects that have a value of `predicate`."""
        return [subject for subject, by_predicate in self.subject_index.items() if predicate in by_predicate]

    def find_instances(self, owl_class: NamedNode) -> list[Any]:
        """Return the subjects with the asserted type `owl_class`, ignoring subclasses."""
        return [
            subject
            for subject, by_predicate in self.subject_index.items()
            if owl_class in by_predicate.get(RDF.type, ())
        ]

    def find_pairs(self, predicate: NamedNode) -> list[tuple[Any, Any]]:
        """Return the subject and the object of each triple with `predicate`."""
        return [(node, value) for node in self.find_subjects(predicate) for value in self.get_objects(node, predicate)]

    def list_imports(self) -> list[str]:
        """Return the IRIs of the imported ontologies."""
        return [iri.value for _, iri in self.find_pairs(OWL.imports)]

    def iter_list(self, node: Any) -> Iterator[Any]:
        """Yield the members of an RDF list. Raise ValueError if it is malformed."""
        visited = set()
        while node != RDF.nil:
            first = self.get_objects(node, RDF.first)
            rest = self.get_objects(node, RDF.rest)
            if node in visited or len(first) != 1 or len(rest) != 1:
                raise ValueError("an RDF list is cyclic, or a cell lacks a unique rdf:first and rdf:rest")
            visited.add(node)
            yield first[0]
            node = rest[0]
