"""Cutoffs, probabilities and margins of third-party models, against those libraries."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.predictors.onnx import OnnxAdapter
from psyke_ext.predictors.registry import adapt_for_file_tables
from psyke_ext.predictors.wrappers import LabelMapper
from psyke_ext.rules.response import Response
from tests.support.optional_imports import convert_to_onnx, import_optional

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)).astype(np.float32)
Y = (X[:, 0] + RNG.normal(size=200) > 0.5).astype(int)
THREE_CLASSES = np.digitize(X[:, 0], [-0.5, 0.5])


def fit_xgboost_models():
    estimator = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, Y)
    return estimator, estimator.get_booster()


def fit_lightgbm_models():
    estimator = lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1).fit(X, Y)
    return estimator, estimator.booster_


def fit_catboost_models():
    catboost = import_optional("catboost")
    options = {"iterations": 9, "loss_function": "Logloss", "thread_count": 1, "allow_writing_files": False}
    options |= {"verbose": False}
    return catboost.CatBoostClassifier(**options).fit(X, Y), catboost.CatBoost(options).fit(X, Y)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("fit_models", [fit_xgboost_models, fit_lightgbm_models, fit_catboost_models])
def test_a_booster_gives_the_same_decision_in_every_form(fit_models):
    estimator, booster = fit_models()
    probabilities = estimator.predict_proba(X)[:, 1].astype(float)
    assert (probabilities >= 0.3).tolist() != estimator.predict(X).tolist()
    for model in (estimator, booster, adapt_for_file_tables(estimator), adapt_for_file_tables(booster)):
        oracle = px.Oracle(model, cutoff=0.3)
        assert oracle.predict(X).tolist() == (probabilities >= 0.3).astype(int).tolist()
        assert oracle.explained() == Response("probability", 1, 0.3)
        margins = px.Oracle(model, response="decision").predict(X)
        assert np.allclose(1 / (1 + np.exp(-margins)), probabilities, atol=1e-6)
    labeled_oracle = px.Oracle(LabelMapper(adapt_for_file_tables(booster), ["no", "yes"]), cutoff=0.3)
    assert labeled_oracle.predict(X).tolist() == np.where(probabilities >= 0.3, "yes", "no").tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", [["bad", "good"], [3, 7]])
@pytest.mark.parametrize("model", [LogisticRegression(), MLPClassifier((3,), max_iter=5, random_state=0)])
def test_an_onnx_classifier_has_probabilities_under_its_labels(model, labels, zipmap):
    model.fit(X, np.array(labels)[Y])
    graph = convert_to_onnx(model, X[:1], options={"zipmap": zipmap})
    converted = OnnxAdapter(graph.SerializeToString())
    probabilities = model.predict_proba(X)[:, 0]
    scores = px.Oracle(converted, response="probability", positive=labels[0]).predict(X)
    assert np.allclose(scores, probabilities, atol=1e-5)
    decisions = px.Oracle(converted, cutoff=0.45, positive=labels[0]).predict(X)
    assert decisions.tolist() == np.where(probabilities >= 0.45, *labels).tolist()


def load_as_onnx(model, example=X[:1], **options):
    return OnnxAdapter(convert_to_onnx(model, example, **options).SerializeToString())


@pytest.mark.parametrize("y", [Y, THREE_CLASSES], ids=["binary", "multiclass"])
@pytest.mark.parametrize("model", [SVC(), LinearSVC()], ids=str)
def test_onnx_decision_scores_equal_those_of_the_estimator(model, y):
    scores = model.fit(X, y).decision_function(X)
    expected = scores if scores.ndim == 1 else scores[:, 1]
    oracle = px.Oracle(load_as_onnx(model), response="decision", positive=1, batch_size=7)
    assert oracle.predict(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", [LogisticRegression(), RandomForestClassifier(3, random_state=0)], ids=str)
def test_onnx_probabilities_are_not_decision_scores(model):
    with pytest.raises(px.PsykeError, match="the ONNX model outputs probabilities"):
        px.Oracle(load_as_onnx(model.fit(X, Y)), response="decision").predict(X)


def test_onnx_pairwise_scores_are_rejected():
    converted = load_as_onnx(SVC(decision_function_shape="ovo").fit(X, THREE_CLASSES))
    with pytest.raises(px.ParameterError, match="pairs of classes"):
        px.Oracle(converted, response="decision", positive=1, cutoff=0).predict(X)


@pytest.mark.parametrize("value", [np.nan, 20.9, 1e30])
def test_an_onnx_integer_input_takes_only_integers(value):
    ages = np.arange(40).reshape(-1, 1)
    oracle = px.Oracle(load_as_onnx(DecisionTreeClassifier().fit(ages, np.arange(40) // 21), ages[:1]))
    assert oracle.predict(pd.DataFrame({"age": [20.0, 21.0]})).tolist() == [0, 1]
    with pytest.raises(px.OracleError, match=f"takes only int64 values; got {value}".replace("+", ".")):
        oracle.predict(pd.DataFrame({"age": [20.0, value]}))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"C": [1]}, cv=2),
        lambda model: GridSearchCV(make_pipeline(StandardScaler(), model), {"svc__C": [1]}, cv=2),
        lambda model: make_pipeline(StandardScaler(), GridSearchCV(model, {"C": [1]}, cv=2)),
        lambda model: FrozenEstimator(model.fit(X, THREE_CLASSES)),
        lambda model: StackingClassifier([("linear", LinearSVC())], final_estimator=model, cv=2),
    ],
)
def test_pairwise_scores_are_rejected_inside_any_wrapper(wrap):
    model = wrap(SVC(decision_function_shape="ovo")).fit(X, THREE_CLASSES)
    assert px.Oracle(model).predict(X).tolist() == model.predict(X).tolist()
    for oracle in (px.Oracle(model, cutoff=0, positive=2), px.Oracle(model.decision_function, "classification")):
        with pytest.raises(px.ParameterError, match="pairs of classes"):
            oracle.predict(X)


@pytest.mark.parametrize("wrap", [OneVsRestClassifier, lambda model: StackingClassifier([("svc", model)], cv=2)])
def test_a_wrapper_that_turns_pairwise_scores_into_class_scores_is_accepted(wrap):
    model = wrap(SVC(decision_function_shape="ovo")).fit(X, THREE_CLASSES)
    assert px.Oracle(model, response="decision", positive=2).predict(X) == pytest.approx(
        model.decision_function(X)[:, 2]
    )
