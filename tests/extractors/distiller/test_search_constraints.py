"""Distiller with previous rules, pinned rules, threshold steps and monotonicity constraints."""

import itertools

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.rules.premises import flatten_conditions
from tests.support.engine_assertions import assert_all_formats_agree

FAST_PARAMETERS = {"n_samples": 1500, "n_jobs": 1}


def make_applicants(seed, n_rows=800):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 80, n_rows), "income": rng.uniform(0, 100, n_rows).round(1)})
    X["job"] = rng.choice(["clerk", "none", "owner"], n_rows)
    return X.assign(income=X["income"].mask(rng.random(n_rows) < 0.05))


X = make_applicants(0)


def predict_score(rows):
    """Return a score that increases with income except for a dip, and peaks in age."""
    income = rows["income"].fillna(30)
    return income / 20 - 2.5 * income.between(55, 70) - abs(rows["age"] - 47) / 12 - 2 * (rows["job"] == "none")


def predict_decision(rows):
    return np.where(predict_score(rows) > 0.3, "grant", "deny")


def predict_grade(rows):
    return np.array(["poor", "fair", "good"])[np.digitize(predict_score(rows), [-0.5, 1.2])]


@pytest.fixture(scope="module")
def previous_theory():
    return px.Distiller(predict_decision, max_rules=6, **FAST_PARAMETERS).extract(X)


@pytest.mark.parametrize(
    ("model", "output"), [(predict_decision, "constant"), (predict_score, "constant"), (predict_score, "linear")]
)
def test_start_from_is_unchanged_for_same_model_and_rows(model, output):
    first = px.Distiller(model, max_rules=5, output=output, **FAST_PARAMETERS).extract(X)
    repeated = px.Distiller(model, max_rules=5, output=output, start_from=first, random_state=7, **FAST_PARAMETERS).fit(
        X
    )
    assert not repeated.revision_
    assert [str(rule) for rule in repeated.theory_.rules] == [str(rule) for rule in first.rules]


def test_new_rows_keep_more_rules_than_a_fresh_search_does(previous_theory):
    fresh = (
        px.Distiller(predict_decision, max_rules=6, **FAST_PARAMETERS)
        .extract(make_applicants(1))
        .changes_from(previous_theory)
    )
    revised = (
        px.Distiller(predict_decision, max_rules=6, start_from=previous_theory, **FAST_PARAMETERS)
        .extract(make_applicants(1))
        .changes_from(previous_theory)
    )
    assert len(revised.kept + revised.moved) > len(fresh.kept + fresh.moved)


def test_warm_start_updates_only_the_changed_rule():
    def make_age_predictor(age):
        return lambda rows: np.where((rows["job"] == "none") | (rows["age"] <= age), "deny", "grant")

    first = px.Distiller(make_age_predictor(25), default_class="grant", **FAST_PARAMETERS).extract(X)
    second = px.Distiller(make_age_predictor(40), default_class="grant", start_from=first, **FAST_PARAMETERS).fit(X)
    assert (second.predict(make_applicants(2)) == make_age_predictor(40)(make_applicants(2))).all()
    assert [str(rule) for rule in second.revision_.changed] == ["if age <= 40 then 'deny'"]
    assert len(second.revision_.kept) == 2


def test_previous_rules_are_adapted_to_limits_and_changed_columns(previous_theory):
    votes = px.Rule([px.AtLeast(1, [px.Interval("age", 70), px.OneOf("job", ["none"])])], px.Defer())
    start = px.Theory([votes, *previous_theory.rules], previous_theory.schema)
    others = X[X["job"] != "owner"].drop(columns="age")
    model = px.Oracle(lambda rows: predict_decision(rows.assign(age=40)))
    theory = px.Distiller(model, max_rules=3, max_features=1, start_from=start, **FAST_PARAMETERS).extract(others)
    assert len(theory.rules) <= 3
    assert all(len(rule.features) <= 1 for rule in theory.rules)


