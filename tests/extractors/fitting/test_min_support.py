"""`min_support` beyond the contract: weights, pinned rules, monotonicity, and the functions that pass it on."""

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.support.tables import make_uniform_table, predict_corner


def predict_growth(rows):
    return np.exp(4 * rows["a"] + 2 * rows["b"])


def compute_min_support(theory, X):
    return np.bincount(theory.apply(X), minlength=len(theory.rules)).min()


@pytest.mark.parametrize("method", [px.CART, px.GridEx])
def test_only_integer_weights_count_as_rows(method):
    X = pd.DataFrame({"a": [1.0, 2.0, 3.0, 4.0]})
    extractor = method(lambda rows: rows["a"] > 2, min_support=20)
    assert [rule.support for rule in extractor.extract(X, sample_weight=[10] * 4).rules] == [20, 20]
    assert [rule.support for rule in extractor.extract(X, sample_weight=[9, 9, 1, 2]).rules] == [21]
    with pytest.raises(px.ParameterError, match="4 rows"):
        extractor.extract(X, sample_weight=[10.5] * 4)


def test_rule_that_gains_rows_is_refitted_with_the_methods_approximation():
    X = make_uniform_table()
    (median,) = px.GridEx(predict_growth, output="median", min_support=400).extract(X).rules
    assert median.output.value == pytest.approx(predict_growth(X).median(), abs=2)
    (equation,) = px.GridREx(predict_growth, min_support=400).extract(X).rules
    assert equation.output.inputs == ("a", "b")


def test_pinned_rules_and_monotonicity_are_preserved():
    X = make_uniform_table()
    pinned_rule = px.Rule([px.Interval("a", low=0.98)], px.Constant(500))
    distiller = px.Distiller(predict_growth, keep=pinned_rule, never_falls="a", min_support=70, n_samples=1000)
    with pytest.warns(px.PsykeWarning, match=r"min_support=70 is not met by rule 1 \(\d+ rows\), since .* keep"):
        theory = distiller.extract(X)
    assert theory.rules[0].conditions == pinned_rule.conditions
    assert min(rule.support for rule in theory.rules[1:]) >= 70
    assert theory.check(never_falls="a")


def test_without_a_default_rule_some_cube_must_be_large_enough():
    X = make_uniform_table()
    assert (
        min(rule.support for rule in px.GridEx(predict_growth, complete=False, min_support=40).extract(X).rules) >= 40
    )
    with pytest.raises(px.ParameterError, match="no default rule"):
        px.GridEx(predict_growth, complete=False, min_support=399).extract(X)


def test_prim_stops_peeling_at_min_support():
    def predict_rare(rows):
        return (rows["a"] > 0.8) & (rows["b"] > 0.8)

    subgroup, _ = (
        px.PRELIM(predict_rare, white_box="prim", n_samples=1000, min_support=50)
        .fit(make_uniform_table())
        .theory_.rules
    )
    assert 50 <= subgroup.support < 70


@pytest.mark.parametrize("value", [0, -1, 0.1, "9"])
def test_min_support_must_be_a_positive_integer(value):
    with pytest.raises(px.ParameterError, match="min_support must be an integer >= 1"):
        px.extract(predict_corner, make_uniform_table(), min_support=value)


def test_min_support_requires_real_rows():
    with pytest.raises(px.ParameterError, match="use_real=False"):
        px.PRELIM(predict_corner, use_real=False, min_support=5).extract(make_uniform_table())


def test_compare_tune_and_certify_forward_min_support():
    X = make_uniform_table()
    compared = px.compare(predict_growth, X, methods=["cart", "gridex"], min_support=70).theories.values()
    tuned = px.tune("cart", predict_growth, X, max_rules=5, min_support=70, space={"max_depth": [3]}).theory
    assert len(compared) == 2
    assert min(rule.support for theory in [*compared, tuned] for rule in theory.rules) >= 70

    def predict_diagonal(rows):
        return rows["a"] > rows["b"]

    certified = px.certify(
        predict_diagonal, X, calibration=make_uniform_table(seed=1), fidelity=0.9, max_rules=5, min_support=70
    )
    assert certified.certificate.coverage > 0.3
    assert compute_min_support(certified, X) >= 70


def test_refit_warns():
    X = make_uniform_table()
    theory = px.CART(predict_growth, max_rules=2).extract(X)
    theory.refit(predict_growth, X, min_support=compute_min_support(theory, X))
    with pytest.warns(px.PsykeWarning, match="not met by rule . .*refitting keeps"):
        theory.refit(predict_growth, X, min_support=compute_min_support(theory, X) + 1)
