"""Align a feature: first its property, link or class, then its datatype or categories, and last its name."""

import warnings
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import DataError, PsykeWarning
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.knowledge_graph.alignment.correspondences import (
    AlignmentError,
    TermCandidates,
    TermMatcher,
    format_available_terms,
    get_term_keys,
    require_unique_match,
)
from psyke_ext.knowledge_graph.alignment.values import (
    BOOLEAN,
    DATE,
    DATETIME,
    NUMBER,
    TEXT,
    CategoryAligner,
    PropertyValues,
    ValueTerm,
)
from psyke_ext.knowledge_graph.tables import DerivedFeatureCandidates
from psyke_ext.rdf.dates import collect_datatypes
from psyke_ext.rdf.features import (
    TOP_CLASS_IRIS,
    GraphFeatureEvaluator,
    compute_column_names,
    format_feature_name,
    get_required_term,
    read_time_annotation,
)
from psyke_ext.rdf.terms import OWL, RDFS, decode_term, encode_term, get_local_name
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.features import MAX_CATEGORIES, Feature, Origin
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value

_VALUE_TYPE_BY_KIND = {"numeric": NUMBER, "integer": NUMBER, "date": DATE, "datetime": DATETIME}
_NUMBER_KINDS = ("integer", "numeric")
_KINDS_BY_MEASURE = {
    "member": ("boolean",),
    "has": ("boolean",),
    "count": _NUMBER_KINDS,
    "min": _NUMBER_KINDS,
    "max": _NUMBER_KINDS,
}


class AlignedFeature(NamedTuple):
    """A feature in the graph's terms, and the new name of each retained category."""

    feature: Feature
    categories: dict[Value, Value]


