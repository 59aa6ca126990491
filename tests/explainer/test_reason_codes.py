import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    columns = {name: rng.random(500).round(2) for name in ("income", "debt", "savings", "noise")}
    return pd.DataFrame(columns | {"job": rng.choice(["none", "clerk", "owner"], 500)})


def compute_probability(rows):
    score = 6 * rows["income"] - 3 * rows["debt"] + rows["savings"] * rows["income"] - 2 * (rows["job"] == "none") - 1.5
    return 1 / (1 + np.exp(-score))


def predict_probabilities(rows):
    return pd.DataFrame({"deny": 1 - compute_probability(rows), "grant": compute_probability(rows)})


ROW = {"income": 0.1, "debt": 0.9, "savings": 0.95, "noise": 0.0, "job": "none"}


def test_effects_are_the_shapley_values_against_the_granted_rows(X):
    granted = X[compute_probability(X) > 0.5]
    exact = dict.fromkeys(ROW, 0.0)
    names = ["income", "debt", "savings", "job"]
    for order in permutations(names):
        rows = pd.DataFrame(ROW, granted.index)
        for name in order:
            before = compute_probability(rows).mean()
            rows[name] = granted[name]
            exact[name] += (compute_probability(rows).mean() - before) / math.factorial(len(names))
    reasons = px.Explainer(predict_probabilities, X).reasons(ROW)
    assert [(reason.feature, reason.value, reason.direction) for reason in reasons] == [
        ("income", 0.1, "up"),
        ("job", "none", "other"),
        ("debt", 0.9, "down"),
    ]
    assert [reason.effect for reason in reasons] == pytest.approx([exact[r.feature] for r in reasons], abs=0.05)
    assert [reason.feature for reason in reasons] == sorted(exact, key=exact.get, reverse=True)[:3]
    assert reasons[0].towards > 0.5
    assert "1. income = 0.1 is too low" in repr(reasons)


def test_features_that_help_only_together_are_both_reasons(X):
    explainer = px.Explainer(lambda rows: (rows["income"] > 0.5) & (rows["job"] == "owner"), X)
    reasons = explainer.reasons(ROW)
    assert {reason.feature: reason.effect for reason in reasons} == {"income": 0.5, "job": 0.5}
    assert "job = 'none', rather than 'owner'" in repr(reasons)


def test_table_has_a_record_for_each_reason_and_keeps_every_row(X):
    rows = pd.DataFrame([ROW, ROW | {"income": 1.0, "debt": 0.0}], index=["ann", "bob"])
    table = px.Explainer(predict_probabilities, X).reasons(rows, n=2, wanted="grant", fixed="debt")
    assert table.loc["ann", ["rank", "feature"]].values.tolist() == [[1, "income"], [2, "job"]]
    assert table.loc["bob", "reason"] == "The model gives output = 'grant' already."


def test_default_numeric_goal_is_the_other_side_of_the_median(X):
    explainer = px.Explainer(lambda rows: 100 * rows["income"] - 10 * rows["debt"], X)
    assert [(reason.feature, reason.direction) for reason in explainer.reasons(ROW)] == [
        ("income", "up"),
        ("debt", "down"),
    ]
    (reason,) = explainer.reasons(ROW | {"income": 1.0}, wanted=(None, -50))
    assert (reason.feature, reason.direction) == ("income", "down")


def test_missing_values_dates_and_one_hot_columns_use_original_values(X):
    table = pd.get_dummies(X).assign(since=pd.date_range("2020-01-01", periods=500))
    table.loc[::7, "debt"] = np.nan

    def model(rows):
        return rows["debt"].notna() & ~rows["job_none"] & (rows["since"] < "2020-09-01")

    row = table[table["job_none"] & table["debt"].isna()].iloc[-1]
    reasons = {reason.feature: reason for reason in px.Explainer(model, table).reasons(row)}
    assert set(reasons) == {"debt", "job_none", "since"}
    assert reasons["debt"].value is None
    assert (reasons["job_none"].value, reasons["job_none"].towards) == (True, False)
    assert str(reasons["since"]) == f"since = {row['since']:%Y-%m-%d} is too late"


def test_an_outcome_that_no_real_row_has(X):
    explainer = px.Explainer(lambda rows: np.full(len(rows), "deny"), X, px.Schema(classes=["deny", "grant"]))
    assert explainer.reasons(ROW) == []
    assert "no real row" in repr(explainer.reasons(ROW))
    with pytest.raises(px.ParameterError, match="no other outcome is known"):
        px.Explainer(lambda rows: np.full(len(rows), "deny"), X).reasons(ROW)
