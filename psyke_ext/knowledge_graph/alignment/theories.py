"""Align a theory with a graph: its row class, its features and its target.

The target is aligned with a property and its values, or else with outcome classes. If the graph has no term for it,
the theory keeps its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

from pyoxigraph import NamedNode

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.knowledge_graph.alignment.correspondences import (
    Alignment,
    AlignmentError,
    GraphVocabulary,
    MappingSource,
    TermCandidates,
    TermMatcher,
    format_available_terms,
    get_term_keys,
    require_unique_match,
)
from psyke_ext.knowledge_graph.alignment.features import AlignedFeature, FeatureAligner
from psyke_ext.knowledge_graph.alignment.values import (
    NUMBER,
    CategoryAligner,
    PropertyValues,
    ValueTerm,
    list_value_keys,
)
from psyke_ext.knowledge_graph.tables import prefix_errors_with_path, read_user_graph
from psyke_ext.rdf.features import TOP_CLASS_IRIS, compute_column_names
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import NUMERIC_DATATYPES, OWL, compute_short_names, decode_term, encode_term, get_local_name
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import OneHotGroup, Origin
from psyke_ext.rules.renaming import RuleRenamer
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, infer_label_dtype


class AlignedTarget(NamedTuple):
    """A target in the graph's terms: its name, the schema's origin, and the new name of each class."""

    name: str
    origin: Origin
    labels: dict[Value, Value]


def get_target_labels(schema: Schema) -> list[Value]:
    """Return the classes or, for the probability of a class, that class."""
    if schema.classes is not None:
        return list(schema.classes)
    positive = schema.response.positive if schema.response else None
    return [] if positive is None else [positive]


class TargetAligner:
    """An aligner of a theory's target with the rows of one class."""

    def __init__(self, theory: Theory, feature_aligner: FeatureAligner, row_class: NamedNode) -> None:
        self.schema = schema = theory.schema
        self.feature_aligner = feature_aligner
        self.matcher = feature_aligner.matcher
        self.vocabulary = feature_aligner.vocabulary
        self.row_class = row_class
        self.origin = replace(schema.origin, iri=row_class.value) if schema.origin else Origin(row_class.value)
        self.source_terms = {label: decode_term(text, term_type) for label, text, term_type in self.origin.terms}
        self.is_from_table = not self.source_terms and not self.origin.target_property
        response = schema.response or Response()
        # A cut-off on a number gives the classes False and True, which are no values of the target.
        self.is_numeric = response.score == "predict" and (schema.classes is None or response.cutoff is not None)
        self.labels = [] if self.is_numeric else get_target_labels(schema)
        self.required_labels = {rule.output.plain for rule in theory.rules if rule.output.is_fixed} | {
            response.positive
        }
        if response.cutoff is not None:  # its other class may be synthetic, as "not bad" is
            self.required_labels = {response.positive, *self.source_terms} & self.required_labels

    def align_target(self, inputs: set[str]) -> AlignedTarget:
        """Return the target in the graph's terms. Raise AlignmentError if only a part of it has a counterpart.

        `inputs` are the IRIs of the properties that features read, and that rules must therefore not write.
        """
        target = self._align_to_property(inputs) or self._align_to_classes()
        if target is None:
            return AlignedTarget(self.schema.target, self.origin, {})
        if self.is_from_table and not self.feature_aligner.strict:  # renaming was not requested
            old_by_new_label = {new: old for old, new in target.labels.items()}
            terms = tuple((old_by_new_label[label], text, term_type) for label, text, term_type in target.origin.terms)
            return AlignedTarget(self.schema.target, replace(target.origin, terms=terms), {})
        return target

    def _align_to_property(self, inputs: set[str]) -> AlignedTarget | None:
        name = self.schema.target
        properties = self.feature_aligner.row_properties
        if self.origin.target_property:
            predicate = self.matcher.match_term(NamedNode(self.origin.target_property), properties, name)
        else:
            predicate = self.matcher.find_mapped_term([name], properties)
        if predicate and predicate.value in inputs:
            raise AlignmentError(f"the target {name!r} and a feature would both be {predicate}")
        if predicate:
            return self._align_property_values(predicate)
        if not self.is_from_table:
            return None
        same_name = [node for node in self.vocabulary.find_by_name(properties, name) if node.value not in inputs]
        if not same_name:
            return None
        try:
            return self._align_property_values(require_unique_match(same_name, f"the target {name!r}"))
        except AlignmentError:
            if self.feature_aligner.strict:
                raise
            return None  # the property only shares the name

    def _align_property_values(self, predicate: NamedNode) -> AlignedTarget:
        values = PropertyValues(self.vocabulary, self.feature_aligner.rows, predicate)
        name = compute_column_names(
            self.vocabulary.graph, list(self.feature_aligner.row_properties.used | {predicate})
        )[predicate]
        if self.is_numeric and values.value_types - {NUMBER}:
            raise AlignmentError(f"{self.schema.target!r} is a number, but {predicate} holds {values.type_description}")
        is_same_property = predicate.value == self.origin.target_property
        source_terms = {label: self.source_terms.get(label) for label in self.labels}
        required_labels = {label for label in self.labels if label in self.required_labels}

        aligner = CategoryAligner(self.matcher, self.schema.target, values, is_same_property, strict=True)
        terms = aligner.align_categories(source_terms, required_labels)
        ranges = tuple(node.value for node in values.ranges if node.value in NUMERIC_DATATYPES)
        origin = replace(self.origin, target_property=predicate.value, datatypes=ranges)
        return self._build_target(name, origin, terms, values.compute_labels(terms.values()))

    def _align_to_classes(self) -> AlignedTarget | None:
        counterparts = {label: self._match_outcome_class(label) for label in self.labels}
        is_remapped = any(node not in (None, self.source_terms.get(label)) for label, node in counterparts.items())
        if self.is_from_table:
            counterparts = {label: node or self._find_subclass(label) for label, node in counterparts.items()}
        unmatched = [label for label in self.labels if counterparts[label] is None and label in self.required_labels]
        if unmatched and is_remapped:
            listed = ", ".join(map(repr, unmatched))
            choices = format_available_terms(self.vocabulary.classes.used)
            raise AlignmentError(f"the outcome {listed} has no counterpart, though other outcomes have{choices}")
        if unmatched or not any(counterparts.values()):
            return None
        terms: dict[Value, ValueTerm] = {label: node for label, node in counterparts.items() if node is not None}
        names: dict[ValueTerm, Value] = {node: label for label, node in terms.items()}
        if is_remapped or self.is_from_table:
            names.update(compute_short_names(list(names)))
        origin = replace(self.origin, target_property="", datatypes=())
        return self._build_target(get_local_name(self.row_class), origin, terms, names)

    def _match_outcome_class(self, label: Value) -> NamedNode | None:
        """Match a label with a class. An alignment may use the IRI that `to_owl` gives a table's label."""
        source_terms = self.feature_aligner.names.outcome_classes if self.is_from_table else self.source_terms
        source_term = source_terms.get(label)
        mapped_class = self.matcher.find_mapped_term(
            list_value_keys(self.schema.target, label, source_term), self.vocabulary.classes
        )
        if mapped_class or self.origin.target_property or not isinstance(source_term, NamedNode):
            return mapped_class
        equivalent = self.matcher.find_equivalent(source_term, self.vocabulary.classes)
        return None if self.is_from_table and equivalent == source_term else equivalent

    def _find_subclass(self, label: Value) -> NamedNode | None:
        classes = self.vocabulary.classes.used | self.vocabulary.classes.declared
        subclasses = {
            node for node in classes if self.row_class in self.vocabulary.hierarchy.get_ancestors(node) - {node}
        }
        matches = self.vocabulary.find_by_name(TermCandidates("class", frozenset(subclasses), frozenset()), str(label))
        return matches[0] if len(matches) == 1 else None

    def _build_target(
        self, name: str, origin: Origin, terms: dict[Value, ValueTerm], names: dict[ValueTerm, Value]
    ) -> AlignedTarget:
        labels = {label: names[term] for label, term in terms.items()}
        first_by_new_label: dict[Value, Value] = {}
        for label in self.labels:
            new = labels.get(label, label)
            if first_by_new_label.setdefault(new, label) != label:
                raise AlignmentError(f"the outcomes {first_by_new_label[new]!r} and {label!r} would both be {new!r}")
        graph_terms = tuple((names[term], *encode_term(term)) for term in terms.values())
        return AlignedTarget(name, replace(origin, terms=graph_terms), labels)


