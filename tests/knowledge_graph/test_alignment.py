"""An aligned theory predicts a translated graph as the source theory predicts the original."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdflib
from rdflib import OWL, URIRef

import psyke_ext as px
from psyke_ext.knowledge_graph.alignment.theories import align_theory
from psyke_ext.knowledge_graph.tables import read_graph_rows, read_user_graph
from psyke_ext.rules.features import OneHotGroup
from psyke_ext.rules.response import Response
from tests.knowledge_graph.test_merging import GRAPH_SPECS, build_case
from tests.support import graph_generators as generators
from tests.support.certified_theories import attach_certificate
from tests.support.theories import assert_same_predictions, make_boundary_rows, make_random_theory

ONTOLOGIES = Path(__file__).parents[2] / "ontologies"
NURSERY = ONTOLOGIES / "nursery.ttl"
ALIGNMENT = ONTOLOGIES / "alignment.ttl"
PAIRS = {"Plant": "Seedling", "Thriving": "Healthy", "Wilting": "Ailing", "temperature": "celsius"}
PAIRS |= {"growsIn": "pottedIn", "sand": "sandyMix"}
PREFIXES = """@prefix : <urn:there#> . @prefix g: <https://example.org/greenhouse#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""
NURSERY_PREDICTIONS = ["Ailing", "Healthy", "Healthy", "Ailing", "Ailing"]


@pytest.fixture(scope="module")
def theory():
    schema = px.read_individuals(ONTOLOGIES / "greenhouse.ttl", "Plant", "Plant").schema
    conditions = [px.OneOf("growsIn", ["sand"], negated=True), px.Interval("temperature", high=28)]
    rules = [px.Rule(conditions, px.Label("Thriving", (0.9, 0.1)), 30, 0.9), px.Rule([], px.Label("Wilting"))]
    return px.Theory(rules, replace(schema, classes=("Thriving", "Wilting")), "CART")


@pytest.fixture
def write_graph(tmp_path):
    def write(text, name="there.ttl"):
        (tmp_path / name).write_text(PREFIXES + text, "utf-8")
        return tmp_path / name

    return write


def build_table_theory(feature, condition, classes=("no", "yes")):
    rules = [px.Rule([condition], px.Label(classes[1])), px.Rule([], px.Label(classes[0]))]
    return px.Theory(rules, px.Schema([feature], "ok", classes))


def predict_graph(path, theory):
    return theory.predict(read_graph_rows(theory, path)).tolist()


def write_translated_graph(path):
    """Write the graph in another namespace with an "x" before each local name, and a two-link alignment."""
    source = rdflib.Graph().parse(path)
    source_terms = {term for triple in source for term in triple if isinstance(term, URIRef) and "example.org" in term}
    translated_terms = {term: URIRef(f"urn:there#x{term.fragment}") for term in source_terms}
    translated = rdflib.Graph()
    translated += (tuple(translated_terms.get(term, term) for term in triple) for triple in source)
    alignment = rdflib.Graph()
    for term in source_terms:
        middle = URIRef(f"urn:middle#{term.fragment}")
        is_property = (None, term, None) in source
        link = OWL.equivalentProperty if is_property else OWL.equivalentClass if term.fragment.istitle() else OWL.sameAs
        alignment += [(term, link, middle), (translated_terms[term], link, middle)]
    paths = path.with_name("there.nt"), path.with_name("alignment.nt")
    for content, target in zip((translated, alignment), paths, strict=True):
        content.serialize(target, "nt", encoding="utf-8")
    return paths


