import re
import socket
import subprocess
import sys
from pathlib import Path

import pyoxigraph
import pytest
import rdflib
from pyoxigraph import Literal, NamedNode

import psyke_ext as px
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.swrl import read_implications
from psyke_ext.rdf.terms import OWL, RDF, RDFS
from tests.support.theories import make_loan_theory, make_price_theory

TEST_DIRECTORY = Path(__file__).parent
GREENHOUSE = TEST_DIRECTORY.parents[1] / "ontologies" / "greenhouse.ttl"


def run_owl_api(*paths):
    subprocess.run([sys.executable, "-P", TEST_DIRECTORY / "owl_api.py", *paths], check=True, capture_output=True)


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    """Return a directory of files that the OWL API has written, as it does for Protégé."""
    directory = tmp_path_factory.mktemp("saved")
    make_loan_theory().save(directory / "loan.rdf")
    make_price_theory().save(directory / "price.rdf")
    rdflib.Graph().parse(GREENHOUSE).serialize(directory / "plants.rdf", format="xml")
    jobs = [
        (TEST_DIRECTORY / "every_axiom.ofn", directory / f"zoo.{extension}")
        for extension in ("owx", "rdf", "ofn", "omn")
    ]
    jobs += [(directory / f"{name}.rdf", directory / f"{name}.owx") for name in ("loan", "price", "plants")]
    run_owl_api(*(path for job in jobs for path in job))
    return directory


def copy_as_owl_file(path, directory):
    copy = directory / "copy.owl"
    copy.write_bytes(path.read_bytes())
    return copy


def test_owl_api_reads_every_axiom_from_the_translated_triples(saved_directory, tmp_path):
    triples = [
        pyoxigraph.Triple(*triple)
        for triple in RdfGraph((saved_directory / "zoo.owx").read_bytes(), "xml").iter_triples()
    ]
    pyoxigraph.serialize(triples, tmp_path / "actual.rdf", pyoxigraph.RdfFormat.RDF_XML)
    run_owl_api(
        saved_directory / "zoo.owx", tmp_path / "expected.txt", tmp_path / "actual.rdf", tmp_path / "actual.txt"
    )

    def read_axioms(name):
        text = (tmp_path / name).read_text("utf-8").replace('"^^xsd:string', '"')  # one literal in today's RDF
        unordered_axioms = ("DLSafeRule", "InverseObjectProperties")
        lines = text.splitlines()
        return {
            " ".join(sorted(re.split("[ ()]", line))) if line.startswith(unordered_axioms) else line for line in lines
        }

    assert len(read_axioms("expected.txt")) > 75
    assert read_axioms("actual.txt") == read_axioms("expected.txt")


def test_a_rule_has_the_same_atoms_as_in_the_rdf_of_the_owl_api(saved_directory):
    def read_atoms(name):
        (rule,) = read_implications(RdfGraph((saved_directory / name).read_bytes(), "xml"))
        return rule.name, {(atom.kind, atom.arguments) for atom in rule.body}, set(rule.head)

    assert len(read_atoms("zoo.owx")[1]) == 7
    assert read_atoms("zoo.owx") == read_atoms("zoo.rdf")


@pytest.mark.parametrize(("name", "theory"), [("loan", make_loan_theory()), ("price", make_price_theory())])
def test_a_theory_survives_being_saved_as_owl_xml(name, theory, saved_directory, tmp_path):
    for path in (saved_directory / f"{name}.owx", copy_as_owl_file(saved_directory / f"{name}.owx", tmp_path)):
        loaded = px.Theory.load(path)
        assert loaded.schema == theory.schema
        for actual, rule in zip(loaded.rules, theory.rules, strict=True):
            assert (set(actual.conditions), actual.output) == (set(rule.conditions), rule.output)  # it reorders atoms


def test_individuals_are_read_from_owl_xml(saved_directory):
    original = px.read_individuals(GREENHOUSE, "Plant", target="Plant")
    actual = px.read_individuals(saved_directory / "plants.owx", "Plant", target="Plant")
    assert actual.X.equals(original.X)
    assert actual.y.equals(original.y)


@pytest.mark.parametrize("format", ["turtle", "json-ld", "nt"])
def test_other_rdf_syntaxes_are_read_under_dot_owl(format, tmp_path):
    comment = "" if format == "json-ld" else "# saved by an editor\n\n"
    (tmp_path / "loan.owl").write_text(comment + make_loan_theory().to_owl(format=format), "utf-8")
    assert px.Theory.load(tmp_path / "loan.owl") == make_loan_theory()


@pytest.mark.parametrize(("name", "syntax"), [("zoo.ofn", "functional"), ("zoo.omn", "Manchester")])
def test_unsupported_syntaxes_are_rejected_by_name(name, syntax, saved_directory, tmp_path):
    with pytest.raises(px.TheoryError, match=f"{syntax} syntax.*save it as RDF/XML"):
        px.Theory.load(copy_as_owl_file(saved_directory / name, tmp_path))


@pytest.mark.parametrize("name", ["zoo.owx", "zoo.rdf"])
def test_prefixes_are_those_of_the_file(name, saved_directory):
    prefixes = RdfGraph((saved_directory / name).read_bytes(), "xml").prefixes
    assert prefixes[""] == "https://example.org/zoo#"
    assert prefixes["other"] == "https://example.org/other/"


@pytest.mark.parametrize("name", ["zoo.owx", "zoo.rdf"])
@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-16", "UTF-8"])
def test_declared_encoding_is_used(name, encoding, saved_directory):
    text = (
        (saved_directory / name).read_text("utf-8").replace('version="1.0"', f'version="1.0" encoding="{encoding}"', 1)
    )
    for content in (text, text.encode(encoding)):
        label = RdfGraph(content, "xml").get_object(NamedNode("https://example.org/zoo#Löwe"), RDFS.label)
        assert label == Literal("Löwe", language="de")


