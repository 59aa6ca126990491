"""Evaluate the features of a graph's individuals: property values, class membership, links, counts and extremes.

`rows` are the individuals. A column is first a list of RDF *terms*, one for each row or None, and then a list of Python
*values*. An `Origin` defines each feature. Evaluation makes the closed-world assumption, as a database does.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pyoxigraph import Literal, NamedNode

from psyke_ext.errors import DataError
from psyke_ext.json_parsing import parse_json
from psyke_ext.rdf.dates import KIND_BY_DATE_TYPE, is_date, parse_date
from psyke_ext.rdf.hierarchy import ClassHierarchy, is_user_term
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.terms import (
    NUMERIC_DATATYPES,
    OWL,
    PX,
    RDFS,
    XSD,
    Resource,
    compute_short_names,
    decode_term,
    get_local_name,
    parse_literal,
)
from psyke_ext.rules.features import Feature, Origin
from psyke_ext.rules.times import TIME_KINDS

_POSITION_DIGITS = 9

TOP_CLASS_IRIS = (OWL.Thing.value, RDFS.Literal.value)  # the `Origin.iri` of a count of all values
_DERIVED_NAME = re.compile(r"(is a|count of|min of|max of) .+|\S+ (some|has) .+|\w+\.\w+")


def list_properties(graph: RdfGraph, rows: list[Resource]) -> list[NamedNode]:
    """Return the user's properties that `rows` have, without annotation properties.

    RDF is unordered, so they are sorted by their column index in the source table, or by IRI.
    """
    annotations = set(graph.find_instances(OWL.AnnotationProperty))
    used = {predicate for row in rows for predicate in graph.subject_index.get(row, ())}

    def get_sort_key(node: NamedNode) -> tuple[str, str]:
        position = graph.get_object(node, PX.position)
        digits = "" if position is None else position.value
        return digits.zfill(_POSITION_DIGITS), node.value

    return sorted(filter(is_user_term, used - annotations), key=get_sort_key)


def compute_column_names(graph: RdfGraph, properties: list[NamedNode]) -> dict[NamedNode, str]:
    """Return each property's local name or, if it came from a table, its column name."""
    names = compute_short_names(properties)
    for node in names:
        fields = _read_feature_annotation(graph, node)
        if fields:
            names[node] = str(fields["name"])
    return names


def read_time_annotation(graph: RdfGraph, node: NamedNode) -> Feature | None:
    """Return the time feature that `to_individuals` encoded as the numbers of property `node`, if any."""
    fields = _read_feature_annotation(graph, node)
    if fields.get("kind") not in TIME_KINDS:
        return None
    return Feature(fields["name"], fields["kind"], unit=fields.get("unit", ""))


def _read_feature_annotation(graph: RdfGraph, node: NamedNode) -> dict[str, Any]:
    """Return the fields of a property's px:feature annotation; empty if it has none."""
    annotation = graph.get_object(node, PX.feature)
    if annotation is None:
        return {}
    try:
        fields = parse_json(annotation.value)
    except ValueError as error:
        raise DataError(f"the px:feature annotation of {node} must be a JSON object with a name") from error
    if not isinstance(fields, dict) or "name" not in fields:
        raise DataError(f"the px:feature annotation of {node} must be a JSON object with a name")
    return fields


def get_distinct_terms(graph: RdfGraph, subject: Any, predicate: NamedNode) -> list[Any]:
    """Return the objects of `subject` and `predicate`, with one lexical form for each value."""
    terms = graph.get_objects(subject, predicate)
    if len(terms) < 2 or not any(isinstance(term, Literal) for term in terms):
        return terms
    return list({compute_value_key(subject, predicate, term): term for term in terms}.values())


def compute_value_key(subject: Any, predicate: NamedNode, term: Any) -> tuple[Any, Any]:
    """Return a key that is equal for all lexical forms of one value."""
    return parse_cell_value(subject, get_local_name(predicate), term), getattr(term, "language", None)


