"""Each adapter predicts as the library's own estimator does on the training table."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import psyke_ext as px
from psyke_ext.io.models import load_model, to_model_input
from tests.support.optional_imports import import_optional
from tests.support.tables import make_uniform_table

N_ROWS = 420
NUMBERS = make_uniform_table(["size", "noise"], N_ROWS)
THIRDS = (NUMBERS["size"] * 3).astype(int)
NATIVE = NUMBERS.assign(
    level=pd.Categorical(np.resize(["low", "mid", "high"], N_ROWS), ["low", "mid", "high"], ordered=True),
    code=np.resize([0, 1, 2, 3, 1, 2, 0], N_ROWS),
    zone=pd.Categorical(np.resize([1, 2, 3, 10], N_ROWS)),
    town=pd.Categorical(np.resize(["Oslo", "Bern", "Rome", "Zug", "Bonn"], N_ROWS)),
)
FILE_TABLE = NATIVE.astype({"level": str, "zone": int, "town": str})
PRICE = (
    NATIVE["level"].cat.codes + 2 * (NATIVE["code"] == 2) + 4 * (NATIVE["zone"] == 3) + 8 * (NATIVE["town"] == "Rome")
)

XGBOOST = {"n_estimators": 5, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 10, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
CATBOOST = {"iterations": 5, "thread_count": 1, "verbose": 0, "allow_writing_files": False}


def predict_from_file(path, table):
    """Predict in small batches, each of which lacks some categories."""
    model = load_model(path)
    to_model_input(model, table[:1])  # the command may first try the model on a few rows
    return px.Oracle(model, batch_size=2).predict(to_model_input(model, table)[:20])


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax"])
def test_an_xgboost_booster_is_a_classifier(objective):
    n_classes = 3 if objective.startswith("multi") else 2
    y = np.minimum(THIRDS, n_classes - 1)
    parameters = {"objective": objective, "nthread": 1, "num_class": 3 if n_classes == 3 else 0}
    oracle = px.Oracle(xgboost.train(parameters, xgboost.DMatrix(NUMBERS, y), 10))
    theory = px.CART(oracle).extract(NUMBERS)
    assert theory.schema.classes == tuple(range(n_classes))
    assert np.mean(theory.predict(NUMBERS) == y) > 0.98
    assert oracle.has_probabilities == (objective in ("binary:logistic", "multi:softprob"))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_boosters_predict_as_their_estimators_for_any_column_order(tmp_path, library):
    table = NUMBERS.rename(columns={"size": "unit size"})
    if library == "xgboost":
        estimator = xgboost.XGBClassifier(**XGBOOST).fit(table, THIRDS > 0)
        booster = estimator.get_booster()
    elif library == "lightgbm":
        estimator = lightgbm.LGBMClassifier(**LIGHTGBM).fit(table, THIRDS)
        booster = estimator.booster_
    else:
        catboost = import_optional("catboost")
        estimator = catboost.CatBoostClassifier(**CATBOOST).fit(table, THIRDS.map(str))
        estimator.save_model(str(tmp_path / "m.cbm"))
        booster = catboost.CatBoost().load_model(str(tmp_path / "m.cbm"))
    oracle = px.Oracle(booster)
    assert oracle.predict(table[["noise", "unit size"]]).tolist() == estimator.predict(table).ravel().tolist()
    assert oracle.predict_proba(table) == pytest.approx(estimator.predict_proba(table))
    assert oracle.predictor is booster
    with pytest.raises(px.DataError, match="takes the column 'unit.size', but the table has 'size', 'noise'"):
        px.Oracle(booster).predict(NUMBERS)


def test_a_lightgbm_estimator_gets_its_columns_by_name_or_raises():
    table = NUMBERS.rename(columns={"size": "unit size"})
    swapped = table[["noise", "unit size"]]
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(table, THIRDS)
    assert px.Oracle(model).predict(swapped).tolist() == model.predict(table).tolist()
    assert px.CART(model).extract(swapped).features == ("unit size",)
    search = GridSearchCV(model, {"n_estimators": [3]}, cv=2).fit(table, THIRDS)
    for predictor in (search, make_pipeline(model), model.predict_proba, model.booster_.predict):
        assert len(px.Oracle(predictor).predict(table)) == N_ROWS
        with pytest.raises(px.DataError, match="in the order 'unit_size', 'noise'; got 'noise', 'unit size'"):
            px.Oracle(predictor).predict(swapped)


def test_a_binary_lightgbm_booster_gives_its_class_or_its_probability():
    model = lightgbm.LGBMClassifier(**LIGHTGBM).fit(NUMBERS, THIRDS // 2)
    assert px.Oracle(model.booster_, "regression").predict(NUMBERS) == pytest.approx(model.predict_proba(NUMBERS)[:, 1])
    assert px.Oracle(model.booster_).predict(NUMBERS).tolist() == model.predict(NUMBERS).tolist()


def test_a_multi_target_booster_is_rejected():
    booster = xgboost.XGBRegressor(**XGBOOST).fit(NUMBERS, NUMBERS).get_booster()
    with pytest.raises(px.OracleError, match="2 outputs"):
        px.Oracle(booster).predict(NUMBERS)


@pytest.mark.parametrize("categorical_feature", ["auto", ["code", "zone", "town"]], ids=str)
def test_lightgbm_with_ordered_and_integer_coded_categories(tmp_path, categorical_feature):
    model = lightgbm.LGBMRegressor(**LIGHTGBM).fit(NATIVE, PRICE, categorical_feature=categorical_feature)
    model.booster_.save_model(tmp_path / "m.txt")
    assert predict_from_file(tmp_path / "m.txt", FILE_TABLE) == pytest.approx(model.predict(NATIVE[:20]))


def test_xgboost_on_a_table_with_other_categories(tmp_path):
    training = NATIVE.assign(zone=NATIVE["zone"].astype("int32").astype("category"))
    model = xgboost.XGBRegressor(**XGBOOST, enable_categorical=True).fit(training, PRICE)
    model.save_model(tmp_path / "m.json")
    is_retained = (NATIVE["town"] != "Bern") & (NATIVE["zone"] != 1)
    expected = model.predict(training[is_retained][:20])
    assert predict_from_file(tmp_path / "m.json", FILE_TABLE[is_retained]) == pytest.approx(expected)
    assert predict_from_file(tmp_path / "m.json", FILE_TABLE[is_retained].astype({"zone": str})) == pytest.approx(
        expected
    )
    with pytest.warns(px.PsykeWarning, match="'town' .* not trained on, such as 'Pisa'"):
        predict_from_file(tmp_path / "m.json", FILE_TABLE.replace("Rome", "Pisa"))


def test_xgboost_without_stored_categories_warns_and_encodes_all_batches_alike(tmp_path):
    training = NATIVE.drop(columns="level")
    model = xgboost.XGBRegressor(**XGBOOST, enable_categorical=True).fit(training, PRICE)
    saved = json.loads(model.get_booster().save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]  # as XGBoost 3.0 wrote it
    (tmp_path / "m.json").write_text(json.dumps(saved))
    with pytest.warns(px.PsykeWarning, match="'zone', 'town' only by position"):
        predictions = predict_from_file(tmp_path / "m.json", FILE_TABLE.drop(columns="level"))
    assert predictions == pytest.approx(model.predict(training[:20]))


def test_xgboost_with_non_ascii_categories():
    table = NUMBERS.assign(town=np.resize(["Zürich", "Århus", "Rome", "Łódź"], N_ROWS))
    training = table.astype({"town": "category"})
    model = xgboost.XGBClassifier(**XGBOOST, enable_categorical=True).fit(training, table["town"] == "Łódź")
    assert px.Oracle(model.get_booster(), batch_size=3).predict(table[:8]).tolist() == [0, 0, 0, 1] * 2


def test_an_untrained_booster_is_rejected():
    with pytest.raises(px.OracleError, match="is it trained"):
        px.extract(xgboost.Booster(), NUMBERS)


def test_xgboost_with_a_linear_booster(tmp_path):
    with pytest.warns(UserWarning, match="gblinear` is deprecated"):  # but users still have such files
        model = xgboost.XGBClassifier(**XGBOOST, booster="gblinear").fit(NUMBERS, THIRDS)
        model.save_model(tmp_path / "m.json")
        assert predict_from_file(tmp_path / "m.json", NUMBERS).tolist() == model.predict(NUMBERS[:20]).tolist()


@pytest.mark.parametrize("loss", ["RMSE", "Poisson"])
def test_a_catboost_regressor_from_its_file(tmp_path, loss):
    catboost = import_optional("catboost")
    model = catboost.CatBoostRegressor(**CATBOOST, loss_function=loss, cat_features=["level", "zone", "town"])
    model.fit(NATIVE, PRICE).save_model(str(tmp_path / "m.cbm"))
    assert predict_from_file(tmp_path / "m.cbm", FILE_TABLE) == pytest.approx(model.predict(NATIVE[:20]))