def test_pinned_rules_come_first_and_search_covers_remaining_rows(tmp_path, swipl):
    pinned_rules = [
        px.Rule([px.Interval("age", high=21)], px.Defer()),
        px.Rule([px.OneOf("job", ["owner"])], px.Label("deny")),
    ]
    theory = px.Distiller(
        predict_decision, max_rules=7, keep=pinned_rules, steps={"age": 5}, **FAST_PARAMETERS
    ).extract(X)
    assert [(rule.conditions, rule.output.canonical) for rule in theory.rules[:2]] == [
        (pinned_rule.conditions, pinned_rule.output) for pinned_rule in pinned_rules
    ]
    assert theory.rules[1].support == ((X["age"] > 21) & (X["job"] == "owner")).sum()
    rest = X[theory.apply(X) > 1]
    assert len(theory.rules) <= 7
    assert np.mean(theory.predict(rest) == predict_decision(rest)) > 0.9
    assert_all_formats_agree(theory, X[:30], tmp_path)


@pytest.mark.parametrize("is_warm_start", [False, True])
def test_thresholds_lie_on_their_steps(previous_theory, is_warm_start):
    steps = {"age": 5, "income": 0.3}
    theory = px.Distiller(
        predict_decision, steps=steps, start_from=previous_theory if is_warm_start else None, **FAST_PARAMETERS
    ).extract(X)
    thresholds = [
        (condition.feature, threshold)
        for rule in theory.rules
        for condition in flatten_conditions(rule.conditions)
        for threshold in condition.thresholds
    ]
    assert {name for name, _ in thresholds} == set(steps)
    assert all(
        round(10 * threshold) % round(10 * steps[name]) == 0 and threshold == round(threshold, 1)
        for name, threshold in thresholds
    )


@pytest.mark.parametrize(
    ("model", "parameters", "min_fidelity"),
    [
        (predict_decision, {}, 0.75),
        (predict_decision, {"default_class": "grant"}, 0.75),
        (predict_grade, {"order": ["poor", "fair", "good"]}, 0.6),
        (predict_score, {}, 0.55),
        (predict_score, {"output": "linear"}, 0.55),
        (predict_score, {"keep": px.Rule([px.Interval("income", low=95)], px.Constant(2))}, 0.5),
    ],
)
def test_monotonicity_holds_on_a_grid_and_is_proved(model, parameters, min_fidelity):
    theory = px.Distiller(model, never_falls="income", never_rises=["age"], **parameters, **FAST_PARAMETERS).extract(X)
    order = parameters.get("order")
    assert theory.check(never_falls="income", order=order)
    assert theory.check(never_rises="age", order=order)
    assert "income" in theory.features
    grid = pd.DataFrame(
        itertools.product(["clerk", "none", "pilot"], range(10, 90), range(-5, 110)), columns=["job", "age", "income"]
    )
    predictions = pd.Series(theory.predict(grid))
    if theory.schema.classes:
        predictions = predictions.map((order or ["deny", "grant"]).index)
    levels = predictions.to_numpy(float).reshape(3, 80, 115)
    assert (np.diff(levels, axis=2) >= 0).all()
    assert (np.diff(levels, axis=1) <= 0).all()
    assert (
        np.average([rule.fidelity for rule in theory.rules], weights=[rule.support for rule in theory.rules])
        > min_fidelity
    )


def test_monotonicity_overrides_previous_rules(previous_theory):
    assert not previous_theory.check(never_falls="income")
    assert (
        px.Distiller(predict_decision, start_from=previous_theory, never_falls="income", **FAST_PARAMETERS)
        .extract(X)
        .check(never_falls="income")
    )


