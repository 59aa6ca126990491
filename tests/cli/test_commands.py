import io
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px
from psyke_ext.extractors.registry import METHODS
from tests.support.theories import make_loan_theory


@pytest.fixture
def iris(run):
    data = load_iris(as_frame=True)
    table = data.data.assign(species=data.target_names[data.target])
    table.to_csv("iris.csv", index=False)
    return table


@pytest.mark.parametrize("method", METHODS)
def test_extract_trains_a_default_model_and_reports_it(run, iris, method):
    status, out, err = run(f"extract iris.csv --target species --method {method} --max-rules 3 -o t.json -o t.pl")
    theory = px.Theory.load("t.json")
    assert status == 0
    assert "No --model given" in err
    assert str(theory) in out
    assert "Scores on 37 rows held out" in out
    assert sum(rule.support for rule in theory.rules) == 150 - 37
    assert np.mean(theory.predict(iris) == iris["species"]) > 0.85
    assert Path("t.pl").read_text() == theory.to_prolog()


@pytest.mark.parametrize("has_feature_names", [True, False])
def test_extract_explains_the_model_and_not_the_target(run, iris, has_feature_names):
    X = iris.iloc[:, [3, 2, 1, 0]] if has_feature_names else iris.iloc[:, :4].to_numpy()
    joblib.dump(KNeighborsClassifier().fit(X, np.where(iris.iloc[:, 1] > 3, "setosa", "virginica")), "model.joblib")
    flags = "--method gridex --set depth=1 --set 'strategy=Adaptive([(0.5, 8)])'"
    warning = "line 52, column 'species': 'versicolor' is not a known category"
    status, _, err = run(f"extract iris.csv --target species --model model.joblib {flags} -o t.json")
    assert (status, err) == (0, f"psyke-ext: warning: {warning}\nWrote t.json.\n")
    assert "sepal width (cm)" in px.Theory.load("t.json").features


def test_extract_on_mixed_columns_with_a_numeric_target(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"zone": rng.integers(1, 4, 300), "size": rng.random(300), "noise": rng.random(300)})
    table.assign(price=(5 * (table["zone"] == 2) + table["size"]).mask(table.index < 3)).to_csv("t.csv", index=False)
    _, out, err = run("extract t.csv --target price --categorical zone --ignore noise -o t.json")
    assert "Left out 3 rows" in err
    assert "R2 0.99" in out
    assert px.Theory.load("t.json").schema["zone"].categories == (1, 2, 3)


@pytest.mark.parametrize("name", ["python", "tuprolog", "swi"])
def test_predict(run, name, swipl):
    Path("rows.csv").write_text("AGE;job;income;has_home\n20;none;80,5;no\n40;Clerk;;yes\n")
    assert run(f"predict loan.json rows.csv --engine {name} --show-rule")[:2] == (0, "loan,rule\ndeny,1\ngrant,3\n")


def test_predict_does_not_write_formulas(run):
    rules = [px.Rule([px.Interval("x", 0)], px.Label("=1+1")), px.Rule([], px.Label("-"))]
    px.Theory(rules, px.Schema([px.Feature("x")], "@y", ("=1+1", "-"))).save("t.json")
    Path("rows.csv").write_text("x\n1\n0\n")
    assert pd.read_csv(io.StringIO(run("predict t.json rows.csv")[1])).to_dict("list") == {"'@y": ["'=1+1", "-"]}


def test_query(run, engine):
    Path("own.pl").write_text("lucky(Job) :- member(Job, [none, 'a b']), loan(60, 20, Job, true, _, grant).")
    assert run(f"query loan.json 'lucky(J)' --consult own.pl --engine {engine}")[:2] == (0, "J = 'a b'\n")
    assert run(f"query loan.json 'loan(1, 20, none, true, _, grant)' --engine {engine}")[:2] == (1, "false\n")


def test_export(run):
    assert run("export loan.json --name credit")[1] == make_loan_theory().to_prolog("credit")
    assert run("export loan.json --no-library")[1] == make_loan_theory().to_prolog(library=False)
    assert run("export loan.json --module -o m.pl -o m.json")[0] == 0
    assert Path("m.pl").read_text() == make_loan_theory().to_prolog(module=True)
    Path("few.csv").write_text("note,job,age,income,has home\nit's,clerk,30,,true\n")
    assert run("export loan.json --rows few.csv --name credit -o few.pl")[0] == 0
    assert Path("few.pl").read_text().endswith("credit_data(1, missing, 30, clerk, true, 'it\\'s').\n")
    run("export loan.json --disjoint -o parts.json")
    assert px.Theory.load("parts.json") == make_loan_theory().disjoint()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("extract absent.csv --target species", "absent.csv: No such file"),
        ("extract iris.csv --target kind", "no column named 'kind'"),
        ("extract iris.csv", "--target"),
        ("extract iris.csv --target species --model iris.csv", "the extension of a model file must be"),
        ("extract iris.csv --target species --max-rules 0", "--max-rules"),
        ("extract iris.csv --target species --trust a.B", "--trust does not apply without --model"),
        ("report loan.json --jobs 2", "--jobs does not apply to a saved theory"),
        ("extract iris.csv --target species --method cart --set depth=2", "CART has max_leaves"),
        ("extract iris.csv --target species --set 'max_terms=open(1)'", "not a number"),
        ("extract iris.csv --target species --task regression", "regression needs"),
        ("extract iris.csv --target species -o t.doc", "extension"),
        ("extract iris.csv --target species -o absent/t.pl", "directory does not exist"),
        ("predict loan.json iris.csv", "no column named 'income'"),
        ("predict iris.csv iris.csv", "not valid JSON"),
        ("predict loan.json iris.csv -o iris.csv", "would be overwritten"),
        ("export loan.json --module -o t.json", "--module does not apply without -o FILE.pl"),
        ("export loan.json --rows iris.csv --no-library -o t.pl", "--no-library does not apply to --rows"),
        ("query loan.json 'loan('", "tuProlog"),
        ("export loan.json --name Loan", "lowercase"),
    ],
)
def test_a_usage_error_prints_one_line(run, iris, command, message):
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert "Traceback" not in err


def test_a_long_command_prints_progress(run, iris, monkeypatch):
    monkeypatch.setattr("psyke_ext.cli.main._PROGRESS_SECONDS", 0)
    assert "the predictor has labelled 113 rows" in run("extract iris.csv --target species")[2]
