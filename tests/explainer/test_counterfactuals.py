import datetime
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

import psyke_ext as px


@pytest.fixture(scope="module")
def applicants():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, 400),
            "income": rng.uniform(10_000, 110_000, 400),
            "debt": rng.uniform(0, 1, 400),
            "job": rng.choice(["none", "clerk", "owner"], 400),
        }
    )


def predict_loan(rows):
    earns_enough = (rows["income"] > 60_000) & (rows["job"] != "none")
    return np.where(earns_enough | (rows["debt"] < 0.1) | (rows["age"] >= 70), "grant", "deny")


@pytest.fixture(scope="module")
def explainer(applicants):
    return px.Explainer(predict_loan, applicants, px.Schema(target="loan"))


ROW = {"age": 30, "income": 52_345.67, "debt": 0.4321, "job": "clerk"}


def test_change_is_cheap_rounded_and_confirmed(explainer, applicants):
    change = explainer.counterfactual(ROW, "grant")
    assert list(change.changes) == ["income"]
    assert 60_000 < change.changes["income"] <= 62_000
    assert change.changes["income"] % 1000 == 0
    assert change.cost == pytest.approx((change.changes["income"] - ROW["income"]) / np.ptp(applicants["income"]))
    assert predict_loan(change.row).tolist() == [change.output] == ["grant"]
    assert change.row.iloc[0].to_dict() == ROW | change.changes
    assert change.row.dtypes.equals(applicants.dtypes)
    assert "The model has confirmed it." in str(pickle.loads(pickle.dumps(change)))


@pytest.mark.parametrize(
    ("constraints", "changed"),
    [
        ({"fixed": "income"}, "debt"),
        ({"only_down": ["income"], "only_up": "debt"}, "age"),
        ({"bounds": {"income": (None, 59_000), "debt": (0.2, None)}}, "age"),
        ({"fixed": ["income", "age"], "only_up": ["debt"]}, None),
    ],
)
def test_constraints_exclude_cheaper_changes(explainer, constraints, changed):
    change = explainer.counterfactual(ROW, "grant", **constraints)
    assert (change and list(change.changes)) == (changed and [changed])


@pytest.mark.parametrize("row", [ROW, ROW | {"income": None}], ids=["complete", "missing"])
def test_theory_and_model_assign_the_same_cost(explainer, row):
    fixed = ["age", "debt"]
    row = row | {"job": "none"}
    change = explainer.counterfactual(row, "grant", fixed=fixed)
    income = change.changes["income"]
    conditions = [px.Interval("income", np.nextafter(income, 0), income), px.OneOf("job", [change.changes["job"]])]
    theory = px.Theory([px.Rule(conditions, px.Label("grant")), px.Rule([], px.Label("deny"))], explainer.schema)
    theory_change = theory.counterfactual(row, "grant", fixed)
    assert (theory_change.changes, theory_change.wanted) == (change.changes, change.wanted)
    assert theory_change.cost == pytest.approx(change.cost)


def test_bounds_narrow_the_new_values(explainer):
    bounds = {"job": ["owner"], "income": (75_500.5, 75_500.75)}
    change = explainer.counterfactual(ROW | {"job": "none"}, "grant", fixed=["age", "debt"], bounds=bounds)
    assert change.changes["job"] == "owner"
    assert 75_500.5 <= change.changes["income"] <= 75_500.75


def test_several_changes_differ_and_the_best_is_first(explainer):
    changes = explainer.counterfactuals(ROW, "grant", n=5)
    assert [list(change.changes) for change in changes] == [["income"], ["debt"], ["age"]]
    assert isinstance(changes[2].changes["age"], int)
    assert "No change was found" in repr(explainer.counterfactuals(ROW, "grant", fixed=list(ROW)))


def test_a_row_that_has_the_outcome_needs_no_change(explainer):
    (change,) = explainer.counterfactuals(ROW, "deny")
    assert (change.changes, change.cost) == ({}, 0)


def test_non_robust_change_is_avoided_or_flagged():
    X = pd.DataFrame({"x": np.arange(1001)})

    def predict_with_spike(rows):
        return rows["x"].between(115, 122) | (rows["x"] >= 600)

    explainer = px.Explainer(predict_with_spike, X)
    assert 600 <= explainer.counterfactual({"x": 100}, True).changes["x"] <= 670
    assert explainer.counterfactual({"x": 100}, True, margin=0).changes["x"] <= 122
    fragile_change = explainer.counterfactual({"x": 100}, True, bounds={"x": (0, 500)})
    assert not fragile_change.is_robust
    assert predict_with_spike(fragile_change.row).all()
    assert "knife's edge" in str(fragile_change)


