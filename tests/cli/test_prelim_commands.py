import io
from pathlib import Path

import joblib
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.tables import make_uniform_table, predict_corner


@pytest.fixture(autouse=True)
def rows(run):
    make_uniform_table(n_rows=120).assign(y=predict_corner).to_csv("rows.csv", index=False)
    make_uniform_table(seed=1).to_csv("more.csv", index=False)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--generator 'kde(bandwidth=0.2)' --white-box ripper --class-weight balanced", "PRELIM on 90 rows"),
        ("--generator none --white-box 'prim(alpha=0.1)'", "2 rules"),
        ("--generator RE-RX", "PRELIM on 90 rows"),
        ("--unlabelled more.csv", "PRELIM on 90 rows"),
        ("--set use_real=false --set n_samples=500", "no formal privacy guarantee"),
    ],
)
def test_prelim(run, flags, expected):
    status, out, err = run(f"extract rows.csv --target y --method prelim {flags}")
    assert (status, expected in out) == (0, True), err


def test_an_unsupported_flag_is_rejected(run):
    assert "CART takes no --white-box" in run("extract rows.csv --target y --method cart --white-box bi")[2]


def test_synthesize(run):
    status, out, err = run("synthesize rows.csv --target y --rows 50 --generator smote")
    assert (status, pd.read_csv(io.StringIO(out)).shape) == (0, (50, 4))
    assert "0.0% of the new rows copy" in err


def test_study(run):
    status, out, _ = run(
        "study rows.csv --target y --sizes 30 --splits 1 --generators kde --samples 500 -o r.csv --plot p.png"
    )
    assert (status, "Wins/draws/losses" in out) == (0, True)
    assert pd.read_csv("r.csv")["generator"].tolist() == ["no", "kde"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--white-box bi --positive low", "1. if a <= 0."),
        ("--white-box bi --positive low --cutoff 3", "then y >= 3 = False"),
        ("--white-box 'prim(positive=low, cutoff=3)'", "; lift "),
        ("--white-box bi --positive banana", "--positive must be one of 'high', 'low'"),
    ],
)
def test_subgroups_of_low_values(run, flags, expected):
    make_uniform_table(n_rows=120).eval("y = 10 * a").to_csv("rows.csv", index=False)
    _, out, err = run(f"extract rows.csv --target y --method prelim --set n_samples=300 {flags}")
    assert expected in out + err
    assert ("held out from extraction" in out) != ("banana" in flags)


def test_study_of_a_model_file_and_of_variants(run):
    joblib.dump(LogisticRegression(), "mine.joblib")
    command = "study rows.csv --target y --sizes 30 --splits 2 --samples 200 --model mine.joblib -o r.csv"
    status, out, _ = run(f"{command} --generators kde kde(bandwidth=2) --white-boxes cart(max_leaves=2)")
    assert (status, "Nadeau and Bengio" in out) == (0, True)
    runs = pd.read_csv("r.csv")
    assert runs["generator"].tolist() == ["no", "kde", "kde(bandwidth=2)"] * 2
    assert (set(runs["black_box"]), runs["size"].max()) == ({"mine.joblib"}, 2)
