import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import psyke_ext as px
from psyke_ext.formats.text.reader import from_text
from tests.support.certified_theories import attach_certificate

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.integers(18, 80, 300), "debt": RNG.uniform(0, 10, 300).round(2)})
Y = np.where(X["debt"] + RNG.normal(0, 2, 300) > 7, "bad", "good")
MODEL = LogisticRegression().fit(X, Y)
HIGH = (X["debt"] > 8).to_numpy()


def parse_theory(text):
    return from_text(text.encode())


def make_swapped_theory():
    return parse_theory("if debt > 8 then y = good\nif age < 30 then ask the model\notherwise y = bad")


def test_classes_are_relabeled_and_deferrals_are_preserved():
    theory = make_swapped_theory().refit(MODEL, X)
    assert [rule.conditions for rule in theory.rules] == [rule.conditions for rule in make_swapped_theory().rules]
    assert [rule.output.plain for rule in theory.rules] == ["bad", None, "good"]
    rest = ~HIGH & (X["age"] >= 30)
    assert [rule.support for rule in theory.rules] == [HIGH.sum(), 300 - HIGH.sum() - rest.sum(), rest.sum()]
    assert theory.rules[2].fidelity == pytest.approx((MODEL.predict(X[rest]) == "good").mean())
    assert str(theory.provenance).startswith("Explains LogisticRegression on 300 training rows")
    assert (theory.schema.names, theory.schema["debt"].high) == (("age", "debt"), X["debt"].max())


def test_scoring_alone_keeps_the_outputs_and_the_file_opens_without_a_warning(tmp_path):
    theory = make_swapped_theory().refit(MODEL, X, keep_outputs=True)
    assert [rule.output.plain for rule in theory.rules] == ["good", None, "bad"]
    assert theory.rules[0].fidelity == (MODEL.predict(X[HIGH]) == "good").mean()
    theory.save(tmp_path / "rules.txt")
    assert px.Theory.load(tmp_path / "rules.txt") == theory


@pytest.mark.parametrize("options", [{}, {"cutoff": 0.2, "positive": "bad"}, {"response": "probability"}])
def test_same_model_and_rows_change_nothing(options):
    theory = px.CART(px.Oracle(MODEL, **options), max_rules=4).extract(X, Y)
    assert theory.refit(MODEL, X, Y) == theory


def test_cutoff_gives_risks_and_certificate_is_dropped():
    theory = parse_theory("2 rules for y, decided by P(bad) >= 0.05; the first that matches\nif debt > 8 then y = good")
    with pytest.warns(px.PsykeWarning, match="certificate .* is dropped"):
        theory = attach_certificate(theory).refit(MODEL, X, Y)
    (rule,) = theory.rules
    assert (rule.output.plain, theory.certificate) == ("bad", None)
    assert rule.risk.probability == pytest.approx(MODEL.predict_proba(X[HIGH])[:, 0].mean())
    assert rule.risk.observed == pytest.approx((Y[HIGH] == "bad").mean())


def test_constants_and_equations_match_least_squares_and_weights_count_as_copies():
    def predict_price(rows):
        return 3 * rows["debt"].fillna(4) + rows["age"] ** 2 / 50

    rows = X.assign(debt=X["debt"].mask(X.index % 9 == 0))
    weights = X.index.to_numpy() % 3
    text = "if age > 40 then y = 1 * debt + 1 * age (at most 900) where a missing debt counts as 4\nelse y = 0"
    theory = parse_theory(text).refit(predict_price, rows, sample_weight=weights)
    copies = rows.loc[rows.index.repeat(weights)]
    older_rows = copies[copies["age"] > 40].fillna(4)
    equation = theory.rules[0].output
    expected = LinearRegression().fit(older_rows[["debt", "age"]], predict_price(older_rows)).coef_
    assert [term.coefficient for term in equation.terms] == pytest.approx(expected, rel=0.02)
    assert (equation.terms[0].fill, equation.high, theory.rules[0].support) == (4, 900, len(older_rows))
    assert theory.rules[1].output.value == pytest.approx(predict_price(copies[copies["age"] <= 40]).mean(), rel=0.01)


def test_parsed_numbers_become_classes_only_for_a_classifier():
    theory = parse_theory("if debt > 8 then y = 0\notherwise y = 1")
    assert theory.refit(LogisticRegression(), X, (Y == "bad").astype(int)).predict(X).tolist() == HIGH.tolist()
    assert parse_theory("always y = 0.5").refit(lambda rows: rows["age"] // 50, X).schema.classes is None


def test_column_may_be_absent_or_become_fractional():
    theory = px.CART(lambda rows: rows["age"] > 40).extract(X)
    refitted = theory.refit(lambda rows: rows["age"] > 40, X[["age"]] + 0.5)
    assert [(feature.name, feature.kind) for feature in refitted.schema.features] == [("age", "numeric")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("if age > 99 then y = 7\nelse y = 1", "none of the rows reaches rule 1"),
        ("if age > 78 then y = 2 * age + 3 * debt\nelse y = 1", "too few rows reach rule 1"),
        ("if job != 'clrek' then y = 1", "no row has the 'job' 'clrek'; did you mean 'clerk'"),
    ],
)
def test_rule_that_cannot_be_refitted_warns(text, message):
    with pytest.warns(px.PsykeWarning, match=message):
        parse_theory(text).refit(lambda rows: rows["debt"], X.assign(job="clerk"))


def test_rules_incompatible_with_model_or_table_are_rejected():
    with pytest.raises(px.ParameterError, match="rule 1 concludes 'bda', but the predictor's classes are"):
        parse_theory("always y = bda").refit(MODEL, X, keep_outputs=True)
    with pytest.raises(px.ParameterError, match="conclude numbers, but the predictor gives the classes"):
        parse_theory("always y = 3").refit(MODEL, X)
    with pytest.raises(px.ParameterError, match="conclude classes, but the predictor gives numbers"):
        make_swapped_theory().refit(LinearRegression().fit(X, X["debt"]), X)
    with pytest.raises(px.DataError, match="no column named 'dept'"):
        parse_theory("if dept > 3 then y = bad").refit(MODEL, X)


def test_parsed_missing_value_test_applies_to_text_column():
    rows = X.assign(job=["clerk", "owner", None] * 100)
    theory = parse_theory("if job is missing then y = 1\nelse y = 2").refit(lambda rows: rows["debt"], rows)
    assert (theory.schema["job"].kind, theory.rules[0].support) == ("categorical", 100)


def test_lookup_keeps_its_base_category_when_frequencies_change():
    rows = pd.DataFrame({"region": ["east"] * 40 + ["north"] * 10 + ["west"] * 10})
    old = px.Product(200, lookups=[px.Lookup("region", {"east": 1.2, "west": 0.9}, 1)])
    theory = px.Theory([px.Rule([], old)], px.Schema.infer(rows))
    (rule,) = theory.refit(lambda X: X["region"].map({"north": 200.0, "east": 260.0, "west": 180.0}), rows).rules
    assert str(rule.output) == "200 * by region {'east': 1.3, 'west': 0.9, other: 1}"
