"""Predictors that are noisy or depend on their batch: a result must hold when its row is queried again, alone."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px

_rng = np.random.default_rng(0)
X = pd.DataFrame({name: _rng.integers(0, 101, 300) for name in ("income", "savings", "unused")})
ROW = {"income": 20, "savings": 30, "unused": 50}


def label_rows(is_granted):
    return np.where(is_granted, "grant", "deny")


def rank_in_batch(rows):
    """Grant the richer half of a batch. A row alone is always denied."""
    return label_rows(rows["income"] > rows["income"].median())


def shift_by_batch_size(rows):
    """A row alone needs an income above 80, and a row in a batch only 40."""
    return label_rows(np.asarray(rows)[:, 0] > (80 if len(rows) == 1 else 40))


def build_noisy_predictor(seed):
    """Return a predictor whose threshold on income is uniform in [40, 60]."""
    rng = np.random.default_rng(seed)
    return lambda rows: label_rows(np.asarray(rows)[:, 0] > rng.uniform(40, 60, len(rows)))


def build_explainer(predictor, table=X, **options):
    with pytest.warns(px.PsykeWarning, match="random or depends on the other rows"):
        return px.Explainer(predictor, table, **options)


def test_no_change_is_confirmed_if_every_row_is_rejected_alone():
    explainer = build_explainer(rank_in_batch)
    assert explainer.predict(X[:20]).tolist() == ["deny"] * 20
    assert explainer.counterfactual(ROW, "grant") is None
    assert not explainer.reasons(ROW, wanted="grant")


def test_results_describe_the_model_on_single_rows():
    explainer = build_explainer(shift_by_batch_size, X.to_numpy())
    row = [60, 30, 50]  # granted in a batch
    assert explainer.predict([row, row]).tolist() == ["deny", "deny"]
    change = explainer.counterfactual(row)
    assert change.output == shift_by_batch_size(change.row)[0] == "grant"
    (reason,) = explainer.reasons(row)
    assert (reason.feature, reason.effect) == ("x0", 1) and reason.towards > 80
    theory = explainer.rule(row)
    covered_rows = X.to_numpy()[theory.apply(X.to_numpy()) == 0]
    assert theory.certificate.confirmed and theory.rules[0].output == px.Label("deny")
    assert np.mean(covered_rows[:, 0] <= 80) >= 0.95 and covered_rows[:, 0].max() > 60


def test_batch_dependence_outside_the_real_rows_is_caught_at_confirmation():
    def grant_only_in_batches(rows):
        return label_rows((rows["income"] > 90) | ((rows["savings"] > 100) & (len(rows) > 1)))

    explainer = px.Explainer(grant_only_in_batches, X)
    rows = pd.DataFrame([ROW | {"savings": 200}] * 2)
    for change in explainer.counterfactual(rows, "grant"):
        assert change is None or grant_only_in_batches(change.row).tolist() == ["grant"]
    assert [theory.rules[0].output for theory in explainer.rule(rows)] == [px.Label("deny")] * 2
    assert "already" not in str(explainer.reasons(rows, wanted="grant")["reason"].tolist())


def test_probabilities_that_depend_on_the_batch_are_detected_where_labels_do_not():
    def predict_probabilities(rows):
        probability = np.where(rows["income"] > 50, 0.9, 0.1) + (rows["unused"] - rows["unused"].mean()) / 2000
        return pd.DataFrame({"deny": 1 - probability, "grant": probability})

    (reason,) = build_explainer(predict_probabilities, X[:40]).reasons(ROW)
    assert (reason.feature, reason.effect) == ("income", pytest.approx(0.8))


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_model_gets_a_change_beyond_the_noise_and_no_spurious_reason(seed):
    explainer = build_explainer(build_noisy_predictor(seed), X.to_numpy(), random_state=seed)
    row = list(ROW.values())
    assert explainer.counterfactual(row, "grant").changes["x0"] >= 58  # granted with a probability of 0.9 or more
    assert [reason.feature for reason in explainer.reasons(row)] == ["x0"]


def test_nothing_is_confirmed_for_a_row_whose_prediction_varies():
    explainer = build_explainer(build_noisy_predictor(0), X.to_numpy())
    reasons = explainer.reasons([50, 30, 50], wanted="grant")
    assert not reasons and "of 64 queries of this row" in reasons.heading
    assert not explainer.rule([50, 30, 50], precision=0.3).certificate.confirmed


@pytest.mark.filterwarnings("ignore:max_queries")
@pytest.mark.parametrize("max_queries", [10, 60, 400, 800, 1500])
def test_confirmation_respects_the_budget(max_queries):
    oracle = px.Oracle(shift_by_batch_size, max_queries=max_queries)
    with pytest.warns(px.PsykeWarning):
        changes = px.Explainer(oracle, X, schema=px.Schema(classes=("deny", "grant"))).counterfactuals(ROW, "grant")
    assert oracle.n_queries <= max_queries
    assert all(shift_by_batch_size(change.row).tolist() == ["grant"] for change in changes)
    assert changes or max_queries < 1500


def test_a_consistent_model_costs_one_single_row_call_per_result():
    batch_sizes = []

    def record_batch(rows):
        batch_sizes.append(len(rows))
        return label_rows(rows["income"] > 50)

    explainer = px.Explainer(record_batch, X)
    assert len(batch_sizes) <= 13
    batch_sizes.clear()
    explainer.counterfactual(X[:40])
    assert batch_sizes.count(1) == 40 and len(batch_sizes) < 55


def test_batch_dependent_rounding_error_counts_as_consistent():
    explainer = px.Explainer(lambda rows: rows["income"] * (1 + 1e-7 * (len(rows) % 3)) + 0.5, X)
    assert explainer.rule(ROW).certificate.confirmed


def test_error_message_mentions_single_row_calls():
    with pytest.raises(px.OracleError, match="in a call with a single row"):
        px.Explainer(lambda rows: rows["income"] + 0.5 + 0 * rows["income"].std(), X)


def test_prolog_goals_describe_the_model_on_single_rows(swipl):
    theory = px.Theory(
        [px.Rule([], px.Label("deny"))], px.Schema(px.Schema.infer(X).features, "loan", ("deny", "grant"))
    )
    with pytest.warns(px.PsykeWarning, match="random or depends on the other rows"):
        engine = px.PrologEngine(theory, "swi", predictor=shift_by_batch_size, data=X)
    (solution,) = engine.query(
        "loan_model_change([income = 60, savings = 30, unused = 50], grant, [], [income = New], _)"
    )
    assert solution["New"] > 80
