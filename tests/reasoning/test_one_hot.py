"""Reasoning on one-hot columns, against enumeration of every possible row."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.discrete_theories import (
    CITY_COLUMNS,
    SIZE_COLUMNS,
    compute_one_hot_cost,
    list_one_hot_rows,
    make_one_hot_condition,
    make_one_hot_theory,
    sample_desired_outcome,
)
from tests.support.theories import compute_reference_prediction, find_matching_rules, satisfies_condition

ROWS = list_one_hot_rows()
FAR_ROWS = list_one_hot_rows([None, -1000, *range(5), 1000])  # extreme enough to expose every equation


def has_outcome(theory, row, desired_outcome):
    prediction = compute_reference_prediction(theory, row)
    return (
        prediction == desired_outcome
        if theory.schema.classes
        else desired_outcome[0] <= prediction <= desired_outcome[1]
    )


def is_possible(row):
    return {**row, "age": 0} in ROWS


def is_equal_except(names, row, other):
    return all(row[name] == other[name] for name in row if name not in names)


def test_a_counterfactual_is_the_cheapest_possible_row():
    for seed in range(200):
        rng = random.Random(seed)
        theory = make_one_hot_theory(seed)
        row = rng.choice(ROWS)
        desired_outcome = sample_desired_outcome(theory, rng)
        fixed = rng.sample(list(row), rng.randint(0, 1))
        allowed = [other for other in ROWS if all(other[name] == row[name] for name in fixed)]
        costs = [compute_one_hot_cost(row, other) for other in allowed if has_outcome(theory, other, desired_outcome)]
        change = theory.counterfactual(row, desired_outcome, fixed)
        assert (math.inf if change is None else change.cost) == pytest.approx(min(costs, default=math.inf)), seed
        if change is not None:
            (changed,) = change.row.to_dict("records")
            assert changed in allowed
            assert has_outcome(theory, changed, desired_outcome)
            assert compute_one_hot_cost(row, changed) == pytest.approx(change.cost)


@pytest.mark.parametrize("dtype", [bool, int, np.uint8])
@pytest.mark.parametrize("drop_first", [False, True])
def test_columns_from_get_dummies_change_together(dtype, drop_first):
    X = pd.get_dummies(pd.DataFrame({"size": list("lms") * 20}), dtype=dtype, drop_first=drop_first)
    theory = px.CART(lambda rows: np.where(rows["size_m"], "fits", "no")).extract(X)
    small = X.iloc[[2]]
    change = theory.counterfactual(small, "fits")
    assert change.cost == 1
    pd.testing.assert_frame_equal(change.row, X.iloc[[1]].set_axis(small.index))
    assert theory.counterfactual(small, "fits", fixed="size_s") is None
    assert theory.counterfactual({"size_m": 0}, "fits").changes == {"size_m": 1}


def test_unreachable_range_is_pruned_without_enumerating_categories():
    groups = [[f"g{group}_{category}" for category in range(6)] for group in range(8)]
    names = [name for group in groups for name in group]
    schema = px.Schema([px.Feature(name, "integer", low=0, high=1) for name in names], one_hot_groups=groups)
    theory = px.Theory([px.Rule([], px.Linear(0, [px.Term(name, int(name[-1])) for name in names]))], schema)
    row = {name: int(name.endswith("0")) for name in names}
    assert theory.counterfactual(row, (41, None)) is None
    assert theory.counterfactual(row, (40, None)).cost == 8


def test_proofs_are_about_the_possible_rows():
    for seed in range(60):
        rng = random.Random(seed)
        theory = make_one_hot_theory(seed)
        when = [make_one_hot_condition(rng) for _ in range(rng.randint(0, 2))]
        rows = [row for row in FAR_ROWS if all(satisfies_condition(condition, row) for condition in when)]
        desired_outcome = sample_desired_outcome(theory, rng)
        if not rows:
            with pytest.raises(px.ParameterError, match="no row meets"):
                theory.check(when, desired_outcome)
            continue
        predicted = [(row, compute_reference_prediction(theory, row)) for row in rows]
        pairs = [(*first, *second) for first, second in itertools.permutations(predicted, 2) if first[1] != second[1]]
        cities = [pair for pair in pairs if is_equal_except(CITY_COLUMNS, pair[0], pair[2])]
        decreases = [row["city_c"] < other["city_c"] and after < before for row, before, other, after in cities]
        expected_verdicts = [
            ({"then": desired_outcome}, all(has_outcome(theory, row, desired_outcome) for row in rows)),
            ({"ignores": "age"}, not any(is_equal_except(["age"], row, other) for row, _, other, _ in pairs)),
            ({"ignores": "size_l"}, not any(is_equal_except(SIZE_COLUMNS, row, other) for row, _, other, _ in pairs)),
            ({"ignores": "city_b"}, not cities),
            ({"never_falls": "city_c", "order": theory.schema.classes}, not any(decreases)),
        ]
        for claim, is_true in expected_verdicts:
            verdict = theory.check(when, **claim)
            assert verdict.holds == is_true, (seed, verdict)
            if not is_true:
                counterexample_rows = verdict.counterexample.to_dict("records")
                assert all(satisfies_condition(condition, row) for row in counterexample_rows for condition in when)
                assert all(map(is_possible, counterexample_rows))
                assert len({compute_reference_prediction(theory, row) for row in counterexample_rows}) == len(
                    counterexample_rows
                )


def test_each_region_of_a_diff_holds_a_possible_row_that_differs():
    for seed in range(40):
        first = make_one_hot_theory(seed)
        second = make_one_hot_theory(seed + 1000, first.schema.classes)
        differing = [
            row
            for row in FAR_ROWS
            if compute_reference_prediction(first, row) != compute_reference_prediction(second, row)
        ]
        regions = first.diff(second).regions
        inside = [
            [all(satisfies_condition(c, row) for c in region.conditions) for row in differing] for region in regions
        ]
        assert all(map(any, inside)), seed
        assert np.sum(inside, axis=0).tolist() == ([1] * len(differing) or 0), seed


def test_possible_gives_the_rules_that_fire_on_possible_rows():
    for seed in range(80):
        rng = random.Random(seed)
        theory = make_one_hot_theory(seed)
        known = dict(rng.sample(sorted(rng.choice(ROWS).items()), rng.randint(0, 3)))
        rows = [row for row in ROWS if known.items() <= row.items()]
        regions = theory.possible(known).regions
        matching_regions = [
            [region for region in regions if all(satisfies_condition(c, row) for c in region.conditions)]
            for row in rows
        ]
        assert [[region.rule for region in matches] for matches in matching_regions] == [
            find_matching_rules(theory, r)[:1] for r in rows
        ]
        assert {region for matches in matching_regions for region in matches} == set(regions), seed


def test_rule_that_violates_a_one_hot_group_is_ignored():
    schema = make_one_hot_theory(0, ("x", "y")).schema
    both = px.OneOf("size_s", [True]) & px.OneOf("size_m", [True])
    theory = px.Theory([px.Rule(both, px.Label("x")), px.Rule([], px.Label("y"))], schema)
    default_theory = px.Theory(theory.rules[1:], replace(schema, one_hot_groups=()))
    assert theory.why_not(ROWS[0], "x").obstacles == ()
    assert theory.check(ignores="size_m").statement == "the category in size_s, size_m, size_l never changes y"
    assert not theory.diff(default_theory)
    assert (
        theory.diff(default_theory, [ROWS[0], {**ROWS[0], "size_m": True}]).share == 0.5
    )  # the rows override the schema's group
