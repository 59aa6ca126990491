import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import psyke_ext as px


@pytest.fixture
def files(run):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 2)), columns=["a", "b"])
    model = LogisticRegression().fit(X, np.where(X["a"] > X["b"] / 4, "yes", "no"))
    joblib.dump(model, "model.joblib")
    joblib.dump(LogisticRegression().fit(X, np.where(X["b"] > 0, "yes", "no")), "other.joblib")
    px.CART(model, max_rules=4).extract(X[:600]).save("rules.json")
    X[600:].assign(w=(X["a"] > 0).astype(int)).to_csv("new.csv", index=False)


def test_monitor(run, files):
    status, out, _ = run("monitor rules.json new.csv --model model.joblib -o statistics.csv")
    assert (status, out[:18]) == (0, "No change is found")
    assert pd.read_csv("statistics.csv").loc[0, ["measure", "rows", "recorded_on"]].tolist() == [
        "fidelity",
        600,
        "training",
    ]
    status, out, _ = run("monitor rules.json new.csv --model other.joblib")
    assert status == 1
    assert "all rows (fidelity)" in out
    assert run("monitor rules.json new.csv")[0] == 0
    assert run("monitor rules.json new.csv --weight w")[0] == 1


def test_blank_lines_are_not_new_missing_values(run, files):
    with open("new.csv", "a") as file:
        file.write(",,\n" * 50)
    status, out, _ = run("monitor rules.json new.csv")
    assert status == 0
    assert "600 new rows" in out


def test_stability(run, files):
    status, out, _ = run("stability rules.json new.csv --model model.joblib --resamples 2 --set max_depth=1 -o s.csv")
    assert status == 0
    assert out.startswith("Stability over 2 resamples, each extracted by CART.")
    assert pd.read_csv("s.csv")["rows"].sum() == 600


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("monitor rules.json new.csv --significance 2", "--significance"),
        ("monitor rules.json new.csv --weight a", "cannot be the --weight"),
        ("monitor loan.json new.csv", "column"),
        ("stability rules.json new.csv", "needs the --model"),
        ("stability rules.json new.csv --model model.joblib --set depth=1", "CART has"),
    ],
)
def test_invalid_flags_are_reported(run, files, command, message):
    status, _, err = run(command)
    assert status == 2
    assert message in err
