"""Serialize the rows of a table as OWL individuals."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pyoxigraph import Literal, NamedNode, Variable

from psyke_ext.formats.owl.names import FeatureAccess, OwlNames, get_feature_datatype
from psyke_ext.formats.owl.ontology import (
    annotate_feature,
    declare_annotations,
    declare_features,
    declare_numeric_properties,
    declare_value_terms,
)
from psyke_ext.rdf.dates import KIND_BY_DATE_TYPE, has_non_numeric_literals, make_date_literal
from psyke_ext.rdf.serialization import serialize_flat
from psyke_ext.rdf.swrl import SwrlAtom
from psyke_ext.rdf.terms import OWL, RDF, ROW_VARIABLE, XSD, GraphBuilder, Triple, make_double, make_literal
from psyke_ext.rules.encoding import MISSING_CODE, Column, Table, encode_columns, get_column, locate_columns, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import deduplicate_names, normalize_category
from psyke_ext.type_aliases import TableLike

_EXACT_INTEGER_LIMIT = 2**53  # above this, a double cannot represent every integer


def to_individuals(X: TableLike, theory: Theory | None = None, base: str | None = None, format: str = "xml") -> str:
    """Return a table as an ontology with one individual for each row: row-1, row-2 and so on.

    A missing value is asserted as a class, since OWL assumes an open world. Dates, times, durations and
    periods are written as the numbers that `Feature` describes.

    Parameters
    ----------
    X : DataFrame, list of dicts, or array of shape (n_rows, n_features)
    theory : Theory, optional
        The ontology then has the terms of `theory.to_owl(base)`, so that those rules apply to it.
    base : str, optional
        The namespace IRI of the generated terms.
    format : {"xml", "turtle", "json-ld", "nt"}

    Returns
    -------
    str

    Examples
    --------
    >>> import psyke_ext as px
    >>> text = px.to_individuals([{"age": 40}, {"age": None}], base="https://example.org/bank", format="turtle")
    >>> print(*text.splitlines()[-3:], sep="\\n")  # doctest: +NORMALIZE_WHITESPACE
    model:row-1 a owl:NamedIndividual , model:Row ;
        model:age 40 .
    model:row-2 a owl:NamedIndividual , model:Row , model:Missing-age .
    """
    table = to_table(X)
    schema = Schema.infer(table, "table") if theory is None else theory.schema
    names = OwlNames(schema, base)
    graph = GraphBuilder()
    graph.declare_term(names.make_term("individuals"), OWL.Ontology)
    declare_features(graph, names)
    for position, feature in enumerate(schema.features):
        if not (feature.origin and feature.origin.is_derived):
            annotate_feature(graph, names.properties[feature.name], position, feature)
    declare_value_terms(graph, names, schema.usable)
    declare_numeric_properties(graph, names, schema.usable)
    if any(access.via for access in names.accesses.values()):
        graph.declare_term(names.placeholder_class, OWL.Class, "made up for a row to link to")
    declare_annotations(graph)
    return serialize_flat([*graph.triples, *generate_row_triples(table, names, schema.usable)], format, names.base)


def make_row_individual(names: OwlNames, row: int) -> NamedNode:
    """Return the individual for the zero-based row index `row`."""
    return names.make_term(f"row-{row + 1}")


def generate_row_triples(table: Table, names: OwlNames, features: tuple[str, ...]) -> Iterator[Triple]:
    """Yield the triples that declare each row as an individual with its values of `features`."""
    positions = locate_columns(names.schema, table)
    columns = {}
    for name, encoded in encode_columns(names.schema, table, features).items():
        feature = names.schema[name]
        if feature.is_number:
            columns[name] = [make_number_literal(feature, number) for number in encoded.tolist()]
        else:
            columns[name] = _encode_categories(names, feature, encoded, get_column(table, positions[name]))

    for row in range(len(table)):
        node = make_row_individual(names, row)
        yield node, RDF.type, OWL.NamedIndividual
        yield node, RDF.type, names.row_class
        for name, terms in columns.items():
            yield from _generate_value_triples(names, node, name, terms[row])


def _generate_value_triples(names: OwlNames, row: NamedNode, name: str, term: Any) -> Iterator[Triple]:
    """Yield the triples that give `row` the value `term` of feature `name`; None is missing."""
    if term is None:
        yield row, RDF.type, names.get_missing_class(name)
        return
    access = names.accesses[name]
    if access.date_type:
        yield row, names.get_numeric_access(name).predicate, term
        term = make_date_literal(float(term.value), access.date_type)
    elif access.is_precomputed and has_non_numeric_literals(names.schema[name]):
        yield from _ground_atoms(names, row, name, _build_date_atoms(names, name, term))
    if names.is_enumerated(name) and term == _make_other_term(names, name):
        yield row, RDF.type, names.get_other_class(name)
    yield from _ground_atoms(names, row, name, access.build_value_atoms(term))


def _build_date_atoms(names: OwlNames, name: str, number: Literal) -> list[SwrlAtom]:
    """Return the atoms that assert `number` as a date. SWRL reads the number, and SPARQL the date."""
    feature = names.schema[name]
    assert feature.origin is not None
    date_type = next(datatype for datatype, kind in KIND_BY_DATE_TYPE.items() if kind == feature.kind)
    via = NamedNode(feature.origin.via) if feature.origin.via else None
    access = FeatureAccess(NamedNode(feature.origin.iri), via, Variable("subject") if via else ROW_VARIABLE)
    return access.build_value_atoms(make_date_literal(float(number.value), date_type))


def _ground_atoms(names: OwlNames, row: NamedNode, name: str, atoms: list[SwrlAtom]) -> Iterator[Triple]:
    """Yield `atoms` as facts about `row`, with a placeholder for any linked individual."""
    for atom in atoms:
        arguments = [row if argument == ROW_VARIABLE else argument for argument in atom.arguments]
        if any(isinstance(argument, Variable) for argument in arguments):
            placeholder = NamedNode(f"{row.value}-{names.identifiers[name]}")
            arguments = [placeholder if isinstance(argument, Variable) else argument for argument in arguments]
            yield placeholder, RDF.type, names.placeholder_class
        yield (
            (arguments[0], RDF.type, atom.predicate) if atom.is_class else (arguments[0], atom.predicate, arguments[1])
        )


def make_number_literal(feature: Feature, number: float) -> Literal | None:
    """Return the literal for `number`, or None for NaN. A fraction is kept even in an integer feature."""
    if math.isnan(number):
        return None
    if feature.is_integral and number.is_integer() and abs(number) < _EXACT_INTEGER_LIMIT:
        return make_literal(int(number))
    return make_double(number)


def _encode_categories(names: OwlNames, feature: Feature, codes: np.ndarray, column: Column) -> list[Any]:
    """Return each row's term or None, for `column` and its `codes` of shape (n_rows,)."""
    by_code = {MISSING_CODE: None, **dict(enumerate(names.get_category_terms(feature.name).values()))}
    codes_and_cells = zip(codes.astype(int).tolist(), pd.Series(column).tolist(), strict=True)
    return [
        by_code[code] if code in by_code else _make_unseen_term(names, feature, cell) for code, cell in codes_and_cells
    ]


def _make_unseen_term(names: OwlNames, feature: Feature, cell: Any) -> NamedNode | Literal:
    """Return the term for a value that is not among the categories of `feature`."""
    if names.is_enumerated(feature.name):
        return _make_other_term(names, feature.name)
    value = normalize_category(cell)
    if get_feature_datatype(feature) != XSD.integer:
        # The number 1 must not match the category "1".
        category_texts = [term.value for term in names.get_category_terms(feature.name).values()]
        return make_literal(deduplicate_names([str(value)], reserved_names=category_texts)[0])
    if type(value) is not int:
        # Engines cannot compare a number with text, so an unused integer replaces it.
        value = int(max(feature.categories)) + 1
    return make_literal(value)


def _make_other_term(names: OwlNames, name: str) -> NamedNode | Literal:
    """Return the placeholder for unseen values of an enumerated feature. Without one, SPARQL sees a missing value."""
    node = names.make_term(f"other-{names.identifiers[name]}")
    return node if names.has_individuals(name) else Literal(node.value)