def in_terms_of(
    theory: Theory, graph: str | PathLike[str], mapping: MappingSource = None, of_class: str | None = None
) -> Theory:
    """Implement `Theory.in_terms_of`, which documents the parameters."""
    with prefix_errors_with_path(graph):
        parsed = read_user_graph(graph)
    return _TheoryAligner(theory, parsed, mapping, strict=True).align_theory(of_class)


def align_theory(theory: Theory, graph: RdfGraph, mapping: MappingSource = None, of_class: str | None = None) -> Theory:
    """Apply `in_terms_of` to a parsed graph. A theory that is in the graph's terms is returned as it is.

    Without `mapping`, a table's names are assumed to be the graph's. So a category that the graph lacks is valid, and
    the target and its labels gain the graph's terms but keep their names.
    """
    return _TheoryAligner(theory, graph, mapping, strict=mapping is not None).align_theory(of_class)


class _TheoryAligner:
    """An aligner of one theory with one graph, which collects all errors and reports them together."""

    def __init__(self, theory: Theory, graph: RdfGraph, mapping: MappingSource, strict: bool) -> None:
        self.theory = theory
        self.schema = theory.schema
        self.strict = strict
        self.vocabulary = GraphVocabulary(graph)
        self.matcher = TermMatcher(self.vocabulary, Alignment(graph, mapping))
        self.errors: list[str] = []

    def align_theory(self, of_class: str | None) -> Theory:
        try:
            row_class = self._match_row_class(of_class)
        except AlignmentError as error:
            self.errors.append(f"{error}; map it, or name the class of the rows with of_class (--class)")
            raise _build_alignment_error(self._collect_errors()) from None
        rows = self.vocabulary.hierarchy.list_members(row_class)
        has_same_vocabulary = self._has_same_vocabulary(row_class)
        is_from_another_graph = self.schema.origin is not None and not has_same_vocabulary
        feature_aligner = FeatureAligner(self.theory, self.matcher, rows, self.strict or is_from_another_graph)
        features = self._align_features(feature_aligner, has_same_vocabulary)

        if has_same_vocabulary and self.schema.origin:
            target = AlignedTarget(self.schema.target, replace(self.schema.origin, iri=row_class.value), {})
        else:
            origins = [aligned.feature.origin for aligned in features.values() if aligned.feature.origin]
            inputs = {origin.via or origin.iri for origin in origins}
            with self._record_errors():
                target = TargetAligner(self.theory, feature_aligner, row_class).align_target(inputs)

        errors = self._collect_errors()
        if errors:
            raise _build_alignment_error(errors)
        return _rename_theory(self.theory, features, target)

    def _collect_errors(self) -> list[str]:
        source_keys = _collect_mapping_keys(self.schema)
        errors = [*self.matcher.describe_unmatched_pairs(source_keys), *dict.fromkeys(self.errors)]
        # Another error may be the reason why a pair is unused.
        return errors or list(self.matcher.describe_unused_pairs(source_keys))

    @contextmanager
    def _record_errors(self, is_required: bool = True) -> Iterator[None]:
        try:
            yield
        except AlignmentError as error:
            if is_required:
                self.errors.append(str(error))

    def _match_row_class(self, of_class: str | None) -> NamedNode:
        classes = self.vocabulary.classes
        source_class = NamedNode(self.schema.origin.iri) if self.schema.origin else OwlNames(self.schema).row_class
        if of_class == OWL.Thing.value or (source_class == OWL.Thing and not of_class):
            return OWL.Thing
        if of_class:
            self.matcher.find_mapped_term(get_term_keys(source_class), classes)  # marks an overridden pair as used
            matches = self.vocabulary.find_by_name(classes, of_class)
            if not matches:
                raise DataError(f"of_class must name one class; got {of_class!r}{format_available_terms(classes.used)}")
            return require_unique_match(matches, f"the class {of_class!r}")
        counterpart = self.matcher.match_term(source_class, classes)
        if counterpart is None and self.schema.origin:
            raise AlignmentError(f"the class {source_class} has no counterpart{format_available_terms(classes.used)}")
        return counterpart or self.vocabulary.hierarchy.select_row_class(None)

    def _has_same_vocabulary(self, row_class: NamedNode) -> bool:
        """Return whether the graph has some of the theory's terms, and none of them under another IRI."""
        if self.matcher.alignment.pairs:
            return False
        origins = [feature.origin for feature in self.schema.features if feature.origin]
        nodes = [node for origin in [*origins, self.schema.origin] if origin for node in _list_origin_nodes(origin)]
        terms = self.vocabulary.collect_all_terms()
        try:
            counterparts = {node: self.matcher.find_equivalent(node, terms) for node in nodes}
        except AlignmentError:
            return False
        if any(counterpart not in (None, node) for node, counterpart in counterparts.items()):
            return False
        has_row_class = self.schema.origin is not None and self.schema.origin.iri == row_class.value
        return has_row_class or any(counterparts.get(NamedNode(origin.iri)) for origin in origins)

    def _align_features(self, feature_aligner: FeatureAligner, has_same_vocabulary: bool) -> dict[str, AlignedFeature]:
        """Return each alignable feature by its source name. Those that the rules use come first."""
        used_names = self.theory.features
        features: dict[str, AlignedFeature] = {}
        source_by_name: dict[str, str] = {}
        for name in dict.fromkeys([*used_names, *self.schema.names]):
            feature = self.schema[name]
            with self._record_errors(is_required=name in used_names or name in self.matcher.alignment.pairs):
                if has_same_vocabulary and feature.origin:
                    self._check_unchanged_feature(feature_aligner, name)
                    aligned = AlignedFeature(feature, {})
                else:
                    aligned = feature_aligner.align_feature(feature)
                first = source_by_name.setdefault(aligned.feature.name, name)
                if first != name:
                    raise AlignmentError(f"the features {first!r} and {name!r} would both be {aligned.feature.name!r}")
                features[name] = aligned
        return features

    def _check_unchanged_feature(self, feature_aligner: FeatureAligner, name: str) -> None:
        """Check that the graph has the namespace of each term. The term itself may be absent."""
        feature = self.schema[name]
        if feature.origin is None or name not in self.theory.features:
            return
        values = feature_aligner.get_property_values(feature.origin)
        origin = feature.origin if values.terms else replace(feature.origin, terms=())
        for node in _list_origin_nodes(origin):
            if not self.vocabulary.has_namespace(node):
                message = f"{name!r} needs {node}, but the graph has no term of that vocabulary, nor an equivalent"
                if self.strict:
                    raise AlignmentError(message)
                warn_caller(message)
                return
        if self.strict and feature.is_number and feature.origin.measure != "count":
            feature_aligner.check_numeric_values(feature, values, name)


