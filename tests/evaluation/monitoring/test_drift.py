from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score

import psyke_ext as px
from psyke_ext.evaluation.monitoring.hypothesis_tests import Proportion, compute_increase_p_value


def make_applicants(n_rows, seed):
    rng = np.random.default_rng(seed)
    jobs = rng.choice(["clerk", "owner", "nurse"], n_rows)
    return pd.DataFrame({"income": rng.normal(size=n_rows), "debt": rng.normal(size=n_rows), "job": jobs})


def predict_loan(rows):
    return np.where(rows["income"] > rows["debt"].fillna(0), "grant", "deny")


def predict_strict_loan(rows):
    return np.where(rows["income"] > rows["debt"] + 0.8, "grant", "deny")


def predict_price(rows):
    return np.exp(rows["income"] / 2) + rows["debt"] / 4


def predict_noise(rows):
    return np.sin(1000 * rows["income"]) > 0


def get_changed_findings(result):
    table = result.to_frame()
    return set(table.index[table["changed"]])


@pytest.fixture(scope="module")
def theory():
    return (
        px.CART(predict_loan, max_rules=6)
        .extract(make_applicants(1000, 0))
        .tested_on(make_applicants(1000, 1), predict_loan)
    )


@pytest.mark.parametrize(
    ("model", "max_rules", "is_tested"), [(predict_loan, 8, True), (predict_price, 8, True), (predict_noise, 24, False)]
)
def test_unchanged_rows_rarely_raise_an_alarm(model, max_rules, is_tested):
    """Each run has its own theory, since the sampling error of the recorded rows is part of the false alarm rate."""
    n_alarms = 0
    for seed in range(40):
        rows = make_applicants(1000, seed)
        theory = px.CART(model, max_rules=max_rules).extract(rows[:150])
        if is_tested:
            theory = theory.tested_on(rows[150:250], model)
        n_alarms += theory.monitor(rows[250:], model).changed
    assert n_alarms <= 2


def test_statistics_and_intervals_match_scipy(theory):
    X = make_applicants(700, 2)
    table = theory.monitor(X, predict_loan).to_frame()
    for key, indicators in [
        (("fidelity", "all rows"), theory.predict(X) == predict_loan(X)),
        (("share", "rule 2"), theory.apply(X) == 1),
    ]:
        interval = stats.binomtest(int(indicators.sum()), len(X)).proportion_ci(method="wilson")
        assert table.loc[key, ["now", "low", "high"]].tolist() == pytest.approx([indicators.mean(), *interval])
    assert table.loc[("fidelity", "all rows"), "recorded_on"] == "held-out"
    assert table.loc[("fidelity", "rule 1"), "recorded_on"] == "training"
    assert table.loc[("outside range", "debt"), "recorded"] == 2 / 1001
    fisher = stats.fisher_exact([[30, 170], [40, 460]], alternative="greater").pvalue
    assert compute_increase_p_value(Proportion(0.08, 500), Proportion(0.15, 200)) == pytest.approx(fisher)


def test_model_drift_changes_only_fidelity_and_data_drift_only_coverage(theory):
    X = make_applicants(1000, 2)
    assert not theory.monitor(X, predict_loan).changed
    changed = get_changed_findings(theory.monitor(X, predict_strict_loan))
    assert ("fidelity", "all rows") in changed
    assert {measure for measure, _ in changed} == {"fidelity"}
    without_model = theory.monitor(X[X["income"] > 0])
    assert {measure for measure, _ in get_changed_findings(without_model)} == {"share"}
    assert "fidelity is not tested" in str(without_model)


