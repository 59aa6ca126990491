"""Lookups and products in each Prolog, compared with Python."""

import math
import random

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.formats.prolog import syntax
from tests.formats.prolog.test_reasoning import generate_expected_goals
from tests.support.prolog_runner import build_agreement_goals, find_failing_goals
from tests.support.tariff_theories import (
    generate_grid_queries,
    make_additive_tariff,
    make_multiplicative_tariff,
    make_random_tariff,
    make_wide_tariff,
)
from tests.support.theories import make_boundary_rows


def test_the_rules_agree_with_predict(prolog):
    n_theories, n_rows = {"swipl": (40, 10), "gprolog": (15, 8), "tuprolog": (3, 3), "tau": (5, 3)}[prolog]
    texts, goals = [], []
    for number, theory in enumerate(
        [make_additive_tariff(), make_multiplicative_tariff(), *map(make_random_tariff, range(n_theories))]
    ):
        X = make_boundary_rows(theory, n_rows)
        texts += [theory.to_prolog(f"t{number}", library=False), px.to_facts(X, theory, f"t{number}")]
        goals += build_agreement_goals(theory, f"t{number}", X)
    assert find_failing_goals(prolog, texts, goals) == []


def test_product_keeps_precision_and_clips_its_exponent(prolog):
    product = px.Product(7, [px.Factor("x", 1.7, origin=-2, step=3)])
    theory = px.Theory([px.Rule([], product)], px.Schema([px.Feature("x")], "y"))
    values = [1, 1000.1, -1000.1, 1e9, -1e9]
    predictions = theory.predict(pd.DataFrame({"x": values})).tolist()
    literal = syntax.format_numeric_literal
    goals = [
        f"y({literal(value)}, Y), Y > {literal(y * (1 - 1e-12))}, Y < {literal(y * (1 + 1e-12))}"
        for value, y in zip(values, predictions, strict=True)
    ]
    assert find_failing_goals(prolog, [theory.to_prolog(library=False)], goals) == []


def test_clause_mirrors_the_printed_rule():
    text = make_multiplicative_tariff().to_prolog()
    assert "premium__by(Region, ['it\\'s south' = 0.85, north = 1.1, missing = 1.05], 1, RegionFactor)" in text
    assert "premium__powers([1.03 ** (AgeUsed - 40), 0.98 ** ((IncomeUsed - 50000) / 10000)], Growth)" in text
    assert "Premium is 200 * Growth * SmokerFactor * RegionFactor." in text


def generate_boundary_queries(seed, n_queries):
    rng = random.Random(seed)
    theory = make_random_tariff(seed)
    for row in make_boundary_rows(theory, n_queries).to_dict("records"):
        yield theory, row, rng.choice([(7.01, math.inf), (2.51, 3.51), (-math.inf, -0.01)]), ()


@pytest.mark.parametrize("prolog", ["swipl", "gprolog"], indirect=True)
@pytest.mark.parametrize("generate_queries", [generate_grid_queries, generate_boundary_queries])
def test_prolog_reasons_as_python_does(prolog, generate_queries):
    n_theories, n_queries = {"swipl": (15, 5), "gprolog": (3, 4)}[prolog]
    texts, goals = [], []
    for seed in range(n_theories):
        for theory, *query in generate_queries(seed, n_queries):
            goals += generate_expected_goals(theory, f"t{seed}", *query)
        texts.append(theory.to_prolog(f"t{seed}"))
    assert find_failing_goals(prolog, texts, goals) == []


def test_counterfactual_search_scales_to_millions_of_category_combinations(swipl):
    theory, row = make_wide_tariff()
    assert (
        find_failing_goals(
            "swipl", [theory.to_prolog()], list(generate_expected_goals(theory, "y", row, (250, math.inf)))
        )
        == []
    )


def test_regions_and_changes_of_a_tariff(prolog):
    equation = "within(open, 900, product(300, [factor(age, 1.03, 40, 1), by(region, [_|_], 1)]))"
    row = "[age = 40, income = 50000, smoker = true, region = east]"
    goals = [
        f"premium_possible_outputs([age > 70], [{equation}])",
        f"premium_change({row}, at_most(210), [age, income], [smoker = false], Cost), Cost =:= 1",
        f"premium_change({row}, 250, [age], [income = New], _), New > 69413.58, New < 69413.6",
    ]
    assert find_failing_goals(prolog, [make_multiplicative_tariff().to_prolog()], goals) == []
