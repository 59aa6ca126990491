"""psyke-ext cluster."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import psyke_ext as px


@pytest.fixture
def shops(run):
    points, groups = make_blobs(120, centers=[[0, 0], [0, 12], [12, 0]], random_state=0)
    table = pd.DataFrame(points, columns=["size", "visits"])
    table.insert(0, "id", [f"{number:04}" for number in range(120)])
    table["kind"] = np.array(["mall", "kiosk", "corner"])[groups]
    table.to_csv("shops.csv", index=False)
    return table


def test_cluster_recovers_the_groups_and_writes_rules_and_labels(run, shops):
    status, out, _ = run("cluster shops.csv --ignore id --against kind --labels rows.csv -o c.json -o c.html")
    assert status == 0
    assert "Adjusted Rand index against 'kind': 1.000, on 120 training rows." in out
    labels = pd.read_csv("rows.csv", dtype={"id": str})
    assert labels["id"].tolist() == shops["id"].tolist()
    assert adjusted_rand_score(shops["kind"], labels["cluster"]) == 1
    assert "kind" not in px.Theory.load("c.json").schema.names
    assert run("predict c.json shops.csv")[1].split() == ["cluster", *labels["cluster"].astype(str)]
    assert "3 rules for cluster" in Path("c.html").read_text("utf-8")


def test_a_target_supervises_the_search_and_unlabeled_rows_get_a_cluster(run, shops):
    is_large = shops["size"] > 0.5
    shops.assign(large=is_large.astype(int).mask(shops.index < 5), count=2).to_csv("shops.csv", index=False)
    status, out, _ = run("cluster shops.csv --ignore id --target large --weight count --method exact --labels rows.csv")
    assert status == 0
    assert "against 'large': 1.000, on 115 training rows" in out
    assert adjusted_rand_score(is_large, pd.read_csv("rows.csv")["cluster"]) > 0.9


def test_the_individuals_of_a_graph_are_clustered(run):
    lines = [f":p{age} a :Person ; :age {age} ." for age in (20, 21, 22, 23, 60, 61, 62)]
    Path("people.ttl").write_text("\n".join(["@prefix : <http://example.org/> .", *lines]))
    assert run("cluster people.ttl --class Person --labels rows.csv -o c.ttl")[0] == 0
    labels = pd.read_csv("rows.csv")
    assert adjusted_rand_score(labels["individual"].str.contains("p6"), labels["cluster"]) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--labels shops.csv", "would be overwritten"),
        ("--against color", "color"),
        ("--task regression", "without --target"),
        ("--target kind --task regression", "needs numbers"),
        ("--gauss-components 1", "--gauss-components"),
    ],
)
def test_invalid_flags_are_reported(run, shops, flags, message):
    status, _, err = run(f"cluster shops.csv --ignore id {flags}")
    assert status == 2
    assert message in err
