import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import psyke_ext as px
from tests.support.optional_imports import convert_to_onnx, import_optional
from tests.support.tables import make_uniform_table

X = make_uniform_table(["size", "noise"], 600).assign(
    town=np.resize(["Oslo", "Bern", "Rome"], 600), zone=np.resize([5, 7, 9, 11], 600)
)
Y = ((X["size"] > 0.5) & (X["town"] != "Rome") & (X["zone"] != 7)).astype(int)
NATIVE = X.astype({"town": "category", "zone": "category"})


def build_catboost(iteration_count, categorical_names):
    options = {"cat_features": categorical_names, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return import_optional("catboost").CatBoostClassifier(iteration_count, **options)


BOOSTERS = {
    "xgboost": lambda: XGBClassifier(n_estimators=20, enable_categorical=True),
    "lightgbm": lambda: LGBMClassifier(n_estimators=30, verbose=-1, min_data_per_group=5),
    "catboost": lambda: build_catboost(60, ["town", "zone"]),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_boosters_with_native_categories_from_python(name):
    model = BOOSTERS[name]().fit(NATIVE, Y)
    theory = px.extract(model, NATIVE)
    assert theory.features == ("size", "town", "zone")
    assert theory.evaluate(NATIVE, predictor=model).fidelity > 0.98


def fit_encoded_tree():
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(encoder, DecisionTreeClassifier(random_state=0)).fit(X.astype({"zone": float}), Y)


SAVERS = {
    "xgboost.json": lambda path: BOOSTERS["xgboost"]().fit(NATIVE, Y).save_model(path),
    "xgboost.ubj": lambda path: BOOSTERS["xgboost"]().fit(NATIVE, Y).save_model(path),
    "xgboost.pkl": lambda path: joblib.dump(BOOSTERS["xgboost"]().fit(NATIVE, Y), path),
    "lightgbm.txt": lambda path: BOOSTERS["lightgbm"]().fit(NATIVE, Y).booster_.save_model(path),
    "lightgbm.joblib": lambda path: joblib.dump(BOOSTERS["lightgbm"]().fit(NATIVE, Y), path),
    "catboost.joblib": lambda path: joblib.dump(BOOSTERS["catboost"]().fit(NATIVE, Y), path),
    "catboost.cbm": lambda path: BOOSTERS["catboost"]().fit(NATIVE, Y).save_model(path),
    "tree.skops": lambda path: skops.io.dump(fit_encoded_tree(), path),
    "tree.onnx": lambda path: Path(path).write_bytes(
        convert_to_onnx(fit_encoded_tree(), X[:1].astype({"zone": float})).SerializeToString()
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_file_format_gives_the_models_rules_and_a_truncated_file_an_error(run, name):
    SAVERS[name](name)
    X.assign(sold=Y)[["sold", "zone", "town", "noise", "size"]].to_csv("t.csv", index=False)
    command = f"extract t.csv --target sold --model {name} --method cart --trust sklearn.tree._tree.Tree -o t.json"
    status, _, err = run(command)
    assert status == 0, err
    assert np.mean(px.Theory.load("t.json").predict(X) == Y) > 0.98
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    status, _, err = run(command)
    assert (status, err.count("\n"), "truncated" in err) == (2, 1, True)


@pytest.mark.parametrize("name", ["m.json", "m.txt", "m.onnx"])
def test_regressors_and_many_classes_on_bare_arrays(run, name):
    numbers = X[["size", "noise"]]
    terciles = (numbers["size"] * 3).astype(int)
    if name == "m.json":
        XGBRegressor(n_estimators=20).fit(numbers.to_numpy(), terciles).save_model(name)
    elif name == "m.txt":
        LGBMRegressor(verbose=-1).fit(numbers.to_numpy(), terciles).booster_.save_model(name)
    else:
        tree = DecisionTreeClassifier().fit(numbers.to_numpy(), terciles)
        Path(name).write_bytes(convert_to_onnx(tree, numbers.to_numpy("float32")).SerializeToString())
    numbers.assign(y=terciles).to_csv("t.csv", index=False)
    assert run(f"extract t.csv --target y --model {name} --method cart -o t.json")[0] == 0
    theory = px.Theory.load("t.json")
    assert (theory.schema.classes is None) == (name != "m.onnx")
    assert np.mean(np.rint(theory.predict(numbers)) == terciles) > 0.98


def test_numbered_classes_get_the_targets_labels(run):
    SAVERS["xgboost.json"]("m.json")
    (table := X.assign(sold=Y.map({0: "no", 1: "yes"}))).to_csv("t.csv", index=False)
    _, _, err = run("extract t.csv --target sold --model m.json --method cart -o t.json")
    assert "0 for 'no', 1 for 'yes'" in err
    assert np.mean(px.Theory.load("t.json").predict(X) == table["sold"]) > 0.98


@pytest.mark.parametrize("output", ["label", "probabilities"])
def test_onnx_with_a_batch_of_one_and_a_text_target(run, output):
    numbers = X[["size", "noise"]][:120]
    terciles = (numbers["size"] * 3).astype(int)
    tree = DecisionTreeClassifier().fit(numbers.to_numpy(), terciles)
    model = convert_to_onnx(tree, numbers.to_numpy("float32"), options={"zipmap": False})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    model.graph.output.remove(next(other for other in model.graph.output if other.name != output))
    Path("m.onnx").write_bytes(model.SerializeToString())
    grades = terciles.map({0: "a", 1: "b", 2: "c"})
    numbers.assign(grade=grades).to_csv("t.csv", index=False)
    status, _, err = run("extract t.csv --target grade --model m.onnx --method cart -o t.json")
    assert status == 0, err
    assert np.mean(px.Theory.load("t.json").predict(numbers) == grades) > 0.95


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_booster_gets_codes_as_the_text_that_it_was_trained_on(run, name):
    table = X[["size"]].assign(zip=np.resize(["02134", "06520"], 600), land=np.resize(["NA", "DE", "FR"], 600))
    sold = ((table["zip"] == "02134") & (table["land"] == "NA")).astype(int)
    joblib.dump(BOOSTERS[name]().fit(table.astype({"zip": "category", "land": "category"}), sold), "m.joblib")
    table.assign(sold=sold).to_csv("t.csv", index=False)
    status, _, err = run("extract t.csv --target sold --model m.joblib --method cart -o t.json")
    assert status == 0, err
    assert px.Theory.load("t.json").predict(table).tolist() == sold.tolist()


def test_catboost_is_not_silently_given_numbers_for_codes(run):
    table = X[["size"]].assign(zip=np.resize(["02134", "06520"], 600))
    sold = (table["zip"] == "02134").astype(int)
    model = build_catboost(10, ["zip"])
    model.fit(table, sold).save_model("m.cbm")
    table.assign(sold=sold).to_csv("t.csv", index=False)
    command = "extract t.csv --target sold --model m.cbm --method cart -o t.json"
    assert "column 'zip'" in run(command)[2]
    assert run(f"{command} --categorical zip")[0] == 0
    assert px.Theory.load("t.json").predict(table).tolist() == sold.tolist()


def test_a_function_by_name(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_policy.py").write_text("def decide(rows):\n    return (rows['noise'] > 0.3).astype(int)\n")
    X.assign(sold=Y).to_csv("t.csv", index=False)
    assert run("extract t.csv --target sold --model my_policy:decide --method cart -o t.json")[0] == 0
    assert px.Theory.load("t.json").features == ("noise",)
    assert "has no attribute 'other'" in run("extract t.csv --target sold --model my_policy:other")[2]


def test_skops_loads_only_trusted_types_and_a_missing_extra_is_reported(run, monkeypatch):
    skops.io.dump(make_pipeline(FunctionTransformer(pd.get_dummies), DecisionTreeClassifier()).fit(X, Y), "m.skops")
    assert "--trust pandas." in run("extract t.csv --target sold --model m.skops")[2]
    monkeypatch.setitem(sys.modules, "skops.io", None)
    assert "pip install '.[skops]'" in run("extract t.csv --target sold --model m.skops")[2]
    assert "runs its code" in " ".join(run("extract --help")[1].split())
