"""Assertions that every engine and every file format gives the predictions of `Theory.predict`."""

import html
import re
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyoxigraph
import pytest

import psyke_ext as px
from psyke_ext.engines.owl_reasoner import decode_predictions
from psyke_ext.formats.owl.individuals import generate_row_triples
from psyke_ext.formats.owl.names import OwlNames
from psyke_ext.formats.owl.ontology import build_ontology
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.registry import FORMATS
from psyke_ext.rdf import pellet
from psyke_ext.report.formatting import format_output_name
from psyke_ext.rules.premises import flatten_conditions
from tests.support.databases import SQLite, assert_matches_predictions
from tests.support.jpmml import assert_valid_pmml
from tests.support.libreoffice import read_rules_sheet
from tests.support.prolog_runner import build_agreement_goals, find_failing_goals
from tests.support.theories import assert_same_predictions


def assert_engines_agree(theory, X):
    """Check every engine except Pellet, which takes seconds to start."""
    assert px.Theory.from_json(theory.to_json()) == theory
    assert px.Theory.from_owl(theory.to_owl(format="turtle"), "turtle") == theory
    engines = [px.PrologEngine(theory, "swi"), px.PrologEngine(theory)]
    if not _has_powers(theory):
        engines.append(px.OwlReasoner(theory, "sparql"))
    for engine in engines:
        assert_same_predictions(theory, engine.predict(X), theory.predict(X))
        if engine.engine != "tuprolog":
            assert np.array_equal(engine.apply(X), theory.apply(X))
    assert_prolog_forms_agree(theory, X)


def assert_pellet_agrees(cases):
    """Compare the fired rules of many (theory, rows) pairs in one Pellet run."""
    all_names = [OwlNames(theory.schema, f"urn:case:{number}") for number, (theory, _) in enumerate(cases)]
    triples = []
    for number, ((theory, X), names) in enumerate(zip(cases, all_names, strict=True)):
        for triple in [
            *build_ontology(theory, names, declare_ranges=False),
            *generate_row_triples(X, names, theory.features),
        ]:
            triples.append(tuple(_prefix_blank_node(term, number) for term in triple))
    inferred = pellet.infer_predictions(triples, [names.prediction_property.value for names in all_names], 300)
    for (theory, X), names in zip(cases, all_names, strict=True):
        fired, numbers = np.array(list(decode_predictions(theory, names, inferred, len(X)))).T
        assert np.array_equal(fired, theory.apply(X)), theory
        if theory.schema.classes is None:
            assert_same_predictions(theory, numbers, theory.predict(X))


def _prefix_blank_node(term, number):
    """Make a blank node unique across ontologies, each of which numbers its own from 1."""
    return pyoxigraph.BlankNode(f"c{number}{term.value}") if isinstance(term, pyoxigraph.BlankNode) else term


def _assert_round_trip(path, theory, X):
    assert px.Theory.load(path) == theory


def _assert_runs_in_prolog(path, theory, X):
    assert path.read_text("utf-8") == theory.to_prolog()
    assert_same_predictions(theory, px.PrologEngine(theory, "swi").predict(X), theory.predict(X))
    assert_prolog_forms_agree(theory, X)


def assert_prolog_forms_agree(theory, X):
    """Check the rules-only form, and the full program as a module, on the rows as facts."""
    with TemporaryDirectory() as directory:
        module = Path(directory, "whole.pl")
        module.write_text(theory.to_prolog("whole", module=True), "utf-8")
        texts = [f":- use_module({syntax.format_atom(str(module))}).\n", theory.to_prolog("short", library=False)]
        texts += [px.to_facts(X, theory, name) for name in ("whole", "short")]
        goals = [*build_agreement_goals(theory, "whole", X), *build_agreement_goals(theory, "short", X)]
        assert find_failing_goals("swipl", texts, goals) == []


def _assert_runs_as_sparql(path, theory, X):
    store = pyoxigraph.Store()
    store.load(px.to_individuals(X, theory, format="nt"), pyoxigraph.RdfFormat.N_TRIPLES)
    actual = {(row.value, value.value) for row, _, value in store.query(path.read_text("utf-8"))}
    base = OwlNames(theory.schema).base
    covered = [(row, fired) for row, fired in enumerate(theory.apply(X), 1) if fired >= 0]
    expected = {(f"{base}row-{row}", f"{base}Rule{fired + 1}") for row, fired in covered}
    assert {(row, value) for row, value in actual if value.startswith(f"{base}Rule")} == expected