@pytest.mark.parametrize("is_tested", [False, True])
def test_regression_fidelity_drift(is_tested):
    theory = px.CART(predict_price).extract(make_applicants(2000, 0))
    theory = theory.tested_on(make_applicants(1000, 1), predict_price) if is_tested else theory
    X = make_applicants(1000, 2)
    result = theory.monitor(X, predict_price)
    assert not result.changed
    assert result.to_frame().loc[("fidelity", "all rows"), "now"] == pytest.approx(
        r2_score(predict_price(X), theory.predict(X))
    )
    assert ("fidelity", "all rows") in get_changed_findings(theory.monitor(X, lambda rows: predict_price(rows) + 0.4))
    assert ("fidelity", "all rows") in get_changed_findings(theory.monitor(X, lambda rows: np.full(len(rows), 0.5)))
    assert "only on 30 rows" in str(theory.monitor(X[:1], predict_price))


def test_batch_without_a_rare_extreme_group_is_not_an_r2_decrease():
    def predict_claims(rows):
        return 100.0 * (rows["income"] > 2.3) + rows["debt"]

    theory = (
        px.CART(predict_claims, max_rules=2)
        .extract(make_applicants(3000, 0))
        .tested_on(make_applicants(3000, 1), predict_claims)
    )
    assert not theory.monitor(make_applicants(100, 2).query("income < 2.2"), predict_claims).changed


def test_novel_values_are_changes_only_above_the_expected_rate(theory):
    X = make_applicants(500, 2)
    X.loc[0, ["income", "debt", "job"]] = [9.0, np.nan, "pilot"]
    assert not theory.monitor(X, predict_loan).changed
    X.loc[:30, ["income", "debt", "job"]] = [9.0, np.nan, "pilot"]
    result = theory.monitor(X)
    assert {("outside range", "income"), ("new gaps", "debt"), ("new categories", "job")} <= get_changed_findings(
        result
    )
    assert "'pilot'" in str(result)
    assert "up to 9" in str(result)


def test_dates_are_shown_as_dates():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200)})
    theory = px.CART(lambda rows: rows["day"].dt.month > 2).extract(X[:100])
    assert "up to 2020-07-18, from 2020-04-09" in str(theory.monitor(X[100:]))


def test_cutoff_with_a_model_that_fails_on_missing_values():
    X = make_applicants(2000, 0).drop(columns="job")
    model = LogisticRegression(alpha=100).fit(X, predict_loan(X))
    theory = px.CART(px.Oracle(model, cutoff=0.2)).extract(X[:1000])
    new_rows = X[1000:].copy()
    is_correct = (theory.predict(new_rows) == "grant") == (model.predict_proba(new_rows)[:, 1] >= 0.2)
    assert theory.monitor(new_rows, model).to_frame()["now"].iloc[0] == pytest.approx(is_correct.mean())
    new_rows.iloc[:50, 0] = np.nan
    result = theory.monitor(new_rows, model)
    assert ("new gaps", "income") in get_changed_findings(result)
    assert result.to_frame()["now"].iloc[0] == pytest.approx(is_correct[50:].mean())
    assert "leaves out 50 rows" in str(result)


@pytest.mark.parametrize(
    ("model", "other", "tolerance"),
    [
        (predict_loan, lambda rows: predict_loan(rows.eval("debt = -debt")), None),
        (predict_price, lambda rows: predict_price(rows) + 0.5, 0.4),
    ],
)
def test_certificate_status(model, other, tolerance):
    rules = px.CART(model).extract(make_applicants(1000, 0))
    options = {"calibration": make_applicants(2000, 1), "fidelity": 0.93, "tolerance": tolerance}
    certified = px.certify(model, make_applicants(1000, 0), theory=rules, **options)
    assert certified.defers
    X = make_applicants(2000, 2)
    unchanged = certified.monitor(X, model)
    assert (unchanged.changed, unchanged.certificate) == (False, "stands")
    assert unchanged.to_frame().loc[("share", "answered rows"), "recorded_on"] == "calibration"
    retrained = certified.monitor(X, other)
    assert (retrained.changed, retrained.certificate) == (True, "broken")
    assert certified.monitor(X).certificate == "unknown"
    assert certified.monitor(X[pd.isna(certified.predict(X))], model).certificate == "unknown"
    assert not certified.tested_on(make_applicants(1000, 3), model).monitor(X, model).changed
    assert rules.monitor(X, model).certificate is None


