"""Explanations, counterfactuals, proofs and diffs of theories that defer or keep equations within bounds."""

import math
import random
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import psyke_ext as px
from psyke_ext.rules.response import Response
from tests.reasoning.test_explanations import compute_reference_cost
from tests.support.certified_theories import make_credit_theory, make_probability_theory
from tests.support.discrete_theories import (
    DISCRETE_VALUES,
    add_bounds_and_deferrals,
    list_one_hot_rows,
    make_discrete_row,
    make_discrete_theory,
    make_one_hot_theory,
    sample_desired_outcome,
)
from tests.support.theories import compute_reference_prediction, find_matching_rules

# Every row that meets GRID_BOUNDS, so that brute force sees all that a proof does.
GRID_BOUNDS = [px.Interval("a", -1, 8, missing=True), px.Interval("b", -1, 8)]
VALUES = {"a": [*range(9), None], "b": range(9), "colour": ["red", "-", "missing", None], "flag": [False, True]}
GRID = pd.DataFrame(list(product(*VALUES.values())), columns=list(VALUES))
DEFERRED_ROW = {"debt": 40, "job": "none"}


def is_deferred(theory, rows):
    return np.array([index >= 0 and theory.rules[index].output == px.Defer() for index in theory.apply(rows)])


def make_bounded_theory(seed):
    """Return a regression theory with bounded equations, a default rule and no deferrals."""
    theory = make_discrete_theory(seed, classes=None)
    default = px.Rule([], px.Linear(1, [px.Term("a", 2, 2), px.Term("b", -3)]))
    return add_bounds_and_deferrals(px.Theory([*theory.rules, default], theory.schema), seed, defer_probability=0)


def make_equation_theory(equation, kind="numeric"):
    features = [px.Feature(name, kind, low=0, high=10) for name in "xz"]
    return px.Theory([px.Rule([], equation)], px.Schema(features))


@pytest.mark.parametrize("seed", range(40))
def test_a_counterfactual_is_the_cheapest_that_brute_force_finds(seed):
    rng = random.Random(seed)
    theory = add_bounds_and_deferrals(make_discrete_theory(seed), seed)
    row = make_discrete_row(rng)
    options = [{row[name], *values} for name, values in DISCRETE_VALUES.items()]
    others = [dict(zip(row, values, strict=True)) for values in product(*options)]
    outcomes = []
    for other in others:
        fired = [theory.rules[index].output for index in find_matching_rules(theory, other)[:1]]
        outcomes.append(px.Defer() if fired == [px.Defer()] else compute_reference_prediction(theory, other))
    bounds = [(bound, bound) for rule in theory.rules for bound in rule.output.bounds if math.isfinite(bound)]

    for desired_outcome in [
        px.Defer(),
        sample_desired_outcome(theory, rng),
        sample_desired_outcome(theory, rng),
        *bounds,
    ]:
        if isinstance(desired_outcome, tuple):
            is_satisfied = [
                isinstance(outcome, float) and desired_outcome[0] <= outcome <= desired_outcome[1]
                for outcome in outcomes
            ]
        else:
            is_satisfied = [outcome == desired_outcome for outcome in outcomes]
        costs = [
            compute_reference_cost(theory, row, other)
            for other, is_met in zip(others, is_satisfied, strict=True)
            if is_met
        ]
        change = theory.counterfactual(row, desired_outcome)
        assert (math.inf if change is None else change.cost) == pytest.approx(min(costs, default=math.inf))
        assert change is None or is_satisfied[others.index(row | change.changes)]