def _assert_runs_in_sqlite(path, theory, X):
    with closing(SQLite()) as database:
        database.load_rows(theory, X)
        _, rows = database.run_query(path.read_bytes().decode())
    assert_matches_predictions(theory, X, [output for output, _ in rows], [number for _, number in rows])


def _assert_html_lists_rules(path, theory, X):
    """Check the rule cards of the page that shows rows, since the saved page withholds extreme thresholds."""
    page = theory.to_html(show_rows=True)
    assert path.read_text("utf-8").count('<li id="rule-') == page.count('<li id="rule-')
    items = re.findall(r'<li id="rule-.*?<div class="figures">', page, re.DOTALL)
    texts = [html.unescape(re.sub(r"<.*?>", "", item)) for item in items]
    for rule in theory.rules:
        conditions = flatten_conditions(rule.conditions)
        thresholds = [
            condition.format_threshold(threshold) for condition in conditions for threshold in condition.thresholds
        ]
        conclusion = "ask the model" if rule.output.defers else format_output_name(theory.schema)
        assert any(all(word in text for word in (*rule.features, *thresholds, conclusion)) for text in texts)


def _assert_text_lists_conditions(path, theory, X):
    text = path.read_text("utf-8")
    for rule in theory.rules:
        assert all(str(condition) in text for condition in rule.conditions)
    _assert_round_trip(path, theory, X)


def _assert_workbook_lists_rules(path, theory, X):
    """Check the decision table only. LibreOffice is slow to start, so tests/formats/workbook runs the formulas."""
    header, *rows = read_rules_sheet(path.read_bytes())[-len(theory.rules) - 1 :]
    output_column = len(header) - 1 - header[::-1].index(theory.schema.output_text)
    for rule, row in zip(theory.rules, rows, strict=True):
        tests = " ".join(map(str, row[1:output_column]))
        for condition in flatten_conditions(rule.conditions):
            assert all(condition.format_threshold(threshold) in tests for threshold in condition.thresholds)
        if rule.output.defers or not rule.output.is_fixed:
            parts = [part for part in rule.output.format_parts() if not part.startswith(("+ by ", "* by "))]
            assert all(part in row[output_column] for part in parts)
            assert row[output_column].count("(sheet Tables)") == len(rule.output.input_lookups)
        elif theory.schema.classes:
            assert row[output_column] == rule.output.plain
        else:
            assert row[output_column] == pytest.approx(rule.output.plain, rel=1e-15)


def _assert_valid_pmml(path, theory, X):
    """Check validity only. Java is slow to start, so tests/formats/test_pmml.py scores the rows."""
    text = path.read_text("utf-8")
    assert_valid_pmml(text)
    assert all(f'<Node id="{number}"' in text for number in range(1, len(theory.rules) + 1)) or not theory.features


def _read_file_text(path):
    if path.suffix == ".xlsx":
        return " ".join(str(row[0]) for row in read_rules_sheet(path.read_bytes()))
    return path.read_text("utf-8")


# For each registered format, a check that a saved file agrees with the theory on the rows X.
FORMAT_CHECKS = {
    "json": _assert_round_trip,
    "prolog": _assert_runs_in_prolog,
    "owl-xml": _assert_round_trip,
    "owl-turtle": _assert_round_trip,
    "owl-json-ld": _assert_round_trip,
    "owl-nt": _assert_round_trip,
    "sparql": _assert_runs_as_sparql,
    "sql": _assert_runs_in_sqlite,
    "xlsx": _assert_workbook_lists_rules,
    "pmml": _assert_valid_pmml,
    "html": _assert_html_lists_rules,
    "text": _assert_text_lists_conditions,
}


def _has_powers(theory):
    return any(isinstance(rule.output, px.Product) and rule.output.factors for rule in theory.rules)


def assert_all_formats_agree(theory, X, output_directory):
    """Assert that each format passes its check or raises a specific error, and that it states a certificate."""
    for entry in FORMATS:
        path = output_directory / f"theory{entry.extensions[0]}"
        if entry.name == "sparql" and _has_powers(theory):
            with pytest.raises(px.TheoryError, match="has no powers"):
                theory.save(path)
            continue
        theory.save(path)
        FORMAT_CHECKS[entry.name](path, theory, X)
        if theory.certificate and entry.read is None:
            certificate_prefix = str(theory.certificate).partition(" confidence")[0]
            assert certificate_prefix in _read_file_text(path), entry.name
