"""A model receives a column of codes in the form that it was trained on."""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px

TEXT = pd.DataFrame(
    {"zip": np.resize(["02134", "06520", "10001"], 60), "country": np.resize(["NA", "DE", "FR", "NA"], 60)}
)
PARSED_BY_PANDAS = pd.DataFrame({"zip": TEXT["zip"].astype(int), "country": TEXT["country"].replace("NA", np.nan)})
SOLD = np.where((TEXT["zip"] == "06520") & (TEXT["country"] == "NA"), "yes", "no")
EXTRACT = "extract t.csv --target sold --method cart --holdout 0 -o t.json"


@pytest.fixture(autouse=True)
def table(run):
    TEXT.assign(sold=SOLD).to_csv("t.csv", index=False)


def assert_correct_predictions(run, X):
    assert px.Theory.load("t.json").predict(X).tolist() == SOLD.tolist()
    assert run("predict t.json t.csv")[1].split()[1:] == SOLD.tolist()


def test_with_no_model_codes_are_categories(run):
    assert "NA is taken for one" in run(EXTRACT)[2]
    assert px.Theory.load("t.json").schema["zip"].categories == ("02134", "06520", "10001")
    assert_correct_predictions(run, TEXT)


@pytest.mark.parametrize("X", [TEXT, PARSED_BY_PANDAS], ids=["text", "numbers"])
def test_a_pipeline_receives_the_form_of_its_encoders_categories(run, X):
    encoder = OneHotEncoder(handle_unknown="ignore")  # it would silently accept the wrong form
    imputed = make_pipeline(SimpleImputer(strategy="constant"), encoder)
    columns = make_column_transformer((encoder, ["zip"]), (imputed, ["country"]))
    joblib.dump(make_pipeline(columns, DecisionTreeClassifier()).fit(X, SOLD), "m.joblib")
    status, _, err = run(f"{EXTRACT} --model m.joblib --categorical zip")
    assert (status, err) == (0, "Wrote t.json.\n")
    assert_correct_predictions(run, X)


@pytest.mark.parametrize(
    ("condition", "flags", "X"),
    [
        ("X['zip'].str.startswith('06') & (X['country'] == 'NA')", "--categorical country", TEXT),
        ("X['zip'].between(6000, 7000) & X['country'].isna()", "--missing NA", PARSED_BY_PANDAS),
    ],
    ids=["text", "numbers"],
)
def test_a_function_is_probed_with_both_forms(run, monkeypatch, condition, flags, X):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"policy_{X['zip'].dtype.kind}"
    Path(f"{module}.py").write_text(f"def decide(X):\n    return ({condition}).map({{True: 'yes', False: 'no'}})\n")
    status, _, err = run(f"{EXTRACT} --model {module}:decide")
    assert status == 2
    assert "column 'country': the model predicts differently if NA is text" in err
    assert run(f"{EXTRACT} --model {module}:decide {flags}")[0] == 0
    assert_correct_predictions(run, X)


def test_a_booster_receives_its_training_categories(run):
    booster = LGBMClassifier(n_estimators=30, verbose=-1, min_child_samples=1, min_data_per_group=1, learning_rate=0.5)
    joblib.dump(booster.fit(TEXT.astype("category"), SOLD), "m.joblib")
    assert run(f"{EXTRACT} --model m.joblib")[2] == "Wrote t.json.\n"
    assert_correct_predictions(run, TEXT)