@pytest.mark.parametrize("seed", range(15))
def test_proofs_about_bounded_equations_are_tight(seed):
    """Each statement holds with the tolerance that brute force finds, and fails with a slightly smaller one."""
    theory = make_bounded_theory(seed)
    predictions = theory.predict(GRID).reshape([len(values) for values in VALUES.values()])
    claims = []
    for axis, name in enumerate(["a", "b", "flag"]):
        along_feature = np.moveaxis(predictions, list(VALUES).index(name), -1)
        decreases = along_feature[..., :, None] - along_feature[..., None, :]
        claims.append(({"ignores": name}, decreases.max()))
        if axis < 2:
            between_numbers = np.triu(decreases[..., :9, :9])
            claims += [({"never_falls": name}, between_numbers.max()), ({"never_rises": name}, -between_numbers.min())]
    claims.append(({"then": predictions.min()}, np.ptp(predictions)))
    for claim, max_difference in claims:
        assert theory.check(GRID_BOUNDS, **claim, tolerance=max_difference, seen_only=True)
        if max_difference:
            rows = theory.check(GRID_BOUNDS, **claim, tolerance=max_difference - 0.01, seen_only=True).counterexample
            refuting_predictions = theory.predict(rows)
            assert (
                refuting_predictions[0] - predictions.min()
                if "then" in claim
                else abs(refuting_predictions[0] - refuting_predictions[1])
            ) == max_difference
            assert not theory.check(**claim, tolerance=max_difference - 0.01)


@pytest.mark.parametrize("seed", range(20))
def test_bounded_equations_on_one_hot_columns(seed):
    theory = add_bounds_and_deferrals(make_one_hot_theory(seed, classes=None), seed, defer_probability=0)
    predictions = theory.predict(pd.DataFrame(list_one_hot_rows())).reshape(5, 3, 3)
    for name, axis in {"age": 0, "size_s": 1, "city_b": 2}.items():
        max_difference = np.ptp(predictions, axis=axis).max()
        when = px.Interval("age", -1, 4)
        assert theory.check(when, ignores=name, tolerance=max_difference, seen_only=True)
        assert not max_difference or not theory.check(
            when, ignores=name, tolerance=max_difference - 0.01, seen_only=True
        )


@pytest.mark.parametrize("seed", range(25))
def test_max_difference_of_continuous_equations_matches_a_fine_grid(seed):
    rng = random.Random(seed)
    box = [px.Interval(name, -5, 5) for name in "xz"]

    def make_theory():
        terms = [px.Term(name, rng.uniform(-1, 1)) for name in "xz"]
        equation = px.Linear(rng.uniform(-1, 1), terms, low=rng.uniform(-2, 0), high=rng.uniform(0, 2))
        return replace(make_equation_theory(equation), rules=[px.Rule(box, equation)])

    first, second = make_theory(), make_theory()
    grid = np.dstack(np.meshgrid(*[np.linspace(-5, 5, 201)[1:]] * 2)).reshape(-1, 2)
    max_difference = np.abs(first.predict(grid) - second.predict(grid)).max()
    assert first.diff(second, tolerance=max_difference - 1e-9)
    assert not first.diff(second, tolerance=max_difference + 0.2)  # a step of 0.05 in two features of two equations


def test_difference_between_the_bounds_is_found():
    steep = px.Linear(-7000, [px.Term("x", 1000), px.Term("z", 0.001)], low=0, high=1)
    theory = make_equation_theory(steep)
    verdict = theory.check(px.Interval("z", 0, 10), ignores="z", tolerance=0.005)
    assert abs(np.diff(theory.predict(verdict.counterexample))) > 0.005
    assert theory.check(px.Interval("z", 0, 10), ignores="z", tolerance=0.011)
    assert theory.diff(make_equation_theory(replace(steep, intercept=-7000.1)))
    assert theory.check(then=(0, 1))
    assert not make_equation_theory(steep.unbounded).check(then=(0, 1))


def test_equations_that_differ_only_past_their_bounds_agree():
    def make_theory_above_ten(slope):
        equation = px.Linear(0, [px.Term("x", slope)], high=1)
        return replace(make_equation_theory(equation), rules=[px.Rule([px.Interval("x", 10)], equation)])

    assert not make_theory_above_ten(0.1).diff(make_theory_above_ten(0.5))
    assert make_theory_above_ten(0.09).diff(make_theory_above_ten(0.5))