@pytest.mark.parametrize(
    "generator", [generator for generator in GRAPH_SPECS if generator is not generators.generate_defined]
)
def test_predictions_are_invariant_under_renaming(generator, tmp_path):
    case = build_case(generator, tmp_path)
    target, options, _ = GRAPH_SPECS[generator]
    path, alignment = write_translated_graph(case.path)
    X, y, schema = px.read_individuals(path, "xItem", f"x{target}", **options)
    aligned = case.theory.in_terms_of(path, alignment)

    has_individuals = y.dtype.kind not in "fib"
    expected = [f"x{prediction}" if has_individuals else prediction for prediction in case.theory.predict(case.X)]
    assert aligned.predict(X).tolist() == expected
    assert aligned.schema.target == y.name
    assert aligned.schema.origin.target_property == schema.origin.target_property
    for name in aligned.features:
        assert aligned.schema[name].origin.iri == schema[name].origin.iri
        assert aligned.schema[name].origin.datatypes == schema[name].origin.datatypes
        assert set(aligned.schema[name].origin.terms) == set(schema[name].origin.terms)
    assert "example.org" not in aligned.to_json()
    assert aligned.in_terms_of(path, alignment) is aligned
    assert case.theory.in_terms_of(case.path) is case.theory
    assert_same_predictions(
        case.theory, aligned.in_terms_of(case.path, alignment).predict(case.X), case.theory.predict(case.X)
    )

    # The same rules as if they came from a plain table, whose columns are found by name.
    features = [replace(feature, origin=None) for feature in aligned.schema.features]
    table_based = replace(aligned, schema=replace(aligned.schema, features=features, origin=None))
    assert predict_graph(path, table_based.in_terms_of(path, of_class="xItem")) == expected


@pytest.mark.parametrize("seed", range(40))
def test_table_theory_aligns_with_its_exported_individuals(seed, tmp_path):
    theory = make_random_theory(seed)
    X = make_boundary_rows(theory, 20, seed)
    (path := tmp_path / "rows.ttl").write_text(px.to_individuals(X, theory, format="turtle"), "utf-8")
    aligned = align_theory(theory, read_user_graph(path))
    assert_same_predictions(theory, aligned.predict(read_graph_rows(aligned, path)), theory.predict(X))


def test_aligned_theory_supports_diff_and_check(theory):
    seedlings = px.read_individuals(NURSERY, "Seedling")
    conditions = [px.OneOf("pottedIn", ["sandyMix"], negated=True), px.Interval("celsius", high=30)]
    rules = [px.Rule(conditions, px.Label("Healthy")), px.Rule([], px.Label("Ailing"))]
    local_theory = px.Theory(rules, replace(seedlings.schema, classes=("Ailing", "Healthy")))
    aligned = theory.in_terms_of(NURSERY, ALIGNMENT)
    assert "28 < celsius <= 30" in str(aligned.diff(local_theory))
    assert aligned.check([px.OneOf("pottedIn", ["sandyMix"])], then="Ailing").holds


def test_statistics_a_certificate_and_the_response_are_kept(theory):
    response = Response("probability", "Wilting", 0.3)
    certified = attach_certificate(replace(theory, schema=replace(theory.schema, response=response)))
    aligned = certified.in_terms_of(NURSERY, PAIRS)
    assert aligned.schema.response.positive == "Ailing"
    assert replace(aligned.certificate, fingerprint="") == replace(certified.certificate, fingerprint="")
    assert (aligned.method, aligned.rules[0].support, aligned.rules[0].output) == (
        "CART",
        30,
        px.Label("Healthy", (0.9, 0.1)),
    )
    assert aligned.schema.names == ("pottedIn", "celsius")  # no rule needs the humidity


def format_alignment(pairs):
    cells = "".join(
        f'<map><Cell><entity1 rdf:resource="https://example.org/nursery#{destination}"/><relation>{relation}</relation>'
        f'<entity2 rdf:resource="https://example.org/greenhouse#{source}"/></Cell></map>'
        for source, destination, relation in [*((*pair, "=") for pair in pairs.items()), ("sand", "peat", "&lt;")]
    )
    namespaces = 'xmlns="http://knowledgeweb.semanticweb.org/heterogeneity/alignment" xmlns:rdf="{}"'
    return f"<rdf:RDF {namespaces.format(rdflib.RDF)}><Alignment>{cells}</Alignment></rdf:RDF>"


