"""Reasoning about lookups and products, against enumeration of every row."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.tariff_theories import (
    GRID_BOUNDS,
    GRID_SIZE_COLUMNS,
    compute_grid_cost,
    generate_grid_queries,
    make_additive_tariff,
    make_grid_rows,
    make_grid_tariff,
    make_multiplicative_tariff,
    make_random_tariff,
    make_wide_tariff,
)
from tests.support.theories import compute_reference_prediction, make_boundary_rows

SEEN_ROWS = make_grid_rows(zones=("n", "s", "e", None))
ALL_ROWS = make_grid_rows(zones=("n", "s", "e", None, "unseen"), smokers=(False, True, None))


def test_a_counterfactual_is_valid_and_the_cheapest():
    n_with_a_category = 0
    for seed in range(60):
        for theory, row, (low, high), fixed in generate_grid_queries(seed, 4):
            reachable = make_grid_rows(zones={"n", "s", "e", row["zone"]})
            costs = [
                compute_grid_cost(row, other)
                for other in reachable
                if all(other[name] == row[name] for name in fixed)
                and low <= compute_reference_prediction(theory, other) <= high
            ]
            change = theory.counterfactual(row, (low, high), fixed)
            if change is None:
                assert costs == []
                continue
            assert low <= compute_reference_prediction(theory, {**row, **change.changes}) <= high
            assert set(fixed).isdisjoint(change.changes)
            assert change.cost == pytest.approx(min(costs))
            n_with_a_category += not {"a", "b"}.issuperset(change.changes)
    assert n_with_a_category > 5


def test_counterfactual_from_a_clipped_exponent():
    theory = px.Theory([px.Rule([], px.Product(1, [px.Factor("x", 2)]))], px.Schema([px.Feature("x")], "y"))
    assert theory.counterfactual({"x": 1e6}, (None, 9)).changes == {"x": 3.16}
    assert theory.counterfactual({"x": 0}, (1e140, math.inf)) is None
    assert theory.counterfactual({"x": 0}, (None, 0)) is None
    assert theory.why_not({"x": 0}, (None, 0)).obstacles == ()


def test_exact_target_of_a_product_allows_rounding_error():
    theory = make_multiplicative_tariff()
    row = {"age": 40, "income": 50_000, "smoker": False, "region": "east"}
    for target in range(150, 220):
        change = theory.counterfactual(row, target, fixed=["age", "smoker", "region"])
        assert change.output == pytest.approx(target, rel=2e-12)
    assert theory.counterfactual(row, 220, fixed=["age", "income"]).changes == {"region": "north"}


def test_a_change_of_several_categories_is_found_among_millions():
    theory, row = make_wide_tariff()
    change = theory.counterfactual(row, (500, None))
    assert sorted(change.changes.values(), key=str)[1:] == ["t"] * 4
    assert change.cost == pytest.approx(4 + math.log(5 / 1.475**4, 1.02) / 10, abs=0.011)


def test_monotonicity_in_an_ordered_category_uses_its_lookup():
    grade = px.Feature("grade", "categorical", ["low", "mid", "high"], ordered=True)
    for mid, holds in ((1.2, True), (1.6, False), (0.9, False)):
        product = px.Product(9, lookups=[px.Lookup("grade", {"mid": mid, "high": 1.5}, other=1, if_missing=7)])
        theory = px.Theory([px.Rule([], product)], px.Schema([grade], "y"))
        assert theory.check(never_falls="grade").holds == holds
        assert not theory.check(never_rises="grade")


def predict_rows(theory, rows):
    return theory.predict(pd.DataFrame(rows)).tolist()


def compute_max_violation(rows, predictions, kind, name):
    """Return the largest violation among the rows that differ only in one feature or group."""
    varied = GRID_SIZE_COLUMNS if name in GRID_SIZE_COLUMNS else [name]
    groups = defaultdict(list)
    for row, prediction in zip(rows, predictions, strict=True):
        groups[tuple(value for key, value in row.items() if key not in varied)].append((row[name], prediction))
    pairs = [(first, other) for group in groups.values() for first in group for other in group]
    if kind == "ignores":
        return max(before - after for (_, before), (_, after) in pairs)
    sign = 1 if kind == "never_falls" else -1
    return max(0, *(sign * (before - after) for (low, before), (high, after) in pairs if low < high))


def test_verdict_changes_exactly_at_the_max_violation(seeds=range(40)):
    n_with_a_change = 0
    for seed in seeds:
        rng = random.Random(seed)
        theory = make_grid_tariff(seed)
        seen_only = seed % 2 == 0
        rows = SEEN_ROWS if seen_only else ALL_ROWS
        predictions = predict_rows(theory, rows)
        low, high = min(predictions), max(predictions)
        assert theory.check(GRID_BOUNDS, (low, high), seen_only=seen_only)
        assert not theory.check(GRID_BOUNDS, (low + 1e-6, None), seen_only=seen_only)
        assert not theory.check(GRID_BOUNDS, (None, high - 1e-6), seen_only=seen_only)

        for kind in ("ignores", "never_falls", "never_rises"):
            name = rng.choice(["a", "smoker", "zone", "size_s"] if kind == "ignores" else ["a", "b"])
            max_violation = compute_max_violation(rows, predictions, kind, name)
            statement = {kind: name, "seen_only": seen_only}
            assert theory.check(GRID_BOUNDS, tolerance=max_violation + 1e-9 if max_violation else 0, **statement), (
                seed,
                kind,
            )
            if max_violation > 1e-6:
                verdict = theory.check(GRID_BOUNDS, tolerance=max_violation - 1e-6, **statement)
                assert not verdict, (seed, kind)
                assert np.ptp(theory.predict(verdict.counterexample)) > max_violation - 1e-6
                n_with_a_change += 1
    assert n_with_a_change > 30


def restrict_to_grid(theory):
    return px.Theory([px.Rule([*GRID_BOUNDS, *rule.conditions], rule.output) for rule in theory.rules], theory.schema)


def test_diff_lists_exactly_the_differing_pairs(seeds=range(25)):
    X = pd.DataFrame(ALL_ROWS)
    for seed in seeds:
        old, new = restrict_to_grid(make_grid_tariff(seed)), restrict_to_grid(make_grid_tariff(seed + 1000))
        differences = np.abs(old.predict(X) - new.predict(X))
        for tolerance in (differences.max() + 1e-6, max(differences.max() - 1e-6, 0), np.median(differences) + 1e-6):
            differs = differences > tolerance
            expected = set(zip(old.apply(X)[differs].tolist(), new.apply(X)[differs].tolist(), strict=True))
            assert {tuple(pair.rules) for pair in old.diff(new, tolerance=tolerance).pairs} == expected, seed


def test_no_boundary_row_contradicts_a_proof_on_unbounded_numbers(seeds=range(40)):
    verdicts = Counter()
    for seed in seeds:
        theory = make_random_tariff(seed, max_rules=2)
        name = theory.schema.names[0]
        tolerance = [0, 5, 500][seed % 3]
        verdict = theory.check(ignores=name, tolerance=tolerance)
        verdicts[verdict.verdict] += 1
        if verdict:
            X = make_boundary_rows(theory, 100)
            moved = X.assign(**{name: make_boundary_rows(theory, 100, seed=1)[name]})
            np.testing.assert_allclose(theory.predict(X), theory.predict(moved), rtol=1e-11, atol=tolerance)
        else:
            before, after = theory.predict(verdict.counterexample)
            assert not abs(before - after) <= tolerance
    assert min(verdicts["proved"], verdicts["refuted"]) > 3


def make_switching_theory(before, after, features=()):
    """Return a theory whose output is `before` for `t <= 0`, and `after` otherwise."""
    schema = px.Schema([px.Feature("t"), px.Feature("x", low=0, high=10), *features], "y")
    return px.Theory([px.Rule([px.Interval("t", high=0)], before), px.Rule([], after)], schema)


def test_a_sum_against_a_product_peaks_between_the_corners():
    # 2 + 3x - e^x is maximal at x = log 3.
    theory = make_switching_theory(px.Linear(2, [px.Term("x", 3)]), px.Product(1, [px.Factor("x", math.e)]))
    peak = 3 * math.log(3) - 1
    moderate = px.Interval("x", high=100)
    assert theory.check(moderate, never_falls="t", tolerance=peak + 1e-9)
    verdict = theory.check(moderate, never_falls="t", tolerance=peak - 1e-9)
    assert verdict.counterexample["x"].tolist() == pytest.approx([math.log(3)] * 2, abs=1e-4)


def test_two_products_peak_between_the_corners():
    # 2^x - 4^x is maximal at x = -1.
    theory = make_switching_theory(px.Product(1, [px.Factor("x", 2)]), px.Product(1, [px.Factor("x", 4)]))
    assert theory.check(never_falls="t", tolerance=0.2501)
    assert theory.check(never_falls="t", tolerance=0.2499).counterexample["x"].tolist() == [-1, -1]


def test_proof_accounts_for_exponent_clipping():
    # The second is twice the first, until both exponents are clipped.
    theory = make_switching_theory(px.Product(2, [px.Factor("x", 2, origin=2)]), px.Product(1, [px.Factor("x", 2)]))
    assert theory.check(px.Interval("x", -400, 400), never_falls="t")
    before, after = theory.predict(theory.check(never_falls="t").counterexample)
    assert before > after


def test_a_surcharge_is_proved_without_trying_every_category():
    features = [px.Feature(f"c{number}", "categorical", range(12)) for number in range(5)]
    lookups = [px.Lookup(feature.name, {code: 1 + code / 10 for code in range(12)}, other=1) for feature in features]
    usual = px.Product(100, [px.Factor("x", 1.1)], lookups=lookups)
    assert make_switching_theory(usual, replace(usual, base=120), features).check(never_falls="t")
    assert not make_switching_theory(usual, replace(usual, base=99), features).check(never_falls="t")


@pytest.mark.parametrize("tariff", [make_additive_tariff, make_multiplicative_tariff])
def test_explanations_and_revisions_show_lookups(tariff):
    theory = tariff()
    row = {"age": 30, "income": 1000, "smoker": True, "region": None}
    explanation = theory.explain(row)
    assert explanation.output == pytest.approx(compute_reference_prediction(theory, row))
    assert "smoker is True" in str(explanation)
    assert theory.possible({"age": 70}).outputs == (theory.rules[0].output,)

    flat = px.Rule([], replace(theory.rules[1].output, lookups=()))
    edited = px.Theory([theory.rules[0], flat], theory.schema)
    assert edited.changes_from(theory).changed == [flat]
    assert [tuple(pair.rules) for pair in theory.diff(edited).pairs] == [(1, 1)]


@pytest.mark.parametrize("tariff", [make_additive_tariff, make_multiplicative_tariff])
def test_explainer_checks_a_rule_with_lookups_against_the_model(tariff):
    theory = tariff()
    rng = np.random.default_rng(0)
    regions = np.array([*theory.schema["region"].categories, None], dtype=object)
    columns = {"age": rng.integers(18, 80, 200), "income": rng.uniform(0, 2e5, 200), "smoker": rng.random(200) < 0.3}
    X = pd.DataFrame({**columns, "region": rng.choice(regions, 200)})
    exact = px.Explainer(theory.predict, X, random_state=0)
    assert exact.check(theory, rule=1, tolerance=1e-6).verdict == "unknown"
    surcharged = px.Explainer(lambda rows: theory.predict(rows) + 9 * (rows["region"] == "north"), X, random_state=0)
    assert surcharged.check(theory, rule=1, tolerance=1).counterexample["region"].tolist() == ["north"]


def test_a_diff_of_long_equations_shows_the_parts_that_changed():
    def make_tariff(loading):
        factors = [px.Factor("age", 1.02, origin=50), px.Factor("power", 1.01, origin=90)]
        product = px.Product(200, factors, lookups=[px.Lookup("smoker", {True: loading}, 1)])
        features = [px.Feature("age"), px.Feature("power"), px.Feature("smoker", "boolean")]
        return px.Theory([px.Rule([], product)], px.Schema(features, target="price"))

    assert str(make_tariff(1.3).diff(make_tariff(1.4))).splitlines()[-3:] == [
        "   price goes from 200 * by smoker {True: 1.3, other: 1}",
        "       to 200 * by smoker {True: 1.4, other: 1}",
        "       not showing 2 parts that both equations have",
    ]
