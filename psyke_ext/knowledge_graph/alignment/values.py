"""Align a feature's categories, or the target's labels, with the values of a property in the graph."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import warn_caller
from psyke_ext.knowledge_graph.alignment.correspondences import (
    AlignmentError,
    GraphVocabulary,
    TermCandidates,
    TermMatcher,
    format_available_terms,
    format_mapping_value,
    get_term_keys,
    require_unique_match,
)
from psyke_ext.rdf.dates import KIND_BY_DATE_TYPE
from psyke_ext.rdf.features import parse_cell_value
from psyke_ext.rdf.terms import (
    INTEGER_DATATYPES,
    NUMERIC_DATATYPES,
    OWL,
    RDF,
    RDFS,
    XSD,
    compute_short_names,
    get_local_name,
    make_literal,
)
from psyke_ext.rules.values import Value, normalize_category

ValueTerm = NamedNode | Literal

NUMBER = "numbers"
DATE = "dates"
DATETIME = "dates with times"
BOOLEAN = "truth values"
TEXT = "text"
INDIVIDUAL = "individuals"

_VALUE_TYPE_BY_DATE_KIND = {"date": DATE, "datetime": DATETIME, "integer": NUMBER}

_UNKNOWN_INDIVIDUAL_NAMESPACE = "urn:psyke-ext:value#"  # for a table's category that has no individual in the graph


def classify_datatype(datatype: NamedNode) -> str:
    """Return the value type of `datatype`. Rules on one value type cannot test another."""
    if datatype in KIND_BY_DATE_TYPE:
        return _VALUE_TYPE_BY_DATE_KIND[KIND_BY_DATE_TYPE[datatype]]
    if datatype.value in NUMERIC_DATATYPES:
        return NUMBER
    return BOOLEAN if datatype == XSD.boolean else TEXT


class PropertyValues:
    """The values of a property in the graph.

    Attributes
    ----------
    terms : list
        The values that the individuals have, each once.
    ranges : list of NamedNode
        The datatypes that the graph declares for it.
    value_types : set of str
        Those of `terms` or, if there are none, what is declared.
    """

    def __init__(self, vocabulary: GraphVocabulary, subjects: list[Any], predicate: NamedNode) -> None:
        self.vocabulary = vocabulary
        self.predicate = predicate
        self.terms = self.vocabulary.collect_values(subjects, predicate)
        ranges = self.vocabulary.graph.get_objects(predicate, RDFS.range)
        self.ranges = [node for node in ranges if node.value.startswith(XSD.iri)]
        self.literals = [term for term in self.terms if isinstance(term, Literal)]
        self.value_types = {
            classify_datatype(term.datatype) if isinstance(term, Literal) else INDIVIDUAL for term in self.terms
        }
        if not self.terms:
            is_link = OWL.ObjectProperty in self.vocabulary.graph.get_objects(predicate, RDF.type)
            self.value_types = {INDIVIDUAL} if is_link else set(map(classify_datatype, self.ranges))

    @property
    def type_description(self) -> str:
        return " and ".join(sorted(self.value_types)) or "nothing"

    @cached_property
    def candidate_individuals(self) -> TermCandidates:
        """The individuals that could be values of the property."""
        return self.vocabulary.find_individuals(self.terms)

    @property
    def datatypes(self) -> set[NamedNode]:
        """The datatypes of the literals or, if there are none, the declared ones."""
        return {term.datatype for term in self.literals} or set(self.ranges)

    @property
    def is_integer(self) -> bool:
        """Whether all numbers are integers."""
        if not self.literals:
            return all(node.value in INTEGER_DATATYPES or node == XSD.gYear for node in self.ranges)
        return all(isinstance(self._parse_category(term), int) for term in self.literals)

    def find_by_text(self, text: str) -> list[ValueTerm]:
        """Return the literals with `text`, or the individuals with that IRI, local name or label."""
        if INDIVIDUAL in self.value_types or not self.value_types:
            return list(self.vocabulary.find_by_name(self.candidate_individuals, text))
        return list(self._literals_by_text.get(text.lower() if self.value_types == {BOOLEAN} else text, {}).values())

    @cached_property
    def _literals_by_text(self) -> dict[str, dict[Any, ValueTerm]]:
        """For each text, one literal for each value and language that it may denote."""
        literals = [Literal(False), Literal(True)] if self.value_types == {BOOLEAN} else self.literals
        by_text: dict[str, dict[Any, ValueTerm]] = {}
        for term in literals:
            value = self._parse_category(term)
            for text in (term.value, format_mapping_value(value)):
                by_text.setdefault(text, {})[value, term.language] = term
        return by_text

    def make_literal(self, value: Value) -> Literal | None:
        """Return `value`, which no individual has, in the property's datatype; None if that cannot represent it."""
        if not self.value_types:
            return make_literal(value)
        if self.value_types == {NUMBER} and not isinstance(value, bool | str):
            return make_literal(value)
        if self.value_types != {TEXT}:
            return None
        if self.literals and self.literals[0].language:
            return Literal(format_mapping_value(value), language=self.literals[0].language)
        return Literal(format_mapping_value(value), datatype=min(self.datatypes, key=str))

    def compute_labels(self, terms: Iterable[ValueTerm]) -> dict[ValueTerm, Value]:
        """Return the label that `read_individuals` gives each of `terms` and each of the property's values."""
        all_terms = list(dict.fromkeys([*terms, *self.terms]))
        individuals = compute_short_names([term for term in all_terms if isinstance(term, NamedNode)])
        return individuals | {term: self._parse_category(term) for term in all_terms if isinstance(term, Literal)}

    def _parse_category(self, term: Literal) -> Value:
        return normalize_category(parse_cell_value("an individual", get_local_name(self.predicate), term))


