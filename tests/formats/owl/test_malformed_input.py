"""Deeply nested, reserialized and fuzzed documents: each loads, or raises an error of this library."""

import copy
import json
import random
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pyoxigraph
import pytest
import rdflib
from pyoxigraph import BlankNode, Literal, NamedNode

import psyke_ext as px
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.serialization import serialize_flat
from psyke_ext.rdf.terms import OWL, RDF, XSD
from tests.support.theories import make_loan_theory

ROOT = Path(__file__).parents[3]
LENDING = ROOT / "ontologies/lending.owx"
RDF_XML = f'<rdf:RDF xmlns:rdf="{RDF.iri}" xmlns="urn:g#" rdf:version="1.2">{{}}</rdf:RDF>'
DEPTH = 30_000
TRIPLE_TERMS = f"<u:a> {RDF.reifies} {'<<( <u:a> <u:p> ' * DEPTH}<u:o>{' )>>' * DEPTH} ."
DEEP_DOCUMENTS = {
    "objects.jsonld": '{"u:p":' * DEPTH + "1" + "}" * DEPTH,
    "arrays.owl": '{"u:p":' + "[" * DEPTH + "]" * DEPTH + "}",
    "prefixes.jsonld": json.dumps({"@context": {f"t{index}": f"t{index + 1}:x/" for index in range(DEPTH)}}),
    "cycle.jsonld": json.dumps({"@context": [{f"t{index}": {"@id": f"t{(index + 1) % 500}"} for index in range(500)}]}),
    "terms.ttl": TRIPLE_TERMS,
    "terms.nt": TRIPLE_TERMS,
    "comments.ttl": TRIPLE_TERMS.replace("<u:p>", "<u:p#'> # )>>\n"),
    "elements.rdf": RDF_XML.format("<A><p>" * DEPTH + "</p></A>" * DEPTH),
    "elements.owx": f"<Ontology>{'<ObjectComplementOf>' * DEPTH}{'</ObjectComplementOf>' * DEPTH}</Ontology>",
}
READ_EACH_FILE = """
import sys, psyke_ext as px
for path in sys.argv[1:]:
    for read in (px.Theory.load, px.read_individuals):
        try:
            read(path)
        except px.PsykeError as error:
            print(error)
"""


def test_deep_nesting_is_an_error_in_every_syntax(tmp_path):
    """In a child process, since a stack overflow would end the test run."""
    for name, text in DEEP_DOCUMENTS.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", READ_EACH_FILE, *(str(tmp_path / name) for name in DEEP_DOCUMENTS)]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True, cwd=ROOT).stdout
    assert ["must be at most" in line for line in output.splitlines()] == [True] * 2 * len(DEEP_DOCUMENTS)


def test_large_documents_with_little_nesting_load():
    context = {"u": "urn:u#"} | {f"t{index}": {"@id": f"u:t{index}"} for index in range(3000)}
    assert len(RdfGraph(json.dumps({"@context": context, "@id": "u:a", "t7": 1}), "json-ld").subject_index) == 1
    turtle = "".join(f'<u:a{index}> {RDF.reifies} <<( <u:a> <u:p> "<<(" )>> . # <<(\n' for index in range(300))
    assert len(RdfGraph(turtle, "turtle").subject_index) == 300
    assert len(RdfGraph(f"<u:a> <u:p> {'[ <u:p> ' * 5000}1{']' * 5000} .", "turtle").subject_index) == 5001


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", ["turtle", "xml"])
def test_turtle_with_a_byte_order_mark_loads(encoding, format):
    graph = RdfGraph('<urn:a> <urn:p> "Löwe" .'.encode(encoding), format)
    assert graph.get_object(NamedNode("urn:a"), NamedNode("urn:p")) == Literal("Löwe")


@pytest.mark.parametrize("encoding", ["Shift_JIS", "unknown"])
def test_an_unsupported_xml_encoding_is_an_error(encoding):
    with pytest.raises(px.DataError, match="XML"):
        RdfGraph(f'<?xml version="1.0" encoding="{encoding}"?><Ontology>猫</Ontology>'.encode("shift_jis"), "xml")


def build_regression_theory():
    schema = px.Schema([px.Feature("age"), px.Feature("job", "categorical", categories=[1, 2])])
    lookups = (px.Lookup("job", {1: 2.0, 2: 0.5}, 1.0),)
    rules = [
        px.Rule([px.Interval("age", 0, 25)], px.Constant(3), 10, 1.0),
        px.Rule([px.OneOf("job", [1])], px.Linear(1, [px.Term("age", 2, fill=40)], low=0, high=1e22, lookups=lookups)),
        px.Rule([], px.Product(200, [px.Factor("age", 1.03, 20, 10)], lookups=lookups)),
    ]
    return px.Theory(rules, schema)


