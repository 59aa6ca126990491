"""Cutoffs, scores and output selection, against the models' own methods."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.cluster import DBSCAN, KMeans
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, OneClassSVM
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.data.predictor_fitting import build_fitted_oracle
from psyke_ext.data.targets import convert_y_to_response
from psyke_ext.rules.response import Response

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["debt", "income"])
NOISY = X["debt"].to_numpy() + RNG.normal(size=200)
IS_BAD = NOISY > 0.5
LOAN = pd.Series(np.where(IS_BAD, "bad", "good"), name="loan")
GRADE = np.array(["a", "b", "c"])[np.digitize(NOISY, [-0.5, 0.5])]
AMOUNTS = pd.DataFrame({"cost": 2 * X["debt"], "gain": 3 * X["income"]})
FLAGS = pd.DataFrame({"late": IS_BAD, "rich": X["income"] > 0}).astype(int)

BINARY = LogisticRegression().fit(X, LOAN)
P_BAD = BINARY.predict_proba(X)[:, 0]
GRADER = LogisticRegression().fit(X, GRADE)


def predict_with_options(predictor, **options):
    return px.Oracle(predictor, **options).predict(X)


def predict_probability_frame(rows):
    return pd.DataFrame(BINARY.predict_proba(rows), columns=BINARY.classes_)


# Cutoffs and scores


@pytest.mark.parametrize(
    "predictor",
    [
        BINARY,
        BINARY.predict_proba,
        BINARY.predict_log_proba,
        predict_probability_frame,
        SimpleNamespace(predict_proba=predict_probability_frame),
    ],
    ids=["model", "method", "logarithms", "frame", "no predict"],
)
def test_a_cutoff_and_a_probability_come_from_any_source_of_probabilities(predictor):
    oracle = px.Oracle(predictor, batch_size=64, cutoff=0.15, positive="bad")
    assert oracle.predict(X).tolist() == np.where(P_BAD >= 0.15, "bad", "good").tolist()
    assert (str(oracle.explained()), oracle.n_queries) == ("P(bad) >= 0.15", 200)
    assert np.allclose(oracle.predict_proba(X, ["bad", "good"])[:, 0], P_BAD)
    assert np.allclose(predict_with_options(predictor, response="probability", positive="bad"), P_BAD)


@pytest.mark.parametrize(
    "labels", [[False, True], np.array([3, 7], dtype=np.int8), [0.0, 1.0], ["0", "1"], np.array(["a", "b"], object)]
)
def test_a_decision_has_the_models_labels_and_their_type(labels):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, np.asarray(labels)[IS_BAD.astype(int)])
    decisions = predict_with_options(model, cutoff=0.5)
    assert decisions.tolist() == model.predict(X).tolist()
    assert decisions.dtype == model.predict(X).dtype
    assert predict_with_options(model, cutoff=0, positive=str(labels[0])).tolist() == [labels[0]] * len(X)


def test_probabilities_may_come_in_another_order_or_as_one_column():
    for predict_proba in (
        lambda rows: predict_probability_frame(rows)[["good", "bad"]],
        lambda rows: predict_probability_frame(rows)["good"],
    ):
        model = SimpleNamespace(predict=BINARY.predict, predict_proba=predict_proba, classes_=BINARY.classes_)
        oracle = px.Oracle(model, response="probability")
        assert np.allclose(oracle.predict(X), 1 - P_BAD)
        assert np.allclose(oracle.predict_proba(X), BINARY.predict_proba(X))


def test_a_probability_on_the_cutoff_is_positive():
    model = KNeighborsClassifier(4).fit(X, IS_BAD)
    oracle = px.Oracle(model, cutoff=0.25)
    on_cutoff = model.predict_proba(X)[:, 1] == 0.25
    assert on_cutoff.any()
    assert oracle.predict(X)[on_cutoff].all()


def test_below_the_cutoff_the_most_probable_other_class_is_predicted():
    expected = ["b" if b >= 0.45 else "a" if a >= c else "c" for a, b, c in GRADER.predict_proba(X)]
    assert predict_with_options(GRADER, cutoff=0.45, positive="b").tolist() == expected


@pytest.mark.parametrize("cutoff", [0, 0.25, 0.75, 1])
@pytest.mark.parametrize("response", ["probability", "decision"])
def test_soft_answers_agree_with_the_decision(cutoff, response):
    model = KNeighborsClassifier(4).fit(X, GRADE) if response == "probability" else GRADER  # neighbors often tie
    oracle = px.Oracle(model, cutoff=cutoff, positive="b", response=response)
    soft_labels = oracle.soft_answers(X, ["c", "b", "a"])
    assert np.array(["c", "b", "a"])[soft_labels.argmax(axis=1)].tolist() == oracle.predict(X).tolist()
    assert np.allclose(soft_labels.sum(axis=1), 1)
    assert np.array_equal(oracle.predict_proba(X), model.predict_proba(X))


def test_soft_answers_at_one_half_are_the_probabilities():
    assert np.allclose(px.Oracle(BINARY, cutoff=0.5).soft_answers(X), BINARY.predict_proba(X), atol=1e-5)


def test_a_decision_score_is_that_of_the_positive_class():
    assert np.array_equal(predict_with_options(BINARY, response="decision"), BINARY.decision_function(X))
    assert np.array_equal(
        predict_with_options(BINARY, response="decision", positive="bad"), -BINARY.decision_function(X)
    )
    assert np.array_equal(
        predict_with_options(GRADER, response="decision", positive="c"), GRADER.decision_function(X)[:, 2]
    )


def test_the_cutoff_applies_to_the_decision_score_of_a_model_without_probabilities():
    model = LinearSVC().fit(X, LOAN)
    oracle = px.Oracle(model, cutoff=0.3)
    with pytest.warns(px.PsykeWarning, match="no probabilities"):
        assert oracle.predict(X).tolist() == np.where(model.decision_function(X) >= 0.3, "good", "bad").tolist()
    assert (str(oracle.explained()), oracle.has_probabilities) == ("score(good) >= 0.3", False)


@pytest.mark.parametrize("model", [BINARY, GRADER])
def test_a_model_with_only_scores_predicts_the_top_class(model):
    scorer = SimpleNamespace(decision_function=model.decision_function, classes_=model.classes_)
    assert predict_with_options(scorer).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("predictor", [LinearRegression().fit(X, AMOUNTS["cost"]), lambda rows: 2 * rows["debt"]])
def test_a_cutoff_on_a_number_gives_booleans(predictor):
    oracle = px.Oracle(predictor, cutoff=1.5)
    decisions = oracle.predict(X)
    assert (decisions.dtype, decisions.tolist()) == (bool, (X["debt"] >= 0.75).tolist())
    assert (oracle.declared_classes(), oracle.explained()) == ((False, True), Response(cutoff=1.5))


@pytest.mark.parametrize("positive", [True, False])
def test_either_side_of_a_cutoff_on_a_number_can_be_of_interest(positive):
    theory = px.CART(px.Oracle(lambda rows: rows["debt"], cutoff=0.5, positive=positive)).extract(X, X["debt"])
    assert {rule.output.plain: rule.risk.observed for rule in theory.rules} == {positive: 1, not positive: 0}


def test_positive_alone_changes_no_prediction():
    for predictor in (BINARY, lambda rows: BINARY.predict(rows)):
        oracle = px.Oracle(predictor, positive="bad")
        assert oracle.predict(X).tolist() == BINARY.predict(X).tolist()
        assert oracle.explained() == Response(positive="bad")
    assert px.Oracle(BINARY).explained() is None


@pytest.mark.parametrize(
    ("predictor", "options", "message"),
    [
        (BINARY, {"positive": "ugly"}, "the classes are 'bad', 'good'"),
        (lambda rows: BINARY.predict(rows), {"positive": "ugly"}, "the classes are 'bad', 'good'"),
        (GRADER, {"cutoff": 0.2}, "positive=.*'a', 'b', 'c'"),
        (BINARY, {"cutoff": 15}, r"in \[0, 1\]; got 15"),
        (BINARY, {"cutoff": "0.2"}, "must be a finite number"),
        (BINARY, {"response": "odds"}, "response must be"),
        (BINARY, {"output": 0}, "one of several"),
        (GRADER, {"output": 0, "response": "decision"}, "this model has one"),
        (BINARY.predict, {"cutoff": 0.2}, "only labels"),
        (KMeans(2, random_state=0).fit(X), {"cutoff": 0.2}, "only labels"),
        (LinearSVC().fit(X, LOAN), {"response": "probability"}, "needs predict_proba.*response='decision'"),
        (DecisionTreeClassifier().fit(X, IS_BAD * 1), {"response": "decision"}, "needs decision_function"),
        (SVC(decision_function_shape="ovo").fit(X, GRADE), {"response": "decision", "positive": "a"}, "pairs"),
        (LinearRegression().fit(X, P_BAD), {"response": "probability"}, "is a regressor"),
        (LinearRegression().fit(X, P_BAD), {"positive": 1}, "gives numbers"),
        (lambda rows: rows["debt"], {"positive": 1}, "gives numbers"),
        (lambda rows: rows["debt"], {"response": "probability"}, "not probabilities"),
        (DBSCAN().fit(X), {}, "DBSCAN cannot label new rows"),
        (LocalOutlierFactor().fit(X), {}, "novelty=True"),
    ],
)
def test_an_incompatible_option_is_named_in_the_error(predictor, options, message):
    with pytest.raises(px.PsykeError, match=message):
        px.CART(px.Oracle(predictor, **options)).extract(X)


# Models that need no y


@pytest.mark.parametrize(
    "model",
    [
        IsolationForest(n_estimators=5, random_state=0),
        make_pipeline(StandardScaler(), OneClassSVM(nu=0.1)),
        LocalOutlierFactor(novelty=True),
    ],
)
def test_outlier_detectors_give_labels_and_scores(model):
    rows = X.to_numpy()
    oracle = px.CART(model).fit(rows).oracle_
    fitted = oracle.predictor
    assert oracle.predict(rows).tolist() == fitted.predict(rows).tolist()
    scores = fitted.decision_function(rows)
    assert np.array_equal(px.Oracle(fitted, response="decision").predict(rows), scores)
    flagged = px.Oracle(fitted, response="decision", positive=-1, cutoff=0.01).predict(rows)
    assert flagged.tolist() == np.where(scores <= -0.01, -1, 1).tolist()


@pytest.mark.parametrize("model", [KMeans(2, random_state=0), GaussianMixture(2, random_state=0)])
def test_clusters_are_classes(model):
    rows = X.assign(debt=X["debt"] + 20 * (X["income"] > 0))
    extractor = px.CART(model).fit(rows)
    assert extractor.predict(rows).tolist() == extractor.oracle_.predictor.predict(rows).tolist()
    assert extractor.theory_.schema.classes == (0, 1)


def test_a_mixture_has_probabilities():
    model = GaussianMixture(3, random_state=0).fit(X)
    assert np.allclose(predict_with_options(model, response="probability", positive="2"), model.predict_proba(X)[:, 2])


# Several outputs


def predict_two_outputs(rows):
    return pd.DataFrame({"verdict": BINARY.predict(rows), "gain": 3 * rows["income"]}).sort_values("gain")


@pytest.mark.parametrize("output", ["verdict", 0, "0"])
def test_a_frame_column_is_selected_with_its_dtype_and_name(output):
    y = pd.DataFrame({"gain": AMOUNTS["gain"], "verdict": LOAN})  # in another order than the function's
    theory = px.CART(px.Oracle(predict_two_outputs, output=output)).extract(X, y)
    assert (theory.schema.target, theory.schema.classes) == ("verdict", ("bad", "good"))
    assert px.Oracle.for_schema(predict_two_outputs, theory.schema).predict(X).tolist() == BINARY.predict(X).tolist()
    assert convert_y_to_response(theory.schema, y).tolist() == LOAN.tolist()


@pytest.mark.parametrize("output", ["gain", 1])
def test_an_unfitted_model_learns_all_outputs_and_one_is_explained(output):
    extractor = px.CART(px.Oracle(LinearRegression(), output=output)).fit(X, AMOUNTS)
    model = extractor.oracle_.predictor
    assert (model.coef_.shape, extractor.theory_.schema.target) == ((2, 2), "gain")
    restored = px.Theory.from_json(extractor.theory_.to_json())
    assert np.allclose(px.Oracle.for_schema(model, restored.schema).predict(X), AMOUNTS["gain"])
    scores = restored.evaluate(X, AMOUNTS, model)
    assert scores.performance == pytest.approx(scores.fidelity)
    assert scores.fidelity > 0.9


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        MultiOutputClassifier(LogisticRegression()),
        OneVsRestClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression()),
    ],
)
def test_one_output_of_a_classifier_has_labels_and_probabilities(model):
    oracle = build_fitted_oracle(px.Oracle(model, output="rich"), X, FLAGS)
    fitted = oracle.predictor
    scores = fitted.predict_proba(X)
    probabilities = scores[1][:, 1] if isinstance(scores, list) else scores[:, 1]
    assert oracle.predict(X).tolist() == fitted.predict(X)[:, 1].tolist()
    assert px.Oracle.of(oracle, cutoff=0.2).predict(X).tolist() == (probabilities >= 0.2).tolist()


@pytest.mark.parametrize(
    ("predictor", "options", "y", "message"),
    [
        (LinearRegression(), {}, AMOUNTS, "'cost', 'gain' with output="),
        (LinearRegression(), {"cutoff": 1}, AMOUNTS, "'cost', 'gain' with output="),
        (KNeighborsClassifier(), {}, FLAGS, "'late', 'rich' with output="),
        (KNeighborsClassifier(), {"cutoff": 0.2}, FLAGS, "'late', 'rich' with output="),
        (predict_two_outputs, {}, None, "'verdict', 'gain' with output="),
        (predict_two_outputs, {"output": "loss"}, None, "the outputs are 'verdict', 'gain'"),
        (LinearRegression(), {"output": "gain"}, AMOUNTS.to_numpy(), "numbered from 0 to 1"),
    ],
)
def test_the_error_lists_the_outputs(predictor, options, y, message):
    with pytest.raises(px.OracleError, match=message):
        px.CART(px.Oracle(predictor, **options)).extract(X, y)


# Propagation of the options


def test_copies_keep_the_options():
    oracle = px.Oracle(BINARY, cutoff=0.15, positive="bad")
    expected = oracle.predict(X).tolist()
    for other in (oracle.with_predictor(BINARY), pickle.loads(pickle.dumps(oracle))):
        assert other.predict(X).tolist() == expected
        assert repr(other) == "Oracle(LogisticRegression(), cutoff=0.15, positive='bad')"


def test_an_oracle_pickled_without_response_options_loads():
    oracle = px.Oracle.__new__(px.Oracle)
    state = {"predictor": BINARY, "task": None, "batch_size": 50, "max_queries": 500, "n_jobs": None}
    oracle.__setstate__(state | {"polars_schema": None, "n_queries": 7, "n_calls": 1})
    assert oracle.predict(X).tolist() == BINARY.predict(X).tolist()
    assert (oracle.n_queries, oracle.cutoff, oracle.explained()) == (207, None, None)


def test_workers_give_the_same_output_and_its_name():
    oracle = px.Oracle(predict_two_outputs, n_jobs=2, output=1, cutoff=0)
    with parallel_config("threading"):
        assert oracle.predict(X).tolist() == (X["income"] >= 0).tolist()
    assert (oracle.output_name, oracle.n_calls) == ("gain", 2)


def test_an_oracle_with_more_options_shares_the_budget():
    oracle = px.Oracle(BINARY, max_queries=300, positive="bad")
    assert px.Oracle.of(oracle, cutoff=None, positive="bad") is oracle
    assert np.allclose(px.Oracle.of(oracle, response="probability").predict(X), P_BAD)
    with pytest.raises(px.OracleError, match="200 are spent"):
        oracle.predict(X)


def test_a_schema_fills_in_the_options_that_an_oracle_lacks():
    schema = px.Schema(response=Response("probability", "bad", 0.15))
    for predictor, cutoff in [(BINARY, 0.15), (px.Oracle(BINARY, cutoff=0.6), 0.6)]:
        assert ((px.Oracle.for_schema(predictor, schema).predict(X) == "bad") == (cutoff <= P_BAD)).all()


@pytest.mark.parametrize(
    ("response", "y", "expected"),
    [
        (Response("probability", "bad"), ["bad", "good"], [1, 0]),
        (Response("probability", 0), [0, 1], [1, 0]),
        (Response("probability", "bad"), [0.25, 1.0], [0.25, 1]),
        (Response("probability", "bad", 0.2), ["bad", "good"], ["bad", "good"]),
        (Response(cutoff=5), [5, 4.5], [True, False]),
        (Response(cutoff=5), [True, False], [True, False]),
        (Response(cutoff=5, output=1), [[9, 1], [1, 9]], [False, True]),
    ],
)
def test_y_is_converted_to_the_response(response, y, expected):
    assert list(convert_y_to_response(px.Schema(response=response), y)) == expected


def test_y_cannot_be_converted_to_a_decision_score():
    assert convert_y_to_response(px.Schema(response=Response("decision", "bad")), LOAN) is None


# Weights for the fit


def test_weights_reach_the_fit_of_a_nested_pipeline():
    weights = np.where(IS_BAD, 4.5, 1)
    model = make_pipeline("passthrough", make_pipeline(LogisticRegression()))
    fitted = build_fitted_oracle(model, X, LOAN, None, sample_weight=weights).predictor
    assert np.allclose(fitted[-1][-1].coef_, LogisticRegression().fit(X, LOAN, weights).coef_)


def test_an_estimator_without_sample_weight_gets_repeated_rows_or_warns():
    counts = np.where(IS_BAD, 3, 1)
    assert build_fitted_oracle(KNeighborsClassifier(), X, LOAN, None, counts).predictor.n_samples_fit_ == counts.sum()
    with pytest.warns(px.PsykeWarning, match="KNeighborsClassifier takes no sample_weight"):
        build_fitted_oracle(KNeighborsClassifier(), X, LOAN, None, counts / 2)