def _build_alignment_error(errors: list[str]) -> DataError:
    separator = " " if len(errors) == 1 else "\n- "
    return DataError(separator.join(["the theory cannot be put in the graph's terms:", *errors]))


def _list_origin_nodes(origin: Origin) -> list[NamedNode]:
    """Return the classes, properties and individuals that `origin` names."""
    individuals = [text for _, text, term_type in origin.terms if term_type == "iri"]
    iris = [origin.iri, origin.via, origin.target_property, *individuals]
    return [NamedNode(iri) for iri in iris if iri and iri not in TOP_CLASS_IRIS]


def _collect_mapping_keys(schema: Schema) -> set[str]:
    """Return all mapping keys that refer to a part of `schema`."""
    names = {schema.target, *schema.names}
    columns = [(feature.name, feature.categories, feature.origin) for feature in schema.features]
    for column_name, values, origin in [*columns, (schema.target, tuple(get_target_labels(schema)), schema.origin)]:
        names.update(key for value in values for key in list_value_keys(column_name, value, None))
        if origin:
            names.update(key for node in _list_origin_nodes(origin) for key in get_term_keys(node))
            for value, text, term_type in origin.terms:
                name = text if origin.measure == "has" else value
                names.update(list_value_keys(column_name, name, decode_term(text, term_type)))
    return names


