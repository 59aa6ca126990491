import numpy as np
import pandas as pd
import polars as pl
import pytest

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.cases import build_cases_section
from psyke_ext.report.disclosure import Disclosure
from tests.support.loan_review import (
    build_applicants,
    build_loan_schema,
    build_loan_theory,
    extract_section,
    extract_text,
    predict_loan,
)

X = build_applicants()
THEORY = build_loan_theory(X, min_income=18_000)  # so the rules miss many refusals


def find_cases(theory, X, predictor, fixed, show_rows):
    audit = Audit(theory, X, predictor=predictor if theory.schema.classes is None else None)
    return build_cases_section(Disclosure(theory, audit, show_rows), X, predictor, fixed)


def parse_row(values):
    return pd.DataFrame([values]).astype({"age": int, "income": float})


def parse_before_and_after(case):
    return parse_row(case.values), parse_row(case.values | {change.name: change.new for change in case.changes})


@pytest.mark.parametrize("show_rows", [False, True])
def test_a_case_matches_the_predictions_of_the_model_and_the_rules(show_rows):
    cases = find_cases(THEORY, X, predict_loan, [], show_rows).cases
    assert [case.prediction for case in cases] == ["refuse", "grant", "refuse"]  # the rarer class first
    assert {case.agrees for case in cases} == {True, False}
    for case in cases:
        before, after = parse_before_and_after(case)
        assert predict_loan(before)[0] == case.prediction != case.new_prediction == predict_loan(after)[0]
        assert (case.rule, case.rule_output) == (THEORY.apply(before)[0], THEORY.predict(before)[0])
        assert case.agrees == (case.prediction == case.rule_output)
        assert np.isclose(X["income"], before["income"][0], rtol=0, atol=0.1).any() == show_rows


def test_a_rare_value_is_withheld_even_if_it_is_the_only_counterfactual():
    page = extract_section(THEORY.to_html(X, predictor=predict_loan, fixed=["income", "sex"]), "cases")
    assert "These cases are made up" in page
    assert extract_text(page).count("No small change was found") == 3
    assert not any(rare_text in page for rare_text in ("astronaut", "person", ".37", ".4<"))
    page = extract_section(THEORY.to_html(X, predictor=predict_loan, fixed=["income", "sex"], show_rows=True), "cases")
    assert "These are real rows" in page
    assert "to astronaut" in page


def test_a_change_does_not_copy_a_number_that_one_row_has():
    income = np.sort(X["income"])[150]

    def predict_exact_income(rows):
        return np.where((rows["income"] == income) | (rows["age"] > 60), "grant", "refuse")

    cases = find_cases(THEORY, X, predict_exact_income, ["age"], False).cases
    refused = [case for case in cases if case.prediction == "refuse"]
    assert refused
    assert not any(case.changes for case in refused)


@pytest.mark.parametrize("group", ["sex", X["sex"]], ids=["name", "series"])
def test_the_group_is_never_changed(group):
    def predict_by_sex(rows):
        return np.where(rows["sex"] == "f", "refuse", "grant")

    assert "<b>sex</b> from" in THEORY.to_html(X, predictor=predict_by_sex)
    page = THEORY.to_html(X, predictor=predict_by_sex, group=group)
    assert "<b>sex</b> from" not in page
    assert "Never changed: sex." in page


def test_the_positive_class_of_a_cutoff_is_first_even_if_it_is_the_majority():
    def predict_risk(rows):
        return pd.DataFrame({"good": rows["age"] / 100, "bad": 1 - rows["age"] / 100})

    oracle = px.Oracle(predict_risk, cutoff=0.4, positive="bad")
    theory = px.CART(oracle, schema=px.Schema.infer(X, ignore=["name"])).extract(X)
    first = find_cases(theory, X, predict_risk, [], False).cases[0]
    assert first.prediction == "bad"
    assert int(first.changes[0].new) > 60


def test_a_numeric_prediction_changes_by_the_minimum_difference():
    def predict_limit(rows):
        return rows["income"] / 1000 + rows["age"] / 10

    theory = px.Theory([px.Rule([], px.Constant(55))], build_loan_schema(X, classes=None))
    cases = find_cases(theory, X, predict_limit, [], False)
    assert [case.agrees for case in cases.cases] == [False, False, True]
    for case in cases.cases:
        before, after = (predict_limit(row)[0] for row in parse_before_and_after(case))
        assert abs(after - before) >= float(cases.min_difference) > 0.4 * predict_limit(X).std()
        assert float(case.new_prediction) == pytest.approx(after, rel=1e-3)


@pytest.mark.parametrize("max_queries", [10, 100, 400, 1000])
def test_the_query_budget_is_not_exceeded(max_queries):
    batch_sizes = []

    def predict_and_count(rows):
        batch_sizes.append(len(rows))
        return predict_loan(rows)

    cases = find_cases(THEORY, X, px.Oracle(predict_and_count, max_queries=max_queries), [], False)
    assert sum(batch_sizes) <= max_queries
    assert bool(cases.cases) == (max_queries > 10) == ("limit on questions" not in cases.unavailable_reason)


def test_cases_are_deterministic_and_equal_for_polars():
    def predict_polars(rows):
        return predict_loan(rows.to_pandas())

    assert find_cases(THEORY, X, predict_loan, [], False) == find_cases(
        THEORY, pl.from_pandas(X), predict_polars, [], False
    )


def test_dates_missing_values_and_one_hot_groups_remain_valid():
    rows = pd.get_dummies(X.drop(columns="name").iloc[1:], columns=["job"], dtype=int)
    rows["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.index * 7, "D")
    rows["income"] = rows["income"].where(rows["age"] < 60).astype("float32")

    def predict_by_date(rows):
        assert (rows.filter(like="job_").sum(axis=1) == 1).all()
        return rows["joined"] > pd.Timestamp("2022-06-01")

    cases = find_cases(px.CART(predict_by_date).extract(rows), rows, predict_by_date, [], False).cases
    assert len(cases) == 2
    for case in cases:
        (change,) = case.changes
        assert (change.name, str(change.new > "2022-06-01")) == ("joined", case.new_prediction)


def test_the_page_says_why_it_has_no_cases():
    def predict_real_rows_only(rows):
        if not rows["income"].isin(X["income"]).all():
            raise ValueError(f"unknown row {rows['name'].iloc[0]}")
        return predict_loan(rows)

    assert "they need the model" in extract_section(THEORY.to_html(X), "cases")
    assert "under 20 rows" in extract_section(THEORY.to_html(X[:10], predictor=predict_loan), "cases")
    assert (
        find_cases(THEORY, X, predict_real_rows_only, [], False).unavailable_reason
        == "the model could not be asked about them"
    )
    single_column = X[["sex"]]
    theory = px.Theory(
        [px.Rule([], px.Label(True))], px.Schema(px.Schema.infer(single_column).features, classes=[False, True])
    )
    assert (
        "same as a real row"
        in find_cases(theory, single_column, lambda rows: rows["sex"] == "f", [], False).unavailable_reason
    )


def test_an_unknown_fixed_column_is_rejected():
    with pytest.raises(px.ParameterError, match="fixed must name features .* got 'wage'"):
        THEORY.to_html(X, predictor=predict_loan, fixed="wage")


def test_no_case_is_shown_for_a_nondeterministic_model():
    rng = np.random.default_rng(0)
    section = find_cases(THEORY, X[:60], lambda rows: rng.choice(["grant", "refuse"], len(rows)), [], True)
    assert not section.cases
    assert "did not repeat its answer" in section.unavailable_reason
