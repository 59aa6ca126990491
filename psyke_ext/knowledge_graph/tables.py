"""Read the individuals of a class as a table: to extract a theory from, or for a theory to predict.

Each single-valued property is a column. A derived feature gets a column if the individuals differ in it.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import DataError, ParameterError, PsykeWarning, warn_caller
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.knowledge_graph.editing import (
    find_merged_bases,
    merge_aliases,
    remove_merged_theories,
    skolemize_individuals,
)
from psyke_ext.knowledge_graph.inference import find_leaking_terms, materialize_inferences
from psyke_ext.rdf.dates import KIND_BY_DATE_TYPE, collect_datatypes, is_date
from psyke_ext.rdf.features import (
    GraphFeatureEvaluator,
    compute_column_names,
    format_feature_name,
    get_distinct_terms,
    is_numeric_literal,
    list_properties,
    parse_column_values,
    read_time_annotation,
    restore_time_dtype,
)
from psyke_ext.rdf.hierarchy import MAX_DISPLAYED_NAMES, ClassHierarchy, has_name, is_user_term
from psyke_ext.rdf.media_types import RDF_EXTENSIONS
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import (
    NUMERIC_DATATYPES,
    OWL,
    RDF,
    RDFS,
    Resource,
    compute_short_names,
    encode_term,
    get_local_name,
)
from psyke_ext.rules.features import Feature, Origin
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.schema_inference import complete_schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import normalize_category
from psyke_ext.validation import Choice

MAX_FEATURES_PER_PROPERTY = 100  # the classes linked by one property, or the values of one
_MIN_VALUE_ROW_COUNT = 2  # rows that must have a value before it gets a column
_MIN_VALUE_ROW_FRACTION = 0.02

_MAX_NUMERIC_TARGET_LABELS = 50  # a numeric target with more is continuous, and its terms are not stored
_MAX_DISPLAYED_EXAMPLES = 3

log = logging.getLogger(__name__)


class DerivedFeatureCandidates:
    """The origins of the features that can be derived for `rows` without `excluded_terms`."""

    def __init__(self, evaluator: GraphFeatureEvaluator, rows: list[Resource], excluded_terms: set[NamedNode]) -> None:
        self.evaluator = evaluator
        self.graph = evaluator.graph
        self.rows = rows
        self.excluded_terms = excluded_terms

    def __iter__(self) -> Iterator[Origin]:
        for owl_class in self._list_classes(via=""):
            yield Origin(owl_class.value, measure="member")
        for predicate in self._list_properties(self.rows):
            is_multivalued = has_multiple_values(self.evaluator, self.rows, "", predicate)
            values = [term for row in self.rows for term in self.evaluator.collect_values(row, "", predicate)]
            is_link = not any(isinstance(term, Literal) for term in values)
            if is_multivalued:
                counted = OWL.Thing if is_link else RDFS.Literal
                yield Origin(counted.value, measure="count", via=predicate.value)
                yield from self._iter_aggregate_origins("", predicate)
            if is_link:
                yield from self._iter_linked_origins(predicate.value, list(dict.fromkeys(values)), is_multivalued)

    def _iter_linked_origins(self, via: str, linked: list[Any], is_multivalued: bool) -> Iterator[Origin]:
        """Yield the features of the individuals that `via` links to."""
        for owl_class in self._list_classes(via):
            yield Origin(owl_class.value, measure="member", via=via)
            if is_multivalued:
                yield Origin(owl_class.value, measure="count", via=via)
        for predicate in self._list_properties(linked):
            if is_multivalued or has_multiple_values(self.evaluator, self.rows, via, predicate):
                yield from self._iter_aggregate_origins(via, predicate)
            else:
                yield Origin(predicate.value, via=via)

    def _iter_aggregate_origins(self, via: str, predicate: NamedNode) -> Iterator[Origin]:
        """Yield the aggregates of a multivalued property: numeric extremes, or tests for frequent values."""
        by_row = [self.evaluator.collect_values(row, via, predicate) for row in self.rows]
        if all(is_numeric_literal(term) for terms in by_row for term in terms):
            yield Origin(predicate.value, measure="min", via=via)
            yield Origin(predicate.value, measure="max", via=via)
            return
        min_row_count = max(_MIN_VALUE_ROW_COUNT, _MIN_VALUE_ROW_FRACTION * len(self.rows))
        for term in self._select_informative_items(
            ([term for term in terms if _is_category(term)] for terms in by_row), min_row_count, via
        ):
            yield Origin(predicate.value, terms=((True, *encode_term(term)),), measure="has", via=via)

    def _list_properties(self, individuals: list[Any]) -> list[NamedNode]:
        return [
            predicate for predicate in list_properties(self.graph, individuals) if predicate not in self.excluded_terms
        ]

    def _list_classes(self, via: str) -> list[NamedNode]:
        """Return the classes from general to specific, so that of two with equal members the general one is kept."""
        by_row = (self.evaluator.count_classes(row, via).keys() - self.excluded_terms for row in self.rows)
        classes = self._select_informative_items(by_row, 1, via)
        return sorted(classes, key=lambda owl_class: len(self.evaluator.hierarchy.get_ancestors(owl_class)))

    def _select_informative_items[Item](
        self, by_row: Iterable[Iterable[Item]], min_row_count: float, via: str
    ) -> list[Item]:
        """Return the items in at least `min_row_count` rows; of too many, those with the most even split."""
        row_counts = Counter(item for items in by_row for item in set(items))
        common = sorted((item for item in row_counts if row_counts[item] >= min_row_count), key=str)
        if len(common) <= MAX_FEATURES_PER_PROPERTY:
            return common
        location = f" linked by {get_local_name(NamedNode(via))}" if via else ""
        warn_caller(
            f"found {len(common):,} classes or values{location}; "
            f"only the {MAX_FEATURES_PER_PROPERTY} most informative get a column"
        )
        selected = sorted(common, key=lambda item: abs(row_counts[item] - len(self.rows) / 2))[
            :MAX_FEATURES_PER_PROPERTY
        ]
        return sorted(selected, key=str)


def has_multiple_values(evaluator: GraphFeatureEvaluator, rows: list[Resource], via: str, predicate: NamedNode) -> bool:
    """Return whether some row or, with `via`, some linked individual has two values of `predicate`."""
    subjects = (subject for row in rows for subject in evaluator.get_linked_nodes(row, via))
    return any(len(get_distinct_terms(evaluator.graph, subject, predicate)) > 1 for subject in subjects)


def _is_category(term: Any) -> bool:
    return isinstance(term, NamedNode) or (
        isinstance(term, Literal) and not is_date(term) and not is_numeric_literal(term)
    )


class _GraphColumn(NamedTuple):
    origin: Origin
    values: pd.Series
    terms: list[Any]  # for the measure "value", each row's term or None


class ClassTable:
    """The individuals of a class in `graph`. If `graph` has inferred facts, `asserted` is the graph without them."""

    def __init__(self, graph: RdfGraph, of_class: str | None, asserted: RdfGraph | None = None) -> None:
        self.graph = graph
        self.hierarchy = ClassHierarchy(graph)
        self.is_inferred = asserted is not None
        self.asserted_hierarchy = self.hierarchy if asserted is None else ClassHierarchy(asserted)
        self.evaluator = GraphFeatureEvaluator(self.hierarchy)
        self.row_class = self.hierarchy.select_row_class(of_class)
        self.rows = self.hierarchy.list_members(self.row_class)
        self.index = pd.Index([row.value for row in self.rows], name="individual")
        self.column_names = compute_column_names(graph, list_properties(graph, self.rows))

    # A table to extract from

    def read_table(
        self, target: str | None, ignored: list[str], derive: bool | None
    ) -> tuple[pd.DataFrame, pd.Series | None, Schema]:
        """Return the features and the target under the graph's names, and the schema inferred from them."""
        y, origin, target_terms = self._read_target(target)
        excluded_terms = target_terms.union(*map(self._find_ignored_terms, ignored))
        restatements = find_leaking_terms(self.hierarchy, self.rows, target_terms).named - excluded_terms
        self._log_restatements(restatements)
        excluded_terms |= restatements
        properties = [node for node in self.column_names if node not in excluded_terms]
        multivalued = [node for node in properties if has_multiple_values(self.evaluator, self.rows, "", node)]
        for node in multivalued:
            if derive is False or self._is_single_valued(node, derive):
                self.evaluator.get_terms(Origin(node.value), self.rows)  # raises DataError, naming the individual
        columns = [
            self._build_column(Origin(node.value), self.column_names[node])
            for node in properties
            if node not in multivalued
        ]
        if derive is None:
            derive = bool(multivalued) or not columns
            if not derive:
                self._log_derivable_columns(excluded_terms, ignored)
        if derive:
            columns += self._build_derived_columns(excluded_terms, ignored)
            columns = [column for column in columns if not self._is_identifier(column)]
        if not columns:
            raise DataError(
                f"the individuals of {get_local_name(self.row_class)} have no properties to use as features"
            )
        X, schema = self._build_frame_and_schema(columns, "output" if y is None else str(y.name))
        return X, y, replace(schema, origin=origin)

    def _log_restatements(self, restatements: set[NamedNode]) -> None:
        """Name those of `restatements` that some row has as a class or a property."""
        if not restatements:
            return
        in_use = set(self.column_names).union(*(self.hierarchy.classes_by_individual[row] for row in self.rows))
        if names := sorted(map(get_local_name, restatements.intersection(in_use))):
            log.warning("left out, since axioms tie them to the target: %s", ", ".join(names[:MAX_DISPLAYED_NAMES]))

    def _is_single_valued(self, predicate: NamedNode, derive: bool | None) -> bool:
        """Return whether two values are an error: for a functional property, and by default for numbers or dates."""
        if OWL.FunctionalProperty in self.graph.get_objects(predicate, RDF.type):
            return True
        terms = (term for row in self.rows for term in self.graph.get_objects(row, predicate))
        return derive is None and any(is_numeric_literal(term) or is_date(term) for term in terms)

    def _build_column(self, origin: Origin, name: str) -> _GraphColumn:
        if origin.measure == "value":
            terms = self.evaluator.get_terms(origin, self.rows)
            values = parse_column_values(self.rows, name, terms)
        else:
            terms = []
            values = self.evaluator.compute_measures(origin, self.rows)
        return _GraphColumn(origin, pd.Series(values, self.index, name=name), terms)

    def _build_derived_columns(self, excluded_terms: set[NamedNode], ignored: list[str]) -> list[_GraphColumn]:
        """Return the derived columns that are neither constant nor duplicates of another on the same link."""
        origins = list(DerivedFeatureCandidates(self.evaluator, self.rows, excluded_terms))
        name_counts = Counter([*self.column_names.values(), *map(format_feature_name, origins)])
        columns: dict[tuple[Any, ...], _GraphColumn] = {}
        for origin in origins:
            name = format_feature_name(origin)
            if name in ignored:
                continue
            column = self._build_column(
                origin, name if name_counts[name] == 1 else format_feature_name(origin, lambda node: node.value)
            )
            if column.values.nunique(dropna=False) > 1:
                codes = column.values.fillna(-1.0).astype(float) if origin.measure != "value" else None
                columns.setdefault((origin,) if codes is None else (origin.via, codes.to_numpy().tobytes()), column)
        return list(columns.values())

    def _log_derivable_columns(self, excluded_terms: set[NamedNode], ignored: list[str]) -> None:
        """Log the columns that `derive=True` would add. It is no warning, since the table is valid without them."""
        with warnings.catch_warnings(action="ignore", category=PsykeWarning):
            try:
                names = [repr(column.values.name) for column in self._build_derived_columns(excluded_terms, ignored)]
            except DataError:  # an error in columns that were not requested
                return
        if names:
            examples = ", ".join(names[:_MAX_DISPLAYED_EXAMPLES])
            log.warning(
                "derive=True (--derive) would add %s, such as %s", format_count(len(names), "more column"), examples
            )

    def _is_identifier(self, column: _GraphColumn) -> bool:
        """Return whether `column` is a link to a different individual for each row, or that individual's name."""
        is_link = any(term is not None and not isinstance(term, Literal) for term in column.terms)
        if not (is_link or column.origin.via) or column.origin.measure != "value":
            return False
        with warnings.catch_warnings(action="ignore", category=PsykeWarning):
            (feature,) = complete_schema(column.values.to_frame(), Schema()).features
            return _attach_origin(feature, column).ignored

    def _build_frame_and_schema(self, columns: list[_GraphColumn], target: str) -> tuple[pd.DataFrame, Schema]:
        """Join `columns`. A time feature keeps the graph's unit, so that the rules apply to the graph."""
        table = {}
        declared_features = []
        for column in columns:
            name = str(column.values.name)
            feature = self._get_declared_feature(name, column)
            table[name] = column.values if feature is None else restore_time_dtype(feature, column.values)
            declared_features += [] if feature is None else [feature]
        X = pd.DataFrame(table)
        schema = complete_schema(X, Schema(tuple(declared_features), target))
        features = tuple(map(_attach_origin, schema.features, columns, strict=True))
        return X, replace(schema, features=features)

    def _get_declared_feature(self, name: str, column: _GraphColumn) -> Feature | None:
        """Return the feature of `column` if the graph determines its kind, or else None."""
        if column.origin.measure == "count":
            return Feature(name, "integer")
        example = next((term for term in column.terms if term is not None), None)
        if example is not None and is_date(example):
            return Feature(name, KIND_BY_DATE_TYPE[example.datatype])
        return None if column.origin.is_derived else read_time_annotation(self.graph, NamedNode(column.origin.iri))

    # Names

    def _find_properties(self, text: str) -> list[NamedNode]:
        exact = [node for node, name in self.column_names.items() if text in (name, node.value)]
        return exact or [node for node in self.column_names if has_name(self.graph, node, text)]

    def _require_property(self, text: str) -> NamedNode:
        matches = self._find_properties(text)
        if len(matches) != 1:
            available = ", ".join(list(self.column_names.values())[:MAX_DISPLAYED_NAMES])
            raise DataError(f"{text!r} must name one of the properties {available}")
        return matches[0]

    def _find_ignored_terms(self, text: str) -> set[NamedNode]:
        """Return the terms to exclude for a name in `ignore`; none if it names a derived column."""
        if not self._find_properties(text):
            classes = set().union(*self.hierarchy.classes_by_individual.values())
            predicates = {predicate for by_predicate in self.graph.subject_index.values() for predicate in by_predicate}
            matches = {node for node in classes | predicates if has_name(self.graph, node, text)}
            if matches or text in map(format_feature_name, DerivedFeatureCandidates(self.evaluator, self.rows, set())):
                return matches
        return {self._require_property(text)}

    # The target

    def _read_target(self, target: str | None) -> tuple[pd.Series | None, Origin, set[NamedNode]]:
        """Return the target's values, the schema's origin, and the terms that would leak the target."""
        origin = Origin(self.row_class.value, inferred=self.is_inferred)
        if target is None:
            return None, origin, set()
        if not self._find_properties(target) and has_name(self.graph, self.row_class, target):
            subclasses = [self.asserted_hierarchy.find_most_specific_class(row, self.row_class) for row in self.rows]
            y = pd.Series(
                parse_column_values(self.rows, target, subclasses), self.index, name=get_local_name(self.row_class)
            )
            descendants = self.asserted_hierarchy.find_descendants(self.row_class)
            # A model may also predict a class that has no direct members.
            others = compute_short_names(sorted(descendants.difference(subclasses), key=str))
            terms = [(name, node.value, "iri") for node, name in others.items() if name not in set(y)]
            return y, replace(origin, terms=(*_pair_labels_with_terms(y, subclasses), *terms)), descendants
        if not self._find_properties(target) and (owl_class := self.asserted_hierarchy.find_class(target)):
            # The target is withheld from Pellet, so membership has not propagated between equivalent classes.
            positives = self.hierarchy.find_equivalents(owl_class) if self.is_inferred else {owl_class}
            is_member = [not positives.isdisjoint(self.hierarchy.classes_by_individual[row]) for row in self.rows]
            y = pd.Series(is_member, self.index, name=get_local_name(owl_class))
            origin = replace(origin, terms=((True, owl_class.value, "iri"),))
            return y, origin, self.asserted_hierarchy.find_subtree(owl_class)

        predicate = self._require_property(target)
        _, y, values = self._build_column(Origin(predicate.value), self.column_names[predicate])
        ranges = [
            node.value for node in self.graph.get_objects(predicate, RDFS.range) if node.value in NUMERIC_DATATYPES
        ]
        is_continuous = any(map(is_date, values)) or (y.dtype.kind in "fi" and y.nunique() > _MAX_NUMERIC_TARGET_LABELS)
        label_terms = () if is_continuous else _pair_labels_with_terms(y, values)
        origin = replace(origin, datatypes=tuple(ranges), terms=label_terms, target_property=predicate.value)
        return y, origin, {predicate}

    # A table for a theory

    def build_rows(self, names: OwlNames, features: Iterable[str]) -> pd.DataFrame:
        """Return a theory's columns, with `features` in the theory's encoding and the others empty."""
        columns = {}
        for name in features:
            feature = names.schema[name]
            origin = feature.origin or Origin(self._find_feature_property(name, names).value)
            if origin.measure == "value":
                values = self._decode_categories(name, names, self.evaluator.get_terms(origin, self.rows))
            else:
                values = self.evaluator.compute_measures(origin, self.rows)
            columns[name] = restore_time_dtype(feature, pd.Series(values, dtype=object).infer_objects())
        rows = pd.DataFrame(columns, range(len(self.rows)))
        return rows.reindex(columns=list(names.schema.names)).set_axis(self.index)

    def _find_feature_property(self, name: str, names: OwlNames) -> NamedNode:
        """Find by name the property for a feature that came from a table, and so has no IRI."""
        declared = self.graph.find_instances(OWL.DatatypeProperty)  # every row may lack one of these
        graph_names = compute_column_names(self.graph, [*self.column_names, *declared])
        candidate_names = (name, names.identifiers[name])
        matches = [
            node for node in graph_names if graph_names[node] in candidate_names or has_name(self.graph, node, name)
        ]
        if len(matches) != 1:
            raise DataError(f"{len(matches) or 'no'} properties are called {name!r}")
        return matches[0]

    def _decode_categories(self, name: str, names: OwlNames, terms: list[Any]) -> list[Any]:
        """Return the category for each term, or else its Python value."""
        values = parse_column_values(self.rows, name, terms)
        if names.is_enumerated(name):  # an unknown individual must not match a category with the same local name
            values = [None if term is None else str(term) for term in terms]
        category_by_term = {term: category for category, term in names.get_category_terms(name).items()}
        return [category_by_term.get(term, value) for term, value in zip(terms, values, strict=True)]


