"""Diffs and checks against brute force, on theories whose rows can be enumerated."""

import math
import random
from itertools import product

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.discrete_theories import DISCRETE_FEATURES, make_discrete_theory, sample_desired_outcome
from tests.support.theories import (
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
    make_visit_theory,
    satisfies_condition,
    to_nullable_list,
)

# Thresholds lie from 0 to 7, so these values cover every region, and are extreme enough to expose every equation.
NUMBERS = [-(10**6), -1000, *range(-1, 10), 1000, 10**6]
VALUES = {
    "a": [*NUMBERS, None],
    "b": [*NUMBERS, None],
    "colour": ["red", "-", "missing", None, "new"],
    "flag": [False, True, None],
}
ROWS = pd.DataFrame(list(product(*VALUES.values())), columns=list(VALUES))
IS_SEEN = (ROWS["b"].notna() & (ROWS["colour"] != "new") & ROWS["flag"].notna()).to_numpy()


def compute_body_mask(conditions):
    return px.Theory([px.Rule(conditions, px.Constant(0))], px.Schema(DISCRETE_FEATURES)).apply(ROWS) == 0


def predict_as_numbers(theory, rows):
    predictions = to_nullable_list(theory.predict(rows))
    return np.array(
        [np.nan if a is None else "xyz".index(a) if isinstance(a, str) else a for a in predictions], dtype=float
    )


@pytest.mark.parametrize("seed", range(80))
def test_diff_equals_brute_force(seed):
    first = make_discrete_theory(seed)
    second = make_discrete_theory(seed + 1000, first.schema.classes)
    if seed % 2:
        second = px.Theory([second.rules[0], *first.rules[1:]], first.schema)
    before, after = predict_as_numbers(first, ROWS), predict_as_numbers(second, ROWS)
    differs = ~np.isclose(before, after, 0, 0, equal_nan=True)
    difference = first.diff(second, ROWS)
    covers = np.array([compute_body_mask(region.conditions) for region in difference.regions], dtype=bool).reshape(
        -1, len(ROWS)
    )
    assert covers.sum(axis=0).max() <= 1
    assert difference.share == differs.mean()
    assert [region.rows for region in difference.regions] == (covers & differs).sum(axis=1).tolist()
    assert all(region.rows for region in difference.regions)
    for region, inside in zip(difference.regions, covers, strict=True):
        for output, predictions in ((region.before, before), (region.after, after)):
            region_predictions = (
                np.nan
                if output is None
                else predict_as_numbers(px.Theory([px.Rule([], output)], first.schema), ROWS[inside])
            )
            assert np.allclose(region_predictions, predictions[inside], equal_nan=True)
    assert not first.diff(first.disjoint().simplify())


@pytest.mark.parametrize("seed", range(150))
def test_checks_equal_brute_force_and_counterexamples_are_real(seed):
    theory, rng = make_discrete_theory(seed), random.Random(seed)
    when, seen_only = (
        rng.choice([(), make_discrete_theory(-seed - 1).rules[0].conditions, theory.rules[0].conditions]),
        seed % 3 == 0,
    )
    inside = compute_body_mask(when) & (IS_SEEN | (not seen_only))
    if not inside.any():
        with pytest.raises(px.ParameterError, match="no row meets"):
            theory.check(when, ignores="a", seen_only=seen_only)
        return
    shape, predictions = list(map(len, VALUES.values())), predict_as_numbers(theory, ROWS)

    def iter_counterexamples(is_false, **claim):
        verdict = theory.check(when, **claim, seen_only=seen_only)
        assert verdict.holds != is_false, verdict
        if is_false:
            rows = verdict.counterexample
            assert all(satisfies_condition(condition, row) for condition in when for _, row in rows.iterrows())
            assert not (rows[["a", "b"]].astype(float) % 1).any(axis=None)
            yield rows, predict_as_numbers(theory, rows)

    desired_outcome = sample_desired_outcome(theory, rng)
    low, high = ["xyz".index(desired_outcome)] * 2 if theory.schema.classes else desired_outcome
    for _, (prediction,) in iter_counterexamples(
        not np.all((predictions[inside] >= low) & (predictions[inside] <= high)), then=desired_outcome
    ):
        assert not low <= prediction <= high

    for axis, name in enumerate(VALUES):
        along_feature, in_scope = (np.moveaxis(part.reshape(shape), axis, -1) for part in (predictions, inside))
        earlier, later = along_feature[..., :, None], along_feature[..., None, :]
        differ = in_scope[..., :, None] & in_scope[..., None, :] & ~np.isclose(earlier, later, 0, 0, equal_nan=True)
        for rows, (first, second) in iter_counterexamples(differ.any(), ignores=name):
            assert not np.isclose(first, second, 0, 0, equal_nan=True)
            assert len(rows.drop(columns=name).drop_duplicates()) == 1
        for claim, sign in {"never_falls": 1, "never_rises": -1}.items() if axis < 2 else ():
            violations = np.triu((differ & ~(sign * later > sign * earlier))[..., :-1, :-1])
            order = theory.schema.classes
            for rows, (first, second) in iter_counterexamples(violations.any(), **{claim: name}, order=order):
                assert rows[name][0] < rows[name][1]
                assert not sign * second >= sign * first
                assert len(rows.drop(columns=name).drop_duplicates()) == 1


