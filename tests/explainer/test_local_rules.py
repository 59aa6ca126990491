"""Local rules, against models whose true regions are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import psyke_ext as px
from psyke_ext.errors import OracleError, ParameterError
from psyke_ext.explainer.local_rules import pools
from tests.support.engine_assertions import assert_all_formats_agree


def make_applicants(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "score": rng.normal(size=n_rows),
        "income": np.where(rng.random(n_rows) < 0.15, np.nan, rng.lognormal(10, 1, n_rows)),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, n_rows), "D"),
        "job": rng.choice(list("abcde"), n_rows),
    }
    return pd.DataFrame(columns).join(pd.get_dummies(rng.choice(list("sml"), n_rows), prefix="size"))


def predict_loan(rows):
    assert (rows[["size_s", "size_m", "size_l"]].sum(axis=1) == 1).all()
    is_recent = (rows["day"] > "2021-06-01") & ~rows["size_s"] & rows["job"].isin(["a", "b"])
    return np.where(rows["score"] > 50, "odd", np.where(rows["income"].isna() | is_recent, "yes", "no"))


X = make_applicants(1500)
UNSEEN = make_applicants(5000, seed=1)
ROW = {"score": 0.3, "income": 9000.0, "day": pd.Timestamp("2022-01-01"), "job": "a"}
ROW |= {"size_l": False, "size_m": True, "size_s": False}


@pytest.fixture(scope="module")
def explainer():
    return px.Explainer(predict_loan, X)


def compute_true_precision(theory, model, rows):
    covered = rows[theory.apply(rows) == 0]
    return np.mean(model(covered) == theory.rules[0].output.plain)


@pytest.mark.parametrize(
    ("change", "features", "expected"),
    [
        ({}, {"day", "job", "size_s"}, "yes"),
        ({"income": None}, {"income"}, "yes"),
        ({"job": "never seen"}, {"income", "job"}, "no"),
        ({"job": "c", "income": 1e12}, {"income", "job"}, "no"),
    ],
)
def test_rule_covers_the_row_and_uses_its_relevant_features(explainer, change, features, expected):
    theory = explainer.rule(ROW | change)
    assert len(theory.rules) == 1
    assert theory.predict([ROW | change]).tolist() == [expected]
    assert set(theory.features) == features
    assert theory.certificate.confirmed
    assert compute_true_precision(theory, predict_loan, UNSEEN) >= 0.95
    assert theory.rules[0].support == (theory.apply(X) == 0).sum()


def test_unconfirmed_rule_is_marked_and_respects_max_features(explainer):
    theory = explainer.rule(ROW, max_features=1)
    assert len(theory.features) == 1
    assert theory.predict([ROW]).tolist() == ["yes"]
    assert not theory.certificate.confirmed
    assert "Not confirmed" in str(theory)
    assert px.Theory.from_json(theory.to_json()) == theory
    assert "Not confirmed" in theory.to_prolog()


def test_class_of_no_real_row_gets_an_unconfirmed_rule(explainer):
    theory = explainer.rule(ROW | {"score": 99})
    assert theory.predict([ROW | {"score": 99}]).tolist() == ["odd"]
    assert "score" in theory.features
    assert not theory.certificate.confirmed


def test_the_text_names_the_rows_that_confirmed_it(explainer):
    wide = explainer.rule(ROW | {"job": "c"})
    assert wide.certificate.local.confirmed_on == "real"
    assert wide.certificate.n_rows == len(X) // 2
    assert f"of {wide.certificate.n_answered:,} real" in str(wide)
    assert "the model gives this answer on at least 95% of the generated rows" in str(explainer.rule(ROW))


def test_rule_exports_to_every_format(explainer, tmp_path, swipl):
    assert_all_formats_agree(explainer.rule(ROW), X[:30], tmp_path)


def test_table_results_equal_single_row_results(explainer):
    rows = UNSEEN[10:16]
    theories = explainer.rule(rows)
    assert theories == [explainer.rule(row) for _, row in rows.iterrows()]
    frame = theories.to_frame()
    assert frame.index.equals(rows.index)
    assert frame["output"].tolist() == predict_loan(rows).tolist()
    assert frame["coverage"].tolist() == [(theory.apply(X) == 0).mean() for theory in theories]


def test_numeric_rule_respects_the_tolerance():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    explainer = px.Explainer(lambda points: 4 * points[:, 1], rows)
    assert "within 2 on" in str(explainer.rule([0, 0.25, 0]))
    theory = explainer.rule([0, 0.25, 0], tolerance=1)
    ((condition,), output) = theory.rules[0].conditions, theory.rules[0].output
    assert (condition.feature, output.plain) == ("x1", 1)
    assert (condition.low, condition.high) == pytest.approx((0, 0.5), abs=0.06)
    assert theory.certificate.confirmed
    with pytest.raises(ParameterError, match="tolerance must be"):
        explainer.rule([0, 0, 0], tolerance=0)


def test_cutoff_and_budget_on_a_small_table():
    flowers, species = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=300).fit(flowers, species == 2)
    probabilities = model.predict_proba(flowers)[:, 1]
    row = flowers[np.flatnonzero((probabilities > 0.2) & (probabilities < 0.5))[0]]
    oracle = px.Oracle(model, cutoff=0.05, max_queries=4000)
    theory = px.Explainer(oracle, flowers).rule(row)
    assert theory.predict([row]).tolist() == [True]
    assert theory.certificate.confirmed
    assert oracle.n_queries <= 4000


def test_exhausted_budget_gives_unconfirmed_rules_and_then_an_error():
    explainer = px.Explainer(px.Oracle(predict_loan, max_queries=100), X[:40])
    assert not explainer.rule(ROW).certificate.confirmed
    with pytest.raises(OracleError, match="max_queries"):
        explainer.rule(X[:100])


def test_three_rows_confirm_no_rule():
    assert not px.Explainer(lambda rows: rows[:, 0] > 0, [[1], [2], [3]]).rule([2]).certificate.confirmed


@pytest.mark.parametrize("parameter", [{"precision": 1}, {"confidence": 0}, {"max_features": 0}, {"tolerance": 0.5}])
def test_invalid_parameter_is_rejected(explainer, parameter):
    with pytest.raises(ParameterError, match=next(iter(parameter))):
        explainer.rule(ROW, **parameter)


def build_noisy_predictor(rate):
    """Return a predictor that differs from `x0 > 0.3` on a pseudorandom fraction `rate` of the rows."""

    def model(rows):
        return (rows[:, 0] > 0.3) & ((rows.sum(axis=1) * 1e6) % 1 >= rate)

    return model


@pytest.mark.parametrize("n_rows", [150, 1500])
def test_rules_just_below_the_precision_are_rarely_confirmed(n_rows, monkeypatch):
    """No rule has a true precision above 0.89, but on few rows it is easy to find one that looks better."""
    monkeypatch.setattr(pools, "_GENERATED_ROWS", 300)
    monkeypatch.setattr(pools, "_UNLABELED_ROWS", 1500)
    n_runs = 25
    n_confirmed = {0.11: 0, 0.01: 0}
    for rate, seed in [(0.11, seed) for seed in range(n_runs)] + [(0.01, seed) for seed in range(5)]:
        rows = np.random.default_rng(seed).random((n_rows, 4))
        model = build_noisy_predictor(rate)
        row = rows[model(rows) & (rows[:, 0] > 0.6)][0]
        theory = px.Explainer(model, rows, random_state=seed).rule(row, precision=0.9, confidence=0.9)
        n_confirmed[rate] += theory.certificate.confirmed
    assert n_confirmed[0.11] <= binom.ppf(0.95, n_runs, 0.1)
    assert n_confirmed[0.01] >= 4