def _pair_labels_with_terms(y: pd.Series, terms: list[Any]) -> tuple[tuple[Any, str, str], ...]:
    term_by_label = {
        label: term for label, term in zip(y.tolist(), terms, strict=True) if isinstance(term, Literal | NamedNode)
    }
    return tuple((label, *encode_term(term)) for label, term in term_by_label.items() if not pd.isna(label))


def _attach_origin(feature: Feature, column: _GraphColumn) -> Feature:
    """Return `feature` with the graph's terms for it and for its categories."""
    origin = column.origin
    if origin.measure != "value":
        return replace(feature, origin=origin)
    pairs = zip(column.terms, column.values.tolist(), strict=True)
    value_by_term = {term: value for term, value in pairs if term is not None}
    if feature.is_number:
        return replace(feature, origin=replace(origin, datatypes=collect_datatypes(value_by_term)))
    if feature.kind != "categorical":
        return replace(feature, origin=origin)
    # Rules can neither name a blank node, nor distinguish two terms for one category.
    has_blank_nodes = not all(isinstance(term, Literal | NamedNode) for term in value_by_term)
    has_duplicate_values = len(set(value_by_term.values())) < len(value_by_term)
    if has_blank_nodes or has_duplicate_values:
        message = f"property {feature.name!r} has blank nodes, or one value in two datatypes, so the rules leave it out"
        warn_caller(message)
        return Feature(feature.name, "text", origin=origin)
    categories = sorted((normalize_category(value), *encode_term(term)) for term, value in value_by_term.items())
    return replace(feature, origin=replace(origin, terms=tuple(categories)))