def test_costs_are_near_those_of_enumeration():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 10, (600, 4)), columns=list("abcd"))
    y = X["a"] + X["b"] * X["c"] / 5 - X["d"] + rng.normal(size=600) > 5
    model = HistGradientBoostingClassifier(max_iter=15, random_state=0).fit(X, y)
    grid = pd.DataFrame(list(product(range(10), repeat=4)), columns=X.columns)
    predictions = model.predict(grid)
    changes = px.Explainer(model, X).counterfactual(X[:40])
    min_costs = [
        (grid - row)[predictions != prediction].abs().sum(axis=1).min() / 9
        for row, prediction in zip(X.values, model.predict(X[:40]), strict=False)
    ]
    assert (model.predict(pd.concat([change.row for change in changes])) != model.predict(X[:40])).all()
    assert sum(min_costs) - 1e-9 <= sum(change.cost for change in changes) <= 1.1 * sum(min_costs)


def test_table_batches_calls_and_matches_single_row_results(capsys):
    X, y = load_wine(return_X_y=True)
    X = X / X.std(axis=0)
    model = LogisticRegression(max_iter=1000).fit(X, y)
    explainer = px.Explainer(model, X, progress=True)
    rows = X[::6]
    n_calls = explainer.oracle.n_calls
    changes = explainer.counterfactual(rows)
    assert explainer.oracle.n_calls - n_calls < 1.5 * len(rows)  # one call confirms each result
    assert "30/30" in capsys.readouterr().err
    assert [change.output for change in changes] == model.predict_proba(rows).argsort(axis=1)[:, -2].tolist()
    changed = np.vstack([change.row for change in changes])
    assert model.predict(changed).tolist() == [change.output for change in changes]
    assert (X.min(axis=0) <= changed).all() and (changed <= X.max(axis=0)).all()
    assert explainer.counterfactual(rows[7]).changes == changes[7].changes


def test_frame_preserves_every_row_and_the_index(explainer):
    rows = pd.DataFrame([ROW, ROW | {"job": "none"}], index=["ann", "bob"])
    desired_outcomes = pd.Series(["grant", "grant"], rows.index)
    frame = explainer.counterfactual(rows, desired_outcomes, fixed=["age", "debt", "job"]).to_frame()
    assert frame["found"].to_dict() == {"ann": True, "bob": False}


def test_hard_label_model_that_needs_many_changes():
    X = np.random.default_rng(0).random((3000, 12))
    change = px.Explainer(lambda rows: (rows[:, :6] > 0.5).all(axis=1), X).counterfactual(np.full(12, 0.2), True)
    assert set(change.changes) == {f"x{column}" for column in range(6)}
    assert change.cost < 2.2  # the optimum is 1.8


def test_a_model_with_only_a_decision_function(applicants):
    X = applicants[["age", "debt"]]
    model = LinearSVC().fit(X, X["debt"] > 0.5)
    change = px.Explainer(model, X).counterfactual({"age": 30, "debt": 0.2})
    assert model.predict(change.row).tolist() == [True]


def test_confirmation_uses_predict_and_not_the_most_probable_class(applicants):
    X = applicants[["debt"]]

    class Strict(LogisticRegression):
        def predict(self, X):
            return self.predict_proba(X)[:, 1] > 0.8

    model = Strict(alpha=0.01).fit(X, X["debt"] > 0.5)
    assert model.predict(px.Explainer(model, X).counterfactual({"debt": 0.1}, True).row).all()


def test_change_crosses_the_cutoff(applicants):
    X = applicants[["debt"]]
    model = LogisticRegression().fit(X, np.where(X["debt"] > 0.5, "bad", "good"))
    change = px.Explainer(px.Oracle(model, cutoff=0.15, positive="bad"), X).counterfactual({"debt": 0.4}, "good")
    assert 0.1 < model.predict_proba(change.row)[0, 0] < 0.15


@pytest.mark.parametrize(("low", "high"), [(150, None), (None, 40), (120, 122), (30, 31)])
def test_a_range_of_numbers(applicants, low, high):
    X = applicants[["age", "income", "debt"]]
    model = LinearRegression().fit(X, X["age"] + X["income"] / 1000 - 5 * X["debt"])
    change = px.Explainer(model, X).counterfactual(ROW, (low, high))
    (prediction,) = model.predict(change.row)
    assert (low or -np.inf) <= prediction <= (high or np.inf)
    assert change.output == pytest.approx(prediction)


def test_times_are_rounded_and_keep_their_dtypes():
    X = pd.DataFrame(
        {
            "day": [datetime.date(2020, 1, 1) + datetime.timedelta(3 * n) for n in range(200)],
            "seen": pd.date_range("2024-01-01 00:00:07", periods=200, freq="431min", tz="Europe/Rome"),
            "wait": pd.to_timedelta(np.arange(200)[::-1] * 1.5, unit="h"),
        }
    )

    def predictor(rows):
        is_late = (rows["day"] > datetime.date(2021, 1, 1)) & (rows["seen"] > "2024-02-01")
        return is_late & (rows["wait"] < pd.Timedelta(days=4))

    change = px.Explainer(predictor, X).counterfactual(X.iloc[0], True, bounds={"day": ("2021-03-01", None)})
    assert predictor(change.row).all()
    assert change.row.dtypes.equals(X.dtypes)
    assert change.changes["day"] >= pd.Timestamp("2021-03-01")
    assert change.changes["seen"].second == 0


