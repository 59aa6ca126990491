"""Ordered categories: comparisons, monotonicity checks and directional constraints."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import psyke_ext as px
from psyke_ext.report.formatting import PremiseFormatter
from tests.support.engine_assertions import assert_all_formats_agree, assert_engines_agree
from tests.support.tables import GRADES, make_graded_table

GRADE = px.Feature("grade", "categorical", GRADES, missing=True, ordered=True)
SCHEMA = px.Schema([GRADE, px.Feature("a", low=0, high=1)], "price")
ALL_ROWS = pd.DataFrame(itertools.product([*GRADES, None, "unheard of"], [0.2, 0.8]), columns=["grade", "a"])


def make_theory(*bodies, schema=SCHEMA):
    rules = [px.Rule(body, px.Constant(number)) for number, body in enumerate([*bodies, []], 1)]
    return px.Theory(rules, schema)


def make_grade_model(*offsets):
    return lambda X: np.array(offsets, dtype=float)[[GRADES.index(grade) for grade in X["grade"]]] + (X["a"] > 0.5)


def test_the_order_is_read_from_the_column(tmp_path):
    X = make_graded_table()
    X.to_parquet(tmp_path / "rows.parquet")
    enum = polars.DataFrame({"grade": polars.Series(X["grade"].tolist(), dtype=polars.Enum(GRADES))})
    for table in (X, X[X["grade"] != "mid"], enum, pd.read_parquet(tmp_path / "rows.parquet")):
        assert px.Schema.infer(table)["grade"] == replace(GRADE, missing=False)
    assert not px.Schema.infer(X.astype(object))["grade"].ordered
    assert not px.Schema.infer(enum.cast(polars.Categorical))["grade"].ordered


def test_an_order_that_does_not_match_the_rows_warns_or_raises():
    X = make_graded_table().astype({"grade": str})
    model = make_grade_model(0, 0, 5, 5, 5)
    with pytest.warns(px.PsykeWarning, match="'top', which is not in its category order"):
        theory = px.CART(model, schema=px.Schema([replace(GRADE, categories=GRADES[:-1])])).extract(X)
    assert not theory.schema["grade"].ordered
    with pytest.raises(px.DataError, match="list its categories, lowest first"):
        px.CART(model, schema=px.Schema([replace(GRADE, categories=())])).extract(X)
    with pytest.raises(px.DataError, match="only a categorical one"):
        px.Feature("a", ordered=True)


@pytest.mark.parametrize(
    ("condition", "text", "description", "expected_grades"),
    [
        (px.OneOf.between(GRADE, "mid"), "grade >= 'mid'", "“mid” or higher", ["mid", "high", "top"]),
        (px.OneOf("grade", ["poor", "low"]), "grade <= 'low'", "“low” or lower", ["poor", "low"]),
        (px.OneOf.between(GRADE, "low", "mid"), "'low' <= grade <= 'mid'", "from “low” to “mid”", ["low", "mid"]),
        (
            ~px.OneOf.between(GRADE, "low"),
            "(grade = 'poor' or missing)",
            "“poor” (or is missing)",
            ["poor", None, "unheard of"],
        ),
        (px.OneOf("grade", ["top", "poor"]), "grade in {'poor', 'top'}", "“poor” or “top”", ["poor", "top"]),
        (px.OneOf("grade", ["poor"], negated=True), "grade != 'poor'", "not “poor”", [*GRADES[1:], "unheard of"]),
    ],
)
def test_a_printed_comparison_matches_its_evaluation(condition, text, description, expected_grades):
    theory = make_theory([condition])
    assert str(theory.rules[0].conditions[0]) == text
    assert PremiseFormatter(SCHEMA)(condition).statement == f"is {description}"
    rows = [{"grade": grade, "a": 0} for grade in [*GRADES, None, "unheard of"]]
    assert [
        row["grade"] for row, rule_index in zip(rows, theory.apply(rows), strict=True) if rule_index == 0
    ] == expected_grades


def test_every_set_loads_from_its_text_with_no_record(tmp_path):
    sets = [values for size in range(1, 6) for values in itertools.combinations(GRADES, size)]
    flags = list(itertools.product([False, True], repeat=2))
    theory = make_theory(*([px.OneOf("grade", values, *flag)] for values in sets for flag in flags))
    (tmp_path / "bare.txt").write_text(str(theory), "utf-8")
    loaded = px.Theory.load(tmp_path / "bare.txt")
    assert loaded.schema["grade"] == GRADE
    for old, new in zip(theory.rules, loaded.rules, strict=True):
        assert old.conditions == new.conditions


def test_an_edited_text_takes_every_comparison(tmp_path):
    path = tmp_path / "rules.txt"
    make_theory([px.OneOf.between(GRADE, "mid")]).save(path)
    text = path.read_text("utf-8")

    def load_edited_values(old, new):
        path.write_text(text.replace(old, new), "utf-8")
        return px.Theory.load(path).rules[0].conditions[0].values

    assert load_edited_values("grade >= 'mid'", "'poor' < grade < top") == ("high", "low", "mid")
    with pytest.raises(px.TheoryError, match=r"line 2.*no category of 'grade' is left by > 'top'"):
        load_edited_values(">= 'mid'", "> 'top'")
    with pytest.raises(px.TheoryError, match="a note cannot change that"):
        load_edited_values("'poor' < 'low'", "'low' < 'poor'")


def test_every_engine_and_format_agrees(swipl, tmp_path):
    middle = px.OneOf.between(GRADE, "low", "mid", missing=True)
    m_of_n = px.AtLeast(1, [px.OneOf.between(GRADE, "top"), px.Interval("a", low=0.5)])
    theory = make_theory([middle, px.Interval("a", high=0.5)], [~px.OneOf.between(GRADE, "mid")], [m_of_n])
    assert '"version": 5' in theory.to_json()
    assert_engines_agree(theory, ALL_ROWS)
    assert_all_formats_agree(theory, ALL_ROWS, tmp_path)


def test_a_lookup_prints_in_order():
    equation = px.Linear(1, lookups=[px.Lookup("grade", {"high": 3, "low": 1, "mid": 2})])
    theory = px.Theory([px.Rule([], equation)], SCHEMA)
    assert "by grade {'low': 1, 'mid': 2, 'high': 3, other: 0}" in str(theory)
    assert theory.rules[0].output == equation


def test_a_saved_theory_keeps_its_order():
    for name in ("grade-v5.json", "grade-v5.ttl"):
        loaded = px.Theory.load(Path(__file__).parents[1] / "saved" / name)
        assert loaded == make_theory([px.OneOf.between(GRADE, "mid")])
        assert "grade >= 'mid'" in str(loaded)


def test_a_rule_prints_by_the_schema_of_its_theory():
    unordered = px.Schema([replace(GRADE, ordered=False)])
    assert "grade in {'high', 'top'}" in str(make_theory([px.OneOf.between(GRADE, "high")], schema=unordered))
    with pytest.raises(px.TheoryError, match="'top' comes after 'low'"):
        px.OneOf.between(GRADE, "top", "low")
    with pytest.raises(px.TheoryError, match=r"use OneOf\.between"):
        px.Interval.on(GRADE, "low")


@pytest.mark.parametrize("seed", range(30))
def test_proofs_and_rewriting_agree_with_exhaustive_enumeration(seed):
    rng = np.random.default_rng(seed)
    rules = []
    for _ in range(3):
        low_index, high_index = sorted(rng.integers(5, size=2))
        body = [
            px.OneOf.between(GRADE, GRADES[low_index], GRADES[high_index], rng.random() < 0.3),
            px.Interval("a", low=0.5),
        ]
        rules.append(px.Rule(body[: rng.integers(1, 3)], px.Constant(high_index)))
    theory = px.Theory([*rules, px.Rule([], px.Constant(rng.choice([0, 4])))], SCHEMA)
    predictions = theory.predict(ALL_ROWS)
    steps = np.diff(predictions.reshape(-1, 2)[: len(GRADES)], axis=0)
    for claim, sign in (("never_falls", 1), ("never_rises", -1)):
        verdict = theory.check(**{claim: "grade"})
        assert verdict.holds == (sign * steps >= 0).all()
        if not verdict.holds:
            assert np.diff([GRADES.index(grade) for grade in verdict.counterexample["grade"]]) > 0
            assert sign * np.diff(theory.predict(verdict.counterexample)) < 0
    for rewritten in (theory.simplify(), theory.disjoint()):
        assert np.array_equal(rewritten.predict(ALL_ROWS), predictions)


@pytest.mark.parametrize("seed", range(20))
def test_a_proof_takes_lookups_into_account(seed):
    rng = np.random.default_rng(seed)

    def make_equation(base):
        offsets = np.arange(5) + rng.integers(-1, 2, 5) * (rng.random(5) < 0.4)
        return px.Linear(base, lookups=[px.Lookup("grade", dict(zip(GRADES, offsets, strict=True)), -9, 9)])

    upper = px.OneOf.between(GRADE, GRADES[rng.integers(1, 5)])
    theory = px.Theory([px.Rule([upper], make_equation(rng.integers(-1, 2))), px.Rule([], make_equation(0))], SCHEMA)
    verdict = theory.check(never_falls="grade")
    assert verdict.holds == (np.diff(theory.predict(ALL_ROWS[:10:2])) >= 0).all()
    if not verdict.holds:
        assert np.diff([GRADES.index(grade) for grade in verdict.counterexample["grade"]]) > 0
        assert np.diff(theory.predict(verdict.counterexample)) < 0


@pytest.mark.parametrize("output", ["constant", "linear"])
def test_distiller_enforces_monotonicity_that_the_model_violates(output):
    X = make_graded_table()
    model = make_grade_model(0, 6, 3, 9, 12)
    assert not px.Distiller(model, output=output).extract(X).check(never_falls="grade")
    theory = px.Distiller(model, never_falls="grade", output=output).extract(X)
    assert theory.check(never_falls="grade")
    assert theory.evaluate(X, predictor=model).fidelity > 0.85


@pytest.mark.parametrize(("offsets", "holds"), [((0, 3, 3, 9, 12), True), ((0, 6, 3, 9, 12), False)])
def test_the_model_is_checked_along_the_order(offsets, holds):
    X = make_graded_table()
    function = make_grade_model(*offsets)
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["grade"]), remainder="passthrough")
    trees = make_pipeline(encoder, GradientBoostingRegressor(n_estimators=5, learning_rate=1, max_depth=5))
    search_verdict = px.Explainer(function, X).check(never_falls="grade")
    proof_verdict = px.Explainer(trees.fit(X, function(X)), X).check(never_falls="grade", tolerance=0.01)
    assert proof_verdict.verdict == ("proved" if holds else "refuted")
    assert (search_verdict.verdict == "refuted") != holds
    for verdict in () if holds else (search_verdict, proof_verdict):
        assert verdict.counterexample["grade"].tolist() == ["low", "mid"]


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_check_finds_the_maximum_decrease(seed):
    rng = np.random.default_rng(seed)
    X = make_graded_table().assign(a=lambda X: X["a"].round())
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["grade"]), remainder="passthrough")
    trees = make_pipeline(encoder, GradientBoostingRegressor(n_estimators=8, learning_rate=0.5, random_state=0))
    trees.fit(X, make_grade_model(*(np.arange(5) + rng.normal(0, 2, 5)))(X))
    predictions = trees.predict(ALL_ROWS[:10].astype(X.dtypes)).reshape(-1, 2)
    max_decrease = (np.maximum.accumulate(predictions) - predictions).max()
    explainer = px.Explainer(trees, X)
    assert explainer.check(never_falls="grade", tolerance=max_decrease + 0.01).verdict == "proved"
    assert not max_decrease or explainer.check(never_falls="grade", tolerance=max_decrease * 0.9).verdict == "refuted"


def test_a_counterfactual_respects_direction_and_bounds():
    X = make_graded_table().astype({"grade": object})
    explainer = px.Explainer(lambda rows: rows["grade"].isin(["poor", "top"]), X, px.Schema([GRADE]))

    def find_new_grade(old="mid", **limits):
        change = explainer.counterfactual({"grade": old, "a": 0.5}, True, **limits)
        return change and change.row["grade"].item()

    assert find_new_grade(only_up="grade") == find_new_grade(bounds={"grade": ("low", None)}) == "top"
    assert find_new_grade(only_down="grade") == find_new_grade(bounds={"grade": (None, "high")}) == "poor"
    assert find_new_grade(None, only_up="grade") is find_new_grade("unheard of", only_down="grade") is None