class Individuals(NamedTuple):
    """The result of `read_individuals`.

    Attributes
    ----------
    X : DataFrame
        A row for each individual, indexed by its IRI, and a column for each property.
    y : Series or None
        The target, if one was named.
    schema : Schema
        It records the graph's terms. Pass it to an extractor, and the theory's exports use them.

    Examples
    --------
    >>> import pathlib, tempfile, psyke_ext as px
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "people.ttl")
    ...     _ = path.write_text("@prefix : <urn:people#> . :ann a :Person ; :age 34 .")
    ...     X, y, schema = px.read_individuals(path)
    >>> X.index.tolist(), y, schema["age"].origin.iri
    (['urn:people#ann'], None, 'urn:people#age')
    """

    X: pd.DataFrame
    y: pd.Series | None
    schema: Schema


def read_individuals(
    path: str | PathLike[str],
    of_class: str | None = None,
    target: str | None = None,
    *,
    ignore: Iterable[str] = (),
    derive: bool | None = None,
    infer: bool = False,
) -> Individuals:
    """Read the individuals of a class and its subclasses as a table, with a column for each of their properties.

    Unless `infer`, only asserted facts and `rdfs:subClassOf` count. An individual with several names, as by
    `owl:sameAs`, is one row. A class or property that the graph's axioms tie to `target` is excluded. No import,
    context or entity is fetched.

    Parameters
    ----------
    path : str or path
        A .owl, .rdf or .owx (RDF/XML or OWL/XML), .ttl, .jsonld or .nt file.
    of_class : str, optional
        An IRI, a local name or a label. Not needed if only one class has individuals with values.
    target : str, optional
        A property; or another class, for whether an individual belongs to it; or `of_class` itself, for its lowest
        subclass to which an individual belongs.
    ignore : iterable of str
        Properties, classes or derived columns to leave out.
    derive : bool, optional
        Whether to add columns such as `is a Student`, `owner.age`, `hasAtom some Carbon`, `count of hasAtom` and
        `max of score`. By default they are added only if there is no single-valued property, or if some
        property has several individuals or strings as values: rules on them need the assertions that merging adds.
    infer : bool
        Whether to read also the classes and values that Pellet infers, which takes seconds to minutes. `derive` is
        then True by default.

    Returns
    -------
    Individuals
        The named tuple `(X, y, schema)`.

    Examples
    --------
    >>> import pathlib, tempfile, psyke_ext as px
    >>> turtle = '''@prefix : <urn:people#> .
    ...     :ann a :Person ; :age 34 ; :votes true .
    ...     :bob a :Person ; :age 12 ; :votes false .'''
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "people.ttl")
    ...     _ = path.write_text(turtle)
    ...     people = px.read_individuals(path, "Person", target="votes")
    >>> people.X.to_dict("list"), people.y.tolist()
    ({'age': [34, 12]}, [True, False])
    """
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    Choice((None, True, False)).validate("derive", derive)
    with prefix_errors_with_path(path):
        graph, _ = merge_aliases(read_user_graph(path))
        table = _build_inferred_table(graph, of_class, target) if infer else ClassTable(graph, of_class)
        return Individuals(*table.read_table(target, ignored, True if infer and derive is None else derive))


