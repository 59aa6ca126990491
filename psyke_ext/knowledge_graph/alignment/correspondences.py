"""Find a term's counterpart in a graph: by the user's mapping, then by identity or equivalence, and last by name.

Equivalences come from the graph itself or from an alignment file.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import DataError, ParameterError
from psyke_ext.json_parsing import parse_json
from psyke_ext.knowledge_graph.tables import parse_graph_file
from psyke_ext.rdf.features import compute_column_names, list_properties
from psyke_ext.rdf.hierarchy import MAX_DISPLAYED_NAMES, ClassHierarchy, is_user_term
from psyke_ext.rdf.media_types import RDF_EXTENSIONS
from psyke_ext.rdf.parsing import RdfGraph, decode_text
from psyke_ext.rdf.terms import OWL, RDF, RDFS, get_local_name
from psyke_ext.rules.values import normalize_category

type MappingSource = Mapping[Any, Any] | str | PathLike[str] | None

_EQUIVALENCE_PREDICATES = (OWL.equivalentProperty, OWL.equivalentClass, OWL.sameAs)
# The Alignment format, which ontology matchers write. Its files have the namespace with and without the "#".
_ALIGNMENT_NAMESPACE = "http://knowledgeweb.semanticweb.org/heterogeneity/alignment"
_SEPARATORS = ",;\t"

_PROPERTY_TYPES = (OWL.DatatypeProperty, OWL.ObjectProperty, OWL.FunctionalProperty, RDF.Property)

type _NameIndex = dict[str, set[NamedNode]]


class Alignment:
    """Equivalences between IRIs, and the user's pairs of names.

    Attributes
    ----------
    pairs : dict
        The graph's name for each source name, both as text.
    """

    def __init__(self, graph: RdfGraph, mapping: MappingSource) -> None:
        self.pairs: dict[str, str] = {}
        self._neighbors: dict[Any, set[Any]] = defaultdict(set)
        self._possible_header: str | None = None
        self._add_equivalences(_iter_equivalences(graph))
        if isinstance(mapping, Mapping):
            self._add_pairs(mapping.items())
        elif isinstance(mapping, str | PathLike):
            try:
                self._read_file(Path(mapping))
            except DataError as error:
                raise DataError(f"the mapping {mapping}: {error}") from error
        elif mapping is not None:
            raise ParameterError(f"mapping must be a dict or the path of a file; got {mapping!r:.60}")

    def find_equivalents(self, node: NamedNode) -> set[NamedNode]:
        """Return the equivalence class of `node`, including itself."""
        equivalents = {node}
        pending = [node]
        while pending:
            new = self._neighbors.get(pending.pop(), set()) - equivalents
            equivalents |= new
            pending += new
        return {other for other in equivalents if isinstance(other, NamedNode)}

    def is_possible_header(self, name: str) -> bool:
        """Return whether `name` is in the first line of a mapping table, which may be a header."""
        return name == self._possible_header

    def _read_file(self, path: Path) -> None:
        extension = path.suffix.lower()
        if extension == ".json":
            self._add_pairs(_parse_json_pairs(path.read_bytes()))
        elif extension in (".csv", ".tsv"):
            self._add_pairs(_parse_table_pairs(path.read_bytes()))
            self._possible_header = next(iter(self.pairs)) if len(self.pairs) > 1 else None
        elif extension in RDF_EXTENSIONS:
            graph = parse_graph_file(path)
            links = [*_iter_equivalences(graph), *_iter_equivalence_cells(graph)]
            if not links:
                raise DataError("it has no owl:equivalentProperty, owl:equivalentClass or owl:sameAs")
            self._add_equivalences(links)
        else:
            raise DataError(
                f"its extension must be one of .json, .csv, .tsv, {', '.join(RDF_EXTENSIONS)}; got {extension!r}"
            )

    def _add_equivalences(self, links: Iterable[tuple[Any, Any]]) -> None:
        for one, other in links:
            if not isinstance(one, Literal) and not isinstance(other, Literal):
                self._neighbors[one].add(other)
                self._neighbors[other].add(one)

    def _add_pairs(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for source, destination in pairs:
            if destination is None or isinstance(destination, Mapping | list | tuple | set):
                raise DataError(f"{source!r} must be mapped to one name; got {destination!r:.60}")
            name = format_mapping_value(destination)
            first_name = self.pairs.setdefault(format_mapping_value(source), name)
            if first_name != name:
                raise DataError(f"{source!r} is mapped twice, to {first_name!r} and to {destination!r}")


def format_mapping_value(value: Any) -> str:
    """Return a name, a category or a label as a mapping file writes it."""
    normalized = normalize_category(value)
    return str(normalized).lower() if isinstance(normalized, bool) else str(normalized)


def _iter_equivalences(graph: RdfGraph) -> Iterator[tuple[Any, Any]]:
    for predicate in _EQUIVALENCE_PREDICATES:
        yield from graph.find_pairs(predicate)


def _iter_equivalence_cells(graph: RdfGraph) -> Iterator[tuple[Any, Any]]:
    """Yield the correspondences of the Alignment format whose relation is "="."""
    for namespace in (_ALIGNMENT_NAMESPACE, f"{_ALIGNMENT_NAMESPACE}#"):
        first, second, relation = (NamedNode(namespace + name) for name in ("entity1", "entity2", "relation"))
        for cell in graph.find_subjects(first):
            if any(term.value.strip() == "=" for term in graph.get_objects(cell, relation)):
                yield from ((graph.get_object(cell, first), other) for other in graph.get_objects(cell, second))


def _parse_json_pairs(content: bytes) -> list[tuple[str, Any]]:
    try:
        document = parse_json(content, object_pairs_hook=tuple)  # a dict would hide a name that occurs twice
    except (ValueError, RecursionError) as error:
        raise DataError(f"not valid JSON: {error}") from error
    if not isinstance(document, tuple):
        raise DataError('it must be one object, such as {"age": "years"}')
    return list(document)


def _parse_table_pairs(content: bytes) -> list[tuple[str, str]]:
    """Parse a table with the first separator that gives every line two cells."""
    try:
        text = decode_text(content)
        tables = [_parse_nonempty_rows(text, separator) for separator in _SEPARATORS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"not a table in UTF-8: {error}") from error
    invalid_lines = [[number for number, cells in table.items() if len(cells) != 2 or not cells[0]] for table in tables]
    fewest_invalid = min(invalid_lines, key=len)
    if fewest_invalid:
        raise DataError(f"line {fewest_invalid[0]} must have two cells: a name in the theory, and a name in the graph")
    lines = tables[invalid_lines.index(fewest_invalid)]
    if not lines:
        raise DataError("it is empty")
    return [(source, destination) for source, destination in lines.values()]


def _parse_nonempty_rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    lines = {}
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        while stripped and not stripped[-1]:  # a spreadsheet may save empty columns
            stripped.pop()
        if stripped:
            lines[reader.line_num] = stripped
    return lines


class TermCandidates(NamedTuple):
    """The candidates for a counterpart. Terms that the data uses are preferred to those only declared.

    A term that only an equivalence mentions is neither: it belongs to the source vocabulary.
    """

    kind_name: str  # for messages: "class", "property" or "value"
    used: frozenset[NamedNode]
    declared: frozenset[NamedNode]


class GraphVocabulary:
    """The classes, properties and individuals of a graph."""

    def __init__(self, graph: RdfGraph) -> None:
        self.graph = graph
        self.hierarchy = ClassHierarchy(graph)
        self._indexes: dict[frozenset[NamedNode], tuple[_NameIndex, _NameIndex]] = {}

    @cached_property
    def classes(self) -> TermCandidates:
        """The classes. One is used if it or a subclass has members."""
        used = self._collect_objects(RDF.type)
        new = used
        while new:
            parents = {parent for child in new for parent in self.graph.get_objects(child, RDFS.subClassOf)}
            new = _filter_user_terms(parents) - used
            used = used | new
        declared = [*self.graph.find_instances(OWL.Class), *self.graph.find_instances(RDFS.Class)]
        declared += self.graph.find_subjects(RDFS.subClassOf)
        for predicate in (RDFS.subClassOf, RDFS.domain, RDFS.range):
            declared += self._collect_objects(predicate)
        return TermCandidates("class", used, _filter_user_terms(declared))

    def find_properties(self, subjects: list[Any]) -> TermCandidates:
        """Return the properties. One is used if one of `subjects` has it."""
        return TermCandidates("property", frozenset(list_properties(self.graph, subjects)), self._all_properties)

    def find_individuals(self, values: Iterable[Any]) -> TermCandidates:
        """Return the individuals. One is used if it is among `values`."""
        return TermCandidates("value", _filter_user_terms(values), self._all_individuals)

    def collect_all_terms(self) -> TermCandidates:
        """Return the classes, properties and individuals together."""
        used = self.classes.used | self.find_properties(list(self.graph.subject_index)).used | self._linked_individuals
        return TermCandidates("term", used, self.classes.declared | self._all_properties | self._all_individuals)

    def collect_values(self, subjects: Iterable[Any], predicate: NamedNode) -> list[Any]:
        """Return the distinct values of `predicate` on `subjects`."""
        return list(dict.fromkeys(term for subject in subjects for term in self.graph.get_objects(subject, predicate)))

    def find_by_name(self, terms: TermCandidates, *names: str) -> list[NamedNode]:
        """Return the terms with an IRI, name or label in `names`. Case is ignored only if there is no exact match."""
        for candidates in (terms.used, terms.declared):
            exact, case_insensitive = self._get_name_index(candidates)
            matches = {node for text in names for node in exact.get(text, ())}
            matches = matches or case_insensitive.get(names[0].strip().casefold(), set())
            if matches:
                return sorted(matches, key=str)
        return []

    def _get_name_index(self, nodes: frozenset[NamedNode]) -> tuple[_NameIndex, _NameIndex]:
        """Return indexes of `nodes` by exact name, and by case-folded name or label."""
        if nodes not in self._indexes:
            exact: _NameIndex = defaultdict(set)
            case_insensitive: _NameIndex = defaultdict(set)
            for node, column in compute_column_names(self.graph, list(nodes)).items():
                names = [node.value, get_local_name(node)]
                for name in (*names, column):
                    exact[name].add(node)
                for name in (*names, *(label.value for label in self.graph.get_objects(node, RDFS.label))):
                    case_insensitive[name.casefold()].add(node)
            self._indexes[nodes] = exact, case_insensitive
        return self._indexes[nodes]

    def has_namespace(self, node: NamedNode) -> bool:
        """Return whether the graph has terms in the namespace of `node`."""
        return _get_namespace(node) in self._namespaces

    @cached_property
    def _all_properties(self) -> frozenset[NamedNode]:
        declared = [node for node_type in _PROPERTY_TYPES for node in self.graph.find_instances(node_type)]
        declared += [*self.graph.find_subjects(RDFS.domain), *self.graph.find_subjects(RDFS.range)]
        return _filter_user_terms([*declared, *list_properties(self.graph, list(self.graph.subject_index))])

    @cached_property
    def _all_individuals(self) -> frozenset[NamedNode]:
        declared = [*self.hierarchy.classes_by_individual, *self.graph.find_instances(OWL.NamedIndividual)]
        return _filter_user_terms(declared) | self._linked_individuals

    @cached_property
    def _linked_individuals(self) -> frozenset[NamedNode]:
        return _filter_user_terms(
            value for _, predicate, value in self.graph.iter_triples() if predicate in self._all_properties
        )

    @cached_property
    def _namespaces(self) -> set[str]:
        terms = self.collect_all_terms()
        return set(map(_get_namespace, terms.used | terms.declared))

    def _collect_objects(self, predicate: NamedNode) -> frozenset[NamedNode]:
        return _filter_user_terms(self.collect_values(self.graph.subject_index, predicate))


def _filter_user_terms(nodes: Iterable[Any]) -> frozenset[NamedNode]:
    return frozenset(filter(is_user_term, nodes))


def _get_namespace(node: NamedNode) -> str:
    return node.value[: max(map(node.value.rfind, "#/:")) + 1]


class AlignmentError(Exception):
    """Raised when a term of the theory has no valid counterpart."""


class TermMatcher:
    """A matcher of source terms in a graph, which records the mapping pairs that it uses."""

    def __init__(self, vocabulary: GraphVocabulary, alignment: Alignment) -> None:
        self.vocabulary = vocabulary
        self.alignment = alignment
        self._queried_keys: set[str] = set()
        self._matched_keys: set[str] = set()

    def match_term(self, node: NamedNode, terms: TermCandidates, *names: str) -> NamedNode | None:
        """Return the counterpart of `node`. The mapping may also refer to it by one of `names`."""
        return self.find_mapped_term((*names, *get_term_keys(node)), terms) or self.find_equivalent(node, terms)

    def find_mapped_term(self, keys: Sequence[str], terms: TermCandidates) -> NamedNode | None:
        """Return the term that the mapping pairs with one of `keys`."""
        return self.resolve_mapping(keys, lambda text: self.vocabulary.find_by_name(terms, text))

    def resolve_mapping[Match](self, keys: Sequence[str], find_matches: Callable[[str], list[Match]]) -> Match | None:
        """Return the result of `find_matches` for the mapped name of the first key that has one."""
        for key in keys:
            if key in self.alignment.pairs:
                self._queried_keys.add(key)
                matches = find_matches(self.alignment.pairs[key])
                if matches:
                    self._matched_keys.add(key)
                    return require_unique_match(matches, f"{self.alignment.pairs[key]!r} in the mapping")
        return None

    def find_equivalent(self, node: NamedNode, terms: TermCandidates) -> NamedNode | None:
        """Return `node` if the graph has it, or else its equivalent in the graph."""
        equivalents = self.alignment.find_equivalents(node)
        for candidates in (terms.used, terms.declared):
            if node in candidates:
                return node
            if equivalents & candidates:
                return require_unique_match(sorted(equivalents & candidates, key=str), f"the {terms.kind_name} {node}")
        return None

    def describe_unmatched_pairs(self, source_keys: set[str]) -> Iterator[str]:
        """Yield an error for each pair with a side that matches nothing. `source_keys` are the theory's names."""
        for source, destination in self.alignment.pairs.items():
            if source in self._queried_keys - self._matched_keys:
                yield f"the mapping turns {source!r} into {destination!r}, but the graph has no such term"
            elif source not in self._matched_keys | source_keys and not self.alignment.is_possible_header(source):
                hint = "; a pair starts with the theory's name" if destination in source_keys else ""
                yield f"the mapping names {source!r}, which is nothing in the theory{hint}"

    def describe_unused_pairs(self, source_keys: set[str]) -> Iterator[str]:
        """Yield an error for each pair that was never queried, such as a category of an omitted feature."""
        for source in self.alignment.pairs:
            if source in source_keys - self._queried_keys:
                yield f"the mapping of {source!r} has no effect: another pair overrides it, or its property is omitted"


def get_term_keys(node: NamedNode) -> tuple[str, str]:
    """Return the mapping keys that may refer to `node`."""
    return node.value, get_local_name(node)


def require_unique_match[Match](matches: Sequence[Match], description: str) -> Match:
    """Return the only match. Several are an error, since a guess could silently change predictions."""
    if len(matches) > 1:
        first, second = (_format_match(match) for match in matches[:2])
        raise AlignmentError(f"{description} is ambiguous: the graph has both {first} and {second}")
    return matches[0]


def format_available_terms(terms: Iterable[Any]) -> str:
    """Return a message suffix that lists the graph's `terms`."""
    names = sorted({get_local_name(term) if isinstance(term, NamedNode) else term.value for term in terms})
    more = ", ..." if len(names) > MAX_DISPLAYED_NAMES else ""
    return f" (the graph has {', '.join(names[:MAX_DISPLAYED_NAMES])}{more})" if names else ""


def _format_match(match: Any) -> str:
    return f"<{match.iri}>" if hasattr(match, "iri") else str(match)