def test_integer_weights_equal_repeated_rows(theory):
    X = make_applicants(300, 2)
    weights = np.arange(300) % 3
    weighted = theory.monitor(X, predict_loan, sample_weight=weights).to_frame()
    pd.testing.assert_frame_equal(weighted, theory.monitor(X.loc[X.index.repeat(weights)], predict_loan).to_frame())


def test_weighted_fidelity_is_compared_only_with_weighted_rows():
    def compute_weights(rows):  # large where the rules are correct, so the unweighted fidelity is much lower
        return 0.1 + (rows["income"] - rows["debt"]) ** 2

    train, held_out, X = (make_applicants(1500, seed) for seed in range(3))
    theory = px.CART(predict_loan, max_rules=3).extract(train, sample_weight=compute_weights(train))
    tested = theory.tested_on(held_out, predict_loan, compute_weights(held_out))
    for candidate in (theory, tested):
        assert not candidate.monitor(X, predict_loan, sample_weight=compute_weights(X)).changed
        assert candidate.monitor(X, lambda rows: predict_loan(rows)[::-1], sample_weight=compute_weights(X)).changed
    unweighted = tested.monitor(X, predict_loan)
    assert not unweighted.changed
    assert "give weights" in str(unweighted)


def test_theory_without_recorded_statistics_is_not_tested():
    schema = px.Schema([px.Feature("income", low=-1), px.Feature("debt")], classes=["deny", "grant"])
    theory = px.Theory([px.Rule([px.Interval("income", low=0)], px.Label("grant"))], schema)
    X = make_applicants(1000, 0)
    result = theory.monitor(X, predict_loan)
    assert not result.changed
    assert str(result).startswith("Nothing could be tested")
    assert result.to_frame().loc[("outside range", "income"), "now"] == (X["income"] < -1).mean()
    with pytest.warns(px.PsykeWarning, match="find only 0%"):
        tested = theory.tested_on(make_applicants(1000, 1), predict_loan)
    assert tested.monitor(X, predict_strict_loan).changed


def test_supports_replace_a_missing_provenance(theory):
    assert replace(theory, provenance=None).monitor(make_applicants(1000, 2).query("income > 0")).changed


def test_result_displays_as_an_html_table_with_changes_first(theory):
    X = make_applicants(500, 2)
    X.loc[:30, "job"] = "<pilot>"
    result = theory.monitor(X, predict_strict_loan)
    html = ElementTree.fromstring(result._repr_html_())
    assert html.findtext("p").startswith("A change is found in 500 new rows")
    assert all(note in html.findtext("p") for note in result.notes)
    assert [cell.text for cell in html.findall(".//thead//th")][2:4] == ["now", "95% interval"]

    rows = [[cell.text or "" for cell in row] for row in html.findall(".//tbody/tr")]
    fidelity = result.to_frame().loc[("fidelity", "all rows"), "now"]
    assert rows[0][:3] == ["fidelity", "all rows", f"{fidelity:.3f}"]
    assert "CHANGED '<pilot>'" in [row[-1] for row in rows]
    is_changed = [row[-1].startswith("CHANGED") for row in rows]
    assert is_changed == sorted(is_changed, reverse=True)
    assert sum(is_changed) == len(get_changed_findings(result)) < len(rows)
    assert repr(result) == str(result)


def test_invalid_arguments_are_rejected(theory):
    with pytest.raises(px.ParameterError, match="significance"):
        theory.monitor(make_applicants(9, 0), significance=5)
    with pytest.raises(px.DataError, match="no column named 'job'"):
        theory.monitor(make_applicants(9, 0).drop(columns="job"))
    with pytest.raises(px.OracleError):
        theory.monitor(make_applicants(9, 0), lambda rows: 1 / 0)
