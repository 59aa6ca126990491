"""Simplifying, partitioning and restating keep deferrals, bounds, the response and the certificate."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import psyke_ext as px
from psyke_ext.rules.response import Response
from psyke_ext.rules.risk import Risk
from tests.support.certified_theories import attach_certificate, make_random_certified_theory
from tests.support.theories import (
    compute_reference_prediction,
    find_matching_rules,
    make_boundary_rows,
    to_nullable_list,
)


def list_outcomes(theory, rows):
    outcomes = []
    for row in rows.to_dict("records"):
        first_outputs = [theory.rules[index].output for index in find_matching_rules(theory, row)[:1]]
        outcomes.append("deferred" if first_outputs == [px.Defer()] else (compute_reference_prediction(theory, row),))
    return outcomes


@pytest.mark.parametrize("seed", range(30))
def test_simplify_and_disjoint_change_no_outcome(seed):
    theory = make_random_certified_theory(seed)
    rows = make_boundary_rows(theory, 60)
    for rewritten in (theory.simplify(), theory.disjoint(), theory.disjoint().simplify()):
        assert list_outcomes(rewritten, rows) == list_outcomes(theory, rows)
        assert rewritten.schema == theory.schema
        assert str(rewritten.certificate) == str(theory.certificate)


@pytest.mark.parametrize("output", [px.Label("bad"), px.Defer()])
def test_merged_rules_get_the_risk_of_all_their_rows(output):
    rng = random.Random(0)
    rows = pd.DataFrame(
        {"probability": [rng.random() for _ in range(40)], "is_bad": [rng.random() < 0.3 for _ in range(40)]}
    )

    def make_rule(low, high):
        rule_rows = rows[low + 1 : high + 1]
        risk = Risk("bad", rule_rows["probability"].mean(), rule_rows["is_bad"].mean(), len(rule_rows))
        return px.Rule([px.Interval("x", low, high)], output, len(rule_rows), risk=risk)

    schema = px.Schema([px.Feature("x")], classes=("bad", "good"))
    (merged,) = px.Theory([make_rule(-1, 9), make_rule(9, 39)], schema).simplify().rules
    assert (merged.risk.probability, merged.risk.observed, merged.risk.n_rows) == pytest.approx((*rows.mean(), 40))
    (merged,) = px.Theory([make_rule(-1, 9), replace(make_rule(9, 39), risk=None)], schema).simplify().rules
    assert merged.risk is None


def test_restate_keeps_everything_unless_a_threshold_moves():
    X = pd.DataFrame({"debt": np.random.default_rng(0).uniform(0, 100, 60)})
    scaler = StandardScaler().set_output(transform="pandas").fit(X)
    schema = px.Schema([px.Feature("debt")], "credit", response=Response("probability", "bad"))
    equation = px.Linear(0.5, [px.Term("debt", 0.75)], low=0, high=1)
    rules = [px.Rule([px.Interval("debt", -0.2, 0.2)], px.Defer()), px.Rule([], equation)]
    theory = attach_certificate(px.Theory(rules, schema), tolerance=0.1)

    restated = px.restate(theory, scaler, X)
    new_rows = pd.DataFrame({"debt": np.linspace(-50, 150, 400)})
    np.testing.assert_allclose(restated.predict(new_rows), theory.predict(scaler.transform(new_rows)), atol=1e-12)
    assert {0, 1, None} <= set(to_nullable_list(restated.predict(new_rows)))
    assert restated.schema.response == schema.response
    assert str(restated.certificate) == str(theory.certificate)
    with pytest.warns(px.PsykeWarning, match="certificate is dropped"):
        assert px.restate(theory, scaler, X, exact=False).certificate is None
