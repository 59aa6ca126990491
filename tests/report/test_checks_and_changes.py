import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.report.browser_checks import find_layout_violations, set_viewport_width
from tests.report.disclosure_scanner import build_checks
from tests.support.loan_review import (
    build_applicants,
    build_loan_schema,
    build_loan_theory,
    extract_section,
    extract_text,
    predict_loan,
)

X = build_applicants()
THEORY = build_loan_theory(X)
EXPLAINER = px.Explainer(predict_loan, X, schema=THEORY.schema)
COOKS = px.OneOf("job", ["cook, <b>", "owner"])


@pytest.mark.parametrize(
    ("classes", "claim"),
    [
        (("a", "b, c"), {"then": "b, c"}),
        ((0, 1), {"then": 1, "seen_only": True, "answered_only": True}),
        (("a", "b"), {"then": px.Defer()}),
        (("a", "b"), {"ignores": "sex"}),
        (("a", "b", "c"), {"never_falls": "age", "order": ["c", "a", "b"]}),
        (None, {"never_rises": "age", "tolerance": 1e-7}),
        *((None, {"then": outcome}) for outcome in (3, (-1.5, 2), (None, 1e20), (-4, None))),
    ],
)
@pytest.mark.parametrize(
    "when", [[], [COOKS, px.Interval("age", 20, 30, missing=True)], [px.AtLeast(1, [COOKS, px.Interval("age", 5)])]]
)
def test_every_kind_of_statement_keeps_its_premises(classes, claim, when):
    theory = px.Theory(
        [px.Rule([], px.Label(classes[0]) if classes else px.Constant(3))], build_loan_schema(X, classes)
    )
    verdict = theory.check(when, **claim)
    (check,) = build_checks(theory, [verdict], None, None, False)
    assert (check.verdict, check.premises) == (verdict.verdict, tuple(when))


def test_each_verdict_is_described_and_counted():
    rich = px.Interval("income", low=40_000)
    verdicts = [THEORY.check(ignores="sex"), THEORY.check(COOKS, then="grant"), EXPLAINER.check(rich, then="grant")]
    page = THEORY.to_html(checks=verdicts)
    text = extract_text(extract_section(page, "checks"))
    assert "Proved Check 1, of the rules Changing only sex never changes the rules’ answer." in text
    assert "Refuted Check 2, of the rules If job is “cook, <b>” or “owner” then the rules’ answer is always" in text
    assert "rule 1 answers refuse" in text
    assert "Unknown Check 3, of the model If income is above 40000" in text
    assert "That is no proof" in text
    assert "Of 3 checks: 1 refuted, 1 unknown, 1 proved." in extract_text(page)


def test_a_counterexample_of_the_model_is_synthetic_and_valid():
    verdict = EXPLAINER.check(ignores="sex")
    (check,) = build_checks(THEORY, [verdict], X, predict_loan, False)
    example = check.counterexample
    assert list(example.values) == ["income"]
    assert float(example.values["income"]) % 1000 == 0
    for outcome in example.rows:
        row = pd.DataFrame([{"job": "clerk", "income": float(example.values["income"]), **outcome.values}])
        assert outcome.description == f"the model answers {predict_loan(row)[0]}"
    assert example.rows[0].description != example.rows[1].description


def test_a_real_rows_values_need_show_rows():
    verdict = EXPLAINER.check(px.Interval("income", high=20_000), then="refuse")
    assert verdict.counterexample["job"].tolist() == ["astronaut"]
    for rows, expected_text in [
        ({}, "values are not shown"),
        ({"X": X, "predictor": predict_loan}, "a rare value, not shown"),
    ]:
        page = extract_section(THEORY.to_html(**rows, checks=verdict), "checks")
        assert "astronaut" not in page
        assert expected_text in page
        assert "the model answers grant" in page
    assert "astronaut" in extract_section(THEORY.to_html(checks=[verdict], show_rows=True), "checks")


def test_a_check_of_all_rules_is_shown_rule_by_rule():
    first, second = build_checks(THEORY, [EXPLAINER.check(THEORY)], X, predict_loan, False)
    assert first.claim == "the model gives the answer of rule 1 wherever that rule applies."
    assert 27_000 < float(second.counterexample.values["income"]) <= 31_234


def test_checks_that_are_not_verdicts_on_this_theory_are_rejected():
    for checks in (["age < 18"], "proved", [True], THEORY):
        with pytest.raises(px.ParameterError, match="checks must hold results of"):
            THEORY.to_html(checks=checks)
    other = build_loan_theory(X, min_income=5000)
    for verdict in (other.check(px.Interval("income", low=6000), then="grant"), EXPLAINER.check(other)):
        with pytest.raises(px.ParameterError, match="made on other rules"):
            THEORY.to_html(checks=[verdict])


def test_changes_name_the_rules_and_the_fraction_of_rows():
    young = px.Rule([px.Interval("age", high=10)], px.Label("refuse"))
    older = px.Theory([young, *build_loan_theory(X, min_income=40_000).rules], THEORY.schema)
    is_changed = X["income"].between(27_000, 40_000)
    text = extract_text(extract_section(THEORY.to_html(X, older=older), "changes"))
    assert f"{is_changed.mean():.1%} go from refuse to grant" in text
    assert "1 stayed, 1 changed, 1 went. The same as before: rule 2 (was 3)." in text
    assert "at most 27000 then refuse Before, as rule 2 If income is at most 40000" in text
    assert "Gone Older rule 1 If age is at most 10" in text
    weighted = THEORY.to_html(X, older=older, sample_weight=X["age"])
    assert f"changes for {np.average(is_changed, weights=X['age']):.1%}" in weighted
    same = extract_section(THEORY.to_html(X, older=THEORY), "changes")
    assert "changes for none" in same
    assert "the same answer in every possible case" in same
    assert "possible cases that the two answer differently" in THEORY.to_html(older=older)


def test_changes_of_numbers_and_of_deferrals():
    schema = build_loan_schema(X, classes=None)
    older = px.Theory([px.Rule([], px.Constant(10))], schema)
    rules = [px.Rule([px.OneOf("sex", ["f"])], px.Constant(12)), px.Rule([], px.Defer())]
    text = extract_text(px.Theory(rules, schema).to_html(X, older=older))
    assert f"{(X['sex'] == 'f').mean():.1%} go up from 10 to 12 on average" in text
    assert f"{(X['sex'] == 'm').mean():.1%} go from 10 to no answer" in text
    with pytest.raises(px.ParameterError, match="predicts numbers"):
        THEORY.to_html(older=older)
    with pytest.raises(px.ParameterError, match="older must be a Theory"):
        THEORY.to_html(older="old.json")


def test_older_rules_may_use_an_absent_column():
    schema = px.Schema([px.Feature("debt")], "loan", classes=["grant", "refuse"])
    older = px.Theory([px.Rule([px.Interval("debt", low=5)], px.Label("refuse"))], schema)
    text = extract_text(extract_section(THEORY.to_html(X, older=older), "changes"))
    assert "need a column that these rows lack" in text
    assert "If debt is above 5" in text


def test_the_sections_fit_a_phone(open_page):
    checks = [THEORY.check(COOKS, then="grant"), EXPLAINER.check(ignores="sex")]
    browser = open_page(THEORY.to_html(X, predictor=predict_loan, checks=checks, older=build_loan_theory(X, 40_000)))
    set_viewport_width(browser, 360)
    assert find_layout_violations(browser) == []
