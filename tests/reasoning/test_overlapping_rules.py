"""Proofs, diffs and possibilities of theories whose rules overlap a lot, against brute force on a grid of rows."""

import pickle
import random
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.rules.features import OneHotGroup

SEEDS = range(4)  # one for each kind of output
NUMBERS = ["a", "b", "c", "d"]
ONE_HOT_COLUMNS = ["red", "green", "blue"]
LEVELS = 5
SCHEMA = px.Schema(
    [
        *(px.Feature(name, "integer", low=0, high=LEVELS - 1) for name in NUMBERS),
        *(px.Feature(name, "integer", low=0, high=1) for name in ONE_HOT_COLUMNS),
    ],
    one_hot_groups=[OneHotGroup(tuple(ONE_HOT_COLUMNS), complete=True)],
)
SHAPE = (*[LEVELS] * len(NUMBERS), len(ONE_HOT_COLUMNS))  # an axis for each number, and one for the color
GRID = pd.DataFrame(
    [(*numbers, *np.eye(3, dtype=int)[color]) for *numbers, color in product(*map(range, SHAPE))],
    columns=SCHEMA.names,
)
GRID_BOUNDS = [px.Interval(name, -1, LEVELS - 1) for name in NUMBERS]


def make_overlapping_theory(seed, n_rules=16):
    """Return overlapping rules, some with an M-of-N. `seed` selects constants, equations or bounded equations."""
    rng = random.Random(seed)

    def sample_condition(name):
        threshold = 0 if name in ONE_HOT_COLUMNS else rng.randrange(LEVELS - 1)
        return px.Interval(name, low=threshold) if rng.random() < 0.5 else px.Interval(name, high=threshold)

    def sample_output():
        if seed % 4 == 0 or rng.random() < 0.2:
            return px.Constant(rng.randrange(8))
        terms = [px.Term(name, rng.choice([-2, -1, 1, 3])) for name in rng.sample(SCHEMA.names, 3)]
        equation = px.Linear(rng.randrange(4), terms)
        return equation.clip_to_range(-2, 7) if seed % 4 == 3 else equation

    rules = []
    for _ in range(n_rules):
        premises = list(map(sample_condition, rng.sample(SCHEMA.names, 3)))
        if rng.random() < 0.4:
            premises[0] = px.AtLeast(2, list(map(sample_condition, rng.choices(SCHEMA.names, k=4))))
        rules.append(px.Rule(premises, sample_output()))
    return px.Theory([*rules, px.Rule([], sample_output())], SCHEMA)


def restrict_to_grid(theory):
    """Return `theory` without predictions outside the grid, so that the grid contains every difference."""
    return px.Theory([px.Rule([*rule.conditions, *GRID_BOUNDS], rule.output) for rule in theory.rules], SCHEMA)


def compute_body_mask(premises):
    return px.Theory([px.Rule(premises, px.Constant(0))], SCHEMA).apply(GRID) == 0