def _build_inferred_table(graph: RdfGraph, of_class: str | None, target: str | None) -> ClassTable:
    graph = skolemize_individuals(graph)
    predicates = {predicate for by_predicate in graph.subject_index.values() for predicate in by_predicate}
    target_terms = {node for node in predicates if target and is_user_term(node) and has_name(graph, node, target)}
    hierarchy = ClassHierarchy(graph)
    row_class = hierarchy.find_class(of_class) if of_class else None
    if target and not target_terms:
        row_class = hierarchy.select_row_class(of_class)
        target_terms = hierarchy.find_subtree(hierarchy.find_class(target) or row_class) - {row_class}
    return ClassTable(_infer_without_target(hierarchy, target_terms, row_class, set()), of_class, graph)


def _infer_without_target(
    hierarchy: ClassHierarchy, target_terms: set[NamedNode], row_class: NamedNode | None, feature_terms: set[NamedNode]
) -> RdfGraph:
    """Run Pellet without the assertions of `target_terms` and of their restatements, other than `feature_terms`."""
    graph = hierarchy.graph
    if row_class:
        rows = hierarchy.list_members(row_class)
    else:
        rows = [row for node in target_terms for row in graph.find_subjects(node)]
    restatements = find_leaking_terms(hierarchy, rows, target_terms).named - feature_terms - {row_class}
    return materialize_inferences(graph, target_terms, row_class, restatements)