def test_step_limit_raises_instead_of_proving(monkeypatch):
    monkeypatch.setattr("psyke_ext.reasoning.output_differences.MAX_STEPS", 30)
    # Both are 0 or 1 on all integers, and differ only between them.
    single, double = (px.Linear(0, [px.Term("x", k), px.Term("z", k)], low=0, high=1) for k in (1, 2))
    schema = px.Schema(
        [px.Feature("x", "integer", low=0, high=99), px.Feature("z", "integer"), px.Feature("on", "boolean")]
    )
    theory = px.Theory([px.Rule([px.OneOf("on", [True])], single), px.Rule([], double)], schema)
    with pytest.raises(px.ParameterError, match="cannot decide"):
        theory.check(ignores="on")
    assert theory.check([px.Interval("x", 0, 3), px.Interval("z", -4, 0)], ignores="on")


@pytest.mark.parametrize("seed", range(40))
def test_a_statement_about_deferred_rows_is_never_proved(seed):
    theory = add_bounds_and_deferrals(make_discrete_theory(seed, ("x", "y", "z")), seed)
    when = make_discrete_theory(-seed - 1).rules[0].conditions[:1] if seed % 2 else ()
    region_theory = px.Theory([px.Rule([*GRID_BOUNDS, *when], px.Label("x"))], theory.schema)
    rows = GRID[region_theory.apply(GRID) == 0]
    if rows.empty:
        return
    rows = rows.assign(
        prediction=[str(prediction) for prediction in theory.predict(rows)], deferred=is_deferred(theory, rows)
    )

    def is_refuted(rows, claim):
        if "then" in claim:
            return (rows["prediction"] != "x").any()
        return (rows.groupby(["a", "b", "flag"], dropna=False)["prediction"].nunique() > 1).any()

    for claim in ({"then": "x"}, {"ignores": "colour"}):
        verdict = theory.check([*GRID_BOUNDS, *when], **claim, seen_only=True)
        unrefuted_status = "unknown" if rows["deferred"].any() else "proved"
        assert verdict.verdict == ("refuted" if is_refuted(rows[~rows["deferred"]], claim) else unrefuted_status)
        assert verdict.holds or is_deferred(theory, verdict.counterexample).all() == (verdict.verdict == "unknown")
        predicted_rows = rows[rows["prediction"] != "None"]
        if len(predicted_rows):
            verdict = theory.check([*GRID_BOUNDS, *when], **claim, seen_only=True, answered_only=True)
            assert verdict.holds != is_refuted(predicted_rows, claim)
    assert theory.check([*GRID_BOUNDS, *when], px.Defer(), seen_only=True).holds == rows["deferred"].all()


@pytest.mark.parametrize("seed", range(30))
def test_diff_equals_brute_force(seed):
    base_theory = make_discrete_theory(seed)
    first, second = add_bounds_and_deferrals(base_theory, seed), add_bounds_and_deferrals(base_theory, seed + 1)
    if seed % 2:
        second = px.Theory(second.rules[:1], second.schema)
    before, after = (
        pd.Series(t.predict(GRID)).astype(str).fillna("").mask(is_deferred(t, GRID), "?") for t in (first, second)
    )
    difference = first.diff(second, GRID)
    assert difference.share == (before != after).mean()