def _rename_theory(theory: Theory, features: dict[str, AlignedFeature], target: AlignedTarget) -> Theory:
    renaming = RuleRenamer(
        features={name: aligned.feature.name for name, aligned in features.items()},
        categories={name: aligned.categories for name, aligned in features.items()},
        labels=target.labels,
    )
    old = theory.schema
    classes = None if old.classes is None else tuple(map(renaming.rename_label, old.classes))
    response = old.response
    if response and response.positive is not None:
        response = replace(response, positive=renaming.rename_label(response.positive))
    schema = replace(
        old,
        features=tuple(features[name].feature for name in old.names if name in features),
        target=target.name,
        classes=classes,
        label_dtype=old.label_dtype if repr(classes) == repr(old.classes) else infer_label_dtype(classes),
        origin=target.origin,
        one_hot_groups=tuple(_align_one_hot_groups(old, features)),
        response=response,
    )
    if schema == old:
        return theory
    rules = tuple(renaming.rename_rule(_drop_unmapped_entries(rule, features)) for rule in theory.rules)
    certificate = theory.certificate.bind_to_rules(rules, response) if theory.certificate else None
    provenance = theory.provenance.bind_to_rules(rules, response) if theory.provenance else None
    if provenance:  # its common values have the old names of features and categories
        provenance = replace(provenance, common_values=None)
    return Theory(rules, schema, theory.method, certificate, provenance)