@pytest.mark.parametrize("build_theory", [make_loan_theory, build_regression_theory])
def test_json_ld_with_native_numbers_loads(build_theory):
    theory = build_theory()
    graph = rdflib.Graph().parse(data=theory.to_owl(format="turtle"), format="turtle")
    compacted = graph.serialize(format="json-ld", auto_compact=True)
    assert "xsd:double" not in compacted.replace('"@id": "xsd:double"', "")
    assert px.Theory.from_owl(compacted, "json-ld") == theory


def test_merging_into_deeply_nested_class_expressions_is_an_error_in_turtle(tmp_path):
    path = tmp_path / "deep.ttl"
    path.write_text(f"<u:a> a <u:Item> ; <u:age> 1 . <u:C> {f'{OWL.complementOf} [ ' * 3000}{']' * 3000} .")
    theory = px.Theory([px.Rule([], px.Constant(1))], px.read_individuals(path, "Item").schema)
    with pytest.raises(px.DataError, match="nested too deeply"):
        theory.to_owl(format="turtle", graph=path)


def test_a_format_version_with_thousands_of_digits_is_an_error():
    text = re.sub(r"formatVersion \d+", f'formatVersion "{"9" * 5000}"', make_loan_theory().to_owl(format="turtle"))
    with pytest.raises(px.TheoryError, match="version"):
        px.Theory.from_owl(text, "turtle")


def test_merging_into_a_graph_with_a_malformed_list_is_an_error(tmp_path):
    path = tmp_path / "broken.ttl"
    path.write_text(f"<u:a> a <u:Item> ; <u:age> 1 . <u:C> {OWL.disjointUnionOf} <u:missing> .")
    schema = replace(px.read_individuals(path, "Item").schema, classes=["yes"])
    with pytest.raises(px.DataError, match="an RDF list is cyclic, or a cell lacks"):
        px.Theory([px.Rule([], px.Label("yes"))], schema).to_owl(graph=path)


def load_or_reject(text, format):
    """Return whether `text` loads as a theory. Any exception but the library's own propagates."""
    with warnings.catch_warnings(action="ignore", category=px.PsykeWarning), suppress(px.PsykeError):
        px.Theory.from_owl(text, format)
        return True
    return False


REPLACEMENT_TERMS = [
    *map(Literal, ["", "²", "-1", "[]", "{}", "null", '{"name": 1}', '["a"]', "9" * 5000, "[" * 5000]),
    *(Literal(text, datatype=XSD.double) for text in ("x", "NaN", "INF", "1e999")),
    *(Literal("x", datatype=datatype) for datatype in (XSD.integer, XSD.boolean, XSD.date, XSD.float)),
    Literal("1e300", datatype=XSD.float),
    Literal("9" * 400, datatype=XSD.integer),
    Literal("9999-99-99", datatype=XSD.date),
    *(RDF.nil, OWL.Thing, BlankNode("new")),
    pyoxigraph.Triple(OWL.Thing, RDF.type, OWL.Class),
]


def mutate_triples(triples, rng):
    triples = list(triples)
    for _ in range(rng.randint(1, 3)):
        subject, predicate, value = triples.pop(rng.randrange(len(triples)))
        other = rng.choice(triples)
        triples += rng.choice(
            [
                [],
                [(subject, predicate, rng.choice(REPLACEMENT_TERMS))],
                [(subject, predicate, rng.choice(REPLACEMENT_TERMS))],
                [(subject, predicate, other[2])],
                [(subject, predicate, subject)],
                [(subject, other[1], value)],
                [(subject, predicate, value), (other[0], predicate, value)],
            ]
        )
    return triples


def mutate_elements(root, rng):
    root = copy.deepcopy(root)
    elements = list(root.iter())
    for _ in range(rng.randint(1, 3)):
        element, other = rng.sample(elements, 2)
        match rng.randrange(5):
            case 0:
                element.tag = other.tag
            case 1:
                element.attrib = dict(other.attrib)
            case 2:
                element.text = rng.choice(["", "x", "NaN", "1e999", "9" * 400, other.text])
            case 3:
                element[:] = rng.sample(list(element), max(len(element) - rng.randrange(2), 0))
            case 4:
                element.append(copy.deepcopy(other))
    return ElementTree.tostring(root)


FUZZED_ONTOLOGIES = {
    "classification": lambda: make_loan_theory().to_owl(),
    "regression": lambda: build_regression_theory().to_owl(),
    "third-party": LENDING.read_bytes,
}


@pytest.mark.parametrize("name", FUZZED_ONTOLOGIES)
def test_mutated_triples_raise_only_library_errors(name):
    triples = list(RdfGraph(FUZZED_ONTOLOGIES[name](), "xml").iter_triples())
    texts = (serialize_flat(mutate_triples(triples, random.Random(seed)), "nt") for seed in range(100))
    assert {load_or_reject(text, "nt") for text in texts} == {True, False}


def test_mutated_owl_xml_raises_only_library_errors():
    root = ElementTree.parse(LENDING).getroot()
    assert {load_or_reject(mutate_elements(root, random.Random(seed)), "xml") for seed in range(200)} == {True, False}