@pytest.mark.parametrize("seed", range(60))
def test_proofs_hold_on_and_beside_every_threshold(seed):
    theory = make_random_theory(seed)
    rows = make_boundary_rows(theory, 300)
    for name in theory.schema.names:
        verdict = theory.check(ignores=name)
        shuffled = rows.assign(**{name: rows[name].to_numpy()[::-1]})
        if verdict:
            assert to_nullable_list(theory.predict(rows)) == to_nullable_list(theory.predict(shuffled))
        else:
            assert len(set(to_nullable_list(theory.predict(verdict.counterexample)))) == 2


def test_interval_of_one_ulp_is_found():
    narrow_interval = px.Interval("x", 0.1, math.nextafter(0.1, 1))
    theory = px.Theory(
        [px.Rule([narrow_interval], px.Constant(0)), px.Rule([], px.Constant(1))], px.Schema([px.Feature("x")])
    )
    assert theory.check(then=1).counterexample["x"].tolist() == [narrow_interval.high]
    assert theory.check(then=1, tolerance=1)


def test_verdict_and_difference_text():
    theory = make_loan_theory()
    assert str(theory.check(never_falls="income")).startswith(
        "Proved: loan never falls as income rises (where 'deny' < 'grant')."
    )
    assert "rule 1 gives loan = 'deny'" in str(theory.check(px.Interval("income", 60), "grant"))
    assert "about the theory" in str(theory.check(ignores="note"))
    assert "day = 202" in str(make_visit_theory().check(ignores="cough"))
    stricter = px.Theory(
        [theory.rules[0], px.Rule([px.Interval("income", 60)], px.Label("grant")), *theory.rules[2:]], theory.schema
    )
    assert "50.5 < income <= 60" in str(theory.diff(stricter))
    assert "loan goes from 'grant' to 'deny'" in str(theory.diff(stricter))
    with pytest.raises(px.TheoryError, match="classes with one that predicts numbers"):
        theory.diff(make_price_theory())


def test_theories_with_other_columns_and_categories_can_be_compared():
    def make_theory(feature, condition):
        rules = [px.Rule([condition], px.Label("a")), px.Rule([], px.Label("b"))]
        return px.Theory(rules, px.Schema([feature], classes=("a", "b")))

    first = make_theory(px.Feature("job", "categorical", ("p", "q")), px.OneOf("job", ["q"], negated=True))
    second = make_theory(px.Feature("job", "categorical", ("r", "p")), px.OneOf("job", ["p"]))
    rows = pd.DataFrame({"job": list("pqrs"), "age": 1})
    assert first.diff(second, rows).share == 0.5
    assert first.diff(make_theory(px.Feature("age"), px.Interval("age", 0)), rows).share == 0.25
    with pytest.raises(px.TheoryError, match="'job' is categorical in one theory and numeric in the other"):
        first.diff(make_theory(px.Feature("job"), px.Interval("job", 0)))


def test_by_group_matches_known_counts():
    rows = pd.DataFrame({"income": [60, 60, 10, 10, 60], "age": 40, "job": "clerk", "has home": False})
    table = make_loan_theory().by_group(rows, ["f", "f", "f", "m", None], predictor=lambda X: ["grant"] * len(X))
    assert table["rows"].to_dict() == {"(missing)": 1, "f": 3, "m": 1}
    assert table.loc["f", ["fidelity", "theory: grant", "predictor: grant"]].tolist() == [2 / 3, 2 / 3, 1]
    assert table.loc["f", ["low", "high"]].tolist() == pytest.approx([0.2077, 0.9385], abs=1e-4)  # Wilson's
    ages = make_loan_theory().by_group(rows.sample(20, replace=True).assign(age=range(20, 40)), "age")
    assert ages["rows"].to_dict() == {"20 to 24": 5, "25 to 29": 5, "30 to 34": 5, "35 to 39": 5}