def get_single_term(graph: RdfGraph, subject: Any, predicate: NamedNode) -> Any:
    """Return the only object of `subject` and `predicate`, or None. Raise DataError if there are several."""
    terms = graph.get_objects(subject, predicate)
    name = get_local_name(predicate) if len(terms) > 1 else ""
    if len(terms) > 1 and len({parse_cell_value(subject, name, term) for term in terms}) > 1:
        raise DataError(
            f"{subject} has {len(terms)} values of {name!r} ({terms[0].value!r:.40} and {terms[1].value!r:.40}); "
            "keep one, exclude the property with ignore, or aggregate its values with derive=True"
        )
    return terms[0] if terms else None


def parse_column_values(rows: list[Resource], name: str, terms: list[Any]) -> list[Any]:
    """Return numbers, dates, booleans, strings or short names of individuals; NaN for a missing term."""
    values = [parse_cell_value(row, name, term) for row, term in zip(rows, terms, strict=True)]
    _check_uniform_kind(rows, name, terms)
    individuals = compute_short_names([term for term in terms if term is not None and not isinstance(term, Literal)])
    return [individuals.get(term, value) for term, value in zip(terms, values, strict=True)]


def restore_time_dtype(feature: Feature, column: pd.Series) -> pd.Series:
    """Decode the numbers of a time feature as dates, durations and so on. Return any other column as it is."""
    scale = feature.time_scale
    if scale is None or column.dtype.kind not in "fiu":
        return column
    counts = column.to_numpy(np.float64)
    requirement = f"{feature.name!r} must hold {scale.meaning}"
    try:
        with np.errstate(all="raise"):
            times = scale.decode_column(counts)
        round_tripped = scale.encode_column(feature.name, times)
    except (ArithmeticError, ValueError) as error:
        raise DataError(f"{requirement}; got a number that is out of range") from error
    is_changed = (round_tripped != counts) & ~np.isnan(counts)  # such as half a day in a date, or an hour 25
    if scale.is_integral and is_changed.any():  # a duration is only rounded to microseconds
        raise DataError(f"{requirement}; got {counts[is_changed][0]}")
    return times.set_axis(column.index).rename(column.name)


def parse_cell_value(row: Any, name: str, term: Any) -> Any:
    """Return the Python value of a literal of property `name`. Return an individual as it is."""
    if term is None:
        return math.nan
    try:
        if is_date(term):
            return parse_date(term)
        return parse_literal(term) if isinstance(term, Literal) else term
    except (ValueError, OverflowError) as error:
        raise DataError(f"{row} has the malformed value {term} of {name!r}") from error


def _check_uniform_kind(rows: list[Resource], name: str, terms: list[Any]) -> None:
    examples = {_get_term_kind(term): (row, term) for row, term in zip(rows, terms, strict=True) if term is not None}
    if len(examples) > 1:
        description = ", but ".join(f"{row} has {term}" for row, term in examples.values())
        raise DataError(f"{name!r} has values of different kinds: {description}")


def _get_term_kind(term: Any) -> str:
    if not isinstance(term, Literal):
        return type(term).__name__
    if term.datatype.value in NUMERIC_DATATYPES:
        return "number"
    if is_date(term):
        return KIND_BY_DATE_TYPE[term.datatype]
    return "boolean" if term.datatype == XSD.boolean else "text"


def format_feature_name(origin: Origin, get_name: Callable[[NamedNode], str] = get_local_name) -> str:
    """Return a name such as `age`, `owner.age`, `is a Student`, `tag has red` or `count of hasAtom`."""
    name = get_name(NamedNode(origin.iri))
    via = get_name(NamedNode(origin.via)) if origin.via else ""
    path = f"{via}.{name}" if via else name
    match origin.measure:
        case "member":
            return f"{via} some {name}" if via else f"is a {name}"
        case "has":
            term = get_required_term(origin)
            return f"{path} has {get_name(term) if isinstance(term, NamedNode) else term.value}"
        case "count":
            return f"count of {via}" if origin.iri in TOP_CLASS_IRIS else f"count of {via} {name}"
        case "min" | "max":
            return f"{origin.measure} of {path}"
    return path