CSV_LINES = "".join(f"{source},{destination}\r\n" for source, destination in PAIRS.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.json", json.dumps(PAIRS).encode()),
        ("m.csv", CSV_LINES.encode()),
        ("m.csv", CSV_LINES.replace("\r", ",,\r").encode()),
        ("m.CSV", f"ours;theirs\n\n{CSV_LINES.replace(',', ' ; ')}".encode("utf-8-sig")),
        ("m.tsv", CSV_LINES.replace(",", "\t").encode("utf-16")),
        ("m.csv", CSV_LINES.replace("sand,", "growsIn=sand,").encode()),
        ("m.csv", "".join(f"https://example.org/greenhouse#{line}\n" for line in CSV_LINES.split()).encode()),
        ("m.rdf", format_alignment(PAIRS).encode()),
    ],
)
def test_mapping_is_read_from_each_file_format(name, content, theory, tmp_path):
    (tmp_path / name).write_bytes(content)
    aligned = theory.in_terms_of(NURSERY, tmp_path / name)
    assert aligned == theory.in_terms_of(NURSERY, PAIRS)
    assert predict_graph(NURSERY, aligned) == NURSERY_PREDICTIONS


def test_graph_may_contain_the_equivalences_and_declare_source_terms(theory, write_graph):
    declarations = "g:temperature a owl:DatatypeProperty . g:Plant a owl:Class . g:sand a owl:NamedIndividual ."
    path = write_graph(declarations + NURSERY.read_text() + ALIGNMENT.read_text())
    assert theory.in_terms_of(path) == theory.in_terms_of(NURSERY, ALIGNMENT)


def test_term_that_the_graph_uses_is_kept_unless_it_is_mapped(theory, write_graph):
    path = write_graph(""":a a :Crop ; g:temperature 20 ; :heat 40 ; g:growsIn g:clay .
        :Crop owl:equivalentClass g:Plant . :heat owl:equivalentProperty g:temperature .""")
    assert predict_graph(path, theory.in_terms_of(path)) == ["Thriving"]  # the graph has no term for the label
    assert predict_graph(path, theory.in_terms_of(path, {"temperature": "heat"})) == ["Wilting"]


def test_term_that_no_individual_has_is_accepted(theory, write_graph):
    assert theory.in_terms_of(write_graph(":a a g:Plant ; g:humidity 3 .")) is theory
    schema = px.read_individuals(write_graph(":a a g:Plant ; g:from <urn:place#oslo> ."), "Plant").schema
    from_oslo = px.Theory([px.Rule([px.OneOf("from", ["oslo"])], px.Constant(1))], schema)
    assert from_oslo.in_terms_of(write_graph(":a a g:Plant .")) is from_oslo
    path = write_graph(":Crop a owl:Class . :heat rdfs:range xsd:int . :soil a owl:ObjectProperty . :grit a :Soil .")
    aligned = theory.in_terms_of(path, {"Plant": "Crop", "temperature": "heat", "growsIn": "soil", "sand": "grit"})
    assert str(aligned.rules[0]) == "if soil != 'grit' and heat <= 28 then 'Thriving'"


def test_a_shared_class_does_not_hide_that_the_properties_differ(theory, write_graph):
    schema = replace(theory.schema, origin=replace(theory.schema.origin, iri="https://schema.org/Thing"))
    shared = replace(theory, schema=schema)
    path = write_graph(":a a <https://schema.org/Thing> ; :heat 3 .")
    with pytest.raises(px.DataError, match=r"'temperature' needs <.*no term of that vocabulary"):
        shared.in_terms_of(path)
    with pytest.warns(px.PsykeWarning, match="no term of that vocabulary"):
        assert align_theory(shared, read_user_graph(path)) is shared


def test_classes_may_become_values_of_a_property_and_individuals_text(theory, write_graph):
    path = write_graph(':a a :Crop ; :heat 9 ; :soil "grit"@en ; :well false . :b a :Crop ; :heat 9 ; :soil "mud"@en .')
    pairs = {"Plant": "well", "Thriving": True, "Wilting": "False", "temperature": "heat", "growsIn": "soil"}
    aligned = theory.in_terms_of(path, pairs | {"sand": "grit"}, of_class="crop")
    assert (aligned.schema.target, aligned.schema.origin.target_property) == ("well", "urn:there#well")
    assert aligned.predict(px.read_individuals(path, "Crop").X).dtype == bool
    assert px.OwlReasoner(aligned, "sparql").infer(path).tolist() == [False, True]


JOB = px.Feature("job title", "categorical", ("clerk", "pilot", "none"))
IS_CLERK = px.OneOf("job title", ["clerk"])


