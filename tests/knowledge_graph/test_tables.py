import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdflib

import psyke_ext as px
from tests.support.theories import make_loan_theory

ROOT = Path(__file__).parents[2]
GREENHOUSE = ROOT / "ontologies/greenhouse.ttl"
PREFIXES = "@prefix : <urn:g#> . @prefix owl: <http://www.w3.org/2002/07/owl#> .\n"
RDF = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="urn:g#">{}</rdf:RDF>'


def extract_greenhouse_theory():
    def predict_health(X):
        return np.where((X["temperature"] < 28) & (X["growsIn"] != "sand"), "Thriving", "Wilting")

    plants = px.read_individuals(GREENHOUSE, "plant", target="Plant")
    return px.CART(predict_health, schema=plants.schema).extract(plants.X), plants


def test_the_rules_apply_to_the_graphs_own_individuals():
    theory, plants = extract_greenhouse_theory()
    assert [feature.kind for feature in plants.schema.features] == ["categorical", "integer", "numeric"]
    assert px.Theory.from_owl(theory.to_owl()) == px.Theory.from_json(theory.to_json()) == theory
    graph = rdflib.Graph().parse(GREENHOUSE)
    triples = {(str(row), str(kind)) for row, _, kind in graph.query(theory.to_sparql()) if "example.org" in kind}
    assert triples == {(iri, f"https://example.org/greenhouse#{label}") for iri, label in plants.y.items()}
    assert px.OwlReasoner(theory).infer(GREENHOUSE).to_dict() == plants.y.to_dict()


@pytest.mark.parametrize(("suffix", "format"), [(".owl", "xml"), (".jsonld", "json-ld"), (".NT", "nt")])
def test_table_is_independent_of_the_syntax(suffix, format, tmp_path):
    (path := tmp_path / f"g{suffix}").write_text(rdflib.Graph().parse(GREENHOUSE).serialize(format=format), "utf-8-sig")
    actual, expected = (px.read_individuals(source, "Plant", "humidity") for source in (path, GREENHOUSE))
    assert (actual.X.equals(expected.X), actual.y.equals(expected.y), actual.schema) == (True, True, expected.schema)


def test_the_common_values_of_the_training_rows_survive_a_round_trip():
    theory, _ = extract_greenhouse_theory()
    assert theory.provenance.common_values is not None
    assert px.Theory.from_owl(theory.to_owl()).provenance.common_values == theory.provenance.common_values


def test_table_round_trips_through_individuals(tmp_path):
    X = pd.DataFrame({"size (m²)": [0.1 + 0.2, None], "city": ["<&>", "it's"], "n": [3, 4], "new": [True, False]})
    (tmp_path / "t.owl").write_text(px.to_individuals(X), "utf-8")
    pd.testing.assert_frame_equal(px.read_individuals(tmp_path / "t.owl").X.reset_index(drop=True), X)


def test_individuals_written_for_a_theory_are_predicted(tmp_path):
    rows = pd.DataFrame({"income": [80, None], "age": [40, 20], "job": ["pilot", "none"], "has home": [True, False]})
    (tmp_path / "t.ttl").write_text(px.to_individuals(rows, make_loan_theory(), format="turtle"), "utf-8")
    assert px.OwlReasoner(make_loan_theory(), "sparql").infer(tmp_path / "t.ttl").tolist() == ["grant", "deny"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (":a a :P ; :age 3, 4 .", "<urn:g#a> has 2 values of 'age'"),
        (':a a :P ; :age 3 . :b a :P ; :age "old" .', "'age' has values of different kinds"),
        (":a a :P ; :age 3 .\n:b a :P ; age", "line 3"),
        (":a a :P ; :age 3 . :b a :Q ; :age 4 .", "name the class"),
        (':a a :P ; :age "x"^^<http://www.w3.org/2001/XMLSchema#int> .', "<urn:g#a> has the malformed value"),
    ],
)
def test_errors_name_the_file_and_the_cause(text, message, tmp_path):
    (tmp_path / "g.ttl").write_text(PREFIXES + text)
    with pytest.raises(px.DataError, match=f"g.ttl: .*{message}"):
        px.read_individuals(tmp_path / "g.ttl")


def test_nothing_is_fetched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        (tmp_path / "g.ttl").write_text(f"{PREFIXES}<urn:g> owl:imports <{url}> . :a a :P ; :age 3 .")
        with pytest.warns(px.PsykeWarning, match="not fetched"):
            assert px.read_individuals(tmp_path / "g.ttl").X.shape == (1, 1)
        entities = "".join(f'<!ENTITY e{index + 1} "&e{index};&e{index};">' for index in range(40))
        files = {
            "context.jsonld": f'{{"@context": "{url}", "@id": "urn:g#a"}}',
            "entity.owl": f'<!DOCTYPE r [<!ENTITY e SYSTEM "{url}">]>' + RDF.format("<P><age>&e;</age></P>"),
            "huge.owl": f'<!DOCTYPE r [<!ENTITY e0 "x">{entities}]>' + RDF.format("<P><age>&e40;</age></P>"),
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(px.DataError, match="not valid"):
                px.read_individuals(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