def read_graph_rows(
    theory: Theory, path: str | PathLike[str], of_class: str | None = None, all_features: bool = False
) -> pd.DataFrame:
    """Read the individuals as a table with the theory's columns. Unused ones are empty, unless `all_features`."""
    schema = theory.schema
    with prefix_errors_with_path(path):
        graph, _ = merge_theory_aliases(theory, read_user_graph(path))
        table = build_class_table(schema, graph, of_class)
        return table.build_rows(OwlNames(schema), schema.names if all_features else theory.features)


def merge_theory_aliases(theory: Theory, graph: RdfGraph) -> tuple[RdfGraph, dict[Any, Any]]:
    """Call `merge_aliases` so that each category and class of `theory` keeps its name."""
    schema = theory.schema
    preferred = _get_individuals([schema.origin, *(feature.origin for feature in schema.features)])
    required = _get_individuals([schema[name].origin for name in theory.features])
    return merge_aliases(graph, preferred, required)


def _get_individuals(origins: list[Origin | None]) -> set[NamedNode]:
    terms = (term for origin in origins if origin for term in origin.terms)
    return {NamedNode(text) for _, text, term_type in terms if term_type == "iri"}


def build_class_table(schema: Schema, graph: RdfGraph, of_class: str | None = None) -> ClassTable:
    """Return the individuals of `graph`, whose aliases are merged, with inference if `schema` was read with it."""
    origin = schema.origin
    if origin is None:
        return ClassTable(graph, of_class)
    if not origin.inferred:
        return ClassTable(graph, of_class or origin.iri)
    graph = skolemize_individuals(graph)
    row_class = NamedNode(origin.iri)
    target_terms = {NamedNode(origin.target_property)} if origin.target_property else set()
    hierarchy = ClassHierarchy(graph)
    if origin.terms and not origin.target_property:
        target_terms = set().union(*map(hierarchy.find_subtree, OwlNames(schema).outcome_classes.values()))
    origins = [feature.origin for feature in schema.features if feature.origin]
    feature_terms = {
        NamedNode(iri) for feature_origin in origins for iri in (feature_origin.iri, feature_origin.via) if iri
    }
    return ClassTable(
        _infer_without_target(hierarchy, target_terms, row_class, feature_terms), of_class or origin.iri, graph
    )


def read_user_graph(path: str | PathLike[str]) -> RdfGraph:
    """Read the graph at `path`, without any theories that were merged into it."""
    graph = parse_graph_file(path)
    return remove_merged_theories(graph, find_merged_bases(graph))


def parse_graph_file(path: str | PathLike[str]) -> RdfGraph:
    """Parse the complete graph at `path`."""
    if not isinstance(path, str | PathLike):
        raise ParameterError(f"the graph must be the path of a file; got a {type(path).__name__}, so save it first")
    extension = Path(path).suffix.lower()
    if extension not in RDF_EXTENSIONS:
        raise DataError(f"the extension of a graph must be one of {', '.join(RDF_EXTENSIONS)}; got {extension!r}")
    graph = RdfGraph(Path(path).read_bytes(), RDF_EXTENSIONS[extension])
    if not graph.subject_index:
        raise DataError("the graph is empty")
    for iri in graph.list_imports():
        warn_caller(f"{path} imports {iri}, which is not fetched")
    return graph


@contextmanager
def prefix_errors_with_path(path: str | PathLike[str]) -> Iterator[None]:
    """Prefix the message of any DataError with `path`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
