"""A theory's provenance, and its serialization in JSON and PROV-O."""

import json
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rdflib
from rdflib import OWL, PROV, RDF
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.serialization import FORMAT_VERSION
from tests.support.certified_theories import make_credit_theory
from tests.support.tables import make_uniform_table, predict_corner, predict_slope
from tests.support.theories import make_loan_theory
from tests.support.versioned_theories import make_local_theory

ROOT = Path(__file__).parents[3]
X = make_uniform_table(n_rows=300)
X_HELD_OUT = make_uniform_table(n_rows=200, seed=1)
PX = rdflib.Namespace("urn:psyke-ext:vocabulary#")


@pytest.fixture(scope="module")
def model():
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(X, predict_corner(X))


@pytest.fixture(scope="module")
def theory(model):
    return px.CART(model, max_leaves=3).extract(X).tested_on(X_HELD_OUT, model)


def query_ontology(theory, pattern):
    """Return the only solution of a SPARQL `pattern` on the ontology of `theory`, using rdflib."""
    graph = rdflib.Graph().parse(data=theory.to_owl(), format="xml")
    (solution,) = graph.query(f"SELECT * {{ {pattern} }}", initNs={"prov": PROV, "px": PX})
    return {name: term.toPython() for name, term in solution.asdict().items()}


def test_ontology_records_the_model_method_and_fidelity(theory, model):
    fidelity = np.mean(theory.predict(X_HELD_OUT) == model.predict(X_HELD_OUT))
    assert fidelity != np.mean(theory.predict(X) == model.predict(X))
    solution = query_ontology(
        theory,
        """?rules prov:wasDerivedFrom ?model ;
            prov:wasGeneratedBy [ px:method ?method ; prov:used [ px:rowCount ?n ] ] .
        ?model px:modelKind ?kind ; px:response ?response .
        ?statistic px:fidelity ?fidelity ; px:metric ?metric ;
            prov:wasGeneratedBy [ a prov:Activity ; prov:used ?rules, ?model, [ px:rowCount ?held_out ] ]""",
    )
    expected = {"method": "CART", "n": 300, "kind": "LogisticRegression", "response": "the prediction"}
    expected |= {"fidelity": fidelity, "metric": "accuracy", "held_out": 200}
    assert {name: solution[name] for name in expected} == expected


def test_certificate_is_recorded_separately_from_held_out_fidelity(model):
    certified = px.certify(
        model, X, calibration=X_HELD_OUT, fidelity=0.8, theory=px.CART(model, max_leaves=3).extract(X_HELD_OUT[:99])
    )
    assert certified.provenance == Provenance("LogisticRegression", 300)
    solution = query_ontology(
        certified, "[ px:fidelityAtLeast ?bound ; prov:wasGeneratedBy [ prov:used [ px:rowCount ?n ] ] ]"
    )
    assert solution == {"bound": 0.8, "n": 200}
    assert "heldOut" not in certified.to_owl()
    empty = replace(certified.certificate, n_answered=0, n_wrong=0)
    assert "fidelityAtLeast" not in replace(certified, certificate=empty).to_owl()


def test_every_term_is_declared_with_one_type(theory):
    for candidate in (theory, make_credit_theory(), make_local_theory()):
        graph = rdflib.Graph().parse(data=candidate.to_owl(), format="xml")
        for subject, predicate, value in graph:
            if predicate in PROV:
                assert list(graph.objects(predicate, RDF.type)) == [OWL.ObjectProperty]
                assert all((node, RDF.type, OWL.NamedIndividual) in graph for node in (subject, value))
            if predicate.startswith(PX):
                assert list(graph.objects(predicate, RDF.type)) == [OWL.AnnotationProperty]
            if predicate == RDF.type and value in PROV:
                assert list(graph.objects(value, RDF.type)) == [OWL.Class]
        assert (None, PROV.used, None) in graph
        assert (None, OWL.imports, None) not in graph


