import io
from pathlib import Path

import joblib
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from tests.support.theories import make_loan_theory, make_price_theory

ROWS = "income,age,job,has home,note\n80,40,clerk,yes,a\n30,22,none,no,b\n"


def test_explanation_and_counterfactual_of_one_row(run):
    Path("rows.csv").write_text(ROWS)
    joblib.dump(DummyClassifier().fit(pd.read_csv("rows.csv"), ["deny", "deny"]), "model.joblib")
    status, out, _ = run("explain loan.json rows.csv --row 2 --want GRANT --fixed Age --model model.joblib")
    assert status == 0
    assert out.startswith("loan = 'deny', by rule 1")
    assert "Change income from 30 to 51 and job from 'none' to 'clerk' to get loan = 'grant'" in out
    assert "The model itself does not give" in out


def test_a_file_gives_a_table_of_the_theorys_predictions_and_a_hint(run):
    Path("rows.csv").write_text(ROWS)
    status, out, err = run("explain loan.json rows.csv --want grant --fixed age")
    assert status == 0
    assert out.splitlines() == [
        "row,loan,answered_by,rule,because,change,cost",
        "1,grant,rules,2,income > 50.5,none needed,0.0",
        "2,deny,rules,1,job = 'none' and age <= 25,income from 30 to 51 and job from 'none' to 'clerk',1.105",
    ]
    assert err == "This is about the rules alone. To ask the model, add --model FILE.\n"
    assert run("explain loan.json rows.csv --row 1")[1].endswith(err)
    assert "--model" in run("check loan.json --ignores age")[1]


def test_an_unreachable_outcome_gives_status_1(run):
    make_price_theory().save("price.json")
    assert run("explain price.json --given size=100 --given city=oslo --want 30..")[0] == 0
    assert run("explain price.json --given size=100 --given city=oslo --want 500..")[0] == 1


def test_a_partial_row_gives_the_possible_outputs(run):
    assert run("explain loan.json --given job=none --given age=20")[1].strip() == str(
        make_loan_theory().possible({"job": "none", "age": 20})
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.csv --row 1 --reasons 2", "--reasons does not apply without --model"),
        ("rows.csv -o table.xlsx", "written as CSV"),
        ("rows.csv --row 3", "--row must be an integer in [1, 2]; got 3"),
        ("--given wage=3", "no feature named 'wage'"),
        ("--given age=old", "not a plain number"),
        ("--given age=3 --want grant", "needs a whole row"),
        ("rows.csv --row 1 --want maybe", "no class 'maybe'"),
    ],
)
def test_invalid_flags_are_reported(run, arguments, message):
    Path("rows.csv").write_text(ROWS)
    status, out, err = run(f"explain loan.json {arguments}")
    assert (status, out) == (2, "")
    assert message in err


def test_the_repl_runs_several_goals_and_continues_after_an_error(run, engine, monkeypatch):
    goals = (
        "loan_possible_outputs([job = none,\n age = 20], O).\nnonsense(.\nloan(1, 1, none, true, _, grant).\nhalt.\n"
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(goals + "true.\n"))
    status, out, err = run(f"query loan.json --engine {engine}")
    assert (status, out) == (0, "O = [deny]\nfalse\n")
    assert err.startswith("error: ")