class FeatureAligner:
    """An aligner of one theory's features with the rows of one graph.

    Unless `strict`, a table's category that the graph lacks is assumed to be one that no individual has.
    """

    def __init__(self, theory: Theory, matcher: TermMatcher, rows: list[Any], strict: bool) -> None:
        self.matcher = matcher
        self.vocabulary = matcher.vocabulary
        self.rows = rows
        self.strict = strict
        self.names = OwlNames(theory.schema)
        self.row_properties = self.vocabulary.find_properties(rows)
        self._evaluator = GraphFeatureEvaluator(self.vocabulary.hierarchy)
        conditions = flatten_conditions(premise for rule in theory.rules for premise in rule.conditions)
        self._category_conditions = [condition for condition in conditions if isinstance(condition, OneOf)]
        self._lookups = [lookup for rule in theory.rules for lookup in rule.output.input_lookups]

    def align_feature(self, feature: Feature) -> AlignedFeature:
        """Return `feature` in the graph's terms. Raise AlignmentError if it has no counterpart."""
        origin = self._align_origin(feature)
        renamed = replace(feature, name=self._get_feature_name(origin), origin=origin)
        if origin.measure in _KINDS_BY_MEASURE:
            if feature.kind not in _KINDS_BY_MEASURE[origin.measure]:
                raise AlignmentError(f"{feature.name!r} is {feature.kind}, and {renamed.name!r} is not")
            if origin.measure not in ("min", "max"):
                return AlignedFeature(renamed, {})
        else:
            self._check_single_values(feature.name, origin)
        if feature.kind == "text":
            return AlignedFeature(renamed, {})
        values = self.get_property_values(origin)
        if feature.is_number:
            return AlignedFeature(self._align_datatypes(renamed, values, feature.name), {})
        return self._align_categories(feature, renamed, values)

    def _check_single_values(self, name: str, origin: Origin) -> None:
        try:
            self._evaluator.get_terms(origin, self.rows)
        except DataError as error:
            raise AlignmentError(f"{name!r} needs one value for each row, but {error}") from None

    def get_property_values(self, origin: Origin) -> PropertyValues:
        """Return the values of the property of an aligned `origin`."""
        return PropertyValues(self.vocabulary, self.get_subjects(origin.via), NamedNode(origin.iri))

    def get_subjects(self, via: str) -> list[Any]:
        """Return the rows or, with `via`, the individuals that they link to."""
        return self.vocabulary.collect_values(self.rows, NamedNode(via)) if via else self.rows

    def _align_origin(self, feature: Feature) -> Origin:
        origin = feature.origin
        if origin is None or origin.is_derived:
            mapped_origin = self.matcher.resolve_mapping([feature.name], self._find_origins_named)
            if mapped_origin:
                return mapped_origin
        if origin is None:
            return self._find_origin_by_name(feature.name)

        via = self._require_match(origin.via, self.row_properties).value if origin.via else ""
        if origin.iri in TOP_CLASS_IRIS:
            has_literals = any(isinstance(term, Literal) for term in self.get_subjects(via))
            counted = RDFS.Literal if has_literals else OWL.Thing
            return replace(origin, iri=counted.value if self.get_subjects(via) else origin.iri, via=via)
        if origin.measure in ("member", "count"):
            return replace(origin, iri=self._require_match(origin.iri, self.vocabulary.classes).value, via=via)
        names = [] if origin.is_derived else [feature.name]
        predicate = self._require_match(origin.iri, self.vocabulary.find_properties(self.get_subjects(via)), *names)
        aligned_origin = replace(origin, iri=predicate.value, via=via)
        return self._align_required_term(origin, aligned_origin) if origin.measure == "has" else aligned_origin

    def _require_match(self, iri: str, terms: TermCandidates, *names: str) -> NamedNode:
        node = NamedNode(iri)
        match = self.matcher.match_term(node, terms, *names)
        if match is None:
            raise AlignmentError(f"the {terms.kind_name} {node} has no counterpart{format_available_terms(terms.used)}")
        return match

    def _find_origin_by_name(self, name: str) -> Origin:
        """Match a feature that came from a table. An alignment may use the IRI that `to_owl` gives it."""
        generated_property = self.names.properties[name]
        match = self.matcher.find_mapped_term(get_term_keys(generated_property), self.row_properties)
        match = match or self.matcher.find_equivalent(generated_property, self.row_properties)
        if match:
            return Origin(match.value)
        origins = self._find_origins_named(name, self.names.identifiers[name])
        if not origins:
            raise AlignmentError(f"no properties are called {name!r}{format_available_terms(self.row_properties.used)}")
        return require_unique_match(origins, f"the feature {name!r}")

    def _find_origins_named(self, *names: str) -> list[Origin]:
        """Return the rows' properties with one of `names`, or else the derived features with the first."""
        properties = self.vocabulary.find_by_name(self.row_properties, *names)
        return [Origin(node.value) for node in properties] or self._derived_origins.get(names[0], [])

    @cached_property
    def _derived_origins(self) -> dict[str, list[Origin]]:
        """The features that `read_individuals` can derive for the rows, by their short names."""
        by_name: dict[str, list[Origin]] = {}
        with warnings.catch_warnings(action="ignore", category=PsykeWarning):  # no table is built here
            for origin in DerivedFeatureCandidates(self._evaluator, self.rows, excluded_terms=set()):
                by_name.setdefault(format_feature_name(origin), []).append(origin)
        return by_name

    def _get_feature_name(self, origin: Origin) -> str:
        if origin.is_derived:
            name = format_feature_name(origin)
            is_shared = len(self._derived_origins.get(name, ())) > 1
            return format_feature_name(origin, lambda node: node.value) if is_shared else name
        node = NamedNode(origin.iri)
        return compute_column_names(self.vocabulary.graph, list(self.row_properties.used | {node}))[node]

    def _align_required_term(self, origin: Origin, aligned_origin: Origin) -> Origin:
        """Align the term of a feature with the measure "has"."""
        source_term = get_required_term(origin)
        value = get_local_name(source_term) if isinstance(source_term, NamedNode) else source_term.value
        column_name = get_local_name(NamedNode(origin.iri))
        values = self.get_property_values(aligned_origin)
        aligner = CategoryAligner(self.matcher, column_name, values, aligned_origin.iri == origin.iri, strict=True)
        terms = aligner.align_categories({value: source_term}, required_values=[value])
        return replace(aligned_origin, terms=((True, *encode_term(terms[value])),))

    def _align_datatypes(self, feature: Feature, values: PropertyValues, old_name: str) -> Feature:
        """Return a numeric or time feature with the graph's datatypes."""
        assert feature.origin is not None
        self.check_numeric_values(feature, values, old_name)
        datatypes = collect_datatypes(values.literals) or tuple(sorted(node.value for node in values.ranges))
        origin = feature.origin
        if datatypes and origin.measure == "value":
            origin = replace(origin, datatypes=datatypes)
        kind = "numeric" if feature.kind == "integer" and not values.is_integer else feature.kind
        return replace(feature, kind=kind, origin=origin)

    def check_numeric_values(self, feature: Feature, values: PropertyValues, name: str) -> None:
        """Raise AlignmentError unless the graph's values can be compared with a feature's thresholds."""
        time_feature = read_time_annotation(self.vocabulary.graph, values.predicate)
        if time_feature and time_feature.time_scale == feature.time_scale:
            return
        allowed = {_VALUE_TYPE_BY_KIND.get(feature.kind, TEXT)}
        if feature.is_time and not self.strict:  # text is parsed as a time, and a number is its encoding
            allowed = {NUMBER, TEXT, DATE, DATETIME}
        if time_feature and time_feature.time_scale:
            description = time_feature.time_scale.meaning
        elif values.value_types - allowed:
            description = values.type_description
        else:
            return
        raise AlignmentError(f"{name!r} is {feature.kind}, but {values.predicate} holds {description}")

    def _align_categories(self, feature: Feature, renamed: Feature, values: PropertyValues) -> AlignedFeature:
        assert renamed.origin is not None
        terms = self._match_category_terms(feature, values)
        names = values.compute_labels(terms.values())
        categories = {category: names[term] for category, term in terms.items()}
        self._check_merged_categories(feature.name, categories)
        if values.value_types == {BOOLEAN} or (feature.kind == "boolean" and not values.value_types):
            origin = replace(renamed.origin, terms=(), datatypes=())
            return AlignedFeature(replace(renamed, kind="boolean", ordered=False, origin=origin), categories)

        # With the graph's other values among the categories, they need no Other- assertions.
        # An ordered feature has no rank for them.
        includes_unseen = len(names) <= MAX_CATEGORIES and not feature.ordered
        category_terms = [*terms.values(), *sorted(names, key=str)] if includes_unseen else terms.values()
        term_by_category: dict[Value, ValueTerm] = {}
        for term in category_terms:
            term_by_category.setdefault(names[term], term)
        graph_terms = tuple((category, *encode_term(term)) for category, term in term_by_category.items())
        origin = replace(renamed.origin, terms=graph_terms, datatypes=())
        # An order survives only if the categories that were merged were adjacent in it.
        ordered = feature.ordered and len(list(groupby(categories.values()))) == len(term_by_category)
        aligned = replace(
            renamed, kind="categorical", categories=tuple(term_by_category), ordered=ordered, origin=origin
        )
        return AlignedFeature(aligned, categories)

    def _match_category_terms(self, feature: Feature, values: PropertyValues) -> dict[Value, ValueTerm]:
        """Return the term for each category. An untested one may be omitted, and then counts as unseen."""
        source_terms = self._get_source_terms(feature, values)
        term_by_value = {value: source_terms.get(value) for value in feature.categories}
        tested = {value for test in self._category_conditions if test.feature == feature.name for value in test.values}
        for lookup in self._lookups:
            if lookup.feature == feature.name:
                tested.update(value for value, number in lookup.entries if number != lookup.other)
        is_same_property = feature.origin is not None and feature.origin.iri == values.predicate.value
        return CategoryAligner(self.matcher, feature.name, values, is_same_property, self.strict).align_categories(
            term_by_value, tested
        )

    def _get_source_terms(self, feature: Feature, values: PropertyValues) -> dict[Value, ValueTerm]:
        if feature.origin:
            return {value: decode_term(text, term_type) for value, text, term_type in feature.origin.terms}
        is_generated_property = values.predicate == self.names.properties[feature.name]
        return self.names.get_category_terms(feature.name) if is_generated_property else {}

    def _check_merged_categories(self, name: str, categories: dict[Value, Value]) -> None:
        """Raise AlignmentError if two categories are merged although a rule distinguishes them."""
        tests = [test for test in self._category_conditions if test.feature == name]
        lookups = [lookup for lookup in self._lookups if lookup.feature == name]
        first_by_new_name: dict[Value, Value] = {}
        for category, new in categories.items():
            first = first_by_new_name.setdefault(new, category)
            tests_differ = any((first in test.values) != (category in test.values) for test in tests)
            if tests_differ or any(lookup.value_for(first) != lookup.value_for(category) for lookup in lookups):
                message = f"the values {first!r} and {category!r} of {name!r} would both be {new!r}"
                raise AlignmentError(f"{message}, but the rules distinguish them")
