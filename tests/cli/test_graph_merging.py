"""The command on knowledge graphs with derived features, and merging rules into them."""

from pathlib import Path

import joblib
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from tests.support import graph_generators


def test_rules_are_merged_into_their_source_graph(run):
    graph_generators.write_graph(graph_generators.generate_molecules, Path())
    items = px.read_individuals("molecules.ttl", "Item", "ok")
    joblib.dump(DecisionTreeClassifier().fit(items.X, items.y), "m.joblib")
    command = "extract molecules.ttl --class Item --target ok --model m.joblib --method cart"
    assert run(f"{command} --graph molecules.ttl -o t.json -o merged.ttl")[0] == 0
    assert px.Theory.load("merged.ttl") == px.Theory.load("t.json")
    assert run("export t.json --graph molecules.ttl -o again.ttl")[0] == 0
    assert Path("again.ttl").read_text() == Path("merged.ttl").read_text()
    predictions = run("predict t.json merged.ttl --engine sparql")[1].splitlines()[1:]
    assert predictions == [f"{iri},{label}" for iri, label in items.y.items()]
    assert "would be overwritten" in run("export t.json --graph molecules.ttl -o molecules.ttl")[2]


def test_derived_features_are_added_by_the_flag_or_if_the_model_uses_them(run):
    graph_generators.write_graph(graph_generators.generate_owners, Path())
    command = "extract owners.ttl --class Item --target risk --method cart -o t.json"
    assert "note: derive=True (--derive) would add" in run(command)[2]
    assert px.Theory.load("t.json").schema.names == ("owner",)
    assert run(f"{command} --derive")[0] == 0
    assert "owner.age" in px.Theory.load("t.json").schema.names

    items = px.read_individuals("owners.ttl", "Item", "risk", derive=True)
    joblib.dump(DecisionTreeClassifier().fit(items.X[["owner.age"]], items.y), "m.joblib")
    assert run(f"{command} --model m.joblib")[0] == 0
    assert px.Theory.load("t.json").features == ("owner.age",)


def test_graph_flags_are_rejected_for_tables(run):
    Path("t.csv").write_text("a,y\n" + "1,no\n2,yes\n" * 20)
    assert "--derive does not apply to a table" in run("extract t.csv --target y --derive")[2]
    assert "--mapping does not apply without --graph" in run("extract t.csv --target y --mapping t.csv")[2]