def is_derived_name(name: str) -> bool:
    """Return whether `name` has a form that `format_feature_name` gives to a derived feature."""
    return _DERIVED_NAME.fullmatch(name) is not None


def get_required_term(origin: Origin) -> NamedNode | Literal:
    """Return the term that a feature with the measure "has" tests for."""
    ((_, text, term_type),) = origin.terms
    return decode_term(text, term_type)


class GraphFeatureEvaluator:
    """An evaluator of features on a graph's individuals, which caches links and class counts."""

    def __init__(self, hierarchy: ClassHierarchy) -> None:
        self.hierarchy = hierarchy
        self.graph = hierarchy.graph
        self._linked_node_cache: dict[tuple[Any, str], list[Any]] = {}
        self._class_count_cache: dict[tuple[Any, str], Counter[NamedNode]] = {}

    def get_terms(self, origin: Origin, rows: list[Resource]) -> list[Any]:
        """Return each row's only term, or None, for the measure "value"."""
        subjects = rows
        if origin.via:
            subjects = [get_single_term(self.graph, row, NamedNode(origin.via)) for row in rows]
        return [get_single_term(self.graph, subject, NamedNode(origin.iri)) for subject in subjects]

    def compute_measures(self, origin: Origin, rows: list[Resource]) -> list[Any]:
        """Return each row's boolean or number for any other measure. The extreme of no numbers is NaN."""
        return [self._compute_measure(origin, row) for row in rows]

    def get_linked_nodes(self, row: Any, via: str) -> list[Any]:
        """Return the values of the property `via` or, if `via` is empty, `row` itself."""
        if via and (row, via) not in self._linked_node_cache:
            self._linked_node_cache[row, via] = get_distinct_terms(self.graph, row, NamedNode(via))
        return self._linked_node_cache[row, via] if via else [row]

    def count_classes(self, row: Any, via: str) -> Counter[NamedNode]:
        """Count the linked nodes in each class."""
        if (row, via) not in self._class_count_cache:
            classes = (
                self.hierarchy.classes_by_individual.get(individual, ())
                for individual in self.get_linked_nodes(row, via)
            )
            self._class_count_cache[row, via] = Counter(chain.from_iterable(classes))
        return self._class_count_cache[row, via]

    def collect_values(self, row: Any, via: str, predicate: NamedNode) -> list[Any]:
        """Return the values of `predicate` on all linked nodes."""
        return [
            term
            for subject in self.get_linked_nodes(row, via)
            for term in self.get_linked_nodes(subject, predicate.value)
        ]

    def _compute_measure(self, origin: Origin, row: Any) -> bool | float:
        node = NamedNode(origin.iri)
        if origin.measure in ("member", "count"):
            if origin.iri in TOP_CLASS_IRIS:
                member_count = len(self.get_linked_nodes(row, origin.via))
            else:
                member_count = self.count_classes(row, origin.via)[node]
            return member_count if origin.measure == "count" else member_count > 0
        terms = self.collect_values(row, origin.via, node)
        if origin.measure == "has":
            required = get_required_term(origin)
            if isinstance(required, Literal) and required.datatype == XSD.boolean:  # true is also written as 1
                return any(
                    parse_cell_value(row, get_local_name(node), term) is parse_literal(required) for term in terms
                )
            return required in terms
        for term in terms:
            if not is_numeric_literal(term):
                raise DataError(f"{row} has the value {term} of {get_local_name(node)!r}, which is not a number")
        numbers = [parse_cell_value(row, get_local_name(node), term) for term in terms]
        extreme = min if origin.measure == "min" else max
        return extreme((number for number in numbers if not math.isnan(number)), default=math.nan)


def is_numeric_literal(term: object) -> bool:
    return isinstance(term, Literal) and term.datatype.value in NUMERIC_DATATYPES