@pytest.mark.filterwarnings("ignore:the rules find")
@pytest.mark.parametrize(
    "parameters",
    [
        {"never_rises": "income", "order": ["deny", "grant"]},
        {"default_class": "grant"},
        {"default_class": "deny"},
        {"class_weight": {"grant": 8, "deny": 1}},
    ],
)
def test_warm_start_with_new_parameters_matches_cold_start(previous_theory, parameters):
    fresh, revised = (
        px.Distiller(predict_decision, max_rules=6, start_from=start, **parameters, **FAST_PARAMETERS).extract(X)
        for start in (None, previous_theory)
    )
    weights = pd.Series(predict_decision(X)).map(parameters.get("class_weight", {"grant": 1, "deny": 1}))
    scores = [np.average(theory.predict(X) == predict_decision(X), weights=weights) for theory in (fresh, revised)]
    assert scores[1] > scores[0] - 0.02


def test_monotonicity_contradicting_the_model_warns_without_order():
    with pytest.warns(px.PsykeWarning) as caught:
        px.Distiller(predict_decision, never_rises="income", **FAST_PARAMETERS).extract(X)
    assert "sorted as 'deny' < 'grant', the model mostly goes the other way" in str(caught[0].message)


def test_costs_distinguish_expensive_and_cheap_constraints():
    costs = px.Distiller(predict_decision, never_rises="income", steps={"age": 1}, **FAST_PARAMETERS).costs(X)["cost"]
    assert costs.index.tolist() == ["steps of age", "never rises with income ('deny' < 'grant')", "all"]
    assert costs.iloc[1] > 0.08 > abs(costs["steps of age"])


def test_front_respects_pinned_rules(previous_theory):
    front = px.Distiller(predict_decision, max_rules=4, keep=previous_theory.rules[0], **FAST_PARAMETERS).front(X)
    assert all(theory.rules[0].conditions == previous_theory.rules[0].conditions for theory in front.theories)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"steps": {"job": 2}}, "'job' is categorical"),
        ({"steps": {"age": 0}}, "step of 'age' must be a finite number > 0"),
        ({"never_falls": "wage"}, "no feature named 'wage'"),
        ({"never_falls": "age", "never_rises": "age"}, "must be disjoint"),
        ({"start_from": "old.json"}, "Theory.load"),
        ({"keep": [px.Rule([], px.Label("deny"))]}, "default_class"),
        ({"keep": px.Rule([px.Interval("age", 30)], px.Label("maybe"))}, "rule 1 of keep does not match"),
        (
            {"keep": [px.Rule([px.Interval("age", age)], px.Label("deny")) for age in (70, 60, 60)], "max_rules": 2},
            "at least 3",
        ),
        (
            {"keep": px.Rule([px.Interval("income", 90)], px.Label("deny")), "never_falls": "income"},
            "conflict with the monotonicity constraint",
        ),
    ],
)
def test_invalid_constraint_is_rejected(parameters, message):
    with pytest.raises(px.ParameterError, match=message):
        px.Distiller(predict_decision, **parameters, **FAST_PARAMETERS).extract(X)


def test_revision_lists_every_change_type():
    schema = px.Schema([px.Feature(name) for name in "abcde"], classes=["no", "yes"])

    def build_theory(*tests):
        rules = [px.Rule([px.Interval(name, low=threshold)], px.Label("yes")) for name, threshold in tests]
        return px.Theory([*rules, px.Rule([], px.Label("no"))], schema)

    before = build_theory(("a", 1), ("b", 1), ("c", 1), ("d", 1), ("a", 0))
    revision = build_theory(("b", 1), ("c", 1), ("a", 1), ("e", 1), ("a", -1)).changes_from(before)
    assert revision.steps == (
        *(("kept", 1, 0), ("kept", 2, 1), ("moved", 0, 2), ("added", None, 3)),
        *(("changed", 4, 4), ("kept", 5, 5), ("dropped", 3, None)),
    )
    assert revision.dropped == [before.rules[3]]
    assert revision.to_frame()["old"].fillna(0).tolist() == [2, 3, 1, 0, 5, 6, 4]
