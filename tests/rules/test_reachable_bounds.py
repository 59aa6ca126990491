"""The text shows an equation's bound only if it is reachable, and lookups as small tables."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.rules.rendering import drop_unreachable_bounds

AGE = px.Feature("age", low=18, high=80)
SCHEMA = px.Schema([AGE], target="fee")
FEE = px.Linear(-300, [px.Term("age", 10, fill=20)], low=0, high=900)  # negative below 30


def make_fee_theory(threshold, schema=SCHEMA):
    return px.Theory([px.Rule([px.Interval("age", high=threshold)], px.Constant(5)), px.Rule([], FEE)], schema)


@pytest.mark.parametrize(
    ("theory", "bound"),
    [
        (make_fee_theory(25), " (at least 0)"),
        (make_fee_theory(30), ""),
        (make_fee_theory(30, px.Schema([replace(AGE, missing=True)])), " (at least 0)"),
        (make_fee_theory(30, px.Schema([px.Feature("age")])), " (kept within 0 and 900)"),
    ],
    ids=["reached", "shadowed by an earlier rule", "reached by the fill value", "unknown range"],
)
def test_every_text_shows_the_same_bound(theory, bound):
    equation = f"-300 + 10 * age{bound}"
    assert str(theory).splitlines()[2].endswith(equation)
    assert theory.to_frame()["output"][2] == equation
    assert f"The number is {equation}, where" in str(theory.explain({"age": 50}))


def test_a_hidden_bound_is_applied_and_explained_for_a_row_that_reaches_it():
    theory = make_fee_theory(30)
    assert theory.predict(pd.DataFrame({"age": [500]})).tolist() == [900]
    assert "(kept within 0 and 900)" in str(theory.explain({"age": 500}))


@pytest.mark.parametrize(("old", "new"), [("", ""), ("age <= 30", "age <= 20"), ("-300 +", "-400 +")])
def test_a_text_file_keeps_a_hidden_bound_through_edits(tmp_path, old, new):
    path = tmp_path / "rules.txt"
    make_fee_theory(30).save(path)
    path.write_text(path.read_text().replace(old, new, 1))
    loaded = px.Theory.load(path)
    assert loaded.rules[1].output.bounds == (0, 900)
    assert (loaded == make_fee_theory(30)) == (not old)


def test_a_bound_is_shown_if_and_only_if_some_row_reaches_it():
    numbers = [px.Feature(name, "integer", low=0, high=5) for name in "ab"]
    schema = px.Schema([*numbers, px.Feature("c", "categorical", ("x", "y", "z"))])
    X = pd.DataFrame(itertools.product(range(6), range(6), "xyz"), columns=list("abc"))
    rng = np.random.default_rng(0)

    def make_rule(n_conditions):
        side = {str(rng.choice(["low", "high"])): int(rng.integers(-1, 7))}
        conditions = [px.Interval(str(rng.choice(["a", "b"])), **side), px.OneOf("c", [str(rng.choice(list("xyz")))])]
        a, b, x = rng.uniform(0.5, 1.6, 3)
        product = px.Product(4, [px.Factor("a", a), px.Factor("b", b)], 1, 9, [px.Lookup("c", {"x": x}, 1)])
        return px.Rule(conditions[:n_conditions], product if rng.random() < 0.5 else product.logarithm)

    hidden_count = 0
    for _ in range(60):
        theory = px.Theory([make_rule(2), make_rule(1), make_rule(1), make_rule(0)], schema)
        unclipped = px.Theory([replace(rule, output=rule.output.unbounded) for rule in theory.rules], schema).predict(X)
        rule_indices = theory.apply(X)
        for index, displayed_rule in enumerate(drop_unreachable_bounds(theory.rules, schema)):
            low, high = theory.rules[index].output.bounds
            predictions = unclipped[rule_indices == index]
            assert np.isfinite(displayed_rule.output.bounds).tolist() == [
                (predictions < low).any(),
                (predictions > high).any(),
            ]
            hidden_count += not displayed_rule.output.is_bounded
    assert 20 < hidden_count < 220


def test_each_lookup_has_lines_of_its_own():
    regions = [f"region {number}" for number in range(7)]
    features = [px.Feature("smoker", "boolean"), px.Feature("region", "categorical", regions)]
    offsets = {name: 5 * number - 500 for number, name in enumerate(regions)}
    lookups = [px.Lookup("smoker", {True: 150}), px.Lookup("region", offsets)]
    rule = px.Rule([], px.Linear(200, [px.Term("age", 3)], low=0, lookups=lookups))
    assert str(px.Theory([rule], px.Schema([AGE, *features], target="fee"))).splitlines()[1:] == [
        "1. always fee = 200 + 3 * age",
        "       + by smoker {True: 150, other: 0}",
        "       + by region {",
        "           'region 0': -500, 'region 1': -495, 'region 2': -490, 'region 3': -485, 'region 4': -480,",
        "           'region 5': -475, 'region 6': -470, other: 0}",
        "       (at least 0)",
    ]
