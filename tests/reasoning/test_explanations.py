import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import psyke_ext as px
from tests.support.discrete_theories import (
    DISCRETE_VALUES,
    make_discrete_row,
    make_discrete_theory,
    sample_desired_outcome,
)
from tests.support.theories import (
    THEORY_STRATEGY,
    compute_reference_prediction,
    find_matching_rules,
    make_boundary_rows,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
    satisfies_condition,
)

ROW = {"income": 30.0, "age": 22, "job": "none", "has home": False}
COARSE_GRID_THEORY = make_random_theory(14608340)  # an equation on one feature with the thresholds 0.1 and 2**53


def test_explanation_text():
    assert str(make_loan_theory().explain({**ROW, "age": 40, "has home": True})) == (
        "loan = 'grant', by rule 3 (support 20 rows, fidelity 1.000).\n"
        "It holds that (income > 20 or missing), since income is 30.\n"
        "It holds that has home = True, since has home is True.\n"
        "Rule 1 ('deny') needs age <= 25, but age is 40."
    )
    assert str(make_loan_theory().why_not({**ROW, "income": 60}, "grant")) == (
        "The row does not get loan = 'grant': loan = 'deny'.\n"
        "Rule 2 holds, but rule 1 comes first.\n"
        "Rule 3 needs has home = True, but has home is False."
    )
    assert "where size is missing" in str(make_price_theory().explain({"size": None, "city": "Bern"}))


@pytest.mark.parametrize(
    "row", [pd.Series(ROW), pd.DataFrame([ROW]), [*ROW.values(), "a note"], np.array([*ROW.values(), ""], dtype=object)]
)
def test_every_row_container_is_accepted(row):
    theory = make_loan_theory()
    assert theory.explain(row) == theory.explain(ROW)
    change = theory.counterfactual(row, "grant")
    assert change.changes == {"income": 51, "age": 26}
    assert theory.predict(change.row).tolist() == ["grant"]


@settings(max_examples=100)
@given(THEORY_STRATEGY)
def test_explanations_name_the_first_match_and_exactly_the_tests_that_fail(theory):
    for row in make_boundary_rows(theory, 10).to_dict("records"):
        explanation = theory.explain(row)
        assert explanation.rule == next(iter(find_matching_rules(theory, row)), None)
        assert explanation.output == compute_reference_prediction(theory, row)
        for blocking_rule in explanation.ruled_out:
            assert blocking_rule.failed == tuple(
                t for t in theory.rules[blocking_rule.rule].tests if not satisfies_condition(t, row)
            )
            assert blocking_rule.failed


def compute_reference_cost(theory, row, other):
    total = 0
    for feature in theory.schema.features:
        old, new = row[feature.name], other[feature.name]
        if old != new:
            distance = abs(new - (4 if old is None else old)) / 8 if feature.is_number else 0
            total += distance + (old is None or not feature.is_number)
    return total


@settings(max_examples=300)
@given(st.integers(0, 10**9))
def test_a_counterfactual_is_the_cheapest_that_brute_force_finds(seed):
    rng, theory = random.Random(seed), make_discrete_theory(seed)
    row, desired_outcome, fixed = (
        make_discrete_row(rng),
        sample_desired_outcome(theory, rng),
        rng.sample(list(DISCRETE_VALUES), rng.randint(0, 1)),
    )

    def is_desired(prediction):
        return prediction is not None and (
            prediction == desired_outcome
            if theory.schema.classes
            else desired_outcome[0] <= prediction <= desired_outcome[1]
        )

    options = [{row[name], *(() if name in fixed else values)} for name, values in DISCRETE_VALUES.items()]
    others = (dict(zip(row, values, strict=True)) for values in itertools.product(*options))
    costs = [
        compute_reference_cost(theory, row, other)
        for other in others
        if is_desired(compute_reference_prediction(theory, other))
    ]
    change = theory.counterfactual(row, desired_outcome, fixed)
    assert (math.inf if change is None else change.cost) == pytest.approx(min(costs, default=math.inf))
    if change is not None:
        assert is_desired(compute_reference_prediction(theory, {**row, **change.changes}))
        assert change.cost == pytest.approx(compute_reference_cost(theory, row, {**row, **change.changes}))
        assert all(value in DISCRETE_VALUES[name] and name not in fixed for name, value in change.changes.items())


