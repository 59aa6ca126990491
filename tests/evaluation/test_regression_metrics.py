"""Regression statistics in the target's units: those of each rule, and the scores for amounts and counts."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import psyke_ext as px
from tests.support.tables import make_uniform_table

X = make_uniform_table()
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(X))


def predict_exponential(rows):
    return np.exp(4 * rows["a"] + 2 * rows["b"])


@pytest.fixture(scope="module")
def theory():
    return px.CART(predict_exponential, max_rules=3).extract(X, sample_weight=WEIGHTS)


def get_error_statistics(theory):
    return [rule.figures for rule in theory.rules]


def test_rule_records_its_errors_and_the_models_range(theory):
    frame = theory.to_frame()
    assert frame.columns[-5:].tolist() == ["fidelity", "mean_error", "relative_error", "model_low", "model_high"]
    for index, rule in enumerate(theory.rules):
        is_matched = theory.apply(X) == index
        expected = predict_exponential(X[is_matched])
        arguments = {"y_true": expected, "y_pred": theory.predict(X[is_matched]), "sample_weight": WEIGHTS[is_matched]}
        errors = [metrics.mean_absolute_error(**arguments), metrics.mean_absolute_percentage_error(**arguments)]
        assert frame.iloc[index, -4:].tolist() == pytest.approx([*errors, expected.min(), expected.max()], rel=0.0051)
        assert f"rows, mean error {rule.figures.mean_error:g} (" in str(theory)


def test_no_text_shows_a_rules_r2(theory):
    scores = theory.evaluate(X, predictor=predict_exponential)
    prolog = theory.to_prolog(library=False)
    for text in (str(theory), theory._repr_html_(), theory.to_sql(), prolog, str(theory.explain(X.iloc[0]))):
        assert "mean error" in text
        assert "fidelity" not in text
    assert "<th>fidelity</th>" not in scores._repr_html_()
    labels = [float(text.get_text()) for text in theory.plot_rules(Figure().subplots()).texts]
    assert labels == [statistics.mean_error for statistics in get_error_statistics(theory)]
    labels = [float(text.get_text()) for text in scores.plot(Figure().subplots()).texts]
    assert labels == pytest.approx(scores.per_rule["fidelity_mae"].tolist(), rel=1e-3)


def test_relative_error_requires_positive_model_predictions(theory):
    refitted = theory.refit(lambda rows: predict_exponential(rows) - 5, X)
    assert [statistics.relative_error for statistics in get_error_statistics(refitted)] == [None] * 3
    assert "%" not in str(refitted)


@pytest.mark.parametrize("suffix", [".json", ".ttl", ".owl", ".txt"])
def test_error_statistics_survive_round_trips(theory, tmp_path, suffix):
    theory.save(tmp_path / f"rules{suffix}")
    assert get_error_statistics(px.Theory.load(tmp_path / f"rules{suffix}")) == get_error_statistics(theory)
    assert get_error_statistics(pickle.loads(pickle.dumps(theory))) == get_error_statistics(theory)


def test_theory_saved_without_error_statistics_is_equal_and_shows_only_support(theory):
    document = json.loads(theory.to_json())
    del document["figures"]
    loaded = px.Theory.from_json(json.dumps(document))
    assert loaded == theory
    assert str(loaded).endswith(f"[support {theory.rules[-1].support} rows]")


def test_rule_edited_in_json_loses_its_error_statistics(theory):
    document = json.loads(theory.to_json())
    document["rules"][0]["output"]["value"] += 1
    assert get_error_statistics(px.Theory.from_json(json.dumps(document))) == [None, *get_error_statistics(theory)[1:]]
    document["figures"][1]["mean_error"] = -1
    with pytest.raises(px.TheoryError, match="relative_error must be"):
        px.Theory.from_json(json.dumps(document))


def test_merged_rules_pool_their_error_statistics(theory):
    constant_theory = px.Theory([replace(rule, output=px.Constant(50)) for rule in theory.rules], theory.schema)
    (pooled,) = get_error_statistics(constant_theory.refit(predict_exponential, X, keep_outputs=True).simplify())
    assert pooled.mean_error == pytest.approx((predict_exponential(X) - 50).abs().mean(), rel=0.01)
    assert [pooled.low, pooled.high] == pytest.approx(
        [predict_exponential(X).min(), predict_exponential(X).max()], rel=0.01
    )


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_scores_agree_with_scikit_learn(theory, weights):
    counts = np.random.default_rng(0).poisson(predict_exponential(X) / 5)
    scores = theory.evaluate(X, counts, predict_exponential, weights)
    predictions = theory.predict(X)
    is_first_rule = theory.apply(X) == 0
    metric_functions = {
        "relative_error": metrics.mean_absolute_percentage_error,
        "poisson_deviance": metrics.mean_poisson_deviance,
        "gamma_deviance": metrics.mean_gamma_deviance,
    }
    for name, compute_metric in metric_functions.items():
        expected_overall = compute_metric(predict_exponential(X), predictions, sample_weight=weights)
        expected_for_rule = compute_metric(
            predict_exponential(X[is_first_rule]),
            predictions[is_first_rule],
            sample_weight=None if weights is None else weights[is_first_rule],
        )
        assert getattr(scores.against_predictor, name) == pytest.approx(expected_overall)
        assert scores.per_rule[f"fidelity_{name}"][1] == pytest.approx(expected_for_rule)

    truth_metrics = scores.against_truth  # some counts are zero
    assert truth_metrics.poisson_deviance == pytest.approx(
        metrics.mean_poisson_deviance(counts, predictions, sample_weight=weights)
    )
    assert (truth_metrics.relative_error, truth_metrics.gamma_deviance) == (None, None)
    assert [str(scores).count(name) for name in ("relative error", "Poisson", "gamma")] == [1, 2, 1]


def test_zero_prediction_has_no_deviance(theory):
    scores = px.Theory([px.Rule([], px.Constant(0))], theory.schema).evaluate(X, predict_exponential(X)).against_truth
    assert (scores.relative_error, scores.poisson_deviance, scores.gamma_deviance) == (1, None, None)
