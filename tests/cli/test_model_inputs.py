"""A model gets the category text and the columns that it was trained on, and only a pickle is unpickled."""

import io
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import psyke_ext as px
from tests.support.optional_imports import import_optional

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "age": RNG.integers(18, 70, 240),
        "job": RNG.choice(["clerk", "owner", "NA"], 240),
        "term": RNG.choice(["36 months", "60 months"], 240),
    }
)
RICH = ((CLEAN["job"] != "clerk") & (CLEAN["term"] == "36 months")).astype(int)
PADDED = CLEAN.assign(job=" " + CLEAN["job"], term=" " + CLEAN["term"])
EXTRACT = "extract t.csv --target rich --method cart -o t.json --model"


def build_pipeline():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job", "term"]))
    return make_pipeline(encoder, DecisionTreeClassifier(random_state=0))


MODELS = {
    "pipeline": build_pipeline,
    "voting": lambda: VotingClassifier([("tree", build_pipeline())]),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=20),
    "xgboost": lambda: XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True),
    "lightgbm": lambda: LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1, min_data_per_group=5),
    "catboost": lambda: import_optional("catboost").CatBoostClassifier(
        20, cat_features=["job", "term"], verbose=0, allow_writing_files=False, thread_count=1
    ),
}


def write_model(name, table):
    joblib.dump(MODELS[name]().fit(table.astype({"job": "category", "term": "category"}), RICH), "m.pkl")


def predict_with_command(run, arguments):
    status, out, err = run(f"predict {arguments}")
    assert status == 0, err
    return pd.read_csv(io.StringIO(out)).iloc[:, 0].tolist()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gets_the_padded_text_that_it_was_trained_on(run, name):
    write_model(name, PADDED)
    PADDED.assign(rich=RICH).to_csv("t.csv", index=False)
    status, _, err = run(f"{EXTRACT} m.pkl")
    assert status == 0, err
    assert px.Theory.load("t.json").predict(PADDED).tolist() == RICH.tolist()
    assert predict_with_command(run, "t.json t.csv") == RICH.tolist()


@pytest.mark.parametrize("name", ["pipeline", "voting", "xgboost"])
@pytest.mark.parametrize(("training", "theory_rows"), [(PADDED, CLEAN), (CLEAN, PADDED)], ids=["padded", "stripped"])
def test_a_theory_may_pad_its_categories_differently_from_the_model(run, name, training, theory_rows):
    write_model(name, training)
    PADDED.to_csv("t.csv", index=False)
    px.Theory([px.Rule([], px.Defer())], px.Schema(px.Schema.infer(theory_rows).features, classes=[0, 1])).save(
        "t.json"
    )
    assert predict_with_command(run, "t.json t.csv --model m.pkl --missing none") == RICH.tolist()


@pytest.mark.parametrize("job", ["owner", " owner"])
def test_a_function_gets_the_text_that_it_recognizes(run, monkeypatch, job):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"job_policy_{len(job)}"
    Path(f"{module}.py").write_text(f"def decide(rows):\n    return (rows['job'] == {job!r}) * 1\n")
    PADDED.assign(rich=RICH).to_csv("t.csv", index=False)
    assert run(f"{EXTRACT} {module}:decide")[0] == 0
    assert predict_with_command(run, "t.json t.csv") == (CLEAN["job"] == "owner").astype(int).tolist()


def test_a_function_that_uses_both_spellings_needs_the_flag(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("length_policy.py").write_text("def decide(rows):\n    return rows['job'].fillna('').str.len() * 0.5\n")
    PADDED.assign(rich=RICH).to_csv("t.csv", index=False)
    status, _, err = run(f"{EXTRACT} length_policy:decide")
    assert (status, "column 'job'" in err, "--padding keep" in err) == (2, True, True)
    for padding, expected in (("keep", 3), ("strip", 2.5)):
        assert run(f"{EXTRACT} length_policy:decide --padding {padding}")[0] == 0
        assert max(predict_with_command(run, "t.json t.csv")) == expected


@pytest.mark.parametrize("name", ["m.txt", "m.pkl", "search.pkl"])
def test_lightgbm_theories_have_the_column_names_of_the_file(run, name):
    table = pd.DataFrame({"monthly income": CLEAN["age"], "open debt": np.arange(240) % 7})
    y = (table["monthly income"] > 45).astype(int)
    model = MODELS["lightgbm"]().fit(table, y)
    model.booster_.save_model("m.txt")
    joblib.dump(model, "m.pkl")
    joblib.dump(GridSearchCV(model, {"n_estimators": [20]}, cv=2).fit(table, y), "search.pkl")
    table.assign(rich=y).iloc[:, ::-1].to_csv("t.csv", index=False)
    status, _, err = run(f"{EXTRACT} {name}")
    assert status == 0, err
    theory = px.Theory.load("t.json")
    assert (theory.features, theory.predict(table).tolist()) == (("monthly income",), y.tolist())
    assert run(f"check t.json t.csv --model {name} --ignores 'monthly income'")[0] == 1
    assert run(f"refit t.json t.csv --model {name} --target rich")[0] == 0


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["model.safetensors", "model", "model.gz", "model.pkl.bin"])
def test_only_the_extensions_of_pickles_are_unpickled(run, name):
    joblib.dump(CreatesFileWhenUnpickled(), name)
    status, _, err = run(f"{EXTRACT} {name}")
    assert (status, "the extension of a model file must be" in err, Path("unpickled").exists()) == (2, True, False)
    Path(name).rename("model.PKL.gz")
    run(f"{EXTRACT} model.PKL.gz")
    assert Path("unpickled").exists()