@pytest.mark.parametrize(
    ("first", "second", "extra_turtle", "mapping"),
    [
        ('"clerk"', '"baker"', "", None),
        ('"clerk"@en', '"pilot"@en', "", None),
        (":Clerk", ":baker", "", None),
        (":j1", ":j2", ':j1 rdfs:label "clerk" .', None),
        ("1", "2", "", {"clerk": 1}),
        ("true", "false", "", {"clerk": "true", "pilot": False}),
        ('"pilot"', '"clerk"', "", {"clerk": "pilot", "pilot": "clerk"}),
        (":j1", ":j2", "", {"clerk": "j1", "pilot": "j2", "none": "j2"}),
    ],
)
def test_a_tables_categories_are_found_by_text_name_or_label(first, second, extra_turtle, mapping, write_graph):
    path = write_graph(f":a a :P ; :jobTitle {first} . :b a :P ; :jobTitle {second} . {extra_turtle}")
    aligned = build_table_theory(JOB, IS_CLERK).in_terms_of(path, mapping, "P")
    assert aligned.predict(px.read_individuals(path, "P").X).tolist() == ["yes", "no"]
    assert px.OwlReasoner(aligned, "sparql").infer(path).tolist() == ["yes", "no"]


def test_a_tables_target_is_found_by_name_and_renamed_only_on_request(write_graph):
    path = write_graph(':a a :Yes ; :jobTitle "clerk" . :Yes rdfs:subClassOf :P . :No rdfs:subClassOf :P .')
    theory = build_table_theory(JOB, IS_CLERK)
    assert theory.in_terms_of(path).schema.classes == ("No", "Yes")
    unrenamed = align_theory(theory, read_user_graph(path)).schema
    assert unrenamed.classes == ("no", "yes")
    assert unrenamed.origin.terms == (("no", "urn:there#No", "iri"), ("yes", "urn:there#Yes", "iri"))


def test_unmatched_category_must_be_mapped(write_graph):
    theory = build_table_theory(JOB, IS_CLERK)
    path = write_graph(':a a :P ; :jobTitle "impiegato" .')
    with pytest.raises(px.DataError, match=r"no counterpart for 'clerk'.*impiegato"):
        theory.in_terms_of(path)
    assert predict_graph(path, theory.in_terms_of(path, {"clerk": "clerk"})) == ["no"]
    with pytest.warns(px.PsykeWarning, match="is a mapping needed"):
        assert predict_graph(path, align_theory(theory, read_user_graph(path))) == ["no"]
    path = write_graph(':a a :P ; :jobTitle "pilot" .')  # every value is matched, so no individual is a clerk
    assert theory.in_terms_of(path).rules[0].conditions == (px.OneOf("jobTitle", ["clerk"]),)


def test_an_equivalent_property_with_other_texts_is_an_error_even_with_no_mapping(write_graph):
    schema = px.read_individuals(write_graph(':a a :P ; g:job "clerk" . :b a :P ; g:job "pilot" .', "here.ttl")).schema
    theory = px.Theory([px.Rule([px.OneOf("job", ["clerk"])], px.Constant(1))], schema)
    path = write_graph(':a a :P ; :lavoro "impiegato" . :lavoro owl:equivalentProperty g:job .')
    with pytest.raises(px.DataError, match="no counterpart for 'clerk'"):
        theory.to_owl(graph=path)


def test_integers_widen_and_one_hot_groups_shrink(write_graph):
    features = [px.Feature("age", "integer"), *(px.Feature(name, "boolean") for name in "sml")]
    schema = px.Schema(features, one_hot_groups=["sml"])
    theory = px.Theory([px.Rule([px.Interval("age", 1, 2), px.OneOf("s", [True])], px.Constant(1))], schema)
    aligned = theory.in_terms_of(write_graph(":a a :P ; :age 1.5 ; :small true ; :m false ."), {"s": "small"})
    assert aligned.schema["age"].kind == "numeric"
    assert aligned.schema.one_hot_groups == (OneHotGroup(("small", "m"), complete=False),)


