"""Rules that defer, and equations that are clipped to bounds."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.certified_theories import (
    CREDIT_PREDICTIONS,
    PROBABILITY_PREDICTIONS,
    make_credit_rows,
    make_credit_theory,
    make_probability_rows,
    make_probability_theory,
    make_random_certified_theory,
)
from tests.support.theories import make_boundary_rows, to_nullable_list


def test_a_deferred_row_has_a_rule_but_no_prediction():
    theory = make_credit_theory()
    assert theory.predict(make_credit_rows()).tolist() == CREDIT_PREDICTIONS
    assert theory.apply(make_credit_rows()).tolist() == [0, 1, 1, 2, 2]
    assert np.isnan(theory.predict_proba(make_credit_rows())).all(axis=1).tolist() == [False, True, True, False, False]
    assert to_nullable_list(make_probability_theory().predict(make_probability_rows())) == PROBABILITY_PREDICTIONS


@pytest.mark.parametrize("classes", [(False, True), (0, 1), (0.0, 1.0)], ids=str)
def test_a_deferral_is_not_a_class_and_the_dtype_does_not_depend_on_the_rows(classes):
    schema = px.Schema([px.Feature("a")], "y", classes, np.array(classes).dtype.name)
    theory = px.Theory([px.Rule([px.Interval("a", low=1)], px.Defer()), px.Rule([], px.Label(classes[0]))], schema)
    assert theory.predict([[2], [0]]).tolist() == [None, classes[0]]
    assert theory.predict([[0]]).dtype == theory.predict([[2]]).dtype


def test_a_deferring_rule_prints_as_advice_and_not_as_a_value():
    theory = make_probability_theory()
    assert "2. if debt > 50.5 then ask the model  [support 100 rows]" in str(theory)
    assert theory.to_frame()["output"].tolist()[1:] == ["ask the model", 0.125]
    assert str(px.Theory([px.Rule([], px.Defer())], px.Schema())).endswith("1. always ask the model")


@pytest.mark.parametrize("seed", range(15))
def test_rewriting_the_rules_preserves_predictions_and_deferrals(seed):
    theory = make_random_certified_theory(seed)
    rows = make_boundary_rows(theory, 60)

    def get_deferral_mask(candidate):
        return [rule_index >= 0 and candidate.rules[rule_index].output.defers for rule_index in candidate.apply(rows)]

    for rewritten in (theory.simplify(), theory.disjoint(), pickle.loads(pickle.dumps(theory))):
        assert to_nullable_list(rewritten.predict(rows)) == to_nullable_list(theory.predict(rows))
        assert get_deferral_mask(rewritten) == get_deferral_mask(theory)
        assert rewritten.certificate.n_answered == theory.certificate.n_answered


@pytest.mark.parametrize(
    ("bounds", "expected", "suffix"),
    [
        ({}, [-3, 0.5, 7], ""),
        ({"low": 0}, [0, 0.5, 7], " (at least 0)"),
        ({"high": 1}, [-3, 0.5, 1], " (at most 1)"),
        ({"low": 0, "high": 1}, [0, 0.5, 1], " (kept within 0 and 1)"),
    ],
)
def test_an_equation_is_clipped_to_its_printed_bounds(bounds, expected, suffix):
    equation = px.Linear(-3, [px.Term("a", 2, fill=1.75)], **bounds)
    theory = px.Theory([px.Rule([], equation)], px.Schema([px.Feature("a")]))
    assert theory.predict(pd.DataFrame({"a": [0, None, 5]})).tolist() == expected
    assert [equation.value_for({"a": value}) for value in (0, None, 5)] == expected
    assert str(equation) == f"-3 + 2 * a{suffix}"
    assert px.Theory.from_json(theory.to_json()) == theory


@pytest.mark.parametrize(("low", "high"), [(1, 0), (1, 1), (math.nan, 1), (math.inf, math.inf)])
def test_empty_bounds_are_rejected(low, high):
    with pytest.raises(px.TheoryError, match="must satisfy low < high"):
        px.Linear(0, low=low, high=high)


def test_clip_to_range_changes_only_numeric_outputs():
    assert px.Linear(0, low=0.25, high=9).clip_to_range(0, 1) == px.Linear(0, low=0.25, high=1)
    assert [px.Constant(value).clip_to_range(0, 1).value for value in (-2, 0.5, 2)] == [0, 0.5, 1]
    assert (px.Label(7).clip_to_range(0, 1), px.Defer().clip_to_range(0, 1)) == (px.Label(7), px.Defer())
