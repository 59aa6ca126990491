import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import jaccard_score
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px

X = pd.DataFrame(np.random.default_rng(0).uniform(size=(300, 2)), columns=["a", "b"])


def predict_with_noise(rows):
    return np.where(rows["a"] > 0.5, "high", np.where(np.sin(1000 * rows["b"]) > 0, "odd", "even"))


def build_step_theory(*pairs):
    """Return a theory that predicts each output up to its threshold on `a`."""
    rules = [px.Rule([px.Interval("a", high=high)], output) for high, output in pairs]
    return px.Theory(rules, px.Schema([px.Feature("a"), px.Feature("b")]))


@pytest.mark.parametrize("weights", [None, X["b"] + 0.5])
def test_signal_rule_is_stable_and_noise_rules_are_not(weights):
    theory = px.CART(predict_with_noise, max_rules=6).extract(X, sample_weight=weights)
    result = theory.stability(X, predict_with_noise, n_resamples=5, sample_weight=weights)
    table = result.to_frame()
    is_real = table["output"] == "'high'"
    assert table.loc[is_real, "found"].tolist() == [1]
    assert table.loc[~is_real, "found"].max() < 1
    assert {(other.method, len(other.rules) <= 6) for other in result.theories} == {("CART", True)}
    for index, rule in enumerate(theory.rules):
        best_overlaps = [
            max(
                jaccard_score(theory.apply(X) == index, other.apply(X) == other_index, sample_weight=weights)
                * (candidate.output.plain == rule.output.plain)
                for other_index, candidate in enumerate(other.rules)
            )
            for other in result.theories
        ]
        assert table.loc[index + 1, ["overlap", "lowest"]].tolist() == pytest.approx(
            [np.mean(best_overlaps), min(best_overlaps)]
        )
    assert theory.stability(X, predict_with_noise, n_resamples=5, sample_weight=weights).theories == result.theories


def test_inferred_tree_size_includes_merged_leaves():
    def predict_corner(rows):
        return (rows["a"] > 0.4) & (rows["b"] > 0.4)

    theory = px.CART(predict_corner).extract(X)
    assert len(theory.rules) == 2  # from three leaves
    assert theory.stability(X, predict_corner, n_resamples=2).to_frame()["found"].tolist() == [1, 1]


def test_regression_with_split_deferring_and_empty_rules():
    theory = build_step_theory((-1, px.Constant(0)), (0.4, px.Constant(1)), (0.7, px.Defer()), (1, px.Constant(5)))
    other = build_step_theory((0.1, px.Constant(1.1)), (0.4, px.Constant(0.9)), (0.7, px.Defer()), (1, px.Constant(6)))
    table = theory.stability(X, extractor=lambda rows: other, n_resamples=1, tolerance=0.2).to_frame()
    expected_overlap = X["a"].between(0.1, 0.4).sum() / (X["a"] <= 0.4).sum()
    np.testing.assert_allclose(table["overlap"], [np.nan, expected_overlap, 1, 0])
    np.testing.assert_allclose(table["same_answer"], [np.nan, 1, 1, 0])


def test_default_extractor_keeps_equations_and_the_cutoff():
    def model(rows):
        return rows["a"] * 3 + (rows["b"] > 0.5)

    linear = px.GridREx(model, max_rules=4).extract(X)
    assert linear.stability(X, model, n_resamples=1).theories[0].rules[0].output.inputs
    cutoff_theory = px.CART(px.Oracle(model, cutoff=2)).extract(X)
    assert cutoff_theory.stability(X, model, n_resamples=1).theories[0].schema.response == cutoff_theory.schema.response
    with pytest.raises(px.ParameterError, match="but the extractor explains"):
        cutoff_theory.stability(X, extractor=px.CART(px.Oracle(model, cutoff=1)))


def test_unfitted_model_is_fitted_on_each_resample():
    y = predict_with_noise(X)
    extractor = px.CART(DecisionTreeClassifier(random_state=0), max_rules=4)
    result = extractor.extract(X, y).stability(X, y=y, extractor=extractor, n_resamples=2)
    assert result.theories[0] != result.theories[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of model and extractor"),
        ({"model": len}, "a theory that defers"),
        ({"extractor": px.CART}, "extractor must be"),
        ({"extractor": len}, "must return a Theory"),
        ({"extractor": len, "y": X["a"]}, "must be an Extractor to use y"),
        ({"extractor": px.CART(predict_with_noise)}, "must have the same task"),
        ({"model": len, "n_resamples": 0}, "n_resamples"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(px.ParameterError, match=message):
        build_step_theory((0.5, px.Constant(1)), (1, px.Defer())).stability(X, **options)