def test_a_cutoff_on_a_number_keeps_its_two_classes(write_graph):
    schema = px.Schema([px.Feature("age")], "price", (False, True), "bool", response=Response(cutoff=5))
    theory = px.Theory([px.Rule([px.Interval("age", low=1)], px.Label(True))], schema)
    aligned = theory.in_terms_of(write_graph(":a a :P ; :age 2 ; :cost 1 . :b a :P ; :cost 0 ."), {"price": "cost"})
    assert repr((aligned.schema.target, aligned.schema.classes)) == "('cost', (False, True))"
    assert aligned.predict(pd.DataFrame({"age": [2]})) == np.array([True])


EXTRA_TURTLE = (
    "@prefix : <https://example.org/nursery#> . :fern :note 'warm' ; :sown '2020-01-01'^^xsd:date ; :tall 1, 2 ."
)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Plant": None}, "the class <.*#Plant> has no counterpart .*Seedling.* of_class"),
        ({"temperature": None, "sand": None}, "(?s)no counterpart for 'sand'.*property <.*#temperature> has no count"),
        ({"Wilting": None}, "the outcome 'Wilting' has no counterpart"),
        ({"Wilting": "Healthy"}, "'Thriving' and 'Wilting' would both be 'Healthy'"),
        ({"clay": "sandyMix"}, "'clay' and 'sand' of 'growsIn' would both be 'sandyMix'"),
        ({"humidity": "celsius"}, "'temperature' and 'humidity' would both be 'celsius'"),
        ({"temperature": "note"}, "'temperature' is numeric, but <.*#note> holds text"),
        ({"temperature": "sown"}, "holds dates"),
        ({"humidity": "pottedIn"}, "'humidity'"),
        ({"temperature": "tall"}, "'temperature' needs one value for each row, but .*fern> has 2 values"),
        ({"Plant": None, "Seedling": "Plant"}, "'Seedling', which is nothing in the theory; a pair starts with"),
        ({"temprature": "celsius"}, "names 'temprature', which is nothing in the theory"),
        ({"humidity": "damp"}, "turns 'humidity' into 'damp', but the graph has no such term"),
        ({"loam": "gardenMx"}, "turns 'loam' into 'gardenMx'"),
        ({"growsIn=sand": "peat"}, "the mapping of 'sand' has no effect"),
        ({"sand": ["a", "b"]}, "'sand' must be mapped to one name"),
    ],
)
def test_alignment_errors_name_the_term(changes, message, theory, write_graph):
    pairs = {source: destination for source, destination in (PAIRS | changes).items() if destination}
    with pytest.raises(px.DataError, match=message):
        theory.in_terms_of(write_graph(NURSERY.read_text() + EXTRA_TURTLE), pairs)


def test_rules_never_conclude_a_property_that_they_read(theory):
    with pytest.raises(px.DataError, match=r"the target 'Plant' and a feature would both be <.*#pottedIn>"):
        theory.in_terms_of(NURSERY, PAIRS | {"Plant": "pottedIn"}, of_class="Seedling")


def test_two_counterparts_are_an_error(theory, write_graph):
    extra_turtle = "nursery:fern :heat 3 . :heat owl:equivalentProperty g:temperature ."
    with pytest.raises(px.DataError, match=r"#temperature> is ambiguous: .* both <.*#celsius> and <urn:there#heat>"):
        theory.in_terms_of(write_graph(ALIGNMENT.read_text() + extra_turtle + NURSERY.read_text()))
    with pytest.raises(px.DataError, match="the feature 'job title' is ambiguous"):
        build_table_theory(JOB, IS_CLERK).in_terms_of(write_graph(':a a :P ; :jobTitle "a" ; g:jobTitle "b" .'))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.json", "[1]", "must be one object"),
        ("m.json", '{"a": "b", "a": "c"}', "'a' is mapped twice"),
        ("m.json", '{"a"', "not valid JSON"),
        ("m.csv", "a,b\nc,d,e\n", "line 2 must have two cells"),
        ("m.csv", "\n", "empty"),
        ("m.ttl", "<urn:a> <urn:b> <urn:c> .", "no owl:equivalentProperty"),
        ("m.txt", "a,b", "extension"),
    ],
)
def test_invalid_mapping_file_is_rejected_by_name(name, content, message, theory, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(px.DataError, match=f"{name}: .*{message}"):
        theory.in_terms_of(NURSERY, tmp_path / name)