def build_document(axioms, base="https://example.org/zoo", doctype=""):
    return f'{doctype}<Ontology xmlns="{OWL.iri}" xml:base="{base}"><Prefix name="" IRI="urn:z:"/>{axioms}</Ontology>'


@pytest.mark.parametrize(
    ("base", "name", "iri"),
    [
        ("https://example.org/zoo", 'IRI="#Cat"', "https://example.org/zoo#Cat"),
        ("https://example.org/zoo#", 'IRI="#Cat"', "https://example.org/zoo#Cat"),
        ("https://example.org/zoo#", 'IRI="Cat"', "https://example.org/zoo#Cat"),
        ("https://example.org/zoo/", 'IRI="Cat"', "https://example.org/zoo/Cat"),
        ("https://example.org/zoo", 'IRI="/Cat"', "https://example.org/zoo/Cat"),
        ("https://example.org/zoo/", 'IRI="../Cat"', "https://example.org/Cat"),
        ("urn:zoo", 'IRI="#Cat"', "urn:zoo#Cat"),
        ("urn:zoo", 'abbreviatedIRI=":Cat"', "urn:z:Cat"),
        ("urn:zoo", 'abbreviatedIRI="Cat"', "urn:z:Cat"),
        ("urn:zoo", 'IRI="&pets;Cat"', "urn:pets#Cat"),
    ],
)
def test_relative_and_abbreviated_iris_are_resolved(base, name, iri):
    doctype = '<!DOCTYPE Ontology [<!ENTITY pets "urn:pets#">]>'
    graph = RdfGraph(build_document(f"<Declaration><Class {name}/></Declaration>", base, doctype), "xml")
    assert graph.find_instances(OWL.Class) == [NamedNode(iri)]


def test_nested_annotations_and_inverse_assertions_are_translated():
    note = '<AnnotationProperty IRI="urn:note"/>'
    graph = RdfGraph(
        build_document(f"""
        <ObjectPropertyAssertion>
          <Annotation><Annotation>{note}<Literal>inner</Literal></Annotation>{note}<Literal>outer</Literal></Annotation>
          <ObjectInverseOf><ObjectProperty IRI="urn:feeds"/></ObjectInverseOf>
          <NamedIndividual IRI="urn:tom"/><AnonymousIndividual nodeID="_:genid1"/>
        </ObjectPropertyAssertion>
        <ClassAssertion><Class IRI="urn:Keeper"/><AnonymousIndividual nodeID="_:genid1"/></ClassAssertion>"""),
        "xml",
    )
    (keeper,) = graph.find_instances(NamedNode("urn:Keeper"))
    assert graph.get_object(keeper, NamedNode("urn:feeds")) == NamedNode("urn:tom")
    assert graph.get_objects(NamedNode("urn:feeds"), RDF.type) == [OWL.ObjectProperty]
    (axiom,) = graph.find_instances(OWL.Axiom)
    (annotation,) = graph.find_instances(OWL.Annotation)
    assert graph.get_object(axiom, OWL.annotatedSource) == keeper
    assert graph.get_object(annotation, OWL.annotatedSource) == axiom
    assert graph.get_object(annotation, NamedNode("urn:note")) == Literal("inner")


def test_rdf_xml_whose_root_is_the_ontology():
    graph = RdfGraph(f'<Ontology xmlns="{OWL.iri}" xmlns:rdf="{RDF.iri}" rdf:about="urn:zoo"/>', "xml")
    assert list(graph.iter_triples()) == [(NamedNode("urn:zoo"), RDF.type, OWL.Ontology)]


def test_malformed_xml_is_rejected_with_the_line_number():
    with pytest.raises(px.DataError, match="not valid XML: mismatched tag: line 1"):
        RdfGraph(build_document("<Declaration>"), "xml")


def test_nothing_is_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/more"
        assert RdfGraph(build_document(f"<Import>{url}</Import>"), "xml").list_imports() == [url]
        with pytest.raises(px.DataError, match="not valid OWL/XML"):
            RdfGraph(build_document("&more;", doctype=f'<!DOCTYPE Ontology [<!ENTITY more SYSTEM "{url}">]>'), "xml")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("axioms", "message"),
    [
        ("<Subclass/>", "<Subclass> is not an axiom"),
        ('<SubClassOf><Class IRI="#Cat"/></SubClassOf>', "<SubClassOf> must have 2 operands; got 1"),
        ("<Declaration><Class/></Declaration>", "<Class> has no attribute IRI"),
        ("<Declaration><Cat/></Declaration>", "<Cat> is not an operand"),
        ('<Declaration><Class abbreviatedIRI="pets:Cat"/></Declaration>', "the prefix of 'pets:Cat' is not declared"),
        ('<Declaration><Class IRI="#Big cat"/></Declaration>', "'https://example.org/zoo#Big cat' is not a valid IRI"),
        ('<ClassAssertion><Class IRI="#Cat"/><Literal/></ClassAssertion>', "<ClassAssertion> has its operands in"),
        ("<DLSafeRule><Head/></DLSafeRule>", "<DLSafeRule> needs a <Body>"),
    ],
)
def test_malformed_owl_xml_is_rejected_with_the_cause(axioms, message):
    with pytest.raises(px.DataError, match=re.escape(f"not valid OWL/XML: {message}")):
        RdfGraph(build_document(axioms), "xml")