def test_explanation_text():
    theory = make_credit_theory()
    explanation = theory.explain(DEFERRED_ROW)
    assert (explanation.rule, explanation.output, explanation.defers) == (1, None, True)
    assert str(explanation).startswith("Ask the model for credit, by rule 2 (support 300 rows).")
    assert "The decision is whether P(bad) >= 0.15." in str(explanation)
    assert "P(bad): the model's mean 0.16" in str(explanation)
    assert "Rule 2 (ask the model) needs job = 'none'" in str(theory.explain({"debt": 40, "job": "clerk"}))
    assert str(theory.why_not(DEFERRED_ROW, "good")) == (
        "The rules do not give the row credit = 'good': they leave it to the model.\n"
        "Rule 3 holds, but rule 2 comes first."
    )
    assert str(theory.why_not(DEFERRED_ROW, px.Defer())) == "The row does get a deferral to the model."
    assert "which may give that outcome with no change" in str(theory.counterfactual(DEFERRED_ROW, "good"))
    assert theory.possible({"job": "none"}).outputs == ("bad", None, "good")
    assert "A deferral to the model is possible:" in str(theory.possible())


def test_probability_response_is_named_in_text():
    theory = make_probability_theory()
    flat = px.Theory([px.Rule([], px.Constant(0.5))], theory.schema)
    assert str(theory.explain({"debt": 99, "job": "none"})).startswith("P(bad) = 1, by rule 1")
    assert str(theory.counterfactual({"debt": 99, "job": "none"}, 0)).endswith("to 16 to get P(bad) = 0, by rule 1.")
    assert str(theory.why_not(DEFERRED_ROW, (2, None))).endswith(
        "P(bad) >= 2: P(bad) = 0.375.\nNo rule gives that outcome."
    )
    assert theory.check(never_falls="debt").statement == "P(bad) never falls as debt rises"
    assert "P(bad) = 0.125 is possible" in str(theory.possible())
    assert "P(bad) goes from ask the model to 0.5" in str(theory.diff(flat))


def test_verdict_text():
    theory = make_probability_theory()
    assert str(theory.check(then=(0, 1))).startswith(
        "Not proved: always 0 <= P(bad) <= 1.\n"
        "No row that the rules answer refutes it, but they leave others to the model.\n"
        "Take debt = 80, job = 'clerk'.\n"
        "Then rule 2 gives a deferral to the model."
    )
    proof = theory.check(then=(0, 1), answered_only=True)
    assert str(proof).startswith("Proved: always 0 <= P(bad) <= 1, on the rows that the rules answer.")
    deferred = [px.OneOf("job", ["clerk"]), px.Interval("debt", 60)]
    assert "leave all these rows to the model" in str(theory.check(deferred, ignores="debt"))
    with pytest.raises(px.ParameterError, match="predict no row"):
        theory.check(deferred, ignores="debt", answered_only=True)
    with pytest.raises(px.ParameterError, match="excludes deferred rows"):
        theory.check(then=px.Defer(), answered_only=True)


def test_diff_warns_of_different_responses():
    theory = make_credit_theory()
    stricter = px.Theory(theory.rules, replace(theory.schema, response=Response("probability", "bad", 0.1)))
    assert "the first P(bad) >= 0.15, and the second P(bad) >= 0.1." in str(theory.diff(stricter))
    assert "different things" in theory.diff(stricter)._repr_html_()
    assert "different things" not in str(theory.diff(theory))
    assert "both defer" in str(theory.diff(theory))


def test_a_change_is_confirmed_on_the_response_that_the_theory_explains():
    X = pd.DataFrame({"debt": range(100)})
    model = LogisticRegression(alpha=1e4).fit(X, np.where(X["debt"] > 70, "bad", "good"))
    (probability,) = model.predict_proba(pd.DataFrame({"debt": [61]}))[:, 0]
    assert 0.15 < probability < 0.5
    change = make_credit_theory().counterfactual({"debt": 60, "job": "clerk"}, "bad")

    class OnDebt:
        classes_ = model.classes_

        def predict(self, rows):
            return model.predict(rows[["debt"]])

        def predict_proba(self, rows):
            return model.predict_proba(rows[["debt"]])

    assert change.changes == {"debt": 61}
    assert change.holds_for(OnDebt())
    with pytest.raises(px.ParameterError, match="only rules defer"):
        make_credit_theory().counterfactual({"debt": 20, "job": "none"}, px.Defer()).holds_for(OnDebt())