def _drop_unmapped_entries(rule: Rule, features: dict[str, AlignedFeature]) -> Rule:
    """Remove lookup entries with no counterpart or a shared one. `FeatureAligner` checked that this is safe."""
    if not isinstance(rule.output, Linear | Product):
        return rule
    lookups = []
    for lookup in rule.output.lookups:
        feature, new_names = features[lookup.feature]
        new_names = new_names or {category: category for category in feature.categories}
        entries: dict[Value, tuple[Value, float]] = {}  # by new name
        for category, number in lookup.entries:
            if category in new_names:
                entries.setdefault(new_names[category], (category, number))
        lookups.append(Lookup(lookup.feature, entries.values(), lookup.other, lookup.if_missing))
    return replace(rule, output=replace(rule.output, lookups=tuple(lookups)))


def _align_one_hot_groups(schema: Schema, features: dict[str, AlignedFeature]) -> Iterator[OneHotGroup]:
    """Yield the one-hot groups, restricted to the features that are still indicators after alignment."""
    for group in schema.one_hot_groups:
        names = []
        for name in (name for name in group.features if name in features):
            feature, categories = features[name]
            if feature.kind == schema[name].kind and all(old == new for old, new in categories.items()):
                names.append(feature.name)
        if len(names) > 1:
            yield OneHotGroup(tuple(names), group.complete and len(names) == len(group.features))