def compute_any_rule_mask(theory, indices):
    return np.any(
        [np.zeros(len(GRID), dtype=bool), *(compute_body_mask(theory.rules[index].conditions) for index in indices)],
        axis=0,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_statement_is_proved_at_the_exact_tolerance_and_refuted_below_it(seed):
    theory = make_overlapping_theory(seed)
    predictions = theory.predict(GRID).reshape(SHAPE)
    assert theory.check(GRID_BOUNDS, then=(predictions.min(), predictions.max()))
    lowest = theory.check(GRID_BOUNDS, then=(predictions.min() + 0.5, None)).counterexample
    assert theory.predict(lowest).tolist() == [predictions.min()]

    along_b = np.moveaxis(predictions, 1, -1)
    decreases = along_b[..., :, None] - along_b[..., None, :]  # from the level in the row to the one in the column
    limits = [
        ({"ignores": "b"}, decreases.max()),
        ({"never_falls": "b"}, np.triu(decreases).max()),
        ({"never_rises": "b"}, np.triu(-decreases).max()),
        ({"ignores": "red"}, np.ptp(predictions, axis=-1).max()),
        ({"never_falls": "red"}, max(0, (predictions - predictions[..., :1]).max())),
    ]
    for claim, limit in limits:
        assert theory.check(GRID_BOUNDS, **claim, tolerance=limit), claim
        if limit:
            rows = theory.check(GRID_BOUNDS, **claim, tolerance=limit - 0.5).counterexample
            assert np.ptp(theory.predict(rows)) == limit
            assert len(rows.merge(GRID)) == 2
            assert len(rows.drop(columns=["b"] if "b" in claim.values() else ONE_HOT_COLUMNS).drop_duplicates()) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_diff_has_exactly_the_pairs_of_rules_that_disagree(seed):
    first = restrict_to_grid(make_overlapping_theory(seed, 8))
    second = restrict_to_grid(make_overlapping_theory(seed + 100, 8))
    tolerance = seed % 3 * 2.5
    differs = np.abs(first.predict(GRID) - second.predict(GRID)) > tolerance
    fired = np.column_stack([first.apply(GRID), second.apply(GRID)])
    expected = Counter(map(tuple, fired[differs].tolist()))

    assert {pair.rules for pair in first.diff(second, tolerance=tolerance).pairs} == set(expected)
    pairs = first.diff(second, GRID, tolerance).pairs
    assert {pair.rules: pair.rows for pair in pairs} == expected
    assert [pair.rows for pair in pairs] == sorted(expected.values(), reverse=True)
    for pair in pairs[::8]:
        described = (
            compute_body_mask(pair.conditions)
            & ~compute_any_rule_mask(first, pair.unless[0])
            & ~compute_any_rule_mask(second, pair.unless[1])
        )
        assert (described == (fired == pair.rules).all(axis=1)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_possibilities_by_rule_are_exact(seed, monkeypatch):
    def reject_box_count(n_boxes):
        raise px.TheoryError("too many")

    monkeypatch.setattr("psyke_ext.reasoning.possibilities.check_box_count", reject_box_count)
    theory = make_overlapping_theory(seed, 10)
    known = [{}, {"a": 3}, {"b": 1, "red": 0}, {"green": 1}][seed % 4]
    matches_known = (GRID[list(known)] == list(known.values())).all(axis=1).to_numpy()
    fired = theory.apply(GRID)
    regions = theory.possible(known).regions
    assert [region.rule for region in regions] == sorted(set(fired[matches_known]))
    for region in regions:
        described = compute_body_mask(region.conditions) & ~compute_any_rule_mask(theory, region.unless)
        assert (described == (fired == region.rule))[matches_known].all()


def make_wide_theory(last_threshold=0):
    """Return 30 rules over 90 features, which form 3 ** 30 disjoint boxes."""
    names = [f"x{index}" for index in range(90)]
    bodies = [[px.Interval(name, low=0) for name in names[start : start + 3]] for start in range(0, 90, 3)]
    bodies[-1][-1] = px.Interval("x89", low=last_threshold)
    rules = [*(px.Rule(body, px.Label("yes")) for body in bodies), px.Rule([], px.Label("no"))]
    return px.Theory(rules, px.Schema([px.Feature(name) for name in names], "y", ("no", "yes")))


def test_queries_succeed_with_too_many_boxes_to_enumerate():
    theory = make_wide_theory()
    assert theory.check(never_falls="x89")
    assert theory.predict(theory.check(ignores="x89").counterexample).tolist() == ["yes", "no"]
    assert "whatever the rest is, unless one of 30 earlier rules holds (rule 31)" in str(theory.possible())

    difference = pickle.loads(pickle.dumps(theory.diff(make_wide_theory(last_threshold=5))))
    assert str(difference).splitlines()[:4] == [
        "The theories disagree in 1 pair of rules.",
        "1. Rule 30 of the first theory, and rule 31 of the second:",
        "   if x87 > 0 and x88 > 0 and 0 < x89 <= 5",
        "   unless one of 29 earlier rules of the first theory holds",
    ]
    assert difference.to_frame()[["first_rule", "second_rule"]].to_numpy().tolist() == [[30, 31]]
    with pytest.raises(px.TheoryError, match="too many regions to list"):
        difference.to_frame(by="regions")
    with pytest.raises(px.ParameterError, match="by must be"):
        difference.to_frame(by="boxes")


def test_step_limit_raises_instead_of_proving(monkeypatch):
    monkeypatch.setattr("psyke_ext.reasoning.box_search.MAX_STEPS", 1)
    with pytest.raises(px.TheoryError, match="too many ways"):
        make_overlapping_theory(1, 3).check(GRID_BOUNDS, ignores="b", tolerance=99)
