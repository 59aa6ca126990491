"""A model's class numbers get the labels that they agree with, in every command that takes a model."""

import io
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import psyke_ext as px
from psyke_ext.predictors.class_matching import match_by_ranking
from tests.support.optional_imports import convert_to_onnx

RNG = np.random.default_rng(0)
X = pd.DataFrame({"debt": RNG.integers(0, 100, 300), "age": RNG.integers(18, 70, 300)})
IS_BAD = X["debt"] > 60
RISK = IS_BAD.map({False: "good", True: "bad"})
EXTRACT = "extract t.csv --target risk --method cart -o t.json --model"


def write_inputs(y, training_y, model=None):
    X.assign(risk=y).to_csv("t.csv", index=False)
    model = (model or DecisionTreeClassifier(random_state=0)).fit(X, training_y)
    joblib.dump(model, "m.pkl")
    return model


def extract_predictions(run, arguments):
    status, _, err = run(f"{EXTRACT} {arguments}")
    assert status == 0, err
    return px.Theory.load("t.json").predict(X)


@pytest.mark.parametrize(
    ("y", "training_y"),
    [
        (RISK, IS_BAD),
        (RISK, IS_BAD.astype(int)),
        (RISK, IS_BAD * 2 - 1),
        (IS_BAD + 1, IS_BAD.astype(int)),
        (2 - IS_BAD, IS_BAD.astype(int)),
        (1 - IS_BAD, IS_BAD),
        ((X["debt"] // 34).map({0: "low", 1: "mid", 2: "high"}), X["debt"] // 34),
        (X["debt"] // 34 + 1, X["debt"] // 34),
    ],
)
def test_class_numbers_get_the_labels_that_they_agree_with(run, y, training_y):
    write_inputs(y, training_y)
    assert np.mean(extract_predictions(run, "m.pkl") == y) > 0.97


@pytest.mark.parametrize("name", ["m.json", "m.txt", "m.onnx", "svc.onnx", "my_scorer:predict"])
def test_each_kind_of_model_gets_its_labels(run, monkeypatch, name):
    monkeypatch.setattr(sys, "path", list(sys.path))
    X.assign(risk=RISK).to_csv("t.csv", index=False)
    y = IS_BAD.astype(int)
    if name == "m.json":
        XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y).save_model(name)
    elif name == "m.txt":
        LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(X, y).booster_.save_model(name)
    elif name.endswith(".onnx"):
        rows = X.to_numpy("float32")
        model = SVC(kernel="linear") if name == "svc.onnx" else LogisticRegression()
        Path(name).write_bytes(convert_to_onnx(model.fit(rows, y), rows[:1]).SerializeToString())
    else:
        Path("my_scorer.py").write_text("def predict(rows):\n    return (rows['debt'] > 60).sort_values() * 1\n")
    assert np.mean(extract_predictions(run, name) == RISK) > 0.97


def test_a_rare_class_that_is_never_predicted_is_matched_by_its_probability(run):
    is_bad = (X["debt"] > 80) & (np.arange(len(X)) % 4 == 0)
    model = write_inputs(is_bad.map({False: "good", True: "bad"}), is_bad, LogisticRegression(alpha=1e4))
    assert not model.predict(X).any()
    expected = np.where(model.predict_proba(X)[:, 1] >= 0.08, "bad", "good")
    assert 0.05 < np.mean(expected == "bad") < 0.5
    assert np.mean(extract_predictions(run, "m.pkl --cutoff 0.08 --positive bad") == expected) > 0.97


def test_a_rare_class_that_is_predicted_for_most_rows_is_not_inverted(run):
    is_bad = X["debt"] > 90
    model = write_inputs(is_bad + 1, is_bad * 1, LogisticRegression(alpha=1e7, class_weight={0: 1, 1: 10.5}))
    model.intercept_ = -model.coef_[:, 0] * 20 - model.coef_[:, 1] * 44
    joblib.dump(model, "m.pkl")
    assert np.mean(model.predict(X) == is_bad) < 0.5
    assert np.mean(extract_predictions(run, "m.pkl") == model.predict(X) + 1) > 0.95


@pytest.mark.parametrize(
    ("y", "reason", "labels"),
    [
        (np.resize(["good", "bad"], len(X)), "do not show which is which", ["good", "bad"]),
        (1 - IS_BAD, "fit the labels in the order 1, 0", [1, 0]),
        (np.full(len(X), "good"), "counts differ", ["good", "bad"]),
    ],
)
def test_an_ambiguous_matching_is_an_error_that_the_flag_resolves(run, y, reason, labels):
    write_inputs(y, IS_BAD.astype(int))
    status, _, err = run(f"{EXTRACT} m.pkl")
    assert (status, reason in err, "--model-classes" in err) == (2, True, True)
    predictions = extract_predictions(run, f"m.pkl --model-classes {labels[0]} {labels[1]}")
    assert np.mean(predictions == np.where(IS_BAD, labels[1], labels[0])) > 0.97


def test_the_flag_is_validated(run):
    write_inputs(RISK, IS_BAD)
    assert "one distinct label for each" in run(f"{EXTRACT} m.pkl --model-classes good good")[2]
    assert "must name the labels 'bad', 'good'" in run(f"{EXTRACT} m.pkl --model-classes good bda")[2]
    assert "without --model" in run("extract t.csv --target risk --model-classes good bad")[2]


@pytest.mark.parametrize("row_count", [1, 300])
@pytest.mark.parametrize("y", [RISK, IS_BAD + 1], ids=["text", "shifted"])
def test_a_saved_theory_gives_the_labels_without_a_target(run, y, row_count):
    write_inputs(y, IS_BAD.astype(int))
    good, bad = y[~IS_BAD].tolist()[0], y[IS_BAD].tolist()[0]
    rules = [px.Rule([px.Interval("debt", high=40)], px.Label(good)), px.Rule([], px.Defer())]
    px.Theory(rules, px.Schema(px.Schema.infer(X).features, "risk", classes=sorted([good, bad]))).save("t.json")
    rows = X.sort_values("debt", ascending=False)[:row_count]
    rows.to_csv("rows.csv", index=False)
    status, out, err = run("predict t.json rows.csv --model m.pkl")
    assert status == 0, err
    assert pd.read_csv(io.StringIO(out))["risk"].tolist() == y[rows.index].tolist()


@pytest.mark.parametrize("y", [RISK, IS_BAD + 1], ids=["text", "shifted"])
def test_commands_that_start_from_a_saved_theory(run, y):
    write_inputs(y, IS_BAD.astype(int))
    predictions = extract_predictions(run, "m.pkl")
    bad = y[IS_BAD].tolist()[0]
    X.to_csv("rows.csv", index=False)
    assert run(f"check t.json rows.csv --model m.pkl --when 'debt > 70' --then {bad}")[0] == 0
    assert run("monitor t.json rows.csv --model m.pkl")[0] == 0
    assert f"The model gives risk = {bad!r}" in run("explain t.json --given debt=90 --given age=30 --model m.pkl")[1]
    for arguments in ("t.csv --target risk", "rows.csv"):
        status, _, err = run(f"refit t.json {arguments} --model m.pkl -o new.json")
        assert status == 0, err
        assert px.Theory.load("new.json").predict(X).tolist() == predictions.tolist()


def test_a_theory_of_a_probability_finds_its_class(run):
    write_inputs(RISK, IS_BAD, LogisticRegression(alpha=1e3))
    X.to_csv("rows.csv", index=False)
    extract_predictions(run, "m.pkl --response probability --positive good")
    status, _, err = run("monitor t.json rows.csv --model m.pkl")
    assert (status, "class False is matched to 'good'" in err) == (0, True)

    write_inputs(IS_BAD + 1, IS_BAD * 1, LogisticRegression(alpha=1e3))
    extract_predictions(run, "m.pkl --response probability --positive 1")
    assert "fits its class 0 best; say with --positive" in run("monitor t.json rows.csv --model m.pkl")[2]
    assert run("monitor t.json rows.csv --model m.pkl --model-classes 1 2")[0] == 0


def test_unrelated_scores_are_rarely_matched():
    rng = np.random.default_rng(0)
    labels = (np.arange(200) < 20).astype(int)
    matchings = [match_by_ranking(rng.normal(size=(200, 2)), labels) for _ in range(200)]
    assert matchings.count(None) >= 194


def test_python_rejects_y_that_numbers_the_classes_differently():
    model = DecisionTreeClassifier().fit(X, IS_BAD * 1)
    with pytest.raises(px.DataError, match="y holds 1, 2, but the predicted classes are 0, 1"):
        px.extract(model, X, IS_BAD + 1)
    theory = px.CART(model).extract(X)
    with pytest.raises(px.DataError, match="y holds 1, 2, but the predicted classes are 0, 1"):
        theory.evaluate(X, IS_BAD + 1)
    with_new_class = np.where(X["debt"] > 70, 2, IS_BAD)
    assert theory.evaluate(X, with_new_class).performance == pytest.approx(np.mean(X["debt"] <= 70))


def test_discover_labels_a_model_that_it_cannot_refit(run):
    joblib.dump(FrozenEstimator(write_inputs(IS_BAD + 1, IS_BAD * 1)), "m.pkl")
    status, _, err = run("discover t.csv --target risk --positive 1 --model m.pkl --samples 500 -o t.json")
    assert (status, "0 for 1, 1 for 2" in err) == (0, True)
    assert IS_BAD[px.Theory.load("t.json").apply(X) == 0].mean() < 0.05