def test_provenance_survives_serialization_and_rewriting_and_equality_ignores_it(theory, model):
    weighted = theory.tested_on(X_HELD_OUT, model, sample_weight=np.linspace(0.5, 1, len(X_HELD_OUT)))
    regression = px.CART(predict_slope, max_leaves=2).extract(X).tested_on(X_HELD_OUT, predict_slope)
    assert weighted.provenance.held_out.is_weighted
    for saved in (theory, weighted, regression, make_credit_theory(), make_loan_theory()):
        assert px.Theory.from_json(saved.to_json()).provenance == saved.provenance
        assert px.Theory.from_owl(saved.to_owl(format="turtle"), "turtle").provenance == saved.provenance
        assert pickle.loads(pickle.dumps(saved)).provenance == saved.provenance
    assert json.loads(theory.to_json())["version"] == FORMAT_VERSION
    assert str(theory.disjoint().simplify().provenance) == str(theory.provenance)
    assert theory == replace(theory, provenance=None)
    assert pickle.loads((ROOT / "tests/saved/theories-0.1.0.pickle").read_bytes())["loan"].provenance is None


def test_provenance_survives_alignment_and_merging_and_adds_no_rows(tmp_path):
    original = px.Theory.load(ROOT / "ontologies/greenhouse_rules.owl")
    nursery = ROOT / "ontologies/nursery.ttl"
    (path := tmp_path / "merged.owl").write_text(
        original.to_owl(graph=nursery, mapping=nursery.with_name("alignment.ttl"))
    )
    assert original.provenance.held_out.n_rows == 15
    assert str(px.Theory.load(path).provenance) == str(original.provenance)
    assert px.read_individuals(path).X.equals(px.read_individuals(nursery).X)


def test_held_out_fidelity_is_dropped_when_the_rules_change(theory):
    threshold = theory.rules[0].conditions[0].thresholds[0]
    edited = [
        replace(theory, rules=theory.rules[1:]),
        px.Theory.from_json(theory.to_json().replace(f": {threshold},", ": 0.123,")),
        px.Theory.from_owl(theory.to_owl(format="turtle").replace(f" {threshold}e0", " 0.123e0"), "turtle"),
    ]
    assert [edited_theory.provenance for edited_theory in edited] == [Provenance("LogisticRegression", 300)] * 3


def test_tested_on_rejects_training_rows_and_other_models(theory, model):
    with pytest.raises(px.ParameterError, match="X must be held out"):
        theory.tested_on(X[::-1], model)
    with pytest.raises(px.ParameterError, match="explains LogisticRegression, not Theory"):
        theory.tested_on(X_HELD_OUT, theory)
    with pytest.raises(px.ParameterError, match=r"cutoff 0\.1"):
        theory.tested_on(X_HELD_OUT, px.Oracle(model, cutoff=0.1))
    assert theory.tested_on(make_uniform_table(n_rows=300, seed=2), model.predict).provenance.held_out.n_rows == 300


def test_model_name_contains_no_memory_address(model):
    kinds = [
        px.CART(predictor, max_leaves=2).extract(X).provenance.model
        for predictor in (partial(predict_corner), px.Oracle(model))
    ]
    assert kinds == ["function", "LogisticRegression"]
    assert px.Explainer(predict_corner, X).rule(X.iloc[0]).provenance == Provenance("function", 300)


@pytest.mark.parametrize(("holdout", "n_rows", "n_held_out"), [("0.25", 225, 75), ("0", 300, None)])
def test_command_records_fidelity_only_if_it_is_held_out(holdout, n_rows, n_held_out, tmp_path, capsys):
    X.assign(y=predict_corner(X)).to_csv(table := tmp_path / "t.csv", index=False)
    flags = ["--target", "y", "--method", "cart", "--holdout", holdout, "-o", str(tmp_path / "t.ttl")]
    assert main(["extract", str(table), *flags]) == 0
    provenance = px.Theory.load(tmp_path / "t.ttl").provenance
    assert (provenance.n_rows, provenance.held_out and provenance.held_out.n_rows) == (n_rows, n_held_out)
    assert not n_held_out or f"{provenance.held_out.fidelity:.3f}" in capsys.readouterr().out.split("held out")[1]
    assert str(tmp_path) not in (tmp_path / "t.ttl").read_text()


def test_malformed_provenance_is_rejected(theory):
    with pytest.raises(px.TheoryError, match="the provenance is malformed: n_rows must be"):
        px.Theory.from_json(theory.to_json().replace('"n_rows": 200', '"n_rows": "many"'))
    with pytest.raises(px.TheoryError, match="the provenance is malformed: n_rows must be"):
        px.Theory.from_owl(theory.to_owl(format="turtle").replace("px:rowCount 200", "px:rowCount -1"), "turtle")