def test_missing_values_are_filled_only_if_needed_and_never_introduced(applicants):
    X = applicants.assign(income=applicants["income"].mask(applicants.index % 5 == 0), note=np.arange(400) % 7 * 1.5)

    def predictor(rows):
        assert rows["debt"].notna().all()
        return rows["income"] > 90_000

    explainer = px.Explainer(predictor, X)
    change = explainer.counterfactual(ROW | {"income": None, "note": None, "job": "pilot"}, True)
    assert list(change.changes) == ["income"]
    assert 1 < change.cost < 1.5
    assert change.row["job"].tolist() == ["pilot"]
    assert change.row["note"].isna().all()
    assert explainer.counterfactual(ROW | {"income": None, "note": 0}, True, only_up="income") is None


def test_one_hot_columns_change_together(applicants):
    X = pd.get_dummies(applicants)
    jobs = ["job_clerk", "job_none", "job_owner"]

    def predictor(rows):
        assert (rows[jobs].sum(axis=1) == 1).all()
        return ~rows["job_none"]

    explainer = px.Explainer(predictor, X)
    row = X[X["job_none"]].iloc[0]
    change = explainer.counterfactual(row, True, fixed="job_clerk")
    assert (change.changes, change.cost) == ({"job_none": False, "job_owner": True}, 1)
    assert explainer.counterfactual(row, True, only_up="job_none") is None


def test_codes_and_identifiers_take_only_observed_values():
    X = pd.DataFrame({"name": [f"person {n}" for n in range(200)], "plan": [1, 2, 3, 10] * 50})

    def predictor(rows):
        assert rows["plan"].isin([1, 2, 3, 10]).all()
        return rows["plan"] > 3

    with pytest.warns(px.PsykeWarning, match="name"):
        explainer = px.Explainer(predictor, X)
    assert explainer.counterfactual(X.iloc[4], True).row.values.tolist() == [["person 4", 10]]


def test_remoteness_flags_an_outlier():
    rng = np.random.default_rng(0)
    height = rng.uniform(150, 200, 500)
    X = pd.DataFrame({"height": height, "span": height + rng.normal(size=500)})
    explainer = px.Explainer(lambda rows: rows["height"] > 190, X)
    outlier = explainer.counterfactual({"height": 155, "span": 155}, True)
    nearest = ((X - outlier.row.iloc[0]).abs() / (X.max() - X.min())).sum(axis=1).min()
    assert outlier.distance == pytest.approx(nearest)
    assert outlier.remoteness == 1
    assert "may not occur" in str(outlier)
    assert explainer.counterfactual({"height": 189, "span": 190}, True).remoteness < 0.95


def test_budget_is_respected_and_finished_rows_are_returned(applicants):
    explainer = px.Explainer(px.Oracle(predict_loan, max_queries=1500), applicants)
    with pytest.warns(px.PsykeWarning, match="max_queries=1,500 ran out"):
        changes = explainer.counterfactual(applicants[:60])
    assert explainer.oracle.n_queries <= 1500
    assert changes[0] is not None
    assert changes[-1] is None
    assert all(predict_loan(change.row) == change.output for change in changes if change)


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        ({"age": 30}, {}, "none named 'income', 'debt', 'job'"),
        (ROW | {"age": "old"}, {}, "'age' must hold numbers"),
        (ROW, {"wanted": "maybe"}, "no class 'maybe'"),
        (ROW, {"wanted": px.Defer()}, "only rules defer"),
        (ROW, {"fixed": ["agee"]}, "no feature named 'agee'"),
        (ROW, {"only_up": "job"}, "has unordered categories"),
        (ROW, {"bounds": {"age": 30}}, r"must be \(low, high\)"),
        (ROW, {"bounds": {"age": (50, 40)}}, r"must be \(low, high\)"),
        (ROW, {"bounds": {"age": (100, None)}}, "outside the data's range, 18 to 79"),
        (ROW, {"bounds": {"job": ["pilot"]}}, "the category 'pilot'"),
        (ROW, {"margin": 2}, "margin must be"),
    ],
)
def test_invalid_arguments_are_rejected(explainer, row, arguments, message):
    with pytest.raises(px.PsykeError, match=message):
        explainer.counterfactual(row, **arguments)


def test_table_distinguishes_unfinished_rows_from_rows_without_a_change():
    numbers = pd.DataFrame({"a": range(100), "b": range(100, 0, -1)})
    explainer = px.Explainer(px.Oracle(lambda rows: (rows["a"] > 50).astype(int), max_queries=400), numbers)
    with pytest.warns(px.PsykeWarning, match="changes may be incomplete"):
        table = explainer.counterfactual(numbers[:20], 1).to_frame()
    assert table["finished"].iloc[[0, -1]].tolist() == [True, False]
    assert table["found"][table["finished"]].all()
    assert repr(table["output"].iloc[0]) == "1"


def test_unreachable_exact_number_warns():
    explainer = px.Explainer(lambda rows: rows["a"] + 0.5, pd.DataFrame({"a": range(100)}))
    with pytest.warns(px.PsykeWarning, match="exactly 25; use a range"):
        assert explainer.counterfactual({"a": 3}, 25) is None
