from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px


@pytest.fixture
def files(run):
    X = pd.DataFrame({"age": np.arange(20, 80), "debt": np.arange(60) % 7})
    y = np.where(X["age"] > 40, "grant", "deny")
    X.assign(loan=y, copies=2).to_csv("rows.csv", index=False)
    X.to_csv("table.txt", index=False)
    joblib.dump(DecisionTreeClassifier(random_state=0).fit(X, y), "model.joblib")
    Path("typed.txt").write_text("# by hand\nif age > 40 then loan = deny\notherwise loan = grant\n")


@pytest.mark.parametrize("flags", ["--model model.joblib", "--model model.joblib --target loan", "--target loan"])
def test_refit_relabels_scores_and_saves(run, files, flags):
    status, out, err = run(f"refit typed.txt rows.csv {flags} --weight copies -o new.txt")
    assert status == 0, err
    assert "Rule 1 now concludes 'grant', not 'deny'." in out
    theory = px.Theory.load("new.txt")
    assert (theory.schema.names, theory.provenance.n_rows) == (("age", "debt"), 90)
    assert theory.provenance.held_out.fidelity > 0.9


def test_refit_can_keep_the_outputs_and_needs_a_model_or_a_target(run, files):
    _, out, _ = run("refit typed.txt table.txt --model model.joblib --keep-outputs --holdout 0")
    assert "loan = 'deny'  [support 39 rows, fidelity 0.000]" in out
    status, _, err = run("refit typed.txt table.txt")
    assert (status, "give the --model" in err) == (2, True)


def test_commands_accept_both_theories_and_tables_as_txt(run, files):
    run("export loan.json -o loan.txt")
    assert run("diff loan.json loan.txt")[0] == 0
    assert run("export loan.txt")[1] == run("export loan.json")[1]
    assert run("predict typed.txt table.txt")[1].startswith("loan\ngrant\n")
    assert run("report typed.txt")[0] == 0
    assert run("check typed.txt --ignores age")[0] == 1
    assert "rule 1" in run("explain typed.txt --given age=50")[1].lower()
    assert run("explain table.txt --model model.joblib --row 1 --changes 0 --reasons 1 --no-local-rule")[0] == 0


def test_a_syntax_error_names_the_file_and_the_line(run, files):
    Path("typed.txt").write_text("\nif age > 40 loan = deny")
    status, _, err = run("predict typed.txt table.txt")
    assert (status, "typed.txt: line 2: expected 'and' or 'then'" in err) == (2, True)