@settings(max_examples=200)
@given(THEORY_STRATEGY)
def test_every_outcome_that_a_row_shows_can_be_reached_from_another(theory):
    assume(theory != COARSE_GRID_THEORY)  # the expected failure below covers it
    X = make_boundary_rows(theory, 12)
    for row, other in itertools.pairwise(X.to_dict("records")):
        if (prediction := compute_reference_prediction(theory, other)) is None:
            continue
        desired_outcome = (
            prediction
            if theory.schema.classes
            else (prediction - abs(prediction) / 10 - 0.5, prediction + abs(prediction) / 10 + 0.5)
        )
        change = theory.counterfactual(row, desired_outcome)
        is_proposable = all(
            not pd.isna(value) and value != "never seen" and (f.kind != "integer" or value.is_integer())
            for f, value in zip(theory.schema.features, other.values(), strict=True)
        )
        assert change is not None or not is_proposable
        assert change is None or change.holds_for(theory)


@pytest.mark.xfail(strict=True, reason="the nearest rounded value above a threshold overshoots the desired range")
def test_outcome_between_a_threshold_and_the_next_rounded_value_is_reachable():
    theory = COARSE_GRID_THEORY
    assert theory.predict([{"_": math.nextafter(0.1, 1)}]) == pytest.approx([7])
    assert theory.counterfactual({"_": 0}, (5.8, 8.2)) is not None


def test_equation_is_solved_with_round_numbers_inside_the_range():
    row = pd.DataFrame({"size": np.int16([100]), "city": pd.Categorical(["Rome"], ["Rome", "Oslo"])})
    change = make_price_theory().counterfactual(row, (30.1, None))
    assert str(change) == "Change size from 100 to 135 and city from 'Rome' to 'Oslo' to get price = 30.25, by rule 1."
    assert change.row["city"].dtype == row["city"].dtype
    assert not change.holds_for(lambda X: np.zeros(len(X)))
    assert make_price_theory().counterfactual(row, (30.1, 30.11)).changes["size"] == 134.4
    assert make_price_theory().counterfactual(row, (100, None)) is None
    assert make_price_theory().counterfactual(row, (30, None), fixed="city") is None


@settings(max_examples=100)
@given(st.integers(0, 10**9))
def test_possible_regions_are_exactly_where_each_rule_fires(seed):
    rng, theory = random.Random(seed), make_discrete_theory(seed)
    known = dict(rng.sample(sorted(make_discrete_row(rng).items()), rng.randint(0, 2)))
    regions = theory.possible(known).regions
    assert not {name for region in regions for c in region.conditions for name in c.features} & set(known)
    for _ in range(40):
        row = {**make_discrete_row(rng, unseen=False), **known}
        matching_rules = [
            region.rule for region in regions if all(satisfies_condition(c, row) for c in region.conditions)
        ]
        assert matching_rules == find_matching_rules(theory, row)[:1]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda t: t.explain({"age": 3}), "no column named 'income'"),
        (lambda t: t.explain([ROW, ROW]), "one row"),
        (lambda t: t.explain({**ROW, "age": "old"}), "'age' must hold numbers"),
        (lambda t: t.counterfactual(ROW, "maybe"), "no class 'maybe'"),
        (lambda t: t.counterfactual(ROW, "grant", fixed=["Age"]), "no feature named 'Age'"),
        (lambda t: t.possible({"salary": 3}), "no feature named 'salary'"),
        (lambda t: make_price_theory().why_not({"size": 1, "city": "Rome"}, (5, 2)), "range"),
    ],
)
def test_invalid_arguments_are_rejected(action, message):
    with pytest.raises(px.PsykeError, match=message):
        action(make_loan_theory())


def test_caveat_names_the_explainer_method():
    theory = make_loan_theory()
    results = {
        "rule": theory.explain(ROW),
        "reasons": theory.why_not(ROW, "grant"),
        "counterfactual": theory.counterfactual(ROW, "grant"),
        "check": theory.check(ignores="job"),
    }
    for method, result in results.items():
        *body, last = repr(result).splitlines()
        assert last.startswith("This is about the")
        assert f"px.Explainer(model, X).{method}(" in last
        assert str(result).startswith("\n".join(body))
        assert result.with_caveat("add --model").endswith("To ask the model, add --model.")
