from pathlib import Path

import pytest

import psyke_ext as px
from tests.support.theories import make_loan_theory

GREENHOUSE = Path(__file__).parents[2] / "ontologies/greenhouse.ttl"


def test_rules_from_a_graph_use_its_terms(run):
    assert run(f"extract '{GREENHOUSE}' --target plant --base https://example.org/m -o m.ttl -o m.rq")[0] == 0
    assert "<https://example.org/greenhouse#temperature>" in Path("m.rq").read_text()
    outputs = {run(f"predict m.ttl '{GREENHOUSE}' --engine {name}")[1] for name in ("python", "sparql", "pellet")}
    assert len(outputs) == 1
    assert outputs.pop().startswith("individual,Plant\nhttps://example.org/greenhouse#plant1,")
    assert "by rule" in run(f"explain m.ttl '{GREENHOUSE}' --row 3")[1]


@pytest.mark.parametrize("suffix", ["owl", "ttl", "jsonld", "nt"])
def test_export_of_rules_and_of_rows(run, suffix):
    Path("rows.csv").write_text("income,age,job,has home,note\n80,40,clerk,yes,a\n,22,none,no,b\n")
    assert (
        run(f"export loan.json -o loan.{suffix}")[0] == run(f"export loan.json --rows rows.csv -o r.{suffix}")[0] == 0
    )
    assert px.Theory.load(f"loan.{suffix}") == make_loan_theory()
    assert [line.split(",")[1] for line in run(f"predict loan.{suffix} r.{suffix}")[1].split()] == [
        "loan",
        "grant",
        "deny",
    ]


def test_an_invalid_base_is_rejected_before_any_file_is_written(run):
    status, _, err = run("export loan.json --base 'not an iri' -o a.pl -o a.owl")
    assert (status, Path("a.pl").exists()) == (2, False)
    assert "must be an IRI" in err