def list_value_keys(column_name: str, value: Value, term: ValueTerm | None) -> tuple[str, ...]:
    """Return the mapping keys for a category or a label. `soil=sand` applies only to the feature `soil`."""
    names = [format_mapping_value(value), str(value), *(get_term_keys(term) if isinstance(term, NamedNode) else ())]
    return (*(f"{column_name}={name}" for name in names), *names)


@dataclass(frozen=True)
class CategoryAligner:
    """An aligner of one feature's categories, or of the target's labels.

    Attributes
    ----------
    matcher : TermMatcher
    column_name : str
        The source name of the feature or the target.
    values : PropertyValues
        The values of its property in the graph.
    is_same_property : bool
        Whether that property is also the source property.
    strict : bool
        If False, a category that the graph lacks is assumed to be one that no individual has.
    """

    matcher: TermMatcher
    column_name: str
    values: PropertyValues
    is_same_property: bool
    strict: bool

    def align_categories(
        self, source_terms: Mapping[Value, ValueTerm | None], required_values: Collection[Value]
    ) -> dict[Value, ValueTerm]:
        """Return each value's counterpart; only `required_values` must have one. A table has no source terms."""
        values = self.values
        term_by_value = {value: self._match_value(value, source_term) for value, source_term in source_terms.items()}
        if (
            required_values
            and values.terms
            and not (self.strict or any(source_terms.values()) or any(term_by_value.values()))
        ):
            message = f"no value of {values.predicate} is one that the rules know for {self.column_name!r}"
            warn_caller(f"{message}; is a mapping needed?")

        # An unmatched value of the graph may be the missing counterpart under another name.
        has_unmatched_values = self.strict and not set(values.terms) <= set(term_by_value.values())
        for value, source_term in source_terms.items():
            if term_by_value[value] is None:
                term_by_value[value] = self._match_by_mapping(value, source_term, has_unmatched_values)
            if term_by_value[value] is None and (
                self.is_same_property or not (has_unmatched_values or isinstance(source_term, NamedNode))
            ):
                term_by_value[value] = self._make_fallback_term(value, source_term, value in required_values)

        unmatched = ", ".join(
            repr(value) for value, term in term_by_value.items() if term is None and value in required_values
        )
        if unmatched:
            description = f"{values.predicate} holds {values.type_description}{format_available_terms(values.terms)}"
            raise AlignmentError(f"{self.column_name!r} has no counterpart for {unmatched}: {description}")
        return {value: term for value, term in term_by_value.items() if term is not None}

    def _match_value(self, value: Value, source_term: ValueTerm | None) -> ValueTerm | None:
        """Match one value. An individual is never matched by name alone, since its IRI identifies it."""
        values = self.values
        mapped_term = self.matcher.resolve_mapping(
            list_value_keys(self.column_name, value, source_term), values.find_by_text
        )
        if mapped_term is not None:
            return mapped_term
        if isinstance(source_term, NamedNode):
            return self.matcher.find_equivalent(source_term, values.candidate_individuals)
        if source_term in values.literals:
            return source_term
        matches = values.find_by_text(format_mapping_value(value)) or values.find_by_text(str(value))
        return require_unique_match(matches, f"the value {value!r} of {self.column_name!r}") if matches else None

    def _match_by_mapping(
        self, value: Value, source_term: ValueTerm | None, has_unmatched_values: bool
    ) -> ValueTerm | None:
        """Return the literal that the mapping pairs with `value`, though no individual has it."""

        def build_literals(text: str) -> list[ValueTerm]:
            is_unchanged = text in (str(value), format_mapping_value(value))
            term = self.values.make_literal(value if is_unchanged else text)
            return [term] if term is not None and (is_unchanged or not has_unmatched_values) else []

        return self.matcher.resolve_mapping(list_value_keys(self.column_name, value, source_term), build_literals)

    def _make_fallback_term(self, value: Value, source_term: ValueTerm | None, is_required: bool) -> ValueTerm | None:
        """Return a term for a value that no individual has."""
        value_types = self.values.value_types
        if isinstance(source_term, NamedNode):
            is_valid = value_types <= {INDIVIDUAL} and self.matcher.vocabulary.has_namespace(source_term)
            return source_term if is_valid else None
        if value_types == {INDIVIDUAL} and is_required and not self.strict:
            return NamedNode(_UNKNOWN_INDIVIDUAL_NAMESPACE + quote(str(value), safe=""))
        if source_term is not None and not value_types:
            return source_term
        return self.values.make_literal(value)
